#include "cli/input.h"

#include "cli/interrupt.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

#include <errno.h>
#include <string.h>

static bool is_standard_input(const char *path) {
    return strcmp(path, "-") == 0;
}

const char *sl_input_name(const char *path) {
    return is_standard_input(path) ? "standard input" : path;
}

sluice_status sl_blame_file(const char *path, sluice_status status, sluice_error *error) {
    if (status == SLUICE_OK) return status;
    if (status == SLUICE_ERR_ARGUMENT) status = SLUICE_ERR_FORMAT;
    return sl_fail(error, status, "%s: %s", sl_input_name(path), error->message);
}

static sluice_status read_all(FILE *file, sl_buffer *bytes, sluice_error *error) {
    char block[BUFSIZ];
    size_t size = 0;
    do {
        size = fread(block, 1, sizeof block, file);
        SL_TRY(sl_check_interrupt(error));
        if (ferror(file)) return sl_fail(error, SLUICE_ERR_IO, "%s", strerror(errno));
        if (bytes->size + size > SL_MAX_TEXT_BYTES)
            return sl_fail(error, SLUICE_ERR_UNSUPPORTED, "longer than the limit of %d MiB",
                           SL_MAX_TEXT_BYTES >> 20);
        sl_buffer_append(bytes, block, size);
        if (bytes->failed) return sl_out_of_memory(error);
    } while (size == sizeof block);
    return SLUICE_OK;
}

sluice_status sl_read_bytes(const char *path, sl_buffer *bytes, sluice_error *error) {
    if (is_standard_input(path)) return sl_blame_file(path, read_all(stdin, bytes, error), error);
    FILE *file = fopen(path, "rb");
    if (!file) return sl_fail(error, SLUICE_ERR_IO, "%s: %s", path, strerror(errno));
    sluice_status status = read_all(file, bytes, error);
    (void)fclose(file);
    return sl_blame_file(path, status, error);
}

sluice_status sl_check_text(const char *name, const char *text, size_t size, sluice_error *error) {
    size_t line = 1;
    for (sl_string rest = {text, size}; rest.size;) {
        unsigned char first = (unsigned char)rest.data[0];
        if (sl_utf8_take(&rest) <= 0)
            return sl_fail(error, SLUICE_ERR_FORMAT,
                           "%s: not UTF-8 text (byte 0x%02X on line %zu); convert it to UTF-8",
                           name, first, line);
        line += first == '\n';
    }
    return SLUICE_OK;
}

sluice_status sl_read_text(const char *path, sl_buffer *text, sluice_error *error) {
    static const char mark[] = u8"\uFEFF";
    SL_TRY(sl_read_bytes(path, text, error));
    if (strncmp(text->data, mark, strlen(mark)) == 0) {
        memmove(text->data, text->data + strlen(mark), text->size - strlen(mark));
        sl_buffer_truncate(text, text->size - strlen(mark));
    }
    return sl_check_text(sl_input_name(path), text->data, text->size, error);
}

static sluice_status parse_array(const char *name, const sl_buffer *text, json_t **array,
                                 sluice_error *error) {
    json_error_t why;
    json_t *json = json_loadb(text->data, text->size, JSON_ALLOW_NUL | JSON_DECODE_ANY, &why);
    if (!json)
        return sl_fail(error, SLUICE_ERR_FORMAT, "%s: not JSON: %s on line %d", name, why.text,
                       why.line);
    if (!json_is_array(json)) {
        json_decref(json);
        return sl_fail(error, SLUICE_ERR_FORMAT, "%s: not a JSON array", name);
    }
    *array = json;
    return SLUICE_OK;
}

sluice_status sl_read_json_array(const char *path, json_t **array, sluice_error *error) {
    *array = NULL;
    sl_buffer text = {0};
    sluice_status status = sl_read_text(path, &text, error);
    if (status == SLUICE_OK) status = parse_array(sl_input_name(path), &text, array, error);
    sl_buffer_free(&text);
    return status;
}
