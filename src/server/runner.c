#include "server/runner.h"

#include "base/clock.h"

#include <pthread.h>
#include <stdlib.h>

struct sl_runner {
    sl_scheduler *scheduler; /* the thread's alone */
    sl_inbox *inbox;
    sl_note *failed;
    int queue;
    pthread_t thread;

    /* Guards what follows, and each run's `link`, flags and `harvest`. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    TAILQ_HEAD(, sl_job_run) orders; /* runs to submit or to cancel */
    TAILQ_HEAD(, sl_job_run) ended;  /* in the present step */
    bool stopping;
    double step_began; /* 0 when idle */
    sl_runner_report report;
};

/* On the engine's thread */

static void unlist(sl_job_run *run) {
    if (run->listed) TAILQ_REMOVE(&run->runner->orders, run, link);
    run->listed = false;
}

static void on_started(void *user, const sl_reuse *reuse) {
    sl_job_run *run = user;
    run->reuse = *reuse;
    run->started_at = sl_now();
}

static bool on_drew(void *user, const sl_drawn *token) {
    sl_job_run *run = user;
    if (run->first_token_at == 0) run->first_token_at = sl_now();
    if (token->is_end) return true;
    pthread_mutex_lock(&run->runner->lock);
    sl_buffer_append(&run->harvest.ids, &token->id, sizeof token->id);
    if (token->logprobs)
        sl_buffer_append(&run->harvest.logprobs, token->logprobs, sizeof *token->logprobs);
    pthread_mutex_unlock(&run->runner->lock);
    sl_inbox_post(run->runner->inbox, &run->drew);
    return true;
}

/* The news waits for publish(), so that whoever has seen a reply end finds it in the counts. */
static void on_ended(void *user, const sl_outcome *outcome) {
    sl_job_run *run = user;
    run->outcome = *outcome;
    run->ended_at = sl_now();
    pthread_mutex_lock(&run->runner->lock);
    unlist(run);
    run->over = true;
    TAILQ_INSERT_TAIL(&run->runner->ended, run, link);
    pthread_mutex_unlock(&run->runner->lock);
}

static void publish(sl_runner *runner) {
    sl_scheduler_counts counts = sl_scheduler_count(runner->scheduler);
    pthread_mutex_lock(&runner->lock);
    runner->report.counts = counts;
    runner->step_began = sl_now();
    for (sl_job_run *run; (run = TAILQ_FIRST(&runner->ended));) {
        TAILQ_REMOVE(&runner->ended, run, link);
        runner->report.held--;
        sl_inbox_post(runner->inbox, &run->ended);
    }
    pthread_mutex_unlock(&runner->lock);
}

static void obey(sl_runner *runner, sl_job_run *run, bool cancelled) {
    if (!run->ticket) {
        sl_listener listener = {on_started, on_drew, on_ended, run};
        sl_outcome refusal = {0};
        if (sl_scheduler_submit(runner->scheduler, &run->job, &listener, &run->ticket,
                                &refusal.error) != SLUICE_OK) {
            on_ended(run, &refusal);
            return;
        }
    }
    if (cancelled) sl_scheduler_cancel(runner->scheduler, run->ticket);
}

/* Waits until there is work, and obeys all orders. False when it is time to stop. */
static bool take_orders(sl_runner *runner) {
    pthread_mutex_lock(&runner->lock);
    while (TAILQ_EMPTY(&runner->orders) && !runner->stopping &&
           !sl_scheduler_busy(runner->scheduler)) {
        runner->step_began = 0;
        pthread_cond_wait(&runner->changed, &runner->lock);
    }
    bool ordered = !TAILQ_EMPTY(&runner->orders);
    for (sl_job_run *run; (run = TAILQ_FIRST(&runner->orders));) {
        unlist(run);
        bool cancelled = run->cancelled;
        pthread_mutex_unlock(&runner->lock);
        obey(runner, run, cancelled);
        pthread_mutex_lock(&runner->lock);
    }
    bool stopping = runner->stopping;
    pthread_mutex_unlock(&runner->lock);
    if (ordered) publish(runner);
    return !stopping;
}

static void step(sl_runner *runner) {
    sluice_error error;
    if (sl_scheduler_step(runner->scheduler, &error) != SLUICE_OK) {
        pthread_mutex_lock(&runner->lock);
        if (runner->report.failure.status == SLUICE_OK) runner->report.failure = error;
        pthread_mutex_unlock(&runner->lock);
        sl_inbox_post(runner->inbox, runner->failed);
    }
    publish(runner);
}

static void *drive(void *user) {
    sl_runner *runner = user;
    while (take_orders(runner))
        if (sl_scheduler_busy(runner->scheduler)) step(runner);
    return NULL;
}

/* On the event loop's thread */

sluice_status sl_runner_open(sluice_engine *engine, int queue, sl_inbox *inbox, sl_note *failed,
                             sl_runner **out, sluice_error *error) {
    *out = NULL;
    sl_runner *runner = calloc(1, sizeof *runner);
    if (!runner) return sl_out_of_memory(error);
    *runner = (sl_runner){.inbox = inbox, .failed = failed, .queue = queue};
    pthread_mutex_init(&runner->lock, NULL);
    pthread_cond_init(&runner->changed, NULL);
    TAILQ_INIT(&runner->orders);
    TAILQ_INIT(&runner->ended);
    sluice_status status = sl_scheduler_open(engine, &(sl_scheduler_options){.queue = queue},
                                             &runner->scheduler, error);
    if (status == SLUICE_OK) {
        runner->report.counts = sl_scheduler_count(runner->scheduler);
        if (pthread_create(&runner->thread, NULL, drive, runner) != 0)
            status = sl_fail(error, SLUICE_ERR_MEMORY, "the engine's thread cannot be started");
    }
    if (status == SLUICE_OK)
        *out = runner;
    else
        sl_runner_close(runner);
    return status;
}

void sl_runner_stop(sl_runner *runner) {
    if (!runner) return;
    pthread_mutex_lock(&runner->lock);
    runner->stopping = true;
    pthread_mutex_unlock(&runner->lock);
    pthread_cond_signal(&runner->changed);
    pthread_join(runner->thread, NULL);
}

void sl_runner_close(sl_runner *runner) {
    if (!runner) return;
    sl_scheduler_close(runner->scheduler);
    pthread_cond_destroy(&runner->changed);
    pthread_mutex_destroy(&runner->lock);
    free(runner);
}

static void order(sl_job_run *run) {
    if (run->listed || run->over) return;
    run->listed = true;
    TAILQ_INSERT_TAIL(&run->runner->orders, run, link);
    pthread_cond_signal(&run->runner->changed);
}

sluice_status sl_runner_submit(sl_runner *runner, sl_job_run *run, sluice_error *error) {
    pthread_mutex_lock(&runner->lock);
    int slots = runner->report.counts.slots;
    bool has_room = runner->report.held - slots < runner->queue;
    if (has_room) {
        runner->report.held++;
        run->runner = runner;
        order(run);
    }
    pthread_mutex_unlock(&runner->lock);
    if (has_room) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_BUSY,
                   "the queue is full (--parallel %d, --queue %d); try again", slots,
                   runner->queue);
}

void sl_runner_cancel(sl_job_run *run) {
    pthread_mutex_lock(&run->runner->lock);
    run->cancelled = true;
    order(run);
    pthread_mutex_unlock(&run->runner->lock);
}

/* The two sides swap buffers, so neither allocates once the buffers have grown. */
void sl_runner_harvest(sl_job_run *run, sl_harvest *harvest) {
    sl_harvest emptied = *harvest;
    sl_buffer_truncate(&emptied.ids, 0);
    sl_buffer_truncate(&emptied.logprobs, 0);
    pthread_mutex_lock(&run->runner->lock);
    *harvest = run->harvest;
    run->harvest = emptied;
    pthread_mutex_unlock(&run->runner->lock);
}

void sl_harvest_free(sl_harvest *harvest) {
    sl_buffer_free(&harvest->ids);
    sl_buffer_free(&harvest->logprobs);
}

void sl_job_run_free(sl_job_run *run) {
    sl_job_free(&run->job);
    sl_harvest_free(&run->harvest);
}

sl_runner_report sl_runner_look(sl_runner *runner) {
    pthread_mutex_lock(&runner->lock);
    sl_runner_report report = runner->report;
    if (runner->step_began != 0) report.step_seconds = sl_now() - runner->step_began;
    pthread_mutex_unlock(&runner->lock);
    return report;
}
