/* A model as every file format describes it: its shape, and each tensor in its role. */
#ifndef SL_MODEL_WEIGHTS_H
#define SL_MODEL_WEIGHTS_H

#include "backend/backend.h"

/* Vectors are fp32, with the format's conventions undone: a norm multiplies by its values as they
 * stand, and decay_rate is -exp(A_log). Matrices point into the mapped files, except the router. */
typedef struct {
    bool is_gdn;
    float *mixer_norm, *ffn_norm; /* [hidden] */
    sl_stack input;               /* qkv, z, a, b; or q, k, v */
    sl_stack output;
    sl_stack gate_up, down; /* dense, or the shared expert's; no parts with neither */
    sl_stack router, expert_gate_up, expert_down;  /* as in sl_expert_layer; no parts if dense */
    float *conv, *decay_rate, *dt_bias, *gdn_norm; /* as in gdn_mixer */
    float *q_norm, *k_norm;                        /* [attention.width] */
} sl_layer_weights;

typedef struct {
    const char *architecture; /* "qwen35", "qwen35moe", "qwen3" or "qwen3moe" */
    sl_shape shape;
    int trained_context;
    int layer_count; /* without MTP layers */
    int mtp_layers;  /* present in the file, and not used */
    sl_layer_weights *layers;
    sl_stack embedding;
    sl_stack head; /* no parts when it is tied to the embedding */
    float *final_norm;
} sl_weights;

#endif
