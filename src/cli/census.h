/* The matrices that a model uses, counted at their size in the file, so that padding in a back
 * end's layout earns nothing. */
#ifndef SL_CLI_CENSUS_H
#define SL_CLI_CENSUS_H

#include "model/weights.h"

typedef struct {
    int matrices[SL_TYPE_COUNT]; /* all of a layer's experts count as one gate, up and down */
    size_t bytes[SL_TYPE_COUNT];
    size_t parameters;

    /* What one token meets: only the experts that it uses, and not an embedding table that is no
     * head, of which it reads one row. */
    size_t active_parameters, active_bytes;
} sl_census;

/* Of the model without its drafter, and of the drafter without what it shares with the model. */
sl_census sl_take_census(const sl_weights *weights);
sl_census sl_take_drafter_census(const sl_weights *weights);

#endif
