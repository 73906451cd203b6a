/* Which drafters an engine uses, and how their drafts have fared. */
#ifndef SL_ENGINE_DRAFTING_H
#define SL_ENGINE_DRAFTING_H

#include "engine/checkpoint.h"
#include "engine/plan.h"

typedef enum { SL_BY_MTP, SL_BY_DFLASH, SL_BY_LOOKUP, SL_DRAFT_SOURCES } sl_draft_source;

/* As in the options' `drafter`. */
static inline const char *sl_draft_source_name(sl_draft_source source) {
    static const char *const names[SL_DRAFT_SOURCES] = {"mtp", "dflash", "lookup"};
    return names[source];
}

typedef struct {
    bool uses[SL_DRAFT_SOURCES]; /* none when speculation is off, and never both networks */
    int length;                  /* of every draft that can have it; 0 follows what pays */
    bool named;                  /* the drafter was asked for, so it cannot be left out */
} sl_drafting;

/* Follows the options' `draft_tokens`, `drafter` and `draft_model`: gives the checkpoint's weights
 * their drafter, and the target its `drafts`. Unless its status is SLUICE_OK, `notice` then says
 * why the MTP layer was left out, or all speculation if `drafts` is 0. */
sluice_status sl_drafting_choose(const sluice_options *options, sl_checkpoint *checkpoint,
                                 sl_target *target, sl_drafting *drafting, sluice_error *notice,
                                 sluice_error *error);

/* Both leave out what was not asked for, and return false if there is nothing of the kind. */
bool sl_drafting_drop_mtp(sl_drafting *drafting, sl_weights *weights);
bool sl_drafting_turn_off(sl_drafting *drafting, sl_target *target);

/* "mtp and lookup, as many tokens as pay", "dflash, 7 tokens" or "off" */
sl_phrase sl_drafting_phrase(const sl_drafting *drafting);

/* A round verifies one sequence's draft. */
typedef struct {
    uint64_t rounds;
    uint64_t drafted, accepted; /* tokens; an accepted one became part of a reply */
    uint64_t first_accepted;    /* rounds whose first token was accepted */
} sl_draft_counts;

#endif
