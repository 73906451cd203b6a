#include "server/responses/kinds.h"

#include "base/sizes.h"

#define JSON(...) #__VA_ARGS__

const sl_tool_kind sl_function_kind = {"function", "function_call", "function_call_output",
                                       .payload = "arguments", .is_named = true};
const sl_tool_kind sl_custom_kind = {"custom", "custom_tool_call", "custom_tool_call_output",
                                     .payload = "input", .is_named = true};
const sl_tool_kind sl_search_kind = {"tool_search", "tool_search_call", "tool_search_output",
                                     .payload = "arguments", .further = ",'execution':'client'"};

/* These are strict, because a client trusts their calls to have the API's types. */
/* clang-format off */
static const sl_tool_kind PATCH = {
    "apply_patch", "apply_patch_call", "apply_patch_call_output", .payload = "operation",
    .function = JSON({
        "name": "apply_patch",
        "description": "Creates, updates or deletes one file.",
        "parameters": {
            "type": "object",
            "properties": {
                "type": {"type": "string", "enum": ["create_file", "update_file", "delete_file"]},
                "path": {"type": "string"},
                "diff": {"type": "string", "description":
                    "Lines after '+', or '@@' hunks of ' ', '-' and '+' lines; empty to delete."}},
            "required": ["type", "path", "diff"],
            "additionalProperties": false},
        "strict": true})};

static const sl_tool_kind SHELL = {
    "shell", "shell_call", "shell_call_output", .payload = "action",
    .function = JSON({
        "name": "shell",
        "description": "Runs shell commands in order, and returns the output of each.",
        "parameters": {
            "type": "object",
            "properties": {
                "commands": {"type": "array", "items": {"type": "string"}},
                "timeout_ms": {"type": "integer"}},
            "required": ["commands"],
            "additionalProperties": false},
        "strict": true})};

static const sl_tool_kind LOCAL_SHELL = {
    "local_shell", "local_shell_call", "local_shell_call_output", .payload = "action",
    .function = JSON({
        "name": "local_shell",
        "description": "Runs a program with its arguments, and returns its output.",
        "parameters": {
            "type": "object",
            "properties": {
                "type": {"type": "string", "enum": ["exec"]},
                "command": {"type": "array", "items": {"type": "string"}},
                "env": {"type": "object", "additionalProperties": {"type": "string"}},
                "working_directory": {"type": "string"},
                "timeout_ms": {"type": "integer"}},
            "required": ["type", "command", "env"],
            "additionalProperties": false},
        "strict": true})};
/* clang-format on */

static const sl_tool_kind *const KINDS[] = {
    &sl_function_kind, &sl_custom_kind, &sl_search_kind, &PATCH, &SHELL, &LOCAL_SHELL};

const sl_tool_kind *sl_kind_of_tool(sl_string type) {
    for (size_t i = 0; i < SL_COUNT(KINDS); i++)
        if (sl_string_is(type, KINDS[i]->tool)) return KINDS[i];
    return NULL;
}

const sl_tool_kind *sl_kind_of_call(sl_string type) {
    for (size_t i = 0; i < SL_COUNT(KINDS); i++)
        if (sl_string_is(type, KINDS[i]->call)) return KINDS[i];
    return NULL;
}

const sl_tool_kind *sl_kind_of_output(sl_string type) {
    for (size_t i = 0; i < SL_COUNT(KINDS); i++)
        if (sl_string_is(type, KINDS[i]->output)) return KINDS[i];
    return NULL;
}

bool sl_is_hosted(const sl_field *object) {
    /* Dated versions of a tool, and the types of its items, begin with its own type. */
    static const char *const hosted[] = {"web_search",       "file_search", "code_interpreter",
                                         "image_generation", "mcp",         "computer",
                                         "program",          "clock"};
    sl_field type = sl_field_member(object, "type");
    for (size_t i = 0; i < SL_COUNT(hosted); i++)
        if (sl_starts_with(sl_string_of_json(type.json), sl_string_of(hosted[i]))) return true;

    sl_field execution = sl_field_member(object, "execution");
    if (sl_field_is(&type, sl_search_kind.tool)) return !sl_field_is(&execution, "client");
    sl_field environment = sl_field_member(object, "environment");
    sl_field place = sl_field_member(&environment, "type");
    return sl_field_is(&type, SHELL.tool) && place.json && !sl_field_is(&place, "local");
}
