#include "server/anthropic/failure.h"

#include "server/field.h"

#include <event2/http.h>
#include <stdlib.h>

static const char *type_of(int http_status) {
    switch (http_status) {
    case SL_HTTP_UNAUTHORIZED:
        return "authentication_error";
    case SL_HTTP_FORBIDDEN:
        return "permission_error";
    case HTTP_NOTFOUND:
        return "not_found_error";
    case HTTP_INTERNAL:
        return "api_error";
    case HTTP_SERVUNAVAIL:
    case SL_HTTP_OVERLOADED:
        return "overloaded_error";
    default:
        return "invalid_request_error";
    }
}

/* Claude Code compacts a conversation when it reads exactly these words. The server's own are
 * "the prompt has [at least] N tokens ... context of M", of which a reply needs one. */
static json_t *describe_overflow(const char *message) {
    sl_string rest = sl_string_of(message);
    if (!sl_take(&rest, "the prompt has ")) return json_sprintf("prompt is too long: %s", message);
    sl_string count = sl_before_first(rest, " tokens");
    long context = strtol(sl_after_last(rest, " ").data, NULL, 10);
    return json_sprintf("prompt is too long: %.*s tokens > %ld maximum", SL_QUOTED(count),
                        context - 1);
}

/* The official client's tool runner asks for a thread, and goes on without one on this code. */
static json_t *details_of(const sl_failure *failure) {
    if (!sl_string_is(sl_field_named_by(failure->message), "thread")) return NULL;
    return json_pack("{s:s}", "error_code", "thread_unsupported_request");
}

json_t *sl_anthropic_describe_failure(const sl_failure *failure) {
    json_t *message = failure->cause == SLUICE_ERR_CONTEXT ? describe_overflow(failure->message)
                                                           : json_string(failure->message);
    return json_pack("{s:s, s:{s:s, s:o, s:o*}}", "type", "error", "error", "type",
                     type_of(failure->http_status), "message", message, "details",
                     details_of(failure));
}
