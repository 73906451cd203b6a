#include "engine/constraint.h"

#include "backend/sampling.h"
#include "backend/shape.h"

#include <stdlib.h>
#include <string.h>

_Static_assert((int)SL_MAX_DRAFTS <= SL_MAX_UNDO, "a matcher must be able to give back all drafts");

static size_t bytes_of(const sl_constraint *constraint, int masks) {
    return (size_t)masks * constraint->words * sizeof *constraint->masks;
}

static uint32_t *mask_at(const sl_constraint *constraint, int draw) {
    return constraint->masks + (size_t)draw * constraint->words;
}

sluice_status sl_constraint_open(const sl_lexicon *lexicon, int tokens, const sl_demands *demands,
                                 sl_constraint *constraint, sluice_error *error) {
    *constraint = (sl_constraint){.words = sl_mask_words(tokens)};
    SL_TRY(sl_matcher_open(lexicon, demands, &constraint->matcher, error));
    if (!constraint->matcher) return SLUICE_OK;
    constraint->masks = malloc(bytes_of(constraint, 1 + SL_MAX_DRAFTS));
    return constraint->masks ? SLUICE_OK : sl_out_of_memory(error);
}

void sl_constraint_close(sl_constraint *constraint) {
    sl_matcher_close(constraint->matcher);
    free(constraint->masks);
    *constraint = (sl_constraint){0};
}

/* Keeps the matcher's present mask as that of a draw. False if it allows everything. */
static bool keep_mask(sl_constraint *constraint, int draw) {
    const uint32_t *mask = sl_matcher_mask(constraint->matcher);
    if (mask)
        memcpy(mask_at(constraint, draw), mask, bytes_of(constraint, 1));
    else
        memset(mask_at(constraint, draw), UINT8_MAX, bytes_of(constraint, 1));
    return mask != NULL;
}

const uint32_t *sl_constraint_masks(sl_constraint *constraint, const int32_t *drafts, int *count) {
    if (!constraint->matcher) return NULL;
    if (!*count) return sl_matcher_mask(constraint->matcher);
    bool restricts = keep_mask(constraint, 0);
    int taken = 0;
    while (taken < *count && sl_matcher_take(constraint->matcher, drafts[taken]))
        restricts |= keep_mask(constraint, ++taken);
    sl_matcher_undo(constraint->matcher, taken);
    *count = taken;
    return restricts ? constraint->masks : NULL;
}

const uint32_t *sl_constraint_replay(sl_constraint *constraint, const int32_t *drawn, int count) {
    if (!constraint->matcher) return NULL;
    memset(constraint->masks, 0, bytes_of(constraint, count));
    for (int i = 0; i < count; i++) mask_at(constraint, i)[drawn[i] / 32] = 1u << drawn[i] % 32;
    return constraint->masks;
}

bool sl_constraint_follow(sl_constraint *constraint, int32_t token) {
    return !constraint->matcher || sl_matcher_take(constraint->matcher, token);
}
