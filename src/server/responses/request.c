#include "server/responses/request.h"

#include "base/sizes.h"
#include "server/openai/parameters.h"
#include "server/responses/input.h"

/* Begins with the sl_reading that the tables hand to their readers. */
typedef struct {
    sl_reading base;
    sl_responses_extras *extras;
    const sl_toolbox *toolbox;
} responses_reading;

/* What is refused */

static sluice_status refuse_state(sl_reading *reading, const sl_field *field, sluice_error *error) {
    (void)reading;
    return sl_field_unsupported(field, error, "is not supported; " SL_KEEPS_NOTHING);
}

static sluice_status refuse_background(sl_reading *reading, const sl_field *field,
                                       sluice_error *error) {
    (void)reading;
    if (json_is_false(field->json)) return SLUICE_OK;
    return sl_field_unsupported(field, error,
                                "is not supported; Sluice keeps no responses, so use 'stream'");
}

/* Frameworks send "auto" unasked, so it is refused only once a prompt is too long. */
static sluice_status check_truncation(sl_reading *reading, const sl_field *field,
                                      sluice_error *error) {
    (void)reading;
    if (sl_field_is(field, "auto") || sl_field_is(field, "disabled")) return SLUICE_OK;
    return sl_field_invalid(field, error, "must be auto or disabled");
}

static const sl_parameter LACKING[] = {
    {"previous_response_id", .read = refuse_state},
    {"conversation", .read = refuse_state},
    {"background", .read = refuse_background},
    {"truncation", .read = check_truncation},
    {"context_management", .only = {"[]"}},
    {.name = "prompt"},
    {.name = "max_tool_calls"},
    {0},
};

static sluice_status refuse_chat_spellings(const sl_field *body, sluice_error *error) {
    static const char *const spellings[][2] = {
        {"messages", "input"},
        {"response_format", "text.format"},
        {"verbosity", "text.verbosity"},
        {"max_tokens", "max_output_tokens"},
        {"max_completion_tokens", "max_output_tokens"},
        {"logprobs", "include"},
    };
    for (size_t i = 0; i < SL_COUNT(spellings); i++) {
        sl_field field = sl_field_member(body, spellings[i][0]);
        if (field.json)
            return sl_field_unsupported(&field, error, "is a chat's parameter; here use '%s'",
                                        spellings[i][1]);
    }
    return SLUICE_OK;
}

/* The reply's text */

/* Qwen has no such control, but it can be told. */
static sluice_status read_verbosity(sl_reading *reading, const sl_field *field,
                                    sluice_error *error) {
    sl_string *note = &reading->request->conversation.note;
    if (sl_field_is(field, "low"))
        *note = sl_string_of("Keep your answers brief.");
    else if (sl_field_is(field, "high"))
        *note = sl_string_of("Give full and detailed answers.");
    else if (!sl_field_is(field, "medium"))
        return sl_field_invalid(field, error, "must be low, medium or high");
    return SLUICE_OK;
}

static sluice_status read_text(sl_reading *reading, const sl_field *field, sluice_error *error) {
    static const sl_parameter members[] = {
        {"format", .read = sl_read_text_format}, {"verbosity", .read = read_verbosity}, {0}};
    return sl_parameters_read_all(reading, field, members, error);
}

/* Other settings */

/* Reasoning always has its encrypted_content, and the other values are about hosted tools. */
static sluice_status read_include(sl_reading *reading, const sl_field *field, sluice_error *error) {
    SL_TRY(sl_field_array(field, error));
    for (size_t i = 0; i < json_array_size(field->json); i++) {
        sl_field item = sl_field_item(field, i);
        SL_TRY(sl_read_label(reading, &item, error));
        reading->request->logprobs |= sl_field_is(&item, "message.output_text.logprobs");
    }
    return SLUICE_OK;
}

static sluice_status read_top_logprobs(sl_reading *reading, const sl_field *field,
                                       sluice_error *error) {
    SL_TRY(sl_read_top_count(reading, field, error));
    reading->request->logprobs |= reading->request->top_logprobs > 0;
    return SLUICE_OK;
}

static sluice_status read_named_choice(responses_reading *reading, const sl_field *field,
                                       sluice_error *error) {
    sl_field type = sl_field_member(field, "type");
    const sl_tool_kind *kind = sl_kind_of_tool(sl_string_of_json(type.json));
    if (!kind)
        return sl_field_unsupported(
            field, error, "must be auto, none or required, or name a tool that the client runs");
    SL_TRY(sl_name_for_model(kind, field, &reading->extras->call_name, error));
    sl_string name = sl_string_of_json(reading->extras->call_name);
    if (!json_object_getn(reading->toolbox->origins, name.data, name.size))
        return sl_field_invalid(field, error, "names a tool that the request does not offer");
    reading->base.request->call_name = name;
    reading->base.request->single_call = true; /* the API promises exactly one */
    return SLUICE_OK;
}

static sluice_status read_choice(sl_reading *reading, const sl_field *field, sluice_error *error) {
    sl_request *request = reading->request;
    request->ignore_calls = sl_field_is(field, "none");
    if (request->ignore_calls || sl_field_is(field, "auto")) return SLUICE_OK;
    request->call_required = true;
    if (!sl_field_is(field, "required"))
        return read_named_choice((responses_reading *)reading, field, error);
    if (request->conversation.tools) return SLUICE_OK;
    return sl_field_invalid(field, error, "requires a call, but no tool can be called");
}

static const sl_parameter SETTINGS[] = {
    {"max_output_tokens", .read = sl_read_max_tokens},
    {"text", .read = read_text},
    {"include", .read = read_include},
    {"top_logprobs", .read = read_top_logprobs},
    {"tool_choice", .read = read_choice},
    {"client_metadata", .read = sl_check_object},
    {0},
};

/* The chat */

static void remove_all(json_t *object, const sl_parameter *table) {
    for (; table->name; table++) (void)json_object_del(object, table->name);
}

static sluice_status read_context(sl_reading *reading, const sl_field *field, sluice_error *error) {
    sl_preserve *preserve = &reading->request->conversation.preserve_thinking;
    if (sl_field_is(field, "all_turns"))
        *preserve = SL_PRESERVE_ON;
    else if (sl_field_is(field, "current_turn"))
        *preserve = SL_PRESERVE_OFF;
    else if (!sl_field_is(field, "auto"))
        return sl_field_invalid(field, error, "must be auto, current_turn or all_turns");
    return SLUICE_OK;
}

/* Reads the members of `reasoning` that a chat lacks, and leaves it the others. */
static sluice_status split_reasoning(responses_reading *reading, const sl_field *body,
                                     sluice_error *error) {
    static const sl_parameter members[] = {
        {"context", .read = read_context}, {"mode", .only = {"\"standard\""}}, {0}};
    sl_field reasoning = sl_field_member(body, "reasoning");
    if (!reasoning.json) return SLUICE_OK;
    SL_TRY(sl_parameters_read(&reading->base, &reasoning, members, error));
    json_t *others = json_copy(reasoning.json);
    remove_all(others, members);
    if (json_object_set_new(reading->extras->chat, reasoning.name, others) == 0) return SLUICE_OK;
    return sl_out_of_memory(error);
}

static sluice_status start_chat(json_t *body, sl_responses_extras *extras, sluice_error *error) {
    static const sl_parameter rewritten[] = {
        {.name = "instructions"}, {.name = "input"}, {.name = "tools"}, {0}};
    extras->chat = json_copy(body);
    remove_all(extras->chat, rewritten);
    remove_all(extras->chat, LACKING);
    remove_all(extras->chat, SETTINGS);
    if (json_object_set_new(extras->chat, "messages", json_array()) == 0) return SLUICE_OK;
    return sl_out_of_memory(error);
}

static sluice_status read_conversation(const sl_field *body, sl_request *request,
                                       sl_responses_extras *extras, sl_toolbox *toolbox,
                                       sluice_error *error) {
    sl_field tools = sl_field_member(body, "tools");
    if (tools.json) SL_TRY(sl_toolbox_add(toolbox, &tools, NULL, request, error));
    sl_transcript transcript = {json_object_get(extras->chat, "messages"), toolbox, request};
    SL_TRY(sl_transcript_read(&transcript, body, error));
    request->conversation.tools = toolbox->functions;
    request->conversation.deferred_tools = toolbox->deferred;
    return SLUICE_OK;
}

sluice_status sl_responses_read(const sl_served *served, json_t *body, sl_request *request,
                                sl_responses_extras *extras, sl_toolbox *toolbox,
                                sluice_error *error) {
    responses_reading reading = {{.request = request}, extras, toolbox};
    sl_field root = {.json = body};
    SL_TRY(refuse_chat_spellings(&root, error));
    SL_TRY(sl_parameters_read(&reading.base, &root, LACKING, error));
    SL_TRY(start_chat(body, extras, error));
    SL_TRY(split_reasoning(&reading, &root, error));
    SL_TRY(read_conversation(&root, request, extras, toolbox, error));
    SL_TRY(sl_openai_read_chat(served, extras->chat, request, &extras->extras, error));
    return sl_parameters_read(&reading.base, &root, SETTINGS, error);
}

void sl_responses_extras_free(sl_responses_extras *extras) {
    json_decref(extras->chat);
    sl_openai_extras_free(&extras->extras);
    json_decref(extras->call_name);
    *extras = (sl_responses_extras){0};
}
