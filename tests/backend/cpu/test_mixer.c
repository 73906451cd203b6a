/* libgdn's CPU kernel in every instruction set; its public entries run only the best one. */
#include "base/sizes.h"
#include "gdn/cpu/head.h"
#include "gdn/reference.h"
#include "sets.h"

enum { ROWS = 53, KEY_HEADS = 2, VALUE_HEADS = 6 };

typedef struct {
    gdn_mixer mixer;
    gdn_pool pool;
    gdn_batch batch;
    size_t outputs, states; /* how many floats of each */
} fixture;

static fixture set_up(int key_width, int value_width, gdn_pairing pairing, float scale) {
    static const float decay_rates[VALUE_HEADS] = {0, -1e-3f, -0.1f, -1, -10, -1e3f};
    uint64_t seed = key_width;
    fixture f = {.mixer = {.key_heads = KEY_HEADS,
                           .value_heads = VALUE_HEADS,
                           .key_width = key_width,
                           .value_width = value_width,
                           .pairing = pairing,
                           .norm_epsilon = 1e-6f,
                           .decay_rate = decay_rates}};
    size_t channels = gdn_channels(&f.mixer), width = (size_t)VALUE_HEADS * value_width;
    f.outputs = ROWS * width;
    f.states = width * key_width;
    f.mixer.conv = random_floats(&seed, channels * GDN_CONV_TAPS);
    f.mixer.dt_bias = random_floats(&seed, VALUE_HEADS);
    f.mixer.norm = random_floats(&seed, value_width);
    f.pool = (gdn_pool){.slots = 1,
                        .history_rows = GDN_CONV_TAPS,
                        .state = random_floats(&seed, f.states),
                        .history = random_floats(&seed, GDN_CONV_TAPS * channels)};
    int64_t stride = (int64_t)(channels + width) + VALUE_HEADS + VALUE_HEADS;
    float *rows = random_floats(&seed, ROWS * stride);
    for (int64_t i = 0; i < ROWS * stride; i++) rows[i] *= scale;
    f.batch = (gdn_batch){.sequences = 1,
                          .rows = ROWS,
                          .qkv = rows,
                          .z = rows + channels,
                          .a = rows + channels + width,
                          .b = rows + channels + width + VALUE_HEADS,
                          .out = random_floats(&seed, f.outputs),
                          .qkv_stride = stride,
                          .z_stride = stride,
                          .ab_stride = stride,
                          .out_stride = (int64_t)width};
    return f;
}

static void tear_down(const fixture *f) {
    const void *arrays[] = {f->mixer.conv,   f->mixer.dt_bias, f->mixer.norm, f->pool.state,
                            f->pool.history, f->batch.qkv,     f->batch.out};
    for (size_t i = 0; i < SL_COUNT(arrays); i++) free((void *)arrays[i]);
}

static void run(sl_simd_set set, const fixture *f, int32_t first, int32_t end, int threads) {
    gdn_batch batch = f->batch;
    batch.slots = &(int32_t){0};
    batch.positions = &first;
    gdn_cpu_mix(set, &f->mixer, &f->pool, &batch, (int32_t[]){first, end}, threads);
}

static void the_mixer_matches_float64(void **state) {
    sl_simd_set set = set_under_test(state);
    const struct {
        int key_width, value_width;
        float scale;
    } cases[] = {{128, 128, 1}, {128, 128, 1e5f}, {128, 128, 1e-4f},
                 {3, 5, 1},     {37, 70, 1},      {GDN_MAX_WIDTH, GDN_MAX_WIDTH, 1}};
    for (size_t i = 0; i < SL_COUNT(cases); i++) {
        fixture f = set_up(cases[i].key_width, cases[i].value_width, i % 2, cases[i].scale);
        double *out = malloc(f.outputs * sizeof *out), *last = malloc(f.states * sizeof *last);
        gdn_reference(&f.mixer, &f.batch, out, last);
        run(set, &f, 0, ROWS, 2);
        assert_near(relative_error(f.batch.out, out, f.outputs), 0, 1e-5);
        assert_near(relative_error(f.pool.state, last, f.states), 0, 1e-5);
        free(out), free(last);
        tear_down(&f);
    }
}

static void cuts_and_threads_change_no_bit(void **state) {
    sl_simd_set set = set_under_test(state);
    fixture whole = set_up(37, 70, GDN_PAIRING_TILED, 1),
            cut = set_up(37, 70, GDN_PAIRING_TILED, 1);
    run(set, &whole, 0, ROWS, 2);
    for (int first = 0, rows = 0; first < ROWS; first += rows++)
        run(set, &cut, first, SL_MIN(first + rows, ROWS), 1);
    assert_memory_equal(cut.batch.out, whole.batch.out, whole.outputs * sizeof(float));
    assert_memory_equal(cut.pool.state, whole.pool.state, whole.states * sizeof(float));
    tear_down(&whole);
    tear_down(&cut);
}

static void nan_is_passed_on_until_a_fresh_start(void **state) {
    sl_simd_set set = set_under_test(state);
    fixture f = set_up(20, 20, GDN_PAIRING_GROUPED, 1);
    float *first_key = (float *)f.batch.qkv + (size_t)KEY_HEADS * f.mixer.key_width;
    *first_key = NAN;
    run(set, &f, 0, ROWS, 1);
    assert_true(isnan(f.batch.out[(ROWS - 1) * f.batch.out_stride]));
    *first_key = 1;
    run(set, &f, 0, ROWS, 1);
    for (size_t i = 0; i < f.outputs; i++) assert_true(isfinite(f.batch.out[i]));
    tear_down(&f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOR_EACH_SET(the_mixer_matches_float64),
        FOR_EACH_SET(cuts_and_threads_change_no_bit),
        FOR_EACH_SET(nan_is_passed_on_until_a_fresh_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
