#include "text/grammar/random_schema.h"

#include "text/random_text.h"
#include "text/unicode.h"
#include "weights/drafts.h"

enum { MAX_DEPTH = 3 };

static sample any_sample(uint64_t *seed, int depth);

static bool flip(uint64_t *seed) {
    return random_below(seed, 2);
}

static void maybe_set(uint64_t *seed, json_t *schema, const char *key, json_t *value) {
    if (flip(seed)) json_object_set(schema, key, value);
    json_decref(value);
}

static void maybe_bound(uint64_t *seed, json_t *schema, const char *least, const char *most,
                        size_t size) {
    maybe_set(seed, schema, least, json_integer((json_int_t)random_below(seed, size + 1)));
    maybe_set(seed, schema, most,
              json_integer((json_int_t)size + (json_int_t)random_below(seed, 4)));
}

static sample string_sample(uint64_t *seed) {
    static const char *const pieces[] = {
        "a",    "ab",       " ", "\"", "\\",           "\n",
        "\t",   "\xC3\xA9", "1", "<",  "\xE6\xB0\xB4", "\xF0\x9F\x98\x80",
        "true", "[",        "-"};
    static const char *const patterns[][2] = {
        {"^[a-c]{2,5}$", "abc"},  {"^a+(\\.b)*$", "aa.b"},       {"b", "\xC3\xA9 b\""},
        {"^\\d{2}-\\d$", "12-0"}, {"^(ab|\"\\\\)+$", "ab\"\\"},  {"^[^a]\\n?$", "\xE6\xB0\xB4\n"},
        {"^(?!a)\\w+$", "b_a"},   {"^.*1$|^a", "\xC3\xA9 1"},    {"^(abc){2,}$", "abcabc"},
        {"^b.{0,5}$", "b a\\"},   {"^\\w{1,4}[a-z]{2}$", "A1ab"}};
    sl_buffer text = random_text(seed, pieces, SL_COUNT(pieces), 4);
    json_t *schema = draft("{'type': 'string'}");
    if (random_below(seed, 3) == 0) {
        const char *const *pattern = patterns[random_below(seed, SL_COUNT(patterns))];
        json_object_set_new(schema, "pattern", json_string(pattern[0]));
        sl_buffer_truncate(&text, 0);
        sl_buffer_append_text(&text, pattern[1]);
    }
    size_t length = 0;
    for (sl_string rest = sl_string_of_buffer(&text); sl_utf8_take(&rest) >= 0;) length++;
    maybe_bound(seed, schema, "minLength", "maxLength", length);
    sample s = {schema, json_string(text.data)};
    sl_buffer_free(&text);
    return s;
}

static sample number_sample(uint64_t *seed) {
    static const double scales[] = {1, 10, 1000};
    bool whole = flip(seed);
    double scale = whole ? 1 : scales[random_below(seed, SL_COUNT(scales))];
    uint64_t reach = flip(seed) ? 12 : 20000;
    double steps = (double)random_below(seed, 2 * reach) - (double)reach;
    json_t *schema = json_pack("{s:s}", "type", whole ? "integer" : "number");
    for (int side = -1; side <= 1; side += 2) {
        double distance = (double)random_below(seed, flip(seed) ? 3 : reach) / 2;
        bool exclusive = distance > 0 && flip(seed);
        const char *key = side < 0    ? exclusive ? "exclusiveMinimum" : "minimum"
                          : exclusive ? "exclusiveMaximum"
                                      : "maximum";
        maybe_set(seed, schema, key, json_real((steps + side * distance) / scale));
    }
    return (sample){schema, whole ? json_integer((json_int_t)steps) : json_real(steps / scale)};
}

static sample fixed_sample(uint64_t *seed) {
    static const char *const pairs[] = {
        "[{'type': 'boolean'}, true]",
        "[{'type': 'null'}, null]",
        "[{'type': ['string', 'null'], 'maxLength': 3}, null]",
        "[{'type': ['string', 'integer'], 'minimum': 5, 'maximum': 9}, 7]",
        "[{'enum': ['a', 'ab', 'a\\n\\\\', '', 1, 12, 1.5, null, '12.', false]}, 12]",
        "[{'enum': ['1', 'true', 2, false, 'x']}, 'x']",
        "[{'enum': ['a', 'abc', 3, 30], 'minLength': 2, 'maximum': 5}, 'abc']",
        "[{'const': ['a', {'b': null}]}, ['a', {'b': null}]]",
        "[{'anyOf': [{'const': 'auto'}, {'type': 'number', 'minimum': 0}]}, 0.25]",
        "[{'oneOf': [{'type': 'integer'}, {'enum': [0.5, 'a']}, {'type': 'array'}]}, 0.5]",
        "[{'allOf': [{'type': 'number', 'minimum': 1}, {'type': 'integer', 'maximum': 20}]}, 20]",
        "[{'$ref': '#/$defs/tree'}, {'b': [{'a': 1, 'b': []}, {'b': [{'b': []}]}]}]",
        "[{'$ref': '#/$defs/tree', 'required': ['a']}, {'a': 0, 'b': []}]",
        "[{}, {'k': [1, 'x', {}]}]"};
    json_t *pair = draft(pairs[random_below(seed, SL_COUNT(pairs))]);
    sample s = {json_deep_copy(json_array_get(pair, 0)), json_deep_copy(json_array_get(pair, 1))};
    json_decref(pair);
    return s;
}

static sample array_sample(uint64_t *seed, int depth) {
    json_t *array = json_array(), *prefix = json_array();
    for (uint64_t left = random_below(seed, 3); left > 0; left--) {
        sample item = any_sample(seed, depth + 1);
        json_array_append_new(prefix, item.schema);
        json_array_append_new(array, item.value);
    }
    sample rest = any_sample(seed, depth + 1);
    for (uint64_t left = random_below(seed, 3); left > 0; left--)
        json_array_append(array, rest.value);
    json_decref(rest.value);
    json_t *schema =
        json_pack("{s:s, s:o, s:o}", "type", "array", "prefixItems", prefix, "items", rest.schema);
    maybe_bound(seed, schema, "minItems", "maxItems", json_array_size(array));
    return (sample){schema, array};
}

static sample object_sample(uint64_t *seed, int depth) {
    static const char *const names[] = {"ab", "a", "\xC3\xA9", "q\"", "b", "abc"};
    json_t *object = json_object(), *properties = json_object(), *required = json_array();
    for (size_t i = 0; i < SL_COUNT(names); i++) {
        if (random_below(seed, 3) > 0) continue;
        sample member = any_sample(seed, depth + 1);
        json_object_set_new(properties, names[i], member.schema);
        maybe_set(seed, object, names[i], member.value);
        if (json_object_get(object, names[i]) && flip(seed))
            json_array_append_new(required, json_string(names[i]));
    }
    json_t *schema = json_pack("{s:s, s:o, s:o}", "type", "object", "properties", properties,
                               "required", required);
    if (random_below(seed, 3) == 0) {
        sample other = any_sample(seed, depth + 1);
        json_object_set_new(schema, "additionalProperties", other.schema);
        maybe_set(seed, object, "abd", other.value);
    } else {
        maybe_set(seed, schema, "additionalProperties", json_false());
    }
    return (sample){schema, object};
}

static sample union_sample(uint64_t *seed, int depth) {
    sample a = any_sample(seed, depth + 1), b = any_sample(seed, depth + 1);
    bool first = flip(seed);
    json_decref(first ? b.value : a.value);
    return (sample){json_pack("{s:[o, o]}", "anyOf", a.schema, b.schema),
                    first ? a.value : b.value};
}

static sample any_sample(uint64_t *seed, int depth) {
    switch (random_below(seed, depth < MAX_DEPTH ? 6 : 3)) {
    case 0:
        return string_sample(seed);
    case 1:
        return number_sample(seed);
    case 2:
        return fixed_sample(seed);
    case 3:
        return array_sample(seed, depth);
    case 4:
        return object_sample(seed, depth);
    default:
        return union_sample(seed, depth);
    }
}

sample random_sample(uint64_t *seed, bool is_object) {
    sample s = is_object ? object_sample(seed, 0) : any_sample(seed, 0);
    revise(s.schema, "{'$defs': {'tree': {'type': 'object', 'required': ['b'], 'properties': {"
                     "'a': {'type': 'integer'},"
                     "'b': {'type': 'array', 'items': {'$ref': '#/$defs/tree'}}}}}}");
    return s;
}
