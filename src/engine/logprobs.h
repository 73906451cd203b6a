/* Log probabilities of the model's own distribution, before penalties and temperature. */
#ifndef SL_ENGINE_LOGPROBS_H
#define SL_ENGINE_LOGPROBS_H

#include "base/simd_sets.h"

#include <stdint.h>

enum { SL_MAX_TOP_LOGPROBS = 20 };

typedef struct {
    int32_t token;
    float logprob;
} sl_logprob;

typedef struct {
    float chosen;
    int top_count;
    sl_logprob top[SL_MAX_TOP_LOGPROBS]; /* the likeliest first; of equals, the lowest id */
} sl_logprobs;

/* The `count` logits are finite. */
typedef void sl_logprobs_kernel(const float *logits, int count, int32_t chosen, int top_count,
                                sl_logprobs *logprobs);

sl_logprobs_kernel sl_logprobs_portable, sl_logprobs_avx2, sl_logprobs_avx512;

static inline sl_logprobs_kernel *sl_logprobs_for(sl_simd_set set) {
    static sl_logprobs_kernel *const kernels[SL_SIMD_SET_COUNT] = {SL_SIMD_COPIES(sl_logprobs)};
    return kernels[set];
}

#endif
