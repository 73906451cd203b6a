/* The mixer through gdn.h against the float64 recurrence, on either device. */
#include "gdn/reference.h"
#include "support/device.h"
#include "support/tensors.h"

#ifdef TEST_ON_GPU
#define DEVICE GDN_DEVICE_CUDA
#define PREFILL_BOUND 2e-3 /* fp16 operands */
/* With one key repeated, a chunk's 64 rounded updates nearly cancel, and their errors do not. */
#define REPEATED_KEYS_BOUND 4e-3
#else
#define DEVICE GDN_DEVICE_CPU
#define PREFILL_BOUND 1e-5
#define REPEATED_KEYS_BOUND 1e-5
#endif
#define DECODE_BOUND 1e-5

enum { WIDTH = 128, KEY_HEADS = 2, SLOTS = 4, HISTORY_ROWS = 4 };

typedef enum {
    ORDINARY,
    NO_DECAY,
    STRONG_DECAY,
    REPEATED_KEYS,
    TINY,
    HUGE_VALUES,
    KINDS
} input_kind;

/* One sequence's inputs as rows of qkv | z | a | b, on the host and on the device. */
typedef struct {
    int heads, rows, channels, outputs, stride;
    gdn_mixer host_mixer, mixer;
    float *host_inputs, *inputs, *out;
    gdn_pool pool;
} problem;

static void shape_inputs(problem *p, input_kind kind) {
    int keys = 2 * KEY_HEADS * WIDTH;
    for (int row = 0; row < p->rows; row++) {
        float *qkv = p->host_inputs + (size_t)row * p->stride, *a = qkv + p->channels + p->outputs;
        for (int i = 0; i < p->channels; i++) {
            if (kind == REPEATED_KEYS && i < keys) qkv[i] = 1 + qkv[i] / 100;
            if (kind == TINY && i < keys) qkv[i] *= 1e-4f;
            if (kind == HUGE_VALUES && i >= keys) qkv[i] *= 1e5f;
        }
        for (int head = 0; head < p->heads; head++) {
            if (kind == NO_DECAY || kind == REPEATED_KEYS) a[head] = -100;
            if (kind == STRONG_DECAY) a[head] = row % 5 ? a[head] : head ? 50 : 1e6f;
            if (kind == REPEATED_KEYS) a[p->heads + head] = 6;
        }
    }
}

static const float *weights_to_both(const float **host, float *values, size_t count) {
    *host = values;
    return to_device(values, count * sizeof *values);
}

static size_t state_values(const problem *p) {
    return (size_t)p->outputs * WIDTH;
}

static problem make_problem(int ratio, gdn_pairing pairing, int rows, input_kind kind) {
    uint64_t seed = (uint64_t)rows * KINDS + kind;
    problem p = {.heads = ratio * KEY_HEADS, .rows = rows};
    p.outputs = p.heads * WIDTH;
    p.channels = 2 * KEY_HEADS * WIDTH + p.outputs;
    p.stride = p.channels + p.outputs + 2 * p.heads + 8;
    p.mixer = p.host_mixer = (gdn_mixer){.size = sizeof p.mixer,
                                         .key_heads = KEY_HEADS,
                                         .value_heads = p.heads,
                                         .key_width = WIDTH,
                                         .value_width = WIDTH,
                                         .pairing = pairing,
                                         .norm_epsilon = 1e-6f};
    size_t taps = (size_t)p.channels * GDN_CONV_TAPS, inputs = (size_t)rows * p.stride;
    gdn_mixer *host = &p.host_mixer;
    p.mixer.conv = weights_to_both(&host->conv, random_vector(&seed, taps, -1, 1), taps);
    p.mixer.decay_rate =
        weights_to_both(&host->decay_rate, random_vector(&seed, p.heads, -1, 0), p.heads);
    p.mixer.dt_bias =
        weights_to_both(&host->dt_bias, random_vector(&seed, p.heads, -5, 0), p.heads);
    p.mixer.norm = weights_to_both(&host->norm, random_vector(&seed, WIDTH, 0.5f, 1.5f), WIDTH);
    p.host_inputs = random_vector(&seed, inputs, -2, 2);
    shape_inputs(&p, kind);
    p.inputs = to_device(p.host_inputs, inputs * sizeof(float));
    p.out = device_poisoned((size_t)rows * p.outputs * sizeof(float));
    p.pool =
        (gdn_pool){.size = sizeof p.pool,
                   .slots = SLOTS,
                   .history_rows = HISTORY_ROWS,
                   .state = device_poisoned(SLOTS * state_values(&p) * sizeof(float)),
                   .history = device_poisoned(sizeof(float) * SLOTS * HISTORY_ROWS * p.channels)};
    return p;
}

static void free_problem(problem *p) {
    const void *device[] = {p->mixer.conv, p->mixer.decay_rate, p->mixer.dt_bias,
                            p->mixer.norm, p->inputs,           p->out,
                            p->pool.state, p->pool.history};
    const void *host[] = {p->host_mixer.conv, p->host_mixer.decay_rate, p->host_mixer.dt_bias,
                          p->host_mixer.norm, p->host_inputs};
    for (size_t i = 0; i < sizeof device / sizeof *device; i++) device_free(device[i]);
    for (size_t i = 0; i < sizeof host / sizeof *host; i++) free((void *)host[i]);
}

static gdn_batch batch_of(const problem *p, const float *inputs, int first_row, int rows) {
    const float *qkv = inputs + (size_t)first_row * p->stride, *z = qkv + p->channels;
    return (gdn_batch){.size = sizeof(gdn_batch),
                       .rows = rows,
                       .qkv = qkv,
                       .z = z,
                       .a = z + p->outputs,
                       .b = z + p->outputs + p->heads,
                       .out = p->out + (size_t)first_row * p->outputs,
                       .qkv_stride = p->stride,
                       .z_stride = p->stride,
                       .ab_stride = p->stride,
                       .out_stride = p->outputs};
}

/* Takes the rows from `first_row` on as a batch: in prefill with `starts`, else in decode. */
static void run_batch(problem *p, int first_row, int sequences, const int32_t *starts,
                      const int32_t *slots, const int32_t *positions) {
    gdn_batch batch = batch_of(p, p->inputs, first_row, starts ? starts[sequences] : sequences);
    batch.sequences = sequences;
    batch.starts = starts ? to_device(starts, (sequences + 1) * sizeof *starts) : NULL;
    batch.slots = to_device(slots, sequences * sizeof *slots);
    batch.positions = to_device(positions, sequences * sizeof *positions);
    gdn_context context = {.size = sizeof context, .device = DEVICE};
    assert_int_equal(gdn_mixer_prefill_workspace(&p->mixer, DEVICE, sequences, batch.rows,
                                                 &context.workspace_bytes),
                     GDN_OK);
    context.workspace = starts ? device_poisoned(context.workspace_bytes) : NULL;
    gdn_status status =
        (starts ? gdn_mixer_prefill : gdn_mixer_decode)(&p->mixer, &p->pool, &batch, &context);
    if (status != GDN_OK) fail_msg("%s", gdn_last_error());
    device_free(context.workspace);
    device_free(batch.positions);
    device_free(batch.slots);
    device_free(batch.starts);
}

static void prefill(problem *p, int32_t slot, int32_t first, int32_t end) {
    run_batch(p, first, 1, (int32_t[]){0, end - first}, &slot, &first);
}

static void decode(problem *p, int32_t slot, int32_t first, int32_t end) {
    for (int32_t row = first; row < end; row++) run_batch(p, row, 1, NULL, &slot, &row);
}

static float *outputs_of(const problem *p) {
    return from_device(p->out, (size_t)p->rows * p->outputs * sizeof(float));
}

static float *state_of(const problem *p, int slot) {
    return from_device(p->pool.state + slot * state_values(p), state_values(p) * sizeof(float));
}

static void check_against_reference(problem *p, int slot, double bound) {
    size_t outputs = (size_t)p->rows * p->outputs;
    double *out = must_allocate(outputs, sizeof *out),
           *state = must_allocate(state_values(p), sizeof *state);
    gdn_batch batch = batch_of(p, p->host_inputs, 0, p->rows);
    gdn_reference(&p->host_mixer, &batch, out, state);
    float *got_out = outputs_of(p), *got_state = state_of(p, slot);
    assert_at_most(relative_error(got_out, out, outputs), bound);
    assert_at_most(relative_error(got_state, state, state_values(p)), bound);
    free(got_state);
    free(got_out);
    free(state);
    free(out);
    free_problem(p);
}

static void every_pairing_and_ratio(void **unused) {
    (void)unused;
    for (int ratio = 1; ratio <= 3; ratio++)
        for (gdn_pairing pairing = GDN_PAIRING_GROUPED; pairing <= GDN_PAIRING_TILED; pairing++) {
            problem p = make_problem(ratio, pairing, 12, ORDINARY);
            decode(&p, 1, 0, p.rows);
            check_against_reference(&p, 1, DECODE_BOUND);
            p = make_problem(ratio, pairing, 100, ORDINARY);
            prefill(&p, 2, 0, p.rows);
            check_against_reference(&p, 2, PREFILL_BOUND);
        }
}

static void lengths_around_chunk_edges(void **unused) {
    (void)unused;
    const int lengths[] = {1, 2, 3, 4, 17, 63, 64, 65, 127, 128, 129, 221, 936};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        problem p = make_problem(2, GDN_PAIRING_TILED, lengths[i], ORDINARY);
        prefill(&p, 0, 0, p.rows);
        check_against_reference(&p, 0, PREFILL_BOUND);
    }
}

static void hard_inputs(void **unused) {
    (void)unused;
    for (input_kind kind = NO_DECAY; kind < KINDS; kind++) {
        problem p = make_problem(2, GDN_PAIRING_GROUPED, 40, kind);
        decode(&p, 3, 0, p.rows);
        check_against_reference(&p, 3, DECODE_BOUND);
        p = make_problem(2, GDN_PAIRING_GROUPED, 300, kind);
        prefill(&p, 3, 0, p.rows);
        check_against_reference(&p, 3, kind == REPEATED_KEYS ? REPEATED_KEYS_BOUND : PREFILL_BOUND);
    }
}

static void prefill_and_decode_continue_each_other(void **unused) {
    (void)unused;
    problem p = make_problem(3, GDN_PAIRING_TILED, 260, ORDINARY);
    decode(&p, 1, 0, 2);
    prefill(&p, 1, 2, 3);
    prefill(&p, 1, 3, 65);
    decode(&p, 1, 65, 70);
    prefill(&p, 1, 70, 258);
    decode(&p, 1, 258, 260);
    check_against_reference(&p, 1, PREFILL_BOUND);
}

static void assert_same_floats(float *a, float *b, size_t count) {
    assert_int_equal(memcmp(a, b, count * sizeof *a), 0);
    free(a);
    free(b);
}

static void cuts_on_chunk_edges_change_no_bit(void **unused) {
    (void)unused;
    problem p = make_problem(2, GDN_PAIRING_TILED, 300, ORDINARY);
    prefill(&p, 0, 0, 300);
    float *whole = outputs_of(&p);
    prefill(&p, 1, 0, 64);
    prefill(&p, 1, 64, 256);
    prefill(&p, 1, 256, 300);
    assert_same_floats(whole, outputs_of(&p), (size_t)p.rows * p.outputs);
    assert_same_floats(state_of(&p, 0), state_of(&p, 1), state_values(&p));
    free_problem(&p);
}

/* Sequences of 70, 0, 5 (padding) and 130 rows, then a decode of three rows with padding between.
 */
static void run_ragged(problem *p, bool together) {
    const int32_t starts[] = {0, 70, 70, 75, 205}, slots[] = {2, 0, -1, 1}, zeros[4] = {0};
    const int32_t decode_slots[] = {1, SLOTS, 2}, positions[] = {130, 9, 70};
    if (together) {
        run_batch(p, 0, 4, starts, slots, zeros);
        run_batch(p, 205, 3, NULL, decode_slots, positions);
        return;
    }
    for (int i = 0; i < 4; i++)
        run_batch(p, starts[i], 1, (int32_t[]){0, starts[i + 1] - starts[i]}, slots + i, zeros);
    for (int i = 0; i < 3; i++) run_batch(p, 205 + i, 1, NULL, decode_slots + i, positions + i);
}

static void neighbours_and_padding_change_no_bit(void **unused) {
    (void)unused;
    problem alone = make_problem(2, GDN_PAIRING_GROUPED, 208, ORDINARY);
    problem together = make_problem(2, GDN_PAIRING_GROUPED, 208, ORDINARY);
    run_ragged(&alone, false);
    run_ragged(&together, true);
    float *out = outputs_of(&together), *idle = state_of(&together, 0);
    for (int i = 0; i < together.outputs; i++)
        assert_true(out[72 * together.outputs + i] == 0 && out[206 * together.outputs + i] == 0);
    for (size_t i = 0; i < state_values(&together); i++) assert_true(isnan(idle[i]));
    free(idle);
    assert_same_floats(out, outputs_of(&alone), (size_t)alone.rows * alone.outputs);
    for (int slot = 0; slot < SLOTS; slot++)
        assert_same_floats(state_of(&alone, slot), state_of(&together, slot), state_values(&alone));
    free_problem(&alone);
    free_problem(&together);
}

static void bad_arguments_are_named_and_write_nothing(void **unused) {
    (void)unused;
    problem p = make_problem(2, GDN_PAIRING_GROUPED, 1, ORDINARY);
    int32_t *indexes = to_device((int32_t[]){0, 1}, 2 * sizeof(int32_t));
    const char *causes[] = {"size field", "multiple", "history_rows", "batch->z",
                            "stride",     "flags",    "starts"};
    for (size_t fault = 0; fault < sizeof causes / sizeof *causes; fault++) {
        gdn_mixer mixer = p.mixer;
        gdn_pool pool = p.pool;
        gdn_batch batch = batch_of(&p, p.inputs, 0, 1);
        gdn_context context = {.size = sizeof context, .device = DEVICE};
        batch.sequences = 1;
        batch.starts = batch.slots = batch.positions = indexes;
        if (fault == 0) pool.size = 0;
        if (fault == 1) mixer.value_heads = 3;
        if (fault == 2) pool.history_rows = 6;
        if (fault == 3) batch.z = NULL;
        if (fault == 4) batch.out_stride = WIDTH;
        if (fault == 5) context.flags = 1u << 9;
        if (fault == 6) batch.starts = NULL;
        assert_int_equal(gdn_mixer_prefill(&mixer, &pool, &batch, &context), GDN_ERR_ARGUMENT);
        assert_non_null(strstr(gdn_last_error(), causes[fault]));
    }
    float *out = outputs_of(&p);
    for (int i = 0; i < p.outputs; i++) assert_true(isnan(out[i]));
    free(out);
    device_free(indexes);
    free_problem(&p);
}

int main(void) {
    if (device_is_missing()) return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pairing_and_ratio),
        cmocka_unit_test(lengths_around_chunk_edges),
        cmocka_unit_test(hard_inputs),
        cmocka_unit_test(prefill_and_decode_continue_each_other),
        cmocka_unit_test(cuts_on_chunk_edges_change_no_bit),
        cmocka_unit_test(neighbours_and_padding_change_no_bit),
        cmocka_unit_test(bad_arguments_are_named_and_write_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
