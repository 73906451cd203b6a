#include "server/anthropic/history.h"

#include "server/anthropic/content.h"
#include "server/anthropic/thinking.h"
#include "server/openai/messages.h"
#include "text/json_text.h"
#include "text/unicode.h"

/* Blocks gather in an open turn, which goes on through messages of the same role. */
typedef struct {
    sl_reading *reading;
    sl_content_sink sink;
    json_t *turns; /* those that are closed */
    bool failed;   /* memory ran out */

    bool is_open;
    sl_role role;
    sl_buffer text, reasoning;
    json_t *calls;   /* an assistant's */
    json_t *call_id; /* a result's; borrowed */
} history;

/* Turns */

static bool is_in(const history *self, sl_role role) {
    return self->is_open && self->role == role;
}

static void close_turn(history *self) {
    if (!self->is_open) return;
    sl_string text = sl_string_of_buffer(&self->text);
    sl_string reasoning = sl_string_of_buffer(&self->reasoning);
    json_t *turn =
        json_pack("{s:s, s:s%, s:s%, s:O*, s:O*}", "role", sl_role_name(self->role), "content",
                  text.data, text.size, "reasoning_content", reasoning.data, reasoning.size,
                  "tool_calls", self->calls, "tool_call_id", self->call_id);
    self->failed |= json_array_append_new(self->turns, turn) != 0;
    sl_buffer_truncate(&self->text, 0);
    sl_buffer_truncate(&self->reasoning, 0);
    json_decref(self->calls);
    self->calls = self->call_id = NULL;
    self->is_open = false;
}

static void enter_turn(history *self, sl_role role) {
    if (!is_in(self, role)) close_turn(self);
    self->is_open = true;
    self->role = role;
}

/* The text of a string or of a text block. Its `json` is NULL for any other block. */
static sl_field text_of(const sl_field *block) {
    if (json_is_string(block->json)) return *block;
    sl_field type = sl_field_member(block, "type"), text = sl_field_member(block, "text");
    return sl_field_is(&type, "text") && json_is_string(text.json) ? text : (sl_field){0};
}

/* The system's blocks */

/* Claude Code begins with "x-anthropic-billing-header: cc_version=...; cch=...;", whose values
 * change between requests. Nothing after it could be reused. */
static sl_string without_billing_header(sl_string text) {
    if (!sl_take(&text, "x-anthropic-billing-header:")) return text;
    for (;;) {
        text = sl_json_skip_space(text);
        sl_string pair = {text.data, strcspn(text.data, "; \n")};
        if (!sl_contains(pair, "=")) return text;
        sl_take_bytes(&text, pair.size);
        sl_take(&text, ";");
    }
}

static sluice_status read_system_block(history *self, const sl_field *block, sluice_error *error) {
    const json_t *given = text_of(block).json;
    sl_string text = without_billing_header(sl_string_of_json(given));
    if (given && !text.size) return SLUICE_OK;
    enter_turn(self, SL_ROLE_SYSTEM);
    sl_append_paragraph(&self->text, text);
    return given ? SLUICE_OK : sl_content_append_block(&self->sink, block, error);
}

/* A user's blocks */

static sluice_status read_result(history *self, const sl_field *block, sluice_error *error) {
    sl_field id = sl_field_member(block, "tool_use_id");
    sl_field content = sl_field_member(block, "content"), flag = sl_field_member(block, "is_error");
    bool is_error = false;
    SL_TRY(sl_read_label(self->reading, &id, error));
    if (flag.json) SL_TRY(sl_field_boolean(&flag, &is_error, error));
    close_turn(self);
    enter_turn(self, SL_ROLE_TOOL);
    self->call_id = id.json;
    if (is_error) sl_buffer_append_text(&self->text, "The call failed.");
    return content.json ? sl_content_append(&self->sink, &content, error) : SLUICE_OK;
}

static bool is_reminder(sl_string text) {
    text = sl_trim(text);
    return sl_starts_with(text, sl_string_of("<system-reminder>")) &&
           sl_ends_with(text, sl_string_of("</system-reminder>"));
}

/* An agent's reminder stays with the result that it follows. As a user's turn it would be a new
 * question, and the template would drop the reasoning before it, and the cache with that. */
static sluice_status read_user_block(history *self, const sl_field *block, sluice_error *error) {
    sl_field type = sl_field_member(block, "type"), given = text_of(block);
    if (sl_field_is(&type, "tool_result")) return read_result(self, block, error);
    sl_string text = sl_string_of_json(given.json);
    if (!is_in(self, SL_ROLE_TOOL) || !is_reminder(text)) enter_turn(self, SL_ROLE_USER);
    sl_append_paragraph(&self->text, text);
    return given.json ? SLUICE_OK : sl_content_append_block(&self->sink, block, error);
}

/* An assistant's blocks */

static sluice_status read_thinking(history *self, const sl_field *block, sluice_error *error) {
    sl_field thinking = sl_field_member(block, "thinking");
    sl_string text, signature = sl_string_of_json(sl_field_member(block, "signature").json);
    SL_TRY(sl_field_string(&thinking, &text, error));
    if (!text.size && sl_take(&signature, SL_REASONING_MARK)) text = signature;
    sl_append_paragraph(&self->reasoning, text);
    return SLUICE_OK;
}

static sluice_status read_call(history *self, const sl_field *block, sluice_error *error) {
    sl_field id = sl_field_member(block, "id"), name = sl_field_member(block, "name");
    sl_field input = sl_field_member(block, "input");
    SL_TRY(sl_read_label(self->reading, &id, error));
    SL_TRY(sl_read_label(self->reading, &name, error));
    if (!json_string_length(name.json)) return sl_field_invalid(&name, error, "is empty");
    SL_TRY(sl_field_object(&input, error));
    if (!self->calls) self->calls = json_array();
    json_t *call = json_pack("{s:O, s:{s:O, s:O}}", "id", id.json, "function", "name", name.json,
                             "arguments", input.json);
    return json_array_append_new(self->calls, call) ? sl_out_of_memory(error) : SLUICE_OK;
}

/* Traces of what Anthropic's servers did, in a conversation that began there. */
static bool is_foreign(sl_string type) {
    return sl_string_is(type, "redacted_thinking") ||
           sl_ends_with(type, sl_string_of("_tool_use")) ||
           sl_ends_with(type, sl_string_of("_tool_result"));
}

/* Text blocks are the pieces of one reply, so nothing goes between them. */
static sluice_status read_assistant_block(history *self, const sl_field *block,
                                          sluice_error *error) {
    enter_turn(self, SL_ROLE_ASSISTANT);
    const json_t *given = text_of(block).json;
    sl_append(&self->text, sl_string_of_json(given));
    if (given) return SLUICE_OK;
    sl_string type;
    SL_TRY(sl_content_type(block, &type, error));
    if (sl_string_is(type, "thinking")) return read_thinking(self, block, error);
    if (sl_string_is(type, "tool_use")) return read_call(self, block, error);
    if (!is_foreign(type)) return sl_content_append_block(&self->sink, block, error);
    sl_request_pass_over(self->reading->request, "the block", type);
    return SLUICE_OK;
}

/* Messages */

typedef sluice_status block_reader(history *self, const sl_field *block, sluice_error *error);

/* A string counts as one block. */
static sluice_status read_blocks(history *self, const sl_field *content, block_reader *read,
                                 sluice_error *error) {
    SL_TRY(sl_content_check(content, error));
    if (json_is_string(content->json)) return read(self, content, error);
    for (size_t i = 0; i < json_array_size(content->json); i++) {
        sl_field block = sl_field_item(content, i);
        SL_TRY(sl_field_object(&block, error));
        SL_TRY(read(self, &block, error));
    }
    return SLUICE_OK;
}

static bool has_role(const sl_field *message, const char *name) {
    sl_field role = sl_field_member(message, "role");
    return sl_field_is(&role, name);
}

/* `is_past` says that a user's message comes later. */
static sluice_status read_system_message(history *self, const sl_field *message, bool is_past,
                                         sluice_error *error) {
    static const sl_parameter settings[] = {{"effort", .read = sl_anthropic_read_effort}, {0}};
    sl_field content = sl_field_member(message, "content");
    sl_field config = sl_field_member(message, "output_config");
    sl_field clear_at = sl_field_member(message, "clear_at");
    bool is_cleared = sl_field_is(&clear_at, "next_user_message");
    if (clear_at.json && !is_cleared && !sl_field_is(&clear_at, "never"))
        return sl_field_invalid(&clear_at, error, "must be next_user_message or never");
    if (config.json) SL_TRY(sl_parameters_read_all(self->reading, &config, settings, error));
    if ((is_cleared && is_past) || (config.json && !content.json)) return SLUICE_OK;
    return read_blocks(self, &content, read_system_block, error);
}

static sluice_status read_message(history *self, const sl_field *message, bool is_past,
                                  sluice_error *error) {
    SL_TRY(sl_field_object(message, error));
    sl_field role = sl_field_member(message, "role"), content = sl_field_member(message, "content");
    sl_field calls = sl_field_member(message, "tool_calls");
    if (json_array_size(calls.json))
        return sl_field_unsupported(&calls, error, "is OpenAI's; here use tool_use blocks");
    if (sl_field_is(&role, "system")) return read_system_message(self, message, is_past, error);
    if (sl_field_is(&role, "user")) return read_blocks(self, &content, read_user_block, error);
    if (sl_field_is(&role, "assistant"))
        return read_blocks(self, &content, read_assistant_block, error);
    return sl_field_invalid(&role, error, "must be user, assistant or system");
}

/* Its index, or 0 if there is none. */
static size_t last_user_message(const sl_field *messages) {
    size_t last = 0;
    for (size_t i = 0; i < json_array_size(messages->json); i++) {
        sl_field message = sl_field_item(messages, i);
        if (has_role(&message, "user")) last = i;
    }
    return last;
}

/* The template trims a turn, so the reply would repeat white space that the client has already. */
static sluice_status read_prefill(history *self, const sl_field *last, sluice_error *error) {
    if (!has_role(last, "assistant") || !is_in(self, SL_ROLE_ASSISTANT)) return SLUICE_OK;
    sl_string text = sl_string_of_buffer(&self->text);
    if (self->calls) return sl_field_invalid(last, error, "calls a tool, but no result follows");
    if (sl_without_last_blanks(text).size < text.size)
        return sl_field_invalid(last, error, "is to be continued, and cannot end with white space");
    self->reading->request->conversation.continues = true;
    return SLUICE_OK;
}

/* Refusing an image is the clearest answer, but an agent would send it again with every later
 * request. So that is only for the last message of a client that has no tools. */
static sluice_status read_turns(history *self, const sl_field *messages, sluice_error *error) {
    sl_field system = sl_field_member(messages->parent, "system"), message = {0};
    if (system.json) SL_TRY(read_blocks(self, &system, read_system_block, error));
    size_t last_user = last_user_message(messages);
    for (size_t i = 0; i < json_array_size(messages->json); i++) {
        message = sl_field_item(messages, i);
        self->sink.refuses_media = i == last_user && !self->reading->request->conversation.tools;
        SL_TRY(read_message(self, &message, i < last_user, error));
    }
    SL_TRY(read_prefill(self, &message, error));
    close_turn(self);
    bool failed = self->failed || self->text.failed || self->reasoning.failed;
    return failed ? sl_out_of_memory(error) : SLUICE_OK;
}

static void index_deferred_tools(history *self) {
    const sl_conversation *conversation = &self->reading->request->conversation;
    size_t count = json_array_size(conversation->tools);
    self->sink.deferred = json_object();
    for (size_t i = count - conversation->deferred_tools; i < count; i++) {
        json_t *tool = json_array_get(conversation->tools, i);
        sl_string name =
            sl_string_of_json(json_object_get(json_object_get(tool, "function"), "name"));
        self->failed |= json_object_setn(self->sink.deferred, name.data, name.size, tool) != 0;
    }
}

sluice_status sl_anthropic_check_system(sl_reading *reading, const sl_field *field,
                                        sluice_error *error) {
    (void)reading;
    return sl_content_check(field, error);
}

sluice_status sl_anthropic_read_history(sl_reading *reading, const sl_field *field,
                                        sluice_error *error) {
    SL_TRY(sl_field_array(field, error));
    if (!json_array_size(field->json)) return sl_field_invalid(field, error, "is empty");
    history self = {reading, {reading->request, .text = &self.text}, .turns = json_array()};
    sl_anthropic_extras_of(reading)->turns = self.turns;
    index_deferred_tools(&self);
    sluice_status status = read_turns(&self, field, error);
    sl_buffer_free(&self.text);
    sl_buffer_free(&self.reasoning);
    json_decref(self.calls);
    json_decref(self.sink.deferred);
    SL_TRY(status);
    sl_field turns = {self.turns, field->parent, .name = field->name};
    return sl_read_messages(reading, &turns, error);
}
