#include "text/grammar/keywords.h"

#include <math.h>

#include "base/sizes.h"
#include "text/grammar/pattern.h"
#include "text/slice.h"

static unsigned type_named(const json_t *name) {
    if (sl_string_is(sl_string_of_json(name), "number")) return SL_JSON_NUMBER | SL_JSON_FRACTION;
    unsigned kind = sl_kind_named(name);
    return kind == SL_JSON_ANY ? 0 : kind;
}

unsigned sl_types_named(const json_t *names) {
    enum { TYPE_NAMES = 7 };
    if (json_array_size(names) > TYPE_NAMES) return 0;
    unsigned types = type_named(names);
    for (size_t i = 0; i < json_array_size(names); i++) {
        unsigned type = type_named(json_array_get(names, i));
        if (!type) return 0;
        types |= type;
    }
    return types;
}

unsigned sl_type_of(const json_t *value) {
    double number = json_number_value(value);
    return number == floor(number) ? sl_kind_of_value(value) : SL_JSON_FRACTION;
}

static bool is_anything(const json_t *value) {
    return value != NULL;
}

static bool is_type(const json_t *value) {
    return sl_types_named(value) != 0;
}

static bool is_string(const json_t *value) {
    return json_is_string(value);
}

static bool is_number(const json_t *value) {
    return json_is_number(value);
}

static bool is_array(const json_t *value) {
    return json_is_array(value);
}

static bool is_object(const json_t *value) {
    return json_is_object(value);
}

static bool is_count(const json_t *value) {
    return sl_type_of(value) == SL_JSON_NUMBER && json_number_value(value) >= 0;
}

static bool is_schema(const json_t *value) {
    return json_is_object(value) || json_is_boolean(value);
}

static bool is_items(const json_t *value) {
    return is_schema(value) || json_is_array(value);
}

static bool is_format(const json_t *value) {
    return sl_format_named(sl_string_of_json(value)) != NULL;
}

/* Zod says "absent" with {"not": {}}. */
static bool is_empty_schema(const json_t *value) {
    return json_is_true(value) || (json_is_object(value) && json_object_size(value) == 0);
}

enum { NUMBERS = SL_JSON_NUMBER | SL_JSON_FRACTION };

static const struct {
    const char *name;
    bool (*has_shape)(const json_t *);
    unsigned concerns;
} KEYWORDS[] = {
    [SL_KEY_TYPE] = {"type", is_type, 0},
    [SL_KEY_ENUM] = {"enum", is_array, 0},
    [SL_KEY_CONST] = {"const", is_anything, 0},
    [SL_KEY_REF] = {"$ref", is_string, 0},
    [SL_KEY_ALL_OF] = {"allOf", is_array, 0},
    [SL_KEY_ANY_OF] = {"anyOf", is_array, 0},
    [SL_KEY_ONE_OF] = {"oneOf", is_array, 0},
    [SL_KEY_NOT] = {"not", is_empty_schema, 0},
    [SL_KEY_MIN_LENGTH] = {"minLength", is_count, SL_JSON_STRING},
    [SL_KEY_MAX_LENGTH] = {"maxLength", is_count, SL_JSON_STRING},
    [SL_KEY_PATTERN] = {"pattern", is_string, SL_JSON_STRING},
    [SL_KEY_FORMAT] = {"format", is_format, SL_JSON_STRING},
    [SL_KEY_MINIMUM] = {"minimum", is_number, NUMBERS},
    [SL_KEY_EXCLUSIVE_MINIMUM] = {"exclusiveMinimum", is_number, NUMBERS},
    [SL_KEY_MAXIMUM] = {"maximum", is_number, NUMBERS},
    [SL_KEY_EXCLUSIVE_MAXIMUM] = {"exclusiveMaximum", is_number, NUMBERS},
    [SL_KEY_ITEMS] = {"items", is_items, SL_JSON_ARRAY},
    [SL_KEY_PREFIX_ITEMS] = {"prefixItems", is_array, SL_JSON_ARRAY},
    [SL_KEY_ADDITIONAL_ITEMS] = {"additionalItems", is_schema, SL_JSON_ARRAY},
    [SL_KEY_MIN_ITEMS] = {"minItems", is_count, SL_JSON_ARRAY},
    [SL_KEY_MAX_ITEMS] = {"maxItems", is_count, SL_JSON_ARRAY},
    [SL_KEY_PROPERTIES] = {"properties", is_object, SL_JSON_OBJECT},
    [SL_KEY_REQUIRED] = {"required", is_array, SL_JSON_OBJECT},
    [SL_KEY_ADDITIONAL_PROPERTIES] = {"additionalProperties", is_schema, SL_JSON_OBJECT},
    [SL_KEY_PROPERTY_NAMES] = {"propertyNames", is_schema, SL_JSON_OBJECT}};

sl_keyword sl_keyword_named(const char *name) {
    sl_keyword keyword = 0;
    while (keyword < SL_KEYWORDS && strcmp(name, KEYWORDS[keyword].name) != 0) keyword++;
    return keyword;
}

unsigned sl_keyword_concerns(sl_keyword keyword) {
    return KEYWORDS[keyword].concerns;
}

const json_t *sl_keyword_in(const json_t *schema, sl_keyword keyword) {
    const json_t *value = json_object_get(schema, KEYWORDS[keyword].name);
    return value && KEYWORDS[keyword].has_shape(value) ? value : NULL;
}

bool sl_is_annotation(const char *name, const json_t *value, bool at_root) {
    static const char *const names[] = {
        "title",         "description",      "default",         "examples",
        "example",       "readOnly",         "writeOnly",       "deprecated",
        "$comment",      "$schema",          "$defs",           "definitions",
        "discriminator", "contentMediaType", "contentEncoding", "nullable"};
    for (size_t i = 0; i < SL_COUNT(names); i++)
        if (strcmp(name, names[i]) == 0) return true;
    /* Below the root, $id would change what references mean. */
    return strncmp(name, "x-", 2) == 0 || (at_root && strcmp(name, "$id") == 0) ||
           (json_is_false(value) && strcmp(name, "uniqueItems") == 0);
}
