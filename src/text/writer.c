#include "text/writer.h"

#include "base/sizes.h"
#include "text/markers.h"
#include "text/slice.h"

sl_writer sl_writer_start(const sl_tokenizer *tokenizer, sl_prompt *prompt, sluice_error *error) {
    sl_buffer_truncate(&prompt->text, 0);
    prompt->tokens.count = prompt->boundaries.count = 0;
    sl_writer w = {.tokenizer = tokenizer, .prompt = prompt, .error = error};
    if (sl_tokenizer_marker(tokenizer, SL_TURN_START) < 0 ||
        sl_tokenizer_marker(tokenizer, SL_TURN_END) < 0)
        w.status =
            sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                    "the model cannot chat: it lacks the token " SL_TURN_START " or " SL_TURN_END);
    return w;
}

static sluice_status encode_pending(sl_writer *w) {
    SL_TRY(w->status);
    if (w->prompt->text.failed) return sl_out_of_memory(w->error);
    sl_string pending = sl_slice_from(sl_string_of_buffer(&w->prompt->text), w->encoded);
    w->encoded += pending.size;
    w->fewest += sl_tokenizer_fewest(w->tokenizer, pending);
    SL_TRY(sl_prompt_may_fit(w->fewest, w->context, w->error));
    return sl_tokenizer_encode(w->tokenizer, pending, SL_MARKERS_AS_TEXT, &w->prompt->tokens,
                               w->error);
}

sluice_status sl_writer_finish(sl_writer *w, sl_opening opening) {
    w->prompt->opening = opening;
    return encode_pending(w);
}

void sl_write(sl_writer *w, sl_string text) {
    sl_append(&w->prompt->text, text);
}

static void write_marker(sl_writer *w, const char *spelling) {
    int32_t id = sl_tokenizer_marker(w->tokenizer, spelling);
    if (id >= 0) { /* a vocabulary without the marker spells it out */
        w->status = encode_pending(w);
        if (w->status == SLUICE_OK) w->status = sl_tokens_append(&w->prompt->tokens, id, w->error);
        w->encoded += strlen(spelling);
    }
    sl_write(w, sl_string_of(spelling));
}

static const char *take_marker(sl_string *text) {
    static const char *const markers[] = {SL_TURN_START,   SL_TURN_END,   SL_THINK_START,
                                          SL_THINK_END,    SL_CALL_START, SL_CALL_END,
                                          SL_RESULT_START, SL_RESULT_END};
    for (size_t i = 0; i < SL_COUNT(markers); i++)
        if (sl_take(text, markers[i])) return markers[i];
    return NULL;
}

void sl_write_template(sl_writer *w, const char *text) {
    for (sl_string rest = sl_string_of(text); rest.size > 0;) {
        const char *marker = take_marker(&rest);
        if (marker)
            write_marker(w, marker);
        else
            sl_write(w, sl_take_bytes(&rest, 1 + strcspn(rest.data + 1, "<")));
    }
}

void sl_write_boundary(sl_writer *w) {
    w->status = encode_pending(w);
    size_t at = w->prompt->tokens.count;
    if (w->status == SLUICE_OK && at > 0)
        w->status = sl_tokens_append(&w->prompt->boundaries, (int32_t)at, w->error);
}

sluice_status sl_prompt_may_fit(size_t fewest, int context, sluice_error *error) {
    if (!context || fewest < (size_t)context) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_CONTEXT,
                   "the prompt has at least %zu tokens, which leaves no room for a reply in the "
                   "context of %d",
                   fewest, context);
}

void sl_prompt_free(sl_prompt *prompt) {
    sl_buffer_free(&prompt->text);
    sl_tokens_free(&prompt->tokens);
    sl_tokens_free(&prompt->boundaries);
}
