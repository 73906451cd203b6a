#include "engine/speculation/drafter.h"

#include "base/sizes.h"

static void offer_lookup(const sl_drafter *drafter, sl_draft *draft) {
    (void)drafter;
    const sl_draft_subject *subject = draft->subject;
    int evidence = sl_lookup_match(subject->lookup, subject->tokens, subject->count);
    draft->count = evidence ? subject->room : 0;
    draft->strength = SL_MAX(evidence - SL_SHORTEST_MATCH, 0);
}

static sluice_status draft_by_lookup(const sl_drafter *drafter, sl_draft *drafts, int count,
                                     sluice_error *error) {
    (void)drafter, (void)error;
    for (sl_draft *draft = drafts; draft < drafts + count; draft++)
        sl_lookup_propose(draft->subject->lookup, draft->subject->tokens, draft->count,
                          draft->tokens);
    return SLUICE_OK;
}

sl_drafter sl_lookup_drafter(void) {
    return (sl_drafter){.source = SL_BY_LOOKUP, .offer = offer_lookup, .draft = draft_by_lookup};
}

static void offer_network(const sl_drafter *drafter, sl_draft *draft) {
    int most = sl_model_most_drafts(drafter->model);
    draft->count = SL_MIN(draft->subject->room, most);
    draft->strength = 0;
}

static sluice_status draft_by_network(const sl_drafter *drafter, sl_draft *drafts, int count,
                                      sluice_error *error) {
    sl_draft_request requests[SL_MAX_SLOTS];
    int asked = 0, tokens = 0;
    for (sl_draft *draft = drafts; draft < drafts + count; draft++) {
        const sl_draft_subject *subject = draft->subject;
        if (!draft->count) continue;
        requests[asked++] = (sl_draft_request){.slot = subject->slot,
                                               .position = subject->count - 1,
                                               .token = subject->tokens[subject->count - 1],
                                               .pages = subject->pages,
                                               .sampling = subject->sampling,
                                               .count = draft->count,
                                               .drafts = draft->tokens};
        int needed = sl_vocabulary_needed(drafter->vocabulary, subject->usage, subject->tokens,
                                          subject->count);
        tokens = SL_MAX(tokens, needed);
    }
    if (!asked) return SLUICE_OK;
    SL_TRY(sl_model_draft(drafter->model, requests, asked, tokens, error));
    for (int i = 0, answered = 0; answered < asked; i++)
        if (drafts[i].count) drafts[i].count = requests[answered++].count;
    return SLUICE_OK;
}

sl_drafter sl_network_drafter(sl_draft_source source, sl_model *model, sl_vocabulary vocabulary) {
    return (sl_drafter){source, offer_network, draft_by_network, model, vocabulary};
}
