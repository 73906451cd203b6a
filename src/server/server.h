/* The HTTP server. The caller's thread runs the event loop, which owns all sockets and replies;
 * workers prepare prompts (workers.h), and one thread steps the engine (runner.h). The caller
 * ignores SIGPIPE. */
#ifndef SL_SERVER_SERVER_H
#define SL_SERVER_SERVER_H

#include "engine/engine.h"
#include "server/guard.h"

enum { SL_DEFAULT_CONNECTIONS = 2048 };

/* Its strings must outlive the server. */
typedef struct {
    const char *host;
    int port;
    sl_guard guard;
    const char *name; /* of the model; NULL takes its file's */
    sluice_thinking thinking;

    int queue;
    int connections; /* 0 takes the default, or as many as the limit on open files allows */
    size_t body_bytes;
    int timeout_seconds;  /* for a client to send a request or to read */
    float ping_seconds;   /* of silence before a stream gets a keep-alive; 0 or less for none */
    float health_seconds; /* that a step may last before /health fails */

    void (*log)(const char *line); /* printable ASCII */
} sl_server_options;

typedef struct sl_server sl_server;

/* Checks the options and takes the port. */
sluice_status sl_server_open(const sl_server_options *options, sl_server **out,
                             sluice_error *error);

/* Serves an engine from sl_engine_load_shared until it has drained, and may be called once. A
 * device that fails also makes it drain, and is the error. */
sluice_status sl_server_run(sl_server *server, sluice_engine *engine, sluice_error *error);

/* Stops taking requests, and lets those that have arrived finish. Safe in a signal handler. */
void sl_server_drain(sl_server *server);

/* NULL is allowed. */
void sl_server_close(sl_server *server);

#endif
