#include "text/grammar/strings.h"

#include "base/sizes.h"
#include "text/grammar/pattern.h"
#include "text/slice.h"

static sl_pattern compiled(sl_compiler *c, sl_string source) {
    sl_pattern pattern = {0};
    if (!sl_schema_spend(&c->schema, source.size)) return pattern;
    const json_t *known = json_object_getn(c->patterns, source.data, source.size);
    if (known) return ((const sl_pattern *)c->compiled.data)[json_integer_value(known)];
    pattern = sl_pattern_compile(source, c->schema.budget);
    if (!sl_keep_automaton(c->grammar, pattern.automaton)) pattern.automaton = NULL;
    json_t *index = json_integer((json_int_t)(c->compiled.size / sizeof pattern));
    sl_buffer_append(&c->compiled, &pattern, sizeof pattern);
    c->schema.budget->out_of_memory |=
        json_object_setn_new_nocheck(c->patterns, source.data, source.size, index) != 0 ||
        c->compiled.failed;
    return pattern;
}

static void replace_automaton(sl_compiler *c, sl_text_rule *strings, sl_automaton *automaton) {
    strings->automaton = sl_keep_automaton(c->grammar, automaton);
    if (!automaton && sl_schema_spend(&c->schema, 0))
        sl_schema_exceed(&c->schema, SL_MAX_STATES, "states for a string's patterns and lengths");
}

static void keep_matching(sl_compiler *c, sl_text_rule *strings, const json_t *part,
                          sl_string source) {
    sl_pattern pattern = compiled(c, source);
    if (!pattern.automaton) {
        sl_schema_refuse(&c->schema, part, "pattern",
                         "is too large or malformed, or has what cannot be enforced, such as a "
                         "back-reference or a character beyond ASCII");
        return;
    }
    strings->shortest = SL_MAX(strings->shortest, pattern.shortest);
    strings->longest = SL_MIN(strings->longest, pattern.longest);
    if (!strings->automaton)
        strings->automaton = pattern.automaton;
    else
        replace_automaton(
            c, strings,
            sl_automaton_filter(strings->automaton, pattern.automaton, true, c->schema.budget));
}

sl_text_rule sl_strings_of(sl_compiler *c, const sl_conjunction *all) {
    sl_text_rule strings = {0};
    sl_bounds_of(all, SL_KEY_MIN_LENGTH, SL_KEY_MAX_LENGTH, &strings.shortest, &strings.longest);
    for (int i = 0; i < all->count; i++) {
        const json_t *part = all->parts[i], *pattern = sl_keyword_in(part, SL_KEY_PATTERN);
        const sl_format *format =
            sl_format_named(sl_string_of_json(sl_keyword_in(part, SL_KEY_FORMAT)));
        if (pattern) keep_matching(c, &strings, part, sl_string_of_json(pattern));
        if (!format) continue;
        keep_matching(c, &strings, part, sl_string_of(format->pattern));
        strings.longest = SL_MIN(strings.longest, format->longest);
    }
    return strings;
}

bool sl_strings_have(const sl_text_rule *strings, sl_string text) {
    int64_t length = (int64_t)sl_characters_begun(text);
    return length >= strings->shortest && length <= strings->longest &&
           (!strings->automaton ||
            (sl_is_known_text(text) && sl_automaton_accepts(strings->automaton, text)));
}

void sl_strings_remove(sl_compiler *c, sl_text_rule *strings, sl_string pattern) {
    const sl_automaton *unwanted = compiled(c, pattern).automaton;
    replace_automaton(
        c, strings,
        unwanted ? sl_automaton_filter(strings->automaton, unwanted, false, c->schema.budget)
                 : NULL);
}

sl_rule_id sl_strings_rule(sl_compiler *c, sl_text_rule strings, sl_text_style style) {
    strings.style = style;
    if (strings.shortest > strings.longest) return SL_NEVER;
    if (strings.automaton && strings.shortest > strings.automaton->states[SL_FIRST_STATE].distance)
        replace_automaton(
            c, &strings, sl_automaton_prune(strings.automaton, strings.shortest, c->schema.budget));
    int distance = strings.automaton ? strings.automaton->states[SL_FIRST_STATE].distance : 0;
    if (distance == SL_NO_WAY || distance > strings.longest) return SL_NEVER;
    sl_rule_id text = sl_add_rule(c->grammar, (sl_rule){SL_RULE_TEXT, .text = strings});
    return sl_literal(c->grammar, style == SL_TEXT_RAW || style == SL_TEXT_NAME ? "" : "\"", text);
}
