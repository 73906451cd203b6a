#include "backend/cuda/plan.h"

enum {
    SHARED_EXPERT_SHARES = 2, /* it is usually stored in twice the bits of the others */
    LEAST_SLOTS = 4,
    LEAST_RING_TILES = 2,
    GROUPED_COLUMNS = 2048 /* a block's work in all its rounds, to outweigh starting it */
};

sl_grid sl_spread(sl_grid grid, int rows, const sl_gpu_traits *gpu) {
    if (rows > 1 || grid.blocks > gpu->multiprocessors || !gpu->sole_shared_bytes) return grid;
    return (sl_grid){gpu->multiprocessors, SL_MAX(grid.shared_bytes, gpu->sole_shared_bytes)};
}

/* Of a row of inputs, in the form that the part's mat-vec wants. */
static int input_bytes(const sl_tiled_part *part) {
    bool quantized = part->tile_columns == SL_SPAN_COLUMNS;
    return part->column_tiles *
           (quantized ? SL_MATVEC_INPUT_BYTES : part->tile_columns * (int)sizeof(float));
}

static void number_blocks(sl_tiled_matrix *matrix) {
    matrix->blocks = 0;
    for (sl_tiled_part *part = matrix->parts; part < matrix->parts + matrix->part_count; part++) {
        part->first_block = matrix->blocks;
        matrix->blocks += SL_DIVIDE_UP(part->row_tiles, part->block_row_tiles);
    }
}

/* The part whose blocks would have the fewest bytes with one more row tile, or NULL. */
static sl_tiled_part *cheapest_to_grow(sl_tiled_matrix *matrix) {
    sl_tiled_part *cheapest = NULL;
    size_t least = SIZE_MAX;
    for (sl_tiled_part *part = matrix->parts; part < matrix->parts + matrix->part_count; part++) {
        if (part->block_row_tiles >= SL_MIN(part->row_tiles, SL_MATVEC_MAX_ROW_TILES)) continue;
        size_t bytes = (size_t)(part->block_row_tiles + 1) * part->column_tiles * part->tile_bytes;
        if (bytes >= least) continue;
        least = bytes;
        cheapest = part;
    }
    return cheapest;
}

/* Makes the ring of tiles as deep as is useful and fits. Returns a block's shared memory. */
static int plan_ring(sl_tiled_part *part, const sl_gpu_traits *gpu) {
    int fixed =
        SL_MATVEC_HEADER_BYTES + part->block_row_tiles * SL_MATVEC_SUM_BYTES + input_bytes(part);
    int stage = SL_MATVEC_WARPS * part->tile_bytes;
    int useful = SL_DIVIDE_UP(part->block_row_tiles * part->column_tiles, SL_MATVEC_WARPS);
    int fitting = SL_MAX(1, (gpu->preferred_shared_bytes - fixed) / stage);
    part->stages = SL_MIN(SL_MIN(useful, fitting), SL_MATVEC_MAX_STAGES);
    return fixed + part->stages * stage;
}

bool sl_plan_matvec(sl_tiled_matrix *matrix, const sl_gpu_traits *gpu) {
    for (int i = 0; i < matrix->part_count; i++) matrix->parts[i].block_row_tiles = 1;
    /* One block for each multiprocessor, with the largest share as small as it can be. */
    for (number_blocks(matrix); matrix->blocks > gpu->multiprocessors; number_blocks(matrix)) {
        sl_tiled_part *part = cheapest_to_grow(matrix);
        if (!part) break;
        part->block_row_tiles++;
    }
    matrix->shared_bytes = 0;
    for (int i = 0; i < matrix->part_count; i++) {
        int bytes = plan_ring(&matrix->parts[i], gpu);
        matrix->shared_bytes = SL_MAX(matrix->shared_bytes, bytes);
    }
    return matrix->shared_bytes <= gpu->block_shared_bytes;
}

static void size_down(sl_experts_plan *plan, int used) {
    for (int i = 0; i < 2; i++) {
        const sl_tiled_part *part = plan->down[i].parts;
        plan->down_warp_bytes[i] =
            input_bytes(part) + SL_MIN(plan->down_stages, part->column_tiles) * part->tile_bytes;
    }
    plan->down_grid.shared_bytes =
        SL_EXPERTS_DOWN_HEADER_BYTES + used * plan->down_warp_bytes[0] + plan->down_warp_bytes[1];
}

bool sl_plan_experts(sl_experts_plan *plan, int used, const sl_gpu_traits *gpu) {
    bool has_shared = plan->gate_up[1].part_count;
    sl_gpu_traits share = *gpu;
    share.multiprocessors /= used + (has_shared ? SHARED_EXPERT_SHARES : 0);
    if (!sl_plan_matvec(&plan->gate_up[0], &share)) return false;
    share.multiprocessors = gpu->multiprocessors - used * plan->gate_up[0].blocks;
    if (has_shared && !sl_plan_matvec(&plan->gate_up[1], &share)) return false;

    plan->down_grid.blocks = plan->down[0].parts->row_tiles;
    plan->down_stages = SL_RING_MAX_STAGES + 1;
    do {
        plan->down_stages--;
        size_down(plan, used);
    } while (plan->down_stages > 1 && plan->down_grid.shared_bytes > gpu->preferred_shared_bytes);
    return plan->down_grid.shared_bytes <= gpu->block_shared_bytes;
}

/* Spends up to `room` bytes on the slots and rings of a plan that has its groups, batch and rounds.
 * False when that is too little. */
static bool fit_fused(sl_fused_plan *plan, const sl_tiled_matrix *matrix, int room) {
    int warps = plan->groups * SL_FUSED_GROUP_WARPS, tile_bytes = 0;
    int slot_bytes = plan->batch * SL_STEP_COLUMNS * (int)sizeof(uint16_t);
    plan->blocks = 0;
    for (const sl_tiled_part *part = matrix->parts; part < matrix->parts + matrix->part_count;
         part++) {
        plan->blocks += sl_fused_blocks(plan, part);
        tile_bytes = SL_MAX(tile_bytes, part->tile_bytes);
    }
    room -= SL_FUSED_HEADER_BYTES;
    plan->slots =
        SL_MIN(SL_FUSED_MAX_SLOTS, (room - warps * LEAST_RING_TILES * tile_bytes) / slot_bytes);
    if (plan->slots < LEAST_SLOTS) return false;
    int ring_bytes = (room - plan->slots * slot_bytes) / warps;
    plan->ring_bytes = SL_MIN(ring_bytes / tile_bytes, SL_RING_MAX_STAGES) * tile_bytes;
    plan->shared_bytes =
        SL_FUSED_HEADER_BYTES + plan->slots * slot_bytes + warps * plan->ring_bytes;
    return true;
}

/* Cycles that a multiprocessor spends on a step, fitted to an H100. */
static int step_cycles(const sl_fused_plan *plan) {
    enum { WAITING = 280, UNPACKING = 185, PER_ROW = 2 };
    return WAITING + plan->groups * (UNPACKING + PER_ROW * plan->batch);
}

sl_fused_plan sl_plan_fused(const sl_tiled_matrix *matrix, int rows, const sl_gpu_traits *gpu) {
    sl_fused_plan best = {0};
    int64_t least = INT64_MAX;
    for (int groups = 1; groups <= SL_FUSED_MAX_GROUPS; groups++)
        for (int batch = SL_FUSED_MIN_BATCH; batch <= SL_FUSED_MAX_BATCH; batch *= 2) {
            sl_fused_plan plan = {.groups = groups, .batch = batch, .rounds = 1};
            if (!fit_fused(&plan, matrix, gpu->block_shared_bytes)) continue;
            int blocks = plan.blocks * SL_DIVIDE_UP(rows, batch);
            int64_t cost = (int64_t)SL_DIVIDE_UP(blocks, gpu->multiprocessors) * step_cycles(&plan);
            if (cost < least) least = cost, best = plan;
        }
    return best;
}

int sl_expert_batch(int pairs, int experts, const sl_gpu_traits *gpu) {
    enum { BUSY_OVER_MEAN = 4, ROOM_FOR_MAX_BATCH = 128 << 10 };
    int most = SL_FUSED_MAX_BATCH / (gpu->block_shared_bytes < ROOM_FOR_MAX_BATCH ? 2 : 1);
    int batch = SL_FUSED_MIN_BATCH;
    while (batch < most && batch < BUSY_OVER_MEAN * pairs / experts) batch *= 2;
    return batch;
}

sl_fused_plan sl_plan_grouped(const sl_tiled_matrix *matrix, int batch, const sl_gpu_traits *gpu) {
    sl_fused_plan plan = {.groups = SL_FUSED_MAX_GROUPS,
                          .batch = batch,
                          .rounds =
                              SL_DIVIDE_UP(GROUPED_COLUMNS, sl_padded_columns(matrix->columns))};
    while (!fit_fused(&plan, matrix, gpu->block_shared_bytes) && plan.groups > 1) plan.groups--;
    return plan;
}
