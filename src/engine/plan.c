#include "engine/plan.h"

#include "engine/plan_parts.h"
#include "model/model.h"

#include <stdio.h>

enum { CONTEXT_STEP = 256 }; /* a default context is lowered to a multiple of this */

sl_phrase sl_bytes_phrase(size_t bytes) {
    double size = (double)bytes;
    sl_phrase phrase;
    if (size >= SL_GIB)
        (void)snprintf(phrase.text, sizeof phrase.text, "%.2f GiB", size / SL_GIB);
    else if (size >= SL_MIB)
        (void)snprintf(phrase.text, sizeof phrase.text, "%.1f MiB", size / SL_MIB);
    else
        (void)snprintf(phrase.text, sizeof phrase.text, "%zu KiB", bytes >> 10);
    return phrase;
}

sl_phrase sl_plan_phrase(const sl_plan *plan) {
    const sl_memory *memory = &plan->memory;
    sl_phrase phrase;
    (void)snprintf(
        phrase.text, sizeof phrase.text,
        "%.24s for a context of %d (weights %.24s, state %.24s, %sKV %.24s, scratch %.24s)",
        sl_bytes_phrase(sl_plan_bytes(plan)).text, plan->limits.context,
        sl_bytes_phrase(memory->weights).text, sl_bytes_phrase(memory->state).text,
        plan->limits.kv == SL_KV_8 ? "8-bit " : "", sl_bytes_phrase(memory->kv).text,
        sl_bytes_phrase(memory->scratch).text);
    return phrase;
}

sl_limits sl_limits_for(const sl_target *target, int slots, sl_kv_type kv, int context) {
    int pass_rows = SL_MAX(SL_MIN(target->ops->pass_rows, context), slots);
    return (sl_limits){
        .slots = slots,
        .context = context,
        /* Every further sequence may leave most of a page unused. */
        .pages = SL_DIVIDE_UP(context, SL_PAGE_TOKENS) + slots - 1,
        .pass_rows = SL_ROUND_UP(pass_rows, SL_PAGE_TOKENS),
        .kv = kv,
        .drafts = target->drafts,
    };
}

sl_plan sl_plan_for(const sl_weights *weights, const sl_target *target, sl_limits limits) {
    return (sl_plan){limits, sl_model_plan(weights, target->ops, &target->device, &limits)};
}

static sl_plan plan_for(const sl_weights *weights, const sl_target *target, int slots,
                        sl_kv_type kv, int context) {
    return sl_plan_for(weights, target, sl_limits_for(target, slots, kv, context));
}

static bool fits(const sl_plan *plan, const sl_target *target) {
    return sl_plan_bytes(plan) + SL_PLAN_HEADROOM <= target->info.free_bytes;
}

/* The longest context up to the plan's that fits, or else `least`. Memory grows with the context,
 * so the steps can be bisected. */
static sl_plan lowered(const sl_weights *weights, const sl_target *target, sl_plan plan,
                       int least) {
    const sl_limits *limits = &plan.limits;
    if (fits(&plan, target) || limits->context <= least) return plan;
    int low = 0, high = SL_DIVIDE_UP(limits->context, CONTEXT_STEP); /* `high` steps do not fit */
    while (high - low > 1) {
        int middle = (low + high) / 2;
        sl_plan tried = plan_for(weights, target, limits->slots, limits->kv, middle * CONTEXT_STEP);
        if (fits(&tried, target))
            low = middle;
        else
            high = middle;
    }
    return plan_for(weights, target, limits->slots, limits->kv, SL_MAX(low * CONTEXT_STEP, least));
}

int sl_longest_context(const sl_weights *weights, const sl_target *target, int slots,
                       sl_kv_type kv) {
    sl_plan plan = plan_for(weights, target, slots, kv, sl_longest_allowed(weights));
    plan = lowered(weights, target, plan, CONTEXT_STEP);
    return fits(&plan, target) ? plan.limits.context : 0;
}

static sl_phrase remedy_for(const sl_weights *weights, const sl_target *target,
                            const sl_limits *limits) {
    sl_plan plain = plan_for(weights, target, limits->slots, limits->kv, limits->context);
    if (fits(&plain, target)) return (sl_phrase){"ask for a smaller pool or fewer snapshots"};
    int context = sl_longest_context(weights, target, limits->slots, limits->kv);
    sl_plan narrow = plan_for(weights, target, limits->slots, SL_KV_8, limits->context);
    bool narrow_fits = fits(&narrow, target);
    sl_phrase remedy = {"it would fit with --kv-bits 8"};
    if (context)
        (void)snprintf(remedy.text, sizeof remedy.text, "a context of %d would fit%s", context,
                       narrow_fits ? ", and so would this one with --kv-bits 8" : "");
    else if (!narrow_fits)
        (void)snprintf(remedy.text, sizeof remedy.text, "use a smaller model or quantization%s",
                       target->ops == &sl_cpu_backend ? "" : ", or the device cpu");
    return remedy;
}

sluice_status sl_plan_check(const sl_weights *weights, const sl_target *target, const sl_plan *plan,
                            sluice_error *error) {
    if (fits(plan, target)) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_MEMORY,
                   "too little memory: the model needs %s and %s to spare, but %s has %s free; %s",
                   sl_plan_phrase(plan).text, sl_bytes_phrase(SL_PLAN_HEADROOM).text,
                   target->info.name, sl_bytes_phrase(target->info.free_bytes).text,
                   remedy_for(weights, target, &plan->limits).text);
}

sluice_status sl_check_wishes(const sl_weights *weights, const sluice_options *options,
                              sl_demand demand, sluice_error *error) {
    int longest = sl_longest_allowed(weights);
    if (options->sequences < 0 || options->sequences > SL_MAX_SLOTS)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "%d sequences were asked for; the limit is %d",
                       options->sequences, SL_MAX_SLOTS);
    if (options->kv_bits && options->kv_bits != sl_kv_bits(SL_KV_16) &&
        options->kv_bits != sl_kv_bits(SL_KV_8))
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "a KV cache of %d bits was asked for; use 16 or 8", options->kv_bits);
    if (options->context < 0 || options->context > longest)
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "a context of %d was asked for, but the model allows 1 to %d tokens",
                       options->context, longest);
    if (demand.least > (size_t)longest)
        return sl_fail(error, SLUICE_ERR_CONTEXT,
                       "%s needs %zu tokens, but the model's longest context is %d", demand.work,
                       demand.least, longest);
    if (options->context && demand.least > (size_t)options->context)
        return sl_fail(error, SLUICE_ERR_CONTEXT, "%s needs %zu tokens, but the context is %d",
                       demand.work, demand.least, options->context);
    return SLUICE_OK;
}

sluice_status sl_plan_make(const sl_weights *weights, const sl_target *target,
                           const sluice_options *options, sl_demand demand, sl_plan *plan,
                           sluice_error *error) {
    SL_TRY(sl_check_wishes(weights, options, demand, error));
    if (options->pool_tokens || options->snapshot_bytes > 0)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "only a scheduler has a pool and snapshots");
    int slots = SL_MAX(options->sequences, 1);
    sl_kv_type kv = sl_kv_type_of(options);
    if (options->context) {
        *plan = plan_for(weights, target, slots, kv, options->context);
    } else {
        int preferred = (int)SL_MIN(demand.preferred, (size_t)sl_longest_allowed(weights));
        *plan = lowered(weights, target, plan_for(weights, target, slots, kv, preferred),
                        SL_MAX((int)demand.least, CONTEXT_STEP));
    }
    return sl_plan_check(weights, target, plan, error);
}
