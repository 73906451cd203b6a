/* Holds a reply to what its request demands: the masks of a step's draws. */
#ifndef SL_ENGINE_CONSTRAINT_H
#define SL_ENGINE_CONSTRAINT_H

#include "text/grammar/grammar.h"

/* Zeroed, it leaves the reply free, and the functions here cost nothing. */
typedef struct {
    sl_matcher *matcher; /* stands after the reply's newest token */
    int words;           /* in a mask */
    uint32_t *masks;     /* of the longest span, so that no step has to allocate */
} sl_constraint;

/* `tokens` is the size of the lexicon's tokenizer. Close `constraint` after a failure too. */
sluice_status sl_constraint_open(const sl_lexicon *lexicon, int tokens, const sl_demands *demands,
                                 sl_constraint *constraint, sluice_error *error);
void sl_constraint_close(sl_constraint *constraint);

/* These two give an sl_span's `masks`, valid until the next call. */

/* For the next draw and the one after each draft. `*count` is lowered to the drafts before the
 * first that is forbidden. */
const uint32_t *sl_constraint_masks(sl_constraint *constraint, const int32_t *drafts, int *count);

/* For draws that the reply has made before. Their own masks are gone, so each allows only the
 * token that it gave. */
const uint32_t *sl_constraint_replay(sl_constraint *constraint, const int32_t *drawn, int count);

/* Moves past the reply's next token. False if it is forbidden. */
bool sl_constraint_follow(sl_constraint *constraint, int32_t token);

#endif
