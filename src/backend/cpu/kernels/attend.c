/* Attention over KV pages.
 *
 * Mapping:  a page's keys and values are F16 tiles, so both products are those of F16 weights.
 *           Tiles of bytes are widened to F32 one at a time, for all the queries.
 * Numerics: all is fp32 but the pages. Each query folds them in one by one, and a page that it does
 *           not see changes none of its bits. */
#include "backend/cpu/kernels/pages.h"

#include <string.h>

/* A token this far below the best weighs under 1e-21. It is dropped, as subnormals are slow. */
#define NEGLIGIBLE_SCORE (-50.0f)

/* The softmax of the pages so far, for each query. Rows of queries and sums are `padded` apart. */
typedef struct {
    _Alignas(SL_CACHE_LINE) float queries[SL_ATTENTION_QUERIES * SL_MAX_HEAD_WIDTH];
    float sums[SL_ATTENTION_QUERIES * SL_MAX_HEAD_WIDTH]; /* of weight * value */
    float scores[SL_ATTENTION_QUERIES * SL_PAGE_TOKENS];  /* of one page; then its weights */
    float best[SL_ATTENTION_QUERIES], total[SL_ATTENTION_QUERIES];
    int count, padded;
} softmax;

SL_INLINE vint lanes_below(int limit) {
    vint lanes;
    SL_UNROLLED_FOR (int i = 0; i < LANES; i++) lanes[i] = i;
    return lanes < limit;
}

SL_INLINE vint lanes_between(int begin, int end) {
    return lanes_below(end) & ~lanes_below(begin);
}

/* Turns a query's scores for the page's tokens from `begin` up to `end` into weights for their
 * halves. */
static void weigh(softmax *state, int query, const sl_kv_head *head, int begin, int end) {
    float *scores = state->scores + (size_t)query * SL_PAGE_TOKENS;
    if (begin >= SL_PAGE_TOKENS) { /* there is no best score yet to measure from */
        memset(scores, 0, SL_PAGE_TOKENS * sizeof *scores);
        return;
    }
    float *sums = state->sums + (size_t)query * state->padded;
    vfloat highest = v_splat(state->best[query]), total = {0};
    for (int i = 0; i < SL_PAGE_TOKENS; i += LANES) {
        vfloat score = v_load(scores + i) * v_load(head->key_scales + i);
        score = v_select(lanes_between(begin - i, end - i), score, v_splat(-INFINITY));
        v_store(scores + i, score);
        highest = v_max(score, highest);
    }
    float best = v_largest(highest);
    for (int i = 0; i < SL_PAGE_TOKENS; i += LANES) {
        vfloat gap = v_load(scores + i) - best;
        vfloat weight = v_select(gap < NEGLIGIBLE_SCORE, (vfloat){0}, v_exp(gap));
        total += weight;
        weight *= v_load(head->value_scales + i);
        v_store(scores + i, v_select(lanes_between(begin - i, end - i), weight, (vfloat){0}));
    }
    if (best > state->best[query]) {
        float fade = expf(state->best[query] - best);
        for (int i = 0; i < state->padded; i += LANES) v_store(sums + i, v_load(sums + i) * fade);
        state->total[query] *= fade;
        state->best[query] = best;
    }
    state->total[query] += v_sum(total);
}

/* `product` lacks only its weights, which are all of a page's keys or values. */
static void multiply_halves(const uint16_t *tiles, sl_product product) {
    enum { BAND = SL_PRODUCT_TILES * TILE_ROWS };
    product.type = SL_F16;
    for (int first = 0, outputs = product.outputs; first < outputs; first += BAND) {
        sl_product band = product;
        band.tiles = tiles + (size_t)first * product.columns;
        band.outputs = SL_MIN(BAND, outputs - first);
        band.out += first;
        SL_SIMD_NAME(sl_multiply_floats)(&band);
    }
}

/* Each fills `tile` with the one that begins at output `first`: a token, or a dimension. */
typedef void widener(const sl_kv_bytes *page, int padded, int first, tile_column *tile);

static void widen_keys(const sl_kv_bytes *page, int padded, int first, tile_column *tile) {
    const int8_t *codes = page->codes + key_tile(padded, first);
    for (int group = 0; group < SL_KV_GROUPS; group++)
        for (int i = 0; i < step_width(padded); i++, tile++, codes += TILE_ROWS) {
            prefetch_after((const char *)codes, TILE_ROWS, ONE_STREAM);
            SL_UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++)
                (*tile)[v] = v_load_bytes(codes + v * LANES) *
                             v_load(&page->key_steps[group][first + v * LANES]);
        }
}

/* A token's steps for the LANES dimensions from `first`, which lies in `group`. */
SL_INLINE vfloat value_steps(const sl_kv_bytes *page, int width, int group, int first, int token) {
    vfloat steps = v_splat(page->value_steps[group][token]);
    for (int end = (group + 1) * width; end < first + LANES; end += width)
        steps =
            v_select(lanes_below(end - first), steps, v_splat(page->value_steps[++group][token]));
    return steps;
}

static void widen_values(const sl_kv_bytes *page, int padded, int first, tile_column *tile) {
    const int8_t *codes = page->codes + value_tile(padded, first);
    int width = step_width(padded);
    for (int v = 0; v < TILE_VECTORS; v++, first += LANES, codes += LANES)
        for (int token = 0, group = first / width; token < SL_PAGE_TOKENS; token++) {
            const int8_t *bytes = codes + (size_t)token * TILE_ROWS;
            prefetch_after((const char *)bytes, LANES, ONE_STREAM);
            tile[token][v] = v_load_bytes(bytes) * value_steps(page, width, group, first, token);
        }
}

static void multiply_bytes(const sl_kv_head *head, widener *widen, int padded, sl_product product) {
    tile_column tile[SL_MAX_HEAD_WIDTH];
    int outputs = product.outputs;
    product.type = SL_F32;
    product.tiles = tile;
    product.outputs = TILE_ROWS;
    for (int first = 0; first < outputs; first += TILE_ROWS, product.out += TILE_ROWS) {
        widen((const void *)head->halves, padded, first, tile);
        SL_SIMD_NAME(sl_multiply_floats)(&product);
    }
}

/* scores = keys * queries */
static void score_keys(softmax *state, sl_kv_type type, const sl_kv_head *head) {
    sl_product product = {.outputs = SL_PAGE_TOKENS,
                          .columns = state->padded,
                          .rows = state->count,
                          .values = state->queries,
                          .out = state->scores,
                          .out_stride = SL_PAGE_TOKENS};
    if (type == SL_KV_8)
        multiply_bytes(head, widen_keys, state->padded, product);
    else
        multiply_halves(head->halves + key_tile(state->padded, 0), product);
}

/* sums += values * weights */
static void add_values(softmax *state, sl_kv_type type, const sl_kv_head *head) {
    sl_product product = {.outputs = state->padded,
                          .columns = SL_PAGE_TOKENS,
                          .rows = state->count,
                          .values = state->scores,
                          .out = state->sums,
                          .out_stride = state->padded,
                          .add = true};
    if (type == SL_KV_8)
        multiply_bytes(head, widen_values, state->padded, product);
    else
        multiply_halves(head->halves + value_tile(state->padded, 0), product);
}

static void start(softmax *state, const sl_queries *queries) {
    int width = queries->width, padded = sl_padded_width(width);
    state->count = queries->count;
    state->padded = padded;
    float scale = 1 / sqrtf((float)width);
    for (int q = 0; q < queries->count; q++) {
        state->best[q] = -INFINITY;
        state->total[q] = 0;
        for (int i = 0; i < padded; i += LANES) {
            size_t at = (size_t)q * padded + i;
            v_store(state->queries + at,
                    v_load_some(queries->query[q].values + i, width - i) * scale);
            v_store(state->sums + at, (vfloat){0});
        }
    }
}

static void write_outputs(const softmax *state, const sl_queries *queries) {
    for (int q = 0; q < queries->count; q++) {
        const float *gate = queries->query[q].gate;
        for (int i = 0; i < queries->width; i += LANES) {
            int left = queries->width - i;
            vfloat mean = v_load(state->sums + (size_t)q * state->padded + i) / state->total[q];
            if (gate) mean = v_gated(mean, v_load_some(gate + i, left));
            v_store_some(queries->query[q].out + i, left, mean);
        }
    }
}

void SL_SIMD_NAME(sl_attend)(const sl_queries *queries) {
    softmax state;
    start(&state, queries);
    int last_page = queries->query[queries->count - 1].last / SL_PAGE_TOKENS;
    for (int page = queries->query[0].first / SL_PAGE_TOKENS; page <= last_page; page++) {
        const sl_kv_head *head =
            (const void *)(queries->cache + queries->pages[page] * queries->page_bytes);
        score_keys(&state, queries->type, head);
        int before = page * SL_PAGE_TOKENS;
        for (int q = 0; q < state.count; q++)
            weigh(&state, q, head, queries->query[q].first - before,
                  queries->query[q].last + 1 - before);
        add_values(&state, queries->type, head);
    }
    write_outputs(&state, queries);
}
