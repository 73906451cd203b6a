/* The reply parser's work grows linearly with the reply, whatever that holds, and nothing
 * multiplies the size of a tool's schema. Work is counted, not timed: this program has its own
 * build of src/text, which reports each basic block that it enters and each byte that it has the C
 * library copy or search. */
#include "text/chat_support.h"
#include "text/grammar/grammar.h"
#include "text/tools.h"

static size_t work;

/* The compiler and the linker choose these names. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
void __sanitizer_cov_trace_pc(void);
void *__real_memcpy(void *to, const void *from, size_t size);
void *__wrap_memcpy(void *to, const void *from, size_t size);
void *__real_memmove(void *to, const void *from, size_t size);
void *__wrap_memmove(void *to, const void *from, size_t size);
void *__real_memmem(const void *text, size_t size, const void *part, size_t part_size);
void *__wrap_memmem(const void *text, size_t size, const void *part, size_t part_size);

void __sanitizer_cov_trace_pc(void) {
    work++;
}

void *__wrap_memcpy(void *to, const void *from, size_t size) {
    work += size;
    return __real_memcpy(to, from, size);
}

void *__wrap_memmove(void *to, const void *from, size_t size) {
    work += size;
    return __real_memmove(to, from, size);
}

void *__wrap_memmem(const void *text, size_t size, const void *part, size_t part_size) {
    work += size;
    return __real_memmem(text, size, part, part_size);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

#define OPEN_CALL "<tool_call>\n<function=f>\n"

typedef struct {
    const char *start, *repeated;
} endless_reply;

static double work_per_byte(const json_t *tools, endless_reply reply, size_t size) {
    sl_buffer text = text_bytes(reply.start);
    while (text.size < size) sl_buffer_append_text(&text, reply.repeated);
    sl_tokens tokens = tokens_of(chat_tokenizer, sl_string_of_buffer(&text));
    sl_reply_parser_options options = {chat_tokenizer, SL_OPENING_REASONING, .tools = tools};
    work = 0;
    parsed result = parse_tokens(options, tokens.ids, tokens.count, false);
    assert_true(work > tokens.count);
    parsed_free(&result);
    sl_tokens_free(&tokens);
    sl_buffer_free(&text);
    return (double)work / (double)size;
}

static void work_is_linear(void **state) {
    (void)state;
    enum { SHORT = 2048, LONG = 16 * SHORT };
    const double slack = 1.25;
    static const endless_reply replies[] = {
        {"a", " "},
        {"", "<tool_call>{"},
        {"", OPEN_CALL "<parameter=s>\n"},
        {OPEN_CALL "<parameter=s>\n", "a\n"},
        {"</think>a", "\n"},
        {"</think><tool_call>{", "["},
        {"</think>" OPEN_CALL "<parameter=n>\n", "1"},
        {"</think>" OPEN_CALL "<parameter=s>\n</parameter>", " "},
        {"</think>" OPEN_CALL "<parameter=", "a"},
    };
    json_t *tools = draft("[{'function': {'name': 'f', 'parameters': {'properties':"
                          " {'s': {'type': 'string'}, 'n': {'type': 'integer'}}}}}]");
    for (size_t i = 0; i < SL_COUNT(replies); i++)
        assert_at_most(work_per_byte(tools, replies[i], LONG),
                       work_per_byte(tools, replies[i], SHORT) * slack);
    json_decref(tools);
}

enum { PARAMETERS = 8, REFERENCES = 8 };

static json_t *repeated(json_t *item, int count) {
    json_t *list = json_array();
    while (count-- > 0) json_array_append(list, item);
    json_decref(item);
    return list;
}

static json_t *long_enum(int size) {
    return json_pack("{s:o}", "enum", repeated(json_string("a"), size));
}

static json_t *long_type(int size) {
    return json_pack("{s:o}", "type", repeated(json_string("string"), size));
}

static json_t *long_reference(int size) {
    return json_pack("{s:o}", "$ref", json_sprintf("#/%*s", size, ""));
}

/* The parameter "once" has one reference to `target`, and the others have many. Their "not" keeps
 * the compiler from reading it for any other purpose. */
static json_t *tools_around(json_t *target) {
    json_t *properties = draft("{'once': {'not': {}, 'anyOf': [{'$ref': '#/$defs/target'}]}}");
    for (int i = 0; i < PARAMETERS; i++) {
        json_t *references = repeated(draft("{'$ref': '#/$defs/target'}"), REFERENCES);
        json_object_set_new(properties, (char[]){(char)('a' + i), '\0'},
                            json_pack("{s:{}, s:[{s:o}]}", "not", "anyOf", "allOf", references));
    }
    return json_pack("[{s:{s:s, s:{s:o, s:{s:o}}}}]", "function", "name", "f", "parameters",
                     "properties", properties, "$defs", "target", target);
}

static size_t work_of_parsing(const json_t *tools) {
    const char *call = OPEN_CALL "<parameter=a>\n1\n<parameter=b>\n2\n</function>\n</tool_call>";
    size_t size = 8 * strlen(call);
    return (size_t)(work_per_byte(tools, (endless_reply){"</think>", call}, size) * (double)size);
}

static size_t work_of_compiling(const json_t *tools) {
    sl_lexicon *lexicon;
    assert_int_equal(sl_lexicon_open(chat_tokenizer, &lexicon, NULL), SLUICE_OK);
    sl_demands demands = {SL_OPENING_ANSWER, SL_TEMPLATE_QWEN35, .tools = tools,
                          .call_required = true};
    sl_matcher *matcher;
    work = 0;
    assert_int_equal(sl_matcher_open(lexicon, &demands, &matcher, NULL), SLUICE_OK);
    size_t spent = work;
    sl_matcher_close(matcher);
    sl_lexicon_close(lexicon);
    return spent;
}

static size_t work_of_one_question(const json_t *tools) {
    const json_t *function = sl_tool_named(tools, sl_string_of("f"));
    sl_tool_memo memo = {0};
    work = 0;
    sl_tool_kinds(&memo, function, sl_string_of("once"));
    sl_tool_memo_release(&memo);
    return work;
}

/* What it adds to the work that the target is long. */
static double growth(size_t (*work_of)(const json_t *), json_t *(*target)(int)) {
    json_t *small = tools_around(target(1)), *large = tools_around(target(1000));
    double added = (double)work_of(large) - (double)work_of(small);
    json_decref(small);
    json_decref(large);
    return added;
}

static void long_members_of_a_schema_are_read_once(void **state) {
    (void)state;
    json_t *(*const targets[])(int) = {long_enum, long_type, long_reference};
    const double slack = 1.25;
    for (size_t i = 0; i < SL_COUNT(targets); i++) {
        double once = growth(work_of_one_question, targets[i]);
        assert_true(once > 0);
        assert_at_most(growth(work_of_parsing, targets[i]), once * slack);
        assert_at_most(growth(work_of_compiling, targets[i]), once * slack);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(work_is_linear),
                                       cmocka_unit_test(long_members_of_a_schema_are_read_once)};
    return cmocka_run_group_tests(tests, open_tokenizers, close_tokenizers);
}
