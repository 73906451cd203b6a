/* The kinds of input. Every row has a seed of its own, so threads change nothing. */
#include "inputs.h"

#include "base/half.h"
#include "rows.h"

#define RECORDING_PATH "tests/gdn/recorded.bin"

enum { FEW_ROWS = 3 };
enum { WIDTH = GDN_TUNED_WIDTH, HEADS = 2, VALUES = HEADS * WIDTH, CHANNELS = 2 * WIDTH + VALUES };

/* As tools/record_gdn_inputs.py writes it: one key head of a layer of the bundled model. */
typedef struct {
    float conv[CHANNELS * GDN_CONV_TAPS], decay_rate[HEADS], dt_bias[HEADS], norm[WIDTH];
    float outputs[RECORDED_OUTPUT_ROWS * VALUES];
    struct {
        uint16_t qkv[CHANNELS], z[VALUES], a[HEADS], b[HEADS]; /* fp16 */
    } rows[RECORDED_ROWS];
} recording;

static const recording *the_recording(void) {
    static recording contents;
    static bool loaded;
    if (loaded) return &contents;
    FILE *file = fopen(RECORDING_PATH, "rb");
    loaded = file && fread(&contents, sizeof contents, 1, file) == 1 && fgetc(file) == EOF;
    if (file) (void)fclose(file);
    if (!loaded) fail_msg("cannot read %s: run this from the repository's root", RECORDING_PATH);
    return &contents;
}

const float *recorded_outputs(void) {
    return the_recording()->outputs;
}

static void widen(float *to, const uint16_t *from, size_t count) {
    for (size_t i = 0; i < count; i++) to[i] = sl_f16_to_f32(from[i]);
}

static void convolve_in_place(problem *p) {
    size_t count = (size_t)p->rows * p->channels;
    double *convolved = must_allocate(count, sizeof *convolved);
    gdn_mixer mixer = {.conv = p->conv, .qkv.data = p->qkv};
    gdn_reference_convolve(&p->is.shape, &mixer, NULL, p->rows, GDN_FLOAT64, convolved);
    for (size_t i = 0; i < count; i++) p->qkv[i] = (float)convolved[i];
    free(convolved);
}

/* A longer problem reads the text over and over. */
static void replay_recording(problem *p) {
    const recording *r = the_recording();
    assert_true(p->channels == CHANNELS && p->is.shape.value_heads == HEADS);
    memcpy(p->conv, r->conv, sizeof r->conv);
    memcpy(p->decay_rate, r->decay_rate, sizeof r->decay_rate);
    memcpy(p->dt_bias, r->dt_bias, sizeof r->dt_bias);
    memcpy(p->norm, r->norm, sizeof r->norm);
    for (size_t row = 0; row < (size_t)p->rows; row++) {
        size_t from = row % RECORDED_ROWS;
        widen(p->qkv + row * CHANNELS, r->rows[from].qkv, CHANNELS);
        widen(p->g + row * HEADS, r->rows[from].a, HEADS);
        widen(p->beta + row * HEADS, r->rows[from].b, HEADS);
        if (p->z) widen(p->z + row * VALUES, r->rows[from].z, VALUES);
    }
    if (p->is.level == RULE) convolve_in_place(p);
}

static void fill(uint64_t *seed, float *values, size_t count, float low, float high) {
    for (size_t i = 0; i < count; i++) values[i] = random_between(seed, low, high);
}

static void multiply(float *values, int count, float factor) {
    for (int i = 0; i < count; i++) values[i] *= factor;
}

static float value_scale(const problem *p) {
    return p->is.kind == HUGE_VALUES ? 1e5f : 1;
}

/* Draws each head's q and k toward one direction, the same in every row. */
static void correlate(const problem *p, float *qk, float noise) {
    uint64_t seed = 1;
    for (int i = 0; i < p->keys; i++) {
        float shared = random_between(&seed, -2, 2);
        qk[i] = shared + noise * qk[i];
        qk[p->keys + i] = shared + noise * qk[p->keys + i];
    }
}

static void normalize(float *values, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += (double)values[i] * values[i];
    multiply(values, count, (float)(1 / sqrt(sum + 1e-6)));
}

static void fill_channels(const problem *p, uint64_t *seed, float *qkv) {
    input_kind kind = p->is.kind;
    int both = 2 * p->keys, width = p->is.shape.key_width;
    fill(seed, qkv, p->channels, -2, 2);
    if (kind == CORRELATED_KEYS) correlate(p, qkv, 0.3f);
    if (kind == REPEATED_KEYS || kind == REFLECTED_KEYS) correlate(p, qkv, 0.01f);
    if (!(p->is.rule_flags & GDN_NORMALIZE_QK))
        for (int first = 0; first < both; first += width) normalize(qkv + first, width);
    if (kind == ZERO_QK) multiply(qkv, both, 0);
    if (kind == TINY_QK) multiply(qkv, both, 1e-6f);
    if (kind == LONG_KEYS) multiply(qkv, both, 7.9f);
    multiply(qkv + both, p->values, value_scale(p));
}

static float draw_g(const problem *p, uint64_t *seed, int row, int head) {
    input_kind kind = p->is.kind;
    bool raw = p->is.raw_gates;
    if (kind == TOTAL_DECAY || (kind == STRONG_DECAY && row % 5 == 2)) {
        if ((row + head) % 2) return raw ? 1e30f : -INFINITY;
        return raw ? -50 / p->decay_rate[head] : -50;
    }
    if (kind == NO_DECAY || kind == REPEATED_KEYS || kind == REFLECTED_KEYS) return raw ? -100 : 0;
    float a = random_between(seed, -2, 2) - (kind == WEAK_DECAY ? 6.0f : 0.0f);
    return raw ? a : p->decay_rate[head] * log1pf(expf(a + p->dt_bias[head]));
}

static float draw_beta(const problem *p, uint64_t *seed) {
    input_kind kind = p->is.kind;
    float logit = random_between(seed, -2, 2);
    if (kind == REPEATED_KEYS || kind == REFLECTED_KEYS) logit = 6;
    if (kind == LONG_KEYS) logit -= 6.5f;
    if (kind == TINY_BETA) logit -= 16;
    return p->is.rule_flags & GDN_BETA_IS_LOGIT ? logit : 1 / (1 + expf(-logit));
}

static void draw_weights(problem *p) {
    uint64_t seed = p->rows;
    fill(&seed, p->conv, (size_t)p->channels * GDN_CONV_TAPS, -1, 1);
    fill(&seed, p->decay_rate, p->is.shape.value_heads, -1, -0.1f);
    fill(&seed, p->dt_bias, p->is.shape.value_heads, -5, 0);
    fill(&seed, p->norm, p->is.shape.value_width, 0.5f, 1.5f);
    p->dt_bias[0] = -6; /* one head always remembers across chunks */
}

static uint64_t seed_for(const problem *p, int64_t part) {
    uint64_t seed = (uint64_t)p->rows << 32 ^ (uint64_t)part;
    return random_bits(&seed);
}

static void draw_row(problem *p, int row) {
    uint64_t seed = seed_for(p, row);
    int heads = p->is.shape.value_heads;
    fill_channels(p, &seed, p->qkv + (size_t)row * p->channels);
    if (p->z) fill(&seed, p->z + (size_t)row * p->values, p->values, -2, 2);
    for (int head = 0; head < heads; head++) {
        p->g[(size_t)row * heads + head] = draw_g(p, &seed, row, head);
        p->beta[(size_t)row * heads + head] = draw_beta(p, &seed);
    }
}

static void round_all(float *values, int count, gdn_type type) {
    for (int i = 0; type != GDN_F32 && i < count; i++) values[i] = rounded_to(type, values[i]);
}

static void round_row(problem *p, size_t row) {
    int heads = p->is.shape.value_heads, first_v = p->is.level == RULE ? 2 * p->keys : p->channels;
    round_all(p->qkv + row * p->channels, first_v, p->is.qk_type);
    round_all(p->qkv + row * p->channels + first_v, p->channels - first_v, p->is.v_type);
    if (p->z) round_all(p->z + row * p->values, p->values, p->is.v_type);
    round_all(p->g + row * heads, heads, p->is.gate_type);
    round_all(p->beta + row * heads, heads, p->is.gate_type);
}

static void poison_rows(const sequence *s, float *rows, size_t width) {
    if (rows) memset(rows + s->first_row * width, POISON, s->rows * width * sizeof *rows);
}

/* With no state behind it, a row's output is a multiple of q . k. If that sum cancels by chance in
 * a sequence of few rows, no precision has a small relative error, so its terms get one sign. */
static void keep_from_cancelling(const problem *p, float *qk) {
    for (int i = 0; i < 2 * p->keys; i++) {
        float newest_tap = p->conv[(i + 1) * GDN_CONV_TAPS - 1];
        qk[i] = copysignf(qk[i], p->is.level == MIXER ? newest_tap : 1);
    }
}

static void fill_sequence(problem *p, int index) {
    const sequence *s = &p->sequences[index];
    uint64_t seed = seed_for(p, -1 - index);
    float size = value_scale(p) / 4;
    if (s->initial) fill(&seed, s->initial, p->state_floats, -size, size);
    for (int back = 1; s->past && back <= SL_MIN(GDN_CONV_TAPS, s->position); back++)
        fill_channels(p, &seed, s->past + (size_t)(GDN_CONV_TAPS - back) * p->channels);
    if (s->rows && s->rows <= FEW_ROWS && (!s->initial || p->is.kind == TOTAL_DECAY))
        keep_from_cancelling(p, p->qkv + (size_t)s->first_row * p->channels);
    if (!s->padding || p->is.padding != NAN_PADDING) return;
    poison_rows(s, p->qkv, p->channels);
    poison_rows(s, p->z, p->values);
    poison_rows(s, p->g, p->is.shape.value_heads);
    poison_rows(s, p->beta, p->is.shape.value_heads);
}

void fill_inputs(problem *p) {
    (p->is.kind == RECORDED ? replay_recording : draw_weights)(p);
#pragma omp parallel for
    for (int row = 0; row < p->rows; row++) {
        if (p->is.kind != RECORDED) draw_row(p, row);
        round_row(p, row);
    }
#pragma omp parallel for
    for (int i = 0; i < p->is.sequences; i++) fill_sequence(p, i);
}
