/* From a model's files to the one description that the rest of Sluice works with. */
#ifndef SL_MODEL_DESCRIBE_H
#define SL_MODEL_DESCRIBE_H

#include "model/weights.h"
#include "weights/source.h"

/* Reads the configuration, checks every tensor of the trunk against it and gives each its role.
 * The matrices point into `source`, which must outlive them. `shape.tokens` is set to the whole
 * vocabulary; whoever has the tokenizer lowers it. After a failure `*weights` is zeroed. */
sluice_status sl_describe(const sl_source *source, sl_weights *weights, sluice_error *error);

/* These give weights that have no drafter one: the first MTP layer of their own files, which have
 * one, or a DFlash model from another `source`. A failure leaves the weights as they were. */
sluice_status sl_describe_mtp(const sl_source *source, sl_weights *weights, sluice_error *error);
sluice_status sl_describe_dflash(const sl_source *source, sl_weights *weights, sluice_error *error);

/* Takes the drafter away again, if there is one. */
void sl_drafter_release(sl_weights *weights);

/* Frees what these allocated and zeroes `*weights`. Zeroed weights are fine. */
void sl_weights_release(sl_weights *weights);

#endif
