/* The ragged step of dense models on either back end, with random weights: what must change no
 * bit, and what must agree closely. The goldens tie the results themselves to transformers. */
#include "backend/same_bits.h"

/* Relative L2 error of logits between different arithmetic. With 8 bits the least difference in a
 * key can change how it is rounded. */
static const double AGREEMENT[] = {[SL_KV_16] = 1e-2, [SL_KV_8] = 3e-2};

#define WIDTHS .hidden = 256, .ffn = 512
#define MOSTLY_FLOATS .embedding = SL_Q8_0, .output = SL_F16, .ffn = {SL_BF16, SL_BF16, SL_Q6_K}

/* The 8-bit models attend once: a second layer of sharp attention would multiply the error. */
static const recipe MODELS[] = {
    {"hybrid", {WIDTHS, HYBRID_LAYERS}, SL_KV_16, MOSTLY_FLOATS},
    {"plain attention", {WIDTHS, PLAIN_LAYERS(2)}, SL_KV_16, MOSTLY_FLOATS, .input = SL_F16},
    {"hybrid, all quantized",
     {.hidden = 512, .ffn = 768, HYBRID_LAYERS},
     .embedding = SL_Q6_K,
     .input = SL_Q5_K,
     .output = SL_Q8_0,
     .ffn = {SL_Q4_K, SL_Q4_K, SL_Q6_K}},
    {"hybrid, 8-bit KV", {WIDTHS, HYBRID_LAYERS}, SL_KV_8, MOSTLY_FLOATS},
    {"plain attention, 8-bit KV",
     {WIDTHS, PLAIN_LAYERS(1)},
     SL_KV_8,
     MOSTLY_FLOATS,
     .input = SL_F16},
};

/* Frees both. */
static void assert_agree(const fixture *f, result *got, result *wanted, int rows) {
    double bound = AGREEMENT[f->recipe->kv];
    for (int row = 0; row < rows; row++) {
        double error = logit_distance(&got[row], &wanted[row]);
        if (!(error <= bound))
            fail_msg("row %d of %d differs by %.3g, above %.3g", row, rows, error, bound);
    }
    free(got);
    free(wanted);
}

static void decode_agrees_with_prefill(void **state) {
    const fixture *f = *state;
    assert_agree(f, read_alone(f, f->model, 0, 0, 0, 70), read_alone(f, f->model, 1, 0, 70, 70),
                 70);
    assert_agree(f, read_alone(f, f->model, 0, 1, CONTEXT - 70, CONTEXT),
                 read_alone(f, f->model, 1, 1, CONTEXT, CONTEXT), CONTEXT);
}

static void a_prompt_continues_a_reply(void **state) {
    const fixture *f = *state;
    result *results = new_results(f, 200);
    sl_span spans[] = {span_of(f, 2, 0, SL_PROMPT, 0, 37, results),
                       span_of(f, 2, 0, SL_GENERATED, 37, 38, results),
                       span_of(f, 2, 0, SL_PROMPT, 38, 200, results)};
    for (size_t i = 0; i < SL_COUNT(spans); i++) step(f->model, &spans[i], 1);
    assert_agree(f, results, read_alone(f, f->model, 3, 0, 200, 200), 200);
}

enum { SAMPLE_PROMPT = 190, SAMPLE_ROWS = 200 };

static result *read_sample(recipe wanted, const sl_backend_ops *ops) {
    fixture *f = new_fixture(&wanted);
    f->model = load(f, ops, 2 * SL_PAGE_TOKENS);
    result *results = read_alone(f, f->model, 0, 3, SAMPLE_PROMPT, SAMPLE_ROWS);
    free_fixture(f);
    return results;
}

/* The CPU gives a dense model's K-quants 8-bit inputs, whose error would hide other errors. */
static recipe unquantized(const fixture *f) {
    recipe floats = *f->recipe;
    floats.embedding = SL_F32, floats.input = floats.output = SL_F16;
    floats.ffn = (ffn_types){SL_BF16, SL_BF16, SL_F16};
    return floats;
}

static void eight_bits_stay_close_to_sixteen(void **state) {
    recipe eight = unquantized(*state), sixteen = eight;
    sixteen.kv = SL_KV_16;
    result *got = read_sample(eight, &BACKEND), *wanted = read_sample(sixteen, &BACKEND);
    assert_true(logit_distance(got, wanted) > 0);
    assert_agree(*state, got, wanted, SAMPLE_ROWS);
}

#ifdef TEST_ON_GPU
static void the_gpu_agrees_with_the_cpu(void **state) {
    recipe floats = unquantized(*state);
    assert_agree(*state, read_sample(floats, &sl_cuda_backend),
                 read_sample(floats, &sl_cpu_backend), SAMPLE_ROWS);
}

static void split_sums_agree_with_whole_ones(void **state) {
    recipe whole = *((fixture *)*state)->recipe, split = whole;
    split.may_split = true;
    result *got = read_sample(split, &BACKEND), *wanted = read_sample(whole, &BACKEND);
    assert_true(logit_distance(got, wanted) > 0);
    assert_agree(*state, got, wanted, SAMPLE_ROWS);
}
#endif

static void a_draw_follows_the_logits_and_the_penalties(void **state) {
    const fixture *f = *state;
    sl_sampling rule = {.top_p = 1, .presence_penalty = 1000, .repetition_penalty = 1};
    result *results = new_results(f, 40);
    bool used[VOCABULARY] = {0};
    assert_int_equal(sl_model_begin_reply(f->model, 1, f->tokens[0], 20, NULL), SLUICE_OK);
    for (int end = 20; end <= 40; end++) {
        sl_span span = end == 20 ? span_of(f, 1, 0, SL_PROMPT, 0, end, results)
                                 : span_of(f, 1, 0, SL_GENERATED, end - 1, end, results);
        span.sampling = &rule;
        step(f->model, &span, 1);
        const float *logits = results[end - 1].logits;
        int best = -1;
        for (int i = 0; i < f->weights.shape.tokens; i++)
            if (!used[i] && (best < 0 || logits[i] > logits[best])) best = i;
        assert_int_equal(span.sampled, best);
        used[span.sampled] = true;
    }
    free(results);
}

/* Goes on in another slot, on the first `cached` tokens of the pages of slot `text`. */
static void assert_resumes(const fixture *f, int text, int snapshot, int cached,
                           const result *wanted, int prompt) {
    const int slot = SLOTS - 1;
    int32_t pages[SLOT_PAGES];
    for (int i = 0; i < SLOT_PAGES; i++)
        pages[i] = f->pages[i < cached / SL_PAGE_TOKENS ? text : slot][i];
    assert_int_equal(sl_model_restore(f->model, slot, snapshot, NULL), SLUICE_OK);
    result *got = new_results(f, prompt + 1);
    sl_span spans[] = {span_of(f, slot, text, SL_PROMPT, cached, prompt, got),
                       span_of(f, slot, text, SL_GENERATED, prompt, prompt + 1, got)};
    for (size_t i = 0; i < SL_COUNT(spans); i++) {
        spans[i].pages = pages;
        step(f->model, &spans[i], 1);
    }
    assert_same_bits("after a snapshot", got + cached, wanted + cached, prompt + 1 - cached);
    free(got);
}

/* Saves fall inside a pass, at the end of one, at the end of a span, and behind a neighbour. */
static void a_snapshot_resumes_with_the_same_bits(void **state) {
    const fixture *f = *state;
    const int page = SL_PAGE_TOKENS, prompt = 3 * page + 1;
    result *wanted[] = {read_alone(f, f->model, 3, 0, prompt, prompt + 1),
                        read_alone(f, f->model, 3, 1, prompt, prompt + 1)};
    result *saving[] = {new_results(f, prompt), new_results(f, prompt), new_results(f, 5)};
    sl_span spans[] = {span_of(f, 0, 0, SL_PROMPT, 0, prompt, saving[0]),
                       span_of(f, 2, 2, SL_PROMPT, 0, 5, saving[2]),
                       span_of(f, 1, 1, SL_PROMPT, 0, 2 * page, saving[1])};
    spans[0].saves = (sl_save[]){{page - 1, 2}, {2 * page - 1, 0}, {3 * page - 1, 3}};
    spans[0].save_count = 3;
    spans[2].saves = (sl_save[]){{2 * page - 1, 1}};
    spans[2].save_count = 1;
    step(f->model, spans, SL_COUNT(spans));
    assert_same_bits("while saving", saving[0], wanted[0], prompt);
    for (int i = 0; i < spans[0].save_count; i++)
        assert_resumes(f, 0, spans[0].saves[i].snapshot, (i + 1) * page, wanted[0], prompt);
    assert_resumes(f, 1, 1, 2 * page, wanted[1], prompt);
    assert_resumes(f, 0, 2, page, wanted[0], prompt); /* using a snapshot leaves it as it was */

    spans[0] = span_of(f, 2, 2, SL_PROMPT, 0, 5, saving[2]);
    spans[1] = spans[2];
    spans[1].saves = (sl_save[]){{page - 1, 0}};
    step(f->model, spans, 2);
    assert_resumes(f, 1, 0, page, wanted[1], prompt);
    for (size_t i = 0; i < SL_COUNT(saving); i++) free(saving[i]);
    for (size_t i = 0; i < SL_COUNT(wanted); i++) free(wanted[i]);
}

/* The prefix cache counts on the first part: a draw vouches for all the state before it. */
static void a_nan_shows_in_the_draw_and_harms_no_other_text(void **state) {
    recipe poisoned = *((const fixture *)*state)->recipe;
    fixture *f = new_poisoned_fixture(&poisoned);
    const int prompt = 70, end = prompt + 2, spoiled = 3 * SL_PAGE_TOKENS;
    result *wanted = read_alone(f, f->model, 0, 0, prompt, end);
    result *bad = new_results(f, spoiled), *beside = new_results(f, prompt);
    f->tokens[1][3] = POISON;
    sl_span spans[] = {span_of(f, 1, 1, SL_PROMPT, 0, spoiled, bad),
                       span_of(f, 2, 0, SL_PROMPT, 0, prompt, beside)};
    spans[0].sampling = &(sl_sampling){.top_p = 1, .repetition_penalty = 1};
    step(f->model, spans, SL_COUNT(spans));
    assert_int_equal(spans[0].sampled, SL_NO_TOKEN);
    assert_same_bits("beside a NaN", beside, wanted, prompt);
    result *after = read_alone(f, f->model, 1, 0, prompt, end);
    assert_same_bits("in the slot and pages of a NaN", after, wanted, end);
    free(after);
    free(beside);
    free(bad);
    free(wanted);
    free_fixture(f);
}

static void impossible_saves_are_refused(void **state) {
    const fixture *f = *state;
    result *results = new_results(f, 128);
    const sl_save wrong[][2] = {{{62, 0}, {127, 1}},  {{127, 0}, {63, 1}},
                                {{63, 0}, {191, 1}},  {{63, 1}, {127, 1}},
                                {{63, -1}, {127, 1}}, {{63, 0}, {127, SNAPSHOTS}}};
    for (size_t i = 0; i < SL_COUNT(wrong); i++) {
        sl_span span = span_of(f, 0, 0, SL_PROMPT, 0, 128, results);
        span.saves = wrong[i], span.save_count = 2;
        assert_int_equal(sl_model_step(f->model, &span, 1, NULL), SLUICE_ERR_ARGUMENT);
    }
    assert_int_equal(sl_model_restore(f->model, 0, SNAPSHOTS, NULL), SLUICE_ERR_ARGUMENT);
    assert_int_equal(sl_model_restore(f->model, SLOTS, 0, NULL), SLUICE_ERR_ARGUMENT);
    free(results);
}

static void impossible_steps_are_refused(void **state) {
    const fixture *f = *state;
    result *results = new_results(f, CONTEXT + 1);
    sl_span good = span_of(f, 0, 0, SL_PROMPT, 0, 2, results), twice[] = {good, good};
    sl_span wrong[] = {good, good, good, good};
    wrong[0].slot = SLOTS;
    wrong[1].tokens = (int32_t[]){0, VOCABULARY};
    wrong[2].pages = (int32_t[]){SLOTS * SLOT_PAGES};
    wrong[3].kind = SL_GENERATED;
    for (size_t i = 0; i < SL_COUNT(wrong); i++)
        assert_int_equal(sl_model_step(f->model, &wrong[i], 1, NULL), SLUICE_ERR_ARGUMENT);
    assert_int_equal(sl_model_step(f->model, twice, 2, NULL), SLUICE_ERR_ARGUMENT);
    good.position = CONTEXT - 1;
    assert_int_equal(sl_model_step(f->model, &good, 1, NULL), SLUICE_ERR_CONTEXT);
    assert_true(isnan(results[0].logits[0]));
    free(results);
}

int main(void) {
    if (device_is_missing()) return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        SAME_BITS_TESTS,
        cmocka_unit_test(decode_agrees_with_prefill),
        cmocka_unit_test(a_prompt_continues_a_reply),
        cmocka_unit_test(a_draw_follows_the_logits_and_the_penalties),
        cmocka_unit_test(a_snapshot_resumes_with_the_same_bits),
        cmocka_unit_test(a_nan_shows_in_the_draw_and_harms_no_other_text),
        cmocka_unit_test(impossible_saves_are_refused),
        cmocka_unit_test(impossible_steps_are_refused),
#ifdef TEST_ON_GPU
        cmocka_unit_test(the_gpu_agrees_with_the_cpu),
        cmocka_unit_test(split_sums_agree_with_whole_ones),
#endif
        cmocka_unit_test(eight_bits_stay_close_to_sixteen), /* last: only 8-bit models take it */
    };
    int failed = 0;
    for (const recipe *model = MODELS; model < MODELS + SL_COUNT(MODELS); model++)
        failed += run_on_model(model, tests, SL_COUNT(tests) - (model->kv != SL_KV_8));
    return failed;
}
