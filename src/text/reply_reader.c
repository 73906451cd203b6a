#include "text/reply_reader.h"

#include "text/json_call.h"
#include "text/markers.h"
#include "text/slice.h"
#include "text/tools.h"

sl_reply_reader sl_reply_reader_make(sl_opening opening, const json_t *tools, char mark,
                                     sl_pieces *pieces) {
    bool may_think = opening == SL_OPENING_UNDECIDED || opening == SL_OPENING_REASONING;
    bool may_call = opening != SL_OPENING_RAW && json_array_size(tools) > 0;
    return (sl_reply_reader){.pieces = pieces,
                             .tools = may_call ? tools : NULL,
                             .mark = mark,
                             .state = may_think ? SL_READ_OPENING : SL_READ_PROSE,
                             .reasoning = opening == SL_OPENING_REASONING,
                             .xml.pieces = pieces};
}

void sl_reply_reader_release(sl_reply_reader *reader) {
    sl_xml_call_release(&reader->xml);
    sl_buffer_free(&reader->blanks);
}

static void give_prose(sl_reply_reader *r, sl_string text) {
    while (r->skips_lines && sl_take(&text, "\n")) continue;
    r->skips_lines &= text.size == 0;
    sl_string words = r->reasoning || r->tools ? sl_without_last_blanks(text) : text;
    if (words.size > 0) {
        sl_buffer *out = sl_pieces_of(r->pieces, r->reasoning ? SL_PIECE_REASONING : SL_PIECE_TEXT);
        sl_append(out, sl_string_of_buffer(&r->blanks));
        sl_append(out, words);
        sl_buffer_truncate(&r->blanks, 0);
        r->has_prose = r->after_prose = true;
    }
    sl_append(&r->blanks, sl_slice_from(text, words.size));
    r->pieces->text.failed |= r->blanks.failed;
}

static void start_part(sl_reply_reader *r, bool reasoning) {
    sl_buffer_truncate(&r->blanks, 0);
    r->reasoning = reasoning;
    r->has_prose = r->after_prose = false;
    r->skips_lines = true;
}

/* A model may repeat the <think> that ends its prompt. */
static void read_opening(sl_reply_reader *r, sl_lookahead *look, sl_string *text) {
    sl_string rest = sl_look_past_blanks(look, *text);
    bool thinks = sl_look_marker(look, &rest, SL_THINK_START);
    if (look->starved) return;
    if (thinks) {
        start_part(r, true);
        *text = rest;
    }
    r->state = SL_READ_PROSE;
}

static bool look_function(sl_lookahead *look, sl_string *text, sl_string *name) {
    return sl_look_tag(look, text, SL_FUNCTION_START, name) && sl_is_tool_name(*name);
}

static void start_xml_call(sl_reply_reader *r, sl_string name) {
    sl_xml_call_start(&r->xml, name, sl_tool_named(r->tools, name));
    r->state = SL_READ_XML_CALL;
}

/* What follows <tool_call> and its white space, in a text that begins with them. */
static sl_string body_of(sl_string call) {
    return sl_json_skip_space(sl_slice_from(call, strlen(SL_CALL_START)));
}

/* Reasoning often speaks of calls, so there only a declared tool with a proper start is held. */
static bool may_be_meant(const sl_reply_reader *r, sl_lookahead *look, sl_string name,
                         sl_string rest) {
    if (!sl_tool_named(r->tools, name)) return false;
    rest = sl_look_past_blanks(look, rest);
    return sl_look_text(look, &rest, SL_PARAMETER_START) ||
           sl_look_text(look, &rest, SL_FUNCTION_END);
}

/* `text` begins with <tool_call>, and `rest` follows it. */
static void read_call_start(sl_reply_reader *r, sl_lookahead *look, sl_string *text,
                            sl_string rest) {
    look->ended &= !r->cut_short || r->reasoning;
    rest = sl_look_past_blanks(look, rest);
    sl_string name;
    bool is_json = sl_look_text(look, &rest, "{");
    bool is_xml = !is_json && look_function(look, &rest, &name) &&
                  (!r->reasoning || may_be_meant(r, look, name, rest));
    if (look->starved) return;
    if (is_xml && !r->reasoning) {
        start_xml_call(r, name);
        *text = rest;
    } else if (is_xml || is_json) {
        r->state = SL_READ_HELD_CALL;
        r->held = text->size - rest.size;
    } else {
        give_prose(r, sl_take_plain(text));
    }
}

/* Without its marker a call counts only where no text has come before, so none can be quoted. */
static bool look_bare_call(const sl_reply_reader *r, sl_lookahead *look, sl_string *text,
                           sl_string *name) {
    return r->tools && !r->reasoning && !r->after_prose && look_function(look, text, name) &&
           sl_tool_named(r->tools, *name);
}

static void read_prose(sl_reply_reader *r, sl_lookahead *look, sl_string *text) {
    sl_string rest = *text, name;
    if (text->size == 0) {
        look->starved = true;
    } else if (r->reasoning && sl_look_marker(look, &rest, SL_THINK_END)) {
        start_part(r, false);
        *text = rest;
    } else if (r->tools && sl_look_marker(look, &rest, SL_CALL_START)) {
        read_call_start(r, look, text, rest);
    } else if (look_bare_call(r, look, &rest, &name)) {
        start_xml_call(r, name);
        *text = rest;
    } else if (!look->starved) {
        give_prose(r, sl_take_plain(text));
    }
}

/* False if the text is no call. The start of one that was cut short is no prose either. */
static bool take_json_call(sl_reply_reader *r, sl_string body, bool cut_short) {
    sl_json_call call = sl_json_call_read(body);
    sl_string name = sl_string_of_buffer(&call.name);
    bool whole = call.result == SL_JSON_OK;
    bool is_call = r->reasoning ? whole && sl_tool_named(r->tools, name)
                                : whole || (cut_short && call.result == SL_JSON_CUT);
    r->pieces->text.failed |= call.failed;
    if (is_call && name.size > 0) {
        sl_pieces_start_call(r->pieces, name);
        sl_append(sl_pieces_of(r->pieces, SL_PIECE_ARGUMENTS),
                  sl_string_of_buffer(&call.arguments));
        if (whole) sl_pieces_end_call(r->pieces);
    }
    sl_json_call_free(&call);
    return is_call;
}

static bool is_whole_xml_call(sl_lookahead *look, sl_string body, sl_string after) {
    body = sl_without_last_blanks(body);
    return sl_ends_with(body, sl_string_of(SL_FUNCTION_END)) ||
           (sl_ends_with(body, sl_string_of(SL_PARAMETER_END)) &&
            sl_look_marker(look, &after, SL_CALL_END));
}

static void decide_held_call(sl_reply_reader *r, sl_lookahead *look, sl_string *text) {
    sl_string after = *text, held = sl_take_bytes(&after, r->held), body = body_of(held), name;
    bool is_json = body.data[0] == '{';
    if (is_json && take_json_call(r, body, r->cut_short && after.size == 0)) {
        r->state = SL_READ_CALL_END;
        *text = after;
    } else if (!is_json && is_whole_xml_call(look, body, after)) {
        *text = body_of(*text);
        look_function(look, text, &name);
        start_xml_call(r, name);
    } else {
        r->state = SL_READ_PROSE;
        give_prose(r, held);
        *text = after;
    }
}

/* A marker in the middle of a line may be part of a string. */
static bool ends_held_call(const sl_reply_reader *r, sl_lookahead *look, sl_string text) {
    sl_string rest = sl_slice_from(text, r->held);
    char before = text.data[r->held - 1];
    if (sl_look_end(look, rest) || (r->reasoning && sl_look_marker(look, &rest, SL_THINK_END)))
        return true;
    return (before == '\n' || before == '}' || before == '>') &&
           (sl_look_marker(look, &rest, SL_CALL_END) || sl_look_marker(look, &rest, SL_CALL_START));
}

static void read_held_call(sl_reply_reader *r, sl_lookahead *look, sl_string *text) {
    bool ends = ends_held_call(r, look, *text);
    if (look->starved) return;
    sl_string rest = sl_slice_from(*text, r->held);
    if (ends)
        decide_held_call(r, look, text);
    else
        r->held += sl_take_plain(&rest).size;
}

/* A call that was cut short is left open, so that no client takes it for complete. */
static void read_xml_call(sl_reply_reader *r, sl_lookahead *look, sl_string *text) {
    look->ended &= !r->cut_short;
    if (sl_xml_call_read(&r->xml, look, text)) r->state = SL_READ_CALL_END;
}

static void read_call_end(sl_reply_reader *r, sl_lookahead *look, sl_string *text) {
    sl_string rest = sl_look_past_blanks(look, *text);
    size_t framing = sl_look_marker(look, &rest, SL_CALL_END) ? text->size - rest.size : 0;
    if (look->starved) return;
    sl_take_bytes(text, framing);
    sl_buffer_truncate(&r->blanks, 0);
    r->after_prose = false;
    r->skips_lines = !r->has_prose;
    r->state = SL_READ_PROSE;
}

static sl_string read_text(sl_reply_reader *r, sl_string text, bool ended) {
    static void (*const steps[])(sl_reply_reader *, sl_lookahead *,
                                 sl_string *) = {[SL_READ_OPENING] = read_opening,
                                                 [SL_READ_PROSE] = read_prose,
                                                 [SL_READ_HELD_CALL] = read_held_call,
                                                 [SL_READ_XML_CALL] = read_xml_call,
                                                 [SL_READ_CALL_END] = read_call_end};
    for (;;) {
        sl_lookahead look = {r->mark, .ended = ended};
        steps[r->state](r, &look, &text);
        if (look.starved) return text;
    }
}

sl_string sl_reply_reader_read(sl_reply_reader *reader, sl_string text) {
    return read_text(reader, text, false);
}

void sl_reply_reader_finish(sl_reply_reader *reader, sl_string text, bool cut_short) {
    reader->cut_short = cut_short;
    bool all_read = read_text(reader, text, true).size == 0;
    if (all_read && !reader->reasoning && reader->pieces->calls == 0)
        sl_append(sl_pieces_of(reader->pieces, SL_PIECE_TEXT),
                  sl_string_of_buffer(&reader->blanks));
}
