/* Log probabilities against doubles, with every kernel set that this CPU runs. */
#include "support/check.h"

#include "base/sizes.h"
#include "engine/logprobs.h"

/* The best token that ranks below `previous`, which is -1 at first. */
static int next_best(const float *logits, int count, int previous) {
    int best = -1;
    for (int i = 0; i < count; i++) {
        bool below = previous < 0 || logits[i] < logits[previous] ||
                     (logits[i] == logits[previous] && i > previous);
        if (below && (best < 0 || logits[i] > logits[best])) best = i;
    }
    return best;
}

static void check(sl_simd_set set, const float *logits, int count, int chosen, int top_count) {
    double best = logits[next_best(logits, count, -1)], total = 0;
    for (int i = 0; i < count; i++) total += exp(logits[i] - best);
    sl_logprobs got;
    sl_logprobs_for(set)(logits, count, chosen, top_count, &got);
    assert_at_most(fabs(got.chosen - (logits[chosen] - best - log(total))), 3e-5);
    assert_int_equal(got.top_count, SL_MIN(top_count, count));
    for (int i = 0, token = -1; i < got.top_count; i++) {
        token = next_best(logits, count, token);
        assert_int_equal(got.top[i].token, token);
        assert_at_most(fabs(got.top[i].logprob - (logits[token] - best - log(total))), 3e-5);
    }
}

/* Logits are rounded to quarters, so that there are ties. */
static void logprobs_agree_with_doubles(void **state) {
    (void)state;
    const int counts[] = {1, 7, 300, 248077}, tops[] = {0, 1, SL_MAX_TOP_LOGPROBS};
    const float spreads[] = {0.5f, 3, 20};
    uint64_t seed = 1;
    for (size_t c = 0; c < SL_COUNT(counts); c++)
        for (size_t k = 0; k < SL_COUNT(spreads); k++) {
            float *logits = must_allocate(counts[c], sizeof *logits);
            for (int i = 0; i < counts[c]; i++)
                logits[i] = roundf(4 * spreads[k] * random_normal(&seed)) / 4 - 100;
            for (sl_simd_set set = 0; set < SL_SIMD_SET_COUNT; set++)
                if (sl_simd_supported(set))
                    check(set, logits, counts[c], (int)random_below(&seed, counts[c]),
                          tops[(k + set) % 3]);
            free(logits);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(logprobs_agree_with_doubles)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
