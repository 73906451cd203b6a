/* The CPU back end's own struct, and the stages that work on it. */
#ifndef SL_BACKEND_CPU_STATE_H
#define SL_BACKEND_CPU_STATE_H

#include "backend/cpu/matrix.h"
#include "backend/cpu/routing.h"
#include "backend/cpu/sampler.h"
#include "backend/mixer.h"

/* A mapping that is handed out from front to back. Pages cost no memory until they are touched. */
typedef struct {
    char *base;
    size_t size, used;
} sl_mapping;

/* The cosines and sines of a position's rope angles. */
typedef struct {
    float cos[SL_MAX_HEAD_WIDTH / 2], sin[SL_MAX_HEAD_WIDTH / 2];
} sl_rotation;

/* A choice is one of a row's experts. Each has a place in the line (see routing.h). */
typedef struct {
    int32_t *chosen;      /* [layers][pass_rows][used] */
    float *scores;        /* [rows][router outputs] */
    sl_mixture *mixtures; /* [rows] */
    int *places;          /* [rows][used] */
    sl_row_group *groups;
    int group_count;
    sl_activations line; /* a row for each place */
    float *projected;    /* the latest product with `line` */
} sl_expert_scratch;

typedef struct {
    sl_backend base;
    sl_cpu_team team;
    sl_shape shape, drafter; /* the second is sl_drafter_shape */
    sl_limits limits;
    sl_gdn_options gdn;
    sl_mapping weights, state, kv, scratch;

    float *gdn_state, *gdn_history; /* a gdn_pool's arrays for each layer */
    uint32_t *seen;                 /* [slots][tokens] */
    float *rings;                   /* MTP's: [slots and snapshots][SL_CARRY_RING][hidden] */
    char *pages; /* each is sl_kv_head[layers][kv_heads] of the model, and then of the drafter */

    const sl_pass *pass;
    sluice_error failure; /* of a stage, for `finish` */
    /* The pass's runs, as libgdn takes them. */
    int32_t slots[SL_MAX_SLOTS], positions[SL_MAX_SLOTS], starts[SL_MAX_SLOTS + 1];
    int32_t *save_rows, *save_slots;            /* [snapshots] */
    const sl_run **runs;                        /* [rows] */
    sl_rotation *rotations, *drafter_rotations; /* [rows] */
    float *x;                                   /* [rows][hidden]: the residual stream */
    float *projected;                           /* the latest product with `input` */
    float *convolved;                           /* [rows][channels], for an unfused mixer */
    sl_activations input;                       /* of the next product; the mixers write here */
    sl_activations features;                    /* [rows][features][hidden] */
    unsigned char *gdn_log;                     /* of the latest pass of SL_VERIFY */
    sl_kept_rows kept;
    float *logits;                 /* [output_count][logit_count] */
    sl_candidate *candidates;      /* [samplers][tokens] */
    uint32_t *seen_copies;         /* the same, with drafts */
    int samplers;                  /* threads that may sample at once */
    int output_count, logit_count; /* of the latest head */
    int32_t sampled[SL_MAX_SLOTS];
    sl_expert_scratch experts;
} sl_cpu;

struct sl_matrix {
    sl_cpu_matrix tiled;
};

static inline sl_cpu *sl_cpu_of(sl_backend *backend) {
    return (sl_cpu *)backend;
}

/* A vector's handle is the address of its values. */
static inline const float *sl_values_of(const sl_vector *vector) {
    return (const float *)vector;
}

static inline size_t sl_whole_lines(size_t bytes) {
    return SL_ROUND_UP(bytes, SL_CACHE_LINE);
}

/* Rounding activations to 8 bits is enough to change which experts a row chooses. */
static inline int sl_activation_terms(const sl_shape *shape) {
    return shape->experts.count ? SL_MAX_TERMS : 1;
}

/* In these two, `shape` is the model's or the drafter's. */
static inline size_t sl_head_bytes(const sl_cpu *cpu, const sl_shape *shape) {
    return sl_kv_head_bytes(cpu->limits.kv, shape->attention.width);
}

static inline size_t sl_share_of_page(const sl_cpu *cpu, const sl_shape *shape) {
    return sl_head_bytes(cpu, shape) * shape->attention.kv_heads * shape->attention_layers;
}

static inline size_t sl_page_bytes(const sl_cpu *cpu) {
    return sl_share_of_page(cpu, &cpu->shape) + sl_share_of_page(cpu, &cpu->drafter);
}

static inline int sl_position_of(const sl_cpu *cpu, int row) {
    return cpu->runs[row]->position + row - cpu->runs[row]->first_row;
}

/* Threads for work that is divided by row. */
static inline int sl_row_threads(const sl_cpu *cpu, int rows) {
    return rows > 1 ? cpu->team.threads : 1;
}

/* layout.c: places every array but the weights, for the plan as for the real thing */
void sl_cpu_lay_out(sl_cpu *cpu);

/* stages.c */
bool sl_cpu_begin(sl_backend *backend, const sl_pass *pass);
void sl_cpu_embed(sl_backend *backend, const sl_matrix *table);
void sl_cpu_project(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix);
void sl_cpu_add_mixed(sl_backend *backend, const sl_matrix *matrix);
void sl_cpu_feed_forward(sl_backend *backend, const sl_vector *norm, const sl_matrix *gate_up,
                         const sl_matrix *down);
/* input[to] = rms(x[row]; norm), ready for the matrix */
void sl_cpu_normalize(const sl_cpu *cpu, const sl_vector *norm, const sl_matrix *matrix, int row,
                      int to);
/* out = matrix * rms(x; norm), for the rows of `outputs`, or else for the first `rows` */
void sl_cpu_multiply_normalized(const sl_cpu *cpu, const sl_vector *norm, const sl_matrix *matrix,
                                const sl_output *outputs, int rows, float *out);
/* x = matrix * the values of `rows`, or with `add`, x += that */
void sl_cpu_multiply_into_x(const sl_cpu *cpu, const sl_matrix *matrix, const sl_activations *rows,
                            bool add);
/* out[row] = silu(gate) * up, ready for `down`, where gate | up = projected[row] */
void sl_cpu_activate(const sl_cpu *cpu, const float *projected, const sl_matrix *down,
                     const sl_activations *out, int row);

/* gdn.c */
void sl_cpu_gdn_mix(sl_backend *backend, const sl_gdn_layer *layer);
sluice_status sl_cpu_settle(sl_backend *backend, int most, sluice_error *error);

/* experts.c */
void sl_cpu_use_experts(sl_backend *backend, const sl_vector *norm, const sl_expert_layer *layer);
sluice_status sl_cpu_read_routing(sl_backend *backend, int layer, const int32_t **experts,
                                  sluice_error *error);

/* attention.c */
void sl_cpu_set_rotations(sl_cpu *cpu);
void sl_cpu_attend(sl_backend *backend, const sl_attention_layer *layer);
void sl_cpu_append(sl_backend *backend, const sl_attention_layer *layer);

/* head.c */
void sl_cpu_head(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix, int first,
                 int count);
sluice_status sl_cpu_finish(sl_backend *backend, int32_t *tokens, sluice_error *error);
sluice_status sl_cpu_read_logits(sl_backend *backend, int index, const float **logits,
                                 sluice_error *error);

/* parts.c */
sluice_status sl_cpu_restore(sl_backend *backend, int slot, int snapshot, sluice_error *error);
size_t sl_cpu_part_bytes(const sl_backend *backend, sl_part_kind kind);
sluice_status sl_cpu_export_part(sl_backend *backend, sl_part_kind kind, int index, void *to,
                                 sluice_error *error);
sluice_status sl_cpu_import_part(sl_backend *backend, sl_part_kind kind, int index,
                                 const void *from, sluice_error *error);

/* drafter.c */
void sl_cpu_tap(sl_backend *backend, int index);
void sl_cpu_pair(sl_backend *backend, const sl_vector *norm);
void sl_cpu_carry(sl_backend *backend, const sl_vector *norm, const sl_vector *next_norm);
void sl_cpu_fuse(sl_backend *backend, const sl_matrix *matrix);

#endif
