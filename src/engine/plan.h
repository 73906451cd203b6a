/* The memory plan: how long a context gets, what that takes, and whether the device has it. */
#ifndef SL_ENGINE_PLAN_H
#define SL_ENGINE_PLAN_H

#include "engine/device.h"
#include "model/weights.h"

enum {
    SL_DEFAULT_CONTEXT = 32768,
    SL_MAX_CONTEXT = 1 << 24,
    SL_PLAN_HEADROOM = 256 << 20 /* bytes left for the driver, its libraries and the host's use */
};

/* The context that the work ahead calls for, in tokens. */
typedef struct {
    size_t least;     /* with less it cannot be done */
    size_t preferred; /* taken when no context is asked for, as far as model and memory allow */
    const char *work; /* what needs `least`, for messages: "the prompt" */
} sl_demand;

static inline sl_demand sl_usual_demand(void) {
    return (sl_demand){2, SL_DEFAULT_CONTEXT, "the shortest prompt with its reply"};
}

typedef struct {
    sl_limits limits;
    sl_memory memory;
} sl_plan;

static inline int sl_kv_bits(sl_kv_type kv) {
    return kv == SL_KV_8 ? 8 : 16;
}

/* Follows the options' `context`, `sequences` and `kv_bits`. On SLUICE_ERR_MEMORY the plan is
 * filled all the same, with the smallest context that was tried. */
sluice_status sl_plan_make(const sl_weights *weights, const sl_target *target,
                           const sluice_options *options, sl_demand demand, sl_plan *plan,
                           sluice_error *error);

/* The same for a scheduler. It also follows `pool_tokens` and `snapshot_bytes`, and whatever is 0
 * gets what suits the device and its free memory. */
sluice_status sl_plan_shared(const sl_weights *weights, const sl_target *target,
                             const sluice_options *options, sl_plan *plan, sluice_error *error);

/* What these limits take, whether or not it fits. */
sl_plan sl_plan_for(const sl_weights *weights, const sl_target *target, sl_limits limits);

/* Of one saved GDN state, with what the drafter needs to go on from there. */
size_t sl_snapshot_bytes(const sl_shape *shape);

/* The longest context that model and memory allow; 0 when not even a short one fits. */
int sl_longest_context(const sl_weights *weights, const sl_target *target, int slots,
                       sl_kv_type kv);

static inline size_t sl_plan_bytes(const sl_plan *plan) {
    return plan->memory.weights + plan->memory.state + plan->memory.kv + plan->memory.scratch;
}

/* Text returned by value, so that a call can be an argument of printf. */
typedef struct {
    char text[256];
} sl_phrase;

/* "5.29 GiB" */
sl_phrase sl_bytes_phrase(size_t bytes);

/* "6.40 GiB for a context of 32768 (weights 5.29 GiB, ...)" */
sl_phrase sl_plan_phrase(const sl_plan *plan);

/* "32 sequences at once, with a pool of 1048576 tokens and 256 snapshots (...)" */
sl_phrase sl_sharing_phrase(const sl_shape *shape, const sl_limits *limits);

#endif
