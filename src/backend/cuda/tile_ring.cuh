/* A warp's stream of tiles through shared memory, several in flight at once. */
#pragma once

#include "backend/cuda/layout.h"
#include "base/cuda/mma.cuh"

namespace sluice {

using namespace gpu;

/* Warp w of a block takes tiles w, w + SL_MATVEC_WARPS, and so on. Warps never wait for each other:
 * each has its own slots and barriers, and refills a slot as soon as it has read it. */
template <typename Tile>
class tile_ring {
  public:
    __device__ tile_ring(const Tile *tiles, int count, Tile *block_slots, uint64_t *barriers,
                         int stages)
        : next(tiles + warp_index()), end(tiles + count),
          slots(block_slots + warp_index() * stages), first_barrier(shared_address(barriers)),
          stages(stages) {
        if (lane_index() < stages)
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier(lane_index())),
                         "n"(ARRIVALS)
                         : "memory");
#if __CUDA_ARCH__ >= 900
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
        __syncwarp();
        for (int slot = 0; slot < stages; slot++) request(slot);
    }

    /* Waits for the warp's next tile. */
    __device__ const Tile &front() const {
#if __CUDA_ARCH__ >= 900
#define SL_BARRIER_POLL "try_wait"
#else
#define SL_BARRIER_POLL "test_wait"
#endif
        uint32_t arrived;
        do
            asm volatile("{ .reg .pred p; mbarrier." SL_BARRIER_POLL
                         ".parity.shared.b64 p, [%1], %2;"
                         "selp.u32 %0, 1, 0, p; }"
                         : "=r"(arrived)
                         : "r"(barrier(current)), "r"(parity)
                         : "memory");
        while (!arrived);
#undef SL_BARRIER_POLL
        return slots[current];
    }

    __device__ void pop() {
        __syncwarp();
        request(current);
        if (++current == stages) current = 0, parity ^= 1;
    }

  private:
    __device__ uint32_t barrier(int slot) const {
        return first_barrier + slot * sizeof(uint64_t);
    }

    __device__ void request(int slot) {
        if (next >= end) return;
        start_copy(slots + slot, next, barrier(slot));
        next += SL_MATVEC_WARPS;
    }

#if __CUDA_ARCH__ >= 900
    static constexpr int ARRIVALS = 1;

    /* Weights are read once a token, so they must not push what is reused out of L2. */
    static __device__ void start_copy(Tile *to, const Tile *from, uint32_t barrier) {
        if (lane_index() != 0) return;
        asm volatile(
            "{ .reg .b64 policy;"
            "createpolicy.fractional.L2::evict_first.b64 policy;"
            "mbarrier.arrive.expect_tx.shared.b64 _, [%2], %3;"
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
            " [%0], [%1], %3, [%2], policy; }" ::"r"(shared_address(to)),
            "l"(from), "r"(barrier), "n"(sizeof(Tile))
            : "memory");
    }
#else
    static constexpr int ARRIVALS = WARP;

    static __device__ void start_copy(Tile *to, const Tile *from, uint32_t barrier) {
        for (int i = lane_index(); i < sizeof(Tile) / sizeof(uint4); i += WARP)
            copy_async(reinterpret_cast<uint4 *>(to) + i,
                       reinterpret_cast<const uint4 *>(from) + i);
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
    }
#endif

    const Tile *next, *end;
    Tile *slots;
    uint32_t first_barrier, parity = 0;
    int stages, current = 0;
};

} // namespace sluice
