/* One value head's recurrence, in fp32.
 *
 * Mapping:  rows of S are independent, so a strip of LANES rows stays in L1 while it takes a burst
 *           of tokens. Its LANES dot products are summed together, into one vector of u or of o.
 *           Between bursts the strips wait on the stack, 256 KiB of it at the greatest width.
 * Numerics: a token's arithmetic does not depend on its place in a burst, so any way of cutting a
 *           sequence into calls gives the same bits. */
#include "base/sizes.h"
#include "gdn/cpu/burst.h"
#include "gdn/cpu/kernels.h"

/* LANES rows of S, in the order in which they are used. */
typedef struct {
    int index, vectors; /* its place in the head, and the length of its rows */
    vfloat s[MAX_VECTORS][LANES];
} strip;

/* ---- Taking a strip through a burst ---- */

typedef void strip_step(strip *restrict rows, burst *restrict tokens);

SL_INLINE vfloat updated(vfloat s, vfloat decay, float u, vfloat k) {
    return v_fma(v_splat(u), k, decay * s);
}

static void advance(strip *restrict rows, burst *restrict tokens) {
    for (int t = 0; t < tokens->count; t++) {
        vfloat dots[LANES], decay = v_splat(tokens->decay[t]);
        SL_UNROLLED_FOR (int r = 0; r < LANES; r++) dots[r] = (vfloat){0};
        for (int i = 0; i < rows->vectors; i++)
            SL_UNROLLED_FOR (int r = 0; r < LANES; r++)
                dots[r] = v_fma(rows->s[i][r], tokens->k[t][i], dots[r]);
        tokens->u[t][rows->index] =
            tokens->beta[t] * v_fma(-decay, v_sum_each(dots), tokens->v[t][rows->index]);
        const float *u = (const float *)&tokens->u[t][rows->index];

        SL_UNROLLED_FOR (int r = 0; r < LANES; r++) dots[r] = (vfloat){0};
        for (int i = 0; i < rows->vectors; i++)
            SL_UNROLLED_FOR (int r = 0; r < LANES; r++) {
                rows->s[i][r] = updated(rows->s[i][r], decay, u[r], tokens->k[t][i]);
                dots[r] = v_fma(rows->s[i][r], tokens->q[t][i], dots[r]);
            }
        tokens->o[t][rows->index] = v_sum_each(dots);
    }
}

/* GDN_KERNEL_NAIVE: the rule as gdn.h writes it, one number at a time. It runs with the portable
 * set, whose updated() rounds as this does. */
static void advance_naively(strip *restrict rows, burst *restrict tokens) {
    int width = rows->vectors * LANES;
    for (int r = 0; r < LANES; r++) {
        float s[GDN_MAX_WIDTH];
        for (int i = 0; i < width; i++) s[i] = rows->s[i / LANES][r][i % LANES];
        for (int t = 0; t < tokens->count; t++) {
            const float *q = (const float *)tokens->q[t], *k = (const float *)tokens->k[t];
            float decay = tokens->decay[t], recalled = 0, o = 0;
            for (int i = 0; i < width; i++) {
                s[i] *= decay;
                recalled += s[i] * k[i];
            }
            float u = tokens->beta[t] * (tokens->v[t][rows->index][r] - recalled);
            for (int i = 0; i < width; i++) {
                s[i] += u * k[i];
                o += s[i] * q[i];
            }
            tokens->u[t][rows->index][r] = u;
            tokens->o[t][rows->index][r] = o;
        }
        for (int i = 0; i < width; i++) rows->s[i / LANES][r][i % LANES] = s[i];
    }
}

static void replay(strip *restrict rows, burst *restrict tokens) {
    for (int t = 0; t < tokens->count; t++) {
        const float *u = (const float *)&tokens->u[t][rows->index];
        vfloat decay = v_splat(tokens->decay[t]);
        for (int i = 0; i < rows->vectors; i++)
            SL_UNROLLED_FOR (int r = 0; r < LANES; r++)
                rows->s[i][r] = updated(rows->s[i][r], decay, u[r], tokens->k[t][i]);
    }
}

/* ---- Between strips and the pool ---- */

static void transpose(vfloat x[LANES]) {
    SL_UNROLLED_FOR (int n = LANES; n > 1; n /= 2) {
        vfloat y[LANES];
        SL_UNROLLED_FOR (size_t i = 0; i < LANES / 2; i++) {
            y[i] = v_evens(x[2 * i], x[2 * i + 1]);
            y[i + LANES / 2] = v_odds(x[2 * i], x[2 * i + 1]);
        }
        memcpy(x, y, sizeof y);
    }
}

/* What lies outside the state, and all of a NULL one, is zero. */
static void load_strip(strip *rows, int index, const float *state, const gdn_call *call) {
    int width = call->shape.key_width, height = call->shape.value_width, first = index * LANES;
    rows->index = index;
    rows->vectors = SL_DIVIDE_UP(width, LANES);
    if (!state || first + LANES > height || width % LANES)
        memset(rows->s, 0, rows->vectors * sizeof rows->s[0]);
    if (!state) return;
    if (call->pool.layout == GDN_STATE_VALUE_KEY) {
        for (int r = 0; r < SL_MIN(LANES, height - first); r++)
            for (int at = 0; at < width; at += LANES)
                rows->s[at / LANES][r] =
                    v_load_some(state + (size_t)(first + r) * width + at, width - at);
        return;
    }
    for (int key = 0; key < width; key++)
        rows->s[key / LANES][key % LANES] =
            v_load_some(state + (size_t)key * height + first, height - first);
    for (int i = 0; i < rows->vectors; i++) transpose(rows->s[i]);
}

static void store_strip(const strip *rows, float *state, const gdn_call *call) {
    int width = call->shape.key_width, height = call->shape.value_width;
    int first = rows->index * LANES;
    if (call->pool.layout == GDN_STATE_VALUE_KEY) {
        for (int r = 0; r < SL_MIN(LANES, height - first); r++)
            for (int at = 0; at < width; at += LANES)
                v_store_some(state + (size_t)(first + r) * width + at, width - at,
                             rows->s[at / LANES][r]);
        return;
    }
    for (int at = 0; at < width; at += LANES) {
        vfloat columns[LANES];
        memcpy(columns, rows->s[at / LANES], sizeof columns);
        transpose(columns);
        for (int i = 0; i < SL_MIN(LANES, width - at); i++)
            v_store_some(state + (size_t)(at + i) * height + first, height - first, columns[i]);
    }
}

/* ---- Taking a head through a sequence ---- */

/* Moves on to the next burst, which ends early at a snapshot. Returns where that goes, or NULL. */
static float *next_burst(burst *tokens) {
    const gdn_call *call = tokens->call;
    const gdn_batch *batch = &call->batch;
    tokens->first_row += tokens->count;
    tokens->count = SL_MIN(BURST, tokens->sequence->end_row - tokens->first_row);
    int next = gdn_first_snapshot(batch, tokens->first_row);
    if (next == batch->snapshots || batch->snapshot_rows[next] >= tokens->first_row + tokens->count)
        return NULL;
    tokens->count = batch->snapshot_rows[next] + 1 - tokens->first_row;
    return call->pool.final + gdn_state_offset(call, batch->snapshot_slots[next], tokens->head);
}

/* A sequence without rows has one empty burst, which copies its state. */
static void run_head(const gdn_call *call, const gdn_sequence *sequence, int head,
                     strip_step *step) {
    int64_t offset = gdn_state_offset(call, sequence->slot, head);
    const float *initial = sequence->fresh ? NULL : call->pool.initial + offset;
    bool replaying = step == replay, stores = call->pool.final && (replaying || !call->batch.log);
    strip strips[MAX_VECTORS];
    burst tokens;
    tokens.call = call;
    tokens.sequence = sequence;
    tokens.head = head;
    tokens.first_row = sequence->first_row;
    tokens.count = 0;
    for (bool first = true, last = false; !last; first = false) {
        float *snapshot = next_burst(&tokens);
        last = tokens.first_row + tokens.count >= sequence->end_row;
        if (tokens.count)
            (replaying ? SL_SIMD_NAME(gdn_read_log) : SL_SIMD_NAME(gdn_read_inputs))(&tokens);
        for (int index = 0; index * LANES < call->shape.value_width; index++) {
            strip *rows = &strips[first && last ? 0 : index]; /* reuse keeps decode in L1 */
            if (first) load_strip(rows, index, initial, call);
            step(rows, &tokens);
            if (snapshot) store_strip(rows, snapshot, call);
            if (last && stores) store_strip(rows, call->pool.final + offset, call);
        }
        if (!replaying) SL_SIMD_NAME(gdn_write_outputs)(&tokens);
    }
}

static void advance_head(const gdn_call *call, const gdn_sequence *sequence, int head) {
    run_head(call, sequence, head, call->kernel == GDN_KERNEL_NAIVE ? advance_naively : advance);
}

static void replay_head(const gdn_call *call, const gdn_sequence *sequence, int head) {
    run_head(call, sequence, head, replay);
}

const gdn_cpu_kernels SL_SIMD_NAME(gdn_kernels) = {.advance = advance_head,
                                                   .replay = replay_head,
                                                   .convolve = SL_SIMD_NAME(gdn_convolve_channels),
                                                   .gated_norm = SL_SIMD_NAME(gdn_norm_head)};
