/* The launchers of the CUDA kernels. Each enqueues on `stream` and returns the launch's error.
 * Pointers are to device memory, and uint16_t holds fp16. */
#ifndef SL_BACKEND_CUDA_KERNELS_H
#define SL_BACKEND_CUDA_KERNELS_H

#include "backend/cuda/layout.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- weights.cu ---- */

/* Puts `source`, whose rows are the matrix's from `first_row` on and lie in one part, into tiles.
 */
cudaError_t sl_cuda_repack(const sl_tiled_matrix *matrix, const sl_tensor *source, int first_row,
                           cudaStream_t stream);
/* Raises *largest to the largest finite magnitude of a weight. */
cudaError_t sl_cuda_measure(const sl_tiled_matrix *matrix, float *largest, cudaStream_t stream);
/* out[rows][columns] = scale * matrix */
cudaError_t sl_cuda_expand(const sl_tiled_matrix *matrix, float scale, uint16_t *out,
                           cudaStream_t stream);
/* out[i] = table[tokens[i]] */
cudaError_t sl_cuda_embed(const sl_tiled_matrix *table, const int32_t *tokens, int rows, float *out,
                          cudaStream_t stream);

/* ---- matvec.cu ---- */

/* out = matrix * in for each row, or with a norm matrix * rms(in; norm). An interleaved matrix
 * gives half as many outputs: silu(gate) * up. */
typedef struct {
    int rows;
    const float *in, *norm;
    const int32_t *in_rows; /* which rows of `in`, or NULL for the first ones */
    int in_stride, out_stride;
    float epsilon;
    float *out;
    bool accumulate; /* out += ... */
} sl_matvec;

cudaError_t sl_cuda_matvec(const sl_tiled_matrix *matrix, const sl_matvec *call,
                           cudaStream_t stream);

/* Whether launches overlap in the code that the current GPU runs. */
bool sl_cuda_overlaps(void);

/* ---- rows.cu: the steps between matrix products ---- */

enum { SL_CUDA_MAX_COLUMNS = 32768 };

/* x += addend_scales[row] * addend, then out = scale * rms(x; norm). Either half may be NULL. */
typedef struct {
    int rows, columns;
    float *x;
    const float *addend, *addend_scales, *norm;
    float epsilon, scale;
    uint16_t *out;
} sl_normalize;

cudaError_t sl_cuda_normalize(const sl_normalize *call, cudaStream_t stream);

/* scales[row] * out = in, or silu(gate) * in, with a power of two that keeps `out` in range. */
typedef struct {
    int rows, columns, in_stride;
    const float *in, *gate;
    uint16_t *out;
    float *scales;
} sl_narrow;

cudaError_t sl_cuda_narrow(const sl_narrow *call, cudaStream_t stream);

/* gate = silu(gate) * up, where up follows gate in each row: for a feed-forward whose two matrices
 * have different types, and so are not interleaved. */
cudaError_t sl_cuda_swiglu(float *gate, int rows, int columns, int stride, cudaStream_t stream);

/* ---- attention_prefill.cu, attention_decode.cu ---- */

enum { SL_CUDA_MAX_GROUP = 16, SL_CUDA_MAX_SPLITS = 64 };

/* The prompt rows that fall in one page of a sequence. */
typedef struct {
    int32_t slot, page; /* the page counts from the start of the sequence */
    int32_t row;        /* of the page's first token, whether or not that is in the pass */
    int32_t begin, end; /* the page's tokens that are */
} sl_page_rows;

typedef struct {
    int heads, kv_heads, width;
    bool gated;
    float epsilon;
    float value_scale; /* a power of two that keeps cached values in fp16's range */
    const float *q_norm, *k_norm;
    const float *frequencies; /* [rotary_width / 2] */
    const float *projected;
    int projected_stride;
    float *mixed;               /* [rows][heads * width] */
    uint16_t *cache;            /* this layer's: [pages][kv_heads][k, v][SL_PAGE_TOKENS][width] */
    const int32_t *page_tables; /* [slots][table_stride] */
    int table_stride;
} sl_attention;

/* Heads are 256 wide with 64 dimensions rotated, or 128 wide and rotated whole. */
static inline bool sl_cuda_has_attention(int width, int rotary_width) {
    return (width == 256 && rotary_width == 64) || (width == 128 && rotary_width == 128);
}

/* `queries` is scratch for [count][heads][SL_PAGE_TOKENS][width]. */
cudaError_t sl_cuda_attend_prompt(const sl_attention *call, const sl_page_rows *pages, int count,
                                  uint16_t *queries, cudaStream_t stream);

/* Enough blocks to fill a large GPU. It is the same on every card, and so are the results. */
static inline int sl_cuda_attention_splits(int kv_heads) {
    return kv_heads <= 2 ? SL_CUDA_MAX_SPLITS : kv_heads <= 4 ? 32 : 16;
}

/* Floats that a split keeps for one head, beyond `width`. */
enum { SL_CUDA_SPLIT_EXTRA = 4 };

/* `partials` is scratch for [rows][heads][splits][width + SL_CUDA_SPLIT_EXTRA]. */
cudaError_t sl_cuda_attend_generated(const sl_attention *call, const int32_t *slots,
                                     const int32_t *positions, int rows, float *partials,
                                     cudaStream_t stream);

/* ---- sample.cu ---- */

enum { SL_CUDA_SAMPLE_GROUP = 256 };

typedef struct {
    sl_sampling sampling;
    int32_t slot, position;
    bool wanted;
} sl_draw;

typedef struct {
    int rows, tokens, logit_stride;
    const sl_draw *draws;
    const float *logits;
    uint32_t *seen;       /* [slots][tokens] */
    uint32_t *ranks;      /* scratch: [rows][tokens] */
    uint64_t *group_best; /* scratch: [rows][groups of SL_CUDA_SAMPLE_GROUP tokens] */
    int32_t *sampled;     /* [rows] */
} sl_draws;

cudaError_t sl_cuda_sample(const sl_draws *call, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
#endif
