/* The memory plan, on an invented device whose arithmetic is easy to follow. */
#include "support/check.h"

#include "engine/plan.h"

#include <string.h>

enum { TRAINED = 100000, PASS_ROWS = 1024, TOKEN_BYTES = 1 << 16, STATE_BYTES = 1 << 20 };

static size_t no_matrix_bytes(const sl_stack *stack) {
    (void)stack;
    return 0;
}

static size_t no_vector_bytes(int count) {
    (void)count;
    return 0;
}

static void plan_memory(const sl_device *device, const sl_shape *shape, const sl_limits *limits,
                        sl_memory *memory) {
    (void)device;
    memory->state =
        (size_t)limits->slots * STATE_BYTES + limits->snapshots * sl_snapshot_bytes(shape);
    memory->kv = (size_t)limits->pages * SL_PAGE_TOKENS * TOKEN_BYTES;
    if (limits->kv == SL_KV_8) memory->kv /= 2;
    memory->scratch = 0;
}

static const sl_backend_ops OPS = {.pass_rows = PASS_ROWS,
                                   .matrix_bytes = no_matrix_bytes,
                                   .vector_bytes = no_vector_bytes,
                                   .plan = plan_memory};

static sl_plan plan;
static sluice_error error;

static const sl_weights WEIGHTS = {.trained_context = TRAINED};

/* A device that has room for one sequence of `room` tokens of 16 bits. */
static sl_target card_for(size_t room) {
    return (sl_target){.ops = &OPS,
                       .info = {.name = "the card",
                                .free_bytes = SL_PLAN_HEADROOM + STATE_BYTES + room * TOKEN_BYTES}};
}

static sluice_status make(size_t room, sluice_options options, sl_demand demand) {
    sl_target target = card_for(room);
    return sl_plan_make(&WEIGHTS, &target, &options, demand, &plan, &error);
}

static const sluice_options DEFAULTS = {0};

static void the_default_context_is_lowered_to_what_fits(void **state) {
    (void)state;
    assert_int_equal(make(TRAINED, DEFAULTS, sl_usual_demand()), SLUICE_OK);
    assert_int_equal(plan.limits.context, SL_DEFAULT_CONTEXT);
    assert_int_equal(make(5200, DEFAULTS, sl_usual_demand()), SLUICE_OK);
    assert_int_equal(plan.limits.context, 5120);
    assert_int_equal(make(5200, DEFAULTS, (sl_demand){5130, SL_DEFAULT_CONTEXT, "it"}), SLUICE_OK);
    assert_int_equal(plan.limits.context, 5130);
    assert_int_equal(make(200000, DEFAULTS, (sl_demand){2, 150000, "it"}), SLUICE_OK);
    assert_int_equal(plan.limits.context, TRAINED);
}

static void a_context_that_was_asked_for_is_never_lowered(void **state) {
    (void)state;
    assert_int_equal(make(5120, (sluice_options){.context = 5120}, sl_usual_demand()), SLUICE_OK);
    assert_int_equal(make(5120, (sluice_options){.context = 5121}, sl_usual_demand()),
                     SLUICE_ERR_MEMORY);
    assert_non_null(strstr(error.message, "needs 325.0 MiB for a context of 5121"));
    assert_non_null(strstr(error.message, "the card has 577.0 MiB free"));
    assert_non_null(strstr(error.message, "a context of 5120 would fit"));
}

static void a_model_that_cannot_fit_says_so(void **state) {
    (void)state;
    assert_int_equal(make(10, DEFAULTS, sl_usual_demand()), SLUICE_ERR_MEMORY);
    assert_non_null(strstr(error.message, "use a smaller model"));
}

static void a_refusal_offers_eight_bits_only_where_they_would_fit(void **state) {
    (void)state;
    const struct {
        size_t room;
        sluice_options options;
        const char *ending;
    } cases[] = {
        {5120, {.context = 10240}, "5120 would fit, and so would this one with --kv-bits 8"},
        {5120, {.context = 10241}, "; a context of 5120 would fit"},
        {5120, {.context = 10241, .kv_bits = 8}, "; a context of 10240 would fit"},
        {128, {0}, "; it would fit with --kv-bits 8"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_int_equal(make(cases[i].room, cases[i].options, sl_usual_demand()),
                         SLUICE_ERR_MEMORY);
        assert_string_equal(error.message + strlen(error.message) - strlen(cases[i].ending),
                            cases[i].ending);
    }
}

static void the_longest_context_is_the_last_that_fits(void **state) {
    (void)state;
    const int step = 256;
    uint64_t seed = 1;
    for (int round = 0; round < 500; round++) {
        size_t room = random_below(&seed, round % 2 ? 2 * TRAINED : 4 * step);
        sl_kv_type kv = random_below(&seed, 2) ? SL_KV_8 : SL_KV_16;
        sl_target target = card_for(room);
        int longest = sl_longest_context(&WEIGHTS, &target, 1, kv);
        sluice_options options = {.context = longest, .kv_bits = sl_kv_bits(kv)};
        if (longest) assert_int_equal(make(room, options, sl_usual_demand()), SLUICE_OK);
        options.context += step;
        assert_int_not_equal(make(room, options, sl_usual_demand()), SLUICE_OK);
    }
}

static void work_and_wishes_stay_within_the_model(void **state) {
    (void)state;
    assert_int_equal(make(200000, (sluice_options){.context = TRAINED + 1}, sl_usual_demand()),
                     SLUICE_ERR_ARGUMENT);
    assert_int_equal(make(200000, (sluice_options){.context = -1}, sl_usual_demand()),
                     SLUICE_ERR_ARGUMENT);
    assert_int_equal(make(200000, (sluice_options){.kv_bits = 4}, sl_usual_demand()),
                     SLUICE_ERR_ARGUMENT);
    assert_int_equal(make(200000, (sluice_options){.sequences = 257}, sl_usual_demand()),
                     SLUICE_ERR_ARGUMENT);
    assert_int_equal(make(200000, DEFAULTS, (sl_demand){TRAINED + 1, TRAINED + 1, "it"}),
                     SLUICE_ERR_CONTEXT);
    assert_int_equal(make(200000, (sluice_options){.context = 99}, (sl_demand){100, 100, "it"}),
                     SLUICE_ERR_CONTEXT);
}

static void a_pass_is_no_larger_than_needed(void **state) {
    (void)state;
    const int cases[][3] = {{100, 1, 128}, {5000, 1, PASS_ROWS}, {10, 200, 256}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        sluice_options options = {.context = cases[i][0], .sequences = cases[i][1]};
        assert_int_equal(make(TRAINED, options, sl_usual_demand()), SLUICE_OK);
        assert_int_equal(plan.limits.pass_rows, cases[i][2]);
    }
}

/* Its snapshots take a little over 4 MiB, which is 64 tokens. */
static sluice_status share(size_t room, sluice_options options) {
    static const sl_weights hybrid = {.shape = {.gdn_layers = 4, .gdn = {16, 16, 128, 128}},
                                      .trained_context = TRAINED};
    sl_target target = card_for(room);
    return sl_plan_shared(&hybrid, &target, &options, &plan, &error);
}

static int pool_tokens(void) {
    return plan.limits.pages * SL_PAGE_TOKENS;
}

static void a_scheduler_gets_what_the_memory_allows(void **state) {
    (void)state;
    assert_int_equal(share(2000000, DEFAULTS), SLUICE_OK);
    assert_true(plan.limits.slots == 32 && plan.limits.snapshots == 256);
    assert_true(plan.limits.context == TRAINED && pool_tokens() == 1 << 20);
    assert_int_equal(share(5000, DEFAULTS), SLUICE_OK);
    assert_in_range(plan.limits.slots, 2, 31);
    assert_in_range(plan.limits.snapshots, 1, 9);
    assert_in_range(plan.limits.context, 4096, 5000);

    uint64_t seed = 1;
    for (int round = 0; round < 300; round++) {
        size_t room = 256 + random_below(&seed, round % 2 ? 2 * TRAINED : 6000);
        assert_int_equal(share(room, DEFAULTS), SLUICE_OK);
        assert_true(plan.limits.context <= pool_tokens() && pool_tokens() <= (int)room);
        assert_true(plan.limits.context >= (int)room / 3 || plan.limits.context == TRAINED);
    }
    assert_int_equal(share(100, DEFAULTS), SLUICE_ERR_MEMORY);
}

static void wishes_for_a_scheduler_are_met_or_refused(void **state) {
    (void)state;
    sluice_options wishes = {
        .context = 1000, .sequences = 3, .pool_tokens = 6400, .snapshot_bytes = 10 << 20};
    assert_int_equal(share(TRAINED, wishes), SLUICE_OK);
    assert_true(plan.limits.context == 1000 && plan.limits.slots == 3);
    assert_true(pool_tokens() == 6400 && plan.limits.snapshots == 2);
    assert_int_equal(share(6400, wishes), SLUICE_ERR_MEMORY);
    assert_non_null(strstr(error.message, "a smaller pool or fewer snapshots"));
    assert_int_equal(make(TRAINED, wishes, sl_usual_demand()), SLUICE_ERR_ARGUMENT);

    assert_int_equal(share(TRAINED, (sluice_options){.pool_tokens = 640, .snapshot_bytes = -1}),
                     SLUICE_OK);
    assert_true(plan.limits.context == 640 && plan.limits.snapshots == 0);
    assert_int_equal(share(TRAINED, (sluice_options){.context = 641, .pool_tokens = 640}),
                     SLUICE_ERR_ARGUMENT);
    assert_int_equal(share(TRAINED, (sluice_options){.pool_tokens = INT64_MAX}),
                     SLUICE_ERR_ARGUMENT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_context_is_lowered_to_what_fits),
        cmocka_unit_test(a_context_that_was_asked_for_is_never_lowered),
        cmocka_unit_test(a_model_that_cannot_fit_says_so),
        cmocka_unit_test(a_refusal_offers_eight_bits_only_where_they_would_fit),
        cmocka_unit_test(the_longest_context_is_the_last_that_fits),
        cmocka_unit_test(work_and_wishes_stay_within_the_model),
        cmocka_unit_test(a_pass_is_no_larger_than_needed),
        cmocka_unit_test(a_scheduler_gets_what_the_memory_allows),
        cmocka_unit_test(wishes_for_a_scheduler_are_met_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
