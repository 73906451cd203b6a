/* What each keyword allows, what is refused, and what becomes of hostile schemas. */
#include "text/grammar/support.h"
#include "text/json_pointer.h"

#define A20 "aaaaaaaaaaaaaaaaaaaa"
#define A60 A20 A20 A20
#define A63 A60 "aaa"

enum { MAX_VALUES = 10 };

typedef struct {
    const char *schema, *valid[MAX_VALUES], *invalid[MAX_VALUES];
} schema_case;

static bool takes_whole(const sl_demands *demands, const char *value) {
    sl_buffer reply = text_bytes(value);
    sl_buffer_append_text(&reply, END);
    bool taken = takes(demands, reply.data);
    sl_buffer_free(&reply);
    return taken;
}

static void check_cases(const schema_case *cases, size_t count, bool strict) {
    for (const schema_case *c = cases; c < cases + count; c++) {
        json_t *schema = c->schema ? draft(c->schema) : NULL;
        sl_demands demands = format_demands(schema);
        demands.strict = strict;
        for (int i = 0; i < MAX_VALUES; i++) {
            if (c->valid[i] && !takes_whole(&demands, c->valid[i]))
                fail_msg("%s refuses %s", c->schema, c->valid[i]);
            if (c->invalid[i] && takes_whole(&demands, c->invalid[i]))
                fail_msg("%s takes %s", c->schema, c->invalid[i]);
        }
        json_decref(schema);
    }
}

static void test_syntax(void **state) {
    (void)state;
    static const schema_case cases[] = {
        {NULL,
         {"{}", "{ }", "{'a': [1, -2.5e-07, true, null], '':{'b':'\\/'}}", "{\n\t'a': [\n  ]\n}"},
         {"", "[]", " {}", "{} ", "{  }", "{\n\n}", "{'a' : 1}", "{'a': 1,}", "{'a': True}"}},
        {"{'type': 'string'}",
         {"'\\u00e9\\uD83D\\ude00\\b'", "'\xF4\x8F\xBF\xBF'", "'<\1think>'", "'</parameter>'"},
         {"'\\ud83d'", "'\\ude00'", "'\\x'", "'\n'", "'\xC0\x80'", "'\xED\xA0\x80'", "'\xE6\xB0'",
          "'\xF4\x90\x80\x80'", "'<think>'", "'<|im_end|>'"}},
        {"{'type': 'number'}",
         {"0", "-0.5", "1E+99", "9999999999999999999", "0.123456789012345678"},
         {"01", "1.", ".5", "-", "+1", "1e", "1e100", "10000000000000000000", "1e1e1",
          "0.1234567890123456789"}}};
    check_cases(cases, SL_COUNT(cases), true);
}

static void test_bounds(void **state) {
    (void)state;
    static const schema_case cases[] = {
        {"{'type': 'integer', 'minimum': -15, 'exclusiveMaximum': 120}",
         {"-15", "0", "119", "12"},
         {"-16", "120", "1.0", "1e1", "-0"}},
        {"{'type': 'number', 'exclusiveMinimum': 0.1, 'maximum': 0.3}",
         {"0.11", "0.3", "0.300"},
         {"0.1", "0.100000000000000001", "0.3001", "0"}},
        {"{'type': 'number', 'exclusiveMinimum': 0, 'maximum': 1e300}", {"0.000001"}, {"0", "0.0"}},
        {"{'type': 'integer', 'exclusiveMinimum': 9223372036854775805,"
         " 'exclusiveMaximum': 9223372036854775807}",
         {"9223372036854775806"},
         {"9223372036854775805", "9223372036854775807"}},
        {"{'type': 'string', 'minLength': 2, 'maxLength': 2}",
         {"'ab'", "'\\n\\ud83d\\ude00'", "'\xE6\xB0\xB4\xC3\xA9'"},
         {"'a'", "'abc'", "'\\ud83d\\ude00'"}},
        {"{'prefixItems': [{'const': 1}, {'const': 2}], 'items': {'const': 3}, 'minItems': 1,"
         " 'maxItems': 4}",
         {"[1]", "[1, 2, 3, 3]", "'not an array'"},
         {"[]", "[2]", "[1, 3]", "[1, 2, 3, 3, 3]"}},
        {"{'items': [{'const': 1}], 'additionalItems': false}", {"[]", "[1]"}, {"[1, 1]"}}};
    check_cases(cases, SL_COUNT(cases), true);
}

static void test_objects_and_compositions(void **state) {
    (void)state;
    static const schema_case cases[] = {
        {"{'properties': {'a': {}, 'b': {}, 'c': false}, 'required': ['b'], 'title': 'T', 'x-y': "
         "1}",
         {"{'b': 1}", "{'a': 1, 'b': 1}"},
         {"{'a': 1}", "{'b': 1, 'a': 1}", "{'b': 1, 'b': 1}", "{'b': 1, 'c': 1}",
          "{'b': 1, 'd': 1}"}},
        {"{'properties': {'ab': {'const': 1}}, 'additionalProperties': {'const': 2}}",
         {"{'ab': 1, 'a': 2, 'abc': 2}", "{'': 2}"},
         {"{'ab': 2}", "{'a': 1}", "{'\\u0061b': 2}"}},
        {"{'propertyNames': {'enum': ['a', 'b']}}", {"{'b': 1, 'a': 2}"}, {"{'c': 1}"}},
        {"{'propertyNames': {'maxLength': 1}, 'properties': {'a': {}, 'bc': {}}}",
         {"{'a': 1}"},
         {"{'bc': 1}"}},
        {"{'allOf': [{'properties': {'a': {'minimum': 1}}, 'additionalProperties': false},"
         " {'properties': {'a': {'maximum': 2}, 'b': {}}, 'required': ['a']}]}",
         {"{'a': 2}"},
         {"{}", "{'a': 3}", "{'a': 1, 'b': 1}"}},
        {"{'oneOf': [{'$ref': '#/definitions/a~1b'}, {'type': 'object', 'required': ['k'],"
         " 'properties': {'k': {'const': 'dog'}, 'n': {'type': 'null'}}}], 'definitions': {'a/b':"
         " {'type': 'object', 'properties': {'k': {'enum': ['cat']}, 'n': {'type': 'integer'}}}}}",
         {"{'k': 'cat', 'n': 1}", "{'k': 'dog', 'n': null}"},
         {"{'k': 'cat', 'n': null}"}},
        {"{'oneOf': [{'const': [1]}, {'const': [2]}, {'const': {'a': 1}}, {'const': {'b': 1}}]}",
         {"[2]", "{'b': 1}"},
         {"[3]"}},
        {"{'const': [{'a': 1, 'b': 'c'}], 'enum': [[{'b': 'c', 'a': 1.0}]]}",
         {"[{'a': 1, 'b': 'c'}]"},
         {"[]"}},
        {"{'anyOf': [{'not': {}}, {'type': 'array', 'items': {'$ref': '#'}}]}",
         {"[[], [[]]]"},
         {"[1]"}}};
    check_cases(cases, SL_COUNT(cases), true);
}

static void test_references(void **state) {
    (void)state;
    static const schema_case cases[] = {
        {"{'$ref': '#/$defs/a%20%C3%a9', '$defs': {'a \xC3\xA9': {'const': 1}}}", {"1"}, {"2"}},
        {"{'$ref': '#/$defs/%2541', '$defs': {'%41': {'const': 1}, 'A': {}}}", {"1"}, {"2"}},
        {"{'$ref': '#/$defs/5%a', '$defs': {'5%a': {'const': 1}}}", {"1"}, {"2"}},
        {"{'$ref': '#/$defs/~01', '$defs': {'~1': {'const': 1}, '/': {}}}", {"1"}, {"2"}},
        {"{'$ref': '#/$defs%2F/1', '$defs': {'': [{}, {'const': 1}]}}", {"1"}, {"2"}}};
    check_cases(cases, SL_COUNT(cases), true);
}

static void test_patterns_and_formats(void **state) {
    (void)state;
    static const schema_case cases[] = {
        {"{'pattern': 'b+c|^x$'}", {"'abbc\xC3\xA9'", "'x'"}, {"'ac'", "'xx'"}},
        {"{'pattern': '^(ab)+$', 'minLength': 3, 'maxLength': 7}",
         {"'abab'", "'ababab'"},
         {"'ab'", "'abababab'"}},
        {"{'pattern': '^(?!^[-+.]*$)[+-]?0*\\\\d*\\\\.?\\\\d*$'}",
         {"'-1.5'", "'.5'"},
         {"'-.'", "''"}},
        {"{'pattern': '^[\\\\s\\\\S]{1,5000}$'}", {"'\xC3\xA9\\n'"}, {"''"}},
        {"{'format': 'date-time'}",
         {"'2024-02-29T23:59:59.5+01:00'", "'2000-02-29T00:00:00Z'"},
         {"'1900-02-29T00:00:00Z'", "'2023-04-31T00:00:00Z'", "'0000-01-01T00:00:00Z'",
          "'2023-01-01T24:00:00Z'", "'2023-01-01T00:00:00'"}},
        {"{'format': 'duration'}", {"'P1Y2MT3H'", "'P2W'", "'PT5S'"}, {"'P'", "'PT'", "'P1S'"}},
        {"{'format': 'uuid'}", {"'3f2a9c1e-7b4d-4e0a-9c55-0d1f6a8b2e47'"}, {"'3f2a9c1e'"}},
        {"{'format': 'email', 'maxLength': 254}", {"'a.b+c@d-e.org'"}, {"'a..b@c.org'", "'a@b'"}},
        {"{'format': 'ipv4'}", {"'192.0.2.255'"}, {"'192.0.2.256'", "'192.0.02.1'"}},
        {"{'format': 'ipv6'}", {"'2001:db8::1'", "'::'", "'1:2:3:4:5:6:7:8'"}, {"'1::2::3'"}},
        {"{'format': 'uri', 'minLength': 1, 'maxLength': 2083}",
         {"'https://example.org:80/a%20b?c=d#e'", "'s3://a_b/c'", "'file:///a'",
          "'git+ssh://me@example.org:65535'"},
         {"'example.org'", "'https://a/ b'", "'https://a:65536'", "'https:///a'"}},
        {"{'format': 'hostname'}",
         {"'" A63 "." A63 "." A63 "." A60 "a'"},
         {"'" A63 "." A63 "." A63 "." A60 "aa'", "'a." A63 "a'", "'-a'"}},
        {"{'format': 'email'}", {"'a@" A63 ".bc'"}, {"'a@a" A63 ".bc'", "'a." A63 "@b.cd'"}}};
    check_cases(cases, SL_COUNT(cases), true);
}

/* Each pattern allows every character that automata know, and still not every character. */
static void test_characters_that_patterns_cannot_tell(void **state) {
    (void)state;
    static const schema_case cases[] = {
        {"{'pattern': '^[^\\\\x00\\\\f]*$'}", {"'a\\n\\\\'"}, {"'a\\u0000'", "'\\f'"}},
        {"{'pattern': '^[^\\\\x01]*$', 'enum': ['a\\u0001', 'b']}", {"'b'"}, {"'a\\u0001'"}},
        {"{'pattern': '^.'}", {"'\u2026'", "'\u20A8'"}, {"'\u2028'", "'\u2029'"}},
        {"{'pattern': '^.+$', 'enum': ['a\u2028', 'b']}", {"'b'"}, {"'a\u2028'"}},
        {"{'type': 'string'}", {"'\u2028\\u0000'"}, {"'\xE2\x80'"}},
        {"{'pattern': '^[\\\\s\\\\x00-\\\\x7F]*$'}", {"'a '"}, {"'\xC3\xA9'"}},
        {"{'properties': {'\\b': {'const': 1}}, 'additionalProperties': true}",
         {"{'\\b': 1, 'b': 2}"},
         {"{'\\b': 2}", "{'\\u0008': 2}"}}};
    check_cases(cases, SL_COUNT(cases), true);
}

static const char *const REFUSALS[][2] = {
    {"{'properties': {'a': {'items': {'multipleOf': 2}}}}",
     "the schema: 'multipleOf' at #/properties/a/items is not a keyword"},
    {"{'$ref': '#/$defs/a', '$defs': {'a': {'anyOf': [{}, {'if': {}}]}}}",
     "'if' at #/$defs/a/anyOf/1"},
    {"{'uniqueItems': true}", "'uniqueItems' at # "},
    {"{'items': {'$id': 'x'}}", "'$id' at #/items"},
    {"{'not': {'type': 'null'}}", "'not' at # has a value"},
    {"{'type': 'str'}", "'type' at # has a value"},
    {"{'minLength': -1}", "'minLength' at # has a value"},
    {"{'format': 'regex'}", "'format' at # has a value"},
    {"{'required': [1]}", "'required' at # has an item"},
    {"{'properties': {'a': 5}}", "at #/properties/a is neither"},
    {"{'properties': {'a/b~c%41': {'if': {}}}}", "'if' at #/properties/a~1b~0c%2541 is"},
    {"{'properties': {'a': {'default': null}, 'b': null}}", "at #/properties/b is neither"},
    {"{'default': null, 'allOf': [{'const': null}, null]}", "at #/allOf/1 is neither"},
    {"{'default': null, 'anyOf': [{}, null]}", "at #/anyOf/1 is neither"},
    {"{'default': null, 'oneOf': [null, {}]}", "at #/oneOf/0 is neither"},
    {"{'default': null, 'prefixItems': [{}, null]}", "at #/prefixItems/1 is neither"},
    {"{'default': null, 'items': {'$ref': '#/default'}}", "'$ref' at #/items points to nothing"},
    {"{'pattern': '(a)\\\\1'}", "'pattern' at # is too large or malformed, or has"},
    {"{'pattern': '\xC3\xA9'}", "beyond ASCII"},
    {"{'type': 'number', 'minimum': 1e20}", "a number of 20 digits"},
    {"{'pattern': 'a)'}", "'pattern'"},
    {"{'pattern': '[ab]*a[ab]{20}$'}", "'pattern'"},
    {"{'pattern': '((a{99}){99}){99}'}", "'pattern'"},
    {"{'$ref': 'other.json'}", "'$ref' at # points to nothing"},
    {"{'$ref': '#/$defs/x', '$defs': [{}]}", "points to nothing"},
    {"{'$ref': '#/$defs/', '$defs': [{}]}", "points to nothing"},
    {"{'$ref': '#/$defs/00', '$defs': [{}]}", "points to nothing"},
    {"{'$ref': '#/$defs/0%00', '$defs': [{}]}", "points to nothing"},
    {"{'$ref': '#/$defs/18446744073709551616', '$defs': [{}]}", "points to nothing"},
    {"{'$ref': '#/$defs/a%00b', '$defs': {'a': {}}}", "points to nothing"},
    {"{'$ref': '#'}", "more than 32 schemas"},
    {"{'oneOf': [{'type': 'integer'}, {'type': 'number'}]}", "'oneOf' at # has branches"},
    {"{'oneOf': [{'const': [1]}, {'const': [1.0]}]}", "'oneOf' at # has branches"},
    {"{'enum': [[1]], 'maxItems': 0}", "'enum' at # lists an array"},
    {"{'type': 'integer', 'minimum': 0.2, 'maximum': 0.8}", "satisfied by no value"},
    {"{'type': 'string', 'pattern': '^(ab)+$', 'minLength': 3, 'maxLength': 3}", "by no value"},
    {"{'type': 'array', 'minItems': 1, 'items': {'$ref': '#'}}", "satisfied by no value"},
    {"{'type': 'object', 'required': ['a'], 'additionalProperties': false}", "by no value"},
    {"{'enum': []}", "satisfied by no value"}};

static void assert_only_strict_is_refused(json_t *schema, const char *words) {
    sl_demands demands = format_demands(schema);
    assert_refused(&demands, words);
    demands.strict = false;
    sl_tokens reply = random_reply(&demands, &(uint64_t){1}, false);
    assert_true(reply.count > 0);
    sl_tokens_free(&reply);
    json_decref(schema);
}

static void test_only_strict_schemas_are_refused(void **state) {
    (void)state;
    for (size_t i = 0; i < SL_COUNT(REFUSALS); i++)
        assert_only_strict_is_refused(draft(REFUSALS[i][0]), REFUSALS[i][1]);
    static const schema_case cases[] = {
        {"{'type': 'integer', 'multipleOf': 2, 'maximum': 5}", {"3"}, {"6", "'a'"}},
        {"{'patternProperties': {'^a': {}}, 'additionalProperties': false}", {"{'a': 1}"}, {"{"}},
        {"{'enum': []}", {"[1]", "'a'"}, {"a"}}};
    check_cases(cases, SL_COUNT(cases), false);
}

static json_t *nested(int depth) {
    json_t *schema = draft("{'type': 'string'}");
    while (depth-- > 0)
        schema = json_pack("{s:s, s:i, s:o}", "type", "array", "minItems", 1, "items", schema);
    return schema;
}

static json_t *repeated(const char *item, int count) {
    json_t *list = json_array();
    while (count-- > 0) json_array_append_new(list, draft(item));
    return list;
}

static void test_limits(void **state) {
    (void)state;
    json_t *properties = json_object(), *values = json_array();
    for (int i = 0; i < 20000; i++) {
        json_t *name = json_sprintf("p%d", i);
        if (i < 1024) json_object_set_new(properties, json_string_value(name), nested(1));
        json_array_append_new(values, name);
    }
    json_t *large = json_pack("{s:[{s:s, s:O}, {s:o}]}", "anyOf", "type", "object", "properties",
                              properties, "enum", values);
    sl_demands demands = format_demands(large);
    assert_true(takes_whole(&demands, "{'p7': ['a'], 'p1023': ['b']}"));
    assert_true(takes_whole(&demands, "'p19999'"));
    json_decref(large);
    json_t *deep = nested(64);
    demands.schema = deep;
    assert_true(takes(&demands, "[[[["));
    json_decref(deep);

    json_object_set_new(properties, "one more", json_true());
    assert_only_strict_is_refused(json_pack("{s:o}", "properties", properties), "1024 properties");
    assert_only_strict_is_refused(nested(1000), "more than 64 levels");
    assert_only_strict_is_refused(json_pack("{s:o}", "anyOf", repeated("{'minimum': 1}", 129)),
                                  "more than 128 alternatives");
    assert_only_strict_is_refused(json_pack("{s:o}", "anyOf", repeated("{'format': 'date'}", 9)),
                                  "more than 8 alternatives with a pattern");
    assert_only_strict_is_refused(
        json_pack("{s:o}", "allOf", repeated("{'anyOf': [{'const': 1}, {'const': 1}]}", 15)),
        "too large");
}

static json_t *reference_to_a_long_name(int size) {
    json_t *name = json_sprintf("%*s", size, "");
    const char *text = json_string_value(name);
    json_t *schema = json_pack("{s:s+, s:{s:{}}}", "$ref", "#/$defs/", text, "$defs", text);
    json_decref(name);
    return schema;
}

static void test_the_longest_step_of_a_reference(void **state) {
    (void)state;
    json_t *longest = reference_to_a_long_name(SL_MAX_STEP_BYTES);
    sl_demands demands = format_demands(longest);
    assert_true(takes_whole(&demands, "1"));
    json_decref(longest);
    assert_only_strict_is_refused(reference_to_a_long_name(SL_MAX_STEP_BYTES + 1), "to nothing");
}

static void test_ten_thousand_properties_fit(void **state) {
    (void)state;
    json_t *properties = json_object(), *names = json_array(), *items = json_array();
    for (int i = 0; i < 1000; i++) {
        json_t *name = json_sprintf("%d is a long name", i);
        json_object_set_new(properties, json_string_value(name), nested(0));
        json_array_append_new(names, name);
    }
    json_t *record = json_pack("{s:o, s:o}", "properties", properties, "required", names);
    for (int i = 0; i < 10; i++) json_array_append_new(items, json_deep_copy(record));
    json_t *schema = json_pack("{s:o}", "prefixItems", items);
    sl_demands demands = format_demands(schema);
    assert_true(takes(&demands, "[{'0 is a long name': 'a', '1 is"));
    json_decref(schema);
    json_decref(record);
}

static json_t *open_object(int count) {
    json_t *properties = json_object();
    while (count-- > 0) {
        json_t *name = json_sprintf("%d is a long name", count);
        json_object_set_new(properties, json_string_value(name), draft("{'const': 1}"));
        json_decref(name);
    }
    return json_pack("{s:o, s:b}", "properties", properties, "additionalProperties", true);
}

static void test_undeclared_properties_give_way_to_many_declared_ones(void **state) {
    (void)state;
    json_t *items = json_pack("[o]", open_object(1024));
    for (int i = 0; i < 200; i++) json_array_append_new(items, open_object(20));
    json_t *schema = json_pack("{s:o}", "prefixItems", items);
    sl_demands demands = format_demands(schema);
    assert_true(takes_whole(&demands, "[{'7 is a long name': 1}, {}]"));
    assert_false(takes_whole(&demands, "[{'7 is a long name': 2}]"));
    json_decref(schema);
}

/* Each branch has to go through the whole of the long value again. */
static void test_long_values_count_each_time_they_are_read(void **state) {
    (void)state;
    json_t *name = json_sprintf("%100000s", "");
    json_t *branches = repeated("{}", 1000),
           *list = json_pack("[o]", json_sprintf("%1000000s", ""));
    assert_only_strict_is_refused(json_pack("{s:{s:b}, s:{s:O}}", "properties",
                                            json_string_value(name), true, "propertyNames", "anyOf",
                                            branches),
                                  "too large");
    assert_only_strict_is_refused(json_pack("{s:[{s:O}, {s:[o]}], s:o}", "allOf", "const", list,
                                            "const", json_sprintf("%1000000s", "x"), "anyOf",
                                            branches),
                                  "too large");
    json_decref(list);
    json_decref(name);
}

/* The 40 ways to read each bracket multiply, and the nesting has no end of its own. */
static void test_ambiguous_recursion_stays_bounded(void **state) {
    (void)state;
    json_t *schema =
        json_pack("{s:o}", "anyOf", repeated("{'type': 'array', 'items': {'$ref': '#'}}", 40));
    sl_demands demands = format_demands(schema);
    sl_matcher *matcher = matcher_for(&demands);
    int depth = 0;
    while (sl_matcher_take(matcher, '[')) assert_true(++depth < 100);
    assert_true(depth >= 64);
    while (depth-- > 0) assert_true(sl_matcher_mask(matcher) && sl_matcher_take(matcher, ']'));
    assert_true(sl_matcher_take(matcher, sl_tokenizer_marker(test_tokenizer, END)));
    sl_matcher_close(matcher);
    json_decref(schema);
}

/* Only the first eight are followed, and the masks must know that. */
static void test_many_patterns_at_once(void **state) {
    (void)state;
    json_t *branches = json_array();
    for (int i = 0; i < 20; i++)
        json_array_append_new(branches, json_pack("{s:s, s:i, s:{s:s, s:o}}", "type", "array",
                                                  "minItems", 1, "items", "type", "string",
                                                  "pattern", json_sprintf("^%c.{0,6}$", 'a' + i)));
    json_t *schema = json_pack("{s:o}", "anyOf", branches);
    sl_demands demands = format_demands(schema);
    assert_true(takes_whole(&demands, "['h', 'hat']"));
    for (uint64_t seed = 0, i = 0; i < 10; i++) {
        sl_tokens reply = random_reply(&demands, &seed, true);
        sl_tokens_free(&reply);
    }
    json_decref(schema);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_syntax),
        cmocka_unit_test(test_bounds),
        cmocka_unit_test(test_objects_and_compositions),
        cmocka_unit_test(test_references),
        cmocka_unit_test(test_patterns_and_formats),
        cmocka_unit_test(test_characters_that_patterns_cannot_tell),
        cmocka_unit_test(test_only_strict_schemas_are_refused),
        cmocka_unit_test(test_limits),
        cmocka_unit_test(test_the_longest_step_of_a_reference),
        cmocka_unit_test(test_ten_thousand_properties_fit),
        cmocka_unit_test(test_undeclared_properties_give_way_to_many_declared_ones),
        cmocka_unit_test(test_long_values_count_each_time_they_are_read),
        cmocka_unit_test(test_ambiguous_recursion_stays_bounded),
        cmocka_unit_test(test_many_patterns_at_once),
    };
    return cmocka_run_group_tests(tests, open_lexicon, close_lexicon);
}
