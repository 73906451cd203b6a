/* The socket that the server listens on. */
#ifndef SL_SERVER_PORT_H
#define SL_SERVER_PORT_H

#include "base/error.h"

#include <netinet/in.h>

typedef struct {
    int socket; /* -1 for none */
    bool is_loopback;
    char url[sizeof "http://[]:65535" + INET6_ADDRSTRLEN];
} sl_port;

/* Binds, but does not listen yet: a taken port is found before the model loads, and clients are
 * refused rather than kept waiting while it does. Port 0 takes a free one. */
sluice_status sl_port_bind(const char *host, int number, sl_port *port, sluice_error *error);

sluice_status sl_port_listen(const sl_port *port, sluice_error *error);

#endif
