#include "server/server.h"

#include "base/sizes.h"
#include "server/routes.h"
#include "text/slice.h"
#include "text/unicode.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum {
    OTHER_FILES = 128, /* for the model's files, the GPU's driver and the event loop */
    MAX_SECONDS = 24 * 60 * 60
};

struct sl_server {
    sl_site site;
    char name[NAME_MAX + 1];
    bool short_of_files; /* for the default number of connections */
    int drain_bell;      /* an eventfd, which a signal handler may write to */
    struct event *drain_asked;
    sl_note device_failed;
    sl_inbox *inbox;
    struct evhttp *http;
    struct evhttp_bound_socket *listener; /* has taken over the port's socket */
};

/* Opening */

static sluice_status check_options(const sl_server_options *options, sluice_error *error) {
    if (options->body_bytes > SL_MAX_TEXT_BYTES)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the largest body can be at most %d MiB",
                       SL_MAX_TEXT_BYTES >> 20);
    if (options->ping_seconds > MAX_SECONDS)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "keep-alives can be at most %d seconds apart",
                       MAX_SECONDS);
    if (options->health_seconds <= 0)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the health timeout must be above 0");
    if (options->name) SL_TRY(sl_utf8_check(sl_string_of(options->name), "the alias", error));
    return sl_guard_check(&options->guard, error);
}

/* Raises the limit on open files as far as it goes, and returns it. */
static rlim_t allow_files(void) {
    struct rlimit files = {0};
    (void)getrlimit(RLIMIT_NOFILE, &files);
    struct rlimit raised = {files.rlim_max, files.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? files.rlim_max : files.rlim_cur;
}

static sluice_status fit_connections(int *connections, sluice_error *error) {
    const rlim_t allowed = allow_files(), reserved = SL_MAX_LINGERING + OTHER_FILES;
    rlim_t needed = reserved + (rlim_t)SL_MAX(*connections, 1);
    if (allowed < needed)
        return sl_fail(
            error, SLUICE_ERR_ARGUMENT,
            "the server needs %ju open files, and the system allows %ju; %sraise 'ulimit -n'",
            (uintmax_t)needed, (uintmax_t)allowed,
            *connections ? "lower --max-connections or " : "");
    if (!*connections) *connections = (int)SL_MIN(allowed - reserved, SL_DEFAULT_CONNECTIONS);
    return SLUICE_OK;
}

sluice_status sl_server_open(const sl_server_options *options, sl_server **out,
                             sluice_error *error) {
    *out = NULL;
    SL_TRY(check_options(options, error));
    int connections = options->connections;
    SL_TRY(fit_connections(&connections, error));
    sl_server *server = calloc(1, sizeof *server);
    if (!server) return sl_out_of_memory(error);
    server->site.options = *options;
    server->site.options.connections = connections;
    server->short_of_files = !options->connections && connections < SL_DEFAULT_CONNECTIONS;
    server->drain_bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    sluice_status status = sl_port_bind(options->host, options->port, &server->site.port, error);
    if (status == SLUICE_OK && server->drain_bell < 0) status = sl_out_of_memory(error);
    if (status == SLUICE_OK)
        *out = server;
    else
        sl_server_close(server);
    return status;
}

void sl_server_close(sl_server *server) {
    if (!server) return;
    if (server->site.port.socket >= 0) close(server->site.port.socket);
    if (server->drain_bell >= 0) close(server->drain_bell);
    free(server);
}

/* Draining */

void sl_server_drain(sl_server *server) {
    (void)eventfd_write(server->drain_bell, 1);
}

static void begin_draining(void *user) {
    sl_server *server = user;
    sl_site *site = &server->site;
    if (site->draining) return;
    site->draining = true;
    evhttp_del_accept_socket(server->http, server->listener);
    sl_site_log(site, "draining; requests in progress: %d", sl_runner_look(site->runner).held);
    sl_connections_drain(site->connections);
}

static void on_drain_asked(evutil_socket_t bell, short what, void *user) {
    (void)bell;
    (void)what;
    begin_draining(user);
}

/* Running */

/* The file's or folder's name, without ".gguf". */
static const char *name_model(sl_server *server, const sl_source *source) {
    sl_string name = sl_string_of(sl_source_path(source));
    while (sl_ends_with(name, sl_string_of("/"))) name.size--;
    name = sl_after_last(name, "/");
    if (sl_ends_with(name, sl_string_of(".gguf"))) name.size -= strlen(".gguf");
    if (!name.size || sl_utf8_check(name, "", NULL) != SLUICE_OK) return "model";
    (void)snprintf(server->name, sizeof server->name, "%.*s", (int)name.size, name.data);
    return server->name;
}

/* The usual clock ticks every few milliseconds, which is too coarse for the inbox. */
static struct event_base *open_loop(void) {
    struct event_config *config = event_config_new();
    if (!config) return NULL;
    event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

static bool open_parts(sl_server *server) {
    sl_site *site = &server->site;
    const sl_server_options *options = &site->options;
    site->base = open_loop();
    if (!site->base) return false;
    server->drain_asked =
        event_new(site->base, server->drain_bell, EV_READ, on_drain_asked, server);
    server->inbox = sl_inbox_open(site->base);
    server->http = evhttp_new(site->base);
    if (!server->drain_asked || !server->inbox || !server->http) return false;
    site->workers = sl_workers_open(server->inbox);
    site->connections =
        sl_connections_open(site->base, server->http,
                            (sl_connection_limits){options->connections, options->timeout_seconds,
                                                   options->body_bytes});
    sl_routes_attach(site, server->http);
    return site->workers && site->connections && event_add(server->drain_asked, NULL) == 0;
}

/* Closing the connections cancels all work. Its notes are then delivered, and free it. */
static void close_parts(sl_server *server) {
    sl_site *site = &server->site;
    site->draining = true;
    if (server->http) evhttp_free(server->http);
    sl_workers_close(site->workers);
    sl_runner_stop(site->runner);
    if (server->inbox) sl_inbox_deliver(server->inbox);
    sl_runner_close(site->runner);
    sl_connections_close(site->connections);
    sl_inbox_close(server->inbox);
    if (server->drain_asked) event_free(server->drain_asked);
    if (site->base) event_base_free(site->base);
}

static sluice_status start_listening(sl_server *server, sluice_error *error) {
    sl_site *site = &server->site;
    SL_TRY(sl_port_listen(&site->port, error));
    server->listener = evhttp_accept_socket_with_handle(server->http, site->port.socket);
    if (!server->listener) return sl_out_of_memory(error);
    site->port.socket = -1;
    if (!site->port.is_loopback && !site->options.guard.keys)
        sl_site_log(site,
                    "warning: there is no API key, so anyone who can reach the port is served");
    if (server->short_of_files)
        sl_site_log(site, "taking at most %d connections; raise 'ulimit -n' for more",
                    site->options.connections);
    sl_site_log(site, "listening on %s", site->port.url);
    return SLUICE_OK;
}

static sluice_status serve(sl_server *server, sluice_engine *engine, sluice_error *error) {
    sl_site *site = &server->site;
    if (!open_parts(server))
        return sl_fail(error, SLUICE_ERR_MEMORY, "too little memory, or too few threads or files");
    server->device_failed = (sl_note){.deliver = begin_draining, .user = server};
    SL_TRY(sl_runner_open(engine, site->options.queue, server->inbox, &server->device_failed,
                          &site->runner, error));
    SL_TRY(start_listening(server, error));
    if (event_base_dispatch(site->base) < 0)
        return sl_fail(error, SLUICE_ERR_IO, "the event loop has failed");
    sluice_error failure = sl_runner_look(site->runner).failure;
    if (failure.status == SLUICE_OK) return SLUICE_OK;
    return sl_fail(error, failure.status, "%s", failure.message);
}

sluice_status sl_server_run(sl_server *server, sluice_engine *engine, sluice_error *error) {
    const sl_server_options *options = &server->site.options;
    sl_lexicon *lexicon;
    SL_TRY(sl_lexicon_open(engine->checkpoint.tokenizer, &lexicon, error));
    server->site.served = (sl_served){
        .checkpoint = &engine->checkpoint,
        .name = options->name ? options->name : name_model(server, engine->checkpoint.source),
        .context = engine->plan.limits.context,
        .thinking = options->thinking,
        .started = time(NULL),
        .lexicon = lexicon,
    };
    sluice_status status = serve(server, engine, error);
    close_parts(server);
    sl_lexicon_close(lexicon);
    return status;
}
