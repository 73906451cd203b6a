#include "backend/cpu/kernels/set.h"

const sl_kernels SL_SIMD_NAME(sl_kernels) = {
    .tile_rows = TILE_ROWS,
    .normalize = SL_SIMD_NAME(sl_normalize),
    .activate = SL_SIMD_NAME(sl_activate),
    .quantize = SL_SIMD_NAME(sl_quantize),
    .multiply_floats = SL_SIMD_NAME(sl_multiply_floats),
    .multiply_codes = SL_SIMD_NAME(sl_multiply_codes),
    .append = SL_SIMD_NAME(sl_append),
    .attend = SL_SIMD_NAME(sl_attend),
};
