/* Threads for what would hold up the event loop: parsing, rendering and tokenizing. */
#ifndef SL_SERVER_WORKERS_H
#define SL_SERVER_WORKERS_H

#include "server/inbox.h"

/* The owner sets `work` and `done`, and zeroes the rest. */
typedef struct sl_worker_task {
    void (*work)(void *user); /* on a worker, with the user of `done` */
    sl_note done;
    TAILQ_ENTRY(sl_worker_task) link;
    bool waiting;
} sl_worker_task;

typedef struct sl_workers sl_workers;

/* NULL when out of memory or of threads. */
sl_workers *sl_workers_open(sl_inbox *inbox);

/* Waits for the tasks that are left, whose notes are then in the inbox. NULL is allowed. */
void sl_workers_close(sl_workers *workers);

void sl_workers_add(sl_workers *workers, sl_worker_task *task);

/* Skips the work if it has not begun. `done` is delivered either way. */
void sl_workers_withdraw(sl_workers *workers, sl_worker_task *task);

#endif
