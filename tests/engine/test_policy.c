/* Automatic draft lengths, on invented devices. The GPUs are the hard case of a small model, where
 * recording a graph takes as long as several steps. */
#include "base/sizes.h"
#include "engine/invented.h"

#define assert_at_least(value, bound) assert_at_most(-(value), -(bound))

enum { DENSE, EXPERTS, DFLASH, CPU, SLOW_CPU, DEVICE_COUNT, SEEDS = 8 };

static const invented_device DEVICES[DEVICE_COUNT] = {
    [DENSE] = {{1, 1.2, 1.25, 1.9, 2, 3.5}, .pass = 0.1, .recording = 8},
    [EXPERTS] = {{1, 1.4, 1.6, 1.9, 2.2, 3.5}, .pass = 0.1, .recording = 4},
    [DFLASH] = {{1, 1.2, 1.25, 1.9, 2, 3.5}, .pass = 0.4, .in_one_pass = true, .recording = 8},
    [CPU] = {{1, 1.3, 2, 3.6, 7, 14}, .pass = 0.3},
    [SLOW_CPU] = {{1, 2, 4, 8, 16, 32}, .pass = 0.3}};

static void rejected_drafts_cost_little_even_in_a_first_short_reply(void **state) {
    (void)state;
    for (int device = 0; device < DEVICE_COUNT; device++) {
        invented_engine *engine = invent(DEVICES[device], 0, 1);
        assert_at_least(speedup_over(1, 128), 0.975);
        assert_at_least(speedup_over(1, 3000), 0.99);
        assert_at_least(speedup_over(8, 500), 0.985);
        assert_int_equal(engine->counts[SL_BY_MTP].rounds, 0);
    }
}

/* The engine has recorded the graphs that it needs on the way down. */
static void a_rejecting_reply_after_good_ones_costs_little(void **state) {
    (void)state;
    for (int device = 0; device < DEVICE_COUNT; device++) {
        invented_engine *engine = invent(DEVICES[device], 0.8, 1);
        speedup_over(1, 2000);
        memset(engine->recorded, true, sizeof engine->recorded);
        sl_speculation_free(&engine->replies[0].speculation);
        engine->replies[0].chance = 0;
        assert_at_least(speedup_over(1, 128), 0.95);
        assert_at_least(speedup_over(1, 1000), 0.985);
    }
}

static void lengths_come_near_the_best_for_any_acceptance_and_load(void **state) {
    (void)state;
    const double chances[] = {0.3, 0.55, 0.7, 0.85, 1};
    for (int device = 0; device < DEVICE_COUNT; device++) {
        for (size_t i = 0; i < SL_COUNT(chances); i++) {
            for (int runs = 1; runs <= 16; runs *= 4) {
                invent(DEVICES[device], chances[i], i);
                speedup_over(runs, 300);
                double best = best_speedup(DEVICES[device], chances[i], runs);
                assert_at_least(speedup_over(runs, 1500), fmax(0.88 * best, 0.97));
            }
        }
    }
}

static void good_drafts_are_found_within_a_few_tokens(void **state) {
    (void)state;
    for (int device = DENSE; device <= DFLASH; device++) {
        invented_engine *engine = invent(DEVICES[device], 1, 1);
        speedup_over(1, 6);
        assert_true(engine->counts[SL_BY_MTP].rounds > 0);
    }
}

static void speed_returns_when_the_text_changes(void **state) {
    (void)state;
    for (int device = DENSE; device <= DFLASH; device++) {
        double sum = 0;
        for (int seed = 0; seed < SEEDS; seed++) {
            invented_engine *engine = invent(DEVICES[device], 0, seed);
            speedup_over(1, 1000 + 7 * seed);
            engine->replies[0].chance = 0.9;
            sum += speedup_over(1, 400);
        }
        assert_at_least(sum / SEEDS, 1.5);
    }
}

static void stalls_and_changes_of_speed_do_not_mislead(void **state) {
    (void)state;
    double best = best_speedup(DEVICES[DENSE], 0.75, 1);
    for (int seed = 0; seed < 3 * SEEDS; seed++) {
        invented_engine *engine = invent(DEVICES[DENSE], 0.75, seed);
        engine->stalls = 0.03;
        for (int phase = 0; phase < 6; phase++) {
            engine->slowdown = phase % 2 ? 4 : 1;
            speedup_over(1, 500);
        }
        engine->stalls = 0;
        assert_at_least(speedup_over(1, 2000), 0.88 * best);
    }
}

static void rows_go_to_the_replies_that_accept_them(void **state) {
    (void)state;
    invented_engine *engine = invent(DEVICES[DENSE], 0.9, 1);
    engine->replies[1].chance = engine->replies[3].chance = 0;
    assert_at_least(speedup_over(4, 2000), 1.2);
    assert_true(engine->replies[0].speculation.drafted >
                10 * engine->replies[1].speculation.drafted);
}

static void each_number_of_replies_needs_few_graphs(void **state) {
    (void)state;
    invented_engine *engine = invent(DEVICES[EXPERTS], 0.7, 1);
    for (int runs = 1; runs <= MOST_RUNS; runs++) speedup_over(runs, 100);
    assert_in_range(engine->recordings, MOST_RUNS + 1, 3 * MOST_RUNS);
    assert_false(sl_policy_has_room(&engine->speculator.policy, MOST_RUNS));
}

/* The reply copies the prompt, with a new token now and then. */
static void copy_with_edits(invented_reply *reply) {
    for (int i = 0; i < PROMPT_TOKENS; i++)
        if (i % 100 != 99) reply->tokens[reply->count + i] = reply->tokens[i];
}

static void lookup_takes_over_for_a_copy_and_gives_way_after_it(void **state) {
    (void)state;
    invented_engine *engine = invent(DEVICES[DENSE], 0.7, 1);
    const sl_draft_counts *network = &engine->counts[SL_BY_MTP];
    const sl_draft_counts *lookup = &engine->counts[SL_BY_LOOKUP];
    speedup_over(1, 200);
    assert_int_equal(lookup->rounds, 0);
    copy_with_edits(&engine->replies[0]);
    assert_at_least(speedup_over(1, PROMPT_TOKENS), 5);
    uint64_t network_rounds = network->rounds;
    assert_at_least(speedup_over(1, 500), 1.35);
    assert_true(network->rounds > network_rounds + 100);
}

/* Every pair of tokens has occurred before, and was followed by something else. */
static void matches_that_mislead_are_never_verified(void **state) {
    (void)state;
    invented_engine *engine = invent((invented_device){.steps = {1, 1.2, 1.25, 1.9, 2, 3.5}}, 0, 1);
    int32_t *tokens = engine->replies[0].tokens;
    for (size_t i = 0; i < 600; i++) {
        tokens[3 * i] = tokens[PROMPT_TOKENS + i];
        tokens[3 * i + 1] = tokens[PROMPT_TOKENS + i + 1];
    }
    speedup_over(1, 500);
    assert_true(engine->speculator.pooled[SL_LOOKUP].trials[0] > 100);
    assert_int_equal(engine->counts[SL_BY_LOOKUP].rounds, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rejected_drafts_cost_little_even_in_a_first_short_reply),
        cmocka_unit_test(a_rejecting_reply_after_good_ones_costs_little),
        cmocka_unit_test(lengths_come_near_the_best_for_any_acceptance_and_load),
        cmocka_unit_test(good_drafts_are_found_within_a_few_tokens),
        cmocka_unit_test(speed_returns_when_the_text_changes),
        cmocka_unit_test(stalls_and_changes_of_speed_do_not_mislead),
        cmocka_unit_test(rows_go_to_the_replies_that_accept_them),
        cmocka_unit_test(each_number_of_replies_needs_few_graphs),
        cmocka_unit_test(lookup_takes_over_for_a_copy_and_gives_way_after_it),
        cmocka_unit_test(matches_that_mislead_are_never_verified),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
