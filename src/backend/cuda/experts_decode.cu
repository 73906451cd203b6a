/* The experts of generated rows, in three overlapping launches: scores, gate and up, and down.
 *
 * Cost: latency as much as bytes, since no expert's address is known before the scores are. Only
 * the second launch waits on that. It lets the third start once the scores are there, so the third
 * loads its tiles while the second runs.
 *
 * Mapping: one warp of every block makes the choice again from the scores, which is quicker than a
 * launch that would hand it over.
 *
 * Numerics: scores are fp32 throughout. The experts' results are added in the order of choice. */
#include "backend/cuda/matvec.cuh"
#include "backend/cuda/routing.cuh"

namespace sluice {
namespace {

using router_tile = float_tile<SL_F32>;
constexpr int ROUTED = 0, SHARED = 1, MAX_CHOICES = SL_MAX_USED_EXPERTS + 1;
constexpr int SCORE_ROWS = 4, SCORE_QUADS = 4, QUADS = SHARE_VALUES<router_tile> / 4;

/* A block per two outputs and few rows. A thread has its weights in registers before x is ready.
 * Both are read in whole sectors, as scattered loads would hold up the launch ahead. */
__global__ void __launch_bounds__(SL_CUDA_MAX_ROUTER_COLUMNS / 4 / SCORE_QUADS)
    score_kernel(const router_tile *tiles, int column_tiles, int columns, const sl_routing routing,
                 const sl_generated_experts call, int block_rows) {
    __shared__ float4 warp_sums[SCORE_ROWS][WARP];
    let_next_launch_start();
    int row_tile = blockIdx.x / HALF_ROWS, upper = blockIdx.x % HALF_ROWS;
    int quarter = threadIdx.x % QUARTERS, quad = threadIdx.x / QUARTERS % QUADS;
    auto tile = [](int n) { return int(n * blockDim.x + threadIdx.x) / (QUARTERS * QUADS); };
    auto column = [&](int n) { return first_column<router_tile>(tile(n), quarter) + 4 * quad; };
    /* Threads past the end load other columns and drop them, so that no load sits behind a branch.
     */
    auto quad_of = [&](const float *row, int n) {
        return load4(row + min(column(n), columns - 4));
    };
    float4 weights[2][SCORE_QUADS];
#pragma unroll
    for (int n = 0; n < SCORE_QUADS; n++) {
        const auto &packed = tiles[row_tile * column_tiles + min(tile(n), column_tiles - 1)].packed;
        auto cell = [&](int i) {
            return load4(reinterpret_cast<const float *>(
                &packed.cell(upper * QUARTERS + quarter, 2 * quad + i)));
        };
        float4 first = cell(0), second = cell(1), norm = quad_of(call.norm, n);
        weights[0][n] = float4{first.x, first.z, second.x, second.z} * norm;
        weights[1][n] = float4{first.y, first.w, second.y, second.w} * norm;
    }
    int first_row = blockIdx.y * block_rows, rows = min(block_rows, routing.rows - first_row);
    wait_for_inputs();
#pragma unroll 1
    for (int row = 0; row < rows; row++) {
        float4 sums{}; /* the two outputs, and the sum of squares */
#pragma unroll
        for (int n = 0; n < SCORE_QUADS; n++) {
            float4 x = quad_of(call.x + size_t(first_row + row) * columns, n);
            if (column(n) >= columns) x = {};
            sums = {dot(weights[0][n], x, sums.x), dot(weights[1][n], x, sums.y),
                    dot(x, x, sums.z)};
        }
        sums = {lane_sum(sums.x), lane_sum(sums.y), lane_sum(sums.z)};
        if (lane_index() == 0) warp_sums[row][warp_index()] = sums;
    }
    __syncthreads();
    if (threadIdx.x >= rows) return;
    float4 sums{};
#pragma unroll 1
    for (int warp = 0; warp < blockDim.x / WARP; warp++)
        sums = multiply_add(warp_sums[threadIdx.x][warp], 1, sums);
    float factor = rsqrtf(sums.z / columns + call.epsilon);
    float *out = routing.scores + size_t(first_row + threadIdx.x) * routing.score_stride +
                 row_tile * SL_TILE_ROWS;
    out[upper] = sums.x * factor;
    out[upper + HALF_ROWS] = sums.y * factor;
}

/* The mat-vecs of the shared expert, and then of each choice. */
__global__ void __launch_bounds__(matvec::THREADS, 2)
    gate_up_kernel(const __grid_constant__ sl_experts_plan plan,
                   const __grid_constant__ sl_routing routing,
                   const __grid_constant__ sl_matvec call) {
    int block = blockIdx.x, kind = SHARED, n = routing.used;
    if (block >= plan.gate_up_plans[SHARED].blocks) {
        block -= plan.gate_up_plans[SHARED].blocks;
        kind = ROUTED, n = block / plan.gate_up_plans[ROUTED].blocks;
        block -= n * plan.gate_up_plans[ROUTED].blocks;
    }
    bool chooses = kind == ROUTED && n < routing.used;
    if (!chooses) let_next_launch_start();
    if (kind == ROUTED && !chooses) return matvec::hold_place();
    auto find_expert = [&] {
        if (!chooses) return 0;
        int &found = shared_memory<matvec::block_header>().expert;
        wait_for_inputs();
        let_next_launch_start();
        if (uniform_warp_index() == 0) {
            choice mine = choose(routing, blockIdx.y, n + 1);
            if (lane_index() == n) found = mine.expert;
        }
        __syncthreads();
        int expert = found;
        __syncthreads();
        return uniform(expert);
    };
    matvec::run_block<1>(plan.gate_up[kind], plan.gate_up_plans[kind], find_expert, block, call,
                         call.out + n * plan.gate_up[ROUTED].rows);
}

struct alignas(128) down_header {
    barrier barriers[MAX_CHOICES][SL_RING_MAX_STAGES];
    weighted_expert choices[MAX_CHOICES];
    float sums[SL_DOWN_MAX_ROW_TILES][MAX_CHOICES][SL_TILE_ROWS];
};

static_assert(sizeof(down_header) == SL_DOWN_HEADER_BYTES, "the plan must know its size");

/* One warp prepares the inputs of its own expert, applying SwiGLU if the launch ahead could not. */
__device__ void prepare_inner(const float *inner, bool activated, int columns,
                              const sl_tiled_part &part, void *inputs) {
    constexpr int BATCH = 4, STRIDE = 4 * WARP;
    with_input_writer<1>(part, inputs, [&](auto put) {
        int padded_columns = sl_padded_columns(columns);
        for (int first = 4 * lane_index(); first < padded_columns; first += BATCH * STRIDE) {
            float4 x[BATCH];
#pragma unroll
            for (int i = 0, column = first; i < BATCH; i++, column += STRIDE)
                x[i] = column < columns ? load4(inner + column) : float4{};
#pragma unroll
            for (int i = 0, column = first; i < BATCH && !activated; i++, column += STRIDE)
                if (column < columns) x[i] = silu(x[i]) * load4(inner + columns + column);
#pragma unroll
            for (int i = 0, column = first; i < BATCH; i++, column += STRIDE)
                put(0, column, x[i], column < padded_columns);
        }
    });
    __syncwarp();
}

/* A block per row and few row tiles of outputs, a warp per choice. The bound leaves registers for a
 * mat-vec. */
__global__ void __launch_bounds__(2 * matvec::THREADS)
    down_kernel(const __grid_constant__ sl_experts_plan plan,
                const __grid_constant__ sl_routing routing, const float *inner, int inner_stride,
                float *x) {
    let_next_launch_start();
    int first_tile = blockIdx.x * plan.down_row_tiles;
    int row_tiles = min(plan.down_row_tiles, plan.down[ROUTED].parts[0].row_tiles - first_tile);
    if (row_tiles <= 0) return matvec::hold_place();
    int row = blockIdx.y, n = uniform_warp_index(), kind = n < routing.used ? ROUTED : SHARED;
    const sl_tiled_matrix &matrix = plan.down[kind];
    const sl_tiled_part &part = matrix.parts[0];
    down_header &header = shared_memory<down_header>();
    auto *slots = reinterpret_cast<unsigned char *>(&header + 1) + n * plan.down_warp_bytes[ROUTED];
    int stages = sl_down_stages(&plan, &part);
    void *inputs = slots + stages * part.tile_bytes;
    const unsigned char *tiles =
        matrix.tiles + size_t(first_tile) * part.column_tiles * part.tile_bytes;
    strided_ring<1> ring({tiles, row_tiles * part.column_tiles}, part.tile_bytes, stages, slots,
                         header.barriers[n]);
    if (n == 0) {
        weighted_expert mine = choose_and_weigh(routing, row);
        if (lane_index() < MAX_CHOICES) header.choices[lane_index()] = mine;
        if (blockIdx.x == 0 && lane_index() < routing.used)
            routing.chosen[row * routing.used + lane_index()] = mine.expert;
    }
    __syncthreads();
    ring.start_at(uniform(header.choices[n].expert) * matrix.bytes);
    float weight = header.choices[n].weight;
    x += size_t(row) * matrix.rows + first_tile * SL_TILE_ROWS;
    int outputs = row_tiles * SL_TILE_ROWS;

    wait_for_inputs();
    float before = threadIdx.x < outputs ? __ldcg(x + threadIdx.x) : 0;
    prepare_inner(inner + size_t(row) * inner_stride + n * plan.gate_up[ROUTED].rows,
                  plan.gate_up[kind].interleaved, matrix.columns, part, inputs);
    with_tiles(part.type, nullptr, [&](auto *type) {
        using Tile = tile_of<decltype(type)>;
        tile_products<Tile, 1> products;
#pragma unroll 1
        for (int row_tile = 0; row_tile < row_tiles; row_tile++) {
#pragma unroll 1
            for (int tile = 0; tile < part.column_tiles; tile++)
                products.add_next(ring, static_cast<inputs_for<Tile, 1> *>(inputs)[tile]);
            products.finish([&](int, int output, float sum) {
                header.sums[row_tile][n][output] = sum * weight;
            });
        }
    });
    __syncthreads();
    for (int output = threadIdx.x; output < outputs; output += blockDim.x) {
        float total = output == threadIdx.x ? before : __ldcg(x + output);
#pragma unroll
        for (int i = 0; i < MAX_CHOICES; i++)
            if (i < blockDim.x / WARP)
                total += header.sums[output / SL_TILE_ROWS][i][output % SL_TILE_ROWS];
        x[output] = total;
    }
}

} // namespace
} // namespace sluice

cudaError_t sl_cuda_experts_generated(const sl_tiled_matrix *router, const sl_experts_plan *plan,
                                      const sl_routing *routing, const sl_generated_experts *call,
                                      cudaStream_t stream) {
    using namespace sluice;
    const sl_tiled_part &part = router->parts[0];
    const sl_tiled_matrix &routed = plan->gate_up[ROUTED], &shared = plan->gate_up[SHARED];
    sl_matvec gate_up{};
    gate_up.rows = routing->rows;
    gate_up.in = call->x, gate_up.in_stride = router->columns;
    gate_up.norm = call->norm, gate_up.epsilon = call->epsilon;
    gate_up.out = call->inner, gate_up.out_stride = routing->used * routed.rows + shared.rows;
    auto shape = [&](int blocks, int threads, int shared_bytes) {
        return launch_shape{dim3(blocks, routing->rows), threads, size_t(shared_bytes), stream,
                            true};
    };

    launch_shape scoring =
        shape(part.row_tiles * HALF_ROWS,
              SL_ROUND_UP(part.column_tiles * QUARTERS * QUADS / SCORE_QUADS, WARP), 0);
    /* A block takes its rows in turn, which only pays once there are many blocks. */
    int block_rows = SL_MIN(SL_DIVIDE_UP(routing->rows, SCORE_ROWS), SCORE_ROWS);
    scoring.blocks.y = SL_DIVIDE_UP(routing->rows, block_rows);
    cudaError_t error =
        launch(score_kernel, scoring, reinterpret_cast<const router_tile *>(router->tiles),
               part.column_tiles, router->columns, *routing, *call, block_rows);
    if (error) return error;
    error =
        launch(gate_up_kernel,
               shape(plan->gate_up_grid.blocks, matvec::THREADS, plan->gate_up_grid.shared_bytes),
               *plan, *routing, gate_up);
    if (error) return error;
    return launch(down_kernel,
                  shape(plan->down_grid.blocks, (routing->used + routing->has_shared) * WARP,
                        plan->down_grid.shared_bytes),
                  *plan, *routing, call->inner, gate_up.out_stride, call->x);
}
