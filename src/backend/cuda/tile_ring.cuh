/* A warp's stream of tiles through shared memory, several in flight at once. */
#pragma once

#include "base/cuda/barrier.cuh"

namespace sluice {

using namespace gpu;

/* A warp starts a copy into shared memory, which makes COPY_ARRIVALS arrivals when it has ended. */
template <cache_use USE>
__device__ void copy_by_warp(void *to, const void *from, int bytes, barrier &done) {
#if __CUDA_ARCH__ >= 900
    if (is_elected_lane()) {
        done.arrive_expecting(bytes);
        copy_bulk<USE>(to, from, bytes, done);
    }
#else
    for (int at = lane_index() * 16; at < bytes; at += WARP * 16)
        copy_async(static_cast<char *>(to) + at, static_cast<const char *>(from) + at);
    done.arrive_after_copies();
#endif
}

#if __CUDA_ARCH__ >= 900
constexpr int COPY_ARRIVALS = 1;
#else
constexpr int COPY_ARRIVALS = WARP;
#endif

/* The order of a ring's tiles: every STRIDE-th of `count`, starting with the first. */
template <int STRIDE>
struct strided_walk {
    const unsigned char *tile;
    int count;

    __device__ bool has_ended() const { return count <= 0; }
    __device__ const void *place(int) const { return tile; }
    __device__ void move(size_t bytes) { tile += bytes; }
    __device__ void advance(int tile_bytes) { tile += STRIDE * tile_bytes, count -= STRIDE; }
};

/* Warps never wait for each other: each has its own slots and barriers, and refills a slot as soon
 * as it has read it. */
template <typename Walk>
class tile_ring {
  public:
    __device__ tile_ring(Walk walk, int tile_bytes, int stages, unsigned char *slots,
                         barrier *barriers)
        : walk(walk), slots(slots), barriers(barriers), tile_bytes(tile_bytes), stages(stages) {
        if (lane_index() < stages) barriers[lane_index()].initialize(COPY_ARRIVALS);
        fence_shared_accesses();
        __syncwarp();
    }

    /* One of these two requests the first tiles. An expert's offset is known only late. */
    __device__ void start_at(size_t offset) {
        walk.move(offset);
        start();
    }

    __device__ void start() {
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
        if (!walk.has_ended()) {
            fence_shared_accesses();
            __syncwarp();
            request(current);
        }
        if (++current == stages) current = 0, parity ^= 1;
    }

  private:
    __device__ void request(int slot) {
        if (walk.has_ended()) return;
        copy_by_warp<cache_use::once>(slots + slot * tile_bytes, walk.place(tile_bytes), tile_bytes,
                                      barriers[slot]);
        walk.advance(tile_bytes);
    }

    Walk walk;
    unsigned char *slots;
    barrier *barriers;
    int tile_bytes, stages, current = 0, parity = 0;
};

template <int STRIDE>
using strided_ring = tile_ring<strided_walk<STRIDE>>;

} // namespace sluice
