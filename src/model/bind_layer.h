/* One layer of a model or of a drafter. */
#ifndef SL_MODEL_BIND_LAYER_H
#define SL_MODEL_BIND_LAYER_H

#include "model/binder.h"

/* Fills a zeroed layer from the binder's place. Release it even after a failure. */
sluice_status sl_bind_layer(sl_binder *binder, sl_layer_weights *layer);
/* Frees the array too. */
void sl_release_layers(sl_layer_weights *layers, int count);

#endif
