/* GGUF files, versions 2 and 3. */
#ifndef SL_WEIGHTS_GGUF_H
#define SL_WEIGHTS_GGUF_H

#include "weights/catalog.h"

enum { SL_MAX_KEYS = 1 << 16 };

typedef struct {
    sl_string key;
    sl_value value;
} sl_gguf_entry;

typedef struct {
    sl_gguf_entry *entries; /* sorted by key; free this even after a failure */
    size_t count;
} sl_gguf_metadata;

/* Reads one file's header, adding its tensors to the catalog. */
sluice_status sl_gguf_parse(const sl_file *file, sl_catalog *catalog, sl_gguf_metadata *metadata,
                            sluice_error *error);

/* Maps and parses a file, and the other parts of the split set that it begins. */
sluice_status sl_gguf_open(const char *path, sl_catalog *catalog, sl_gguf_metadata *metadata,
                           sluice_error *error);

sl_value sl_gguf_value(const sl_gguf_metadata *metadata, const char *key);

#endif
