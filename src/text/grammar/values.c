#include "base/sizes.h"
#include "text/grammar/literals.h"
#include "text/grammar/machine.h"
#include "text/grammar/strings.h"
#include "text/slice.h"

enum {
    MAX_ALTERNATIVES = SL_MAX_THREADS / 4, /* an object begins with up to four threads */
    MAX_NESTING = 64,
    SPARE_STACK = 4, /* for the innermost value, and as much again for the call around it all */
    BOUND_COST = 256,
    NUMBERS = SL_JSON_NUMBER | SL_JSON_FRACTION
};

_Static_assert(MAX_NESTING + 2 * SPARE_STACK <= SL_MAX_STACK, "the stack holds the deepest value");

typedef struct {
    sl_compiler *c;
    sl_form form;
    unsigned types;
    unsigned read_as; /* for a parameter: what the reply parser may make of it */
    unsigned free;    /* and the types of which every value is valid */
    sl_text_rule raw; /* the strings that the parser will not turn into an invalid value */
    json_t *literals;
    int alternatives, patterns;
    sl_rule_id texts, others; /* only the former end with a parameter's line feed */
} value;

/* A raw string that looks like a value of another kind is read as that. */
static void remove_lookalikes(value *v, sl_text_rule *strings) {
    static const struct {
        unsigned kind;
        const char *pattern;
    } looks[] = {{SL_JSON_NUMBER, "^-?\\d+(\\.\\d+)?([eE][-+]?\\d+)?$"},
                 {SL_JSON_BOOLEAN, "^([tT]rue|[fF]alse)$"},
                 {SL_JSON_NULL, "^(null|None)$"},
                 {SL_JSON_ARRAY, "^[\\t\\n\\r \\[]"},
                 {SL_JSON_OBJECT, "^[\\t\\n\\r {]"}};
    for (size_t i = 0; i < SL_COUNT(looks); i++)
        if (looks[i].kind & v->read_as & ~v->free)
            sl_strings_remove(v->c, strings, sl_string_of(looks[i].pattern));
}

static sl_rule_id string_rule(value *v, const sl_conjunction *all) {
    sl_text_rule strings = sl_strings_of(v->c, all);
    if (strings.automaton && ++v->patterns > SL_MAX_PATTERNS)
        sl_schema_exceed(&v->c->schema, SL_MAX_PATTERNS,
                         "alternatives with a pattern for one value");
    /* Or the pattern might insist on a tag. */
    if (strings.automaton && v->form != SL_FORM_JSON &&
        sl_automaton_takes(strings.automaton, '<', v->c->schema.budget))
        sl_strings_remove(v->c, &strings, sl_string_of("<"));
    remove_lookalikes(v, &strings);
    return sl_strings_rule(v->c, strings, sl_string_style(v->form));
}

static sl_rule_id number_rule(const value *v, const sl_conjunction *all) {
    /* Where a string would do, the parser takes 1.10 for one. */
    bool may_stay_text = v->read_as & SL_JSON_STRING & ~v->free;
    sl_number_rule rule = sl_number_rule_of(!(all->types & SL_JSON_FRACTION) ? SL_NUMBER_INTEGER
                                            : may_stay_text                  ? SL_NUMBER_PYTHON
                                                                             : SL_NUMBER_DECIMAL);
    for (int i = 0; i < all->count; i++) {
        for (sl_keyword key = SL_KEY_MINIMUM; key <= SL_KEY_EXCLUSIVE_MAXIMUM; key++) {
            const json_t *bound = sl_keyword_in(all->parts[i], key);
            bool exclusive = key == SL_KEY_EXCLUSIVE_MINIMUM || key == SL_KEY_EXCLUSIVE_MAXIMUM;
            if (bound && sl_schema_spend(&v->c->schema, BOUND_COST))
                sl_number_limit(&rule, bound, key >= SL_KEY_MAXIMUM, exclusive);
        }
    }
    if (rule.lowest > rule.highest) return SL_NEVER;
    return sl_add_rule(v->c->grammar, (sl_rule){SL_RULE_NUMBER, .number = rule});
}

static void add_literal(value *v, json_t *literal) {
    v->c->schema.budget->out_of_memory |= json_array_append(v->literals, literal) != 0;
}

static void add_rule(value *v, sl_rule_id *choice, sl_rule_id rule) {
    *choice = sl_either(v->c->grammar, *choice, rule);
}

static void add_alternative(void *context, const sl_conjunction *all) {
    value *v = context;
    unsigned types = all->types & v->types;
    if (sl_listing_part(all)) {
        if (v->form != SL_FORM_PARAMETERS) sl_collect_literals(v->c, all, types, v->literals);
        return;
    }
    if (++v->alternatives > MAX_ALTERNATIVES)
        sl_schema_exceed(&v->c->schema, MAX_ALTERNATIVES, "alternatives for one value");
    sl_form inner = v->form == SL_FORM_PARAMETER ? SL_FORM_JSON_IN_XML : v->form;
    if (types & SL_JSON_NULL) add_literal(v, json_null());
    if (types & SL_JSON_BOOLEAN) add_literal(v, json_true());
    if (types & SL_JSON_BOOLEAN) add_literal(v, json_false());
    if (types & SL_JSON_STRING) add_rule(v, &v->texts, string_rule(v, all));
    if (types & SL_JSON_NUMBER) add_rule(v, &v->others, number_rule(v, all));
    if (types & SL_JSON_ARRAY) add_rule(v, &v->others, sl_array_rule(v->c, all, inner));
    if (types & SL_JSON_OBJECT) add_rule(v, &v->others, sl_object_rule(v->c, all, inner));
}

static sl_rule_id build(value v, const sl_conjunction *all) {
    sl_grammar *g = v.c->grammar;
    v.literals = json_array();
    if (v.types & SL_JSON_STRING) remove_lookalikes(&v, &v.raw);
    sl_each_alternative(&v.c->schema, all, add_alternative, &v);
    if (v.form == SL_FORM_PARAMETER)
        v.others = sl_sequence(g, v.others, sl_literal(g, "\n", SL_NOTHING));
    sl_rule_id literals = sl_literals_rule(v.c, v.literals, v.form, v.raw.automaton);
    json_decref(v.literals);
    return sl_either(g, literals, sl_either(g, v.texts, v.others));
}

static void note_free_types(void *context, const sl_conjunction *all) {
    unsigned types = sl_listing_part(all) ? 0 : all->types & ~all->concerned;
    *(unsigned *)context |= types & SL_JSON_FRACTION ? types : types & ~(unsigned)NUMBERS;
}

sl_rule_id sl_parameter_value(sl_compiler *c, const sl_conjunction *all, unsigned kinds) {
    value v = {c, SL_FORM_PARAMETER, kinds & SL_JSON_NUMBER ? kinds | NUMBERS : kinds,
               .read_as = kinds};
    sl_each_alternative(&c->schema, all, note_free_types, &v.free);
    /* Raw text already spells every value of the other free types. */
    if (kinds & v.free & SL_JSON_STRING) v.types &= ~v.free | SL_JSON_STRING;
    return build(v, all);
}

sl_rule_id sl_key_value(sl_compiler *c, const sl_conjunction *all, sl_form form) {
    return build((value){c, form, .types = SL_JSON_STRING}, all);
}

typedef struct {
    sl_rule_id rule;
    sl_form form;
    sl_conjunction all;
} waiting_value;

sl_rule_id sl_inner_value(sl_compiler *c, const sl_conjunction *all, sl_form form) {
    if (!all->types || !sl_schema_spend(&c->schema, (size_t)all->count + 1)) return SL_NEVER;
    /* The form is the same throughout a schema, and the rest follows from these. */
    uintptr_t key[SL_MAX_PARTS + 1] = {all->types};
    for (int i = 0; i < all->count; i++) key[i + 1] = (uintptr_t)all->parts[i];
    size_t size = (size_t)(all->count + 1) * sizeof *key;
    const json_t *known = json_object_getn(c->values, (const char *)key, size);
    if (known) return (sl_rule_id)json_integer_value(known);

    waiting_value next = {sl_add_rule(c->grammar, (sl_rule){.kind = SL_RULE_EITHER}), form, *all};
    sl_buffer_append(&c->waiting, &next, sizeof next);
    c->schema.budget->out_of_memory |=
        json_object_setn_new_nocheck(c->values, (const char *)key, size, json_integer(next.rule)) ||
        c->waiting.failed;
    return sl_schema_spend(&c->schema, sizeof next) ? next.rule : SL_NEVER;
}

static sl_rule_id build_all(sl_compiler *c, sl_form form, unsigned types) {
    sl_rule_id first = sl_rule_count(c->grammar);
    sl_conjunction all = sl_anything();
    sl_conjoin(&c->schema, &all, c->schema.root);
    sl_rule_id root = build((value){c, form, .types = types}, &all);
    for (size_t i = 0; i < c->waiting.size / sizeof(waiting_value); i++) {
        if (!sl_schema_spend(&c->schema, 0)) return SL_NEVER;
        waiting_value next = ((const waiting_value *)c->waiting.data)[i];
        sl_rule_id built = build((value){c, next.form, .types = SL_ALL_TYPES}, &next.all);
        sl_rule_at(c->grammar, next.rule)->first = built;
    }
    sl_find_needs(c->grammar, first);
    return root;
}

sluice_status sl_compile_schema(sl_grammar *g, sl_schema schema, const json_t *function,
                                sl_form form, unsigned types, sl_rule_id *rule) {
    sl_compiler c = {g, schema, function, json_object(), .patterns = json_object()};
    *rule = build_all(&c, form, types);
    sl_buffer_free(&c.compiled);
    sl_buffer_free(&c.waiting);
    json_decref(c.patterns);
    json_decref(c.values);
    sl_tool_memo_release(&c.memo);
    if (g->budget.out_of_memory) return sl_out_of_memory(schema.error);
    SL_TRY(c.schema.status);
    if (!sl_budget_holds(&g->budget))
        return sl_fail(schema.error, SLUICE_ERR_ARGUMENT, "%s is too large to enforce",
                       schema.subject);
    if (sl_rule_at(g, *rule)->need <= MAX_NESTING + SPARE_STACK) return SLUICE_OK;
    return sl_fail(
        schema.error, SLUICE_ERR_ARGUMENT,
        "%s is satisfied by no %s, or only by those that are never written, such as with "
        "a number of 20 digits or more than %d levels of nesting",
        schema.subject, types == SL_JSON_OBJECT ? "object" : "value", MAX_NESTING);
}
