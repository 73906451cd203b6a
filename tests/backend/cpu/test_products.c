/* Tiling and products, for every weight type, against float64 on the decoded weights. */
#include "backend/cpu/matrix.h"
#include "sets.h"
#include "support/tensors.h"

#include <string.h>

enum { MOST_ROWS = SL_PRODUCT_ROWS + 15, MOST_COLUMNS = 3 * SL_K_VALUES, THREADS = 2 };
/* Heights of a matrix, neither a whole number of tiles. */
enum { SHORT = 37, TALL = 2 * SL_PRODUCT_TILES * SL_MAX_TILE_ROWS + SHORT };

/* A type of weights, and the terms of the activations that meet it. */
typedef struct {
    sl_type type;
    int terms;
} form;

static form next_form(form last) {
    bool more = sl_has_few_bits(last.type) && last.terms < SL_MAX_TERMS;
    return more ? (form){last.type, last.terms + 1} : (form){last.type + 1, 1};
}

/* Gives a block of arbitrary bytes finite scales, some of them subnormal halves. */
static void set_scales(sl_type type, unsigned char *block, uint64_t *seed) {
    float size = random_below(seed, 4) ? 1e-2f : 1e-5f, d = size * random_normal(seed);
    block_factors factors = factors_of(type);
    if (factors.spread)
        put_f16(block + factors.d_at, d);
    else
        scale_block(seed, type, size, block);
    if (factors.second_at) put_f16(block + factors.second_at, d * random_between(seed, 0, 16));
}

/* The first rows hold each type's extreme codes, which would overflow a careless partial sum. The
 * data is at an odd address. */
static sl_tensor harsh_tensor(sl_type type, int rows, int columns, uint64_t *seed) {
    static const uint8_t extremes[] = {0xFF, 0x80, 0x7F, 0x00};
    sl_tensor tensor = {.type = type, .rows = rows, .columns = columns};
    size_t size = sl_tensor_bytes(&tensor), row_bytes = sl_row_bytes(type, columns);
    unsigned char *memory = malloc(1 + size), *data = memory + 1;
    for (size_t i = 0; i < size; i++)
        data[i] =
            i / row_bytes < sizeof extremes ? extremes[i / row_bytes] : (uint8_t)random_bits(seed);
    for (size_t i = 0; i < size; i += sl_types[type].block_bytes) set_scales(type, data + i, seed);
    tensor.data = data;
    return tensor;
}

typedef struct {
    sl_cpu_team team;
    sl_cpu_matrix matrix;
    sl_activations x;
    float *out;
} fixture;

/* A stack of two parts. Row 0 of the activations is all extreme codes, row 1
 * has an outlier and row 2 is zero. */
static fixture set_up(sl_simd_set set, int terms, sl_type first, sl_type second, int height) {
    uint64_t seed = first * SL_TYPE_COUNT + second;
    int unit = SL_MAX(sl_types[first].block_values, sl_types[second].block_values);
    int columns = unit == SL_K_VALUES ? MOST_COLUMNS : 19 * SL_GROUP;
    sl_stack stack = {.count = 2};
    stack.parts[0] = harsh_tensor(first, height, columns, &seed);
    stack.parts[1] = harsh_tensor(second, 6, columns, &seed);
    fixture f = {.team = {sl_kernels_of(set), THREADS, terms}};
    f.matrix = sl_tile(&f.team, &stack, malloc(sl_tiled_bytes(&stack)));
    size_t count = (size_t)MOST_ROWS * columns;
    f.x = (sl_activations){MOST_ROWS, random_floats(&seed, count),
                           malloc(terms * count / SL_GROUP * sizeof(sl_quantized))};
    for (int i = 0; i < columns; i++) f.x.values[i] = -3, f.x.values[2 * columns + i] = 0;
    f.x.values[columns + 40] = 1e5f;
    f.out = random_floats(&seed, (size_t)MOST_ROWS * f.matrix.outputs);
    return f;
}

static void tear_down(fixture *f) {
    for (int i = 0; i < f->matrix.stack.count; i++) free((char *)f->matrix.stack.parts[i].data - 1);
    free(f->matrix.tiles[0]);
    free(f->x.values);
    free(f->x.quantized);
    free(f->out);
}

static void multiply(const fixture *f, int first_row, int rows, bool add, float *out) {
    sl_activations x = {rows, f->x.values + (size_t)first_row * f->matrix.columns, f->x.quantized};
    for (int row = 0; row < rows; row++) sl_quantize_for(&f->team, &f->matrix, &x, row);
    sl_multiply(&f->team, &f->matrix, &x, add, out);
}

/* The quantizer's error has its own test, so types of few bits answer to quantized activations. */
static double activation(const fixture *f, sl_type type, size_t row, size_t column) {
    size_t columns = f->matrix.columns, terms = f->matrix.terms;
    if (!sl_has_few_bits(type)) return f->x.values[row * columns + column];
    double sum = 0;
    for (size_t term = row * terms; term < (row + 1) * terms; term++) {
        const sl_quantized *group = &f->x.quantized[(term * columns + column) / SL_GROUP];
        sum += (double)group->scale * group->codes[column % SL_GROUP];
    }
    return sum;
}

static void check_part(const fixture *f, const sl_tensor *part, const float *out) {
    size_t columns = part->columns;
    float *weights = must_allocate(part->rows * columns, sizeof *weights);
    sl_decode_values(part->type, part->data, part->rows * columns, weights);
    for (size_t row = 0; row < MOST_ROWS; row++) {
        double x[MOST_COLUMNS];
        for (size_t i = 0; i < columns; i++) x[i] = activation(f, part->type, row, i);
        for (int index = 0; index < part->rows; index++) {
            double sum = 0, magnitude = 0;
            for (size_t i = 0; i < columns; i++) {
                sum += weights[index * columns + i] * x[i];
                magnitude += fabs(weights[index * columns + i] * x[i]);
            }
            assert_near(out[row * f->matrix.outputs + index], sum, 4e-6 * magnitude);
        }
    }
    free(weights);
}

static void products_match_float64(void **state) {
    sl_simd_set set = set_under_test(state);
    for (form each = {0, 1}; each.type < SL_TYPE_COUNT; each = next_form(each)) {
        fixture f = set_up(set, each.terms, each.type, (each.type + 1) % SL_TYPE_COUNT, SHORT);
        multiply(&f, 0, MOST_ROWS, false, f.out);
        check_part(&f, &f.matrix.stack.parts[0], f.out);
        check_part(&f, &f.matrix.stack.parts[1], f.out + SHORT);
        tear_down(&f);
    }
}

static void a_row_has_the_same_bits_in_any_company(void **state) {
    sl_simd_set set = set_under_test(state);
    for (form each = {0, 1}; each.type < SL_TYPE_COUNT; each = next_form(each)) {
        fixture f = set_up(set, each.terms, each.type, each.type, SHORT);
        multiply(&f, 0, MOST_ROWS, false, f.out);
        f.team.threads = 1;
        for (int first = 0, rows = 1; first + rows <= MOST_ROWS; first += rows++) {
            size_t bytes = sizeof(float) * rows * f.matrix.outputs;
            float *out = malloc(bytes);
            multiply(&f, first, rows, false, out);
            assert_memory_equal(out, f.out + (size_t)first * f.matrix.outputs, bytes);
            free(out);
        }
        tear_down(&f);
    }
}

static void a_mat_vec_has_the_same_bits_for_any_thread_count(void **state) {
    sl_simd_set set = set_under_test(state);
    for (form each = {0, 1}; each.type < SL_TYPE_COUNT; each = next_form(each)) {
        fixture f = set_up(set, each.terms, each.type, each.type, TALL);
        multiply(&f, 3, 2, false, f.out);
        for (f.team.threads = 1; f.team.threads <= 3; f.team.threads++) {
            float *out = calloc(f.matrix.outputs, sizeof *out);
            multiply(&f, 3, 1, false, out);
            assert_memory_equal(out, f.out, f.matrix.outputs * sizeof *out);
            free(out);
        }
        tear_down(&f);
    }
}

static void adding_keeps_what_was_there(void **state) {
    fixture f = set_up(set_under_test(state), 1, SL_Q4_K, SL_F16, SHORT);
    size_t count = (size_t)MOST_ROWS * f.matrix.outputs;
    float *sums = malloc(count * sizeof *sums);
    for (size_t i = 0; i < count; i++) sums[i] = (float)i;
    multiply(&f, 0, MOST_ROWS, false, f.out);
    multiply(&f, 0, MOST_ROWS, true, sums);
    for (size_t i = 0; i < count; i++) assert_near(sums[i], (float)i + f.out[i], 0);
    free(sums);
    tear_down(&f);
}

static void nan_and_infinity_spoil_their_own_row(void **state) {
    sl_simd_set set = set_under_test(state);
    for (form each = {0, 1}; each.type < SL_TYPE_COUNT; each = next_form(each)) {
        fixture f = set_up(set, each.terms, each.type, each.type, SHORT);
        f.x.values[3 * f.matrix.columns + 77] = NAN;
        f.x.values[5 * f.matrix.columns + 300] = -INFINITY;
        multiply(&f, 0, MOST_ROWS, false, f.out);
        for (int i = 0; i < MOST_ROWS * f.matrix.outputs; i++) {
            int row = i / f.matrix.outputs;
            assert_int_equal(!isfinite(f.out[i]), row == 3 || row == 5);
        }
        tear_down(&f);
    }
}

static void every_half_is_widened_exactly(void **state) {
    enum { HALVES = 1 << 16 };
    sl_cpu_team team = {sl_kernels_of(set_under_test(state)), THREADS, 1};
    uint16_t(*weights)[SL_GROUP] = calloc(HALVES, sizeof *weights);
    for (int i = 0; i < HALVES; i++) weights[i][0] = (uint16_t)i;
    sl_stack stack = {.count = 1, .parts = {{SL_F16, HALVES, SL_GROUP, weights}}};
    sl_cpu_matrix matrix = sl_tile(&team, &stack, malloc(sl_tiled_bytes(&stack)));
    float x[SL_GROUP] = {1}, *out = malloc(HALVES * sizeof *out);
    sl_multiply(&team, &matrix, &(sl_activations){1, x, &(sl_quantized){.scale = 0}}, false, out);
    for (int i = 0; i < HALVES; i++) {
        float expected = sl_f16_to_f32((uint16_t)i);
        assert_true(isnan(expected) ? isnan(out[i]) : out[i] == expected);
    }
    free(out);
    free(matrix.tiles[0]);
    free(weights);
}

static sl_quantized unit_at(size_t index) {
    sl_quantized group = {.scale = 1};
    size_t half = index / (SL_GROUP / 2);
    group.codes[index] = 1;
    group.sums[half] = group.sums[SL_WHOLE_GROUP] = 1;
    group.centring[half] = group.centring[SL_WHOLE_GROUP] = -SL_CENTRE;
    return group;
}

/* One weight at a time, so that neither a sum nor a tolerance can hide a wrong one. */
static void tiles_hold_exactly_the_values_of_the_file(void **state) {
    sl_simd_set set = set_under_test(state);
    for (sl_type type = 0; type < SL_TYPE_COUNT; type++) {
        fixture f = set_up(set, 1, type, type, SHORT);
        f.team.threads = 1;
        const sl_tensor *part = f.matrix.stack.parts;
        size_t columns = part->columns;
        float *weights = must_allocate(SHORT * columns, sizeof *weights);
        sl_decode_values(type, part->data, SHORT * columns, weights);
        for (size_t column = 0; column < columns; column++) {
            memset(f.x.values, 0, columns * sizeof(float));
            memset(f.x.quantized, 0, columns / SL_GROUP * sizeof(sl_quantized));
            f.x.values[column] = 1;
            f.x.quantized[column / SL_GROUP] = unit_at(column % SL_GROUP);
            sl_multiply(&f.team, &f.matrix, &(sl_activations){1, f.x.values, f.x.quantized}, false,
                        f.out);
            for (size_t i = 0; i < SHORT; i++)
                assert_near(f.out[i], weights[i * columns + column], 0);
        }
        free(weights);
        tear_down(&f);
    }
}

static void mxfp4_takes_its_smallest_exponents(void **state) {
    enum { EXPONENTS = 4, LEVEL_12 = 7 };
    sl_cpu_team team = {sl_kernels_of(set_under_test(state)), THREADS, 1};
    sl_block_mxfp4 blocks[EXPONENTS];
    for (int i = 0; i < EXPONENTS; i++) blocks[i] = (sl_block_mxfp4){i, {LEVEL_12}};
    sl_stack stack = {.count = 1, .parts = {{SL_MXFP4, EXPONENTS, SL_GROUP, blocks}}};
    sl_cpu_matrix matrix = sl_tile(&team, &stack, malloc(sl_tiled_bytes(&stack)));
    float x[SL_GROUP] = {1}, out[EXPONENTS];
    sl_quantized unit = unit_at(0);
    sl_multiply(&team, &matrix, &(sl_activations){1, x, &unit}, false, out);
    for (int i = 0; i < EXPONENTS; i++) assert_near(out[i], ldexp(12, i - 128), 0);
    free(matrix.tiles[0]);
}

static void tiles_take_about_the_bytes_of_the_file(void **state) {
    (void)state;
    for (sl_type type = 0; type < SL_TYPE_COUNT; type++) {
        sl_stack stack = {.count = 1, .parts = {{type, SL_MAX_TILE_ROWS, SL_K_VALUES, NULL}}};
        double growth = (double)sl_tiled_bytes(&stack) / (double)sl_tensor_bytes(stack.parts);
        assert_at_most(growth, type == SL_IQ3_S                       ? 1.26
                               : type == SL_Q3_K || type == SL_IQ4_XS ? 1.04
                                                                      : 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOR_EACH_SET(products_match_float64),
        FOR_EACH_SET(a_row_has_the_same_bits_in_any_company),
        FOR_EACH_SET(a_mat_vec_has_the_same_bits_for_any_thread_count),
        FOR_EACH_SET(adding_keeps_what_was_there),
        FOR_EACH_SET(nan_and_infinity_spoil_their_own_row),
        FOR_EACH_SET(every_half_is_widened_exactly),
        FOR_EACH_SET(tiles_hold_exactly_the_values_of_the_file),
        FOR_EACH_SET(mxfp4_takes_its_smallest_exponents),
        cmocka_unit_test(tiles_take_about_the_bytes_of_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
