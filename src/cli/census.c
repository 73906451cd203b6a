#include "cli/census.h"

#include "base/sizes.h"

/* A token meets `active` of the stack's matrices. */
static void count_stack(sl_census *total, const sl_stack *stack, int active) {
    size_t copies = (size_t)SL_MAX(stack->experts, 1);
    for (const sl_tensor *tensor = stack->parts; tensor < stack->parts + stack->count; tensor++) {
        size_t parameters = (size_t)tensor->rows * (size_t)tensor->columns;
        total->matrices[tensor->type]++;
        total->bytes[tensor->type] += copies * sl_tensor_bytes(tensor);
        total->parameters += copies * parameters;
        total->active_bytes += (size_t)active * sl_tensor_bytes(tensor);
        total->active_parameters += (size_t)active * parameters;
    }
}

static void count_layers(sl_census *total, const sl_layer_weights *layers, int count, int used) {
    for (const sl_layer_weights *layer = layers; count > 0; layer++, count--) {
        count_stack(total, &layer->input, 1);
        count_stack(total, &layer->output, 1);
        count_stack(total, &layer->gate_up, 1);
        count_stack(total, &layer->down, 1);
        count_stack(total, &layer->router, 1);
        count_stack(total, &layer->expert_gate_up, used);
        count_stack(total, &layer->expert_down, used);
    }
}

sl_census sl_take_census(const sl_weights *weights) {
    sl_census total = {0};
    count_stack(&total, &weights->embedding, weights->head.count ? 0 : 1);
    count_stack(&total, &weights->head, 1);
    count_layers(&total, weights->layers, weights->layer_count, weights->shape.experts.used);
    return total;
}

sl_census sl_take_drafter_census(const sl_weights *weights) {
    const sl_drafter_weights *drafter = &weights->drafter;
    sl_census total = {0};
    count_stack(&total, &drafter->embedding, 0);
    count_stack(&total, &drafter->head, 1);
    count_stack(&total, &drafter->fuse, 1);
    count_layers(&total, drafter->layers, weights->shape.drafter.layers,
                 weights->shape.experts.used);
    return total;
}
