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

/* The spans of a group that a scale of weights can cover: either half, or this. */
enum { SL_WHOLE_GROUP = 2, SL_SPANS };

enum { SL_CENTRE = 32 }; /* that of Q6_K; the others are this times a power of two */

/* Activations for weights of few bits: value = scale * code. The scale is not finite if a value was
 * not. The sums let a product undo the offsets of the weights' codes. */
typedef struct {
    int8_t codes[SL_GROUP];
    float scale;
    float sums[SL_SPANS];       /* of scale * code */
    int32_t centring[SL_SPANS]; /* -SL_CENTRE times the sum of the codes */
} sl_quantized;

/* A quantized row is one term, or the sum of two, of which the second holds what the first rounded
 * away. That gives 16 bits, for twice the arithmetic. */
enum { SL_MAX_TERMS = 2 };

/* Consecutive tiles of weights times some rows of activations. */
typedef struct {
    sl_type type;
    const void *tiles;
    int outputs; /* the tiles' rows, less padding; up to SL_PRODUCT_TILES tiles if rows is 1 */
    int columns; /* a multiple of SL_GROUP */
    int rows, terms;
    const sl_quantized *quantized; /* [rows][terms][columns / SL_GROUP], for types of few bits */
    const float *values;           /* [rows][columns], for the other types */
    float *out;
    size_t out_stride;
    bool add; /* to what `out` holds */
} sl_product;

/* One head's share of one KV page, which starts as zeros. Keys and values are tiles: a key is a row
 * of its tile, and a value a column. Each has a scale that brings it into fp16's range. What is
 * under that scale is always finite, so a stale or later token that is masked out can spoil
 * nothing. */
typedef struct {
    float key_scales[SL_PAGE_TOKENS], value_scales[SL_PAGE_TOKENS];
    uint16_t halves[]; /* all keys, then all values, their widths padded */
} sl_kv_head;

/* With SL_KV_8 this takes the place of the halves: half = step * code. */
typedef struct {
    float key_steps[SL_KV_GROUPS][SL_PAGE_TOKENS], value_steps[SL_KV_GROUPS][SL_PAGE_TOKENS];
    int8_t codes[];
} sl_kv_bytes;

static inline int sl_padded_width(int width) {
    return SL_ROUND_UP(width, SL_MAX_TILE_ROWS);
}

static inline size_t sl_kv_head_bytes(sl_kv_type type, int width) {
    size_t count = (size_t)2 * SL_PAGE_TOKENS * sl_padded_width(width);
    return sizeof(sl_kv_head) +
           (type == SL_KV_8 ? sizeof(sl_kv_bytes) + count : count * sizeof(uint16_t));
}

typedef struct {
    int first, last; /* the positions that it sees */
    const float *values;
    const float *gate; /* or NULL */
    float *out;
} sl_query;

/* Queries that read the same KV head of the same sequence. Neither bound ever falls. */
typedef struct {
    sl_kv_type type;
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
    void (*quantize)(const float *x, int count, int terms, sl_quantized *out);
    void (*multiply_floats)(const sl_product *product);
    void (*multiply_codes)(const sl_product *product);
    /* Stores the key and value of the page's token `index`. */
    void (*append)(sl_kv_type type, sl_kv_head *head, int index, const float *key,
                   const float *value, int width);
    /* out = softmax(query . keys / sqrt(width)) values * sigmoid(gate), over what each sees */
    void (*attend)(const sl_queries *queries);
} sl_kernels;

extern const sl_kernels sl_kernels_portable, sl_kernels_avx2, sl_kernels_avx512;

/* The set must be supported. */
static inline const sl_kernels *sl_kernels_of(sl_simd_set set) {
    static const sl_kernels *const tables[SL_SIMD_SET_COUNT] = {SL_SIMD_COPIES(sl_kernels)};
    return tables[set];
}

#endif
