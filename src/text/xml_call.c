#include "text/xml_call.h"

#include "base/sizes.h"
#include "text/json_text.h"
#include "text/markers.h"
#include "text/slice.h"

enum { LONGEST_WORD = sizeof "false" - 1 };

static sl_buffer *arguments(sl_xml_call *call) {
    return sl_pieces_of(call->pieces, SL_PIECE_ARGUMENTS);
}

void sl_xml_call_start(sl_xml_call *call, sl_string name, const json_t *function) {
    json_decref(call->given);
    call->given = json_object();
    call->function = function;
    call->state = SL_XML_BETWEEN;
    sl_pieces_start_call(call->pieces, name);
    sl_buffer_append_text(arguments(call), "{");
}

void sl_xml_call_release(sl_xml_call *call) {
    json_decref(call->given);
    sl_tool_memo_release(&call->memo);
    sl_buffer_free(&call->value);
}

static unsigned kind_of(sl_string json) {
    switch (json.data[0]) {
    case '"':
        return SL_JSON_STRING;
    case '[':
        return SL_JSON_ARRAY;
    case '{':
        return SL_JSON_OBJECT;
    case 't':
    case 'f':
        return SL_JSON_BOOLEAN;
    case 'n':
        return SL_JSON_NULL;
    default:
        return SL_JSON_NUMBER;
    }
}

/* Where a string would do too, another type needs a spelling that a template could have given it.
 * So "none" and "1.10" stay strings. */
static bool converts(unsigned kinds, sl_string written, sl_string json) {
    static const char *const python_words[] = {"True", "False", "None"};
    if (!(kinds & SL_JSON_STRING)) return true;
    unsigned kind = kind_of(json);
    if (kind == SL_JSON_STRING || !(kinds & kind)) return false;
    for (size_t i = 0; i < SL_COUNT(python_words); i++)
        if (sl_string_is(written, python_words[i])) return true;
    return kind == SL_JSON_ARRAY || kind == SL_JSON_OBJECT || sl_strings_equal(written, json);
}

/* A value that is no JSON goes out as a string, for the tool to complain about. */
static void give_typed(sl_xml_call *call) {
    sl_string written = sl_string_of_buffer(&call->value);
    sl_buffer *out = arguments(call);
    size_t start = out->size;
    if (sl_json_respell(written, out) == SL_JSON_OK && !out->failed &&
        converts(call->kinds, written, sl_slice_from(sl_string_of_buffer(out), start)))
        return;
    sl_buffer_truncate(out, start);
    sl_json_quote(out, written);
}

static bool must_be_string(const sl_xml_call *call) {
    unsigned words = call->value.size > LONGEST_WORD ? SL_JSON_BOOLEAN | SL_JSON_NULL : 0;
    return (call->kinds & ~words) == SL_JSON_STRING;
}

static void add_to_value(sl_xml_call *call, sl_string text) {
    if (call->state == SL_XML_STRING) {
        sl_json_escape(arguments(call), text);
        return;
    }
    sl_append(&call->value, text);
    call->pieces->text.failed |= call->value.failed;
    if (!must_be_string(call)) return;
    call->state = SL_XML_STRING;
    sl_buffer_append_text(arguments(call), "\"");
    sl_json_escape(arguments(call), sl_string_of_buffer(&call->value));
}

static void start_value(sl_xml_call *call, sl_string key) {
    if (json_object_size(call->given) > 0) sl_buffer_append_text(arguments(call), ", ");
    sl_json_quote(arguments(call), key);
    sl_buffer_append_text(arguments(call), ": ");
    if (json_object_setn_new_nocheck(call->given, key.data, key.size, json_null()) != 0)
        call->pieces->text.failed = true;
    call->kinds = sl_tool_kinds(&call->memo, call->function, key);
    sl_buffer_truncate(&call->value, 0);
    call->state = SL_XML_VALUE_START;
}

static void end_value(sl_xml_call *call) {
    if (call->state == SL_XML_STRING)
        sl_buffer_append_text(arguments(call), "\"");
    else
        give_typed(call);
    call->state = SL_XML_BETWEEN;
}

static bool leaves_call(sl_lookahead *look, sl_string text) {
    return sl_look_end(look, text) || sl_look_marker(look, &text, SL_CALL_END) ||
           sl_look_marker(look, &text, SL_CALL_START) || sl_look_marker(look, &text, SL_THINK_END);
}

/* For a value whose closing tag is missing. */
static bool starts_new_parameter(sl_xml_call *call, sl_lookahead *look, sl_string text) {
    sl_string key;
    return sl_look_tag(look, &text, SL_PARAMETER_START, &key) &&
           sl_tool_declares(&call->memo, call->function, key) &&
           !json_object_getn(call->given, key.data, key.size);
}

static bool ends_value(sl_xml_call *call, sl_lookahead *look, sl_string text) {
    bool starts_line = sl_look_text(look, &text, "\n") || call->state == SL_XML_VALUE_START;
    if (sl_look_text(look, &text, SL_PARAMETER_END)) {
        text = sl_look_past_blanks(look, text);
        return sl_look_text(look, &text, SL_PARAMETER_START) ||
               sl_look_text(look, &text, SL_FUNCTION_END) || leaves_call(look, text);
    }
    if (sl_look_text(look, &text, SL_FUNCTION_END))
        return leaves_call(look, sl_look_past_blanks(look, text));
    if (starts_line && sl_look_marker(look, &text, SL_CALL_END))
        return leaves_call(look, sl_look_past_blanks(look, text));
    return sl_look_end(look, text) || (starts_line && starts_new_parameter(call, look, text));
}

static void read_value(sl_xml_call *call, sl_lookahead *look, sl_string *text) {
    bool ends = ends_value(call, look, *text);
    if (look->starved) return;
    if (ends) {
        end_value(call);
        return;
    }
    if (call->state == SL_XML_VALUE_START) call->state = SL_XML_VALUE;
    add_to_value(call, sl_take_plain(text));
}

/* Anything but the next parameter and the end of the call is passed over. */
static void read_between(sl_xml_call *call, sl_lookahead *look, sl_string *text) {
    sl_string rest = *text, key;
    bool opens = sl_look_tag(look, &rest, SL_PARAMETER_START, &key);
    if (opens) sl_look_text(look, &rest, "\n");
    bool ends = !opens && (sl_look_text(look, &rest, SL_FUNCTION_END) || leaves_call(look, rest));
    if (look->starved) return;
    if (opens) {
        start_value(call, key);
    } else if (ends) {
        sl_buffer_append_text(arguments(call), "}");
        sl_pieces_end_call(call->pieces);
        call->state = SL_XML_DONE;
    } else {
        sl_take_plain(&rest);
    }
    *text = rest;
}

bool sl_xml_call_read(sl_xml_call *call, sl_lookahead *look, sl_string *text) {
    while (!look->starved && call->state != SL_XML_DONE)
        (call->state == SL_XML_BETWEEN ? read_between : read_value)(call, look, text);
    return call->state == SL_XML_DONE;
}
