/* A scheduler that speculates gives the replies of one that does not, to the bit. */
#include "engine/prompter.h"
#include "engine/rig.h"
#include "weights/drafts.h"

#include <unistd.h>

enum { FULL = SL_MAX_DRAFTS, REPLY = 36 };

static rig cold, cold_whole;

static rig prompted_rig(rig_options options, int length, int wrong_every) {
    options.drafter = "lookup";
    options.draft_tokens = length;
    rig r = open_rig(options);
    use_prompter(r.engine, wrong_every);
    return r;
}

/* Runs the job without speculation, and tells the prompter its reply. */
static reply rehearse(const rig *plain, sl_job job) {
    int32_t prompt[TEXT_TOKENS];
    int count = (int)job.prompt.count;
    memcpy(prompt, job.prompt.ids, count * sizeof *prompt);
    reply out = run(plain, job);
    tell_prompter(prompt, count, out.tokens, out.count);
    return out;
}

static void assert_counts_add_up(const rig *r, sl_draft_source source, const reply *replies,
                                 int count) {
    sl_draft_counts counts = counts_of(r).drafts[source];
    assert_true(counts.first_accepted <= SL_MIN(counts.rounds, counts.accepted));
    for (int i = 0; i < count; i++) {
        counts.drafted -= replies[i].outcome.drafted;
        counts.accepted -= replies[i].outcome.accepted;
    }
    assert_true(counts.drafted == 0 && counts.accepted == 0);
}

/* Each drafter */

enum { JOBS = 3 };
typedef sl_job job_maker(const rig *r, int number);

/* The first two share a page, and all cross into a new one. */
static sl_job arbitrary_job(const rig *r, int number) {
    (void)r;
    const int lengths[JOBS] = {2 * PAGE - 9, 2 * PAGE - 20, PAGE - 3};
    sl_job job = job_of(text_numbered(number / 2), lengths[number], REPLY);
    return number ? sampled(job, number) : job;
}

/* The prompt has the answer already, after a page that the first two share. */
static sl_job repeating_job(const rig *r, int number) {
    static const char TURN[] =
        "<|im_start|>user\nWhat is a volcano?<|im_end|>\n<|im_start|>assistant\n<think>\n\n"
        "</think>\n\nA volcano is a fissure in the earth's crust through which molten lava and "
        "gases erupt.<|im_end|>\n";
    char text[3 * sizeof TURN];
    int length = snprintf(text, sizeof text, "%s%s%.*s", TURN, number < 2 ? TURN : "",
                          (int)(strstr(TURN, "A volcano") - TURN), TURN);
    int32_t *tokens;
    size_t count;
    assert_ok(sluice_tokenize(r->engine, text, length, true, &tokens, &count, NULL));
    sl_job job = job_of(tokens, (int)count, 20);
    free(tokens);
    if (number) job = sampled(job, number);
    job.sampling.temperature /= 2;
    return job;
}

/* The first job runs alone, and the others together, one of them from the cache. Returns how many
 * drafts they accepted. */
static int check_jobs(const rig *r, job_maker *make, sl_draft_source source, const reply *wanted) {
    reply got[JOBS];
    for (int i = 0; i < JOBS; i++) {
        submit(r, make(r, i), &got[i]);
        if (i != 1) drain(r);
    }
    int accepted = 0;
    for (int i = 0; i < JOBS; i++) {
        assert_same_reply(&got[i], &wanted[i]);
        accepted += got[i].outcome.accepted;
    }
    assert_int_equal(got[1].outcome.cached_tokens, PAGE);
    assert_counts_add_up(r, source, got, JOBS);
    return accepted;
}

/* Length 0 is the automatic one. Returns the fewest drafts that any fixed length accepted. */
static int check_every_length(const rig *plain, rig_options options, job_maker *make,
                              sl_draft_source source) {
    reply wanted[JOBS];
    for (int i = 0; i < JOBS; i++) wanted[i] = run(plain, make(plain, i));
    options.slots = options.snapshots = JOBS;
    options.drafter = sl_draft_source_name(source);
    int fewest = INT32_MAX;
    for (int length = sweep_from(0, FULL); length <= FULL; length++) {
        options.draft_tokens = length;
        rig r = open_rig(options);
        int accepted = check_jobs(&r, make, source, wanted);
        if (length) {
            fewest = SL_MIN(fewest, accepted);
            assert_true(counts_of(&r).drafts[source].drafted >= (uint64_t)length);
        }
        close_rig(&r);
    }
    return fewest;
}

static void lookup_changes_nothing_at_any_length(void **state) {
    (void)state;
    rig_options options = {.model = WHOLE_MODEL};
    assert_in_range(check_every_length(&cold_whole, options, repeating_job, SL_BY_LOOKUP), 8, 60);
}

static void mtp_changes_nothing_at_any_length(void **state) {
    (void)state;
    rig_options options = {.model = WHOLE_MODEL};
    assert_in_range(check_every_length(&cold_whole, options, repeating_job, SL_BY_MTP), 8, 60);
}

/* Its weights are constants, so it only shows that drafting leaves no trace. */
static void save_dflash(const char *path) {
    json_t *keys = draft(
        "{'general.architecture': 'dflash', 'dflash.block_count': 1, 'dflash.context_length': 8192,"
        " 'dflash.embedding_length': 256, 'dflash.feed_forward_length': 256,"
        " 'dflash.vocab_size': 7168, 'dflash.attention.layer_norm_rms_epsilon': 1e-6,"
        " 'dflash.attention.head_count': 2, 'dflash.attention.head_count_kv': 1,"
        " 'dflash.attention.key_length': 128, 'dflash.attention.value_length': 128,"
        " 'dflash.rope.freq_base': 10000.0, 'dflash.block_size': 16,"
        " 'dflash.target_layers': [1, 2], 'tokenizer.ggml.mask_token_id': 10}");
    json_t *tensors = draft(
        "{'fc.weight': ['F32', 1, 256, 512], 'enc.output_norm.weight': ['F32', 1, 256],"
        " 'output_norm.weight': ['F32', 1, 256], 'blk.0.attn_norm.weight': ['F32', 1, 256],"
        " 'blk.0.attn_q.weight': ['F32', 1, 256, 256], 'blk.0.attn_k.weight': ['F32', 1, 128, 256],"
        " 'blk.0.attn_v.weight': ['F32', 1, 128, 256], 'blk.0.attn_q_norm.weight': ['F32', 1, 128],"
        " 'blk.0.attn_k_norm.weight': ['F32', 1, 128], 'blk.0.ffn_norm.weight': ['F32', 1, 256],"
        " 'blk.0.attn_output.weight': ['F32', 1, 256, 256],"
        " 'blk.0.ffn_gate.weight': ['F32', 1, 256, 256], 'blk.0.ffn_up.weight': ['F32', 1, 256, "
        "256],"
        " 'blk.0.ffn_down.weight': ['F32', 1, 256, 256]}");
    save(path, gguf_bytes(keys, tensors));
}

static sl_job short_job(const rig *r, int number) {
    sl_job job = arbitrary_job(r, number);
    job.max_tokens = number ? 5 : 2 + FULL;
    return job;
}

static void dflash_changes_nothing_at_any_length(void **state) {
    (void)state;
    char path[] = "/tmp/sluice-dflash-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    save_dflash(path);
    check_every_length(&cold, (rig_options){.draft_model = path}, short_job, SL_BY_DFLASH);
    assert_int_equal(unlink(path), 0);
}

static void runs_of_any_length_change_nothing(void **state) {
    (void)state;
    reply wanted[JOBS];
    for (int i = 0; i < JOBS; i++) wanted[i] = run(&cold, arbitrary_job(&cold, i));
    for (int length = sweep_from(0, FULL); length <= FULL; length++) {
        rig r = prompted_rig((rig_options){.slots = JOBS, .snapshots = JOBS}, length, 23 - length);
        for (int i = 0; i < JOBS; i++) {
            sl_job job = arbitrary_job(&cold, i);
            tell_prompter(job.prompt.ids, (int)job.prompt.count, wanted[i].tokens, REPLY);
            sl_job_free(&job);
        }
        assert_true(check_jobs(&r, arbitrary_job, SL_BY_MTP, wanted) > REPLY);
        close_rig(&r);
    }
}

/* Ends inside an accepted run */

static void the_cap_the_context_and_the_listener_end_a_run_anywhere(void **state) {
    (void)state;
    enum { CONTEXT = PAGE };
    rig r = prompted_rig((rig_options){.context = CONTEXT, .pool_tokens = CONTEXT}, FULL, 0);
    for (int count = sweep_from(1, FULL + 4); count <= FULL + 4; count++) {
        const int32_t *prompt = text_numbered(count);
        use_prompter(r.engine, 0);
        reply wanted = rehearse(&cold, sampled(job_of(prompt, 5, count), 1));
        reply got = run(&r, sampled(job_of(prompt, 5, count), 1));
        assert_same_reply(&got, &wanted);
        assert_int_equal(got.outcome.accepted, count - 1 - SL_DIVIDE_UP(count - 1, 1 + FULL));
        assert_int_equal(got.outcome.drafted, got.outcome.accepted);

        use_prompter(r.engine, 0);
        rehearse(&cold, sampled(job_of(prompt, 5, count + FULL), 1));
        submit(&r, sampled(job_of(prompt, 5, 0), 1), &got);
        got.refuse_after = count;
        drain(&r);
        wanted.outcome.finish = SLUICE_FINISH_STOP;
        assert_same_reply(&got, &wanted);

        wanted = rehearse(&cold, job_of(prompt, CONTEXT - count, count));
        wanted.outcome.finish = SLUICE_FINISH_CONTEXT;
        got = run(&r, job_of(prompt, CONTEXT - count, 0));
        assert_same_reply(&got, &wanted);
    }
    close_rig(&r);
}

/* The prompter knows what would follow, so the run goes on past the end. Its mistakes move the
 * run's start. */
static void an_end_token_or_a_stop_ends_a_run_anywhere(void **state) {
    (void)state;
    const char *const stops[] = {NULL, "ten lav"};
    rig r = prompted_rig((rig_options){.model = WHOLE_MODEL}, FULL, 0);
    sl_job endless = question(&r, SLUICE_THINK_OFF, NULL);
    endless.ignore_end = true;
    sl_job prompt = question(&r, SLUICE_THINK_OFF, NULL);
    int prompt_count = (int)prompt.prompt.count;
    reply whole = run(&cold_whole, endless);
    for (size_t i = 0; i < SL_COUNT(stops); i++) {
        reply wanted = run(&cold_whole, question(&r, SLUICE_THINK_OFF, stops[i]));
        assert_int_equal(wanted.outcome.finish, i ? SLUICE_FINISH_STOP : SLUICE_FINISH_END);
        for (int before = sweep_from(1, 1 + FULL); before <= 1 + FULL; before++) {
            use_prompter(r.engine, prompt_count + wanted.count - before);
            tell_prompter(prompt.prompt.ids, prompt_count, whole.tokens, whole.count);
            reply got = run(&r, question(&r, SLUICE_THINK_OFF, stops[i]));
            assert_same_reply(&got, &wanted);
            assert_in_range(got.outcome.accepted, wanted.count - 5, wanted.count - 2);
        }
    }
    sl_job_free(&prompt);
    close_rig(&r);
}

static sl_job reasoning_job(int budget, int32_t call_start, int32_t call_end) {
    sl_job job = sampled(question(&cold, SLUICE_THINK_ON, NULL), 3);
    job.ignore_end = true;
    assert_ok(sl_job_limit_reasoning(&cold.engine->checkpoint, &job, budget, NULL));
    job.reasoning.call_start = call_start;
    job.reasoning.call_end = call_end;
    job.reasoning.call_grace = 10;
    return job;
}

/* First the prompter knows the reply that had no limit, and then the one with the forced tokens. */
static void a_budget_closes_the_reasoning_within_a_run(void **state) {
    (void)state;
    rig r = prompted_rig((rig_options){0}, FULL, 0);
    for (int budget = sweep_from(0, FULL + 4); budget <= FULL + 4; budget++) {
        use_prompter(r.engine, 0);
        reply unlimited = rehearse(&cold, reasoning_job(1000, SL_NO_TOKEN, SL_NO_TOKEN));
        int32_t start = budget % 3 ? unlimited.tokens[2] : SL_NO_TOKEN;
        int32_t end = budget % 3 == 1 ? unlimited.tokens[budget + 4] : SL_NO_TOKEN;
        reply wanted = rehearse(&cold, reasoning_job(budget, start, end));
        reply got = run(&r, reasoning_job(budget, start, end));
        assert_non_null(strstr(wanted.text, "</think>"));
        assert_same_reply(&got, &wanted);
        assert_true(got.outcome.accepted > 25);
    }
    close_rig(&r);
}

static bool is_among(int32_t token, const int32_t *tokens, int count) {
    for (int i = 0; i < count; i++)
        if (tokens[i] == token) return true;
    return false;
}

/* The token at `last` spoils the state. The reply beside has it only as a draft that is rejected.
 */
static void check_poison(const reply *sound, const reply *other, int last) {
    rig r = prompted_rig((rig_options){.slots = 2, .poison = sound->tokens[last]}, FULL, 0);
    int32_t misleading[] = {other->tokens[0], other->tokens[1], sound->tokens[last]};
    tell_prompter(text_numbered(1), 9, sound->tokens, REPLY);
    tell_prompter(text_numbered(2), 9, misleading, SL_COUNT(misleading));
    reply got, beside;
    submit(&r, sampled(job_of(text_numbered(1), 9, REPLY), 1), &got);
    submit(&r, job_of(text_numbered(2), 9, other->count), &beside);
    drain(&r);
    sluice_error failure;
    assert_int_equal(got.outcome.error.status,
                     sl_not_finite(&r.engine->checkpoint, 9 + last, &failure));
    assert_string_equal(got.outcome.error.message, failure.message);
    assert_int_equal(got.count, last + 1);
    assert_memory_equal(got.logprobs, sound->logprobs, got.count * sizeof(float));
    assert_same_reply(&beside, other);
    close_rig(&r);
}

static void a_state_that_is_not_finite_ends_a_run_where_it_arises(void **state) {
    (void)state;
    enum { LAST = FULL + 4 };
    reply sound = run(&cold, sampled(job_of(text_numbered(1), 9, REPLY), 1));
    reply other = run(&cold, job_of(text_numbered(2), 9, 5));
    int checked = 0;
    for (int last = sweep_from(1, LAST - 2); last <= LAST; last++) {
        int32_t poison = sound.tokens[last];
        if (is_among(poison, sound.tokens, last) || is_among(poison, other.tokens, other.count) ||
            is_among(poison, text_numbered(1), 9) || is_among(poison, text_numbered(2), 9))
            continue;
        check_poison(&sound, &other, last);
        checked++;
    }
    assert_true(checked > 0);
}

/* Pages and the cache */

/* The pool has no page to spare, and each reply ends with its last one. */
static void drafts_cost_no_task_its_seat(void **state) {
    (void)state;
    enum { COUNT = 3, PROMPT = PAGE - 24 };
    rig r = prompted_rig(
        (rig_options){.slots = COUNT, .context = 2 * PAGE, .pool_tokens = (2 * COUNT - 1) * PAGE},
        FULL, 3);
    reply got[COUNT], wanted[COUNT];
    for (int i = 0; i < COUNT; i++) {
        int count = i ? REPLY : PAGE - PROMPT;
        wanted[i] = rehearse(&cold, job_of(text_numbered(i), PROMPT, count));
        sl_job job = job_of(text_numbered(i), PROMPT, i ? count : 0);
        submit(&r, job, &got[i]);
    }
    got[0].refuse_after = wanted[0].count;
    wanted[0].outcome.finish = SLUICE_FINISH_STOP;
    for (; sl_scheduler_busy(r.scheduler); step(&r)) {
        int needed = 0;
        for (int i = 0; i < COUNT; i++)
            if (got[i].count && !got[i].ends)
                needed += SL_DIVIDE_UP(PROMPT + got[i].count - 1, PAGE);
        assert_int_equal(counts_of(&r).pages - counts_of(&r).free_pages, needed);
    }
    assert_int_equal(counts_of(&r).set_aside, 0);
    for (int i = 0; i < COUNT; i++) assert_same_reply(&got[i], &wanted[i]);
    close_rig(&r);
}

/* One reply has forced tokens, which its draws do not bear out when it catches up. */
static sl_job long_job(int number) {
    sl_job job = number == 1 ? reasoning_job(9, SL_NO_TOKEN, SL_NO_TOKEN)
                             : sampled(job_of(text_numbered(number), 60 - 4 * number, 0), number);
    job.max_tokens = 140;
    job.sampling.presence_penalty = -20; /* a token that is miscounted soon shows */
    job.sampling.frequency_penalty = 2;
    return job;
}

static void tasks_that_were_set_aside_catch_up_many_tokens_a_step(void **state) {
    (void)state;
    enum { COUNT = 3, CONTEXT = 4 * PAGE };
    rig_options options = {
        .slots = COUNT, .context = CONTEXT, .pool_tokens = CONTEXT, .snapshots = 2};
    for (int is_fixed = sweep_from(0, 1); is_fixed <= 1; is_fixed++) {
        rig r = prompted_rig(options, is_fixed ? FULL : SLUICE_DRAFT_AUTO, 11);
        reply got[COUNT], wanted[COUNT];
        for (int i = 0; i < COUNT; i++) wanted[i] = rehearse(&cold, long_job(i));
        for (int i = 0; i < COUNT; i++) submit(&r, long_job(i), &got[i]);
        uint64_t most_replayed = 0;
        while (sl_scheduler_busy(r.scheduler)) {
            uint64_t before = counts_of(&r).replayed_tokens;
            step(&r);
            most_replayed = SL_MAX(most_replayed, counts_of(&r).replayed_tokens - before);
        }
        assert_in_range(counts_of(&r).set_aside, 1, 10);
        assert_in_range(most_replayed, 13, 1 + FULL);
        assert_true(got[1].longest_wait > 2 * got[0].longest_wait);
        for (int i = 0; i < COUNT; i++) assert_same_reply(&got[i], &wanted[i]);
        assert_counts_add_up(&r, SL_BY_MTP, got, COUNT);
        close_rig(&r);
    }
}

static void only_the_prompt_of_a_speculated_reply_is_cached(void **state) {
    (void)state;
    enum { PROMPT = 2 * PAGE - 10 };
    rig r = prompted_rig((rig_options){.snapshots = 4}, FULL, 7);
    int32_t turns[PROMPT + REPLY];
    memcpy(turns, text_numbered(0), PROMPT * sizeof *turns);
    rehearse(&cold, job_of(turns, PROMPT, REPLY));
    reply first = run(&r, job_of(turns, PROMPT, REPLY));
    memcpy(turns + PROMPT, first.tokens, REPLY * sizeof *turns);
    reply wanted = rehearse(&cold, job_of(turns, PROMPT + REPLY, 9));
    reply second = run(&r, job_of(turns, PROMPT + REPLY, 9));
    assert_int_equal(second.outcome.cached_tokens, PAGE);
    assert_same_reply(&second, &wanted);
    close_rig(&r);
}

static void a_device_that_fails_while_drafting_ends_its_jobs(void **state) {
    (void)state;
    rig r = open_rig((rig_options){.model = WHOLE_MODEL, .drafter = "mtp", .draft_tokens = 3});
    reply got, wanted = run(&cold_whole, repeating_job(&r, 2));
    submit(&r, repeating_job(&r, 2), &got);
    while (got.count < 3) step(&r);
    device_fails = true;
    assert_int_equal(sl_scheduler_step(r.scheduler, NULL), SLUICE_ERR_DEVICE);
    assert_int_equal(got.outcome.error.status, SLUICE_ERR_DEVICE);
    got = run(&r, repeating_job(&r, 2));
    assert_same_reply(&got, &wanted);
    close_rig(&r);
}

int main(void) {
    if (device_is_missing()) return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lookup_changes_nothing_at_any_length),
        cmocka_unit_test(mtp_changes_nothing_at_any_length),
        cmocka_unit_test(dflash_changes_nothing_at_any_length),
        cmocka_unit_test(runs_of_any_length_change_nothing),
        cmocka_unit_test(the_cap_the_context_and_the_listener_end_a_run_anywhere),
        cmocka_unit_test(an_end_token_or_a_stop_ends_a_run_anywhere),
        cmocka_unit_test(a_budget_closes_the_reasoning_within_a_run),
        cmocka_unit_test(a_state_that_is_not_finite_ends_a_run_where_it_arises),
        cmocka_unit_test(drafts_cost_no_task_its_seat),
        cmocka_unit_test(tasks_that_were_set_aside_catch_up_many_tokens_a_step),
        cmocka_unit_test(only_the_prompt_of_a_speculated_reply_is_cached),
        cmocka_unit_test(a_device_that_fails_while_drafting_ends_its_jobs),
    };
    cold = open_rig((rig_options){0});
    cold_whole = open_rig((rig_options){.model = WHOLE_MODEL});
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    close_rig(&cold_whole);
    close_rig(&cold);
    return failed;
}
