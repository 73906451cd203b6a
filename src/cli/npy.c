/* A file is a magic string, two version bytes, the header's length (two bytes in version 1, four
 * after it), a header that is a Python dict, and the values. */
#include "cli/npy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "rows are copied as they lie in memory");

static const char MAGIC[] = "\x93NUMPY";

enum {
    MAGIC_BYTES = sizeof MAGIC - 1,
    VERSION_BYTES = 2,
    LATEST_VERSION = 3,
    VALUE_BYTES = 4,
    WRITTEN_START = 128, /* where our values begin; the format wants a multiple of 64 */
    MAX_HEADER_BYTES = 4096,
    MAX_DIGITS = 9 /* of a dimension, so that a matrix's bytes cannot overflow */
};

static sluice_status system_error(const sl_npy *npy, sluice_error *error) {
    return sl_fail(error, SLUICE_ERR_IO, "%s: %s", npy->path, strerror(errno));
}

static sluice_status bad_format(const sl_npy *npy, const char *problem, sluice_error *error) {
    return sl_fail(error, SLUICE_ERR_FORMAT, "%s: %s", npy->path, problem);
}

static sluice_status start_file(sl_npy *npy, const char *dict, sluice_error *error) {
    npy->file = fopen(npy->path, "wb");
    if (!npy->file) return system_error(npy, error);
    int length = WRITTEN_START - MAGIC_BYTES - VERSION_BYTES - (int)sizeof(uint16_t);
    if (fprintf(npy->file, "%s%c%c%c%c%-*s\n", MAGIC, 1, 0, length, 0, length - 1, dict) < 0)
        return system_error(npy, error);
    return SLUICE_OK;
}

sluice_status sl_npy_create(const char *path, size_t rows, size_t columns, sl_npy *npy,
                            sluice_error *error) {
    *npy = (sl_npy){.path = path, .rows = rows, .columns = columns};
    char dict[WRITTEN_START];
    (void)snprintf(dict, sizeof dict,
                   "{'descr': '<f4', 'fortran_order': False, 'shape': (%zu, %zu), }", rows,
                   columns);
    return start_file(npy, dict, error);
}

sluice_status sl_npy_create_integers(const char *path, size_t rows, size_t groups,
                                     size_t group_size, sl_npy *npy, sluice_error *error) {
    *npy = (sl_npy){.path = path, .rows = rows, .columns = groups * group_size};
    char dict[WRITTEN_START];
    (void)snprintf(dict, sizeof dict,
                   "{'descr': '<i4', 'fortran_order': False, 'shape': (%zu, %zu, %zu), }", rows,
                   groups, group_size);
    return start_file(npy, dict, error);
}

static sluice_status read_exactly(sl_npy *npy, void *bytes, size_t size, sluice_error *error) {
    if (fread(bytes, 1, size, npy->file) == size) return SLUICE_OK;
    return ferror(npy->file) ? system_error(npy, error) : bad_format(npy, "is cut off", error);
}

static sluice_status read_header(sl_npy *npy, char header[MAX_HEADER_BYTES], sluice_error *error) {
    unsigned char start[MAGIC_BYTES + VERSION_BYTES];
    SL_TRY(read_exactly(npy, start, sizeof start, error));
    int version = start[MAGIC_BYTES];
    if (memcmp(start, MAGIC, MAGIC_BYTES) != 0 || version < 1 || version > LATEST_VERSION)
        return bad_format(npy, "is not a NumPy .npy file", error);
    uint32_t length = 0;
    SL_TRY(read_exactly(npy, &length, version == 1 ? sizeof(uint16_t) : sizeof length, error));
    if (length >= MAX_HEADER_BYTES) return bad_format(npy, "has too long a header", error);
    header[length] = '\0';
    return read_exactly(npy, header, length, error);
}

/* Moves past spaces and then `word`, if that is what follows. */
static bool take(const char **text, const char *word) {
    *text += strspn(*text, " ");
    if (strncmp(*text, word, strlen(word)) != 0) return false;
    *text += strlen(word);
    return true;
}

static bool take_dimension(const char **text, size_t *dimension) {
    *text += strspn(*text, " ");
    size_t digits = strspn(*text, "0123456789");
    *dimension = strtoull(*text, NULL, 10);
    *text += digits;
    return digits > 0 && digits <= MAX_DIGITS;
}

/* The text after "'key':", or "". */
static const char *value_of(const char *header, const char *quoted_key) {
    const char *text = strstr(header, quoted_key);
    return text && take(&text, quoted_key) && take(&text, ":") ? text : "";
}

static sluice_status parse_header(sl_npy *npy, const char *header, sluice_error *error) {
    const char *type = value_of(header, "'descr'");
    if (!take(&type, "'<f4'"))
        return bad_format(npy, "does not hold float32; save it with astype('<f4')", error);
    const char *order = value_of(header, "'fortran_order'");
    if (!take(&order, "False"))
        return bad_format(npy, "is not in row order; save it with ascontiguousarray()", error);
    const char *shape = value_of(header, "'shape'");
    if (!take(&shape, "(") || !take_dimension(&shape, &npy->rows) || !take(&shape, ",") ||
        !take_dimension(&shape, &npy->columns) || !take(&shape, ")"))
        return bad_format(npy, "does not hold a matrix of two dimensions", error);
    return SLUICE_OK;
}

/* A pipe has no length to check; there a short read finds the end. */
static sluice_status check_length(sl_npy *npy, sluice_error *error) {
    struct stat status;
    if (fstat(fileno(npy->file), &status) != 0) return system_error(npy, error);
    if (!S_ISREG(status.st_mode)) return SLUICE_OK;
    size_t needed = (size_t)ftell(npy->file) + npy->rows * npy->columns * VALUE_BYTES;
    if ((size_t)status.st_size >= needed) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_FORMAT, "%s: is cut off: it has %zu of %zu bytes", npy->path,
                   (size_t)status.st_size, needed);
}

sluice_status sl_npy_open(const char *path, sl_npy *npy, sluice_error *error) {
    *npy = (sl_npy){.file = fopen(path, "rb"), .path = path};
    if (!npy->file) return system_error(npy, error);
    char header[MAX_HEADER_BYTES];
    SL_TRY(read_header(npy, header, error));
    SL_TRY(parse_header(npy, header, error));
    return check_length(npy, error);
}

sluice_status sl_npy_write_row(sl_npy *npy, const void *row, sluice_error *error) {
    bool written = fwrite(row, VALUE_BYTES, npy->columns, npy->file) == npy->columns;
    return written ? SLUICE_OK : system_error(npy, error);
}

sluice_status sl_npy_read_row(sl_npy *npy, float *row, sluice_error *error) {
    return read_exactly(npy, row, npy->columns * VALUE_BYTES, error);
}

sluice_status sl_npy_close(sl_npy *npy, sluice_error *error) {
    bool closed = !npy->file || fclose(npy->file) == 0;
    npy->file = NULL;
    return closed ? SLUICE_OK : system_error(npy, error);
}
