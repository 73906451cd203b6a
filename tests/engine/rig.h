/* A scheduler over the bundled model, on the device under test, and replies to collect from it. */
#ifndef TESTS_ENGINE_RIG_H
#define TESTS_ENGINE_RIG_H

#include "base/sizes.h"
#include "engine/scheduler.h"
#include "support/device.h"

#define assert_ok(call) assert_int_equal(call, SLUICE_OK)

enum { PAGE = SL_PAGE_TOKENS, MAX_REPLY = 160, TEXT_TOKENS = 8192 };

/* Where a sweep up to `last` begins. Sanitized kernels are thirty times slower, so they get only
 * its last case. */
static inline int sweep_from(int first, int last) {
#ifdef __SANITIZE_ADDRESS__
    first = last;
#endif
    return SL_MIN(first, last);
}

/* Most tests need no sense from the model, and are quicker with only its last layers, narrowed. */
typedef enum { TWO_LAYERS, ATTENTION_ONLY, WHOLE_MODEL } rig_model;

typedef struct {
    rig_model model;
    int slots, context, pool_tokens,
        snapshots; /* the context defaults to 2,048, the pool to 8,192 */
    int queue;
    int32_t poison;                    /* unless 0, a token whose embedding is not finite */
    const char *drafter, *draft_model; /* without a drafter, speculation is off */
    int draft_tokens;
    int kv_bits;
    const char *gdn_kernel, *cache_dir;
    int64_t cache_bytes;
    bool may_split;     /* the device is not asked to be deterministic */
    bool for_sequences; /* the engine has no scheduler */
} rig_options;

typedef struct {
    sluice_engine *engine;
    sl_scheduler *scheduler;
    sl_weights whole; /* as the checkpoint had them */
    void *poisoned;
} rig;

/* Its clock is `device_time`. */
rig open_rig(rig_options options);
/* Checks first that nothing is left running or held. */
void close_rig(rig *r);

/* Passes on any rig move this on by what they would take on an invented device. */
extern double device_time;
/* The next pass reports a failure. */
extern bool device_fails;
extern int prompt_passes;
/* What exporting or importing a page or a snapshot adds to `device_time`. */
#define PART_SECONDS 0.02
/* In the log, since a rig was last opened. */
extern int warnings;
extern sluice_error last_warning;

typedef struct {
    uint64_t ticket;
    int starts, ends, count;
    int refuse_after; /* unless 0: the listener wants no more tokens than this */
    sl_reuse reuse;
    int32_t tokens[MAX_REPLY];
    float logprobs[MAX_REPLY];
    sl_logprobs last_logprobs;
    char text[16 * MAX_REPLY];
    double longest_wait, last_time; /* between tokens */
    sl_outcome outcome;
} reply;

/* TEXT_TOKENS arbitrary tokens, the same for the same number. Valid until the next call. */
int32_t *text_numbered(int number);

/* Greedy, with logprobs, and running to `max_tokens`. */
sl_job job_of(const int32_t *tokens, int count, int max_tokens);
/* Asks what a volcano is: greedy, with logprobs, and for up to 40 tokens. `stop` may be NULL. */
sl_job question(const rig *r, sluice_thinking thinking, const char *stop);
/* Makes a job depend on its seed and on its penalties. */
sl_job sampled(sl_job job, uint64_t seed);

sluice_status try_submit(const rig *r, sl_job job, reply *out);
void submit(const rig *r, sl_job job, reply *out);
void step(const rig *r);
void drain(const rig *r);
reply run(const rig *r, sl_job job);
sl_scheduler_counts counts_of(const rig *r);

/* The same tokens and text with the same bits of logprob, and each callback as often as it should
 * be. */
void assert_same_reply(const reply *got, const reply *wanted);

#endif
