/* One token of the delta rule or of the whole mixer, in one launch.
 *
 * Cost:     a head's state is 64 KiB, read once and written once. For one sequence the time is all
 *           latency, so everything that does not depend on the token is loaded before waiting for
 *           the launch ahead.
 * Mapping:  see state_rows.cuh. Each of a block's four warps first prepares one input. A block that
 *           has a whole head takes its slices in turn, loading each a turn ahead.
 * Numerics: fp32 throughout, in a fixed order.
 * Hazard:   sibling value heads read the same q and k history. The ring row written here is none
 *           of the three that are used. */
#include "gdn/cuda/state_rows.cuh"

namespace gdn {
namespace {

constexpr int THREADS = ROLES * WARP, ROWS = WIDTH / MOST_SLICES * ROW_LANES / THREADS;

/* Neighbouring blocks take neighbouring heads, whose states lie together in memory. A grid's y is
 * limited, so a larger batch takes several launches. */
constexpr int MOST_ROWS = 65535;

__device__ int position_of(const gdn_call &c, int row) {
    return __ldcg(c.batch.positions + row);
}

/* One round trip to memory is most of the time, so what cannot be read before the wait is at least
 * brought into L2 by then, where the launch ahead would leave it anyway. */
template <bool MIXER>
__device__ float4 prepare_head(const gdn_call &c, int row, int slot, int kind) {
    int head = kind == VALUE ? blockIdx.x : gdn_key_head(&c.shape, blockIdx.x);
    float4 x;
    if (MIXER) {
        int channel = first_channel(c.shape, kind, head) + lane_index() * 4;
        prefetch_to_l2(address_of(c.qkv, row, 0, channel));
        convolution conv;
        history_ring history;
        conv.load(c, channel);
        history.load(c, slot, channel);
        int position = position_of(c, row);
        float4 earlier[] = {history.at(position - 3), history.at(position - 2),
                            history.at(position - 1)};
        float4 begun = conv.begin(earlier);
        bool remembers =
            blockIdx.z == 0 && (kind == VALUE || is_first_sibling(c.shape, blockIdx.x));
        wait_for_inputs();
        float4 raw = fetch_quad(c.qkv, row, 0, channel).widen(c.qkv.type);
        if (remembers) store4(gdn_history_row(&c, slot, position) + channel, raw);
        x = conv.finish(begun, raw);
    } else {
        const gdn_rows &rows = kind == QUERY ? c.rule.q : kind == KEY ? c.rule.k : c.rule.v;
        wait_for_inputs();
        x = fetch_quad(rows, row, head, lane_index() * 4).widen(rows.type);
    }
    return kind != VALUE && c.rule.flags & GDN_NORMALIZE_QK ? unit_length(x) : x;
}

/* Returns the lane's share of norm * silu(z). */
template <bool MIXER>
__device__ float4 prepare_gates(const gdn_call &c, int row, token_inputs &token, bool &fresh) {
    int position = c.batch.positions ? position_of(c, row) : 1;
    float4 norm = MIXER ? load4(c.norm + lane_index() * 4) : float4{};
    if (MIXER) {
        prefetch_to_l2(address_of(c.z, row, blockIdx.x, lane_index() * 4));
        prefetch_to_l2(address_of(lane_index() ? c.rule.g : c.rule.beta, row, blockIdx.x, 0));
    }
    if (c.rule.decay_rate)
        prefetch_to_l2((lane_index() ? c.rule.decay_rate : c.rule.dt_bias) + blockIdx.x);
    wait_for_inputs();
    fetched_quad z = MIXER ? fetch_quad(c.z, row, blockIdx.x, lane_index() * 4) : fetched_quad{};
    gates given(c.rule, row, blockIdx.x);
    float decay = given.decay(c.rule), beta = given.beta(c.rule);
    if (lane_index() == 0) token.decay = decay, token.beta = beta, fresh = position == 0;
    return norm * silu(z.widen(c.z.type));
}

template <bool MIXER, int SLICES>
__global__ void __launch_bounds__(THREADS, 4)
    decode_kernel(const __grid_constant__ gdn_call c, int first_row) {
    constexpr int TURNS = MOST_SLICES / SLICES;
    __shared__ token_inputs token;
    __shared__ __align__(16) float outputs[WIDTH];
    __shared__ mailbox<SLICES> mail;
    __shared__ bool fresh;
    int row = first_row + blockIdx.y, head = blockIdx.x, role = uniform_warp_index();
    int slot = c.batch.slots ? c.batch.slots[row] : row;
    if (slot < 0 || slot >= c.pool.slots) {
        wait_for_inputs();
        write(c.rule.out, row, head, threadIdx.x, 0.f);
        return;
    }
    state_rows<ROWS> state(blockIdx.z), next(1);
    state.fetch_initial(c, slot, head);
    if (TURNS > 1) next.fetch_initial(c, slot, head);
    if (MIXER) mail.open(0);
    float4 gate{};
    if (role == GATES)
        gate = prepare_gates<MIXER>(c, row, token, fresh);
    else
        token.qkv[role][lane_index()] = prepare_head<MIXER>(c, row, slot, role);
    __syncthreads();
    let_next_launch_start(); /* any earlier, and its loads would delay the ones above */
    if (MIXER) mail.expect(blockIdx.z == 0 ? WIDTH : 0);

#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        state.settle(c.pool.layout, fresh);
        auto step = state.advance(token, c.rule.scale);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            if (state.is_leader() && MIXER)
                mail.send(0, outputs + state.first_value + r, step.out[r]);
            if (state.is_leader() && !MIXER)
                write(c.rule.out, row, head, state.first_value + r, step.out[r]);
        }
        state.store(final_state(c, slot, head), c.pool.layout);
        state = next;
        next = state_rows<ROWS>(turn + 2);
        if (turn + 2 < TURNS) next.fetch_initial(c, slot, head);
    }
    if (!MIXER) return;
    mail.receive(0);
    if (role == GATES && blockIdx.z == 0) {
        float4 o = reinterpret_cast<const float4 *>(outputs)[lane_index()];
        write(c.rule.out, row, head, lane_index() * 4, normalized_output(o, gate, c.norm_epsilon));
    }
    mail.close();
}

} // namespace

cudaError_t decode(const gdn_call &c, bool overlap, cudaStream_t stream) {
    auto sliced = c.conv ? decode_kernel<true, MOST_SLICES> : decode_kernel<false, MOST_SLICES>;
    auto whole = c.conv ? decode_kernel<true, 1> : decode_kernel<false, 1>;
    bool slice = should_slice(sliced, c, c.batch.sequences);
    int slices = slice ? MOST_SLICES : 1;
    cudaError_t error = cudaSuccess;
    for (int first = 0; first < c.batch.rows && !error; first += MOST_ROWS) {
        dim3 blocks(c.shape.value_heads, min(MOST_ROWS, c.batch.rows - first), slices);
        error = launch(slice ? sliced : whole,
                       {blocks, THREADS, 0, stream, overlap && first == 0, c.conv ? slices : 1}, c,
                       first);
    }
    return error;
}

} // namespace gdn
