#include "server/responses/input.h"

#include "server/responses/content.h"

/* Messages */

/* The message is the transcript's. Its content is an empty array of parts. */
static sluice_status add_message(const sl_transcript *self, const char *role, json_t **message,
                                 sluice_error *error) {
    *message = json_pack("{s:s, s:[], s:[]}", "role", role, "content", "tool_calls");
    if (json_array_append_new(self->messages, *message) != 0) return sl_out_of_memory(error);
    return SLUICE_OK;
}

static json_t *parts_of(const json_t *message) {
    return json_object_get(message, "content");
}

static json_t *calls_of(const json_t *message) {
    return json_object_get(message, "tool_calls");
}

static bool member_is(const json_t *object, const char *name, const char *text) {
    return sl_string_is(sl_string_of_json(json_object_get(object, name)), text);
}

static json_t *last_of(const json_t *array) {
    return json_array_get(array, json_array_size(array) - 1);
}

/* One reply is several items, which must be one turn again to give the tokens that the model
 * wrote. After an answer only a call goes on with it; after a call all does, up to the results. */
static sluice_status find_turn(const sl_transcript *self, bool for_call, json_t **turn,
                               sluice_error *error) {
    *turn = last_of(self->messages);
    bool has_answered = member_is(last_of(parts_of(*turn)), "type", "text");
    bool goes_on = for_call || json_array_size(calls_of(*turn)) || !has_answered;
    if (goes_on && member_is(*turn, "role", "assistant")) return SLUICE_OK;
    return add_message(self, "assistant", turn, error);
}

static sluice_status read_text(const sl_transcript *self, const char *role, const sl_field *content,
                               bool is_new, sluice_error *error) {
    json_t *message = NULL;
    if (strcmp(role, "assistant") == 0)
        SL_TRY(find_turn(self, false, &message, error));
    else
        SL_TRY(add_message(self, role, &message, error));
    return sl_add_content(parts_of(message), content, is_new, self->request, error);
}

static sluice_status read_message(const sl_transcript *self, const sl_field *item,
                                  sluice_error *error) {
    sl_field role = sl_field_member(item, "role"), content = sl_field_member(item, "content");
    sl_role known = SL_ROLE_USER;
    if (!sl_role_of_name(sl_string_of_json(role.json), &known) || known == SL_ROLE_TOOL)
        return sl_field_invalid(&role, error, "must be system, developer, user or assistant");
    sl_field calls = sl_field_member(item, "tool_calls");
    if (json_array_size(calls.json))
        return sl_field_unsupported(&calls, error, "is a chat's; here use function_call items");
    bool is_last = item->index + 1 == json_array_size(item->parent->json);
    return read_text(self, json_string_value(role.json), &content, is_last, error);
}

static sluice_status read_reasoning(const sl_transcript *self, const sl_field *item,
                                    sluice_error *error) {
    json_t *turn = NULL;
    SL_TRY(find_turn(self, false, &turn, error));
    return sl_add_reasoning(parts_of(turn), item, error);
}

/* Calls and their outputs */

static sluice_status read_call(const sl_transcript *self, const sl_tool_kind *kind,
                               const sl_field *item, sluice_error *error) {
    sl_field payload = sl_field_member(item, kind->payload);
    sl_string input;
    if (kind == &sl_custom_kind) SL_TRY(sl_field_string(&payload, &input, error));
    json_t *turn = NULL, *name = NULL;
    SL_TRY(find_turn(self, true, &turn, error));
    SL_TRY(sl_name_for_model(kind, item, &name, error));
    json_t *arguments = kind == &sl_custom_kind ? json_pack("{s:O}", SL_CUSTOM_INPUT, payload.json)
                        : payload.json          ? json_incref(payload.json)
                                                : json_null();
    json_t *call = json_pack("{s:O?, s:{s:o, s:o}}", "id", sl_field_member(item, "call_id").json,
                             "function", "name", name, "arguments", arguments);
    return json_array_append_new(calls_of(turn), call) == 0 ? SLUICE_OK : sl_out_of_memory(error);
}

/* Tools that arrive in mid-conversation are shown there, so that the prompt's head stays cached. */
static sluice_status introduce_tools(const sl_transcript *self, const sl_field *item,
                                     const json_t *message, sluice_error *error) {
    sl_field tools = sl_field_member(item, "tools");
    json_t *functions = json_array();
    if (!functions) return sl_out_of_memory(error);
    sluice_status status = sl_toolbox_add(self->toolbox, &tools, functions, self->request, error);
    if (status == SLUICE_OK) status = sl_add_functions(parts_of(message), functions, error);
    json_decref(functions);
    return status;
}

/* What a patch or a shell reports is more than text, and is shown as JSON. */
static sluice_status show_report(const sl_field *item, json_t *message, sluice_error *error) {
    json_t *report = json_pack("{s:O*, s:O*}", "status", sl_field_member(item, "status").json,
                               "output", sl_field_member(item, "output").json);
    if (json_object_set_new(message, "content", report) != 0) return sl_out_of_memory(error);
    return SLUICE_OK;
}

static sluice_status read_output(const sl_transcript *self, const sl_tool_kind *kind,
                                 const sl_field *item, sluice_error *error) {
    json_t *message = NULL, *id = sl_field_member(item, "call_id").json;
    SL_TRY(add_message(self, "tool", &message, error));
    if (id && json_object_set(message, "tool_call_id", id) != 0) return sl_out_of_memory(error);
    if (kind == &sl_search_kind) return introduce_tools(self, item, message, error);
    if (!kind->is_named) return show_report(item, message, error);
    sl_field output = sl_field_member(item, "output");
    return sl_add_content(parts_of(message), &output, false, self->request, error);
}

static sluice_status read_additional_tools(const sl_transcript *self, const sl_field *item,
                                           sluice_error *error) {
    sl_field tools = sl_field_member(item, "tools");
    if (item->index == 0) return sl_toolbox_add(self->toolbox, &tools, NULL, self->request, error);
    json_t *message = NULL;
    SL_TRY(add_message(self, "developer", &message, error));
    return introduce_tools(self, item, message, error);
}

/* Items */

static sluice_status read_item(const sl_transcript *self, const sl_field *item,
                               sluice_error *error) {
    SL_TRY(sl_field_object(item, error));
    sl_field type = sl_field_member(item, "type"), content = sl_field_member(item, "content");
    bool is_bare_id = !type.json && !content.json && sl_field_member(item, "id").json;
    if (is_bare_id || sl_field_is(&type, "item_reference"))
        return sl_field_unsupported(item, error, "refers to a stored item; " SL_KEEPS_NOTHING);
    if (!type.json || sl_field_is(&type, "message")) return read_message(self, item, error);
    if (sl_field_is(&type, "reasoning")) return read_reasoning(self, item, error);
    if (sl_field_is(&type, "additional_tools")) return read_additional_tools(self, item, error);
    /* What one of Codex's agents tells another. */
    if (sl_field_is(&type, "agent_message")) return read_text(self, "user", &content, false, error);

    sl_string name = sl_string_of_json(type.json);
    const sl_tool_kind *called = sl_kind_of_call(name), *answered = sl_kind_of_output(name);
    if (called) return read_call(self, called, item, error);
    if (answered) return read_output(self, answered, item, error);
    if (!sl_is_hosted(item))
        return sl_field_unsupported(&type, error, "is not a type of item that Sluice reads");
    sl_request_pass_over(self->request, "the hosted tool's item", name);
    return SLUICE_OK;
}

sluice_status sl_transcript_read(const sl_transcript *transcript, const sl_field *body,
                                 sluice_error *error) {
    sl_field instructions = sl_field_member(body, "instructions");
    sl_string text = {0};
    if (instructions.json) SL_TRY(sl_field_string(&instructions, &text, error));
    if (text.size) SL_TRY(read_text(transcript, "system", &instructions, true, error));

    sl_field input = sl_field_member(body, "input");
    if (json_is_string(input.json)) return read_text(transcript, "user", &input, true, error);
    if (!json_is_array(input.json))
        return sl_field_invalid(&input, error, "must be a string or an array of items");
    for (size_t i = 0; i < json_array_size(input.json); i++) {
        sl_field item = sl_field_item(&input, i);
        SL_TRY(read_item(transcript, &item, error));
    }
    if (json_array_size(transcript->messages)) return SLUICE_OK;
    return sl_field_invalid(&input, error, "has no message");
}
