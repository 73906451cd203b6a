/* Where the arrays of the CPU back end lie in its mappings. */
#include "backend/cpu/state.h"

enum { MAX_SAMPLERS = 16 }; /* each has a vocabulary's worth of scratch */

/* Without a base, it only counts. */
static void *take(sl_mapping *mapping, size_t count, size_t item_bytes) {
    void *start = mapping->base ? mapping->base + mapping->used : NULL;
    mapping->used += sl_whole_lines(count * item_bytes);
    return start;
}

static sl_activations take_activations(sl_cpu *cpu, size_t count) {
    size_t groups = sl_activation_terms(&cpu->shape) * count / SL_GROUP;
    sl_activations x = {.values = take(&cpu->scratch, count, sizeof(float))};
    x.quantized = take(&cpu->scratch, groups, sizeof(sl_quantized));
    return x;
}

static void lay_out_experts(sl_cpu *cpu) {
    const sl_shape *shape = &cpu->shape;
    sl_expert_scratch *experts = &cpu->experts;
    sl_mapping *scratch = &cpu->scratch;
    size_t rows = cpu->limits.pass_rows, choices = rows * shape->experts.used;
    size_t hidden = shape->hidden, width = shape->experts.width;
    size_t layers = sl_layer_count(shape) + shape->drafter.layers;
    experts->chosen = take(scratch, layers * choices, sizeof(int32_t));
    experts->scores = take(scratch, rows * sl_router_outputs(shape), sizeof(float));
    experts->mixtures = take(scratch, rows, sizeof(sl_mixture));
    experts->places = take(scratch, choices, sizeof(int));
    experts->groups = take(scratch, sl_most_groups(shape, choices), sizeof(sl_row_group));
    experts->line = take_activations(cpu, choices * SL_MAX(hidden, width));
    experts->projected = take(scratch, choices * SL_MAX(hidden, 2 * width), sizeof(float));
}

static void lay_out_state(sl_cpu *cpu) {
    const sl_shape *shape = &cpu->shape;
    const sl_limits *limits = &cpu->limits;
    sl_mapping *state = &cpu->state;
    size_t layers = shape->gdn_layers;
    cpu->gdn_state = take(state, layers * sl_layer_state_values(shape, limits), sizeof(float));
    cpu->gdn_history = take(state, layers * sl_layer_history_values(shape, limits), sizeof(float));
    cpu->seen = take(state, (size_t)limits->slots * shape->tokens, sizeof(uint32_t));
    cpu->rings = take(state, sl_pool_slots(limits) * sl_ring_values(shape), sizeof(float));
}

static int widest_input(const sl_shape *shape) {
    int mixed = SL_MAX(sl_gdn_outputs(shape), sl_attention_outputs(shape));
    return SL_MAX(mixed, SL_MAX(shape->hidden, shape->ffn));
}

static int widest_product(const sl_shape *shape) {
    int projected = SL_MAX(sl_gdn_projected(shape), sl_attention_projected(shape));
    return SL_MAX(projected, SL_MAX(2 * shape->ffn, shape->hidden));
}

/* The model and its drafter take turns with these. */
static void lay_out_rows(sl_cpu *cpu) {
    const sl_shape *shape = &cpu->shape;
    const sl_limits *limits = &cpu->limits;
    sl_mapping *scratch = &cpu->scratch;
    size_t rows = limits->pass_rows;
    int inputs = SL_MAX(widest_input(shape), widest_input(&cpu->drafter));
    int products = SL_MAX(widest_product(shape), widest_product(&cpu->drafter));
    cpu->save_rows = take(scratch, limits->snapshots, sizeof(int32_t));
    cpu->save_slots = take(scratch, limits->snapshots, sizeof(int32_t));
    cpu->runs = take(scratch, rows, sizeof(sl_run *));
    cpu->rotations = take(scratch, rows, sizeof(sl_rotation));
    cpu->drafter_rotations = take(scratch, shape->drafter.layers ? rows : 0, sizeof(sl_rotation));
    cpu->x = take(scratch, rows * shape->hidden, sizeof(float));
    cpu->projected = take(scratch, rows * products, sizeof(float));
    cpu->convolved = take(scratch, sl_convolved_values(shape, limits, cpu->gdn), sizeof(float));
    cpu->input = take_activations(cpu, rows * inputs);
    cpu->features = take_activations(cpu, rows * sl_feature_width(shape));
}

static void lay_out_head(sl_cpu *cpu) {
    const sl_limits *limits = &cpu->limits;
    sl_mapping *scratch = &cpu->scratch;
    cpu->samplers = SL_MIN(limits->slots * (1 + limits->drafts), MAX_SAMPLERS);
    size_t rows = sl_logit_rows(limits), tokens = (size_t)cpu->samplers * cpu->shape.tokens;
    cpu->logits = take(scratch, rows * cpu->shape.vocabulary, sizeof(float));
    cpu->candidates = take(scratch, tokens, sizeof(sl_candidate));
    cpu->seen_copies = take(scratch, limits->drafts ? tokens : 0, sizeof(uint32_t));
}

static void lay_out_settling(sl_cpu *cpu) {
    sl_mapping *scratch = &cpu->scratch;
    size_t sequences = (size_t)cpu->shape.gdn_layers * cpu->limits.slots;
    cpu->gdn_log = take(scratch, sl_log_bytes(&cpu->shape, &cpu->limits), 1);
    cpu->kept.starts = take(scratch, sequences + 1, sizeof(int32_t));
    cpu->kept.slots = take(scratch, sequences, sizeof(int32_t));
    cpu->kept.positions = take(scratch, sequences, sizeof(int32_t));
    cpu->kept.counts = take(scratch, sequences, sizeof(int32_t));
}

void sl_cpu_lay_out(sl_cpu *cpu) {
    lay_out_state(cpu);
    cpu->pages = take(&cpu->kv, cpu->limits.pages, sl_page_bytes(cpu));
    lay_out_rows(cpu);
    lay_out_head(cpu);
    if (cpu->shape.experts.count) lay_out_experts(cpu);
    if (cpu->limits.drafts) lay_out_settling(cpu);
}
