#include "text/grammar/reply.h"

#include <stdio.h>

#include "base/sizes.h"
#include "text/grammar/compiler.h"
#include "text/markers.h"
#include "text/slice.h"

enum { SUBJECT_BYTES = 128 };

typedef struct {
    const sl_lexicon *lexicon;
    const sl_demands *demands;
    sl_grammar *grammar;
    sluice_error *error;
    /* Strict schemas have a budget of their own, which the others cannot use up. */
    int64_t left_for_strict, left_for_lax;
    sl_rule_id any_arguments;
} compilation;

static const json_t *tools_of(const sl_demands *demands) {
    bool has_tools = demands->opening != SL_OPENING_RAW && json_array_size(demands->tools) > 0;
    return has_tools ? demands->tools : NULL;
}

static const json_t *function_at(const json_t *tools, size_t index) {
    return json_object_get(json_array_get(tools, index), "function");
}

static bool is_strict(const json_t *function) {
    return json_is_true(json_object_get(function, "strict"));
}

static bool must_call(const sl_demands *demands) {
    return demands->call_required || demands->call_name.size > 0;
}

bool sl_demands_anything(const sl_demands *demands) {
    const json_t *tools = tools_of(demands);
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (is_strict(function_at(tools, i))) return true;
    return demands->json || must_call(demands);
}

static sluice_status check(const sl_lexicon *l, const sl_demands *d, sluice_error *error) {
    if (must_call(d) && !tools_of(d))
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "a call is required, but there are no tools");
    SL_TRY(sl_tools_check(tools_of(d), error));
    if (d->call_name.size > 0 && !sl_tool_named(d->tools, d->call_name))
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "a call of '%.*s' is required, but no tool has "
                       "that name",
                       SL_QUOTED(d->call_name));
    bool has_markers =
        SL_MIN(l->think_start, l->think_end) >= 0 && SL_MIN(l->call_start, l->call_end) >= 0;
    bool needs_markers = tools_of(d) || d->opening == SL_OPENING_REASONING;
    if (l->spells_everything && l->ends.count > 0 && (has_markers || !needs_markers))
        return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                   "this model's replies cannot be constrained: its tokenizer lacks a byte, an end "
                   "token, or a marker for thinking or for calls");
}

/* A schema that is not strict and cannot be compiled gives SL_NEVER. */
static sluice_status compile(compilation *c, sl_schema schema, const json_t *function, sl_form form,
                             unsigned types, sl_rule_id *rule) {
    sl_budget *budget = schema.budget = &c->grammar->budget;
    int64_t *left = schema.strict ? &c->left_for_strict : &c->left_for_lax;
    schema.error = schema.strict ? c->error : NULL;
    budget->left = *left;
    sluice_status status = sl_compile_schema(c->grammar, schema, function, form, types, rule);
    *left = budget->left;
    budget->left = SL_FULL_BUDGET;
    if (status == SLUICE_ERR_MEMORY) return sl_out_of_memory(c->error);
    if (status != SLUICE_OK) *rule = SL_NEVER;
    return schema.strict ? status : SLUICE_OK;
}

static sluice_status compile_any(compilation *c, sl_form form, unsigned types, sl_rule_id *rule) {
    sl_schema schema = {.subject = "any value", .budget = &c->grammar->budget, .error = c->error};
    return sl_compile_schema(c->grammar, schema, NULL, form, types, rule);
}

static sluice_status compile_json(compilation *c, sl_rule_id *rule) {
    sl_schema schema = {c->demands->schema, c->demands->strict, .subject = "the schema"};
    *rule = SL_NEVER;
    if (schema.root) SL_TRY(compile(c, schema, NULL, SL_FORM_JSON, SL_ALL_TYPES, rule));
    if (*rule != SL_NEVER) return SLUICE_OK;
    return compile_any(c, SL_FORM_JSON, schema.root ? SL_ALL_TYPES : SL_JSON_OBJECT, rule);
}

static sl_form form_of_arguments(const compilation *c) {
    return c->demands->template == SL_TEMPLATE_QWEN3 ? SL_FORM_JSON : SL_FORM_PARAMETERS;
}

/* An ordinary tool that the model picks of its own accord keeps its freedom, such as that of giving
 * its parameters in any order. */
static sluice_status compile_arguments(compilation *c, const json_t *function, sl_string name,
                                       sl_rule_id *rule) {
    *rule = c->any_arguments;
    if (!is_strict(function) && !must_call(c->demands)) return SLUICE_OK;
    char subject[SUBJECT_BYTES];
    (void)snprintf(subject, sizeof subject, "the schema of tool '%.*s'", SL_QUOTED(name));
    json_t *none = json_pack("{s:{}}", "properties");
    if (!none) return sl_out_of_memory(c->error);
    const json_t *parameters = json_object_get(function, "parameters");
    sl_schema schema = {!parameters || json_is_null(parameters) ? none : parameters,
                        is_strict(function), .subject = subject};
    sluice_status status = compile(c, schema, function, form_of_arguments(c), SL_JSON_OBJECT, rule);
    json_decref(none);
    if (*rule == SL_NEVER) *rule = c->any_arguments;
    return status;
}

/* Fills the object `arguments` with a rule for each name. Of namesakes the first counts. */
static sluice_status compile_tools(compilation *c, json_t *arguments) {
    const json_t *tools = tools_of(c->demands);
    sl_string wanted = c->demands->call_name;
    SL_TRY(compile_any(c, form_of_arguments(c), SL_JSON_OBJECT, &c->any_arguments));
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *function = function_at(tools, i);
        sl_string name = sl_string_of_json(json_object_get(function, "name"));
        if ((wanted.size > 0 && !sl_strings_equal(name, wanted)) ||
            json_object_get(arguments, name.data))
            continue;
        sl_rule_id rule;
        SL_TRY(compile_arguments(c, function, name, &rule));
        if (json_object_set_new(arguments, name.data, json_integer(rule)) != 0)
            return sl_out_of_memory(c->error);
    }
    return SLUICE_OK;
}

/* From after <tool_call> to after </tool_call>. */
static sl_rule_id call_rule(compilation *c, json_t *arguments) {
    sl_grammar *g = c->grammar;
    bool is_json = form_of_arguments(c) == SL_FORM_JSON;
    int32_t first = sl_word_count(g);
    const char *name;
    const json_t *rule;
    json_object_foreach(arguments, name, rule) {
        sl_add_word(g, is_json ? "\n{\"name\": \"" : "\n" SL_FUNCTION_START, sl_string_of(name),
                    is_json ? "\", \"arguments\": " : ">\n", (sl_rule_id)json_integer_value(rule));
    }
    sl_rule_id call = sl_words_since(g, first), end = sl_token(g, c->lexicon->call_end, SL_NOTHING);
    return sl_sequence(g, call, sl_literal(g, is_json ? "}\n" : "", end));
}

static sl_rule_id calls_rule(compilation *c, json_t *arguments) {
    sl_grammar *g = c->grammar;
    sl_rule_id call = call_rule(c, arguments);
    if (c->demands->single_call) return sl_sequence(g, call, SL_THE_END);
    sl_rule_id further = sl_literal(g, "\n", sl_token(g, c->lexicon->call_start, call));
    sl_rule_id end = sl_either(g, SL_THE_END, sl_literal(g, "\n", SL_THE_END));
    return sl_sequence(g, call, sl_repeat(g, further, 0, SL_UNBOUNDED, end));
}

static sluice_status compile_answer(compilation *c, json_t *arguments, sl_reply_rules *rules) {
    sl_grammar *g = c->grammar;
    sl_rule_id json = SL_NEVER;
    if (c->demands->json && !must_call(c->demands)) SL_TRY(compile_json(c, &json));
    if (tools_of(c->demands)) SL_TRY(compile_tools(c, arguments));
    sl_rule_id first = sl_rule_count(g);
    rules->is_prose = !c->demands->json && !must_call(c->demands);
    rules->calls = calls_rule(c, arguments);
    rules->answer = sl_either(g, sl_sequence(g, json, SL_THE_END),
                              sl_token(g, c->lexicon->call_start, rules->calls));
    /* The templates, and so a reasoning budget, put a blank line after </think>. */
    sl_rule_id after_line = sl_either(g, rules->answer, sl_literal(g, "\n", rules->answer));
    rules->answer_after_thinking = sl_either(g, rules->answer, sl_literal(g, "\n", after_line));
    sl_find_needs(g, first);
    if (g->budget.out_of_memory) return sl_out_of_memory(c->error);
    if (sl_budget_holds(&g->budget)) return SLUICE_OK;
    return sl_fail(c->error, SLUICE_ERR_ARGUMENT,
                   "there are too many tools to enforce their calls");
}

sluice_status sl_compile_reply(const sl_lexicon *lexicon, const sl_demands *demands,
                               sl_grammar *grammar, sl_reply_rules *rules, sluice_error *error) {
    SL_TRY(check(lexicon, demands, error));
    sl_grammar_start(grammar);
    if (grammar->budget.out_of_memory) return sl_out_of_memory(error);
    compilation c = {lexicon, demands, grammar, error, SL_FULL_BUDGET, SL_FULL_BUDGET, SL_NEVER};
    json_t *arguments = json_object();
    sluice_status status = compile_answer(&c, arguments, rules);
    json_decref(arguments);
    return status;
}
