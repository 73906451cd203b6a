/* The stages of a pass. Each has finished when it returns. Threads divide rows, tiles and heads,
 * never a sum, and prompt rows share their arithmetic with generated rows. */
#include "backend/cpu/state.h"

bool sl_cpu_begin(sl_backend *backend, const sl_pass *pass) {
    sl_cpu *cpu = sl_cpu_of(backend);
    cpu->pass = pass;
    cpu->failure.status = SLUICE_OK;
    cpu->input.rows = cpu->features.rows = pass->rows;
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

void sl_cpu_normalize(const sl_cpu *cpu, const sl_vector *norm, const sl_matrix *matrix, int row,
                      int to) {
    size_t hidden = cpu->shape.hidden;
    cpu->team.kernels->normalize(cpu->x + row * hidden, sl_values_of(norm), cpu->shape.hidden,
                                 cpu->shape.norm_epsilon, cpu->input.values + to * hidden);
    sl_quantize_for(&cpu->team, &matrix->tiled, &cpu->input, to);
}

void sl_cpu_multiply_normalized(const sl_cpu *cpu, const sl_vector *norm, const sl_matrix *matrix,
                                const sl_output *outputs, int rows, float *out) {
    sl_activations input = cpu->input;
    input.rows = rows;
#pragma omp parallel for num_threads(sl_row_threads(cpu, rows))
    for (int i = 0; i < rows; i++)
        sl_cpu_normalize(cpu, norm, matrix, outputs ? outputs[i].row : i, i);
    sl_multiply(&cpu->team, &matrix->tiled, &input, false, out);
}

void sl_cpu_project(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix) {
    sl_cpu *cpu = sl_cpu_of(backend);
    sl_cpu_multiply_normalized(cpu, norm, matrix, NULL, cpu->pass->rows, cpu->projected);
}

void sl_cpu_multiply_into_x(const sl_cpu *cpu, const sl_matrix *matrix, const sl_activations *rows,
                            bool add) {
#pragma omp parallel for num_threads(sl_row_threads(cpu, rows->rows))
    for (int row = 0; row < rows->rows; row++)
        sl_quantize_for(&cpu->team, &matrix->tiled, rows, row);
    sl_multiply(&cpu->team, &matrix->tiled, rows, add, cpu->x);
}

void sl_cpu_add_mixed(sl_backend *backend, const sl_matrix *matrix) {
    const sl_cpu *cpu = sl_cpu_of(backend);
    sl_cpu_multiply_into_x(cpu, matrix, &cpu->input, true);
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
#pragma omp parallel for num_threads(sl_row_threads(cpu, cpu->input.rows))
    for (int row = 0; row < cpu->input.rows; row++)
        sl_cpu_activate(cpu, cpu->projected, down, &cpu->input, row);
    sl_multiply(&cpu->team, &down->tiled, &cpu->input, true, cpu->x);
}
