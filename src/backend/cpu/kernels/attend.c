/* Causal attention over KV pages.
 *
 * Mapping:  a page's keys and values are F16 tiles, so both products are those of F16 weights.
 * Numerics: keys and values are rounded to fp16 after scaling; all else is fp32. Each query folds
 *           in the pages one by one, and a page beyond its position changes none of its bits. */
#include "backend/cpu/kernels/set.h"

#define PEAK_HALF 0x1p15f /* what the largest magnitude of a key or value is scaled to */
/* A token this far below the best weighs under 1e-21. It is dropped, as subnormals are slow. */
#define NEGLIGIBLE_SCORE (-50.0f)

/* Fills the padded width of `halves`, and returns their scale. */
static float narrow(const float *values, int width, uint16_t *halves) {
    int padded = sl_padded_width(width);
    float whole[SL_MAX_HEAD_WIDTH];
    for (int i = 0; i < padded; i += LANES) v_store(whole + i, v_load_some(values + i, width - i));
    float peak = peak_of(whole, padded);
    for (int i = 0; i < padded; i += LANES)
        v_store_f16(halves + i,
                    isfinite(peak) ? v_load(whole + i) * (PEAK_HALF / peak) : (vfloat){0});
    return peak / PEAK_HALF;
}

/* Where in a head's halves the tile with `token`'s key begins, and the tile with `dimension`. */
static size_t key_tile(int padded, int token) {
    return (size_t)(token - token % TILE_ROWS) * padded;
}

static size_t value_tile(int padded, int dimension) {
    return (size_t)(padded + dimension) * SL_PAGE_TOKENS;
}

void SL_SIMD_NAME(sl_append)(sl_kv_head *head, int index, const float *key, const float *value,
                             int width) {
    int padded = sl_padded_width(width);
    uint16_t halves[SL_MAX_HEAD_WIDTH];
    head->key_scales[index] = narrow(key, width, halves);
    uint16_t *row = head->halves + key_tile(padded, index) + index % TILE_ROWS;
    for (int i = 0; i < padded; i++) row[(size_t)i * TILE_ROWS] = halves[i];
    head->value_scales[index] = narrow(value, width, halves);
    for (int i = 0; i < padded; i += TILE_ROWS)
        memcpy(head->halves + value_tile(padded, i) + (size_t)index * TILE_ROWS, halves + i,
               TILE_ROWS * sizeof halves[0]);
}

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

/* Turns a query's scores for the first `visible` tokens into weights for their halves. */
static void weigh(softmax *state, int query, const sl_kv_head *head, int visible) {
    float *scores = state->scores + (size_t)query * SL_PAGE_TOKENS;
    float *sums = state->sums + (size_t)query * state->padded;
    vfloat highest = v_splat(state->best[query]), total = {0};
    for (int i = 0; i < SL_PAGE_TOKENS; i += LANES) {
        vfloat score = v_load(scores + i) * v_load(head->key_scales + i);
        score = v_select(lanes_below(visible - i), score, v_splat(-INFINITY));
        v_store(scores + i, score);
        highest = v_max(score, highest);
    }
    float best = v_largest(highest);
    for (int i = 0; i < SL_PAGE_TOKENS; i += LANES) {
        vfloat gap = v_load(scores + i) - best;
        vfloat weight = v_select(gap < NEGLIGIBLE_SCORE, (vfloat){0}, v_exp(gap));
        total += weight;
        weight *= v_load(head->value_scales + i);
        v_store(scores + i, v_select(lanes_below(visible - i), weight, (vfloat){0}));
    }
    if (best > state->best[query]) {
        float fade = expf(state->best[query] - best);
        for (int i = 0; i < state->padded; i += LANES) v_store(sums + i, v_load(sums + i) * fade);
        state->total[query] *= fade;
        state->best[query] = best;
    }
    state->total[query] += v_sum(total);
}

/* out[query][outputs] = tiles * x[query][columns], or with `add`, += */
static void multiply(const uint16_t *tiles, int outputs, int columns, const float *x, int queries,
                     bool add, float *out) {
    enum { BAND = SL_PRODUCT_TILES * TILE_ROWS };
    for (int first = 0; first < outputs; first += BAND) {
        sl_product product = {.type = SL_F16,
                              .tiles = tiles + (size_t)first * columns,
                              .outputs = SL_MIN(BAND, outputs - first),
                              .columns = columns,
                              .rows = queries,
                              .values = x,
                              .out = out + first,
                              .out_stride = outputs,
                              .add = add};
        SL_SIMD_NAME(sl_multiply_floats)(&product);
    }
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
    int last_page = queries->query[queries->count - 1].position / SL_PAGE_TOKENS;
    for (int page = 0; page <= last_page; page++) {
        const sl_kv_head *head =
            (const void *)(queries->cache + queries->pages[page] * queries->page_bytes);
        multiply(head->halves + key_tile(state.padded, 0), SL_PAGE_TOKENS, state.padded,
                 state.queries, state.count, false, state.scores);
        for (int q = 0; q < state.count; q++)
            weigh(&state, q, head, queries->query[q].position + 1 - page * SL_PAGE_TOKENS);
        multiply(head->halves + value_tile(state.padded, 0), state.padded, SL_PAGE_TOKENS,
                 state.scores, state.count, true, state.sums);
    }
    write_outputs(&state, queries);
}
