/* Hopper's warpgroup products (sm_90a): four warps multiply 64 x 16 values in their registers by
 * up to 128 x 16 in shared memory, and go on with other work meanwhile. Sums and left operands lie
 * in the lanes as in mma.cuh, each warp having 16 of the rows. */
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

/* How the hardware is told of a tile 64 wide, from the given cell on. The tile is aligned to 1024
 * bytes, and its permutation is the hardware's 128-byte swizzle. */
constexpr int EIGHT_ROWS = 64; /* in cells */

__device__ inline uint64_t describe_tile(const void *tile, int cell) {
    constexpr uint32_t SWIZZLE_128 = 1;
    uint32_t start = (shared_address(tile) & 0x3ffff) / 16;
    return uint64_t(SWIZZLE_128 << 30 | EIGHT_ROWS) << 32 | (start + (EIGHT_ROWS << 16) + cell);
}

/* Starts sums[i] (+)= left * right^T for each i below BLOCKS. `tile` is BLOCKS * 16 rows of a
 * half_tile that is 64 wide, and right is the n-th 16 columns of its i-th 16 rows; when TRANSPOSED,
 * the n-th 16 rows of its i-th 16 columns, transposed. */
template <int BLOCKS, bool TRANSPOSED = false>
__device__ void start_product(block_sums *sums, const left_operand &left, const void *tile, int n,
                              bool add = true) {
    static_assert(BLOCKS % 2 == 0 && BLOCKS <= 8 && (!TRANSPOSED || BLOCKS == 4), "no such form");
    uint64_t right = describe_tile(tile, n * (TRANSPOSED ? 2 * EIGHT_ROWS : 2));
#define GPU_BLOCK(b)                                                                               \
    "+f"(b.v[0]), "+f"(b.v[1]), "+f"(b.v[2]), "+f"(b.v[3]), "+f"(b.v[4]), "+f"(b.v[5]),            \
        "+f"(b.v[6]), "+f"(b.v[7])
#define GPU_SUMS(i) GPU_BLOCK(sums[i]), GPU_BLOCK(sums[i + 1])
#define GPU_NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define GPU_NAMES_64 GPU_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define GPU_NAMES_96 GPU_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define GPU_NAMES_128                                                                              \
    GPU_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define GPU_PRODUCT(N, OPERANDS, ADD, TURN, ...)                                                   \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, " ADD ", 0;"                                  \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.f16.f16 {" GPU_NAMES_##N          \
                 "}," OPERANDS ", add, 1, 1, " TURN "; }"                                          \
                 : __VA_ARGS__                                                                     \
                 : "r"(left.bits.x), "r"(left.bits.y), "r"(left.bits.z), "r"(left.bits.w),         \
                   "l"(right), "r"(int(add)), "n"(int(TRANSPOSED)))
    if constexpr (BLOCKS == 2) GPU_PRODUCT(32, "{%16,%17,%18,%19}, %20", "%21", "%22", GPU_SUMS(0));
    if constexpr (BLOCKS == 4)
        GPU_PRODUCT(64, "{%32,%33,%34,%35}, %36", "%37", "%38", GPU_SUMS(0), GPU_SUMS(2));
    if constexpr (BLOCKS == 6)
        GPU_PRODUCT(96, "{%48,%49,%50,%51}, %52", "%53", "%54", GPU_SUMS(0), GPU_SUMS(2),
                    GPU_SUMS(4));
    if constexpr (BLOCKS == 8)
        GPU_PRODUCT(128, "{%64,%65,%66,%67}, %68", "%69", "%70", GPU_SUMS(0), GPU_SUMS(2),
                    GPU_SUMS(4), GPU_SUMS(6));
#undef GPU_PRODUCT
#undef GPU_NAMES_128
#undef GPU_NAMES_96
#undef GPU_NAMES_64
#undef GPU_NAMES_32
#undef GPU_SUMS
#undef GPU_BLOCK
}
#endif

} // namespace gpu
