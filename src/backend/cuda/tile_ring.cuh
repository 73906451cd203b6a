/* A warp's stream of tiles through shared memory, several in flight at once. */
#pragma once

#include "base/cuda/barrier.cuh"

namespace sluice {

using namespace gpu;

/* Takes every STRIDE-th of `count` tiles, starting with the first. Warps never wait for each other:
 * each has its own slots and barriers, and refills a slot as soon as it has read it. */
template <int STRIDE>
class tile_ring {
  public:
    __device__ tile_ring(const unsigned char *tiles, int count, int tile_bytes, int stages,
                         unsigned char *slots, barrier *barriers)
        : next(tiles), slots(slots), barriers(barriers), tile_bytes(tile_bytes), stages(stages),
          unrequested(count) {
        if (lane_index() < stages) barriers[lane_index()].initialize(ARRIVALS);
        fence_shared_accesses();
        __syncwarp();
#pragma unroll 1
        for (int slot = 0; slot < stages; slot++) request(slot);
    }

    /* Until the warp's next tile is at the front. */
    __device__ void wait() const {
        barriers[current].wait(parity);
    }

    template <typename Tile>
    __device__ const Tile &front() const {
        return reinterpret_cast<const Tile *>(slots)[current];
    }

    /* A bulk copy is not ordered after earlier loads of its slot without the fence. */
    __device__ void pop() {
        fence_shared_accesses();
        __syncwarp();
        request(current);
        if (++current == stages) current = 0, parity ^= 1;
    }

  private:
    __device__ void request(int slot) {
        if (unrequested <= 0) return;
        unsigned char *to = slots + slot * tile_bytes;
#if __CUDA_ARCH__ >= 900
        if (is_elected_lane()) {
            barriers[slot].arrive_expecting(tile_bytes);
            copy_bulk<cache_use::once>(to, next, tile_bytes, barriers[slot]);
        }
#else
        for (int at = lane_index() * 16; at < tile_bytes; at += WARP * 16)
            copy_async(to + at, next + at);
        barriers[slot].arrive_after_copies();
#endif
        next += STRIDE * tile_bytes;
        unrequested -= STRIDE;
    }

#if __CUDA_ARCH__ >= 900
    static constexpr int ARRIVALS = 1;
#else
    static constexpr int ARRIVALS = WARP;
#endif

    const unsigned char *next;
    unsigned char *slots;
    barrier *barriers;
    int tile_bytes, stages, unrequested, current = 0, parity = 0;
};

} // namespace sluice
