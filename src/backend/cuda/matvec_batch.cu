/* The mat-vec of quantized tiles for many rows, with the bits that matvec.cuh gives each alone.
 *
 * Cost: instructions set the time, about 200 to unpack a tile and 25 for each row that it meets. So
 * a tile should meet many rows, and their inputs no longer fit shared memory.
 *
 * Mapping: a first launch puts the inputs in fixed point. In the second, a warp takes one row of
 * tiles for a batch of WIDTH rows, and the block's warps share a stream of the batch's inputs.
 * Columns are walked in the order in which matvec.cuh adds them, so every sum stays in its lane. */
#include "backend/cuda/matvec.cuh"

namespace sluice {
namespace {

constexpr int SLOTS = SL_BATCH_SLOTS, AHEAD = SLOTS / 2, STAGES = SL_MATVEC_MAX_STAGES;

/* The call's scratch: a factor for each row, then [batches][spans] inputs. */
__device__ float *factors_of(const sl_matvec &call) {
    return static_cast<float *>(call.scratch);
}

__device__ four_rows *inputs_of(const sl_matvec &call, int batch, int spans, int width) {
    return reinterpret_cast<four_rows *>(factors_of(call) + SL_MAX_SLOTS) +
           batch * spans * (width / four_rows::ROWS);
}

/* A block per row, padding included. */
__global__ void __launch_bounds__(matvec::THREADS)
    fix_kernel(const __grid_constant__ sl_matvec call, int columns, int width) {
    __shared__ matvec::block_header header;
    let_next_launch_start();
    int row = blockIdx.y % width, sets = width / four_rows::ROWS;
    four_rows *inputs =
        inputs_of(call, blockIdx.y / width, sl_padded_columns(columns) / SL_SPAN_COLUMNS, width) +
        row / four_rows::ROWS;
    matvec::read_batch<1>(call, columns, header, [&](int, unsigned column, float4 x, bool wanted) {
        fixed_quad quad(x);
        if (wanted)
            inputs[column / SL_SPAN_COLUMNS * sets].put(row % four_rows::ROWS,
                                                        column % SL_SPAN_COLUMNS, quad);
    });
    __syncthreads();
    if (threadIdx.x == 0)
        factors_of(call)[blockIdx.y] = matvec::norm_factor(call, header.squares[0], columns);
}

/* Of `count` pieces, those that are 0 modulo the mat-vec's warps, then those that are 1, and so on.
 */
struct summing_walk {
    const void *first;
    int count, index = 0, lap = 0;

    __device__ bool has_ended() const { return lap >= min(count, matvec::WARPS); }
    __device__ const void *place(int bytes) const {
        return static_cast<const char *>(first) + index * bytes;
    }
    __device__ void advance(int) {
        if ((index += matvec::WARPS) >= count) index = ++lap;
    }
};

template <int WIDTH>
struct block_memory {
    struct alignas(128) {
        barrier filled[SLOTS], emptied[SLOTS], rings[SL_BATCH_MAX_WARPS][STAGES];
    } barriers;
    fixed_inputs<WIDTH> slots[SLOTS];
    /* The rings follow. */

    static_assert(sizeof barriers == SL_BATCH_HEADER_BYTES, "the plan must know its size");
};

/* The batch's inputs, span by span. The first warp requests them, AHEAD of its own reading. */
template <int WIDTH>
class input_stream {
  public:
    __device__ input_stream(const sl_matvec &call, int spans, bool requests)
        : walk{inputs_of(call, blockIdx.x, spans, WIDTH), requests ? spans : 0} {
#pragma unroll
        for (int step = 0; step < AHEAD; step++) request(step);
    }

    __device__ fixed_inputs<WIDTH> &next() {
        request(step + AHEAD);
        memory().barriers.filled[step % SLOTS].wait(step / SLOTS % 2);
        return memory().slots[step % SLOTS];
    }

    __device__ void release() {
        __syncwarp();
        if (lane_index() == 0) memory().barriers.emptied[step % SLOTS].arrive();
        step++;
    }

  private:
    static __device__ block_memory<WIDTH> &memory() {
        return shared_memory<block_memory<WIDTH>>();
    }

    __device__ void request(unsigned n) {
        constexpr int BYTES = sizeof(fixed_inputs<WIDTH>);
        if (walk.has_ended()) return;
        if (n >= SLOTS) memory().barriers.emptied[n % SLOTS].wait((n / SLOTS - 1) % 2);
        fence_shared_accesses();
        copy_by_warp<cache_use::again>(memory().slots[n % SLOTS], walk.place(BYTES), BYTES,
                                       memory().barriers.filled[n % SLOTS]);
        walk.advance(BYTES);
    }

    summing_walk walk;
    unsigned step = 0;
};

template <int WIDTH>
using lane_totals = float[WIDTH / four_rows::ROWS][2];

template <typename Tile, int WIDTH>
__device__ void multiply_row(lane_totals<WIDTH> &totals, tile_ring<summing_walk> &ring,
                             input_stream<WIDTH> &inputs, int spans) {
    wide_products<Tile, WIDTH> products;
#pragma unroll 1
    for (int lap = 0; lap < min(spans, matvec::WARPS); lap++) {
#pragma unroll 1
        for (int span = lap; span < spans; span += matvec::WARPS) {
            products.add_next(ring, inputs.next());
            inputs.release();
        }
        products.take([&](int set, int half, float sum) { totals[set][half] += sum; });
    }
}

template <int WIDTH>
__device__ void write_outputs(const lane_totals<WIDTH> &totals, bool interleaved,
                              const sl_tiled_part &part, int row_tile, const sl_matvec &call) {
    int within = lane_index() / QUARTERS;
#pragma unroll
    for (int set = 0; set < WIDTH / four_rows::ROWS; set++) {
        int row = blockIdx.x * WIDTH + set * four_rows::ROWS + lane_index() % QUARTERS;
        if (row >= call.rows) break;
        float factor = __ldcg(factors_of(call) + row),
              *out = call.out + size_t(row) * call.out_stride + part.first_row;
        if (interleaved) {
            out[row_tile * HALF_ROWS + within] =
                matvec::activated(factor, totals[set][0], totals[set][1]);
            continue;
        }
#pragma unroll
        for (int half = 0; half < 2; half++)
            if (int output = row_tile * SL_TILE_ROWS + half * HALF_ROWS + within;
                output < part.rows)
                out[output] =
                    fmaf(factor, totals[set][half], call.accumulate ? __ldcg(out + output) : 0);
    }
}

/* Batches are the grid's first dimension, so that those which share tiles run together. */
template <int WIDTH>
__global__ void __launch_bounds__(SL_BATCH_MAX_WARPS *WARP)
    batch_kernel(const __grid_constant__ sl_tiled_matrix matrix,
                 const __grid_constant__ sl_matvec_plan plan,
                 const __grid_constant__ sl_matvec call) {
    let_next_launch_start();
    int index = matvec::part_of_block(matrix, plan, blockIdx.y), warp = uniform_warp_index();
    const sl_tiled_part &part = matrix.parts[index];
    int first_tile = (blockIdx.y - plan.parts[index].first_block) * plan.parts[index].row_tiles;
    int warps = min(plan.parts[index].row_tiles, part.row_tiles - first_tile),
        spans = part.column_tiles;
    auto &memory = shared_memory<block_memory<WIDTH>>();
    if (threadIdx.x < SLOTS) {
        memory.barriers.filled[threadIdx.x].initialize(COPY_ARRIVALS);
        memory.barriers.emptied[threadIdx.x].initialize(warps);
    }
    __syncthreads();
    if (warp >= warps) return;
    tile_ring<summing_walk> ring(
        {matrix.tiles + part.offset + size_t(first_tile + warp) * spans * part.tile_bytes, spans},
        part.tile_bytes, STAGES,
        reinterpret_cast<unsigned char *>(&memory + 1) + warp * STAGES * part.tile_bytes,
        memory.barriers.rings[warp]);
    ring.start();
    wait_for_inputs();
    input_stream<WIDTH> inputs(call, spans, warp == 0);
    lane_totals<WIDTH> totals = {};
    with_tiles(part.type, nullptr, [&](auto *kind) {
        using Tile = tile_of<decltype(kind)>;
        if constexpr (Tile::QUANTIZED) multiply_row<Tile, WIDTH>(totals, ring, inputs, spans);
    });
    write_outputs<WIDTH>(totals, matrix.interleaved, part, first_tile + warp, call);
}

} // namespace
} // namespace sluice

cudaError_t sl_cuda_matvec_batch(const sl_tiled_matrix *matrix, const sl_matvec_plan *plan,
                                 const sl_matvec *call, cudaStream_t stream) {
    using namespace sluice;
    launch_shape rows{dim3(1, plan->batches * plan->width), matvec::THREADS, 0, stream, true};
    cudaError_t error = launch(fix_kernel, rows, *call, matrix->columns, plan->width);
    if (error) return error;
    int warps = 1;
    for (int i = 0; i < matrix->part_count; i++) warps = SL_MAX(warps, plan->parts[i].row_tiles);
    auto kernel = plan->width == SL_BATCH_MAX_WIDTH ? batch_kernel<SL_BATCH_MAX_WIDTH>
                                                    : batch_kernel<SL_BATCH_MAX_WIDTH / 2>;
    launch_shape shape{dim3(plan->batches, plan->blocks), warps * WARP,
                       size_t(plan->grid.shared_bytes), stream, true};
    return launch(kernel, shape, *matrix, *plan, *call);
}
