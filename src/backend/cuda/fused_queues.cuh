/* The two queues in shared memory that feed the fused product: one of inputs, 64 columns a step,
 * and one of tiles. One warp fills each, and every multiplying warp reads both. */
#pragma once

#include "backend/cuda/kernels.h"
#include "backend/cuda/tile_ring.cuh"
#include "base/cuda/launch.cuh"
#include "base/cuda/tensor_map.cuh"

namespace sluice {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool ON_HOPPER = true;
#else
constexpr bool ON_HOPPER = false;
#endif
constexpr int TEAM_BLOCKS = ON_HOPPER ? 2 : 1;

using input_rows = half_tile<BLOCK, SL_STEP_COLUMNS>;
static_assert(BOX_COLUMNS == SL_STEP_COLUMNS, "a box is made of those");

struct queue_barriers {
    barrier filled[SL_FUSED_MOST_SLOTS], emptied[SL_FUSED_MOST_SLOTS];

    __device__ void initialize(int fillers, int readers) {
        if (threadIdx.x >= SL_FUSED_MOST_SLOTS) return;
        filled[threadIdx.x].initialize(fillers);
        emptied[threadIdx.x].initialize(readers);
    }
};

/* The slots of inputs follow, and then those of tiles. */
struct alignas(1024) fused_header {
    queue_barriers inputs, tiles;
};

static_assert(sizeof(fused_header) == SL_FUSED_HEADER_BYTES, "the plan must know its size");

__device__ inline fused_header &header() {
    return shared_memory<fused_header>();
}

__device__ inline void open_queues(int readers) {
    header().inputs.initialize(ON_HOPPER ? 1 : WARP, TEAM_BLOCKS * readers);
    header().tiles.initialize(COPY_ARRIVALS, readers);
    fence_shared_accesses();
    __syncthreads();
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    publish_barriers();
#endif
}

/* A warp's place in a queue. */
struct queue_place {
    unsigned count = 0; /* skips the slots that the plan does not use */

    __device__ int slot() const { return count % SL_FUSED_MOST_SLOTS; }
    __device__ int parity() const { return count / SL_FUSED_MOST_SLOTS % 2; }
    __device__ void advance(int slots, int by = 1) {
        count += slot() + by < slots ? by : SL_FUSED_MOST_SLOTS + by - slots;
    }
};

class input_queue {
  public:
    __device__ explicit input_queue(const sl_fused_plan &plan) : plan(plan) {}

    /* Each block of a team fetches its share of the boxes, for all of them. */
    __device__ void push([[maybe_unused]] const CUtensorMap &map,
                         [[maybe_unused]] const uint16_t *in, [[maybe_unused]] int columns,
                         sl_batch batch, int column) {
        barrier &filled = header().inputs.filled[at.slot()];
        input_rows *to = rows_in(at.slot());
        await_room();
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        if (!is_elected_lane()) return;
        filled.arrive_expecting(((batch.count + plan.box - 1) & -plan.box) *
                                (sizeof(input_rows) / BLOCK));
#pragma unroll 1
        for (unsigned row = blockIdx.z * plan.box; row < batch.count; row += TEAM_BLOCKS * plan.box)
            copy_box_to_all<TEAM_BLOCKS>(to + row / BLOCK, map, batch.first + row, column, filled);
#else
        in += size_t(batch.first) * columns + column + lane_index() % input_rows::CELLS * 8;
        for (int row = lane_index() / input_rows::CELLS; row < SL_ROUND_UP(batch.count, BLOCK);
             row += WARP / input_rows::CELLS)
            copy_async(&to[row / BLOCK].cell(row % BLOCK, lane_index() % input_rows::CELLS),
                       in + min(row, batch.count - 1) * columns);
        filled.arrive_after_copies();
#endif
    }

    /* A block must not end while its team mate has yet to arrive at its barriers. */
    __device__ void drain() {
        for (int i = 0; i < plan.input_slots; i++) await_room();
    }

    /* Readers take the slots of a turn together, as steps of it. */
    __device__ input_rows *wait(int step) const {
        header().inputs.filled[at.slot() + step].wait(at.parity());
        return rows_in(at.slot()) + step * (unsigned(plan.batch) / BLOCK);
    }

    __device__ void release(int step, bool wanted = true) {
        barrier &emptied = header().inputs.emptied[at.slot() + step];
        if (wanted && step == SL_FUSED_TURN_STEPS - 1)
            at.advance(plan.input_slots, SL_FUSED_TURN_STEPS);
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        emptied.arrive_in(lane_index(), wanted && lane_index() < TEAM_BLOCKS);
#else
        emptied.arrive_as_warp();
#endif
    }

    __device__ input_rows *rows_in(int slot) const {
        return reinterpret_cast<input_rows *>(&header() + 1) +
               slot * (unsigned(plan.batch) / BLOCK);
    }

  private:
    __device__ void await_room() {
        header().inputs.emptied[at.slot()].wait(at.parity() ^ 1);
        at.advance(plan.input_slots);
    }

    const sl_fused_plan &plan;
    queue_place at;
};

/* A slot has one tile for each of WARPS warps. */
template <int WARPS>
class tile_queue {
  public:
    __device__ explicit tile_queue(const sl_fused_plan &plan) : plan(plan) {}

    /* Warps beyond the stripe's `count` row tiles work on whatever their place holds. */
    template <cache_use USE>
    __device__ void push(const unsigned char *from, int tile_bytes, int stride, int count) {
        barrier &filled = header().tiles.filled[at.slot()];
        unsigned char *to = place(0);
        header().tiles.emptied[at.slot()].wait(at.parity() ^ 1);
        at.advance(plan.tile_slots);
#if __CUDA_ARCH__ >= 900
        if (is_elected_lane()) {
            filled.arrive_expecting(count * tile_bytes);
#pragma unroll 2
            for (int i = 0; i < count; i++, to += plan.tile_bytes, from += stride)
                copy_bulk<USE>(to, from, tile_bytes, filled);
        }
        __syncwarp();
#else
        for (int i = 0; i < count; i++, to += plan.tile_bytes, from += stride)
            for (int byte = lane_index() * 16; byte < tile_bytes; byte += WARP * 16)
                copy_async(to + byte, from + byte);
        filled.arrive_after_copies();
#endif
    }

    __device__ void wait() const {
        header().tiles.filled[at.slot()].wait(at.parity());
    }

    template <typename Tile>
    __device__ const Tile &front(int warp) const {
        return *reinterpret_cast<const Tile *>(place(warp));
    }

    /* A bulk copy is not ordered after earlier loads of its slot without the fence. */
    __device__ void pop() {
        fence_shared_accesses();
        header().tiles.emptied[at.slot()].arrive_as_warp();
        at.advance(plan.tile_slots);
    }

  private:
    __device__ unsigned char *place(int warp) const {
        return reinterpret_cast<unsigned char *>(input_queue(plan).rows_in(plan.input_slots)) +
               (at.slot() * WARPS + warp) * plan.tile_bytes;
    }

    const sl_fused_plan &plan;
    queue_place at;
};

} // namespace sluice
