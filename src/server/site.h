/* What the parts of a running server share. It belongs to the event loop's thread, except for
 * `options` and `served`, which never change. */
#ifndef SL_SERVER_SITE_H
#define SL_SERVER_SITE_H

#include "server/connections.h"
#include "server/dialect.h"
#include "server/metrics.h"
#include "server/port.h"
#include "server/server.h"
#include "server/workers.h"

enum { SL_MAX_LOG_BYTES = 1536 };

typedef struct {
    sl_server_options options;
    sl_served served;
    sl_port port;
    struct event_base *base;
    sl_connections *connections;
    sl_workers *workers;
    sl_runner *runner;
    sl_tally tally;
    bool draining;
} sl_site;

/* Writes one line. Bytes outside printable ASCII are spelled \xNN, as the text may be a client's.
 */
void sl_site_log(const sl_site *site, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
