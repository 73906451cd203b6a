/* OpenAI's routes. */
#include "server/dialect.h"

#include "server/openai/failure.h"
#include "server/openai/reply.h"
#include "server/openai/request.h"
#include "server/responses/translator.h"

typedef struct {
    sl_openai_extras extras;
    sl_openai_reply reply;
} exchange;

static sluice_status read_chat(void *state, const sl_served *served, json_t *body,
                               sl_request *request, sluice_error *error) {
    exchange *self = state;
    SL_TRY(sl_openai_read_chat(served, body, request, &self->extras, error));
    self->reply = sl_openai_reply_to(served, request, &self->extras);
    return SLUICE_OK;
}

static sluice_status read_completion(void *state, const sl_served *served, json_t *body,
                                     sl_request *request, sluice_error *error) {
    exchange *self = state;
    SL_TRY(sl_openai_read_completion(served, body, request, &self->extras, error));
    self->reply = sl_openai_reply_to(served, request, &self->extras);
    return SLUICE_OK;
}

static void write_event(void *state, const sl_event *event, sl_buffer *out) {
    exchange *self = state;
    sl_openai_reply_write(&self->reply, event, out);
}

static void release_request(void *state) {
    exchange *self = state;
    sl_openai_extras_free(&self->extras);
}

static void release(void *state) {
    exchange *self = state;
    release_request(self);
    sl_openai_reply_free(&self->reply);
}

/* Any name reaches the one model. */
static json_t *describe_model(const sl_served *served, const char *name) {
    (void)name;
    return json_pack("{s:s, s:s, s:I, s:s, s:i}", "id", served->name, "object", "model", "created",
                     (json_int_t)served->started, "owned_by", "sluice", "max_model_len",
                     served->context);
}

static json_t *list_models(const sl_served *served, const char *rest) {
    return json_pack("{s:s, s:[o]}", "object", "list", "data", describe_model(served, rest));
}

static const sl_translator CHAT = {sizeof(exchange), read_chat, release_request, write_event,
                                   .release = release};
static const sl_translator COMPLETION = {sizeof(exchange), read_completion, release_request,
                                         write_event, .release = release};

static const sl_route ROUTES[] = {
    {"/v1/chat/completions", .translator = &CHAT},
    {"/v1/completions", .translator = &COMPLETION},
    {"/v1/responses", .translator = &sl_responses_translator},
    {"/v1/responses/input_tokens", .translator = &sl_responses_translator,
     .describe_count = sl_responses_describe_count},
    {"/v1/models", .answer = list_models},
    {"/v1/models/", .answer = describe_model},
    {0},
};

const sl_dialect sl_openai_dialect = {
    .routes = ROUTES,
    .describe_failure = sl_openai_describe_failure,
    .keep_alive = ": keep-alive\n\n",
};
