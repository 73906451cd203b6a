#include "server/openai/failure.h"

#include "server/field.h"

enum { STATUS_SERVER_ERRORS = 500 };

static const char *code_of(const sl_failure *failure, bool names_parameter) {
    if (failure->http_status == SL_HTTP_UNAUTHORIZED) return "invalid_api_key";
    if (failure->cause == SLUICE_ERR_CONTEXT) return "context_length_exceeded";
    if (!names_parameter) return NULL;
    return failure->cause == SLUICE_ERR_UNSUPPORTED ? "unsupported_parameter" : "invalid_value";
}

/* Some clients know an overflow by these words and not by its code. */
static json_t *message_of(const sl_failure *failure) {
    if (failure->cause != SLUICE_ERR_CONTEXT) return json_string(failure->message);
    return json_sprintf("This model's maximum context length is exceeded: %s", failure->message);
}

json_t *sl_openai_describe_failure(const sl_failure *failure) {
    bool is_ours = failure->http_status >= STATUS_SERVER_ERRORS;
    sl_string name = sl_field_named_by(failure->message);
    json_t *parameter = name.size ? json_stringn(name.data, name.size) : NULL;
    return json_pack("{s:{s:o, s:s, s:o?, s:s?}}", "error", "message", message_of(failure), "type",
                     is_ours ? "server_error" : "invalid_request_error", "param", parameter, "code",
                     code_of(failure, name.size > 0));
}
