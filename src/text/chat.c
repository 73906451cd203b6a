#include "text/chat.h"

#include <stdio.h>
#include <utf8proc.h>

#include "text/slice.h"
#include "text/unicode.h"

#define TURN_START "<|im_start|>"
#define TURN_END "<|im_end|>"
#define THINK_START "<think>"
#define THINK_END "</think>"

/* Builds a prompt's text and tokens together. The text between two markers is encoded in one
 * piece, as the reference does, because tokens can span the template's text and a message's. */
typedef struct {
    const sl_chat *chat;
    sl_prompt *prompt;
    size_t encoded;       /* bytes of the text that have their tokens */
    sluice_status status; /* the first failure; later steps do nothing */
    sluice_error *error;
} writer;

static writer start_writing(const sl_chat *chat, sl_prompt *prompt, sluice_error *error) {
    sl_buffer_truncate(&prompt->text, 0);
    prompt->tokens.count = 0;
    writer w = {.chat = chat, .prompt = prompt, .error = error};
    if (sl_tokenizer_marker(chat->tokenizer, TURN_START) < 0 ||
        sl_tokenizer_marker(chat->tokenizer, TURN_END) < 0)
        w.status = sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                           "the model cannot chat: it lacks the token " TURN_START " or " TURN_END);
    return w;
}

static void put(writer *w, sl_string text) {
    sl_buffer_append(&w->prompt->text, text.data, text.size);
}

static void put_text(writer *w, const char *text) {
    put(w, sl_string_of(text));
}

static sluice_status encode_pending(writer *w) {
    SL_TRY(w->status);
    if (w->prompt->text.failed) return sl_out_of_memory(w->error);
    sl_string pending = sl_slice_from(sl_string_of_buffer(&w->prompt->text), w->encoded);
    return sl_tokenizer_encode(w->chat->tokenizer, pending, SL_MARKERS_AS_TEXT, &w->prompt->tokens,
                               w->error);
}

static void put_marker(writer *w, const char *spelling) {
    int32_t id = sl_tokenizer_marker(w->chat->tokenizer, spelling);
    if (id < 0) { /* a vocabulary without thinking tags spells them out */
        put_text(w, spelling);
        return;
    }
    w->status = encode_pending(w);
    if (w->status == SLUICE_OK) w->status = sl_tokens_append(&w->prompt->tokens, id, w->error);
    put_text(w, spelling);
    w->encoded = w->prompt->text.size;
}

/* What Python's str.strip() removes, and so Jinja's trim. */
static bool is_space(int32_t point) {
    const utf8proc_property_t *property = utf8proc_get_property(point);
    return property->category == UTF8PROC_CATEGORY_ZS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_B ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

static sl_string trim(sl_string text) {
    size_t start = 0, end = 0;
    sl_string rest = text;
    for (int32_t point; (point = sl_utf8_take(&rest)) >= 0;) {
        size_t after = text.size - rest.size;
        if (!is_space(point))
            end = after;
        else if (end == 0)
            start = after;
    }
    return end ? sl_slice(text, start, end) : sl_string_of("");
}

static sl_string skip_newlines(sl_string text) {
    while (text.size > 0 && text.data[0] == '\n') text = sl_slice_from(text, 1);
    return text;
}

static sl_string trim_newlines(sl_string text) {
    while (text.size > 0 && text.data[text.size - 1] == '\n') text.size--;
    return skip_newlines(text);
}

static bool is_qwen35(const sl_chat *chat) {
    return chat->template == SL_TEMPLATE_QWEN35;
}

static sl_string content_of(const sl_chat *chat, const sl_message *message) {
    return is_qwen35(chat) ? trim(message->content) : message->content;
}

static void open_turn(writer *w, sl_role role) {
    static const char *const headers[] = {[SL_ROLE_SYSTEM] = "system\n",
                                          [SL_ROLE_USER] = "user\n",
                                          [SL_ROLE_ASSISTANT] = "assistant\n"};
    put_marker(w, TURN_START);
    put_text(w, headers[role]);
}

static void close_turn(writer *w) {
    put_marker(w, TURN_END);
    put_text(w, "\n");
}

static void open_reasoning(writer *w) {
    put_marker(w, THINK_START);
    put_text(w, "\n");
}

static void put_reasoning(writer *w, sl_string reasoning) {
    open_reasoning(w);
    put(w, reasoning);
    put_text(w, "\n");
    put_marker(w, THINK_END);
    put_text(w, "\n\n");
}

/* Where a reply stands, which decides whether its reasoning is shown again. */
typedef enum { BEFORE_QUESTION, AFTER_QUESTION, LAST_MESSAGE } place;

static void put_reply(writer *w, const sl_message *message, place where) {
    sl_string answer = content_of(w->chat, message), reasoning = message->reasoning;
    if (!reasoning.data && sl_contains(answer, THINK_END)) {
        reasoning = trim_newlines(sl_after_last(sl_before_first(answer, THINK_END), THINK_START));
        answer = skip_newlines(sl_after_last(answer, THINK_END));
    }
    if (where != BEFORE_QUESTION && is_qwen35(w->chat)) {
        put_reasoning(w, trim(reasoning));
    } else if (where == LAST_MESSAGE || (where == AFTER_QUESTION && reasoning.size > 0)) {
        put_reasoning(w, trim_newlines(reasoning));
        answer = skip_newlines(answer);
    }
    put(w, answer);
}

static void put_turn(writer *w, const sl_message *message, place where) {
    open_turn(w, message->role);
    if (message->role == SL_ROLE_ASSISTANT)
        put_reply(w, message, where);
    else
        put(w, content_of(w->chat, message));
    close_turn(w);
}

static sluice_status open_reply(writer *w, bool thinking) {
    open_turn(w, SL_ROLE_ASSISTANT);
    if (!thinking)
        put_reasoning(w, sl_string_of(""));
    else if (is_qwen35(w->chat))
        open_reasoning(w);
    return encode_pending(w);
}

/* A user's message that only carries a tool's result asks nothing new. */
static bool is_question(const sl_chat *chat, const sl_message *message) {
    if (message->role != SL_ROLE_USER) return false;
    sl_string content = content_of(chat, message);
    return !sl_starts_with(content, sl_string_of("<tool_response>")) ||
           !sl_ends_with(content, sl_string_of("</tool_response>"));
}

static size_t last_question(const sl_chat *chat, const sl_message *messages, size_t count) {
    for (size_t i = count; i-- > 0;)
        if (is_question(chat, &messages[i])) return i;
    return count - 1;
}

static sluice_status check_messages(const sl_message *messages, size_t count, sluice_error *error) {
    if (count == 0) return sl_fail(error, SLUICE_ERR_ARGUMENT, "the conversation has no messages");
    for (size_t i = 0; i < count; i++) {
        char name[sizeof "message 18446744073709551615"];
        (void)snprintf(name, sizeof name, "message %zu", i + 1);
        if ((unsigned)messages[i].role > SL_ROLE_ASSISTANT)
            return sl_fail(error, SLUICE_ERR_ARGUMENT, "%s has an unknown role", name);
        SL_TRY(sl_utf8_check(messages[i].content, name, error));
        SL_TRY(sl_utf8_check(messages[i].reasoning, name, error));
    }
    return SLUICE_OK;
}

sluice_status sl_chat_render(const sl_chat *chat, const sl_conversation *conversation,
                             sl_prompt *prompt, sluice_error *error) {
    const sl_message *messages = conversation->messages;
    size_t count = conversation->message_count;
    bool thinking = conversation->thinking;
    SL_TRY(check_messages(messages, count, error));
    writer w = start_writing(chat, prompt, error);
    size_t question = last_question(chat, messages, count);
    for (size_t i = 0; i < count; i++) {
        place later = i + 1 == count ? LAST_MESSAGE : AFTER_QUESTION;
        put_turn(&w, &messages[i], i <= question ? BEFORE_QUESTION : later);
    }
    return open_reply(&w, thinking);
}

sluice_status sl_chat_continue(const sl_chat *chat, sl_string user_content, bool thinking,
                               sl_prompt *prompt, sluice_error *error) {
    SL_TRY(sl_utf8_check(user_content, "the message", error));
    writer w = start_writing(chat, prompt, error);
    close_turn(&w);
    put_turn(&w, &(sl_message){.role = SL_ROLE_USER, .content = user_content}, LAST_MESSAGE);
    return open_reply(&w, thinking);
}

void sl_prompt_free(sl_prompt *prompt) {
    sl_buffer_free(&prompt->text);
    sl_tokens_free(&prompt->tokens);
}
