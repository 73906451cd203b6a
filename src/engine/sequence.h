/* The inside of sluice_sequence: a slot, its pages, and the tokens that it holds. */
#ifndef SL_ENGINE_SEQUENCE_H
#define SL_ENGINE_SEQUENCE_H

#include "engine/engine.h"
#include "engine/request.h"

struct sluice_sequence {
    sluice_engine *engine;
    int slot;
    sl_page_list pages; /* cover all of `tokens` */
    int32_t *tokens;    /* with room for a whole context */
    int count;
    int position; /* the tokens before it have been through the model */

    struct {
        bool active;
        sl_job job;
        int prompt_end; /* where the reply's own tokens begin */
        int drawn;
        sl_buffer text; /* of the latest piece */
    } reply;
};

/* Adds tokens, which must be the model's. SLUICE_ERR_CONTEXT changes nothing. */
sluice_status sl_sequence_append(sluice_sequence *sequence, const int32_t *tokens, size_t count,
                                 sluice_error *error);

/* Runs the model over waiting tokens: one if `span->kind` is generated, else one pass of prompt.
 * The caller sets the kind and any sink or sampling; the rest of `span` is filled in. Sampling
 * applies only when no token is left waiting. A failure empties the sequence. */
sluice_status sl_sequence_advance(sluice_sequence *sequence, sl_span *span, sluice_error *error);

/* Empties the sequence and returns its pages. */
void sl_sequence_clear(sluice_sequence *sequence);

#endif
