/* fp16 tensor-core products in 16 x 16 blocks, and the shared-memory tiles that feed them.
 *
 * Lane 4g + t of a warp holds, of a block of sums, rows g and g + 8 at columns 2t, 2t + 1, 2t + 8
 * and 2t + 9. Operands are held likewise, so one product's sums feed the next from registers. */
#pragma once

#include "base/cuda/warp.cuh"

namespace gpu {

constexpr int BLOCK = 16;

/* The two operands of sums += left * right^T. */
struct left_operand {
    uint4 bits;
};

struct right_operand {
    uint4 bits;
};

struct block_sums {
    static constexpr int HELD = 8;
    float v[HELD];

    /* Where v[e] lies: 0 for the lane's upper row and 1 for its lower, then row and column. */
    static constexpr __device__ int half(int e) { return e / 2 % 2; }
    static __device__ int row(int e) { return lane_index() / 4 + half(e) * 8; }
    static __device__ int column(int e) { return e / 4 * 8 + lane_index() % 4 * 2 + e % 2; }

    __device__ left_operand as_left() const { return {{pair(0), pair(2), pair(4), pair(6)}}; }
    __device__ right_operand as_right() const { return {{pair(0), pair(4), pair(2), pair(6)}}; }
    __device__ uint32_t pair(int e) const { return pack_halves(v[e], v[e + 1]); }

    /* What rounding to fp16 leaves out, for a product that needs more bits. */
    __device__ block_sums remainder() const {
        block_sums rest;
#pragma unroll
        for (int e = 0; e < HELD; e += 2) {
            float2 rounded = unpack_halves(pair(e));
            rest.v[e] = v[e] - rounded.x;
            rest.v[e + 1] = v[e + 1] - rounded.y;
        }
        return rest;
    }

    __device__ void scale_rows(float upper, float lower) {
#pragma unroll
        for (int e = 0; e < HELD; e++) v[e] *= half(e) ? lower : upper;
    }
};

/* Half a block: eight columns, in four sums a lane. */
__device__ inline void multiply_narrow(float *sums, const left_operand &left, uint32_t right_low,
                                       uint32_t right_high) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9},"
        "{%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left.bits.x), "r"(left.bits.y), "r"(left.bits.z), "r"(left.bits.w), "r"(right_low),
          "r"(right_high));
}

__device__ inline void multiply(block_sums &sums, const left_operand &left,
                                const right_operand &right) {
    multiply_narrow(sums.v, left, right.bits.x, right.bits.y);
    multiply_narrow(sums.v + 4, left, right.bits.z, right.bits.w);
}

__device__ inline uint32_t shared_address(const void *pointer) {
    return uint32_t(__cvta_generic_to_shared(pointer));
}

/* Starts a copy of 16 bytes into shared memory; where `wanted` is false it writes zeros. */
__device__ inline void copy_async(void *to, const void *from, bool wanted = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(wanted ? 16 : 0)
                 : "memory");
}

__device__ inline void close_copy_group() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits until at most PENDING of this thread's latest groups are unfinished. */
template <int PENDING>
__device__ inline void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/* ROWS x WIDTH halves, in panels of 64 columns. Each row's 16-byte cells are permuted so that no
 * load of a block has a bank conflict. Blocks are addressed in units of 16 rows and columns. */
template <int ROWS, int WIDTH>
struct alignas(128) half_tile {
    static constexpr int CELLS = WIDTH / 8, PANEL_CELLS = 8;
    static_assert(CELLS % PANEL_CELLS == 0, "whole panels");
    uint4 panels[CELLS / PANEL_CELLS][ROWS][PANEL_CELLS];

    __device__ uint4 &cell(int row, unsigned index) {
        return panels[CELLS > PANEL_CELLS ? index / PANEL_CELLS : 0][row]
                     [(index ^ row) % PANEL_CELLS];
    }

    /* THREADS threads start copying whole rows. Rows from `rows` on become 0. */
    template <int THREADS>
    __device__ void request(const __half *from, int rows = ROWS) {
        request_column<THREADS, CELLS>(reinterpret_cast<const uint4 *>(from) + threadIdx.x % CELLS,
                                       rows);
    }

    /* The same, where each thread says which cell of the first row its own column is to have. */
    template <int THREADS, int STRIDE>
    __device__ void request_column(const uint4 *from, int rows) {
        static_assert(THREADS % CELLS == 0, "a thread keeps to one column of cells");
        int index = threadIdx.x % CELLS, first = threadIdx.x % THREADS / CELLS;
#pragma unroll
        for (int step = 0; step < ROWS; step += THREADS / CELLS) {
            int row = first + step;
            copy_async(&cell(row, index), from + (row < rows ? row * STRIDE : 0), row < rows);
        }
    }

    __device__ void put(int row, int column, const left_operand &block) {
#if __CUDA_ARCH__ >= 900
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
                         down_first(row, column)),
                     "r"(block.bits.x), "r"(block.bits.y), "r"(block.bits.z), "r"(block.bits.w)
                     : "memory");
#else
        const uint32_t pairs[] = {block.bits.x, block.bits.y, block.bits.z, block.bits.w};
#pragma unroll
        for (int i = 0; i < 4; i++)
            reinterpret_cast<uint32_t *>(&cell(row * BLOCK + block_sums::row(2 * i),
                                               2 * column + i / 2))[lane_index() % 4] = pairs[i];
#endif
    }

    __device__ left_operand left(int row, int column) {
        return {load<false>(down_first(row, column))};
    }
    __device__ right_operand right(int row, int column) {
        return {load<false>(across_first(row, column))};
    }
    __device__ right_operand right_transposed(int row, int column) {
        return {load<true>(down_first(row, column))};
    }

  private:
    /* The lane's address when a block's four 8 x 8 quarters are taken in the named order. */
    __device__ uint32_t down_first(int row, int column) {
        return address(row, column, lane_index() % 16, lane_index() / 16);
    }
    __device__ uint32_t across_first(int row, int column) {
        return address(row, column, lane_index() % 8 + lane_index() / 16 * 8, lane_index() / 8 % 2);
    }

    /* Equal to cell(), but written so that all blocks share four address registers. */
    __device__ uint32_t address(int row, int column, int inner_row, int inner_cell) {
        int permuted = (column % 4 * 2 + inner_cell) ^ (inner_row & 7);
        return shared_address(&panels[0][inner_row][permuted]) +
               (column / 4 * ROWS + row * BLOCK) * PANEL_CELLS * sizeof(uint4);
    }

    template <bool TRANSPOSED>
    static __device__ uint4 load(uint32_t at) {
        uint4 r;
        if (TRANSPOSED)
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                         : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
                         : "r"(at)
                         : "memory");
        else
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                         : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
                         : "r"(at)
                         : "memory");
        return r;
    }
};

} // namespace gpu
