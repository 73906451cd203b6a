/* The roles that a model's tensors have: what each format calls them, and their shapes. */
#ifndef SL_MODEL_ROLES_H
#define SL_MODEL_ROLES_H

#include "model/config.h"

typedef enum {
    SL_ROLE_EMBEDDING,
    SL_ROLE_HEAD,
    SL_ROLE_FINAL_NORM,
    SL_ROLE_MIXER_NORM,
    SL_ROLE_FFN_NORM,
    SL_ROLE_FFN_GATE,
    SL_ROLE_FFN_UP,
    SL_ROLE_FFN_DOWN,
    SL_ROLE_ROUTER,
    SL_ROLE_SHARED_ROUTER,
    SL_ROLE_SHARED_GATE,
    SL_ROLE_SHARED_UP,
    SL_ROLE_SHARED_DOWN,
    SL_ROLE_ALL_GATES_AND_UPS, /* these four hold every expert; a folder has the first and last */
    SL_ROLE_ALL_GATES,
    SL_ROLE_ALL_UPS,
    SL_ROLE_ALL_DOWNS,
    SL_ROLE_EXPERT_GATE, /* these three hold one expert, and only a folder has them */
    SL_ROLE_EXPERT_UP,
    SL_ROLE_EXPERT_DOWN,
    SL_ROLE_Q,
    SL_ROLE_K,
    SL_ROLE_V,
    SL_ROLE_Q_NORM,
    SL_ROLE_K_NORM,
    SL_ROLE_ATTENTION_OUT,
    SL_ROLE_QKV,
    SL_ROLE_Z,
    SL_ROLE_A,
    SL_ROLE_B,
    SL_ROLE_CONV,
    SL_ROLE_DECAY_RATE,
    SL_ROLE_DT_BIAS,
    SL_ROLE_GDN_NORM,
    SL_ROLE_GDN_OUT,
    SL_ROLE_MTP_FUSE,
    SL_ROLE_MTP_TOKEN_NORM,
    SL_ROLE_MTP_HIDDEN_NORM,
    SL_ROLE_MTP_FINAL_NORM,
    SL_ROLE_MTP_EMBEDDING,
    SL_ROLE_MTP_HEAD,
    SL_ROLE_DFLASH_FUSE,
    SL_ROLE_DFLASH_CONTEXT_NORM,
    SL_ROLE_COUNT
} sl_tensor_role;

enum { SL_NO_LAYER = -1 };
enum { SL_COLUMNS, SL_ROWS, SL_MATRICES, SL_ROLE_RANK };

/* Whose tensor is meant. `expert` counts only in the roles of one expert. All of MTP's tensors are
 * in the layer after the model's last. */
typedef struct {
    sl_drafter_kind drafter;
    int layer, expert;
} sl_place;

/* The size of each dimension, and a bit for every setting that it comes from. */
typedef struct {
    int sizes[SL_ROLE_RANK];
    unsigned settings[SL_ROLE_RANK];
} sl_role_shape;

/* How a hybrid's checkpoint stores a vector. All other files have the plain values. */
typedef enum { SL_PLAIN, SL_ZERO_CENTRED, SL_NEGATED_LOG } sl_convention;

sl_role_shape sl_shape_of_role(sl_tensor_role role, const sl_shape *shape);
sl_convention sl_convention_of_role(sl_tensor_role role);

/* NULL without such a tensor; `name` is then what it is usually called. */
const sl_stored_tensor *sl_find_role(const sl_source *source, sl_tensor_role role, sl_place place,
                                     char name[SL_MAX_TENSOR_NAME]);

#endif
