/* The CUDA back end's memory. Planning and allocating run the same code, so they cannot differ. */
#ifndef SL_BACKEND_CUDA_MEMORY_H
#define SL_BACKEND_CUDA_MEMORY_H

#include "backend/cuda/kernels.h"
#include "backend/mixer.h"

/* Hands out aligned pieces of one allocation. With a NULL base it only counts. */
typedef struct {
    unsigned char *base;
    size_t used;
} sl_arena;

void *sl_arena_take(sl_arena *arena, size_t count, size_t item_bytes);

/* Of these, only `chosen` and the grouping's counts and shared weights lie outside `work`. */
typedef struct {
    int32_t *chosen; /* [layers][sl_most_pairs] */
    float *scores;
    sl_grouping grouping;
    float *inner, *scales; /* the pairs' gate and up, and what their operand was scaled by */
    uint16_t *operand;
    uint32_t *results;
} sl_expert_buffers;

/* What the attention of the model, or of its drafter, has to itself. */
typedef struct {
    unsigned char *layers; /* [attention layers] caches */
    float *frequencies;
} sl_cache_buffers;

typedef struct {
    float *gdn_state, *gdn_history; /* [gdn layers] pools */
    float *rings;                   /* MTP's, for the slots of a pool */
    sl_cache_buffers model, drafter;
    int32_t *page_tables; /* [slots][sl_table_stride] */
    uint32_t *seen;       /* [slots][tokens] */

    /* Rows of a pass. `projected` receives every matrix product but those added to x directly. */
    float *x, *projected, *mixed, *row_scales;
    float *convolved; /* for an unfused mixer */
    float *features;
    uint16_t *operand;
    /* Holds in turn a file's bytes, a matrix in fp16, a mixer's workspace and the experts'. */
    void *work;
    size_t work_bytes;
    void *blas_workspace, *batch;
    sl_expert_buffers experts;

    float *logits, *largest_weight;
    uint32_t *ranks, *masks;
    uint64_t *group_best;
    int32_t *sampled;
    unsigned char *gdn_log;
    sl_kept_rows kept;
    unsigned char *pass;
} sl_cuda_buffers;

/* Everything but the weights. `expands` leaves room for a matrix in fp16, and for cuBLASLt. */
sl_cuda_buffers sl_take_buffers(sl_arena *arena, const sl_shape *shape, const sl_limits *limits,
                                sl_gdn_options gdn, bool expands, sl_memory *memory);

/* A pass as kernels read it, packed so that one small copy sends it. */
typedef struct {
    int32_t *slots, *positions, *starts; /* of the runs */
    int32_t *tokens, *output_rows, *save_rows, *save_slots;
    sl_draw *draws;
    sl_page_rows *pages;  /* of a prompt */
    sl_row_place *places; /* of generated rows */
} sl_pass_arrays;

/* Where the arrays lie depends only on the counts. */
sl_pass_arrays sl_take_pass(sl_arena *arena, const sl_pass *pass);
size_t sl_largest_pass_bytes(const sl_limits *limits);

int sl_table_stride(const sl_limits *limits);
/* Floats between rows of a product with this many outputs. */
int sl_product_stride(int outputs);
size_t sl_most_pairs(const sl_shape *shape, const sl_limits *limits);
/* One layer's share of the cache. */
size_t sl_layer_cache_bytes(const sl_shape *shape, const sl_limits *limits);

#endif
