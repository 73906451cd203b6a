/* Finds a model's tensors by role, checks each against the configuration and undoes the conventions
 * of its format. */
#ifndef SL_MODEL_BINDER_H
#define SL_MODEL_BINDER_H

#include "model/roles.h"
#include "model/weights.h"

typedef struct {
    const sl_source *source;
    const sl_config *config;
    const sl_shape *shape;
    bool *bound;    /* one for each of the source's tensors */
    sl_place place; /* whose tensors are wanted */
    sluice_error *error;
} sl_binder;

/* Has `bind` fill the weights, and then refuses any tensor of the trunk, or of the drafter that the
 * binder's place names, that got no role: running without a bias, a scale or a whole layer would
 * give fluent, wrong text. It provides `bound`. */
sluice_status sl_bind_all(sl_binder binder, sluice_status (*bind)(sl_binder *, sl_weights *),
                          sl_weights *weights);

bool sl_binder_has(const sl_binder *binder, sl_tensor_role role);

/* Adds the matrix to the stack's parts. Of a tensor that holds several, that is the first. */
sluice_status sl_bind_matrix(sl_binder *binder, sl_tensor_role role, sl_stack *stack);
/* An optional matrix in place of `usual`. The stack stays empty without one, or if they are equal.
 */
sluice_status sl_bind_override(sl_binder *binder, sl_tensor_role role, const sl_stack *usual,
                               sl_stack *stack);
/* The data of another expert's matrix, which must have the type of the first's. */
sluice_status sl_bind_like(sl_binder *binder, sl_tensor_role role, const sl_tensor *first,
                           const void **data);
/* The caller frees `*values`, even after a failure. */
sluice_status sl_bind_vector(sl_binder *binder, sl_tensor_role role, float **values);

#endif
