/* The rule of backend/sampling.h, in linear time and without sorting. */
#ifndef SL_BACKEND_CPU_SAMPLER_H
#define SL_BACKEND_CPU_SAMPLER_H

#include "backend/sampling.h"

typedef struct {
    float score, weight;
    int32_t token;
} sl_candidate;

/* Draws one of `tokens` tokens, or gives SL_NO_TOKEN. `mask` may be NULL. `scratch` has room for
 * all the tokens. */
int32_t sl_sample(const sl_sampling *sampling, int position, const float *logits,
                  const uint32_t *seen, const uint32_t *mask, int tokens, sl_candidate *scratch);

#endif
