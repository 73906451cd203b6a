#include "server/port.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Without this cap the kernel takes megabytes for a client that does not read, and hides it. */
enum { MAX_UNSENT_BYTES = 128 << 10 };

static void set_option(int socket, int level, int name, int value) {
    (void)setsockopt(socket, level, name, &value, sizeof value);
}

/* -1 on failure, with errno set. Connections inherit the TCP options. */
static int bind_to(const struct addrinfo *address) {
    int bound = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (bound < 0) return -1;
    set_option(bound, SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(bound, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(bound, IPPROTO_TCP, TCP_NOTSENT_LOWAT, MAX_UNSENT_BYTES);
    if (bind(bound, address->ai_addr, address->ai_addrlen) == 0) return bound;
    int cause = errno;
    close(bound);
    errno = cause;
    return -1;
}

static void describe(sl_port *port) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[INET6_ADDRSTRLEN] = "", number[sizeof "65535"] = "";
    if (getsockname(port->socket, (struct sockaddr *)&address, &size) == 0)
        (void)getnameinfo((struct sockaddr *)&address, size, host, sizeof host, number,
                          sizeof number, NI_NUMERICHOST | NI_NUMERICSERV);
    (void)snprintf(port->url, sizeof port->url,
                   strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host, number);
    port->is_loopback =
        strstr(host, "127.") == host || strstr(host, "::ffff:127.") == host || !strcmp(host, "::1");
}

sluice_status sl_port_bind(const char *host, int number, sl_port *port, sluice_error *error) {
    *port = (sl_port){.socket = -1};
    if (number < 0 || number > UINT16_MAX)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the port is %d; it must be from 0 to %d",
                       number, UINT16_MAX);
    char service[sizeof "65535"];
    (void)snprintf(service, sizeof service, "%d", number);
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM}, *addresses = NULL;
    int fault = getaddrinfo(host, service, &wanted, &addresses);
    if (fault)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "cannot listen on '%s': %s", host,
                       gai_strerror(fault));
    for (const struct addrinfo *next = addresses; next && port->socket < 0; next = next->ai_next)
        port->socket = bind_to(next);
    int cause = errno;
    freeaddrinfo(addresses);
    if (port->socket < 0)
        return sl_fail(error, SLUICE_ERR_IO, "cannot listen on %s port %d: %s", host, number,
                       strerror(cause));
    describe(port);
    return SLUICE_OK;
}

sluice_status sl_port_listen(const sl_port *port, sluice_error *error) {
    if (listen(port->socket, SOMAXCONN) == 0) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_IO, "cannot listen on %s: %s", port->url, strerror(errno));
}
