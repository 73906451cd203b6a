/* Times token masks at a model's vocabulary:
 *
 *     build/bench_masks MODEL
 *
 * MODEL may be a GGUF file that holds only a vocabulary. Each case replays a reply under demands
 * that it meets, and counts all that a request pays: compiling, every mask and every token taken.
 * Nothing is carried from one run to the next but the lexicon. Times are the thread's CPU time, in
 * the median of several runs. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/sizes.h"
#include "text/grammar/grammar.h"
#include "text/slice.h"

enum { RUNS = 9, TOOLS = 40 };

#define SENTENCES                                                                                  \
    "The river rises in the hills, and runs north through three towns before it meets the sea. "   \
    "Its lower reaches flood in spring \u2014 \u6cb3\u6c34\u4e0a\u6da8, as the signs there say."
#define RECORD(text)                                                                               \
    "{'type': 'object', 'required': ['name', 'kind', 'length', 'towns', 'summary'],"               \
    " 'properties': {'name': {'type': 'string'" text "}, 'kind': {'enum': ['river', 'canal']},"    \
    " 'length': {'type': 'number', 'minimum': 0}, 'summary': {'type': 'string'" text "},"          \
    " 'towns': {'type': 'array', 'items': {'type': 'string'" text "}}}}"
#define RECORD_REPLY                                                                               \
    "{\n  'name': 'Glomma',\n  'kind': 'river',\n  'length': 621.5,\n  'summary': '" SENTENCES     \
    "',\n  'towns': [\n    'Elverum',\n    'Kongsvinger',\n    'Fredrikstad'\n  ]\n}"
#define CALL_REPLY                                                                                 \
    "<tool_call>\n<function=tool_7>\n<parameter=name>\nGlomma\n</parameter>\n<parameter=kind>\n"   \
    "river\n</parameter>\n<parameter=length>\n621.5\n</"                                           \
    "parameter>\n<parameter=summary>\n" SENTENCES "\n" SENTENCES                                   \
    "\n</parameter>\n<parameter=towns>\n['Elverum', 'Kongsvinger']\n</parameter>\n"                \
    "</function>\n</tool_call>"

/* ' stands for ". */
typedef struct {
    const char *name, *schema, *reply;
    bool is_call;
} bench_case;

static const bench_case CASES[] = {
    {"any object", NULL, RECORD_REPLY, false},
    {"a record", RECORD(""), RECORD_REPLY, false},
    {"with maxLength", RECORD(", 'maxLength': 160"), RECORD_REPLY, false},
    {"one short enum", "{'required': ['mood'], 'properties': {'mood': {'enum': ['glad', 'sad']}}}",
     "{'mood': 'glad'}", false},
    {"numbers", "{'items': {'type': 'number', 'minimum': -90, 'maximum': 90}}",
     "[59.9139, 10.7522, -33.8688, 51.5072, -0.1276, 35.6764, 48.8566, 2.3522]", false},
    {"formats and a pattern",
     "{'properties': {'id': {'format': 'uuid'}, 'user': {'pattern': '^[a-z0-9_]{3,32}$'},"
     " 'email': {'format': 'email'}, 'joined': {'format': 'date-time'}}}",
     "{'id': '3f2a9c1e-7b4d-4e0a-9c55-0d1f6a8b2e47', 'user': 'kari_nordmann',"
     " 'email': 'kari.nordmann@example.org', 'joined': '2024-02-29T08:30:00Z'}",
     false},
    {"only an address", "{'properties': {'url': {'format': 'uri', 'maxLength': 2083}}}",
     "{'url': 'https://example.org/rivers/glomma?page=2'}", false},
    {"only an e-mail address", "{'properties': {'email': {'format': 'email'}}}",
     "{'email': 'kari.nordmann@example.org'}", false},
    {"a call among 40 tools", RECORD(""), CALL_REPLY, true}};

typedef struct {
    double compiling, masking, worst; /* in ms */
} timing;

static double cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static void require(bool condition, const char *otherwise) {
    if (condition) return;
    (void)fprintf(stderr, "bench_masks: %s\n", otherwise);
    exit(EXIT_FAILURE);
}

static char *with_quotes(const char *text) {
    char *copy = strdup(text);
    require(copy, "out of memory");
    for (char *quote = copy; (quote = strchr(quote, '\''));) *quote = '"';
    return copy;
}

static timing replay(const sl_lexicon *lexicon, const sl_demands *demands, const sl_tokens *reply) {
    sl_matcher *matcher;
    sluice_error error;
    double start = cpu_ms();
    require(sl_matcher_open(lexicon, demands, &matcher, &error) == SLUICE_OK, error.message);
    timing t = {.compiling = cpu_ms() - start};
    for (size_t i = 0; i < reply->count; i++) {
        int32_t token = reply->ids[i];
        start = cpu_ms();
        const uint32_t *mask = sl_matcher_mask(matcher);
        bool taken = sl_matcher_take(matcher, token);
        double spent = cpu_ms() - start;
        require(taken && mask && mask[token / 32] >> token % 32 & 1, "a valid reply was refused");
        t.masking += spent;
        t.worst = SL_MAX(t.worst, spent);
    }
    start = cpu_ms();
    sl_matcher_close(matcher);
    t.masking += cpu_ms() - start;
    return t;
}

static int compare_totals(const void *left, const void *right) {
    const timing *a = left, *b = right;
    double difference = a->compiling + a->masking - b->compiling - b->masking;
    return (difference > 0) - (difference < 0);
}

static json_t *tools_with(json_t *schema) {
    json_t *tools = json_array();
    for (int i = 0; i < TOOLS; i++)
        json_array_append_new(tools, json_pack("{s:{s:o, s:O, s:b}}", "function", "name",
                                               json_sprintf("tool_%d", i), "parameters", schema,
                                               "strict", true));
    return tools;
}

static void run(const sl_tokenizer *tokenizer, const sl_lexicon *lexicon, const bench_case *c) {
    char *source = with_quotes(c->schema ? c->schema : ""), *text = with_quotes(c->reply);
    json_t *schema = json_loads(source, 0, NULL), *tools = c->is_call ? tools_with(schema) : NULL;
    sl_demands demands = {
        SL_OPENING_ANSWER,          SL_TEMPLATE_QWEN35, !c->is_call, schema, true, tools,
        .call_required = c->is_call};
    sl_tokens reply = {0};
    sluice_error error;
    require(
        !sl_tokenizer_encode(tokenizer, sl_string_of(text), SL_MARKERS_AS_TOKENS, &reply, &error) &&
            !sl_tokens_append(&reply, sl_tokenizer_marker(tokenizer, "<|im_end|>"), &error),
        error.message);
    timing runs[RUNS];
    for (int i = 0; i < RUNS; i++) runs[i] = replay(lexicon, &demands, &reply);
    qsort(runs, RUNS, sizeof *runs, compare_totals);
    timing t = runs[RUNS / 2];
    printf("%-24s %7zu %11.3f %9.3f %11.3f\n", c->name, reply.count, t.compiling, t.worst,
           (t.compiling + t.masking) / (double)reply.count);
    sl_tokens_free(&reply);
    json_decref(tools);
    json_decref(schema);
    free(text);
    free(source);
}

int main(int argc, char **argv) {
    require(argc == 2, "usage: bench_masks MODEL");
    sl_source *source = NULL;
    sl_tokenizer *tokenizer = NULL;
    sl_lexicon *lexicon;
    sluice_error error;
    require(!sl_source_open(argv[1], &source, &error) &&
                !sl_tokenizer_open(source, &tokenizer, &error),
            error.message);
    double start = cpu_ms();
    require(sl_lexicon_open(tokenizer, &lexicon, &error) == SLUICE_OK, error.message);
    printf("%d tokens; the lexicon took %.0f ms\n\n", sl_tokenizer_size(tokenizer),
           cpu_ms() - start);
    printf("%-24s %7s %11s %9s %11s\n", "case", "tokens", "compile ms", "worst ms", "ms a token");
    for (size_t i = 0; i < SL_COUNT(CASES); i++) run(tokenizer, lexicon, &CASES[i]);
    sl_lexicon_close(lexicon);
    sl_tokenizer_close(tokenizer);
    sl_source_close(source);
    return EXIT_SUCCESS;
}
