/* The engine's thread, which steps the scheduler. For a token it only copies the id and posts a
 * note, so it never waits for the network. The functions here are for the event loop's thread. */
#ifndef SL_SERVER_RUNNER_H
#define SL_SERVER_RUNNER_H

#include "engine/scheduler.h"
#include "server/inbox.h"

/* Tokens of a reply, without the one that ends it. */
typedef struct {
    sl_buffer ids;      /* int32_t */
    sl_buffer logprobs; /* an sl_logprobs for each id, if the job asks */
} sl_harvest;

/* A job on its way through the engine. It must stay in place until `ended` is delivered. */
typedef struct sl_job_run {
    /* Set by the owner, who zeroes the rest. */
    sl_job job;    /* taken over */
    sl_note drew;  /* there are tokens to harvest */
    sl_note ended; /* comes once, and last */

    /* To be read once `ended` is delivered. Times are 0 for what never happened. */
    sl_reuse reuse;
    sl_outcome outcome;
    double started_at, first_token_at, ended_at;

    /* The runner's own. */
    struct sl_runner *runner;
    uint64_t ticket;
    TAILQ_ENTRY(sl_job_run) link;
    bool listed, cancelled, over;
    sl_harvest harvest;
} sl_job_run;

typedef struct {
    sl_scheduler_counts counts; /* as of the last step */
    int held;                   /* runs that are submitted and have not ended */
    double step_seconds;        /* how long the present step has lasted; 0 when idle */
    sluice_error failure;       /* SLUICE_OK unless the device has failed */
} sl_runner_report;

typedef struct sl_runner sl_runner;

/* `queue` runs may be held besides one for each slot. `failed` is posted if the device fails. */
sluice_status sl_runner_open(sluice_engine *engine, int queue, sl_inbox *inbox, sl_note *failed,
                             sl_runner **out, sluice_error *error);

/* Comes once every run that is left has been cancelled; their notes are then in the inbox. NULL is
 * allowed. */
void sl_runner_stop(sl_runner *runner);

/* Comes after sl_runner_stop and the delivery of the last note. NULL is allowed. */
void sl_runner_close(sl_runner *runner);

/* Does not wait for the engine. With SLUICE_ERR_BUSY the queue is full, and nothing is taken. */
sluice_status sl_runner_submit(sl_runner *runner, sl_job_run *run, sluice_error *error);

/* Takes effect when the present step ends. */
void sl_runner_cancel(sl_job_run *run);

/* Replaces `harvest` with the tokens drawn since the last call. */
void sl_runner_harvest(sl_job_run *run, sl_harvest *harvest);

void sl_harvest_free(sl_harvest *harvest);

/* For a run that has ended or was never submitted. */
void sl_job_run_free(sl_job_run *run);

sl_runner_report sl_runner_look(sl_runner *runner);

#endif
