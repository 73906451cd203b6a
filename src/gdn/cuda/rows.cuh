/* Reading and writing gdn_rows of any type. */
#pragma once

#include "base/cuda/warp.cuh"
#include "gdn.h"

#include <cuda_bf16.h>

namespace gdn {

using namespace gpu;

__device__ inline int64_t index_of(const gdn_rows &rows, int row, int head, int i) {
    return row * rows.row_stride + head * rows.head_stride + i;
}

__device__ inline char *address_of(const gdn_rows &rows, int row, int head, int i) {
    return static_cast<char *>(rows.data) +
           index_of(rows, row, head, i) * (rows.type == GDN_F32 ? 4 : 2);
}

__device__ inline float2 widen_pair(gdn_type type, uint32_t pair) {
    if (type == GDN_F16) return unpack_halves(pair);
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
}

__device__ inline uint32_t narrow_pair(gdn_type type, float low, float high) {
    __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return type == GDN_F16 ? pack_halves(low, high) : *reinterpret_cast<uint32_t *>(&pair);
}

/* Up to four elements as memory has them. Widening waits for the load, so it is a step of its own:
 * a kernel fetches all that it needs first. */
struct fetched {
    uint4 bits;

    __device__ float4 quad(gdn_type type) const {
        float2 low = widen_pair(type, bits.x), high = widen_pair(type, bits.y);
        if (type != GDN_F32) return {low.x, low.y, high.x, high.y};
        return {__uint_as_float(bits.x), __uint_as_float(bits.y), __uint_as_float(bits.z),
                __uint_as_float(bits.w)};
    }

    __device__ float single(gdn_type type) const { return quad(type).x; }
};

__device__ inline fetched fetch_quad(const gdn_rows &rows, int row, int head, int i) {
    const char *at = address_of(rows, row, head, i);
    fetched got{};
    if (rows.type == GDN_F32)
        got.bits = __ldcg(reinterpret_cast<const uint4 *>(at));
    else
        *reinterpret_cast<uint2 *>(&got.bits) = __ldcg(reinterpret_cast<const uint2 *>(at));
    return got;
}

__device__ inline fetched fetch_single(const gdn_rows &rows, int row, int head, int i = 0) {
    const char *at = address_of(rows, row, head, i);
    fetched got{};
    got.bits.x = rows.type == GDN_F32 ? __ldcg(reinterpret_cast<const uint32_t *>(at))
                                      : __ldcg(reinterpret_cast<const uint16_t *>(at));
    return got;
}

__device__ inline float read(const gdn_rows &rows, int row, int head, int i) {
    return fetch_single(rows, row, head, i).single(rows.type);
}

__device__ inline void write(const gdn_rows &rows, int row, int head, int i, float x) {
    char *at = address_of(rows, row, head, i);
    if (rows.type == GDN_F32)
        *reinterpret_cast<float *>(at) = x;
    else
        *reinterpret_cast<uint16_t *>(at) = uint16_t(narrow_pair(rows.type, x, 0));
}

__device__ inline void write_pair(gdn_type type, void *at, float2 x) {
    if (type == GDN_F32)
        *static_cast<float2 *>(at) = x;
    else
        *static_cast<uint32_t *>(at) = narrow_pair(type, x.x, x.y);
}

__device__ inline void write(const gdn_rows &rows, int row, int head, int i, float2 x) {
    write_pair(rows.type, address_of(rows, row, head, i), x);
}

__device__ inline void write(const gdn_rows &rows, int row, int head, int i, float4 x) {
    char *at = address_of(rows, row, head, i);
    if (rows.type == GDN_F32)
        *reinterpret_cast<float4 *>(at) = x;
    else
        *reinterpret_cast<uint2 *>(at) = {narrow_pair(rows.type, x.x, x.y),
                                          narrow_pair(rows.type, x.z, x.w)};
}

} // namespace gdn
