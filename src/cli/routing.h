/* How a run of tokens spreads over a model's experts. */
#ifndef SL_CLI_ROUTING_H
#define SL_CLI_ROUTING_H

#include "engine/sequence.h"

typedef struct {
    int distinct_tokens;
    /* Means over the layers: */
    double experts_touched; /* chosen by at least one token */
    double busiest_share;   /* of the tokens, that chose the busiest expert */
} sl_routing_stats;

/* Reads what the sequence holds again: up to `first` as a prompt, then `count` tokens as rows of
 * `kind`, whose routing is measured. The sequence then ends after those. */
sluice_status sl_measure_routing(sluice_sequence *sequence, sl_row_kind kind, int first, int count,
                                 sl_routing_stats *routing, sluice_error *error);

#endif
