/* The memory plan of a scheduler's engine. What the options leave open is shared out of the memory
 * that is spare: first sequences, then snapshots, and the rest to the pool. */
#include "backend/mixer.h"
#include "base/sizes.h"
#include "engine/plan.h"
#include "engine/plan_parts.h"

#include <stdio.h>

enum {
    MAX_POOL_TOKENS = 1 << 28,
    MAX_SNAPSHOTS = 4096,
    LEAST_POOL_TOKENS = 256,
    USEFUL_POOL_TOKENS = 4096, /* come before further sequences and snapshots */

    /* The most that the defaults take. */
    GPU_SEQUENCES = 32,
    CPU_SEQUENCES = 8,
    USUAL_SNAPSHOTS = 256,
    USUAL_POOL_TOKENS = 1 << 20,
    CONTEXTS_IN_POOL = 8,    /* or one for each sequence, if that is more */
    PARTS_FOR_SEQUENCES = 4, /* one in so many parts of what is spare */
    PARTS_FOR_SNAPSHOTS = 3
};

/* The host has other uses for its memory, so the defaults take half of it, up to this. */
static const size_t CPU_SPARE_BYTES = (size_t)6 << 30;

typedef struct {
    const sl_weights *weights;
    const sl_target *target;
    sl_kv_type kv;
    int slots, snapshots, pool_tokens;
    int context; /* where the pool has room for it */
} sizing;

static sl_plan plan_of(sizing wanted) {
    sl_limits limits = sl_limits_for(wanted.target, wanted.slots, wanted.kv,
                                     SL_MIN(wanted.context, wanted.pool_tokens));
    limits.pages = SL_DIVIDE_UP(wanted.pool_tokens, SL_PAGE_TOKENS);
    limits.snapshots = wanted.snapshots;
    return sl_plan_for(wanted.weights, wanted.target, limits);
}

static size_t bytes_of(sizing wanted) {
    sl_plan plan = plan_of(wanted);
    return sl_plan_bytes(&plan);
}

static size_t left_of(size_t budget, sizing wanted) {
    return budget - SL_MIN(bytes_of(wanted), budget);
}

/* Raises `*member` of `*wanted` to the most that stays within `budget`, in steps of `unit`. */
static void grow(sizing *wanted, int *member, int most, int unit, size_t budget) {
    int least = *member, low = 0,
        high = SL_DIVIDE_UP(most, unit) + 1; /* `high` steps are too many */
    while (high - low > 1) {
        int middle = (low + high) / 2;
        *member = SL_MAX(SL_MIN(middle * unit, most), least);
        if (bytes_of(*wanted) <= budget)
            low = middle;
        else
            high = middle;
    }
    *member = SL_MAX(SL_MIN(low * unit, most), least);
}

static size_t with_part_of_spare(sizing wanted, size_t budget, int parts) {
    return bytes_of(wanted) + left_of(budget, wanted) / (size_t)parts;
}

size_t sl_snapshot_bytes(const sl_shape *shape) {
    const sl_limits one = {.snapshots = 1};
    size_t layer_values = sl_layer_state_values(shape, &one) + sl_layer_history_values(shape, &one);
    return (shape->gdn_layers * layer_values + sl_ring_values(shape)) * sizeof(float);
}

static int snapshots_in(int64_t bytes, const sl_shape *shape) {
    if (bytes <= 0 || !shape->gdn_layers) return 0;
    return (int)SL_MIN((size_t)bytes / sl_snapshot_bytes(shape), MAX_SNAPSHOTS);
}

/* `wanted` has the least of everything that the options leave open. */
static sizing filled_out(sizing wanted, const sluice_options *options) {
    bool on_cpu = wanted.target->ops == &sl_cpu_backend;
    size_t free_bytes = wanted.target->info.free_bytes;
    size_t budget = free_bytes - SL_MIN(SL_PLAN_HEADROOM, free_bytes);
    if (!options->pool_tokens)
        grow(&wanted, &wanted.pool_tokens, SL_MIN(USEFUL_POOL_TOKENS, wanted.context),
             LEAST_POOL_TOKENS, budget);
    if (on_cpu) budget = bytes_of(wanted) + SL_MIN(left_of(budget, wanted) / 2, CPU_SPARE_BYTES);

    if (!options->sequences)
        grow(&wanted, &wanted.slots, on_cpu ? CPU_SEQUENCES : GPU_SEQUENCES, 1,
             with_part_of_spare(wanted, budget, PARTS_FOR_SEQUENCES));
    if (!options->snapshot_bytes && wanted.weights->shape.gdn_layers)
        grow(&wanted, &wanted.snapshots, USUAL_SNAPSHOTS, 1,
             with_part_of_spare(wanted, budget, PARTS_FOR_SNAPSHOTS));
    int64_t contexts = (int64_t)wanted.context * SL_MAX(wanted.slots, CONTEXTS_IN_POOL);
    if (!options->pool_tokens)
        grow(&wanted, &wanted.pool_tokens, (int)SL_MIN(contexts, USUAL_POOL_TOKENS),
             LEAST_POOL_TOKENS, budget);
    return wanted;
}

static sluice_status check_pool(const sluice_options *options, sluice_error *error) {
    int least = SL_MAX(options->context, SL_PAGE_TOKENS);
    if (options->pool_tokens &&
        (options->pool_tokens < least || options->pool_tokens > MAX_POOL_TOKENS))
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "a pool of %lld tokens was asked for; it must hold %sfrom %d to %d",
                       (long long)options->pool_tokens, options->context ? "the context, so " : "",
                       least, MAX_POOL_TOKENS);
    return SLUICE_OK;
}

sluice_status sl_plan_shared(const sl_weights *weights, const sl_target *target,
                             const sluice_options *options, sl_plan *plan, sluice_error *error) {
    SL_TRY(sl_check_wishes(weights, options, sl_usual_demand(), error));
    SL_TRY(check_pool(options, error));
    int usual_context = sl_longest_allowed(weights);
    if (target->ops == &sl_cpu_backend) usual_context = SL_MIN(usual_context, SL_DEFAULT_CONTEXT);
    sizing least = {.weights = weights,
                    .target = target,
                    .kv = sl_kv_type_of(options),
                    .slots = SL_MAX(options->sequences, 1),
                    .snapshots = snapshots_in(options->snapshot_bytes, &weights->shape),
                    .pool_tokens = options->pool_tokens
                                       ? (int)options->pool_tokens
                                       : SL_MAX(options->context, LEAST_POOL_TOKENS),
                    .context = options->context ? options->context : usual_context};
    *plan = plan_of(filled_out(least, options));
    return sl_plan_check(weights, target, plan, error);
}

sl_phrase sl_sharing_phrase(const sl_shape *shape, const sl_limits *limits) {
    char cache[128] = "";
    if (limits->snapshots)
        (void)snprintf(cache, sizeof cache, " and %d snapshots (%.24s of the state)",
                       limits->snapshots,
                       sl_bytes_phrase((size_t)limits->snapshots * sl_snapshot_bytes(shape)).text);
    else if (shape->gdn_layers)
        (void)snprintf(cache, sizeof cache, "; without snapshots, no prompt is cached");
    sl_phrase phrase;
    (void)snprintf(phrase.text, sizeof phrase.text,
                   "%d sequence%s at once, with a pool of %d tokens%s", limits->slots,
                   limits->slots == 1 ? "" : "s", limits->pages * SL_PAGE_TOKENS, cache);
    return phrase;
}
