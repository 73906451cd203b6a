#include "model/bind_experts.h"

#include <stdlib.h>
#include <string.h>

enum { GATE_AND_UP = 2 }; /* parts */

static sluice_status append_row(sl_tensor *matrix, const float *row, sluice_error *error) {
    size_t used = sl_tensor_bytes(matrix);
    matrix->rows++;
    char *grown = realloc((void *)matrix->data, sl_tensor_bytes(matrix));
    if (!grown) return sl_out_of_memory(error);
    matrix->data = grown;
    memcpy(grown + used, row, sl_tensor_bytes(matrix) - used);
    return SLUICE_OK;
}

static sluice_status bind_router(sl_binder *binder, sl_stack *router) {
    const sl_shape *shape = binder->shape;
    float *rows = NULL, *shared_row = NULL;
    sluice_status status = sl_bind_vector(binder, SL_ROLE_ROUTER, &rows);
    *router =
        (sl_stack){.count = 1, .parts = {{SL_F32, shape->experts.count, shape->hidden, rows}}};
    if (status != SLUICE_OK || !shape->ffn) return status;

    status = sl_bind_vector(binder, SL_ROLE_SHARED_ROUTER, &shared_row);
    if (status == SLUICE_OK) status = append_row(router->parts, shared_row, binder->error);
    free(shared_row);
    return status;
}

/* `stack->count` must be final. The experts' matrices of one part lie `stride` bytes apart. */
static void spread(sl_stack *stack, int part, size_t stride) {
    const char *first = stack->parts[part].data;
    for (int expert = 0; expert < stack->experts; expert++)
        stack->expert_data[expert * stack->count + part] = first + (size_t)expert * stride;
}

/* One tensor has every expert's gate rows and then its up rows. */
static sluice_status bind_fused(sl_binder *binder, sl_stack *stack) {
    SL_TRY(sl_bind_matrix(binder, SL_ROLE_ALL_GATES_AND_UPS, stack));
    sl_tensor *gate = &stack->parts[0], *up = &stack->parts[stack->count++];
    size_t stride = sl_tensor_bytes(gate);
    gate->rows /= GATE_AND_UP;
    *up = *gate;
    up->data = (const char *)gate->data + sl_tensor_bytes(gate);
    for (int part = 0; part < GATE_AND_UP; part++) spread(stack, part, stride);
    return SLUICE_OK;
}

/* A tensor for each part. The parts' roles follow `first`, here and below. */
static sluice_status bind_stacked(sl_binder *binder, sl_tensor_role first, int parts,
                                  sl_stack *stack) {
    for (int part = 0; part < parts; part++) SL_TRY(sl_bind_matrix(binder, first + part, stack));
    for (int part = 0; part < parts; part++)
        spread(stack, part, sl_tensor_bytes(&stack->parts[part]));
    return SLUICE_OK;
}

/* A tensor for each part of each expert. */
static sluice_status bind_singly(sl_binder *binder, sl_tensor_role first, int parts,
                                 sl_stack *stack) {
    binder->place.expert = 0;
    for (int part = 0; part < parts; part++) SL_TRY(sl_bind_matrix(binder, first + part, stack));
    for (const void **data = stack->expert_data; binder->place.expert < stack->experts;
         binder->place.expert++)
        for (int part = 0; part < parts; part++)
            SL_TRY(sl_bind_like(binder, first + part, &stack->parts[part], data++));
    return SLUICE_OK;
}

static sluice_status reserve(const sl_binder *binder, int parts, sl_stack *stack) {
    stack->gated = parts == GATE_AND_UP;
    stack->experts = binder->shape->experts.count;
    stack->expert_data =
        (const void **)calloc((size_t)stack->experts * (size_t)parts, sizeof(void *));
    return stack->expert_data ? SLUICE_OK : sl_out_of_memory(binder->error);
}

sluice_status sl_bind_experts(sl_binder *binder, sl_layer_weights *layer) {
    sl_stack *gate_up = &layer->expert_gate_up, *down = &layer->expert_down;
    SL_TRY(bind_router(binder, &layer->router));
    SL_TRY(reserve(binder, GATE_AND_UP, gate_up));
    SL_TRY(reserve(binder, 1, down));
    if (sl_binder_has(binder, SL_ROLE_ALL_GATES_AND_UPS)) {
        SL_TRY(bind_fused(binder, gate_up));
    } else if (sl_source_format_of(binder->source) == SL_SOURCE_GGUF) {
        SL_TRY(bind_stacked(binder, SL_ROLE_ALL_GATES, GATE_AND_UP, gate_up));
    } else {
        SL_TRY(bind_singly(binder, SL_ROLE_EXPERT_GATE, GATE_AND_UP, gate_up));
        return bind_singly(binder, SL_ROLE_EXPERT_DOWN, 1, down);
    }
    return bind_stacked(binder, SL_ROLE_ALL_DOWNS, 1, down);
}

void sl_release_experts(sl_layer_weights *layer) {
    free((void *)layer->router.parts[0].data);
    free((void *)layer->expert_gate_up.expert_data);
    free((void *)layer->expert_down.expert_data);
}
