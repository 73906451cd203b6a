#include "cli/answer.h"

#include "base/clock.h"
#include "cli/interrupt.h"
#include "cli/output.h"

#include <string.h>

static const struct {
    const char *name, *remark;
} FINISHES[] = {
    [SLUICE_UNFINISHED] = {"interrupted", ""},
    [SLUICE_FINISH_END] = {"end", ""},
    [SLUICE_FINISH_STOP] = {"stop", ""},
    [SLUICE_FINISH_LENGTH] = {"length", "; cut off by -n"},
    [SLUICE_FINISH_CONTEXT] = {"context", "; cut off because the context is full"},
};

typedef struct {
    bool streamed;
    const char *opening; /* shown before the first token */
    bool line_open;
    sl_buffer text; /* unless streamed */
    sl_tokens tokens;
    sluice_piece last;
    int cached_tokens;
    double start, prompt_end, end;
} reply;

static sluice_status show(reply *answer, const char *text, size_t size, sluice_error *error) {
    if (!answer->streamed) {
        sl_buffer_append(&answer->text, text, size);
        return answer->text.failed ? sl_out_of_memory(error) : SLUICE_OK;
    }
    if (size) answer->line_open = text[size - 1] != '\n';
    return sl_print_text(text, size, error);
}

static sluice_status pull(sluice_sequence *sequence, reply *answer, sluice_error *error) {
    sluice_piece *piece = &answer->last;
    while (piece->finish == SLUICE_UNFINISHED) {
        SL_TRY(sl_check_interrupt(error));
        SL_TRY(sluice_next(sequence, piece, error));
        answer->end = sl_now();
        if (!answer->tokens.count) {
            answer->prompt_end = answer->end;
            sl_show_progress("reading the prompt", (size_t)piece->prompt_read,
                             (size_t)piece->prompt_tokens);
            if (piece->token == SL_NO_TOKEN) continue;
            SL_TRY(show(answer, answer->opening, strlen(answer->opening), error));
        }
        SL_TRY(sl_tokens_append(&answer->tokens, piece->token, error));
        SL_TRY(show(answer, piece->text, piece->length, error));
    }
    return SLUICE_OK;
}

static double rate(size_t tokens, double seconds) {
    return seconds > 0 ? (double)tokens / seconds : 0;
}

static sl_phrase acceptance_of(const sluice_piece *last) {
    sl_phrase phrase = {""};
    if (last->drafted)
        (void)snprintf(phrase.text, sizeof phrase.text, "; %d of %d drafts accepted",
                       last->accepted, last->drafted);
    return phrase;
}

static sluice_status report(const reply *answer, uint64_t seed, sluice_error *error) {
    const sl_tokens *tokens = &answer->tokens;
    int read = answer->last.prompt_read;
    double prompt_seconds = answer->prompt_end - answer->start;
    double decode_seconds = answer->end - answer->prompt_end;
    double prompt_rate = rate((size_t)read, prompt_seconds);
    /* The first token comes from the prompt's pass. */
    double decode_rate = rate(tokens->count ? tokens->count - 1 : 0, decode_seconds);
    if (answer->streamed) {
        sl_notice("[prompt %d tokens, %.1f tok/s; reply %zu tokens, %.1f tok/s%s; seed %llu%s]",
                  read, prompt_rate, tokens->count, decode_rate, acceptance_of(&answer->last).text,
                  (unsigned long long)seed, FINISHES[answer->last.finish].remark);
        return SLUICE_OK;
    }
    json_t *timings = json_pack("{s:f, s:f, s:f, s:f}", "prompt_seconds", prompt_seconds,
                                "prompt_tokens_per_second", prompt_rate, "decode_seconds",
                                decode_seconds, "decode_tokens_per_second", decode_rate);
    const char *text = answer->text.data ? answer->text.data : "";
    return sl_print_result(
        json_pack("{s:s%, s:o, s:s, s:i, s:i, s:i, s:i, s:I, s:o}", "text", text, answer->text.size,
                  "tokens", sl_json_of_tokens(tokens->ids, tokens->count), "finish",
                  FINISHES[answer->last.finish].name, "prompt_tokens", read, "cached_tokens",
                  answer->cached_tokens, "drafted", answer->last.drafted, "accepted",
                  answer->last.accepted, "seed", (json_int_t)seed, "timings", timings),
        error);
}

/* Where the template opens the reasoning, the reader would otherwise see only its closing tag. */
static const char *opening_of(const sl_chat *chat, const sluice_request *request) {
    bool opened = request->message_count && chat->template != SL_TEMPLATE_QWEN3 &&
                  sl_thinks(chat, request->thinking);
    return opened ? "<think>\n" : "";
}

static sluice_status pull_and_report(sluice_sequence *sequence, reply *answer, uint64_t seed,
                                     sluice_error *error) {
    sluice_status status = pull(sequence, answer, error);
    bool presentable = status == SLUICE_OK || status == SLUICE_ERR_CANCELLED;
    if (answer->line_open) {
        sluice_status ended = sl_print_text("\n", 1, presentable ? error : NULL);
        if (presentable) SL_TRY(ended);
    }
    if (presentable) SL_TRY(report(answer, seed, error));
    return status;
}

sluice_status sl_answer(sluice_sequence *sequence, const sluice_request *request, bool json,
                        sluice_error *error) {
    double now = sl_now();
    reply answer = {.streamed = !json,
                    .opening = json ? "" : opening_of(&sequence->engine->checkpoint.chat, request),
                    .last.size = sizeof answer.last,
                    .cached_tokens = sequence->position,
                    .start = now,
                    .prompt_end = now,
                    .end = now};
    SL_TRY(sluice_prompt(sequence, request, error));
    sluice_status status = pull_and_report(sequence, &answer, request->sampling->seed, error);
    sl_buffer_free(&answer.text);
    sl_tokens_free(&answer.tokens);
    return status;
}
