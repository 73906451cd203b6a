#include "server/anthropic/reply.h"

#include "server/anthropic/failure.h"
#include "server/body.h"
#include "server/print.h"

/* The model is named as the client named it: Claude Code drops the thinking of any other. */
sl_anthropic_reply sl_anthropic_reply_to(const sl_request *request,
                                         const sl_anthropic_extras *extras) {
    sl_anthropic_reply reply = {.stream = request->stream,
                                .omits_thinking = extras->omits_thinking,
                                .only_warms = extras->only_warms};
    sl_print_json(&reply.model, "'%S'", extras->model);
    return reply;
}

void sl_anthropic_reply_free(sl_anthropic_reply *reply) {
    sl_buffer_free(&reply->model);
    sl_buffer_free(&reply->held);
    sl_buffer_free(&reply->content);
}

/* What a stream and a whole reply share */

/* Up to the comma after "content", which is empty in a stream. */
static void open_message(const sl_anthropic_reply *reply, sl_buffer *out) {
    sl_print_json(out,
                  "{'id':'msg_%s','type':'message','role':'assistant','model':%b,'content':[%b],",
                  reply->id.text, &reply->model, &reply->content);
}

/* The three counts of input add up to the prompt. Caching costs nothing, so none is "creation". */
static void print_usage(const sl_summary *summary, sl_buffer *out) {
    sl_print_json(out,
                  "'usage':{'input_tokens':%z,'cache_creation_input_tokens':0,"
                  "'cache_read_input_tokens':%z,'output_tokens':%z,"
                  "'output_tokens_details':{'thinking_tokens':%z}}",
                  summary->prompt_tokens - summary->cached_tokens, summary->cached_tokens,
                  summary->reply_tokens, summary->reasoning_tokens);
}

/* A client runs the calls when it sees "tool_use", so that is never said of a reply cut short. */
static void print_stop(const sl_summary *summary, sl_buffer *out) {
    static const char *const reasons[] = {[SLUICE_FINISH_END] = "end_turn",
                                          [SLUICE_FINISH_STOP] = "stop_sequence",
                                          [SLUICE_FINISH_LENGTH] = "max_tokens",
                                          [SLUICE_FINISH_CONTEXT] =
                                              "model_context_window_exceeded"};
    bool awaits_results = summary->reason == SLUICE_FINISH_END && summary->calls;
    sl_print_json(out, "'stop_reason':'%s','stop_sequence':",
                  awaits_results ? "tool_use" : reasons[summary->reason]);
    if (summary->reason == SLUICE_FINISH_STOP && summary->stop)
        sl_print_json(out, "'%s'", summary->stop);
    else
        sl_print_json(out, "null");
}

/* Up to where its pieces go. */
static void print_block_start(const sl_anthropic_reply *reply, const sl_piece *piece,
                              sl_buffer *out) {
    if (reply->open == SL_BLOCK_THINKING) sl_print_json(out, "{'type':'thinking','thinking':'");
    if (reply->open == SL_BLOCK_TEXT) sl_print_json(out, "{'type':'text','text':'");
    if (reply->open == SL_BLOCK_CALL)
        sl_print_json(out,
                      "{'type':'tool_use','id':'toolu_%s%z','name':'%S','input':", reply->id.text,
                      piece->call, piece->text);
}

/* Streams */

static void open_event(const char *type, sl_buffer *out) {
    sl_print_json(out, "event: %s\ndata: {'type':'%s'", type, type);
}

static void open_block_event(const sl_anthropic_reply *reply, const char *step, sl_buffer *out) {
    open_event(step, out);
    sl_print_json(out, ",'index':%z", reply->index);
}

static void close_event(sl_buffer *out) {
    sl_print_json(out, "}\n\n");
}

/* What the cache holds is not known yet. The counts at the end replace these. */
static void stream_start(const sl_anthropic_reply *reply, size_t prompt_tokens, sl_buffer *out) {
    open_event("message_start", out);
    sl_print_json(out, ",'message':");
    open_message(reply, out);
    sl_print_json(out, "'stop_reason':null,'stop_sequence':null,");
    print_usage(&(sl_summary){.prompt_tokens = prompt_tokens}, out);
    sl_print_json(out, "}");
    close_event(out);
}

static void stream_block_start(const sl_anthropic_reply *reply, const sl_piece *piece,
                               sl_buffer *out) {
    static const char *const empty_ends[] = {
        [SL_BLOCK_THINKING] = "','signature':''}", [SL_BLOCK_TEXT] = "'}", [SL_BLOCK_CALL] = "{}}"};
    open_block_event(reply, "content_block_start", out);
    sl_print_json(out, ",'content_block':");
    print_block_start(reply, piece, out);
    sl_print_json(out, empty_ends[reply->open]);
    close_event(out);
}

static void stream_delta(const sl_anthropic_reply *reply, sl_string text, sl_buffer *out) {
    static const char *const deltas[] = {
        [SL_BLOCK_THINKING] = ",'delta':{'type':'thinking_delta','thinking':'%S'}",
        [SL_BLOCK_TEXT] = ",'delta':{'type':'text_delta','text':'%S'}",
        [SL_BLOCK_CALL] = ",'delta':{'type':'input_json_delta','partial_json':'%S'}"};
    open_block_event(reply, "content_block_delta", out);
    sl_print_json(out, deltas[reply->open], text);
    close_event(out);
}

static void stream_block_end(const sl_anthropic_reply *reply, sl_buffer *out) {
    if (reply->open == SL_BLOCK_THINKING) {
        open_block_event(reply, "content_block_delta", out);
        sl_print_json(out, ",'delta':{'type':'signature_delta','signature':'%s%b'}",
                      SL_REASONING_MARK, &reply->held);
        close_event(out);
    }
    open_block_event(reply, "content_block_stop", out);
    close_event(out);
}

static void stream_finish(const sl_summary *summary, sl_buffer *out) {
    open_event("message_delta", out);
    sl_print_json(out, ",'delta':{");
    print_stop(summary, out);
    sl_print_json(out, "},");
    print_usage(summary, out);
    close_event(out);
    open_event("message_stop", out);
    close_event(out);
}

static void stream_failure(const sl_failure *failure, sl_buffer *out) {
    sl_print_json(out, "event: error\ndata: ");
    sl_body_write(out, sl_anthropic_describe_failure(failure));
    sl_print_json(out, "\n\n");
}

/* Whole replies */

static void gather_block_start(sl_anthropic_reply *reply, const sl_piece *piece) {
    sl_print_comma(&reply->content);
    print_block_start(reply, piece, &reply->content);
}

static void gather_delta(sl_anthropic_reply *reply, sl_string text) {
    if (reply->open == SL_BLOCK_CALL)
        sl_append(&reply->held, text);
    else
        sl_print_json(&reply->content, "%S", text);
}

/* An input must be an object, so a call that was cut short has an empty one. */
static void gather_block_end(sl_anthropic_reply *reply, bool is_complete) {
    sl_buffer *content = &reply->content;
    if (reply->open == SL_BLOCK_THINKING)
        sl_print_json(content, "','signature':'%s%b'}", SL_REASONING_MARK, &reply->held);
    else if (reply->open == SL_BLOCK_TEXT)
        sl_print_json(content, "'}");
    else if (is_complete)
        sl_print_json(content, "%b}", &reply->held);
    else
        sl_print_json(content, "{}}");
}

static void print_whole(const sl_anthropic_reply *reply, const sl_summary *summary,
                        sl_buffer *out) {
    open_message(reply, out);
    print_stop(summary, out);
    sl_print_json(out, ",");
    print_usage(summary, out);
    sl_print_json(out, "}");
}

/* Blocks */

static void close_block(sl_anthropic_reply *reply, bool is_complete, sl_buffer *out) {
    if (reply->open == SL_BLOCK_NONE) return;
    if (reply->stream)
        stream_block_end(reply, out);
    else
        gather_block_end(reply, is_complete);
    sl_buffer_truncate(&reply->held, 0);
    reply->open = SL_BLOCK_NONE;
    reply->index++;
}

static void enter_block(sl_anthropic_reply *reply, const sl_piece *piece, sl_buffer *out) {
    sl_block_kind kind = piece->kind == SL_PIECE_REASONING ? SL_BLOCK_THINKING
                         : piece->kind == SL_PIECE_TEXT    ? SL_BLOCK_TEXT
                                                           : SL_BLOCK_CALL;
    if (kind == reply->open) return;
    close_block(reply, true, out);
    reply->open = kind;
    if (reply->stream)
        stream_block_start(reply, piece, out);
    else
        gather_block_start(reply, piece);
}

/* Omitted thinking still streams empty deltas, which tell a client that the model is at work. */
static void add_delta(sl_anthropic_reply *reply, sl_string text, sl_buffer *out) {
    if (reply->open == SL_BLOCK_THINKING && reply->omits_thinking) {
        sl_print_json(&reply->held, "%S", text);
        text.size = 0;
    }
    if (reply->stream)
        stream_delta(reply, text, out);
    else
        gather_delta(reply, text);
}

/* Events */

static void write_piece(sl_anthropic_reply *reply, const sl_piece *piece, sl_buffer *out) {
    enter_block(reply, piece, out);
    if (piece->kind == SL_PIECE_CALL_END)
        close_block(reply, true, out);
    else if (piece->kind != SL_PIECE_CALL)
        add_delta(reply, piece->text, out);
}

static void write_finish(sl_anthropic_reply *reply, sl_summary summary, sl_buffer *out) {
    if (reply->only_warms) {
        summary.reason = SLUICE_FINISH_LENGTH;
        summary.reply_tokens = summary.reasoning_tokens = 0;
    }
    close_block(reply, false, out);
    if (reply->stream)
        stream_finish(&summary, out);
    else
        print_whole(reply, &summary, out);
}

void sl_anthropic_reply_write(sl_anthropic_reply *reply, const sl_event *event, sl_buffer *out) {
    switch (event->kind) {
    case SL_EVENT_START:
        reply->id = sl_fresh_reply_id();
        if (reply->stream) stream_start(reply, event->prompt_tokens, out);
        break;
    case SL_EVENT_LOGPROBS: /* never asked for */
        break;
    case SL_EVENT_PIECE:
        if (!reply->only_warms) write_piece(reply, event->piece, out);
        break;
    case SL_EVENT_FINISH:
        write_finish(reply, *event->summary, out);
        break;
    case SL_EVENT_FAILURE:
        stream_failure(event->failure, out);
        break;
    }
}
