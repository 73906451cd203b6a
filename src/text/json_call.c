#include "text/json_call.h"

#include "text/slice.h"
#include "text/tools.h"

static sl_json_result take_name(sl_json_call *call, sl_string *text) {
    sl_buffer_truncate(&call->name, 0);
    sl_json_result result = sl_json_take_string(text, &call->name);
    if (result == SL_JSON_OK && !sl_is_tool_name(sl_string_of_buffer(&call->name)))
        result = SL_JSON_BAD;
    if (result != SL_JSON_OK) sl_buffer_truncate(&call->name, 0);
    return result;
}

/* Models that have seen OpenAI's API may put the object inside a string. */
static sl_json_result take_arguments(sl_json_call *call, sl_string *text, sl_buffer *scratch) {
    sl_buffer *out = &call->arguments;
    sl_buffer_truncate(out, 0);
    sl_json_result result;
    if (sl_json_is_string(*text)) {
        result = sl_json_take_string(text, scratch);
        if (result == SL_JSON_OK &&
            sl_json_respell(sl_string_of_buffer(scratch), out) != SL_JSON_OK)
            return SL_JSON_BAD;
    } else {
        result = sl_json_take_value(text, out);
    }
    return out->size > 0 && out->data[0] != '{' ? SL_JSON_BAD : result;
}

sl_json_call sl_json_call_read(sl_string text) {
    sl_json_call call = {0};
    sl_buffer key = {0}, scratch = {0};
    bool has_arguments = false;
    for (size_t i = 0; call.result == SL_JSON_OK && sl_json_take_key(&text, i, &key, &call.result);
         i++) {
        sl_string member = sl_string_of_buffer(&key);
        sl_buffer_truncate(&scratch, 0);
        if (sl_string_is(member, "name")) {
            call.result = take_name(&call, &text);
        } else if (sl_string_is(member, "arguments") || sl_string_is(member, "parameters")) {
            call.result = take_arguments(&call, &text, &scratch);
            has_arguments = call.result == SL_JSON_OK;
        } else { /* it may be an argument that has strayed, and the call must not go without it */
            call.result = SL_JSON_BAD;
        }
    }
    bool named = call.name.size > 0;
    if (call.result == SL_JSON_CUT && named && has_arguments)
        call.result = SL_JSON_OK;
    else if (call.result == SL_JSON_OK && (!named || sl_json_skip_space(text).size > 0))
        call.result = SL_JSON_BAD;
    if (call.arguments.size == 0)
        sl_buffer_append_text(&call.arguments, call.result == SL_JSON_OK ? "{}" : "{");
    call.failed = call.name.failed || call.arguments.failed || key.failed || scratch.failed;
    sl_buffer_free(&scratch);
    sl_buffer_free(&key);
    return call;
}

void sl_json_call_free(sl_json_call *call) {
    sl_buffer_free(&call->name);
    sl_buffer_free(&call->arguments);
}
