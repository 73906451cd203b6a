/* The parts of the mixer around the delta rule, shared by decode and prefill. A warp handles one
 * head of one token, four neighbouring channels to a lane. */
#pragma once

#include "base/cuda/launch.cuh"
#include "base/cuda/warp.cuh"
#include "gdn/devices.h"

namespace gdn {

using namespace gpu;

constexpr int WIDTH = GDN_CUDA_WIDTH;
constexpr float QUERY_SCALE = 0.08838834764831845f; /* 1 / sqrt(WIDTH) */
static_assert(WIDTH == 4 * WARP, "a lane holds four channels of a head");

/* A call's arguments, as its kernels receive them. */
struct call {
    gdn_mixer mixer;
    gdn_pool pool;
    gdn_batch batch;

    /* q, k and v together: the channels, in units of heads. */
    __host__ __device__ int channel_heads() const {
        return 2 * mixer.key_heads + mixer.value_heads;
    }

    __device__ int key_head(int head) const {
        return mixer.pairing == GDN_PAIRING_TILED ? head % mixer.key_heads
                                                  : head / (mixer.value_heads / mixer.key_heads);
    }

    __device__ bool is_padding(int slot) const { return slot < 0 || slot >= pool.slots; }

    __device__ float *state(int slot, int head) const {
        return pool.state + (int64_t(slot) * mixer.value_heads + head) * (WIDTH * WIDTH);
    }

    __device__ float *history(int slot, int position) const {
        int64_t row = int64_t(slot) * pool.history_rows + (position & (pool.history_rows - 1));
        return pool.history + row * channel_heads() * WIDTH;
    }

    __device__ float4 remembered(int slot, int position, int channel) const {
        return position < 0 ? float4{} : load4(history(slot, position) + channel);
    }
};

/* The convolution of four channels: tap[j] holds each one's j-th weight. */
struct convolution {
    float4 tap[GDN_CONV_TAPS];

    __device__ convolution(const gdn_mixer &mixer, int channel) {
        const float4 *weights = reinterpret_cast<const float4 *>(mixer.conv) + channel;
        float4 a = weights[0], b = weights[1], c = weights[2], d = weights[3];
        tap[0] = {a.x, b.x, c.x, d.x};
        tap[1] = {a.y, b.y, c.y, d.y};
        tap[2] = {a.z, b.z, c.z, d.z};
        tap[3] = {a.w, b.w, c.w, d.w};
    }

    /* The share of the three tokens before the current one, oldest first. */
    __device__ float4 earlier(float4 a, float4 b, float4 c) const {
        return multiply_add(tap[2], c, multiply_add(tap[1], b, tap[0] * a));
    }
};

__device__ inline float4 unit_length(float4 x) {
    return x * rsqrtf(lane_sum(dot(x, x)) + GDN_L2_EPSILON);
}

__device__ inline float log_decay(float a, float dt_bias, float decay_rate) {
    float x = a + dt_bias;
    return decay_rate * (x > GDN_SOFTPLUS_LINEAR_FROM ? x : log1pf(expf(x)));
}

/* `gate` is norm * silu(z). */
__device__ inline float4 gated_norm(float4 o, float4 gate, float epsilon) {
    return o * rsqrtf(lane_sum(dot(o, o)) / WIDTH + epsilon) * gate;
}

inline gdn_status launch_status(cudaError_t error) {
    return error ? gdn_fail(GDN_ERR_DEVICE, "%s", cudaGetErrorString(error)) : GDN_OK;
}

} // namespace gdn
