/* A POST whose body is parsed and worked on by a worker, while its client is watched. */
#ifndef SL_SERVER_ERRAND_H
#define SL_SERVER_ERRAND_H

#include "server/call.h"

/* Each is given the errand's user. */
typedef struct {
    /* On a worker. `body` is released as soon as it returns. */
    sluice_status (*work)(void *user, json_t *body, sluice_error *error);
    void (*proceed)(void *user); /* the work succeeded, and the client is still there */
    void (*discard)(void *user); /* otherwise; the call is over */
} sl_errand_steps;

typedef struct {
    sl_call call;
    const sl_errand_steps *steps;
    void *user;
    sl_worker_task task;
    struct evbuffer *text;
    sluice_error error;
} sl_errand;

/* Takes over the call. `errand` must stay in place until `proceed` or `discard` is called. */
void sl_errand_start(sl_errand *errand, const sl_call *call, const sl_errand_steps *steps,
                     void *user);

#endif
