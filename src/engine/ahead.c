/* A sequence gives one token at a time, though a round of speculation may draw several. The model
 * keeps only those that have been given, so the rest can be dropped at any moment. */
#include "base/sizes.h"
#include "engine/sequence.h"

/* A caller that takes turns with several sequences would drop most of a long run. So after an
 * interruption, automatic drafts are held to one for this many tokens that were pulled since. */
enum { PULLS_FOR_A_DRAFT = 4 };

static int room_for_drafts(sluice_sequence *sequence) {
    sluice_engine *engine = sequence->engine;
    int drawn = sequence->reply.drawn;
    int room = sl_draft_room(&engine->plan.limits, &sequence->reply.job, drawn, sequence->count);
    if (sequence->reply.interrupted_at >= 0 && !engine->drafting.length)
        room = SL_MIN(room, (drawn - sequence->reply.interrupted_at) / PULLS_FOR_A_DRAFT);
    if (sl_pages_cover(&engine->pages, &sequence->pages, sequence->count + room)) return room;
    return sequence->pages.count * SL_PAGE_TOKENS - sequence->count;
}

static sluice_status run_round(sluice_sequence *sequence, sluice_error *error) {
    sluice_engine *engine = sequence->engine;
    sl_speculation *speculation = &sequence->speculation;
    sl_sequence_take_turn(sequence);
    speculation->subject = (sl_draft_subject){.tokens = sequence->tokens,
                                              .count = sequence->count,
                                              .room = room_for_drafts(sequence),
                                              .slot = sequence->slot,
                                              .pages = sequence->pages.ids,
                                              .sampling = &sequence->reply.job.sampling};
    SL_TRY(sl_speculate(engine->speculator, &speculation, 1, error));
    sl_span *span = &sequence->ahead.span;
    *span = (sl_span){.slot = sequence->slot,
                      .position = sequence->position,
                      .tokens = speculation->span,
                      .count = 1 + speculation->drafts,
                      .kind = SL_GENERATED,
                      .pages = sequence->pages.ids,
                      .sampling = &sequence->reply.job.sampling};
    SL_TRY(sl_model_step(engine->model, span, 1, error));
    sl_speculator_learn(engine->speculator, &speculation, span);
    sequence->ahead.left = 1 + span->accepted;
    return SLUICE_OK;
}

sluice_status sl_sequence_draw(sluice_sequence *sequence, int32_t *token, sluice_error *error) {
    if (!sequence->ahead.left) SL_TRY(run_round(sequence, error));
    const sl_span *span = &sequence->ahead.span;
    int draw = 1 + span->accepted - sequence->ahead.left--;
    if (draw < span->accepted)
        sl_count_accepted(sequence->engine->speculator, &sequence->speculation, draw);
    sl_model_keep(sequence->engine->model, draw + 1);
    sequence->position++;
    *token = sl_draw_after(span, draw);
    return SLUICE_OK;
}
