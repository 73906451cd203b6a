/* A safetensors file is a 64-bit length, a JSON header of that length, and the tensors' bytes. */
#include "weights/safetensors.h"

#include "base/sizes.h"

#include <inttypes.h>
#include <string.h>

static const char NOTES_KEY[] = "__metadata__";

typedef struct {
    sl_stored_tensor tensor;
    json_int_t begin, end; /* counted from the end of the header */
} entry;

static sluice_status bad_entry(const sl_file *file, const char *name, sluice_error *error) {
    return sl_fail(error, SLUICE_ERR_FORMAT,
                   "%s: tensor %s needs a dtype, a shape and two data_offsets in order", file->path,
                   name);
}

static sluice_status read_entry(const sl_file *file, const char *name, json_t *json, entry *found,
                                sluice_error *error) {
    const char *type;
    json_t *shape;
    if (json_unpack(json, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &shape, "data_offsets",
                    &found->begin, &found->end) != 0 ||
        !json_is_array(shape) || found->begin < 0 || found->end < found->begin)
        return bad_entry(file, name, error);

    sl_stored_tensor *tensor = &found->tensor;
    size_t rank = json_array_size(shape);
    SL_TRY(sl_stored_tensor_begin(file, (sl_string){name, strlen(name)}, rank, tensor, error));
    for (size_t i = 0; i < rank; i++) {
        const json_t *size = json_array_get(shape, rank - 1 - i);
        if (!json_is_integer(size) || json_integer_value(size) < 0)
            return bad_entry(file, name, error);
        tensor->dims[i] = (uint64_t)json_integer_value(size);
    }
    SL_TRY(sl_stored_tensor_set_type(tensor, type, error));

    size_t bytes = (size_t)(found->end - found->begin);
    if (!tensor->decodable || tensor->bytes == bytes) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_FORMAT, "%s: tensor %s has %zu bytes, but its shape needs %zu",
                   file->path, name, bytes, tensor->bytes);
}

static sluice_status read_entries(const sl_file *file, json_t *header, size_t data_start,
                                  sl_catalog *catalog, sluice_error *error) {
    uint64_t file_end = data_start;
    const char *name;
    json_t *json;
    json_object_foreach(header, name, json) {
        if (strcmp(name, NOTES_KEY) == 0) continue;
        entry found;
        SL_TRY(read_entry(file, name, json, &found, error));
        file_end = SL_MAX(file_end, data_start + (uint64_t)found.end);
        if (file_end > file->size) continue; /* read on, to report the whole size */
        if (found.tensor.decodable) found.tensor.data = file->data + data_start + found.begin;
        SL_TRY(sl_catalog_add(catalog, &found.tensor, error));
    }
    return sl_file_require_size(file, file_end, error);
}

sluice_status sl_safetensors_parse(const sl_file *file, sl_catalog *catalog, sluice_error *error) {
    uint64_t header_bytes;
    SL_TRY(sl_file_refuse_placeholder(file, error));
    SL_TRY(sl_file_require_size(file, sizeof header_bytes, error));
    memcpy(&header_bytes, file->data, sizeof header_bytes);
    if (header_bytes > SL_MAX_PARSED_BYTES)
        return sl_fail(error, SLUICE_ERR_FORMAT,
                       "%s: is not a safetensors file: its header would take more than %d bytes",
                       file->path, SL_MAX_PARSED_BYTES);
    size_t data_start = sizeof header_bytes + header_bytes;
    SL_TRY(sl_file_require_size(file, data_start, error));

    json_t *header;
    SL_TRY(sl_file_parse_json(file, sizeof header_bytes, header_bytes, JSON_REJECT_DUPLICATES,
                              &header, error));
    sluice_status status = read_entries(file, header, data_start, catalog, error);
    json_decref(header);
    return status;
}
