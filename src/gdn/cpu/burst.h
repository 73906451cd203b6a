/* A few consecutive tokens of one value head, between the call's rows and the recurrence. */
#ifndef GDN_CPU_BURST_H
#define GDN_CPU_BURST_H

#include "base/simd.h"
#include "gdn/call.h"

enum { BURST = 16, MAX_VECTORS = GDN_MAX_WIDTH / LANES };

/* Padded with zeros to whole vectors. */
typedef vfloat head_values[MAX_VECTORS];

typedef struct {
    const gdn_call *call;
    const gdn_sequence *sequence;
    int head, first_row, count;
    float decay[BURST], beta[BURST];
    head_values q[BURST], k[BURST], v[BURST]; /* q is scaled */
    head_values u[BURST], o[BURST];
} burst;

/* Fills in everything but u and o, from the call's rows. */
void SL_SIMD_NAME(gdn_read_inputs)(burst *tokens);

/* Writes o, through the gated norm if the call has one, and the log if the rows are drafts. */
void SL_SIMD_NAME(gdn_write_outputs)(const burst *tokens);

/* Fills in decay, k and u, from the log. */
void SL_SIMD_NAME(gdn_read_log)(burst *tokens);

/* The mixer's first and last steps on their own; see gdn_cpu_kernels. */
void SL_SIMD_NAME(gdn_convolve_channels)(const gdn_call *call, const gdn_sequence *sequence,
                                         int first_channel);
void SL_SIMD_NAME(gdn_norm_head)(const gdn_call *call, int row, int head);

#endif
