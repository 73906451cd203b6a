/* A split set is NAME-00001-of-0000N.gguf and its siblings. The first part has the metadata, and
 * any part may have tensors. */
#include "weights/gguf.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define PART_SUFFIX "-%05" PRId64 "-of-%05" PRId64 ".gguf"

typedef struct {
    int64_t number, count; /* the first part is number 1 */
} part;

static sluice_status read_part(const char *path, sl_catalog *catalog, sl_gguf_metadata *metadata,
                               part *found, sluice_error *error) {
    sl_file file;
    SL_TRY(sl_catalog_map(catalog, path, &file, error));
    SL_TRY(sl_gguf_parse(&file, catalog, metadata, error));

    int64_t index = 0, count = 0; /* a set that was merged again keeps a count of 0 */
    sl_value_integer(sl_gguf_value(metadata, "split.no"), &index);
    sl_value_integer(sl_gguf_value(metadata, "split.count"), &count);
    if (count == 0) count = 1;
    if (index < 0 || index >= count || count > SL_MAX_FILES)
        return sl_fail(error, SLUICE_ERR_FORMAT,
                       "%s: has split.no %" PRId64 " and split.count %" PRId64
                       "; a set has 1 to %d parts, numbered from 0",
                       path, index, count, SL_MAX_FILES);
    *found = (part){index + 1, count};
    return SLUICE_OK;
}

static sluice_status read_later_part(const char *path, part wanted, sl_catalog *catalog,
                                     sluice_error *error) {
    if (!sl_path_exists(path))
        return sl_fail(error, SLUICE_ERR_IO,
                       "%s: is missing; all %" PRId64 " parts of the model must be in one folder",
                       path, wanted.count);
    sl_gguf_metadata metadata = {0};
    part found;
    sluice_status status = read_part(path, catalog, &metadata, &found, error);
    free(metadata.entries);
    if (status != SLUICE_OK) return status;
    if (found.number == wanted.number && found.count == wanted.count) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_FORMAT,
                   "%s: holds part %" PRId64 " of %" PRId64 ", which is not what its name says",
                   path, found.number, found.count);
}

static sluice_status read_later_parts(const char *first, int64_t count, sl_catalog *catalog,
                                      sluice_error *error) {
    char suffix[64];
    (void)snprintf(suffix, sizeof suffix, PART_SUFFIX, INT64_C(1), count);
    int stem = (int)strlen(first) - (int)strlen(suffix);
    if (stem < 0 || strcmp(first + stem, suffix) != 0)
        return sl_fail(
            error, SLUICE_ERR_FORMAT,
            "%s: begins a split set, whose other parts are found only if its name ends in %s",
            first, suffix);
    for (part next = {2, count}; next.number <= count; next.number++) {
        char *path;
        if (asprintf(&path, "%.*s" PART_SUFFIX, stem, first, next.number, count) < 0)
            return sl_out_of_memory(error);
        sluice_status status = read_later_part(path, next, catalog, error);
        free(path);
        if (status != SLUICE_OK) return status;
    }
    return SLUICE_OK;
}

sluice_status sl_gguf_open(const char *path, sl_catalog *catalog, sl_gguf_metadata *metadata,
                           sluice_error *error) {
    part first;
    SL_TRY(read_part(path, catalog, metadata, &first, error));
    if (first.count == 1) return SLUICE_OK;
    if (first.number != 1)
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "%s: is part %" PRId64 " of a split set; give the first part, *" PART_SUFFIX,
                       path, first.number, INT64_C(1), first.count);
    SL_TRY(read_later_parts(path, first.count, catalog, error));

    size_t count;
    sl_catalog_tensors(catalog, &count);
    int64_t expected = (int64_t)count;
    sl_value_integer(sl_gguf_value(metadata, "split.tensors.count"), &expected);
    if (expected == (int64_t)count) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_FORMAT,
                   "%s: split.tensors.count is %" PRId64 ", but the parts hold %zu tensors; "
                   "they are not all from one set",
                   path, expected, count);
}
