/* The small steps of speculation: gathering a drafter's features, and judging verified drafts. */
#include "backend/cuda/row_share.cuh"

#include <initializer_list>

namespace sluice {
namespace {

__device__ const float *own_x(const sl_features &call) {
    return call.x + size_t(blockIdx.x) * call.columns;
}

__device__ float *feature(const sl_features &call, int row, int index) {
    return call.features + size_t(row) * call.width + index * call.columns;
}

__device__ float *ring_row(const sl_features &call, int pool_slot, int position) {
    return call.rings + sl_ring_row(pool_slot, position) * call.columns;
}

/* Where the block's row lies in its sequence. */
struct row_place {
    int slot, position, rows_before, rows_after;

    __device__ explicit row_place(const sl_features &call) {
        int row = blockIdx.x, run = 0;
        while (call.starts[run + 1] <= row) run++;
        rows_before = row - call.starts[run], rows_after = call.starts[run + 1] - row - 1;
        slot = call.slots[run], position = call.positions[run] + rows_before;
    }
};

template <int QUADS>
__global__ void __launch_bounds__(MAX_THREADS) tap_kernel(const sl_features call) {
    let_next_launch_start();
    row_share<QUADS> row(call.columns);
    wait_for_inputs();
    row.load(own_x(call));
    row.store(feature(call, blockIdx.x, call.index));
}

template <int QUADS>
__global__ void __launch_bounds__(MAX_THREADS) pair_kernel(const sl_features call) {
    let_next_launch_start();
    row_place place(call);
    row_share<QUADS> row(call.columns);
    /* An earlier pass wrote the ring, and is the last to have read the features. */
    if (place.rows_before == 0) {
        if (place.position) row.load(ring_row(call, place.slot, place.position - 1));
        row.store(feature(call, blockIdx.x, 1));
    }
    row.prefetch(call.norm);
    wait_for_inputs();
    row.load(own_x(call));
    row.scale(row.apply_norm(call.norm, call.epsilon));
    row.store(feature(call, blockIdx.x, 0));
}

template <int QUADS>
__global__ void __launch_bounds__(MAX_THREADS) carry_kernel(const sl_features call) {
    let_next_launch_start();
    row_place place(call);
    float *next = place.rows_after ? feature(call, blockIdx.x + 1, 1) : nullptr;
    float *own =
        place.rows_after < SL_CARRY_RING ? ring_row(call, place.slot, place.position) : nullptr;
    float *saved = nullptr;
    for (int i = 0; i < call.saves; i++)
        if (call.save_rows[i] == blockIdx.x)
            saved = ring_row(call, call.save_slots[i], place.position);

    row_share<QUADS> row(call.columns);
    row.prefetch(call.next_norm);
    wait_for_inputs();
    row.load(own_x(call));
    row.scale(row.apply_norm(call.norm, call.epsilon));
    row.scale(row.apply_norm(call.next_norm, call.epsilon));
    for (float *to : {next, own, saved})
        if (to) row.store(to);
}

/* A warp per run. */
__global__ void __launch_bounds__(WARP) judge_kernel(const sl_verdict verdict) {
    int run = blockIdx.x, kept = sl_rows_to_keep(&verdict, run);
    for (int layer = threadIdx.x; layer < verdict.layers; layer += WARP)
        sl_list_kept(&verdict, run, layer, kept);
    if (threadIdx.x == 0) sl_count_draws(&verdict, run, kept);
}

} // namespace
} // namespace sluice

using namespace sluice;

cudaError_t sl_cuda_tap(const sl_features *call, cudaStream_t stream) {
    return launch_rows(tap_kernel<SHORT_QUADS>, tap_kernel<MOST_QUADS>, *call, stream);
}

cudaError_t sl_cuda_pair(const sl_features *call, cudaStream_t stream) {
    return launch_rows(pair_kernel<SHORT_QUADS>, pair_kernel<MOST_QUADS>, *call, stream);
}

cudaError_t sl_cuda_carry(const sl_features *call, cudaStream_t stream) {
    return launch_rows(carry_kernel<SHORT_QUADS>, carry_kernel<MOST_QUADS>, *call, stream);
}

cudaError_t sl_cuda_judge(const sl_verdict *verdict, cudaStream_t stream) {
    return launch(judge_kernel, {dim3(verdict->runs), WARP, 0, stream}, *verdict);
}
