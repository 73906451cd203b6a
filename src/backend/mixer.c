#include "backend/mixer.h"

#include <stdio.h>

size_t sl_layer_state_values(const sl_shape *shape, const sl_limits *limits) {
    return (size_t)sl_pool_slots(limits) * sl_gdn_outputs(shape) * shape->gdn.key_width;
}

size_t sl_layer_history_values(const sl_shape *shape, const sl_limits *limits) {
    return (size_t)sl_pool_slots(limits) * GDN_CONV_TAPS * sl_gdn_channels(shape);
}

void sl_list_pool(const sl_shape *shape, float *states, float *histories, float *rings,
                  sl_pool_array arrays[SL_POOL_ARRAYS]) {
    const sl_limits one = {.slots = 1};
    arrays[0] = (sl_pool_array){states, shape->gdn_layers, sl_layer_state_values(shape, &one)};
    arrays[1] = (sl_pool_array){histories, shape->gdn_layers, sl_layer_history_values(shape, &one)};
    arrays[2] = (sl_pool_array){rings, shape->drafter.kind == SL_MTP, sl_ring_values(shape)};
}

size_t sl_convolved_values(const sl_shape *shape, const sl_limits *limits, sl_gdn_options options) {
    return options.unfused ? (size_t)limits->pass_rows * sl_gdn_channels(shape) : 0;
}

static gdn_shape gdn_shape_of(const sl_shape *shape) {
    return (gdn_shape){.size = sizeof(gdn_shape),
                       .key_heads = shape->gdn.key_heads,
                       .value_heads = shape->gdn.value_heads,
                       .key_width = shape->gdn.key_width,
                       .value_width = shape->gdn.value_width,
                       .pairing = shape->gdn.pairing};
}

static size_t layer_log_bytes(const sl_shape *shape, int rows) {
    gdn_shape layer = gdn_shape_of(shape);
    size_t bytes = 0;
    if (shape->gdn_layers) (void)gdn_log_bytes(&layer, rows, &bytes);
    return bytes;
}

size_t sl_log_bytes(const sl_shape *shape, const sl_limits *limits) {
    return limits->drafts ? shape->gdn_layers * layer_log_bytes(shape, sl_logit_rows(limits)) : 0;
}

/* libgdn's own choice depends on the size of the batch, which the bits of a row must not. */
static gdn_kernel kernel_for(const sl_shape *shape, gdn_device device, sl_gdn_options options,
                             sl_row_kind kind) {
    if (options.kernel != GDN_KERNEL_AUTO) return options.kernel;
    if (device == GDN_DEVICE_CPU) return GDN_KERNEL_RECURRENT;
    if (shape->gdn.key_width != GDN_TUNED_WIDTH || shape->gdn.value_width != GDN_TUNED_WIDTH)
        return GDN_KERNEL_NAIVE;
    return kind == SL_GENERATED ? GDN_KERNEL_RECURRENT : GDN_KERNEL_CHUNKED;
}

sluice_status sl_mixer_check(const sl_shape *shape, gdn_device device, sl_gdn_options options,
                             sluice_error *error) {
    gdn_shape layer = gdn_shape_of(shape);
    gdn_context context = {.size = sizeof context, .device = device, .kernel = options.kernel};
    gdn_kernel chosen;
    if (shape->gdn_layers && gdn_chosen_kernel(&layer, 1, 1, &context, &chosen) != GDN_OK)
        return sl_fail(error, SLUICE_ERR_UNSUPPORTED, "the GDN kernel '%s' cannot be used: %s",
                       sl_gdn_kernel_name(options.kernel), gdn_last_error());
    return SLUICE_OK;
}

size_t sl_mixer_workspace_bytes(const sl_shape *shape, const sl_limits *limits, gdn_device device) {
    gdn_shape layer = gdn_shape_of(shape);
    gdn_context context = {.size = sizeof context, .device = device};
    size_t bytes = 0;
    if (shape->gdn_layers)
        (void)gdn_workspace_bytes(&layer, limits->slots, limits->pass_rows, &context, &bytes);
    return bytes;
}

sl_mixer_phrase sl_mixer_describe(const sl_shape *shape, gdn_device device, sl_gdn_options options,
                                  sl_row_kind kind) {
    sl_mixer_phrase phrase = {""};
    if (shape->gdn_layers)
        (void)snprintf(phrase.text, sizeof phrase.text, "%s GDN%s, ",
                       sl_gdn_kernel_name(kernel_for(shape, device, options, kind)),
                       options.unfused ? " in separate steps" : "");
    return phrase;
}

static gdn_rows floats(float *data, int stride) {
    return (gdn_rows){.data = data, .type = GDN_F32, .row_stride = stride};
}

static gdn_mixer mixer_of(const sl_mixer_call *call) {
    const sl_shape *shape = call->shape;
    float *z = call->projected + sl_gdn_channels(shape), *a = z + sl_gdn_outputs(shape);
    return (gdn_mixer){.size = sizeof(gdn_mixer),
                       .norm_epsilon = shape->norm_epsilon,
                       .conv = call->conv,
                       .decay_rate = call->decay_rate,
                       .dt_bias = call->dt_bias,
                       .norm = call->norm,
                       .qkv = floats(call->projected, call->projected_stride),
                       .a = floats(a, call->projected_stride),
                       .b = floats(a + shape->gdn.value_heads, call->projected_stride),
                       .z = floats(z, call->projected_stride),
                       .out = floats(call->mixed, sl_gdn_outputs(shape))};
}

static gdn_pool pool_of(const sl_mixer_call *call) {
    float *states = call->states + call->layer * sl_layer_state_values(call->shape, call->limits);
    return (gdn_pool){.size = sizeof(gdn_pool),
                      .slots = sl_pool_slots(call->limits),
                      .initial = states,
                      .final = states,
                      .history = call->histories +
                                 call->layer * sl_layer_history_values(call->shape, call->limits)};
}

/* What gdn_mix does, with the rule's outputs normed where they lie. */
static gdn_status mix_in_steps(const gdn_shape *shape, const gdn_mixer *mixer, gdn_rows convolved,
                               const gdn_pool *pool, const gdn_batch *batch,
                               const gdn_context *context) {
    int keys = shape->key_heads * shape->key_width, stride = (int)convolved.row_stride;
    float *q = convolved.data, *k = q + keys, *v = k + keys;
    gdn_rule rule = {.size = sizeof rule,
                     .flags = GDN_NORMALIZE_QK | GDN_BETA_IS_LOGIT,
                     .q = floats(q, stride),
                     .k = floats(k, stride),
                     .v = floats(v, stride),
                     .out = mixer->out,
                     .g = mixer->a,
                     .beta = mixer->b,
                     .decay_rate = mixer->decay_rate,
                     .dt_bias = mixer->dt_bias};
    gdn_status status = gdn_convolve(shape, mixer, &convolved, pool, batch, context);
    if (status == GDN_OK) status = gdn_delta_rule(shape, &rule, pool, batch, context);
    if (status == GDN_OK) status = gdn_gated_norm(shape, mixer, &mixer->out, batch->rows, context);
    return status;
}

static gdn_context context_of(const sl_mixer_call *call) {
    gdn_context context = call->context;
    context.size = sizeof context;
    context.kernel = kernel_for(call->shape, context.device, call->options, call->pass->kind);
    return context;
}

void sl_mix(const sl_mixer_call *call, sluice_error *failure) {
    const sl_pass *pass = call->pass;
    bool verifies = pass->job == SL_VERIFY;
    gdn_shape shape = gdn_shape_of(call->shape);
    gdn_mixer mixer = mixer_of(call);
    gdn_pool pool = pool_of(call);
    gdn_batch batch = {.size = sizeof batch,
                       .sequences = pass->run_count,
                       .rows = pass->rows,
                       .starts = pass->kind == SL_GENERATED && !verifies ? NULL : call->starts,
                       .slots = call->slots,
                       .positions = call->positions,
                       .snapshots = pass->save_count,
                       .snapshot_rows = call->save_rows,
                       .snapshot_slots = call->save_slots};
    if (verifies) batch.log = call->log + call->layer * layer_log_bytes(call->shape, pass->rows);
    gdn_context context = context_of(call);
    /* The layer's pool was last written by another pass, and this step needs no workspace. */
    if (pass->kind == SL_GENERATED && context.kernel == GDN_KERNEL_RECURRENT)
        context.flags = GDN_OVERLAP_LAUNCH;

    gdn_rows convolved = floats(call->convolved, sl_gdn_channels(call->shape));
    gdn_status status = call->options.unfused
                            ? mix_in_steps(&shape, &mixer, convolved, &pool, &batch, &context)
                            : gdn_mix(&shape, &mixer, &pool, &batch, &context);
    if (status != GDN_OK && failure->status == SLUICE_OK)
        sl_error_set(failure, SLUICE_ERR_DEVICE, "libgdn: %s", gdn_last_error());
}

/* The layers' pools and logs lie end to end, so one call settles them all. */
sluice_status sl_keep(const sl_mixer_call *call, const sl_kept_rows *kept, sluice_error *error) {
    int layers = call->shape->gdn_layers;
    if (!layers) return SLUICE_OK;
    gdn_shape shape = gdn_shape_of(call->shape);
    gdn_pool pool = pool_of(call);
    pool.slots *= layers;
    gdn_batch batch = {.size = sizeof batch,
                       .sequences = layers * call->pass->run_count,
                       .rows = layers * call->pass->rows,
                       .starts = kept->starts,
                       .slots = kept->slots,
                       .positions = kept->positions,
                       .log = call->log};
    gdn_context context = context_of(call);
    if (gdn_keep(&shape, kept->counts, &pool, &batch, &context) != GDN_OK)
        return sl_fail(error, SLUICE_ERR_DEVICE, "libgdn: %s", gdn_last_error());
    return SLUICE_OK;
}
