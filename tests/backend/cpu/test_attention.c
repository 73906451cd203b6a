/* The KV pages and the attention kernel, against float64. */
#include "backend/cpu/kernels.h"
#include "sets.h"

enum { PAGES = 3, TOKENS = 2 * SL_PAGE_TOKENS + 21 };
static const int32_t pages[PAGES] = {2, 0, 1};

typedef struct {
    const sl_kernels *kernels;
    sl_kv_type type;
    size_t width;
    bool gated;
    char *cache;
    float *queries, *gates, *keys, *values, *out; /* each [TOKENS][width] */
} fixture;

static fixture set_up(sl_simd_set set, sl_kv_type type, int width, bool gated) {
    uint64_t seed = width;
    fixture f = {.kernels = sl_kernels_of(set), .type = type, .width = width, .gated = gated};
    f.cache = calloc(PAGES, sl_kv_head_bytes(type, width));
    float **arrays[] = {&f.queries, &f.gates, &f.keys, &f.values, &f.out};
    for (size_t i = 0; i < SL_COUNT(arrays); i++)
        *arrays[i] = random_floats(&seed, TOKENS * f.width);
    return f;
}

static void tear_down(fixture *f) {
    free(f->cache), free(f->queries), free(f->gates), free(f->keys), free(f->values), free(f->out);
}

static void append(const fixture *f, int position) {
    void *head =
        f->cache + pages[position / SL_PAGE_TOKENS] * sl_kv_head_bytes(f->type, (int)f->width);
    f->kernels->append(f->type, head, position % SL_PAGE_TOKENS, f->keys + position * f->width,
                       f->values + position * f->width, (int)f->width);
}

/* Appends and attends, `together` tokens at a time. */
static void run(const fixture *f, int together, float *out) {
    for (int first = 0; first < TOKENS; first += together) {
        sl_queries queries = {.type = f->type,
                              .width = (int)f->width,
                              .count = SL_MIN(together, TOKENS - first),
                              .cache = f->cache,
                              .page_bytes = sl_kv_head_bytes(f->type, (int)f->width),
                              .pages = pages};
        for (int i = 0; i < queries.count; i++) {
            size_t at = (first + i) * f->width;
            append(f, first + i);
            queries.query[i] = (sl_query){0, first + i, f->queries + at,
                                          f->gated ? f->gates + at : NULL, out + at};
        }
        f->kernels->attend(&queries);
    }
}

static void check_position(const fixture *f, size_t position, double bound) {
    double weights[TOKENS], total = 0;
    for (size_t t = 0; t <= position; t++) {
        double score = 0;
        for (size_t i = 0; i < f->width; i++)
            score += (double)f->queries[position * f->width + i] * f->keys[t * f->width + i];
        total += weights[t] = exp(score / sqrt((double)f->width));
    }
    for (size_t i = 0; i < f->width; i++) {
        double sum = 0, magnitude = 0;
        for (size_t t = 0; t <= position; t++) {
            sum += weights[t] / total * f->values[t * f->width + i];
            magnitude += weights[t] / total * fabsf(f->values[t * f->width + i]);
        }
        size_t at = position * f->width + i;
        double gate = f->gated ? 1 / (1 + exp(-(double)f->gates[at])) : 1;
        assert_near(f->out[at], sum * gate, bound * magnitude * gate);
    }
}

static void run_and_check(fixture *f) {
    run(f, 29, f->out);
    for (size_t position = 0; position < TOKENS; position++)
        check_position(f, position, 0x1p-9); /* fp16 has 11 bits */
    tear_down(f);
}

static void attention_matches_float64(void **state) {
    sl_simd_set set = set_under_test(state);
    const int widths[] = {1, 6, 32, 72, 128, 250, SL_MAX_HEAD_WIDTH};
    for (size_t i = 0; i < SL_COUNT(widths); i++) {
        fixture f = set_up(set, SL_KV_16, widths[i], i % 2);
        run_and_check(&f);
    }
}

static void keys_and_values_may_lie_far_outside_fp16(void **state) {
    sl_simd_set set = set_under_test(state);
    const float scales[] = {1e-9f, 1e5f, 1e12f};
    for (size_t s = 0; s < SL_COUNT(scales); s++) {
        fixture f = set_up(set, SL_KV_16, 64, true);
        for (size_t i = 0; i < TOKENS * f.width; i++) {
            f.keys[i] *= scales[s];
            f.queries[i] /= scales[s];
            f.values[i] *= scales[s] * (i % 97 ? 1 : 1e5f);
        }
        run_and_check(&f);
    }
}

/* Gives each eighth a step of its own, and values within `shift` steps of its multiples. */
static void fill_near_steps(float *values, size_t width, float size, float shift) {
    size_t eighth = sl_padded_width((int)width) / SL_KV_GROUPS;
    uint64_t seed = width + (size > 1);
    float step = 0;
    for (size_t i = 0; i < TOKENS * width; i++) {
        bool opens = i % width % eighth == 0;
        if (opens) step = size * random_between(&seed, 0.01f, 1) / INT8_MAX;
        float code = roundf(random_between(&seed, -126, 126));
        values[i] = step * (opens ? INT8_MAX : code + shift * random_between(&seed, -1, 1));
    }
}

static void bytes_are_the_nearest_under_the_scale_of_their_eighth(void **state) {
    sl_simd_set set = set_under_test(state);
    const int widths[] = {1, 6, 32, 72, 128, 160, 250, SL_MAX_HEAD_WIDTH};
    for (size_t i = 0; i < SL_COUNT(widths); i++) {
        fixture f = set_up(set, SL_KV_8, widths[i], i % 2);
        fill_near_steps(f.keys, f.width, 1, 0.49f);
        fill_near_steps(f.values, f.width, 1e9f, 0.49f);
        run(&f, 29, f.out);
        fill_near_steps(f.keys, f.width, 1, 0);
        fill_near_steps(f.values, f.width, 1e9f, 0);
        for (size_t position = 0; position < TOKENS; position++) check_position(&f, position, 1e-5);
        tear_down(&f);
    }
}

static void a_far_better_score_takes_all_the_weight(void **state) {
    enum { WINNER = SL_PAGE_TOKENS + 3 };
    fixture f = set_up(set_under_test(state), SL_KV_16, 32, false);
    for (size_t t = 0; t < TOKENS; t++) f.queries[t * f.width] = 1e3f;
    f.keys[WINNER * f.width] = 1e2f;
    run(&f, SL_ATTENTION_QUERIES, f.out);
    for (size_t i = WINNER * f.width; i < TOKENS * f.width; i++) {
        float expected = f.values[WINNER * f.width + i % f.width];
        assert_near(f.out[i], expected, 0x1p-10f * fabsf(expected));
    }
    tear_down(&f);
}

/* A key or value that is not finite reaches later tokens. It reaches neither earlier ones nor the
 * pages' next sequence, which get the same bits as they do token by token in clean pages. */
static void a_query_sees_only_its_past(void **state) {
    enum { SPOILT = SL_PAGE_TOKENS + 10 };
    sl_simd_set set = set_under_test(state);
    for (int trial = 0; trial < 8; trial++) {
        fixture f = set_up(set, trial < 4 ? SL_KV_16 : SL_KV_8, 136, true);
        size_t bytes = TOKENS * f.width * sizeof(float);
        float *alone = malloc(bytes), *victim = (trial % 2 ? f.keys : f.values) + SPOILT * f.width;
        run(&f, 1, alone);
        float sound = *victim;
        *victim = trial % 4 < 2 ? NAN : INFINITY;
        run(&f, 29, f.out);
        assert_memory_equal(f.out, alone, SPOILT * f.width * sizeof(float));
        for (size_t t = SPOILT; t < TOKENS; t++) assert_false(isfinite(f.out[t * f.width]));
        *victim = sound;
        run(&f, 7, f.out);
        assert_memory_equal(f.out, alone, bytes);
        free(alone);
        tear_down(&f);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOR_EACH_SET(attention_matches_float64),
        FOR_EACH_SET(keys_and_values_may_lie_far_outside_fp16),
        FOR_EACH_SET(bytes_are_the_nearest_under_the_scale_of_their_eighth),
        FOR_EACH_SET(a_far_better_score_takes_all_the_weight),
        FOR_EACH_SET(a_query_sees_only_its_past),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
