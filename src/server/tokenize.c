#include "server/tokenize.h"

#include "server/body.h"
#include "server/errand.h"
#include "text/slice.h"
#include "text/unicode.h"

#include <stdlib.h>

typedef struct {
    sl_errand errand;
    sl_tokens tokens;
    sl_buffer out;
} tokenizing;

/* Text, or an array of bytes for a token that is no whole characters. */
static json_t *piece_of(sl_string bytes) {
    if (sl_utf8_check(bytes, "", NULL) == SLUICE_OK) return json_stringn(bytes.data, bytes.size);
    json_t *array = json_array();
    for (size_t i = 0; i < bytes.size; i++)
        json_array_append_new(array, json_integer((unsigned char)bytes.data[i]));
    return array;
}

/* One token at a time, as a tree of millions would take gigabytes. */
static void write_tokens(tokenizing *self, const sl_tokenizer *tokenizer, bool with_pieces) {
    sl_buffer_append_text(&self->out, "{\"tokens\":[");
    for (size_t i = 0; i < self->tokens.count; i++) {
        int32_t id = self->tokens.ids[i];
        if (i) sl_buffer_append_text(&self->out, ",");
        sl_body_write(&self->out, with_pieces
                                      ? json_pack("{s:i, s:o}", "id", id, "piece",
                                                  piece_of(sl_tokenizer_bytes(tokenizer, id)))
                                      : json_integer(id));
    }
    sl_buffer_append_text(&self->out, "]}");
}

/* `add_special` asks for the model's opening token, and Qwen has none. */
static sluice_status work(void *user, json_t *body, sluice_error *error) {
    tokenizing *self = user;
    sl_string text = {0};
    int parse_special = true, add_special = false, with_pieces = false;
    const char *model = NULL;
    json_error_t fault;
    if (json_unpack_ex(body, &fault, JSON_STRICT, "{s:s%, s?b, s?b, s?b, s?s}", "content",
                       &text.data, &text.size, "parse_special", &parse_special, "add_special",
                       &add_special, "with_pieces", &with_pieces, "model", &model) != 0)
        return sl_fail(
            error, SLUICE_ERR_ARGUMENT,
            "the body needs the string 'content', and may have the string 'model' and the booleans "
            "'parse_special', 'add_special' and 'with_pieces': %s",
            fault.text);
    const sl_tokenizer *tokenizer = self->errand.call.site->served.checkpoint->tokenizer;
    SL_TRY(sl_tokenizer_encode(tokenizer, text,
                               parse_special ? SL_MARKERS_AS_TOKENS : SL_MARKERS_AS_TEXT,
                               &self->tokens, error));
    if (self->tokens.count > SL_MAX_JSON_VALUES)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the text has %zu tokens; the limit is %d",
                       self->tokens.count, SL_MAX_JSON_VALUES);
    write_tokens(self, tokenizer, with_pieces);
    return SLUICE_OK;
}

static void discard(void *user) {
    tokenizing *self = user;
    sl_buffer_free(&self->out);
    sl_tokens_free(&self->tokens);
    free(self);
}

static void reply(void *user) {
    tokenizing *self = user;
    sl_call_log(&self->errand.call, HTTP_OK, "%zu tokens", self->tokens.count);
    sl_call_reply(&self->errand.call, HTTP_OK, SL_JSON_TYPE, &self->out);
    discard(self);
}

void sl_tokenize_start(sl_call *call) {
    static const sl_errand_steps steps = {work, reply, discard};
    tokenizing *self = calloc(1, sizeof *self);
    if (self)
        sl_errand_start(&self->errand, call, &steps, self);
    else
        sl_call_refuse(call, HTTP_SERVUNAVAIL, "out of memory");
}
