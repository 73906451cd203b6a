#include "problem.h"

#include "inputs.h"

const char *const input_kind_names[INPUT_KINDS] = {
    "ordinary",       "no decay",  "weak decay",  "strong decay",    "total decay",
    "zero q/k",       "tiny q/k",  "long keys",   "correlated keys", "repeated keys",
    "reflected keys", "tiny beta", "huge values", "recorded"};

static problem *problems;

static scenario with_defaults(scenario is) {
    is.shape.size = sizeof is.shape;
    if (!is.shape.key_heads) is.shape.key_heads = 2, is.shape.value_heads = 4;
    if (!is.shape.key_width) is.shape.key_width = is.shape.value_width = GDN_TUNED_WIDTH;
    if (!is.sequences) is.sequences = 1;
    if (is.level == MIXER || is.kind == RECORDED) {
        is.rule_flags = GDN_NORMALIZE_QK | GDN_BETA_IS_LOGIT;
        is.raw_gates = true;
    }
    return is;
}

static int length_of(const scenario *is, int index) {
    return is->lengths ? is->lengths[index] : is->length;
}

static void say(problem *p, bool wanted, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static void say(problem *p, bool wanted, const char *format, ...) {
    size_t used = strlen(p->name);
    va_list arguments;
    va_start(arguments, format);
    if (wanted) (void)vsnprintf(p->name + used, sizeof p->name - used, format, arguments);
    va_end(arguments);
}

/* The name holds every choice that is not the default, since it is also the problem's key. */
static void name(problem *p) {
    static const char *const types[] = {"f32", "f16", "bf16"};
    static const char *const positions[] = {"", "at zero", "at chunk edges", "no positions"};
    static const char *const paddings[] = {"", "some", "NaN", "mostly"};
    static const char *const layouts[] = {"", "strided", "head-major", "unaligned"};
    static const char *const pools[] = {"", "final apart", "no initial", "no final", "no states"};
    const scenario *is = &p->is;
    say(p, true, "%s, %s, heads %d/%d, widths %d/%d, %d rows in %d", is->level ? "mixer" : "rule",
        input_kind_names[is->kind], is->shape.key_heads, is->shape.value_heads, is->shape.key_width,
        is->shape.value_width, p->rows, is->sequences);
    say(p, is->lengths, " ragged");
    say(p, is->shape.pairing, ", tiled");
    say(p, is->qk_type || is->v_type || is->gate_type, ", qk %s v %s gates %s", types[is->qk_type],
        types[is->v_type], types[is->gate_type]);
    say(p, is->level == RULE && is->rule_flags, ", flags %u", is->rule_flags);
    say(p, is->level == RULE && is->raw_gates, ", raw gates");
    say(p, is->scale != 0, ", scale %g", is->scale);
    say(p, is->no_g, ", no g");
    say(p, is->no_beta, ", no beta");
    say(p, is->positions, ", %s", positions[is->positions]);
    say(p, is->padding, ", %s padding", paddings[is->padding]);
    say(p, is->no_slots, ", no slots");
    say(p, is->row_layout, ", %s", layouts[is->row_layout]);
    say(p, is->far_row_stride, ", row stride %lld", (long long)is->far_row_stride);
    say(p, is->pool_use, ", %s", pools[is->pool_use]);
    say(p, is->state_layout, ", S[key][value]");
    say(p, is->slot_gap, ", slot gap %lld", (long long)is->slot_gap);
}

static int position_of(const scenario *is, int index) {
    static const int mixed[] = {37, 0, 64, 1, 262143, 0, 2};
    if (is->positions == MIXED_POSITIONS) return mixed[index % SL_COUNT(mixed)];
    return is->positions == AT_CHUNK_EDGES ? (index + 1) % 3 * GDN_CHUNK : 0;
}

static void add_sequences(problem *p) {
    const scenario *is = &p->is;
    bool has_initial = is->pool_use != NO_INITIAL && is->pool_use != NO_STATES;
    p->sequences = must_allocate(is->sequences, sizeof *p->sequences);
    for (int i = 0, row = 0; i < is->sequences; row += length_of(is, i++)) {
        sequence *s = &p->sequences[i];
        *s = (sequence){.first_row = row, .rows = length_of(is, i), .position = position_of(is, i)};
        s->padding = is->padding == MOSTLY_PADDING ? i % 1111 : is->padding && i % 3 == 1;
        if (s->padding) continue;
        if (has_initial && (s->position || is->positions == NO_POSITIONS))
            s->initial = new_floats(p->state_floats);
        if (is->level == MIXER) s->past = new_floats((size_t)GDN_CONV_TAPS * p->channels);
    }
}

static void add_arrays(problem *p) {
    const gdn_shape *shape = &p->is.shape;
    size_t rows = p->rows;
    p->keys = shape->key_heads * shape->key_width;
    p->values = shape->value_heads * shape->value_width;
    p->channels = 2 * p->keys + p->values;
    p->state_floats = (size_t)p->values * shape->key_width;
    p->qkv = new_floats(rows * p->channels);
    p->z = p->is.level == MIXER ? new_floats(rows * p->values) : NULL;
    p->g = new_floats(rows * shape->value_heads);
    p->beta = new_floats(rows * shape->value_heads);
    p->conv = new_floats((size_t)p->channels * GDN_CONV_TAPS);
    p->decay_rate = new_floats(shape->value_heads);
    p->dt_bias = new_floats(shape->value_heads);
    p->norm = new_floats(shape->value_width);
}

problem *problem_for(scenario is) {
    problem wanted = {.is = with_defaults(is), .next = problems};
    for (int i = 0; i < wanted.is.sequences; i++) wanted.rows += length_of(&is, i);
    name(&wanted);
    for (problem *p = problems; p; p = p->next)
        if (!strcmp(p->name, wanted.name)) return p;
    problem *p = must_allocate(1, sizeof *p);
    *p = wanted;
    add_arrays(p);
    add_sequences(p);
    fill_inputs(p);
    return problems = p;
}

static void free_all(void *const *arrays, size_t count) {
    for (size_t i = 0; i < count; i++) free(arrays[i]);
}

void forget_problems(void) {
    while (problems) {
        problem *p = problems;
        problems = p->next;
        for (const sequence *s = p->sequences; s < p->sequences + p->is.sequences; s++) {
            const answer *a = s->answers;
            void *arrays[] = {s->initial, s->past, a[0].out, a[0].state, a[1].out, a[1].state};
            free_all(arrays, SL_COUNT(arrays));
        }
        void *arrays[] = {p->sequences, p->qkv,        p->z,       p->g,    p->beta,
                          p->conv,      p->decay_rate, p->dt_bias, p->norm, p};
        free_all(arrays, SL_COUNT(arrays));
    }
}

const float *channels_at(const problem *p, int index, int row) {
    const sequence *s = &p->sequences[index];
    return row < 0 ? s->past + (size_t)(GDN_CONV_TAPS + row) * p->channels
                   : p->qkv + (size_t)(s->first_row + row) * p->channels;
}

static gdn_rows rows_from(const sequence *s, float *array, int64_t stride) {
    return (gdn_rows){.data = array ? array + s->first_row * stride : NULL, .row_stride = stride};
}

answer answer_after(const problem *p, int index, int rows, gdn_precision precision) {
    const scenario *is = &p->is;
    const sequence *s = &p->sequences[index];
    answer a = {must_allocate((size_t)rows * p->values, sizeof *a.out),
                must_allocate(p->state_floats, sizeof *a.state)};
    for (size_t i = 0; s->initial && i < p->state_floats; i++) a.state[i] = s->initial[i];
    gdn_rule rule = {.flags = is->rule_flags,
                     .scale = is->scale,
                     .q = rows_from(s, p->qkv, p->channels),
                     .k = rows_from(s, p->qkv + p->keys, p->channels),
                     .v = rows_from(s, p->qkv + p->keys + p->keys, p->channels),
                     .g = rows_from(s, is->no_g ? NULL : p->g, is->shape.value_heads),
                     .beta = rows_from(s, is->no_beta ? NULL : p->beta, is->shape.value_heads),
                     .decay_rate = is->raw_gates ? p->decay_rate : NULL,
                     .dt_bias = is->raw_gates ? p->dt_bias : NULL};
    gdn_mixer mixer = {.norm_epsilon = NORM_EPSILON,
                       .conv = p->conv,
                       .decay_rate = p->decay_rate,
                       .dt_bias = p->dt_bias,
                       .norm = p->norm,
                       .qkv = rule.q,
                       .a = rule.g,
                       .b = rule.beta,
                       .z = rows_from(s, p->z, p->values)};
    if (is->level == RULE)
        assert_true(gdn_reference_rule(&is->shape, &rule, rows, precision, a.state, a.out));
    else
        assert_true(gdn_reference_mixer(&is->shape, &mixer, s->past + p->channels, rows, precision,
                                        a.state, a.out));
    return a;
}

answer answer_for(const problem *p, int index, gdn_precision precision) {
    sequence *s = &p->sequences[index];
    if (!s->answers[precision].out)
        s->answers[precision] = answer_after(p, index, s->rows, precision);
    return s->answers[precision];
}
