/* The mapped weight files of a model and the tensors in them, whatever their format. A zeroed
 * catalog is empty and ready. */
#ifndef SL_WEIGHTS_CATALOG_H
#define SL_WEIGHTS_CATALOG_H

#include "weights/file.h"
#include "weights/source.h"

enum { SL_MAX_FILES = 4096, SL_MAX_TENSORS = 1 << 19 };

typedef struct {
    sl_buffer files;   /* of sl_file */
    sl_buffer tensors; /* of sl_stored_tensor */
    size_t file_bytes;
} sl_catalog;

/* `*file` is a view of a mapping that the catalog owns. */
sluice_status sl_catalog_map(sl_catalog *catalog, const char *path, sl_file *file,
                             sluice_error *error);

/* Starts the entry of a tensor in `file`. The reader fills in `dims` and `data`. */
sluice_status sl_stored_tensor_begin(const sl_file *file, sl_string name, uint64_t rank,
                                     sl_stored_tensor *tensor, sluice_error *error);
/* Once `dims` are known, sets the type and, if sl_types has one of that name, `bytes`. */
sluice_status sl_stored_tensor_set_type(sl_stored_tensor *tensor, const char *type_name,
                                        sluice_error *error);

sluice_status sl_catalog_add(sl_catalog *catalog, const sl_stored_tensor *tensor,
                             sluice_error *error);
/* Called once, after the last tensor. Refuses repeated names and shared bytes, and sorts by name.
 */
sluice_status sl_catalog_finish(sl_catalog *catalog, sluice_error *error);

sl_stored_tensor *sl_catalog_tensors(const sl_catalog *catalog, size_t *count);
const sl_stored_tensor *sl_catalog_find(const sl_catalog *catalog, const char *name);
void sl_catalog_free(sl_catalog *catalog);

#endif
