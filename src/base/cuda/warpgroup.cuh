/* Hopper's warpgroup products (sm_90a): four warps multiply 64 x 16 values in their registers by
 * 64 x 16 in shared memory, and go on with other work meanwhile. Sums and left operands lie in the
 * lanes as in mma.cuh, each warp having 16 of the rows. */
#pragma once

#include "base/cuda/mma.cuh"

namespace gpu {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/* Stops the compiler from moving a use or a change of these registers past this point. */
template <int BLOCKS>
__device__ void pin(block_sums (&blocks)[BLOCKS]) {
#pragma unroll
    for (int n = 0; n < BLOCKS; n++)
#pragma unroll
        for (int e = 0; e < block_sums::HELD; e++)
            asm volatile("" : "+f"(blocks[n].v[e])::"memory");
}

template <int BLOCKS>
__device__ void pin(left_operand (&blocks)[BLOCKS]) {
#pragma unroll
    for (left_operand &block : blocks)
        asm volatile(""
                     : "+r"(block.bits.x), "+r"(block.bits.y), "+r"(block.bits.z),
                       "+r"(block.bits.w)::"memory");
}

/* Comes before products whose registers other instructions have touched. */
template <typename... Registers>
__device__ void begin_products(Registers &...registers) {
    (pin(registers), ...);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void close_product_group() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Waits until at most PENDING of the latest groups are unfinished; `sums` are then ready. */
template <int PENDING, typename... Sums>
__device__ void wait_for_products(Sums &...sums) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
    (pin(sums), ...);
}

/* Starts sums[0..3] (+)= left * right^T, where right is the n-th 16 columns of the tile, or when
 * TRANSPOSED its n-th 16 rows, transposed. The tile is aligned to 1024 bytes; its permutation is
 * the hardware's 128-byte swizzle. */
template <bool TRANSPOSED>
__device__ void start_product(block_sums *sums, const left_operand &left,
                              const half_tile<64, 64> &tile, int n, bool add) {
    constexpr uint64_t EIGHT_ROWS = 1024 / 16, SWIZZLE_128 = 1;
    constexpr uint64_t FORM = SWIZZLE_128 << 62 | EIGHT_ROWS << 32 | EIGHT_ROWS << 16;
    uint32_t start = (shared_address(&tile) & 0x3ffff) / 16 + n * (TRANSPOSED ? 2 * EIGHT_ROWS : 2);
#define GPU_BLOCK(b)                                                                               \
    "+f"(b.v[0]), "+f"(b.v[1]), "+f"(b.v[2]), "+f"(b.v[3]), "+f"(b.v[4]), "+f"(b.v[5]),            \
        "+f"(b.v[6]), "+f"(b.v[7])
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %37, 0;"
                 "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16"
                 "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
                 "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31},"
                 "{%32,%33,%34,%35}, %36, add, 1, 1, %38; }"
                 : GPU_BLOCK(sums[0]), GPU_BLOCK(sums[1]), GPU_BLOCK(sums[2]), GPU_BLOCK(sums[3])
                 : "r"(left.bits.x), "r"(left.bits.y), "r"(left.bits.z), "r"(left.bits.w),
                   "l"(FORM | start), "r"(int(add)), "n"(int(TRANSPOSED)));
#undef GPU_BLOCK
}
#endif

} // namespace gpu
