/* Finds a model's tensors by role, checks each against the configuration and undoes the conventions
 * of its format. It is the one place that knows their names. */
#ifndef SL_MODEL_BINDER_H
#define SL_MODEL_BINDER_H

#include "backend/backend.h"
#include "model/config.h"

typedef enum {
    SL_ROLE_EMBEDDING,
    SL_ROLE_HEAD,
    SL_ROLE_FINAL_NORM,
    SL_ROLE_MIXER_NORM,
    SL_ROLE_FFN_NORM,
    SL_ROLE_FFN_GATE,
    SL_ROLE_FFN_UP,
    SL_ROLE_FFN_DOWN,
    SL_ROLE_Q,
    SL_ROLE_K,
    SL_ROLE_V,
    SL_ROLE_Q_NORM,
    SL_ROLE_K_NORM,
    SL_ROLE_ATTENTION_OUT,
    SL_ROLE_QKV,
    SL_ROLE_Z,
    SL_ROLE_A,
    SL_ROLE_B,
    SL_ROLE_CONV,
    SL_ROLE_DECAY_RATE,
    SL_ROLE_DT_BIAS,
    SL_ROLE_GDN_NORM,
    SL_ROLE_GDN_OUT,
    SL_ROLE_COUNT
} sl_role;

enum { SL_NO_LAYER = -1 };

typedef struct {
    const sl_source *source;
    const sl_config *config;
    const sl_shape *shape;
    bool *bound; /* zeroed, one for each of the source's tensors */
    int layer;   /* whose tensors are wanted, or SL_NO_LAYER */
    sluice_error *error;
} sl_binder;

bool sl_binder_has(const sl_binder *binder, sl_role role);

/* Adds the matrix to the stack's parts. */
sluice_status sl_bind_matrix(sl_binder *binder, sl_role role, sl_stack *stack);
/* The caller frees `*values`, even after a failure. */
sluice_status sl_bind_vector(sl_binder *binder, sl_role role, float **values);

/* Refuses a tensor that got no role, unless it belongs to a vision or MTP part: running without a
 * bias, a scale or a whole layer would give fluent, wrong text. */
sluice_status sl_binder_finish(const sl_binder *binder);

#endif
