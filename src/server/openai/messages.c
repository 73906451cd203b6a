#include "server/openai/messages.h"

#include "base/sizes.h"
#include "server/openai/tools.h"
#include "text/json_text.h"

#include <stdlib.h>

/* Takes over `string`, which may be NULL, and lends out its text. */
static sluice_status keep(sl_openai_extras *extras, json_t *string, sl_string *text,
                          sluice_error *error) {
    if (!extras->texts) extras->texts = json_array();
    if (json_array_append_new(extras->texts, string) != 0) return sl_out_of_memory(error);
    *text = sl_string_of_json(string);
    return SLUICE_OK;
}

static sluice_status refuse_member(const sl_field *object, const char *name, const char *advice,
                                   sluice_error *error) {
    sl_field member = sl_field_member(object, name);
    if (!member.json) return SLUICE_OK;
    return sl_field_unsupported(&member, error, "is not supported; %s", advice);
}

/* Frees `buffer`, and lends out a copy of its text. */
static sluice_status keep_buffer(sl_openai_extras *extras, sl_buffer *buffer, sl_string *text,
                                 sluice_error *error) {
    sl_string all = sl_string_of_buffer(buffer);
    json_t *string = buffer->failed ? NULL : json_stringn_nocheck(all.data, all.size);
    sl_buffer_free(buffer);
    return keep(extras, string, text, error);
}

/* Where the API wants JSON in a string, some clients send the value itself. */
static sluice_status read_text_or_json(sl_openai_extras *extras, const sl_field *field,
                                       sl_string *text, sluice_error *error) {
    *text = sl_string_of_json(field->json);
    if (!field->json || json_is_string(field->json)) return SLUICE_OK;
    sl_buffer spelled = {0};
    (void)sl_json_write(&spelled, field->json); /* a body is less deep than its limit */
    return keep_buffer(extras, &spelled, text, error);
}

static sluice_status append_member(const sl_field *part, const char *name, sl_buffer *joined,
                                   sluice_error *error) {
    sl_field member = sl_field_member(part, name);
    sl_string text;
    SL_TRY(sl_field_string(&member, &text, error));
    sl_append(joined, text);
    return joined->failed ? sl_out_of_memory(error) : SLUICE_OK;
}

static sluice_status append_parts(const sl_field *parts, sl_buffer *text, sl_buffer *reasoning,
                                  sluice_error *error);

static sluice_status append_thinking(const sl_field *part, sl_buffer *reasoning,
                                     sluice_error *error) {
    sl_field thinking = sl_field_member(part, "thinking");
    if (json_is_array(thinking.json)) return append_parts(&thinking, reasoning, NULL, error);
    return append_member(part, thinking.json ? "thinking" : "text", reasoning, error);
}

/* `reasoning` is NULL where there can be none. */
static sluice_status append_part(const sl_field *part, sl_buffer *text, sl_buffer *reasoning,
                                 sluice_error *error) {
    SL_TRY(sl_field_object(part, error));
    SL_TRY(refuse_member(part, "prompt_cache_breakpoint", "the cache needs no hints", error));
    sl_field type = sl_field_member(part, "type");
    if (sl_field_is(&type, "text")) return append_member(part, "text", text, error);
    if (sl_field_is(&type, "refusal")) return append_member(part, "refusal", text, error);
    if (reasoning && (sl_field_is(&type, "thinking") || sl_field_is(&type, "reasoning")))
        return append_thinking(part, reasoning, error);
    return sl_field_unsupported(&type, error, "must be text; Sluice reads no other content");
}

/* With nothing between them, as Qwen's template has it. */
static sluice_status append_parts(const sl_field *parts, sl_buffer *text, sl_buffer *reasoning,
                                  sluice_error *error) {
    for (size_t i = 0; i < json_array_size(parts->json); i++) {
        sl_field part = sl_field_item(parts, i);
        SL_TRY(append_part(&part, text, reasoning, error));
    }
    return SLUICE_OK;
}

static sluice_status join_parts(sl_openai_extras *extras, const sl_field *parts,
                                sl_message *message, sluice_error *error) {
    sl_buffer text = {0}, reasoning = {0};
    sluice_status status =
        append_parts(parts, &text, message->role == SL_ROLE_ASSISTANT ? &reasoning : NULL, error);
    if (status == SLUICE_OK) status = keep_buffer(extras, &text, &message->content, error);
    if (status == SLUICE_OK && reasoning.size)
        status = keep_buffer(extras, &reasoning, &message->reasoning, error);
    sl_buffer_free(&reasoning);
    sl_buffer_free(&text);
    return status;
}

/* An array is a tool's own data if it does not begin as parts do. */
static bool is_data(const json_t *content) {
    if (!json_is_array(content)) return content != NULL;
    return json_array_size(content) && !json_object_get(json_array_get(content, 0), "type");
}

static sluice_status read_content(sl_openai_extras *extras, const sl_field *field,
                                  sl_message *message, sluice_error *error) {
    sl_field content = sl_field_member(field, "content");
    if (message->role == SL_ROLE_TOOL && is_data(content.json))
        return read_text_or_json(extras, &content, &message->content, error);
    if (json_is_array(content.json)) return join_parts(extras, &content, message, error);
    if (content.json || message->role == SL_ROLE_SYSTEM || message->role == SL_ROLE_USER)
        return sl_field_string(&content, &message->content, error);
    /* A turn that only calls tools has none, nor has a tool that returned nothing. */
    message->content = sl_string_of_json(sl_field_member(field, "refusal").json);
    return SLUICE_OK;
}

static sluice_status read_role(const sl_field *field, sl_role *role, sluice_error *error) {
    if (sl_role_of_name(sl_string_of_json(field->json), role)) return SLUICE_OK;
    return sl_field_invalid(field, error, "must be " SL_ROLE_NAMES);
}

static sluice_status read_reasoning(const sl_field *field, sl_string *reasoning,
                                    sluice_error *error) {
    sl_field member = sl_field_member(field, "reasoning_content");
    if (!member.json) member = sl_field_member(field, "reasoning");
    return member.json ? sl_field_string(&member, reasoning, error) : SLUICE_OK;
}

static sluice_status read_call(sl_openai_extras *extras, const sl_field *field, sl_tool_call *call,
                               sluice_error *error) {
    sl_field function;
    SL_TRY(sl_read_function(field, &function, &call->name, error));
    sl_field arguments = sl_field_member(&function, "arguments");
    return read_text_or_json(extras, &arguments, &call->arguments, error);
}

/* `calls` has room for them. */
static sluice_status read_calls(sl_openai_extras *extras, const sl_field *field,
                                sl_tool_call *calls, sl_message *message, sluice_error *error) {
    if (!field->json) return SLUICE_OK;
    SL_TRY(sl_field_array(field, error));
    message->calls = calls;
    message->call_count = json_array_size(field->json);
    if (message->call_count && message->role != SL_ROLE_ASSISTANT)
        return sl_field_invalid(field, error, "belongs only in an assistant's message");
    for (size_t i = 0; i < message->call_count; i++) {
        sl_field call = sl_field_item(field, i);
        SL_TRY(read_call(extras, &call, &calls[i], error));
    }
    return SLUICE_OK;
}

static sluice_status read_message(sl_openai_extras *extras, const sl_field *field,
                                  sl_tool_call *calls, sl_message *message, sluice_error *error) {
    SL_TRY(sl_field_object(field, error));
    sl_field role = sl_field_member(field, "role");
    sl_field tool_calls = sl_field_member(field, "tool_calls");
    SL_TRY(read_role(&role, &message->role, error));
    SL_TRY(refuse_member(field, "audio", "Sluice reads only text", error));
    SL_TRY(refuse_member(field, "function_call", "use tool_calls", error));
    SL_TRY(read_content(extras, field, message, error));
    SL_TRY(read_calls(extras, &tool_calls, calls, message, error));
    if (message->role != SL_ROLE_ASSISTANT) return SLUICE_OK;
    return read_reasoning(field, &message->reasoning, error);
}

static const json_t *calls_of(const json_t *messages, size_t index) {
    return json_object_get(json_array_get(messages, index), "tool_calls");
}

static sluice_status allocate(sl_openai_extras *extras, const json_t *messages, size_t count,
                              sluice_error *error) {
    size_t calls = 0;
    for (size_t i = 0; i < count; i++) calls += json_array_size(calls_of(messages, i));
    extras->messages = calloc(count, sizeof *extras->messages);
    extras->calls = calloc(SL_MAX(calls, 1), sizeof *extras->calls);
    return extras->messages && extras->calls ? SLUICE_OK : sl_out_of_memory(error);
}

sluice_status sl_read_messages(sl_reading *reading, const sl_field *field, sluice_error *error) {
    SL_TRY(sl_field_array(field, error));
    size_t count = json_array_size(field->json);
    if (!count) return sl_field_invalid(field, error, "is empty");
    sl_openai_extras *extras = reading->extras;
    SL_TRY(allocate(extras, field->json, count, error));
    sl_tool_call *calls = extras->calls;
    for (size_t i = 0; i < count; i++) {
        sl_field message = sl_field_item(field, i);
        SL_TRY(read_message(extras, &message, calls, &extras->messages[i], error));
        calls += extras->messages[i].call_count;
    }
    reading->request->conversation.messages = extras->messages;
    reading->request->conversation.message_count = count;
    return sl_order_results(field->json, extras->messages, error);
}
