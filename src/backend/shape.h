/* The sizes of a model, and of the rows that pass between its stages. */
#ifndef SL_BACKEND_SHAPE_H
#define SL_BACKEND_SHAPE_H

#include "gdn.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

enum {
    SL_WIDTH_UNIT = 32,      /* every matrix has a multiple of this many columns */
    SL_MAX_HEAD_WIDTH = 256, /* of attention and GDN heads */
    SL_MAX_EXPERTS = 1024,
    SL_MAX_USED_EXPERTS = 15,
    SL_MAX_DRAFTS = 15, /* that follow one token */
    SL_MAX_FEATURES = 16
};

typedef struct {
    int heads, kv_heads, width;
    int rotary_width; /* dimension n < rotary_width / 2 turns with n + rotary_width / 2 */
    float rope_base;
    bool gated; /* each query head is followed by as many gate values */
} sl_attention_shape;

/* A small network of attention layers that guesses the model's next tokens. It has the model's
 * hidden width, vocabulary and epsilon, and reads "features": some of the model's rows, joined. */
typedef enum { SL_NO_DRAFTER, SL_MTP, SL_DFLASH } sl_drafter_kind;

typedef struct {
    int hidden;
    int ffn; /* the width of the dense feed-forward, or of the shared expert; 0 with neither */
    int vocabulary; /* rows of the embedding and of the output matrix */
    int tokens;     /* the first rows, which are real tokens; the rest are never sampled */
    int gdn_layers, attention_layers;
    float norm_epsilon;
    sl_attention_shape attention;
    struct {
        int key_heads, value_heads, key_width, value_width; /* all 0 without GDN layers */
        gdn_pairing pairing;
    } gdn;
    struct {
        int count, used, width; /* all 0 in a dense model; otherwise every layer has experts */
    } experts;
    struct {
        sl_drafter_kind kind; /* the rest is 0 without one */
        int layers;
        int features; /* rows of `hidden` values: 2 for MTP, and one for each of DFlash's taps */
        int ffn;      /* MTP's is the model's own, and so are its attention and its experts */
        sl_attention_shape attention;
    } drafter;
} sl_shape;

/* The drafter's layers as a model of their own. Without a drafter, all their sizes are 0. */
static inline sl_shape sl_drafter_shape(const sl_shape *shape) {
    sl_shape drafter = *shape;
    drafter.ffn = shape->drafter.ffn;
    drafter.gdn_layers = 0;
    drafter.attention_layers = shape->drafter.layers;
    drafter.attention = shape->drafter.attention;
    memset(&drafter.gdn, 0, sizeof drafter.gdn);
    if (shape->drafter.kind != SL_MTP) memset(&drafter.experts, 0, sizeof drafter.experts);
    return drafter;
}

static inline int sl_feature_width(const sl_shape *shape) {
    return shape->drafter.features * shape->hidden;
}

static inline int sl_layer_count(const sl_shape *shape) {
    return shape->gdn_layers + shape->attention_layers;
}

/* A router gives a score for each expert, and then the shared expert's gate if there is one. */
static inline int sl_router_outputs(const sl_shape *shape) {
    return shape->experts.count + (shape->experts.count && shape->ffn);
}

/* A GDN layer projects to q | k | v (its channels) | z | a | b. */
static inline int sl_gdn_outputs(const sl_shape *shape) {
    return shape->gdn.value_heads * shape->gdn.value_width;
}

static inline int sl_gdn_channels(const sl_shape *shape) {
    return 2 * shape->gdn.key_heads * shape->gdn.key_width + sl_gdn_outputs(shape);
}

static inline int sl_gdn_projected(const sl_shape *shape) {
    return sl_gdn_channels(shape) + sl_gdn_outputs(shape) + 2 * shape->gdn.value_heads;
}

/* An attention layer projects to queries (with their gates) | k | v. */
static inline int sl_attention_outputs(const sl_shape *shape) {
    return shape->attention.heads * shape->attention.width;
}

static inline int sl_attention_queries(const sl_shape *shape) {
    return sl_attention_outputs(shape) * (shape->attention.gated ? 2 : 1);
}

static inline int sl_attention_keys(const sl_shape *shape) {
    return shape->attention.kv_heads * shape->attention.width;
}

static inline int sl_attention_projected(const sl_shape *shape) {
    return sl_attention_queries(shape) + 2 * sl_attention_keys(shape);
}

/* Radians per position for rotated pair n, rounded as transformers rounds it. */
static inline float sl_rope_frequency(const sl_shape *shape, int n) {
    float exponent = (float)(2 * n) / (float)shape->attention.rotary_width;
    return 1 / powf(shape->attention.rope_base, exponent);
}

#endif
