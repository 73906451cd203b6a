/* What libevent's HTTP server leaves out: limits on connections, time and buffered bytes, noticing
 * a client that leaves before its reply, and closing so that a refusal is not lost. */
#ifndef SL_SERVER_CONNECTIONS_H
#define SL_SERVER_CONNECTIONS_H

#include "base/error.h"

#include <event2/event.h>
#include <event2/http.h>

enum {
    SL_MAX_HEADER_BYTES = 64 << 10,
    SL_BODIES_HELD = 16,   /* all requests together may hold as much as this many of the largest */
    SL_MAX_LINGERING = 64, /* closed connections that are still open to the client's last bytes */
};

typedef struct {
    int connections;
    int timeout; /* seconds to begin a request, to finish it, and between reads of a reply */
    size_t body_bytes;
} sl_connection_limits;

typedef struct sl_connections sl_connections;
typedef struct sl_connection sl_connection;

/* Takes charge of the connections that `http` accepts. NULL when out of memory. */
sl_connections *sl_connections_open(struct event_base *base, struct evhttp *http,
                                    sl_connection_limits limits);

/* Comes after evhttp_free. NULL is allowed. */
void sl_connections_close(sl_connections *all);

typedef struct {
    int open;
    uint64_t refused; /* for their number, or for the bytes they would hold */
} sl_connection_counts;

sl_connection_counts sl_connections_count(const sl_connections *all);

/* Leaves the event loop as soon as every request that has begun is answered or timed out. */
void sl_connections_drain(sl_connections *all);

/* To be called for each request that arrives. Its connection is busy until the reply is written.
 * NULL if memory ran out when it was accepted. */
sl_connection *sl_connections_begin(sl_connections *all, struct evhttp_request *request);

/* `on_gone` is called if the connection closes, which also frees the request. Watch with NULL
 * before ending the reply. */
void sl_connection_watch(sl_connection *connection, void (*on_gone)(void *user), void *user);

/* The bytes of the reply that the client has yet to take. */
size_t sl_connection_backlog(const sl_connection *connection);

/* Closes it at once, as if the client had left. */
void sl_connection_drop(sl_connection *connection);

#endif
