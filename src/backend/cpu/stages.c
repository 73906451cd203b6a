/* The stages of a pass. Each has finished when it returns. Threads divide rows, tiles and heads,
 * never a sum, and prompt rows share their arithmetic with generated rows. */
#include "backend/cpu/state.h"

#include <omp.h>

bool sl_cpu_begin(sl_backend *backend, const sl_pass *pass) {
    sl_cpu *cpu = sl_cpu_of(backend);
    cpu->pass = pass;
    cpu->failure.status = SLUICE_OK;
    cpu->input.rows = pass->rows;
    cpu->output_count = 0;
    for (int i = 0; i < pass->run_count; i++) {
        const sl_run *run = &pass->runs[i];
        cpu->slots[i] = run->slot;
        cpu->positions[i] = run->position;
        cpu->starts[i] = run->first_row;
        for (int row = 0; row < run->rows; row++) cpu->runs[run->first_row + row] = run;
    }
    cpu->starts[pass->run_count] = pass->rows;
    for (int i = 0; i < pass->save_count; i++) {
        cpu->save_rows[i] = pass->saves[i].row;
        cpu->save_slots[i] = cpu->limits.slots + pass->saves[i].snapshot;
    }
    sl_cpu_set_rotations(cpu);
    return false;
}

/* Rows are whole in the file, and scattered in the tiles. */
void sl_cpu_embed(sl_backend *backend, const sl_matrix *table) {
    sl_cpu *cpu = sl_cpu_of(backend);
    const sl_tensor *tensor = &table->tiled.stack.parts[0];
    size_t hidden = cpu->shape.hidden, row_bytes = sl_row_bytes(tensor->type, hidden);
    for (int row = 0; row < cpu->pass->rows; row++)
        sl_decode_values(tensor->type,
                         (const char *)tensor->data + cpu->pass->tokens[row] * row_bytes, hidden,
                         cpu->x + row * hidden);
}

/* Threads for work that is divided by row. */
static int row_threads(const sl_cpu *cpu, int rows) {
    return rows > 1 ? cpu->team.threads : 1;
}

void sl_cpu_normalize(const sl_cpu *cpu, const sl_vector *norm, const sl_matrix *matrix, int row,
                      int to) {
    size_t hidden = cpu->shape.hidden;
    cpu->team.kernels->normalize(cpu->x + row * hidden, sl_values_of(norm), cpu->shape.hidden,
                                 cpu->shape.norm_epsilon, cpu->input.values + to * hidden);
    sl_quantize_for(&cpu->team, &matrix->tiled, &cpu->input, to);
}

/* out = matrix * rms(x; norm), for the rows of `outputs`, or else for the first `rows`. */
static void multiply_normalized(const sl_cpu *cpu, const sl_vector *norm, const sl_matrix *matrix,
                                const sl_output *outputs, int rows, float *out) {
    sl_activations input = cpu->input;
    input.rows = rows;
#pragma omp parallel for num_threads(row_threads(cpu, rows))
    for (int i = 0; i < rows; i++)
        sl_cpu_normalize(cpu, norm, matrix, outputs ? outputs[i].row : i, i);
    sl_multiply(&cpu->team, &matrix->tiled, &input, false, out);
}

void sl_cpu_project(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix) {
    sl_cpu *cpu = sl_cpu_of(backend);
    multiply_normalized(cpu, norm, matrix, NULL, cpu->pass->rows, cpu->projected);
}

void sl_cpu_gdn_mix(sl_backend *backend, const sl_gdn_layer *layer) {
    sl_cpu *cpu = sl_cpu_of(backend);
    sl_mixer_call call = {.shape = &cpu->shape,
                          .limits = &cpu->limits,
                          .options = cpu->gdn,
                          .context = {.device = GDN_DEVICE_CPU, .threads = cpu->team.threads},
                          .layer = layer->index,
                          .conv = sl_values_of(layer->conv),
                          .decay_rate = sl_values_of(layer->decay_rate),
                          .dt_bias = sl_values_of(layer->dt_bias),
                          .norm = sl_values_of(layer->norm),
                          .states = cpu->gdn_state,
                          .histories = cpu->gdn_history,
                          .pass = cpu->pass,
                          .starts = cpu->starts,
                          .slots = cpu->slots,
                          .positions = cpu->positions,
                          .save_rows = cpu->save_rows,
                          .save_slots = cpu->save_slots,
                          .projected = cpu->projected,
                          .projected_stride = sl_gdn_projected(&cpu->shape),
                          .convolved = cpu->convolved,
                          .mixed = cpu->input.values};
    sl_mix(&call, &cpu->failure);
}

void sl_cpu_add_mixed(sl_backend *backend, const sl_matrix *matrix) {
    sl_cpu *cpu = sl_cpu_of(backend);
#pragma omp parallel for num_threads(row_threads(cpu, cpu->input.rows))
    for (int row = 0; row < cpu->input.rows; row++)
        sl_quantize_for(&cpu->team, &matrix->tiled, &cpu->input, row);
    sl_multiply(&cpu->team, &matrix->tiled, &cpu->input, true, cpu->x);
}

void sl_cpu_activate(const sl_cpu *cpu, const float *projected, const sl_matrix *down,
                     const sl_activations *out, int row) {
    int width = down->tiled.columns;
    size_t at = (size_t)row * width;
    const float *gate = projected + 2 * at;
    cpu->team.kernels->activate(gate, gate + width, width, out->values + at);
    sl_quantize_for(&cpu->team, &down->tiled, out, row);
}

void sl_cpu_feed_forward(sl_backend *backend, const sl_vector *norm, const sl_matrix *gate_up,
                         const sl_matrix *down) {
    sl_cpu *cpu = sl_cpu_of(backend);
    sl_cpu_project(backend, norm, gate_up);
#pragma omp parallel for num_threads(row_threads(cpu, cpu->input.rows))
    for (int row = 0; row < cpu->input.rows; row++)
        sl_cpu_activate(cpu, cpu->projected, down, &cpu->input, row);
    sl_multiply(&cpu->team, &down->tiled, &cpu->input, true, cpu->x);
}

static int32_t sample(const sl_cpu *cpu, const sl_output *output, const float *logits) {
    size_t tokens = cpu->shape.tokens;
    uint32_t *seen = cpu->seen + output->slot * tokens;
    int32_t token = sl_sample(output->sampling, output->position, logits, seen, cpu->shape.tokens,
                              cpu->candidates + omp_get_thread_num() * tokens);
    if (token != SL_NO_TOKEN) seen[token]++;
    return token;
}

void sl_cpu_head(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix, int first,
                 int count) {
    sl_cpu *cpu = sl_cpu_of(backend);
    const sl_output *outputs = cpu->pass->outputs + first;
    multiply_normalized(cpu, norm, matrix, outputs, count, cpu->logits);
    /* The whole team starts even if few of it work, because OpenMP ends threads that are left out.
     */
#pragma omp parallel num_threads(row_threads(cpu, count))
    {
        int samplers = SL_MIN(cpu->samplers, omp_get_num_threads()), me = omp_get_thread_num();
        for (int i = me; me < samplers && i < count; i += samplers) {
            const float *logits = cpu->logits + (size_t)i * cpu->shape.vocabulary;
            cpu->sampled[i] = outputs[i].sampling ? sample(cpu, &outputs[i], logits) : SL_NO_TOKEN;
        }
    }
    cpu->output_count = count;
}

sluice_status sl_cpu_finish(sl_backend *backend, int32_t *tokens, sluice_error *error) {
    const sl_cpu *cpu = sl_cpu_of(backend);
    if (cpu->failure.status != SLUICE_OK)
        return sl_fail(error, cpu->failure.status, "%s", cpu->failure.message);
    for (int i = 0; i < cpu->output_count; i++) tokens[i] = cpu->sampled[i];
    return SLUICE_OK;
}
