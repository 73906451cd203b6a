/* The CPU's units of work, compiled for each instruction set. None of them writes the history. */
#ifndef GDN_CPU_KERNELS_H
#define GDN_CPU_KERNELS_H

#include "base/simd_sets.h"
#include "gdn/call.h"

typedef struct {
    /* Takes one value head through a sequence's rows: the delta rule, or the mixer. */
    void (*advance)(const gdn_call *call, const gdn_sequence *sequence, int head);
    /* The same for rows that are in the log. */
    void (*replay)(const gdn_call *call, const gdn_sequence *sequence, int head);
    /* Up to GDN_MAX_WIDTH channels of a sequence's rows. */
    void (*convolve)(const gdn_call *call, const gdn_sequence *sequence, int first_channel);
    void (*gated_norm)(const gdn_call *call, int row, int head);
} gdn_cpu_kernels;

extern const gdn_cpu_kernels gdn_kernels_portable, gdn_kernels_avx2, gdn_kernels_avx512;

/* Keeps the calling thread's later calls from using a faster set, so that tests reach them all. */
void gdn_cpu_limit_set(sl_simd_set set);

#endif
