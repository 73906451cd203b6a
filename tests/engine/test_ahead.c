/* Sequences that speculate give the pieces of ones that do not, whatever their caller does between
 * them. Each test is a script, which runs on both kinds of engine and writes down what it gets. */
#include "engine/prompter.h"
#include "engine/rig.h"
#include "engine/sequence.h"

enum { FULL = SL_MAX_DRAFTS, CONTEXT = 3 * PAGE, SEQUENCES = 2, MOST_EVENTS = 512 };

typedef struct {
    int32_t token;
    sluice_finish finish;
    sluice_status status;
    char text[64];
} event;

typedef struct {
    sluice_sequence *sequences[SEQUENCES];
    event events[MOST_EVENTS];
    int count;
    sluice_piece last;
    int dropped; /* draws that were waiting when the caller turned to something else */
} session;

typedef void script(session *s, int variant);

static const sluice_sampling SEEDED = {.size = sizeof SEEDED,
                                       .temperature = 1,
                                       .top_k = 3, /* so that penalties count */
                                       .top_p = 1,
                                       .presence_penalty = 1,
                                       .frequency_penalty = 1,
                                       .repetition_penalty = 1.1f,
                                       .seed = 7};

static event *next_event(session *s) {
    assert_true(s->count < MOST_EVENTS);
    return &s->events[s->count++];
}

static void ask(session *s, int which, sluice_request request) {
    for (int i = 0; i < SEQUENCES; i++) s->dropped += s->sequences[i]->ahead.left;
    request.size = sizeof request;
    next_event(s)->status = sluice_prompt(s->sequences[which], &request, NULL);
}

static void prompt(session *s, int which, int count, int max_tokens) {
    ask(s, which,
        (sluice_request){.tokens = text_numbered(which),
                         .token_count = count,
                         .max_tokens = max_tokens,
                         .ignore_end = true,
                         .sampling = &SEEDED});
}

/* Up to `count` pieces. */
static void pull(session *s, int which, int count) {
    sluice_sequence *sequence = s->sequences[which];
    s->dropped += s->sequences[!which]->ahead.left;
    for (int i = 0; i < count && sequence->reply.active; i++) {
        event *got = next_event(s);
        s->last.size = sizeof s->last;
        got->status = sluice_next(sequence, &s->last, NULL);
        if (got->status != SLUICE_OK) return;
        got->token = s->last.token;
        got->finish = s->last.finish;
        (void)snprintf(got->text, sizeof got->text, "%s", s->last.text);
    }
}

static session *perform(const rig *r, script *play, int variant) {
    session *s = must_allocate(1, sizeof *s);
    for (int i = 0; i < SEQUENCES; i++)
        assert_ok(sluice_sequence_open(r->engine, &s->sequences[i], NULL));
    play(s, variant);
    for (int i = 0; i < SEQUENCES; i++) sluice_sequence_close(s->sequences[i]);
    assert_int_equal(r->engine->pages.free_count, r->engine->plan.limits.pages);
    return s;
}

static rig plain, plain_whole;

static rig_options options_for(rig_model model) {
    return (rig_options){model, SEQUENCES, CONTEXT, .for_sequences = true};
}

static rig speculating(rig_options options, const char *drafter, int length) {
    options.drafter = drafter;
    options.draft_tokens = length;
    return open_rig(options);
}

/* Tells the prompter how each of the scripts' prompts of `count` tokens would go on. */
static void rehearse(int count, int reply_tokens) {
    session s = {0};
    for (int i = 0; i < SEQUENCES; i++)
        assert_ok(sluice_sequence_open(plain.engine, &s.sequences[i], NULL));
    for (int i = 0; i < SEQUENCES; i++) {
        sluice_sequence *sequence = s.sequences[i];
        prompt(&s, i, count, reply_tokens);
        pull(&s, i, reply_tokens);
        tell_prompter(sequence->tokens, count, sequence->tokens + count, sequence->count - count);
        sl_sequence_clear(sequence);
    }
    for (int i = 0; i < SEQUENCES; i++) sluice_sequence_close(s.sequences[i]);
}

typedef struct {
    sluice_piece last;
    sluice_status last_status;
    int dropped;
} summary;

static summary compare(const rig *r, const rig *reference, script *play, int variant) {
    session *wanted = perform(reference, play, variant), *got = perform(r, play, variant);
    assert_int_equal(got->count, wanted->count);
    assert_memory_equal(got->events, wanted->events, sizeof got->events);
    assert_int_equal(wanted->last.drafted, 0);
    summary result = {got->last, got->events[got->count - 1].status, got->dropped};
    free(got);
    free(wanted);
    return result;
}

enum { PROMPT = PAGE - 12, REPLY = 34 };

static void one_reply(session *s, int max_tokens) {
    prompt(s, 0, PROMPT, max_tokens);
    pull(s, 0, CONTEXT);
}

static void pieces_are_those_of_plain_decode_at_any_length(void **state) {
    (void)state;
    for (int length = sweep_from(0, FULL); length <= FULL; length++) {
        rig r = speculating(options_for(TWO_LAYERS), "lookup", length);
        use_prompter(r.engine, 23 - length);
        rehearse(PROMPT, REPLY);
        sluice_piece last = compare(&r, &plain, one_reply, REPLY).last;
        assert_in_range(last.accepted, REPLY / 3, last.drafted);
        assert_int_equal(r.engine->drafts[SL_BY_MTP].accepted, last.accepted);
        close_rig(&r);
    }
}

static void a_prompt_cuts_the_reply(session *s, int pulled) {
    prompt(s, 0, PROMPT, 0);
    pull(s, 0, pulled);
    prompt(s, 0, 3, 4);
    pull(s, 0, CONTEXT);
}

static void a_refused_prompt_comes_between(session *s, int pulled) {
    prompt(s, 0, PROMPT, 20);
    pull(s, 0, pulled);
    prompt(s, 0, CONTEXT, 0);
    prompt(s, 1, CONTEXT - 1, 0);
    pull(s, 0, CONTEXT);
}

static void two_take_turns(session *s, int pulled) {
    for (int i = 0; i < SEQUENCES; i++) prompt(s, i, PROMPT, REPLY);
    for (int turn = 0; turn < 2 * REPLY; turn++) pull(s, turn % 2, pulled);
}

/* While the first has drawn into a new page that it has yet to need, the second takes all others.
 */
static void another_needs_the_pages(session *s, int pulled) {
    prompt(s, 0, PROMPT, REPLY);
    pull(s, 0, pulled);
    prompt(s, 1, CONTEXT - 2, 0);
    pull(s, 1, CONTEXT);
    pull(s, 0, CONTEXT);
}

static void the_caller_may_turn_away_anywhere_in_a_run(void **state) {
    (void)state;
    script *const scripts[] = {a_prompt_cuts_the_reply, a_refused_prompt_comes_between,
                               two_take_turns, another_needs_the_pages};
    rig r = speculating(options_for(TWO_LAYERS), "lookup", FULL);
    use_prompter(r.engine, 0);
    rehearse(PROMPT, REPLY);
    for (size_t i = 0; i < SL_COUNT(scripts); i++)
        for (int pulled = sweep_from(2, FULL - 4); pulled <= FULL - 4; pulled++)
            assert_true(compare(&r, &plain, scripts[i], pulled).dropped > 0);
    close_rig(&r);
}

static void automatic_drafts_wait_for_a_long_turn(void **state) {
    (void)state;
    rig r = speculating(options_for(TWO_LAYERS), "lookup", SLUICE_DRAFT_AUTO);
    use_prompter(r.engine, 0);
    rehearse(PROMPT, REPLY);
    assert_int_equal(compare(&r, &plain, two_take_turns, 2).dropped, 0);
    assert_true(compare(&r, &plain, two_take_turns, REPLY).last.accepted > REPLY / 3);
    close_rig(&r);
}

static void to_the_end_of_the_context(session *s, int left) {
    prompt(s, 0, CONTEXT - left, 0);
    pull(s, 0, CONTEXT);
}

static void the_context_ends_a_run(void **state) {
    (void)state;
    rig r = speculating(options_for(TWO_LAYERS), "lookup", FULL);
    for (int left = sweep_from(3, 3 + FULL); left <= 3 + FULL; left++) {
        use_prompter(r.engine, 0);
        rehearse(CONTEXT - left, left);
        sluice_piece last = compare(&r, &plain, to_the_end_of_the_context, left).last;
        assert_true(last.finish == SLUICE_FINISH_CONTEXT && last.accepted >= left - 3);
    }
    close_rig(&r);
}

static void a_state_that_is_not_finite_ends_a_run_where_it_arises(void **state) {
    (void)state;
    session *sound = perform(&plain, one_reply, REPLY);
    rig_options options = options_for(TWO_LAYERS);
    options.poison = sound->events[FULL / 2].token;
    free(sound);
    rig poisoned = open_rig(options), r = speculating(options, "lookup", FULL);
    use_prompter(r.engine, 0);
    rehearse(PROMPT, REPLY);
    summary got = compare(&r, &poisoned, one_reply, REPLY);
    assert_true(got.last_status == SLUICE_ERR_NUMERIC && got.last.accepted > 0);
    close_rig(&r);
    close_rig(&poisoned);
}

/* The second answer can repeat the first. Each ends with its end token, or else at a stop. */
static void a_chat(session *s, int stops) {
    sluice_message message = {sizeof message, "user", "What is a volcano?"};
    sluice_sampling greedy = {sizeof greedy, .top_p = 1, .repetition_penalty = 1};
    for (int turn = 0; turn < 2; turn++) {
        ask(s, 0,
            (sluice_request){.messages = &message,
                             .message_count = 1,
                             .thinking = SLUICE_THINK_OFF,
                             .max_tokens = REPLY,
                             .sampling = &greedy,
                             .stops = (const char *const[]){"ten lav"},
                             .stop_count = stops && turn});
        pull(s, 0, CONTEXT);
    }
}

static void a_chat_goes_on_from_where_each_reply_ended(void **state) {
    (void)state;
    const char *const drafters[] = {"lookup", "auto"};
    const int lengths[] = {SLUICE_DRAFT_AUTO, 4, FULL};
    const int last = SL_COUNT(drafters) * SL_COUNT(lengths) - 1;
    for (int i = sweep_from(0, last); i <= last; i++) {
        rig r = speculating(options_for(WHOLE_MODEL), drafters[i % 2], lengths[i / 2]);
        for (int stops = sweep_from(0, 1); stops <= 1; stops++)
            assert_true(compare(&r, &plain_whole, a_chat, stops).last.accepted > 0);
        close_rig(&r);
    }
}

int main(void) {
    if (device_is_missing()) return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_are_those_of_plain_decode_at_any_length),
        cmocka_unit_test(the_caller_may_turn_away_anywhere_in_a_run),
        cmocka_unit_test(automatic_drafts_wait_for_a_long_turn),
        cmocka_unit_test(the_context_ends_a_run),
        cmocka_unit_test(a_state_that_is_not_finite_ends_a_run_where_it_arises),
        cmocka_unit_test(a_chat_goes_on_from_where_each_reply_ended),
    };
    plain = open_rig(options_for(TWO_LAYERS));
    plain_whole = open_rig(options_for(WHOLE_MODEL));
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    close_rig(&plain_whole);
    close_rig(&plain);
    return failed;
}
