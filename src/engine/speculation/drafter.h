/* A drafter guesses how sequences go on. */
#ifndef SL_ENGINE_SPECULATION_DRAFTER_H
#define SL_ENGINE_SPECULATION_DRAFTER_H

#include "engine/drafting.h"
#include "engine/speculation/lookup.h"
#include "engine/speculation/odds.h"
#include "engine/speculation/vocabulary.h"
#include "model/model.h"

/* A sequence whose newest token no step has read yet. */
typedef struct {
    const int32_t *tokens;
    int count;
    int room; /* for drafts: in its pages, its context and its reply */
    int slot;
    const int32_t *pages;
    const sl_sampling *sampling;

    /* These stay with the sequence for as long as it only grows. */
    sl_lookup *lookup;
    sl_token_usage *usage;
} sl_draft_subject;

typedef struct {
    const sl_draft_subject *subject;
    int strength; /* as in odds.h */
    int count;
    int32_t tokens[SL_MAX_DRAFTS];
} sl_draft;

typedef struct sl_drafter sl_drafter;

struct sl_drafter {
    sl_draft_source source;
    /* Takes next to no time. Sets the draft's `strength`, and its `count` to the most it can be. */
    void (*offer)(const sl_drafter *drafter, sl_draft *draft);
    /* Fills the tokens of drafts that were offered. It may lower their counts, which can be 0. */
    sluice_status (*draft)(const sl_drafter *drafter, sl_draft *drafts, int count,
                           sluice_error *error);

    sl_model *model; /* of a network */
    sl_vocabulary vocabulary;
};

sl_drafter sl_lookup_drafter(void);

/* The MTP layer or the DFlash model that was loaded with `model`. */
sl_drafter sl_network_drafter(sl_draft_source source, sl_model *model, sl_vocabulary vocabulary);

#endif
