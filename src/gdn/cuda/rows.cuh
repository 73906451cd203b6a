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

/* Elements as memory has them. Widening waits for the load, so it is a step of its own: a kernel
 * fetches all that it needs first. No register is the target of two loads, even on different
 * branches, or the second would wait for the first. */
struct fetched_quad {
    uint2 low, high; /* 16-bit types fill only `low` */

    __device__ float4 widen(gdn_type type) const {
        float2 first = widen_pair(type, low.x), second = widen_pair(type, low.y);
        if (type != GDN_F32) return {first.x, first.y, second.x, second.y};
        return {__uint_as_float(low.x), __uint_as_float(low.y), __uint_as_float(high.x),
                __uint_as_float(high.y)};
    }
};

struct fetched_single {
    uint16_t low, high;

    __device__ float widen(gdn_type type) const {
        return type == GDN_F32 ? __uint_as_float(uint32_t(high) << 16 | low)
                               : widen_pair(type, low).x;
    }
};

__device__ inline fetched_quad fetch_quad(const gdn_rows &rows, int row, int head, int i) {
    const uint2 *at = reinterpret_cast<const uint2 *>(address_of(rows, row, head, i));
    return {__ldcg(at), rows.type == GDN_F32 ? __ldcg(at + 1) : uint2{}};
}

/* The same for many, in whole loads: got[n] is the quad at address(n). */
template <int COUNT, typename Address>
__device__ void fetch_quads(fetched_quad (&got)[COUNT], gdn_type type, Address address) {
    if (type == GDN_F32) {
#pragma unroll
        for (int n = 0; n < COUNT; n++) {
            uint4 bits = __ldcg(reinterpret_cast<const uint4 *>(address(n)));
            got[n] = {{bits.x, bits.y}, {bits.z, bits.w}};
        }
    } else {
#pragma unroll
        for (int n = 0; n < COUNT; n++)
            got[n] = {__ldcg(reinterpret_cast<const uint2 *>(address(n))), {}};
    }
}

__device__ inline fetched_single fetch_single(const gdn_rows &rows, int row, int head, int i = 0) {
    const uint16_t *at = reinterpret_cast<const uint16_t *>(address_of(rows, row, head, i));
    return {__ldcg(at), rows.type == GDN_F32 ? __ldcg(at + 1) : uint16_t(0)};
}

__device__ inline float read(const gdn_rows &rows, int row, int head, int i) {
    return fetch_single(rows, row, head, i).widen(rows.type);
}

__device__ inline void write(const gdn_rows &rows, int row, int head, int i, float x) {
    char *at = address_of(rows, row, head, i);
    if (rows.type == GDN_F32)
        *reinterpret_cast<float *>(at) = x;
    else
        *reinterpret_cast<uint16_t *>(at) = uint16_t(narrow_pair(rows.type, x, 0));
}

__device__ inline void write(const gdn_rows &rows, int row, int head, int i, float2 x) {
    char *at = address_of(rows, row, head, i);
    if (rows.type == GDN_F32)
        *reinterpret_cast<float2 *>(at) = x;
    else
        *reinterpret_cast<uint32_t *>(at) = narrow_pair(rows.type, x.x, x.y);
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
