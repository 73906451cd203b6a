/* The number formats: halves against their definition. blackbox/test_types.py checks blocks. */
#include "base/half.h"
#include "support/tensors.h"

#include <stdlib.h>

enum { SIGN = 0x8000, F16_INFINITY = 0x7C00, VALUES = 65536 };

static void widens_every_f16_exactly(void **state) {
    (void)state;
    for (int half = 0; half < F16_INFINITY; half++) {
        int exponent = half >> 10, fraction = half & 1023;
        float value = exponent ? ldexpf((float)(1024 + fraction), exponent - 25)
                               : ldexpf((float)fraction, -24);
        assert_int_equal(sl_float_bits(sl_f16_to_f32((uint16_t)half)), sl_float_bits(value));
        assert_int_equal(sl_float_bits(sl_f16_to_f32((uint16_t)(half | SIGN))),
                         sl_float_bits(-value));
    }
    assert_true(sl_f16_to_f32(F16_INFINITY | SIGN) == -INFINITY);
    assert_true(isnan(sl_f16_to_f32(F16_INFINITY + 1)));
}

static void narrows_to_the_nearest_f16_with_ties_to_even(void **state) {
    (void)state;
    for (int half = 0; half < F16_INFINITY; half++) {
        float low = sl_f16_to_f32((uint16_t)half);
        float high = half + 1 < F16_INFINITY ? sl_f16_to_f32((uint16_t)(half + 1)) : 65536.0f;
        float middle = (low + high) / 2;
        assert_int_equal(sl_f32_to_f16(low), half);
        assert_int_equal(sl_f32_to_f16(-low), half | SIGN);
        assert_int_equal(sl_f32_to_f16(nextafterf(middle, low)), half);
        assert_int_equal(sl_f32_to_f16(middle), half + half % 2);
        assert_int_equal(sl_f32_to_f16(nextafterf(middle, high)), half + 1);
    }
    assert_int_equal(sl_f32_to_f16(1e30f), F16_INFINITY);
    assert_int_equal(sl_f32_to_f16(1e-40f), 0);
    assert_true(isnan(sl_f16_to_f32(sl_f32_to_f16(NAN))));
}

/* The tests of products rely on this: a mean would drown their errors. */
static void random_tensors_have_mean_0_and_keep_the_size_of_their_inputs(void **state) {
    (void)state;
    static float values[VALUES];
    uint64_t seed = 1;
    for (sl_type type = 0; type < SL_TYPE_COUNT; type++) {
        sl_tensor row = random_tensor(&seed, type, 1, VALUES);
        sl_decode_values(type, row.data, VALUES, values);
        free((void *)row.data);
        double sum = 0, squares = 0;
        for (int i = 0; i < VALUES; i++) {
            sum += values[i];
            squares += (double)values[i] * values[i];
        }
        assert_at_most(fabs(sum) / sqrt(VALUES), 0.05);
        assert_at_most(fabs(sqrt(squares) - 1), 0.2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(widens_every_f16_exactly),
        cmocka_unit_test(narrows_to_the_nearest_f16_with_ties_to_even),
        cmocka_unit_test(random_tensors_have_mean_0_and_keep_the_size_of_their_inputs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
