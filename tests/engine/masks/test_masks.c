/* A constrained reply is valid, and is the same whatever shares its steps or drafts for it. */
#include "engine/prompter.h"
#include "engine/rig.h"
#include "text/slice.h"

enum { FULL = SL_MAX_DRAFTS, JOBS = 4, PROMPT = PAGE - 9, FREE_REPLY = 30 };

static const char RECORD[] =
    "{\"type\": \"object\", \"required\": [\"name\", \"kind\", \"counts\"], \"properties\": {"
    " \"name\": {\"type\": \"string\", \"maxLength\": 12}, \"kind\": {\"enum\": [\"hot\", "
    "\"cold\"]},"
    " \"counts\": {\"type\": \"array\", \"items\": {\"enum\": [1, 22, 333]}, \"minItems\": 3,"
    " \"maxItems\": 3}}, \"additionalProperties\": false}";
static const char ENDLESS[] =
    "{\"type\": \"array\", \"items\": {\"type\": \"string\", \"maxLength\": 9}, \"minItems\": 200}";

static rig cold;
static sl_lexicon *lexicon;

static sl_job constrained(sl_job job, const char *schema_text, sl_opening opening) {
    const sl_checkpoint *checkpoint = &cold.engine->checkpoint;
    json_t *schema = json_loads(schema_text, 0, NULL);
    sl_demands demands = {opening, checkpoint->chat.template, .json = true, .schema = schema,
                          .strict = true};
    sluice_error error;
    if (sl_constraint_open(lexicon, checkpoint->weights.shape.tokens, &demands, &job.constraint,
                           &error))
        fail_msg("%s", error.message);
    json_decref(schema);
    job.ignore_end = false;
    if (!job.stream) assert_ok(sl_stream_open(NULL, 0, &job.stream, NULL));
    return job;
}

/* Number 0 is greedy. */
static sl_job record_job(int number) {
    sl_job job = job_of(text_numbered(number), PROMPT, MAX_REPLY);
    return constrained(number ? sampled(job, number) : job, RECORD, SL_OPENING_ANSWER);
}

/* Odd numbers are free. */
static sl_job mixed_job(int number) {
    if (number % 2 == 0) return record_job(number);
    return sampled(job_of(text_numbered(number), PROMPT, FREE_REPLY), number);
}

static void assert_is_record(const reply *got, const char *text) {
    assert_int_equal(got->outcome.finish, SLUICE_FINISH_END);
    json_t *json = json_loads(text, JSON_ALLOW_NUL, NULL), *name;
    const char *kind = "";
    int counts[3];
    if (json_unpack(json, "{s:o, s:s, s:[iii!]!}", "name", &name, "kind", &kind, "counts",
                    &counts[0], &counts[1], &counts[2]) ||
        !json_is_string(name))
        fail_msg("no record: %s", text);
    assert_true(!strcmp(kind, "hot") || !strcmp(kind, "cold"));
    json_decref(json);
}

static rig prompted_rig(rig_options options, int length, int wrong_every) {
    options.drafter = "lookup";
    options.draft_tokens = length;
    rig r = open_rig(options);
    use_prompter(r.engine, wrong_every);
    return r;
}

static void tell(sl_job job, const reply *wanted) {
    tell_prompter(job.prompt.ids, (int)job.prompt.count, wanted->tokens, wanted->count);
    sl_job_free(&job);
}

typedef sl_job job_maker(int number);

/* Runs the jobs together. Returns the drafts that the first accepted. */
static int check_together(const rig *r, job_maker *make, const reply *wanted, int count) {
    reply got[JOBS];
    for (int i = 0; i < count; i++) submit(r, make(i), &got[i]);
    drain(r);
    for (int i = 0; i < count; i++) assert_same_reply(&got[i], &wanted[i]);
    return got[0].outcome.accepted;
}

static void every_draw_is_masked(void **state) {
    (void)state;
    enum { LAST = 12 };
    for (int number = sweep_from(0, LAST); number <= LAST; number++) {
        reply got = run(&cold, record_job(number));
        assert_is_record(&got, got.text);
    }
}

static void logprobs_are_the_models_own(void **state) {
    (void)state;
    sl_job jobs[] = {job_of(text_numbered(0), PROMPT, 1), record_job(0)};
    reply got[SL_COUNT(jobs)];
    for (size_t i = 0; i < SL_COUNT(jobs); i++) {
        jobs[i].max_tokens = 1;
        jobs[i].top_logprobs = SL_MAX_TOP_LOGPROBS;
        got[i] = run(&cold, jobs[i]);
    }
    assert_memory_equal(got[1].last_logprobs.top, got[0].last_logprobs.top,
                        sizeof got[0].last_logprobs.top);
    assert_true(got[1].logprobs[0] < got[0].logprobs[0]);
}

/* Length 0 is the automatic one. The prompter's mistakes are forbidden in some places, and merely
 * wrong in others. */
static void neighbours_and_drafts_change_nothing(void **state) {
    (void)state;
    reply wanted[JOBS];
    for (int i = 0; i < JOBS; i++) wanted[i] = run(&cold, mixed_job(i));
    rig r = open_rig((rig_options){.slots = JOBS});
    check_together(&r, mixed_job, wanted, JOBS);
    close_rig(&r);
    for (int length = sweep_from(0, FULL); length <= FULL; length += 3) {
        r = prompted_rig((rig_options){.slots = JOBS}, length, 23 - length);
        for (int i = 0; i < JOBS; i++) tell(mixed_job(i), &wanted[i]);
        int accepted = check_together(&r, mixed_job, wanted, JOBS);
        if (length) assert_true(accepted > wanted[0].count / 2);
        close_rig(&r);
    }
}

static void drafts_end_before_the_first_that_is_forbidden(void **state) {
    (void)state;
    enum { RIGHT = 3 };
    reply wanted = run(&cold, record_job(0)), told = wanted;
    rig r = prompted_rig((rig_options){0}, FULL, 0);
    told.tokens[1 + RIGHT] = wanted.tokens[wanted.count - 1]; /* the end, far too soon */
    tell(record_job(0), &told);
    reply got;
    submit(&r, record_job(0), &got);
    got.refuse_after = 2 + RIGHT;
    drain(&r);
    assert_memory_equal(got.tokens, wanted.tokens, (2 + RIGHT) * sizeof(int32_t));
    assert_int_equal(got.outcome.drafted, RIGHT);
    assert_int_equal(got.outcome.accepted, RIGHT);
    close_rig(&r);
}

static sl_job reasoning_job(int budget, const char *schema) {
    sl_job job = sampled(question(&cold, SLUICE_THINK_ON, NULL), 3);
    job.max_tokens = MAX_REPLY;
    assert_ok(sl_job_limit_reasoning(&cold.engine->checkpoint, &job, budget, NULL));
    return constrained(job, schema, SL_OPENING_REASONING);
}

static void the_answer_is_constrained_after_a_forced_end_of_reasoning(void **state) {
    (void)state;
    enum { LAST = 18 };
    rig r = prompted_rig((rig_options){0}, FULL, 0);
    for (int budget = sweep_from(0, LAST); budget <= LAST; budget += 6) {
        reply wanted = run(&cold, reasoning_job(budget, RECORD));
        assert_is_record(&wanted, sl_after_last(sl_string_of(wanted.text), "</think>\n\n").data);
        use_prompter(r.engine, 0);
        tell(reasoning_job(budget, RECORD), &wanted);
        reply got = run(&r, reasoning_job(budget, RECORD));
        assert_same_reply(&got, &wanted);
        assert_true(got.outcome.accepted > wanted.count / 2);
    }
    close_rig(&r);
}

/* The second, which gives way, has forced tokens too. */
static sl_job long_job(int number) {
    sl_job job = number ? reasoning_job(9, ENDLESS)
                        : sampled(job_of(text_numbered(number), PROMPT, 0), number);
    job.max_tokens = 140;
    job.sampling.presence_penalty = -20; /* a token that is miscounted soon shows */
    job.sampling.frequency_penalty = 2;
    return job;
}

static int count_steps_that_replay(const rig *r) {
    int steps = 0;
    while (sl_scheduler_busy(r->scheduler)) {
        uint64_t before = counts_of(r).replayed_tokens;
        step(r);
        steps += counts_of(r).replayed_tokens > before;
    }
    return steps;
}

static void tasks_that_were_set_aside_catch_up_at_full_speed(void **state) {
    (void)state;
    enum { COUNT = 2, CONTEXT = 4 * PAGE };
    reply wanted[COUNT];
    for (int i = 0; i < COUNT; i++) wanted[i] = run(&cold, long_job(i));
    rig_options options = {
        .slots = COUNT, .context = CONTEXT, .pool_tokens = CONTEXT, .snapshots = 2};
    for (int drafts = sweep_from(0, 1); drafts <= 1; drafts++) {
        rig r = drafts ? prompted_rig(options, FULL, 11) : open_rig(options);
        for (int i = 0; i < COUNT && drafts; i++) tell(long_job(i), &wanted[i]);
        reply got[COUNT];
        for (int i = 0; i < COUNT; i++) submit(&r, long_job(i), &got[i]);
        int steps = count_steps_that_replay(&r), replayed = (int)counts_of(&r).replayed_tokens;
        for (int i = 0; i < COUNT; i++) assert_same_reply(&got[i], &wanted[i]);
        assert_in_range(replayed, 3 * FULL, MAX_REPLY);
        assert_true(got[1].longest_wait > 2 * got[0].longest_wait);
        if (drafts) assert_int_equal(steps, SL_DIVIDE_UP(replayed, 1 + FULL));
        close_rig(&r);
    }
}

static sl_job question_job(int number) {
    sl_job job = question(&cold, SLUICE_THINK_OFF, NULL);
    job.max_tokens = 24;
    return number ? job : constrained(job, "{\"type\": \"string\"}", SL_OPENING_ANSWER);
}

static void a_network_that_knows_no_masks_changes_nothing(void **state) {
    (void)state;
    enum { COUNT = 2 };
    rig plain = open_rig((rig_options){.model = WHOLE_MODEL});
    reply wanted[COUNT];
    for (int i = 0; i < COUNT; i++) wanted[i] = run(&plain, question_job(i));
    close_rig(&plain);
    rig r = open_rig(
        (rig_options){.model = WHOLE_MODEL, .slots = COUNT, .drafter = "mtp", .draft_tokens = 3});
    assert_true(check_together(&r, question_job, wanted, COUNT) > 0);
    close_rig(&r);
}

int main(void) {
    if (device_is_missing()) return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_draw_is_masked),
        cmocka_unit_test(logprobs_are_the_models_own),
        cmocka_unit_test(neighbours_and_drafts_change_nothing),
        cmocka_unit_test(drafts_end_before_the_first_that_is_forbidden),
        cmocka_unit_test(the_answer_is_constrained_after_a_forced_end_of_reasoning),
        cmocka_unit_test(tasks_that_were_set_aside_catch_up_at_full_speed),
        cmocka_unit_test(a_network_that_knows_no_masks_changes_nothing),
    };
    cold = open_rig((rig_options){0});
    if (sl_lexicon_open(cold.engine->checkpoint.tokenizer, &lexicon, NULL)) return EXIT_FAILURE;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    sl_lexicon_close(lexicon);
    close_rig(&cold);
    return failed;
}
