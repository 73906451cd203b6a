/* libsluice as an embedder sees it: the public header and the bundled model. SLUICE_TEST_DEVICE
 * names the device (default cpu). */
#include "support/check.h"

#include "sluice.h"

#include <stdlib.h>
#include <string.h>

#define assert_ok(call) assert_int_equal(call, SLUICE_OK)

static const char MODEL[] = "models/sluice-mini.gguf";

enum { CONTEXT = 512, SEQUENCES = 2, REPLY_TOKENS = 12, MAX_TEXT = 1 << 14 };

typedef struct {
    int32_t tokens[CONTEXT];
    int count;
    char text[MAX_TEXT];
    size_t length;
    sluice_piece last;
} reply;

static sluice_engine *engine;
static sluice_error error;
static int32_t ids[CONTEXT]; /* arbitrary tokens for prompts */

static const sluice_sampling SEEDED = {.size = sizeof SEEDED,
                                       .seed = 7,
                                       .temperature = 1,
                                       .top_p = 1,
                                       .presence_penalty = 1,
                                       .repetition_penalty = 1.1f};

static sluice_options test_options(void) {
    const char *device = getenv("SLUICE_TEST_DEVICE");
    return (sluice_options){.size = sizeof(sluice_options),
                            .device = device ? device : "cpu",
                            .deterministic = true,
                            .context = CONTEXT,
                            .sequences = SEQUENCES};
}

static int open_engine(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < CONTEXT; i++) ids[i] = (int32_t)random_below(&seed, 256);
    sluice_options options = test_options();
    if (sluice_open(MODEL, &options, &engine, &error) == SLUICE_OK) return 0;
    print_error("%s\n", error.message);
    return -1;
}

static int close_engine(void **state) {
    (void)state;
    sluice_close(engine);
    return 0;
}

static sluice_request request_of(int first, int count) {
    return (sluice_request){.size = sizeof(sluice_request),
                            .tokens = ids + first,
                            .token_count = (size_t)count,
                            .sampling = &SEEDED,
                            .max_tokens = REPLY_TOKENS,
                            .ignore_end = true};
}

static sluice_sequence *prompted(const sluice_request *request) {
    sluice_sequence *sequence = NULL;
    assert_ok(sluice_sequence_open(engine, &sequence, &error));
    assert_ok(sluice_prompt(sequence, request, &error));
    return sequence;
}

static void keep_piece(reply *so_far) {
    const sluice_piece *piece = &so_far->last;
    assert_true(piece->text[piece->length] == '\0' && so_far->length + piece->length < MAX_TEXT);
    memcpy(so_far->text + so_far->length, piece->text, piece->length);
    so_far->length += piece->length;
    if (piece->token >= 0) so_far->tokens[so_far->count++] = piece->token;
}

/* False once the reply has ended. */
static bool pull(sluice_sequence *sequence, reply *so_far) {
    sluice_piece *piece = &so_far->last;
    if (piece->finish != SLUICE_UNFINISHED) return false;
    piece->size = sizeof *piece;
    assert_ok(sluice_next(sequence, piece, &error));
    keep_piece(so_far);
    return true;
}

static reply pull_all(sluice_sequence *sequence) {
    reply whole = {0};
    while (pull(sequence, &whole)) continue;
    return whole;
}

static reply answer(const sluice_request *request) {
    sluice_sequence *sequence = prompted(request);
    reply whole = pull_all(sequence);
    sluice_sequence_close(sequence);
    return whole;
}

static void assert_same_reply(const reply *one, const reply *other) {
    assert_int_equal(one->count, other->count);
    assert_memory_equal(one->tokens, other->tokens, sizeof one->tokens);
    assert_string_equal(one->text, other->text);
}

static void a_reply_ends_at_its_cap_and_then_has_no_more(void **state) {
    (void)state;
    sluice_request request = request_of(0, 5);
    sluice_sequence *sequence = prompted(&request);
    reply whole = pull_all(sequence);
    assert_int_equal(whole.count, REPLY_TOKENS);
    assert_int_equal(whole.last.finish, SLUICE_FINISH_LENGTH);
    assert_true(whole.last.prompt_read == 5 && whole.last.prompt_tokens == 5);
    assert_int_equal(sluice_next(sequence, &whole.last, &error), SLUICE_ERR_ARGUMENT);
    sluice_sequence_close(sequence);
}

static void interleaved_sequences_give_their_lone_replies(void **state) {
    (void)state;
    sluice_request requests[SEQUENCES] = {request_of(0, 60), request_of(100, 300)};
    reply alone[SEQUENCES] = {answer(&requests[0]), answer(&requests[1])};
    reply together[SEQUENCES] = {0};
    sluice_sequence *second = prompted(&requests[1]), *first = prompted(&requests[0]);
    for (bool more = true; more;) {
        more = pull(first, &together[0]);
        more = pull(second, &together[1]) || more;
    }
    for (int i = 0; i < SEQUENCES; i++) assert_same_reply(&alone[i], &together[i]);

    sluice_sequence *third = NULL;
    assert_int_equal(sluice_sequence_open(engine, &third, &error), SLUICE_ERR_MEMORY);
    sluice_sequence_close(first);
    sluice_sequence_close(second);
}

static void an_abandoned_reply_leaves_nothing_in_its_slot(void **state) {
    (void)state;
    sluice_request request = request_of(0, 9), other = request_of(50, 400);
    reply before = answer(&request), part = {0};
    sluice_sequence *abandoned = prompted(&other);
    while (part.count < 2) pull(abandoned, &part);
    sluice_sequence_close(abandoned);
    reply after = answer(&request);
    assert_same_reply(&before, &after);
}

static void a_second_prompt_follows_the_first(void **state) {
    (void)state;
    sluice_request head = request_of(0, 64), tail = request_of(64, 30), both = request_of(0, 94);
    reply joined = answer(&both);
    sluice_sequence *sequence = prompted(&head);
    assert_ok(sluice_prompt(sequence, &tail, &error));
    reply apart = pull_all(sequence);
    assert_int_equal(apart.last.prompt_tokens, 30);
    assert_same_reply(&joined, &apart);
    sluice_sequence_close(sequence);
}

static void the_context_is_used_to_its_last_token(void **state) {
    (void)state;
    sluice_request request = request_of(0, CONTEXT - 3), too_long = request_of(0, CONTEXT);
    sluice_sequence *sequence = NULL;
    assert_ok(sluice_sequence_open(engine, &sequence, &error));
    assert_int_equal(sluice_prompt(sequence, &too_long, &error), SLUICE_ERR_CONTEXT);
    assert_ok(sluice_prompt(sequence, &request, &error));
    reply whole = pull_all(sequence);
    assert_int_equal(whole.count, 3);
    assert_int_equal(whole.last.finish, SLUICE_FINISH_CONTEXT);
    sluice_sequence_close(sequence);
}

static void sequences_share_one_pool_of_pages(void **state) {
    (void)state;
    sluice_request large = request_of(0, CONTEXT - 1), small = request_of(0, 60);
    sluice_request medium = request_of(0, 65);
    sluice_sequence *greedy = prompted(&large), *other = NULL;
    assert_ok(sluice_sequence_open(engine, &other, &error));
    assert_int_equal(sluice_prompt(other, &medium, &error), SLUICE_ERR_CONTEXT);
    assert_ok(sluice_prompt(other, &small, &error));
    assert_int_equal(pull_all(other).last.finish, SLUICE_FINISH_CONTEXT);
    sluice_sequence_close(greedy);
    assert_ok(sluice_prompt(other, &medium, &error));
    assert_int_equal(pull_all(other).last.finish, SLUICE_FINISH_LENGTH);
    sluice_sequence_close(other);
}

static void a_refused_request_leaves_the_reply_running(void **state) {
    (void)state;
    sluice_request good = request_of(0, 5), bad[8];
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) bad[i] = good;
    sluice_sampling not_a_number = SEEDED;
    not_a_number.temperature = NAN;
    bad[0].size = 0;
    bad[1].token_count = 0;
    bad[2].tokens = (const int32_t[]){1, 2, 3, 4, INT32_MAX};
    bad[3].sampling = &not_a_number;
    bad[4].stops = (const char *const[]){""};
    bad[4].stop_count = 1;
    bad[5].stop_count = 1;
    bad[6].max_tokens = -1;
    bad[7].message_count = 1;

    reply expected = answer(&good), got = {0};
    sluice_sequence *sequence = prompted(&good);
    for (size_t i = 0; pull(sequence, &got); i++)
        if (i < sizeof bad / sizeof *bad)
            assert_int_equal(sluice_prompt(sequence, &bad[i], NULL), SLUICE_ERR_ARGUMENT);
    assert_same_reply(&expected, &got);
    sluice_sequence_close(sequence);
}

static void messages_equal_their_rendered_tokens(void **state) {
    (void)state;
    static const char text[] = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi"
                               "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";
    sluice_request by_tokens = request_of(0, 0), by_messages = by_tokens;
    int32_t *tokens = NULL;
    assert_ok(
        sluice_tokenize(engine, text, strlen(text), true, &tokens, &by_tokens.token_count, &error));
    by_tokens.tokens = tokens;

    /* As a program built against a later header would lay them out. */
    struct {
        sluice_message known;
        const char *added;
    } messages[] = {{{sizeof *messages, "system", "Be brief."}, NULL},
                    {{sizeof *messages, "user", "Hi"}, NULL}};
    by_messages.messages = &messages[0].known;
    by_messages.message_count = 2;
    by_messages.thinking = SLUICE_THINK_OFF;
    reply expected = answer(&by_tokens), got = answer(&by_messages);
    assert_same_reply(&expected, &got);
    free(tokens);

    sluice_sequence *sequence = NULL;
    assert_ok(sluice_sequence_open(engine, &sequence, &error));
    messages[1].added = "something that this version would ignore";
    assert_int_equal(sluice_prompt(sequence, &by_messages, &error), SLUICE_ERR_UNSUPPORTED);
    sluice_sequence_close(sequence);
}

static void a_struct_shorter_than_any_release_is_refused(void **state) {
    (void)state;
    sluice_request request = request_of(0, 5);
    sluice_sampling sampling = {.size = offsetof(sluice_sampling, seed)};
    assert_int_equal(sluice_default_sampling(engine, &request, &sampling, &error),
                     SLUICE_ERR_ARGUMENT);
    assert_non_null(strstr(error.message, "set it to sizeof(sluice_sampling)"));
}

static void markers_are_tokens_only_when_asked(void **state) {
    (void)state;
    static const char marker[] = "<|im_start|>";
    for (int special = 0; special < 2; special++) {
        int32_t *tokens = NULL;
        size_t count = 0;
        assert_ok(
            sluice_tokenize(engine, marker, strlen(marker), special, &tokens, &count, &error));
        assert_true(special ? count == 1 : count > 1);
        free(tokens);
    }
}

static bool give_up(void *user, size_t done, size_t total) {
    assert_true(done <= total);
    ++*(int *)user;
    return false;
}

static void a_failed_open_gives_no_engine(void **state) {
    (void)state;
    int calls = 0;
    sluice_options options = test_options();
    options.progress = give_up;
    options.user = &calls;
    sluice_engine *opened = engine;
    assert_int_equal(sluice_open(MODEL, &options, &opened, &error), SLUICE_ERR_CANCELLED);
    assert_int_equal(calls, 1);
    assert_null(opened);
    assert_int_equal(sluice_open("missing.gguf", NULL, &opened, NULL), SLUICE_ERR_IO);
    assert_null(opened);
}

typedef struct {
    reply whole;
    sluice_scheduler *scheduler;
    sluice_status failure;
    int wanted; /* tokens; 0 is all */
} received;

static bool receive(void *user, const sluice_piece *piece, const sluice_error *failure) {
    received *got = user;
    assert_true(got->whole.last.finish == SLUICE_UNFINISHED && got->failure == SLUICE_OK);
    assert_int_equal(sluice_scheduler_step(got->scheduler, NULL), SLUICE_ERR_ARGUMENT);
    if (failure) got->failure = failure->status;
    got->whole.last = *piece;
    keep_piece(&got->whole);
    return got->whole.count != got->wanted;
}

static void a_scheduler_gives_the_replies_of_lone_sequences(void **state) {
    (void)state;
    sluice_options options = test_options();
    sluice_scheduler *scheduler = NULL;
    assert_ok(sluice_scheduler_open(MODEL, &options, &scheduler, &error));
    sluice_sequence *sequence;
    assert_int_equal(sluice_context(sluice_scheduler_engine(scheduler)), CONTEXT);
    assert_int_equal(sluice_sequence_open(sluice_scheduler_engine(scheduler), &sequence, &error),
                     SLUICE_ERR_ARGUMENT);

    enum { COUNT = 3 }; /* one more than run at once */
    const sluice_request requests[COUNT] = {request_of(0, 70), request_of(9, 5), request_of(0, 90)};
    static received got[COUNT + 2];
    for (int i = 0; i < COUNT + 2; i++) got[i].scheduler = scheduler;
    for (int i = 0; i < COUNT; i++)
        assert_ok(sluice_scheduler_submit(scheduler, &requests[i], receive, &got[i], NULL, &error));
    while (sluice_scheduler_pending(scheduler)) assert_ok(sluice_scheduler_step(scheduler, &error));
    for (int i = 0; i < COUNT; i++) {
        reply alone = answer(&requests[i]);
        assert_same_reply(&got[i].whole, &alone);
        assert_int_equal(got[i].whole.last.finish, SLUICE_FINISH_LENGTH);
        assert_int_equal(got[i].whole.last.prompt_cached, i == 2 ? 64 : 0);
    }

    uint64_t ticket;
    assert_ok(sluice_scheduler_submit(scheduler, requests, receive, &got[COUNT], &ticket, &error));
    assert_ok(sluice_scheduler_submit(scheduler, requests, receive, &got[COUNT + 1], NULL, &error));
    assert_ok(sluice_scheduler_cancel(scheduler, ticket, &error));
    assert_true(got[COUNT].failure == SLUICE_ERR_CANCELLED && got[COUNT + 1].failure == SLUICE_OK);
    sluice_scheduler_close(scheduler);
    assert_int_equal(got[COUNT + 1].failure, SLUICE_ERR_CANCELLED);
}

static void a_receiver_ends_its_own_request(void **state) {
    (void)state;
    sluice_options options = test_options();
    sluice_scheduler *scheduler = NULL;
    assert_ok(sluice_scheduler_open(MODEL, &options, &scheduler, &error));
    const sluice_request request = request_of(0, 5);
    static received got[2] = {{.wanted = 3}};
    for (int i = 0; i < 2; i++) {
        got[i].scheduler = scheduler;
        assert_ok(sluice_scheduler_submit(scheduler, &request, receive, &got[i], NULL, &error));
    }
    while (sluice_scheduler_pending(scheduler)) assert_ok(sluice_scheduler_step(scheduler, &error));
    sluice_scheduler_close(scheduler);
    assert_int_equal(got[0].whole.count, 3);
    assert_ok(got[0].failure);
    assert_int_equal(got[1].whole.count, REPLY_TOKENS);
}

static bool count_call(void *user, const sluice_piece *piece, const sluice_error *failure) {
    (void)piece, (void)failure;
    ++*(int *)user;
    return true;
}

static void the_queue_holds_what_the_header_says(void **state) {
    (void)state;
    enum { LIMIT = SEQUENCES + 1024 };
    sluice_options options = test_options();
    sluice_scheduler *scheduler = NULL;
    assert_ok(sluice_scheduler_open(MODEL, &options, &scheduler, &error));
    const sluice_request request = request_of(0, 1);
    int calls = 0;
    for (int i = 0; i <= LIMIT; i++) {
        assert_int_equal(sluice_scheduler_pending(scheduler), i);
        assert_int_equal(
            sluice_scheduler_submit(scheduler, &request, count_call, &calls, NULL, NULL),
            i < LIMIT ? SLUICE_OK : SLUICE_ERR_BUSY);
    }
    sluice_scheduler_close(scheduler);
    assert_int_equal(calls, LIMIT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reply_ends_at_its_cap_and_then_has_no_more),
        cmocka_unit_test(interleaved_sequences_give_their_lone_replies),
        cmocka_unit_test(an_abandoned_reply_leaves_nothing_in_its_slot),
        cmocka_unit_test(a_second_prompt_follows_the_first),
        cmocka_unit_test(the_context_is_used_to_its_last_token),
        cmocka_unit_test(sequences_share_one_pool_of_pages),
        cmocka_unit_test(a_refused_request_leaves_the_reply_running),
        cmocka_unit_test(messages_equal_their_rendered_tokens),
        cmocka_unit_test(a_struct_shorter_than_any_release_is_refused),
        cmocka_unit_test(markers_are_tokens_only_when_asked),
        cmocka_unit_test(a_failed_open_gives_no_engine),
        cmocka_unit_test(a_scheduler_gives_the_replies_of_lone_sequences),
        cmocka_unit_test(a_receiver_ends_its_own_request),
        cmocka_unit_test(the_queue_holds_what_the_header_says),
    };
    return cmocka_run_group_tests(tests, open_engine, close_engine);
}
