/* How each mat-vec is shared among blocks: host arithmetic only. No choice changes a result. */
#ifndef SL_BACKEND_CUDA_PLAN_H
#define SL_BACKEND_CUDA_PLAN_H

#include "backend/cuda/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    int multiprocessors;
    int block_shared_bytes;     /* the most that one block may have */
    int preferred_shared_bytes; /* leaves room for the launches that overlap it */
    int sole_shared_bytes;      /* two blocks with this much cannot meet; 0 without overlap */
    bool is_hopper;             /* and runs the code for sm_90a */
} sl_gpu_traits;

typedef struct {
    int blocks, shared_bytes;
} sl_grid;

/* Overlapping launches leave room for two blocks on each multiprocessor, and the GPU is as happy to
 * put two of one launch there, which then take twice as long. This widens a launch to exactly one
 * block everywhere, which also leaves the next launch just one place on each. */
sl_grid sl_spread(sl_grid grid, int batches, const sl_gpu_traits *gpu);

/* ---- The mat-vec ---- */

enum {
    SL_MATVEC_WARPS = 12,
    /* Tiles in flight for one warp. Deeper rings only queue, and then a multiprocessor that was
     * dealt two blocks gets no more bandwidth than one that was dealt one. */
    SL_MATVEC_MAX_STAGES = 2,
    SL_MATVEC_MAX_WIDTH = 4,
    SL_MATVEC_MAX_SUMS = 48, /* of a round: its row tiles times the width */
    SL_MATVEC_SUM_BYTES = SL_MATVEC_WARPS * SL_TILE_ROWS * 4 + 32, /* for each of those */
    SL_MATVEC_HEADER_BYTES = 384, /* barriers and sums of squares */
    SL_MATVEC_INPUT_BYTES = 576   /* for 256 quantized inputs */
};

/* A block takes `row_tiles` of one part, `round_tiles` at a time, for `width` rows of inputs. At
 * width 1 there is only one round. */
typedef struct {
    int width;
    int blocks, batches;
    struct {
        int first_block, row_tiles, round_tiles, stages;
    } parts[SL_MAX_STACKED];
    sl_grid grid; /* for each batch; sl_spread may widen it */
} sl_matvec_plan;

/* False when a row of inputs does not fit shared memory, and then for any number of rows. */
bool sl_plan_matvec(const sl_tiled_matrix *matrix, int rows, const sl_gpu_traits *gpu,
                    sl_matvec_plan *plan);

/* ---- The mat-vec of many rows ---- */

enum {
    SL_BATCH_LEAST_ROWS = 2 * SL_MATVEC_MAX_WIDTH + 1,
    SL_BATCH_MAX_WIDTH = 16,
    SL_BATCH_MAX_WARPS = 16,
    SL_BATCH_SLOTS = 4,
    SL_BATCH_HEADER_BYTES = 384
};

/* For quantized parts only. A block has a warp for each of its row tiles, and no rounds. */
sl_matvec_plan sl_plan_batch(const sl_tiled_matrix *matrix, int rows, const sl_gpu_traits *gpu);

static inline size_t sl_batch_scratch_bytes(int rows, int columns) {
    return SL_MAX_SLOTS * sizeof(float) + (size_t)SL_ROUND_UP(rows, SL_BATCH_MAX_WIDTH) *
                                              SL_DIVIDE_UP(columns, SL_SPAN_COLUMNS) *
                                              SL_MATVEC_INPUT_BYTES;
}

/* ---- A generated row's experts ---- */

enum { SL_RING_MAX_STAGES = 4, SL_DOWN_MAX_ROW_TILES = 8, SL_DOWN_HEADER_BYTES = 8832 };

/* The matrices of the routed experts, then of the shared one, which may have no parts. */
typedef struct {
    sl_tiled_matrix gate_up[2], down[2];
    sl_matvec_plan gate_up_plans[2];
    int down_row_tiles, down_stages, down_warp_bytes[2];
    sl_grid gate_up_grid, down_grid;
} sl_experts_plan;

SL_PORTABLE int sl_down_stages(const sl_experts_plan *plan, const sl_tiled_part *part) {
    return SL_MIN(plan->down_stages, plan->down_row_tiles * part->column_tiles);
}

/* Completes a plan that has its matrices. False when they do not fit shared memory, and then
 * for any number of rows. */
bool sl_plan_experts(sl_experts_plan *plan, int rows, int used, const sl_gpu_traits *gpu);

/* As sl_spread, for both launches. The small one of the scores upsets the placing of the next, so
 * it is gate and up that have a multiprocessor to themselves, and down fills the room beside it. */
void sl_spread_experts(sl_experts_plan *plan, int rows, const sl_gpu_traits *gpu);

#ifdef __cplusplus
}
#endif
#endif
