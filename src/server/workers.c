#include "server/workers.h"

#include <pthread.h>
#include <stdlib.h>

/* Enough that a few huge prompts do not keep the small ones waiting. */
enum { THREADS = 4 };

struct sl_workers {
    sl_inbox *inbox;
    pthread_t threads[THREADS];
    int thread_count;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    TAILQ_HEAD(, sl_worker_task) tasks;
    bool closing;
};

static void unlist(sl_workers *workers, sl_worker_task *task) {
    TAILQ_REMOVE(&workers->tasks, task, link);
    task->waiting = false;
}

/* NULL when there will be no more. */
static sl_worker_task *next_task(sl_workers *workers) {
    pthread_mutex_lock(&workers->lock);
    while (TAILQ_EMPTY(&workers->tasks) && !workers->closing)
        pthread_cond_wait(&workers->changed, &workers->lock);
    sl_worker_task *task = TAILQ_FIRST(&workers->tasks);
    if (task) unlist(workers, task);
    pthread_mutex_unlock(&workers->lock);
    return task;
}

static void *work(void *user) {
    sl_workers *workers = user;
    for (sl_worker_task *task; (task = next_task(workers));) {
        task->work(task->done.user);
        sl_inbox_post(workers->inbox, &task->done);
    }
    return NULL;
}

void sl_workers_add(sl_workers *workers, sl_worker_task *task) {
    pthread_mutex_lock(&workers->lock);
    task->waiting = true;
    TAILQ_INSERT_TAIL(&workers->tasks, task, link);
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(&workers->changed);
}

void sl_workers_withdraw(sl_workers *workers, sl_worker_task *task) {
    pthread_mutex_lock(&workers->lock);
    bool waiting = task->waiting;
    if (waiting) unlist(workers, task);
    pthread_mutex_unlock(&workers->lock);
    if (waiting) sl_inbox_post(workers->inbox, &task->done);
}

sl_workers *sl_workers_open(sl_inbox *inbox) {
    sl_workers *workers = calloc(1, sizeof *workers);
    if (!workers) return NULL;
    workers->inbox = inbox;
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->changed, NULL);
    TAILQ_INIT(&workers->tasks);
    for (; workers->thread_count < THREADS; workers->thread_count++) {
        if (pthread_create(&workers->threads[workers->thread_count], NULL, work, workers) == 0)
            continue;
        sl_workers_close(workers);
        return NULL;
    }
    return workers;
}

void sl_workers_close(sl_workers *workers) {
    if (!workers) return;
    pthread_mutex_lock(&workers->lock);
    workers->closing = true;
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_broadcast(&workers->changed);
    for (int i = 0; i < workers->thread_count; i++) pthread_join(workers->threads[i], NULL);
    pthread_cond_destroy(&workers->changed);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}
