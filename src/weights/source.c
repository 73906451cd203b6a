#include "weights/source.h"

#include "weights/folder.h"
#include "weights/gguf.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct sl_source {
    sl_source_format format;
    char *path;
    sl_catalog catalog;
    sl_gguf_metadata metadata;
};

static sluice_status read_headers(sl_source *source, sluice_error *error) {
    const char *path = source->path, *extension = strrchr(path, '.');
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && S_ISDIR(status.st_mode)) {
        source->format = SL_SOURCE_FOLDER;
        return sl_folder_open(path, &source->catalog, error);
    }
    if (exists && extension && strcmp(extension, ".safetensors") == 0)
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "%s: holds only weights; give the folder that has it and config.json", path);
    source->format = SL_SOURCE_GGUF;
    return sl_gguf_open(path, &source->catalog, &source->metadata, error);
}

sluice_status sl_source_open(const char *path, sl_source **source, sluice_error *error) {
    *source = NULL;
    sl_source *opened = calloc(1, sizeof *opened);
    if (!opened) return sl_out_of_memory(error);
    opened->path = strdup(path);
    sluice_status status = opened->path ? read_headers(opened, error) : sl_out_of_memory(error);
    if (status == SLUICE_OK) status = sl_catalog_finish(&opened->catalog, error);
    if (status != SLUICE_OK) {
        sl_source_close(opened);
        return status;
    }
    *source = opened;
    return SLUICE_OK;
}

void sl_source_close(sl_source *source) {
    if (!source) return;
    free(source->metadata.entries);
    sl_catalog_free(&source->catalog);
    free(source->path);
    free(source);
}

sl_source_format sl_source_format_of(const sl_source *source) {
    return source->format;
}

const char *sl_source_path(const sl_source *source) {
    return source->path;
}

size_t sl_source_bytes(const sl_source *source) {
    return source->catalog.file_bytes;
}

const sl_stored_tensor *sl_source_tensor(const sl_source *source, const char *name) {
    return sl_catalog_find(&source->catalog, name);
}

const sl_stored_tensor *sl_source_tensors(const sl_source *source, size_t *count) {
    return sl_catalog_tensors(&source->catalog, count);
}

sl_value sl_source_value(const sl_source *source, const char *key) {
    return sl_gguf_value(&source->metadata, key);
}

sluice_status sl_source_json(const sl_source *source, const char *name, json_t **json,
                             sluice_error *error) {
    *json = NULL;
    if (source->format != SL_SOURCE_FOLDER) return SLUICE_OK;
    return sl_folder_json(source->path, name, json, error);
}

sluice_status sl_source_text(const sl_source *source, const char *name, sl_buffer *text,
                             sluice_error *error) {
    if (source->format != SL_SOURCE_FOLDER) return SLUICE_OK;
    return sl_folder_text(source->path, name, text, error);
}
