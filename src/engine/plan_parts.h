/* What plan.c and plan_shared.c have in common. */
#ifndef SL_ENGINE_PLAN_PARTS_H
#define SL_ENGINE_PLAN_PARTS_H

#include "base/sizes.h"
#include "engine/plan.h"

static inline int sl_longest_allowed(const sl_weights *weights) {
    return SL_MIN(weights->trained_context, SL_MAX_CONTEXT);
}

static inline sl_kv_type sl_kv_type_of(const sluice_options *options) {
    return options->kv_bits == sl_kv_bits(SL_KV_8) ? SL_KV_8 : SL_KV_16;
}

/* Of the options' `context`, `sequences` and `kv_bits`. */
sluice_status sl_check_wishes(const sl_weights *weights, const sluice_options *options,
                              sl_demand demand, sluice_error *error);

/* For sequences that hold `context` tokens between them, and no snapshots. */
sl_limits sl_limits_for(const sl_target *target, int slots, sl_kv_type kv, int context);

/* Refuses a plan that does not fit, and says what would. */
sluice_status sl_plan_check(const sl_weights *weights, const sl_target *target, const sl_plan *plan,
                            sluice_error *error);

#endif
