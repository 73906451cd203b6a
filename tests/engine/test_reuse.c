/* The prefix cache behind a scheduler: what it spares, and that a hit equals a cold run. */
#include "engine/rig.h"

static rig cold;

static void assert_as_if_cold(const rig *reference, const reply *got, sl_job job) {
    reply wanted = run(reference, job);
    assert_int_equal(wanted.reuse.cached, 0);
    assert_same_reply(got, &wanted);
}

/* Text 0 up to `shared`, and then text `number`. */
static sl_job branch(int shared, int number, int count) {
    int32_t tokens[TEXT_TOKENS];
    memcpy(tokens, text_numbered(number), sizeof tokens);
    memcpy(tokens, text_numbered(0), (size_t)shared * sizeof *tokens);
    return sampled(job_of(tokens, count, 4), 7);
}

static void a_hit_equals_a_cold_run(void **state) {
    (void)state;
    const struct {
        int shared, number, count, cached, matched;
        sl_miss miss;
    } cases[] = {
        {0, 0, 200, 0, 0, SL_MISS_UNKNOWN},
        {0, 0, 200, 192, 192, SL_MISS_NONE}, /* a retry */
        {0, 0, 257, 192, 192, SL_MISS_NONE},
        {0, 0, 256, 192, 256, SL_MISS_NONE}, /* the last token is always read */
        {150, 1, 160, 0, 150, SL_MISS_DIVERGED},
        {140, 2, 200, 128, 140, SL_MISS_DIVERGED}, /* the branch point has been seen */
        {0, 0, 100, 0, 100, SL_MISS_NO_STATE},
    };
    rig r = open_rig((rig_options){.snapshots = 3}); /* too few for unlikely places */
    for (size_t i = 0; i < SL_COUNT(cases); i++) {
        reply got = run(&r, branch(cases[i].shared, cases[i].number, cases[i].count));
        assert_int_equal(got.outcome.cached_tokens, cases[i].cached);
        assert_int_equal(got.reuse.matched, cases[i].matched);
        assert_int_equal(got.reuse.miss, cases[i].miss);
        assert_as_if_cold(&cold, &got, branch(cases[i].shared, cases[i].number, cases[i].count));
    }
    close_rig(&r);
}

static void a_model_without_gdn_layers_needs_no_snapshots(void **state) {
    (void)state;
    rig r = open_rig((rig_options){.model = ATTENTION_ONLY, .snapshots = 8});
    rig fresh = open_rig((rig_options){.model = ATTENTION_ONLY});
    assert_int_equal(counts_of(&r).snapshots, 0);
    run(&r, branch(0, 0, 300));
    reply got = run(&r, branch(150, 1, 200));
    assert_int_equal(got.reuse.cached, 2 * PAGE);
    assert_as_if_cold(&fresh, &got, branch(150, 1, 200));
    close_rig(&fresh);
    close_rig(&r);
}

enum { TURNS = 20, OPENING = 5, THINK_TAG = 2 };

/* Message i is a text of its own number. A prompt ends with the opening of the next reply, whose
 * last tokens the template drops from the history with the reasoning. */
typedef struct {
    int count, numbers[2 * TURNS + 1], lengths[2 * TURNS + 1];
} conversation;

static void say(conversation *chat, int number, int length) {
    chat->numbers[chat->count] = number;
    chat->lengths[chat->count++] = length;
}

static void append(sl_tokens *list, const int32_t *tokens, int count) {
    for (int i = 0; i < count; i++) assert_ok(sl_tokens_append(list, tokens[i], NULL));
}

static sl_job job_for(const conversation *chat) {
    static const int32_t opening[OPENING] = {1, 2, 3, 4, 5};
    sl_job job = job_of(NULL, 0, 2);
    for (int i = 0; i <= chat->count; i++) {
        if (i) append(&job.boundaries, (int32_t[]){(int32_t)job.prompt.count}, 1);
        if (i == chat->count) {
            append(&job.prompt, opening, OPENING);
        } else {
            int opened = i && i % 2 == 0 ? OPENING - THINK_TAG : 0; /* an assistant's */
            append(&job.prompt, opening, opened);
            append(&job.prompt, text_numbered(chat->numbers[i]), chat->lengths[i] - opened);
        }
    }
    return job;
}

/* Runs a turn, which may read the messages from `changed` on and a page more. */
static reply take_turn(const rig *r, const conversation *chat, int changed) {
    int allowed = OPENING + PAGE;
    for (int i = changed; i < chat->count; i++) allowed += chat->lengths[i];
    uint64_t before = counts_of(r).read_tokens;
    reply got = run(r, job_for(chat));
    assert_in_range(counts_of(r).read_tokens - before, 1, allowed);
    assert_int_equal(counts_of(r).read_tokens - before, got.reuse.prompt_tokens - got.reuse.cached);
    return got;
}

/* The budget is short of what the unrelated requests alone would fill. */
static void twenty_turns_read_only_what_changed(void **state) {
    (void)state;
    rig r = open_rig((rig_options){.snapshots = 32, .pool_tokens = 3072});
    uint64_t seed = 1;
    conversation chat = {0};
    say(&chat, 100, 150);
    for (int turn = 0; turn < TURNS; turn++) {
        int last_reply = turn ? chat.count - 1 : 0;
        say(&chat, 200 + turn, 5 + (int)random_below(&seed, 60));
        take_turn(&r, &chat, last_reply);
        if (turn % 7 == 3) take_turn(&r, &chat, chat.count); /* a retry */
        for (int i = 0; i < 2; i++) run(&r, job_of(text_numbered(400 + 2 * turn + i), 70, 1));
        if (turn < TURNS - 1) say(&chat, 300 + turn, 5 + (int)random_below(&seed, 60));
    }
    assert_true(counts_of(&r).evicted_snapshots > 0);

    /* Each message in turn is edited, from the last to the first, and what follows it is dropped.
     */
    for (int edited = chat.count - 1; edited > 0; edited--) {
        chat.count = edited + 1;
        chat.numbers[edited] += 1000;
        reply got = take_turn(&r, &chat, edited);
        if (edited != 9) continue;
        assert_int_equal(got.reuse.turn, edited + 1);
        assert_non_null(strstr(sl_reuse_phrase(&got.reuse).text, ", in turn 10"));
        assert_as_if_cold(&cold, &got, job_for(&chat));
    }
    close_rig(&r);
}

static void a_history_that_arrives_whole_can_be_edited_and_its_system_text_shared(void **state) {
    (void)state;
    rig r = open_rig((rig_options){.snapshots = 6});
    conversation chat = {0};
    for (int i = 0; i < 4; i++) say(&chat, 100 + i, 140);
    take_turn(&r, &chat, 0);
    chat.numbers[3] = 200;
    take_turn(&r, &chat, 3);
    chat.count = 2, chat.numbers[1] = 201;
    reply second = take_turn(&r, &chat, 1);
    assert_as_if_cold(&cold, &second, job_for(&chat));
    close_rig(&r);
}

static void an_edit_inside_a_message_reads_from_its_page(void **state) {
    (void)state;
    rig r = open_rig((rig_options){.snapshots = 32});
    conversation chat = {0};
    say(&chat, 100, 20);
    say(&chat, 101, 400);
    take_turn(&r, &chat, 0);
    sl_job edited = job_for(&chat);
    edited.prompt.ids[300]++;
    assert_int_equal(run(&r, edited).reuse.cached, 300 / PAGE * PAGE);
    close_rig(&r);
}

static void the_second_text_with_a_long_prefix_reuses_it(void **state) {
    (void)state;
    enum { SHARED = 1500, LENGTH = 1580 };
    rig r = open_rig((rig_options){.snapshots = 16});
    run(&r, branch(SHARED, 1, LENGTH));
    reply second = run(&r, branch(SHARED, 2, LENGTH));
    assert_int_equal(second.reuse.cached, SHARED / PAGE * PAGE);
    assert_as_if_cold(&cold, &second, branch(SHARED, 2, LENGTH));
    close_rig(&r);
}

static void a_system_text_that_ends_in_a_date_is_reused_up_to_it(void **state) {
    (void)state;
    enum { SYSTEM = 1500, DATE = SYSTEM - 40 }; /* on different pages */
    rig r = open_rig((rig_options){.context = 3072, .snapshots = 32});
    conversation chat = {0};
    say(&chat, 100, SYSTEM);
    say(&chat, 101, 1100);
    take_turn(&r, &chat, 0);
    chat.numbers[1] = 102, chat.lengths[1] = 10;
    sl_job next_day = job_for(&chat);
    next_day.prompt.ids[DATE]++;
    assert_int_equal(run(&r, next_day).reuse.cached, DATE / PAGE * PAGE);
    close_rig(&r);
}

static void short_requests_do_not_push_out_a_long_conversation(void **state) {
    (void)state;
    const rig_options scarce[] = {{.context = 1024, .pool_tokens = 1024, .snapshots = 16},
                                  {.snapshots = 3}};
    conversation chat = {0};
    for (int i = 0; i < 10; i++) say(&chat, 100 + i, 70);
    for (size_t i = 0; i < SL_COUNT(scarce); i++) {
        rig r = open_rig(scarce[i]);
        take_turn(&r, &chat, 0);
        for (int k = 0; k < 10; k++) run(&r, job_of(text_numbered(k), 70, 1));
        assert_true(counts_of(&r).evicted_pages > 0);
        take_turn(&r, &chat, chat.count);
        close_rig(&r);
    }
}

static void a_cancelled_prompt_keeps_what_was_read(void **state) {
    (void)state;
    enum { LENGTH = 1500 };
    rig r = open_rig((rig_options){.slots = 2, .snapshots = 3}); /* too few for unlikely places */
    reply stream, first; /* the stream makes the pieces short on any device */
    submit(&r, job_of(text_numbered(1), 1, 4), &stream);
    step(&r);
    submit(&r, branch(0, 0, LENGTH), &first);
    for (int i = 0; i < 2; i++) step(&r);
    int read = (int)counts_of(&r).read_tokens - 1;
    assert_in_range(read, 2 * PAGE, LENGTH - 1);
    assert_int_equal(counts_of(&r).used_snapshots,
                     1); /* the last piece's replaces the one before */
    sl_scheduler_cancel(r.scheduler, first.ticket);
    reply retry = run(&r, branch(0, 0, LENGTH));
    assert_int_equal(retry.reuse.cached, read);
    assert_as_if_cold(&cold, &retry, branch(0, 0, LENGTH));
    close_rig(&r);
}

static void a_prefix_that_arrives_many_times_at_once_is_read_once(void **state) {
    (void)state;
    enum { COUNT = 5, SHARED = 3 * PAGE + 9, LENGTH = 4 * PAGE + 9 };
    rig r = open_rig((rig_options){.slots = 8, .snapshots = 8});
    reply got[COUNT], unrelated;
    for (int i = 0; i < COUNT; i++) submit(&r, branch(SHARED, 1 + i, LENGTH), &got[i]);
    submit(&r, job_of(text_numbered(9), 10, 1), &unrelated);
    step(&r);
    assert_int_equal(unrelated.ends, 1);
    drain(&r);
    assert_int_equal(counts_of(&r).read_tokens, 10 + COUNT * LENGTH - (COUNT - 1) * 3 * PAGE);
    assert_as_if_cold(&cold, &got[COUNT - 1], branch(SHARED, COUNT, LENGTH));
    close_rig(&r);
}

/* Arrivals, cancellations and evictions fall where the seed puts them. */
static void a_crowd_in_a_small_pool_gets_its_cold_replies(void **state) {
    (void)state;
    enum { KINDS = 6, COUNT = 30, CONTEXT = 7 * PAGE };
    const int shared[KINDS] = {0, 70, 70, 140, 200, 200},
              lengths[KINDS] = {62, 126, 190, 254, 256, 201};
    reply wanted[KINDS], *got = must_allocate(COUNT, sizeof *got);
    for (int k = 0; k < KINDS; k++) wanted[k] = run(&cold, branch(shared[k], 1 + k, lengths[k]));
    rig r = open_rig(
        (rig_options){.slots = 4, .context = CONTEXT, .pool_tokens = CONTEXT, .snapshots = 3});
    uint64_t seed = 2;
    int kinds[COUNT];
    for (int i = 0; i < COUNT; i++) {
        int k = kinds[i] = (int)random_below(&seed, KINDS);
        submit(&r, branch(shared[k], 1 + k, lengths[k]), &got[i]);
        for (uint64_t steps = random_below(&seed, 4); steps > 0; steps--) step(&r);
        if (random_below(&seed, 3) == 0)
            sl_scheduler_cancel(r.scheduler, got[i - random_below(&seed, SL_MIN(i + 1, 4))].ticket);
    }
    drain(&r);
    for (int i = 0; i < COUNT; i++)
        if (got[i].outcome.error.status != SLUICE_ERR_CANCELLED)
            assert_same_reply(&got[i], &wanted[kinds[i]]);
    sl_scheduler_counts counts = counts_of(&r);
    assert_true(counts.cached_tokens && counts.evicted_pages && counts.cancelled);
    assert_int_equal(counts.finished + counts.cancelled, COUNT);
    free(got);
    close_rig(&r);
}

int main(void) {
    if (device_is_missing()) return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hit_equals_a_cold_run),
        cmocka_unit_test(a_model_without_gdn_layers_needs_no_snapshots),
        cmocka_unit_test(twenty_turns_read_only_what_changed),
        cmocka_unit_test(a_history_that_arrives_whole_can_be_edited_and_its_system_text_shared),
        cmocka_unit_test(an_edit_inside_a_message_reads_from_its_page),
        cmocka_unit_test(the_second_text_with_a_long_prefix_reuses_it),
        cmocka_unit_test(a_system_text_that_ends_in_a_date_is_reused_up_to_it),
        cmocka_unit_test(short_requests_do_not_push_out_a_long_conversation),
        cmocka_unit_test(a_cancelled_prompt_keeps_what_was_read),
        cmocka_unit_test(a_prefix_that_arrives_many_times_at_once_is_read_once),
        cmocka_unit_test(a_crowd_in_a_small_pool_gets_its_cold_replies),
    };
    cold = open_rig((rig_options){0});
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    close_rig(&cold);
    return failed;
}
