#include "weights/folder.h"

#include "weights/safetensors.h"

#include <stdlib.h>
#include <string.h>

static const char WHOLE_NAME[] = "model.safetensors";
static const char INDEX_NAME[] = "model.safetensors.index.json";

/* Leaves `file->path` NULL when there is no such file. Unmap it whatever happens. */
static sluice_status map_side_file(const char *folder, const char *name, sl_file *file,
                                   sluice_error *error) {
    *file = (sl_file){0};
    char *path = sl_join_path(folder, name);
    if (!path) return sl_out_of_memory(error);
    sluice_status status = sl_path_exists(path) ? sl_file_map(path, file, error) : SLUICE_OK;
    free(path);
    if (status != SLUICE_OK || !file->path) return status;
    if (file->size > SL_MAX_PARSED_BYTES)
        return sl_fail(error, SLUICE_ERR_UNSUPPORTED, "%s: has %zu bytes; the limit is %d",
                       file->path, file->size, SL_MAX_PARSED_BYTES);
    return sl_file_refuse_placeholder(file, error);
}

sluice_status sl_folder_json(const char *folder, const char *name, json_t **json,
                             sluice_error *error) {
    *json = NULL;
    sl_file file;
    sluice_status status = map_side_file(folder, name, &file, error);
    if (status == SLUICE_OK && file.path)
        status = sl_file_parse_json(&file, 0, file.size, JSON_ALLOW_NUL, json, error);
    sl_file_unmap(&file);
    return status;
}

sluice_status sl_folder_text(const char *folder, const char *name, sl_buffer *text,
                             sluice_error *error) {
    sl_file file;
    sluice_status status = map_side_file(folder, name, &file, error);
    if (status == SLUICE_OK && file.path) {
        sl_buffer_append(text, file.data, file.size);
        if (text->failed) status = sl_out_of_memory(error);
    }
    sl_file_unmap(&file);
    return status;
}

static sluice_status add_shard(const char *folder, const char *name, sl_catalog *catalog,
                               sluice_error *error) {
    char *path = sl_join_path(folder, name);
    if (!path) return sl_out_of_memory(error);
    sl_file file;
    sluice_status status = sl_catalog_map(catalog, path, &file, error);
    free(path);
    return status == SLUICE_OK ? sl_safetensors_parse(&file, catalog, error) : status;
}

static bool is_plain_name(const json_t *name) {
    size_t size = json_string_length(name);
    return size && strcspn(json_string_value(name), "/") == size;
}

/* `added` collects the shards' names, as the index repeats one for each of its tensors. */
static sluice_status add_shards(const char *folder, json_t *weight_map, json_t *added,
                                sl_catalog *catalog, sluice_error *error) {
    if (!json_object_size(weight_map))
        return sl_fail(error, SLUICE_ERR_FORMAT, "%s: %s has no weight_map", folder, INDEX_NAME);
    const char *tensor;
    json_t *shard;
    json_object_foreach(weight_map, tensor, shard) {
        if (!is_plain_name(shard))
            return sl_fail(error, SLUICE_ERR_FORMAT,
                           "%s: %s must name a file of that folder for tensor %s", folder,
                           INDEX_NAME, tensor);
        const char *name = json_string_value(shard);
        if (json_object_get(added, name)) continue;
        if (json_object_set_new(added, name, json_true()) != 0) return sl_out_of_memory(error);
        SL_TRY(add_shard(folder, name, catalog, error));
    }
    return SLUICE_OK;
}

sluice_status sl_folder_open(const char *folder, sl_catalog *catalog, sluice_error *error) {
    char *whole = sl_join_path(folder, WHOLE_NAME);
    if (!whole) return sl_out_of_memory(error);
    bool is_whole = sl_path_exists(whole);
    free(whole);
    if (is_whole) return add_shard(folder, WHOLE_NAME, catalog, error);

    json_t *index;
    SL_TRY(sl_folder_json(folder, INDEX_NAME, &index, error));
    if (!index) return SLUICE_OK;
    json_t *added = json_object();
    sluice_status status =
        add_shards(folder, json_object_get(index, "weight_map"), added, catalog, error);
    json_decref(added);
    json_decref(index);
    return status;
}
