/* The input is a byte that picks the template, a request's body, and what the model replies. Each
 * route that generates takes the body as the server would, up to the job and back from its tokens.
 * All that is sent to the client must be JSON. */
#include "base/sizes.h"
#include "fuzz/model.h"
#include "server/body.h"
#include "server/call.h"
#include "server/prepare.h"
#include "text/markers.h"
#include "text/slice.h"

enum { CONTEXT = 4096, MAX_REPLY_BYTES = 400 };

typedef struct {
    const sl_translator *translator;
    void *state;
    sl_request request;
    sl_buffer out;
} exchange;

static void emit(exchange *self, sl_event event) {
    self->translator->write(self->state, &event, &self->out);
}

static void on_piece(void *context, const sl_piece *piece) {
    emit(context, (sl_event){.kind = SL_EVENT_PIECE, .piece = piece});
}

/* Each event may have a name, and holds an object, or is the "[DONE]" at the end. */
static void require_events(sl_string text) {
    REQUIRE(sl_ends_with(text, sl_string_of("\n\n")));
    for (; text.size && !sl_string_is(text, "data: [DONE]\n\n");
         text = sl_after_first(text, "\n\n")) {
        sl_string event = sl_before_first(text, "\n\n");
        if (sl_take(&event, "event: ")) event = sl_after_first(event, "\n");
        REQUIRE(sl_take(&event, "data: ") && !sl_contains(event, "\n"));
        require_object(event);
    }
}

/* The template opens a turn for each message at most, one for the system and one for the reply. */
static void require_no_forged_turn(const sl_tokenizer *tokenizer, const sl_job *job,
                                   size_t messages) {
    size_t turns = 0;
    int32_t start = sl_tokenizer_marker(tokenizer, SL_TURN_START);
    for (size_t i = 0; i < job->prompt.count; i++) turns += job->prompt.ids[i] == start;
    REQUIRE(turns <= messages + 2);
    for (size_t i = 0; i < job->boundaries.count; i++) {
        REQUIRE(job->boundaries.ids[i] > (i ? job->boundaries.ids[i - 1] : 0));
        REQUIRE((size_t)job->boundaries.ids[i] <= job->prompt.count);
    }
}

static void answer(exchange *self, sl_reply_parser *parser, const sl_tokens *reply) {
    emit(self, (sl_event){.kind = SL_EVENT_START, .prompt_tokens = 1});
    for (size_t i = 0; i < reply->count; i++) {
        sl_logprobs logprobs = {.top_count = self->request.top_logprobs};
        REQUIRE(logprobs.top_count >= 0 && logprobs.top_count <= SL_MAX_TOP_LOGPROBS);
        for (int rank = 0; rank < logprobs.top_count; rank++) logprobs.top[rank].token = rank;
        sl_event event = {SL_EVENT_LOGPROBS, .token = reply->ids[i], .logprobs = &logprobs};
        if (self->request.logprobs) emit(self, event);
        REQUIRE(sl_reply_parser_push(parser, reply->ids[i], NULL) == SLUICE_OK);
    }
    bool cut_short = reply->count % 2;
    REQUIRE(sl_reply_parser_finish(parser, cut_short, NULL) == SLUICE_OK);
    const char *stop = sl_reply_parser_stop(parser);
    sl_summary summary = {stop        ? SLUICE_FINISH_STOP
                          : cut_short ? SLUICE_FINISH_LENGTH
                                      : SLUICE_FINISH_END,
                          stop, .calls = sl_reply_parser_calls(parser), .prompt_tokens = 1,
                          .reply_tokens = reply->count};
    emit(self, (sl_event){.kind = SL_EVENT_FINISH, .summary = &summary});
    REQUIRE(!self->out.failed);
    (self->request.stream ? require_events : require_object)(sl_string_of_buffer(&self->out));
}

static sluice_status serve(exchange *self, const sl_served *served, json_t *body,
                           const sl_tokens *reply, sluice_error *error) {
    SL_TRY(self->translator->read(self->state, served, body, &self->request, error));
    sl_job job = {0};
    sl_reply_parser *parser = NULL;
    sluice_status status = sl_prepare(served, &self->request, on_piece, self, &job, &parser, error);
    if (status == SLUICE_OK && self->request.input == SL_INPUT_CONVERSATION)
        require_no_forged_turn(served->checkpoint->tokenizer, &job,
                               self->request.conversation.message_count);
    if (status == SLUICE_OK) answer(self, parser, reply);
    sl_reply_parser_close(parser);
    sl_job_free(&job);
    return status;
}

static void require_fair_refusal(const sl_dialect *dialect, sluice_status status,
                                 sluice_error *error) {
    if (succeeded(status, error)) return;
    sl_failure failure = sl_failure_of(error);
    json_t *body = dialect->describe_failure(&failure);
    REQUIRE(body && failure.http_status == HTTP_BADREQUEST);
    json_decref(body);
}

/* A route that only counts reads as its neighbour does. */
static void try_routes(const sl_dialect *dialect, const sl_served *served, json_t *body,
                       const sl_tokens *reply) {
    for (const sl_route *route = dialect->routes; route->path; route++) {
        if (!route->translator || route->describe_count) continue;
        exchange self = {route->translator, .state = calloc(1, route->translator->state_size)};
        sluice_error error = {0};
        require_fair_refusal(dialect, serve(&self, served, body, reply, &error), &error);
        route->translator->release(self.state);
        free(self.state);
        sl_buffer_free(&self.out);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!size) return 0;
    const sl_served served = {bundled_model(data[0]), "mini", .context = CONTEXT,
                              .lexicon = bundled_lexicon()};
    sl_string input = {(const char *)data + 1, size - 1};
    json_t *body = NULL;
    sluice_error error = {0};
    require_fair_refusal(&sl_openai_dialect, sl_body_parse(next_part(&input), &body, &error),
                         &error);
    if (!body) return 0;

    sl_tokens reply = {0};
    spell_bytes(sl_slice(input, 0, SL_MIN(input.size, MAX_REPLY_BYTES)), &reply);
    try_routes(&sl_openai_dialect, &served, body, &reply);
    try_routes(&sl_anthropic_dialect, &served, body, &reply);
    sl_tokens_free(&reply);
    json_decref(body);
    return 0;
}
