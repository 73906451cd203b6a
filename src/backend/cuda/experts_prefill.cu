/* What surrounds the grouped products of a prompt's experts: sorting pairs by expert before them,
 * and adding each row's results after. The order within an expert's pairs is left to chance, as no
 * result depends on it. */
#include "backend/cuda/routing.cuh"
#include "base/cuda/launch.cuh"

namespace sluice {
namespace {

constexpr int WARPS = 4, THREADS = WARPS * WARP;

/* A warp per row. */
__global__ void __launch_bounds__(THREADS)
    choose_kernel(const sl_routing routing, const sl_grouping grouping) {
    let_next_launch_start();
    int row = blockIdx.x * WARPS + uniform_warp_index(), pair = row * routing.used + lane_index();
    wait_for_inputs();
    if (row >= routing.rows) return;
    weighted_expert mine = choose_and_weigh(routing, row);
    if (lane_index() == routing.used) grouping.shared_weights[row] = mine.weight;
    if (lane_index() >= routing.used) return;
    routing.chosen[pair] = mine.expert;
    grouping.pair_weights[pair] = mine.weight;
    grouping.members[mine.expert * routing.rows + atomicAdd(grouping.counts + mine.expert, 1)] =
        pair;
}

/* One block, a thread per expert. An expert's batches are as even as the product's sizes allow. */
__global__ void __launch_bounds__(SL_MAX_EXPERTS)
    batch_kernel(const sl_routing routing, const sl_grouping grouping) {
    __shared__ int listed;
    let_next_launch_start();
    int expert = threadIdx.x;
    if (expert == 0) listed = 0;
    __syncthreads();
    wait_for_inputs();
    int count = __ldcg(grouping.counts + expert), needed = SL_DIVIDE_UP(count, grouping.batch);
    grouping.counts[expert] = 0;
    sl_batch *batch = grouping.batches + atomicAdd(&listed, needed);
    for (int first = 0; needed > 0; needed--) {
        int even = SL_ROUND_UP(SL_DIVIDE_UP(count - first, needed), SL_FUSED_MIN_BATCH);
        int taken = min(even, count - first);
        *batch++ = {expert, expert * routing.rows + first, taken};
        first += taken;
    }
    __syncthreads();
    for (int i = listed + threadIdx.x; i < grouping.most_batches; i += blockDim.x)
        grouping.batches[i] = {};
}

/* A thread per four words, which are four outputs of a tile's upper half and four of its lower. */
__global__ void __launch_bounds__(THREADS) add_pairs_kernel(const sl_pair_sum call) {
    constexpr int HALF = SL_TILE_ROWS / 2;
    let_next_launch_start();
    size_t row = blockIdx.x;
    int word = 4 * (blockIdx.y * THREADS + threadIdx.x), words = call.columns / 2;
    float *x = call.x + row * call.columns + word / HALF * SL_TILE_ROWS + word % HALF;
    wait_for_inputs();
    if (word >= words) return;
    float4 upper = load4(x), lower = load4(x + HALF);
#pragma unroll 4
    for (int n = 0; n < call.used; n++) {
        size_t pair = row * call.used + n;
        uint4 bits = __ldcg(reinterpret_cast<const uint4 *>(call.paired + pair * words + word));
        float scale = __ldcg(call.scales + pair) * call.factor;
        float2 a = unpack_halves(bits.x), b = unpack_halves(bits.y), c = unpack_halves(bits.z),
               d = unpack_halves(bits.w);
        upper = multiply_add({a.x, b.x, c.x, d.x}, scale, upper);
        lower = multiply_add({a.y, b.y, c.y, d.y}, scale, lower);
    }
    store4(x, upper);
    store4(x + HALF, lower);
}

} // namespace
} // namespace sluice

using namespace sluice;

cudaError_t sl_cuda_group(const sl_routing *routing, const sl_grouping *grouping,
                          cudaStream_t stream) {
    launch_shape rows{dim3(SL_DIVIDE_UP(routing->rows, WARPS)), THREADS, 0, stream, true};
    cudaError_t error = launch(choose_kernel, rows, *routing, *grouping);
    if (error) return error;
    return launch(batch_kernel, {dim3(1), routing->experts, 0, stream, true}, *routing, *grouping);
}

cudaError_t sl_cuda_add_pairs(const sl_pair_sum *call, cudaStream_t stream) {
    dim3 blocks(call->rows, SL_DIVIDE_UP(call->columns, 8 * THREADS));
    return launch(add_pairs_kernel, {blocks, THREADS, 0, stream, true}, *call);
}
