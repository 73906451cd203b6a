#include "text/chat_tools.h"

#include "text/json_text.h"
#include "text/markers.h"
#include "text/slice.h"

typedef struct {
    const char *before, *after;
} instructions;

/* The models were trained on exactly these words. */
static const instructions FOR_JSON_CALLS = {
    "# Tools\n\nYou may call one or more functions to assist with the user query.\n\n"
    "You are provided with function signatures within <tools></tools> XML tags:\n<tools>",
    "\n</tools>\n\nFor each function call, return a json object with function name and arguments "
    "within <tool_call></tool_call> XML tags:\n"
    "<tool_call>\n{\"name\": <function-name>, \"arguments\": <args-json-object>}\n</tool_call>"};

static const instructions FOR_XML_CALLS = {
    "# Tools\n\nYou have access to the following functions:\n\n<tools>",
    "\n</tools>\n\n"
    "If you choose to call a function ONLY reply in the following format with NO suffix:\n\n"
    "<tool_call>\n<function=example_function_name>\n"
    "<parameter=example_parameter_1>\nvalue_1\n</parameter>\n"
    "<parameter=example_parameter_2>\nThis is the value for the second parameter\nthat can span\n"
    "multiple lines\n</parameter>\n</function>\n</tool_call>\n\n"
    "<IMPORTANT>\nReminder:\n"
    "- Function calls MUST follow the specified format: an inner <function=...></function> block "
    "must be nested within <tool_call></tool_call> XML tags\n"
    "- Required parameters MUST be specified\n"
    "- You may provide optional reasoning for your function call in natural language BEFORE the "
    "function call, but NOT after\n"
    "- If there is no function call available, answer the question like normal with your current "
    "knowledge and do not tell the user about function calls\n</IMPORTANT>"};

static sluice_status write_tool(sl_writer *w, const json_t *tools, size_t index) {
    sl_write_template(w, "\n");
    sl_json_result result = sl_json_write(&w->prompt->text, json_array_get(tools, index));
    if (result == SL_JSON_OK) return SLUICE_OK;
    return sl_fail(w->error, SLUICE_ERR_ARGUMENT, "tool %zu is nested more than %d deep", index + 1,
                   SL_MAX_JSON_DEPTH);
}

void sl_write_tools(sl_writer *w, sl_template template, const json_t *tools, size_t count) {
    const instructions *words = template == SL_TEMPLATE_QWEN3 ? &FOR_JSON_CALLS : &FOR_XML_CALLS;
    sl_write_template(w, words->before);
    for (size_t i = 0; i < count && w->status == SLUICE_OK; i++)
        w->status = write_tool(w, tools, i);
    sl_write_template(w, words->after);
}

/* Qwen3.5's template prints a lone boolean or null as Python does. */
static void spell_as_python(sl_buffer *text, size_t start) {
    sl_string value = sl_slice_from(sl_string_of_buffer(text), start);
    const char *word = sl_string_is(value, "true")    ? "True"
                       : sl_string_is(value, "false") ? "False"
                       : sl_string_is(value, "null")  ? "None"
                                                      : NULL;
    if (!word) return;
    sl_buffer_truncate(text, start);
    sl_buffer_append_text(text, word);
}

static sl_json_result write_value(sl_writer *w, sl_template template, sl_string *arguments) {
    sl_buffer *text = &w->prompt->text;
    if (sl_json_is_string(*arguments)) return sl_json_take_string(arguments, text);
    size_t start = text->size;
    sl_json_result result = sl_json_take_value(arguments, text);
    if (template == SL_TEMPLATE_QWEN35) spell_as_python(text, start);
    return result;
}

static bool write_parameters(sl_writer *w, sl_template template, sl_string arguments) {
    sl_buffer key = {0};
    sl_json_result result = SL_JSON_OK;
    for (size_t i = 0; result == SL_JSON_OK && sl_json_take_key(&arguments, i, &key, &result);
         i++) {
        sl_write_template(w, SL_PARAMETER_START);
        sl_write(w, sl_string_of_buffer(&key));
        sl_write_template(w, ">\n");
        result = write_value(w, template, &arguments);
        sl_write_template(w, "\n" SL_PARAMETER_END "\n");
    }
    w->prompt->text.failed |= key.failed;
    sl_buffer_free(&key);
    return result == SL_JSON_CUT ||
           (result == SL_JSON_OK && sl_json_skip_space(arguments).size == 0);
}

/* Qwen3's template shows arguments that are no JSON as they are. */
static void write_json_call(sl_writer *w, sl_string name, sl_string arguments) {
    sl_write_template(w, SL_CALL_START "\n{\"name\": \"");
    sl_write(w, name);
    sl_write_template(w, "\", \"arguments\": ");
    size_t start = w->prompt->text.size;
    if (sl_json_respell(arguments, &w->prompt->text) != SL_JSON_OK) {
        sl_buffer_truncate(&w->prompt->text, start);
        sl_write(w, arguments);
    }
    sl_write_template(w, "}\n" SL_CALL_END);
}

/* A model's own slip comes back in every later request, so it must not end the conversation. */
static void write_xml_arguments(sl_writer *w, sl_template template, sl_string arguments) {
    size_t start = w->prompt->text.size;
    if (write_parameters(w, template, arguments)) return;
    sl_buffer_truncate(&w->prompt->text, start);
    sl_write(w, arguments);
    sl_write_template(w, "\n");
}

void sl_write_call(sl_writer *w, sl_template template, const sl_tool_call *call) {
    sl_string arguments = call->arguments;
    if (sl_json_skip_space(arguments).size == 0 || sl_string_is(arguments, "null"))
        arguments = sl_string_of("{}");
    if (template == SL_TEMPLATE_QWEN3) {
        write_json_call(w, call->name, arguments);
        return;
    }
    sl_write_template(w, SL_CALL_START "\n" SL_FUNCTION_START);
    sl_write(w, call->name);
    sl_write_template(w, ">\n");
    write_xml_arguments(w, template, arguments);
    sl_write_template(w, SL_FUNCTION_END "\n" SL_CALL_END);
}
