/* Moving weights into tiles, and reading them back out as numbers. */
#include "backend/cuda/kernels.h"
#include "backend/cuda/tiles.cuh"
#include "base/cuda/launch.cuh"
#include "base/sizes.h"

namespace sluice {
namespace {

constexpr int WARPS = 4, THREADS = WARPS * WARP;

/* Between a part's rows in the file's order and its rows in the order of the tiles. */
struct row_order {
    int rows;
    bool interleaved;

    __device__ int tiled(int row) const {
        if (!interleaved) return row;
        int half = row / (rows / 2), within = row % (rows / 2);
        return within / HALF_ROWS * SL_TILE_ROWS + half * HALF_ROWS + within % HALF_ROWS;
    }

    __device__ int in_file(int row_tile, int half, int pair) const {
        return interleaved ? half * (rows / 2) + row_tile * HALF_ROWS + pair
                           : row_tile * SL_TILE_ROWS + half * HALF_ROWS + pair;
    }
};

/* A block per source row, a thread per share. Tiles start as zeros, which pads them. */
template <typename Tile>
__global__ void repack_kernel(Tile *tiles, int column_tiles, row_order order, sl_tensor source,
                              size_t row_bytes, int first_row) {
    const unsigned char *from =
        static_cast<const unsigned char *>(source.data) + blockIdx.x * row_bytes;
    int row = order.tiled(first_row + blockIdx.x);
    tiles += size_t(row / SL_TILE_ROWS) * column_tiles;
    for (int i = threadIdx.x; i < column_tiles * QUARTERS; i += THREADS) {
        share_place at{row % HALF_ROWS * QUARTERS + i % QUARTERS, row % SL_TILE_ROWS / HALF_ROWS};
        int column = first_column<Tile>(i / QUARTERS, i % QUARTERS);
        if (column < source.columns) tiles[i / QUARTERS].fill(at, from, column, source.columns);
    }
}

/* A warp per tile. */
template <typename Tile>
__global__ void measure_kernel(const Tile *tiles, size_t count, uint32_t *largest) {
    size_t index = size_t(blockIdx.x) * WARPS + warp_index();
    if (index >= count) return;
    typename Tile::share shares[2];
    tiles[index].read(lane_index(), shares);
    uint32_t bits = 0;
#pragma unroll
    for (int n = 0; n < SHARE_VALUES<Tile> / 4; n++)
#pragma unroll
        for (const auto &share : shares)
            bits = max(bits, largest_magnitude(share_values<Tile>(share, n)));
    bits = lane_max(bits);
    if (lane_index() == 0 && bits > __ldcg(largest) && bits < magnitude_bits(INFINITY))
        atomicMax(largest, bits);
}

/* A warp per tile. Shares pass through shared memory so that whole rows are written at once. */
template <typename Tile>
__global__ void __launch_bounds__(THREADS)
    expand_kernel(const Tile *tiles, int column_tiles, size_t count, row_order order, float scale,
                  uint4 *out) {
    using staging = half_tile<SL_TILE_ROWS, Tile::COLUMNS>;
    __shared__ staging all_staged[WARPS];
    staging &staged = all_staged[warp_index()];
    size_t index = size_t(blockIdx.x) * WARPS + warp_index();
    if (index >= count) return;
    typename Tile::share shares[2];
    tiles[index].read(lane_index(), shares);
#pragma unroll
    for (int n = 0; n < Tile::COLUMNS / BLOCK; n++)
        staged.put(0, n, as_operand<Tile>(shares, n, scale));
    __syncwarp();
    int row_tile = int(index / column_tiles), cell = lane_index() % staging::CELLS;
    out += index % column_tiles * staging::CELLS + cell;
#pragma unroll
    for (int first = 0; first < SL_TILE_ROWS; first += WARP / staging::CELLS) {
        int i = first + lane_index() / staging::CELLS;
        int row = order.in_file(row_tile, i / HALF_ROWS, i % HALF_ROWS);
        if (row < order.rows)
            out[size_t(row) * column_tiles * staging::CELLS] = staged.cell(i, cell);
    }
}

/* A block per token, a thread per share. */
template <typename Tile>
__global__ void embed_kernel(const Tile *tiles, int column_tiles, int columns,
                             const int32_t *tokens, float *out) {
    let_next_launch_start();
    int token = tokens[blockIdx.x];
    tiles += size_t(token / SL_TILE_ROWS) * column_tiles;
    out += size_t(blockIdx.x) * columns;
    for (int i = threadIdx.x; i < column_tiles * QUARTERS; i += THREADS) {
        typename Tile::share shares[2];
        tiles[i / QUARTERS].read(token % HALF_ROWS * QUARTERS + i % QUARTERS, shares);
        if (token % SL_TILE_ROWS >= HALF_ROWS) shares[0] = shares[1];
#pragma unroll
        for (int n = 0; n < SHARE_VALUES<Tile> / 4; n++) {
            int column = first_column<Tile>(i / QUARTERS, i % QUARTERS) + 4 * n;
            if (column < columns) store4(out + column, share_values<Tile>(shares[0], n));
        }
    }
}

/* Calls use(part, tiles, count, shape) for each part, with a launch shape of a warp per tile. */
template <typename Use>
cudaError_t for_each_part(const sl_tiled_matrix &matrix, cudaStream_t stream, Use use) {
    cudaError_t error = cudaSuccess;
    for (int i = 0; i < matrix.part_count && !error; i++) {
        const sl_tiled_part &part = matrix.parts[i];
        size_t count = size_t(part.row_tiles) * part.column_tiles;
        launch_shape shape{dim3(unsigned(SL_DIVIDE_UP(count, WARPS))), THREADS, 0, stream};
        error = with_tiles(part.type, matrix.tiles + part.offset,
                           [&](auto *tiles) { return use(part, tiles, count, shape); });
    }
    return error;
}

} // namespace
} // namespace sluice

using namespace sluice;

cudaError_t sl_cuda_repack(const sl_tiled_matrix *matrix, const sl_tensor *source, int first_row,
                           cudaStream_t stream) {
    const sl_tiled_part *part = matrix->parts;
    while (first_row >= part->first_row + part->rows) part++;
    return with_tiles(part->type, matrix->tiles + part->offset, [&](auto *tiles) {
        return launch(repack_kernel<tile_of<decltype(tiles)>>,
                      {dim3(source->rows), THREADS, 0, stream}, tiles, part->column_tiles,
                      row_order{part->rows, matrix->interleaved}, *source,
                      sl_row_bytes(source->type, source->columns), first_row - part->first_row);
    });
}

cudaError_t sl_cuda_measure(const sl_tiled_matrix *matrix, float *largest, cudaStream_t stream) {
    return for_each_part(*matrix, stream, [&](auto &, auto *tiles, size_t count, auto &shape) {
        return launch(measure_kernel<tile_of<decltype(tiles)>>, shape, tiles, count,
                      reinterpret_cast<uint32_t *>(largest));
    });
}

cudaError_t sl_cuda_expand(const sl_tiled_matrix *matrix, float scale, uint16_t *out,
                           cudaStream_t stream) {
    return for_each_part(*matrix, stream, [&](auto &part, auto *tiles, size_t count, auto &shape) {
        return launch(expand_kernel<tile_of<decltype(tiles)>>, shape, tiles, part.column_tiles,
                      count, row_order{part.rows, matrix->interleaved}, scale,
                      reinterpret_cast<uint4 *>(out + size_t(part.first_row) *
                                                          sl_padded_columns(matrix->columns)));
    });
}

cudaError_t sl_cuda_embed(const sl_tiled_matrix *table, const int32_t *tokens, int rows, float *out,
                          cudaStream_t stream) {
    return with_tiles(table->parts[0].type, table->tiles, [&](auto *tiles) {
        return launch(embed_kernel<tile_of<decltype(tiles)>>, {dim3(rows), THREADS, 0, stream},
                      tiles, table->parts[0].column_tiles, table->columns, tokens, out);
    });
}
