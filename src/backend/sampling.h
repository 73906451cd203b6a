/* The sampling rule, shared by the back ends so that they choose alike. In order:
 *
 *  1. Penalties turn each logit into a score. A token that the draw's mask forbids is out.
 *  2. Temperature 0 takes the best score. Otherwise a token weighs exp((score - best) / T).
 *  3. top_k keeps the k best tokens. top_p keeps the fewest best of those that hold that share of
 *     their weight. min_p drops tokens that weigh less than it. Equal scores rank by lowest id.
 *  4. The token with the largest log weight plus Gumbel noise is drawn. The noise is a function
 *     of seed, position and token, so a draw depends on nothing else that the engine is doing. */
#ifndef SL_BACKEND_SAMPLING_H
#define SL_BACKEND_SAMPLING_H

#include "base/portable.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    float temperature;
    int top_k;   /* 0 keeps all */
    float top_p; /* 1 keeps all */
    float min_p;
    float presence_penalty, frequency_penalty; /* on tokens of the reply; 0 is none */
    float repetition_penalty;                  /* on tokens of the prompt or the reply; 1 is none */
    uint64_t seed;
} sl_sampling;

/* What a sample gives when a real token's logit is not finite. */
enum { SL_NO_TOKEN = -1 };

/* A slot keeps one word per token: this flag, plus how often the reply has used the token. */
#define SL_SEEN_IN_PROMPT 0x80000000u

/* A mask has a bit for each real token, which is set if the token may be drawn. At least one is. */
SL_PORTABLE int sl_mask_words(int tokens) {
    return (tokens + 31) / 32;
}

SL_PORTABLE bool sl_mask_allows(const uint32_t *mask, int token) {
    return mask[token / 32] >> token % 32 & 1;
}

SL_PORTABLE float sl_penalized(const sl_sampling *sampling, float logit, uint32_t seen) {
    if (!seen) return logit;
    float penalty = sampling->repetition_penalty;
    float score = logit > 0 ? logit / penalty : logit * penalty;
    uint32_t uses = seen & ~SL_SEEN_IN_PROMPT;
    if (!uses) return score;
    return score - fmaf(sampling->frequency_penalty, (float)uses, sampling->presence_penalty);
}

SL_PORTABLE uint64_t sl_scramble(uint64_t z) {
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
    z = (z ^ z >> 27) * 0x94D049BB133111EBu;
    return z ^ z >> 31;
}

/* `position` is that of the row whose logits are sampled. */
SL_PORTABLE float sl_gumbel_noise(uint64_t seed, int position, int token) {
    uint64_t counter = (uint64_t)position << 32 | (uint32_t)token;
    uint64_t bits = sl_scramble(sl_scramble(seed) + (counter + 1) * 0x9E3779B97F4A7C15u);
    /* Large noise comes from tiny values of `tail`, where floats are dense. */
    float tail = fminf(((float)(bits >> 24) + 0.5f) * 0x1p-40f, 1 - 0x1p-24f);
    return -logf(-log1pf(-tail));
}

#endif
