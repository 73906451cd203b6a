/* sluice serve: the model over HTTP. */
#include "cli/input.h"
#include "cli/interrupt.h"
#include "cli/load.h"
#include "cli/output.h"
#include "engine/scheduler.h"
#include "server/server.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_BY_SIGNAL = 128 };

static const char KEY_VARIABLE[] = "SLUICE_API_KEY";

static struct {
    sl_server_options server;
    sl_texts keys, origins, hosts;
    const char *key_file, *cache_dir;
    int parallel, pool_tokens, thinking;
    size_t cache_bytes;
    size_t snapshot_bytes; /* SIZE_MAX unless it is given */
} settings = {.snapshot_bytes = SIZE_MAX,
              .server = {.host = "127.0.0.1",
                         .port = 8080,
                         .queue = SL_DEFAULT_QUEUE,
                         .body_bytes = 32 << 20,
                         .timeout_seconds = 60,
                         .ping_seconds = 5,
                         .health_seconds = 120}};

static const sl_option OPTIONS[] = {
    {0, "host", "HOST", "the address to listen on (default: 127.0.0.1)", SL_OPT_TEXT, 0,
     &settings.server.host},
    {0, "port", "N", "the port; 0 takes a free one (default: 8080)", SL_OPT_COUNT, 0,
     &settings.server.port},
    {'a', "alias", "NAME", "the model's name in replies (default: its file's)", SL_OPT_TEXT, 0,
     &settings.server.name},
    SL_THINK_OPTION(&settings.thinking),
    SL_NO_THINK_OPTION(&settings.thinking),
    {0, "parallel", "N", "requests that run at once (default: what suits the device)", SL_OPT_COUNT,
     1, &settings.parallel},
    {0, "queue", "N", "further requests that may wait (default: 1024)", SL_OPT_COUNT, 0,
     &settings.server.queue},
    {0, "pool", "N", "tokens of KV cache that all requests share (default: by memory)",
     SL_OPT_COUNT, 1, &settings.pool_tokens},
    {0, "snapshot-memory", "SIZE", "for the prefix cache's GDN states (default: by memory)",
     SL_OPT_SIZE, 0, &settings.snapshot_bytes},
    {0, "cache-dir", "DIR", "keep the prefix cache in this folder, across restarts", SL_OPT_TEXT, 0,
     &settings.cache_dir},
    {0, "cache-size", "SIZE", "the most that its files may take (default: 16G)", SL_OPT_SIZE, 1,
     &settings.cache_bytes},
    {0, "api-key", "KEY", "require this key; may be repeated", SL_OPT_TEXTS, 0, &settings.keys},
    {0, "api-key-file", "FILE", "the same, with a key on each line", SL_OPT_TEXT, 0,
     &settings.key_file},
    {0, "cors-origins", "LIST", "origins of web pages that may call; * is any", SL_OPT_TEXTS, 0,
     &settings.origins},
    {0, "allowed-hosts", "LIST", "the server's names, besides localhost", SL_OPT_TEXTS, 0,
     &settings.hosts},
    {0, "max-body", "SIZE", "the largest request (default: 32M)", SL_OPT_SIZE, 1,
     &settings.server.body_bytes},
    {0, "max-connections", "N", "connections at once (default: up to 2048)", SL_OPT_COUNT, 1,
     &settings.server.connections},
    {0, "timeout", "S", "seconds for a client to send, or to read (default: 60)", SL_OPT_COUNT, 1,
     &settings.server.timeout_seconds},
    {0, "sse-ping-interval", "S", "seconds between keep-alives; 0 is none (default: 5)",
     SL_OPT_REAL, 0, &settings.server.ping_seconds},
    {0, "health-timeout", "S", "seconds that a step may last for /health (default: 120)",
     SL_OPT_REAL, 0, &settings.server.health_seconds},
    {0}};

static sl_server *server;
static atomic_flag signalled = ATOMIC_FLAG_INIT;

static void on_signal(int number) {
    if (atomic_flag_test_and_set(&signalled)) _exit(EXIT_BY_SIGNAL + number);
    int saved = errno;
    sl_server_drain(server);
    errno = saved;
}

static sluice_status serve_engine(sluice_engine *engine, const sl_common *common,
                                  sluice_error *error) {
    sluice_options options = sl_with_notices(&common->engine);
    options.sequences = settings.parallel;
    options.pool_tokens = settings.pool_tokens;
    options.cache_dir = settings.cache_dir;
    options.cache_bytes = (int64_t)settings.cache_bytes;
    if (settings.snapshot_bytes != SIZE_MAX) /* the library's "none" is negative */
        options.snapshot_bytes = settings.snapshot_bytes ? (int64_t)settings.snapshot_bytes : -1;
    SL_TRY(sl_engine_load_shared(engine, &options, error));
    sl_hide_progress();

    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    (void)signal(SIGPIPE, SIG_IGN);
    sluice_status status = sl_check_interrupt(error);
    if (status == SLUICE_OK) status = sl_server_run(server, engine, error);
    (void)atomic_flag_test_and_set(&signalled); /* there is nothing left to drain */
    return status;
}

/* The guard's lists */

static void add_item(sl_buffer *list, const char *item) {
    if (list->data) sl_buffer_append_text(list, ",");
    sl_buffer_append_text(list, item);
}

static sluice_status add_items(sl_buffer *list, const sl_texts *items, sluice_error *error) {
    for (size_t i = 0; i < items->count; i++) add_item(list, items->items[i]);
    return list->failed ? sl_out_of_memory(error) : SLUICE_OK;
}

static sluice_status add_key_file(sl_buffer *keys, const char *path, sluice_error *error) {
    sl_buffer text = {0};
    sluice_status status = sl_read_text(path, &text, error);
    size_t before = keys->size;
    for (char *rest = status == SLUICE_OK ? text.data : NULL; rest;) {
        const char *line = strsep(&rest, "\r\n");
        if (*line && *line != '#') add_item(keys, line);
    }
    sl_buffer_free(&text);
    if (status == SLUICE_OK && keys->size == before)
        return sl_fail(error, SLUICE_ERR_FORMAT, "%s: holds no key", sl_input_name(path));
    return status;
}

/* An empty variable is passed on and refused: a secret that went missing must not open the door. */
static sluice_status gather_keys(sl_buffer *keys, sluice_error *error) {
    const char *variable = getenv(KEY_VARIABLE);
    if (variable) add_item(keys, variable);
    if (settings.key_file) SL_TRY(add_key_file(keys, settings.key_file, error));
    return add_items(keys, &settings.keys, error);
}

static void log_line(const char *line) {
    sl_notice("%s", line);
}

static sluice_status serve(const sl_common *common, sluice_error *error) {
    sl_buffer keys = {0}, origins = {0}, hosts = {0};
    sluice_status status = gather_keys(&keys, error);
    if (status == SLUICE_OK) status = add_items(&origins, &settings.origins, error);
    if (status == SLUICE_OK) status = add_items(&hosts, &settings.hosts, error);

    sl_server_options options = settings.server;
    options.guard = (sl_guard){keys.data, origins.data, hosts.data};
    options.thinking = (sluice_thinking)settings.thinking;
    options.log = log_line;
    if (status == SLUICE_OK) status = sl_server_open(&options, &server, error);
    if (status == SLUICE_OK) status = sl_with_engine(common, serve_engine, error);

    sl_server_close(server);
    sl_buffer_free(&hosts);
    sl_buffer_free(&origins);
    sl_buffer_free(&keys);
    return status;
}

const sl_command sl_serve_command = {
    .name = "serve",
    .summary = "answer many clients at once, over OpenAI's and Anthropic's APIs",
    .usage = "MODEL [--host HOST] [--port N] [OPTIONS]",
    .details = "Serves /v1/chat/completions, /v1/completions, /v1/responses, /v1/messages,\n"
               "/v1/models, /tokenize, /health, /metrics, and a chat page at /. -c limits one\n"
               "request; --think and --no-think apply to requests that do not say. A key is also\n"
               "read from SLUICE_API_KEY. Ctrl-C or SIGTERM lets the requests in progress finish,\n"
               "and a second one stops at once.\n",
    .options = OPTIONS,
    .speculates = true,
    .run = serve,
};
