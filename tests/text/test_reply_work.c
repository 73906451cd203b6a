/* The reply parser's work grows linearly with the reply, whatever that holds. Work is counted, not
 * timed: this program has its own build of src/text, which reports each basic block that it enters
 * and each byte that it has the C library copy or search. */
#include "text/chat_support.h"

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

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(work_is_linear)};
    return cmocka_run_group_tests(tests, open_tokenizers, close_tokenizers);
}
