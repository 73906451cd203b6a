/* The verification of drafts on either back end, with random weights: whatever is drafted, logits,
 * experts and draws have the bits of plain steps. */
#include "backend/replies.h"

#define DENSE .hidden = 256, .ffn = 256
#define QUANTIZED                                                                                  \
    .embedding = SL_Q6_K, .input = SL_Q5_K, .output = SL_Q8_0, .ffn = {SL_Q4_K, SL_Q4_K, SL_Q6_K}, \
    .drafts = SL_MAX_DRAFTS
#define TWO_GDN_LAYERS                                                                             \
    .gdn_layers = 2, .attention_layers = 1, .attention = {2, 1, 256, 64, 1e7f, true},              \
    .gdn = {1, 2, 128, 128, GDN_PAIRING_GROUPED}

/* To save a CPU's time, only its first model takes more than the first few tests. */
enum { FEW_TESTS = 2 };
#ifdef TEST_ON_GPU
enum { FULLY_TESTED = INT32_MAX };
#else
enum { FULLY_TESTED = 1 };
#endif

static const recipe MODELS[] = {
    {"two GDN layers, experts, 8-bit KV",
     {.hidden = 256, .ffn = 256, .experts = {12, 2, 256}, TWO_GDN_LAYERS},
     SL_KV_8,
     QUANTIZED,
     .experts = {SL_Q4_K, SL_Q4_K, SL_Q5_K}},
    {"hybrid, dense", {DENSE, HYBRID_LAYERS}, QUANTIZED},
    {"plain attention, floats",
     {DENSE, PLAIN_LAYERS(1)},
     .input = SL_F16,
     .output = SL_BF16,
     .drafts = SL_MAX_DRAFTS},
    {"the naive GDN kernel", {DENSE, TWO_GDN_LAYERS}, QUANTIZED, .gdn.kernel = GDN_KERNEL_NAIVE},
    {"GDN in separate steps", {DENSE, TWO_GDN_LAYERS}, QUANTIZED, .gdn.unfused = true},
};

/* The reply is followed several times, so runs cross the edges of pages in many ways. */
static void every_length_and_rejection_gives_the_plain_reply(void **state) {
    const fixture *f = *state;
    reply *wanted = plain_reply(f, 0, 40, LONGEST_REPLY, &SEEDED);
    follower *s = NULL;
    for (int drafts = 0; drafts <= SL_MAX_DRAFTS; drafts++)
        for (int right = 0; right <= drafts; right++) {
            if (!s || s->position + drafts >= wanted->end) {
                free(s);
                s = new_follower(f, wanted, 1);
                follow(s, 0, 0);
            }
            follow(s, drafts, right);
        }
    free(s);
    free(wanted);
}

static sl_span random_span(follower *s, uint64_t *seed) {
    int drafts = random_below(seed, 3) ? (int)random_below(seed, SL_MAX_DRAFTS + 1) : 0;
    int right = (int)random_below(seed, (uint64_t)drafts + 1);
    return next_span(s, drafts, right);
}

/* Sequences join one step after another, and most steps have more rows than a pass. The last
 * sequence is fed its tokens and draws none. */
static void sequences_share_steps_with_drafts_of_any_length(void **state) {
    enum { DRAWING = SLOTS - 1, STEPS = 8, MOST_GROWTH = STEPS * (1 + SL_MAX_DRAFTS) };
    const fixture *f = *state;
    const int prompts[DRAWING] = {1, 60, 70, 5, 30};
    reply *wanted[DRAWING];
    follower *followers[DRAWING];
    for (int i = 0; i < DRAWING; i++)
        wanted[i] =
            plain_reply(f, i, prompts[i], prompts[i] + MOST_GROWTH, i % 2 ? &SEEDED : &GREEDY);
    for (int i = 0; i < DRAWING; i++) followers[i] = new_follower(f, wanted[i], i);
    result *alone = read_alone(f, f->model, DRAWING, 0, 0, STEPS), *fed = new_results(f, STEPS);
    uint64_t seed = 3;
    for (int now = 0; now < STEPS; now++) {
        sl_span spans[SLOTS];
        int count = SL_MIN(2 + now, DRAWING);
        for (int i = 0; i < count; i++) spans[i] = random_span(followers[i], &seed);
        spans[count] = span_of(f, DRAWING, 0, SL_GENERATED, now, now + 1, fed);
        step(f->model, spans, count + 1);
        for (int i = 0; i < count; i++) check_span(followers[i], &spans[i]);
    }
    assert_same_bits("beside drafts", fed, alone, STEPS);
    for (int i = 0; i < DRAWING; i++) free(followers[i]), free(wanted[i]);
    free(fed);
    free(alone);
}

static void accepted_drafts_can_be_taken_back(void **state) {
    const fixture *f = *state;
    reply *wanted = plain_reply(f, 1, 50, LONGEST_REPLY, &GREEDY);
    follower *s = new_follower(f, wanted, 2);
    follow(s, 0, 0);
    for (int count = 1; count <= SL_MAX_DRAFTS; count++) {
        int position = s->position;
        follow(s, SL_MAX_DRAFTS, SL_MAX_DRAFTS);
        take_back(s, position, 1 + count % 4); /* only the last call counts */
        take_back(s, position, count);
    }
    follow(s, 7, 2);
    sl_model_keep(f->model, 6); /* rejected drafts stay so */
    follow(s, 0, 0);
    sl_model_keep(f->model, 1); /* this is not for the next step */
    follow(s, 7, 7);
    while (s->position < wanted->end) follow(s, 0, 0);
    free(s);
    free(wanted);
}

/* Drafts that wait to be settled must not be played onto the restored state. */
static void a_snapshot_replaces_unsettled_drafts(void **state) {
    const fixture *f = *state;
    reply *wanted = plain_reply(f, 2, SL_PAGE_TOKENS + 5, 90, &SEEDED);
    follower *s = new_follower(f, wanted, 3);
    sl_span span = next_span(s, 0, 0);
    span.saves = &(sl_save){SL_PAGE_TOKENS - 1, 1}, span.save_count = 1;
    step(f->model, &span, 1);
    check_span(s, &span);
    follow(s, 9, 6);
    assert_int_equal(sl_model_restore(f->model, s->slot, 1, NULL), SLUICE_OK);
    result *got = new_results(f, wanted->prompt);
    span = span_of(f, s->slot, 2, SL_PROMPT, SL_PAGE_TOKENS, wanted->prompt, got);
    step(f->model, &span, 1);
    assert_same_bits("after a snapshot", got + SL_PAGE_TOKENS, wanted->results + SL_PAGE_TOKENS,
                     span.count);
    free(got);
    free(s);
    free(wanted);
}

/* The rejected draft also lies in the pages of the steps after it. */
static void a_nan_in_a_later_draft_touches_no_kept_row(void **state) {
    recipe poisoned = *((const fixture *)*state)->recipe;
    fixture *f = new_poisoned_fixture(&poisoned);
    reply *wanted = plain_reply(f, 3, 55, 120, &SEEDED);
    follower *s = new_follower(f, wanted, 4);
    follow(s, 0, 0);
    for (int right = 0; right < 8; right++) {
        sl_span span = next_span(s, 9, right);
        s->tokens[1 + right] = POISON;
        step(f->model, &span, 1);
        check_span(s, &span);
        follow(s, 0, 0);
    }
    sl_span spoiled = next_span(s, 3, 3);
    s->tokens[0] = POISON;
    step(f->model, &spoiled, 1);
    assert_int_equal(spoiled.accepted, 0);
    assert_int_equal(spoiled.sampled, SL_NO_TOKEN);
    free(s);
    free(wanted);
    free_fixture(f);
}

static void impossible_drafts_are_refused_and_change_nothing(void **state) {
    const fixture *f = *state;
    reply *wanted = plain_reply(f, 4, 10, 40, &GREEDY);
    follower *s = new_follower(f, wanted, 0);
    follow(s, 0, 0);
    follow(s, 5, 5);
    sl_span good = next_span(s, 2, 2), wrong[] = {good, good, good};
    wrong[0].sampling = NULL;
    wrong[1].tokens = wanted->tokens, wrong[1].count = SL_MAX_DRAFTS + 2;
    wrong[2].tokens = (int32_t[]){0, 1, VOCABULARY};
    for (size_t i = 0; i < SL_COUNT(wrong); i++)
        assert_int_equal(sl_model_step(f->model, &wrong[i], 1, NULL), SLUICE_ERR_ARGUMENT);
    good.position = CONTEXT - 2;
    assert_int_equal(sl_model_step(f->model, &good, 1, NULL), SLUICE_ERR_CONTEXT);
    assert_int_equal(sl_model_most_drafts(f->model), 0);
    sl_draft_request request = {.pages = f->pages[0], .sampling = &GREEDY, .count = 1};
    assert_int_equal(sl_model_draft(f->model, &request, 1, VOCABULARY, NULL), SLUICE_ERR_ARGUMENT);
    take_back(s, wanted->prompt, 3);
    follow(s, 15, 15);
    free(s);
    free(wanted);
}

static sluice_status take_any_shape(const sl_device *device, const sl_shape *shape,
                                    sluice_error *error) {
    (void)device, (void)shape, (void)error;
    return SLUICE_OK;
}

static void limits_that_cannot_verify_are_refused(void **state) {
    (void)state;
    fixture *f = new_fixture(&MODELS[0]);
    sl_backend_ops ops = BACKEND;
    ops.check_shape = take_any_shape; /* the CPU would refuse the kernel itself */
    const struct {
        int drafts;
        sluice_status status;
        const char *cause;
    } cases[] = {{1, SLUICE_ERR_UNSUPPORTED, "'chunked' cannot verify"},
                 {-1, SLUICE_ERR_ARGUMENT, "-1 drafts"},
                 {SL_MAX_DRAFTS + 1, SLUICE_ERR_ARGUMENT, "16 drafts"}};
    for (size_t i = 0; i < SL_COUNT(cases); i++) {
        sl_limits limits = {1, 1, 1, SL_PAGE_TOKENS, .drafts = cases[i].drafts};
        sl_device device = {.gdn.kernel = GDN_KERNEL_CHUNKED};
        sluice_error error;
        assert_int_equal(
            sl_model_load(&f->weights, &ops, &device, &limits, NULL, NULL, &f->model, &error),
            cases[i].status);
        assert_non_null(strstr(error.message, cases[i].cause));
    }
    free_fixture(f);
}

int main(void) {
    if (device_is_missing()) return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(accepted_drafts_can_be_taken_back),
        cmocka_unit_test(a_nan_in_a_later_draft_touches_no_kept_row),
        cmocka_unit_test(every_length_and_rejection_gives_the_plain_reply),
        cmocka_unit_test(sequences_share_steps_with_drafts_of_any_length),
        cmocka_unit_test(a_snapshot_replaces_unsettled_drafts),
        cmocka_unit_test(impossible_drafts_are_refused_and_change_nothing),
    };
    const struct CMUnitTest loading[] = {cmocka_unit_test(limits_that_cannot_verify_are_refused)};
    int failed = cmocka_run_group_tests(loading, NULL, NULL);
    for (size_t i = 0; i < SL_COUNT(MODELS); i++)
        failed += run_on_model(&MODELS[i], tests, i < FULLY_TESTED ? SL_COUNT(tests) : FEW_TESTS);
    return failed;
}
