/* The small steps of speculation: gathering a drafter's features, and judging verified drafts. */
#include "backend/cuda/kernels.h"
#include "base/cuda/launch.cuh"
#include "base/cuda/warp.cuh"

#include <initializer_list>

namespace sluice {
namespace {

using namespace gpu;

/* A block takes a row. With this many threads, each has few loads to wait for. */
constexpr int THREADS = 512;

template <typename Visit>
__device__ void for_each_quad(const sl_features &call, Visit visit) {
#pragma unroll 4
    for (int column = 4 * threadIdx.x; column < call.hidden; column += 4 * THREADS) visit(column);
}

__device__ float4 x_at(const sl_features &call, int column) {
    return load4(call.x + size_t(blockIdx.x) * call.hidden + column);
}

__device__ float *feature(const sl_features &call, int row, int index) {
    return call.features + size_t(row) * call.width + index * call.hidden;
}

__device__ float *ring_row(const sl_features &call, int pool_slot, int position) {
    return call.rings + sl_ring_row(pool_slot, position) * call.hidden;
}

__device__ float block_mean(const sl_features &call, float sum) {
    return lane_sum(gather_warps(lane_sum(sum))) / call.hidden;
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

__global__ void __launch_bounds__(THREADS) tap_kernel(const sl_features call, int index) {
    let_next_launch_start();
    float *to = feature(call, blockIdx.x, index);
    wait_for_inputs();
    for_each_quad(call, [&](int column) { store4(to + column, x_at(call, column)); });
}

__global__ void __launch_bounds__(THREADS) pair_kernel(const sl_features call, const float *norm) {
    let_next_launch_start();
    row_place place(call);
    const float *before = place.position ? ring_row(call, place.slot, place.position - 1) : nullptr;
    float *to = feature(call, blockIdx.x, 0), squares = 0;
    wait_for_inputs();
    for_each_quad(call, [&](int column) {
        float4 x = x_at(call, column);
        if (place.rows_before == 0)
            store4(to + call.hidden + column, before ? load4(before + column) : float4{});
        squares = dot(x, x, squares);
    });
    float factor = rsqrtf(block_mean(call, squares) + call.epsilon);
    for_each_quad(call, [&](int column) {
        store4(to + column, x_at(call, column) * factor * load4(norm + column));
    });
}

__global__ void __launch_bounds__(THREADS)
    carry_kernel(const sl_features call, const float *norm, const float *next_norm) {
    let_next_launch_start();
    row_place place(call);
    float *next = place.rows_after ? feature(call, blockIdx.x + 1, 1) : nullptr;
    float *own =
        place.rows_after < SL_CARRY_RING ? ring_row(call, place.slot, place.position) : nullptr;
    float *saved = nullptr;
    for (int i = 0; i < call.saves; i++)
        if (call.save_rows[i] == blockIdx.x)
            saved = ring_row(call, call.save_slots[i], place.position);

    /* Both norms' sums come from one reading. */
    float squares = 0, weighted_squares = 0;
    wait_for_inputs();
    for_each_quad(call, [&](int column) {
        float4 x = x_at(call, column), weighted = x * load4(norm + column);
        squares = dot(x, x, squares);
        weighted_squares = dot(weighted, weighted, weighted_squares);
    });
    float factor = rsqrtf(block_mean(call, squares) + call.epsilon);
    factor *= rsqrtf(factor * factor * block_mean(call, weighted_squares) + call.epsilon);
    for_each_quad(call, [&](int column) {
        float4 out = x_at(call, column) * load4(norm + column) * factor * load4(next_norm + column);
        for (float *to : {next, own, saved})
            if (to) store4(to + column, out);
    });
}

/* A warp per run. */
__global__ void __launch_bounds__(WARP) judge_kernel(const sl_verdict verdict) {
    int run = blockIdx.x, kept = sl_rows_to_keep(&verdict, run);
    for (int layer = threadIdx.x; layer < verdict.layers; layer += WARP)
        sl_list_kept(&verdict, run, layer, kept);
    if (threadIdx.x == 0) sl_count_draws(&verdict, run, kept);
}

launch_shape row_blocks(const sl_features &call, cudaStream_t stream) {
    return {dim3(call.rows), THREADS, 0, stream, true};
}

} // namespace
} // namespace sluice

using namespace sluice;

cudaError_t sl_cuda_tap(const sl_features *call, int index, cudaStream_t stream) {
    return launch(tap_kernel, row_blocks(*call, stream), *call, index);
}

cudaError_t sl_cuda_pair(const sl_features *call, const float *norm, cudaStream_t stream) {
    return launch(pair_kernel, row_blocks(*call, stream), *call, norm);
}

cudaError_t sl_cuda_carry(const sl_features *call, const float *norm, const float *next_norm,
                          cudaStream_t stream) {
    return launch(carry_kernel, row_blocks(*call, stream), *call, norm, next_norm);
}

cudaError_t sl_cuda_judge(const sl_verdict *verdict, cudaStream_t stream) {
    return launch(judge_kernel, {dim3(verdict->runs), WARP, 0, stream}, *verdict);
}
