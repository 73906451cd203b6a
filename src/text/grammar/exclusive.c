#include "text/grammar/exclusive.h"

#include "text/slice.h"

enum { MAX_DEPTH = 3 };

static bool lists_nothing_of(sl_schema *schema, const sl_conjunction *all, const json_t *listing) {
    const json_t *value;
    for (size_t i = 0; (value = sl_listed_value(listing, i)); i++) {
        if (!sl_schema_spend(schema, (size_t)all->count)) return false;
        if (sl_type_of(value) & all->types && sl_all_list(schema, all, value, listing))
            return false;
    }
    return true;
}

static bool is_unsatisfiable(sl_schema *schema, const sl_conjunction *all, int depth) {
    const json_t *listing = sl_listing_part(all);
    if (!all->types || (listing && lists_nothing_of(schema, all, listing))) return true;
    if (all->types != SL_JSON_OBJECT || depth == MAX_DEPTH) return false;
    for (int i = 0; i < all->count; i++) {
        const json_t *names = sl_keyword_in(all->parts[i], SL_KEY_REQUIRED);
        for (size_t n = 0; n < json_array_size(names) && sl_schema_spend(schema, 1); n++) {
            const json_t *name = json_array_get(names, n);
            if (!json_is_string(name)) continue;
            sl_conjunction value = sl_property_of(schema, all, sl_string_of_json(name));
            if (is_unsatisfiable(schema, &value, depth + 1)) return true;
        }
    }
    return false;
}

bool sl_are_exclusive(sl_schema *schema, const sl_conjunction *all, const json_t *branches) {
    for (size_t i = 1; i < json_array_size(branches); i++) {
        sl_conjunction one = *all;
        sl_conjoin_item(schema, &one, branches, i);
        for (size_t j = 0; j < i; j++) {
            sl_conjunction both = one;
            sl_conjoin_item(schema, &both, branches, j);
            if (!sl_schema_spend(schema, 1) || !is_unsatisfiable(schema, &both, 0)) return false;
        }
    }
    return true;
}
