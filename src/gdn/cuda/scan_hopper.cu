/* The scan (see scan.cuh) for sm_90a, with bulk copies and warpgroup products.
 *
 * A lone warp cannot overlap its arithmetic with its products, so a block has three warpgroups. The
 * first does only what the next chunk waits for. In the turn of chunk n, the second writes the
 * outputs of n - 1, and the third prepares the values of n + 1 and requests its operands. They meet
 * once a turn, and hand each other registers, lane to lane. */
#include "base/cuda/barrier.cuh"
#include "base/cuda/warpgroup.cuh"
#include "gdn/cuda/scan.cuh"

namespace gdn {
namespace {

constexpr int THREADS = 3 * SCAN_THREADS;

/* What the turn of chunk n reads. */
struct alignas(1024) turn_operands {
    key_rows k, w; /* of n */
    key_rows q;    /* of n - 1 */
    square m_transposed;
};

struct for_outputs {
    left_operand s[HEAD_BLOCKS][SCAN_THREADS], r[CHUNK_BLOCKS][SCAN_THREADS];
    float2 unscale[SCAN_THREADS];
};

struct for_state {
    float4 v[CHUNK_BLOCKS][2][SCAN_THREADS];
    float2 largest[SCAN_THREADS];
};

struct scan_memory {
    turn_operands operands[2];
    for_outputs outputs[2];
    for_state values[2];
    token_factors tokens[4]; /* those of n + 1 come with the operands of turn n */
    barrier filled[2];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__device__ int member() {
    return threadIdx.x % SCAN_THREADS;
}

/* The warpgroups run different code, so this is not __syncthreads(). */
__device__ void meet() {
    asm volatile("barrier.sync 1, %0;" ::"n"(THREADS) : "memory");
}

/* Turns count from the one before the task's first chunk, and end with the one after its last. */
__device__ turn_operands &await_turn(const scan_task &task, int number, scan_memory &shared) {
    unsigned turn = number - task.first + 1;
    shared.filled[turn % 2].wait(turn / 2 % 2);
    return shared.operands[turn % 2];
}

/* Called by four warps, each of which starts one large copy. Every load from the buffers that this
 * refills was used before the last meeting, so no copy can overtake one. */
__device__ void request_turn(const scan_task &task, int number, scan_memory &shared) {
    int part = uniform_warp_index() % SCAN_WARPS;
    if (number > task.end || !is_elected_lane()) return;
    unsigned turn = number - task.first + 1;
    turn_operands &to = shared.operands[turn % 2];
    barrier &filled = shared.filled[turn % 2];
    int bytes = 0;
    auto has = [&](int n) { return task.first <= n && n < task.end; };
    auto copy = [&](auto &into, int n, auto source) {
        if (has(n))
            copy_bulk<cache_use::again>(&into, source(n), sizeof into, filled),
                bytes += sizeof into;
        if (has(n + 2)) prefetch_bulk(source(n + 2), sizeof into);
    };
    if (part == 0) copy(to.k, number, [&](int n) { return task.keys(n).k; });
    if (part == 1) copy(to.w, number, [&](int n) { return task.factors(n).w; });
    if (part == 2) copy(to.q, number - 1, [&](int n) { return task.keys(n).q; });
    if (part == 3) {
        copy(to.m_transposed, number - 1, [&](int n) { return &task.factors(n).m_transposed; });
        copy(shared.tokens[(number + 1) & 3], number + 1,
             [&](int n) { return &task.factors(n).tokens; });
    }
    filled.arrive_expecting(bytes);
}

/* Starts sums = s * rows^T. */
__device__ void multiply_keys(token_sums &sums, key_operands &s, const key_rows &rows) {
    begin_products(s);
#pragma unroll
    for (int d = 0; d < HEAD_BLOCKS; d++)
        start_product<CHUNK_BLOCKS>(sums, s[d], &rows[d / CHUNK_BLOCKS], d % CHUNK_BLOCKS, d > 0);
    close_product_group();
}

/* Starts sums += r * (the squares side by side). */
template <int BLOCKS>
__device__ void multiply_tokens(block_sums (&sums)[BLOCKS], token_operands &r,
                                const square *squares) {
    begin_products(sums, r);
#pragma unroll
    for (int n = 0; n < CHUNK_BLOCKS; n++)
#pragma unroll
        for (int i = 0; i < BLOCKS / CHUNK_BLOCKS; i++)
            start_product<CHUNK_BLOCKS, true>(sums + i * CHUNK_BLOCKS, r[n], &squares[i], n);
    close_product_group();
}

__device__ void advance_state(const scan_task &task, int number, scaled_state &state,
                              scan_memory &shared) {
    const for_state &given = shared.values[number & 1];
    for_outputs &handed = shared.outputs[number & 1];
    const token_factors &factors = shared.tokens[number & 3];
    key_operands s;
    token_sums recalled, v;
    state.rescale(given.largest[member()]);
    narrow(state.s, s);
    turn_operands &operands = await_turn(task, number, shared);
    multiply_keys(recalled, s, operands.k);
#pragma unroll
    for (int d = 0; d < HEAD_BLOCKS; d++) handed.s[d][member()] = s[d];
    handed.unscale[member()] = state.unscale();
#pragma unroll
    for (int n = 0; n < CHUNK_BLOCKS; n++) {
        float4 low = given.v[n][0][member()], high = given.v[n][1][member()];
        v[n] = {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }
    state.decay(factors);

    token_operands r;
    wait_for_products<0>(recalled);
    subtract_recalled(v, recalled, state.scale, factors);
    narrow(v, r);
    multiply_tokens(state.s, r, operands.w);
#pragma unroll
    for (int n = 0; n < CHUNK_BLOCKS; n++) handed.r[n][member()] = r[n];
    wait_for_products<0>(state.s);
}

__device__ void carry_state(const scan_task &task, scan_memory &shared) {
    scaled_state state;
    state_keeper keeper(task, state);
    await_turn(task, task.first - 1, shared);
    for (int number = task.first; number < task.end; number++) {
        keeper.before_chunk(number);
        meet();
        advance_state(task, number, state, shared);
    }
    meet();
    keeper.finish();
}

template <gdn_type TYPE>
__device__ void write_outputs(const value_rows<TYPE> &rows, int number, turn_operands &operands,
                              scan_memory &shared) {
    const for_outputs &given = shared.outputs[number & 1];
    const token_factors &factors = shared.tokens[number & 3];
    key_operands s;
    token_operands r;
    token_sums o;
#pragma unroll
    for (int d = 0; d < HEAD_BLOCKS; d++) s[d] = given.s[d][member()];
#pragma unroll
    for (int n = 0; n < CHUNK_BLOCKS; n++) r[n] = given.r[n][member()];
    multiply_keys(o, s, operands.q);
    wait_for_products<0>(o);
    scale_tokens(o, factors.read);
    multiply_tokens(o, r, &operands.m_transposed);
    wait_for_products<0>(o);
    rows.write_outputs(number, o, given.unscale[member()], factors.output);
}

template <gdn_type TYPE>
__device__ void hand_values(const value_rows<TYPE> &rows, int number, scan_memory &shared) {
    for_state &handed = shared.values[number & 1];
    token_sums v;
    rows.widen(v, shared.tokens[number & 3].gain);
    handed.largest[member()] = largest_entries(v);
#pragma unroll
    for (int n = 0; n < CHUNK_BLOCKS; n++)
#pragma unroll
        for (int i = 0, e = 0; i < 2; i++, e += 4)
            handed.v[n][i][member()] = {v[n].v[e], v[n].v[e + 1], v[n].v[e + 2], v[n].v[e + 3]};
}

template <gdn_type TYPE>
__device__ void follow(const scan_task &task, scan_memory &shared) {
    value_rows<TYPE> rows(task);
    for (int number = task.first; number <= task.end; number++) {
        meet();
        turn_operands &operands = await_turn(task, number, shared);
        if (number > task.first) write_outputs(rows, number - 1, operands, shared);
    }
}

template <gdn_type TYPE>
__device__ void lead(const scan_task &task, scan_memory &shared) {
    value_rows<TYPE> rows(task);
    request_turn(task, task.first - 1, shared);
    rows.prefetch(task.first + 1);
    for (int number = task.first - 1; number < task.end; number++) {
        bool more = number + 1 < task.end;
        if (more) rows.fetch(number + 1);
        request_turn(task, number + 1, shared);
        rows.prefetch(number + 3);
        await_turn(task, number, shared);
        if (more) hand_values(rows, number + 1, shared);
        meet();
    }
}

template <gdn_type TYPE>
__global__ void __launch_bounds__(THREADS) hopper_kernel(const __grid_constant__ window w) {
    scan_memory &shared = shared_memory<scan_memory>();
    scan_task task(w);
    if (task.idle) return;
    if (task.sequence.padding) return value_rows<TYPE>(task).write_zeros();
    if (threadIdx.x < 2) shared.filled[threadIdx.x].initialize(SCAN_WARPS);
    fence_shared_accesses();
    __syncthreads();
    int group = uniform_warp_index() / SCAN_WARPS;
    if (group == 0) carry_state(task, shared);
    if (group == 1) follow<TYPE>(task, shared);
    if (group == 2) lead<TYPE>(task, shared);
}
#else
/* For any other target it is empty, and tells the host so by its limit of one thread. */
template <gdn_type TYPE>
__global__ void __launch_bounds__(1) hopper_kernel(const __grid_constant__ window) {}
#endif

} // namespace

bool has_hopper_scan() {
    return allows_threads(hopper_kernel<GDN_F32>, THREADS);
}

cudaError_t scan_hopper(const window &w, cudaStream_t stream) {
    constexpr void (*BY_TYPE[])(window) = {hopper_kernel<GDN_F32>, hopper_kernel<GDN_F16>,
                                           hopper_kernel<GDN_BF16>};
    return launch(BY_TYPE[w.c.rule.v.type], {scan_blocks(w), THREADS, sizeof(scan_memory), stream},
                  w);
}

} // namespace gdn
