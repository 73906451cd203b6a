/* Tiled matrices on the GPU: repacking loses nothing, and products agree with float64. */
#include "matrix.h"

#define PRODUCT_BOUND 1e-4 /* 16-bit inputs, with an outlier in the row */
#define EPSILON 1e-6f

static void check_expansion(const matrix *m) {
    int columns = m->tiled.columns, padded = sl_padded_columns(columns);
    size_t count = (size_t)m->tiled.rows * padded;
    uint16_t *out = device_poisoned(count * sizeof *out);
    float largest = 0, *measured = to_device(&largest, sizeof largest);
    assert_cuda(sl_cuda_expand(&m->tiled, 64, out, NULL));
    assert_cuda(sl_cuda_measure(&m->tiled, measured, NULL));
    uint16_t *halves = from_device(out, count * sizeof *out);
    for (size_t i = 0; i < count; i++) {
        int column = (int)(i % padded);
        float value = column < columns ? m->values[i / padded * columns + column] : 0;
        uint16_t half = halves[i - column + sl_operand_place(column)];
        assert_true(sl_f16_to_f32(half) == sl_f16_to_f32(sl_f32_to_f16(64 * value)));
        largest = fmaxf(largest, fabsf(value));
    }
    float got;
    device_copy(&got, measured, sizeof got);
    assert_true(got == largest);
    free(halves);
    device_free(measured);
    device_free(out);
}

static void every_type_reads_back_exactly(void **unused) {
    (void)unused;
    enum { ROWS = 37 };
    int32_t tokens[ROWS];
    for (int i = 0; i < ROWS; i++) tokens[i] = i;
    int32_t *on_device = to_device(tokens, sizeof tokens);
    for (sl_type type = 0; type < SL_TYPE_COUNT; type++) {
        matrix m = make_matrix(1, &type, (int[]){ROWS}, columns_for(type, 3), false);
        size_t count = (size_t)ROWS * m.tiled.columns;
        float *out = device_poisoned(count * sizeof *out);
        assert_cuda(sl_cuda_embed(&m.tiled, on_device, ROWS, out, NULL));
        float *rows = from_device(out, count * sizeof *out);
        for (size_t i = 0; i < count; i++) assert_true(rows[i] == m.values[i]);
        check_expansion(&m);
        free(rows);
        device_free(out);
        free_matrix(&m);
    }
    device_free(on_device);
}

typedef enum { PLAIN, NORMED, ADDED, FORMS } input_form;

/* `in` is followed by the norm, and then by what is added to. */
static double *wanted_product(const matrix *m, const float *in, input_form form) {
    int columns = m->tiled.columns, rows = m->tiled.rows;
    double *out = must_allocate((size_t)rows, sizeof *out), squares = 0;
    for (int i = 0; i < columns; i++) squares += (double)in[i] * in[i];
    for (int i = 0; i < columns; i++) {
        double x = in[i];
        if (form == NORMED) x *= in[columns + i] / sqrt(squares / columns + EPSILON);
        for (int row = 0; row < rows; row++) out[row] += x * m->values[(size_t)row * columns + i];
    }
    for (int row = 0; row < rows && form == ADDED; row++) out[row] += in[2 * columns + row];
    for (int row = 0; row < rows / 2 && m->tiled.interleaved; row++)
        out[row] = silu(out[row]) * out[rows / 2 + row];
    return out;
}

static void multiply(const matrix *m, sl_matvec *call, const sl_gpu_traits *gpu) {
    call->scratch = device_poisoned(sl_batch_scratch_bytes(call->rows, m->tiled.columns));
    assert_cuda(sl_cuda_multiply_rows(&m->tiled, call, gpu, NULL));
    device_free(call->scratch);
}

static float *product(matrix *m, const float *in, input_form form, const sl_gpu_traits *gpu) {
    int columns = m->tiled.columns, rows = m->tiled.rows;
    float *data = to_device(in, (2 * columns + rows) * sizeof *in);
    sl_matvec call = {.rows = 1,
                      .in = data,
                      .norm = form == NORMED ? data + columns : NULL,
                      .epsilon = EPSILON,
                      .out = data + columns + columns,
                      .accumulate = form == ADDED};
    multiply(m, &call, gpu);
    float *out = from_device(call.out, rows * sizeof *out);
    device_free(data);
    return out;
}

/* Also that the way blocks share the work changes no bit, and that a NaN reaches every output. */
static void check_product(matrix *m, input_form form, float outlier) {
    uint64_t seed = 1;
    int outputs = m->tiled.interleaved ? m->tiled.rows / 2 : m->tiled.rows;
    float *in = random_vector(&seed, 2 * m->tiled.columns + m->tiled.rows, -1, 2);
    in[77] = outlier;
    double *wanted = wanted_product(m, in, form);
    float *few = product(m, in, form, &SMALL_GPU), *many = product(m, in, form, &LARGE_GPU);
    assert_int_equal(memcmp(few, many, outputs * sizeof *few), 0);
    double error = isfinite(outlier) ? relative_error(few, wanted, outputs) : 0;
    if (!(error <= PRODUCT_BOUND))
        fail_msg("%s, outlier %g: error %g", sl_types[m->tiled.parts->type].name, outlier, error);
    for (int i = 0; i < outputs && !isfinite(outlier); i++) assert_false(isfinite(few[i]));
    free(many);
    free(few);
    free(wanted);
    free(in);
}

static void every_type_multiplies(void **unused) {
    (void)unused;
    const int widths[] = {1, 5, 21};
    const float outliers[] = {1, 1e5f, NAN, INFINITY};
    for (sl_type type = 0; type < SL_TYPE_COUNT; type++)
        for (int i = 0; i < 3; i++) {
            matrix m =
                make_matrix(1, &type, (int[]){i ? 203 : 1700}, columns_for(type, widths[i]), false);
            for (input_form form = PLAIN; form < FORMS; form++) check_product(&m, form, 1);
            for (int j = 1; j < 4; j++) check_product(&m, PLAIN, outliers[j]);
            free_matrix(&m);
        }
}

static void stacks_keep_their_order(void **unused) {
    (void)unused;
    matrix stacks[STACK_COUNT];
    make_stacks(stacks);
    for (int i = 0; i < STACK_COUNT; i++) {
        check_expansion(&stacks[i]);
        check_product(&stacks[i], NORMED, 1);
        free_matrix(&stacks[i]);
    }
}

/* Returns the outputs of `rows` rows, computed `at_once` in a call. */
static float *many_products(const matrix *m, input_form form, int rows, int at_once) {
    uint64_t seed = 3;
    size_t columns = (size_t)m->tiled.columns, outputs = (size_t)m->tiled.rows;
    size_t count = (rows + 1) * (columns + outputs);
    float *values = random_vector(&seed, count, -1, 2), *in = to_device(values, count * sizeof *in);
    float *norm = in + rows * columns, *out = norm + columns;
    for (int row = 0; row < rows; row += at_once)
        multiply(m,
                 &(sl_matvec){.rows = SL_MIN(at_once, rows - row),
                              .in = in + row * columns,
                              .in_stride = (int)columns,
                              .norm = form == NORMED ? norm : NULL,
                              .epsilon = EPSILON,
                              .out = out + row * outputs,
                              .out_stride = (int)outputs,
                              .accumulate = form == ADDED},
                 at_once % 2 ? &LARGE_GPU : &SMALL_GPU);
    float *results = from_device(out, (rows + 1) * outputs * sizeof *out);
    device_free(in);
    free(values);
    return results;
}

/* The row after the last is compared too, as no call may write there. */
static void check_widths(const matrix *m, input_form form) {
    enum { ROWS = 35 };
    const int widths[] = {3, 6, 9, 16, ROWS};
    float *alone = many_products(m, form, ROWS, 1);
    for (size_t i = 0; i < SL_COUNT(widths); i++) {
        float *together = many_products(m, form, ROWS, widths[i]);
        if (memcmp(alone, together, sizeof *alone * (ROWS + 1) * m->tiled.rows) != 0)
            fail_msg("%s differs at %d rows", sl_types[m->tiled.parts->type].name, widths[i]);
        free(together);
    }
    free(alone);
}

static void rows_have_the_same_bits_in_any_company(void **unused) {
    (void)unused;
    for (sl_type type = 0; type < SL_TYPE_COUNT; type++)
        for (int tiles = 1; tiles < 16; tiles += 6) {
            matrix m = make_matrix(1, &type, (int[]){523}, columns_for(type, tiles), false);
            for (input_form form = PLAIN; form < FORMS; form++) check_widths(&m, form);
            free_matrix(&m);
        }
    matrix stacks[STACK_COUNT];
    make_stacks(stacks);
    for (int i = 0; i < STACK_COUNT; i++) {
        check_widths(&stacks[i], NORMED);
        free_matrix(&stacks[i]);
    }
}

/* With many rows the tiles come from L2, fast enough to overtake a slot's last reader. */
static void busy_multiprocessors_change_no_bit(void **unused) {
    (void)unused;
    enum { ROWS = 64, OUTPUTS = 2048, COLUMNS = 4096, ROUNDS = 20 };
    uint64_t seed = 2;
    float *host_in = random_vector(&seed, COLUMNS, -1, 1),
          *in = to_device(host_in, COLUMNS * sizeof *in);
    float *out = device_poisoned(sizeof(float) * ROWS * OUTPUTS);
    for (sl_type type = 0; type < SL_TYPE_COUNT; type++) {
        matrix m = make_matrix(1, &type, (int[]){OUTPUTS}, COLUMNS, false);
        sl_matvec_plan plan;
        assert_true(
            sl_plan_matvec(&m.tiled, 1, &(sl_gpu_traits){32, 99 << 10, 99 << 10, 0, false}, &plan));
        plan.batches = ROWS;
        for (int round = 0; round < ROUNDS; round++) {
            sl_matvec call = {
                .rows = ROWS, .in = in, .in_stride = 0, .out = out, .out_stride = OUTPUTS};
            assert_cuda(sl_cuda_matvec(&m.tiled, &plan, &call, NULL));
            float *rows = from_device(out, sizeof(float) * ROWS * OUTPUTS);
            for (size_t i = OUTPUTS; i < (size_t)ROWS * OUTPUTS; i++)
                if (rows[i] != rows[i - OUTPUTS]) fail_msg("%s rows differ", sl_types[type].name);
            free(rows);
        }
        free_matrix(&m);
    }
    device_free(out);
    device_free(in);
    free(host_in);
}

int main(void) {
    if (device_is_missing()) return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_reads_back_exactly),
        cmocka_unit_test(every_type_multiplies),
        cmocka_unit_test(stacks_keep_their_order),
        cmocka_unit_test(rows_have_the_same_bits_in_any_company),
        cmocka_unit_test(busy_multiprocessors_change_no_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
