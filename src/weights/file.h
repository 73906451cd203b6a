/* A whole file mapped for reading, and what the readers of each format say about a bad one. */
#ifndef SL_WEIGHTS_FILE_H
#define SL_WEIGHTS_FILE_H

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

enum { SL_MAX_PARSED_BYTES = 100 << 20 }; /* of a safetensors header or a folder's side file */

typedef struct {
    char *path;
    const uint8_t *data; /* NULL when the file is empty */
    size_t size;
} sl_file;

/* "folder/name", which the caller frees; NULL when memory has run out. */
char *sl_join_path(const char *folder, const char *name);
/* True for a broken link too, so that opening it reports the fault. */
bool sl_path_exists(const char *path);

/* After a failure there is nothing to unmap. */
sluice_status sl_file_map(const char *path, sl_file *file, sluice_error *error);
void sl_file_unmap(sl_file *file);

/* Fails when the file is what a failed download leaves: nothing, a web page or a Git LFS pointer.
 */
sluice_status sl_file_refuse_placeholder(const sl_file *file, sluice_error *error);
/* Fails when the file is shorter than `needed`. */
sluice_status sl_file_require_size(const sl_file *file, uint64_t needed, sluice_error *error);

/* Parses the JSON object in `size` bytes at `offset`. `flags` are Jansson's. */
sluice_status sl_file_parse_json(const sl_file *file, size_t offset, size_t size, size_t flags,
                                 json_t **json, sluice_error *error);

#endif
