/* The scan (see scan.cuh) for any card from sm_80. A chunk has two phases, reading the state and
 * writing it, and the operands of each are loaded during the other. */
#include "gdn/cuda/scan.cuh"

namespace gdn {
namespace {

struct scan_memory {
    chunk_keys keys;
    key_rows w;
    square m_transposed;
    token_factors tokens[2];
};

static_assert(sizeof(scan_memory) <= PORTABLE_SHARED_BYTES, "it runs on every card");

template <typename T>
__device__ void request(T &to, const T &from) {
    constexpr int CELLS = sizeof(T) / sizeof(uint4);
#pragma unroll
    for (int first = 0; first < CELLS; first += SCAN_THREADS)
        if (int i = first + threadIdx.x; CELLS % SCAN_THREADS == 0 || i < CELLS)
            copy_async(reinterpret_cast<uint4 *>(&to) + i,
                       reinterpret_cast<const uint4 *>(&from) + i);
}

__device__ void request_reads(const scan_task &task, int number, scan_memory &shared) {
    request(shared.keys, task.keys(number));
    request(shared.tokens[number % 2], task.factors(number).tokens);
}

/* Waits for the coming phase's operands, and for every warp to have left the last phase. */
__device__ void change_phase() {
    close_copy_group();
    wait_for_copies<0>();
    __syncthreads();
}

/* recalled += S K^T, and o += S Q^T */
__device__ void read_state(const key_sums &s, chunk_keys &keys, token_sums &recalled,
                           token_sums &o) {
#pragma unroll
    for (int d = 0; d < HEAD_BLOCKS; d++) {
        left_operand left = s[d].as_left();
#pragma unroll
        for (int n = 0; n < CHUNK_BLOCKS; n++) {
            multiply(recalled[n], left, keys.k[d / CHUNK_BLOCKS].right(n, d % CHUNK_BLOCKS));
            multiply(o[n], left, keys.q[d / CHUNK_BLOCKS].right(n, d % CHUNK_BLOCKS));
        }
    }
}

/* s += R^T W, and o += R^T M^T */
__device__ void write_state(const token_operands &r, scan_memory &shared, key_sums &s,
                            token_sums &o) {
#pragma unroll
    for (int n = 0; n < CHUNK_BLOCKS; n++) {
#pragma unroll
        for (int i = n; i < CHUNK_BLOCKS; i++)
            multiply(o[i], r[n], shared.m_transposed.right_transposed(n, i));
#pragma unroll
        for (int d = 0; d < HEAD_BLOCKS; d++)
            multiply(s[d], r[n], shared.w[d / CHUNK_BLOCKS].right_transposed(n, d % CHUNK_BLOCKS));
    }
}

template <gdn_type TYPE>
__global__ void __launch_bounds__(SCAN_THREADS) portable_kernel(const __grid_constant__ window w) {
    scan_memory &shared = shared_memory<scan_memory>();
    scan_task task(w);
    value_rows<TYPE> rows(task);
    if (task.idle) return;
    if (task.sequence.padding) return rows.write_zeros();
    if (task.first < task.end) {
        request_reads(task, task.first, shared);
        rows.fetch(task.first);
    }
    scaled_state state;
    state_keeper keeper(task, state);

    for (int number = task.first; number < task.end; number++) {
        const token_factors &factors = shared.tokens[number % 2];
        bool more = number + 1 < task.end;
        keeper.before_chunk(number);
        change_phase();
        request(shared.w, task.factors(number).w);
        request(shared.m_transposed, task.factors(number).m_transposed);
        rows.prefetch(number + 2);
        token_sums v, recalled = {}, o = {};
        token_operands r;
        rows.widen(v, factors.gain);
        state.rescale(largest_entries(v));
        read_state(state.s, shared.keys, recalled, o);
        subtract_recalled(v, recalled, state.scale, factors);
        narrow(v, r);

        change_phase();
        if (more) request_reads(task, number + 1, shared), rows.fetch(number + 1);
        scale_tokens(o, factors.read);
        state.decay(factors);
        write_state(r, shared, state.s, o);
        rows.write_outputs(number, o, state.unscale(), factors.output);
    }
    keeper.finish();
}

} // namespace

cudaError_t scan_portable(const window &w, cudaStream_t stream) {
    constexpr void (*BY_TYPE[])(window) = {portable_kernel<GDN_F32>, portable_kernel<GDN_F16>,
                                           portable_kernel<GDN_BF16>};
    return launch(BY_TYPE[w.c.rule.v.type],
                  {scan_blocks(w), SCAN_THREADS, sizeof(scan_memory), stream}, w);
}

} // namespace gdn
