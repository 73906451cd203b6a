#include "weights/file.h"

#include "base/sizes.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SNIFFED_BYTES = 512 };

char *sl_join_path(const char *folder, const char *name) {
    size_t length = strlen(folder);
    const char *separator = length && folder[length - 1] == '/' ? "" : "/";
    char *path;
    return asprintf(&path, "%s%s%s", folder, separator, name) < 0 ? NULL : path;
}

bool sl_path_exists(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 || errno != ENOENT;
}

static sluice_status system_failure(const char *path, sluice_error *error) {
    if (errno == ENOMEM)
        return sl_fail(error, SLUICE_ERR_MEMORY, "%s: too little memory to map it", path);
    return sl_fail(error, SLUICE_ERR_IO, "%s: %s", path, strerror(errno));
}

static sluice_status map_descriptor(int descriptor, const char *path, sl_file *file,
                                    sluice_error *error) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) return system_failure(path, error);
    if (!S_ISREG(status.st_mode))
        return sl_fail(error, SLUICE_ERR_IO, "%s: is not a regular file", path);
    if (status.st_size > 0) {
        void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (data == MAP_FAILED) return system_failure(path, error);
        file->data = data;
        file->size = (size_t)status.st_size;
    }
    file->path = strdup(path);
    return file->path ? SLUICE_OK : sl_out_of_memory(error);
}

sluice_status sl_file_map(const char *path, sl_file *file, sluice_error *error) {
    *file = (sl_file){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a named pipe would block */
    if (descriptor < 0) return system_failure(path, error);
    sluice_status status = map_descriptor(descriptor, path, file, error);
    close(descriptor);
    if (status != SLUICE_OK) sl_file_unmap(file);
    return status;
}

void sl_file_unmap(sl_file *file) {
    if (file->data) munmap((void *)file->data, file->size);
    free(file->path);
    *file = (sl_file){0};
}

static bool begins_with(const char *text, const char *start) {
    return strncasecmp(text, start, strlen(start)) == 0;
}

sluice_status sl_file_refuse_placeholder(const sl_file *file, sluice_error *error) {
    if (!file->size)
        return sl_fail(error, SLUICE_ERR_FORMAT, "%s: is empty; download it again", file->path);

    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    char head[SNIFFED_BYTES + 1] = {0};
    memcpy(head, file->data, SL_MIN(file->size, SNIFFED_BYTES));
    const char *text = head + (begins_with(head, byte_order_mark) ? strlen(byte_order_mark) : 0);
    while (isspace((unsigned char)*text)) text++;

    if (begins_with(text, "version https://git-lfs"))
        return sl_fail(error, SLUICE_ERR_FORMAT,
                       "%s: is a Git LFS pointer; fetch the file itself with `git lfs pull`",
                       file->path);
    static const char *const page_openings[] = {"<!doctype", "<!--",  "<html",
                                                "<head",     "<body", "<?xml"};
    for (size_t i = 0; i < SL_COUNT(page_openings); i++)
        if (begins_with(text, page_openings[i]))
            return sl_fail(error, SLUICE_ERR_FORMAT,
                           "%s: is a web page; download the file itself, not the page about it",
                           file->path);
    return SLUICE_OK;
}

sluice_status sl_file_require_size(const sl_file *file, uint64_t needed, sluice_error *error) {
    if (needed <= file->size) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_FORMAT,
                   "%s: is cut off: it has %zu of at least %" PRIu64 " bytes; download it again",
                   file->path, file->size, needed);
}

sluice_status sl_file_parse_json(const sl_file *file, size_t offset, size_t size, size_t flags,
                                 json_t **json, sluice_error *error) {
    const char *text = (const char *)file->data + offset;
    json_error_t fault;
    *json = json_loadb(text, size, flags, &fault);
    /* transformers writes "no limit" as 10^30 in full. */
    if (!*json && json_error_code(&fault) == json_error_numeric_overflow)
        *json = json_loadb(text, size, flags | JSON_DECODE_INT_AS_REAL, &fault);
    if (!*json)
        return sl_fail(error, SLUICE_ERR_FORMAT, "%s: has bad JSON on line %d: %s", file->path,
                       fault.line, fault.text);
    if (json_is_object(*json)) return SLUICE_OK;
    json_decref(*json);
    *json = NULL;
    return sl_fail(error, SLUICE_ERR_FORMAT, "%s: its JSON is not an object", file->path);
}
