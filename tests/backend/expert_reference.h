/* A model of expert layers alone, in float64 and written for plainness: no mixer adds anything. */
#ifndef TESTS_BACKEND_EXPERT_REFERENCE_H
#define TESTS_BACKEND_EXPERT_REFERENCE_H

#include "backend/fixture.h"

typedef struct {
    double scores[MAX_LAYERS][SL_MAX_EXPERTS + 1]; /* the router's outputs */
    double logits[VOCABULARY];
} reference_row;

/* Each row uses the experts that it has in `chosen`, which must be valid, since rounding may settle
 * a near tie either way. The caller frees the rows. */
reference_row *expert_reference(const sl_weights *weights, const int32_t *tokens,
                                const result *chosen, int rows);

#endif
