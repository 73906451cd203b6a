#include "engine/logprobs.h"

#include "base/simd.h"
#include "base/sizes.h"

#include <math.h>

/* Logits go by in blocks. Most blocks have no candidate for the top, which their best one shows. */
enum { BLOCK = 256 };

/* A million tokens this far below the best weigh under 1e-7 of it together. */
static const float NEGLIGIBLE = -30;

static float best_of(const float *logits, int count) {
    enum { CHAINS = 4 }; /* that do not wait for each other */
    vfloat best[CHAINS];
    int i = 0;
    SL_UNROLLED_FOR (int chain = 0; chain < CHAINS; chain++) best[chain] = v_splat(-INFINITY);
    while (i + CHAINS * LANES <= count)
        SL_UNROLLED_FOR (int chain = 0; chain < CHAINS; chain++, i += LANES)
            best[chain] = v_max(best[chain], v_load(logits + i));
    float result = v_largest(v_max(v_max(best[0], best[1]), v_max(best[2], best[3])));
    for (; i < count; i++) result = fmaxf(result, logits[i]);
    return result;
}

static float weight_of(const float *logits, int count, float best) {
    vfloat sums = {0};
    int i = 0;
    for (; i + LANES <= count; i += LANES) sums += v_exp(v_load(logits + i) - best);
    float sum = v_sum(sums);
    for (; i < count; i++) sum += expf(logits[i] - best);
    return sum;
}

/* While it is gathered, the top holds logits. */
static bool may_enter(const sl_logprobs *top, int wanted, float logit) {
    return top->top_count < wanted || (wanted && logit > top->top[wanted - 1].logprob);
}

static void enter(sl_logprobs *top, int wanted, sl_logprob entry) {
    int at = top->top_count < wanted ? top->top_count++ : wanted - 1;
    for (; at > 0 && entry.logprob > top->top[at - 1].logprob; at--)
        top->top[at] = top->top[at - 1];
    top->top[at] = entry;
}

void SL_SIMD_NAME(sl_logprobs)(const float *logits, int count, int32_t chosen, int top_count,
                               sl_logprobs *logprobs) {
    float best = best_of(logits, count);
    double total = 0;
    logprobs->top_count = 0;
    for (int first = 0; first < count; first += BLOCK) {
        int size = SL_MIN(BLOCK, count - first);
        float block_best = best_of(logits + first, size);
        if (block_best - best > NEGLIGIBLE) total += weight_of(logits + first, size, best);
        if (!may_enter(logprobs, top_count, block_best)) continue;
        for (int token = first; token < first + size; token++)
            if (may_enter(logprobs, top_count, logits[token]))
                enter(logprobs, top_count, (sl_logprob){token, logits[token]});
    }
    float log_total = (float)log(total);
    logprobs->chosen = logits[chosen] - best - log_total;
    for (int i = 0; i < logprobs->top_count; i++)
        logprobs->top[i].logprob = logprobs->top[i].logprob - best - log_total;
}
