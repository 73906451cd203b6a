#include "trial.h"

enum { REPORTED_FAILURES = 4, GUARDED_GAP = 256, MOST_HEADS_WITH_SPARES = 6 };

static int failures;

bool expect(const trial *t, bool condition, const char *format, ...) {
    if (condition || failures++ >= REPORTED_FAILURES) return condition;
    va_list arguments;
    va_start(arguments, format);
    printf("WRONG %s; %s: ", t->p->name, t->how);
    vprintf(format, arguments);
    puts("");
    va_end(arguments);
    return false;
}

int take_failures(void) {
    int count = failures;
    failures = 0;
    return count;
}

static bool is_far(const trial *t) {
    return t->p->is.slot_gap > GUARDED_GAP;
}

static size_t state_bytes(const trial *t) {
    return t->p->state_floats * sizeof(float);
}

/* A slot's states and the start of the gap behind them. */
static size_t guarded_bytes(const trial *t) {
    return state_bytes(t) + SL_MIN(t->p->is.slot_gap, GUARDED_GAP) * sizeof(float);
}

static size_t pool_bytes(const trial *t) {
    return (t->pool.slots - 1) * t->slot_stride * sizeof(float) + guarded_bytes(t);
}

static size_t history_floats(const trial *t) {
    return (size_t)GDN_CONV_TAPS * t->p->channels;
}

static float *new_states(const trial *t) {
    if (!is_far(t)) return device_poisoned(pool_bytes(t));
    float *states = sparse_allocate(pool_bytes(t));
    for (int slot = 0; slot < t->pool.slots; slot++)
        device_fill(states + slot * t->slot_stride, POISON, guarded_bytes(t));
    return states;
}

static void free_states(const trial *t, const float *states) {
    if (is_far(t))
        sparse_free((void *)states, pool_bytes(t));
    else
        device_free(states);
}

/* Transposes every head's state, given as [lines][columns], if the pool's layout asks for it. */
static void change_layout(const trial *t, float *states, size_t lines, size_t columns) {
    if (t->pool.layout == GDN_STATE_VALUE_KEY) return;
    float *copy = new_floats(lines * columns);
    for (float *head = states; head < states + t->p->state_floats; head += lines * columns) {
        memcpy(copy, head, lines * columns * sizeof *copy);
        for (size_t i = 0; i < lines; i++)
            for (size_t j = 0; j < columns; j++) head[j * lines + i] = copy[i * columns + j];
    }
    free(copy);
}

static float *history_row(const trial *t, int slot, int position) {
    size_t row = position % GDN_CONV_TAPS;
    return t->pool.history + slot * history_floats(t) + row * t->p->channels;
}

static void carry_in(const trial *t, int index) {
    const problem *p = t->p;
    const sequence *s = &p->sequences[index];
    for (int back = 1; s->past && back <= SL_MIN(GDN_CONV_TAPS, s->position); back++)
        device_copy(history_row(t, t->slot[index], s->position - back),
                    channels_at(p, index, -back), p->channels * sizeof(float));
    if (!s->initial) return;
    float *state = memcpy(new_floats(p->state_floats), s->initial, state_bytes(t));
    change_layout(t, state, p->is.shape.value_width, p->is.shape.key_width);
    device_copy((float *)t->pool.initial + t->slot[index] * t->slot_stride, state, state_bytes(t));
    free(state);
}

int spare_slots(const trial *t) {
    return is_far(t) || t->p->is.shape.value_heads > MOST_HEADS_WITH_SPARES ? 0 : SPARE_SLOTS;
}

/* Slot 0 and the spare ones are idle, and sequences take the others from the top down. */
static void assign_slots(trial *t) {
    const scenario *is = &t->p->is;
    int slots = FIRST_SPARE_SLOT + spare_slots(t);
    for (int i = is->sequences - 1; i >= 0; i--)
        if (!t->p->sequences[i].padding) t->slot[i] = is->no_slots ? i : slots, slots++;
    const int outside[] = {-1, slots, INT32_MIN, INT32_MAX};
    for (int i = 0, count = 0; i < is->sequences; i++)
        if (t->p->sequences[i].padding) t->slot[i] = outside[count++ % SL_COUNT(outside)];
    t->pool.slots = slots;
}

static void make_pool(trial *t) {
    const scenario *is = &t->p->is;
    gdn_pool *pool = &t->pool;
    pool->size = sizeof *pool;
    pool->layout = is->state_layout;
    t->slot_stride = (int64_t)t->p->state_floats + is->slot_gap;
    if (is->slot_gap) pool->slot_stride = t->slot_stride;
    if (is->pool_use != NO_FINAL && is->pool_use != NO_STATES) pool->final = new_states(t);
    if (is->pool_use == IN_PLACE) pool->initial = pool->final;
    if (is->pool_use == APART || is->pool_use == NO_FINAL) pool->initial = new_states(t);
    if (is->level == MIXER)
        pool->history = device_poisoned(pool->slots * history_floats(t) * sizeof(float));
    for (int i = 0; i < is->sequences; i++) carry_in(t, i);
}

trial open_trial(const problem *p, gdn_kernel kernel, const char *how, ...) {
    const gdn_shape *shape = &p->is.shape;
    trial t = {.p = p,
               .kernel = kernel,
               .conv = to_device(p->conv, sizeof(float) * p->channels * GDN_CONV_TAPS),
               .decay_rate = to_device(p->decay_rate, sizeof(float) * shape->value_heads),
               .dt_bias = to_device(p->dt_bias, sizeof(float) * shape->value_heads),
               .norm = to_device(p->norm, sizeof(float) * shape->value_width),
               .slot = must_allocate(p->is.sequences, sizeof *t.slot),
               .done = must_allocate(p->is.sequences, sizeof *t.done),
               .out = new_floats((size_t)p->rows * p->values)};
    va_list arguments;
    va_start(arguments, how);
    (void)vsnprintf(t.how, sizeof t.how, how, arguments);
    va_end(arguments);
    assign_slots(&t);
    t.written = must_allocate(t.pool.slots, sizeof *t.written);
    make_pool(&t);
    return t;
}

carry read_carry(const trial *t, int slot, int index, int rows) {
    const problem *p = t->p;
    carry c = {0};
    if (t->pool.final) {
        c.state = from_device(t->pool.final + slot * t->slot_stride, state_bytes(t));
        change_layout(t, c.state, p->is.shape.key_width, p->is.shape.value_width);
    }
    if (!t->pool.history) return c;
    c.history = new_floats(history_floats(t));
    int position = p->sequences[index].position + rows;
    for (int back = 1; back <= SL_MIN(GDN_CONV_TAPS, position); back++)
        device_copy(c.history + (size_t)(GDN_CONV_TAPS - back) * p->channels,
                    history_row(t, slot, position - back), p->channels * sizeof(float));
    return c;
}

void free_carry(carry c) {
    free(c.state);
    free(c.history);
}

static uint64_t digest(uint64_t sum, const float *memory, size_t bytes) {
    uint32_t *words = from_device(memory, bytes);
    for (size_t i = 0; i < bytes / sizeof *words; i++) sum = (sum ^ words[i]) * 0x100000001B3u;
    free(words);
    return sum;
}

uint64_t pool_digest(const trial *t) {
    const gdn_pool *pool = &t->pool;
    uint64_t sum = 0;
    if (pool->final) sum = digest(sum, pool->final, pool_bytes(t));
    if (pool->initial && pool->initial != pool->final)
        sum = digest(sum, pool->initial, pool_bytes(t));
    if (pool->history)
        sum = digest(sum, pool->history, pool->slots * history_floats(t) * sizeof(float));
    return sum;
}

static bool device_is_poison(const float *memory, size_t bytes) {
    void *copy = from_device(memory, bytes);
    bool poison = is_poison(copy, bytes);
    free(copy);
    return poison;
}

static void expect_no_stray_writes(const trial *t, int slot, bool in_use) {
    size_t skipped = in_use ? t->p->state_floats : 0;
    size_t bytes = guarded_bytes(t) - skipped * sizeof(float);
    if (t->pool.final && bytes)
        expect(t, device_is_poison(t->pool.final + slot * t->slot_stride + skipped, bytes),
               "wrote %s slot %d", in_use ? "behind" : "to idle", slot);
    if (t->pool.history && !in_use)
        expect(t, device_is_poison(history_row(t, slot, 0), history_floats(t) * sizeof(float)),
               "wrote to the history of idle slot %d", slot);
}

void close_trial(trial *t) {
    for (int i = 0; i < t->p->is.sequences; i++)
        if (!t->p->sequences[i].padding) t->written[t->slot[i]] = true;
    for (int slot = 0; slot < t->pool.slots; slot++)
        expect_no_stray_writes(t, slot, t->written[slot]);
    if (t->pool.initial != t->pool.final) free_states(t, t->pool.initial);
    free_states(t, t->pool.final);
    const float *arrays[] = {t->pool.history, t->conv, t->decay_rate, t->dt_bias, t->norm};
    for (size_t i = 0; i < SL_COUNT(arrays); i++) device_free(arrays[i]);
    free(t->slot);
    free(t->done);
    free(t->written);
    free(t->out);
}
