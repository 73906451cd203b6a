/* Drafts from repeated text: finds where a text's last tokens occurred before, and proposes what
 * followed them there. */
#ifndef SL_ENGINE_SPECULATION_LOOKUP_H
#define SL_ENGINE_SPECULATION_LOOKUP_H

#include <stdint.h>

enum {
    SL_SHORTEST_MATCH = 2,
    SL_LONGEST_MATCH = 32,    /* longer ones are no better evidence */
    SL_LOOKUP_CANDIDATES = 8, /* the latest occurrences that are tried, at each of three lengths */
    SL_INDEXED_AT_ONCE = 4096 /* tokens: a long text is taken in over several calls */
};

/* Zeroed, it has seen nothing. */
typedef struct {
    /* Hash chains of places, the latest first. A place is the index of the token after a match. */
    int32_t *index;
    int capacity, indexed; /* places */

    int seen;           /* tokens, at the latest call */
    int source, length; /* the place that is being copied, and how many tokens match before it */
    int left, left_at;  /* where a long copy last broke off, in its source and in the text */
} sl_lookup;

/* Returns the evidence for a proposal, in matching tokens, or 0 if there is none. From call to call
 * the text may only grow. Without memory for the index, it finds less. */
int sl_lookup_match(sl_lookup *lookup, const int32_t *tokens, int count);

/* After a match. A source that runs into the text's end goes on into the proposal. */
void sl_lookup_propose(const sl_lookup *lookup, const int32_t *tokens, int count, int32_t *drafts);

/* Zeroes it. */
void sl_lookup_free(sl_lookup *lookup);

#endif
