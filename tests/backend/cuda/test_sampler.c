/* The GPU's sampler draws what the CPU's draws, which in turn answers to a plain reference. */
#include "backend/cpu/sampler.h"
#include "backend/cuda/kernels.h"
#include "backend/masks.h"
#include "base/sizes.h"
#include "support/device.h"

enum { ROWS = 8, SLOTS = ROWS };

typedef enum { PEAKED, FLAT, TIED, CLUSTERED, SHAPES } logit_shape;

static const sl_sampling RULES[] = {
    {.temperature = 0, .top_p = 1, .repetition_penalty = 1},
    {.temperature = 0,
     .top_p = 1,
     .presence_penalty = 2,
     .frequency_penalty = 1,
     .repetition_penalty = 1.5f},
    {.temperature = 0.7f,
     .top_k = 20,
     .top_p = 0.8f,
     .presence_penalty = 1.5f,
     .repetition_penalty = 1},
    {.temperature = 1, .top_k = 1, .top_p = 1, .repetition_penalty = 1},
    {.temperature = 2, .top_k = 300, .top_p = 1, .repetition_penalty = 1.1f},
    {.temperature = 1, .top_k = 5000, .top_p = 0.95f, .repetition_penalty = 1},
    {.temperature = 1, .top_p = 0.5f, .repetition_penalty = 1},
    {.temperature = 1, .top_p = 1e-9f, .repetition_penalty = 1},
    {.temperature = 1.5f, .top_p = 1, .min_p = 0.1f, .repetition_penalty = 1},
    {.temperature = 1, .top_p = 1, .repetition_penalty = 1}};

static float random_logit(uint64_t *seed, logit_shape shape, int token) {
    float x = random_normal(seed);
    if (shape == PEAKED) return 4 * x;
    if (shape == TIED) return roundf(x);
    return shape == CLUSTERED && token < 3000 ? x / 10 + 9 : x / 10;
}

/* Draws on the GPU, and leaves the updated counts in `seen`. */
static int32_t *draw_on_gpu(const sl_draw *draws, const float *logits, uint32_t *seen, int tokens) {
    size_t count = (size_t)ROWS * tokens;
    sl_draws call = {.rows = ROWS,
                     .tokens = tokens,
                     .logit_stride = tokens,
                     .seen_stride = tokens,
                     .counts = true,
                     .draws = to_device(draws, ROWS * sizeof *draws),
                     .logits = to_device(logits, count * sizeof *logits),
                     .seen = to_device(seen, count * sizeof *seen),
                     .ranks = device_poisoned(count * sizeof(uint32_t)),
                     .group_best = device_poisoned(sizeof(uint64_t) * ROWS *
                                                   SL_DIVIDE_UP(tokens, SL_CUDA_SAMPLE_GROUP)),
                     .sampled = device_poisoned(ROWS * sizeof(int32_t))};
    call.host_sampled = call.sampled;
    assert_cuda(sl_cuda_sample(&call, NULL));
    int32_t *sampled = from_device(call.sampled, ROWS * sizeof *sampled);
    device_copy(seen, call.seen, count * sizeof *seen);
    const void *used[] = {call.draws, call.logits,     call.seen,
                          call.ranks, call.group_best, call.sampled};
    for (size_t i = 0; i < SL_COUNT(used); i++) device_free(used[i]);
    return sampled;
}

/* Each draft is what would have been drawn without it, so that ignoring it shows. */
static int32_t draw_after_drafts(sl_draw *draw, int drafts, const float *logits, uint32_t *seen,
                                 const uint32_t *mask, int tokens, sl_candidate *scratch) {
    int32_t token = sl_sample(&draw->sampling, draw->position, logits, seen, mask, tokens, scratch);
    while (token != SL_NO_TOKEN && draw->pending_count < drafts) {
        seen[draw->pending[draw->pending_count++] = token]++;
        token = sl_sample(&draw->sampling, draw->position, logits, seen, mask, tokens, scratch);
    }
    for (int i = 0; i < draw->pending_count; i++) seen[draw->pending[i]]--;
    return token;
}

/* With `masked`, each rule meets every shape of mask, and the row that is not finite meets them in
 * turn. */
static void check_rules(int tokens, logit_shape shape, bool masked) {
    uint64_t seed = (uint64_t)tokens + shape;
    size_t count = (size_t)ROWS * tokens;
    float *logits = must_allocate(count, sizeof *logits);
    uint32_t *seen = must_allocate(count, sizeof *seen);
    sl_candidate *scratch = must_allocate((size_t)tokens, sizeof *scratch);
    for (size_t i = 0; i < count; i++) {
        logits[i] = random_logit(&seed, shape, (int)(i % tokens));
        if (random_below(&seed, 3) == 0)
            seen[i] = (uint32_t)random_bits(&seed) & (SL_SEEN_IN_PROMPT | 3);
    }
    logits[count - 2] = shape == FLAT ? NAN : -INFINITY;

    for (size_t rule = 0; rule < SL_COUNT(RULES); rule++) {
        sl_draw draws[ROWS];
        int32_t wanted[ROWS];
        uint32_t before[ROWS];
        for (int row = 0; row < ROWS; row++) {
            draws[row] =
                (sl_draw){RULES[rule], .slot = SLOTS - 1 - row, .position = row, .wanted = true};
            draws[row].sampling.seed = random_bits(&seed);
            uint32_t *slot_seen = seen + (size_t)draws[row].slot * tokens;
            uint32_t *mask =
                random_mask(&seed, masked ? (row + rule) % MASK_SHAPES : NO_MASK, tokens);
            if (mask) draws[row].mask = to_device(mask, sl_mask_words(tokens) * sizeof *mask);
            wanted[row] = draw_after_drafts(&draws[row], 2 * row, logits + (size_t)row * tokens,
                                            slot_seen, mask, tokens, scratch);
            free(mask);
            before[row] = wanted[row] == SL_NO_TOKEN ? 0 : slot_seen[wanted[row]];
        }
        int32_t *sampled = draw_on_gpu(draws, logits, seen, tokens);
        for (int row = 0; row < ROWS; row++)
            if (draws[row].mask) device_free(draws[row].mask);
        assert_int_equal(sampled[ROWS - 1], SL_NO_TOKEN);
        for (int row = 0; row < ROWS - 1; row++) {
            if (sampled[row] != wanted[row])
                fail_msg("rule %zu, shape %d, %d tokens, row %d: drew %d, not %d", rule, shape,
                         tokens, row, sampled[row], wanted[row]);
            assert_int_equal(seen[(size_t)draws[row].slot * tokens + wanted[row]], before[row] + 1);
        }
        free(sampled);
    }
    free(scratch);
    free(seen);
    free(logits);
}

static void check_sizes(bool masked) {
    const int sizes[] = {7, 509, 8000, 248077};
    for (size_t i = 0; i < SL_COUNT(sizes); i++)
        for (logit_shape shape = PEAKED; shape < SHAPES; shape++)
            check_rules(sizes[i], shape, masked);
}

static void draws_equal_the_cpu(void **unused) {
    (void)unused;
    check_sizes(false);
}

static void masked_draws_equal_the_cpu(void **unused) {
    (void)unused;
    check_sizes(true);
}

int main(void) {
    if (device_is_missing()) return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {cmocka_unit_test(draws_equal_the_cpu),
                                       cmocka_unit_test(masked_draws_equal_the_cpu)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
