/* One value head of the mixer, as the plain recurrence in fp32.
 *
 * Mapping:  rows of S are independent, so a strip of LANES rows stays in L1 while it takes a burst
 *           of tokens. Its LANES dot products are summed together, into one vector of u or of o.
 * Numerics: a token's arithmetic does not depend on its place in a burst. */
#include "gdn/cpu/head.h"
#include "base/simd.h"
#include "base/sizes.h"
#include "gdn/devices.h"

#include <math.h>

enum { BURST = 16, MAX_VECTORS = GDN_MAX_WIDTH / LANES };

/* A head's q, k, v or o, padded with zeros to whole vectors. */
typedef vfloat head_values[MAX_VECTORS];

typedef struct {
    int first_row, count; /* rows count from the sequence's first */
    float decay[BURST], beta[BURST];
    head_values q[BURST], k[BURST], v[BURST], o[BURST];
} burst;

/* The channels m of the sequence's row `row`, which is negative for tokens of earlier calls. */
SL_INLINE vfloat load_channels(const gdn_sequence *sequence, int64_t row, int channel, int left) {
    const gdn_batch *batch = sequence->batch;
    if (row >= 0)
        return v_load_some(batch->qkv + (sequence->first_row + row) * batch->qkv_stride + channel,
                           left);
    if (sequence->position + row < 0) return (vfloat){0};
    return v_load_some(gdn_history_row(sequence, sequence->position + row) + channel, left);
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

/* A head's share of a row is too short for the hardware to see the next one coming. */
SL_INLINE void prefetch(const gdn_sequence *sequence, const float *array, int64_t stride, int row) {
    enum { INTO_L2 = 2 };
    if (row < sequence->rows)
        __builtin_prefetch(array + (sequence->first_row + row) * stride, 0, INTO_L2);
}

static void convolve(const gdn_sequence *sequence, const burst *tokens, int first_channel,
                     int width, head_values *out) {
    for (int at = 0; at < width; at += LANES) {
        int channel = first_channel + at, left = width - at;
        vfloat taps[GDN_CONV_TAPS], window[GDN_CONV_TAPS];
        load_taps(sequence->mixer->conv + (size_t)channel * GDN_CONV_TAPS, left, taps);
        SL_UNROLLED_FOR (int j = 1; j < GDN_CONV_TAPS; j++)
            window[j] =
                load_channels(sequence, tokens->first_row - GDN_CONV_TAPS + j, channel, left);
        for (int t = 0; t < tokens->count; t++) {
            SL_UNROLLED_FOR (int j = 1; j < GDN_CONV_TAPS; j++) window[j - 1] = window[j];
            window[GDN_CONV_TAPS - 1] =
                load_channels(sequence, tokens->first_row + t, channel, left);
            prefetch(sequence, sequence->batch->qkv + channel, sequence->batch->qkv_stride,
                     tokens->first_row + BURST + t);
            vfloat sum = {0};
            SL_UNROLLED_FOR (int j = 0; j < GDN_CONV_TAPS; j++)
                sum = v_fma(taps[j], window[j], sum);
            out[t][at / LANES] = v_silu(sum);
        }
    }
}

static void set_length(vfloat *x, int width, float length) {
    float scale = length / sqrtf(sl_sum_of_squares((const float *)x, width) + GDN_L2_EPSILON);
    for (int i = 0; i * LANES < width; i++) x[i] *= scale;
}

static float softplus(float x) {
    return x > GDN_SOFTPLUS_LINEAR_FROM ? x : log1pf(expf(x));
}

/* Fills in everything but o. */
static void prepare(const gdn_sequence *sequence, int head, burst *tokens) {
    const gdn_mixer *mixer = sequence->mixer;
    const gdn_batch *batch = sequence->batch;
    int key_head = mixer->pairing == GDN_PAIRING_TILED
                       ? head % mixer->key_heads
                       : head / (mixer->value_heads / mixer->key_heads);
    int width = mixer->key_width, keys = mixer->key_heads * width;
    convolve(sequence, tokens, key_head * width, width, tokens->q);
    convolve(sequence, tokens, keys + key_head * width, width, tokens->k);
    convolve(sequence, tokens, 2 * keys + head * mixer->value_width, mixer->value_width, tokens->v);
    for (int t = 0; t < tokens->count; t++) {
        set_length(tokens->q[t], width, 1 / sqrtf((float)width));
        set_length(tokens->k[t], width, 1);
        int64_t at = (sequence->first_row + tokens->first_row + t) * batch->ab_stride + head;
        tokens->decay[t] =
            expf(mixer->decay_rate[head] * softplus(batch->a[at] + mixer->dt_bias[head]));
        tokens->beta[t] = 1 / (1 + expf(-batch->b[at]));
    }
}

/* LANES rows of S, in the order in which they are used. */
typedef struct {
    int vectors;
    vfloat s[MAX_VECTORS][LANES];
} strip;

/* Takes the strip, the `index`-th of its head, through the tokens. */
static void advance(strip *restrict rows, int index, burst *restrict tokens) {
    for (int t = 0; t < tokens->count; t++) {
        vfloat dots[LANES], decay = v_splat(tokens->decay[t]);
        SL_UNROLLED_FOR (int r = 0; r < LANES; r++) dots[r] = (vfloat){0};
        for (int i = 0; i < rows->vectors; i++)
            SL_UNROLLED_FOR (int r = 0; r < LANES; r++)
                dots[r] = v_fma(rows->s[i][r], tokens->k[t][i], dots[r]);
        float u[LANES];
        v_store(u, tokens->beta[t] * v_fma(-decay, v_sum_each(dots), tokens->v[t][index]));

        SL_UNROLLED_FOR (int r = 0; r < LANES; r++) dots[r] = (vfloat){0};
        for (int i = 0; i < rows->vectors; i++)
            SL_UNROLLED_FOR (int r = 0; r < LANES; r++) {
                rows->s[i][r] = v_fma(v_splat(u[r]), tokens->k[t][i], decay * rows->s[i][r]);
                dots[r] = v_fma(rows->s[i][r], tokens->q[t][i], dots[r]);
            }
        tokens->o[t][index] = v_sum_each(dots);
    }
}

/* Rows from `count` on are zero. */
static void load_strip(strip *rows, const float *state, int count, int width) {
    rows->vectors = SL_DIVIDE_UP(width, LANES);
    for (int r = 0; r < LANES; r++)
        for (int at = 0; at < width; at += LANES)
            rows->s[at / LANES][r] =
                r < count ? v_load_some(state + (size_t)r * width + at, width - at) : (vfloat){0};
}

static void store_strip(const strip *rows, float *state, int count, int width) {
    for (int r = 0; r < count; r++)
        for (int at = 0; at < width; at += LANES)
            v_store_some(state + (size_t)r * width + at, width - at, rows->s[at / LANES][r]);
}

static void recur(const gdn_sequence *sequence, int head, burst *tokens) {
    int width = sequence->mixer->key_width, height = sequence->mixer->value_width;
    bool fresh = sequence->position == 0 && tokens->first_row == 0;
    for (int first = 0; first < height; first += LANES) {
        float *state = sequence->state + ((size_t)head * height + first) * width;
        int count = SL_MIN(LANES, height - first);
        strip rows;
        load_strip(&rows, state, fresh ? 0 : count, width);
        advance(&rows, first / LANES, tokens);
        store_strip(&rows, state, count, width);
    }
}

static void write_outputs(const gdn_sequence *sequence, int head, const burst *tokens) {
    const gdn_mixer *mixer = sequence->mixer;
    const gdn_batch *batch = sequence->batch;
    int width = mixer->value_width;
    for (int t = 0; t < tokens->count; t++) {
        int row = sequence->first_row + tokens->first_row + t;
        const float *z = batch->z + row * batch->z_stride + (int64_t)head * width;
        float *out = batch->out + row * batch->out_stride + (int64_t)head * width;
        float mean_square = sl_sum_of_squares((const float *)tokens->o[t], width) / (float)width;
        float scale = 1 / sqrtf(mean_square + mixer->norm_epsilon);
        for (int at = 0; at < width; at += LANES) {
            int left = width - at;
            prefetch(sequence, batch->z + (int64_t)head * width + at, batch->z_stride,
                     tokens->first_row + BURST + t);
            vfloat normed = tokens->o[t][at / LANES] * scale * v_load_some(mixer->norm + at, left);
            v_store_some(out + at, left, normed * v_silu(v_load_some(z + at, left)));
        }
    }
}

void SL_SIMD_NAME(gdn_mix_head)(const gdn_sequence *sequence, int head) {
    burst tokens;
    for (tokens.first_row = 0; tokens.first_row < sequence->rows; tokens.first_row += BURST) {
        tokens.count = SL_MIN(BURST, sequence->rows - tokens.first_row);
        prepare(sequence, head, &tokens);
        recur(sequence, head, &tokens);
        write_outputs(sequence, head, &tokens);
    }
}
