/* A GDN layer's mixer, as every back end asks libgdn for it. */
#ifndef SL_BACKEND_MIXER_H
#define SL_BACKEND_MIXER_H

#include "backend/drafts.h"

/* A layer's pool of states has the slots, and then the snapshots. */
static inline int sl_pool_slots(const sl_limits *limits) {
    return limits->slots + limits->snapshots;
}

/* One of the arrays that hold what a snapshot saves: [layers][pool slots][slot_values]. */
typedef struct {
    float *values;
    int layers;
    size_t slot_values;
} sl_pool_array;

enum { SL_POOL_ARRAYS = 3 };

void sl_list_pool(const sl_shape *shape, float *states, float *histories, float *rings,
                  sl_pool_array arrays[SL_POOL_ARRAYS]);

static inline float *sl_pool_place(const sl_pool_array *array, const sl_limits *limits, int layer,
                                   int pool_slot) {
    return array->values + ((size_t)layer * sl_pool_slots(limits) + pool_slot) * array->slot_values;
}

/* Floats in one layer's states and histories, and in the rows between separate steps. */
size_t sl_layer_state_values(const sl_shape *shape, const sl_limits *limits);
size_t sl_layer_history_values(const sl_shape *shape, const sl_limits *limits);
size_t sl_convolved_values(const sl_shape *shape, const sl_limits *limits, sl_gdn_options options);

/* Of the log that a pass of SL_VERIFY leaves, in all layers. */
size_t sl_log_bytes(const sl_shape *shape, const sl_limits *limits);

/* Refuses a kernel that the device does not have for this shape. */
sluice_status sl_mixer_check(const sl_shape *shape, gdn_device device, sl_gdn_options options,
                             sluice_error *error);

/* Enough for any pass, with any kernel. The shape has passed sl_mixer_check. */
size_t sl_mixer_workspace_bytes(const sl_shape *shape, const sl_limits *limits, gdn_device device);

typedef struct {
    char text[64];
} sl_mixer_phrase;

/* "recurrent GDN, ", or nothing for a model without GDN layers. */
sl_mixer_phrase sl_mixer_describe(const sl_shape *shape, gdn_device device, sl_gdn_options options,
                                  sl_row_kind kind);

/* The arrays are in the memory of the context's device. */
typedef struct {
    const sl_shape *shape;
    const sl_limits *limits;
    sl_gdn_options options;
    gdn_context context; /* its device, and its threads or stream and workspace */

    int layer;
    const float *conv, *decay_rate, *dt_bias, *norm;
    float *states, *histories; /* of all layers */
    unsigned char *log;        /* the same */

    const sl_pass *pass;
    const int32_t *starts, *slots, *positions; /* of the runs */
    const int32_t *save_rows, *save_slots;     /* of the saves, with their slots in the pool */
    float *projected;
    int projected_stride;
    float *convolved, *mixed;
} sl_mixer_call;

/* Sets `failure` if the call fails and nothing has before. */
void sl_mix(const sl_mixer_call *call, sluice_error *failure);

/* Moves every layer's states past the kept rows of the call's pass. It needs none of the members
 * that belong to one layer, nor any rows. */
sluice_status sl_keep(const sl_mixer_call *call, const sl_kept_rows *kept, sluice_error *error);

#endif
