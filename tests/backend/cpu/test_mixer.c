/* libgdn's CPU kernels in every instruction set; elsewhere its entries run only the best one. */
#include "base/sizes.h"
#include "gdn/cpu/kernels.h"
#include "gdn/reference.h"
#include "sets.h"

#include <string.h>

enum { ROWS = 53, KEY_HEADS = 2, VALUE_HEADS = 6, SLOTS = 2 };

#define assert_ok(call) assert_int_equal(call, GDN_OK)

/* One sequence, in slot 0. */
typedef struct {
    gdn_shape shape;
    gdn_mixer mixer;
    gdn_pool pool;
    gdn_context context;
    size_t outputs, states, history; /* how many floats of each, for a slot */
} fixture;

static gdn_rows floats(float *data, int64_t stride) {
    return (gdn_rows){.data = data, .row_stride = stride};
}

static fixture set_up(int key_width, int value_width, gdn_pairing pairing, float scale) {
    static const float decay_rates[VALUE_HEADS] = {0, -1e-3f, -0.1f, -1, -10, -1e3f};
    uint64_t seed = key_width;
    fixture f = {.shape = {sizeof f.shape, KEY_HEADS, VALUE_HEADS, key_width, value_width, pairing},
                 .context = {.size = sizeof f.context, .threads = 2}};
    int64_t channels = gdn_channels(&f.shape), width = gdn_values(&f.shape);
    int64_t stride = channels + width + VALUE_HEADS + VALUE_HEADS;
    f.outputs = ROWS * width;
    f.states = width * key_width;
    f.history = GDN_CONV_TAPS * channels;
    float *rows = random_floats(&seed, ROWS * stride);
    for (int64_t i = 0; i < ROWS * stride; i++) rows[i] *= scale;
    f.mixer = (gdn_mixer){.size = sizeof f.mixer,
                          .norm_epsilon = 1e-6f,
                          .decay_rate = decay_rates,
                          .qkv = floats(rows, stride),
                          .z = floats(rows + channels, stride),
                          .a = floats(rows + channels + width, stride),
                          .b = floats(rows + channels + width + VALUE_HEADS, stride),
                          .out = floats(random_floats(&seed, f.outputs), width)};
    f.mixer.conv = random_floats(&seed, channels * GDN_CONV_TAPS);
    f.mixer.dt_bias = random_floats(&seed, VALUE_HEADS);
    f.mixer.norm = random_floats(&seed, value_width);
    f.pool = (gdn_pool){.size = sizeof f.pool, .slots = SLOTS};
    f.pool.initial = f.pool.final = random_floats(&seed, SLOTS * f.states);
    f.pool.history = random_floats(&seed, SLOTS * f.history);
    return f;
}

/* Widths that fill no whole number of vectors. */
static fixture set_up_ragged(void) {
    return set_up(37, 70, GDN_PAIRING_TILED, 1);
}

static void tear_down(const fixture *f) {
    const void *arrays[] = {f->mixer.conv,   f->mixer.dt_bias,  f->mixer.norm,    f->pool.final,
                            f->pool.history, f->mixer.qkv.data, f->mixer.out.data};
    for (size_t i = 0; i < SL_COUNT(arrays); i++) free((void *)arrays[i]);
}

static gdn_batch batch_of(const int32_t *position, int rows) {
    return (gdn_batch){
        .size = sizeof(gdn_batch), .sequences = 1, .rows = rows, .positions = position};
}

/* Mixes the rows from the batch's position on. */
static void mix(const fixture *f, gdn_batch batch) {
    gdn_mixer mixer = f->mixer;
    gdn_rows *all[] = {&mixer.qkv, &mixer.z, &mixer.a, &mixer.b, &mixer.out};
    for (size_t i = 0; i < SL_COUNT(all); i++)
        all[i]->data = (float *)all[i]->data + *batch.positions * all[i]->row_stride;
    assert_ok(gdn_mix(&f->shape, &mixer, &f->pool, &batch, &f->context));
}

static void run(const fixture *f, int32_t first, int32_t end) {
    mix(f, batch_of(&first, end - first));
}

static void assert_same_floats(const void *a, const void *b, size_t count) {
    assert_memory_equal(a, b, count * sizeof(float));
}

/* Compares a slot of `f` with slot 0 of `expected`. */
static void assert_same_slot(const fixture *f, int slot, const fixture *expected) {
    assert_same_floats(f->pool.final + slot * f->states, expected->pool.final, f->states);
    assert_same_floats(f->pool.history + slot * f->history, expected->pool.history, f->history);
}

/* Checks that `f` is as one plain call would leave a ragged fixture, and tears it down. */
static void assert_like_one_call(const fixture *f) {
    fixture whole = set_up_ragged();
    whole.context.kernel = f->context.kernel;
    run(&whole, 0, ROWS);
    assert_same_floats(f->mixer.out.data, whole.mixer.out.data, whole.outputs);
    assert_same_slot(f, 0, &whole);
    tear_down(&whole);
    tear_down(f);
}

static void the_mixer_matches_float64(void **state) {
    gdn_cpu_limit_set(set_under_test(state));
    const struct {
        int key_width, value_width;
        float scale;
    } cases[] = {{128, 128, 1}, {128, 128, 1e5f}, {128, 128, 1e-4f},
                 {3, 5, 1},     {37, 70, 1},      {GDN_MAX_WIDTH, GDN_MAX_WIDTH, 1}};
    for (size_t i = 0; i < SL_COUNT(cases); i++) {
        fixture f = set_up(cases[i].key_width, cases[i].value_width, i % 2, cases[i].scale);
        double *out = malloc(f.outputs * sizeof *out), *last = calloc(f.states, sizeof *last);
        assert_true(gdn_reference_mixer(&f.shape, &f.mixer, NULL, ROWS, GDN_FLOAT64, last, out));
        run(&f, 0, ROWS);
        assert_near(relative_error(f.mixer.out.data, out, f.outputs), 0, 1e-5);
        assert_near(relative_error(f.pool.final, last, f.states), 0, 1e-5);
        free(out), free(last);
        tear_down(&f);
    }
}

static void cuts_and_threads_change_no_bit(void **state) {
    gdn_cpu_limit_set(set_under_test(state));
    fixture f = set_up_ragged();
    f.context.threads = 1;
    for (int first = 0, rows = 0; first < ROWS; first += rows++)
        run(&f, first, SL_MIN(first + rows, ROWS));
    assert_like_one_call(&f);
}

static void the_other_layout_is_a_transpose(void **state) {
    gdn_cpu_limit_set(set_under_test(state));
    fixture f = set_up_ragged();
    f.pool.layout = GDN_STATE_KEY_VALUE;
    run(&f, 0, ROWS / 2);
    run(&f, ROWS / 2, ROWS);
    size_t keys = f.shape.key_width, values = f.shape.value_width;
    float *spare = memcpy(f.pool.final + f.states, f.pool.final, f.states * sizeof(float));
    for (size_t i = 0; i < f.states; i++) {
        size_t head = i / (values * keys), value = i / keys % values, key = i % keys;
        f.pool.final[i] = spare[(head * keys + key) * values + value];
    }
    assert_like_one_call(&f);
}

static void separate_steps_change_no_bit(void **state) {
    gdn_cpu_limit_set(set_under_test(state));
    fixture f = set_up_ragged();
    int64_t channels = gdn_channels(&f.shape), keys = gdn_keys(&f.shape);
    float *qkv = random_floats(&(uint64_t){1}, ROWS * channels);
    gdn_rule rule = {.size = sizeof rule,
                     .flags = GDN_NORMALIZE_QK | GDN_BETA_IS_LOGIT,
                     .q = floats(qkv, channels),
                     .k = floats(qkv + keys, channels),
                     .v = floats(qkv + 2 * keys, channels),
                     .out = f.mixer.out,
                     .g = f.mixer.a,
                     .beta = f.mixer.b,
                     .decay_rate = f.mixer.decay_rate,
                     .dt_bias = f.mixer.dt_bias};
    const int32_t position = 0;
    gdn_batch batch = batch_of(&position, ROWS);
    assert_ok(gdn_convolve(&f.shape, &f.mixer, &rule.q, &f.pool, &batch, &f.context));
    assert_ok(gdn_delta_rule(&f.shape, &rule, &f.pool, &batch, &f.context));
    assert_ok(gdn_gated_norm(&f.shape, &f.mixer, &f.mixer.out, ROWS, &f.context));
    free(qkv);
    assert_like_one_call(&f);
}

static void keep_ever_more_drafts(gdn_kernel kernel) {
    fixture f = set_up_ragged();
    f.context.kernel = kernel;
    size_t bytes = 0;
    assert_ok(gdn_log_bytes(&f.shape, ROWS, &bytes));
    void *log = malloc(bytes);
    for (int32_t first = 0, kept = 0; first < ROWS; first += kept++) {
        gdn_batch drafts = batch_of(&first, ROWS - first);
        drafts.log = log;
        mix(&f, drafts);
        assert_ok(gdn_keep(&f.shape, &kept, &f.pool, &drafts, &f.context));
    }
    free(log);
    assert_like_one_call(&f);
}

static void kept_drafts_change_no_bit(void **state) {
    gdn_cpu_limit_set(set_under_test(state));
    keep_ever_more_drafts(GDN_KERNEL_RECURRENT);
    keep_ever_more_drafts(GDN_KERNEL_NAIVE);
}

/* The early one needs history from before its call. */
static void a_snapshot_equals_a_call_that_ended_there(void **state) {
    gdn_cpu_limit_set(set_under_test(state));
    const int32_t first = 7, slot = 1, rows[] = {0, 20, ROWS - first - 1};
    for (size_t i = 0; i < SL_COUNT(rows); i++) {
        fixture f = set_up_ragged(), ended = set_up_ragged();
        gdn_batch batch = batch_of(&first, ROWS - first);
        batch.snapshots = 1;
        batch.snapshot_rows = &rows[i];
        batch.snapshot_slots = &slot;
        run(&f, 0, first);
        mix(&f, batch);
        run(&ended, 0, first + rows[i] + 1);
        assert_same_slot(&f, slot, &ended);
        tear_down(&ended);
        assert_like_one_call(&f);
    }
}

static void nan_is_passed_on_until_a_fresh_start(void **state) {
    gdn_cpu_limit_set(set_under_test(state));
    fixture f = set_up(20, 20, GDN_PAIRING_GROUPED, 1);
    const float *out = f.mixer.out.data;
    float *first_key = (float *)f.mixer.qkv.data + gdn_keys(&f.shape);
    *first_key = NAN;
    run(&f, 0, ROWS);
    assert_true(isnan(out[(ROWS - 1) * f.mixer.out.row_stride]));
    *first_key = 1;
    run(&f, 0, ROWS);
    for (size_t i = 0; i < f.outputs; i++) assert_true(isfinite(out[i]));
    tear_down(&f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOR_EACH_SET(the_mixer_matches_float64),
        FOR_EACH_SET(cuts_and_threads_change_no_bit),
        FOR_EACH_SET(the_other_layout_is_a_transpose),
        FOR_EACH_SET(separate_steps_change_no_bit),
        FOR_EACH_SET(kept_drafts_change_no_bit),
        FOR_EACH_SET(a_snapshot_equals_a_call_that_ended_there),
        FOR_EACH_SET(nan_is_passed_on_until_a_fresh_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
