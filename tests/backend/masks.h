/* Token masks for the tests of the samplers. */
#ifndef TESTS_BACKEND_MASKS_H
#define TESTS_BACKEND_MASKS_H

#include "backend/sampling.h"
#include "support/check.h"

typedef enum {
    NO_MASK,
    ONE_TOKEN,
    LAST_TOKEN,
    FEW_TOKENS, /* fewer than a usual top_k */
    SPARSE,
    DENSE,
    MASK_SHAPES
} mask_shape;

static inline void allow_token(uint32_t *mask, int token) {
    mask[token / 32] |= 1u << token % 32;
}

/* NULL for NO_MASK. The bits past the last token are set, as a sampler must not heed them. */
static inline uint32_t *random_mask(uint64_t *seed, mask_shape shape, int tokens) {
    if (shape == NO_MASK) return NULL;
    uint32_t *mask = must_allocate((size_t)sl_mask_words(tokens), sizeof *mask);
    const int picks[MASK_SHAPES] = {
        [ONE_TOKEN] = 1, [FEW_TOKENS] = 5, [SPARSE] = 1 + tokens / 10, [DENSE] = 2 * tokens};
    for (int i = 0; i < picks[shape]; i++) allow_token(mask, (int)random_below(seed, tokens));
    for (int token = tokens - (shape == LAST_TOKEN); token < 32 * sl_mask_words(tokens); token++)
        allow_token(mask, token);
    return mask;
}

#endif
