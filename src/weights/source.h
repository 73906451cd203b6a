/* The files of one model, opened and mapped: a GGUF file or split set, or a Hugging Face folder.
 * Every pointer that it hands out is valid until it is closed, unless noted otherwise. */
#ifndef SL_WEIGHTS_SOURCE_H
#define SL_WEIGHTS_SOURCE_H

#include "base/buffer.h"
#include "base/error.h"
#include "weights/metadata.h"
#include "weights/tensor.h"

#include <jansson.h>

enum {
    SL_MAX_RANK = 8,
    SL_MAX_TENSOR_NAME = 256, /* bytes, with the NUL */
    SL_MAX_TYPE_NAME = 24
};

typedef enum { SL_SOURCE_GGUF, SL_SOURCE_FOLDER } sl_source_format;

/* A tensor as its file lists it. One of a type that Sluice cannot decode is listed too, since a
 * model may never use it. */
typedef struct {
    char name[SL_MAX_TENSOR_NAME];
    char type_name[SL_MAX_TYPE_NAME];
    const char *file; /* the path of the part or shard that holds it */
    int rank;
    uint64_t dims[SL_MAX_RANK]; /* the contiguous dimension first, in either format */
    bool decodable;
    sl_type type;     /* if decodable */
    const void *data; /* if decodable: `bytes` inside the file, shared with no other tensor */
    size_t bytes;
} sl_stored_tensor;

typedef struct sl_source sl_source;

/* `path` is a GGUF file, the first of a split set, or a folder. It reads only the headers.
 * A folder without weights opens with no tensors, since its tokenizer may be all that is wanted. */
sluice_status sl_source_open(const char *path, sl_source **source, sluice_error *error);
void sl_source_close(sl_source *source);

sl_source_format sl_source_format_of(const sl_source *source);
/* As it was given to sl_source_open, for messages. */
const char *sl_source_path(const sl_source *source);
/* The sizes of the GGUF or safetensors files, added up. */
size_t sl_source_bytes(const sl_source *source);

/* NULL when there is no such tensor. */
const sl_stored_tensor *sl_source_tensor(const sl_source *source, const char *name);
/* All of them, sorted by name. */
const sl_stored_tensor *sl_source_tensors(const sl_source *source, size_t *count);

/* A GGUF key's value. Its `data` is NULL when the key is absent, and always for a folder. */
sl_value sl_source_value(const sl_source *source, const char *key);

/* Parses a JSON object in the folder, such as "config.json" or "tokenizer.json". The caller owns
 * `*json` (json_decref). A missing file is no error and gives NULL, as every name does for GGUF.
 * Strings may hold NULs. In a file with an integer beyond 64 bits, every number is a real. */
sluice_status sl_source_json(const sl_source *source, const char *name, json_t **json,
                             sluice_error *error);

/* Appends a file of the folder, such as "chat_template.jinja", to the caller's buffer. A missing
 * file is no error and leaves the buffer as it was. */
sluice_status sl_source_text(const sl_source *source, const char *name, sl_buffer *text,
                             sluice_error *error);

#endif
