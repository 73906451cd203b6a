#include "text/grammar/schema.h"

#include <stdio.h>

#include "base/sizes.h"
#include "text/grammar/automaton.h"
#include "text/grammar/exclusive.h"
#include "text/json_pointer.h"
#include "text/slice.h"

enum { KEYWORD_COST = 16, ITEM_COST = 4, SHOWN_PATH_BYTES = 200 };

bool sl_schema_spend(sl_schema *schema, size_t steps) {
    return sl_spend(schema->budget, steps) && schema->status == SLUICE_OK;
}

/* Every null is the same object, so a part is known by the array or object that holds it too. */
typedef struct {
    const json_t *holder; /* NULL for any */
    const json_t *part;
} place;

static bool find_path(place from, place to, sl_buffer *path);

static bool find_path_through(const char *step, place from, place to, sl_buffer *path) {
    size_t size = path->size;
    sl_pointer_append(path, step);
    if (find_path(from, to, path)) return true;
    sl_buffer_truncate(path, size);
    return false;
}

static bool find_path(place from, place to, sl_buffer *path) {
    if (from.part == to.part && (!to.holder || from.holder == to.holder)) return true;
    const char *key;
    const json_t *member;
    json_object_foreach((json_t *)from.part, key, member) {
        if (find_path_through(key, (place){from.part, member}, to, path)) return true;
    }
    for (size_t i = 0; i < json_array_size(from.part); i++) {
        char index[sizeof "18446744073709551615"];
        (void)snprintf(index, sizeof index, "%zu", i);
        place item = {from.part, json_array_get(from.part, i)};
        if (find_path_through(index, item, to, path)) return true;
    }
    return false;
}

static void refuse_at(sl_schema *schema, place at, const char *keyword, const char *fault) {
    if (!schema->strict || !sl_schema_spend(schema, 0)) return;
    sl_buffer path = {0};
    find_path((place){.part = schema->root}, at, &path);
    schema->status = sl_fail(schema->error, SLUICE_ERR_ARGUMENT, "%s: '%.*s' at #%.*s %s",
                             schema->subject, SL_QUOTED(sl_string_of(keyword)), SHOWN_PATH_BYTES,
                             sl_string_of_buffer(&path).data, fault);
    sl_buffer_free(&path);
}

void sl_schema_refuse(sl_schema *schema, const json_t *part, const char *keyword,
                      const char *fault) {
    refuse_at(schema, (place){.part = part}, keyword, fault);
}

void sl_schema_exceed(sl_schema *schema, int limit, const char *things) {
    if (schema->status != SLUICE_OK) return;
    schema->status = sl_fail(schema->error, SLUICE_ERR_ARGUMENT, "%s has more than %d %s",
                             schema->subject, limit, things);
}

/* Whether the part has anything to say itself, beyond pointing to other schemas. */
static bool read_keywords(sl_schema *schema, sl_conjunction *all, const json_t *part) {
    bool speaks = false;
    const char *name;
    const json_t *value;
    json_object_foreach((json_t *)part, name, value) {
        if (!sl_schema_spend(schema, KEYWORD_COST)) break;
        sl_keyword keyword = sl_keyword_named(name);
        if (keyword == SL_KEYWORDS) {
            if (!sl_is_annotation(name, value, part == schema->root))
                sl_schema_refuse(schema, part, name, "is not a keyword that can be enforced");
        } else if (!sl_keyword_in(part, keyword)) {
            sl_schema_refuse(schema, part, name, "has a value that cannot be enforced");
        } else {
            if (keyword == SL_KEY_TYPE) all->types &= sl_types_named(value);
            if (keyword == SL_KEY_NOT) all->types = 0;
            all->concerned |= sl_keyword_concerns(keyword);
            speaks |= keyword != SL_KEY_REF && keyword != SL_KEY_ALL_OF && keyword != SL_KEY_TYPE;
        }
    }
    return speaks;
}

static void conjoin(sl_schema *schema, sl_conjunction *all, place at, int depth) {
    const json_t *part = at.part;
    if (json_is_false(part)) all->types = 0;
    if (!part || json_is_boolean(part) || !sl_schema_spend(schema, KEYWORD_COST)) return;
    if (!json_is_object(part))
        refuse_at(schema, at, "schema", "is neither an object nor a boolean");
    for (int i = 0; i < all->count; i++)
        if (all->parts[i] == part) return;
    if (depth == SL_MAX_PARTS || all->count == SL_MAX_PARTS) {
        sl_schema_exceed(schema, SL_MAX_PARTS, "schemas that apply to one value");
        return;
    }
    if (read_keywords(schema, all, part)) all->parts[all->count++] = part;
    const json_t *reference = sl_keyword_in(part, SL_KEY_REF);
    if (reference && sl_schema_spend(schema, json_string_length(reference))) {
        const json_t *referred = sl_pointer_follow(schema->root, sl_string_of_json(reference));
        if (!referred || json_is_null(referred))
            sl_schema_refuse(schema, part, "$ref", "points to nothing in this schema");
        conjoin(schema, all, (place){.part = referred}, depth + 1);
    }
    const json_t *list = sl_keyword_in(part, SL_KEY_ALL_OF);
    for (size_t i = 0; i < json_array_size(list) && sl_schema_spend(schema, 1); i++)
        conjoin(schema, all, (place){list, json_array_get(list, i)}, depth + 1);
}

void sl_conjoin(sl_schema *schema, sl_conjunction *all, const json_t *part) {
    conjoin(schema, all, (place){.part = part}, 0);
}

void sl_conjoin_item(sl_schema *schema, sl_conjunction *all, const json_t *list, size_t index) {
    conjoin(schema, all, (place){list, json_array_get(list, index)}, 0);
}

/* patternProperties is passed over in a schema that is not strict, and then no property is known to
 * be an additional one. */
sl_conjunction sl_property_of(sl_schema *schema, const sl_conjunction *object, sl_string name) {
    sl_conjunction value = sl_anything();
    for (int i = 0; i < object->count && sl_schema_spend(schema, KEYWORD_COST + name.size); i++) {
        const json_t *part = object->parts[i], *declared = sl_keyword_in(part, SL_KEY_PROPERTIES);
        const json_t *own = json_object_getn(declared, name.data, name.size);
        if (own)
            conjoin(schema, &value, (place){declared, own}, 0);
        else if (!json_object_get(part, "patternProperties"))
            sl_conjoin(schema, &value, sl_keyword_in(part, SL_KEY_ADDITIONAL_PROPERTIES));
    }
    return value;
}

void sl_each_alternative(sl_schema *schema, const sl_conjunction *all,
                         sl_alternative_visitor *visit, void *context) {
    if (!all->types || !sl_schema_spend(schema, (size_t)(all->count + 1) * KEYWORD_COST)) return;
    for (int bit = 0; bit < 2 * all->count; bit++) {
        const json_t *part = all->parts[bit / 2];
        const json_t *branches = sl_keyword_in(part, bit % 2 ? SL_KEY_ONE_OF : SL_KEY_ANY_OF);
        if (!branches || all->chosen >> bit & 1) continue;
        if (bit % 2 && schema->strict && !sl_are_exclusive(schema, all, branches))
            sl_schema_refuse(schema, part, "oneOf", "has branches that may overlap; use anyOf");
        for (size_t i = 0; i < json_array_size(branches) && sl_schema_spend(schema, 1); i++) {
            sl_conjunction narrower = *all;
            narrower.chosen |= (uint64_t)1 << bit;
            sl_conjoin_item(schema, &narrower, branches, i);
            sl_each_alternative(schema, &narrower, visit, context);
        }
        return;
    }
    visit(context, all);
}

const json_t *sl_part_with(const sl_conjunction *all, sl_keyword keyword) {
    for (int i = 0; i < all->count; i++)
        if (sl_keyword_in(all->parts[i], keyword)) return all->parts[i];
    return NULL;
}

void sl_bounds_of(const sl_conjunction *all, sl_keyword lower, sl_keyword upper, int32_t *least,
                  int32_t *most) {
    double low = 0, high = SL_UNBOUNDED;
    for (int i = 0; i < all->count; i++) {
        const json_t *limit = sl_keyword_in(all->parts[i], upper);
        low = SL_MAX(low, json_number_value(sl_keyword_in(all->parts[i], lower)));
        if (limit) high = SL_MIN(high, json_number_value(limit));
    }
    *least = (int32_t)SL_MIN(low, SL_UNBOUNDED);
    *most = (int32_t)SL_MIN(high, *least == SL_UNBOUNDED ? 0 : SL_UNBOUNDED);
}

const json_t *sl_listing_part(const sl_conjunction *all) {
    const json_t *part = sl_part_with(all, SL_KEY_CONST);
    return part ? part : sl_part_with(all, SL_KEY_ENUM);
}

const json_t *sl_listed_value(const json_t *part, size_t index) {
    const json_t *only = sl_keyword_in(part, SL_KEY_CONST);
    if (only) return index == 0 ? only : NULL;
    return json_array_get(sl_keyword_in(part, SL_KEY_ENUM), index);
}

/* json_equal would tell [1] from [1.0], and pay nothing for a large value. */
static bool are_equal(sl_schema *schema, const json_t *a, const json_t *b) {
    if (!b || !sl_schema_spend(schema, 1 + json_string_length(a) / 16)) return false;
    if (json_is_number(a) && json_is_number(b)) return sl_number_of(a) == sl_number_of(b);
    if (json_typeof(a) != json_typeof(b) || json_array_size(a) != json_array_size(b) ||
        json_object_size(a) != json_object_size(b))
        return false;
    for (size_t i = 0; i < json_array_size(a); i++) {
        sl_schema_spend(schema, ITEM_COST);
        if (!are_equal(schema, json_array_get(a, i), json_array_get(b, i))) return false;
    }
    json_t *object = (json_t *)a;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        sl_string key = {json_object_iter_key(at), json_object_iter_key_len(at)};
        sl_schema_spend(schema, KEYWORD_COST + key.size);
        if (!are_equal(schema, json_object_iter_value(at), json_object_getn(b, key.data, key.size)))
            return false;
    }
    return !json_is_string(a) || json_equal(a, b);
}

static bool lists(sl_schema *schema, const json_t *list, const json_t *value) {
    for (size_t i = 0; i < json_array_size(list) && sl_schema_spend(schema, 0); i++)
        if (are_equal(schema, value, json_array_get(list, i))) return true;
    return false;
}

bool sl_all_list(sl_schema *schema, const sl_conjunction *all, const json_t *value,
                 const json_t *source) {
    for (int i = 0; i < all->count; i++) {
        const json_t *only = sl_keyword_in(all->parts[i], SL_KEY_CONST);
        const json_t *list = sl_keyword_in(all->parts[i], SL_KEY_ENUM);
        if (only && !are_equal(schema, value, only)) return false;
        if (list && (only || all->parts[i] != source) && !lists(schema, list, value)) return false;
    }
    return true;
}
