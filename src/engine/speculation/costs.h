/* What drafting and verifying cost, in plain steps of the same sequences. Such ratios outlast
 * changes of depth and of the machine's speed, so each is taken only just after plain steps.
 *
 * A GPU records a graph for each new number of runs and rows. So verifying steps come in only a few
 * sizes, the rungs, and no cost is believed until it has been measured twice. */
#ifndef SL_ENGINE_SPECULATION_COSTS_H
#define SL_ENGINE_SPECULATION_COSTS_H

#include "backend/backend.h"

enum { SL_RUNGS = 9, SL_KEPT_SAMPLES = 3 };

static inline int sl_rung_rows(int rung) {
    static const int rows[SL_RUNGS] = {2, 3, 4, 8, 16, 32, 64, 128, 256};
    return rows[rung];
}

/* One step of all the sequences that are generating. */
typedef struct {
    int runs, rows;
    int passes; /* of the drafting network, before it */
} sl_round;

typedef struct {
    float values[SL_KEPT_SAMPLES]; /* the latest first */
    int count;
    uint64_t taken; /* the round of the latest */
    bool doubted;   /* the latest was far above the rest */
} sl_samples;

/* Zeroed, it knows nothing. */
typedef struct {
    struct {
        sl_samples pass, rungs[SL_RUNGS];
    } by_runs[SL_MAX_SLOTS + 1];
    sl_samples plain; /* in seconds */
    int plain_runs;
    float recording; /* what the first use of a graph adds */
    bool settling;   /* the latest round verified, and left some of its work to the next */
    uint64_t round;
} sl_costs;

/* What has yet to be measured is guessed low, so that it gets tried. A rung's first use bears a
 * share of its recording, which is smaller the longer the engine has run. */
float sl_pass_cost(const sl_costs *costs, int runs);
float sl_rung_cost(const sl_costs *costs, int runs, int rung);

/* Whether the round has a cost that is due to be measured, and plain steps must come first. */
bool sl_costs_need_plain(const sl_costs *costs, sl_round round);

void sl_costs_learn(sl_costs *costs, sl_round round, double draft_seconds, double step_seconds);

#endif
