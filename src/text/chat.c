#include "text/chat.h"

#include <stdio.h>

#include "base/sizes.h"
#include "text/chat_tools.h"
#include "text/markers.h"
#include "text/slice.h"
#include "text/tools.h"
#include "text/unicode.h"

/* Qwen3.8's instructions, in the words that it was trained on. */
#define HIGH_EFFORT                                                                                \
    "Reasoning effort is set to xhigh. Please think carefully through the task, validate key "     \
    "assumptions, consider plausible alternatives, and prioritize correctness, consistency, and "  \
    "clarity in the final answer."
#define LOW_EFFORT                                                                                 \
    "Reasoning effort is set to low. Keep your thinking brief and focused, moving directly to "    \
    "the conclusion without unnecessary elaboration."

typedef struct {
    sl_writer w;
    sl_template template;
    const sl_conversation *conversation;
    size_t first_reasoned; /* messages before this one lose their reasoning */
} renderer;

/* An assistant's message, as the template reads it. */
typedef struct {
    sl_string reasoning, answer;
} reply;

static const char *const ROLE_NAMES[] = {[SL_ROLE_SYSTEM] = "system",
                                         [SL_ROLE_USER] = "user",
                                         [SL_ROLE_ASSISTANT] = "assistant",
                                         [SL_ROLE_TOOL] = "tool"};

const char *sl_role_name(sl_role role) {
    return ROLE_NAMES[role];
}

bool sl_role_of_name(sl_string name, sl_role *role) {
    for (*role = 0; *role < SL_COUNT(ROLE_NAMES); ++*role)
        if (sl_string_is(name, ROLE_NAMES[*role])) return true;
    *role = SL_ROLE_SYSTEM;
    return sl_string_is(name, "developer");
}

static sl_string skip_newlines(sl_string text) {
    while (sl_take(&text, "\n")) continue;
    return text;
}

static sl_string trim_newlines(sl_string text) {
    while (text.size > 0 && text.data[text.size - 1] == '\n') text.size--;
    return skip_newlines(text);
}

static bool is_qwen3(const renderer *r) {
    return r->template == SL_TEMPLATE_QWEN3;
}

static sl_string content_of(const renderer *r, const sl_message *message) {
    return is_qwen3(r) ? message->content : sl_trim(message->content);
}

/* A user's message that only carries a tool's result asks nothing new. */
static bool is_question(const renderer *r, const sl_message *message) {
    if (message->role != SL_ROLE_USER) return false;
    sl_string content = content_of(r, message);
    return !sl_starts_with(content, sl_string_of(SL_RESULT_START)) ||
           !sl_ends_with(content, sl_string_of(SL_RESULT_END));
}

static size_t first_reasoned(const renderer *r) {
    const sl_conversation *c = r->conversation;
    bool by_default = r->template == SL_TEMPLATE_QWEN38;
    if (c->preserve_thinking == SL_PRESERVE_DEFAULT ? by_default
                                                    : c->preserve_thinking == SL_PRESERVE_ON)
        return 0;
    for (size_t i = c->message_count; i > 0; i--)
        if (is_question(r, &c->messages[i - 1])) return i;
    return is_qwen3(r) ? c->message_count : 0;
}

static void open_turn(renderer *r, sl_role role) {
    static const char *const headers[] = {[SL_ROLE_SYSTEM] = SL_TURN_START "system\n",
                                          [SL_ROLE_USER] = SL_TURN_START "user\n",
                                          [SL_ROLE_ASSISTANT] = SL_TURN_START "assistant\n",
                                          [SL_ROLE_TOOL] = SL_TURN_START "user\n"};
    sl_write_boundary(&r->w);
    sl_write_template(&r->w, headers[role]);
}

static void close_turn(renderer *r) {
    sl_write_template(&r->w, SL_TURN_END "\n");
}

static const char *effort_instruction(const renderer *r) {
    static const char *const instructions[] = {[SL_EFFORT_DEFAULT] = HIGH_EFFORT,
                                               [SL_EFFORT_LOW] = LOW_EFFORT,
                                               [SL_EFFORT_MEDIUM] = NULL,
                                               [SL_EFFORT_HIGH] = HIGH_EFFORT};
    bool applies = r->template == SL_TEMPLATE_QWEN38 && r->conversation->thinking;
    return applies ? instructions[r->conversation->effort] : NULL;
}

/* The first system turn, which also holds the template's own instructions. `system` may be NULL. */
static void write_preamble(renderer *r, const sl_message *system) {
    const json_t *tools = r->conversation->tools;
    const char *effort = effort_instruction(r);
    sl_string text = system ? content_of(r, system) : sl_string_of("");
    bool has_tools = json_array_size(tools) > 0;
    size_t shown = json_array_size(tools) - r->conversation->deferred_tools;
    bool has_text = system && (text.size > 0 || r->template != SL_TEMPLATE_QWEN38);
    sl_string note = r->conversation->note;
    if (!has_text && !has_tools && !effort && !note.size) return;

    open_turn(r, SL_ROLE_SYSTEM);
    if (is_qwen3(r)) {
        sl_write(&r->w, text);
        if (has_text && has_tools) sl_write_template(&r->w, "\n\n");
        if (has_tools) sl_write_tools(&r->w, r->template, tools, shown);
    } else {
        if (effort) sl_write_template(&r->w, effort);
        if (effort && has_tools) sl_write_template(&r->w, "\n\n");
        if (has_tools) sl_write_tools(&r->w, r->template, tools, shown);
        if ((effort || has_tools) && text.size > 0) sl_write_template(&r->w, "\n\n");
        sl_write(&r->w, text);
    }
    if (note.size && (text.size || has_tools || effort)) sl_write_template(&r->w, "\n\n");
    sl_write(&r->w, note);
    close_turn(r);
}

/* Qwen3.8's template never looks, and so would show a second block of reasoning after the first. */
static bool holds_reasoning(const renderer *r, sl_string content) {
    return sl_contains(content, SL_THINK_END) &&
           (r->template != SL_TEMPLATE_QWEN38 || sl_take(&content, SL_THINK_START));
}

static reply split_reply(const renderer *r, sl_string content, sl_string reasoning) {
    if (!reasoning.data && holds_reasoning(r, content)) {
        reasoning = sl_after_last(sl_before_first(content, SL_THINK_END), SL_THINK_START);
        reasoning = trim_newlines(reasoning);
        content = skip_newlines(sl_after_last(content, SL_THINK_END));
    }
    return (reply){is_qwen3(r) ? reasoning : sl_trim(reasoning), content};
}

static void write_reasoning(renderer *r, sl_string reasoning) {
    sl_write_template(&r->w, SL_THINK_START "\n");
    sl_write(&r->w, trim_newlines(reasoning));
    sl_write_template(&r->w, "\n" SL_THINK_END "\n\n");
}

static void write_calls(renderer *r, size_t index, bool after_text) {
    const sl_message *message = &r->conversation->messages[index];
    for (size_t i = 0; i < message->call_count; i++) {
        if (i > 0 || after_text) sl_write_template(&r->w, i > 0 || is_qwen3(r) ? "\n" : "\n\n");
        sl_write_call(&r->w, r->template, &message->calls[i]);
    }
}

static void write_reply(renderer *r, size_t index) {
    const sl_message *message = &r->conversation->messages[index];
    reply parts = split_reply(r, content_of(r, message), message->reasoning);
    bool is_last = index + 1 == r->conversation->message_count;
    bool reasoned =
        index >= r->first_reasoned && (!is_qwen3(r) || is_last || parts.reasoning.size > 0);
    if (reasoned) write_reasoning(r, parts.reasoning);
    sl_write(&r->w, reasoned ? skip_newlines(parts.answer) : parts.answer);
    write_calls(r, index, parts.answer.size > 0);
}

static void write_message(renderer *r, size_t index) {
    const sl_message *message = &r->conversation->messages[index];
    open_turn(r, message->role);
    if (message->role == SL_ROLE_ASSISTANT)
        write_reply(r, index);
    else
        sl_write(&r->w, content_of(r, message));
    close_turn(r);
}

/* Results that follow each other share one turn. */
static void write_result(renderer *r, size_t index) {
    const sl_message *messages = r->conversation->messages;
    if (index > 0 && messages[index - 1].role == SL_ROLE_TOOL)
        sl_write_boundary(&r->w);
    else
        open_turn(r, SL_ROLE_TOOL);
    sl_write_template(&r->w, SL_RESULT_START "\n");
    sl_write(&r->w, content_of(r, &messages[index]));
    sl_write_template(&r->w, "\n" SL_RESULT_END);
    if (index + 1 < r->conversation->message_count && messages[index + 1].role == SL_ROLE_TOOL)
        sl_write_template(&r->w, "\n");
    else
        close_turn(r);
}

/* `start` is what the reply has said already: nothing, unless it continues a message. */
static sluice_status open_reply(renderer *r, reply start) {
    open_turn(r, SL_ROLE_ASSISTANT);
    if (!r->conversation->thinking || start.answer.size > 0) {
        write_reasoning(r, start.reasoning);
        sl_write(&r->w, start.answer);
        return sl_writer_finish(&r->w, SL_OPENING_ANSWER);
    }
    if (is_qwen3(r) && start.reasoning.size == 0)
        return sl_writer_finish(&r->w, SL_OPENING_UNDECIDED);
    sl_write_template(&r->w, SL_THINK_START "\n");
    sl_write(&r->w, start.reasoning);
    return sl_writer_finish(&r->w, SL_OPENING_REASONING);
}

static sluice_status check_message(const sl_message *message, size_t index, sluice_error *error) {
    char name[sizeof "message 18446744073709551615"];
    (void)snprintf(name, sizeof name, "message %zu", index + 1);
    if ((unsigned)message->role > SL_ROLE_TOOL)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "%s has an unknown role", name);
    if (message->call_count > 0 && message->role != SL_ROLE_ASSISTANT)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "%s calls tools, but is no assistant's", name);
    for (size_t i = 0; i < message->call_count; i++) {
        if (message->calls[i].name.size == 0)
            return sl_fail(error, SLUICE_ERR_ARGUMENT, "call %zu in %s has no name", i + 1, name);
        SL_TRY(sl_utf8_check(message->calls[i].name, name, error));
        SL_TRY(sl_utf8_check(message->calls[i].arguments, name, error));
    }
    SL_TRY(sl_utf8_check(message->content, name, error));
    return sl_utf8_check(message->reasoning, name, error);
}

static sluice_status check_conversation(const sl_conversation *c, sluice_error *error) {
    size_t count = c->message_count;
    if (count == 0) return sl_fail(error, SLUICE_ERR_ARGUMENT, "the conversation has no messages");
    for (size_t i = 0; i < count; i++) SL_TRY(check_message(&c->messages[i], i, error));
    const sl_message *last = &c->messages[count - 1];
    if (c->continues && (last->role != SL_ROLE_ASSISTANT || last->call_count > 0))
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "message %zu cannot be continued: it must be an assistant's, without calls",
                       count);
    return sl_tools_check(c->tools, error);
}

sluice_status sl_chat_render(const sl_chat *chat, const sl_conversation *conversation,
                             sl_prompt *prompt, sluice_error *error) {
    SL_TRY(check_conversation(conversation, error));
    renderer r = {sl_writer_start(chat->tokenizer, prompt, error), chat->template,
                  .conversation = conversation};
    r.w.context = conversation->context;
    r.first_reasoned = first_reasoned(&r);
    const sl_message *messages = conversation->messages;
    size_t closed = conversation->message_count - conversation->continues;
    bool has_system = messages[0].role == SL_ROLE_SYSTEM;
    write_preamble(&r, has_system ? messages : NULL);
    for (size_t i = has_system; i < closed; i++)
        (messages[i].role == SL_ROLE_TOOL ? write_result : write_message)(&r, i);
    if (!conversation->continues) return open_reply(&r, (reply){0});
    return open_reply(&r, split_reply(&r, messages[closed].content, messages[closed].reasoning));
}

sluice_status sl_chat_continue(const sl_chat *chat, sl_string user_content, bool thinking,
                               sl_prompt *prompt, sluice_error *error) {
    SL_TRY(sl_utf8_check(user_content, "the message", error));
    sl_message message = {.role = SL_ROLE_USER, .content = user_content};
    sl_conversation conversation = {&message, 1, .thinking = thinking};
    renderer r = {sl_writer_start(chat->tokenizer, prompt, error), chat->template,
                  .conversation = &conversation};
    close_turn(&r);
    write_message(&r, 0);
    return open_reply(&r, (reply){0});
}
