/* A tiled matrix times prompt rows, unpacked in registers on its way to the tensor cores.
 *
 * Cost:     unpacking a weight takes about as long as multiplying it by 100 rows. On Hopper the two
 *           overlap: groups of warps take turns at the tensor cores, and unpack between turns.
 * Mapping:  a block stays for many items (see fused_plan.h). The weights are the left operand, a
 *           row tile to each warp. A batch of rows is the right operand, so an expert with few rows
 *           wastes little. One more group fills the queues, and runs ahead into the next item.
 * Numerics: an output is one fp32 sum of fp16 products, in operand order, for each split. */
#include "backend/cuda/fused_queues.cuh"
#include "backend/cuda/tiles.cuh"
#include "base/cuda/warpgroup.cuh"

namespace sluice {
namespace {

constexpr int STEP_BLOCKS = SL_STEP_COLUMNS / BLOCK, TURN_STEPS = SL_FUSED_TURN_STEPS;
constexpr int TURN_BLOCKS = TURN_STEPS * STEP_BLOCKS;
using turn_weights = left_operand[TURN_BLOCKS];

struct product {
    CUtensorMap inputs; /* on Hopper */
    sl_tiled_matrix matrix;
    sl_fused_plan plan;
    sl_fused call;
};

/* The block's share of an item. */
struct stripe_work {
    sl_batch batch;
    int part, first_tile, split, first_span, spans, next = blockIdx.x;

    /* To the team's next item. False when there is none. */
    __device__ __forceinline__ bool advance(const product &all) {
        int n = next;
        next += gridDim.x;
        const sl_fused_plan &plan = all.plan;
        sl_fused_item item =
            all.call.batches ? listed_item(all, n) : sl_fused_item_at(&plan, all.call.rows, n);
        batch = {uniform(item.batch.expert), uniform(item.batch.first), uniform(item.batch.count)},
        split = item.split;
        int stripe = item.bundle * TEAM_BLOCKS + blockIdx.z;
        for (part = 0; part + 1 < all.matrix.part_count; part++) {
            int stripes = sl_fused_stripes(&all.matrix.parts[part], plan.groups);
            if (stripe < stripes) break;
            stripe -= stripes;
        }
        first_tile = stripe * plan.groups * GROUP_WARPS;
        unsigned all_spans = SL_DIVIDE_UP(all.matrix.columns, SL_SPAN_COLUMNS);
        first_span = split * all_spans / plan.splits;
        spans = (split + 1) * all_spans / plan.splits - first_span;
        return batch.count > 0;
    }

  private:
    static __device__ sl_fused_item listed_item(const product &all, unsigned n) {
        int index = n / all.plan.bundles, bundle = n % all.plan.bundles;
        if (index >= all.call.most_batches) return {};
        const sl_batch &batch = all.call.batches[index];
        return {{__ldcg(&batch.expert), __ldcg(&batch.first), __ldcg(&batch.count)}, bundle, 0};
    }
};

__device__ void feed_inputs(const product &all) {
    input_queue inputs(all.plan);
    for (stripe_work work; work.advance(all);) {
        int end = (work.first_span + work.spans) * SL_SPAN_COLUMNS;
#pragma unroll 1
        for (int column = work.first_span * SL_SPAN_COLUMNS; column < end;
             column += SL_STEP_COLUMNS) {
            inputs.push(all.inputs, all.call.in, sl_padded_columns(all.matrix.columns), work.batch,
                        column);
            __syncwarp();
        }
    }
    inputs.drain();
}

template <int WARPS>
__device__ void feed_tiles(const product &all) {
    tile_queue<WARPS> tiles(all.plan);
    bool read_once = all.call.batches || all.call.rows <= all.plan.batch;
    for (stripe_work work; work.advance(all);) {
        const sl_tiled_part &part = all.matrix.parts[work.part];
        int span_tiles =
            part.tile_columns == SL_SPAN_COLUMNS ? 1 : SL_SPAN_COLUMNS / SL_STEP_COLUMNS;
        int count = max(0, min(part.row_tiles - work.first_tile, WARPS)),
            stride = part.column_tiles * part.tile_bytes;
        const unsigned char *from = all.matrix.tiles + work.batch.expert * all.matrix.bytes +
                                    part.offset + size_t(work.first_tile) * stride +
                                    work.first_span * span_tiles * part.tile_bytes;
#pragma unroll 1
        for (int i = 0; i < work.spans * span_tiles; i++, from += part.tile_bytes)
            if (read_once)
                tiles.template push<cache_use::once>(from, part.tile_bytes, stride, count);
            else
                tiles.template push<cache_use::again>(from, part.tile_bytes, stride, count);
    }
    if (!ON_HOPPER) close_copy_group(), wait_for_copies<0>(); /* copies must not outlive the warp */
}

/* The span's first or second half. Of each read, only the part in use is really loaded. midway()
 * comes before the second step's weights. */
template <typename Tile, int TURN, typename Queue, typename Midway>
__device__ __forceinline__ void unpack(turn_weights &weights, Queue &tiles, int warp, float scale,
                                       Midway midway) {
    constexpr int TILE_BLOCKS = Tile::COLUMNS / BLOCK;
    typename Tile::share shares[2];
#pragma unroll
    for (int i = 0; i < TURN_BLOCKS; i++) {
        int n = (TURN * TURN_BLOCKS + i) % TILE_BLOCKS;
        if (i == TURN_BLOCKS / 2) midway();
        if (n == 0) tiles.wait();
        if (n == 0 || i == 0) tiles.template front<Tile>(warp).read(lane_index(), shares);
        weights[i] = as_operand<Tile>(shares, n, scale);
        if (n == TILE_BLOCKS - 1) tiles.pop();
    }
}

/* A warp's sums, for up to MOST_BLOCKS blocks of rows. */
template <int GROUPS, int MOST_BLOCKS>
class batch_sums {
  public:
    __device__ batch_sums(const product &all, int group)
        : all(all), inputs(all.plan), group(group) {
        if (group == GROUPS - 1) pass_turn();
    }

    /* Takes back the turn that was passed on last. */
    __device__ void close() const {
        if (group == 0) await_turn();
    }

    /* sums (+)= weights * the next inputs^T, for a number of blocks in the given range. */
    template <int LEAST = 1, int MOST = MOST_BLOCKS>
    __device__ __forceinline__ void multiply_turn(turn_weights &weights, int blocks, bool add) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        if constexpr (LEAST < MOST) {
            constexpr int MIDDLE = (LEAST + MOST) / 2;
            if (blocks <= MIDDLE)
                multiply_turn<LEAST, MIDDLE>(weights, blocks, add);
            else
                multiply_turn<MIDDLE + 1, MOST>(weights, blocks, add);
        } else {
#pragma unroll
            for (int step = 0; step < TURN_STEPS; step++) {
                input_rows *rows = inputs.wait(step);
                if (step == 0) pin(weights), await_turn();
                begin_products();
#pragma unroll
                for (int n = 0; n < STEP_BLOCKS; n++)
                    start_product<MOST>(sums, weights[step * STEP_BLOCKS + n], rows, n,
                                        add || step || n);
                close_product_group();
            }
            pass_turn();
        }
#else
        if (!add)
#pragma unroll
            for (block_sums &block : sums) block = {};
#pragma unroll
        for (int step = 0; step < TURN_STEPS; step++) {
            input_rows *rows = inputs.wait(step);
#pragma unroll
            for (int block = 0; block < MOST_BLOCKS; block++) {
                if (block >= blocks) break;
#pragma unroll
                for (int n = 0; n < STEP_BLOCKS; n++)
                    multiply(sums[block], weights[step * STEP_BLOCKS + n], rows[block].right(0, n));
            }
            inputs.release(step);
        }
#endif
    }

    /* Waits for a step of the latest turn, if there was one, and frees its inputs. */
    template <int STEP>
    __device__ __forceinline__ void finish([[maybe_unused]] bool started = true) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        wait_for_products<TURN_STEPS - 1 - STEP>();
        if (STEP == TURN_STEPS - 1) pin(sums);
        inputs.release(STEP, started);
#endif
    }

    __device__ __forceinline__ void store(const stripe_work &work, int row_tile) const {
        const sl_fused &call = all.call;
        const sl_tiled_part &part = all.matrix.parts[work.part];
        if (row_tile >= part.row_tiles) return;
        int upper = row_tile * SL_TILE_ROWS + block_sums::row(0);
        int pair = row_tile * HALF_ROWS + block_sums::row(0);
        bool has_upper = upper < part.rows, has_lower = upper + HALF_ROWS < part.rows;
        if (call.paired_out)
            for_each_row(call.paired_out + pair, work, [](uint32_t *out, float2 sum, bool wanted) {
                store_if(wanted, out, pack_halves(sum.x, sum.y));
            });
        else if (all.matrix.interleaved)
            for_each_row(call.out + pair, work, [](float *out, float2 sum, bool wanted) {
                store_if(wanted, out, sum.y * silu(sum.x));
            });
        else
            for_each_row(call.out + part.first_row + upper, work,
                         [&](float *out, float2 sum, bool wanted) {
                             store_if(wanted && has_upper, out, sum.x);
                             store_if(wanted && has_lower, out + HALF_ROWS, sum.y);
                         });
    }

  private:
    /* Calls put(place, upper and lower sum, whether the batch has it) for the lane's rows. */
    template <typename Out, typename Put>
    __device__ __forceinline__ void for_each_row(Out *out, const stripe_work &work, Put put) const {
        int first = work.batch.first + block_sums::column(0),
            rows = work.batch.count - block_sums::column(0);
        unsigned stride = all.call.out_stride;
        float scale = all.call.out_scale;
        out += size_t(work.split * all.call.rows + first) * stride;
#pragma unroll
        for (int block = 0; block < MOST_BLOCKS; block++) {
            if (block % 2 == 0 && block * BLOCK >= work.batch.count) break;
#pragma unroll
            for (int e : {0, 1, 4, 5}) {
                int row = block * BLOCK + 2 * (e & 4) + e % 2;
                put(out + uint64_t(row) * stride,
                    float2{sums[block].v[e] * scale, sums[block].v[e + 2] * scale}, row < rows);
            }
        }
    }

    __device__ void await_turn() const {
        if (ON_HOPPER) wait_at<2 * GROUP_THREADS>(1 + group);
    }
    __device__ void pass_turn() const {
        if (ON_HOPPER) arrive_at<2 * GROUP_THREADS>(group + 1 < GROUPS ? group + 2 : 1);
    }

    const product &all;
    input_queue inputs;
    int group;
    block_sums sums[MOST_BLOCKS] = {};
};

template <int GROUPS>
__device__ __forceinline__ void multiply_items(const product &all, int warp) {
    constexpr int MOST_BLOCKS = SL_FUSED_HELD_ROWS(GROUPS, ON_HOPPER) / BLOCK;
    /* Two groups cannot hide each other's unpacking, but have the registers to hide their own. */
    constexpr bool UNPACKS_AHEAD = ON_HOPPER && GROUPS == 2;
    tile_queue<GROUPS * GROUP_WARPS> tiles(all.plan);
    batch_sums<GROUPS, MOST_BLOCKS> sums(all, warp / GROUP_WARPS);
    for (stripe_work work; work.advance(all);) {
        sl_type type = all.matrix.parts[uniform(work.part)].type;
        int blocks = uniform(SL_DIVIDE_UP(work.batch.count, BLOCK)), spans = uniform(work.spans);
        auto take_turn = [&](auto turn, turn_weights &weights, bool is_later)
            __attribute__((always_inline)) {
            with_tiles(
                type, nullptr, [&](auto *kind) __attribute__((always_inline)) {
                    unpack<tile_of<decltype(kind)>, turn.value>(
                        weights, tiles, warp, all.call.weight_scale, [&] {
                            if (UNPACKS_AHEAD) sums.template finish<0>(is_later);
                        });
                });
            if (UNPACKS_AHEAD) pin(weights), sums.template finish<1>(is_later);
            sums.multiply_turn(weights, blocks, is_later);
            if (!UNPACKS_AHEAD) sums.template finish<0>(), sums.template finish<1>();
        };
        turn_weights first, second;
#pragma unroll 1
        for (int span = 0; span < spans; span++) {
            take_turn(std::integral_constant<int, 0>(), first, span > 0);
            take_turn(std::integral_constant<int, 1>(), second, true);
        }
        if (UNPACKS_AHEAD) sums.template finish<0>(), sums.template finish<1>();
        sums.store(work, work.first_tile + warp);
        __syncwarp();
    }
    sums.close();
}

/* Forms with more groups are empty but on Hopper, and say so by their limit of one thread. */
template <int GROUPS>
constexpr int THREADS = (GROUPS + 1) * GROUP_THREADS;
template <int GROUPS>
constexpr bool IS_BUILT = ON_HOPPER || GROUPS == SL_FUSED_LEAST_GROUPS;

template <int GROUPS>
__global__ void __launch_bounds__(IS_BUILT<GROUPS> ? THREADS<GROUPS> : 1, 1)
    fused_kernel(const __grid_constant__ product all) {
    if constexpr (IS_BUILT<GROUPS>) {
        constexpr int WARPS = GROUPS * GROUP_WARPS;
        int warp = uniform_warp_index();
        let_next_launch_start();
        open_queues(WARPS);
        /* Only the tiles of a plain matrix are known before the launch ahead has ended. */
        if (warp != WARPS || all.call.batches) wait_for_inputs();
        if (warp >= WARPS) {
            give_up_registers<GROUPS>();
            if (warp == WARPS) feed_tiles<WARPS>(all);
            if (warp == WARPS + 1) feed_inputs(all);
        } else {
            take_registers<GROUPS>();
            multiply_items<GROUPS>(all, warp);
        }
    }
}

} // namespace
} // namespace sluice

using namespace sluice;

bool sl_cuda_is_hopper(void) {
    return allows_threads(fused_kernel<SL_FUSED_MOST_GROUPS>, THREADS<SL_FUSED_MOST_GROUPS>);
}

cudaError_t sl_cuda_fused(const sl_tiled_matrix *matrix, const sl_fused_plan *plan,
                          const sl_fused *call, cudaStream_t stream) {
    if ((plan->team_blocks > 1) != sl_cuda_is_hopper()) return cudaErrorInvalidConfiguration;
    product all{{}, *matrix, *plan, *call};
    if (plan->team_blocks > 1)
        if (cudaError_t error = map_rows(&all.inputs, call->in, call->rows,
                                         sl_padded_columns(matrix->columns), plan->box))
            return error;
    auto kernel = plan->groups == 2   ? fused_kernel<2>
                  : plan->groups == 3 ? fused_kernel<3>
                                      : fused_kernel<4>;
    return launch(kernel,
                  {dim3(plan->teams, 1, plan->team_blocks), (plan->groups + 1) * GROUP_THREADS,
                   size_t(plan->shared_bytes), stream, true, plan->team_blocks},
                  all);
}
