/* The drafters as model/weights.h describes them, in float64. */
#ifndef TESTS_BACKEND_DRAFTER_REFERENCE_H
#define TESTS_BACKEND_DRAFTER_REFERENCE_H

#include "backend/plain.h"

/* The logits of `count` drafts that follow tokens[position]. MTP goes on from the given `drafts`,
 * since rounding may settle a near tie either way. The model has no GDN layers, and uses all the
 * experts that it has. */
plain_rows drafter_reference(const sl_weights *weights, const int32_t *tokens, int position,
                             const int32_t *drafts, int count);

#endif
