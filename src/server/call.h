/* One HTTP request and the ways to answer it. On the event loop's thread. */
#ifndef SL_SERVER_CALL_H
#define SL_SERVER_CALL_H

#include "server/site.h"

#define SL_JSON_TYPE "application/json"

typedef struct {
    sl_site *site;
    const sl_dialect *dialect;      /* that errors are given in */
    struct evhttp_request *request; /* NULL once it is answered, or its client has left */
    sl_connection *connection;
    double arrived;
    bool streaming;
    char label[160]; /* for the log: the client, the method and the path */
} sl_call;

/* NULL if the request has no such header. */
const char *sl_call_header(const sl_call *call, const char *name);
void sl_call_add_header(sl_call *call, const char *name, const char *value);

/* Each of these ends the call. */
void sl_call_reply(sl_call *call, int http_status, const char *type, const sl_buffer *body);
/* Releases `json`. NULL stands for a failure to build it. */
void sl_call_reply_json(sl_call *call, int http_status, json_t *json);
/* Also logs the message. */
void sl_call_refuse(sl_call *call, int http_status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void sl_call_fail(sl_call *call, sluice_error *error);

/* A stream of server-sent events. The headers go out at once. */
void sl_call_begin_stream(sl_call *call);
/* False when out of memory. */
bool sl_call_stream(sl_call *call, const char *events, size_t size);
void sl_call_end_stream(sl_call *call);

/* Repairs the message of `error`, which may quote broken text, and points to it. */
sl_failure sl_failure_of(sluice_error *error);

void sl_call_log(const sl_call *call, int http_status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
