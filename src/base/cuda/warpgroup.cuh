/* Hopper's warpgroup products (sm_90a): four warps multiply 64 x 16 values in their registers by
 * up to 256 x 16 in shared memory, and go on with other work meanwhile. Sums and left operands lie
 * in the lanes as in mma.cuh, each warp having 16 of the rows. */
#pragma once

#include "base/cuda/mma.cuh"

namespace gpu {

constexpr int GROUP_WARPS = 4, GROUP_THREADS = GROUP_WARPS * WARP;

/* In a block of GROUPS groups that multiply and one that only copies, the last hands its registers
 * to the others. */
template <int GROUPS, int LEAST_COPYING>
struct register_shares {
    static constexpr int UNIT = 8, IN_ALL = 512 / (GROUPS + 1) / UNIT * UNIT * (GROUPS + 1);
    static constexpr int MULTIPLYING = (IN_ALL - LEAST_COPYING) / GROUPS / UNIT * UNIT;
    static constexpr int COPYING = IN_ALL - GROUPS * MULTIPLYING;
};

template <int GROUPS, int LEAST_COPYING = 32>
__device__ void give_up_registers() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(
        register_shares<GROUPS, LEAST_COPYING>::COPYING));
#endif
}

template <int GROUPS, int LEAST_COPYING = 32>
__device__ void take_registers() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(
        register_shares<GROUPS, LEAST_COPYING>::MULTIPLYING));
#endif
}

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

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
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

/* How the hardware is told of a half_tile's panel, from the given cell on. The panel is aligned to
 * 1024 bytes, and its permutation is the hardware's 128-byte swizzle. */
constexpr int EIGHT_ROWS = 64, SQUARE_PANEL = 8 * EIGHT_ROWS; /* in cells */

__device__ inline uint64_t describe_panel(const void *panel, int cell) {
    constexpr uint32_t SWIZZLE_128 = 1;
    uint32_t start = (shared_address(panel) & 0x3ffff) / 16;
    return uint64_t(SWIZZLE_128 << 30 | EIGHT_ROWS) << 32 | (start + (SQUARE_PANEL << 16) + cell);
}

/* The instruction names every register. Operands 0 to 5 are the others, so that the sums have the
 * same numbers in every form: here are those of 16 to 256 columns. */
#define GPU_BLOCK(b)                                                                               \
    "+f"(b.v[0]), "+f"(b.v[1]), "+f"(b.v[2]), "+f"(b.v[3]), "+f"(b.v[4]), "+f"(b.v[5]),            \
        "+f"(b.v[6]), "+f"(b.v[7])
#define GPU_SUMS_16 GPU_BLOCK(sums[0])
#define GPU_SUMS_32 GPU_SUMS_16, GPU_BLOCK(sums[1])
#define GPU_SUMS_48 GPU_SUMS_32, GPU_BLOCK(sums[2])
#define GPU_SUMS_64 GPU_SUMS_48, GPU_BLOCK(sums[3])
#define GPU_SUMS_80 GPU_SUMS_64, GPU_BLOCK(sums[4])
#define GPU_SUMS_96 GPU_SUMS_80, GPU_BLOCK(sums[5])
#define GPU_SUMS_112 GPU_SUMS_96, GPU_BLOCK(sums[6])
#define GPU_SUMS_128 GPU_SUMS_112, GPU_BLOCK(sums[7])
#define GPU_SUMS_144 GPU_SUMS_128, GPU_BLOCK(sums[8])
#define GPU_SUMS_160 GPU_SUMS_144, GPU_BLOCK(sums[9])
#define GPU_SUMS_176 GPU_SUMS_160, GPU_BLOCK(sums[10])
#define GPU_SUMS_192 GPU_SUMS_176, GPU_BLOCK(sums[11])
#define GPU_SUMS_208 GPU_SUMS_192, GPU_BLOCK(sums[12])
#define GPU_SUMS_224 GPU_SUMS_208, GPU_BLOCK(sums[13])
#define GPU_SUMS_240 GPU_SUMS_224, GPU_BLOCK(sums[14])
#define GPU_SUMS_256 GPU_SUMS_240, GPU_BLOCK(sums[15])
#define GPU_NAMES_16 "%6,%7,%8,%9,%10,%11,%12,%13"
#define GPU_NAMES_32 GPU_NAMES_16 ",%14,%15,%16,%17,%18,%19,%20,%21"
#define GPU_NAMES_48 GPU_NAMES_32 ",%22,%23,%24,%25,%26,%27,%28,%29"
#define GPU_NAMES_64 GPU_NAMES_48 ",%30,%31,%32,%33,%34,%35,%36,%37"
#define GPU_NAMES_80 GPU_NAMES_64 ",%38,%39,%40,%41,%42,%43,%44,%45"
#define GPU_NAMES_96 GPU_NAMES_80 ",%46,%47,%48,%49,%50,%51,%52,%53"
#define GPU_NAMES_112 GPU_NAMES_96 ",%54,%55,%56,%57,%58,%59,%60,%61"
#define GPU_NAMES_128 GPU_NAMES_112 ",%62,%63,%64,%65,%66,%67,%68,%69"
#define GPU_NAMES_144 GPU_NAMES_128 ",%70,%71,%72,%73,%74,%75,%76,%77"
#define GPU_NAMES_160 GPU_NAMES_144 ",%78,%79,%80,%81,%82,%83,%84,%85"
#define GPU_NAMES_176 GPU_NAMES_160 ",%86,%87,%88,%89,%90,%91,%92,%93"
#define GPU_NAMES_192 GPU_NAMES_176 ",%94,%95,%96,%97,%98,%99,%100,%101"
#define GPU_NAMES_208 GPU_NAMES_192 ",%102,%103,%104,%105,%106,%107,%108,%109"
#define GPU_NAMES_224 GPU_NAMES_208 ",%110,%111,%112,%113,%114,%115,%116,%117"
#define GPU_NAMES_240 GPU_NAMES_224 ",%118,%119,%120,%121,%122,%123,%124,%125"
#define GPU_NAMES_256 GPU_NAMES_240 ",%126,%127,%128,%129,%130,%131,%132,%133"
#define GPU_PRODUCT(N, LEFT, TURNS, ...)                                                           \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %5, 0;"                                       \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.f16.f16 {" GPU_NAMES_##N          \
                 "}," LEFT ", %4, add, 1, 1, " TURNS "; }"                                         \
                 : __VA_ARGS__, "+l"(right), "+r"(adds), GPU_SUMS_##N)

/* Starts sums[i] (+)= left * right^T for each i below BLOCKS. `panel` has BLOCKS * 16 rows, and
 * right is the n-th 16 columns of its i-th 16 rows. When TRANSPOSED, it is the first panel of a
 * tile of 64 rows, and right is the n-th 16 rows of the tile's i-th 16 columns, transposed. */
template <int BLOCKS, bool TRANSPOSED = false>
__device__ void start_product(block_sums *sums, left_operand left, const void *panel, int n,
                              bool add = true) {
    static_assert(BLOCKS >= 1 && BLOCKS <= 16, "no such form");
    uint64_t right = describe_panel(panel, n * (TRANSPOSED ? 2 * EIGHT_ROWS : 2));
    int adds = add;
#define GPU_HELD(N, TURN)                                                                          \
    GPU_PRODUCT(N, "{%0,%1,%2,%3}", TURN, "+r"(left.bits.x), "+r"(left.bits.y), "+r"(left.bits.z), \
                "+r"(left.bits.w))
#define GPU_FORM(N)                                                                                \
    if constexpr (BLOCKS * BLOCK == N && TRANSPOSED) GPU_HELD(N, "1");                             \
    if constexpr (BLOCKS * BLOCK == N && !TRANSPOSED) GPU_HELD(N, "0")
#define GPU_FORMS(A, B, C, D)                                                                      \
    GPU_FORM(A);                                                                                   \
    GPU_FORM(B);                                                                                   \
    GPU_FORM(C);                                                                                   \
    GPU_FORM(D)
    GPU_FORMS(16, 32, 48, 64);
    GPU_FORMS(80, 96, 112, 128);
    GPU_FORMS(144, 160, 176, 192);
    GPU_FORMS(208, 224, 240, 256);
#undef GPU_FORMS
#undef GPU_FORM
#undef GPU_HELD
}

/* The same for 64 columns of sums, where left too is the n-th 16 columns of a panel of 64 rows. */
__device__ inline void start_shared_product(block_sums *sums, const void *left_panel,
                                            const void *right_panel, int n) {
    uint64_t left = describe_panel(left_panel, 2 * n), right = describe_panel(right_panel, 2 * n);
    int adds = true, unused[3] = {};
    GPU_PRODUCT(64, "%0", "0, 0", "+l"(left), "+r"(unused[0]), "+r"(unused[1]), "+r"(unused[2]));
}
#endif

} // namespace gpu
