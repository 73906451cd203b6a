/* MTP and DFlash on either back end, with random weights. A faulty drafter changes no answer and
 * only guesses badly, so these tests read its logits from the back end. */
#include "backend/cpu/sampler.h"
#include "backend/drafter_reference.h"
#include "backend/replies.h"
#include "model/loaded.h"

/* The relative L2 error of the drafts' logits. Up to four layers of sharp attention lie before
 * them, and each multiplies the error of the cache. */
#ifdef TEST_ON_GPU
static const double BOUND = 2e-2; /* prompt rows meet fp16 operands */
#else
static const double BOUND = 1e-2;
#endif

#define GATED                                                                                      \
    { 2, 1, 256, 64, 1e7f, true }
#define UNGATED                                                                                    \
    { 4, 2, 128, 128, 1e6f, false }
#define ONE_OF_EACH                                                                                \
    .gdn_layers = 1, .attention_layers = 1, .attention = GATED,                                    \
    .gdn = {1, 2, 128, 128, GDN_PAIRING_TILED}
#define MTP(width) .ffn = (width), .drafter = {SL_MTP, 1, 2, (width), GATED}
#define DFLASH(taps) .drafter = {SL_DFLASH, 2, (taps), 768, UNGATED} /* wider than the model's */
#define QUANTIZED                                                                                  \
    .embedding = SL_Q6_K, .input = SL_Q4_K, .output = SL_Q8_0, .ffn = {SL_Q4_K, SL_Q4_K, SL_Q6_K}, \
    .experts = {SL_Q4_K, SL_Q4_K, SL_Q5_K}, .drafts = SL_MAX_DRAFTS
#define FLOATS                                                                                     \
    .input = SL_F16, .output = SL_F16, .ffn = {SL_BF16, SL_BF16, SL_F16}, .drafts = SL_MAX_DRAFTS

static const recipe MODELS[] = {
    {"MTP", {.hidden = 256, ONE_OF_EACH, MTP(512)}, QUANTIZED},
    {"MTP with experts and its own tables, 8-bit KV",
     {.hidden = 256, ONE_OF_EACH, .experts = {12, 3, 256}, MTP(256)},
     SL_KV_8,
     QUANTIZED,
     .own_tables = true},
    {"DFlash", {.hidden = 256, .ffn = 256, ONE_OF_EACH, DFLASH(3)}, QUANTIZED, .window = 70},
    {"DFlash for experts, 8-bit KV",
     {.hidden = 256, ONE_OF_EACH, .experts = {12, 3, 256}, DFLASH(2)},
     SL_KV_8,
     QUANTIZED},
};

#define ATTENTION(layers) .hidden = 256, .attention_layers = (layers), .attention = GATED

/* Those that the reference can run. */
static const recipe PLAIN_MODELS[] = {
    {"MTP", {ATTENTION(1), MTP(256)}, FLOATS},
    {"MTP with experts and its own tables",
     {ATTENTION(1), .experts = {3, 3, 64}, MTP(64)},
     FLOATS,
     .own_tables = true},
    {"DFlash", {ATTENTION(2), .ffn = 128, DFLASH(3)}, FLOATS},
    {"DFlash with a causal window of more than a page",
     {ATTENTION(1), .ffn = 128, DFLASH(2)},
     FLOATS,
     .window = 70,
     .causal = true},
    {"DFlash with its own tables and a window inside its block",
     {ATTENTION(1), .ffn = 128, DFLASH(1)},
     FLOATS,
     .window = 5,
     .own_tables = true},
};

static sl_draft_request request_for(const follower *s, int count, int32_t *drafts) {
    return (sl_draft_request){.slot = s->slot,
                              .position = s->position,
                              .token = s->wanted->tokens[s->position],
                              .pages = s->f->pages[s->slot],
                              .sampling = s->wanted->sampling,
                              .count = count,
                              .drafts = drafts};
}

static void draft(const fixture *f, sl_draft_request *requests, int count, int tokens) {
    sluice_error error;
    if (sl_model_draft(f->model, requests, count, tokens, &error)) fail_msg("%s", error.message);
}

static bool has_mtp(const fixture *f) {
    return f->weights.shape.drafter.kind == SL_MTP;
}

typedef struct {
    int32_t drafts[SL_MAX_DRAFTS];
    result rows[SL_MAX_DRAFTS];
} guess;

static void read_logits(const fixture *f, int output, result *row) {
    sl_backend *backend = f->model->backend;
    const float *logits;
    assert_int_equal(backend->ops->read_logits(backend, output, &logits, NULL), SLUICE_OK);
    memcpy(row->logits, logits, sizeof row->logits);
}

/* Only the logits of MTP's last draft are left to read, so it is asked for ever more. */
static guess guess_for(const fixture *f, sl_draft_request request) {
    guess made = {0};
    int count = request.count;
    request.drafts = made.drafts;
    for (int i = 0; i < count; i++) {
        request.count = has_mtp(f) ? i + 1 : count;
        if (has_mtp(f) || i == 0) draft(f, &request, 1, VOCABULARY);
        assert_true(request.count > i);
        read_logits(f, has_mtp(f) ? 0 : i, &made.rows[i]);
    }
    return made;
}

static guess next_guess(const follower *s, int count) {
    return guess_for(s->f, request_for(s, count, NULL));
}

enum { FEW = 3 };

static void assert_same_guess(const char *what, guess got, guess wanted) {
    assert_same_bits(what, got.rows, wanted.rows, FEW);
    assert_memory_equal(got.drafts, wanted.drafts, sizeof got.drafts);
}

static void draft_and_discard(const follower *s, int count) {
    int32_t drafts[SL_MAX_DRAFTS];
    sl_draft_request request = request_for(s, count, drafts);
    draft(s->f, &request, 1, VOCABULARY);
}

static follower *after_prompt(const fixture *f, const reply *wanted, int slot) {
    follower *s = new_follower(f, wanted, slot);
    follow(s, 0, 0);
    return s;
}

/* Drafts of every length are made before steps that accept and reject. */
static void check_against_no_drafter(const fixture *f, int pass_rows) {
    recipe bare = *f->recipe;
    memset(&bare.shape.drafter, 0, sizeof bare.shape.drafter);
    fixture *without = new_fixture(&bare);
    without->model = load(without, &BACKEND, pass_rows);
    reply *wanted = plain_reply(without, 0, 2 * SL_PAGE_TOKENS + 30, LONGEST_REPLY, &SEEDED);
    follower *s = after_prompt(f, wanted, 1);
    for (int count = 1; count <= SL_MAX_DRAFTS; count++) {
        draft_and_discard(s, count);
        follow(s, count - 1, (count - 1) % 5);
    }
    free(s);
    free(wanted);
    free_fixture(without);
}

static void drafting_changes_no_bit_of_the_model(void **state) {
    check_against_no_drafter(*state, CONTEXT);
#ifdef TEST_ON_GPU
    /* Nor where short passes split their sums. */
    recipe splitting = *((fixture *)*state)->recipe;
    splitting.may_split = true;
    fixture *f = new_fixture(&splitting);
    f->model = load(f, &BACKEND, SL_PAGE_TOKENS);
    check_against_no_drafter(f, SL_PAGE_TOKENS);
    free_fixture(f);
#endif
}

/* Rejected drafts, drafts taken back and the drafter's own rows have all been through its cache. */
static void rejections_leave_the_drafter_as_plain_steps_do(void **state) {
    const fixture *f = *state;
    const struct {
        int drafts, right, kept;
    } rounds[] = {{15, 0, 1}, {15, 15, 16}, {3, 1, 2}, {15, 15, 1},
                  {0, 0, 1},  {15, 14, 15}, {9, 9, 4}};
    reply *wanted = plain_reply(f, 1, 55, 120, &SEEDED);
    follower *plain = after_prompt(f, wanted, 1), *s = after_prompt(f, wanted, 2);
    for (size_t i = 0; i < SL_COUNT(rounds); i++) {
        int position = s->position;
        draft_and_discard(s, SL_MAX_DRAFTS);
        follow(s, rounds[i].drafts, rounds[i].right);
        take_back(s, position, rounds[i].kept);
        guess got = next_guess(s, FEW);
        while (plain->position < s->position) follow(plain, 0, 0);
        assert_same_guess("after drafts", got, next_guess(plain, FEW));
    }
    free(s);
    free(plain);
    free(wanted);
}

/* What follows the first `position` tokens of a text, which the slot has read. */
static guess guess_in_text(const fixture *f, int slot, const int32_t *pages, int text, int position,
                           int count) {
    static const sl_sampling best = {.top_p = 1, .repetition_penalty = 1};
    return guess_for(f, (sl_draft_request){slot, position, f->tokens[text][position], pages, &best,
                                           count, NULL});
}

/* A piece of a prompt that has no outputs. */
static sl_span piece_of(const fixture *f, int slot, int text, int first, int end) {
    return (sl_span){slot,        first,     f->tokens[text] + first,
                     end - first, SL_PROMPT, .pages = f->pages[slot]};
}

/* One prompt has more outputs than a head takes and is cut by its passes. The other has none, comes
 * in pieces and shares them. */
static void the_cuts_in_a_prompt_change_no_draft(void **state) {
    const fixture *f = *state;
    const int page = SL_PAGE_TOKENS, prompt = 3 * page + 2;
    free(read_alone(f, f->model, 0, 2, prompt, prompt));
    for (int first = 0; first < prompt; first += page) {
        sl_span spans[] = {piece_of(f, 2, 3, 0, 7),
                           piece_of(f, 1, 2, first, SL_MIN(first + page, prompt))};
        step(f->model, spans, SL_COUNT(spans));
    }
    assert_same_guess("in pieces", guess_in_text(f, 1, f->pages[1], 2, prompt, FEW),
                      guess_in_text(f, 0, f->pages[0], 2, prompt, FEW));
}

/* It goes on in a slot that held another text, on the first page of the slot that saved. */
static void a_snapshot_resumes_the_drafter(void **state) {
    const fixture *f = *state;
    const int page = SL_PAGE_TOKENS, prompt = page + 40;
    sl_span spans[] = {piece_of(f, 4, 5, 0, 20), piece_of(f, 3, 4, 0, prompt)};
    spans[1].saves = &(sl_save){page - 1, 2}, spans[1].save_count = 1;
    step(f->model, spans, SL_COUNT(spans));
    const int32_t pages[] = {f->pages[3][0], f->pages[4][1]};
    assert_int_equal(sl_model_restore(f->model, 4, 2, NULL), SLUICE_OK);
    sl_span rest = piece_of(f, 4, 4, page, prompt);
    rest.pages = pages;
    step(f->model, &rest, 1);
    assert_same_guess("after a snapshot", guess_in_text(f, 4, pages, 4, prompt, FEW),
                      guess_in_text(f, 3, f->pages[3], 4, prompt, FEW));
}

/* DFlash needs several passes for these, and MTP's runs drop out one by one. */
static void requests_get_the_same_drafts_together(void **state) {
    const fixture *f = *state;
    const int prompts[SLOTS] = {1, 63, 100, 5, 64, 30}, counts[SLOTS] = {3, 7, 1, 15, 2, 9};
    reply *replies[SLOTS];
    sl_draft_request requests[SLOTS];
    int32_t alone[SLOTS][SL_MAX_DRAFTS] = {0}, together[SLOTS][SL_MAX_DRAFTS] = {0};
    for (int i = 0; i < SLOTS; i++)
        replies[i] = plain_reply(f, i, prompts[i], prompts[i], i % 2 ? &SEEDED : &GREEDY);
    for (int i = 0; i < SLOTS; i++) {
        follower *s = after_prompt(f, replies[i], SLOTS - 1 - i);
        requests[i] = request_for(s, counts[i], alone[i]);
        draft(f, &requests[i], 1, VOCABULARY);
        requests[i].drafts = together[i];
        free(s);
        free(replies[i]);
    }
    draft(f, requests, SLOTS, VOCABULARY);
    for (int i = 0; i < SLOTS; i++) assert_int_equal(requests[i].count, counts[i]);
    assert_memory_equal(together, alone, sizeof alone);
}

/* What the reply would draw as draft `index`, from the first `tokens` of the guess's logits. */
static int32_t draw_for(const follower *s, const guess *made, int index, int tokens) {
    const reply *r = s->wanted;
    uint32_t seen[VOCABULARY] = {0};
    sl_candidate scratch[VOCABULARY];
    for (int i = 0; i < r->prompt; i++) seen[r->tokens[i]] = SL_SEEN_IN_PROMPT;
    for (int i = r->prompt; i <= s->position; i++) seen[r->tokens[i]]++;
    for (int i = 0; i < index && has_mtp(s->f); i++) seen[made->drafts[i]]++;
    return sl_sample(r->sampling, s->position + index, made->rows[index].logits, seen, NULL, tokens,
                     scratch);
}

static void drafts_are_drawn_as_the_reply_would_be(void **state) {
    const fixture *f = *state;
    reply *wanted = plain_reply(f, 5, 20, 30, &SEEDED);
    follower *s = after_prompt(f, wanted, 3);
    follow(s, 6, 4);
    guess made = next_guess(s, SL_MAX_DRAFTS);
    for (int i = 0; i < SL_MAX_DRAFTS; i++)
        assert_int_equal(made.drafts[i], draw_for(s, &made, i, f->weights.shape.tokens));
    free(s);
    free(wanted);
}

static void a_shorter_head_draws_from_the_first_tokens(void **state) {
    const fixture *f = *state;
    const int asked[] = {1, 16, 40, 200, 288, 289, INT32_MAX}, real = f->weights.shape.tokens;
    const int heads[] = {16, 16, 48, 208, 288, real, real};
    reply *wanted = plain_reply(f, 0, 20, 20, &SEEDED);
    follower *s = after_prompt(f, wanted, 2);
    guess whole = next_guess(s, FEW);
    for (size_t i = 0; i < SL_COUNT(asked); i++) {
        int32_t drafts[FEW];
        sl_draft_request request = request_for(s, FEW, drafts);
        draft(f, &request, 1, asked[i]);
        for (int j = 0; j < FEW; j++) assert_in_range(drafts[j], 0, heads[i] - 1);
        for (int j = 0; j < (has_mtp(f) ? 1 : FEW); j++) /* MTP goes on from another draft */
            assert_int_equal(drafts[j], draw_for(s, &whole, j, heads[i]));
    }
    free(s);
    free(wanted);
}

static void a_nan_ends_its_own_drafts_alone(void **state) {
    recipe poisoned = *((const fixture *)*state)->recipe;
    fixture *f = new_poisoned_fixture(&poisoned);
    reply *wanted = plain_reply(f, 0, 30, 40, &GREEDY);
    follower *spoiled = after_prompt(f, wanted, 1), *s = after_prompt(f, wanted, 2);
    guess sound = next_guess(s, FEW);
    int32_t drafts[2][FEW];
    sl_draft_request requests[] = {request_for(spoiled, FEW, drafts[0]),
                                   request_for(s, FEW, drafts[1])};
    requests[0].token = POISON;
    draft(f, requests, SL_COUNT(requests), VOCABULARY);
    assert_int_equal(requests[0].count, 0);
    assert_int_equal(requests[1].count, FEW);
    assert_memory_equal(drafts[1], sound.drafts, sizeof drafts[1]);
    assert_same_guess("after a NaN", next_guess(spoiled, FEW), sound);
    free(s);
    free(spoiled);
    free(wanted);
    free_fixture(f);
}

static void impossible_requests_are_refused(void **state) {
    const fixture *f = *state;
    int32_t drafts[SL_MAX_DRAFTS];
    sl_draft_request good = {
        .pages = f->pages[0], .sampling = &GREEDY, .count = 2, .drafts = drafts};
    sl_draft_request wrong[] = {good, good, good, good, good, good, good}, twice[] = {good, good};
    wrong[0].slot = SLOTS;
    wrong[1].position = -1;
    wrong[2].token = VOCABULARY;
    wrong[3].pages = (int32_t[]){SLOTS * SLOT_PAGES};
    wrong[4].sampling = NULL;
    wrong[5].count = 0;
    wrong[6].count = sl_model_most_drafts(f->model) + 1;
    for (size_t i = 0; i < SL_COUNT(wrong); i++)
        assert_int_equal(sl_model_draft(f->model, &wrong[i], 1, VOCABULARY, NULL),
                         SLUICE_ERR_ARGUMENT);
    assert_int_equal(sl_model_draft(f->model, twice, 2, VOCABULARY, NULL), SLUICE_ERR_ARGUMENT);
    assert_int_equal(sl_model_draft(f->model, &good, 1, 0, NULL), SLUICE_ERR_ARGUMENT);
    good.position = CONTEXT - good.count;
    assert_int_equal(sl_model_draft(f->model, &good, 1, VOCABULARY, NULL), SLUICE_ERR_CONTEXT);
}

static double error_at(const fixture *f, int prompt, int position, int count) {
    free(read_alone(f, f->model, 1, 0, prompt, position));
    guess got = guess_in_text(f, 1, f->pages[1], 0, position, count);
    plain_rows wanted = drafter_reference(&f->weights, f->tokens[0], position, got.drafts, count);
    double worst = 0;
    for (int i = 0; i < count && !isnan(worst); i++) {
        double error = relative_error(got.rows[i].logits, plain_row(wanted, i), VOCABULARY);
        if (!(error <= worst)) worst = error;
    }
    print_message("%13s%d drafts at position %d: error %.2e\n", "", count, position, worst);
    free(wanted.values);
    return worst;
}

/* In the last case, a window of 70 leaves the first page part of the way through the block. */
static void the_logits_match_the_reference(void **state) {
    const fixture *f = *state;
    assert_at_most(error_at(f, 0, 0, 2), BOUND);
    assert_at_most(error_at(f, 2, 3, FEW), BOUND);
    assert_at_most(error_at(f, 120, 125, SL_MAX_DRAFTS), BOUND);
}

int main(void) {
    if (device_is_missing()) return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(drafting_changes_no_bit_of_the_model),
        cmocka_unit_test(rejections_leave_the_drafter_as_plain_steps_do),
        cmocka_unit_test(the_cuts_in_a_prompt_change_no_draft),
        cmocka_unit_test(a_snapshot_resumes_the_drafter),
        cmocka_unit_test(requests_get_the_same_drafts_together),
        cmocka_unit_test(drafts_are_drawn_as_the_reply_would_be),
        cmocka_unit_test(a_shorter_head_draws_from_the_first_tokens),
        cmocka_unit_test(a_nan_ends_its_own_drafts_alone),
        cmocka_unit_test(impossible_requests_are_refused),
    };
    const struct CMUnitTest reference[] = {cmocka_unit_test(the_logits_match_the_reference)};
    int failed = 0;
    for (size_t i = 0; i < SL_COUNT(PLAIN_MODELS); i++)
        failed += run_on_model(&PLAIN_MODELS[i], reference, SL_COUNT(reference));
    for (size_t i = 0; i < SL_COUNT(MODELS); i++)
        failed += run_on_model(&MODELS[i], tests, SL_COUNT(tests));
    return failed;
}
