/* Reductions across a warp, and small arithmetic that many kernels share. */
#pragma once

#include <cstdint>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

namespace gpu {

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = ~0u;

__device__ inline int lane_index() {
    return threadIdx.x % WARP;
}

__device__ inline int warp_index() {
    return threadIdx.x / WARP;
}

/* For a value that all lanes have: lets the compiler keep what follows from it in uniform
 * registers. */
__device__ inline int uniform(int value) {
    return __shfl_sync(ALL_LANES, value, 0);
}

__device__ inline int uniform_warp_index() {
    return uniform(warp_index());
}

/* Over each aligned group of LANES lanes, or over every STRIDE-th lane of it. All that take part in
 * a sum get the same bits. */
template <int LANES = WARP, int STRIDE = 1, typename T>
__device__ inline T lane_sum(T value) {
#pragma unroll
    for (int step = LANES / 2; step >= STRIDE; step /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

template <int LANES = WARP, typename T>
__device__ inline T lane_max(T value) {
#pragma unroll
    for (int step = LANES / 2; step; step /= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

/* Gives each lane the result of one warp of the block, or zero. */
template <typename T>
__device__ inline T gather_warps(T result) {
    __shared__ T results[WARP];
    __syncthreads();
    if (lane_index() == 0) results[warp_index()] = result;
    __syncthreads();
    return lane_index() < blockDim.x / WARP ? results[lane_index()] : 0;
}

constexpr uint32_t SIGN_BIT = 0x80000000;

/* An integer that orders like the float, and back. */
__device__ inline uint32_t rank_of(float x) {
    uint32_t bits = __float_as_uint(x + 0.f); /* -0 becomes 0 */
    return bits & SIGN_BIT ? ~bits : bits | SIGN_BIT;
}

__device__ inline float value_of_rank(uint32_t rank) {
    return __uint_as_float(rank & SIGN_BIT ? rank ^ SIGN_BIT : ~rank);
}

/* |x| as an integer that orders like the float, with NaN above all: a maximum keeps the NaN. */
__device__ inline uint32_t magnitude_bits(float x) {
    return __float_as_uint(x) & 0x7fffffff;
}

/* The power of two that brings `largest` into [2^exponent, 2^(exponent + 1)), as far as it and its
 * inverse stay ordinary floats. Scaling by it is exact. */
__device__ inline float scale_to_exponent(float largest, int exponent) {
    constexpr int BIAS = 127, LIMIT = 100;
    int shift = exponent - (int(magnitude_bits(largest) >> 23) - BIAS);
    return __uint_as_float(uint32_t(BIAS + max(-LIMIT, min(shift, LIMIT))) << 23);
}

__device__ inline float inverse_power_of_two(float scale) {
    return __uint_as_float(0x7f000000 - __float_as_uint(scale));
}

/* One instruction: results too small to be ordinary floats become zero. */
__device__ inline float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ inline float sigmoid(float x) {
    return __fdividef(1, 1 + __expf(-x));
}

__device__ inline float silu(float x) {
    return x * sigmoid(x);
}

__device__ inline float4 sigmoid(float4 x) {
    return {sigmoid(x.x), sigmoid(x.y), sigmoid(x.z), sigmoid(x.w)};
}

__device__ inline float4 silu(float4 x) {
    return {silu(x.x), silu(x.y), silu(x.z), silu(x.w)};
}

__device__ inline float4 operator*(float4 a, float4 b) {
    return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}

__device__ inline float4 operator*(float4 a, float b) {
    return {a.x * b, a.y * b, a.z * b, a.w * b};
}

/* a * b + c */
__device__ inline float4 multiply_add(float4 a, float4 b, float4 c) {
    return {fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y), fmaf(a.z, b.z, c.z), fmaf(a.w, b.w, c.w)};
}

__device__ inline float4 multiply_add(float4 a, float b, float4 c) {
    return multiply_add(a, float4{b, b, b, b}, c);
}

__device__ inline float dot(float4 a, float4 b, float sum = 0) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

__device__ inline uint32_t largest_magnitude(float4 x) {
    return max(max(magnitude_bits(x.x), magnitude_bits(x.y)),
               max(magnitude_bits(x.z), magnitude_bits(x.w)));
}

__device__ inline uint32_t pack_halves(float low, float high) {
    __half2 pair = __floats2half2_rn(low, high);
    return *reinterpret_cast<uint32_t *>(&pair);
}

__device__ inline uint2 pack_halves(float4 x) {
    return {pack_halves(x.x, x.y), pack_halves(x.z, x.w)};
}

__device__ inline float2 unpack_halves(uint32_t pair) {
    return __half22float2(*reinterpret_cast<__half2 *>(&pair));
}

/* Four floats from L2, which is where the launch ahead left them. */
__device__ inline float4 load4(const float *at) {
    return __ldcg(reinterpret_cast<const float4 *>(at));
}

__device__ inline void prefetch_to_l2(const void *at) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

/* To global memory. The compiler would put a branch around each of a long row of these. */
__device__ inline void store_if(bool wanted, uint32_t *at, uint32_t bits) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"(int(wanted)),
        "l"(at), "r"(bits));
}

__device__ inline void store_if(bool wanted, float *at, float value) {
    store_if(wanted, reinterpret_cast<uint32_t *>(at), __float_as_uint(value));
}

__device__ inline void store4(float *at, float4 value) {
    *reinterpret_cast<float4 *>(at) = value;
}

} // namespace gpu
