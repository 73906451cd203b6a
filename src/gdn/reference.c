#include "gdn/reference.h"

#include <math.h>
#include <string.h>

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double softplus(double x) {
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

static double dot(const double *a, const double *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}

static void convolve(const gdn_mixer *mixer, const gdn_batch *batch, int row, int first_channel,
                     int count, double *values) {
    for (int i = 0; i < count; i++) {
        int channel = first_channel + i;
        double sum = 0;
        for (int back = 0; back < GDN_CONV_TAPS && back <= row; back++)
            sum += (double)mixer->conv[(channel + 1) * GDN_CONV_TAPS - 1 - back] *
                   batch->qkv[(row - back) * batch->qkv_stride + channel];
        values[i] = sum * sigmoid(sum);
    }
}

static void normalize(double *values, int count) {
    double length = sqrt(dot(values, values, count) + 1e-6);
    for (int i = 0; i < count; i++) values[i] /= length;
}

static void advance_head(const gdn_mixer *mixer, const gdn_batch *batch, int row, int head,
                         double *state, double *out) {
    int keys = mixer->key_width, values = mixer->value_width;
    int key_head = mixer->pairing == GDN_PAIRING_TILED
                       ? head % mixer->key_heads
                       : head / (mixer->value_heads / mixer->key_heads);
    double q[GDN_MAX_WIDTH], k[GDN_MAX_WIDTH], v[GDN_MAX_WIDTH];
    convolve(mixer, batch, row, key_head * keys, keys, q);
    convolve(mixer, batch, row, (mixer->key_heads + key_head) * keys, keys, k);
    convolve(mixer, batch, row, 2 * mixer->key_heads * keys + head * values, values, v);
    normalize(q, keys);
    normalize(k, keys);

    double a = batch->a[row * batch->ab_stride + head];
    double decay = exp(mixer->decay_rate[head] * softplus(a + mixer->dt_bias[head]));
    double beta = sigmoid(batch->b[row * batch->ab_stride + head]);
    for (int i = 0; i < values; i++) {
        double *s = state + (size_t)i * keys;
        double update = beta * (v[i] - decay * dot(s, k, keys));
        for (int j = 0; j < keys; j++) s[j] = decay * s[j] + update * k[j];
        out[i] = dot(s, q, keys) / sqrt(keys);
    }

    double rms = sqrt(dot(out, out, values) / values + mixer->norm_epsilon);
    const float *z = batch->z + row * batch->z_stride + (int64_t)head * values;
    for (int i = 0; i < values; i++) out[i] *= mixer->norm[i] / rms * z[i] * sigmoid(z[i]);
}

void gdn_reference(const gdn_mixer *mixer, const gdn_batch *batch, double *out, double *state) {
    size_t heads = (size_t)mixer->value_heads, values = (size_t)mixer->value_width;
    size_t head_state = values * (size_t)mixer->key_width;
    memset(state, 0, heads * head_state * sizeof *state);
#pragma omp parallel for
    for (int head = 0; head < mixer->value_heads; head++)
        for (int row = 0; row < batch->rows; row++)
            advance_head(mixer, batch, row, head, state + head * head_state,
                         out + (row * heads + head) * values);
}
