#include "server/call.h"

#include "server/body.h"
#include "text/slice.h"
#include "text/unicode.h"

#include <event2/buffer.h>
#include <event2/http_struct.h>
#include <stdarg.h>
#include <stdio.h>

const char *sl_call_header(const sl_call *call, const char *name) {
    return evhttp_find_header(evhttp_request_get_input_headers(call->request), name);
}

void sl_call_add_header(sl_call *call, const char *name, const char *value) {
    evhttp_add_header(evhttp_request_get_output_headers(call->request), name, value);
}

void sl_call_log(const sl_call *call, int http_status, const char *format, ...) {
    char text[SL_MAX_LOG_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    sl_site_log(call->site, "%s %d: %s", call->label, http_status, text);
}

static void add_usual_headers(sl_call *call, int http_status, const char *type) {
    call->site->tally.responses[http_status]++;
    if (type) sl_call_add_header(call, "Content-Type", type);
    sl_call_add_header(call, "X-Content-Type-Options", "nosniff");
    sl_call_add_header(call, "Cache-Control", "no-store");
    if (http_status == HTTP_SERVUNAVAIL || http_status == SL_HTTP_OVERLOADED)
        sl_call_add_header(call, "Retry-After", "1");
    if (call->site->draining) sl_call_add_header(call, "Connection", "close");
}

static struct evhttp_request *take_request(sl_call *call) {
    struct evhttp_request *request = call->request;
    call->request = NULL;
    sl_connection_watch(call->connection, NULL, NULL);
    return request;
}

void sl_call_reply(sl_call *call, int http_status, const char *type, const sl_buffer *body) {
    struct evbuffer *out = evhttp_request_get_output_buffer(call->request);
    bool has_body = body->size && evhttp_request_get_command(call->request) != EVHTTP_REQ_HEAD;
    if (body->failed || (has_body && evbuffer_add(out, body->data, body->size) != 0))
        http_status = HTTP_SERVUNAVAIL;
    add_usual_headers(call, http_status, type);
    evhttp_send_reply(take_request(call), http_status, NULL, NULL);
}

void sl_call_reply_json(sl_call *call, int http_status, json_t *json) {
    sl_buffer body = {0};
    sl_body_write(&body, json);
    sl_call_reply(call, http_status, SL_JSON_TYPE, &body);
    sl_buffer_free(&body);
}

static int http_status_of(sluice_status cause) {
    switch (cause) {
    case SLUICE_ERR_ARGUMENT:
    case SLUICE_ERR_FORMAT:
    case SLUICE_ERR_UNSUPPORTED:
    case SLUICE_ERR_CONTEXT:
        return HTTP_BADREQUEST;
    case SLUICE_ERR_BUSY:
    case SLUICE_ERR_MEMORY:
        return HTTP_SERVUNAVAIL;
    default:
        return HTTP_INTERNAL;
    }
}

sl_failure sl_failure_of(sluice_error *error) {
    for (sl_string rest = sl_string_of(error->message); rest.size;)
        if (sl_utf8_take(&rest) < 0) error->message[rest.data - error->message] = '?';
    return (sl_failure){http_status_of(error->status), error->status, error->message};
}

static void reply_failure(sl_call *call, const sl_failure *failure) {
    sl_call_log(call, failure->http_status, "%s", failure->message);
    sl_call_reply_json(call, failure->http_status, call->dialect->describe_failure(failure));
}

void sl_call_fail(sl_call *call, sluice_error *error) {
    sl_failure failure = sl_failure_of(error);
    if (failure.http_status == HTTP_SERVUNAVAIL && call->dialect->says_overloaded)
        failure.http_status = SL_HTTP_OVERLOADED;
    reply_failure(call, &failure);
}

void sl_call_refuse(sl_call *call, int http_status, const char *format, ...) {
    sluice_error error = {http_status == HTTP_SERVUNAVAIL ? SLUICE_ERR_BUSY : SLUICE_ERR_ARGUMENT,
                          ""};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    sl_failure failure = sl_failure_of(&error);
    failure.http_status = http_status;
    reply_failure(call, &failure);
}

void sl_call_begin_stream(sl_call *call) {
    call->streaming = true;
    /* HTTP/1.0 has no chunks, so only closing can end the stream, whatever the client asked. */
    if (call->request->minor == 0)
        evhttp_remove_header(evhttp_request_get_input_headers(call->request), "Connection");
    add_usual_headers(call, HTTP_OK, "text/event-stream; charset=utf-8");
    sl_call_add_header(call, "X-Accel-Buffering", "no"); /* for nginx */
    evhttp_send_reply_start(call->request, HTTP_OK, NULL);
}

bool sl_call_stream(sl_call *call, const char *events, size_t size) {
    struct evbuffer *chunk = evhttp_request_get_output_buffer(call->request);
    if (size && evbuffer_add(chunk, events, size) != 0) return false;
    evhttp_send_reply_chunk(call->request, chunk);
    return true;
}

void sl_call_end_stream(sl_call *call) {
    evhttp_send_reply_end(take_request(call));
}
