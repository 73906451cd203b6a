/* The launchers of the CUDA kernels. Each enqueues on `stream` and returns the launch's error.
 * Pointers are to device memory, and uint16_t holds fp16. */
#ifndef SL_BACKEND_CUDA_KERNELS_H
#define SL_BACKEND_CUDA_KERNELS_H

#include "backend/cuda/fused_plan.h"
#include "backend/drafts.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An operand of a prompt's product is fp16 rows in operand order (see layout.h), padded with zeros
 * to whole spans, and scaled to lie below two to this power. */
enum { SL_OPERAND_EXPONENT = 15 };

/* ---- weights.cu ---- */

/* Puts `source`, whose rows are the matrix's from `first_row` on and lie in one part, into tiles.
 */
cudaError_t sl_cuda_repack(const sl_tiled_matrix *matrix, const sl_tensor *source, int first_row,
                           cudaStream_t stream);
/* Raises *largest to the largest finite magnitude of a weight. */
cudaError_t sl_cuda_measure(const sl_tiled_matrix *matrix, float *largest, cudaStream_t stream);
/* out = scale * matrix, as an operand */
cudaError_t sl_cuda_expand(const sl_tiled_matrix *matrix, float scale, uint16_t *out,
                           cudaStream_t stream);
/* out[i] = table[tokens[i]] */
cudaError_t sl_cuda_embed(const sl_tiled_matrix *table, const int32_t *tokens, int rows, float *out,
                          cudaStream_t stream);

/* ---- matvec.cu, matvec_batch.cu ---- */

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
    void *scratch;   /* for a batch: sl_batch_scratch_bytes */
} sl_matvec;

cudaError_t sl_cuda_matvec(const sl_tiled_matrix *matrix, const sl_matvec_plan *plan,
                           const sl_matvec *call, cudaStream_t stream);

cudaError_t sl_cuda_matvec_batch(const sl_tiled_matrix *matrix, const sl_matvec_plan *plan,
                                 const sl_matvec *call, cudaStream_t stream);

/* Plans and runs one of the two above, or each on the parts that suit it. */
cudaError_t sl_cuda_multiply_rows(const sl_tiled_matrix *matrix, const sl_matvec *call,
                                  const sl_gpu_traits *gpu, cudaStream_t stream);

/* Whether launches overlap in the code that the current GPU runs. */
bool sl_cuda_overlaps(void);

/* ---- fused.cu ---- */

/* Whether the current GPU runs the code for sm_90a. */
bool sl_cuda_is_hopper(void);

/* out = out_scale * (weight_scale * matrix) * in, from the tiles. An interleaved matrix gives half
 * as many outputs: silu(gate) * up. The sums are those of an fp16 product with the expanded matrix,
 * unless the plan splits them: `out` then has all the rows of one split, and then of the next. */
typedef struct {
    int rows;
    const uint16_t *in;
    float weight_scale, out_scale;
    int out_stride;
    float *out;
    /* Or else this: fp16, each 16 outputs in the order 0, 8, 1, 9 and so on. */
    uint32_t *paired_out;

    const sl_batch *batches; /* with experts; the list may end with empty ones */
    int most_batches;
} sl_fused;

cudaError_t sl_cuda_fused(const sl_tiled_matrix *matrix, const sl_fused_plan *plan,
                          const sl_fused *call, cudaStream_t stream);

/* ---- experts_prefill.cu, experts_decode.cu ---- */

enum { SL_CUDA_MAX_ROUTER_COLUMNS = 8192 };

/* A "pair" is a row and one of its choices, and has the number row * used + choice. */
typedef struct {
    int rows, experts, used;
    bool has_shared;
    float *scores; /* the router's outputs */
    int score_stride;
    int32_t *chosen; /* [pairs] */
} sl_routing;

/* The pairs are lined up by expert, and a "place" is a pair's number in that line. */
typedef struct {
    int batch, most_batches, columns;
    int score_splits;      /* whose sums are yet to be added to the first */
    const uint16_t *in;    /* the rows, as an operand */
    uint16_t *lined_up;    /* the same, at the place of each of their pairs */
    int32_t *places;       /* [pairs] */
    float *pair_weights;   /* [pairs] */
    float *shared_weights; /* [rows] */
    int32_t *counts;       /* [experts]: zeros, before and after */
    int32_t *starts;       /* [experts]: scratch */
    sl_batch *batches;     /* [most_batches], ending with empty ones */
} sl_grouping;

/* Chooses each row's experts from its scores, lines the pairs up and cuts the line into batches. */
cudaError_t sl_cuda_group(const sl_routing *routing, const sl_grouping *grouping,
                          cudaStream_t stream);

/* x[row] += factor * weights[pair] * scales[place] * paired[place], over the row's pairs in order.
 */
typedef struct {
    int rows, columns, used;
    const uint32_t *paired;
    const int32_t *places;
    const float *weights, *scales;
    float factor, *x;
} sl_pair_sum;

cudaError_t sl_cuda_add_pairs(const sl_pair_sum *call, cudaStream_t stream);

/* The whole stage for generated rows. */
typedef struct {
    float *x;
    const float *norm;
    float epsilon;
    float *inner; /* scratch: [rows][gate and up of each choice, then of the shared expert] */
} sl_generated_experts;

cudaError_t sl_cuda_experts_generated(const sl_tiled_matrix *router, const sl_experts_plan *plan,
                                      const sl_routing *routing, const sl_generated_experts *call,
                                      cudaStream_t stream);

/* ---- rows.cu: the steps between matrix products ---- */

enum { SL_CUDA_MAX_COLUMNS = 32768 };

/* x += addend_scales[row] * each addend, then with a norm out = scale * rms(x; norm). */
typedef struct {
    int rows, columns;
    float *x;
    bool replaces; /* x starts from zero */
    int addend_count;
    const float *addends, *addend_scales, *norm; /* the first is [addend_count][rows][columns] */
    float epsilon, scale;
    uint16_t *out;
} sl_normalize;

cudaError_t sl_cuda_normalize(const sl_normalize *call, cudaStream_t stream);

/* scales[row] * out = weights[row] * silu(gate) * in, where `out` is the last two factors times a
 * power of two. `weights` and `gate` may be NULL. */
typedef struct {
    int rows, columns, in_stride;
    const float *in, *gate, *weights;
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
    int heads, kv_heads, width; /* without heads, `projected` has only keys and values */
    bool gated;
    /* As in sl_attention_layer, for generated rows. */
    int window;
    bool looks_ahead;
    float epsilon;
    float value_scale; /* a power of two that keeps cached values in fp16's range */
    const float *q_norm, *k_norm;
    const float *frequencies; /* [rotary_width / 2] */
    const float *projected;
    int projected_stride;
    float *mixed; /* [rows][heads * width] */
    sl_kv_type kv;
    unsigned char *cache;       /* this layer's: [pages][kv_heads][k, v][SL_PAGE_TOKENS] rows */
    const int32_t *page_tables; /* [slots][table_stride] */
    int table_stride;
} sl_attention;

/* A cached key or value: fp16, or signed bytes and then their fp16 scales. */
SL_PORTABLE int sl_cache_row_bytes(sl_kv_type kv, int width) {
    return kv == SL_KV_8 ? width + 2 * SL_KV_GROUPS : 2 * width;
}

/* Heads are 256 wide with 64 dimensions rotated, or 128 wide and rotated whole. */
static inline bool sl_cuda_has_attention(int width, int rotary_width) {
    return (width == 256 && rotary_width == 64) || (width == 128 && rotary_width == 128);
}

/* `queries` is scratch for [count][heads][SL_PAGE_TOKENS][width]. Without heads it only caches. */
cudaError_t sl_cuda_attend_prompt(const sl_attention *call, const sl_page_rows *pages, int count,
                                  uint16_t *queries, cudaStream_t stream);

/* Enough blocks to fill a large GPU. It is the same on every card, and so are the results. */
static inline int sl_cuda_attention_splits(int kv_heads) {
    return kv_heads <= 2 ? SL_CUDA_MAX_SPLITS : kv_heads <= 4 ? 32 : 16;
}

/* Floats that a split keeps for one head, beyond `width`. */
enum { SL_CUDA_SPLIT_EXTRA = 4 };

typedef struct __attribute__((aligned(16))) {
    int32_t slot, position;
    int32_t run_first, run_last; /* earlier passes cached all that comes before the first */
} sl_row_place;

/* Caches the keys and values of generated rows. */
cudaError_t sl_cuda_append(const sl_attention *call, const sl_row_place *places, int rows,
                           cudaStream_t stream);

/* Rows that share a run must have been `appended`; a row alone is cached on the way. `partials` is
 * scratch for [rows][heads][splits][width + SL_CUDA_SPLIT_EXTRA]. */
cudaError_t sl_cuda_attend_generated(const sl_attention *call, const sl_row_place *places, int rows,
                                     bool appended, float *partials, cudaStream_t stream);

/* ---- drafts.cu ---- */

/* The rows of a pass, and the features that a drafter gets from them (see backend.h). */
typedef struct {
    int rows, saves, columns, width;
    const int32_t *starts, *slots, *positions, *save_rows, *save_slots;
    float epsilon;
    const float *x;
    float *features; /* [rows][width] */
    float *rings;
    int index;                     /* for a tap */
    const float *norm, *next_norm; /* for the others */
} sl_features;

cudaError_t sl_cuda_tap(const sl_features *call, cudaStream_t stream);
cudaError_t sl_cuda_pair(const sl_features *call, cudaStream_t stream);
cudaError_t sl_cuda_carry(const sl_features *call, cudaStream_t stream);

/* Finds how many rows each run keeps, counts their draws and lists them for gdn_keep. */
cudaError_t sl_cuda_judge(const sl_verdict *verdict, cudaStream_t stream);

/* ---- sample.cu ---- */

enum { SL_CUDA_SAMPLE_GROUP = 256 };

typedef struct {
    sl_sampling sampling;
    int32_t slot, position;
    bool wanted;
    int32_t pending_count, pending[SL_MAX_DRAFTS];
    const uint32_t *mask; /* or NULL */
} sl_draw;

typedef struct {
    int rows, tokens, logit_stride, seen_stride;
    bool counts; /* each draw in `seen` */
    const sl_draw *draws;
    const float *logits;
    uint32_t *seen;                  /* [slots] rows */
    uint32_t *ranks;                 /* scratch: [rows][tokens] */
    uint64_t *group_best;            /* scratch: [rows][groups of SL_CUDA_SAMPLE_GROUP tokens] */
    int32_t *sampled, *host_sampled; /* [rows], the same in both */
} sl_draws;

cudaError_t sl_cuda_sample(const sl_draws *call, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
#endif
