#include "text/tools.h"

#include "base/sizes.h"
#include "text/json_pointer.h"
#include "text/slice.h"

/* References can loop or multiply, so one question visits only so many schemas. */
enum { MAX_VISITS = 512 };

typedef struct {
    const json_t *root;
    json_t *known;
    int visits;
} walk;

static sl_string name_of(const json_t *tool) {
    return sl_string_of_json(json_object_get(json_object_get(tool, "function"), "name"));
}

bool sl_is_tool_name(sl_string name) {
    for (size_t i = 0; i < name.size; i++)
        if ((unsigned char)name.data[i] < ' ' || strchr("<>\"\\", name.data[i])) return false;
    return name.size > 0 && name.size <= SL_MAX_NAME_BYTES;
}

sluice_status sl_tools_check(const json_t *tools, sluice_error *error) {
    if (tools && !json_is_array(tools))
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the tools are not an array");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        if (!sl_is_tool_name(name_of(json_array_get(tools, i))))
            return sl_fail(error, SLUICE_ERR_ARGUMENT,
                           "tool %zu needs a function.name of 1 to %d bytes, without angle "
                           "brackets, quotes, backslashes or control characters",
                           i + 1, SL_MAX_NAME_BYTES);
    }
    return SLUICE_OK;
}

const json_t *sl_tool_named(const json_t *tools, sl_string name) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        if (sl_strings_equal(name_of(tool), name)) return json_object_get(tool, "function");
    }
    return NULL;
}

static bool visit(walk *w, const json_t *schema) {
    return schema && w->visits++ < MAX_VISITS;
}

unsigned sl_kind_named(const json_t *name) {
    static const struct {
        const char *name;
        unsigned kind;
    } kinds[] = {{"string", SL_JSON_STRING},  {"number", SL_JSON_NUMBER},
                 {"integer", SL_JSON_NUMBER}, {"boolean", SL_JSON_BOOLEAN},
                 {"null", SL_JSON_NULL},      {"array", SL_JSON_ARRAY},
                 {"object", SL_JSON_OBJECT}};
    for (size_t i = 0; i < SL_COUNT(kinds); i++)
        if (sl_string_is(sl_string_of_json(name), kinds[i].name)) return kinds[i].kind;
    return SL_JSON_ANY;
}

unsigned sl_kind_of_value(const json_t *value) {
    static const unsigned kinds[] = {
        [JSON_OBJECT] = SL_JSON_OBJECT, [JSON_ARRAY] = SL_JSON_ARRAY,
        [JSON_STRING] = SL_JSON_STRING, [JSON_INTEGER] = SL_JSON_NUMBER,
        [JSON_REAL] = SL_JSON_NUMBER,   [JSON_TRUE] = SL_JSON_BOOLEAN,
        [JSON_FALSE] = SL_JSON_BOOLEAN, [JSON_NULL] = SL_JSON_NULL};
    return value ? kinds[json_typeof(value)] : SL_JSON_ANY;
}

static unsigned or_any(unsigned kinds) {
    return kinds ? kinds : SL_JSON_ANY;
}

/* What was found for a member of a schema, or NULL. */
static const json_t *recall(const walk *w, const json_t *member) {
    const json_t *key[] = {w->root, member};
    return json_object_getn(w->known, (const char *)key, sizeof key);
}

/* Takes `found`. Without the memory to keep it, it is only found again. */
static void remember(walk *w, const json_t *member, json_t *found) {
    const json_t *key[] = {w->root, member};
    (void)json_object_setn_new_nocheck(w->known, (const char *)key, sizeof key, found);
}

static const json_t *referred(walk *w, const json_t *schema) {
    const json_t *reference = json_object_get(schema, "$ref");
    if (!json_is_string(reference)) return NULL;
    const json_t *target = recall(w, reference);
    if (!target) {
        target = sl_pointer_follow(w->root, sl_string_of_json(reference));
        remember(w, reference, target ? json_incref((json_t *)target) : json_null());
    }
    return json_is_object(target) ? target : NULL;
}

static unsigned kinds_listed(walk *w, const json_t *list, unsigned (*kind_of)(const json_t *)) {
    if (json_array_size(list) == 0) return SL_JSON_ANY;
    unsigned kinds = (unsigned)json_integer_value(recall(w, list));
    if (kinds) return kinds;
    for (size_t i = 0; i < json_array_size(list); i++) kinds |= kind_of(json_array_get(list, i));
    remember(w, list, json_integer(kinds));
    return kinds;
}

static unsigned kinds_of(walk *w, const json_t *schema);

static unsigned kinds_of_union(walk *w, const json_t *branches) {
    unsigned kinds = 0;
    for (size_t i = 0; i < json_array_size(branches) && kinds != SL_JSON_ANY; i++)
        kinds |= kinds_of(w, json_array_get(branches, i));
    return or_any(kinds);
}

static unsigned kinds_of(walk *w, const json_t *schema) {
    if (!visit(w, schema)) return SL_JSON_ANY;
    const json_t *type = json_object_get(schema, "type"), *all = json_object_get(schema, "allOf");
    unsigned kinds = sl_kind_named(type) & kinds_listed(w, type, sl_kind_named) &
                     sl_kind_of_value(json_object_get(schema, "const")) &
                     kinds_listed(w, json_object_get(schema, "enum"), sl_kind_of_value);
    kinds &= kinds_of(w, referred(w, schema));
    kinds &= kinds_of_union(w, json_object_get(schema, "anyOf"));
    kinds &= kinds_of_union(w, json_object_get(schema, "oneOf"));
    for (size_t i = 0; i < json_array_size(all) && w->visits < MAX_VISITS; i++)
        kinds &= kinds_of(w, json_array_get(all, i));
    return json_is_true(json_object_get(schema, "nullable")) ? kinds | SL_JSON_NULL : kinds;
}

/* The kinds that any part of an object's schema gives the property; none if no part names it. */
static unsigned kinds_of_property(walk *w, const json_t *schema, sl_string name) {
    static const char *const compositions[] = {"allOf", "anyOf", "oneOf"};
    if (!visit(w, schema)) return 0;
    const json_t *own =
        json_object_getn(json_object_get(schema, "properties"), name.data, name.size);
    if (own) return or_any(kinds_of(w, own));
    unsigned kinds = kinds_of_property(w, referred(w, schema), name);
    for (size_t c = 0; c < SL_COUNT(compositions); c++) {
        const json_t *parts = json_object_get(schema, compositions[c]);
        for (size_t i = 0; i < json_array_size(parts) && w->visits < MAX_VISITS; i++)
            kinds |= kinds_of_property(w, json_array_get(parts, i), name);
    }
    return kinds;
}

static walk start_walk(sl_tool_memo *memo, const json_t *function) {
    if (!memo->known) memo->known = json_object();
    return (walk){json_object_get(function, "parameters"), .known = memo->known};
}

bool sl_tool_declares(sl_tool_memo *memo, const json_t *function, sl_string parameter) {
    walk w = start_walk(memo, function);
    unsigned kinds = kinds_of_property(&w, w.root, parameter);
    memo->visits = w.visits;
    return kinds != 0;
}

unsigned sl_tool_kinds(sl_tool_memo *memo, const json_t *function, sl_string parameter) {
    walk w = start_walk(memo, function);
    unsigned kinds = kinds_of_property(&w, w.root, parameter);
    if (!kinds) kinds = kinds_of(&w, json_object_get(w.root, "additionalProperties"));
    memo->visits = w.visits;
    return or_any(kinds);
}

void sl_tool_memo_release(sl_tool_memo *memo) {
    json_decref(memo->known);
}
