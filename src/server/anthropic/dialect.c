/* Anthropic's routes. */
#include "server/dialect.h"

#include "server/anthropic/failure.h"
#include "server/anthropic/reply.h"

#include <time.h>

typedef struct {
    sl_anthropic_extras extras;
    sl_anthropic_reply reply;
} exchange;

static sluice_status read_message(void *state, const sl_served *served, json_t *body,
                                  sl_request *request, sluice_error *error) {
    exchange *self = state;
    SL_TRY(sl_anthropic_read(served, body, false, request, &self->extras, error));
    self->reply = sl_anthropic_reply_to(request, &self->extras);
    return SLUICE_OK;
}

static sluice_status read_count(void *state, const sl_served *served, json_t *body,
                                sl_request *request, sluice_error *error) {
    return sl_anthropic_read(served, body, true, request, &((exchange *)state)->extras, error);
}

static void write_event(void *state, const sl_event *event, sl_buffer *out) {
    sl_anthropic_reply_write(&((exchange *)state)->reply, event, out);
}

static void release_request(void *state) {
    sl_anthropic_extras_free(&((exchange *)state)->extras);
}

static void release(void *state) {
    release_request(state);
    sl_anthropic_reply_free(&((exchange *)state)->reply);
}

static json_t *describe_count(size_t prompt_tokens) {
    return json_pack("{s:I}", "input_tokens", (json_int_t)prompt_tokens);
}

/* Any name reaches the one model. A prompt and its reply share the context, a token each at least.
 */
static json_t *describe_model(const sl_served *served, const char *name) {
    (void)name;
    time_t started = (time_t)served->started;
    struct tm parts;
    char date[sizeof "1970-01-01T00:00:00Z"] = "";
    if (gmtime_r(&started, &parts)) (void)strftime(date, sizeof date, "%FT%TZ", &parts);
    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:i, s:i}", "type", "model", "id", served->name,
                     "display_name", served->name, "created_at", date, "lifecycle", "active",
                     "max_input_tokens", served->context - 1, "max_tokens", served->context - 1);
}

static json_t *list_models(const sl_served *served, const char *rest) {
    return json_pack("{s:[o], s:b, s:s, s:s}", "data", describe_model(served, rest), "has_more",
                     false, "first_id", served->name, "last_id", served->name);
}

static const sl_translator MESSAGE = {sizeof(exchange), read_message, release_request, write_event,
                                      .release = release};
static const sl_translator COUNT = {sizeof(exchange), read_count, release_request,
                                    .release = release};

static const sl_route ROUTES[] = {
    {"/v1/messages", .translator = &MESSAGE},
    {"/v1/messages/count_tokens", .translator = &COUNT, .describe_count = describe_count},
    {"/v1/models", .answer = list_models},
    {"/v1/models/", .answer = describe_model},
    {0},
};

const sl_dialect sl_anthropic_dialect = {
    .routes = ROUTES,
    .describe_failure = sl_anthropic_describe_failure,
    .keep_alive = "event: ping\ndata: {\"type\":\"ping\"}\n\n",
    .own_header = "Anthropic-Version",
    .says_overloaded = true,
};
