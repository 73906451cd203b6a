/* The stages that gather a drafter's features and fuse them. */
#include "backend/cpu/state.h"

#include <string.h>

enum { TOKEN_FEATURE, HIDDEN_FEATURE }; /* MTP's */

static size_t row_bytes(const sl_cpu *cpu) {
    return cpu->shape.hidden * sizeof(float);
}

static const float *stream_of(const sl_cpu *cpu, size_t row) {
    return cpu->x + row * cpu->shape.hidden;
}

static float *feature_of(const sl_cpu *cpu, size_t row, int index) {
    return cpu->features.values + (row * cpu->shape.drafter.features + index) * cpu->shape.hidden;
}

static float *carried(const sl_cpu *cpu, int pool_slot, int position) {
    return cpu->rings + sl_ring_row(pool_slot, position) * cpu->shape.hidden;
}

static void normalize(const sl_cpu *cpu, const float *row, const sl_vector *norm, float *out) {
    cpu->team.kernels->normalize(row, sl_values_of(norm), cpu->shape.hidden,
                                 cpu->shape.norm_epsilon, out);
}

void sl_cpu_tap(sl_backend *backend, int index) {
    const sl_cpu *cpu = sl_cpu_of(backend);
    for (int row = 0; row < cpu->pass->rows; row++)
        memcpy(feature_of(cpu, row, index), stream_of(cpu, row), row_bytes(cpu));
}

void sl_cpu_pair(sl_backend *backend, const sl_vector *norm) {
    const sl_cpu *cpu = sl_cpu_of(backend);
    const sl_pass *pass = cpu->pass;
    for (int row = 0; row < pass->rows; row++)
        normalize(cpu, stream_of(cpu, row), norm, feature_of(cpu, row, TOKEN_FEATURE));
    for (const sl_run *run = pass->runs; run < pass->runs + pass->run_count; run++) {
        float *feature = feature_of(cpu, run->first_row, HIDDEN_FEATURE);
        if (run->position)
            memcpy(feature, carried(cpu, run->slot, run->position - 1), row_bytes(cpu));
        else
            memset(feature, 0, row_bytes(cpu));
    }
}

/* Rows go in order, so the latest of a long run are those that stay in its ring. */
void sl_cpu_carry(sl_backend *backend, const sl_vector *norm, const sl_vector *next_norm) {
    const sl_cpu *cpu = sl_cpu_of(backend);
    const sl_pass *pass = cpu->pass;
    for (int row = 0, save = 0; row < pass->rows; row++) {
        const sl_run *run = cpu->runs[row];
        int position = sl_position_of(cpu, row);
        float *left = carried(cpu, run->slot, position);
        normalize(cpu, stream_of(cpu, row), norm, left);
        normalize(cpu, left, next_norm, left);
        if (row + 1 < run->first_row + run->rows)
            memcpy(feature_of(cpu, row + 1, HIDDEN_FEATURE), left, row_bytes(cpu));
        if (save < pass->save_count && cpu->save_rows[save] == row)
            memcpy(carried(cpu, cpu->save_slots[save++], position), left, row_bytes(cpu));
    }
}

void sl_cpu_fuse(sl_backend *backend, const sl_matrix *matrix) {
    const sl_cpu *cpu = sl_cpu_of(backend);
    sl_cpu_multiply_into_x(cpu, matrix, &cpu->features, false);
}
