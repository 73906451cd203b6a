#include "gdn/reference.h"

#include <math.h>
#include <stdlib.h>

enum {
    PARTIAL_SUMS = 8,
    BAND = 16 /* rows of a state are independent, and a thread takes this many */
};

/* A sequence on its way through the rule. */
typedef struct {
    gdn_shape shape;
    gdn_precision precision;
    int rows;
    size_t keys, channels;
    double *qkv;          /* [rows][channels] */
    double *decay, *beta; /* [rows][value_heads] */
} sequence;

static inline double rounded(gdn_precision precision, double x) {
    return precision == GDN_PLAIN_FP32 ? (float)x : x;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double softplus(double x) {
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

static inline double dot(gdn_precision p, const double *a, const double *b, int count) {
    double sums[PARTIAL_SUMS] = {0}, sum = 0;
    int i = 0;
    for (; i + PARTIAL_SUMS <= count; i += PARTIAL_SUMS)
#pragma omp simd
        for (int j = 0; j < PARTIAL_SUMS; j++)
            sums[j] = rounded(p, sums[j] + rounded(p, a[i + j] * b[i + j]));
    for (; i < count; i++) sum = rounded(p, sum + rounded(p, a[i] * b[i]));
    for (int j = 0; j < PARTIAL_SUMS; j++) sum = rounded(p, sum + sums[j]);
    return sum;
}

static const float *head_of(const gdn_rows *rows, int heads, int width, int row, int head) {
    int64_t head_stride = rows->head_stride ? rows->head_stride : width;
    int64_t row_stride = rows->row_stride ? rows->row_stride : heads * head_stride;
    return (const float *)rows->data + row * row_stride + head * head_stride;
}

static int channels_of(const gdn_shape *shape) {
    return 2 * shape->key_heads * shape->key_width + shape->value_heads * shape->value_width;
}

/* The caller frees `qkv`, which is NULL if memory ran out. */
static sequence new_sequence(const gdn_shape *shape, int rows, gdn_precision precision) {
    sequence s = {.shape = *shape, .precision = precision, .rows = rows};
    s.keys = (size_t)shape->key_heads * shape->key_width;
    s.channels = channels_of(shape);
    size_t gates = (size_t)rows * shape->value_heads;
    s.qkv = calloc(rows * s.channels + 2 * gates + 1, sizeof *s.qkv);
    if (!s.qkv) return s;
    s.decay = s.qkv + rows * s.channels;
    s.beta = s.decay + gates;
    return s;
}

static void widen(const gdn_rows *from, int heads, int width, int row, double *to) {
    for (int head = 0; head < heads; head++)
        for (int i = 0; i < width; i++) *to++ = head_of(from, heads, width, row, head)[i];
}

static void normalize_q_and_k(const sequence *s, int row) {
    int width = s->shape.key_width;
    for (size_t first = 0; first < 2 * s->keys; first += width) {
        double *x = s->qkv + row * s->channels + first;
        double length = rounded(s->precision, sqrt(dot(s->precision, x, x, width) + 1e-6));
        for (int i = 0; i < width; i++) x[i] = rounded(s->precision, x[i] / length);
    }
}

static void set_gates(const sequence *s, const gdn_rule *rule, int row) {
    gdn_precision p = s->precision;
    int heads = s->shape.value_heads;
    for (int head = 0; head < heads; head++) {
        double g = rule->g.data ? *head_of(&rule->g, heads, 1, row, head) : 0;
        if (rule->decay_rate)
            g = rule->decay_rate[head] * rounded(p, softplus(rounded(p, g + rule->dt_bias[head])));
        double beta = rule->beta.data ? *head_of(&rule->beta, heads, 1, row, head) : 1;
        if (rule->flags & GDN_BETA_IS_LOGIT) beta = sigmoid(beta);
        if (rule->flags & GDN_DOUBLE_BETA) beta *= 2;
        s->decay[(size_t)row * heads + head] = rounded(p, exp(rounded(p, g)));
        s->beta[(size_t)row * heads + head] = rounded(p, beta);
    }
}

/* The rule itself, for one token and one row of a state. Returns S q. */
static inline double step(gdn_precision p, double *state, int width, const double *q,
                          const double *k, double v, double decay, double beta) {
    for (int i = 0; i < width; i++) state[i] = rounded(p, decay * state[i]);
    double u = rounded(p, beta * rounded(p, v - dot(p, state, k, width)));
    for (int i = 0; i < width; i++) state[i] = rounded(p, state[i] + rounded(p, u * k[i]));
    return dot(p, state, q, width);
}

static void run_band(const sequence *s, double scale, int head, int first, double *state,
                     double *out) {
    const gdn_shape *shape = &s->shape;
    int width = shape->key_width, values = shape->value_width;
    size_t key_head = shape->pairing == GDN_PAIRING_TILED
                          ? head % shape->key_heads
                          : head / (shape->value_heads / shape->key_heads);
    for (size_t row = 0; row < (size_t)s->rows; row++) {
        const double *q = s->qkv + row * s->channels + key_head * width, *k = q + s->keys;
        const double *v = s->qkv + row * s->channels + 2 * s->keys + (size_t)head * values;
        size_t at = row * shape->value_heads + head;
        double decay = s->decay[at], beta = s->beta[at];
        for (int i = first; i < first + BAND && i < values; i++) {
            double *line = state + ((size_t)head * values + i) * width;
            /* A constant precision lets the loops vectorize. */
            double o = s->precision == GDN_FLOAT64
                           ? step(GDN_FLOAT64, line, width, q, k, v[i], decay, beta)
                           : step(GDN_PLAIN_FP32, line, width, q, k, v[i], decay, beta);
            out[at * values + i] = rounded(s->precision, scale * o);
        }
    }
}

/* Takes q, k and v from the sequence, and the rest from the rule. */
static void run(const sequence *s, const gdn_rule *rule, double *state, double *out) {
    double scale = rule->scale ? rule->scale : rounded(s->precision, 1 / sqrt(s->shape.key_width));
#pragma omp parallel for
    for (int row = 0; row < s->rows; row++) {
        if (rule->flags & GDN_NORMALIZE_QK) normalize_q_and_k(s, row);
        set_gates(s, rule, row);
    }
#pragma omp parallel for collapse(2)
    for (int head = 0; head < s->shape.value_heads; head++)
        for (int first = 0; first < s->shape.value_width; first += BAND)
            run_band(s, scale, head, first, state, out);
}

bool gdn_reference_rule(const gdn_shape *shape, const gdn_rule *rule, int rows,
                        gdn_precision precision, double *state, double *out) {
    sequence s = new_sequence(shape, rows, precision);
    if (!s.qkv) return false;
#pragma omp parallel for
    for (int row = 0; row < rows; row++) {
        double *q = s.qkv + row * s.channels;
        widen(&rule->q, shape->key_heads, shape->key_width, row, q);
        widen(&rule->k, shape->key_heads, shape->key_width, row, q + s.keys);
        widen(&rule->v, shape->value_heads, shape->value_width, row, q + 2 * s.keys);
    }
    run(&s, rule, state, out);
    free(s.qkv);
    return true;
}

void gdn_reference_convolve(const gdn_shape *shape, const gdn_mixer *mixer, const float *past,
                            int rows, gdn_precision precision, double *out) {
    int channels = channels_of(shape);
#pragma omp parallel for
    for (int row = 0; row < rows; row++)
        for (int channel = 0; channel < channels; channel++) {
            double sum = 0;
            for (int tap = 0; tap < GDN_CONV_TAPS; tap++) {
                int t = row - (GDN_CONV_TAPS - 1) + tap;
                double m = t >= 0 ? head_of(&mixer->qkv, 1, channels, t, 0)[channel]
                           : past ? past[(row + tap) * channels + channel]
                                  : 0;
                double product = mixer->conv[channel * GDN_CONV_TAPS + tap] * m;
                sum = rounded(precision, sum + rounded(precision, product));
            }
            out[(size_t)row * channels + channel] = rounded(precision, sum * sigmoid(sum));
        }
}

static void gated_norm(const sequence *s, const gdn_mixer *mixer, double *out) {
    gdn_precision p = s->precision;
    int heads = s->shape.value_heads, width = s->shape.value_width;
#pragma omp parallel for
    for (int row = 0; row < s->rows; row++)
        for (int head = 0; head < heads; head++) {
            double *o = out + ((size_t)row * heads + head) * width;
            const float *z = head_of(&mixer->z, heads, width, row, head);
            double rms = rounded(p, sqrt(dot(p, o, o, width) / width + mixer->norm_epsilon));
            for (int i = 0; i < width; i++) {
                double normed = rounded(p, mixer->norm[i] * rounded(p, o[i] / rms));
                o[i] = rounded(p, normed * rounded(p, z[i] * sigmoid(z[i])));
            }
        }
}

bool gdn_reference_mixer(const gdn_shape *shape, const gdn_mixer *mixer, const float *past,
                         int rows, gdn_precision precision, double *state, double *out) {
    sequence s = new_sequence(shape, rows, precision);
    if (!s.qkv) return false;
    gdn_rule rule = {.flags = GDN_NORMALIZE_QK | GDN_BETA_IS_LOGIT,
                     .g = mixer->a,
                     .beta = mixer->b,
                     .decay_rate = mixer->decay_rate,
                     .dt_bias = mixer->dt_bias};
    gdn_reference_convolve(shape, mixer, past, rows, precision, s.qkv);
    run(&s, &rule, state, out);
    gated_norm(&s, mixer, out);
    free(s.qkv);
    return true;
}
