/* Runs many jobs at once on one engine, by continuous batching over a prefix cache. On a
 * deterministic device, a job's tokens are those that it would get alone on a cold engine, whatever
 * happens around it.
 *
 * It has no thread of its own: the caller submits, cancels and steps, from one thread at a time.
 * Jobs are made elsewhere (request.h), on any thread. */
#ifndef SL_ENGINE_SCHEDULER_H
#define SL_ENGINE_SCHEDULER_H

#include "engine/engine.h"
#include "engine/logprobs.h"
#include "engine/request.h"
#include "engine/store/counts.h"

enum { SL_DEFAULT_QUEUE = 1024, SL_FLUSH_SECONDS = 10 }; /* sluice.h states them too */

typedef struct sl_scheduler sl_scheduler;

/* Zero takes the default. */
typedef struct {
    int queue;             /* jobs that may be held besides one for each slot */
    double stall_seconds;  /* how long reading prompts may hold up a reply in progress */
    double (*clock)(void); /* in seconds, for tests */
} sl_scheduler_options;

/* Why the cache gave no more of a prompt than it did. */
typedef enum {
    SL_MISS_NONE,     /* the prompt goes on from a cached one, or repeats it */
    SL_MISS_UNKNOWN,  /* no cached prompt begins as this one does */
    SL_MISS_DIVERGED, /* it differs from the nearest cached prompt at `matched` */
    SL_MISS_NO_STATE  /* whole pages matched beyond `cached`, but had no snapshot of the state */
} sl_miss;

typedef struct {
    int prompt_tokens;
    int cached;    /* tokens that need not be read */
    int from_disk; /* those of them that only the cache folder could spare */
    int matched;   /* tokens in common with the nearest cached prompt */
    int turn;      /* of the rendered chat, from 1, that `matched` falls in; 0 without boundaries */
    sl_miss miss;
} sl_reuse;

/* For the log: "1984 of 2311 tokens cached; diverged at token 2040, in turn 7" */
sl_phrase sl_reuse_phrase(const sl_reuse *reuse);

/* Valid during the callback. */
typedef struct {
    int32_t id;
    bool is_end; /* it ends the reply, and is no part of the text */
    /* What the job's `stream` has made final, which may be nothing; empty without a stream. */
    sl_string text;
    const sl_logprobs *logprobs; /* NULL unless the job asks */
    sluice_finish finish;        /* other than SLUICE_UNFINISHED on the reply's last token */
    int drafted, accepted;       /* as in sl_outcome, so far */
} sl_drawn;

typedef struct {
    sluice_finish finish; /* SLUICE_UNFINISHED if and only if there is an `error` */
    sluice_error error;   /* SLUICE_OK, SLUICE_ERR_CANCELLED, or what failed */
    int prompt_tokens, cached_tokens;
    int reply_tokens;      /* with the end token */
    int drafted, accepted; /* drafts that were verified, and that the reply kept */
} sl_outcome;

/* Callbacks come from within sl_scheduler_step, _cancel and _close, and may not call those or
 * sl_scheduler_submit. */
typedef struct {
    /* Once, when the job first gets a slot. May be NULL. */
    void (*started)(void *user, const sl_reuse *reuse);
    /* Once for each token. Returning false ends the reply with SLUICE_FINISH_STOP. */
    bool (*drew)(void *user, const sl_drawn *token);
    /* Exactly once for every job that was accepted, and last. */
    void (*ended)(void *user, const sl_outcome *outcome);
    void *user;
} sl_listener;

/* The engine was loaded by sl_engine_load_shared, and outlives the scheduler. `options` may be
 * NULL. */
sluice_status sl_scheduler_open(sluice_engine *engine, const sl_scheduler_options *options,
                                sl_scheduler **scheduler, sluice_error *error);

/* Cancels the jobs that are left, and saves what it can in SL_FLUSH_SECONDS. NULL is allowed. */
void sl_scheduler_close(sl_scheduler *scheduler);

/* Takes over `*job` and zeroes it, even on failure. `*ticket` is never 0 and never used again.
 * Fails with SLUICE_ERR_CONTEXT as sl_job_fits does, and with SLUICE_ERR_BUSY when the queue is
 * full; the listener then hears nothing. */
sluice_status sl_scheduler_submit(sl_scheduler *scheduler, sl_job *job, const sl_listener *listener,
                                  uint64_t *ticket, sluice_error *error);

/* Ends the job at once; what it has read stays cached. A job that has ended is passed over. */
void sl_scheduler_cancel(sl_scheduler *scheduler, uint64_t ticket);

/* Whether any job or work on the cache folder is left. A step then makes progress or waits a moment
 * for the disk, so it never needs a pause. */
bool sl_scheduler_busy(const sl_scheduler *scheduler);

/* Draws one or more tokens for every reply in progress, then reads one pass of prompts. A job's own
 * failure goes only to its listener. A failure of the device ends the jobs that were on it, and is
 * also returned. */
sluice_status sl_scheduler_step(sl_scheduler *scheduler, sluice_error *error);

typedef struct {
    /* Now. */
    int waiting, reading, generating; /* jobs */
    int slots, free_slots;
    int pages, free_pages; /* of SL_PAGE_TOKENS; the rest are cached or held by jobs */
    int cached_pages;      /* held by the cache alone: when idle, all that are not free */
    int snapshots, used_snapshots;
    sl_store_counts store; /* zero without a cache folder */

    /* Since the start. */
    uint64_t steps;
    uint64_t finished, cancelled, failed, refused; /* jobs */
    uint64_t set_aside;                            /* times that a job gave up its pages */
    uint64_t prompt_tokens, cached_tokens;         /* of the jobs that have started */
    uint64_t disk_tokens;                          /* the sum of their `from_disk` */
    uint64_t read_tokens, reply_tokens, replayed_tokens;
    uint64_t evicted_pages, evicted_snapshots;
    sl_draft_counts drafts[SL_DRAFT_SOURCES];
    double read_seconds, decode_seconds;
} sl_scheduler_counts;

/* Quick enough to copy out after every step. */
sl_scheduler_counts sl_scheduler_count(const sl_scheduler *scheduler);

#endif
