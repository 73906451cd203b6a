#include "engine/engine.h"

#include "engine/request.h"
#include "engine/sized.h"
#include "engine/speculation/speculator.h"
#include "engine/store/store.h"

#include <stdio.h>
#include <stdlib.h>

static const char MTP_LAYER[] = "the MTP layer", SPECULATION[] = "speculation";

const char *sluice_version(void) {
    return SLUICE_VERSION_TEXT;
}

sluice_status sl_engine_create(const char *path, sluice_engine **engine, sluice_error *error) {
    *engine = calloc(1, sizeof **engine);
    if (!*engine) return sl_out_of_memory(error);
    return sl_checkpoint_open(path, &(*engine)->checkpoint, error);
}

static void log_line(const sluice_options *options, const char *line) {
    if (options->log && line) options->log(options->user, line);
}

static void log_omission(const sluice_options *options, const char *what, const char *why) {
    sluice_error line;
    sl_error_set(&line, SLUICE_OK, "not using %s: %s", what, why);
    log_line(options, line.message);
}

static sluice_status make_plan(sluice_engine *engine, const sluice_options *options,
                               sl_demand demand, sluice_error *error) {
    const sl_weights *weights = &engine->checkpoint.weights;
    return engine->is_shared
               ? sl_plan_shared(weights, &engine->target, options, &engine->plan, error)
               : sl_plan_make(weights, &engine->target, options, demand, &engine->plan, error);
}

/* Speculation that nobody asked for never keeps a model from loading, nor takes more than half of
 * the context that it would have without. */
static sluice_status make_plan_that_fits(sluice_engine *engine, const sluice_options *options,
                                         sl_demand demand, int plain_context, sluice_error *error) {
    const char *omitted = NULL;
    sluice_status status = make_plan(engine, options, demand, error);
    while (status == SLUICE_ERR_MEMORY ||
           (status == SLUICE_OK && 2 * engine->plan.limits.context < plain_context)) {
        if (sl_drafting_drop_mtp(&engine->drafting, &engine->checkpoint.weights))
            omitted = MTP_LAYER;
        else if (sl_drafting_turn_off(&engine->drafting, &engine->target))
            omitted = SPECULATION;
        else
            break;
        status = make_plan(engine, options, demand, error);
    }
    if (omitted && status == SLUICE_OK)
        log_omission(options, omitted, "there is too little memory for it");
    return status;
}

sluice_status sl_engine_plan(sluice_engine *engine, const sluice_options *options, sl_demand demand,
                             sluice_error *error) {
    sl_target *target = &engine->target;
    if (target->avoided.status != SLUICE_OK) log_line(options, target->avoided.message);
    bool plain_fits = make_plan(engine, options, demand, NULL) == SLUICE_OK;
    int plain_context = plain_fits ? engine->plan.limits.context : 0;
    sluice_error notice;
    SL_TRY(sl_drafting_choose(options, &engine->checkpoint, target, &engine->drafting, &notice,
                              error));
    if (notice.status != SLUICE_OK)
        log_omission(options, target->drafts ? MTP_LAYER : SPECULATION, notice.message);
    SL_TRY(make_plan_that_fits(engine, options, demand, plain_context, error));
    log_line(options, engine->checkpoint.chat.warning);
    log_line(options, engine->checkpoint.sampling.warning);
    return SLUICE_OK;
}

static sluice_status load_model(sluice_engine *engine, const sluice_options *options,
                                sluice_error *error) {
    return sl_model_load(&engine->checkpoint.weights, engine->target.ops, &engine->target.device,
                         &engine->plan.limits, options->progress, options->user, &engine->model,
                         error);
}

/* A device can refuse a matrix only once it sees it, and that may be one of the MTP layer's. */
static sluice_status load_what_can_run(sluice_engine *engine, const sluice_options *options,
                                       sluice_error *error) {
    sl_weights *weights = &engine->checkpoint.weights;
    sluice_error failure;
    if (load_model(engine, options, &failure) == SLUICE_OK) return SLUICE_OK;
    if (failure.status != SLUICE_ERR_UNSUPPORTED ||
        !sl_drafting_drop_mtp(&engine->drafting, weights))
        return sl_fail(error, failure.status, "%s", failure.message);
    engine->plan = sl_plan_for(weights, &engine->target, engine->plan.limits);
    SL_TRY(load_model(engine, options, error));
    log_omission(options, MTP_LAYER, failure.message);
    return SLUICE_OK;
}

sluice_status sl_engine_load(sluice_engine *engine, const sluice_options *options, sl_demand demand,
                             sluice_error *error) {
    const sl_shape *shape = &engine->checkpoint.weights.shape;
    const sl_limits *limits = &engine->plan.limits;
    sl_target *target = &engine->target;
    SL_TRY(sl_target_choose(options, shape, target, error));
    SL_TRY(sl_engine_plan(engine, options, demand, error));
    SL_TRY(sl_store_open(engine, options, &engine->store, error));
    char line[sizeof target->info.name + sizeof ": " + sizeof(sl_phrase)];
    (void)snprintf(line, sizeof line, "%s: %s", target->info.name,
                   sl_plan_phrase(&engine->plan).text);
    log_line(options, line);

    if (engine->is_shared)
        log_line(options, sl_sharing_phrase(shape, limits).text);
    else
        SL_TRY(sl_page_pool_init(&engine->pages, limits->pages, error));
    SL_TRY(load_what_can_run(engine, options, error));
    if (engine->store) SL_TRY(sl_store_start(engine->store, engine, error));
    return sl_speculator_open(engine, error);
}

sluice_status sl_engine_load_shared(sluice_engine *engine, const sluice_options *options,
                                    sluice_error *error) {
    engine->is_shared = true;
    return sl_engine_load(engine, options, sl_usual_demand(), error);
}

sluice_status sluice_open(const char *path, const sluice_options *options, sluice_engine **engine,
                          sluice_error *error) {
    if (engine) *engine = NULL;
    if (!path || !engine) return sl_fail(error, SLUICE_ERR_ARGUMENT, "path or engine is NULL");
    sluice_options ours = {0};
    if (options) SL_TRY(sl_sized_read(&sl_sized_options, options, &ours, error));

    sluice_engine *opened = NULL;
    sluice_status status = sl_engine_create(path, &opened, error);
    if (status == SLUICE_OK) status = sl_engine_load(opened, &ours, sl_usual_demand(), error);
    if (status == SLUICE_OK)
        *engine = opened;
    else
        sluice_close(opened);
    return status;
}

void sluice_close(sluice_engine *engine) {
    if (!engine) return;
    for (int slot = 0; slot < SL_MAX_SLOTS; slot++) sluice_sequence_close(engine->slots[slot]);
    sl_store_close(engine->store);
    free(engine->speculator);
    sl_model_free(engine->model);
    sl_page_pool_free(&engine->pages);
    sl_checkpoint_close(&engine->checkpoint);
    free(engine);
}

int sluice_context(const sluice_engine *engine) {
    return engine ? engine->plan.limits.context : 0;
}

sluice_status sluice_tokenize(sluice_engine *engine, const char *text, size_t length, bool special,
                              int32_t **tokens, size_t *count, sluice_error *error) {
    if (!engine || !text || !tokens || !count)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "engine, text, tokens or count is NULL");
    sl_tokens list = {0};
    sluice_status status =
        sl_tokenizer_encode(engine->checkpoint.tokenizer, (sl_string){text, length},
                            special ? SL_MARKERS_AS_TOKENS : SL_MARKERS_AS_TEXT, &list, error);
    if (status != SLUICE_OK) sl_tokens_free(&list);
    *tokens = list.ids;
    *count = list.count;
    return status;
}

sluice_status sluice_default_sampling(const sluice_engine *engine, const sluice_request *request,
                                      sluice_sampling *sampling, sluice_error *error) {
    if (!engine) return sl_fail(error, SLUICE_ERR_ARGUMENT, "the engine is NULL");
    sluice_request ours;
    SL_TRY(sl_sized_read(&sl_sized_request, request, &ours, error));
    SL_TRY(sl_sized_check(&sl_sized_sampling, sampling, error));
    sluice_sampling defaults =
        sl_default_sampling(&engine->checkpoint, ours.message_count > 0, ours.thinking);
    sl_sized_write(&sl_sized_sampling, sampling, &defaults);
    return SLUICE_OK;
}
