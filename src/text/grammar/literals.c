#include "text/grammar/literals.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "text/grammar/strings.h"
#include "text/json_text.h"
#include "text/slice.h"

enum { VALUE_COST = 32, MAX_LITERAL_DEPTH = SL_MAX_JSON_DEPTH - SL_MAX_STACK };

static bool is_in_range(const sl_conjunction *all, long double number) {
    for (int i = 0; i < all->count; i++) {
        const json_t *at_least = sl_keyword_in(all->parts[i], SL_KEY_MINIMUM);
        const json_t *above = sl_keyword_in(all->parts[i], SL_KEY_EXCLUSIVE_MINIMUM);
        const json_t *at_most = sl_keyword_in(all->parts[i], SL_KEY_MAXIMUM);
        const json_t *below = sl_keyword_in(all->parts[i], SL_KEY_EXCLUSIVE_MAXIMUM);
        if ((at_least && number < sl_number_of(at_least)) ||
            (above && number <= sl_number_of(above)) ||
            (at_most && number > sl_number_of(at_most)) || (below && number >= sl_number_of(below)))
            return false;
    }
    return true;
}

static bool nests_within(const json_t *value, int depth) {
    if (depth < 0) return false;
    const char *key;
    const json_t *member;
    json_object_foreach((json_t *)value, key, member) {
        if (!nests_within(member, depth - 1)) return false;
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!nests_within(json_array_get(value, i), depth - 1)) return false;
    return true;
}

void sl_collect_literals(sl_compiler *c, const sl_conjunction *all, unsigned types,
                         json_t *values) {
    const json_t *part = sl_listing_part(all), *value;
    sl_text_rule strings = sl_strings_of(c, all);
    for (size_t i = 0; (value = sl_listed_value(part, i)); i++) {
        unsigned type = sl_type_of(value);
        if (!sl_schema_spend(&c->schema,
                             (size_t)all->count * VALUE_COST + json_string_length(value)))
            return;
        if (!(type & types) || !sl_all_list(&c->schema, all, value, part) ||
            (json_is_string(value) && !sl_strings_have(&strings, sl_string_of_json(value))) ||
            (json_is_number(value) && !is_in_range(all, sl_number_of(value))))
            continue;
        if (type & all->concerned & (SL_JSON_ARRAY | SL_JSON_OBJECT))
            sl_schema_refuse(&c->schema, part, sl_keyword_in(part, SL_KEY_CONST) ? "const" : "enum",
                             "lists an array or object beside keywords for that type");
        c->schema.budget->out_of_memory |= json_array_append(values, (json_t *)value) != 0;
    }
}

/* False if it cannot be written in this form. */
static bool spell(sl_compiler *c, const json_t *value, sl_form form, const sl_automaton *raw,
                  sl_buffer *out) {
    if (form == SL_FORM_PARAMETER && json_is_string(value)) {
        sl_append(out, sl_string_of_json(value));
        if (raw && !sl_automaton_accepts(raw, sl_string_of_json(value))) return false;
    } else {
        if (!nests_within(value, MAX_LITERAL_DEPTH))
            sl_schema_exceed(&c->schema, MAX_LITERAL_DEPTH, "levels of nesting in a listed value");
        char *text = json_dumps(value, JSON_ENCODE_ANY);
        out->failed |= !text;
        if (text) sl_json_respell(sl_string_of(text), out);
        free(text);
    }
    return sl_schema_spend(&c->schema, out->size) &&
           (form == SL_FORM_JSON || !sl_spells_tag(sl_string_of_buffer(out)));
}

/* As Qwen3.5's template writes a parameter. */
static const char *python_word(const json_t *value) {
    return json_is_true(value)    ? "True"
           : json_is_false(value) ? "False"
           : json_is_null(value)  ? "None"
                                  : NULL;
}

sl_rule_id sl_literals_rule(sl_compiler *c, const json_t *values, sl_form form,
                            const sl_automaton *raw) {
    sl_grammar *g = c->grammar;
    const char *after = form == SL_FORM_PARAMETER ? "\n" : "";
    int32_t first = sl_word_count(g);
    sl_buffer text = {0};
    for (size_t i = 0; i < json_array_size(values) && sl_schema_spend(&c->schema, VALUE_COST);
         i++) {
        const json_t *value = json_array_get(values, i);
        sl_buffer_truncate(&text, 0);
        if (spell(c, value, form, raw, &text))
            sl_add_word(g, "", sl_string_of_buffer(&text), after, SL_NOTHING);
        if (form == SL_FORM_PARAMETER && python_word(value))
            sl_add_word(g, "", sl_string_of(python_word(value)), after, SL_NOTHING);
    }
    g->budget.out_of_memory |= text.failed;
    sl_buffer_free(&text);
    return sl_words_since(g, first);
}

typedef struct {
    sl_compiler *c;
    const json_t *string;
    bool allowed;
} question;

static void ask_alternative(void *context, const sl_conjunction *all) {
    question *q = context;
    if (!sl_schema_spend(&q->c->schema, json_string_length(q->string))) return;
    sl_text_rule strings = sl_strings_of(q->c, all);
    q->allowed |= all->types & SL_JSON_STRING && sl_all_list(&q->c->schema, all, q->string, NULL) &&
                  sl_strings_have(&strings, sl_string_of_json(q->string));
}

bool sl_allows_string(sl_compiler *c, const sl_conjunction *all, sl_string text) {
    if (all->count == 0) return all->types & SL_JSON_STRING;
    json_t *string = json_stringn_nocheck(text.data, text.size);
    c->schema.budget->out_of_memory |= !string;
    question q = {c, string, false};
    sl_each_alternative(&c->schema, all, ask_alternative, &q);
    json_decref(string);
    return q.allowed;
}
