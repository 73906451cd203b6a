/* The CUDA back end's own struct, and the entries of its table that live outside backend.c. */
#ifndef SL_BACKEND_CUDA_STATE_H
#define SL_BACKEND_CUDA_STATE_H

#include "backend/cuda/blas.h"
#include "backend/cuda/graphs.h"
#include "backend/cuda/memory.h"

/* What is behind an sl_matrix or an sl_vector. */
typedef struct sl_cuda_weight {
    struct sl_cuda_weight *next;
    union {
        sl_tiled_matrix matrix;
        struct {
            const float *values;
            float length; /* Euclidean */
            float largest;
        } vector;
    };
} sl_cuda_weight;

/* Page-locked host memory. */
typedef struct {
    unsigned char *pass;
    int32_t *page_tables; /* what the device's tables hold */
    int32_t *sampled;     /* written by the device */
    uint32_t *masks;
    float *logits;
    int32_t *chosen;
} sl_host_buffers;

typedef struct {
    sl_backend base;
    sl_shape shape;
    sl_limits limits;
    sl_gdn_options gdn;
    bool deterministic;
    int device;
    sl_gpu_traits gpu;
    cudaStream_t stream;
    sl_blas *blas; /* NULL on Hopper */

    sl_arena arena; /* the buffers, then the weights */
    size_t arena_bytes;
    sl_cuda_buffers buffers;
    void *host_memory;
    sl_host_buffers host;
    sl_cuda_weight *weights;

    sl_graphs graphs;
    sl_graph *graph; /* of the latest generated pass, or NULL */
    bool recording;

    /* The pass under way. */
    const sl_pass *pass;
    sl_pass_arrays arrays;
    int page_count, head_count;
    int addends;          /* x still lacks row_scales times so many in `projected` */
    sluice_error failure; /* the first of the pass */
} sl_cuda;

static inline const sl_cuda_weight *sl_cuda_weight_of(const void *handle) {
    return handle;
}

static inline const sl_tiled_matrix *sl_cuda_tiled(const sl_matrix *matrix) {
    return &sl_cuda_weight_of(matrix)->matrix;
}

static inline const float *sl_cuda_values(const sl_vector *vector) {
    return sl_cuda_weight_of(vector)->vector.values;
}

/* DFlash's features are too wide for the mat-vec's shared memory. A drafter need not give the same
 * bits for every kind of row, so they always take a prompt's product. */
static inline bool sl_cuda_fuses_by_matvec(const sl_cuda *cuda) {
    return cuda->shape.drafter.kind != SL_DFLASH;
}

sluice_status sl_cuda_check(cudaError_t result, sluice_error *error);

/* Between the host and the device, and waits for the end. */
sluice_status sl_cuda_copy(const sl_cuda *cuda, void *to, const void *from, size_t bytes,
                           sluice_error *error);

/* Keeps the pass's first failure for `finish`. */
static inline void sl_cuda_note(sl_cuda *cuda, cudaError_t result) {
    if (cuda->failure.status == SLUICE_OK) (void)sl_cuda_check(result, &cuda->failure);
}

/* load.c */
sluice_status sl_cuda_load_matrix(sl_backend *backend, const sl_stack *stack,
                                  const sl_matrix **matrix, sluice_error *error);
sluice_status sl_cuda_load_vector(sl_backend *backend, const float *values, int count,
                                  const sl_vector **vector, sluice_error *error);

/* pass.c */
bool sl_cuda_begin(sl_backend *backend, const sl_pass *pass);
sluice_status sl_cuda_finish(sl_backend *backend, int32_t *tokens, sluice_error *error);

/* experts.c */
sluice_status sl_cuda_check_experts(const sl_backend *backend, const sl_expert_layer *layer,
                                    sluice_error *error);
void sl_cuda_stage_use_experts(sl_backend *backend, const sl_vector *norm,
                               const sl_expert_layer *layer);
sluice_status sl_cuda_read_routing(sl_backend *backend, int layer, const int32_t **experts,
                                   sluice_error *error);

/* attention.c */
void sl_cuda_stage_attend(sl_backend *backend, const sl_attention_layer *layer);
void sl_cuda_stage_append(sl_backend *backend, const sl_attention_layer *layer);

/* drafting.c */
void sl_cuda_stage_tap(sl_backend *backend, int index);
void sl_cuda_stage_pair(sl_backend *backend, const sl_vector *norm);
void sl_cuda_stage_carry(sl_backend *backend, const sl_vector *norm, const sl_vector *next_norm);
void sl_cuda_stage_fuse(sl_backend *backend, const sl_matrix *matrix);
sluice_status sl_cuda_settle(sl_backend *backend, int most, sluice_error *error);

/* parts.c */
sluice_status sl_cuda_restore(sl_backend *backend, int slot, int snapshot, sluice_error *error);
size_t sl_cuda_part_bytes(const sl_backend *backend, sl_part_kind kind);
sluice_status sl_cuda_export_part(sl_backend *backend, sl_part_kind kind, int index, void *to,
                                  sluice_error *error);
sluice_status sl_cuda_import_part(sl_backend *backend, sl_part_kind kind, int index,
                                  const void *from, sluice_error *error);

/* stages.c */
void sl_cuda_multiply_generated(sl_cuda *cuda, const sl_tiled_matrix *matrix, sl_matvec *call);
/* For the pass under way, without the members that belong to one layer. */
sl_mixer_call sl_cuda_mixer_call(const sl_cuda *cuda);
void sl_cuda_stage_embed(sl_backend *backend, const sl_matrix *table);
void sl_cuda_stage_project(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix);
void sl_cuda_stage_gdn_mix(sl_backend *backend, const sl_gdn_layer *layer);
void sl_cuda_stage_add_mixed(sl_backend *backend, const sl_matrix *matrix);
void sl_cuda_stage_feed_forward(sl_backend *backend, const sl_vector *norm,
                                const sl_matrix *gate_up, const sl_matrix *down);
void sl_cuda_stage_head(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix,
                        int first, int count);

#endif
