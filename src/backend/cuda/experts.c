/* The stage of the experts on the GPU. Routing never leaves the device. */
#include "backend/cuda/prompt.h"

static sluice_status plan_generated(const sl_cuda *cuda, const sl_expert_layer *layer, int rows,
                                    sl_experts_plan *plan, sluice_error *error) {
    int used = cuda->shape.experts.used;
    *plan = (sl_experts_plan){.gate_up = {*sl_cuda_tiled(layer->gate_up)},
                              .down = {*sl_cuda_tiled(layer->down)}};
    if (layer->shared_down) {
        plan->gate_up[1] = *sl_cuda_tiled(layer->shared_gate_up);
        plan->down[1] = *sl_cuda_tiled(layer->shared_down);
    }
    if (sl_plan_experts(plan, rows, used, &cuda->gpu)) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                   "%d experts of width %d in %s need more shared memory than this GPU has", used,
                   plan->down->columns, sl_types[plan->down->parts->type].name);
}

sluice_status sl_cuda_check_experts(const sl_backend *backend, const sl_expert_layer *layer,
                                    sluice_error *error) {
    return plan_generated((const sl_cuda *)backend, layer, 1, &(sl_experts_plan){0}, error);
}

static void use_for_generated(sl_cuda *cuda, const sl_vector *norm, const sl_expert_layer *layer,
                              const sl_routing *routing) {
    sl_experts_plan plan;
    if (plan_generated(cuda, layer, routing->rows, &plan, &cuda->failure) != SLUICE_OK) return;
    sl_spread_experts(&plan, routing->rows, &cuda->gpu);
    sl_generated_experts call = {.x = cuda->buffers.x,
                                 .norm = sl_cuda_values(norm),
                                 .epsilon = cuda->shape.norm_epsilon,
                                 .inner = cuda->buffers.experts.inner};
    sl_cuda_note(cuda, sl_cuda_experts_generated(sl_cuda_tiled(layer->router), &plan, routing,
                                                 &call, cuda->stream));
}

static sl_grouping route_prompt(sl_cuda *cuda, const sl_tiled_matrix *router,
                                const sl_routing *routing, float operand_scale) {
    sl_fused call = sl_prompt_fused(cuda, router, operand_scale);
    call.out = routing->scores;
    int splits = sl_prompt_run_fused(cuda, router, &call, true);

    int pairs = routing->rows * routing->used;
    sl_grouping grouping = cuda->buffers.experts.grouping;
    grouping.columns = router->columns;
    grouping.in = call.in;
    grouping.score_splits = splits;
    grouping.batch = sl_expert_batch(pairs, routing->experts, &cuda->gpu);
    grouping.most_batches = sl_most_batches(pairs, routing->experts, grouping.batch);
    sl_cuda_note(cuda, sl_cuda_group(routing, &grouping, cuda->stream));
    return grouping;
}

static void multiply_grouped(sl_cuda *cuda, const sl_tiled_matrix *matrix,
                             const sl_grouping *grouping, sl_fused call) {
    call.rows = cuda->pass->rows * cuda->shape.experts.used;
    call.batches = grouping->batches;
    call.most_batches = grouping->most_batches;
    sl_fused_plan plan = sl_plan_grouped(matrix, grouping->batch, &cuda->gpu);
    sl_cuda_note(cuda, sl_cuda_fused(matrix, &plan, &call, cuda->stream));
}

/* Leaves each pair's inputs to its down product in the experts' operand. */
static void raise_pairs(sl_cuda *cuda, const sl_tiled_matrix *gate_up, const sl_grouping *grouping,
                        float operand_scale) {
    const sl_expert_buffers *buffers = &cuda->buffers.experts;
    int used = cuda->shape.experts.used, width = cuda->shape.experts.width;
    sl_fused call = sl_prompt_fused(cuda, gate_up, operand_scale);
    call.in = grouping->lined_up;
    call.out = buffers->inner;
    multiply_grouped(cuda, gate_up, grouping, call);

    sl_narrow inner = sl_inner_rows(call.out, gate_up->interleaved, width, call.out_stride);
    inner.rows = cuda->pass->rows * used;
    inner.out = buffers->operand;
    inner.scales = buffers->scales;
    sl_cuda_note(cuda, sl_cuda_narrow(&inner, cuda->stream));
}

/* The pairs' results are the stage's largest traffic, so they travel as fp16, scaled so that no sum
 * of products of two operands can overflow. */
static void add_pairs(sl_cuda *cuda, const sl_tiled_matrix *down, const sl_grouping *grouping) {
    const sl_expert_buffers *buffers = &cuda->buffers.experts;
    sl_fused call = {.in = buffers->operand,
                     .weight_scale = sl_operand_scale(down->largest),
                     .out_scale =
                         sl_operand_scale(ldexpf((float)down->columns, 2 * SL_OPERAND_EXPONENT)),
                     .out_stride = down->rows / 2,
                     .paired_out = buffers->results};
    multiply_grouped(cuda, down, grouping, call);
    sl_pair_sum sum = {.rows = cuda->pass->rows,
                       .columns = down->rows,
                       .used = cuda->shape.experts.used,
                       .paired = buffers->results,
                       .places = grouping->places,
                       .weights = grouping->pair_weights,
                       .scales = buffers->scales,
                       .factor = 1 / (call.weight_scale * call.out_scale),
                       .x = cuda->buffers.x};
    sl_cuda_note(cuda, sl_cuda_add_pairs(&sum, cuda->stream));
}

static void use_for_prompt(sl_cuda *cuda, const sl_vector *norm, const sl_expert_layer *layer,
                           const sl_routing *routing) {
    float scale = sl_prompt_normalize(cuda, norm);
    sl_grouping grouping = route_prompt(cuda, sl_cuda_tiled(layer->router), routing, scale);
    raise_pairs(cuda, sl_cuda_tiled(layer->gate_up), &grouping, scale);
    add_pairs(cuda, sl_cuda_tiled(layer->down), &grouping);
    if (routing->has_shared)
        sl_prompt_feed_forward(cuda, sl_cuda_tiled(layer->shared_gate_up),
                               sl_cuda_tiled(layer->shared_down), scale, grouping.shared_weights);
}

static int32_t *chosen_in(const sl_cuda *cuda, int layer) {
    return cuda->buffers.experts.chosen + layer * sl_most_pairs(&cuda->shape, &cuda->limits);
}

void sl_cuda_stage_use_experts(sl_backend *backend, const sl_vector *norm,
                               const sl_expert_layer *layer) {
    sl_cuda *cuda = (sl_cuda *)backend;
    sl_routing routing = {.rows = cuda->pass->rows,
                          .experts = cuda->shape.experts.count,
                          .used = cuda->shape.experts.used,
                          .has_shared = layer->shared_down,
                          .scores = cuda->buffers.experts.scores,
                          .score_stride = sl_product_stride(sl_router_outputs(&cuda->shape)),
                          .chosen = chosen_in(cuda, layer->index)};
    (cuda->pass->kind == SL_GENERATED ? use_for_generated : use_for_prompt)(cuda, norm, layer,
                                                                            &routing);
}

sluice_status sl_cuda_read_routing(sl_backend *backend, int layer, const int32_t **experts,
                                   sluice_error *error) {
    const sl_cuda *cuda = (sl_cuda *)backend;
    size_t pairs = (size_t)cuda->pass->rows * cuda->shape.experts.used;
    *experts = cuda->host.chosen;
    return sl_cuda_copy(cuda, cuda->host.chosen, chosen_in(cuda, layer), pairs * sizeof **experts,
                        error);
}
