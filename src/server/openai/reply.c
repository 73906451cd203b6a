#include "server/openai/reply.h"

#include "server/body.h"
#include "server/openai/failure.h"
#include "server/print.h"

#include <time.h>

sl_openai_reply sl_openai_reply_to(const sl_served *served, const sl_request *request,
                                   const sl_openai_extras *extras) {
    bool is_chat = request->input == SL_INPUT_CONVERSATION;
    return (sl_openai_reply){
        .model = served->name,
        .is_chat = is_chat,
        .stream = request->stream,
        .include_usage = extras->include_usage,
        .wants_logprobs = request->logprobs,
        .logprobs = {.tokenizer = served->checkpoint->tokenizer, .is_chat = is_chat},
    };
}

void sl_openai_reply_free(sl_openai_reply *reply) {
    sl_openai_logprobs_free(&reply->logprobs);
    sl_buffer_free(&reply->reasoning);
    sl_buffer_free(&reply->text);
    sl_buffer_free(&reply->calls);
}

/* What a chunk and a whole reply share */

static void name_reply(sl_openai_reply *reply) {
    reply->id = sl_fresh_reply_id();
    reply->created = (size_t)time(NULL);
}

/* Up to the inside of "choices". */
static void open_object(const sl_openai_reply *reply, sl_buffer *out) {
    const char *chat_kind = reply->stream ? "chat.completion.chunk" : "chat.completion";
    sl_print_json(out, "{'id':'%s-%s','object':'%s','created':%z,'model':'%s','choices':[",
                  reply->is_chat ? "chatcmpl" : "cmpl", reply->id.text,
                  reply->is_chat ? chat_kind : "text_completion", reply->created, reply->model);
}

static void close_with_usage(const sl_summary *summary, sl_buffer *out) {
    sl_print_json(out,
                  "],'usage':{'prompt_tokens':%z,'completion_tokens':%z,'total_tokens':%z,"
                  "'prompt_tokens_details':{'cached_tokens':%z},"
                  "'completion_tokens_details':{'reasoning_tokens':%z}}}",
                  summary->prompt_tokens, summary->reply_tokens,
                  summary->prompt_tokens + summary->reply_tokens, summary->cached_tokens,
                  summary->reasoning_tokens);
}

/* A client runs the calls when it sees "tool_calls", so that is never said of a broken one. */
static const char *finish_reason(const sl_openai_reply *reply, const sl_summary *summary) {
    if (summary->reason == SLUICE_FINISH_LENGTH || summary->reason == SLUICE_FINISH_CONTEXT)
        return "length";
    return summary->calls && !reply->in_call ? "tool_calls" : "stop";
}

/* `summary` is NULL while the reply goes on. */
static void close_choice(sl_openai_reply *reply, const sl_summary *summary, sl_buffer *out) {
    sl_print_json(out, ",'logprobs':");
    if (reply->wants_logprobs)
        sl_openai_logprobs_take(&reply->logprobs, out);
    else
        sl_print_json(out, "null");
    if (summary)
        sl_print_json(out, ",'finish_reason':'%s'}", finish_reason(reply, summary));
    else
        sl_print_json(out, ",'finish_reason':null}");
}

/* A call's members, up to the inside of its "arguments". */
static void open_call(const sl_openai_reply *reply, const sl_piece *piece, sl_buffer *out) {
    sl_print_json(out, "'id':'call_%s%z','type':'function','function':{'name':'%S','arguments':'",
                  reply->id.text, piece->call, piece->text);
}

/* Streams */

static void open_event(const sl_openai_reply *reply, sl_buffer *out) {
    sl_print_json(out, "data: ");
    open_object(reply, out);
}

static void open_chunk(const sl_openai_reply *reply, sl_buffer *out) {
    open_event(reply, out);
    sl_print_json(out, "{'index':0,");
}

static void close_chunk(sl_openai_reply *reply, const sl_summary *summary, sl_buffer *out) {
    close_choice(reply, summary, out);
    sl_print_json(out, reply->include_usage ? "],'usage':null}\n\n" : "]}\n\n");
}

static void stream_start(sl_openai_reply *reply, sl_buffer *out) {
    if (!reply->is_chat) return;
    open_chunk(reply, out);
    sl_print_json(out, "'delta':{'role':'assistant','content':''}");
    close_chunk(reply, NULL, out);
}

static void stream_piece(sl_openai_reply *reply, const sl_piece *piece, sl_buffer *out) {
    if (piece->kind == SL_PIECE_CALL_END) return;
    open_chunk(reply, out);
    if (piece->kind == SL_PIECE_TEXT) {
        sl_print_json(out, reply->is_chat ? "'delta':{'content':'%S'}" : "'text':'%S'",
                      piece->text);
    } else if (piece->kind == SL_PIECE_REASONING) {
        sl_print_json(out, "'delta':{'reasoning_content':'%S'}", piece->text);
    } else {
        sl_print_json(out, "'delta':{'tool_calls':[{'index':%z,", piece->call);
        if (piece->kind == SL_PIECE_CALL)
            open_call(reply, piece, out);
        else
            sl_print_json(out, "'function':{'arguments':'%S", piece->text);
        sl_print_json(out, "'}}]}");
    }
    close_chunk(reply, NULL, out);
}

static void stream_finish(sl_openai_reply *reply, const sl_summary *summary, sl_buffer *out) {
    open_chunk(reply, out);
    sl_print_json(out, reply->is_chat ? "'delta':{}" : "'text':''");
    close_chunk(reply, summary, out);
    if (reply->include_usage) {
        open_event(reply, out);
        close_with_usage(summary, out);
        sl_print_json(out, "\n\n");
    }
    sl_print_json(out, "data: [DONE]\n\n");
}

static void stream_failure(const sl_failure *failure, sl_buffer *out) {
    sl_print_json(out, "data: ");
    sl_body_write(out, sl_openai_describe_failure(failure));
    sl_print_json(out, "\n\n");
}

/* Whole replies */

static void gather_piece(sl_openai_reply *reply, const sl_piece *piece) {
    sl_buffer *calls = &reply->calls;
    if (piece->kind == SL_PIECE_REASONING) sl_print_json(&reply->reasoning, "%S", piece->text);
    if (piece->kind == SL_PIECE_TEXT) sl_print_json(&reply->text, "%S", piece->text);
    if (piece->kind == SL_PIECE_ARGUMENTS) sl_print_json(calls, "%S", piece->text);
    if (piece->kind == SL_PIECE_CALL) {
        /* A call is closed by what follows it, since the last one may have no end. */
        sl_print_json(calls, calls->size ? "'}},{" : "{");
        open_call(reply, piece, calls);
    }
}

static void print_message(const sl_openai_reply *reply, sl_buffer *out) {
    sl_print_json(out, "'message':{'role':'assistant','content':");
    if (reply->calls.size && !reply->text.size)
        sl_print_json(out, "null");
    else
        sl_print_json(out, "'%b'", &reply->text);
    if (reply->reasoning.size) sl_print_json(out, ",'reasoning_content':'%b'", &reply->reasoning);
    if (reply->calls.size) sl_print_json(out, ",'tool_calls':[%b'}}]", &reply->calls);
    sl_print_json(out, ",'refusal':null}");
    out->failed |= reply->reasoning.failed || reply->text.failed || reply->calls.failed;
}

static void print_whole(sl_openai_reply *reply, const sl_summary *summary, sl_buffer *out) {
    open_object(reply, out);
    sl_print_json(out, "{'index':0,");
    if (reply->is_chat)
        print_message(reply, out);
    else
        sl_print_json(out, "'text':'%b'", &reply->text);
    close_choice(reply, summary, out);
    close_with_usage(summary, out);
}

/* Events */

static void write_piece(sl_openai_reply *reply, const sl_piece *piece, sl_buffer *out) {
    reply->in_call = piece->kind == SL_PIECE_CALL || piece->kind == SL_PIECE_ARGUMENTS;
    if (reply->stream)
        stream_piece(reply, piece, out);
    else
        gather_piece(reply, piece);
}

void sl_openai_reply_write(sl_openai_reply *reply, const sl_event *event, sl_buffer *out) {
    switch (event->kind) {
    case SL_EVENT_START:
        name_reply(reply);
        if (reply->stream) stream_start(reply, out);
        break;
    case SL_EVENT_LOGPROBS:
        sl_openai_logprobs_add(&reply->logprobs, event->token, event->logprobs);
        break;
    case SL_EVENT_PIECE:
        write_piece(reply, event->piece, out);
        break;
    case SL_EVENT_FINISH:
        if (reply->stream)
            stream_finish(reply, event->summary, out);
        else
            print_whole(reply, event->summary, out);
        break;
    case SL_EVENT_FAILURE:
        stream_failure(event->failure, out);
        break;
    }
}
