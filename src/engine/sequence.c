#include "engine/sequence.h"

#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>

sluice_status sluice_sequence_open(sluice_engine *engine, sluice_sequence **sequence,
                                   sluice_error *error) {
    if (sequence) *sequence = NULL;
    if (!engine || !sequence)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "engine or sequence is NULL");
    if (engine->is_shared)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "a scheduler's engine opens no sequences");
    const sl_limits *limits = &engine->plan.limits;
    int slot = 0;
    while (slot < limits->slots && engine->slots[slot]) slot++;
    if (slot == limits->slots)
        return sl_fail(error, SLUICE_ERR_MEMORY, "all of the engine's %d sequences are open",
                       limits->slots);

    sluice_sequence *opened = malloc(sizeof *opened);
    if (!opened) return sl_out_of_memory(error);
    *opened = (sluice_sequence){
        .engine = engine,
        .slot = slot,
        .pages.ids = calloc((size_t)limits->pages, sizeof *opened->pages.ids),
        .tokens = calloc((size_t)limits->context, sizeof *opened->tokens),
    };
    if (!opened->pages.ids || !opened->tokens) {
        sluice_sequence_close(opened);
        return sl_out_of_memory(error);
    }
    *sequence = engine->slots[slot] = opened;
    return SLUICE_OK;
}

void sl_sequence_clear(sluice_sequence *sequence) {
    sl_pages_release(&sequence->engine->pages, &sequence->pages);
    sequence->count = sequence->position = 0;
    sequence->reply.active = false;
    sequence->ahead.left = 0;
    sl_speculation_free(&sequence->speculation);
    if (sequence->engine->turn == sequence) sequence->engine->turn = NULL;
}

void sl_sequence_take_turn(sluice_sequence *sequence) {
    sluice_engine *engine = sequence->engine;
    sluice_sequence *other = engine->turn;
    engine->turn = sequence;
    if (!other || other == sequence) return;
    other->ahead.left = 0;
    other->reply.interrupted_at = other->reply.drawn;
    sl_pages_trim(&engine->pages, &other->pages, other->count);
}

void sluice_sequence_close(sluice_sequence *sequence) {
    if (!sequence) return;
    sl_sequence_clear(sequence);
    sequence->engine->slots[sequence->slot] = NULL;
    sl_job_free(&sequence->reply.job);
    sl_buffer_free(&sequence->reply.text);
    free(sequence->tokens);
    free(sequence->pages.ids);
    free(sequence);
}

sluice_status sl_sequence_append(sluice_sequence *sequence, const int32_t *tokens, size_t count,
                                 sluice_error *error) {
    sluice_engine *engine = sequence->engine;
    size_t total = (size_t)sequence->count + count;
    if (total > (size_t)engine->plan.limits.context)
        return sl_fail(error, SLUICE_ERR_CONTEXT, "%zu tokens do not fit the context of %d", total,
                       engine->plan.limits.context);
    sl_sequence_take_turn(sequence);
    if (!sl_pages_cover(&engine->pages, &sequence->pages, (int)total))
        return sl_fail(error, SLUICE_ERR_CONTEXT,
                       "%zu tokens do not fit what other sequences leave of the context of %d",
                       total, engine->plan.limits.context);
    memcpy(sequence->tokens + sequence->count, tokens, count * sizeof *tokens);
    sequence->count = (int)total;
    return SLUICE_OK;
}

/* Pieces of a prompt end on page boundaries, where a cut changes no result. */
static int end_of_step(const sluice_sequence *sequence, sl_row_kind kind) {
    if (kind == SL_GENERATED) return sequence->position + 1;
    int end = sequence->position + sequence->engine->plan.limits.pass_rows;
    return sequence->count <= end ? sequence->count : end / SL_PAGE_TOKENS * SL_PAGE_TOKENS;
}

sluice_status sl_sequence_advance(sluice_sequence *sequence, sl_span *span, sluice_error *error) {
    int end = end_of_step(sequence, span->kind);
    sl_sequence_take_turn(sequence);
    span->slot = sequence->slot;
    span->position = sequence->position;
    span->tokens = sequence->tokens + sequence->position;
    span->count = end - sequence->position;
    span->pages = sequence->pages.ids;
    if (end < sequence->count) span->sampling = NULL;

    sluice_status status = sl_model_step(sequence->engine->model, span, 1, error);
    if (status == SLUICE_OK)
        sequence->position = end;
    else
        sl_sequence_clear(sequence);
    return status;
}
