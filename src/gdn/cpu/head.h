/* The CPU's unit of work: one value head of one sequence, over all its rows of a call. */
#ifndef GDN_CPU_HEAD_H
#define GDN_CPU_HEAD_H

#include "base/simd_sets.h"
#include "gdn.h"

typedef struct {
    const gdn_mixer *mixer;
    const gdn_batch *batch;
    int first_row, rows;
    int position; /* of the first row */
    int history_rows;
    float *state, *history; /* of the slot; NULL for padding */
} gdn_sequence;

static inline int gdn_channels(const gdn_mixer *mixer) {
    return 2 * mixer->key_heads * mixer->key_width + mixer->value_heads * mixer->value_width;
}

static inline float *gdn_history_row(const gdn_sequence *sequence, int64_t position) {
    return sequence->history +
           (position & (sequence->history_rows - 1)) * gdn_channels(sequence->mixer);
}

/* Advances the head's state and writes its outputs. The history is only read. */
typedef void gdn_head_kernel(const gdn_sequence *sequence, int head);
gdn_head_kernel gdn_mix_head_portable, gdn_mix_head_avx2, gdn_mix_head_avx512;

/* A whole call with the kernel of one set. Without `starts`, sequence i has row i. */
void gdn_cpu_mix(sl_simd_set set, const gdn_mixer *mixer, const gdn_pool *pool,
                 const gdn_batch *batch, const int32_t *starts, int threads);

#endif
