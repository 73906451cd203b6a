/* Everything that a model's files say, before any device is involved. */
#ifndef SL_ENGINE_CHECKPOINT_H
#define SL_ENGINE_CHECKPOINT_H

#include "engine/sampling.h"
#include "model/weights.h"
#include "text/chat.h"

typedef struct {
    sl_source *source;
    sl_source *draft_source; /* of the weights' DFlash drafter, or NULL */
    sl_weights weights;      /* shape.tokens is the tokenizer's count */
    sl_tokenizer *tokenizer;
    sl_chat chat;
    sl_sampling_defaults sampling;
} sl_checkpoint;

/* Reads headers and the vocabulary, but no matrix. After a failure `*checkpoint` is zeroed. */
sluice_status sl_checkpoint_open(const char *path, sl_checkpoint *checkpoint, sluice_error *error);

/* Zeroes `*checkpoint`. A zeroed one is fine. */
void sl_checkpoint_close(sl_checkpoint *checkpoint);

/* The failure of logits that are not finite, after the token at `position`. */
static inline sluice_status sl_not_finite(const sl_checkpoint *checkpoint, size_t position,
                                          sluice_error *error) {
    return sl_fail(error, SLUICE_ERR_NUMERIC,
                   "%s: the logits at position %zu are not finite; the weights may be damaged",
                   sl_source_path(checkpoint->source), position);
}

#endif
