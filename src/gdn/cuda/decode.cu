/* One token of the whole mixer, in one launch.
 *
 * Cost:     a head's state is 64 KiB, read once and written once. For one sequence the time is all
 *           latency, so everything that does not depend on the projection is loaded before
 *           waiting for it.
 * Mapping:  a block per sequence and value head, so that the gated norm stays inside it. Eight
 *           lanes share a row of the state, which stays in registers. Five warps each prepare one
 *           input first: q, k, v, the gates and the output gate.
 * Numerics: fp32 throughout, in a fixed order.
 * Hazard:   sibling value heads read the same q and k history. The ring row written here is none
 *           of the three being read. */
#include "gdn/cuda/mixer.cuh"

namespace gdn {
namespace {

constexpr int THREADS = 512, ROW_LANES = 8;
constexpr int ROWS_AT_ONCE = THREADS / ROW_LANES, ROWS_HELD = WIDTH / ROWS_AT_ONCE;
constexpr int QUADS = WIDTH / 4, QUADS_HELD = QUADS / ROW_LANES;

enum warp_role { QUERY, KEY, VALUE, GATES, OUTPUT };

struct token_inputs {
    float4 qkv[3][QUADS];
    float decay, beta;
};

/* The convolution of a warp's head of q, k or v, done as far as it can be without the new token. */
struct pending_convolution {
    int channel;
    float4 earlier, last_tap;

    __device__ void start(const call &c, int role, int head, int slot, int position) {
        int channel_head = role * c.mixer.key_heads + (role == VALUE ? head : c.key_head(head));
        channel = channel_head * WIDTH + lane_index() * 4;
        convolution conv(c.mixer, channel);
        earlier = conv.earlier(c.remembered(slot, position - 3, channel),
                               c.remembered(slot, position - 2, channel),
                               c.remembered(slot, position - 1, channel));
        last_tap = conv.tap[3];
    }

    /* Also remembers the raw values; of the heads that share q and k, the first does. */
    __device__ float4 finish(const call &c, int role, int head, int slot, int position) const {
        bool first_sibling = c.mixer.pairing == GDN_PAIRING_TILED
                                 ? head < c.mixer.key_heads
                                 : head % (c.mixer.value_heads / c.mixer.key_heads) == 0;
        wait_for_inputs();
        float4 raw = load4(c.batch.qkv + blockIdx.x * c.batch.qkv_stride + channel);
        if (role == VALUE || first_sibling) store4(c.history(slot, position) + channel, raw);
        float4 mixed = silu(multiply_add(last_tap, raw, earlier));
        return role == VALUE ? mixed : unit_length(mixed);
    }
};

__device__ void prepare_gates(const call &c, int head, token_inputs &token) {
    float dt_bias = __ldcg(c.mixer.dt_bias + head), decay_rate = __ldcg(c.mixer.decay_rate + head);
    wait_for_inputs();
    int64_t at = blockIdx.x * c.batch.ab_stride + head;
    float a = __ldcg(c.batch.a + at), b = __ldcg(c.batch.b + at);
    if (lane_index() != 0) return;
    token.decay = expf(log_decay(a, dt_bias, decay_rate));
    token.beta = sigmoid(b);
}

/* Advances one row of the state, and returns its output before scaling. */
__device__ float advance_row(float4 (&s)[QUADS_HELD], const token_inputs &token, float value) {
    const float4 *q = token.qkv[QUERY] + threadIdx.x % ROW_LANES;
    const float4 *k = token.qkv[KEY] + threadIdx.x % ROW_LANES;
    float recalled = 0, out = 0;
#pragma unroll
    for (int i = 0; i < QUADS_HELD; i++) recalled = dot(s[i], k[i * ROW_LANES], recalled);
    float update = token.beta * fmaf(-token.decay, lane_sum<ROW_LANES>(recalled), value);
#pragma unroll
    for (int i = 0; i < QUADS_HELD; i++) {
        s[i] = multiply_add(k[i * ROW_LANES], update, s[i] * token.decay);
        out = dot(s[i], q[i * ROW_LANES], out);
    }
    return lane_sum<ROW_LANES>(out);
}

__global__ void __launch_bounds__(THREADS, 2) decode_kernel(const __grid_constant__ call c) {
    __shared__ token_inputs token;
    __shared__ __align__(16) float outputs[WIDTH];
    int head = blockIdx.y, role = warp_index(), channel = head * WIDTH + lane_index() * 4;
    int slot = c.batch.slots[blockIdx.x], position = c.batch.positions[blockIdx.x];
    float *out = c.batch.out + blockIdx.x * c.batch.out_stride + channel;
    if (c.is_padding(slot)) {
        wait_for_inputs();
        if (role == OUTPUT) store4(out, float4{});
        return;
    }

    pending_convolution conv;
    if (role <= VALUE) conv.start(c, role, head, slot, position);
    int first_row = threadIdx.x / ROW_LANES;
    float4 *state = reinterpret_cast<float4 *>(c.state(slot, head)) + first_row * QUADS +
                    threadIdx.x % ROW_LANES;
    float4 s[ROWS_HELD][QUADS_HELD];
#pragma unroll
    for (int r = 0; r < ROWS_HELD; r++)
#pragma unroll
        for (int i = 0; i < QUADS_HELD; i++)
            s[r][i] =
                position ? __ldcg(state + r * ROWS_AT_ONCE * QUADS + i * ROW_LANES) : float4{};

    float4 gate{};
    if (role <= VALUE) {
        token.qkv[role][lane_index()] = conv.finish(c, role, head, slot, position);
    } else if (role == GATES) {
        prepare_gates(c, head, token);
    } else if (role == OUTPUT) {
        gate = load4(c.mixer.norm + lane_index() * 4);
        wait_for_inputs();
        gate = gate * silu(load4(c.batch.z + blockIdx.x * c.batch.z_stride + channel));
    }
    __syncthreads();
    let_next_launch_start(); /* any earlier, and its loads would delay the ones above */

#pragma unroll
    for (int r = 0; r < ROWS_HELD; r++) {
        int row = first_row + r * ROWS_AT_ONCE;
        float o = advance_row(s[r], token, reinterpret_cast<const float *>(token.qkv[VALUE])[row]);
        if (threadIdx.x % ROW_LANES == 0) outputs[row] = o * QUERY_SCALE;
#pragma unroll
        for (int i = 0; i < QUADS_HELD; i++)
            state[r * ROWS_AT_ONCE * QUADS + i * ROW_LANES] = s[r][i];
    }
    __syncthreads();
    if (role != OUTPUT) return;
    float4 o = reinterpret_cast<const float4 *>(outputs)[lane_index()];
    store4(out, gated_norm(o, gate, c.mixer.norm_epsilon));
}

} // namespace
} // namespace gdn

gdn_status gdn_cuda_decode(const gdn_mixer *mixer, const gdn_pool *pool, const gdn_batch *batch,
                           const gdn_context *context) {
    using namespace gdn;
    launch_shape shape{dim3(batch->sequences, mixer->value_heads), THREADS, 0,
                       cudaStream_t(context->stream), bool(context->flags & GDN_OVERLAP_LAUNCH)};
    return launch_status(launch(decode_kernel, shape, call{*mixer, *pool, *batch}));
}
