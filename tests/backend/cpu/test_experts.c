/* Routing, and the feed-forward stage with experts against float64. */
#include "backend/cpu/state.h"
#include "backend/plain.h"
#include "sets.h"
#include "support/tensors.h"

enum { HIDDEN = 256, WIDTH = 96, SHARED_WIDTH = 160, EXPERTS = 12, USED = 3 };
enum { ROWS = 2 * SL_PRODUCT_ROWS };
enum { TABLE, ROUTER, GATE_UP, DOWN, SHARED_GATE_UP, SHARED_DOWN, STACKS };

static const sl_backend_ops *const ops = &sl_cpu_backend;

typedef struct {
    sl_shape shape;
    sl_stack stacks[STACKS]; /* the table holds the rows, which are fed as tokens 0, 1, ... */
    float *norm;
} model;

typedef struct {
    float x[ROWS][HIDDEN];
    int32_t experts[ROWS][USED];
} result;

static sl_stack random_stack(uint64_t *seed, sl_type type, int experts, int parts, int rows,
                             int columns) {
    sl_stack stack = {.count = parts, .experts = experts};
    int tensors = SL_MAX(experts, 1) * parts;
    stack.expert_data = must_allocate(tensors, sizeof *stack.expert_data);
    for (int i = 0; i < tensors; i++) {
        sl_tensor tensor = random_tensor(seed, type, rows, columns);
        stack.expert_data[i] = tensor.data;
        if (i < parts) stack.parts[i] = tensor;
    }
    return stack;
}

static model random_model(sl_type routed, sl_type shared, int shared_width) {
    uint64_t seed = 1;
    model m = {.shape = {.hidden = HIDDEN,
                         .ffn = shared_width,
                         .attention_layers = 2,
                         .norm_epsilon = 1e-9f,
                         .experts = {EXPERTS, USED, WIDTH}},
               .norm = random_vector(&seed, HIDDEN, 0.5f, 1.5f)};
    m.stacks[TABLE] = random_stack(&seed, SL_F32, 0, 1, ROWS, HIDDEN);
    m.stacks[TABLE].table_only = true;
    m.stacks[ROUTER] = random_stack(&seed, SL_F32, 0, 1, sl_router_outputs(&m.shape), HIDDEN);
    m.stacks[GATE_UP] = random_stack(&seed, routed, EXPERTS, 2, WIDTH, HIDDEN);
    m.stacks[DOWN] = random_stack(&seed, SL_Q8_0, EXPERTS, 1, HIDDEN, WIDTH);
    if (!shared_width) return m;
    m.stacks[SHARED_GATE_UP] = random_stack(&seed, shared, 0, 2, shared_width, HIDDEN);
    m.stacks[SHARED_DOWN] = random_stack(&seed, SL_F16, 0, 1, HIDDEN, shared_width);
    return m;
}

static void free_model(model *m) {
    for (sl_stack *stack = m->stacks; stack < m->stacks + STACKS; stack++) {
        for (int i = 0; i < SL_MAX(stack->experts, 1) * stack->count; i++)
            free((void *)stack->expert_data[i]);
        free((void *)stack->expert_data);
    }
    free(m->norm);
}

static float *row_of(const model *m, int stack, size_t row) {
    return (float *)m->stacks[stack].parts[0].data + row * HIDDEN;
}

static sl_backend *load(const model *m, sl_device device, const sl_matrix **matrices,
                        const sl_vector **norm) {
    size_t bytes = ops->vector_bytes(HIDDEN);
    for (int i = 0; i < STACKS; i++) bytes += ops->matrix_bytes(&m->stacks[i]);
    sl_backend *backend;
    sl_limits limits = {.slots = 1, .context = ROWS, .pass_rows = ROWS};
    assert_int_equal(ops->create(&device, &m->shape, &limits, bytes, &backend, NULL), SLUICE_OK);
    for (int i = 0; i < STACKS && m->stacks[i].count; i++)
        assert_int_equal(ops->load_matrix(backend, &m->stacks[i], &matrices[i], NULL), SLUICE_OK);
    assert_int_equal(ops->load_vector(backend, m->norm, HIDDEN, norm, NULL), SLUICE_OK);
    return backend;
}

/* Feeds the rows `together` at a time. The caller frees the result. */
static result *run(const model *m, sl_simd_set set, int threads, int together) {
    const sl_matrix *matrices[STACKS] = {0};
    const sl_vector *norm;
    sl_backend *backend =
        load(m, (sl_device){.threads = threads, .simd = sl_simd_name(set)}, matrices, &norm);
    sl_expert_layer layer = {1,
                             matrices[ROUTER],
                             matrices[GATE_UP],
                             matrices[DOWN],
                             matrices[SHARED_GATE_UP],
                             matrices[SHARED_DOWN]};
    result *out = must_allocate(1, sizeof *out);
    int32_t tokens[ROWS];
    for (int i = 0; i < ROWS; i++) tokens[i] = i;
    for (int first = 0; first < ROWS; first += together) {
        sl_run rows = {.rows = SL_MIN(together, ROWS - first)};
        sl_pass pass = {.run_count = 1, .rows = rows.rows, .runs = &rows, .tokens = tokens + first};
        assert_false(ops->begin(backend, &pass));
        ops->embed(backend, matrices[TABLE]);
        ops->use_experts(backend, norm, &layer);
        assert_int_equal(ops->finish(backend, NULL, NULL), SLUICE_OK);
        const int32_t *experts;
        assert_int_equal(ops->read_routing(backend, layer.index, &experts, NULL), SLUICE_OK);
        memcpy(out->experts[first], experts, pass.rows * sizeof out->experts[0]);
        memcpy(out->x[first], sl_cpu_of(backend)->x, pass.rows * sizeof out->x[0]);
    }
    ops->destroy(backend);
    return out;
}

static void check_choice(const double *scores, const int32_t *experts) {
    bool taken[EXPERTS] = {0};
    for (int rank = 0; rank < USED; rank++) {
        int best = -1;
        for (int i = 0; i < EXPERTS; i++)
            if (!taken[i] && (best < 0 || scores[i] > scores[best])) best = i;
        assert_int_equal(experts[rank], best);
        taken[best] = true;
    }
}

static void check_row(const model *m, const result *got, int32_t row, double bound) {
    const sl_layer_weights layer = {.ffn_norm = m->norm,
                                    .gate_up = m->stacks[SHARED_GATE_UP],
                                    .down = m->stacks[SHARED_DOWN],
                                    .router = m->stacks[ROUTER],
                                    .expert_gate_up = m->stacks[GATE_UP],
                                    .expert_down = m->stacks[DOWN]};
    plain_rows x = plain_embed(&m->stacks[TABLE], &row, 1);
    plain_rows scores = plain_use_experts(&m->shape, &layer, x, got->experts[row], 0);
    check_choice(scores.values, got->experts[row]);
    assert_at_most(relative_error(got->x[row], x.values, HIDDEN), bound);
    free(scores.values);
    free(x.values);
}

static const double FP32_BOUND = 2e-6, QUANTIZED_BOUND = 1e-4;

static void run_and_check(model m, sl_simd_set set, double bound) {
    result *got = run(&m, set, 2, ROWS);
    for (int row = 0; row < ROWS; row += 9) check_row(&m, got, row, bound);
    free(got);
    free_model(&m);
}

static void experts_match_float64(void **state) {
    sl_simd_set set = set_under_test(state);
    run_and_check(random_model(SL_BF16, SL_F16, SHARED_WIDTH), set, FP32_BOUND);
    run_and_check(random_model(SL_Q8_0, SL_F16, 0), set, FP32_BOUND);
    run_and_check(random_model(SL_Q4_K, SL_Q8_0, SHARED_WIDTH), set, QUANTIZED_BOUND);
    run_and_check(random_model(SL_Q8_0, SL_Q6_K, SHARED_WIDTH), set, QUANTIZED_BOUND);
}

/* The first experts get more rows than one group holds, and the others none. */
static void tied_scores_send_every_row_to_the_first_experts(void **state) {
    sl_simd_set set = set_under_test(state);
    model m = random_model(SL_F16, SL_F16, SHARED_WIDTH);
    for (int i = 1; i < EXPERTS; i++)
        memcpy(row_of(&m, ROUTER, i), row_of(&m, ROUTER, 0), HIDDEN * sizeof(float));
    run_and_check(m, set, FP32_BOUND);
}

static void a_row_has_the_same_bits_in_any_company(void **state) {
    sl_simd_set set = set_under_test(state);
    model m = random_model(SL_Q4_K, SL_Q8_0, SHARED_WIDTH);
    result *whole = run(&m, set, 2, ROWS), *alone = run(&m, set, 1, 1), *some = run(&m, set, 3, 37);
    assert_memory_equal(alone, whole, sizeof *whole);
    assert_memory_equal(some, whole, sizeof *whole);
    free(whole), free(alone), free(some);
    free_model(&m);
}

static void a_score_that_is_not_finite_spoils_the_weights(void **state) {
    (void)state;
    const sl_shape shape = {.ffn = SHARED_WIDTH, .experts = {EXPERTS, USED, WIDTH}};
    const float spoilers[] = {NAN, INFINITY, -INFINITY};
    uint64_t seed = 2;
    for (int trial = 0; trial < 200; trial++) {
        float *scores = random_floats(&seed, EXPERTS + 1);
        for (int i = 0; i <= trial % 20; i++)
            scores[random_below(&seed, EXPERTS + 1)] = spoilers[trial % SL_COUNT(spoilers)];
        int32_t experts[USED];
        sl_mixture mixture = sl_choose_experts(&shape, scores, experts);
        for (int rank = 0; rank < USED; rank++) {
            assert_true(isnan(mixture.routed[rank]));
            assert_in_range(experts[rank], 0, EXPERTS - 1);
            for (int i = 0; i < rank; i++) assert_int_not_equal(experts[i], experts[rank]);
        }
        free(scores);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOR_EACH_SET(experts_match_float64),
        FOR_EACH_SET(tied_scores_send_every_row_to_the_first_experts),
        FOR_EACH_SET(a_row_has_the_same_bits_in_any_company),
        cmocka_unit_test(a_score_that_is_not_finite_spoils_the_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
