/* The fused product of prompt rows: it agrees with float64, and only splits change a bit. */
#include "matrix.h"

#define PRODUCT_BOUND 6e-4 /* weights rounded to fp16 */
#define WEIGHT_SCALE 1024.f

typedef struct {
    int rows;
    float *values;    /* [rows][columns] */
    uint16_t *halves; /* the same as an operand, on the device */
} operand;

static operand make_operand(int rows, int columns) {
    uint64_t seed = (uint64_t)rows;
    size_t padded = (size_t)sl_padded_columns(columns);
    operand in = {rows, random_vector(&seed, (size_t)rows * columns, -1, 2), NULL};
    uint16_t *halves = must_allocate(rows * padded, sizeof *halves);
    for (int i = 0; i < rows * columns; i++) {
        uint16_t half = sl_f32_to_f16(in.values[i]);
        halves[i / columns * padded + sl_operand_place(i % columns)] = half;
        in.values[i] = sl_f16_to_f32(half);
    }
    in.halves = to_device(halves, rows * padded * sizeof *halves);
    free(halves);
    return in;
}

static int outputs_of(const matrix *m) {
    return m->tiled.interleaved ? m->tiled.rows / 2 : m->tiled.rows;
}

static double dot(const matrix *m, int output, const float *in) {
    double sum = 0;
    for (int i = 0; i < m->tiled.columns; i++)
        sum += (double)in[i] * m->values[(size_t)output * m->tiled.columns + i];
    return sum;
}

static double *wanted_product(const matrix *m, const operand *in) {
    int outputs = outputs_of(m);
    double *out = must_allocate((size_t)in->rows * outputs, sizeof *out);
    for (int i = 0; i < in->rows * outputs; i++) {
        const float *row = in->values + (size_t)(i / outputs) * m->tiled.columns;
        out[i] = dot(m, i % outputs, row);
        if (m->tiled.interleaved) out[i] = silu(out[i]) * dot(m, outputs + i % outputs, row);
    }
    return out;
}

static float *product(const matrix *m, const operand *in, sl_fused_plan plan) {
    int count = in->rows * outputs_of(m);
    size_t bytes = sizeof(float) * plan.splits * count;
    sl_fused call = {.rows = in->rows,
                     .in = in->halves,
                     .weight_scale = WEIGHT_SCALE,
                     .out_scale = 1 / WEIGHT_SCALE,
                     .out_stride = outputs_of(m),
                     .out = device_poisoned(bytes)};
    assert_cuda(sl_cuda_fused(&m->tiled, &plan, &call, NULL));
    float *out = from_device(call.out, bytes);
    device_free(call.out);
    for (int i = count; i < plan.splits * count; i++) out[i % count] += out[i];
    return out;
}

static float *checked_product(const matrix *m, const operand *in, sl_fused_plan plan,
                              const double *wanted) {
    float *out = product(m, in, plan);
    double error = relative_error(out, wanted, (size_t)in->rows * outputs_of(m));
    if (!(error <= PRODUCT_BOUND))
        fail_msg("%s, %d rows, %d splits: error %g", sl_types[m->tiled.parts->type].name, in->rows,
                 plan.splits, error);
    return out;
}

static sl_gpu_traits own_gpu(void) {
    sl_gpu_traits gpu = {.is_hopper = sl_cuda_is_hopper()};
    assert_cuda(cudaDeviceGetAttribute(&gpu.multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    assert_cuda(cudaDeviceGetAttribute(&gpu.block_shared_bytes,
                                       cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
    return gpu;
}

/* Lets a plan for experts take a plain matrix. */
static sl_fused_plan in_whole_items(sl_fused_plan plan) {
    plan.whole_items = INT32_MAX;
    return plan;
}

static void check_product(const matrix *m, int rows) {
    operand in = make_operand(rows, m->tiled.columns);
    int count = rows * outputs_of(m);
    sl_gpu_traits own = own_gpu(), small = SMALL_GPU, large = LARGE_GPU;
    small.is_hopper = large.is_hopper = own.is_hopper;
    own.multiprocessors = 2; /* so that a team takes many items */
    const sl_fused_plan plans[] = {
        sl_plan_fused(&m->tiled, rows, 1, &small), sl_plan_fused(&m->tiled, rows, 1, &own),
        in_whole_items(sl_plan_grouped(&m->tiled, SL_FUSED_LEAST_BATCH, &own)),
        in_whole_items(sl_plan_grouped(&m->tiled, sl_expert_batch(64, 1, &own), &own)),
        in_whole_items(sl_plan_grouped(&m->tiled, sl_expert_batch(256, 1, &own), &own))};
    double *wanted = wanted_product(m, &in);
    sl_fused_plan plan = sl_plan_fused(&m->tiled, rows, 1, &large);
    float *first = checked_product(m, &in, plan, wanted);
    int spans = m->tiled.interleaved ? 1 : SL_DIVIDE_UP(m->tiled.columns, SL_SPAN_COLUMNS);
    while (++plan.splits <= spans) free(checked_product(m, &in, plan, wanted));
    for (size_t i = 0; i < SL_COUNT(plans); i++) {
        float *other = product(m, &in, plans[i]);
        assert_int_equal(memcmp(first, other, count * sizeof *other), 0);
        free(other);
    }
    free(first);
    free(wanted);
    free(in.values);
    device_free(in.halves);
}

static void every_type_multiplies(void **unused) {
    (void)unused;
    const int rows[] = {1, 50, 70, 133, 250};
    for (sl_type type = 0; type < SL_TYPE_COUNT; type++) {
        matrix m = make_matrix(1, &type, (int[]){331}, columns_for(type, 3), false);
        for (size_t i = 0; i < SL_COUNT(rows); i++) check_product(&m, rows[i]);
        free_matrix(&m);
    }
}

static void stacks_keep_their_order(void **unused) {
    (void)unused;
    matrix stacks[STACK_COUNT];
    make_stacks(stacks);
    for (int i = 0; i < STACK_COUNT; i++) {
        check_product(&stacks[i], 97);
        free_matrix(&stacks[i]);
    }
}

/* Tiles that are in L2 arrive soonest, and so may overwrite a slot that is still being read. */
static void a_busy_card_gives_the_same_bits_every_time(void **unused) {
    (void)unused;
    enum { ROWS = 4096, ROUNDS = 30 };
    matrix m = make_matrix(4, (sl_type[]){SL_BF16, SL_Q8_0, SL_F32, SL_Q4_K},
                           (int[]){256, 256, 256, 256}, 2048, false);
    operand in = make_operand(ROWS, m.tiled.columns);
    sl_gpu_traits gpu = own_gpu();
    float *first = product(&m, &in, sl_plan_fused(&m.tiled, ROWS, 1, &gpu));
    for (int round = 0; round < ROUNDS; round++) {
        int batch = sl_expert_batch(32 << round % 3, 1, &gpu);
        float *other = product(&m, &in, in_whole_items(sl_plan_grouped(&m.tiled, batch, &gpu)));
        assert_int_equal(memcmp(first, other, sizeof *other * ROWS * m.tiled.rows), 0);
        free(other);
    }
    free(first);
    free(in.values);
    device_free(in.halves);
    free_matrix(&m);
}

int main(void) {
    if (device_is_missing()) return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_multiplies),
        cmocka_unit_test(stacks_keep_their_order),
        cmocka_unit_test(a_busy_card_gives_the_same_bits_every_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
