#include "weights/catalog.h"

#include "base/sizes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Far above any tensor, and low enough that no size in bytes wraps. */
static const uint64_t MAX_VALUES = UINT64_C(1) << 48;

sluice_status sl_catalog_map(sl_catalog *catalog, const char *path, sl_file *file,
                             sluice_error *error) {
    if (catalog->files.size / sizeof *file == SL_MAX_FILES)
        return sl_fail(error, SLUICE_ERR_UNSUPPORTED, "%s: a model can have at most %d files", path,
                       SL_MAX_FILES);
    SL_TRY(sl_file_map(path, file, error));
    sl_buffer_append(&catalog->files, file, sizeof *file);
    if (catalog->files.failed) {
        sl_file_unmap(file);
        return sl_out_of_memory(error);
    }
    catalog->file_bytes += file->size;
    return SLUICE_OK;
}

sluice_status sl_stored_tensor_begin(const sl_file *file, sl_string name, uint64_t rank,
                                     sl_stored_tensor *tensor, sluice_error *error) {
    *tensor = (sl_stored_tensor){.file = file->path};
    memcpy(tensor->name, name.data, SL_MIN(name.size, sizeof tensor->name - 1));
    if (strlen(tensor->name) != name.size)
        return sl_fail(error, SLUICE_ERR_FORMAT,
                       "%s: the name of tensor %.64s holds a NUL or is longer than %d bytes",
                       file->path, tensor->name, SL_MAX_TENSOR_NAME - 1);
    if (rank > SL_MAX_RANK)
        return sl_fail(error, SLUICE_ERR_FORMAT,
                       "%s: tensor %s has %" PRIu64 " dimensions; the limit is %d", file->path,
                       tensor->name, rank, SL_MAX_RANK);
    tensor->rank = (int)rank;
    return SLUICE_OK;
}

static sluice_status measure(sl_stored_tensor *tensor, sluice_error *error) {
    const sl_type_info *type = &sl_types[tensor->type];
    uint64_t values = 1, columns = tensor->rank ? tensor->dims[0] : 1;
    for (int i = 0; i < tensor->rank; i++)
        if (__builtin_mul_overflow(values, tensor->dims[i], &values) || values > MAX_VALUES)
            return sl_fail(error, SLUICE_ERR_FORMAT, "%s: tensor %s has an impossible size",
                           tensor->file, tensor->name);
    if (columns % (uint64_t)type->block_values)
        return sl_fail(error, SLUICE_ERR_FORMAT,
                       "%s: tensor %s has rows of %" PRIu64 " values, but %s has blocks of %d",
                       tensor->file, tensor->name, columns, type->name, type->block_values);
    tensor->bytes = sl_row_bytes(tensor->type, values);
    return SLUICE_OK;
}

sluice_status sl_stored_tensor_set_type(sl_stored_tensor *tensor, const char *type_name,
                                        sluice_error *error) {
    (void)snprintf(tensor->type_name, sizeof tensor->type_name, "%s", type_name);
    for (sl_type type = 0; type < SL_TYPE_COUNT; type++) {
        if (strcmp(type_name, sl_types[type].name) != 0) continue;
        tensor->decodable = true;
        tensor->type = type;
        return measure(tensor, error);
    }
    return SLUICE_OK;
}

sluice_status sl_catalog_add(sl_catalog *catalog, const sl_stored_tensor *tensor,
                             sluice_error *error) {
    if (catalog->tensors.size / sizeof *tensor == SL_MAX_TENSORS)
        return sl_fail(error, SLUICE_ERR_UNSUPPORTED, "%s: a model can have at most %d tensors",
                       tensor->file, SL_MAX_TENSORS);
    sl_buffer_append(&catalog->tensors, tensor, sizeof *tensor);
    return catalog->tensors.failed ? sl_out_of_memory(error) : SLUICE_OK;
}

sl_stored_tensor *sl_catalog_tensors(const sl_catalog *catalog, size_t *count) {
    *count = catalog->tensors.size / sizeof(sl_stored_tensor);
    return (sl_stored_tensor *)catalog->tensors.data;
}

/* Tensors without bytes come first, where they part no neighbours. */
static uintptr_t address_of(const sl_stored_tensor *tensor) {
    return tensor->bytes ? (uintptr_t)tensor->data : 0;
}

static int by_address(const void *a, const void *b) {
    return (address_of(a) > address_of(b)) - (address_of(a) < address_of(b));
}

static int name_against_tensor(const void *name, const void *tensor) {
    return strcmp(name, ((const sl_stored_tensor *)tensor)->name);
}

static int by_name(const void *a, const void *b) {
    return name_against_tensor(((const sl_stored_tensor *)a)->name, b);
}

sluice_status sl_catalog_finish(sl_catalog *catalog, sluice_error *error) {
    size_t count;
    sl_stored_tensor *tensors = sl_catalog_tensors(catalog, &count);
    if (!count) return SLUICE_OK;

    qsort(tensors, count, sizeof *tensors, by_address);
    for (size_t i = 1; i < count; i++)
        if (address_of(&tensors[i - 1]) + tensors[i - 1].bytes > address_of(&tensors[i]))
            return sl_fail(error, SLUICE_ERR_FORMAT, "%s: tensors %s and %s overlap",
                           tensors[i].file, tensors[i - 1].name, tensors[i].name);

    qsort(tensors, count, sizeof *tensors, by_name);
    for (size_t i = 1; i < count; i++)
        if (by_name(&tensors[i - 1], &tensors[i]) == 0)
            return sl_fail(error, SLUICE_ERR_FORMAT, "%s: tensor %s appears twice in the model",
                           tensors[i].file, tensors[i].name);
    return SLUICE_OK;
}

const sl_stored_tensor *sl_catalog_find(const sl_catalog *catalog, const char *name) {
    size_t count;
    const sl_stored_tensor *tensors = sl_catalog_tensors(catalog, &count);
    return count ? bsearch(name, tensors, count, sizeof *tensors, name_against_tensor) : NULL;
}

void sl_catalog_free(sl_catalog *catalog) {
    sl_file *files = (sl_file *)catalog->files.data;
    for (size_t i = 0; i < catalog->files.size / sizeof *files; i++) sl_file_unmap(&files[i]);
    sl_buffer_free(&catalog->files);
    sl_buffer_free(&catalog->tensors);
    *catalog = (sl_catalog){0};
}
