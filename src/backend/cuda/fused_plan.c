#include "backend/cuda/fused_plan.h"

enum {
    STEP_BYTES = SL_STEP_COLUMNS * sizeof(uint16_t), /* of one row of inputs */
    LEAST_INPUT_SLOTS = 2 * SL_FUSED_TURN_STEPS,
    LEAST_TILE_SLOTS = 2,
    LARGEST_TILE_BYTES = 4352, /* Q8_0 */
    MOST_PIECES = 4
};

static int most_groups(const sl_gpu_traits *gpu) {
    return gpu->is_hopper ? SL_FUSED_MOST_GROUPS : SL_FUSED_LEAST_GROUPS;
}

static sl_fused_plan with_form(const sl_tiled_matrix *matrix, int groups,
                               const sl_gpu_traits *gpu) {
    sl_fused_plan plan = {.groups = groups,
                          .team_blocks = gpu->is_hopper ? 2 : 1,
                          .box = SL_FUSED_BATCH_UNIT,
                          .splits = 1};
    int stripes = 0;
    for (int i = 0; i < matrix->part_count; i++) {
        stripes += sl_fused_stripes(&matrix->parts[i], groups);
        plan.tile_bytes = SL_MAX(plan.tile_bytes, matrix->parts[i].tile_bytes);
    }
    plan.bundles = SL_DIVIDE_UP(stripes, plan.team_blocks);
    plan.teams = gpu->multiprocessors / plan.team_blocks;
    return plan;
}

/* The most rows that registers and shared memory have room for; under one unit if there is none. */
static int largest_batch(int groups, int tile_bytes, const sl_gpu_traits *gpu) {
    int room = gpu->block_shared_bytes - SL_FUSED_HEADER_BYTES -
               LEAST_TILE_SLOTS * groups * SL_FUSED_GROUP_WARPS * tile_bytes;
    int rows = room / (LEAST_INPUT_SLOTS * STEP_BYTES);
    return SL_MIN(rows - rows % SL_FUSED_BATCH_UNIT, SL_FUSED_HELD_ROWS(groups, gpu->is_hopper));
}

/* Divides shared memory between the two queues. */
static void fit_slots(sl_fused_plan *plan, const sl_gpu_traits *gpu) {
    enum { AMPLE_INPUT_SLOTS = 6 };
    int input_bytes = plan->batch * STEP_BYTES;
    int tile_bytes = plan->groups * SL_FUSED_GROUP_WARPS * plan->tile_bytes;
    int room = gpu->block_shared_bytes - SL_FUSED_HEADER_BYTES;
    plan->tile_slots = // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a matrix has a part
        SL_MIN((room - AMPLE_INPUT_SLOTS * input_bytes) / tile_bytes, SL_FUSED_MOST_SLOTS);
    plan->tile_slots = SL_MAX(plan->tile_slots, LEAST_TILE_SLOTS);
    room -= plan->tile_slots * tile_bytes;
    plan->input_slots = SL_MIN(room / input_bytes, SL_FUSED_MOST_SLOTS);
    plan->input_slots -= plan->input_slots % SL_FUSED_TURN_STEPS;
    plan->shared_bytes = gpu->block_shared_bytes - room + plan->input_slots * input_bytes;
}

/* The cycles of an item with so many rows, fitted to an H100. */
static int64_t item_cycles(const sl_fused_plan *plan, int spans, int rows) {
    enum { UNPACKING = 900, WAITING = 600, PER_ROW = 8, STARTING = 1500, STORING = 10 };
    int multiplying = PER_ROW * rows;
    int busy = SL_MAX(multiplying + UNPACKING / 4, UNPACKING + multiplying / 2);
    int span = SL_MAX(plan->groups * busy, WAITING + UNPACKING + multiplying);
    return STARTING + (int64_t)SL_DIVIDE_UP(spans, plan->splits) * span +
           (int64_t)plan->groups * rows * STORING;
}

/* Completes a plan that has its batch and splits, and returns its cycles. */
static int64_t deal_items(sl_fused_plan *plan, const sl_tiled_matrix *matrix, int rows) {
    enum { SUMS_A_CYCLE = 400 };
    int spans = SL_DIVIDE_UP(matrix->columns, SL_SPAN_COLUMNS);
    int items = SL_DIVIDE_UP(rows, plan->batch) * plan->bundles * plan->splits;
    int waves = items / plan->teams, left = items % plan->teams;
    int64_t cycles = waves * item_cycles(plan, spans, plan->batch) +
                     (int64_t)plan->splits * rows * matrix->rows / SUMS_A_CYCLE;
    plan->whole_items = items - left;
    plan->pieces = left ? SL_MIN(plan->teams / left, MOST_PIECES) : 1;
    plan->teams = SL_MIN(plan->teams, plan->whole_items + left * plan->pieces);
    int piece = SL_ROUND_UP(SL_DIVIDE_UP(plan->batch, plan->pieces), SL_FUSED_BATCH_UNIT);
    return cycles + (left ? item_cycles(plan, spans, piece) : 0);
}

sl_fused_plan sl_plan_fused(const sl_tiled_matrix *matrix, int rows, int most_splits,
                            const sl_gpu_traits *gpu) {
    enum { BOXES = 4 };
    sl_fused_plan best = {0};
    int64_t least = INT64_MAX;
    if (rows > SL_FUSED_MOST_SPLIT_ROWS) most_splits = 1;
    most_splits = SL_MIN(most_splits, SL_DIVIDE_UP(matrix->columns, SL_SPAN_COLUMNS));
    most_splits = SL_MIN(most_splits, SL_MAX(SL_FUSED_SPLIT_SUMS / rows / matrix->rows, 1));
    for (int groups = SL_FUSED_LEAST_GROUPS; groups <= most_groups(gpu); groups++) {
        sl_fused_plan form = with_form(matrix, groups, gpu);
        for (int most = largest_batch(groups, form.tile_bytes, gpu); most >= SL_FUSED_BATCH_UNIT;
             most = most / 2 - most / 2 % SL_FUSED_BATCH_UNIT) {
            form.batch =
                SL_ROUND_UP(SL_DIVIDE_UP(rows, SL_DIVIDE_UP(rows, most)), SL_FUSED_BATCH_UNIT);
            fit_slots(&form, gpu);
            for (form.splits = 1; form.splits <= most_splits; form.splits++) {
                sl_fused_plan plan = form;
                int64_t cycles = deal_items(&plan, matrix, rows);
                if (cycles < least) least = cycles, best = plan;
            }
        }
    }
    /* Few large boxes are quicker, where nearly all batches are full. */
    while (best.box * BOXES < best.batch && best.batch % (2 * best.box) == 0) best.box *= 2;
    return best;
}

int sl_expert_batch(int pairs, int experts, const sl_gpu_traits *gpu) {
    enum { BUSY_OVER_MEAN = 2 };
    int batch = SL_FUSED_HELD_ROWS(SL_FUSED_MOST_GROUPS, true);
    while (batch < BUSY_OVER_MEAN * pairs / experts) batch *= 2;
    return SL_MIN(batch, largest_batch(SL_FUSED_LEAST_GROUPS, LARGEST_TILE_BYTES, gpu));
}

sl_fused_plan sl_plan_grouped(const sl_tiled_matrix *matrix, int batch, const sl_gpu_traits *gpu) {
    sl_fused_plan plan = with_form(matrix, most_groups(gpu), gpu);
    while (plan.groups > SL_FUSED_LEAST_GROUPS &&
           largest_batch(plan.groups, plan.tile_bytes, gpu) < batch)
        plan = with_form(matrix, plan.groups - 1, gpu);
    plan.batch = batch;
    fit_slots(&plan, gpu);
    return plan;
}
