#include "server/connections.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/socket.h>

enum { LINGER_SECONDS = 2 };

/* libevent has no request to answer at this point, and so no dialect is known. */
static const char OVERLOADED[] =
    "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\n"
    "Content-Type: application/json\r\n\r\n"
    "{\"error\":{\"message\":\"the server is at its limit of connections or of buffered "
    "requests; try again\",\"type\":\"server_error\"}}\n";

/* Each stage but BUSY ends when the connection's alarm goes off. */
typedef enum {
    ARRIVING,  /* libevent is still setting it up */
    IDLE,      /* before a request's first byte */
    RECEIVING, /* and until its last */
    BUSY,      /* until the reply is written */
    EXCESSIVE, /* has sent more than may be held */
    CLOSED,    /* libevent is letting go of it */
    LINGERING  /* what the client still sends is read, as a reset could destroy our last reply */
} stage;

struct sl_connection {
    LIST_ENTRY(sl_connection) link;
    sl_connections *all;
    stage stage;
    struct event *alarm;
    struct bufferevent *socket; /* with a reference of our own, so that it can linger */
    struct evbuffer_cb_entry *meter;
    size_t received; /* bytes since the last reply */
    struct evhttp_connection *http;
    struct evhttp_request *request; /* until its reply is written */
    void (*on_gone)(void *user);
    void *user;
};

struct sl_connections {
    LIST_HEAD(, sl_connection) list;
    struct event_base *base;
    sl_connection_limits limits;
    int open, busy, lingering;
    uint64_t refused;
    size_t received;
    bool draining;
};

static void enter(sl_connection *connection, stage next, int seconds) {
    connection->stage = next;
    evtimer_add(connection->alarm, &(struct timeval){.tv_sec = seconds});
}

/* For work that cannot be done inside the callback of libevent's that finds it. */
static void enter_and_ring(sl_connection *connection, stage next) {
    connection->stage = next;
    event_active(connection->alarm, EV_TIMEOUT, 0);
}

/* A request counts from its first byte, so that one that is still arriving gets its answer. */
static void leave_if_drained(sl_connections *all) {
    if (all->draining && !all->busy && !all->received) event_base_loopbreak(all->base);
}

static void set_received(sl_connection *connection, size_t bytes) {
    connection->all->received += bytes - connection->received;
    connection->received = bytes;
    leave_if_drained(connection->all);
}

static void end_request(sl_connection *connection) {
    if (!connection->request) return;
    connection->request = NULL;
    connection->all->busy--;
    leave_if_drained(connection->all);
}

static void destroy(sl_connection *connection) {
    if (connection->stage == LINGERING) connection->all->lingering--;
    LIST_REMOVE(connection, link);
    event_free(connection->alarm);
    bufferevent_free(connection->socket);
    free(connection);
}

static void discard_input(struct bufferevent *socket, void *user) {
    (void)user;
    struct evbuffer *input = bufferevent_get_input(socket);
    evbuffer_drain(input, evbuffer_get_length(input));
}

static void on_last_byte(struct bufferevent *socket, short what, void *user) {
    (void)socket;
    (void)what;
    destroy(user);
}

static void linger(sl_connection *connection) {
    if (connection->all->lingering == SL_MAX_LINGERING) {
        destroy(connection);
        return;
    }
    connection->all->lingering++;
    enter(connection, LINGERING, LINGER_SECONDS);
    discard_input(connection->socket, NULL);
    bufferevent_setcb(connection->socket, discard_input, NULL, on_last_byte, connection);
    bufferevent_enable(connection->socket, EV_READ);
}

static void on_close(struct evhttp_connection *http, void *user) {
    (void)http;
    sl_connection *connection = user;
    if (connection->on_gone) connection->on_gone(connection->user);
    /* When the client leaves first, libevent disowns a request that has no reply yet. */
    struct evhttp_request *request = connection->request;
    if (request && !evhttp_request_get_connection(request)) evhttp_request_free(request);
    end_request(connection);
    set_received(connection, 0);
    evbuffer_remove_cb_entry(bufferevent_get_input(connection->socket), connection->meter);
    bufferevent_disable(connection->socket, EV_READ | EV_WRITE);
    connection->all->open--;
    enter_and_ring(connection, CLOSED);
}

void sl_connection_drop(sl_connection *connection) {
    evhttp_connection_free(connection->http);
}

static void turn_away(sl_connection *connection) {
    connection->all->refused++;
    if (!connection->request)
        (void)send(bufferevent_getfd(connection->socket), OVERLOADED, sizeof OVERLOADED - 1,
                   MSG_NOSIGNAL);
    sl_connection_drop(connection);
}

/* libevent limits a body, but neither the sum of them nor what comes between and after. */
static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *user) {
    (void)input;
    sl_connection *connection = user;
    if (!change->n_added) return;
    const sl_connections *all = connection->all;
    size_t largest = all->limits.body_bytes + SL_MAX_HEADER_BYTES;
    set_received(connection, connection->received + change->n_added);
    /* Small requests, such as for /health, are let through when large ones have taken it all. */
    bool is_large = connection->received > SL_MAX_HEADER_BYTES;
    if (connection->received > 2 * largest ||
        (is_large && all->received > SL_BODIES_HELD * largest))
        enter_and_ring(connection, EXCESSIVE);
    else if (connection->stage == IDLE)
        enter(connection, RECEIVING, all->limits.timeout);
}

/* libevent 2.1 announces no new connection, but makes it the argument of the socket's callbacks. */
static void adopt(sl_connection *connection) {
    sl_connections *all = connection->all;
    void *http = NULL;
    bufferevent_getcb(connection->socket, NULL, NULL, NULL, &http);
    if (http)
        connection->meter =
            evbuffer_add_cb(bufferevent_get_input(connection->socket), on_input, connection);
    if (!connection->meter) {
        if (http) evhttp_connection_free(http);
        destroy(connection);
        return;
    }
    connection->http = http;
    evhttp_connection_set_closecb(http, on_close, connection);
    bufferevent_set_timeouts(connection->socket, NULL,
                             &(struct timeval){.tv_sec = all->limits.timeout});
    enter(connection, IDLE, all->limits.timeout);
    if (++all->open > all->limits.connections) turn_away(connection);
}

static void on_alarm(evutil_socket_t none, short what, void *user) {
    (void)none;
    (void)what;
    sl_connection *connection = user;
    switch (connection->stage) {
    case ARRIVING:
        adopt(connection);
        break;
    case IDLE:
    case RECEIVING:
        sl_connection_drop(connection);
        break;
    case BUSY:
        break;
    case EXCESSIVE:
        turn_away(connection);
        break;
    case CLOSED:
        linger(connection);
        break;
    case LINGERING:
        destroy(connection);
        break;
    }
}

/* Given NULL, libevent makes a socket of its own, which sl_connections_begin will not know. */
static struct bufferevent *on_accept(struct event_base *base, void *user) {
    sl_connection *connection = calloc(1, sizeof *connection);
    if (!connection) return NULL;
    connection->all = user;
    connection->alarm = evtimer_new(base, on_alarm, connection);
    if (connection->alarm)
        connection->socket = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (!connection->socket) {
        if (connection->alarm) event_free(connection->alarm);
        free(connection);
        return NULL;
    }
    bufferevent_incref(connection->socket);
    LIST_INSERT_HEAD(&connection->all->list, connection, link);
    enter_and_ring(connection, ARRIVING);
    return connection->socket;
}

static void on_reply_written(struct evhttp_request *request, void *user) {
    (void)request;
    sl_connection *connection = user;
    end_request(connection);
    set_received(connection, evbuffer_get_length(bufferevent_get_input(connection->socket)));
    enter(connection, IDLE, connection->all->limits.timeout);
}

sl_connection *sl_connections_begin(sl_connections *all, struct evhttp_request *request) {
    const struct evhttp_connection *http = evhttp_request_get_connection(request);
    sl_connection *connection = LIST_FIRST(&all->list);
    while (connection && (connection->http != http || connection->stage >= CLOSED))
        connection = LIST_NEXT(connection, link);
    if (!connection) return NULL;
    connection->stage = BUSY;
    evtimer_del(connection->alarm);
    connection->request = request;
    all->busy++;
    evhttp_request_set_on_complete_cb(request, on_reply_written, connection);
    return connection;
}

void sl_connection_watch(sl_connection *connection, void (*on_gone)(void *user), void *user) {
    connection->on_gone = on_gone;
    connection->user = user;
    if (!on_gone) return;
    /* Only reading shows that a client has left. A further request that is read meanwhile must
     * stay in the buffer, so libevent's parser is taken off until it asks for the next. */
    bufferevent_data_cb on_written = NULL;
    bufferevent_event_cb on_event = NULL;
    bufferevent_getcb(connection->socket, NULL, &on_written, &on_event, NULL);
    bufferevent_setcb(connection->socket, NULL, on_written, on_event, connection->http);
    bufferevent_enable(connection->socket, EV_READ);
}

size_t sl_connection_backlog(const sl_connection *connection) {
    return evbuffer_get_length(bufferevent_get_output(connection->socket));
}

sl_connections *sl_connections_open(struct event_base *base, struct evhttp *http,
                                    sl_connection_limits limits) {
    sl_connections *all = calloc(1, sizeof *all);
    if (!all) return NULL;
    all->base = base;
    all->limits = limits;
    evhttp_set_max_headers_size(http, SL_MAX_HEADER_BYTES);
    evhttp_set_max_body_size(http, (ev_ssize_t)limits.body_bytes);
    evhttp_set_bevcb(http, on_accept, all);
    return all;
}

void sl_connections_close(sl_connections *all) {
    if (!all) return;
    for (sl_connection *connection = LIST_FIRST(&all->list), *next; connection; connection = next) {
        next = LIST_NEXT(connection, link);
        destroy(connection);
    }
    free(all);
}

sl_connection_counts sl_connections_count(const sl_connections *all) {
    return (sl_connection_counts){all->open, all->refused};
}

void sl_connections_drain(sl_connections *all) {
    all->draining = true;
    leave_if_drained(all);
}
