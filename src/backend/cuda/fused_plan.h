/* How the fused product of a prompt is shared out: host arithmetic only. Of all these choices, only
 * the splits change a result. */
#ifndef SL_BACKEND_CUDA_FUSED_PLAN_H
#define SL_BACKEND_CUDA_FUSED_PLAN_H

#include "backend/cuda/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    SL_FUSED_MOST_ROWS = 384, /* except on Hopper, longer passes expand matrices for cuBLASLt */
    SL_FUSED_LEAST_GROUPS = 2,
    SL_FUSED_MOST_GROUPS = 4,
    SL_FUSED_GROUP_WARPS = 4,
    SL_FUSED_BATCH_UNIT = 16,
    SL_FUSED_LEAST_BATCH = 32, /* of a plan for experts */
    SL_FUSED_TURN_STEPS = 2,   /* unpacked at once, and then multiplied in one turn */
    SL_FUSED_MOST_SLOTS = 8,   /* in each of a block's two queues */
    SL_FUSED_MOST_SPLITS = 8,
    SL_FUSED_MOST_SPLIT_ROWS = 1024, /* a longer pass fills the GPU well enough */
    SL_FUSED_SPLIT_SUMS = 8 << 20, /* in all splits; more would pass through memory instead of L2 */
    SL_FUSED_HEADER_BYTES = 1024,
    SL_FUSED_BAND = 4 /* batches that go through the matrix together, while L2 holds their rows */
};

/* The rows whose sums a warp has registers for. */
#define SL_FUSED_HELD_ROWS(groups, on_hopper) ((on_hopper) ? 1024 >> (groups) : 128)

/* Neighbouring rows of inputs, and the expert that they chose, or 0. */
typedef struct {
    int32_t expert, first, count;
} sl_batch;

/* The matrix is cut into stripes, of one row tile for each warp of a block. The blocks of a team
 * share their inputs and have a stripe each. Teams take the items in turn. */
typedef struct {
    int groups; /* of four warps that multiply */
    int teams, team_blocks;
    int batch;   /* the most rows in one */
    int box;     /* rows that are fetched at once; it divides the batch */
    int splits;  /* of the columns, each with sums of its own */
    int bundles; /* of a team's stripes, in the matrix */
    /* The items after the whole ones would leave teams idle, so their rows are cut into pieces. */
    int whole_items, pieces;
    int input_slots, tile_slots, tile_bytes, shared_bytes;
} sl_fused_plan;

typedef struct {
    sl_batch batch; /* without rows past the last item */
    int bundle, split;
} sl_fused_item;

SL_PORTABLE int sl_fused_stripes(const sl_tiled_part *part, int groups) {
    return SL_DIVIDE_UP(part->row_tiles, groups * SL_FUSED_GROUP_WARPS);
}

/* Item n of a plain matrix times `rows` rows. */
SL_PORTABLE sl_fused_item sl_fused_item_at(const sl_fused_plan *plan, unsigned rows, unsigned n) {
    unsigned batch = plan->batch, batches = SL_DIVIDE_UP(rows, batch), whole = plan->whole_items;
    unsigned bundles = plan->bundles, across = bundles * plan->splits, size = batch, skipped = 0;
    sl_fused_item item = {{0, 0, 0}, 0, 0};
    if (n >= whole) {
        unsigned pieces = plan->pieces;
        size = SL_ROUND_UP(SL_DIVIDE_UP(batch, pieces), SL_FUSED_BATCH_UNIT);
        skipped = SL_MIN((n - whole) % pieces * size, batch);
        n = whole + (n - whole) / pieces;
    }
    if (n >= batches * across) return item;
    unsigned band = n / (SL_FUSED_BAND * across) * SL_FUSED_BAND, within = n - band * across;
    unsigned width = SL_MIN(batches - band, (unsigned)SL_FUSED_BAND);
    unsigned first = (band + within % width) * batch, end = SL_MIN(first + batch, rows);
    item.batch.first = (int)SL_MIN(first + skipped, end);
    item.batch.count = (int)SL_MIN(end - item.batch.first, size);
    item.bundle = (int)(within / width % bundles);
    item.split = (int)(within / width / bundles);
    return item;
}

/* A matrix with few outputs fills the GPU only when its sums are split. Every split has a span. */
sl_fused_plan sl_plan_fused(const sl_tiled_matrix *matrix, int rows, int most_splits,
                            const sl_gpu_traits *gpu);

/* The batch size for experts that have `pairs` rows among them, and a plan that keeps to it. */
int sl_expert_batch(int pairs, int experts, const sl_gpu_traits *gpu);
sl_fused_plan sl_plan_grouped(const sl_tiled_matrix *matrix, int batch, const sl_gpu_traits *gpu);

/* Each expert that has rows may end with a batch that is not full. */
static inline int sl_most_batches(int pairs, int experts, int batch) {
    return pairs / batch + SL_MIN(pairs, experts);
}

#ifdef __cplusplus
}
#endif
#endif
