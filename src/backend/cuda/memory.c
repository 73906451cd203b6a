#include "backend/cuda/memory.h"

#include "backend/cuda/blas.h"
#include "base/sizes.h"

enum { LEAST_WORK_BYTES = 32 << 20 }; /* so that uploads come in large pieces */

void *sl_arena_take(sl_arena *arena, size_t count, size_t item_bytes) {
    void *piece = arena->base ? arena->base + arena->used : NULL;
    arena->used += SL_ROUND_UP(count * item_bytes, SL_CUDA_ALIGNMENT);
    return piece;
}

#define TAKE(array, count) ((array) = sl_arena_take(arena, count, sizeof *(array)))

int sl_table_stride(const sl_limits *limits) {
    return SL_DIVIDE_UP(limits->context, SL_PAGE_TOKENS);
}

int sl_product_stride(int outputs) {
    return SL_ROUND_UP(outputs, SL_TILE_ROWS);
}

size_t sl_layer_cache_bytes(const sl_shape *shape, const sl_limits *limits) {
    return (size_t)limits->pages * SL_PAGE_TOKENS * 2 * shape->attention.kv_heads *
           sl_cache_row_bytes(limits->kv, shape->attention.width);
}

size_t sl_most_pairs(const sl_shape *shape, const sl_limits *limits) {
    return (size_t)limits->pass_rows * shape->experts.used;
}

/* A run may start and end inside pages. */
static size_t most_pages_touched(int runs, int rows) {
    return (size_t)rows / SL_PAGE_TOKENS + 2 * (size_t)runs;
}

sl_pass_arrays sl_take_pass(sl_arena *arena, const sl_pass *pass) {
    sl_pass_arrays arrays;
    TAKE(arrays.slots, pass->run_count);
    TAKE(arrays.positions, pass->run_count);
    TAKE(arrays.starts, pass->run_count + 1);
    TAKE(arrays.tokens, pass->rows);
    TAKE(arrays.output_rows, pass->output_count);
    TAKE(arrays.draws, pass->output_count);
    TAKE(arrays.pages, most_pages_touched(pass->run_count, pass->rows));
    TAKE(arrays.places, SL_MIN(pass->rows, SL_MAX_SLOTS));
    TAKE(arrays.save_rows, pass->save_count);
    TAKE(arrays.save_slots, pass->save_count);
    return arrays;
}

size_t sl_largest_pass_bytes(const sl_limits *limits) {
    sl_arena counting = {0};
    (void)sl_take_pass(&counting, &(sl_pass){.run_count = limits->slots,
                                             .rows = limits->pass_rows,
                                             .output_count = limits->pass_rows,
                                             .save_count = limits->snapshots});
    return counting.used;
}

static int most_mixed(const sl_shape *shape) {
    return SL_MAX(sl_gdn_outputs(shape), sl_attention_outputs(shape));
}

static int most_projected(const sl_shape *shape) {
    int mixer = SL_MAX(sl_gdn_projected(shape), sl_attention_projected(shape));
    return sl_product_stride(SL_MAX(mixer, 2 * shape->ffn));
}

static void take_expert_work(sl_arena *arena, const sl_shape *shape, const sl_limits *limits,
                             sl_expert_buffers *buffers) {
    size_t rows = (size_t)limits->pass_rows, pairs = sl_most_pairs(shape, limits);
    int experts = shape->experts.count;
    if (!experts) return;
    size_t split_rows = SL_FUSED_MOST_SPLITS * SL_MIN(rows, SL_FUSED_MOST_SPLIT_ROWS);
    TAKE(buffers->scores, SL_MAX(rows, split_rows) * sl_product_stride(sl_router_outputs(shape)));
    TAKE(buffers->grouping.pair_weights, pairs);
    TAKE(buffers->grouping.places, pairs);
    TAKE(buffers->grouping.starts, experts);
    TAKE(buffers->grouping.batches, sl_most_batches((int)pairs, experts, SL_FUSED_LEAST_BATCH));
    TAKE(buffers->inner,
         2 * (pairs * shape->experts.width + (size_t)sl_logit_rows(limits) * shape->ffn));
    TAKE(buffers->scales, pairs);
    TAKE(buffers->operand, pairs * sl_padded_columns(shape->experts.width));
    TAKE(buffers->grouping.lined_up, pairs * sl_padded_columns(shape->hidden));
    buffers->results = (uint32_t *)buffers->grouping.lined_up; /* which has been used by then */
}

static size_t work_bytes(const sl_shape *shape, const sl_limits *limits, bool expands) {
    size_t expanded =
        (size_t)sl_padded_columns(SL_MAX(most_projected(shape), sl_feature_width(shape))) *
        sl_padded_columns(shape->hidden) * sizeof(uint16_t);
    sl_arena experts = {0};
    take_expert_work(&experts, shape, limits, &(sl_expert_buffers){0});
    size_t queries = most_pages_touched(limits->slots, limits->pass_rows) * SL_PAGE_TOKENS *
                     sl_attention_outputs(shape) * sizeof(uint16_t);
    size_t partials = (size_t)sl_logit_rows(limits) * shape->attention.heads *
                      sl_cuda_attention_splits(shape->attention.kv_heads) *
                      (shape->attention.width + SL_CUDA_SPLIT_EXTRA) * sizeof(float);
    size_t gdn = sl_mixer_workspace_bytes(shape, limits, GDN_DEVICE_CUDA);
    const size_t uses[] = {expands ? expanded : 0, queries, partials, gdn, experts.used};
    size_t most = LEAST_WORK_BYTES;
    for (size_t i = 0; i < SL_COUNT(uses); i++) most = SL_MAX(most, uses[i]);
    return most;
}

static int most_inputs(const sl_shape *shape) {
    return SL_MAX(SL_MAX(shape->hidden, shape->ffn),
                  SL_MAX(most_mixed(shape), sl_feature_width(shape)));
}

/* The model and its drafter take turns with these. */
static void take_rows(sl_arena *arena, const sl_shape *shape, const sl_limits *limits, bool expands,
                      sl_cuda_buffers *buffers) {
    sl_shape drafter = sl_drafter_shape(shape);
    size_t rows = (size_t)limits->pass_rows;
    int widest_input = SL_MAX(most_inputs(shape), most_inputs(&drafter));
    int widest_output = SL_MAX(most_projected(shape), most_projected(&drafter));
    TAKE(buffers->x, rows * shape->hidden);
    TAKE(buffers->projected,
         SL_MAX(rows * SL_MAX(widest_output, shape->hidden), SL_FUSED_SPLIT_SUMS));
    TAKE(buffers->mixed, rows * SL_MAX(most_mixed(shape), most_mixed(&drafter)));
    TAKE(buffers->features, rows * sl_feature_width(shape));
    TAKE(buffers->row_scales, rows);
    TAKE(buffers->operand, rows * sl_padded_columns(widest_input));
    buffers->work_bytes =
        SL_MAX(work_bytes(shape, limits, expands), work_bytes(&drafter, limits, expands));
    buffers->work = sl_arena_take(arena, buffers->work_bytes, 1);
    buffers->blas_workspace = sl_arena_take(arena, expands ? SL_BLAS_WORKSPACE_BYTES : 0, 1);
    buffers->batch =
        sl_arena_take(arena, sl_batch_scratch_bytes(sl_logit_rows(limits), widest_input), 1);
}

static void take_verdict(sl_arena *arena, const sl_shape *shape, const sl_limits *limits,
                         sl_cuda_buffers *buffers) {
    size_t sequences = limits->drafts ? (size_t)shape->gdn_layers * limits->slots : 0;
    TAKE(buffers->gdn_log, sl_log_bytes(shape, limits));
    TAKE(buffers->kept.starts, sequences + 1);
    TAKE(buffers->kept.slots, sequences);
    TAKE(buffers->kept.positions, sequences);
    TAKE(buffers->kept.counts, sequences);
}

static void take_scratch(sl_arena *arena, const sl_shape *shape, const sl_limits *limits,
                         bool expands, sl_cuda_buffers *buffers) {
    size_t rows = (size_t)limits->pass_rows, logit_rows = (size_t)sl_logit_rows(limits);
    take_rows(arena, shape, limits, expands, buffers);
    take_verdict(arena, shape, limits, buffers);
    take_expert_work(&(sl_arena){.base = buffers->work}, shape, limits, &buffers->experts);
    TAKE(buffers->experts.chosen,
         (sl_layer_count(shape) + shape->drafter.layers) * sl_most_pairs(shape, limits));
    TAKE(buffers->experts.grouping.counts, shape->experts.count);
    TAKE(buffers->experts.grouping.shared_weights, rows);
    TAKE(buffers->logits, logit_rows * shape->vocabulary);
    TAKE(buffers->largest_weight, 1);
    TAKE(buffers->ranks, logit_rows * shape->tokens);
    TAKE(buffers->group_best, logit_rows * SL_DIVIDE_UP(shape->tokens, SL_CUDA_SAMPLE_GROUP));
    TAKE(buffers->masks, logit_rows * sl_mask_words(shape->tokens));
    TAKE(buffers->sampled, logit_rows);
    TAKE(buffers->pass, sl_largest_pass_bytes(limits));
}

static sl_cache_buffers take_cache(sl_arena *arena, sl_shape shape, const sl_limits *limits) {
    sl_cache_buffers cache;
    TAKE(cache.layers, shape.attention_layers * sl_layer_cache_bytes(&shape, limits));
    TAKE(cache.frequencies, shape.attention.rotary_width / 2);
    return cache;
}

sl_cuda_buffers sl_take_buffers(sl_arena *arena, const sl_shape *shape, const sl_limits *limits,
                                sl_gdn_options gdn, bool expands, sl_memory *memory) {
    sl_cuda_buffers buffers = {0};
    size_t start = arena->used;
    TAKE(buffers.gdn_state, shape->gdn_layers * sl_layer_state_values(shape, limits));
    TAKE(buffers.gdn_history, shape->gdn_layers * sl_layer_history_values(shape, limits));
    TAKE(buffers.rings, sl_pool_slots(limits) * sl_ring_values(shape));
    TAKE(buffers.seen, (size_t)limits->slots * shape->tokens);
    memory->state = arena->used - start;

    start = arena->used;
    buffers.model = take_cache(arena, *shape, limits);
    buffers.drafter = take_cache(arena, sl_drafter_shape(shape), limits);
    TAKE(buffers.page_tables, (size_t)limits->slots * sl_table_stride(limits));
    memory->kv = arena->used - start;

    start = arena->used;
    take_scratch(arena, shape, limits, expands, &buffers);
    TAKE(buffers.convolved, sl_convolved_values(shape, limits, gdn));
    memory->scratch = arena->used - start;
    return buffers;
}
