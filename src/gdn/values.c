#include "gdn/values.h"
#include "gdn/elements.h"
#include "gdn/status.h"

#include <stdlib.h>

#define MAX_BETA 2.0f
#define MAX_CHUNKED_KEY_LENGTH 8.0f
#define ROUNDING_SLACK 1.01f /* a unit key rounded to bf16 can have |k|^2 this large */

enum { MAX_BLOCKS = 10 }; /* five arrays of indexes, four of the rule, and the sorted slots */

/* The first failure sticks, and later fetches give NULL. */
typedef struct {
    const gdn_device_ops *ops;
    const gdn_context *context;
    gdn_status status;
    void *blocks[MAX_BLOCKS];
    int count;
} copies;

static void *allocate(copies *host, size_t bytes) {
    if (host->status != GDN_OK) return NULL;
    void *block = host->blocks[host->count++] = malloc(bytes);
    if (!block)
        host->status =
            gdn_fail(GDN_ERR_UNSUPPORTED, "no %zu bytes of memory to check values", bytes);
    return block;
}

static void *fetch(copies *host, const void *array, size_t bytes) {
    void *copy = array && bytes ? allocate(host, bytes) : NULL;
    if (copy) host->status = host->ops->read(copy, array, bytes, host->context);
    return copy;
}

static void fetch_indexes(copies *host, const int32_t **indexes, int count) {
    *indexes = fetch(host, *indexes, count * sizeof(int32_t));
}

static void fetch_rows(copies *host, gdn_rows *rows, int count, int heads, int width) {
    size_t span = count ? gdn_head_start(rows, count - 1, heads - 1) + width : 0;
    rows->data = fetch(host, rows->data, span * gdn_element_bytes(rows->type));
}

/* Points the call at copies. A key that the rule normalizes needs no check, and loses its data. */
static void fetch_call(copies *host, gdn_call *call) {
    const gdn_shape *shape = &call->shape;
    gdn_batch *batch = &call->batch;
    gdn_rule *rule = &call->rule;
    fetch_indexes(host, &batch->starts, batch->sequences + 1);
    fetch_indexes(host, &batch->slots, batch->sequences);
    fetch_indexes(host, &batch->positions, batch->sequences);
    fetch_indexes(host, &batch->snapshot_rows, batch->snapshots);
    fetch_indexes(host, &batch->snapshot_slots, batch->snapshots);
    if (rule->decay_rate) rule->g.data = NULL; /* a raw gate may have any value */
    if (rule->flags & GDN_NORMALIZE_QK) rule->k.data = NULL;
    rule->decay_rate = fetch(host, rule->decay_rate, shape->value_heads * sizeof(float));
    fetch_rows(host, &rule->g, batch->rows, shape->value_heads, 1);
    fetch_rows(host, &rule->beta, batch->rows, shape->value_heads, 1);
    fetch_rows(host, &rule->k, batch->rows, shape->key_heads, shape->key_width);
}

static gdn_status check_sequences(const gdn_call *call) {
    const gdn_batch *batch = &call->batch;
    int first = gdn_first_row(batch, 0), end = gdn_first_row(batch, batch->sequences);
    GDN_REQUIRE(first == 0 && end == batch->rows,
                "batch->starts runs from %d to %d, not from 0 to the %d rows", first, end,
                batch->rows);
    for (int i = 0; i < batch->sequences; i++) {
        gdn_sequence sequence = gdn_sequence_at(call, i);
        GDN_REQUIRE(sequence.first_row <= sequence.end_row, "batch->starts falls after index %d",
                    i);
        int64_t rows = (int64_t)sequence.end_row - sequence.first_row;
        GDN_REQUIRE(sequence.padding ||
                        (sequence.position >= 0 && sequence.position <= INT32_MAX - rows),
                    "batch->positions[%d] is %d: negative, or too large to add %d rows to", i,
                    sequence.position, (int)rows);
    }
    return GDN_OK;
}

static gdn_status check_snapshots(const gdn_call *call) {
    const gdn_batch *batch = &call->batch;
    for (int i = 0, previous = -1; i < batch->snapshots; previous = batch->snapshot_rows[i++]) {
        int row = batch->snapshot_rows[i], slot = batch->snapshot_slots[i];
        GDN_REQUIRE(previous < row && row < batch->rows,
                    "batch->snapshot_rows[%d] is %d; they must rise within the %d rows", i, row,
                    batch->rows);
        GDN_REQUIRE(0 <= slot && slot < call->pool.slots,
                    "batch->snapshot_slots[%d] is %d, outside the pool's %d slots", i, slot,
                    call->pool.slots);
    }
    return GDN_OK;
}

static int compare_slots(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b; /* neither is negative */
}

/* `used` has room for a slot of each sequence and snapshot. */
static gdn_status check_distinct_slots(const gdn_call *call, int32_t *used) {
    const gdn_batch *batch = &call->batch;
    int count = 0;
    for (int i = 0; i < batch->sequences; i++) {
        gdn_sequence sequence = gdn_sequence_at(call, i);
        if (!sequence.padding) used[count++] = sequence.slot;
    }
    for (int i = 0; i < batch->snapshots; i++) used[count++] = batch->snapshot_slots[i];
    qsort(used, count, sizeof *used, compare_slots);
    for (int i = 1; i < count; i++)
        GDN_REQUIRE(used[i - 1] != used[i],
                    "slot %d is used twice; batch->slots and snapshot_slots must be distinct",
                    used[i]);
    return GDN_OK;
}

static gdn_status check_chunked_strength(const gdn_call *call, int row, int head, float strength) {
    GDN_REQUIRE(call->kernel < GDN_KERNEL_CHUNKED || strength <= ROUNDING_SLACK,
                "beta * |k|^2 is %g at row %d, head %d; the chunked kernels take up to 1", strength,
                row, head);
    return GDN_OK;
}

static gdn_status check_key(const gdn_call *call, int row, int head, float beta) {
    const gdn_rows *k = &call->rule.k;
    int64_t start = gdn_head_start(k, row, gdn_key_head(&call->shape, head));
    float squares = 0;
    for (int i = 0; i < call->shape.key_width; i++)
        squares += gdn_element(k, start + i) * gdn_element(k, start + i);
    GDN_REQUIRE(beta * squares <= MAX_BETA * ROUNDING_SLACK,
                "beta * |k|^2 is %g at row %d, head %d; past 2 the rule diverges, so normalize k",
                beta * squares, row, head);
    GDN_TRY(check_chunked_strength(call, row, head, beta * squares));
    GDN_REQUIRE(call->kernel < GDN_KERNEL_CHUNKED || sqrtf(squares) <= MAX_CHUNKED_KEY_LENGTH,
                "|k| is %g at row %d, head %d; the chunked kernels take up to %g", sqrtf(squares),
                row, head, MAX_CHUNKED_KEY_LENGTH);
    return GDN_OK;
}

static gdn_status check_row(const gdn_call *call, int row) {
    for (int head = 0; head < call->shape.value_heads; head++) {
        float g = gdn_g_at(&call->rule, row, head), beta = gdn_beta_at(&call->rule, row, head);
        GDN_REQUIRE(g <= 0,
                    "g is %g at row %d, head %d; it is the logarithm of the decay, never positive",
                    g, row, head);
        GDN_REQUIRE(0 <= beta && beta <= MAX_BETA, "beta is %g at row %d, head %d, outside 0 to 2",
                    beta, row, head);
        GDN_TRY(call->rule.k.data ? check_key(call, row, head, beta)
                                  : check_chunked_strength(call, row, head, beta));
    }
    return GDN_OK;
}

static gdn_status check_rule(const gdn_call *call) {
    const float *decay_rate = call->rule.decay_rate;
    for (int head = 0; decay_rate && head < call->shape.value_heads; head++)
        GDN_REQUIRE(decay_rate[head] <= 0,
                    "decay_rate[%d] is %g; it is -exp(A_log), never positive", head,
                    decay_rate[head]);
    for (int i = 0; i < call->batch.sequences; i++) {
        gdn_sequence sequence = gdn_sequence_at(call, i);
        for (int row = sequence.first_row; row < sequence.end_row && !sequence.padding; row++)
            GDN_TRY(check_row(call, row));
    }
    return GDN_OK;
}

static gdn_status check_copy(copies *host, gdn_call call) {
    fetch_call(host, &call);
    int32_t *used = allocate(host, (call.batch.sequences + call.batch.snapshots) * sizeof *used);
    GDN_TRY(host->status);
    GDN_TRY(check_sequences(&call));
    GDN_TRY(check_snapshots(&call));
    GDN_TRY(check_distinct_slots(&call, used));
    return check_rule(&call);
}

gdn_status gdn_check_values(const gdn_call *call, const gdn_device_ops *ops,
                            const gdn_context *context) {
    copies host = {.ops = ops, .context = context};
    gdn_status status = check_copy(&host, *call);
    for (int i = 0; i < MAX_BLOCKS; i++) free(host.blocks[i]);
    return status;
}
