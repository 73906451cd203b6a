#include "backend/drafter_reference.h"

#include "support/check.h"

/* An attention layer and its cache, whose row for each position is k | v. */
typedef struct {
    sl_shape shape;
    const sl_layer_weights *weights;
    plain_rows cache;
} layer;

static layer new_layer(sl_shape shape, const sl_layer_weights *weights, int positions) {
    return (layer){shape, weights, new_rows(positions, 2 * sl_attention_keys(&shape))};
}

static void normalize_and_rotate(const sl_shape *shape, const float *norm, int position,
                                 double *head) {
    plain_normalize(shape, norm, head, shape->attention.width);
    int pairs = shape->attention.rotary_width / 2;
    for (int n = 0; n < pairs; n++) {
        double angle = position * pow(shape->attention.rope_base, -(double)n / pairs);
        double x = head[n], y = head[n + pairs];
        head[n] = x * cos(angle) - y * sin(angle);
        head[n + pairs] = x * sin(angle) + y * cos(angle);
    }
}

/* Projects rows that begin at `position`, and caches their keys and values. */
static plain_rows project(const layer *l, const float *norm, plain_rows x, int position) {
    const sl_shape *shape = &l->shape;
    plain_rows projected = plain_project(shape, norm, &l->weights->input, x);
    for (int row = 0; row < x.count; row++) {
        double *cached = plain_row(l->cache, position + row);
        memcpy(cached, plain_row(projected, row) + sl_attention_queries(shape),
               (size_t)l->cache.width * sizeof *cached);
        for (int at = 0; at < sl_attention_keys(shape); at += shape->attention.width)
            normalize_and_rotate(shape, l->weights->k_norm, position + row, cached + at);
    }
    return projected;
}

/* One head of the row at `position`, which sees keys up to `last`. */
static void attend(const layer *l, size_t head, double *projected, int position, int last,
                   double *mixed) {
    const sl_attention_shape *shape = &l->shape.attention;
    int width = shape->width, window = l->weights->window;
    double *query = projected + head * width * (shape->gated ? 2 : 1), *out = mixed + head * width;
    normalize_and_rotate(&l->shape, l->weights->q_norm, position, query);
    double total = 0;
    for (int seen = 0; seen <= (l->weights->looks_ahead ? last : position); seen++) {
        if (window && position - seen >= window) continue;
        const double *key =
            plain_row(l->cache, seen) + head / (shape->heads / shape->kv_heads) * width;
        const double *value = key + sl_attention_keys(&l->shape);
        double score = 0;
        for (int i = 0; i < width; i++) score += query[i] * key[i];
        double weight = exp(score / sqrt(width));
        for (int i = 0; i < width; i++) out[i] += weight * value[i];
        total += weight;
    }
    for (int i = 0; i < width; i++)
        out[i] *= (shape->gated ? sigmoid(query[width + i]) : 1) / total;
}

typedef enum { CAUSAL, BOTH_WAYS } sight;

static void add_attention(const layer *l, plain_rows x, int position, sight sees) {
    plain_rows projected = project(l, l->weights->mixer_norm, x, position);
    plain_rows mixed = new_rows(x.count, sl_attention_outputs(&l->shape));
    for (int row = 0; row < x.count; row++)
        for (int head = 0; head < l->shape.attention.heads; head++)
            attend(l, (size_t)head, plain_row(projected, row), position + row,
                   position + (sees == CAUSAL ? row : x.count - 1), plain_row(mixed, row));
    plain_rows added = plain_project(&l->shape, NULL, &l->weights->output, mixed);
    for (int i = 0; i < x.count * x.width; i++) x.values[i] += added.values[i];
    free(added.values);
    free(mixed.values);
    free(projected.values);
}

static void run_layer(const layer *l, plain_rows x, int position, sight sees) {
    add_attention(l, x, position, sees);
    int32_t all[SL_MAX_USED_EXPERTS];
    for (int i = 0; i < SL_MAX_USED_EXPERTS; i++) all[i] = i;
    if (l->shape.experts.count)
        free(plain_use_experts(&l->shape, l->weights, x, all, 0).values);
    else
        plain_feed_forward(&l->shape, l->weights, x);
}

static double *set_feature(plain_rows features, int row, size_t index, const double *values,
                           int hidden) {
    return memcpy(plain_row(features, row) + index * hidden, values, hidden * sizeof *values);
}

/* The model's rows before its final norm. It fills those `features` that are DFlash's. */
static plain_rows run_model(const sl_weights *weights, const int32_t *tokens, plain_rows features) {
    const sl_shape *shape = &weights->shape;
    plain_rows x = plain_embed(&weights->embedding, tokens, features.count);
    for (int number = 0;; number++) {
        for (int i = 0; shape->drafter.kind == SL_DFLASH && i < shape->drafter.features; i++)
            for (int row = 0; weights->drafter.taps[i] == number && row < x.count; row++)
                set_feature(features, row, i, plain_row(x, row), x.width);
        if (number == weights->layer_count) return x;
        layer l = new_layer(*shape, &weights->layers[number], x.count);
        run_layer(&l, x, 0, CAUSAL);
        free(l.cache.values);
    }
}

static plain_rows drafter_embed(const sl_weights *weights, const int32_t *tokens, int count) {
    const sl_stack *own = &weights->drafter.embedding;
    return plain_embed(own->count ? own : &weights->embedding, tokens, count);
}

static plain_rows drafter_head(const sl_weights *weights, plain_rows x) {
    const sl_stack *head = weights->head.count ? &weights->head : &weights->embedding;
    if (weights->drafter.head.count) head = &weights->drafter.head;
    return plain_project(&weights->shape, weights->drafter.final_norm, head, x);
}

/* MTP's x for one token. `before` is the row of the position before it, ahead of `final_norm`. */
static plain_rows fuse_pair(const sl_weights *weights, int32_t token, const double *before,
                            const float *final_norm) {
    const sl_shape *shape = &weights->shape;
    const sl_drafter_weights *mtp = &weights->drafter;
    int hidden = shape->hidden;
    plain_rows features = new_rows(1, 2 * hidden), embedded = drafter_embed(weights, &token, 1);
    plain_normalize(shape, mtp->token_norm, set_feature(features, 0, 0, embedded.values, hidden),
                    hidden);
    if (before) {
        double *second = set_feature(features, 0, 1, before, hidden);
        plain_normalize(shape, final_norm, second, hidden);
        plain_normalize(shape, mtp->hidden_norm, second, hidden);
    }
    plain_rows x = plain_project(shape, NULL, &mtp->fuse, features);
    free(embedded.values);
    free(features.values);
    return x;
}

/* These two return the drafts' rows, ahead of the head. */
static plain_rows run_mtp(const sl_weights *weights, const int32_t *tokens, plain_rows model_rows,
                          const int32_t *drafts, int count) {
    int position = model_rows.count, hidden = model_rows.width;
    layer l =
        new_layer(sl_drafter_shape(&weights->shape), weights->drafter.layers, position + count);
    plain_rows out = new_rows(count, hidden);
    for (int at = 0, i = -position; i < count; at++, i++) { /* the row at `at` gives draft i */
        plain_rows x =
            i > 0 ? fuse_pair(weights, drafts[i - 1], plain_row(out, i - 1),
                              weights->drafter.final_norm)
                  : fuse_pair(weights, tokens[at], at ? plain_row(model_rows, at - 1) : NULL,
                              weights->final_norm);
        if (i < 0) {
            free(project(&l, l.weights->mixer_norm, x, at).values);
        } else {
            run_layer(&l, x, at, CAUSAL);
            memcpy(plain_row(out, i), x.values, (size_t)hidden * sizeof *x.values);
        }
        free(x.values);
    }
    free(l.cache.values);
    return out;
}

static plain_rows run_dflash(const sl_weights *weights, int32_t token, plain_rows features,
                             int count) {
    const sl_drafter_weights *dflash = &weights->drafter;
    int position = features.count;
    int32_t block[1 + SL_MAX_DRAFTS] = {token};
    for (int i = 1; i <= count; i++) block[i] = dflash->mask_token;
    plain_rows context = plain_project(&weights->shape, NULL, &dflash->fuse, features);
    plain_rows x = drafter_embed(weights, block, 1 + count);
    for (int i = 0; i < weights->shape.drafter.layers; i++) {
        layer l =
            new_layer(sl_drafter_shape(&weights->shape), &dflash->layers[i], position + x.count);
        free(project(&l, dflash->context_norm, context, 0).values);
        run_layer(&l, x, position, BOTH_WAYS);
        free(l.cache.values);
    }
    free(context.values);
    x.count = count; /* the masks */
    memmove(x.values, plain_row(x, 1), (size_t)count * (size_t)x.width * sizeof(double));
    return x;
}

plain_rows drafter_reference(const sl_weights *weights, const int32_t *tokens, int position,
                             const int32_t *drafts, int count) {
    plain_rows features = new_rows(position, sl_feature_width(&weights->shape));
    plain_rows model_rows = run_model(weights, tokens, features);
    plain_rows x = weights->shape.drafter.kind == SL_MTP
                       ? run_mtp(weights, tokens, model_rows, drafts, count)
                       : run_dflash(weights, tokens[position], features, count);
    plain_rows logits = drafter_head(weights, x);
    free(x.values);
    free(model_rows.values);
    free(features.values);
    return logits;
}
