/* Hopper's tensor copies, which bring boxes of fp16 rows into a half_tile's panel. */
#pragma once

#include "base/cuda/barrier.cuh"

#include <cuda.h>

namespace gpu {

constexpr int BOX_COLUMNS = 64;

/* The driver is opened at run time, so its functions cannot be linked. */
inline void *find_in_driver(const char *name) {
    void *function = nullptr;
#if CUDART_VERSION >= 12050
    (void)cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
#else
    (void)cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#endif
    return function;
}

/* Describes packed rows of halves. What a box takes from past their end is zero. */
inline cudaError_t map_rows(CUtensorMap *map, const void *halves, int rows, int columns,
                            int box_rows) {
    static auto encode = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(
        find_in_driver("cuTensorMapEncodeTiled"));
    if (!encode) return cudaErrorInsufficientDriver;
    const cuuint64_t sizes[] = {cuuint64_t(columns), cuuint64_t(rows)};
    const cuuint64_t row_bytes = columns * sizeof(__half);
    const cuuint32_t box[] = {BOX_COLUMNS, cuuint32_t(box_rows)}, steps[] = {1, 1};
    return encode(map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, const_cast<void *>(halves), sizes,
                  &row_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                  CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
               ? cudaErrorInvalidValue
               : cudaSuccess;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/* One read of L2 serves the first BLOCKS blocks of the cluster, each at its own `to` and `done`. */
template <int BLOCKS>
__device__ void copy_box_to_all(void *to, const CUtensorMap &map, int row, int column,
                                barrier &done) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)),
                 "l"(&map), "r"(column), "r"(row), "r"(done.address()),
                 "h"(uint16_t((1 << BLOCKS) - 1))
                 : "memory");
}
#endif

} // namespace gpu
