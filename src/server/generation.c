#include "server/generation.h"

#include "base/sizes.h"
#include "server/errand.h"
#include "server/prepare.h"
#include "server/record.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    sl_errand errand;
    const sl_translator *translator;
    bool stream, logprobs, single_call; /* of the request */
    json_t *tools;                      /* all that is kept of the body; the parser borrows them */
    char notice[SL_MAX_NOTICE_BYTES];
    sl_reply_parser *parser;
    sl_job_run run;
    sl_harvest harvest;
    int parsed;            /* tokens */
    bool satisfied;        /* the single call that was asked for is complete */
    sl_buffer out;         /* written by the dialect and not sent yet */
    size_t largest_flush;  /* bytes */
    struct event *silence; /* a stream's timer for keep-alives */
    const char *abandoned; /* why the connection ended early */
    max_align_t state[];   /* the dialect's */
} generation;

static void discard(void *user) {
    generation *self = user;
    if (self->silence) event_free(self->silence);
    sl_buffer_free(&self->out);
    sl_harvest_free(&self->harvest);
    sl_job_run_free(&self->run);
    sl_reply_parser_close(self->parser);
    self->translator->release(self->state);
    json_decref(self->tools);
    free(self);
}

/* Sending */

static void emit(generation *self, sl_event event) {
    self->translator->write(self->state, &event, &self->out);
}

static void on_piece(void *user, const sl_piece *piece) {
    generation *self = user;
    if (self->satisfied) return;
    emit(self, (sl_event){.kind = SL_EVENT_PIECE, .piece = piece});
    self->satisfied = self->single_call && piece->kind == SL_PIECE_CALL_END;
}

static void on_gone(void *user) {
    generation *self = user;
    self->errand.call.request = NULL;
    if (!self->abandoned) self->abandoned = "the client left";
    sl_runner_cancel(&self->run);
}

static void abandon(generation *self, const char *reason) {
    self->abandoned = reason;
    sl_connection_drop(self->errand.call.connection);
}

static void await_silence(generation *self) {
    double seconds = self->errand.call.site->options.ping_seconds;
    struct timeval wait = {(time_t)seconds, (suseconds_t)(fmod(seconds, 1) * 1e6)};
    if (seconds > 0) evtimer_add(self->silence, &wait);
}

/* Sends a stream what the dialect has written. It may lose the connection. No client could take a
 * huge event in the time to the next, so the largest does not count against it. */
static void flush(generation *self) {
    sl_call *call = &self->errand.call;
    sl_buffer *out = &self->out;
    if (!out->failed && (!call->streaming || !out->size)) return;
    if (sl_connection_backlog(call->connection) > SL_MAX_BACKLOG_BYTES + self->largest_flush)
        abandon(self, "the client does not read");
    else if (out->failed || !sl_call_stream(call, out->data, out->size))
        abandon(self, "out of memory");
    else
        await_silence(self);
    self->largest_flush = SL_MAX(self->largest_flush, out->size);
    sl_buffer_truncate(out, 0);
}

static void on_silence(evutil_socket_t none, short what, void *user) {
    (void)none;
    (void)what;
    generation *self = user;
    if (!self->errand.call.request) return;
    if (self->translator->keep_alive)
        self->translator->keep_alive(self->state, &self->out);
    else
        sl_buffer_append_text(&self->out, self->errand.call.dialect->keep_alive);
    flush(self);
}

/* Tokens */

static bool parse_harvest(generation *self) {
    const sl_harvest *harvest = &self->harvest;
    if (harvest->ids.failed || harvest->logprobs.failed) return false;
    const int32_t *ids = (const void *)harvest->ids.data;
    const sl_logprobs *logprobs = (const void *)harvest->logprobs.data;
    for (size_t i = 0; i < harvest->ids.size / sizeof *ids && !self->satisfied;
         i++, self->parsed++) {
        if (self->logprobs)
            emit(self,
                 (sl_event){.kind = SL_EVENT_LOGPROBS, .token = ids[i], .logprobs = &logprobs[i]});
        if (sl_reply_parser_push(self->parser, ids[i], NULL) != SLUICE_OK) return false;
    }
    return true;
}

static void on_drew(void *user) {
    generation *self = user;
    sl_runner_harvest(&self->run, &self->harvest);
    if (!self->errand.call.request) return;
    if (!parse_harvest(self)) self->out.failed = true;
    if (self->satisfied) sl_runner_cancel(&self->run);
    flush(self);
}

/* The end */

/* How far the engine went on before it heard of the cancellation must not show. */
static void end_at_call(generation *self) {
    sl_outcome *outcome = &self->run.outcome;
    outcome->finish = SLUICE_FINISH_END;
    outcome->error.status = SLUICE_OK;
    outcome->reply_tokens = self->parsed;
}

static sl_summary summarize(const generation *self) {
    const sl_job_run *run = &self->run;
    return (sl_summary){
        .reason = run->outcome.finish,
        .stop = sl_reply_parser_stop(self->parser),
        .calls = self->satisfied ? 1 : sl_reply_parser_calls(self->parser),
        .prompt_tokens = (size_t)run->outcome.prompt_tokens,
        .cached_tokens = (size_t)run->outcome.cached_tokens,
        .reply_tokens = (size_t)run->outcome.reply_tokens,
        .reasoning_tokens = sl_reply_parser_reasoning_tokens(self->parser),
    };
}

static void emit_last(generation *self) {
    sl_outcome *outcome = &self->run.outcome;
    if (outcome->error.status != SLUICE_OK) {
        sl_failure failure = sl_failure_of(&outcome->error);
        emit(self, (sl_event){.kind = SL_EVENT_FAILURE, .failure = &failure});
        return;
    }
    bool cut_short = outcome->finish != SLUICE_FINISH_END;
    if (sl_reply_parser_finish(self->parser, cut_short, NULL) != SLUICE_OK) self->out.failed = true;
    sl_summary summary = summarize(self);
    emit(self, (sl_event){.kind = SL_EVENT_FINISH, .summary = &summary});
}

static void send_last(generation *self) {
    sl_call *call = &self->errand.call;
    emit_last(self);
    flush(self);
    if (!call->request) return;
    if (call->streaming)
        sl_call_end_stream(call);
    else
        sl_call_reply(call, HTTP_OK, SL_JSON_TYPE, &self->out);
}

static void on_ended(void *user) {
    generation *self = user;
    sl_call *call = &self->errand.call;
    if (self->satisfied) end_at_call(self);
    if (call->request && !call->streaming && self->run.outcome.error.status != SLUICE_OK) {
        sl_call_fail(call, &self->run.outcome.error);
    } else {
        if (call->request) send_last(self);
        sl_record(call, &self->run, self->abandoned);
    }
    discard(self);
}

/* The start */

static void keep_for_reply(generation *self, const sl_request *request) {
    self->stream = request->stream;
    self->logprobs = request->logprobs;
    self->single_call = request->single_call;
    self->tools = json_incref((json_t *)sl_callable_tools(request));
    memcpy(self->notice, request->notice, sizeof self->notice);
}

static sluice_status prepare(void *user, json_t *body, sluice_error *error) {
    generation *self = user;
    const sl_served *served = &self->errand.call.site->served;
    sl_request request = {0};
    sluice_status status = self->translator->read(self->state, served, body, &request, error);
    if (status == SLUICE_OK)
        status = sl_prepare(served, &request, on_piece, self, &self->run.job, &self->parser, error);
    if (status == SLUICE_OK) keep_for_reply(self, &request);
    self->translator->release_request(self->state);
    return status;
}

static void submit(void *user) {
    generation *self = user;
    sl_call *call = &self->errand.call;
    size_t prompt_tokens = self->run.job.prompt.count;
    self->run.drew = (sl_note){.deliver = on_drew, .user = self};
    self->run.ended = (sl_note){.deliver = on_ended, .user = self};
    self->silence = evtimer_new(call->site->base, on_silence, self);
    sluice_error error;
    sluice_status status = self->silence ? sl_runner_submit(call->site->runner, &self->run, &error)
                                         : sl_out_of_memory(&error);
    if (status != SLUICE_OK) {
        sl_call_fail(call, &error);
        discard(self);
        return;
    }
    if (self->notice[0]) sl_site_log(call->site, "%s: passed over %s", call->label, self->notice);
    sl_connection_watch(call->connection, on_gone, self);
    if (self->stream) {
        sl_call_begin_stream(call);
        await_silence(self);
    }
    emit(self, (sl_event){.kind = SL_EVENT_START, .prompt_tokens = prompt_tokens});
    flush(self);
}

void sl_generation_start(sl_call *call, const sl_translator *translator) {
    static const sl_errand_steps steps = {prepare, submit, discard};
    generation *self = calloc(1, sizeof *self + translator->state_size);
    if (!self) {
        sl_call_refuse(call, HTTP_SERVUNAVAIL, "out of memory");
        return;
    }
    self->translator = translator;
    sl_errand_start(&self->errand, call, &steps, self);
}
