/* The feed-forward stage of a layer with experts.
 *
 * Mapping:  each row is copied once for each expert that it chose, into a line that is in order of
 *           expert. An expert's weights then meet all its rows at once, and even a single row gives
 *           the threads the bands of all its experts to share. The stage is one parallel region,
 *           and every thread calls each `share_` function.
 * Numerics: a product gives a row the same bits in any group, and the row adds up its experts'
 *           outputs best first, with the shared one last. */
#include "backend/cpu/state.h"

static int choice_count(const sl_cpu *cpu) {
    return cpu->pass->rows * cpu->shape.experts.used;
}

static int32_t *choices_in(const sl_cpu *cpu, int layer) {
    return cpu->experts.chosen + (size_t)layer * cpu->limits.pass_rows * cpu->shape.experts.used;
}

static void share_normalizing(const sl_cpu *cpu, const sl_vector *norm,
                              const sl_expert_layer *layer) {
    const sl_matrix *reader = layer->gate_up;
    if (cpu->shape.ffn && !reader->tiled.reads_quantized) reader = layer->shared_gate_up;
#pragma omp for
    for (int row = 0; row < cpu->pass->rows; row++) sl_cpu_normalize(cpu, norm, reader, row, row);
}

static void share_routing(sl_cpu *cpu, const sl_expert_layer *layer) {
    const sl_shape *shape = &cpu->shape;
    sl_expert_scratch *experts = &cpu->experts;
    int32_t *chosen = choices_in(cpu, layer->index);
    sl_share_product(&cpu->team, &layer->router->tiled, &cpu->input, false, experts->scores);
#pragma omp barrier
#pragma omp for
    for (int row = 0; row < cpu->pass->rows; row++)
        experts->mixtures[row] =
            sl_choose_experts(shape, experts->scores + (size_t)row * sl_router_outputs(shape),
                              chosen + (size_t)row * shape->experts.used);
#pragma omp single
    experts->group_count =
        sl_line_up(shape, chosen, choice_count(cpu), experts->places, experts->groups);
#pragma omp for
    for (int i = 0; i < choice_count(cpu); i++)
        sl_copy_for(&layer->gate_up->tiled, &cpu->input, i / shape->experts.used, &experts->line,
                    experts->places[i]);
}

/* The routed experts take the line, and the shared one works where a dense feed-forward would. */
static void share_products(const sl_cpu *cpu, const sl_matrix *routed, const sl_matrix *shared) {
    const sl_expert_scratch *experts = &cpu->experts;
    sl_share_grouped_product(&cpu->team, &routed->tiled, &experts->line, experts->groups,
                             experts->group_count, experts->projected);
    if (shared) sl_share_product(&cpu->team, &shared->tiled, &cpu->input, false, cpu->projected);
#pragma omp barrier
}

static void share_activating(const sl_cpu *cpu, const sl_expert_layer *layer) {
    int shared_rows = layer->shared_down ? cpu->pass->rows : 0;
#pragma omp for nowait
    for (int place = 0; place < choice_count(cpu); place++)
        sl_cpu_activate(cpu, cpu->experts.projected, layer->down, &cpu->experts.line, place);
#pragma omp for
    for (int row = 0; row < shared_rows; row++)
        sl_cpu_activate(cpu, cpu->projected, layer->shared_down, &cpu->input, row);
}

static void add_weighted(float weight, const float *values, size_t count, float *sums) {
#pragma omp simd
    for (size_t i = 0; i < count; i++) sums[i] += weight * values[i];
}

static void add_outputs(const sl_cpu *cpu, size_t row) {
    const sl_expert_scratch *experts = &cpu->experts;
    const sl_mixture *mixture = &experts->mixtures[row];
    size_t hidden = cpu->shape.hidden, used = cpu->shape.experts.used;
    float *x = cpu->x + row * hidden;
    for (size_t rank = 0; rank < used; rank++)
        add_weighted(mixture->routed[rank],
                     experts->projected + experts->places[row * used + rank] * hidden, hidden, x);
    if (cpu->shape.ffn) add_weighted(mixture->shared, cpu->projected + row * hidden, hidden, x);
}

void sl_cpu_use_experts(sl_backend *backend, const sl_vector *norm, const sl_expert_layer *layer) {
    sl_cpu *cpu = sl_cpu_of(backend);
#pragma omp parallel num_threads(cpu->team.threads)
    {
        share_normalizing(cpu, norm, layer);
        share_routing(cpu, layer);
        share_products(cpu, layer->gate_up, layer->shared_gate_up);
        share_activating(cpu, layer);
        share_products(cpu, layer->down, layer->shared_down);
#pragma omp for nowait
        for (int row = 0; row < cpu->pass->rows; row++) add_outputs(cpu, row);
    }
}

sluice_status sl_cpu_read_routing(sl_backend *backend, int layer, const int32_t **experts,
                                  sluice_error *error) {
    (void)error;
    *experts = choices_in(sl_cpu_of(backend), layer);
    return SLUICE_OK;
}
