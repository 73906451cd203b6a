#include "base/sizes.h"
#include "text/grammar/compiler.h"

/* Before 2020, a list under "items" was the prefix, and "additionalItems" the rest. */
static const json_t *prefix_of(const json_t *part) {
    const json_t *items = sl_keyword_in(part, SL_KEY_ITEMS);
    return json_is_array(items) ? items : sl_keyword_in(part, SL_KEY_PREFIX_ITEMS);
}

static const json_t *rest_of(const json_t *part) {
    const json_t *items = sl_keyword_in(part, SL_KEY_ITEMS);
    return json_is_array(items) ? sl_keyword_in(part, SL_KEY_ADDITIONAL_ITEMS) : items;
}

static sl_rule_id item_at(sl_compiler *c, const sl_conjunction *all, sl_form form, int32_t index) {
    sl_conjunction item = sl_anything();
    for (int i = 0; i < all->count; i++) {
        const json_t *prefix = prefix_of(all->parts[i]);
        if ((size_t)index < json_array_size(prefix))
            sl_conjoin_item(&c->schema, &item, prefix, (size_t)index);
        else
            sl_conjoin(&c->schema, &item, rest_of(all->parts[i]));
    }
    return sl_inner_value(c, &item, form);
}

sl_rule_id sl_array_rule(sl_compiler *c, const sl_conjunction *all, sl_form form) {
    sl_grammar *g = c->grammar;
    int32_t least, most, spelled = 1; /* the items that get rules of their own */
    sl_bounds_of(all, SL_KEY_MIN_ITEMS, SL_KEY_MAX_ITEMS, &least, &most);
    if (least > most) return SL_NEVER;
    for (int i = 0; i < all->count; i++)
        spelled = SL_MAX(spelled, (int32_t)json_array_size(prefix_of(all->parts[i])));
    spelled = SL_MIN(spelled, most);

    sl_rule_id bracket = sl_literal(g, "]", SL_NOTHING), closing = sl_gap(g, bracket);
    sl_rule_id further = sl_literal(g, ",", sl_gap(g, item_at(c, all, form, spelled)));
    sl_rule_id rest = sl_repeat(g, further, SL_MAX(least - spelled, 0),
                                most == SL_UNBOUNDED ? most : most - spelled, closing);
    for (int32_t i = spelled - 1; i > 0 && sl_schema_spend(&c->schema, 1); i--) {
        rest = sl_literal(g, ",", sl_gap(g, sl_sequence(g, item_at(c, all, form, i), rest)));
        if (i >= least) rest = sl_either(g, rest, closing);
    }
    rest = most > 0 ? sl_sequence(g, item_at(c, all, form, 0), rest) : SL_NEVER;
    return sl_literal(g, "[", sl_gap(g, least > 0 ? rest : sl_either(g, rest, bracket)));
}
