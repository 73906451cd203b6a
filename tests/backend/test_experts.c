/* Expert layers on either back end, with random weights: their choice and their sums against a
 * plain reference, as prompt rows and as generated rows, and what must change no bit. */
#include "backend/expert_reference.h"
#include "backend/same_bits.h"
#include "support/tensors.h"

/* The relative L2 error of logits, and how near two scores must be for either to rank first. */
#ifdef TEST_ON_GPU
static const double BOUND = 4e-3, NEAR_TIE = 1e-2; /* prompt rows meet fp16 operands */
#else
static const double BOUND = 3e-4, NEAR_TIE = 1e-4; /* quantized weights meet 16-bit inputs */
#endif

enum { GENERATED = 8, USUAL_PROMPT = 70, LONG_PROMPT = CONTEXT < 700 ? CONTEXT - GENERATED : 700 };

/* The smallest mixers; `load_experts_alone` silences them. */
#define LAYERS(count) .attention_layers = (count), .attention = {2, 1, 128, 128, 1e6f, false}
#define ALL(type)                                                                                  \
    { type, type, type }

enum { FAVOURITE = 13, TIED_PERIOD = 37 };

typedef enum {
    AS_DRAWN,
    ONE_FAVOURITE, /* every token's best is FAVOURITE */
    MOSTLY_EMPTY,  /* only every third expert is ever chosen */
    TIED,          /* experts TIED_PERIOD apart have equal scores */
    ALL_TIED
} routing;

typedef struct {
    recipe model;
    int prompt; /* rows; 0 is USUAL_PROMPT */
    routing routing;
} trial;

static const trial TRIALS[] = {
    {.model = {"F32, two layers", {.hidden = 256, .ffn = 128, .experts = {8, 2, 128}, LAYERS(2)}}},
    {.model = {"F16 and BF16, no shared expert",
               {.hidden = 256, .experts = {8, 3, 256}, LAYERS(1)},
               .experts = {SL_F16, SL_BF16, SL_BF16}}},
    {.model = {"width 512, Q4_K and Q5_K, shared Q8_0",
               {.hidden = 512, .ffn = 512, .experts = {16, 4, 512}, LAYERS(1)},
               .ffn = ALL(SL_Q8_0),
               .experts = {SL_Q4_K, SL_Q4_K, SL_Q5_K}}},
    {.model = {"width 768, Q4_K and Q6_K, no shared expert",
               {.hidden = 256, .experts = {12, 4, 768}, LAYERS(1)},
               .experts = {SL_Q4_K, SL_Q4_K, SL_Q6_K}}},
    {.model = {"width 96, hidden 288, shared width 160",
               {.hidden = 288, .ffn = 160, .experts = {12, 4, 96}, LAYERS(1)},
               .ffn = {SL_Q8_0, SL_Q8_0, SL_Q5_1},
               .experts = {SL_Q4_0, SL_Q4_0, SL_Q8_0}}},
    {.model = {"width 96, F16",
               {.hidden = 256, .ffn = 96, .experts = {12, 4, 96}, LAYERS(1)},
               .ffn = ALL(SL_F16),
               .experts = ALL(SL_F16)}},
    {.model = {"gate and up of different types",
               {.hidden = 256, .ffn = 512, .experts = {8, 3, 256}, LAYERS(1)},
               .ffn = {SL_Q6_K, SL_Q8_0, SL_Q4_K},
               .experts = {SL_IQ4_XS, SL_Q5_K, SL_Q6_K}}},
    {.model = {"floats beside quantized types",
               {.hidden = 256, .ffn = 256, .experts = {8, 3, 256}, LAYERS(1)},
               .ffn = {SL_BF16, SL_BF16, SL_Q8_0},
               .experts = {SL_Q4_K, SL_F16, SL_F32}}},
    {.model = {"512 experts, top 10",
               {.hidden = 256, .ffn = 64, .experts = {512, 10, 64}, LAYERS(1)},
               .ffn = ALL(SL_Q8_0),
               .experts = {SL_Q4_K, SL_Q4_K, SL_Q8_0}}},
    {.model = {"45 experts, top 5",
               {.hidden = 256, .ffn = 64, .experts = {45, 5, 64}, LAYERS(1)},
               .ffn = ALL(SL_Q8_0),
               .experts = ALL(SL_Q8_0)}},
    {.model = {"the most experts, and the most used",
               {.hidden = 64,
                .ffn = 32,
                .experts = {SL_MAX_EXPERTS, SL_MAX_USED_EXPERTS, 32},
                LAYERS(1)},
               .ffn = ALL(SL_Q8_0),
               .experts = ALL(SL_Q8_0)}},
    {.model = {"every expert used, by a prompt of one",
               {.hidden = 256, .experts = {3, 3, 64}, LAYERS(1)},
               .experts = ALL(SL_Q8_0)},
     1},
    {.model = {"all tokens on one expert",
               {.hidden = 256, .experts = {16, 1, 256}, LAYERS(1)},
               .experts = ALL(SL_Q4_K)},
     LONG_PROMPT,
     ONE_FAVOURITE},
    {.model = {"mostly empty experts",
               {.hidden = 256, .ffn = 64, .experts = {40, 4, 64}, LAYERS(1)},
               .ffn = ALL(SL_Q8_0),
               .experts = ALL(SL_Q8_0)},
     LONG_PROMPT,
     MOSTLY_EMPTY},
    {.model = {"tied scores",
               {.hidden = 256, .experts = {256, 8, 32}, LAYERS(1)},
               .experts = ALL(SL_Q8_0)},
     .routing = TIED},
    {.model = {"all scores tied",
               {.hidden = 256, .ffn = 64, .experts = {70, 4, 64}, LAYERS(1)},
               .ffn = ALL(SL_Q8_0),
               .experts = ALL(SL_Q8_0)},
     LONG_PROMPT,
     ALL_TIED},
#ifdef TEST_ON_GPU
    {.model = {"the widths of 35B-A3B",
               {.hidden = 2048, .ffn = 512, .experts = {12, 8, 512}, LAYERS(1)},
               .ffn = ALL(SL_Q8_0),
               .experts = {SL_Q4_K, SL_Q4_K, SL_Q5_K}},
     20},
#endif
};

static const recipe SMALL = {"small",
                             {.hidden = 256, .ffn = 64, .experts = {40, 4, 64}, LAYERS(1)},
                             .ffn = ALL(SL_Q8_0),
                             .experts = ALL(SL_Q8_0)};

/* Whole models, for the tests of same bits. */
static const recipe MODELS[] = {
    {"hybrid with a shared expert",
     {.hidden = 256, .ffn = 256, .experts = {20, 4, 256}, HYBRID_LAYERS},
     .input = SL_Q8_0,
     .output = SL_Q8_0,
     .ffn = ALL(SL_Q8_0),
     .experts = {SL_Q4_K, SL_Q4_K, SL_Q5_K}},
    {"plain attention, float experts, 8-bit KV",
     {.hidden = 256, .experts = {6, 2, 96}, PLAIN_LAYERS(2)},
     SL_KV_8,
     .input = SL_F16,
     .output = SL_F16,
     .experts = ALL(SL_BF16)},
};

/* Of an F32 matrix. */
static float *row_of(const sl_stack *floats, int row) {
    return (float *)floats->parts[0].data + (size_t)row * (size_t)floats->parts[0].columns;
}

/* Steers by the first input, which gets one large value in all tokens. */
static void rig(fixture *f, routing kind) {
    const sl_stack *router = &f->layers[0].router;
    const float lever = 4 / sqrtf((float)f->weights.shape.hidden), push = 3;
    size_t row_bytes = (size_t)f->weights.shape.hidden * sizeof(float);
    if (kind == AS_DRAWN) return;
    for (int token = 0; token < VOCABULARY; token++)
        row_of(&f->weights.embedding, token)[0] = lever;
    f->layers[0].ffn_norm[0] = 1;
    for (int expert = 0; expert < f->weights.shape.experts.count; expert++) {
        float *row = row_of(router, expert);
        if (kind == ONE_FAVOURITE && expert == FAVOURITE) row[0] = push;
        if (kind == MOSTLY_EMPTY && expert % 3 != 1) row[0] = -push;
        if (kind == TIED) memmove(row, row_of(router, expert % TIED_PERIOD), row_bytes);
        if (kind == ALL_TIED) memset(row, 0, row_bytes);
    }
}

/* With mixers that add nothing, the logits show the experts' sums undiluted. */
static void load_experts_alone(fixture *f) {
    for (int i = 0; i < f->weights.layer_count; i++) {
        const sl_stack *output = &f->layers[i].output;
        memset(row_of(output, 0), 0, sl_tensor_bytes(output->parts));
    }
    f->model = load(f, &BACKEND, CONTEXT);
}

static void assert_valid_experts(const fixture *f, const result *results, int rows) {
    for (int row = 0; row < rows; row++) {
        for (int layer = 0; layer < f->weights.layer_count; layer++) {
            bool taken[SL_MAX_EXPERTS] = {0};
            for (int rank = 0; rank < results->used; rank++) {
                int expert = results[row].experts[layer][rank];
                if (expert < 0 || expert >= f->weights.shape.experts.count || taken[expert])
                    fail_msg("row %d, layer %d: choice %d is %d, which is no expert or a repeat",
                             row, layer, rank, expert);
                else
                    taken[expert] = true;
            }
        }
    }
}

static void assert_best_first(const sl_shape *shape, int row, const int32_t *chosen,
                              const double *scores) {
    bool taken[SL_MAX_EXPERTS] = {0};
    for (int rank = 0; rank < shape->experts.used; rank++) {
        int expert = chosen[rank];
        taken[expert] = true;
        for (int other = 0; other < shape->experts.count; other++) {
            double lead = scores[other] - scores[expert];
            if (!taken[other] && (lead > NEAR_TIE || (lead == 0 && other < expert)))
                fail_msg("row %d: choice %d is expert %d with a score of %.6f, but %d has %.6f",
                         row, rank, expert, scores[expert], other, scores[other]);
        }
    }
}

static void assert_rig_held(routing kind, const result *row) {
    for (int rank = 0; rank < row->used; rank++) {
        int expert = row->experts[0][rank];
        if (kind == ONE_FAVOURITE && rank == 0) assert_int_equal(expert, FAVOURITE);
        if (kind == MOSTLY_EMPTY) assert_int_equal(expert % 3, 1);
        if (kind == TIED && rank == 0) assert_true(expert < TIED_PERIOD);
        if (kind == ALL_TIED) assert_int_equal(expert, rank);
    }
}

/* Of rows `first` up to `end`; NaN is the worst of all. */
static double worst_error(const char *kind, const result *got, const reference_row *wanted,
                          int first, int end) {
    double worst = 0;
    int worst_row = first;
    for (int row = first; row < end && !isnan(worst); row++) {
        double error = relative_error(got[row].logits, wanted[row].logits, VOCABULARY);
        if (!(error <= worst)) worst = error, worst_row = row;
    }
    print_message("%13s%s rows: error %.2e, in row %d\n", "", kind, worst, worst_row);
    return worst;
}

static void matches_the_reference(void **state) {
    const trial *test = *state;
    int prompt = test->prompt ? test->prompt : USUAL_PROMPT, rows = prompt + GENERATED;
    fixture *f = new_fixture(&test->model);
    rig(f, test->routing);
    load_experts_alone(f);
    result *got = read_alone(f, f->model, 1, 0, prompt, rows);
    assert_valid_experts(f, got, rows);

    reference_row *wanted = expert_reference(&f->weights, f->tokens[0], got, rows);
    double prompt_error = worst_error("prompt", got, wanted, 0, prompt);
    double generated_error = worst_error("generated", got, wanted, prompt, rows);
    for (int row = 0; row < rows; row++) {
        for (int i = 0; i < f->weights.layer_count; i++)
            assert_best_first(&f->weights.shape, row, got[row].experts[i], wanted[row].scores[i]);
        assert_rig_held(test->routing, &got[row]);
    }
    assert_at_most(prompt_error, BOUND);
    assert_at_most(generated_error, BOUND);
    free(wanted);
    free(got);
    free_fixture(f);
}

static void assert_spoiled(const fixture *f, const result *results, int rows) {
    assert_valid_experts(f, results, rows);
    for (int row = 0; row < rows; row++)
        if (isfinite(results[row].logits[0]))
            fail_msg("row %d hides a score that is not finite", row);
}

/* Also when it is the score of an expert that would not be chosen, or the shared one's gate. */
static void a_score_that_is_not_finite_spoils_its_row(void **state) {
    (void)state;
    const int outputs[] = {0, SMALL.shape.experts.count - 1, SMALL.shape.experts.count};
    const float damage[] = {NAN, -INFINITY, INFINITY};
    const int prompt = 20, rows = prompt + GENERATED;
    for (size_t i = 0; i < SL_COUNT(damage); i++) {
        fixture *f = new_fixture(&SMALL);
        row_of(&f->layers[0].router, outputs[i])[5] = damage[i];
        load_experts_alone(f);
        result *got = read_alone(f, f->model, 0, 0, prompt, rows);
        assert_spoiled(f, got, rows);
        free(got);
        free_fixture(f);
    }
}

/* The spoiled sequence, of one prompt row and one generated, lies between the others. */
static void a_spoiled_row_spoils_no_other(void **state) {
    (void)state;
    enum { SEQUENCES = 3, SPOILED = 1 };
    const int prompts[SEQUENCES] = {21, 1, 50};
    fixture *f = new_fixture(&SMALL);
    uint64_t seed = 1; /* a tied head would spread the damage to every row */
    f->weights.head.count = 1;
    f->weights.head.parts[0] = random_tensor(&seed, SL_F32, VOCABULARY, SMALL.shape.hidden);
    row_of(&f->weights.embedding, POISON)[5] = NAN;
    f->tokens[SPOILED][0] = f->tokens[SPOILED][1] = POISON;
    load_experts_alone(f);

    result *together[SEQUENCES];
    sl_span prompt[SEQUENCES], reply[SEQUENCES];
    for (int i = 0; i < SEQUENCES; i++) {
        together[i] = new_results(f, prompts[i] + 1);
        prompt[i] = span_of(f, i, i, SL_PROMPT, 0, prompts[i], together[i]);
        reply[i] = span_of(f, i, i, SL_GENERATED, prompts[i], prompts[i] + 1, together[i]);
    }
    step(f->model, prompt, SEQUENCES);
    step(f->model, reply, SEQUENCES);
    for (int i = 0; i < SEQUENCES; i++) {
        result *alone = read_alone(f, f->model, SEQUENCES + i, i, prompts[i], prompts[i] + 1);
        if (i == SPOILED)
            assert_spoiled(f, together[i], prompts[i] + 1);
        else
            assert_same_bits("beside a spoiled row", together[i], alone, prompts[i] + 1);
        free(alone);
        free(together[i]);
    }
    free_fixture(f);
}

static struct CMUnitTest test_of(const trial *test) {
    return (struct CMUnitTest){.name = test->model.name,
                               .test_func = matches_the_reference,
                               .initial_state = (void *)test};
}

static int run_trials(void) {
    trial of_type[SL_TYPE_COUNT];
    struct CMUnitTest tests[SL_COUNT(TRIALS) + SL_TYPE_COUNT];
    for (size_t i = 0; i < SL_COUNT(TRIALS); i++) tests[i] = test_of(&TRIALS[i]);
    for (sl_type type = 0; type < SL_TYPE_COUNT; type++) {
        of_type[type] = (trial){{sl_types[type].name,
                                 {.hidden = 256, .ffn = 256, .experts = {4, 2, 256}, LAYERS(1)},
                                 .ffn = ALL(type),
                                 .experts = ALL(type)},
                                .prompt = 24};
        tests[SL_COUNT(TRIALS) + type] = test_of(&of_type[type]);
    }
    return cmocka_run_group_tests_name("against the reference", tests, NULL, NULL);
}

int main(void) {
    if (device_is_missing()) return EXIT_SKIPPED;
    const struct CMUnitTest same_bits[] = {SAME_BITS_TESTS};
    const struct CMUnitTest damage[] = {cmocka_unit_test(a_score_that_is_not_finite_spoils_its_row),
                                        cmocka_unit_test(a_spoiled_row_spoils_no_other)};
    int failed = run_trials();
    for (size_t i = 0; i < SL_COUNT(MODELS); i++)
        failed += run_on_model(&MODELS[i], same_bits, SL_COUNT(same_bits));
    return failed + cmocka_run_group_tests(damage, NULL, NULL);
}
