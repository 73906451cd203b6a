/* The arithmetic around the delta rule. Every kernel takes it from here, which is what makes the
 * fused and the separate operations agree bit for bit. */
#pragma once

#include "gdn/cuda/launchers.cuh"
#include "gdn/cuda/rows.cuh"

namespace gdn {

constexpr int WIDTH = GDN_TUNED_WIDTH, EARLIER_TAPS = GDN_CONV_TAPS - 1;
static_assert(WIDTH == 4 * WARP, "in the tuned kernels a lane holds four channels of a head");

enum head_kind { QUERY, KEY, VALUE };

/* Where a head of q, k or v begins among the channels. */
__device__ inline int first_channel(const gdn_shape &shape, int kind, int head) {
    return kind * gdn_keys(&shape) + head * (kind == VALUE ? shape.value_width : shape.key_width);
}

/* Of the value heads that share a key head, one writes what they have in common. */
__device__ inline bool is_first_sibling(const gdn_shape &shape, int head) {
    return gdn_sibling(&shape, gdn_key_head(&shape, head), 0) == head;
}

/* m at a row of the sequence, or at one of the few before the call. */
__device__ inline float raw_channel(const gdn_call &c, const gdn_sequence &sequence, int row,
                                    int channel) {
    if (row >= sequence.first_row) return read(c.qkv, row, 0, channel);
    int position = sequence.position + row - sequence.first_row;
    return position < 0 ? 0 : gdn_history_row(&c, sequence.slot, position)[channel];
}

__device__ inline float convolved(float4 taps, float oldest, float older, float old, float newest) {
    return silu(fmaf(taps.w, newest, fmaf(taps.z, old, fmaf(taps.y, older, taps.x * oldest))));
}

__device__ inline float4 taps_of(const gdn_call &c, int channel) {
    const float *taps = c.conv + channel * GDN_CONV_TAPS;
    return {taps[0], taps[1], taps[2], taps[3]};
}

/* The same for four neighbouring channels, in two halves for the sake of the decode step. */
struct convolution {
    float4 tap[GDN_CONV_TAPS];

    __device__ void load(const gdn_call &c, int channel) {
        const float4 *weights = reinterpret_cast<const float4 *>(c.conv) + channel;
        float4 w = weights[0], x = weights[1], y = weights[2], z = weights[3];
        tap[0] = {w.x, x.x, y.x, z.x};
        tap[1] = {w.y, x.y, y.y, z.y};
        tap[2] = {w.z, x.z, y.z, z.z};
        tap[3] = {w.w, x.w, y.w, z.w};
    }

    __device__ float4 begin(const float4 *earlier) const {
        return multiply_add(tap[2], earlier[2],
                            multiply_add(tap[1], earlier[1], tap[0] * earlier[0]));
    }

    __device__ float4 finish(float4 begun, float4 newest) const {
        return silu(multiply_add(tap[3], newest, begun));
    }
};

/* A slot's history for four channels. The whole ring is loaded, so as not to wait for the position.
 */
struct history_ring {
    float4 rows[GDN_CONV_TAPS];

    __device__ void load(const gdn_call &c, int slot, int channel) {
#pragma unroll
        for (int i = 0; i < GDN_CONV_TAPS; i++)
            rows[i] = load4(gdn_history_row(&c, slot, i) + channel);
    }

    __device__ float4 at(int position) const {
        float4 even = position & 2 ? rows[2] : rows[0], odd = position & 2 ? rows[3] : rows[1];
        return position < 0 ? float4{} : position & 1 ? odd : even;
    }
};

/* m for COUNT rows from `first` on, and for the rows before them. Past the end of the sequence,
 * which has a row, its last one repeats. */
template <int COUNT>
struct raw_window {
    static constexpr int ROWS = EARLIER_TAPS + COUNT;
    float4 m[ROWS];

    __device__ raw_window(const gdn_call &c, const gdn_sequence &sequence, int first, int channel) {
        int oldest = first - EARLIER_TAPS, before = sequence.first_row - oldest;
        history_ring history;
        if (before > 0) history.load(c, sequence.slot, channel);
        fetched_quad got[ROWS];
        fetch_quads(got, c.qkv.type, [&](int i) {
            return address_of(c.qkv, max(sequence.first_row, min(oldest + i, sequence.end_row - 1)),
                              0, channel);
        });
#pragma unroll
        for (int i = 0; i < ROWS; i++) m[i] = got[i].widen(c.qkv.type);
        if (before <= 0) return;
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            if (i < before) m[i] = history.at(sequence.position - before + i);
    }

    __device__ float4 newest(int i) const {
        return m[EARLIER_TAPS + i];
    }
    __device__ float4 convolved(const convolution &conv, int i) const {
        return conv.finish(conv.begin(m + i), newest(i));
    }
};

__device__ inline float inverse_length(float squares) {
    return rsqrtf(squares + GDN_L2_EPSILON);
}

/* Across a warp. */
__device__ inline float4 unit_length(float4 x) {
    return x * inverse_length(lane_sum(dot(x, x)));
}

/* One token's g and beta: fetched by the constructor, worked out when asked for. */
class gates {
  public:
    gates() = default;

    __device__ gates(const gdn_rule &rule, int row, int head) {
        if (rule.g.data) g = fetch_single(rule.g, row, head);
        if (rule.beta.data) b = fetch_single(rule.beta, row, head);
        if (rule.decay_rate) decay_rate = rule.decay_rate[head], dt_bias = rule.dt_bias[head];
    }

    __device__ float log_decay(const gdn_rule &rule) const {
        float given = g.widen(rule.g.type), x = given + dt_bias;
        if (!rule.decay_rate) return given;
        return decay_rate * (x > GDN_SOFTPLUS_LINEAR_FROM ? x : log1pf(expf(x)));
    }

    __device__ float decay(const gdn_rule &rule) const { return expf(log_decay(rule)); }

    __device__ float beta(const gdn_rule &rule) const {
        if (!rule.beta.data) return 1;
        float given = b.widen(rule.beta.type);
        return (rule.flags & GDN_BETA_IS_LOGIT ? sigmoid(given) : given) *
               (rule.flags & GDN_DOUBLE_BETA ? 2 : 1);
    }

  private:
    fetched_single g{}, b{};
    float decay_rate = 0, dt_bias = 0;
};

__device__ inline float inverse_rms(float squares, int width, float epsilon) {
    return rsqrtf(__fadd_rn(squares / width, epsilon));
}

/* Across a warp. `gate` is norm * silu(z). */
__device__ inline float4 normalized_output(float4 o, float4 gate, float epsilon) {
    return o * inverse_rms(lane_sum(dot(o, o)), WIDTH, epsilon) * gate;
}

__device__ inline const float *initial_state(const gdn_call &c, const gdn_sequence &sequence,
                                             int head) {
    return sequence.fresh ? nullptr : c.pool.initial + gdn_state_offset(&c, sequence.slot, head);
}

/* NULL when the state is not wanted. */
__device__ inline float *final_state(const gdn_call &c, int slot, int head) {
    return c.pool.final && !c.batch.log ? c.pool.final + gdn_state_offset(&c, slot, head) : nullptr;
}

} // namespace gdn
