/* A tiled matrix times one row of inputs, with the norm before it and SwiGLU or the residual after.
 *
 * Cost:     every weight is read once; memory sets the time. Between two launches the memory would
 *           idle while inputs are prepared, so a launch starts early and fills its ring of tiles
 *           while the one ahead is still at that stage.
 * Mapping:  a block takes whole rows of tiles of one part, which lie together in memory, and deals
 *           them to its warps in turn. Further input rows are further blocks, and meet in L2.
 * Numerics: see tile_product.cuh. An output is the sum, in order, of the sums over column tiles
 *           that are equal modulo WARPS, whichever block and warps computed them. */
#pragma once

#include "backend/cuda/kernels.h"
#include "backend/cuda/tile_product.cuh"
#include "backend/cuda/tile_ring.cuh"
#include "base/cuda/launch.cuh"

namespace sluice::matvec {

constexpr int WARPS = SL_MATVEC_WARPS, THREADS = WARPS * WARP;
constexpr int OUTPUTS_HELD = (SL_MATVEC_MAX_ROW_TILES * SL_TILE_ROWS + THREADS - 1) / THREADS;

struct alignas(128) block_header {
    barrier barriers[WARPS][SL_MATVEC_MAX_STAGES];
    float squares[WARPS];
};

using row_tile_sums = float[WARPS][SL_TILE_ROWS];
static_assert(sizeof(block_header) == SL_MATVEC_HEADER_BYTES &&
                  sizeof(row_tile_sums) == SL_MATVEC_SUM_BYTES,
              "the plan must know their sizes");

/* Waits for the launch ahead, and calls put(column, four values) for the row of inputs, times the
 * norm's weights. The norm's division is left for the end, so that no value waits for the sum of
 * squares. All of this is latency between two launches: loads run a batch ahead, and quads go in
 * pairs without a branch between them. */
template <bool NORMED, typename Put>
__device__ void read_inputs(const sl_matvec &call, int columns, block_header &header, Put put) {
    constexpr int BATCH = 4, STRIDE = 4 * THREADS;
    const float *in =
        call.in + size_t(call.in_rows ? call.in_rows[blockIdx.y] : blockIdx.y) * call.in_stride;
    auto load = [&](float4(&to)[BATCH], const float *from, int first) {
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            to[i] = first + i * STRIDE < columns ? load4(from + first + i * STRIDE) : float4{};
    };
    float4 x[BATCH], other[BATCH]; /* the norm's weights, or else the next batch */
    float squares = 0;
    int first = 4 * threadIdx.x, padded_columns = sl_padded_columns(columns);
    if (NORMED) load(other, call.norm, first);
    wait_for_inputs();
    load(x, in, first);
    for (; first < padded_columns; first += BATCH * STRIDE) {
        if (!NORMED) load(other, in, first + BATCH * STRIDE);
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            if (i % 2 == 0 && first + i * STRIDE >= padded_columns) break;
            if (NORMED) squares = dot(x[i], x[i], squares);
            put(first + i * STRIDE, NORMED ? x[i] * other[i] : x[i],
                first + i * STRIDE < padded_columns);
            x[i] = other[i];
        }
        if (NORMED && first + BATCH * STRIDE < padded_columns) {
            load(other, call.norm, first + BATCH * STRIDE);
            load(x, in, first + BATCH * STRIDE);
        }
    }
    if (!NORMED) return;
    squares = lane_sum(squares);
    if (lane_index() == 0) header.squares[warp_index()] = squares;
}

__device__ inline void prepare_inputs(const sl_matvec &call, int columns, const sl_tiled_part &part,
                                      void *inputs, block_header &header) {
    with_input_writer(part, inputs, [&](auto put) {
        if (call.norm)
            read_inputs<true>(call, columns, header, put);
        else
            read_inputs<false>(call, columns, header, put);
    });
}

template <typename Tile>
__device__ void multiply_tiles(tile_ring<WARPS> &ring, inputs_for<Tile> *inputs, int row_tiles,
                               int column_tiles, row_tile_sums *sums) {
    for (int row = 0, column = uniform_warp_index(); row < row_tiles;
         row++, column -= column_tiles) {
        if (column >= column_tiles) continue;
        float *out = sums[row][column];
        float sum[2] = {};
        for (; column < column_tiles; column += WARPS)
            add_next_tile<Tile>(sum, ring, inputs[column]);
        put_row_sums(out, sum[0], sum[1]);
    }
}

__device__ inline float norm_factor(const sl_matvec &call, const block_header &header,
                                    int columns) {
    if (!call.norm) return 1;
    float squares = 0;
#pragma unroll
    for (float part : header.squares) squares += part;
    return rsqrtf(squares / columns + call.epsilon);
}

__device__ inline float total(const row_tile_sums *sums, int row, int column_tiles) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < WARPS; i++)
        if (i < column_tiles) sum += sums[row / SL_TILE_ROWS][i][row % SL_TILE_ROWS];
    return sum;
}

/* For a block that sl_spread added: it stays until the next launch has surely been placed. */
__device__ inline void hold_place() {
    constexpr int NANOSECONDS = 1000;
    wait_for_inputs();
    __nanosleep(NANOSECONDS);
}

/* The work of one of the matrix's blocks, on the given tiles and for the given outputs. */
__device__ __forceinline__ void run_block(const sl_tiled_matrix &matrix, const unsigned char *tiles,
                                          int block, const sl_matvec &call, float *out) {
    int index = 0;
    while (index + 1 < matrix.part_count && block >= matrix.parts[index + 1].first_block) index++;
    const sl_tiled_part &part = matrix.parts[index];
    int first_tile = (block - part.first_block) * part.block_row_tiles;
    int row_tiles = min(part.block_row_tiles, part.row_tiles - first_tile);
    int first_row = first_tile * SL_TILE_ROWS,
        rows = min(row_tiles * SL_TILE_ROWS, part.rows - first_row);
    out += size_t(blockIdx.y) * call.out_stride +
           (matrix.interleaved ? first_row / 2 : part.first_row + first_row);

    /* Shared memory: the header, the sums, the ring and the inputs. */
    block_header &header = shared_memory<block_header>();
    auto *sums = reinterpret_cast<row_tile_sums *>(&header + 1);
    auto *slots = reinterpret_cast<unsigned char *>(sums + part.block_row_tiles);
    void *inputs = slots + WARPS * part.stages * part.tile_bytes;
    int warp = uniform_warp_index(); /* takes tiles warp, warp + WARPS, and so on */
    tile_ring<WARPS> ring(tiles + part.offset +
                              (size_t(first_tile) * part.column_tiles + warp) * part.tile_bytes,
                          row_tiles * part.column_tiles - warp, part.tile_bytes, part.stages,
                          slots + warp * part.stages * part.tile_bytes, header.barriers[warp]);
    prepare_inputs(call, matrix.columns, part, inputs, header);
    float before[OUTPUTS_HELD] = {};
#pragma unroll
    for (int i = 0, row = threadIdx.x; i < OUTPUTS_HELD; i++, row += THREADS)
        if (call.accumulate && row < rows) before[i] = __ldcg(out + row);
    __syncthreads();
    with_tiles(part.type, nullptr, [&](auto *kind) {
        using Tile = tile_of<decltype(kind)>;
        multiply_tiles<Tile>(ring, static_cast<inputs_for<Tile> *>(inputs), row_tiles,
                             part.column_tiles, sums);
    });
    float factor = norm_factor(call, header, matrix.columns);
    __syncthreads();

    if (matrix.interleaved) {
        for (int i = threadIdx.x; i < rows / 2; i += THREADS) {
            int gate = i / HALF_ROWS * SL_TILE_ROWS + i % HALF_ROWS;
            out[i] = silu(factor * total(sums, gate, part.column_tiles)) *
                     (factor * total(sums, gate + HALF_ROWS, part.column_tiles));
        }
        return;
    }
#pragma unroll
    for (int i = 0, row = threadIdx.x; i < OUTPUTS_HELD; i++, row += THREADS)
        if (row < rows) out[row] = fmaf(factor, total(sums, row, part.column_tiles), before[i]);
}

} // namespace sluice::matvec
