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
} sl_arena;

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
    sl_shape shape;
    sl_limits limits;
    sl_gdn_options gdn;
    sl_arena weights, state, kv, scratch;

    float *gdn_state, *gdn_history; /* a gdn_pool's arrays for each layer */
    uint32_t *seen;                 /* [slots][tokens] */
    char *pages;                    /* sl_kv_head[pages][attention_layers][kv_heads] */

    const sl_pass *pass;
    sluice_error failure; /* of a stage, for `finish` */
    /* The pass's runs, as libgdn takes them. */
    int32_t slots[SL_MAX_SLOTS], positions[SL_MAX_SLOTS], starts[SL_MAX_SLOTS + 1];
    int32_t *save_rows, *save_slots; /* [snapshots] */
    const sl_run **runs;             /* [rows] */
    sl_rotation *rotations;          /* [rows] */
    float *x;                        /* [rows][hidden]: the residual stream */
    float *projected;                /* the latest product with `input` */
    float *convolved;                /* [rows][channels], for an unfused mixer */
    sl_activations input;            /* of the next product; the mixers write here */
    float *logits;                   /* [outputs][vocabulary] */
    sl_candidate *candidates;        /* [samplers][tokens] */
    int samplers;                    /* threads that may sample at once */
    int output_count;                /* of the latest head */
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

static inline size_t sl_head_bytes(const sl_cpu *cpu) {
    return sl_kv_head_bytes(cpu->limits.kv, cpu->shape.attention.width);
}

static inline size_t sl_page_bytes(const sl_cpu *cpu) {
    return sl_head_bytes(cpu) * cpu->shape.attention.kv_heads * cpu->shape.attention_layers;
}

/* stages.c */
bool sl_cpu_begin(sl_backend *backend, const sl_pass *pass);
void sl_cpu_embed(sl_backend *backend, const sl_matrix *table);
void sl_cpu_project(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix);
void sl_cpu_gdn_mix(sl_backend *backend, const sl_gdn_layer *layer);
void sl_cpu_add_mixed(sl_backend *backend, const sl_matrix *matrix);
void sl_cpu_feed_forward(sl_backend *backend, const sl_vector *norm, const sl_matrix *gate_up,
                         const sl_matrix *down);
void sl_cpu_head(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix, int first,
                 int count);
sluice_status sl_cpu_finish(sl_backend *backend, int32_t *tokens, sluice_error *error);
/* input[to] = rms(x[row]; norm), ready for the matrix */
void sl_cpu_normalize(const sl_cpu *cpu, const sl_vector *norm, const sl_matrix *matrix, int row,
                      int to);
/* out[row] = silu(gate) * up, ready for `down`, where gate | up = projected[row] */
void sl_cpu_activate(const sl_cpu *cpu, const float *projected, const sl_matrix *down,
                     const sl_activations *out, int row);

/* experts.c */
void sl_cpu_use_experts(sl_backend *backend, const sl_vector *norm, const sl_expert_layer *layer);
sluice_status sl_cpu_read_routing(sl_backend *backend, int layer, const int32_t **experts,
                                  sluice_error *error);

/* attention.c */
void sl_cpu_set_rotations(sl_cpu *cpu);
void sl_cpu_attend(sl_backend *backend, const sl_attention_layer *layer);

#endif
