/* Everything before and after the recurrence: row types, convolution, norms and the log. The mixer
 * and its separate steps share these functions, which is why their bits agree. */
#include "gdn/cpu/burst.h"
#include "base/sizes.h"
#include "gdn/elements.h"

static vfloat load_halves(const gdn_rows *rows, int64_t index, int left) {
    uint16_t halves[LANES] = {0};
    float values[LANES];
    memcpy(halves, gdn_element_address(rows, index), SL_MIN(left, LANES) * sizeof *halves);
    if (rows->type == GDN_F16)
        for (int i = 0; i < LANES; i++) values[i] = sl_f16_to_f32(halves[i]);
    else
        for (int i = 0; i < LANES; i++) values[i] = sl_bf16_to_f32(halves[i]);
    return v_load(values);
}

SL_INLINE vfloat load(const gdn_rows *rows, int64_t index, int left) {
    if (rows->type != GDN_F32) return load_halves(rows, index, left);
    return v_load_some((const float *)rows->data + index, left);
}

SL_INLINE void store(const gdn_rows *rows, int64_t index, int left, vfloat x) {
    if (rows->type == GDN_F32)
        v_store_some((float *)rows->data + index, left, x);
    else
        for (int i = 0; i < SL_MIN(left, LANES); i++) gdn_set_element(rows, index + i, x[i]);
}

/* A head's share of a row is too short for the hardware to see the next one coming. */
SL_INLINE void prefetch(const burst *tokens, const gdn_rows *rows, int64_t index, int row) {
    enum { INTO_L2 = 2 };
    if (row + BURST < tokens->sequence->end_row)
        __builtin_prefetch(gdn_element_address(rows, index + BURST * rows->row_stride), 0, INTO_L2);
}

static void load_heads(const burst *tokens, const gdn_rows *rows, int head, int width,
                       head_values *out) {
    for (int t = 0; t < tokens->count; t++) {
        int64_t start = gdn_head_start(rows, tokens->first_row + t, head);
        for (int at = 0; at < width; at += LANES) {
            prefetch(tokens, rows, start + at, tokens->first_row + t);
            out[t][at / LANES] = load(rows, start + at, width - at);
        }
    }
}

static void store_head(const gdn_rows *rows, int64_t start, int width, const vfloat *x) {
    for (int at = 0; at < width; at += LANES) store(rows, start + at, width - at, x[at / LANES]);
}

/* The channels m of a row, which lies before the sequence's first for tokens of earlier calls. */
SL_INLINE vfloat load_channels(const burst *tokens, int row, int channel, int left) {
    const gdn_call *call = tokens->call;
    const gdn_sequence *sequence = tokens->sequence;
    if (row >= sequence->first_row)
        return load(&call->qkv, row * call->qkv.row_stride + channel, left);
    int position = sequence->position - (sequence->first_row - row);
    if (position < 0) return (vfloat){0};
    return v_load_some(gdn_history_row(call, sequence->slot, position) + channel, left);
}

/* Turns [channel][tap] into a vector of channels for each tap. */
SL_INLINE void load_taps(const float *conv, int left, vfloat taps[GDN_CONV_TAPS]) {
    _Static_assert(GDN_CONV_TAPS == 4, "two rounds of shuffles separate four taps");
    vfloat x[GDN_CONV_TAPS];
    SL_UNROLLED_FOR (int i = 0; i < GDN_CONV_TAPS; i++)
        x[i] = v_load_some(conv + (size_t)i * LANES, left * GDN_CONV_TAPS - i * LANES);
    vfloat even[] = {v_evens(x[0], x[1]), v_evens(x[2], x[3])};
    vfloat odd[] = {v_odds(x[0], x[1]), v_odds(x[2], x[3])};
    taps[0] = v_evens(even[0], even[1]);
    taps[1] = v_evens(odd[0], odd[1]);
    taps[2] = v_odds(even[0], even[1]);
    taps[3] = v_odds(odd[0], odd[1]);
}

static void convolve(const burst *tokens, int first_channel, int width, head_values *out) {
    const gdn_rows qkv = tokens->call->qkv;
    for (int at = 0; at < width; at += LANES) {
        int channel = first_channel + at, left = width - at;
        vfloat taps[GDN_CONV_TAPS], window[GDN_CONV_TAPS];
        load_taps(tokens->call->conv + (size_t)channel * GDN_CONV_TAPS, left, taps);
        SL_UNROLLED_FOR (int j = 1; j < GDN_CONV_TAPS; j++)
            window[j] = load_channels(tokens, tokens->first_row - GDN_CONV_TAPS + j, channel, left);
        for (int t = 0; t < tokens->count; t++) {
            int row = tokens->first_row + t;
            int64_t index = row * qkv.row_stride + channel;
            SL_UNROLLED_FOR (int j = 1; j < GDN_CONV_TAPS; j++) window[j - 1] = window[j];
            window[GDN_CONV_TAPS - 1] = load(&qkv, index, left);
            prefetch(tokens, &qkv, index, row);
            vfloat sum = {0};
            SL_UNROLLED_FOR (int j = 0; j < GDN_CONV_TAPS; j++)
                sum = v_fma(taps[j], window[j], sum);
            out[t][at / LANES] = v_silu(sum);
        }
    }
}

static void scale_head(vfloat *x, int width, float scale, bool normalize) {
    if (normalize) scale /= sqrtf(sl_sum_of_squares((const float *)x, width) + GDN_L2_EPSILON);
    for (int i = 0; i * LANES < width; i++) x[i] *= scale;
}

void SL_SIMD_NAME(gdn_read_inputs)(burst *tokens) {
    const gdn_shape *shape = &tokens->call->shape;
    const gdn_rule *rule = &tokens->call->rule;
    int head = tokens->head, key_head = gdn_key_head(shape, head);
    int width = shape->key_width, height = shape->value_width;
    if (tokens->call->conv) {
        convolve(tokens, key_head * width, width, tokens->q);
        convolve(tokens, gdn_keys(shape) + key_head * width, width, tokens->k);
        convolve(tokens, 2 * gdn_keys(shape) + head * height, height, tokens->v);
    } else {
        load_heads(tokens, &rule->q, key_head, width, tokens->q);
        load_heads(tokens, &rule->k, key_head, width, tokens->k);
        load_heads(tokens, &rule->v, head, height, tokens->v);
    }
    for (int t = 0; t < tokens->count; t++) {
        scale_head(tokens->q[t], width, rule->scale, rule->flags & GDN_NORMALIZE_QK);
        scale_head(tokens->k[t], width, 1, rule->flags & GDN_NORMALIZE_QK);
        tokens->decay[t] = expf(gdn_g_at(rule, tokens->first_row + t, head));
        tokens->beta[t] = gdn_beta_at(rule, tokens->first_row + t, head);
    }
}

static void store_normed(const gdn_call *call, int row, int head, const vfloat *o) {
    const gdn_rows z = call->z, out = call->rule.out;
    int width = call->shape.value_width;
    int64_t from = gdn_head_start(&z, row, head), to = gdn_head_start(&out, row, head);
    float mean_square = sl_sum_of_squares((const float *)o, width) / (float)width;
    float scale = 1 / sqrtf(mean_square + call->norm_epsilon);
    for (int at = 0; at < width; at += LANES) {
        int left = width - at;
        vfloat normed = o[at / LANES] * scale * v_load_some(call->norm + at, left);
        /* Adding zero turns -0 into the +0 that the mixer gives padding. */
        store(&out, to + at, left, v_fma(normed, v_silu(load(&z, from + at, left)), (vfloat){0}));
    }
}

static void write_log(const burst *tokens, int t) {
    const gdn_shape *shape = &tokens->call->shape;
    size_t width = shape->key_width, height = shape->value_width;
    int head = tokens->head, key_head = gdn_key_head(shape, head);
    gdn_log_entry entry = gdn_log_at(tokens->call, tokens->first_row + t);
    entry.decay[head] = tokens->decay[t];
    memcpy(entry.u + head * height, tokens->u[t], height * sizeof(float));
    if (head == gdn_sibling(shape, key_head, 0))
        memcpy(entry.k + key_head * width, tokens->k[t], width * sizeof(float));
}

void SL_SIMD_NAME(gdn_write_outputs)(const burst *tokens) {
    const gdn_call *call = tokens->call;
    const gdn_rows *out = &call->rule.out;
    int head = tokens->head, width = call->shape.value_width;
    for (int t = 0; t < tokens->count; t++) {
        int row = tokens->first_row + t;
        if (call->batch.log) write_log(tokens, t);
        if (!call->norm) {
            store_head(out, gdn_head_start(out, row, head), width, tokens->o[t]);
            continue;
        }
        for (int at = 0; at < width; at += LANES)
            prefetch(tokens, &call->z, gdn_head_start(&call->z, row, head) + at, row);
        store_normed(call, row, head, tokens->o[t]);
    }
}

static void load_floats(const float *heads, int head, int width, vfloat *out) {
    for (int at = 0; at < width; at += LANES)
        out[at / LANES] = v_load_some(heads + (size_t)head * width + at, width - at);
}

void SL_SIMD_NAME(gdn_read_log)(burst *tokens) {
    const gdn_shape *shape = &tokens->call->shape;
    for (int t = 0; t < tokens->count; t++) {
        gdn_log_entry entry = gdn_log_at(tokens->call, tokens->first_row + t);
        tokens->decay[t] = entry.decay[tokens->head];
        load_floats(entry.k, gdn_key_head(shape, tokens->head), shape->key_width, tokens->k[t]);
        load_floats(entry.u, tokens->head, shape->value_width, tokens->u[t]);
    }
}

void SL_SIMD_NAME(gdn_convolve_channels)(const gdn_call *call, const gdn_sequence *sequence,
                                         int first_channel) {
    const gdn_rows *out = &call->rule.out;
    int width = SL_MIN(GDN_MAX_WIDTH, gdn_channels(&call->shape) - first_channel);
    burst tokens;
    tokens.call = call;
    tokens.sequence = sequence;
    for (int row = sequence->first_row; row < sequence->end_row; row += BURST) {
        tokens.first_row = row;
        tokens.count = SL_MIN(BURST, sequence->end_row - row);
        convolve(&tokens, first_channel, width, tokens.v);
        for (int t = 0; t < tokens.count; t++)
            store_head(out, (row + t) * out->row_stride + first_channel, width, tokens.v[t]);
    }
}

void SL_SIMD_NAME(gdn_norm_head)(const gdn_call *call, int row, int head) {
    const gdn_rows *rows = &call->rule.v;
    int width = call->shape.value_width;
    head_values o;
    for (int at = 0; at < width; at += LANES)
        o[at / LANES] = load(rows, gdn_head_start(rows, row, head) + at, width - at);
    store_normed(call, row, head, o);
}
