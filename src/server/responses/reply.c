#include "server/responses/reply.h"

#include "server/body.h"
#include "server/openai/failure.h"
#include "server/print.h"
#include "server/responses/echo.h"

#include <time.h>

sl_response sl_response_to(const sl_served *served, json_t *body, const sl_request *request,
                           const sl_toolbox *toolbox) {
    const json_t *summary = json_object_get(json_object_get(body, "reasoning"), "summary");
    sl_response self = {
        .model = served->name,
        .toolbox = toolbox,
        .stream = request->stream,
        .summarizes = json_is_string(summary),
        .logprobs = {.tokenizer = served->checkpoint->tokenizer},
        .id = sl_fresh_reply_id(),
        .created = (size_t)time(NULL),
    };
    sl_responses_echo(body, request, &self.settings);
    return self;
}

void sl_response_free(sl_response *self) {
    sl_buffer_free(&self->settings);
    sl_buffer_free(&self->output);
    sl_item_free(&self->item);
    sl_held_logprobs_free(&self->logprobs);
}

/* Items */

static void tell_whole_call(sl_response *self) {
    sl_item *item = &self->item;
    sl_item_tell_added(item, &self->events);
    sl_item_tell_delta(item, sl_string_of_buffer(&item->text), NULL, &self->events);
}

/* A client runs any call that it is given. Half of a function's arguments are no JSON, but half a
 * script is still a script, so a call of another kind is dropped unless it is complete. */
static void close_item(sl_response *self, bool is_complete) {
    sl_item *item = &self->item;
    const char *status = is_complete ? "completed" : "incomplete";
    if (item->kind != SL_ITEM_NONE && (is_complete || sl_item_streams(item))) {
        if (item->kind == SL_ITEM_CUSTOM_CALL) sl_item_unwrap(item);
        if (self->stream && !sl_item_streams(item)) tell_whole_call(self);
        if (self->stream) sl_item_tell_done(item, status, &self->events);
        sl_print_comma(&self->output);
        sl_item_print(item, status, &self->output);
        self->done++;
    }
    sl_item_free(item);
}

/* `piece` is its first. */
static void open_item(sl_response *self, sl_item_kind kind, const sl_piece *piece) {
    close_item(self, true);
    self->item = (sl_item){.kind = kind, .response_id = self->id.text, .index = self->done};
    if (piece->kind == SL_PIECE_CALL)
        sl_item_call(&self->item, sl_toolbox_origin(self->toolbox, piece->text));
    if (self->stream && sl_item_streams(&self->item))
        sl_item_tell_added(&self->item, &self->events);
}

static void extend_item(sl_response *self, sl_string text) {
    sl_item *item = &self->item;
    sl_buffer logprobs = sl_held_logprobs_take(&self->logprobs);
    sl_append(&item->text, text);
    if (logprobs.size) sl_print_comma(&item->logprobs);
    sl_print_json(&item->logprobs, "%b", &logprobs);
    if (self->stream && sl_item_streams(item))
        sl_item_tell_delta(item, text, &logprobs, &self->events);
    sl_buffer_free(&logprobs);
}

static void write_text(sl_response *self, sl_item_kind kind, const sl_piece *piece) {
    if (self->item.kind != kind) {
        open_item(self, kind, piece);
        /* The markers and blank lines before an item gave no piece, and are not part of it. */
        sl_held_logprobs_keep(&self->logprobs, piece->text.size);
    }
    extend_item(self, piece->text);
}

static void write_piece(sl_response *self, const sl_piece *piece) {
    if (piece->kind != SL_PIECE_TEXT) sl_held_logprobs_keep(&self->logprobs, 0);
    switch (piece->kind) {
    case SL_PIECE_REASONING:
        write_text(self, self->summarizes ? SL_ITEM_SUMMARY : SL_ITEM_REASONING, piece);
        break;
    case SL_PIECE_TEXT:
        write_text(self, SL_ITEM_MESSAGE, piece);
        break;
    case SL_PIECE_CALL:
        open_item(self, SL_ITEM_FUNCTION_CALL, piece);
        break;
    case SL_PIECE_ARGUMENTS:
        extend_item(self, piece->text);
        break;
    case SL_PIECE_CALL_END:
        close_item(self, true);
        break;
    }
}

/* The response */

/* Up to the members that tell how it has ended. In a stream, the event's type ends as `ending`. */
static void open_response(sl_response *self, const char *ending, const char *status) {
    sl_buffer *out = self->events.out;
    if (self->stream) {
        sl_events_open(&self->events, "response.", ending);
        sl_print_json(out, ",'response':");
    }
    sl_print_json(out,
                  "{'id':'resp_%s','object':'response','created_at':%z,'status':'%s',"
                  "'model':'%s'%b,'output':[%b",
                  self->id.text, self->created, status, self->model, &self->settings,
                  &self->output);
    if (self->item.kind != SL_ITEM_NONE && sl_item_streams(&self->item)) {
        if (self->done) sl_print_json(out, ",");
        sl_item_print(&self->item, "in_progress", out);
    }
    sl_print_json(out, "],");
}

static void close_response(sl_response *self) {
    sl_print_json(self->events.out, "}");
    if (self->stream) sl_events_close(&self->events);
}

static void tell_progress(sl_response *self, const char *ending) {
    open_response(self, ending, "in_progress");
    sl_print_json(self->events.out, "'error':null,'incomplete_details':null,'usage':null");
    close_response(self);
}

static void print_usage(const sl_summary *summary, sl_buffer *out) {
    sl_print_json(out,
                  ",'usage':{'input_tokens':%z,'output_tokens':%z,'total_tokens':%z,"
                  "'input_tokens_details':{'cached_tokens':%z,'cache_write_tokens':0},"
                  "'output_tokens_details':{'reasoning_tokens':%z}}",
                  summary->prompt_tokens, summary->reply_tokens,
                  summary->prompt_tokens + summary->reply_tokens, summary->cached_tokens,
                  summary->reasoning_tokens);
}

static void finish(sl_response *self, const sl_summary *summary) {
    sl_buffer *out = self->events.out;
    bool is_cut =
        summary->reason == SLUICE_FINISH_LENGTH || summary->reason == SLUICE_FINISH_CONTEXT;
    const char *status = is_cut ? "incomplete" : "completed";
    close_item(self, !is_cut && !self->item.tool); /* a call that is still open has no end */
    open_response(self, status, status);
    sl_print_json(out, "'error':null,'incomplete_details':");
    if (is_cut)
        sl_print_json(out, "{'reason':'max_output_tokens'}");
    else
        sl_print_json(out, "null,'completed_at':%z", (size_t)time(NULL));
    print_usage(summary, out);
    close_response(self);
}

/* The official client raises an event that has an error object, and Codex heeds only the second. */
static void fail(sl_response *self, const sl_failure *failure) {
    sl_buffer *out = self->events.out;
    json_t *body = sl_openai_describe_failure(failure);
    sl_events_open(&self->events, "error", "");
    sl_print_json(out,
                  ",'code':'server_error','message':'%s','param':null,'error':", failure->message);
    sl_body_write(out, json_incref(json_object_get(body, "error")));
    json_decref(body);
    sl_events_close(&self->events);

    open_response(self, "failed", "failed");
    sl_print_json(out,
                  "'error':{'code':'server_error','message':'%s'},'incomplete_details':null,"
                  "'usage':null",
                  failure->message);
    close_response(self);
}

void sl_response_write(sl_response *self, const sl_event *event, sl_buffer *out) {
    self->events.out = out;
    switch (event->kind) {
    case SL_EVENT_START:
        if (self->stream) tell_progress(self, "created");
        if (self->stream) tell_progress(self, "in_progress");
        break;
    case SL_EVENT_LOGPROBS:
        sl_held_logprobs_add(&self->logprobs, event->token, event->logprobs);
        break;
    case SL_EVENT_PIECE:
        write_piece(self, event->piece);
        break;
    case SL_EVENT_FINISH:
        finish(self, event->summary);
        break;
    case SL_EVENT_FAILURE:
        fail(self, event->failure);
        break;
    }
}

/* Codex's timer for a silent stream counts only events, so a comment would not do. */
void sl_response_keep_alive(sl_response *self, sl_buffer *out) {
    self->events.out = out;
    tell_progress(self, "in_progress");
}
