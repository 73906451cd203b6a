/* The arithmetic of the CPU back end: a table of single-threaded kernels for each instruction set.
 * Within a set, a row's results never depend on the other rows of a call. */
#ifndef SL_BACKEND_CPU_KERNELS_H
#define SL_BACKEND_CPU_KERNELS_H

#include "backend/backend.h"
#include "backend/cpu/tiles.h"
#include "base/simd_sets.h"
#include "base/sizes.h"

enum {
    SL_CACHE_LINE = 64,
    SL_PRODUCT_ROWS = 64,     /* in one product */
    SL_PRODUCT_TILES = 8,     /* that a mat-vec streams from memory side by side */
    SL_ATTENTION_QUERIES = 32 /* in one sl_queries */
};

/* A Q6_K code is stored as its value plus this. */
enum { SL_CENTRE = 32 };

/* Activations for a product with K-quants: value = scale * code. The scale is not finite
 * if a value was not. The sums let a product undo the offsets of the weights' codes. */
typedef struct {
    int8_t codes[SL_GROUP];
    float scale;
    float sum;           /* of scale * code */
    int32_t centring[2]; /* -SL_CENTRE times the sum of each half's codes */
} sl_quantized;

/* K-quants meet 8-bit activations, whose error is small beside their own. Beside that of Q8_0 it
 * would not be, so Q8_0 meets fp32 like the unquantized types. */
static inline bool sl_is_k_quant(sl_type type) {
    return type == SL_Q4_K || type == SL_Q5_K || type == SL_Q6_K;
}

/* Consecutive tiles of weights times some rows of activations. */
typedef struct {
    sl_type type;
    const void *tiles;
    int outputs; /* the tiles' rows, less padding; up to SL_PRODUCT_TILES tiles if rows is 1 */
    int columns; /* a multiple of SL_GROUP */
    int rows;
    const sl_quantized *quantized; /* [rows][columns / SL_GROUP], for K-quants */
    const float *values;           /* [rows][columns], for the other types */
    float *out;
    size_t out_stride;
    bool add; /* to what `out` holds */
} sl_product;

/* One head's share of one KV page, which starts as zeros. Keys and values are F16 tiles: a key is
 * a row of its tile, and a value a column. Each has a scale that brings it into fp16's range. The
 * halves are always finite, so a stale or later token that is masked out can spoil nothing. */
typedef struct {
    float key_scales[SL_PAGE_TOKENS], value_scales[SL_PAGE_TOKENS];
    uint16_t halves[]; /* all keys, then all values, their widths padded */
} sl_kv_head;

static inline int sl_padded_width(int width) {
    return SL_ROUND_UP(width, SL_MAX_TILE_ROWS);
}

static inline size_t sl_kv_head_bytes(int width) {
    return sizeof(sl_kv_head) + sizeof(uint16_t) * 2 * SL_PAGE_TOKENS * sl_padded_width(width);
}

typedef struct {
    int position;
    const float *values;
    const float *gate; /* or NULL */
    float *out;
} sl_query;

/* Queries that read the same KV head of the same sequence, in order of position. */
typedef struct {
    int width, count;
    const char *cache; /* the head in page 0 of the pool */
    size_t page_bytes;
    const int32_t *pages;
    sl_query query[SL_ATTENTION_QUERIES];
} sl_queries;

typedef struct {
    int tile_rows;
    /* out = weight * x / sqrt(mean(x^2) + epsilon); `out` may be `x` */
    void (*normalize)(const float *x, const float *weight, int count, float epsilon, float *out);
    /* out = silu(gate) * up; here and in `quantize`, count is a multiple of SL_GROUP */
    void (*activate)(const float *gate, const float *up, int count, float *out);
    void (*quantize)(const float *x, int count, sl_quantized *out);
    void (*multiply_floats)(const sl_product *product);
    void (*multiply_codes)(const sl_product *product);
    /* Stores the key and value of the page's token `index`. */
    void (*append)(sl_kv_head *head, int index, const float *key, const float *value, int width);
    /* out = softmax(query . keys / sqrt(width)) values * sigmoid(gate), up to each position */
    void (*attend)(const sl_queries *queries);
} sl_kernels;

extern const sl_kernels sl_kernels_portable, sl_kernels_avx2, sl_kernels_avx512;

/* The set must be supported. */
static inline const sl_kernels *sl_kernels_of(sl_simd_set set) {
    static const sl_kernels *const tables[SL_SIMD_SET_COUNT] = {SL_SIMD_COPIES(sl_kernels)};
    return tables[set];
}

#endif
