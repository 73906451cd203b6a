/* The inside of sluice_sequence: a slot, its pages, and the tokens that it holds. */
#ifndef SL_ENGINE_SEQUENCE_H
#define SL_ENGINE_SEQUENCE_H

#include "engine/engine.h"
#include "engine/request.h"
#include "engine/speculation/speculator.h"

struct sluice_sequence {
    sluice_engine *engine;
    int slot;
    sl_page_list pages; /* cover all of `tokens`, and during its turn perhaps drafts */
    int32_t *tokens;    /* with room for a whole context */
    int count;
    int position; /* the tokens before it have been through the model */

    struct {
        bool active;
        sl_job job;
        int prompt_end; /* where the reply's own tokens begin */
        int drawn;
        int interrupted_at; /* `drawn` when another sequence last took a turn, or negative */
        sl_buffer text;     /* of the latest piece */
    } reply;

    sl_speculation speculation;
    struct {
        sl_span span; /* of the latest round */
        int left;     /* of its draws, that the caller has yet to get */
    } ahead;
};

/* Adds tokens, which must be the model's. SLUICE_ERR_CONTEXT changes nothing. */
sluice_status sl_sequence_append(sluice_sequence *sequence, const int32_t *tokens, size_t count,
                                 sluice_error *error);

/* Runs the model over waiting tokens: one if `span->kind` is generated, else one pass of prompt.
 * The caller sets the kind and any sink or sampling; the rest of `span` is filled in. Sampling
 * applies only when no token is left waiting. A failure empties the sequence. */
sluice_status sl_sequence_advance(sluice_sequence *sequence, sl_span *span, sluice_error *error);

/* The reply's next token, once its prompt has been read, on an engine that speculates. */
sluice_status sl_sequence_draw(sluice_sequence *sequence, int32_t *token, sluice_error *error);

/* Comes before any use of the model or the pool. Another sequence that has drawn ahead drops those
 * tokens, to draw them again later, and returns the pages that it took for them. */
void sl_sequence_take_turn(sluice_sequence *sequence);

/* Empties the sequence and returns its pages. */
void sl_sequence_clear(sluice_sequence *sequence);

#endif
