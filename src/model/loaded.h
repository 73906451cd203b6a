/* The inside of an sl_model: what model.c loads and forward.c runs. */
#ifndef SL_MODEL_LOADED_H
#define SL_MODEL_LOADED_H

#include "model/model.h"

typedef struct {
    bool is_gdn;
    const sl_vector *mixer_norm, *ffn_norm;
    const sl_matrix *input, *output;
    const sl_matrix *gate_up, *down; /* in a dense model */
    sl_gdn_layer gdn;
    sl_attention_layer attention;
    sl_expert_layer experts;
} sl_layer;

struct sl_model {
    sl_backend *backend;
    sl_shape shape;
    sl_limits limits;

    int layer_count;
    sl_layer *layers;
    const sl_matrix *embedding, *head;
    const sl_vector *final_norm;

    /* The pass being gathered, and the arrays behind it. */
    sl_pass pass;
    sl_run *runs;        /* [slots] */
    int32_t *tokens;     /* [pass_rows] */
    sl_output *outputs;  /* [pass_rows] */
    sl_save *saves;      /* [snapshots] */
    bool *saved;         /* [snapshots]: by a span of the current step */
    sl_span **slot_span; /* [slots]: the span of the current step in each slot */

    uint32_t *seen; /* [shape.tokens] */
};

#endif
