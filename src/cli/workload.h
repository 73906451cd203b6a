/* What `bench` gives a model to work on, and how it sums up the runs. */
#ifndef SL_CLI_WORKLOAD_H
#define SL_CLI_WORKLOAD_H

#include "cli/command.h"
#include "engine/sequence.h"

enum { SL_MAX_REPEATS = 1000, SL_WARM_UP_TOKENS = 16 /* of decode */ };

typedef struct {
    sluice_sequence *sequence;
    sluice_sampling sampling;
    int32_t *text; /* arbitrary tokens; the caller frees them */
    size_t length;
} sl_workload;

/* Loads the weights, with a context and a text of `tokens`. */
sluice_status sl_workload_start(sluice_engine *engine, const sl_common *common, size_t tokens,
                                sl_workload *work, sluice_error *error);

/* Decode needs a token to start from, even at depth 0. */
static inline int sl_tokens_before_decode(int depth) {
    return depth ? depth : 1;
}

typedef struct {
    double least, median, most;
} sl_figures;

/* Sorts the runs. */
sl_figures sl_figures_of(double *runs, size_t count);

static inline double sl_spread(sl_figures figures) {
    return (figures.most - figures.least) / figures.median;
}

#endif
