/* A tiled matrix times prompt rows, unpacked in registers on its way to the tensor cores: for
 * experts, and for passes too short to repay expanding a matrix.
 *
 * Cost: unpacking a weight takes about as long as multiplying it by 100 rows, and the two overlap
 * little.
 *
 * Mapping: the weights are the left operand, a row tile to each warp, and stream through the warp's
 * own ring. A batch of up to 128 rows is the right operand, so an expert with few rows wastes
 * little. One more group of warps gathers it into slots that the block shares, 64 columns a step.
 *
 * Numerics: an output is one fp32 sum of fp16 products, in operand order, for each split. */
#include "backend/cuda/kernels.h"
#include "backend/cuda/tile_ring.cuh"
#include "backend/cuda/tiles.cuh"
#include "base/cuda/launch.cuh"
#include "base/cuda/warpgroup.cuh"

namespace sluice {
namespace {

constexpr int GROUP_WARPS = SL_FUSED_GROUP_WARPS,
              MAX_WARPS = (SL_FUSED_MAX_GROUPS + 1) * GROUP_WARPS;
constexpr int MAX_BLOCKS = SL_FUSED_MAX_BATCH / BLOCK, STEP_BLOCKS = SL_STEP_COLUMNS / BLOCK;
constexpr int SPAN_STEPS = SL_SPAN_COLUMNS / SL_STEP_COLUMNS;

using input_rows = half_tile<BLOCK, SL_STEP_COLUMNS>;
using batch_sums = block_sums[MAX_BLOCKS];

struct alignas(1024) block_header {
    barrier filled[SL_FUSED_MAX_SLOTS], emptied[SL_FUSED_MAX_SLOTS];
    barrier rings[MAX_WARPS][SL_RING_MAX_STAGES];
    uint32_t in_cells[SL_FUSED_MAX_BATCH]; /* where each of the batch's rows begins */
    int32_t out_rows[SL_FUSED_MAX_BATCH];
};

static_assert(sizeof(block_header) == SL_FUSED_HEADER_BYTES, "the plan must know its size");

__device__ block_header &header() {
    return shared_memory<block_header>();
}

/* The slots, which hold the batch's rows step after step, and then again for each round. */
class input_slots {
  public:
    __device__ explicit input_slots(const sl_fused_plan &plan) : plan(plan) {}

    /* For the last group's warps, which take turns at the steps. */
    __device__ void fill(const uint16_t *in, int rows, int steps, int first_step) const {
        int cell = lane_index() % input_rows::CELLS, own = lane_index() / input_rows::CELLS * 4;
        const uint4 *from = reinterpret_cast<const uint4 *>(in);
        int slot = first_step, lap = 0;
        for (int round = 0; round < plan.rounds; round++)
            for (int step = first_step; step < steps; step += GROUP_WARPS) {
                uint32_t within = step * input_rows::CELLS + cell;
                input_rows *to = rows_in(slot);
                if (lap > 0) header().emptied[slot].wait((lap - 1) % 2);
#pragma unroll
                for (int block = 0; block < MAX_BLOCKS; block++) {
                    if (block * BLOCK >= rows) break;
                    uint4 starts =
                        reinterpret_cast<uint4 &>(header().in_cells[block * BLOCK + own]);
                    copy_async(&to[block].cell(own, cell), from + (starts.x + within));
                    copy_async(&to[block].cell(own + 1, cell), from + (starts.y + within));
                    copy_async(&to[block].cell(own + 2, cell), from + (starts.z + within));
                    copy_async(&to[block].cell(own + 3, cell), from + (starts.w + within));
                }
                close_copy_group();
                wait_for_copies<0>();
                fence_shared_accesses();
                header().filled[slot].arrive();
                if ((slot += GROUP_WARPS) >= plan.slots) slot -= plan.slots, lap++;
            }
    }

    __device__ input_rows *next() {
        previous = current;
        if (++current == plan.slots) current = 0, parity ^= 1;
        header().filled[current].wait(parity);
        return rows_in(current);
    }

    __device__ void release_previous() const {
        release(previous);
    }
    __device__ void release_current() const {
        release(current);
    }

  private:
    static __device__ void release(int slot) {
        __syncwarp();
        if (lane_index() == 0) header().emptied[slot].arrive();
    }

    __device__ input_rows *rows_in(int slot) const {
        return reinterpret_cast<input_rows *>(&header() + 1) +
               slot * (unsigned(plan.batch) / BLOCK);
    }

    const sl_fused_plan &plan;
    int previous = 0, current = -1, parity = 0;
};

/* Starts sums += weights * inputs^T, for the step's n-th 16 columns. On return the product before
 * has ended, and the next weights can be unpacked while this one runs. */
template <int BLOCKS>
__device__ __forceinline__ void add_product(batch_sums &sums, left_operand weights,
                                            input_rows *inputs, int n) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    left_operand held[] = {weights};
    begin_products(held);
    start_product<BLOCKS>(sums, held[0], inputs, n);
    close_product_group();
    wait_for_products<1>();
#else
#pragma unroll
    for (int block = 0; block < BLOCKS; block++)
        multiply(sums[block], weights, inputs[block].right(0, n));
#endif
}

__device__ __forceinline__ void finish_products(batch_sums &sums) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    wait_for_products<0>(sums);
#endif
}

/* The next row tile times the first `blocks` blocks of rows. A warp without a tile must still join
 * in its group's products, and does so with whatever its ring holds. */
template <typename Tile, int BLOCKS = MAX_BLOCKS>
__device__ __forceinline__ void multiply_row_tile(batch_sums &sums, strided_ring<1> &ring,
                                                  bool has_tile, input_slots &inputs, int blocks,
                                                  int spans, float scale) {
    constexpr int LEAST_BLOCKS = SL_FUSED_MIN_BATCH / BLOCK;
    constexpr int TILE_STEPS = Tile::COLUMNS / SL_STEP_COLUMNS;
    /* Registers hold half a span. Of each read, only the part in use is really loaded. */
    constexpr int READ_STEPS = Tile::QUANTIZED ? 2 : 1;
    if constexpr (BLOCKS > LEAST_BLOCKS)
        if (blocks <= BLOCKS - LEAST_BLOCKS)
            return multiply_row_tile<Tile, BLOCKS - LEAST_BLOCKS>(sums, ring, has_tile, inputs,
                                                                  blocks, spans, scale);
#pragma unroll 1
    for (int span = 0; span < spans; span++) {
        typename Tile::share shares[2];
#pragma unroll
        for (int step = 0; step < SPAN_STEPS; step++) {
            int within = step % TILE_STEPS;
            if (within == 0 && has_tile) ring.wait();
            if (within % READ_STEPS == 0) ring.front<Tile>().read(lane_index(), shares);
            if (within == TILE_STEPS - READ_STEPS) ring.pop();
            input_rows *rows = inputs.next();
#pragma unroll
            for (int n = 0; n < STEP_BLOCKS; n++) {
                add_product<BLOCKS>(sums, as_operand<Tile>(shares, within * STEP_BLOCKS + n, scale),
                                    rows, n);
                if (n == 0 && (step > 0 || span > 0)) inputs.release_previous();
            }
        }
    }
    finish_products(sums);
    inputs.release_current();
}

/* Calls store(output row, upper sum, lower sum) for each of the batch's rows that the lane holds.
 */
template <typename Store>
__device__ void for_each_row(const batch_sums &sums, int rows, float scale, Store store) {
    const int32_t *out_rows = header().out_rows;
#pragma unroll
    for (int block = 0; block < MAX_BLOCKS; block++) {
        if (block * BLOCK >= rows) break;
#pragma unroll
        for (int e = 0; e < block_sums::HELD; e++) {
            int row = block * BLOCK + block_sums::column(e);
            if (block_sums::half(e) == 0 && row < rows)
                store(size_t(out_rows[row]), sums[block].v[e] * scale,
                      sums[block].v[e + 2] * scale);
        }
    }
}

__device__ void store_sums(const batch_sums &sums, int rows, bool interleaved,
                           const sl_tiled_part &part, int row_tile, const sl_fused &call) {
    int upper = row_tile * SL_TILE_ROWS + block_sums::row(0);
    int pair = row_tile * HALF_ROWS + block_sums::row(0);
    if (call.paired_out)
        for_each_row(sums, rows, call.out_scale, [&](size_t row, float first, float second) {
            call.paired_out[row * call.out_stride + pair] = pack_halves(first, second);
        });
    else if (interleaved)
        for_each_row(sums, rows, call.out_scale, [&](size_t row, float gate, float up) {
            call.out[row * call.out_stride + pair] = up * silu(gate);
        });
    else
        for_each_row(sums, rows, call.out_scale, [&](size_t row, float first, float second) {
            float *out = call.out + (row + blockIdx.z * call.rows) * call.out_stride +
                         part.first_row + upper;
            if (upper < part.rows) out[0] = first;
            if (upper + HALF_ROWS < part.rows) out[HALF_ROWS] = second;
        });
}

/* One launch: a part of the matrix. The parts of a product run side by side: the first waits for
 * the inputs before it lets the others start, and those wait only before they end. */
struct part_work {
    sl_tiled_part part;
    size_t expert_bytes;
    bool interleaved, first;
};

/* Blocks that run together should share what is large: a plain matrix, or an expert's rows. */
__device__ sl_batch find_batch(const sl_fused &call, int size) {
    int first = blockIdx.x * size;
    if (!call.batches) return {0, first, min(size, call.rows - first)};
    auto uniform = [](const int32_t &value) { return __shfl_sync(ALL_LANES, __ldcg(&value), 0); };
    const sl_batch &batch = call.batches[blockIdx.y];
    return {uniform(batch.expert), uniform(batch.first), uniform(batch.count)};
}

/* The last block of rows is filled up with the last row. */
__device__ void list_rows(sl_batch batch, const sl_fused &call, int steps) {
    if (threadIdx.x >= SL_FUSED_MAX_BATCH) return;
    int row = batch.first + min(int(threadIdx.x), batch.count - 1);
    if (call.members) row = __ldcg(call.members + row);
    header().out_rows[threadIdx.x] = row;
    header().in_cells[threadIdx.x] =
        (call.members ? row / call.fan_out : row) * steps * input_rows::CELLS;
}

template <typename Tile>
__global__ void __launch_bounds__(MAX_WARPS *WARP)
    fused_kernel(const Tile *tiles, const __grid_constant__ part_work work,
                 const __grid_constant__ sl_fused_plan plan,
                 const __grid_constant__ sl_fused call) {
    const sl_tiled_part &part = work.part;
    if (work.first && call.batches) wait_for_inputs();
    sl_batch batch = find_batch(call, plan.batch);
    if (batch.count == 0) return;
    int block = call.batches ? blockIdx.x : blockIdx.y, warp = uniform_warp_index();
    constexpr int SPAN_TILES = SL_SPAN_COLUMNS / Tile::COLUMNS;
    int tile_warps = plan.groups * GROUP_WARPS, all_spans = part.column_tiles / SPAN_TILES;
    int first_span = blockIdx.z * all_spans / gridDim.z,
        spans = (blockIdx.z + 1) * all_spans / gridDim.z - first_span;
    auto tiles_from = [&](int n) {
        return part.row_tiles - (block * tile_warps + n) * plan.rounds;
    };
    int first_tile = part.row_tiles - tiles_from(warp);
    int row_tiles = warp < tile_warps ? max(0, min(plan.rounds, tiles_from(warp))) : 0;
    int busy_warps =
        min(tile_warps, SL_DIVIDE_UP(tiles_from(0), GROUP_WARPS * plan.rounds) * GROUP_WARPS);

    /* Shared memory: the header, the slots of inputs, and the rings. */
    auto *rings = reinterpret_cast<unsigned char *>(&header() + 1) +
                  plan.slots * plan.batch / BLOCK * sizeof(input_rows);
    tiles += size_t(first_tile) * part.column_tiles + first_span * SPAN_TILES;
    strided_ring<1> ring(
        {reinterpret_cast<const unsigned char *>(tiles) + batch.expert * work.expert_bytes,
         row_tiles * spans * SPAN_TILES},
        sizeof(Tile), min(plan.ring_bytes / int(sizeof(Tile)), SL_RING_MAX_STAGES),
        rings + warp * plan.ring_bytes, header().rings[warp]);
    if (threadIdx.x < plan.slots) {
        header().filled[threadIdx.x].initialize(WARP);
        header().emptied[threadIdx.x].initialize(busy_warps);
    }
    list_rows(batch, call, all_spans * SPAN_STEPS);
    __syncthreads();
    if (work.first) wait_for_inputs();
    let_next_launch_start();

    input_slots inputs(plan);
    if (warp >= tile_warps)
        inputs.fill(call.in + first_span * SL_SPAN_COLUMNS, batch.count, spans * SPAN_STEPS,
                    warp - tile_warps);
    if (warp >= busy_warps) return;
    for (int round = 0; round < plan.rounds; round++) {
        batch_sums sums = {};
        multiply_row_tile<Tile>(sums, ring, round < row_tiles, inputs,
                                SL_DIVIDE_UP(batch.count, BLOCK), spans, call.weight_scale);
        if (round < row_tiles)
            store_sums(sums, batch.count, work.interleaved, part, first_tile + round, call);
    }
    if (blockIdx.x == 0 && blockIdx.y == 0) wait_for_inputs();
}

} // namespace
} // namespace sluice

cudaError_t sl_cuda_fused(const sl_tiled_matrix *matrix, const sl_fused_plan *plan,
                          const sl_fused *call, cudaStream_t stream) {
    using namespace sluice;
    cudaError_t error = cudaSuccess;
    for (int i = 0; i < matrix->part_count && !error; i++) {
        const sl_tiled_part &part = matrix->parts[i];
        int blocks = sl_fused_blocks(plan, &part);
        launch_shape shape{
            call->batches ? dim3(blocks, call->rows)
                          : dim3(SL_DIVIDE_UP(call->rows, plan->batch), blocks, plan->splits),
            (plan->groups + 1) * GROUP_WARPS * WARP, size_t(plan->shared_bytes), stream, true};
        error = with_tiles(part.type, matrix->tiles + part.offset, [&](auto *tiles) {
            return launch(fused_kernel<tile_of<decltype(tiles)>>, shape, tiles,
                          part_work{part, matrix->bytes, matrix->interleaved, i == 0}, *plan,
                          *call);
        });
    }
    return error;
}
