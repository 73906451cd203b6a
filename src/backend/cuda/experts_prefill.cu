/* What surrounds the grouped products of a prompt's experts: choosing them and lining the rows up
 * by expert before, and adding each row's results after. The order within an expert's pairs is left
 * to chance, as no result depends on it. */
#include "backend/cuda/routing.cuh"
#include "base/cuda/launch.cuh"

namespace sluice {
namespace {

constexpr int WARPS = 4, THREADS = WARPS * WARP, LINE_THREADS = 256;

__device__ void add_splits(const sl_routing &routing, int row, int splits) {
    float *scores = routing.scores + size_t(row) * routing.score_stride;
    size_t split_stride = size_t(routing.rows) * routing.score_stride;
    for (int i = 4 * lane_index(); i < routing.experts + routing.has_shared; i += 4 * WARP) {
        float4 parts[SL_FUSED_MOST_SPLITS], sum{};
#pragma unroll
        for (int n = 0; n < SL_FUSED_MOST_SPLITS; n++)
            parts[n] = n < splits ? load4(scores + n * split_stride + i) : float4{};
#pragma unroll
        for (float4 part : parts) sum = multiply_add(part, 1, sum);
        store4(scores + i, sum);
    }
    __syncwarp();
}

/* A warp per row. */
__global__ void __launch_bounds__(THREADS)
    choose_kernel(const sl_routing routing, const sl_grouping grouping) {
    let_next_launch_start();
    int row = blockIdx.x * WARPS + uniform_warp_index(), pair = row * routing.used + lane_index();
    wait_for_inputs();
    if (row >= routing.rows) return;
    if (grouping.score_splits > 1) add_splits(routing, row, grouping.score_splits);
    weighted_expert mine = choose_and_weigh(routing, row);
    if (lane_index() == routing.used) grouping.shared_weights[row] = mine.weight;
    if (lane_index() >= routing.used) return;
    routing.chosen[pair] = mine.expert;
    grouping.pair_weights[pair] = mine.weight;
    grouping.places[pair] = atomicAdd(grouping.counts + mine.expert, 1); /* so far among its own */
}

/* One block, a thread per expert. An expert's batches are as even as the product's sizes allow. */
__global__ void __launch_bounds__(SL_MAX_EXPERTS)
    batch_kernel(const sl_routing routing, const sl_grouping grouping) {
    __shared__ int listed, placed;
    let_next_launch_start();
    int expert = threadIdx.x;
    if (expert == 0) listed = placed = 0;
    __syncthreads();
    wait_for_inputs();
    int count = __ldcg(grouping.counts + expert), needed = SL_DIVIDE_UP(count, grouping.batch);
    grouping.counts[expert] = 0;
    int start = grouping.starts[expert] = atomicAdd(&placed, count);
    sl_batch *batch = grouping.batches + atomicAdd(&listed, needed);
    for (int first = 0; needed > 0; needed--) {
        int even = SL_ROUND_UP(SL_DIVIDE_UP(count - first, needed), SL_FUSED_BATCH_UNIT);
        int taken = min(even, count - first);
        *batch++ = {expert, start + first, taken};
        first += taken;
    }
    __syncthreads();
    for (int i = listed + threadIdx.x; i < grouping.most_batches; i += blockDim.x)
        grouping.batches[i] = {};
}

/* A block per row, which it copies to the place of each of its pairs. */
__global__ void __launch_bounds__(LINE_THREADS)
    line_up_kernel(const sl_routing routing, const sl_grouping grouping) {
    __shared__ int places[SL_MAX_USED_EXPERTS];
    let_next_launch_start();
    int cells = sl_padded_columns(grouping.columns) * sizeof(uint16_t) / sizeof(uint4);
    const uint4 *from = reinterpret_cast<const uint4 *>(grouping.in) + size_t(blockIdx.x) * cells;
    wait_for_inputs();
    if (int pair = blockIdx.x * routing.used + threadIdx.x; threadIdx.x < routing.used)
        grouping.places[pair] = places[threadIdx.x] =
            __ldcg(grouping.places + pair) +
            __ldcg(grouping.starts + __ldcg(routing.chosen + pair));
    __syncthreads();
    for (int i = threadIdx.x; i < cells; i += LINE_THREADS) {
        uint4 cell = __ldcg(from + i);
        for (int n = 0; n < routing.used; n++)
            reinterpret_cast<uint4 *>(grouping.lined_up)[size_t(places[n]) * cells + i] = cell;
    }
}

/* A thread per four words, which are four outputs of a tile's upper half and four of its lower. */
__global__ void __launch_bounds__(THREADS) add_pairs_kernel(const sl_pair_sum call) {
    constexpr int HALF = SL_TILE_ROWS / 2;
    let_next_launch_start();
    size_t row = blockIdx.x;
    int own = 4 * (blockIdx.y * THREADS + threadIdx.x), words = call.columns / 2;
    int word = min(own, words - 4); /* lanes past the end still serve the others */
    float *x = call.x + row * call.columns + word / HALF * SL_TILE_ROWS + word % HALF;
    wait_for_inputs();
    size_t pair = row * call.used + min(lane_index(), call.used - 1);
    int own_place = __ldcg(call.places + pair);
    float own_scale = __ldcg(call.weights + pair) * __ldcg(call.scales + own_place) * call.factor;
    float4 upper = load4(x), lower = load4(x + HALF);
#pragma unroll 4
    for (int n = 0; n < call.used; n++) {
        size_t place = __shfl_sync(ALL_LANES, own_place, n);
        uint4 bits = __ldcg(reinterpret_cast<const uint4 *>(call.paired + place * words + word));
        float scale = __shfl_sync(ALL_LANES, own_scale, n);
        float2 a = unpack_halves(bits.x), b = unpack_halves(bits.y), c = unpack_halves(bits.z),
               d = unpack_halves(bits.w);
        upper = multiply_add({a.x, b.x, c.x, d.x}, scale, upper);
        lower = multiply_add({a.y, b.y, c.y, d.y}, scale, lower);
    }
    if (own >= words) return;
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
    error = launch(batch_kernel, {dim3(1), routing->experts, 0, stream, true}, *routing, *grouping);
    if (error) return error;
    return launch(line_up_kernel, {dim3(routing->rows), LINE_THREADS, 0, stream, true}, *routing,
                  *grouping);
}

cudaError_t sl_cuda_add_pairs(const sl_pair_sum *call, cudaStream_t stream) {
    dim3 blocks(call->rows, SL_DIVIDE_UP(call->columns, 8 * THREADS));
    return launch(add_pairs_kernel, {blocks, THREADS, 0, stream, true}, *call);
}
