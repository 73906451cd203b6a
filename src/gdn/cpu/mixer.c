/* The mixer on the CPU: shares heads among threads. Decode and prefill run the same kernel, so any
 * way of cutting a sequence into calls gives the same bits. */
#include "base/sizes.h"
#include "gdn/cpu/head.h"
#include "gdn/devices.h"

#include <omp.h>
#include <string.h>

static gdn_sequence sequence_at(const gdn_mixer *mixer, const gdn_pool *pool,
                                const gdn_batch *batch, const int32_t *starts, int index) {
    gdn_sequence sequence = {.mixer = mixer,
                             .batch = batch,
                             .first_row = starts ? starts[index] : index,
                             .rows = starts ? starts[index + 1] - starts[index] : 1,
                             .position = batch->positions[index],
                             .history_rows = pool->history_rows};
    int64_t slot = batch->slots[index];
    if (slot < 0 || slot >= pool->slots) return sequence;
    sequence.state =
        pool->state + slot * mixer->value_heads * mixer->value_width * mixer->key_width;
    sequence.history = pool->history + slot * pool->history_rows * gdn_channels(mixer);
    return sequence;
}

static void clear_outputs(const gdn_sequence *sequence) {
    const gdn_batch *batch = sequence->batch;
    size_t outputs = (size_t)sequence->mixer->value_heads * sequence->mixer->value_width;
    for (int row = sequence->first_row; row < sequence->first_row + sequence->rows; row++)
        memset(batch->out + row * batch->out_stride, 0, outputs * sizeof(float));
}

static void extend_history(const gdn_sequence *sequence) {
    const gdn_batch *batch = sequence->batch;
    for (int64_t i = SL_MAX(0, sequence->rows - sequence->history_rows); i < sequence->rows; i++)
        memcpy(gdn_history_row(sequence, sequence->position + i),
               batch->qkv + (sequence->first_row + i) * batch->qkv_stride,
               gdn_channels(sequence->mixer) * sizeof(float));
}

/* Heads share the history of q and k, so it is extended only when all of them have read it. */
void gdn_cpu_mix(sl_simd_set set, const gdn_mixer *mixer, const gdn_pool *pool,
                 const gdn_batch *batch, const int32_t *starts, int threads) {
    static gdn_head_kernel *const kernels[SL_SIMD_SET_COUNT] = {SL_SIMD_COPIES(gdn_mix_head)};
#pragma omp parallel num_threads(threads ? threads : omp_get_max_threads())
    {
#pragma omp for collapse(2) schedule(guided)
        for (int64_t i = 0; i < batch->sequences; i++)
            for (int head = 0; head < mixer->value_heads; head++) {
                gdn_sequence sequence = sequence_at(mixer, pool, batch, starts, (int)i);
                if (sequence.state && sequence.rows > 0) kernels[set](&sequence, head);
            }
#pragma omp for nowait
        for (int i = 0; i < batch->sequences; i++) {
            gdn_sequence sequence = sequence_at(mixer, pool, batch, starts, i);
            if (sequence.state)
                extend_history(&sequence);
            else
                clear_outputs(&sequence);
        }
    }
}

size_t gdn_cpu_prefill_workspace(const gdn_mixer *mixer, int sequences, int rows) {
    (void)mixer, (void)sequences, (void)rows;
    return 0;
}

void gdn_cpu_decode(const gdn_mixer *mixer, const gdn_pool *pool, const gdn_batch *batch,
                    const gdn_context *context) {
    gdn_cpu_mix(sl_simd_best(), mixer, pool, batch, NULL, context->threads);
}

void gdn_cpu_prefill(const gdn_mixer *mixer, const gdn_pool *pool, const gdn_batch *batch,
                     const gdn_context *context) {
    gdn_cpu_mix(sl_simd_best(), mixer, pool, batch, batch->starts, context->threads);
}
