/* What a round of speculation costs: drafting, verifying the drafts, and settling what is kept. */
#ifndef SL_CLI_ROUNDS_H
#define SL_CLI_ROUNDS_H

#include "cli/workload.h"

#include <jansson.h>

typedef struct {
    int depth, drafts;
    int head_tokens;         /* that the drafter chooses among; 0 when nothing drafts */
    sl_figures seconds;      /* of a whole round */
    double drafting_seconds; /* the median */
    double plain_seconds;    /* of a step without speculation at this depth; the caller sets it */
} sl_round_case;

typedef struct {
    const sl_counts *lengths, *depths; /* lengths of 0 are skipped */
    int tokens;                        /* that the rounds of one run yield */
    int repeats;
} sl_round_settings;

typedef struct {
    sl_draft_source source;
    sl_round_case *cases; /* the caller frees them */
    size_t count;
} sl_rounds;

/* Loads the weights with their drafter, and times each length at each depth. `common` must allow
 * drafts of the longest length. */
sluice_status sl_time_rounds(sluice_engine *engine, const sl_common *common,
                             const sl_round_settings *settings, sl_rounds *rounds,
                             sluice_error *error);

void sl_print_rounds(const sl_rounds *rounds);

/* An array with an object for each case; NULL when out of memory. */
json_t *sl_rounds_json(const sl_rounds *rounds);

#endif
