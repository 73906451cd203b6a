/* The inside of a scheduler. A task is a job from its submission to its end: admission.c gives it
 * a slot and pages, reading.c reads its prompt, decoding.c steps it on, and drawing.c hands out its
 * tokens. With a cache folder, store/ fetches the start of its prompt first, and saves it last. */
#ifndef SL_ENGINE_TASK_H
#define SL_ENGINE_TASK_H

#include "engine/cache.h"
#include "engine/pace.h"
#include "engine/reasoning.h"
#include "engine/scheduler.h"
#include "engine/speculation/speculator.h"
#include "engine/store/store.h"

/* Unlikely places for a snapshot lead up to a likely one, from at most this many pages before. */
enum { SL_LONGEST_LEAD = 16 };

/* The start of a prompt, on its way from the cache folder. */
typedef struct {
    uint64_t serial; /* 0 unless it is under way */
    int pages;       /* that it will go on from */
    sl_place place;  /* the pages before it are in memory or have been asked for */
    bool all_asked;
    sl_match match; /* what memory had */
} sl_fetch;

typedef struct {
    uint64_t ticket; /* rises with the time of submission */
    sl_job job;      /* the reply's tokens are appended to its `prompt` */
    sl_listener listener;
    int prompt_count;
    bool started;
    int cached_tokens; /* when it first started */
    int parted_pages;  /* where it then left a cached prompt, or 0 */
    int drawn;

    /* While it waits: it shares `shared_pages` with a prompt that is being read. */
    uint64_t leader;
    int shared_pages;

    /* While it runs. A task that was set aside starts again from what the cache still has. */
    int slot; /* or SL_NONE */
    sl_holding holding;
    sl_fetch fetch;
    int position;        /* the tokens before it have been through the model */
    bool history_is_set; /* the slot's penalties know the tokens up to the next draw */

    sl_chance *chances; /* by number of pages; those above SL_PASSING call for a snapshot */
    int saved_pages;    /* up to its latest likely snapshot */
    int passed_over;    /* passes in a row that read none of it */

    sl_reasoning reasoning;
    sl_speculation speculation;
    sl_logprobs logprobs[1 + SL_MAX_DRAFTS]; /* of the latest step's draws */
} sl_task;

/* Oldest first. */
typedef struct {
    sl_task **items;
    int count;
} sl_task_list;

/* A task's part in the step at hand. */
typedef struct {
    sl_task *task;
    const sl_span *span;
    int tokens;   /* in the vocabulary */
    bool is_last; /* the span reaches the task's newest token */
} sl_share;

struct sl_scheduler {
    sluice_engine *engine;
    sl_scheduler_options options; /* with the defaults filled in */
    sl_cache *cache;
    sl_task_list waiting, running;
    bool slot_is_taken[SL_MAX_SLOTS];
    uint64_t last_ticket;

    sl_span spans[SL_MAX_SLOTS];
    sl_share shares[SL_MAX_SLOTS];
    int span_count;
    sl_save *saves; /* [snapshots]: the spans' */
    int save_count;
    sl_buffer text; /* of the latest token */

    sl_pace pace;
    sl_scheduler_counts counts; /* only those since the start */
};

static inline const sl_limits *sl_limits_of(const sl_scheduler *scheduler) {
    return &scheduler->engine->plan.limits;
}

static inline int sl_task_length(const sl_task *task) {
    return (int)task->job.prompt.count;
}

static inline bool sl_task_is_reading(const sl_task *task) {
    return task->position < task->prompt_count;
}

static inline bool sl_task_is_fetching(const sl_task *task) {
    return task->fetch.serial != 0;
}

/* The pages of the prompt that can be cached: all but the one with its last token. */
static inline int sl_task_cacheable(const sl_task *task) {
    return (task->prompt_count - 1) / SL_PAGE_TOKENS;
}

/* task.c */

/* Takes over the job, and queues it. */
sluice_status sl_task_add(sl_scheduler *scheduler, sl_job *job, const sl_listener *listener,
                          sluice_error *error);
/* From waiting to running, in a free slot, and back. */
void sl_task_seat(sl_scheduler *scheduler, sl_task *task);
void sl_task_unseat(sl_scheduler *scheduler, sl_task *task);
/* Both tell the listener and free the task. */
void sl_task_finish(sl_scheduler *scheduler, sl_task *task, sluice_finish finish);
void sl_task_fail(sl_scheduler *scheduler, sl_task *task, const sluice_error *failure);

/* admission.c */

/* Starts waiting tasks, in order, while there are slots and pages for them. */
sluice_status sl_admit(sl_scheduler *scheduler, sluice_error *error);
/* Lets a seated task go on from the match, whose pages it holds. The cache folder has spared it
 * `from_disk` of those tokens. */
sluice_status sl_resume(sl_scheduler *scheduler, sl_task *task, const sl_match *match,
                        int from_disk, sluice_error *error);
/* Gives each running task a page for its next token, at the cost of the youngest if need be. */
void sl_make_room(sl_scheduler *scheduler);

/* store/fetching.c and store/saving.c. No copy begins after the `deadline`. */

/* The pages of the task's prompt that the cache folder, if there is one, lets it go on from. */
int sl_fetchable_pages(const sl_scheduler *scheduler, const sl_task *task);
/* Whether the cache folder has more of a newly seated task's prompt than the match. If so, the task
 * fetches that, and is resumed when it has come. */
bool sl_fetch_begin(sl_scheduler *scheduler, sl_task *task, const sl_match *match);
sluice_status sl_fetch_some(sl_scheduler *scheduler, double deadline, sluice_error *error);
/* For a task that is about to end, and still holds its pages. */
void sl_save_later(sl_scheduler *scheduler, const sl_task *task);
sluice_status sl_save_some(sl_scheduler *scheduler, double deadline, sluice_error *error);

/* reading.c */

/* One pass of prompts. If it is `hurried`, it aims to take no more than `seconds`. */
sluice_status sl_read_prompts(sl_scheduler *scheduler, bool hurried, double seconds,
                              sluice_error *error);

/* drawing.c */

/* Adds a span of the task's next `count` tokens to the step. Of a reply's, all but the first are
 * passed as drafts, and so must stop short of the newest. */
sluice_status sl_add_span(sl_scheduler *scheduler, sl_task *task, int count, sluice_error *error);
/* Adds a span of the task's newest token, and of those drafts in its `speculation` that the job
 * could accept. */
sluice_status sl_add_drafted_span(sl_scheduler *scheduler, sl_task *task, sluice_error *error);
/* After the step: moves each task on, and hands out the tokens that it drew. Tasks may end. */
void sl_take_draws(sl_scheduler *scheduler);

/* decoding.c */

/* A generated row for each task that has read its prompt, and any drafts. */
sluice_status sl_decode(sl_scheduler *scheduler, sluice_error *error);

#endif
