/* The last stage of a pass: logits, and the draws from them. */
#include "backend/cpu/state.h"

#include <omp.h>
#include <string.h>

/* Rows of one slot are sampled side by side, so each counts its pending drafts in a copy. */
static const uint32_t *with_pending(const uint32_t *seen, int tokens, const sl_output *output,
                                    uint32_t *copy) {
    memcpy(copy, seen, tokens * sizeof *seen);
    for (int i = 0; i < output->pending_count; i++)
        if (output->pending[i] < tokens) copy[output->pending[i]]++;
    return copy;
}

static int32_t sample(const sl_cpu *cpu, const sl_output *output, const float *logits) {
    size_t own = (size_t)omp_get_thread_num() * cpu->shape.tokens;
    int tokens = SL_MIN(cpu->shape.tokens, cpu->logit_count);
    uint32_t *seen = cpu->seen + (size_t)output->slot * cpu->shape.tokens;
    const uint32_t *history =
        output->pending_count ? with_pending(seen, tokens, output, cpu->seen_copies + own) : seen;
    int32_t token = sl_sample(output->sampling, output->position, logits, history, output->mask,
                              tokens, cpu->candidates + own);
    if (token != SL_NO_TOKEN && cpu->pass->job == SL_ADVANCE) seen[token]++;
    return token;
}

static const float *logits_of(const sl_cpu *cpu, size_t output) {
    return cpu->logits + output * cpu->logit_count;
}

void sl_cpu_head(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix, int first,
                 int count) {
    sl_cpu *cpu = sl_cpu_of(backend);
    const sl_output *outputs = cpu->pass->outputs + first;
    cpu->output_count = count;
    cpu->logit_count = cpu->pass->head_rows ? cpu->pass->head_rows : cpu->shape.vocabulary;
    sl_matrix top = {sl_first_outputs(&matrix->tiled, cpu->logit_count)};
    sl_cpu_multiply_normalized(cpu, norm, &top, outputs, count, cpu->logits);
    /* The whole team starts even if few of it work, because OpenMP ends threads that are left out.
     */
#pragma omp parallel num_threads(sl_row_threads(cpu, count))
    {
        int samplers = SL_MIN(cpu->samplers, omp_get_num_threads()), me = omp_get_thread_num();
        for (int i = me; me < samplers && i < count; i += samplers)
            cpu->sampled[i] =
                outputs[i].sampling ? sample(cpu, &outputs[i], logits_of(cpu, i)) : SL_NO_TOKEN;
    }
}

sluice_status sl_cpu_finish(sl_backend *backend, int32_t *tokens, sluice_error *error) {
    const sl_cpu *cpu = sl_cpu_of(backend);
    if (cpu->failure.status != SLUICE_OK)
        return sl_fail(error, cpu->failure.status, "%s", cpu->failure.message);
    for (int i = 0; i < cpu->output_count; i++) tokens[i] = cpu->sampled[i];
    return SLUICE_OK;
}

sluice_status sl_cpu_read_logits(sl_backend *backend, int index, const float **logits,
                                 sluice_error *error) {
    (void)error;
    *logits = logits_of(sl_cpu_of(backend), index);
    return SLUICE_OK;
}
