/* The kernels between products, against float64. */
#include "backend/cpu/kernels.h"
#include "sets.h"

static const float magnitudes[] = {0, 1e-20f, 1e-3f, 1, 30, 1e5f};

static void norms_match_float64(void **state) {
    const sl_kernels *kernels = sl_kernels_of(set_under_test(state));
    const float epsilon = 1e-6f;
    uint64_t seed = 1;
    for (int count = 1; count < 6000; count += 1 + count / 3) {
        float *x = random_floats(&seed, count), *weight = random_floats(&seed, count);
        float *out = random_floats(&seed, count);
        double squares = 0;
        for (int i = 0; i < count; i++) {
            x[i] *= magnitudes[count % SL_COUNT(magnitudes)];
            squares += (double)x[i] * x[i];
        }
        kernels->normalize(x, weight, count, epsilon, out);
        for (int i = 0; i < count; i++) {
            double expected = (double)weight[i] * x[i] / sqrt(squares / count + epsilon);
            assert_near(out[i], expected, 1e-6 * fabs(expected));
        }
        x[count - 1] = NAN;
        kernels->normalize(x, weight, count, epsilon, out);
        assert_true(isnan(out[0]));
        free(x), free(weight), free(out);
    }
}

static void activations_match_float64(void **state) {
    enum { COUNT = 128 * SL_GROUP };
    const sl_kernels *kernels = sl_kernels_of(set_under_test(state));
    uint64_t seed = 2;
    float *gate = random_floats(&seed, COUNT), *up = random_floats(&seed, COUNT), out[COUNT];
    for (size_t i = 0; i < COUNT; i++) gate[i] *= magnitudes[i % SL_COUNT(magnitudes)];
    gate[0] = NAN;
    kernels->activate(gate, up, COUNT, out);
    assert_true(isnan(out[0]));
    for (int i = 1; i < COUNT; i++) {
        double expected = (double)up[i] * gate[i] / (1 + exp(-(double)gate[i]));
        assert_near(out[i], expected, 5e-7 * fabs(expected) + 1e-30);
    }
    free(gate), free(up);
}

static void check_sums(const sl_quantized *group) {
    int sums[SL_SPANS] = {0};
    for (int i = 0; i < SL_GROUP; i++) {
        assert_true(group->codes[i] > INT8_MIN);
        sums[i / (SL_GROUP / 2)] += group->codes[i];
        sums[SL_WHOLE_GROUP] += group->codes[i];
    }
    for (int span = 0; span < SL_SPANS; span++) {
        assert_near(group->sums[span], group->scale * (float)sums[span], 0);
        assert_int_equal(group->centring[span], -SL_CENTRE * sums[span]);
    }
}

static void check_group(const float *x, const sl_quantized *first, const sl_quantized *second) {
    float peak = 0;
    for (int i = 0; i < SL_GROUP; i++) peak = SL_MAX(peak, fabsf(x[i]));
    for (int i = 0; i < SL_GROUP; i++) {
        double coarse = (double)first->scale * first->codes[i], step = peak / INT8_MAX;
        assert_near(coarse, x[i], 0.5001 * step);
        assert_near(coarse + (double)second->scale * second->codes[i], x[i], step / 500);
    }
    check_sums(first);
    check_sums(second);
}

static void quantizing_errs_by_half_a_step_of_its_own_group(void **state) {
    enum { GROUPS = 60, COUNT = GROUPS * SL_GROUP };
    const sl_kernels *kernels = sl_kernels_of(set_under_test(state));
    uint64_t seed = 3;
    float *x = random_floats(&seed, COUNT);
    for (size_t i = 0; i < COUNT; i++) x[i] *= magnitudes[i / SL_GROUP % SL_COUNT(magnitudes)];
    x[3 * SL_GROUP + 5] = -1e5f;
    sl_quantized groups[SL_MAX_TERMS * GROUPS];
    kernels->quantize(x, COUNT, SL_MAX_TERMS, groups);
    for (size_t i = 0; i < GROUPS; i++)
        check_group(x + i * SL_GROUP, &groups[i], &groups[GROUPS + i]);
    free(x);
}

static void quantizing_passes_on_what_is_not_finite(void **state) {
    const sl_kernels *kernels = sl_kernels_of(set_under_test(state));
    const float spoilers[] = {NAN, -NAN, INFINITY, -INFINITY};
    for (size_t i = 0; i < SL_GROUP * SL_COUNT(spoilers); i++) {
        float x[SL_GROUP] = {1e30f, -2};
        x[i % SL_GROUP] = spoilers[i / SL_GROUP];
        sl_quantized group;
        kernels->quantize(x, SL_GROUP, 1, &group);
        assert_false(isfinite(group.scale));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOR_EACH_SET(norms_match_float64),
        FOR_EACH_SET(activations_match_float64),
        FOR_EACH_SET(quantizing_errs_by_half_a_step_of_its_own_group),
        FOR_EACH_SET(quantizing_passes_on_what_is_not_finite),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
