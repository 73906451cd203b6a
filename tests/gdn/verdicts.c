#include "verdicts.h"

#define FP32_BOUND 1e-5
#define CHUNKED_BOUND 4e-3
#define CHUNKED_FP32_ROWS_BOUND 2e-3
/* A shorter answer counts as this long, which makes the bound on a zero answer absolute. */
#define SHORTEST_LENGTH 1e-20

const char *const kernel_names[KERNELS] = {"auto", "naive", "recurrent", "chunked", "portable"};

typedef enum { OUTPUT, STATE, PARTS } part;

static struct {
    bool seen;
    double errors[PARTS];
} worst[INPUT_KINDS][KERNELS];

typedef struct {
    double distance, length;
} squares;

static void add(squares *sums, double got, double wanted) {
    sums->distance += (got - wanted) * (got - wanted);
    sums->length += wanted * wanted;
}

static double error_from(squares sums) {
    return sqrt(sums.distance) / fmax(sqrt(sums.length), SHORTEST_LENGTH);
}

static double error_of(const float *got, const double *wanted, size_t count) {
    squares sums = {0};
    for (size_t i = 0; i < count; i++) add(&sums, got[i], wanted[i]);
    return error_from(sums);
}

static double error_after_rounding(gdn_type type, const double *values, const double *wanted,
                                   size_t count) {
    squares sums = {0};
    for (size_t i = 0; i < count; i++) add(&sums, rounded_to(type, (float)values[i]), wanted[i]);
    return error_from(sums);
}

/* One part of one sequence's results, after `rows` of its rows. */
typedef struct {
    const trial *t;
    int index, rows;
    part part;
    const float *got;
    const double *wanted;
    size_t count;
} result;

static double plain_fp32_error(const result *r) {
    const problem *p = r->t->p;
    bool whole = r->rows == p->sequences[r->index].rows;
    answer plain = whole ? answer_for(p, r->index, GDN_PLAIN_FP32)
                         : answer_after(p, r->index, r->rows, GDN_PLAIN_FP32);
    const double *values = r->part == OUTPUT ? plain.out : plain.state;
    double error = error_after_rounding(GDN_F32, values, r->wanted, r->count);
    if (!whole) free(plain.out), free(plain.state);
    return error;
}

static double chunked_bound(const scenario *is) {
    return is->qk_type || is->v_type ? CHUNKED_BOUND : CHUNKED_FP32_ROWS_BOUND;
}

/* The plain recurrence is slow, so it runs only for an error that the fixed bound would refuse. */
static double bound_for(const result *r, gdn_type type, double error) {
    if (r->t->rounds_to_fp16) return chunked_bound(&r->t->p->is);
    double rounding = type ? error_after_rounding(type, r->wanted, r->wanted, r->count) : 0;
    if (!(error > rounding + FP32_BOUND)) return rounding + FP32_BOUND;
    return rounding + fmax(FP32_BOUND, 2 * plain_fp32_error(r));
}

/* The first run of `width` values that is far off for its size, or else the worst. */
static size_t first_bad_run(const result *r, size_t width, double bound) {
    size_t worst_run = 0;
    double worst_error = 0;
    for (size_t run = 0; run < r->count / width; run++) {
        double error = error_of(r->got + run * width, r->wanted + run * width, width);
        if (!(error <= 10 * bound)) return run;
        if (error > worst_error) worst_error = error, worst_run = run;
    }
    return worst_run;
}

static void judge(result r) {
    const scenario *is = &r.t->p->is;
    gdn_type type = r.part == OUTPUT ? is->v_type : GDN_F32;
    double error = error_of(r.got, r.wanted, r.count), bound = bound_for(&r, type, error);
    double *record = &worst[is->kind][r.t->kernel].errors[r.part];
    worst[is->kind][r.t->kernel].seen = true;
    if (type == GDN_F32 && (isnan(error) || error > *record)) *record = error;
    if (error <= bound) return;

    bool out = r.part == OUTPUT;
    size_t run = first_bad_run(&r, out ? is->shape.value_width : is->shape.key_width, bound);
    size_t inner = out ? is->shape.value_heads : is->shape.value_width;
    expect(r.t, false, "sequence %d (%d rows at %d): %s error %.2e > %.2e, see %s %zu %s %zu",
           r.index, r.rows, r.t->p->sequences[r.index].position, out ? "output" : "state", error,
           bound, out ? "row" : "head", run / inner, out ? "head" : "value", run % inner);
}

static void judge_carry(const trial *t, int slot, int index, int rows, const double *state) {
    const problem *p = t->p;
    carry c = read_carry(t, slot, index, rows);
    if (c.state) judge((result){t, index, rows, STATE, c.state, state, p->state_floats});
    for (int back = 1; c.history && back <= GDN_CONV_TAPS; back++) {
        const float *got = c.history + (size_t)(GDN_CONV_TAPS - back) * p->channels;
        const void *wanted = channels_at(p, index, rows - back);
        expect(t, !memcmp(got, wanted, p->channels * sizeof *got),
               "sequence %d (%d rows at %d): the history lacks the row %d back", index, rows,
               p->sequences[index].position, back);
    }
    free_carry(c);
}

void expect_accurate_carry(const trial *t, int slot, int index, int rows) {
    if (t->refused) return;
    answer wanted = answer_after(t->p, index, rows, GDN_FLOAT64);
    judge_carry(t, slot, index, rows, wanted.state);
    free(wanted.out);
    free(wanted.state);
}

static const float *outputs_of(const trial *t, int index) {
    return t->out + (size_t)t->p->sequences[index].first_row * t->p->values;
}

static void expect_zero_outputs(const trial *t, int index) {
    const float *out = outputs_of(t, index);
    size_t count = (size_t)t->done[index] * t->p->values, zeros = 0;
    while (zeros < count && out[zeros] == 0) zeros++;
    expect(t, zeros == count, "padding sequence %d: output row %zu is not zero", index,
           zeros / t->p->values);
}

void expect_accurate(const trial *t) {
    for (int i = 0; !t->refused && i < t->p->is.sequences; i++) {
        int rows = t->p->sequences[i].rows;
        assert_int_equal(t->done[i], rows);
        if (t->p->sequences[i].padding) {
            expect_zero_outputs(t, i);
            continue;
        }
        answer wanted = answer_for(t->p, i, GDN_FLOAT64);
        judge((result){t, i, rows, OUTPUT, outputs_of(t, i), wanted.out,
                       (size_t)rows * t->p->values});
        judge_carry(t, t->slot[i], i, rows, wanted.state);
    }
}

void check_accuracy(gdn_kernel kernel, scenario is) {
    trial t = run_whole(problem_for(is), kernel);
    expect_accurate(&t);
    close_trial(&t);
}

void check_both_levels(gdn_kernel kernel, scenario is) {
    for (is.level = RULE; is.level < LEVELS; is.level++) check_accuracy(kernel, is);
}

static void expect_same_bits(const trial *t, const trial *other, int index, const char *what,
                             const void *got, const void *wanted, size_t lines, size_t width) {
    if (t->refused || other->refused || !got || !memcmp(got, wanted, lines * width * sizeof(float)))
        return;
    size_t at = 0;
    while (((const char *)got)[at] == ((const char *)wanted)[at]) at++;
    at /= sizeof(float);
    expect(t, false, "sequence %d (%d rows at %d): %s %zu element %zu is %.9g, but %.9g with %s",
           index, other->done[index], t->p->sequences[index].position, what, at / width, at % width,
           ((const float *)got)[at], ((const float *)wanted)[at], other->how);
}

void expect_same_outputs(const trial *t, const trial *other) {
    for (int i = 0; !t->refused && i < t->p->is.sequences; i++)
        if (t->p->sequences[i].padding)
            expect_zero_outputs(t, i);
        else
            expect_same_bits(t, other, i, "output row", outputs_of(t, i), outputs_of(other, i),
                             other->done[i], t->p->values);
}

void expect_same_carry(const trial *t, int slot, const trial *other, int index) {
    const problem *p = t->p;
    size_t heads = p->is.shape.value_heads;
    carry got = read_carry(t, slot, index, other->done[index]);
    carry wanted = read_carry(other, other->slot[index], index, other->done[index]);
    expect_same_bits(t, other, index, "state head", got.state, wanted.state, heads,
                     p->state_floats / heads);
    expect_same_bits(t, other, index, "history row", got.history, wanted.history, GDN_CONV_TAPS,
                     p->channels);
    free_carry(got);
    free_carry(wanted);
}

void expect_same_carries(const trial *t, const trial *other) {
    for (int i = 0; i < t->p->is.sequences; i++) {
        assert_int_equal(t->done[i], other->done[i]);
        if (!t->p->sequences[i].padding) expect_same_carry(t, t->slot[i], other, i);
    }
}

void close_expecting_same(trial *t, const trial *other) {
    expect_same_outputs(t, other);
    expect_same_carries(t, other);
    close_trial(t);
}

void print_worst_errors(void) {
    puts("Worst relative L2 errors, of fp32 outputs/of states:");
    for (int kind = 0; kind < INPUT_KINDS; kind++) {
        int printed = 0;
        for (int kernel = 0; kernel < KERNELS; kernel++) {
            if (!worst[kind][kernel].seen) continue;
            if (!printed++) printf("%-15s", input_kind_names[kind]);
            const double *errors = worst[kind][kernel].errors;
            printf("  %s %.1e/%.1e", kernel_names[kernel], errors[OUTPUT], errors[STATE]);
        }
        if (printed) puts("");
    }
}
