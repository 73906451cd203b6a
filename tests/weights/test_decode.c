/* The number formats: halves against their definition, and blocks against the gguf package. */
#include "base/half.h"
#include "support/check.h"
#include "weights/tensor.h"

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

/* FNV-1a over the values' bytes, with each NaN as 0. */
static uint64_t digest(const float *values) {
    uint64_t hash = 0xCBF29CE484222325u;
    for (int i = 0; i < VALUES; i++) {
        uint32_t bits = isnan(values[i]) ? 0 : sl_float_bits(values[i]);
        for (int shift = 0; shift < 32; shift += 8)
            hash = (hash ^ (bits >> shift & 255)) * 0x100000001B3u;
    }
    return hash;
}

/* The digests are of what gguf.quants.dequantize (gguf 0.19.0) makes of the same random bytes. */
static void decodes_as_the_gguf_package_does(void **state) {
    (void)state;
    static const uint64_t digests[SL_TYPE_COUNT] = {
        [SL_F32] = 0xC956A13F494F97A3u,  [SL_F16] = 0xCE5C5B5ECB9FCBB6u,
        [SL_BF16] = 0x7731E5885DBA649Cu, [SL_Q8_0] = 0x7EBC6DBD9E6FF0BEu,
        [SL_Q4_K] = 0x31E37DF253413965u, [SL_Q5_K] = 0x7C3100AA9BB0675Bu,
        [SL_Q6_K] = 0xDBB9C16825D6B47Du,
    };
    static float values[VALUES];
    for (sl_type type = 0; type < SL_TYPE_COUNT; type++) {
        size_t size = sl_row_bytes(type, VALUES);
        uint8_t *block = malloc(size + 1), *misaligned = block + 1;
        uint64_t seed = 1;
        for (size_t i = 0; i < size; i++) misaligned[i] = (uint8_t)random_bits(&seed);
        sl_decode_values(type, misaligned, VALUES, values);
        free(block);
        assert_int_equal(digest(values), digests[type]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(widens_every_f16_exactly),
        cmocka_unit_test(narrows_to_the_nearest_f16_with_ties_to_even),
        cmocka_unit_test(decodes_as_the_gguf_package_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
