#include "text/grammar/validator.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "support/check.h"
#include "text/slice.h"
#include "text/unicode.h"

static bool satisfies(const json_t *root, const json_t *schema, const json_t *value);

static double number_at(const json_t *schema, const char *key, double otherwise) {
    const json_t *number = json_object_get(schema, key);
    return number ? json_number_value(number) : otherwise;
}

static bool is_between(double x, const json_t *schema, const char *least, const char *most) {
    return x >= number_at(schema, least, -INFINITY) && x <= number_at(schema, most, INFINITY);
}

static bool has_type(const json_t *value, const json_t *type) {
    static const char *const names[] = {
        [JSON_OBJECT] = "object",  [JSON_ARRAY] = "array", [JSON_STRING] = "string",
        [JSON_INTEGER] = "number", [JSON_REAL] = "number", [JSON_TRUE] = "boolean",
        [JSON_FALSE] = "boolean",  [JSON_NULL] = "null"};
    if (sl_string_is(sl_string_of_json(type), "integer"))
        return json_is_number(value) && fmod(json_number_value(value), 1) == 0;
    return sl_string_is(sl_string_of_json(type), names[json_typeof(value)]);
}

static bool equals(const json_t *a, const json_t *b) {
    if (json_is_number(a) && json_is_number(b)) return json_number_value(a) == json_number_value(b);
    return json_equal(a, b);
}

static bool holds_for_any(bool (*test)(const json_t *, const json_t *), const json_t *value,
                          const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (test(value, json_array_get(list, i))) return true;
    return !list;
}

static bool matches(const json_t *pattern, sl_string text) {
    int code;
    PCRE2_SIZE offset;
    pcre2_code *compiled =
        pcre2_compile((PCRE2_SPTR)json_string_value(pattern), PCRE2_ZERO_TERMINATED,
                      PCRE2_UTF | PCRE2_DOLLAR_ENDONLY, &code, &offset, NULL);
    assert_non_null(compiled);
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    code = pcre2_match(compiled, (PCRE2_SPTR)text.data, text.size, 0, 0, data, NULL);
    pcre2_match_data_free(data);
    pcre2_code_free(compiled);
    return code >= 0;
}

static bool string_satisfies(const json_t *schema, sl_string text) {
    const json_t *pattern = json_object_get(schema, "pattern");
    if (pattern && !matches(pattern, text)) return false;
    int length = 0;
    while (sl_utf8_take(&text) >= 0) length++;
    return is_between(length, schema, "minLength", "maxLength");
}

static bool number_satisfies(const json_t *schema, double x) {
    return is_between(x, schema, "minimum", "maximum") &&
           x > number_at(schema, "exclusiveMinimum", -INFINITY) &&
           x < number_at(schema, "exclusiveMaximum", INFINITY);
}

static bool array_satisfies(const json_t *root, const json_t *schema, const json_t *array) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *own = json_array_get(json_object_get(schema, "prefixItems"), i);
        if (!satisfies(root, own ? own : json_object_get(schema, "items"),
                       json_array_get(array, i)))
            return false;
    }
    return is_between((double)json_array_size(array), schema, "minItems", "maxItems");
}

static bool object_satisfies(const json_t *root, const json_t *schema, json_t *object) {
    const json_t *required = json_object_get(schema, "required"), *member;
    for (size_t i = 0; i < json_array_size(required); i++)
        if (!json_object_get(object, json_string_value(json_array_get(required, i)))) return false;
    const char *key;
    json_object_foreach(object, key, member) {
        const json_t *own = json_object_get(json_object_get(schema, "properties"), key);
        if (!satisfies(root, own ? own : json_object_get(schema, "additionalProperties"), member))
            return false;
    }
    return true;
}

static size_t count_satisfied(const json_t *root, const json_t *list, const json_t *value) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        count += satisfies(root, json_array_get(list, i), value);
    return count;
}

static bool satisfies_others(const json_t *root, const json_t *schema, const json_t *value) {
    const json_t *all = json_object_get(schema, "allOf"), *any = json_object_get(schema, "anyOf");
    const json_t *one = json_object_get(schema, "oneOf");
    sl_string name = sl_string_of_json(json_object_get(schema, "$ref"));
    if (sl_take(&name, "#/$defs/") &&
        !satisfies(root, json_object_get(json_object_get(root, "$defs"), name.data), value))
        return false;
    return count_satisfied(root, all, value) == json_array_size(all) &&
           (!any || count_satisfied(root, any, value) > 0) &&
           (!one || count_satisfied(root, one, value) == 1);
}

static bool satisfies(const json_t *root, const json_t *schema, const json_t *value) {
    if (!json_is_object(schema)) return !json_is_false(schema);
    const json_t *type = json_object_get(schema, "type"), *only = json_object_get(schema, "const");
    if (!(json_is_string(type) ? has_type(value, type) : holds_for_any(has_type, value, type)) ||
        (only && !equals(value, only)) ||
        !holds_for_any(equals, value, json_object_get(schema, "enum")) ||
        !satisfies_others(root, schema, value))
        return false;
    if (json_is_string(value)) return string_satisfies(schema, sl_string_of_json(value));
    if (json_is_number(value)) return number_satisfies(schema, json_number_value(value));
    if (json_is_array(value)) return array_satisfies(root, schema, value);
    return !json_is_object(value) || object_satisfies(root, schema, (json_t *)value);
}

bool validates(const json_t *root, const json_t *value) {
    return satisfies(root, root, value);
}
