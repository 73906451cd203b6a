#include "backend/cuda/plan.h"

enum {
    SHARED_EXPERT_SHARES = 2, /* it is usually stored in twice the bits of the others */
    EVEN_ROUND = 3,           /* row tiles that share evenly among the warps, at the usual widths */
    MOST_TILES_OF_ONE_ROW = 32
};

sl_grid sl_spread(sl_grid grid, int batches, const sl_gpu_traits *gpu) {
    if (batches > 1 || grid.blocks > gpu->multiprocessors || !gpu->sole_shared_bytes) return grid;
    return (sl_grid){gpu->multiprocessors, SL_MAX(grid.shared_bytes, gpu->sole_shared_bytes)};
}

/* Of a row of inputs, in the form that the part's mat-vec wants. */
static int input_bytes(const sl_tiled_part *part) {
    bool quantized = part->tile_columns == SL_SPAN_COLUMNS;
    return part->column_tiles *
           (quantized ? SL_MATVEC_INPUT_BYTES : part->tile_columns * (int)sizeof(float));
}

static void number_blocks(const sl_tiled_matrix *matrix, sl_matvec_plan *plan) {
    plan->blocks = 0;
    for (int i = 0; i < matrix->part_count; i++) {
        plan->parts[i].first_block = plan->blocks;
        plan->blocks += SL_DIVIDE_UP(matrix->parts[i].row_tiles, plan->parts[i].row_tiles);
    }
}

/* The part whose blocks would have the fewest bytes with one more row tile, or -1. */
static int cheapest_to_grow(const sl_tiled_matrix *matrix, const sl_matvec_plan *plan) {
    int cheapest = -1;
    size_t least = SIZE_MAX;
    for (int i = 0; i < matrix->part_count; i++) {
        const sl_tiled_part *part = &matrix->parts[i];
        size_t bytes =
            (size_t)(plan->parts[i].row_tiles + 1) * part->column_tiles * part->tile_bytes;
        if (plan->parts[i].row_tiles < part->row_tiles && bytes < least)
            least = bytes, cheapest = i;
    }
    return cheapest;
}

/* Up to `most` blocks, with the largest share as small as it can be. A single row has only one
 * round, and gets more blocks instead where that would be too long. */
static void deal_row_tiles(const sl_tiled_matrix *matrix, int most, sl_matvec_plan *plan) {
    for (int i = 0; i < matrix->part_count; i++)
        plan->parts[i].row_tiles = SL_DIVIDE_UP(matrix->parts[i].row_tiles, SL_MAX(most, 1));
    for (number_blocks(matrix, plan); plan->blocks > most; number_blocks(matrix, plan)) {
        int part = cheapest_to_grow(matrix, plan);
        if (part < 0) break;
        plan->parts[part].row_tiles++;
    }
    for (int i = 0; i < matrix->part_count && plan->width == 1; i++)
        if (plan->parts[i].row_tiles > MOST_TILES_OF_ONE_ROW)
            plan->parts[i].row_tiles = MOST_TILES_OF_ONE_ROW;
    number_blocks(matrix, plan);
}

/* Spends `room` on a deep ring first, and then on long rounds. Returns a block's shared memory. */
static int fit_part(const sl_tiled_part *part, int index, int room, sl_matvec_plan *plan) {
    int row_tiles = plan->parts[index].row_tiles;
    int shortest = plan->width == 1 ? row_tiles : SL_MIN(row_tiles, EVEN_ROUND);
    int sums = plan->width * SL_MATVEC_SUM_BYTES, stage = SL_MATVEC_WARPS * part->tile_bytes;
    int bytes = SL_MATVEC_HEADER_BYTES + plan->width * input_bytes(part);
    int useful = SL_DIVIDE_UP(row_tiles * part->column_tiles, SL_MATVEC_WARPS);
    int stages =
        SL_MIN(SL_MIN(useful, SL_MATVEC_MAX_STAGES), (room - bytes - shortest * sums) / stage);
    plan->parts[index].stages = SL_MAX(stages, 1);
    bytes += plan->parts[index].stages * stage;
    int longest = SL_MIN((room - bytes) / sums, SL_MATVEC_MAX_SUMS / plan->width);
    plan->parts[index].round_tiles =
        row_tiles <= longest ? row_tiles : SL_MAX(shortest, longest - longest % EVEN_ROUND);
    return bytes + plan->parts[index].round_tiles * sums;
}

static bool plan_width(const sl_tiled_matrix *matrix, int rows, int width, const sl_gpu_traits *gpu,
                       sl_matvec_plan *plan) {
    *plan = (sl_matvec_plan){.width = width, .batches = SL_DIVIDE_UP(rows, width)};
    /* Single rows get the same blocks however many they are, so what fits one row fits all. */
    deal_row_tiles(matrix, gpu->multiprocessors / (width == 1 ? 1 : plan->batches), plan);
    /* Only width 1 leaves registers for the launch that overlaps it, and so leaves it room too. */
    bool alone = width > 1;
    plan->grid = (sl_grid){plan->blocks, alone ? gpu->sole_shared_bytes : 0};
    for (int i = 0; i < matrix->part_count; i++) {
        int bytes = fit_part(&matrix->parts[i], i, gpu->preferred_shared_bytes, plan);
        if (alone || bytes > gpu->preferred_shared_bytes)
            bytes = fit_part(&matrix->parts[i], i, gpu->block_shared_bytes, plan);
        plan->grid.shared_bytes = SL_MAX(plan->grid.shared_bytes, bytes);
    }
    return plan->grid.shared_bytes <= gpu->block_shared_bytes;
}

bool sl_plan_matvec(const sl_tiled_matrix *matrix, int rows, const sl_gpu_traits *gpu,
                    sl_matvec_plan *plan) {
    return (rows > 1 && plan_width(matrix, rows, SL_MATVEC_MAX_WIDTH, gpu, plan)) ||
           plan_width(matrix, rows, 1, gpu, plan);
}

/* Shares the row tiles among as few waves of blocks as shared memory allows. Returns the time that
 * takes, in instructions for each span, as fitted to an H100. */
static int deal_batch(const sl_tiled_matrix *matrix, const sl_gpu_traits *gpu,
                      sl_matvec_plan *plan) {
    enum { UNPACKING = 200, PER_ROW = 25, SCHEDULERS = 4 };
    int fixed = SL_BATCH_HEADER_BYTES + SL_BATCH_SLOTS * plan->width * SL_MATVEC_INPUT_BYTES;
    for (int waves = 1;; waves++) {
        deal_row_tiles(matrix, waves * gpu->multiprocessors / plan->batches, plan);
        int warps = 0, rings = 0;
        for (int i = 0; i < matrix->part_count; i++) {
            warps = SL_MAX(warps, plan->parts[i].row_tiles);
            rings = SL_MAX(rings, plan->parts[i].row_tiles * SL_MATVEC_MAX_STAGES *
                                      matrix->parts[i].tile_bytes);
        }
        plan->grid = (sl_grid){plan->blocks, SL_MAX(fixed + rings, gpu->sole_shared_bytes)};
        /* A scheduler with few warps waits about as long as one more would take. */
        if (warps <= SL_BATCH_MAX_WARPS && plan->grid.shared_bytes <= gpu->block_shared_bytes)
            return waves * (SL_DIVIDE_UP(warps, SCHEDULERS) + 1) *
                   (UNPACKING + PER_ROW * plan->width);
    }
}

sl_matvec_plan sl_plan_batch(const sl_tiled_matrix *matrix, int rows, const sl_gpu_traits *gpu) {
    enum { WIDE = SL_BATCH_MAX_WIDTH, NARROW = WIDE / 2 };
    sl_matvec_plan wide = {.width = WIDE, .batches = SL_DIVIDE_UP(rows, WIDE)};
    sl_matvec_plan narrow = {.width = NARROW, .batches = SL_DIVIDE_UP(rows, NARROW)};
    int wide_time = deal_batch(matrix, gpu, &wide), narrow_time = deal_batch(matrix, gpu, &narrow);
    return wide_time <= narrow_time ? wide : narrow;
}

static void size_down(sl_experts_plan *plan, int used) {
    for (int i = 0; i < 2; i++) {
        const sl_tiled_part *part = plan->down[i].parts;
        plan->down_warp_bytes[i] =
            input_bytes(part) + sl_down_stages(plan, part) * part->tile_bytes;
    }
    plan->down_grid.shared_bytes =
        SL_DOWN_HEADER_BYTES + used * plan->down_warp_bytes[0] + plan->down_warp_bytes[1];
}

bool sl_plan_experts(sl_experts_plan *plan, int rows, int used, const sl_gpu_traits *gpu) {
    /* With many rows a block takes more work, to outweigh choosing experts and preparing inputs. */
    enum { ROWS_PER_GROWTH = 2, MOST_GROWTH = 4 };
    int row_blocks =
        gpu->multiprocessors / SL_MIN(SL_DIVIDE_UP(rows, ROWS_PER_GROWTH), MOST_GROWTH);
    bool has_shared = plan->gate_up[1].part_count;
    sl_gpu_traits share = *gpu;
    share.multiprocessors = row_blocks / (used + (has_shared ? SHARED_EXPERT_SHARES : 0));
    if (!sl_plan_matvec(&plan->gate_up[0], 1, &share, &plan->gate_up_plans[0])) return false;
    share.multiprocessors = row_blocks - used * plan->gate_up_plans[0].blocks;
    if (has_shared && !sl_plan_matvec(&plan->gate_up[1], 1, &share, &plan->gate_up_plans[1]))
        return false;

    const sl_matvec_plan *routed = &plan->gate_up_plans[0], *shared = &plan->gate_up_plans[1];
    plan->gate_up_grid = (sl_grid){used * routed->blocks + shared->blocks,
                                   SL_MAX(routed->grid.shared_bytes, shared->grid.shared_bytes)};

    int row_tiles = plan->down[0].parts->row_tiles;
    /* One block on each multiprocessor, or two once that would be a long one. */
    int each = SL_DIVIDE_UP(rows * row_tiles, gpu->multiprocessors);
    if (each > SL_DOWN_MAX_ROW_TILES / 2) each = SL_DIVIDE_UP(each, 2);
    plan->down_row_tiles = SL_MIN(each, SL_DOWN_MAX_ROW_TILES);
    plan->down_grid.blocks = SL_DIVIDE_UP(row_tiles, plan->down_row_tiles);
    plan->down_stages = SL_RING_MAX_STAGES + 1;
    do {
        plan->down_stages--;
        size_down(plan, used);
    } while (plan->down_stages > 1 && plan->down_grid.shared_bytes > gpu->preferred_shared_bytes);
    return plan->down_grid.shared_bytes <= gpu->block_shared_bytes;
}

void sl_spread_experts(sl_experts_plan *plan, int rows, const sl_gpu_traits *gpu) {
    sl_gpu_traits beside = *gpu;
    if (beside.sole_shared_bytes) beside.sole_shared_bytes = gpu->preferred_shared_bytes;
    plan->gate_up_grid = sl_spread(plan->gate_up_grid, rows, gpu);
    plan->down_grid = sl_spread(plan->down_grid, rows, &beside);
}
