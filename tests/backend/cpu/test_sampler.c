/* The sampler against a plain reading of backend/sampling.h, and its distribution. */
#include "backend/cpu/sampler.h"
#include "backend/masks.h"
#include "base/sizes.h"
#include "sets.h"

enum { MOST_TOKENS = 600 };

static const sl_sampling plain = {.temperature = 1, .top_p = 1, .repetition_penalty = 1};
static const uint32_t unseen[MOST_TOKENS];

static int32_t sample(const sl_sampling *sampling, int position, const float *logits,
                      const uint32_t *seen, const uint32_t *mask, int tokens) {
    sl_candidate *scratch = malloc(tokens * sizeof *scratch);
    int32_t token = sl_sample(sampling, position, logits, seen, mask, tokens, scratch);
    free(scratch);
    return token;
}

static int by_rank(const void *left, const void *right) {
    const sl_candidate *a = left, *b = right;
    return a->score != b->score ? (a->score > b->score ? -1 : 1) : a->token - b->token;
}

static int32_t sample_by_sorting(const sl_sampling *s, int position, const float *logits,
                                 const uint32_t *seen, const uint32_t *mask, int tokens) {
    sl_candidate list[MOST_TOKENS] = {0};
    int allowed = 0;
    for (int i = 0; i < tokens; i++)
        if (!mask || sl_mask_allows(mask, i))
            list[allowed++] =
                (sl_candidate){.score = sl_penalized(s, logits[i], seen[i]), .token = i};
    qsort(list, allowed, sizeof list[0], by_rank);
    if (s->temperature == 0) return list[0].token;
    int kept = s->top_k ? SL_MIN(s->top_k, allowed) : allowed;
    double total = 0, held = 0;
    for (int i = 0; i < kept; i++) total += expf((list[i].score - list[0].score) / s->temperature);
    int32_t winner = SL_NO_TOKEN;
    float highest = -INFINITY;
    for (int i = 0; i < kept; i++) {
        float log_weight = (list[i].score - list[0].score) / s->temperature;
        if (expf(log_weight) < s->min_p) break;
        float noisy = log_weight + sl_gumbel_noise(s->seed, position, list[i].token);
        if (noisy > highest) highest = noisy, winner = list[i].token;
        held += expf(log_weight);
        if (s->top_p < 1 && held >= s->top_p * total) break;
    }
    return winner;
}

/* Half the time a setting is left off. */
static float setting(uint64_t *seed, float off, float low, float high) {
    return random_below(seed, 2) ? off : random_between(seed, low, high);
}

static void draws_follow_the_rule(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int trial = 0; trial < 9000; trial++) {
        int tokens = 1 + (int)random_below(&seed, trial % 2 ? MOST_TOKENS : 12);
        float *logits = random_floats(&seed, tokens);
        uint32_t seen[MOST_TOKENS];
        for (int i = 0; i < tokens; i++) {
            if (trial % 3 == 0) logits[i] = roundf(2 * logits[i]); /* many ties */
            if (trial % 7 == 0) logits[i] = (float)i / 50;         /* each beats all before it */
            seen[i] = random_below(&seed, 4) ? 0 : random_bits(&seed) & (SL_SEEN_IN_PROMPT | 3);
        }
        sl_sampling sampling = plain;
        sampling.seed = random_bits(&seed);
        sampling.temperature = trial % 5 ? random_between(&seed, 0.05f, 4) : 0;
        sampling.top_k = (int)setting(&seed, 0, 1, 40);
        sampling.top_p = setting(&seed, 1, 0, 1);
        sampling.min_p = setting(&seed, 0, 0, 1);
        sampling.presence_penalty = setting(&seed, 0, -2, 2);
        sampling.frequency_penalty = setting(&seed, 0, -2, 2);
        sampling.repetition_penalty = setting(&seed, 1, 0.5f, 2);
        uint32_t *mask = random_mask(&seed, (mask_shape)random_below(&seed, MASK_SHAPES), tokens);
        assert_int_equal(sample(&sampling, trial, logits, seen, mask, tokens),
                         sample_by_sorting(&sampling, trial, logits, seen, mask, tokens));
        free(mask);
        free(logits);
    }
}

static void draws_have_the_right_distribution(void **state) {
    (void)state;
    enum { TOKENS = 6, DRAWS = 40000 };
    const float shares[TOKENS] = {0.05f, 0.4f, 0.1f, 0.25f, 0.18f, 0.02f};
    const struct {
        sl_sampling sampling;
        double weights[TOKENS];
        uint32_t forbidden; /* as bits */
    } cases[] = {
        {{.temperature = 1, .top_p = 1}, {5, 40, 10, 25, 18, 2}, 0},
        {{.temperature = 0.5f, .top_p = 1}, {25, 1600, 100, 625, 324, 4}, 0},
        {{.temperature = 1, .top_p = 1, .top_k = 2}, {0, 40, 0, 25, 0, 0}, 0},
        {{.temperature = 1, .top_p = 0.8f}, {0, 40, 0, 25, 18, 0}, 0},
        {{.temperature = 1, .top_p = 0.75f, .top_k = 3}, {0, 40, 0, 25, 0, 0}, 0},
        {{.temperature = 1, .top_p = 1, .min_p = 0.2f}, {0, 40, 10, 25, 18, 0}, 0},
        {{.temperature = 1, .top_p = 1, .top_k = 2}, {0, 0, 0, 25, 18, 0}, 1 << 1},
        {{.temperature = 1, .top_p = 0.8f}, {0, 0, 10, 25, 18, 0}, 1 << 1},
        {{.temperature = 1, .top_p = 1, .min_p = 0.15f}, {5, 0, 10, 25, 18, 0}, 1 << 1},
    };
    float logits[TOKENS];
    for (int i = 0; i < TOKENS; i++) logits[i] = logf(shares[i]);
    for (size_t c = 0; c < SL_COUNT(cases); c++) {
        double counts[TOKENS] = {0}, total = 0;
        const uint32_t mask = ~cases[c].forbidden;
        for (int position = 0; position < DRAWS; position++)
            counts[sample(&cases[c].sampling, position, logits, unseen, &mask, TOKENS)]++;
        for (int i = 0; i < TOKENS; i++) total += cases[c].weights[i];
        for (int i = 0; i < TOKENS; i++) {
            double p = cases[c].weights[i] / total;
            assert_near(counts[i], DRAWS * p, 4 * sqrt(DRAWS * p * (1 - p)));
        }
    }
}

static void a_logit_that_is_not_finite_gives_no_token(void **state) {
    (void)state;
    const float spoilers[] = {NAN, INFINITY, -INFINITY};
    for (size_t i = 0; i < 2 * SL_COUNT(spoilers); i++) {
        sl_sampling sampling = plain;
        sampling.temperature = (float)(i % 2);
        float logits[] = {9, 1, 2, 3, spoilers[i / 2]};
        const uint32_t only_first = 1;
        assert_int_equal(sample(&sampling, 0, logits, unseen, NULL, 5), SL_NO_TOKEN);
        assert_int_equal(sample(&sampling, 0, logits, unseen, &only_first, 5), SL_NO_TOKEN);
        assert_in_range(sample(&sampling, 0, logits, unseen, NULL, 4), 0, 3);
    }
}

static void extreme_settings_still_give_the_best_token(void **state) {
    (void)state;
    const float logits[] = {1, 1e5f, -1e5f, 2};
    const uint32_t seen[] = {0, 1, 1, 0};
    const sl_sampling cases[] = {
        {.temperature = 1e-38f, .top_p = 1, .repetition_penalty = 1},
        {.temperature = 1e38f, .top_p = 0, .repetition_penalty = 1},
        {.temperature = 1e6f, .top_p = 1, .min_p = 1, .repetition_penalty = 1},
        {.temperature = 1, .top_k = INT32_MAX, .top_p = 0.9f, .repetition_penalty = 1e-38f},
    };
    const uint32_t only_worst = 1 << 2;
    for (size_t i = 0; i < SL_COUNT(cases); i++) {
        assert_int_equal(sample(&cases[i], 0, logits, seen, NULL, 4), 1);
        assert_int_equal(sample(&cases[i], 0, logits, seen, &only_worst, 4), 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_rule),
        cmocka_unit_test(draws_have_the_right_distribution),
        cmocka_unit_test(a_logit_that_is_not_finite_gives_no_token),
        cmocka_unit_test(extreme_settings_still_give_the_best_token),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
