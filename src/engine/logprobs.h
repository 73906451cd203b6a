/* Log probabilities of the model's own distribution, before penalties and temperature. */
#ifndef SL_ENGINE_LOGPROBS_H
#define SL_ENGINE_LOGPROBS_H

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
void sl_logprobs_of(const float *logits, int count, int32_t chosen, int top_count,
                    sl_logprobs *logprobs);

#endif
