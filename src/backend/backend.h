/* A device that runs the stages of a forward pass. It owns the weights, the slots' state, the KV
 * pages and the rows between stages; the model only says which stage comes next.
 *
 * Same bits: a row's results depend on whether it is prompt or generated and on its own sequence,
 * never on the rows around it, on its slot and pages, or on the thread count. Cutting a prompt at
 * multiples of SL_PAGE_TOKENS changes nothing. Unless the device is `deterministic`, a prompt row's
 * bits may also depend on the length of its pass, here and wherever cuts are said to be harmless.
 */
#ifndef SL_BACKEND_BACKEND_H
#define SL_BACKEND_BACKEND_H

#include "backend/sampling.h"
#include "backend/shape.h"
#include "base/error.h"
#include "weights/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { SL_PAGE_TOKENS = GDN_CHUNK, SL_MAX_STACKED = 4, SL_MAX_SLOTS = 256, SL_MIN_LOGIT_ROWS = 16 };

/* Tensors with equal columns, used as one matrix whose outputs are theirs in order. */
typedef struct {
    int count;
    sl_tensor parts[SL_MAX_STACKED];
    bool gated;      /* the parts are a feed-forward's gate and up */
    bool table_only; /* `embed` reads it, and nothing multiplies by it */
    bool fuses;      /* it is the matrix of `fuse` */

    /* With experts, there is one such matrix for each, and `parts` describes the first. */
    int experts;
    const void **expert_data; /* [experts][count] */
} sl_stack;

/* One expert's matrix; of a stack without experts, the only one is number 0. */
static inline sl_stack sl_expert_of(const sl_stack *stack, int expert) {
    sl_stack one = *stack;
    one.experts = 0;
    for (int i = 0; i < stack->count && stack->experts; i++)
        one.parts[i].data = stack->expert_data[expert * stack->count + i];
    return one;
}

/* With SL_KV_8, each eighth of a cached key or value is signed bytes under one scale. */
typedef enum { SL_KV_16, SL_KV_8 } sl_kv_type;

enum { SL_KV_GROUPS = 8 };

/* What a back end reserves room for when it is created. */
typedef struct {
    int slots;     /* sequences alive at once */
    int context;   /* tokens in one sequence */
    int pages;     /* in the KV pool that the slots share */
    int pass_rows; /* in one pass: a multiple of SL_PAGE_TOKENS, and at least `slots` */
    sl_kv_type kv;
    int snapshots; /* saved GDN states, which are numbered from 0 */
    int drafts;    /* that may follow a token, up to SL_MAX_DRAFTS */
} sl_limits;

/* How many outputs one call of `head` can take, and how many rows a generated pass can have. */
static inline int sl_logit_rows(const sl_limits *limits) {
    return limits->slots > SL_MIN_LOGIT_ROWS ? limits->slots : SL_MIN_LOGIT_ROWS;
}

typedef struct {
    size_t weights, state, kv, scratch;
} sl_memory;

typedef enum { SL_PROMPT, SL_GENERATED } sl_row_kind;

/* Consecutive tokens of one sequence. Position 0 starts afresh, whatever the slot held. */
typedef struct {
    int slot, position;
    int first_row, rows;
    const int32_t *pages; /* the sequence's KV pages, up to its last token in this pass */
} sl_run;

/* A row whose logits are wanted. */
typedef struct {
    int row, slot, position;
    const sl_sampling *sampling; /* also draw a token, or NULL */
    /* Drafts before this draw, which the penalties count as if the slot's reply had them. */
    const int32_t *pending;
    int pending_count;
    const uint32_t *mask; /* of the draw (see sampling.h), or NULL; never in SL_DRAFT */
} sl_output;

/* Saves the GDN state that follows a prompt row, and what `carry` leaves there. The row ends a page
 * of its sequence, so going on from the snapshot gives the bits of a prompt that was never cut. */
typedef struct {
    int row, snapshot;
} sl_save;

typedef enum {
    /* The slots move past the rows, and each draw is counted in its slot's reply. Generated runs
     * have one row, which is an output. */
    SL_ADVANCE,
    /* Generated runs, each a token and its drafts; every row is a sampled output, with the bits
     * that it would have alone. States and penalties wait for `settle`. */
    SL_VERIFY,
    /* Generated runs through the drafter. No draw is counted. */
    SL_DRAFT
} sl_pass_job;

/* Rows of one kind, from distinct slots. The pass and its arrays stay valid until the next `begin`.
 * Generated passes that agree in their job, counts and `head_rows` have the same stages. */
typedef struct {
    sl_row_kind kind;
    sl_pass_job job;
    int head_rows; /* of SL_DRAFT, if not 0: only so many first tokens get logits; 16 divides it */
    int run_count, rows, output_count;
    const sl_run *runs;
    const int32_t *tokens;
    const sl_output *outputs; /* in order of row */
    int save_count;
    const sl_save *saves; /* in order of row, to distinct snapshots */
} sl_pass;

/* Weights in the back end's own memory and layout. They live as long as it does. */
typedef struct sl_matrix sl_matrix;
typedef struct sl_vector sl_vector;

typedef struct {
    int index; /* among the layers of its kind */
    const sl_vector *conv, *decay_rate, *dt_bias, *norm;
} sl_gdn_layer;

typedef struct {
    int index;        /* among the model's attention layers, or the drafter's */
    bool of_drafter;  /* it has the drafter's shape and cache, in the same pages */
    int window;       /* a drafter's: it sees no key this many positions back or more; 0 sees all */
    bool looks_ahead; /* a drafter's: a row also sees the later rows of its run */
    const sl_vector *q_norm, *k_norm;
    /* These bound the cached values: the projection, and the norms that its inputs have. */
    const sl_matrix *input;
    const sl_vector *input_norm, *context_norm; /* the second is a drafter's, or else NULL */
} sl_attention_layer;

typedef struct {
    int index;               /* among all layers; the drafter's follow the model's */
    const sl_matrix *router; /* one F32 tensor of sl_router_outputs rows */
    const sl_matrix *gate_up, *down;
    const sl_matrix *shared_gate_up, *shared_down; /* NULL without a shared expert */
} sl_expert_layer;

/* What the prefix cache is made of: a page, in all layers and the drafter's, or a snapshot. */
typedef enum { SL_PART_PAGE, SL_PART_SNAPSHOT } sl_part_kind;

typedef struct sl_backend_ops sl_backend_ops;

/* The first member of each back end's own struct. */
typedef struct {
    const sl_backend_ops *ops;
} sl_backend;

/* How GDN layers are run. Zero is the fastest way. */
typedef struct {
    gdn_kernel kernel; /* up to GDN_KERNEL_CHUNKED; any but GDN_KERNEL_AUTO takes every row */
    bool unfused;      /* the convolution, the rule and the norm are separate calls */
} sl_gdn_options;

static inline const char *sl_gdn_kernel_name(gdn_kernel kernel) {
    static const char *const names[] = {"auto", "naive", "recurrent", "chunked"};
    return names[kernel];
}

typedef struct {
    int index;        /* of the GPU */
    int threads;      /* CPU only; 0 takes one per usable core */
    const char *simd; /* CPU only: the name of a kernel set to force, or NULL for the best */
    sl_gdn_options gdn;
    bool deterministic; /* prompt rows keep their bits too, where that costs speed */
    bool imagined;      /* a GPU of any kind, good for planning only */
} sl_device;

typedef struct {
    char name[128];
    size_t free_bytes, total_bytes;
} sl_device_info;

/* The kernels that a device would run, in words for `bench` and `inspect`. */
typedef struct {
    char decode[256], prefill[256];
} sl_kernel_choice;

struct sl_backend_ops {
    const char *name;
    int pass_rows; /* the size of prompt pass that suits the device */

    /* Planning. Only `probe` needs the device; it fails when that is missing or unusable. */
    sluice_status (*probe)(const sl_device *device, sl_device_info *info, sluice_error *error);
    sluice_status (*check_shape)(const sl_device *device, const sl_shape *shape,
                                 sluice_error *error);
    size_t (*matrix_bytes)(const sl_stack *stack);
    size_t (*vector_bytes)(int count);
    /* Fills everything but `weights`, which is the sum of the two above. */
    void (*plan)(const sl_device *device, const sl_shape *shape, const sl_limits *limits,
                 sl_memory *memory);
    void (*describe)(const sl_device *device, const sl_shape *shape, sl_kernel_choice *choice);

    /* Loading. A stack's data must outlive the back end; a vector's values are copied. */
    sluice_status (*create)(const sl_device *device, const sl_shape *shape, const sl_limits *limits,
                            size_t weight_bytes, sl_backend **backend, sluice_error *error);
    void (*destroy)(sl_backend *backend);
    sluice_status (*load_matrix)(sl_backend *backend, const sl_stack *stack,
                                 const sl_matrix **matrix, sluice_error *error);
    sluice_status (*load_vector)(sl_backend *backend, const float *values, int count,
                                 const sl_vector **vector, sluice_error *error);
    /* Refuses loaded experts that the device cannot run together. May be NULL. */
    sluice_status (*check_experts)(const sl_backend *backend, const sl_expert_layer *layer,
                                   sluice_error *error);

    /* Starts a pass. True means that the back end has a recording of all its stages,
     * and the caller goes straight to `finish`. Failures here and in the stages are kept
     * and reported by `finish`. */
    bool (*begin)(sl_backend *backend, const sl_pass *pass);
    /* x = table[token] */
    void (*embed)(sl_backend *backend, const sl_matrix *table);
    /* projected = matrix * rms(x; norm) */
    void (*project)(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix);
    /* mixed = the mixer of `projected`, advancing the state or appending to the pages */
    void (*gdn_mix)(sl_backend *backend, const sl_gdn_layer *layer);
    void (*attend)(sl_backend *backend, const sl_attention_layer *layer);
    /* x += matrix * mixed */
    void (*add_mixed)(sl_backend *backend, const sl_matrix *matrix);
    /* x += down * (silu(gate) * up), where gate | up = gate_up * rms(x; norm) */
    void (*feed_forward)(sl_backend *backend, const sl_vector *norm, const sl_matrix *gate_up,
                         const sl_matrix *down);
    /* x += the feed-forwards of the `used` experts with the highest scores, weighted by the softmax
     * of those scores, + sigmoid(gate) * the shared one's; scores | gate = router * rms(x; norm).
     * Of equal scores the lowest index wins. A score that is not finite makes the row's x so, and
     * its experts are still valid and distinct. */
    void (*use_experts)(sl_backend *backend, const sl_vector *norm, const sl_expert_layer *layer);
    /* logits = matrix * rms(x; norm) for outputs first to first + count, sampled where asked.
     * After `finish` it may be called again for further outputs of the pass. */
    void (*head)(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix, int first,
                 int count);

    /* For a drafter. features[index] = x */
    void (*tap)(sl_backend *backend, int index);
    /* MTP's features. `pair` sets features[0] = rms(x; norm). It gives the first row of each run,
     * as features[1], what `carry` left for the position before it, or zeros at position 0. */
    void (*pair)(sl_backend *backend, const sl_vector *norm);
    /* Leaves rms(rms(x; norm); next_norm) for the position after each row: as features[1] of the
     * run's next row, and in the slot's ring (see drafts.h), as also in that of a snapshot. */
    void (*carry)(sl_backend *backend, const sl_vector *norm, const sl_vector *next_norm);
    /* x = matrix * features */
    void (*fuse)(sl_backend *backend, const sl_matrix *matrix);
    /* Caches k | v = projected, as `attend` would. */
    void (*append)(sl_backend *backend, const sl_attention_layer *layer);

    /* Waits for the stages. tokens[i] is what the latest `head` drew for its i-th output, if that
     * was sampled. */
    sluice_status (*finish)(sl_backend *backend, int32_t *tokens, sluice_error *error);
    /* The i-th row of the latest `head`, without penalties; valid until the next call. */
    sluice_status (*read_logits)(sl_backend *backend, int index, const float **logits,
                                 sluice_error *error);
    /* After `finish`: the experts that the pass's rows chose in one layer, [rows][used], each row's
     * best first; valid until the next call. */
    sluice_status (*read_routing)(sl_backend *backend, int layer, const int32_t **experts,
                                  sluice_error *error);

    /* After a pass of SL_VERIFY has finished, and before any entry but the two above. Each run
     * keeps its first row and the drafts that its draws bear out, but no more than `most` rows. Its
     * slot then has the state and the penalties that plain steps over those rows would have left.
     */
    sluice_status (*settle)(sl_backend *backend, int most, sluice_error *error);

    /* Between passes: gives the slot what a snapshot saved. */
    sluice_status (*restore)(sl_backend *backend, int slot, int snapshot, sluice_error *error);
    /* Between passes: a page or a snapshot to and from host memory, as `part_bytes` bytes. Users
     * keep these on disk, so a back end's layout, for one model, drafter and KV type, never
     * changes. */
    size_t (*part_bytes)(const sl_backend *backend, sl_part_kind kind);
    sluice_status (*export_part)(sl_backend *backend, sl_part_kind kind, int index, void *to,
                                 sluice_error *error);
    sluice_status (*import_part)(sl_backend *backend, sl_part_kind kind, int index,
                                 const void *from, sluice_error *error);
    /* Replaces the slot's `shape.tokens` words of penalty history (see sampling.h). */
    sluice_status (*set_seen)(sl_backend *backend, int slot, const uint32_t *seen,
                              sluice_error *error);
    /* Kernels that the latest generated pass launched; 0 on the CPU. */
    int (*launches)(const sl_backend *backend);
};

extern const sl_backend_ops sl_cpu_backend;
#ifdef SLUICE_HAS_CUDA
extern const sl_backend_ops sl_cuda_backend;
#endif

#ifdef __cplusplus
}
#endif
#endif
