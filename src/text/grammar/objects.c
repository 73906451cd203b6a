/* Declared properties come in the schema's order, and any others after them. */
#include <stdio.h>

#include "base/sizes.h"
#include "text/grammar/pattern.h"
#include "text/grammar/strings.h"
#include "text/json_text.h"
#include "text/markers.h"
#include "text/slice.h"
#include "text/unicode.h"

enum {
    MAX_PROPERTIES = 1024,
    MAX_EXCLUDED_BYTES = 4000, /* a pattern has about as many nodes */
    VISIT_COST = 64,
    MAX_NAME_CHARACTERS = SL_MAX_NAME_BYTES / SL_UTF8_MAX_BYTES
};

typedef struct {
    sl_string name;
    bool required;
    sl_rule_id value;
} property;

typedef struct {
    sl_compiler *c;
    const sl_conjunction *all;
    sl_form form;
    bool is_xml;
    sl_conjunction names; /* propertyNames */
    json_t *index;        /* into `properties`, by name */
    int count;
    property properties[MAX_PROPERTIES];
} object;

static void declare(object *o, sl_string name, bool required) {
    if (!sl_schema_spend(&o->c->schema, sizeof(property) + name.size)) return;
    const json_t *known = json_object_getn(o->index, name.data, name.size);
    if (known) {
        o->properties[json_integer_value(known)].required |= required;
    } else if (o->count == MAX_PROPERTIES) {
        sl_schema_exceed(&o->c->schema, MAX_PROPERTIES, "properties in one object");
    } else {
        o->c->schema.budget->out_of_memory |=
            json_object_setn_new_nocheck(o->index, name.data, name.size, json_integer(o->count));
        o->properties[o->count++] = (property){name, required, SL_NEVER};
    }
}

static void declare_all(object *o) {
    for (int i = 0; i < o->all->count; i++) {
        const json_t *part = o->all->parts[i];
        json_t *declared = (json_t *)sl_keyword_in(part, SL_KEY_PROPERTIES);
        for (void *at = json_object_iter(declared); at; at = json_object_iter_next(declared, at))
            declare(o, (sl_string){json_object_iter_key(at), json_object_iter_key_len(at)}, false);
        sl_conjoin(&o->c->schema, &o->names, sl_keyword_in(part, SL_KEY_PROPERTY_NAMES));
    }
    for (int i = 0; i < o->all->count; i++) {
        const json_t *part = o->all->parts[i], *names = sl_keyword_in(part, SL_KEY_REQUIRED);
        for (size_t n = 0; n < json_array_size(names) && sl_schema_spend(&o->c->schema, 1); n++) {
            const json_t *name = json_array_get(names, n);
            if (json_is_string(name))
                declare(o, sl_string_of_json(name), true);
            else
                sl_schema_refuse(&o->c->schema, part, "required", "has an item that is not a name");
        }
    }
}

static bool can_spell(const object *o, sl_string name) {
    if (o->form == SL_FORM_JSON) return true;
    if (!o->is_xml) return !sl_spells_tag(name);
    return name.size <= SL_MAX_NAME_BYTES && !sl_contains(name, "<") && !sl_contains(name, ">") &&
           !sl_contains(name, "\n");
}

/* A parameter's comes with its closing tag. */
static sl_rule_id value_of(object *o, sl_string name) {
    sl_grammar *g = o->c->grammar;
    sl_conjunction value = sl_property_of(&o->c->schema, o->all, name);
    if (!o->is_xml) return sl_inner_value(o->c, &value, o->form);
    if (!sl_schema_spend(&o->c->schema, 0)) return SL_NEVER;
    /* No tool can declare this name, which is not UTF-8. */
    unsigned kinds =
        sl_tool_kinds(&o->c->memo, o->c->function, name.data ? name : sl_string_of("\xFF"));
    if (!sl_schema_spend(&o->c->schema, (size_t)o->c->memo.visits * VISIT_COST)) return SL_NEVER;
    return sl_sequence(g, sl_parameter_value(o->c, &value, kinds),
                       sl_literal(g, SL_PARAMETER_END "\n", SL_NOTHING));
}

/* Characters beyond ASCII all match each other, which rules out a few more names than it must. */
static void append_name_pattern(sl_buffer *pattern, sl_string name) {
    for (size_t i = 0; i < name.size; i++) {
        char escape[sizeof "\\xFF"];
        (void)snprintf(escape, sizeof escape, "\\x%02X", (uint8_t)name.data[i]);
        if ((uint8_t)name.data[i] < SL_BEYOND_ASCII)
            sl_buffer_append_text(pattern, escape);
        else if (sl_characters_begun(sl_slice(name, i, i + 1)))
            sl_buffer_append_text(pattern, "[^\\x00-\\x7F]");
    }
}

/* NULL if the declared names are too many to keep out. */
static const sl_automaton *all_but_declared(const object *o) {
    sl_grammar *g = o->c->grammar;
    size_t size = 0;
    for (int i = 0; i < o->count; i++) size += o->properties[i].name.size + 1;
    if (size > MAX_EXCLUDED_BYTES || !sl_budget_holds(&g->for_names)) return NULL;
    sl_buffer pattern = {0};
    for (int i = 0; i < o->count; i++) {
        sl_buffer_append_text(&pattern, i == 0 ? "^(?!(" : "|");
        append_name_pattern(&pattern, o->properties[i].name);
    }
    sl_buffer_append_text(&pattern, ")$)");
    sl_automaton *others =
        sl_pattern_compile(sl_string_of_buffer(&pattern), &g->for_names).automaton;
    g->budget.out_of_memory |= pattern.failed || g->for_names.out_of_memory;
    sl_buffer_free(&pattern);
    return sl_keep_automaton(g, others);
}

static sl_rule_id undeclared_name(object *o) {
    sl_text_rule names = {.longest = o->is_xml ? MAX_NAME_CHARACTERS : SL_UNBOUNDED};
    if (o->count > 0) {
        names.automaton = all_but_declared(o);
        if (!names.automaton) return SL_NEVER;
    }
    return sl_strings_rule(o->c, names, o->is_xml ? SL_TEXT_NAME : sl_string_style(o->form));
}

/* A schema that declares properties and is silent on others hardly wants any. In a call with
 * several alternatives, the parser might read one by another alternative's types. */
static bool wants_others(const object *o) {
    bool declares = sl_part_with(o->all, SL_KEY_PROPERTIES);
    return (!declares || sl_part_with(o->all, SL_KEY_ADDITIONAL_PROPERTIES)) &&
           !(o->is_xml && o->all->chosen);
}

static sl_rule_id other_property(object *o) {
    sl_grammar *g = o->c->grammar;
    sl_rule_id value = wants_others(o) ? value_of(o, (sl_string){0}) : SL_NEVER;
    bool any_name = o->names.count == 0 && o->names.types & SL_JSON_STRING;
    if (value == SL_NEVER || (!any_name && (o->is_xml || o->count > 0))) return SL_NEVER;
    sl_rule_id name = any_name ? undeclared_name(o) : sl_key_value(o->c, &o->names, o->form);
    if (!o->is_xml) return sl_sequence(g, name, sl_literal(g, ":", sl_gap(g, value)));
    return sl_literal(g, SL_PARAMETER_START, sl_sequence(g, name, sl_literal(g, "\n", value)));
}

static sl_range add_keys(object *o) {
    sl_grammar *g = o->c->grammar;
    int32_t first = sl_word_count(g);
    sl_buffer key = {0};
    for (const property *p = o->properties; p < o->properties + o->count; p++) {
        sl_buffer_truncate(&key, 0);
        sl_json_escape(&key, p->name);
        if (o->is_xml)
            sl_add_word(g, SL_PARAMETER_START, p->name, ">\n", SL_NEVER);
        else
            sl_add_word(g, "\"", sl_string_of_buffer(&key), "\":", SL_NEVER);
    }
    g->budget.out_of_memory |= key.failed;
    sl_buffer_free(&key);
    return (sl_range){first, sl_word_count(g)};
}

static sl_rule_id gap(const object *o, sl_rule_id then) {
    return o->is_xml ? then : sl_gap(o->c->grammar, then);
}

static sl_rule_id comma(const object *o, sl_rule_id then) {
    return sl_literal(o->c->grammar, o->is_xml ? "" : ",", gap(o, then));
}

/* Goes from the last property to the first. After each may come any key up to the next that is
 * required, and the end if there is none. */
static sl_rule_id build(object *o) {
    sl_grammar *g = o->c->grammar;
    for (property *p = o->properties; p < o->properties + o->count; p++)
        if (can_spell(o, p->name) && sl_allows_string(o->c, &o->names, p->name))
            p->value = value_of(o, p->name);
    sl_rule_id other = other_property(o);
    sl_rule_id closing = sl_literal(g, o->is_xml ? SL_FUNCTION_END "\n" : "}", SL_NOTHING);
    sl_rule_id ending = sl_repeat(g, comma(o, other), 0, SL_UNBOUNDED, gap(o, closing));
    sl_rule_id undeclared = sl_either(g, sl_sequence(g, other, ending), closing), keys = SL_NEVER;
    sl_range list = add_keys(o), ranks = list;
    if (!sl_budget_holds(&g->budget)) return SL_NEVER;
    for (int i = o->count - 1; i >= 0; i--) {
        sl_rule_id after = sl_either(g, comma(o, keys), ending);
        ranks.first = list.first + i;
        sl_word_at(g, ranks.first)->then = gap(o, sl_sequence(g, o->properties[i].value, after));
        if (o->properties[i].required) {
            ranks.end = ranks.first + 1;
            ending = undeclared = SL_NEVER;
        }
        keys = sl_some_words(g, list, ranks);
    }
    sl_sort_words(g, list);
    return sl_literal(g, o->is_xml ? "" : "{", gap(o, sl_either(g, keys, undeclared)));
}

sl_rule_id sl_object_rule(sl_compiler *c, const sl_conjunction *all, sl_form form) {
    object o = {c, all, form, form == SL_FORM_PARAMETERS, sl_anything(), .index = json_object()};
    declare_all(&o);
    sl_rule_id rule = build(&o);
    json_decref(o.index);
    return rule;
}
