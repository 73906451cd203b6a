#include "server/body.h"

#include "server/mend.h"

enum { FLOAT_DIGITS = 9 };

/* The index of the quote that closes the string which opens at `at`, or beyond the text. */
static size_t end_of_string(sl_string text, size_t at) {
    for (at++; at < text.size && text.data[at] != '"'; at++) at += text.data[at] == '\\';
    return at;
}

/* Looks only at brackets and commas, and leaves it to the parser to find what is malformed. */
static sluice_status check_limits(sl_string text, sluice_error *error) {
    int depth = 0, values = 0;
    for (size_t at = 0; at < text.size; at++) {
        char c = text.data[at];
        if (c == '"') at = end_of_string(text, at);
        bool opens = c == '[' || c == '{';
        depth += opens - (c == ']' || c == '}');
        values += opens || c == ',';
        if (depth > SL_MAX_BODY_DEPTH)
            return sl_fail(error, SLUICE_ERR_ARGUMENT, "the body is nested more than %d deep",
                           SL_MAX_BODY_DEPTH);
        if (values > SL_MAX_JSON_VALUES)
            return sl_fail(error, SLUICE_ERR_ARGUMENT, "the body has more than %d values",
                           SL_MAX_JSON_VALUES);
    }
    return SLUICE_OK;
}

sluice_status sl_body_parse(sl_string text, json_t **body, sluice_error *error) {
    *body = NULL;
    if (!text.size) return sl_fail(error, SLUICE_ERR_ARGUMENT, "the request has no body");
    SL_TRY(check_limits(text, error));
    sl_buffer mended = {0};
    sl_buffer_append(&mended, text.data, text.size);
    if (mended.failed) return sl_out_of_memory(error);
    sl_mend_json(&mended);
    json_error_t fault;
    json_t *json = json_loadb(mended.data, mended.size, JSON_ALLOW_NUL | JSON_DECODE_ANY, &fault);
    sl_buffer_free(&mended);
    if (!json && json_error_code(&fault) == json_error_out_of_memory)
        return sl_out_of_memory(error);
    if (!json)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the body is not valid JSON at byte %d: %s",
                       fault.position, fault.text);
    if (!json_is_object(json)) {
        json_decref(json);
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the body must be a JSON object");
    }
    *body = json;
    return SLUICE_OK;
}

static int append_text(const char *text, size_t size, void *buffer) {
    sl_buffer_append(buffer, text, size);
    return 0;
}

void sl_body_write(sl_buffer *out, json_t *json) {
    size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(FLOAT_DIGITS);
    if (!json || json_dump_callback(json, append_text, out, flags) != 0) out->failed = true;
    json_decref(json);
}
