/* The scheduler as sluice.h has it. */
#include "engine/scheduler.h"
#include "engine/sized.h"

#include <stdlib.h>

struct sluice_scheduler {
    sluice_engine *engine;
    sl_scheduler *inner;
    bool receiving; /* a receiver is running */
};

/* A request in progress. */
typedef struct {
    sluice_scheduler *scheduler;
    sluice_receiver *receive;
    void *user;
    sl_reuse reuse;
} submission;

sluice_status sluice_scheduler_open(const char *path, const sluice_options *options,
                                    sluice_scheduler **scheduler, sluice_error *error) {
    if (scheduler) *scheduler = NULL;
    if (!path || !scheduler)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "path or scheduler is NULL");
    sluice_options ours = {0};
    if (options) SL_TRY(sl_sized_read(&sl_sized_options, options, &ours, error));
    sluice_scheduler *opened = calloc(1, sizeof *opened);
    if (!opened) return sl_out_of_memory(error);

    sluice_status status = sl_engine_create(path, &opened->engine, error);
    if (status == SLUICE_OK) status = sl_engine_load_shared(opened->engine, &ours, error);
    if (status == SLUICE_OK)
        status = sl_scheduler_open(opened->engine, NULL, &opened->inner, error);
    if (status == SLUICE_OK)
        *scheduler = opened;
    else
        sluice_scheduler_close(opened);
    return status;
}

void sluice_scheduler_close(sluice_scheduler *scheduler) {
    if (!scheduler) return;
    sl_scheduler_close(scheduler->inner);
    sluice_close(scheduler->engine);
    free(scheduler);
}

sluice_engine *sluice_scheduler_engine(sluice_scheduler *scheduler) {
    return scheduler ? scheduler->engine : NULL;
}

static bool deliver(const submission *request, sluice_piece piece, const sluice_error *failure) {
    piece.size = sizeof piece;
    piece.prompt_tokens = request->reuse.prompt_tokens;
    piece.prompt_cached = request->reuse.cached;
    request->scheduler->receiving = true;
    bool wants_more = request->receive(request->user, &piece, failure);
    request->scheduler->receiving = false;
    return wants_more;
}

static void started(void *user, const sl_reuse *reuse) {
    ((submission *)user)->reuse = *reuse;
}

static bool drew(void *user, const sl_drawn *token) {
    const submission *request = user;
    return deliver(request,
                   (sluice_piece){.text = token->text.data,
                                  .length = token->text.size,
                                  .token = token->id,
                                  .prompt_read = request->reuse.prompt_tokens,
                                  .finish = token->finish,
                                  .drafted = token->drafted,
                                  .accepted = token->accepted},
                   NULL);
}

static void ended(void *user, const sl_outcome *outcome) {
    sluice_piece empty = {.text = "",
                          .token = SL_NO_TOKEN,
                          .drafted = outcome->drafted,
                          .accepted = outcome->accepted};
    if (outcome->error.status != SLUICE_OK) (void)deliver(user, empty, &outcome->error);
    free(user);
}

static sluice_status check_call(const sluice_scheduler *scheduler, sluice_error *error) {
    if (!scheduler) return sl_fail(error, SLUICE_ERR_ARGUMENT, "the scheduler is NULL");
    if (scheduler->receiving)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "a receiver may not call its scheduler");
    return SLUICE_OK;
}

sluice_status sluice_scheduler_submit(sluice_scheduler *scheduler, const sluice_request *request,
                                      sluice_receiver *receive, void *user, uint64_t *ticket,
                                      sluice_error *error) {
    uint64_t unwanted;
    if (!ticket) ticket = &unwanted;
    *ticket = 0;
    SL_TRY(check_call(scheduler, error));
    if (!receive) return sl_fail(error, SLUICE_ERR_ARGUMENT, "the receiver is NULL");
    submission *ours = malloc(sizeof *ours);
    if (!ours) return sl_out_of_memory(error);
    *ours = (submission){.scheduler = scheduler, .receive = receive, .user = user};

    sl_job job;
    sl_listener listener = {started, drew, ended, ours};
    sluice_status status = sl_job_make(&scheduler->engine->checkpoint, request, false, &job, error);
    if (status == SLUICE_OK)
        status = sl_scheduler_submit(scheduler->inner, &job, &listener, ticket, error);
    if (status != SLUICE_OK) free(ours);
    return status;
}

sluice_status sluice_scheduler_cancel(sluice_scheduler *scheduler, uint64_t ticket,
                                      sluice_error *error) {
    SL_TRY(check_call(scheduler, error));
    sl_scheduler_cancel(scheduler->inner, ticket);
    return SLUICE_OK;
}

int sluice_scheduler_pending(const sluice_scheduler *scheduler) {
    if (!scheduler) return 0;
    sl_scheduler_counts counts = sl_scheduler_count(scheduler->inner);
    return counts.waiting + counts.reading + counts.generating;
}

bool sluice_scheduler_busy(const sluice_scheduler *scheduler) {
    return scheduler && sl_scheduler_busy(scheduler->inner);
}

sluice_status sluice_scheduler_step(sluice_scheduler *scheduler, sluice_error *error) {
    SL_TRY(check_call(scheduler, error));
    return sl_scheduler_step(scheduler->inner, error);
}
