/* A round of speculation, for sequences and the scheduler alike: sl_speculate drafts, the caller
 * steps the model over the spans, and sl_speculator_learn judges the drafts and the time taken. */
#ifndef SL_ENGINE_SPECULATION_SPECULATOR_H
#define SL_ENGINE_SPECULATION_SPECULATOR_H

#include "engine/engine.h"
#include "engine/request.h"
#include "engine/speculation/drafter.h"
#include "engine/speculation/policy.h"

/* One sequence's side of it. Zeroed, it is new; the sequence may then only grow. */
typedef struct {
    sl_lookup lookup;
    sl_token_usage usage;
    sl_odds odds[SL_DRAFTERS];

    sl_draft_subject subject; /* the caller fills it for each round, but for its last two members */

    /* The span to step over: the newest token, and its drafts. The caller may lower `drafts`. */
    int32_t span[1 + SL_MAX_DRAFTS];
    int drafts;
    sl_draft_source source;

    int drafted, accepted; /* as in sluice_piece */
} sl_speculation;

/* Zeroes it. */
void sl_speculation_free(sl_speculation *speculation);

struct sl_speculator {
    sl_drafter drafters[SL_DRAFTERS]; /* zeroed where there is none */
    sl_odds pooled[SL_DRAFTERS];
    sl_policy policy;
    double (*clock)(void);
    sl_draft_counts *counts; /* the engine's */

    /* The round in progress. */
    sl_draft drafts[SL_DRAFTERS][SL_MAX_SLOTS];
    sl_bid bids[SL_MAX_SLOTS];
    sl_round_report report;
    double step_start;
};

/* Gives a loaded engine its speculator, unless speculation is off. Release it with free(). */
sluice_status sl_speculator_open(sluice_engine *engine, sluice_error *error);

/* The most drafts that a reply could use after `drawn` tokens, in a sequence of `length`. */
int sl_draft_room(const sl_limits *limits, const sl_job *job, int drawn, int length);

/* Fills the spans of all the sequences that are to share a step. */
sluice_status sl_speculate(sl_speculator *speculator, sl_speculation *const *sequences, int count,
                           sluice_error *error);

/* Leaves the time since sl_speculate out of the step's cost. Costs are shared by all replies, and
 * the time that one takes for its masks says nothing about the others. */
static inline void sl_speculator_restart_clock(sl_speculator *speculator) {
    speculator->step_start = speculator->clock();
}

/* At once after that step, whose `spans` are in the same order. */
void sl_speculator_learn(sl_speculator *speculator, sl_speculation *const *sequences,
                         const sl_span *spans);

/* The draft at `index` of the latest span, from 0, has become part of the reply. */
void sl_count_accepted(sl_speculator *speculator, sl_speculation *sequence, int index);

/* The draw that followed row `index` of a stepped span, up to its last kept row. */
static inline int32_t sl_draw_after(const sl_span *span, int index) {
    return index < span->accepted ? span->tokens[index + 1] : span->sampled;
}

#endif
