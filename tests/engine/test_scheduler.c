/* Batching, limits, fairness and failures. A reply is held to the one that it gets alone on an
 * engine without a cache. Time is that of the rig's invented device. */
#include "engine/rig.h"

static rig cold;

static void thirty_two_at_once_equal_their_solo_replies(void **state) {
    (void)state;
    enum { COUNT = 32 };
    rig r = open_rig((rig_options){.slots = COUNT, .snapshots = 8});
    reply *got = must_allocate(COUNT, sizeof *got);
    for (int i = 0; i < COUNT; i++)
        submit(&r, job_of(text_numbered(i), 1 + 2 * i + i / 4, 8), &got[i]);
    int most = 0;
    for (; sl_scheduler_busy(r.scheduler); step(&r)) most = SL_MAX(most, counts_of(&r).generating);
    assert_int_equal(most, COUNT);
    for (int i = 0; i < COUNT; i++) {
        reply wanted = run(&cold, job_of(text_numbered(i), 1 + 2 * i + i / 4, 8));
        assert_same_reply(&got[i], &wanted);
    }
    free(got);
    close_rig(&r);
}

static void short_prompts_share_a_pass(void **state) {
    (void)state;
    rig r = open_rig((rig_options){.slots = 8});
    reply got[8];
    for (int i = 0; i < 8; i++) submit(&r, job_of(text_numbered(i), 20 + i, 1), &got[i]);
    prompt_passes = 0;
    step(&r);
    assert_int_equal(prompt_passes, 1);
    for (int i = 0; i < 8; i++) assert_int_equal(got[i].outcome.finish, SLUICE_FINISH_LENGTH);
    close_rig(&r);
}

/* Each can fill the pool alone, so the younger are set aside, some more than once. */
static void a_full_pool_delays_replies_but_changes_none(void **state) {
    (void)state;
    enum { COUNT = 4, CONTEXT = 6 * PAGE, REPLY = 140 };
    const int lengths[COUNT] = {60, 63, 70, 20};
    rig r = open_rig(
        (rig_options){.slots = 4, .context = CONTEXT, .pool_tokens = CONTEXT, .snapshots = 2});
    reply got[COUNT];
    for (int i = 0; i < COUNT; i++)
        submit(&r, sampled(job_of(text_numbered(i), lengths[i], REPLY), i), &got[i]);
    drain(&r);
    assert_true(counts_of(&r).set_aside >= 2);
    assert_true(counts_of(&r).replayed_tokens > 0);
    assert_true(got[0].longest_wait < 0.1); /* the oldest is never set aside */
    for (int i = 0; i < COUNT; i++) {
        reply wanted = run(&cold, sampled(job_of(text_numbered(i), lengths[i], REPLY), i));
        assert_same_reply(&got[i], &wanted);
    }
    close_rig(&r);
}

static void what_cannot_be_held_is_refused(void **state) {
    (void)state;
    rig r = open_rig((rig_options){.slots = 1, .context = 128, .pool_tokens = 128, .queue = 2});
    reply got[4];
    assert_int_equal(try_submit(&r, job_of(text_numbered(0), 128, 1), got), SLUICE_ERR_CONTEXT);
    assert_int_equal(try_submit(&r, job_of(NULL, 0, 1), got), SLUICE_ERR_ARGUMENT);
    assert_int_equal(try_submit(&r, job_of((int32_t[]){-1}, 1, 1), got), SLUICE_ERR_ARGUMENT);
    for (int i = 0; i < 3; i++) submit(&r, job_of(text_numbered(i), 127 - i, 0), &got[i]);
    assert_int_equal(try_submit(&r, job_of(text_numbered(3), 5, 1), &got[3]), SLUICE_ERR_BUSY);
    drain(&r);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(got[i].outcome.finish, SLUICE_FINISH_CONTEXT);
        assert_int_equal(got[i].count, 1 + i);
    }
    assert_int_equal(got[3].ends, 0);
    assert_int_equal(counts_of(&r).refused, 4);
    close_rig(&r);
}

static void cancelling_ends_one_job_at_once(void **state) {
    (void)state;
    rig r = open_rig((rig_options){.slots = 2});
    reply running, kept, waiting;
    submit(&r, job_of(text_numbered(0), 10, 100), &running);
    submit(&r, job_of(text_numbered(1), 10, 8), &kept);
    submit(&r, job_of(text_numbered(2), 10, 100), &waiting);
    step(&r);
    for (int again = 0; again < 2; again++) {
        sl_scheduler_cancel(r.scheduler, running.ticket);
        sl_scheduler_cancel(r.scheduler, waiting.ticket);
    }
    assert_int_equal(running.outcome.error.status, SLUICE_ERR_CANCELLED);
    assert_int_equal(waiting.outcome.error.status, SLUICE_ERR_CANCELLED);
    drain(&r);
    assert_true(running.ends == 1 && running.count == 1 && waiting.ends == 1 && !waiting.starts);
    reply wanted = run(&cold, job_of(text_numbered(1), 10, 8));
    assert_same_reply(&kept, &wanted);
    close_rig(&r);
}

static void a_long_prompt_stalls_no_stream_and_starves_no_short_one(void **state) {
    (void)state;
    enum { LONG = 3000 };
    rig r = open_rig((rig_options){.model = ATTENTION_ONLY, .slots = 3, .context = 4096});
    reply stream, slow, quick;
    submit(&r, job_of(text_numbered(0), 10, 40), &stream);
    step(&r);
    submit(&r, job_of(text_numbered(1), LONG, 1), &slow);
    prompt_passes = 0;
    for (int i = 0; i < 2; i++) step(&r);
    submit(&r, job_of(text_numbered(2), 100, 1), &quick);
    step(&r);
    assert_true(quick.ends && !slow.ends);
    drain(&r);
    assert_at_most(stream.longest_wait, 0.1);
    assert_in_range(prompt_passes, 9, 16); /* it takes 750 ms, and a page at a time is 47 passes */

    prompt_passes = 0;
    int pass_rows = r.engine->plan.limits.pass_rows;
    run(&r, job_of(text_numbered(3), 1100, 1));
    assert_int_equal(prompt_passes, SL_DIVIDE_UP(1100, pass_rows));
    close_rig(&r);
}

static void short_prompts_do_not_starve_a_long_one(void **state) {
    (void)state;
    enum { SHORT = 5, ROUNDS = 12 };
    rig r = open_rig((rig_options){.model = ATTENTION_ONLY, .slots = 16});
    reply stream, slow, *quick = must_allocate((size_t)SHORT * ROUNDS, sizeof *quick);
    submit(&r, job_of(text_numbered(0), 10, 100), &stream);
    step(&r);
    submit(&r, job_of(text_numbered(1), 800, 1), &slow);
    /* Those that are waiting always fill a pass. */
    for (int i = 0, round = 0; round < ROUNDS && !slow.ends; round++, step(&r))
        for (int k = 0; k < SHORT; k++, i++)
            submit(&r, job_of(text_numbered(2 + i), 150, 1), &quick[i]);
    assert_int_equal(slow.ends, 1);
    for (uint64_t ticket = 1; sl_scheduler_busy(r.scheduler); ticket++)
        sl_scheduler_cancel(r.scheduler, ticket);
    free(quick);
    close_rig(&r);
}

static void a_state_that_is_not_finite_fails_only_its_own_job(void **state) {
    (void)state;
    enum { LENGTH = 3 * PAGE + 5 };
    reply doomed = run(&cold, sampled(job_of(text_numbered(1), 9, 4), 1));
    int32_t poison = doomed.tokens[2];
    reply wanted = run(&cold, job_of(text_numbered(0), 70, 6));
    rig r = open_rig((rig_options){
        .slots = 3, .context = 512, .pool_tokens = 640, .snapshots = 4, .poison = poison});
    int32_t spoiled[LENGTH];
    memcpy(spoiled, text_numbered(2), sizeof spoiled);
    spoiled[3] = poison;

    reply in_prompt, in_reply, beside;
    submit(&r, job_of(spoiled, LENGTH, 4), &in_prompt);
    submit(&r, sampled(job_of(text_numbered(1), 9, 9), 1), &in_reply);
    submit(&r, job_of(text_numbered(0), 70, 6), &beside);
    drain(&r);
    assert_true(in_prompt.outcome.error.status == SLUICE_ERR_NUMERIC && in_prompt.count == 0);
    assert_true(in_reply.outcome.error.status == SLUICE_ERR_NUMERIC && in_reply.count == 3);
    assert_same_reply(&beside, &wanted);
    assert_int_equal(counts_of(&r).cached_pages, 1);
    assert_int_equal(counts_of(&r).used_snapshots, 1);

    /* These get the slots and the pages that were spoiled. */
    reply after[3];
    for (int i = 0; i < 3; i++) submit(&r, job_of(text_numbered(5 + i), 66 + i, 3), &after[i]);
    drain(&r);
    for (int i = 0; i < 3; i++) {
        wanted = run(&cold, job_of(text_numbered(5 + i), 66 + i, 3));
        assert_same_reply(&after[i], &wanted);
    }
    close_rig(&r);
}

static void a_failed_device_ends_the_jobs_on_it(void **state) {
    (void)state;
    rig r = open_rig((rig_options){.slots = 2, .snapshots = 2});
    reply got[3];
    for (int i = 0; i < 3; i++) submit(&r, job_of(text_numbered(i), 70, 2), &got[i]);
    device_fails = true;
    assert_int_equal(sl_scheduler_step(r.scheduler, NULL), SLUICE_ERR_DEVICE);
    for (int i = 0; i < 2; i++) assert_int_equal(got[i].outcome.error.status, SLUICE_ERR_DEVICE);
    assert_int_equal(counts_of(&r).used_snapshots + counts_of(&r).cached_pages, 0);
    drain(&r);
    assert_int_equal(got[2].outcome.finish, SLUICE_FINISH_LENGTH);
    close_rig(&r);
}

static void replies_end_at_the_end_token_a_stop_or_the_listener(void **state) {
    (void)state;
    rig r = open_rig((rig_options){.model = WHOLE_MODEL});
    sl_job job = question(&r, SLUICE_THINK_OFF, NULL);
    job.top_logprobs = 3;
    reply whole = run(&r, job);
    assert_int_equal(whole.outcome.finish, SLUICE_FINISH_END);
    assert_non_null(strstr(whole.text, "molten lava"));
    assert_int_equal(whole.last_logprobs.top_count, 3);
    assert_int_equal(whole.last_logprobs.top[0].token, whole.tokens[whole.count - 1]);
    assert_true(whole.last_logprobs.top[0].logprob == whole.last_logprobs.chosen);

    reply cut = run(&r, question(&r, SLUICE_THINK_OFF, "ten lav"));
    assert_int_equal(cut.outcome.finish, SLUICE_FINISH_STOP);
    *strstr(whole.text, "ten lav") = '\0';
    assert_string_equal(cut.text, whole.text);

    submit(&r, question(&r, SLUICE_THINK_OFF, NULL), &cut);
    cut.refuse_after = 2;
    drain(&r);
    assert_true(cut.outcome.finish == SLUICE_FINISH_STOP && cut.count == 2);
    close_rig(&r);
}

/* Two layers never think of closing the block themselves. */
static void a_budget_closes_the_reasoning(void **state) {
    (void)state;
    const sl_checkpoint *checkpoint = &cold.engine->checkpoint;
    sl_job job = sampled(question(&cold, SLUICE_THINK_ON, NULL), 3);
    job.ignore_end = true;
    reply unlimited = run(&cold, job);
    assert_null(strstr(unlimited.text, "</think>"));
    for (int budget = 0; budget <= 5; budget += 5) {
        job = sampled(question(&cold, SLUICE_THINK_ON, NULL), 3);
        job.ignore_end = true;
        assert_ok(sl_job_limit_reasoning(checkpoint, &job, budget, NULL));
        reply got = run(&cold, job);
        assert_memory_equal(got.tokens, unlimited.tokens, budget * sizeof(int32_t));
        assert_int_equal(got.tokens[budget + 1],
                         sl_tokenizer_marker(checkpoint->tokenizer, "</think>"));
        const char *closing = strstr(got.text, "\n</think>\n\n");
        assert_true(closing && !strstr(closing + 2, "</think>") && got.count == 40);
    }
    job = question(&cold, SLUICE_THINK_OFF, NULL);
    assert_ok(sl_job_limit_reasoning(checkpoint, &job, 0, NULL));
    reply answer = run(&cold, job), wanted = run(&cold, question(&cold, SLUICE_THINK_OFF, NULL));
    assert_same_reply(&answer, &wanted);
}

/* Two tokens that the model says anyway stand in for the markers of a call. */
static void a_budget_waits_for_a_call_to_end_but_not_for_ever(void **state) {
    (void)state;
    enum { BUDGET = 5, GRACE = 10, NEVER = -1 };
    const struct {
        int start, end, forced_at;
    } cases[] = {
        {1, 3, BUDGET}, {BUDGET - 1, 9, 10}, {2, NEVER, BUDGET + GRACE}, {BUDGET, 9, BUDGET}};
    sl_job job = sampled(question(&cold, SLUICE_THINK_ON, NULL), 3);
    job.ignore_end = true;
    reply unlimited = run(&cold, job);
    for (size_t i = 0; i < SL_COUNT(cases); i++) {
        job = sampled(question(&cold, SLUICE_THINK_ON, NULL), 3);
        job.ignore_end = true;
        assert_ok(sl_job_limit_reasoning(&cold.engine->checkpoint, &job, BUDGET, NULL));
        job.reasoning.call_start = unlimited.tokens[cases[i].start];
        if (cases[i].end != NEVER) job.reasoning.call_end = unlimited.tokens[cases[i].end];
        job.reasoning.call_grace = GRACE;
        int32_t close = job.reasoning.close;
        reply got = run(&cold, job);
        assert_memory_equal(got.tokens, unlimited.tokens, cases[i].forced_at * sizeof(int32_t));
        assert_int_equal(got.tokens[cases[i].forced_at + 1], close);
    }
}

int main(void) {
    if (device_is_missing()) return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(thirty_two_at_once_equal_their_solo_replies),
        cmocka_unit_test(short_prompts_share_a_pass),
        cmocka_unit_test(a_full_pool_delays_replies_but_changes_none),
        cmocka_unit_test(what_cannot_be_held_is_refused),
        cmocka_unit_test(cancelling_ends_one_job_at_once),
        cmocka_unit_test(a_long_prompt_stalls_no_stream_and_starves_no_short_one),
        cmocka_unit_test(short_prompts_do_not_starve_a_long_one),
        cmocka_unit_test(a_state_that_is_not_finite_fails_only_its_own_job),
        cmocka_unit_test(a_failed_device_ends_the_jobs_on_it),
        cmocka_unit_test(replies_end_at_the_end_token_a_stop_or_the_listener),
        cmocka_unit_test(a_budget_closes_the_reasoning),
        cmocka_unit_test(a_budget_waits_for_a_call_to_end_but_not_for_ever),
    };
    cold = open_rig((rig_options){0});
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    close_rig(&cold);
    return failed;
}
