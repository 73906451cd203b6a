/* How often a drafter is right. Its tokens are graded by their strength: the evidence that the
 * draft began with, plus the tokens before them in it. Each grade has its own rate. */
#ifndef SL_ENGINE_SPECULATION_ODDS_H
#define SL_ENGINE_SPECULATION_ODDS_H

#include "backend/shape.h"

enum { SL_GRADES = 9 };

/* Of tokens that were judged after all before them in their draft had been right. Older ones count
 * for less. Zeroed, it expects nothing to be accepted. */
typedef struct {
    float hits[SL_GRADES], trials[SL_GRADES];
} sl_odds;

/* What a draft is worth at each length up to its `reach`, in tokens that will be accepted. */
typedef struct {
    int reach;
    float accepted[SL_MAX_DRAFTS + 1];
} sl_promise;

/* A sequence has its `own` odds for a drafter, and leans on the `pooled` ones of all sequences
 * where those say little. */
sl_promise sl_promise_of(const sl_odds *own, const sl_odds *pooled, int strength, int reach);

/* Of a draft's first `judged` tokens, the first `hits` were right: all of them, or all but one. */
void sl_odds_learn(sl_odds *own, sl_odds *pooled, int strength, int judged, int hits);

/* The sequence has grown by `tokens`, and its text may have changed in kind. */
void sl_odds_age(sl_odds *own, int tokens);

#endif
