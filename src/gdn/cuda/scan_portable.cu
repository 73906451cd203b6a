/* The scan (see scan.cuh) for any card from sm_80. Q, T and P have one buffer each, which is
 * refilled as soon as it is spent. */
#include "gdn/cuda/scan.cuh"

namespace gdn {
namespace {

struct scan_memory {
    key_rows q, k[2];
    chunk_triangles triangles;
    token_factors tokens[2];
};

static_assert(sizeof(scan_memory) <= 72 << 10, "it must leave room on the smallest cards");

template <typename T>
__device__ void request(T &to, const T &from) {
    constexpr int CELLS = sizeof(T) / sizeof(uint4);
#pragma unroll
    for (int first = 0; first < CELLS; first += SCAN_THREADS)
        if (int i = first + threadIdx.x; CELLS % SCAN_THREADS == 0 || i < CELLS)
            copy_async(reinterpret_cast<uint4 *>(&to) + i,
                       reinterpret_cast<const uint4 *>(&from) + i);
}

__device__ void request_keys(const scan_task &task, int number, scan_memory &shared) {
    if (number >= task.end) return;
    request(shared.k[number % 2], task.keys(number).k);
    request(shared.tokens[number % 2], task.factors(number).tokens);
}

/* recalled += S K^T, and o += S Q^T */
__device__ void read_state(const key_sums &s, key_rows &k, key_rows &q, token_sums &recalled,
                           token_sums &o) {
#pragma unroll
    for (int d = 0; d < HEAD_BLOCKS; d++) {
        left_operand left = s[d].as_left();
#pragma unroll
        for (int n = 0; n < CHUNK_BLOCKS; n++) {
            multiply(recalled[n], left, k[d / CHUNK_BLOCKS].right(n, d % CHUNK_BLOCKS));
            multiply(o[n], left, q[d / CHUNK_BLOCKS].right(n, d % CHUNK_BLOCKS));
        }
    }
}

/* sums += rows * triangle^T */
__device__ void multiply_triangle(token_sums &sums, const token_sums &rows, square &triangle) {
#pragma unroll
    for (int j = 0; j < CHUNK_BLOCKS; j++) {
        left_operand left = rows[j].as_left();
#pragma unroll
        for (int i = j; i < CHUNK_BLOCKS; i++) multiply(sums[i], left, triangle.right(i, j));
    }
}

__device__ void update_state(scaled_state &state, token_sums &u, key_rows &k,
                             const token_factors &factors) {
    token_operands terms[2];
    carry_to_end(u, factors, terms);
    state.multiply_rows({factors.read[CHUNK - 1], factors.read[CHUNK - 1]});
#pragma unroll
    for (int n = 0; n < CHUNK_BLOCKS; n++)
#pragma unroll
        for (int d = 0; d < HEAD_BLOCKS; d++) {
            right_operand right = k[d / CHUNK_BLOCKS].right_transposed(n, d % CHUNK_BLOCKS);
            multiply(state.s[d], terms[0][n], right);
            multiply(state.s[d], terms[1][n], right);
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
        request_keys(task, task.first, shared);
        request(shared.q, task.keys(task.first).q);
        close_copy_group();
        rows.fetch(task.first);
    }
    scaled_state state;
    state_keeper keeper(task, state);

    for (int number = task.first; number < task.end; number++) {
        const token_factors &factors = shared.tokens[number % 2];
        bool more = number + 1 < task.end;
        keeper.before_chunk(number);
        wait_for_copies<0>();
        __syncthreads();
        request(shared.triangles, task.factors(number).triangles);
        close_copy_group();
        request_keys(task, number + 1, shared);
        close_copy_group();
        rows.prefetch(number + 2);

        token_sums v, recalled = {}, o = {}, u = {};
        rows.widen(v, factors.gain);
        state.rescale(largest_entries(v));
        read_state(state.s, shared.k[number % 2], shared.q, recalled, o);
        wait_for_copies<1>();
        __syncthreads();
        if (more) request(shared.q, task.keys(number + 1).q);
        close_copy_group();

        subtract_recalled(v, recalled, state.scale, factors);
        multiply_triangle(u, v, shared.triangles.t);
        scale_tokens(o, factors.read);
        multiply_triangle(o, u, shared.triangles.p);
        rows.write_outputs(number, o, state.unscale(), factors.output);
        if (more) rows.fetch(number + 1);
        update_state(state, u, shared.k[number % 2], factors);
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
