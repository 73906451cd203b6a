#include "server/openai/logprobs.h"

#include "server/print.h"
#include "text/unicode.h"

#include <math.h>
#include <stdio.h>

/* The API's stand-in for a probability of zero, which JSON cannot write. */
static const float LOWEST_LOGPROB = -9999;

static double printable(float logprob) {
    return fmaxf(logprob, LOWEST_LOGPROB);
}

/* A token that is only part of a character is spelled as the API does: bytes:\xe2\x82 */
static void print_spelling(sl_buffer *out, sl_string bytes) {
    if (sl_utf8_check(bytes, "a token", NULL) == SLUICE_OK) {
        sl_print_json(out, "'%S'", bytes);
        return;
    }
    sl_print_json(out, "'bytes:");
    for (size_t i = 0; i < bytes.size; i++) {
        char escape[sizeof "\\xff"];
        (void)snprintf(escape, sizeof escape, "\\x%02x", (unsigned char)bytes.data[i]);
        sl_print_json(out, "%s", escape);
    }
    sl_print_json(out, "'");
}

/* Leaves the object open. */
static void print_chat_entry(sl_openai_logprobs *list, sl_logprob entry) {
    sl_buffer *out = &list->tokens;
    sl_string bytes = sl_tokenizer_bytes(list->tokenizer, entry.token);
    sl_print_json(out, "{'token':");
    print_spelling(out, bytes);
    sl_print_json(out, ",'logprob':%f,'bytes':[", printable(entry.logprob));
    for (size_t i = 0; i < bytes.size; i++)
        sl_print_json(out, i ? ",%z" : "%z", (size_t)(unsigned char)bytes.data[i]);
    sl_print_json(out, "]");
}

static void add_to_chat(sl_openai_logprobs *list, sl_logprob drawn, const sl_logprobs *logprobs) {
    sl_print_comma(&list->tokens);
    print_chat_entry(list, drawn);
    sl_print_json(&list->tokens, ",'top_logprobs':[");
    for (int i = 0; i < logprobs->top_count; i++) {
        if (i) sl_print_json(&list->tokens, ",");
        print_chat_entry(list, logprobs->top[i]);
        sl_print_json(&list->tokens, "}");
    }
    sl_print_json(&list->tokens, "]}");
}

static void print_top_member(sl_openai_logprobs *list, sl_logprob entry) {
    print_spelling(&list->tops, sl_tokenizer_bytes(list->tokenizer, entry.token));
    sl_print_json(&list->tops, ":%f", printable(entry.logprob));
}

/* The drawn token is always a member, however unlikely it was. */
static void print_top(sl_openai_logprobs *list, sl_logprob drawn, const sl_logprobs *logprobs) {
    sl_print_json(&list->tops, "{");
    bool has_drawn = false;
    for (int i = 0; i < logprobs->top_count; i++) {
        if (i) sl_print_json(&list->tops, ",");
        print_top_member(list, logprobs->top[i]);
        has_drawn |= logprobs->top[i].token == drawn.token;
    }
    if (!has_drawn && logprobs->top_count) sl_print_json(&list->tops, ",");
    if (!has_drawn) print_top_member(list, drawn);
    sl_print_json(&list->tops, "}");
}

static size_t characters_begun(sl_string bytes) {
    size_t count = 0;
    for (size_t i = 0; i < bytes.size; i++) count += ((unsigned char)bytes.data[i] & 0xC0) != 0x80;
    return count;
}

static void add_to_completion(sl_openai_logprobs *list, sl_logprob drawn,
                              const sl_logprobs *logprobs) {
    sl_string bytes = sl_tokenizer_bytes(list->tokenizer, drawn.token);
    sl_print_comma(&list->tokens);
    print_spelling(&list->tokens, bytes);
    sl_print_comma(&list->chosen);
    sl_print_json(&list->chosen, "%f", printable(drawn.logprob));
    sl_print_comma(&list->tops);
    print_top(list, drawn, logprobs);
    sl_print_comma(&list->offsets);
    sl_print_json(&list->offsets, "%z", list->characters);
    list->characters += characters_begun(bytes);
}

void sl_openai_logprobs_add(sl_openai_logprobs *list, int32_t token, const sl_logprobs *logprobs) {
    sl_logprob drawn = {token, logprobs->chosen};
    if (list->is_chat)
        add_to_chat(list, drawn, logprobs);
    else
        add_to_completion(list, drawn, logprobs);
}

void sl_openai_logprobs_take(sl_openai_logprobs *list, sl_buffer *out) {
    if (list->is_chat)
        sl_print_json(out, "{'content':[%b],'refusal':null}", &list->tokens);
    else
        sl_print_json(
            out, "{'tokens':[%b],'token_logprobs':[%b],'top_logprobs':[%b],'text_offset':[%b]}",
            &list->tokens, &list->chosen, &list->tops, &list->offsets);
    sl_openai_logprobs_free(list);
}

void sl_openai_logprobs_free(sl_openai_logprobs *list) {
    sl_buffer_free(&list->tokens);
    sl_buffer_free(&list->chosen);
    sl_buffer_free(&list->tops);
    sl_buffer_free(&list->offsets);
}
