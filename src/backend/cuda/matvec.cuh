/* A tiled matrix times a few rows of inputs, with the norm before it and SwiGLU or the residual
 * after.
 *
 * Cost: every weight is read once; memory sets the time. Between two launches the memory would idle
 * while inputs are prepared, so a launch starts early and fills its ring of tiles while the one
 * ahead is still at that stage.
 *
 * Mapping: a block takes whole rows of tiles of one part, which lie together in memory, and deals
 * them to its warps in turn. It has a batch of WIDTH input rows; further batches are further
 * blocks, and meet in L2.
 *
 * Numerics: see tile_product.cuh. An output is the sum, in order, of the sums over column tiles
 * that are equal modulo WARPS, whichever block and warps computed them, and at any width. */
#pragma once

#include "backend/cuda/kernels.h"
#include "backend/cuda/tile_product.cuh"
#include "backend/cuda/tile_ring.cuh"
#include "base/cuda/launch.cuh"

namespace sluice::matvec {

constexpr int WARPS = SL_MATVEC_WARPS, THREADS = WARPS * WARP;
constexpr int OUTPUTS_HELD = SL_MATVEC_MAX_SUMS * SL_TILE_ROWS / THREADS;

struct alignas(128) block_header {
    barrier barriers[WARPS][SL_MATVEC_MAX_STAGES];
    union {
        int expert; /* until the rings start */
        float squares[SL_MATVEC_MAX_WIDTH][WARPS];
    };
};

struct row_tile_sums {
    float of[WARPS][SL_TILE_ROWS];
    float apart[HALF_ROWS]; /* puts the next row of inputs in other banks */
};

static_assert(sizeof(block_header) == SL_MATVEC_HEADER_BYTES &&
                  sizeof(row_tile_sums) == SL_MATVEC_SUM_BYTES,
              "the plan must know their sizes");

/* Waits for the launch ahead, and calls put(row, column, four values, wanted) for the batch's
 * inputs, times the norm's weights. The norm's division is left for the end, so that no value waits
 * for the sum of squares. All of this is latency between two launches: loads run a step ahead, and
 * quads go at least in pairs without a branch between them. A short batch repeats its last row. */
template <int WIDTH, bool NORMED, typename Put>
__device__ void read_inputs(const sl_matvec &call, int columns, block_header &header, Put put) {
    constexpr int QUADS = WIDTH == 1 ? 4 : 1, STRIDE = 4 * THREADS;
    const float *in[WIDTH];
#pragma unroll
    for (int row = 0; row < WIDTH; row++) {
        int n = min(int(blockIdx.y) * WIDTH + row, call.rows - 1);
        in[row] = call.in + size_t(call.in_rows ? call.in_rows[n] : n) * call.in_stride;
    }
    auto load = [&](float4(&to)[QUADS], const float *from, int first) {
#pragma unroll
        for (int i = 0; i < QUADS; i++)
            to[i] = first + i * STRIDE < columns ? load4(from + first + i * STRIDE) : float4{};
    };
    float4 next[WIDTH][QUADS], next_norm[QUADS];
    float squares[WIDTH] = {};
    int first = 4 * threadIdx.x, padded_columns = sl_padded_columns(columns);
    if (NORMED) load(next_norm, call.norm, first);
    wait_for_inputs();
#pragma unroll
    for (int row = 0; row < WIDTH; row++) load(next[row], in[row], first);
    for (; first < padded_columns; first += QUADS * STRIDE) {
        float4 x[WIDTH][QUADS];
#pragma unroll
        for (int row = 0; row < WIDTH; row++) {
#pragma unroll
            for (int i = 0; i < QUADS; i++) {
                if (NORMED) squares[row] = dot(next[row][i], next[row][i], squares[row]);
                x[row][i] = NORMED ? next[row][i] * next_norm[i] : next[row][i];
            }
            load(next[row], in[row], first + QUADS * STRIDE);
        }
        if (NORMED) load(next_norm, call.norm, first + QUADS * STRIDE);
#pragma unroll
        for (int i = 0, column = first; i < QUADS; i++, column += STRIDE) {
            if (i % 2 == 0 && column >= padded_columns) break;
#pragma unroll
            for (int row = 0; row < WIDTH; row++)
                put(row, column, x[row][i], column < padded_columns);
        }
    }
#pragma unroll
    for (int row = 0; row < WIDTH && NORMED; row++) {
        float sum = lane_sum(squares[row]);
        if (lane_index() == 0) header.squares[row][warp_index()] = sum;
    }
}

template <int WIDTH, typename Put>
__device__ void read_batch(const sl_matvec &call, int columns, block_header &header, Put put) {
    if (call.norm)
        read_inputs<WIDTH, true>(call, columns, header, put);
    else
        read_inputs<WIDTH, false>(call, columns, header, put);
}

/* `column` is that of the warp's next tile, counted from the start of the round's first row. */
template <typename Tile, int WIDTH>
__device__ void multiply_round(strided_ring<WARPS> &ring, int &column,
                               inputs_for<Tile, WIDTH> *inputs, int row_tiles, int column_tiles,
                               row_tile_sums *sums) {
    tile_products<Tile, WIDTH> products;
    for (int tile = 0; tile < row_tiles; tile++, column -= column_tiles) {
        if (column >= column_tiles) continue;
        int share = column;
        for (; column < column_tiles; column += WARPS) products.add_next(ring, inputs[column]);
        products.finish([&](int row, int output, float sum) {
            sums[tile * WIDTH + row].of[share][output] = sum;
        });
    }
}

__device__ inline float norm_factor(const sl_matvec &call, const float (&squares)[WARPS],
                                    int columns) {
    if (!call.norm) return 1;
    float sum = 0;
#pragma unroll
    for (float part : squares) sum += part;
    return rsqrtf(sum / columns + call.epsilon);
}

__device__ inline float total(const row_tile_sums &sums, int output, int column_tiles) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < WARPS; i++)
        if (i < column_tiles) sum += sums.of[i][output];
    return sum;
}

__device__ inline float activated(float factor, float gate, float up) {
    return silu(__fmul_rn(factor, gate)) * (factor * up);
}

__device__ inline int part_of_block(const sl_tiled_matrix &matrix, const sl_matvec_plan &plan,
                                    int block) {
    int index = 0;
    while (index + 1 < matrix.part_count && block >= plan.parts[index + 1].first_block) index++;
    return index;
}

/* For a block that sl_spread added: it stays until the next launch has surely been placed. */
__device__ inline void hold_place() {
    constexpr int NANOSECONDS = 1000;
    wait_for_inputs();
    __nanosleep(NANOSECONDS);
}

/* The work of one of the plan's blocks. find_expert() is called once all is ready for its tiles. */
template <int WIDTH, typename FindExpert>
__device__ __forceinline__ void run_block(const sl_tiled_matrix &matrix, const sl_matvec_plan &plan,
                                          FindExpert find_expert, int block, const sl_matvec &call,
                                          float *out) {
    int index = part_of_block(matrix, plan, block);
    const sl_tiled_part &part = matrix.parts[index];
    const auto &share = plan.parts[index];
    int first_tile = (block - share.first_block) * share.row_tiles;
    int end_tile = min(first_tile + share.row_tiles, part.row_tiles);

    /* Shared memory: the header, the sums, the ring and the inputs. */
    block_header &header = shared_memory<block_header>();
    auto *sums = reinterpret_cast<row_tile_sums *>(&header + 1);
    auto *slots = reinterpret_cast<unsigned char *>(sums + share.round_tiles * WIDTH);
    void *inputs = slots + WARPS * share.stages * part.tile_bytes;
    int warp = uniform_warp_index(); /* takes tiles warp, warp + WARPS, and so on */
    strided_ring<WARPS> ring({matrix.tiles + part.offset +
                                  (size_t(first_tile) * part.column_tiles + warp) * part.tile_bytes,
                              (end_tile - first_tile) * part.column_tiles - warp},
                             part.tile_bytes, share.stages,
                             slots + warp * share.stages * part.tile_bytes, header.barriers[warp]);
    ring.start_at(find_expert() * matrix.bytes);
    with_input_writer<WIDTH>(
        part, inputs, [&](auto put) { read_batch<WIDTH>(call, matrix.columns, header, put); });

    /* A thread finishes one output of a tile for one row, in each of its turns. */
    constexpr int TURN_TILES = THREADS / SL_TILE_ROWS / WIDTH;
    int output = threadIdx.x % SL_TILE_ROWS, own_sums = threadIdx.x / SL_TILE_ROWS;
    int row = own_sums % WIDTH, tile_outputs = matrix.interleaved ? HALF_ROWS : SL_TILE_ROWS;
    bool finishes = output < tile_outputs && int(blockIdx.y) * WIDTH + row < call.rows;
    out += size_t(blockIdx.y * WIDTH + row) * call.out_stride + part.first_row + output;

    for (int column = warp; first_tile < end_tile; first_tile += share.round_tiles) {
        int row_tiles = min(share.round_tiles, end_tile - first_tile);
        auto for_each_output = [&](auto use) {
#pragma unroll
            for (int i = 0, tile = first_tile + own_sums / WIDTH; i < OUTPUTS_HELD;
                 i++, tile += TURN_TILES)
                if (finishes && tile < first_tile + row_tiles &&
                    tile * SL_TILE_ROWS + output < part.rows)
                    use(i, out + tile * tile_outputs);
        };
        float before[OUTPUTS_HELD] = {};
        if (call.accumulate) for_each_output([&](int i, float *at) { before[i] = __ldcg(at); });
        __syncthreads();
        with_tiles(part.type, nullptr, [&](auto *kind) {
            using Tile = tile_of<decltype(kind)>;
            multiply_round<Tile, WIDTH>(ring, column,
                                        static_cast<inputs_for<Tile, WIDTH> *>(inputs), row_tiles,
                                        part.column_tiles, sums);
        });
        float factor = norm_factor(call, header.squares[row], matrix.columns);
        __syncthreads();
        for_each_output([&](int i, float *at) {
            const row_tile_sums &own = sums[own_sums + i * TURN_TILES * WIDTH];
            float sum = total(own, output, part.column_tiles);
            *at = matrix.interleaved
                      ? activated(factor, sum, total(own, output + HALF_ROWS, part.column_tiles))
                      : fmaf(factor, sum, before[i]);
        });
        if (WIDTH == 1) break; /* a loop costs a single row half a microsecond of setting up */
    }
}

} // namespace sluice::matvec
