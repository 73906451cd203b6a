/* A checked call, in the one form that every device and kernel takes. */
#ifndef GDN_CALL_H
#define GDN_CALL_H

#include "base/portable.h"
#include "gdn.h"

#include <stdbool.h>

#define GDN_L2_EPSILON 1e-6f
#define GDN_SOFTPLUS_LINEAR_FROM 20.0f /* beyond this, softplus(x) rounds to x */

/* Defaults are resolved: no stride or scale is 0, and the kernel is not GDN_KERNEL_AUTO. What an
 * operation does not use is zero, and the batch has a sequence.
 *
 *   delta rule:  `rule`.
 *   mixer:       everything. The rule's q, k and v are views of qkv, g and beta are a and b.
 *   convolution: `conv`, `qkv`, and rule.out, which has rows of channels.
 *   gated norm:  `norm`, `norm_epsilon`, `z`, rule.v (o), rule.out and batch.rows. */
typedef struct {
    gdn_shape shape;
    gdn_pool pool;
    gdn_batch batch;
    gdn_rule rule;
    const float *conv, *norm;
    float norm_epsilon;
    gdn_rows qkv, z;
    gdn_kernel kernel;
    bool tuned; /* the widths and alignments are those that the GPU's fast kernels need */
} gdn_call;

SL_PORTABLE int gdn_keys(const gdn_shape *shape) {
    return shape->key_heads * shape->key_width;
}

SL_PORTABLE int gdn_values(const gdn_shape *shape) {
    return shape->value_heads * shape->value_width;
}

SL_PORTABLE int gdn_channels(const gdn_shape *shape) {
    return 2 * gdn_keys(shape) + gdn_values(shape);
}

/* a / b for counts of heads. Integer division is slow enough on a GPU to show in a decode step. */
SL_PORTABLE int gdn_divide_heads(int a, int b) {
#ifdef __CUDA_ARCH__
    return (int)__fdividef((float)a + 0.5f, (float)b);
#else
    return a / b;
#endif
}

SL_PORTABLE int gdn_siblings(const gdn_shape *shape) {
    return gdn_divide_heads(shape->value_heads, shape->key_heads);
}

SL_PORTABLE int gdn_key_head(const gdn_shape *shape, int head) {
    if (shape->pairing != GDN_PAIRING_TILED) return gdn_divide_heads(head, gdn_siblings(shape));
    return head - gdn_divide_heads(head, shape->key_heads) * shape->key_heads;
}

/* The n-th of the value heads that read a key head. */
SL_PORTABLE int gdn_sibling(const gdn_shape *shape, int key_head, int n) {
    return shape->pairing == GDN_PAIRING_TILED ? n * shape->key_heads + key_head
                                               : key_head * gdn_siblings(shape) + n;
}

/* `sequence` may be one past the last. */
SL_PORTABLE int gdn_first_row(const gdn_batch *batch, int sequence) {
    if (batch->starts) return batch->starts[sequence];
    return sequence * (batch->sequences == 1 ? batch->rows : batch->rows / batch->sequences);
}

typedef struct {
    int slot, first_row, end_row;
    int position; /* of the first row */
    bool padding;
    bool fresh; /* its initial state is zero */
} gdn_sequence;

SL_PORTABLE gdn_sequence gdn_sequence_at(const gdn_call *call, int index) {
    const gdn_batch *batch = &call->batch;
    gdn_sequence sequence;
    sequence.slot = batch->slots ? batch->slots[index] : index;
    sequence.position = batch->positions ? batch->positions[index] : 0;
    sequence.first_row = gdn_first_row(batch, index);
    sequence.end_row = gdn_first_row(batch, index + 1);
    sequence.padding = sequence.slot < 0 || sequence.slot >= call->pool.slots;
    sequence.fresh = !call->pool.initial || (batch->positions && sequence.position == 0);
    return sequence;
}

/* The index of the sequence that has this row. */
SL_PORTABLE int gdn_owner_of(const gdn_batch *batch, int row) {
    int low = 0, high = batch->sequences;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        if (gdn_first_row(batch, middle) <= row)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* The index of the first snapshot at or after this row. */
SL_PORTABLE int gdn_first_snapshot(const gdn_batch *batch, int row) {
    int low = 0, high = batch->snapshots;
    while (low < high) {
        int middle = (low + high) / 2;
        if (batch->snapshot_rows[middle] < row)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Of a head's state, in `initial` or `final`. */
SL_PORTABLE int64_t gdn_state_offset(const gdn_call *call, int slot, int head) {
    return slot * call->pool.slot_stride +
           (int64_t)head * call->shape.key_width * call->shape.value_width;
}

/* The row that holds m[position]; `position` is not negative. */
SL_PORTABLE float *gdn_history_row(const gdn_call *call, int slot, int position) {
    int64_t row = (int64_t)slot * GDN_CONV_TAPS + (position & (GDN_CONV_TAPS - 1));
    return call->pool.history + row * gdn_channels(&call->shape);
}

/* A draft row's entry in the log: enough to redo S = S * decay + u k^T and the history. */
typedef struct {
    float *raw, *k, *u, *decay; /* [channels], [keys], [values], [value_heads] */
} gdn_log_entry;

SL_PORTABLE int64_t gdn_log_stride(const gdn_shape *shape) {
    int floats = gdn_channels(shape) + gdn_keys(shape) + gdn_values(shape) + shape->value_heads;
    return (int64_t)(floats + 3) / 4 * 4;
}

SL_PORTABLE gdn_log_entry gdn_log_at(const gdn_call *call, int row) {
    gdn_log_entry entry;
    entry.raw = (float *)call->batch.log + row * gdn_log_stride(&call->shape);
    entry.k = entry.raw + gdn_channels(&call->shape);
    entry.u = entry.k + gdn_keys(&call->shape);
    entry.decay = entry.u + gdn_values(&call->shape);
    return entry;
}

#endif
