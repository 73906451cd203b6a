/* The inside of an sl_model: what model.c loads, and the passes that run it. */
#ifndef SL_MODEL_LOADED_H
#define SL_MODEL_LOADED_H

#include "model/model.h"

typedef struct {
    bool is_gdn;
    const sl_vector *mixer_norm, *ffn_norm;
    const sl_matrix *input, *output;
    const sl_matrix *key_value;      /* in a drafter: the end of `input` */
    const sl_matrix *gate_up, *down; /* without experts */
    sl_gdn_layer gdn;
    sl_attention_layer attention;
    sl_expert_layer experts;
} sl_layer;

/* As in sl_drafter_weights, but the embedding and the head may be the model's. */
typedef struct {
    sl_layer *layers; /* they follow the model's, in one array */
    const sl_matrix *fuse, *embedding, *head;
    const sl_vector *final_norm, *token_norm, *hidden_norm;
    int taps[SL_MAX_FEATURES];
    int32_t mask_token;
    int most_drafts;
} sl_loaded_drafter;

struct sl_model {
    sl_backend *backend;
    sl_shape shape;
    sl_limits limits;

    int layer_count;
    sl_layer *layers;
    const sl_matrix *embedding, *head;
    const sl_vector *final_norm;
    sl_loaded_drafter drafter;

    /* The pass being gathered, and the arrays behind it. */
    sl_pass pass;
    sl_run *runs;        /* [slots] */
    int32_t *tokens;     /* [pass_rows] */
    sl_output *outputs;  /* [pass_rows] */
    sl_save *saves;      /* [snapshots] */
    bool *saved;         /* [snapshots]: by a span of the current step */
    sl_span **slot_span; /* [slots]: the span of the current step in each slot */

    bool unsettled; /* the pass has verified drafts, and the back end has yet to settle them */
    int most_kept;  /* rows of each of its runs */

    uint32_t *seen; /* [shape.tokens] */
};

/* pass.c: gathering a pass */

/* Whatever changes the model calls this first. */
sluice_status sl_settle(sl_model *model, sluice_error *error);
/* Settles the last pass, and starts an empty one. */
sluice_status sl_open_pass(sl_model *model, sl_row_kind kind, sl_pass_job job, sluice_error *error);
/* Whether a generated pass can take so many more rows. */
bool sl_pass_has_room(const sl_model *model, int rows);
/* Gives the run its `first_row`, and returns that. */
int sl_add_run(sl_model *model, sl_run run, const int32_t *tokens);
void sl_add_output(sl_model *model, sl_output output);
/* Refuses rows that lie outside the context or the pool of pages. */
sluice_status sl_check_room(const sl_model *model, int position, int rows, const int32_t *pages,
                            sluice_error *error);
sluice_status sl_check_ids(const sl_model *model, const int32_t *tokens, int count,
                           sluice_error *error);

/* forward.c: the stages of a pass that has begun */

void sl_forward_layers(const sl_model *model);
/* The head, if `count` is not 0. After the last outputs it also fills the drafter's cache. */
void sl_forward_outputs(const sl_model *model, int first, int count);
/* All of a pass of SL_DRAFT. */
void sl_forward_drafter(const sl_model *model);

#endif
