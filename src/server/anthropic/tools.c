#include "server/anthropic/tools.h"

#include "text/tools.h"

static sluice_status check_boolean(sl_reading *reading, const sl_field *field,
                                   sluice_error *error) {
    (void)reading;
    bool value = false;
    return sl_field_boolean(field, &value, error);
}

static sluice_status check_array(sl_reading *reading, const sl_field *field, sluice_error *error) {
    (void)reading;
    return sl_field_array(field, error);
}

/* tools */

/* Such a tool runs on Anthropic's servers, or has a schema that only its models know. Their types
 * are like "bash_20250124" and "mcp_toolset". Another API's "function" is a mistake to point out.
 */
static bool is_built_in(const sl_field *tool) {
    return sl_contains(sl_string_of_json(sl_field_member(tool, "type").json), "_");
}

static sluice_status check_name(sl_reading *reading, const sl_field *field, sluice_error *error) {
    SL_TRY(sl_read_label(reading, field, error));
    if (sl_is_tool_name(sl_string_of_json(field->json))) return SLUICE_OK;
    return sl_field_invalid(field, error,
                            "must have 1 to %d bytes, without angle brackets, quotes, backslashes "
                            "or control characters",
                            SL_MAX_NAME_BYTES);
}

static sluice_status check_tool(sl_reading *reading, const sl_field *tool, sluice_error *error) {
    static const sl_parameter members[] = {
        {"type", .only = {"\"custom\""}},
        {"name", .read = check_name, .required = true},
        {"description", .read = sl_read_label},
        {"input_schema", .read = sl_check_object, .required = true},
        {"input_examples", .read = check_array},
        {"strict", .read = check_boolean},
        {"defer_loading", .read = check_boolean},
        {"eager_input_streaming", .read = check_boolean},
        {"cache_control", .read = sl_check_object},
        {"allowed_callers", .only = {"[\"direct\"]"}},
        {0},
    };
    return sl_parameters_read_all(reading, tool, members, error);
}

/* In the form that the model was trained on. NULL when out of memory. */
static json_t *as_function(const sl_field *tool) {
    json_t *strict = sl_field_member(tool, "strict").json;
    return json_pack("{s:s, s:{s:O, s:O*, s:O, s:O*, s:O*}}", "type", "function", "function",
                     "name", sl_field_member(tool, "name").json, "description",
                     sl_field_member(tool, "description").json, "parameters",
                     sl_field_member(tool, "input_schema").json, "examples",
                     sl_field_member(tool, "input_examples").json, "strict",
                     json_is_true(strict) ? strict : NULL);
}

static sluice_status add_tool(sl_reading *reading, const sl_field *tool, sluice_error *error) {
    if (is_built_in(tool)) {
        sl_request_pass_over(reading->request, "the built-in tool",
                             sl_string_of_json(sl_field_member(tool, "type").json));
        return SLUICE_OK;
    }
    SL_TRY(check_tool(reading, tool, error));
    json_t *tools = sl_anthropic_extras_of(reading)->tools;
    return json_array_append_new(tools, as_function(tool)) ? sl_out_of_memory(error) : SLUICE_OK;
}

static sluice_status add_tools(sl_reading *reading, const sl_field *field, bool deferred,
                               sluice_error *error) {
    for (size_t i = 0; i < json_array_size(field->json); i++) {
        sl_field tool = sl_field_item(field, i);
        if (json_is_true(sl_field_member(&tool, "defer_loading").json) == deferred)
            SL_TRY(add_tool(reading, &tool, error));
    }
    return SLUICE_OK;
}

sluice_status sl_anthropic_read_tools(sl_reading *reading, const sl_field *field,
                                      sluice_error *error) {
    SL_TRY(sl_field_array(field, error));
    json_t *tools = sl_anthropic_extras_of(reading)->tools = json_array();
    if (!tools) return sl_out_of_memory(error);
    SL_TRY(add_tools(reading, field, false, error));
    size_t shown = json_array_size(tools);
    SL_TRY(add_tools(reading, field, true, error));
    sl_conversation *conversation = &reading->request->conversation;
    conversation->tools = json_array_size(tools) ? tools : NULL;
    conversation->deferred_tools = json_array_size(tools) - shown;
    return SLUICE_OK;
}

/* tool_choice */

static sluice_status read_choice_type(sl_reading *reading, const sl_field *field,
                                      sluice_error *error) {
    sl_request *request = reading->request;
    request->ignore_calls = sl_field_is(field, "none");
    request->call_required = sl_field_is(field, "any") || sl_field_is(field, "tool");
    if (request->call_required && !request->conversation.tools)
        return sl_field_invalid(field, error, "needs a tool with an input_schema in 'tools'");
    if (request->ignore_calls || request->call_required || sl_field_is(field, "auto"))
        return SLUICE_OK;
    return sl_field_invalid(field, error, "must be auto, any, tool or none");
}

static sluice_status read_choice_name(sl_reading *reading, const sl_field *field,
                                      sluice_error *error) {
    sl_request *request = reading->request;
    sl_field type = sl_field_member(field->parent, "type");
    if (!sl_field_is(&type, "tool"))
        return field->json ? sl_field_invalid(field, error, "needs the type \"tool\"") : SLUICE_OK;
    SL_TRY(sl_field_string(field, &request->call_name, error));
    if (sl_tool_named(request->conversation.tools, request->call_name)) return SLUICE_OK;
    return sl_field_invalid(field, error, "must name a tool with an input_schema in 'tools'");
}

static sluice_status read_single_call(sl_reading *reading, const sl_field *field,
                                      sluice_error *error) {
    return sl_field_boolean(field, &reading->request->single_call, error);
}

sluice_status sl_anthropic_read_tool_choice(sl_reading *reading, const sl_field *field,
                                            sluice_error *error) {
    static const sl_parameter members[] = {
        {"type", .read = read_choice_type, .required = true},
        {"name", .read = read_choice_name, .required = true},
        {"disable_parallel_tool_use", .read = read_single_call},
        {0},
    };
    return sl_parameters_read_all(reading, field, members, error);
}
