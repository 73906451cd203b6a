/* One token of the delta rule or of the whole mixer, in one launch.
 *
 * Cost:     a head's state is 64 KiB, read once and written once. For one sequence the time is all
 *           latency, so everything that does not depend on the token is loaded before waiting for
 *           the launch ahead.
 * Mapping:  see state_rows.cuh. Four warps of a block each prepare one input first.
 * Numerics: fp32 throughout, in a fixed order.
 * Hazard:   sibling value heads read the same q and k history. The ring row written here is none
 *           of the three being read. */
#include "gdn/cuda/state_rows.cuh"

namespace gdn {
namespace {

/* A warp's head of q, k or v, made ready as far as it can be without the token. */
template <bool MIXER>
class pending_head {
  public:
    __device__ void start(const gdn_call &c, const gdn_sequence &sequence, int kind) {
        head = kind == VALUE ? blockIdx.y : gdn_key_head(&c.shape, blockIdx.y);
        if (!MIXER) return;
        channel = first_channel(c.shape, kind, head) + lane_index() * 4;
        conv.load(c, channel);
        float4 earlier[EARLIER_TAPS];
#pragma unroll
        for (int i = 0; i < EARLIER_TAPS; i++)
            earlier[i] =
                remembered(c, sequence.slot, sequence.position - EARLIER_TAPS + i, channel);
        begun = conv.begin(earlier);
        remembers = blockIdx.z == 0 && (kind == VALUE || is_first_sibling(c.shape, blockIdx.y));
    }

    __device__ float4 finish(const gdn_call &c, const gdn_sequence &sequence, int kind) const {
        float4 x;
        wait_for_inputs();
        if (MIXER) {
            float4 raw = fetch_quad(c.qkv, blockIdx.x, 0, channel).quad(c.qkv.type);
            if (remembers)
                store4(gdn_history_row(&c, sequence.slot, sequence.position) + channel, raw);
            x = conv.finish(begun, raw);
        } else {
            const gdn_rows &rows = kind == QUERY ? c.rule.q : kind == KEY ? c.rule.k : c.rule.v;
            x = fetch_quad(rows, blockIdx.x, head, lane_index() * 4).quad(rows.type);
        }
        return kind != VALUE && c.rule.flags & GDN_NORMALIZE_QK ? unit_length(x) : x;
    }

  private:
    int head, channel;
    bool remembers;
    convolution conv;
    float4 begun;
};

/* Returns the lane's share of norm * silu(z). */
template <bool MIXER>
__device__ float4 prepare_gates(const gdn_call &c, token_inputs &token) {
    float4 norm = MIXER ? load4(c.norm + lane_index() * 4) : float4{};
    if (c.rule.decay_rate)
        prefetch_to_l2((lane_index() ? c.rule.decay_rate : c.rule.dt_bias) + blockIdx.y);
    wait_for_inputs();
    fetched z = MIXER ? fetch_quad(c.z, blockIdx.x, blockIdx.y, lane_index() * 4) : fetched{};
    gates given(c.rule, blockIdx.x, blockIdx.y);
    float decay = given.decay(c.rule), beta = given.beta(c.rule);
    if (lane_index() == 0) token.decay = decay, token.beta = beta;
    return norm * silu(z.quad(c.z.type));
}

template <bool MIXER, int SLICES>
__global__ void __launch_bounds__(SLICE_THREADS<SLICES>, SLICES == 1 ? 2 : 4)
    decode_kernel(const __grid_constant__ gdn_call c) {
    __shared__ token_inputs token;
    __shared__ __align__(16) float outputs[WIDTH];
    int row = blockIdx.x, head = blockIdx.y, role = warp_index();
    gdn_sequence sequence = gdn_sequence_at(&c, row);
    if (sequence.padding) {
        wait_for_inputs();
        if (state_rows::is_leader())
            write(c.rule.out, row, head, state_rows::first_value(), float2{});
        return;
    }
    if (MIXER) team<SLICES>::announce();

    /* A whole head has too few registers to hold the state beside the convolution's loads. */
    state_rows state;
    pending_head<MIXER> pending;
    if (SLICES > 1) state.load(initial_state(c, sequence, head), c.pool.layout);
    if (role <= VALUE) pending.start(c, sequence, role);
    if (SLICES == 1) state.load(initial_state(c, sequence, head), c.pool.layout);
    float4 gate{};
    if (role <= VALUE) token.qkv[role][lane_index()] = pending.finish(c, sequence, role);
    if (role == GATES) gate = prepare_gates<MIXER>(c, token);
    __syncthreads();
    let_next_launch_start(); /* any earlier, and its loads would delay the ones above */

    float2 out = state.advance(token, c.rule.scale).out;
    if (MIXER) {
        if (SLICES > 1) team<SLICES>::wait();
        if (state_rows::is_leader())
            team<SLICES>::send(0, outputs + state_rows::first_value(), out);
        team<SLICES>::arrive();
    } else if (state_rows::is_leader()) {
        write(c.rule.out, row, head, state_rows::first_value(), out);
    }
    state.store(final_state(c, sequence.slot, head), c.pool.layout);
    if (!MIXER) return;
    team<SLICES>::wait();
    if (role != GATES || blockIdx.z != 0) return;
    float4 o = reinterpret_cast<const float4 *>(outputs)[lane_index()];
    write(c.rule.out, row, head, lane_index() * 4, normalized_output(o, gate, c.norm_epsilon));
}

} // namespace

cudaError_t decode(const gdn_call &c, bool overlap, cudaStream_t stream) {
    return launch_heads(c.conv ? decode_kernel<true, MOST_SLICES>
                               : decode_kernel<false, MOST_SLICES>,
                        c.conv ? decode_kernel<true, 1> : decode_kernel<false, 1>, c,
                        c.batch.sequences, overlap, stream);
}

} // namespace gdn
