/* A layer's router and routed experts, from any of the layouts that files give them. */
#ifndef SL_MODEL_BIND_EXPERTS_H
#define SL_MODEL_BIND_EXPERTS_H

#include "model/binder.h"
#include "model/weights.h"

sluice_status sl_bind_experts(sl_binder *binder, sl_layer_weights *layer);

/* Frees what sl_bind_experts allocated, even if it failed or never ran. */
void sl_release_experts(sl_layer_weights *layer);

#endif
