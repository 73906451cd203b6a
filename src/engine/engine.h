/* The inside of sluice_engine, for the library and the program. */
#ifndef SL_ENGINE_ENGINE_H
#define SL_ENGINE_ENGINE_H

#include "engine/checkpoint.h"
#include "engine/drafting.h"
#include "engine/pages.h"
#include "engine/plan.h"
#include "model/model.h"

typedef struct sl_speculator sl_speculator;
typedef struct sl_store sl_store;

struct sluice_engine {
    sl_checkpoint checkpoint;
    sl_target target;
    sl_plan plan;
    sl_drafting drafting; /* chosen with the plan */
    sl_model *model;
    sl_speculator *speculator; /* NULL when speculation is off */
    sl_store *store;           /* NULL without a cache folder */
    bool is_shared;            /* a scheduler has its slots and pages, so it opens no sequences */
    sl_page_pool pages;
    sluice_sequence *slots[SL_MAX_SLOTS];     /* NULL where free */
    sluice_sequence *turn;                    /* the one that used the model last, or NULL */
    sl_draft_counts drafts[SL_DRAFT_SOURCES]; /* since loading */
};

/* sluice_open in two halves. Between them only `checkpoint` is ready, which lets a caller check
 * its work and size the context before the long wait. Either way, end with sluice_close. */
sluice_status sl_engine_create(const char *path, sluice_engine **engine, sluice_error *error);
sluice_status sl_engine_load(sluice_engine *engine, const sluice_options *options, sl_demand demand,
                             sluice_error *error);

/* The second half for a scheduler's engine, whose plan is sl_plan_shared. */
sluice_status sl_engine_load_shared(sluice_engine *engine, const sluice_options *options,
                                    sluice_error *error);

/* A part of sl_engine_load: fills `plan` and `drafting` for the `target` that is set, and takes no
 * memory. The checkpoint's weights get their drafter here. */
sluice_status sl_engine_plan(sluice_engine *engine, const sluice_options *options, sl_demand demand,
                             sluice_error *error);

#endif
