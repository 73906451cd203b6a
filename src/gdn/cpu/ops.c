/* libgdn's operations on the CPU: shares the work among threads, and looks after the history. */
#include "base/sizes.h"
#include "gdn/cpu/kernels.h"
#include "gdn/devices.h"
#include "gdn/elements.h"

#include <omp.h>

static _Thread_local sl_simd_set fastest_allowed = SL_SIMD_SET_COUNT - 1;

void gdn_cpu_limit_set(sl_simd_set set) {
    fastest_allowed = set;
}

static const gdn_cpu_kernels *kernels_for(const gdn_call *call) {
    static const gdn_cpu_kernels *const sets[SL_SIMD_SET_COUNT] = {SL_SIMD_COPIES(gdn_kernels)};
    if (call->kernel == GDN_KERNEL_NAIVE) return sets[SL_PORTABLE_C];
    return sets[SL_MIN(sl_simd_best(), fastest_allowed)];
}

static int thread_count(const gdn_context *context) {
    return context->threads ? context->threads : omp_get_max_threads();
}

/* The channels m of a row: from the call, from the log when it has no rows, or, before the
 * sequence's first row, from the history. */
static void copy_channels(float *to, const gdn_call *call, const gdn_sequence *sequence, int row) {
    const gdn_rows *qkv = &call->qkv;
    int channels = gdn_channels(&call->shape), ahead = row - sequence->first_row;
    size_t bytes = channels * sizeof(float);
    if (ahead < 0)
        memcpy(to, gdn_history_row(call, sequence->slot, sequence->position + ahead), bytes);
    else if (!qkv->data)
        memcpy(to, gdn_log_at(call, row).raw, bytes);
    else if (qkv->type == GDN_F32)
        memcpy(to, gdn_element_address(qkv, row * qkv->row_stride), bytes);
    else
        for (int i = 0; i < channels; i++) to[i] = gdn_element(qkv, row * qkv->row_stride + i);
}

/* Gives a slot the history that the sequence has before `end_row`. */
static void write_history(const gdn_call *call, const gdn_sequence *sequence, int slot,
                          int end_row) {
    for (int row = end_row - GDN_CONV_TAPS; row < end_row; row++) {
        int position = sequence->position + (row - sequence->first_row);
        bool already_there = slot == sequence->slot && row < sequence->first_row;
        if (position >= 0 && !already_there)
            copy_channels(gdn_history_row(call, slot, position), call, sequence, row);
    }
}

static void record_channels(const gdn_call *call, const gdn_sequence *sequence) {
    const gdn_batch *batch = &call->batch;
    if (batch->log) {
        for (int row = sequence->first_row; row < sequence->end_row; row++)
            copy_channels(gdn_log_at(call, row).raw, call, sequence, row);
        return;
    }
    int end = gdn_first_snapshot(batch, sequence->end_row);
    for (int i = gdn_first_snapshot(batch, sequence->first_row); i < end; i++)
        write_history(call, sequence, batch->snapshot_slots[i], batch->snapshot_rows[i] + 1);
    write_history(call, sequence, sequence->slot, sequence->end_row);
}

static void clear_outputs(const gdn_rows *out, const gdn_sequence *sequence, int heads, int width) {
    for (int row = sequence->first_row; row < sequence->end_row; row++)
        for (int head = 0; head < heads; head++)
            memset(gdn_element_address(out, gdn_head_start(out, row, head)), 0,
                   width * gdn_element_bytes(out->type));
}

/* Shares the sequences among a parallel region's threads, when all of them have read the history.
 * A row of outputs is `heads` times `width`. */
static void finish_sequences(const gdn_call *call, int heads, int width) {
#pragma omp for nowait
    for (int i = 0; i < call->batch.sequences; i++) {
        gdn_sequence sequence = gdn_sequence_at(call, i);
        if (sequence.padding)
            clear_outputs(&call->rule.out, &sequence, heads, width);
        else if (call->conv)
            record_channels(call, &sequence);
    }
}

static gdn_status advance(const gdn_call *call, const gdn_context *context) {
    const gdn_cpu_kernels *kernels = kernels_for(call);
#pragma omp parallel num_threads(thread_count(context))
    {
#pragma omp for collapse(2) schedule(guided)
        for (int64_t i = 0; i < call->batch.sequences; i++)
            for (int head = 0; head < call->shape.value_heads; head++) {
                gdn_sequence sequence = gdn_sequence_at(call, (int)i);
                if (!sequence.padding) kernels->advance(call, &sequence, head);
            }
        finish_sequences(call, call->shape.value_heads, call->shape.value_width);
    }
    return GDN_OK;
}

static gdn_status convolve(const gdn_call *call, const gdn_context *context) {
    const gdn_cpu_kernels *kernels = kernels_for(call);
    int channels = gdn_channels(&call->shape);
#pragma omp parallel num_threads(thread_count(context))
    {
#pragma omp for collapse(2) schedule(guided)
        for (int64_t i = 0; i < call->batch.sequences; i++)
            for (int first = 0; first < channels; first += GDN_MAX_WIDTH) {
                gdn_sequence sequence = gdn_sequence_at(call, (int)i);
                if (!sequence.padding) kernels->convolve(call, &sequence, first);
            }
        finish_sequences(call, 1, channels);
    }
    return GDN_OK;
}

static gdn_status gated_norm(const gdn_call *call, const gdn_context *context) {
    const gdn_cpu_kernels *kernels = kernels_for(call);
#pragma omp parallel for collapse(2) num_threads(thread_count(context))
    for (int64_t row = 0; row < call->batch.rows; row++)
        for (int head = 0; head < call->shape.value_heads; head++)
            kernels->gated_norm(call, (int)row, head);
    return GDN_OK;
}

static gdn_status keep(const gdn_call *call, const int32_t *kept, const gdn_context *context) {
    const gdn_cpu_kernels *kernels = kernels_for(call);
#pragma omp parallel for collapse(2) schedule(guided) num_threads(thread_count(context))
    for (int64_t i = 0; i < call->batch.sequences; i++)
        for (int head = 0; head < call->shape.value_heads; head++) {
            gdn_sequence sequence = gdn_sequence_at(call, (int)i);
            if (sequence.padding) continue;
            int rows = sequence.end_row - sequence.first_row;
            sequence.end_row = sequence.first_row + SL_MIN(SL_MAX(kept[i], 0), rows);
            kernels->replay(call, &sequence, head);
            if (head == 0 && call->pool.history)
                write_history(call, &sequence, sequence.slot, sequence.end_row);
        }
    return GDN_OK;
}

static size_t workspace_bytes(const gdn_shape *shape, gdn_kernel kernel, int sequences, int rows) {
    (void)shape, (void)kernel, (void)sequences, (void)rows;
    return 0;
}

static gdn_status read_array(void *to, const void *from, size_t bytes, const gdn_context *context) {
    (void)context;
    memcpy(to, from, bytes);
    return GDN_OK;
}

const gdn_device_ops *gdn_cpu_ops(void) {
    static const gdn_device_ops ops = {.workspace_bytes = workspace_bytes,
                                       .advance = advance,
                                       .convolve = convolve,
                                       .gated_norm = gated_norm,
                                       .keep = keep,
                                       .read = read_array};
    return &ops;
}
