/* Which drafters an engine uses, and how their drafts have fared. */
#ifndef SL_ENGINE_DRAFTING_H
#define SL_ENGINE_DRAFTING_H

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
} sl_drafting;

/* "mtp and lookup, as many tokens as pay", "dflash, 7 tokens" or "off" */
sl_phrase sl_drafting_phrase(const sl_drafting *drafting);

/* A round verifies one sequence's draft. */
typedef struct {
    uint64_t rounds;
    uint64_t drafted, accepted; /* tokens; an accepted one became part of a reply */
    uint64_t first_accepted;    /* rounds whose first token was accepted */
} sl_draft_counts;

#endif
