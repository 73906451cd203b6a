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
    int window;                                    /* as in sl_attention_layer */
    bool looks_ahead;                              /* the same */
} sl_layer_weights;

/* With e the embedding and h the model's row after its final norm, a position's features are
 *
 *     MTP:     rms(e[its token]; token_norm) | rms(h of the position before, or 0; hidden_norm)
 *     DFlash:  the residual stream as it enters each tapped layer
 *
 * and x = fuse * features. Every layer caches the keys and values of x for each position that the
 * model has read: MTP through its `mixer_norm`, and DFlash through `context_norm`.
 *
 * MTP drafts a token by taking x through its layer, `final_norm` and the head, and goes on with
 * that row in place of h. DFlash takes the embeddings of the newest token and of some `mask_token`s
 * after it through its layers at once, and each mask's row gives the token of its own position. */
typedef struct {
    sl_layer_weights *layers; /* [shape.drafter.layers] */
    sl_stack fuse;
    sl_stack embedding, head; /* no parts where it uses the model's */
    float *final_norm;
    float *token_norm, *hidden_norm;
    float *context_norm;
    int taps[SL_MAX_FEATURES]; /* in the order of the features; `layer_count` is after the last */
    int32_t mask_token;
    int most_drafts; /* up to SL_MAX_DRAFTS */
} sl_drafter_weights;

typedef struct {
    const char *architecture; /* "qwen35", "qwen35moe", "qwen3" or "qwen3moe" */
    sl_shape shape;
    int trained_context;
    int layer_count; /* without MTP layers */
    int mtp_layers;  /* present in the file */
    sl_layer_weights *layers;
    sl_stack embedding;
    sl_stack head; /* no parts when it is tied to the embedding */
    float *final_norm;
    sl_drafter_weights drafter; /* zero unless the shape has one */
} sl_weights;

#endif
