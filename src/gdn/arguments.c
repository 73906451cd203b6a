#include "gdn/arguments.h"
#include "gdn/elements.h"
#include "gdn/select.h"
#include "gdn/sized.h"

#include <inttypes.h>

enum {
    MAX_HEADS = 4096,
    MAX_SEQUENCES = 1 << 20,
    MAX_SNAPSHOTS = 1 << 20,
    MAX_ROWS = 1 << 30,
    VECTOR_ELEMENTS = 4,
    LOG_ALIGNMENT = 16,
    WORKSPACE_ALIGNMENT = 256
};

/* In elements. Beyond any memory, and small enough that no offset overflows. */
#define MAX_SPAN (INT64_C(1) << 56)

static bool within(int64_t value, int64_t low, int64_t high) {
    return low <= value && value <= high;
}

static bool aligned(const void *pointer, size_t bytes) {
    return (uintptr_t)pointer % bytes == 0;
}

/* For floats and indexes, which have one size. */
static gdn_status check_array(const void *array, bool needed, const char *name) {
    GDN_REQUIRE(array || !needed, "%s is null", name);
    GDN_REQUIRE(aligned(array, sizeof(float)), "%s is not aligned to its type", name);
    return GDN_OK;
}

#define CHECK_ARRAY(array, needed) GDN_TRY(check_array(array, needed, #array))

static void tune_floats(gdn_call *call, const void *floats) {
    call->tuned &= aligned(floats, VECTOR_ELEMENTS * sizeof(float));
}

/* ---- Shape and context ---- */

gdn_status gdn_check_shape(const gdn_shape *shape) {
    GDN_REQUIRE(within(shape->key_heads, 1, MAX_HEADS) && within(shape->value_heads, 1, MAX_HEADS),
                "key_heads and value_heads are %d and %d; both must be 1 to %d", shape->key_heads,
                shape->value_heads, MAX_HEADS);
    GDN_REQUIRE(shape->value_heads % shape->key_heads == 0,
                "value_heads, %d, is not a multiple of key_heads, %d", shape->value_heads,
                shape->key_heads);
    GDN_REQUIRE(within(shape->key_width, 1, GDN_MAX_WIDTH) &&
                    within(shape->value_width, 1, GDN_MAX_WIDTH),
                "key_width and value_width are %d and %d; both must be 1 to %d", shape->key_width,
                shape->value_width, GDN_MAX_WIDTH);
    GDN_REQUIRE(within(shape->pairing, GDN_PAIRING_GROUPED, GDN_PAIRING_TILED),
                "pairing %d is unknown", (int)shape->pairing);
    return GDN_OK;
}

gdn_status gdn_check_counts(int sequences, int rows) {
    GDN_REQUIRE(within(sequences, 0, MAX_SEQUENCES), "a call takes 0 to %d sequences, not %d",
                MAX_SEQUENCES, sequences);
    GDN_REQUIRE(within(rows, 0, MAX_ROWS), "a call takes 0 to %d rows, not %d", MAX_ROWS, rows);
    return GDN_OK;
}

static gdn_status check_context(const gdn_context *context) {
    GDN_REQUIRE(within(context->device, GDN_DEVICE_CPU, GDN_DEVICE_CUDA), "device %d is unknown",
                (int)context->device);
    GDN_REQUIRE(within(context->kernel, GDN_KERNEL_AUTO, GDN_KERNEL_CHUNKED_PORTABLE),
                "kernel %d is unknown", (int)context->kernel);
    GDN_REQUIRE(!(context->flags & ~(uint32_t)(GDN_OVERLAP_LAUNCH | GDN_CHECK_VALUES)),
                "context->flags, %#x, has an unknown flag", context->flags);
    GDN_REQUIRE(context->threads >= 0, "threads is %d; it must not be negative", context->threads);
    return GDN_OK;
}

gdn_status gdn_check_workspace(const gdn_context *context, size_t needed) {
    GDN_REQUIRE(context->workspace_bytes >= needed, "the workspace has %zu bytes of the %zu needed",
                context->workspace_bytes, needed);
    if (!context->workspace_bytes) return GDN_OK;
    GDN_REQUIRE(context->workspace, "the workspace is null, but workspace_bytes is not 0");
    GDN_REQUIRE(aligned(context->workspace, WORKSPACE_ALIGNMENT),
                "the workspace is not aligned to %d bytes", WORKSPACE_ALIGNMENT);
    return GDN_OK;
}

gdn_status gdn_begin_call(gdn_call *call, const gdn_shape *shape, const gdn_context *context) {
    GDN_ADOPT(shape);
    GDN_TRY(gdn_check_shape(shape));
    GDN_TRY(check_context(context));
    *call = (gdn_call){.shape = *shape, .tuned = gdn_has_tuned_widths(shape)};
    return GDN_OK;
}

/* ---- Batch and pool ---- */

gdn_status gdn_take_batch(gdn_call *call, const gdn_batch *batch) {
    GDN_ADOPT(batch);
    GDN_TRY(gdn_check_counts(batch->sequences, batch->rows));
    GDN_REQUIRE(batch->sequences || !batch->rows, "the batch has %d rows but no sequences",
                batch->rows);
    GDN_REQUIRE(batch->starts || !batch->rows || batch->rows % batch->sequences == 0,
                "batch->starts is null, and %d rows are not a multiple of %d sequences",
                batch->rows, batch->sequences);
    GDN_REQUIRE(within(batch->snapshots, 0, MAX_SNAPSHOTS) && batch->snapshots <= batch->rows,
                "a call takes 0 to %d snapshots, and one a row at most, not %d", MAX_SNAPSHOTS,
                batch->snapshots);
    CHECK_ARRAY(batch->starts, false);
    CHECK_ARRAY(batch->slots, false);
    CHECK_ARRAY(batch->positions, false);
    CHECK_ARRAY(batch->snapshot_rows, batch->snapshots);
    CHECK_ARRAY(batch->snapshot_slots, batch->snapshots);
    GDN_REQUIRE(aligned(batch->log, LOG_ALIGNMENT), "batch->log is not aligned to %d bytes",
                LOG_ALIGNMENT);
    GDN_REQUIRE(!batch->log || !batch->snapshots, "drafts (batch->log) take no snapshots");
    call->batch = *batch;
    return GDN_OK;
}

static gdn_status take_states(gdn_call *call, const gdn_pool *pool) {
    int64_t packed = (int64_t)gdn_values(&call->shape) * call->shape.key_width;
    int64_t stride = pool->slot_stride ? pool->slot_stride : packed;
    GDN_REQUIRE(within(pool->layout, GDN_STATE_VALUE_KEY, GDN_STATE_KEY_VALUE),
                "state layout %d is unknown", (int)pool->layout);
    GDN_REQUIRE(within(stride, packed, MAX_SPAN / (pool->slots + INT64_C(1))),
                "pool->slot_stride, %" PRId64 ", does not suit %d slots of %" PRId64 " floats",
                stride, pool->slots, packed);
    CHECK_ARRAY(pool->initial, false);
    CHECK_ARRAY(pool->final, false);
    GDN_REQUIRE(pool->final || !call->batch.snapshots, "snapshots need pool->final, which is null");
    call->pool.layout = pool->layout;
    call->pool.initial = pool->initial;
    call->pool.final = pool->final;
    call->pool.slot_stride = stride;
    tune_floats(call, pool->initial);
    tune_floats(call, pool->final);
    call->tuned &= stride % VECTOR_ELEMENTS == 0;
    return GDN_OK;
}

static gdn_status take_history(gdn_call *call, const gdn_pool *pool) {
    const gdn_batch *batch = &call->batch;
    CHECK_ARRAY(pool->history, batch->sequences);
    GDN_REQUIRE(batch->positions || !batch->sequences,
                "batch->positions is null, and the convolution's history needs them");
    call->pool.history = pool->history;
    tune_floats(call, pool->history);
    return GDN_OK;
}

gdn_status gdn_take_pool(gdn_call *call, const gdn_pool *pool, unsigned parts) {
    const gdn_batch *batch = &call->batch;
    GDN_ADOPT(pool);
    GDN_REQUIRE(pool->slots >= (batch->sequences ? 1 : 0), "the pool has %d slots", pool->slots);
    GDN_REQUIRE(batch->slots || batch->sequences <= pool->slots,
                "batch->slots is null, and the pool has %d slots for %d sequences", pool->slots,
                batch->sequences);
    call->pool = (gdn_pool){.size = sizeof(gdn_pool), .slots = pool->slots};
    if (parts & GDN_STATES) GDN_TRY(take_states(call, pool));
    if (parts & GDN_HISTORY) GDN_TRY(take_history(call, pool));
    return GDN_OK;
}

gdn_status gdn_take_kept(gdn_call *call, const int32_t *kept, const gdn_pool *pool) {
    const gdn_batch *batch = &call->batch;
    GDN_ADOPT(pool);
    GDN_TRY(gdn_take_pool(call, pool, GDN_STATES));
    if (pool->history) GDN_TRY(take_history(call, pool));
    CHECK_ARRAY(kept, batch->sequences);
    GDN_REQUIRE(batch->log || !batch->rows, "batch->log is null, so there are no drafts to keep");
    return GDN_OK;
}

/* ---- Rows ---- */

typedef enum { KEY_HEADS, VALUE_HEADS, CHANNELS, GATES } rows_kind;

/* Whether no two heads share an element, with rows or with heads outermost. */
static bool disjoint(const gdn_rows *rows, int count, int heads, int width) {
    int64_t row_span = (heads - 1) * rows->head_stride + width;
    int64_t head_span = (count - 1) * rows->row_stride + width;
    if (count <= 1 && heads == 1) return true;
    if (count <= 1) return rows->head_stride >= width;
    if (heads == 1) return rows->row_stride >= width;
    return (rows->head_stride >= width && rows->row_stride >= row_span) ||
           (rows->row_stride >= width && rows->head_stride >= head_span);
}

static gdn_status resolve_strides(gdn_rows *rows, int count, int heads, int width,
                                  const char *name) {
    if (!rows->head_stride) rows->head_stride = width;
    GDN_REQUIRE(within(rows->head_stride, 1, MAX_SPAN / heads),
                "%s has the impossible head_stride %" PRId64, name, rows->head_stride);
    if (!rows->row_stride) rows->row_stride = heads * rows->head_stride;
    GDN_REQUIRE(within(rows->row_stride, 1, MAX_SPAN / (count + 1)),
                "%s has the impossible row_stride %" PRId64, name, rows->row_stride);
    GDN_REQUIRE(disjoint(rows, count, heads, width),
                "%s overlaps itself: row_stride %" PRId64 " and head_stride %" PRId64
                " are too short for %d x %d x %d elements",
                name, rows->row_stride, rows->head_stride, count, heads, width);
    return GDN_OK;
}

static gdn_status take_rows(gdn_call *call, gdn_rows *to, const gdn_rows *from, rows_kind kind,
                            const char *name) {
    const gdn_shape *shape = &call->shape;
    const int heads[] = {shape->key_heads, shape->value_heads, 1, shape->value_heads};
    const int widths[] = {shape->key_width, shape->value_width, gdn_channels(shape), 1};
    GDN_REQUIRE(from, "%s is null", name);
    GDN_REQUIRE(from->data || !call->batch.rows, "%s.data is null", name);
    GDN_REQUIRE(within(from->type, GDN_F32, GDN_BF16), "%s has the unknown type %d", name,
                (int)from->type);
    size_t bytes = gdn_element_bytes(from->type);
    GDN_REQUIRE(aligned(from->data, bytes), "%s.data is not aligned to its type", name);
    GDN_REQUIRE(kind != CHANNELS || !from->head_stride,
                "%s has rows of channels, so its head_stride must be 0", name);
    *to = *from;
    GDN_TRY(resolve_strides(to, call->batch.rows, heads[kind], widths[kind], name));
    if (kind != GATES)
        call->tuned &= aligned(to->data, VECTOR_ELEMENTS * bytes) &&
                       (to->row_stride | to->head_stride) % VECTOR_ELEMENTS == 0;
    return GDN_OK;
}

#define TAKE_ROWS(to, from, kind) GDN_TRY(take_rows(call, &(to), &(from), kind, #from))

/* ---- Rule and mixer ---- */

static float default_scale(const gdn_shape *shape) {
    return 1 / sqrtf((float)shape->key_width);
}

gdn_status gdn_take_rule(gdn_call *call, const gdn_rule *rule) {
    GDN_ADOPT(rule);
    GDN_REQUIRE(
        !(rule->flags & ~(uint32_t)(GDN_NORMALIZE_QK | GDN_BETA_IS_LOGIT | GDN_DOUBLE_BETA)),
        "rule->flags, %#x, has an unknown flag", rule->flags);
    GDN_REQUIRE(isfinite(rule->scale), "rule->scale is not finite");
    CHECK_ARRAY(rule->decay_rate, rule->dt_bias);
    CHECK_ARRAY(rule->dt_bias, rule->decay_rate);
    GDN_REQUIRE(!rule->decay_rate || rule->g.data || !call->batch.rows,
                "rule->decay_rate needs raw gates, but rule->g.data is null");
    call->rule = (gdn_rule){.size = sizeof(gdn_rule),
                            .flags = rule->flags,
                            .scale = rule->scale != 0 ? rule->scale : default_scale(&call->shape),
                            .decay_rate = rule->decay_rate,
                            .dt_bias = rule->dt_bias};
    TAKE_ROWS(call->rule.q, rule->q, KEY_HEADS);
    TAKE_ROWS(call->rule.k, rule->k, KEY_HEADS);
    TAKE_ROWS(call->rule.v, rule->v, VALUE_HEADS);
    TAKE_ROWS(call->rule.out, rule->out, VALUE_HEADS);
    if (rule->g.data) TAKE_ROWS(call->rule.g, rule->g, GATES);
    if (rule->beta.data) TAKE_ROWS(call->rule.beta, rule->beta, GATES);
    GDN_REQUIRE(rule->v.type == rule->out.type, "rule->v and rule->out must have one type");
    return GDN_OK;
}

static gdn_status take_first_step(gdn_call *call, const gdn_mixer *mixer) {
    CHECK_ARRAY(mixer->conv, true);
    call->conv = mixer->conv;
    tune_floats(call, mixer->conv);
    TAKE_ROWS(call->qkv, mixer->qkv, CHANNELS);
    return GDN_OK;
}

static gdn_status take_last_step(gdn_call *call, const gdn_mixer *mixer) {
    CHECK_ARRAY(mixer->norm, true);
    GDN_REQUIRE(mixer->norm_epsilon > 0 && isfinite(mixer->norm_epsilon),
                "mixer->norm_epsilon must be positive and finite");
    call->norm = mixer->norm;
    call->norm_epsilon = mixer->norm_epsilon;
    tune_floats(call, mixer->norm);
    TAKE_ROWS(call->z, mixer->z, VALUE_HEADS);
    TAKE_ROWS(call->rule.out, mixer->out, VALUE_HEADS);
    return GDN_OK;
}

static gdn_rows heads_from(const gdn_rows *channels, int first, int width) {
    return (gdn_rows){.data = channels->data ? gdn_element_address(channels, first) : NULL,
                      .type = channels->type,
                      .row_stride = channels->row_stride,
                      .head_stride = width};
}

gdn_status gdn_take_mixer(gdn_call *call, const gdn_mixer *mixer) {
    const gdn_shape *shape = &call->shape;
    GDN_ADOPT(mixer);
    CHECK_ARRAY(mixer->decay_rate, true);
    CHECK_ARRAY(mixer->dt_bias, true);
    GDN_TRY(take_first_step(call, mixer));
    call->rule = (gdn_rule){.size = sizeof(gdn_rule),
                            .flags = GDN_NORMALIZE_QK | GDN_BETA_IS_LOGIT,
                            .scale = default_scale(shape),
                            .q = heads_from(&call->qkv, 0, shape->key_width),
                            .k = heads_from(&call->qkv, gdn_keys(shape), shape->key_width),
                            .v = heads_from(&call->qkv, 2 * gdn_keys(shape), shape->value_width),
                            .decay_rate = mixer->decay_rate,
                            .dt_bias = mixer->dt_bias};
    TAKE_ROWS(call->rule.g, mixer->a, GATES);
    TAKE_ROWS(call->rule.beta, mixer->b, GATES);
    return take_last_step(call, mixer);
}

gdn_status gdn_take_convolution(gdn_call *call, const gdn_mixer *mixer, const gdn_rows *out) {
    GDN_ADOPT(mixer);
    GDN_TRY(take_first_step(call, mixer));
    return take_rows(call, &call->rule.out, out, CHANNELS, "out");
}

gdn_status gdn_take_gated_norm(gdn_call *call, const gdn_mixer *mixer, const gdn_rows *o) {
    GDN_ADOPT(mixer);
    GDN_TRY(take_last_step(call, mixer));
    return take_rows(call, &call->rule.v, o, VALUE_HEADS, "o");
}
