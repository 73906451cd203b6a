#include "server/routes.h"

#include "base/clock.h"
#include "base/sizes.h"
#include "server/counting.h"
#include "server/generation.h"
#include "server/page/page.h"
#include "server/tokenize.h"
#include "text/slice.h"
#include "text/unicode.h"

#include <stdio.h>
#include <stdlib.h>

/* The first is for a client that shows no sign of another. */
static const sl_dialect *const DIALECTS[] = {&sl_openai_dialect, &sl_anthropic_dialect};

static const struct {
    enum evhttp_cmd_type code;
    const char *name;
} METHODS[] = {{EVHTTP_REQ_GET, "GET"},      {EVHTTP_REQ_HEAD, "HEAD"},
               {EVHTTP_REQ_POST, "POST"},    {EVHTTP_REQ_OPTIONS, "OPTIONS"},
               {EVHTTP_REQ_PUT, "PUT"},      {EVHTTP_REQ_PATCH, "PATCH"},
               {EVHTTP_REQ_DELETE, "DELETE"}};

/* The server's own routes */

static void answer_health(sl_call *call) {
    const sl_site *site = call->site;
    sl_runner_report report = sl_runner_look(site->runner);
    const char *fault = NULL;
    if (report.step_seconds > site->options.health_seconds) fault = "stalled";
    if (site->draining) fault = report.failure.status == SLUICE_OK ? "draining" : "failed";
    sl_call_reply_json(call, fault ? HTTP_SERVUNAVAIL : HTTP_OK,
                       json_pack("{s:s}", "status", fault ? fault : "ok"));
}

static void answer_metrics(sl_call *call) {
    const sl_site *site = call->site;
    sl_runner_report report = sl_runner_look(site->runner);
    sl_buffer text = {0};
    sl_metrics_write(&site->tally, &report, sl_connections_count(site->connections), &text);
    sl_call_reply(call, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", &text);
    sl_buffer_free(&text);
}

typedef struct {
    const char *path;
    void (*serve)(sl_call *call);
    bool is_post, needs_no_key;
} own_route;

static const own_route OWN_ROUTES[] = {
    {"/health", answer_health, .needs_no_key = true},
    {"/v1/health", answer_health, .needs_no_key = true},
    {"/metrics", answer_metrics, .is_post = false},
    {"/tokenize", sl_tokenize_start, .is_post = true},
};

static const own_route PAGE_ROUTE = {.serve = sl_page_serve, .needs_no_key = true};

/* Finding a route */

/* At most one is set. */
typedef struct {
    const own_route *own;
    const sl_route *of_dialect;
} destination;

static bool leads_to(const char *path, const sl_route *route) {
    sl_string start = sl_string_of(route->path);
    return sl_ends_with(start, sl_string_of("/")) ? sl_starts_with(sl_string_of(path), start)
                                                  : strcmp(path, route->path) == 0;
}

static const sl_route *route_in(const sl_dialect *dialect, const char *path) {
    for (const sl_route *route = dialect->routes; route->path; route++)
        if (leads_to(path, route)) return route;
    return NULL;
}

static const sl_dialect *dialect_of_client(const sl_call *call) {
    for (size_t i = 0; i < SL_COUNT(DIALECTS); i++)
        if (DIALECTS[i]->own_header && sl_call_header(call, DIALECTS[i]->own_header))
            return DIALECTS[i];
    return DIALECTS[0];
}

/* The call's dialect is tried first, and becomes that of the route. */
static destination find_route(sl_call *call, const char *path) {
    if (sl_page_has(path)) return (destination){.own = &PAGE_ROUTE};
    for (size_t i = 0; i < SL_COUNT(OWN_ROUTES); i++)
        if (strcmp(path, OWN_ROUTES[i].path) == 0) return (destination){.own = &OWN_ROUTES[i]};
    const sl_route *route = route_in(call->dialect, path);
    for (size_t i = 0; !route && i < SL_COUNT(DIALECTS); i++) {
        route = route_in(DIALECTS[i], path);
        if (route) call->dialect = DIALECTS[i];
    }
    return (destination){.of_dialect = route};
}

static void answer_get(sl_call *call, const sl_route *route, const char *path) {
    size_t size = 0;
    char *rest = evhttp_uridecode(path + strlen(route->path), false, &size);
    sluice_error error;
    sluice_status status = rest ? sl_utf8_check((sl_string){rest, size}, "the path", &error)
                                : sl_out_of_memory(&error);
    if (status == SLUICE_OK)
        sl_call_reply_json(call, HTTP_OK, route->answer(&call->site->served, rest));
    else
        sl_call_fail(call, &error);
    free(rest);
}

/* Checks, each of which answers the call if it gives false */

/* A key defeats a rebound name, and a listener that is not loopback has names we cannot know. */
static bool check_host(sl_call *call) {
    const sl_guard *guard = &call->site->options.guard;
    const char *host = sl_call_header(call, "Host");
    bool matters = guard->hosts || (call->site->port.is_loopback && !guard->keys);
    if (!matters || sl_guard_knows_host(guard, host)) return true;
    sl_call_refuse(call, SL_HTTP_FORBIDDEN,
                   "the host '%.80s' is not known here; see --allowed-hosts", host);
    return false;
}

/* Browsers send some POSTs without asking first, so withholding CORS headers is not enough. */
static bool check_origin(sl_call *call) {
    const char *origin = sl_call_header(call, "Origin");
    sl_origin verdict =
        sl_guard_judge_origin(&call->site->options.guard, origin, sl_call_header(call, "Host"));
    if (verdict == SL_ORIGIN_FOREIGN) {
        sl_call_refuse(call, SL_HTTP_FORBIDDEN,
                       "pages from '%.80s' may not call this server; see --cors-origins", origin);
        return false;
    }
    if (verdict == SL_ORIGIN_OWN) return true;
    sl_call_add_header(call, "Access-Control-Allow-Origin",
                       verdict == SL_ORIGIN_ANY ? "*" : origin);
    sl_call_add_header(call, "Access-Control-Expose-Headers", "Retry-After");
    sl_call_add_header(call, "Vary", "Origin");
    return true;
}

static bool check_not_preflight(sl_call *call) {
    if (evhttp_request_get_command(call->request) != EVHTTP_REQ_OPTIONS) return true;
    sl_call_add_header(call, "Access-Control-Allow-Methods", "GET, POST");
    sl_call_add_header(call, "Access-Control-Allow-Headers", "Authorization, *");
    sl_call_reply(call, HTTP_NOCONTENT, NULL, &(sl_buffer){0});
    return false;
}

static bool check_key(sl_call *call) {
    if (sl_guard_knows_key(&call->site->options.guard, sl_call_header(call, "Authorization"),
                           sl_call_header(call, "X-Api-Key")))
        return true;
    sl_call_add_header(call, "WWW-Authenticate", "Bearer");
    sl_call_refuse(call, SL_HTTP_UNAUTHORIZED,
                   "the API key is missing or wrong; send 'Authorization: Bearer KEY'");
    return false;
}

static bool check_method(sl_call *call, bool is_post) {
    unsigned allowed = is_post ? EVHTTP_REQ_POST : EVHTTP_REQ_GET | EVHTTP_REQ_HEAD;
    if (evhttp_request_get_command(call->request) & allowed) return true;
    sl_call_add_header(call, "Allow", is_post ? "POST" : "GET, HEAD");
    sl_call_refuse(call, HTTP_BADMETHOD, "this route takes %s", is_post ? "POST" : "GET");
    return false;
}

/* Dispatch */

/* The usual cause is a client's base URL that lacks the version, or has it once too often. */
static void refuse_path(sl_call *call, const char *path) {
    sl_string rest = sl_string_of(path);
    while (sl_take(&rest, "/v1")) continue;
    char meant[sizeof call->label];
    (void)snprintf(meant, sizeof meant, "/v1%.80s", rest.data);
    if (find_route(call, meant).of_dialect)
        sl_call_refuse(call, HTTP_NOTFOUND,
                       "there is no route '%.80s'; try '%s', by %s the base URL", path, meant,
                       rest.data == path ? "adding /v1 to" : "taking /v1 off");
    else
        sl_call_refuse(call, HTTP_NOTFOUND, "there is no route '%.80s'", path);
}

static void dispatch(sl_call *call, const char *path) {
    destination to = find_route(call, path);
    if (!check_host(call) || !check_origin(call) || !check_not_preflight(call)) return;
    if (!(to.own && to.own->needs_no_key) && !check_key(call)) return;
    if (!to.own && !to.of_dialect) {
        refuse_path(call, path);
        return;
    }
    bool is_post = to.own ? to.own->is_post : to.of_dialect->translator != NULL;
    if (!check_method(call, is_post)) return;
    if (is_post && call->site->draining)
        sl_call_refuse(call, HTTP_SERVUNAVAIL, "the server is shutting down");
    else if (to.own)
        to.own->serve(call);
    else if (to.of_dialect->describe_count)
        sl_counting_start(call, to.of_dialect);
    else if (is_post)
        sl_generation_start(call, to.of_dialect->translator);
    else
        answer_get(call, to.of_dialect, path);
}

/* The query is left out, as clients put keys there. */
static void label(sl_call *call, const char *path) {
    char *client = NULL;
    ev_uint16_t port = 0;
    evhttp_connection_get_peer(evhttp_request_get_connection(call->request), &client, &port);
    const char *method = "";
    for (size_t i = 0; i < SL_COUNT(METHODS); i++)
        if (METHODS[i].code == evhttp_request_get_command(call->request)) method = METHODS[i].name;
    (void)snprintf(call->label, sizeof call->label, "%s %s %.80s", client, method, path);
}

static void on_request(struct evhttp_request *request, void *user) {
    sl_site *site = user;
    sl_call call = {.site = site,
                    .request = request,
                    .connection = sl_connections_begin(site->connections, request),
                    .arrived = sl_now()};
    if (!call.connection) {
        evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
        return;
    }
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    if (!path) path = "";
    call.dialect = dialect_of_client(&call);
    label(&call, path);
    dispatch(&call, path);
}

void sl_routes_attach(sl_site *site, struct evhttp *http) {
    ev_uint16_t methods = 0;
    for (size_t i = 0; i < SL_COUNT(METHODS); i++) methods |= METHODS[i].code;
    evhttp_set_allowed_methods(http, methods);
    evhttp_set_gencb(http, on_request, site);
}
