/* What gdn.h promises bit for bit: fusion, cuts, drafts and snapshots. */
#include "topics.h"

enum { MAX_DRAFTS = 16 };

/* Options that take other paths through a kernel. */
static const scenario variants[] = {
    {.shape.pairing = GDN_PAIRING_GROUPED},
    {.shape = {.key_heads = 2, .value_heads = 6, .pairing = GDN_PAIRING_TILED},
     .padding = SOME_PADDING},
    {.qk_type = GDN_BF16,
     .v_type = GDN_BF16,
     .gate_type = GDN_BF16,
     .row_layout = STRIDED,
     .state_layout = GDN_STATE_KEY_VALUE,
     .rule_flags = GDN_NORMALIZE_QK}};

/* Every variant at both levels. */
enum { CASES = SL_COUNT(variants) * LEVELS };

static const problem *case_of(int number, const int *lengths, int sequences) {
    scenario is = variants[number / LEVELS];
    is.level = number % LEVELS;
    is.lengths = lengths;
    is.sequences = sequences;
    return problem_for(is);
}

static trial run_in_steps(const problem *p, gdn_kernel kernel, step s) {
    trial t = open_trial(p, kernel, "%s%d rows a call%s", s.separate ? "separate, " : "", s.rows,
                         s.with_starts ? ", with starts" : "");
    advance_to_end(&t, s);
    return t;
}

static void fused_equals_separate(gdn_kernel kernel) {
    static const int lengths[] = {6, 9, 5, 7};
    for (int number = MIXER; number < CASES; number += LEVELS) {
        const problem *p = case_of(number, lengths, SL_COUNT(lengths));
        trial fused = run_in_steps(p, kernel, (step){.rows = 1});
        expect_accurate(&fused);
        for (int rows = 1; rows <= 9; rows += 4) {
            trial separate = run_in_steps(p, kernel, (step){.rows = rows, .separate = true});
            close_expecting_same(&separate, &fused);
        }
        close_trial(&fused);
    }
}

static void separate_operations_are_accurate(gdn_kernel kernel) {
    static const int lengths[] = {70, 2, 129, 1};
    for (int number = MIXER; number < CASES; number += LEVELS) {
        const problem *p = case_of(number, lengths, SL_COUNT(lengths));
        trial t = run_in_steps(p, kernel, (step){.rows = 100, .separate = true});
        expect_accurate(&t);
        close_trial(&t);
    }
}

static void the_convolution_rounds_its_fp32_result(gdn_kernel kernel) {
    const problem *p = problem_for((scenario){.level = MIXER, .sequences = 2, .length = 9});
    size_t count = (size_t)p->rows * p->channels;
    float *results[GDN_BF16 + 1];
    for (gdn_type type = GDN_F32; type <= GDN_BF16; type++) {
        trial t = open_trial(p, kernel, "the convolution alone, into type %d", type);
        call c = prepare(&t, (step){0});
        device_rows out = new_rows(p->rows, 0, p->channels, type, STRIDED);
        assert_int_equal(gdn_convolve(&c.shape, &c.mixer, &out.view, &c.pool, &c.batch, &c.context),
                         GDN_OK);
        results[type] = new_floats(count);
        expect(&t, read_rows(&out, results[type], p->channels, c.map), "wrote beside `out`");
        size_t same = 0;
        while (same < count && results[type][same] == rounded_to(type, results[GDN_F32][same]))
            same++;
        expect(&t, same == count, "element %zu differs", same);
        free_rows(&out);
        release(&c);
        close_trial(&t);
    }
    for (size_t i = 0; i < SL_COUNT(results); i++) free(results[i]);
}

static void many_tokens_equal_one_a_call(gdn_kernel kernel) {
    static const int lengths[] = {35, 20, 67, 3};
    const step steps[] = {{.rows = 3}, {.rows = 17, .with_starts = true}, {.rows = 67}};
    for (int number = 0; number < CASES; number++) {
        const problem *p = case_of(number, lengths, SL_COUNT(lengths));
        trial single = run_in_steps(p, kernel, (step){.rows = 1});
        expect_accurate(&single);
        for (size_t i = 0; i < SL_COUNT(steps); i++) {
            trial many = run_in_steps(p, kernel, steps[i]);
            close_expecting_same(&many, &single);
        }
        close_trial(&single);
    }
}

/* Takes every sequence up to its n-th chunk edge from here, or to its end. */
static void advance_chunks(trial *t, int chunks) {
    int *take = must_allocate(t->p->is.sequences, sizeof *take);
    for (int i = 0; i < t->p->is.sequences; i++) {
        const sequence *s = &t->p->sequences[i];
        int to_edge = chunks * GDN_CHUNK - (s->position + t->done[i]) % GDN_CHUNK;
        take[i] = SL_MIN(to_edge, s->rows - t->done[i]);
    }
    advance(t, (step){.take = take});
    free(take);
}

static void cuts_on_chunk_edges_change_no_bit(gdn_kernel kernel) {
    static const int lengths[] = {300, 129, 200, 64};
    for (int number = 0; number < CASES; number++) {
        const problem *p = case_of(number, lengths, SL_COUNT(lengths));
        trial whole = run_whole(p, kernel), cut = open_trial(p, kernel, "cut at chunk edges");
        advance_chunks(&cut, 1);
        advance_chunks(&cut, 2);
        advance(&cut, (step){0});
        close_expecting_same(&cut, &whole);
        close_trial(&whole);
    }
}

/* By plain decode, after a call without rows, which is all that a sequence keeping none gets. */
static void catch_up(trial *plain, const trial *ahead) {
    int *take = must_allocate(plain->p->is.sequences, sizeof *take);
    for (bool behind = true; behind;) {
        advance(plain, (step){.take = take});
        behind = false;
        for (int i = 0; i < plain->p->is.sequences; i++) {
            take[i] = plain->done[i] < ahead->done[i] ? 1 : LEFT_OUT;
            behind |= take[i] == 1;
        }
    }
    free(take);
}

/* Drafts all rows and keeps some. `plain` has taken no more than those. */
static void check_drafts(trial *plain, const trial *whole, const int32_t *kept) {
    const problem *p = plain->p;
    trial t = open_trial(p, plain->kernel, "drafts, the first sequence keeping %d", kept[0]);
    uint64_t before = pool_digest(&t);
    call c = prepare(&t, (step){.drafts = true});
    collect(&c, launch(&c));
    expect(&t, pool_digest(&t) == before, "drafts wrote to the pool");
    expect_same_outputs(&t, whole);
    keep(&c, kept);
    release(&c);
    catch_up(plain, &t);
    expect_same_carries(&t, plain);
    close_trial(&t);
}

/* For each count from `first` to `last`, sequence i keeps count + i rows. */
static void check_prefixes(const problem *p, gdn_kernel kernel, int first, int last) {
    trial whole = run_in_steps(p, kernel, (step){.rows = 1});
    trial plain = open_trial(p, kernel, "plain decode");
    int32_t *kept = must_allocate(p->is.sequences, sizeof *kept);
    for (int count = first; count <= last; count++) {
        for (int i = 0; i < p->is.sequences; i++) kept[i] = count + i;
        check_drafts(&plain, &whole, kept);
    }
    free(kept);
    close_trial(&plain);
    close_trial(&whole);
}

/* One batch holds every prefix: sequence i keeps i rows. */
static void drafts_of_every_length_and_prefix(gdn_kernel kernel) {
    for (level at = RULE; at < LEVELS; at++)
        for (int length = 1; length <= MAX_DRAFTS; length++) {
            scenario is = {.level = at,
                           .shape = {.key_heads = 1, .value_heads = 2},
                           .sequences = length + 1,
                           .length = length};
            check_prefixes(problem_for(is), kernel, 0, 0);
        }
}

static void ragged_drafts(gdn_kernel kernel) {
    static const int lengths[] = {5, 2, 0, MAX_DRAFTS, 1, 7};
    for (int number = 0; number < CASES; number++)
        check_prefixes(case_of(number, lengths, SL_COUNT(lengths)), kernel, -1, 3);
}

static void check_drafts_against_one_call(gdn_kernel kernel, scenario is, step s) {
    const int32_t kept[] = {3, 4, 0};
    is.sequences = SL_COUNT(kept);
    is.length = 4;
    const problem *p = problem_for(is);
    trial t = open_trial(p, kernel, "drafts%s", s.separate ? ", separate" : "");
    trial plain = open_trial(p, kernel, "one call");
    advance_by_drafts(&t, s, kept);
    s.take = kept;
    advance(&plain, s);
    close_expecting_same(&t, &plain);
    close_trial(&plain);
}

static void drafts_with_other_options(gdn_kernel kernel) {
    gdn_shape odd = {.key_heads = 1, .value_heads = 3, .key_width = 37, .value_width = 70};
    for (level at = RULE; at < LEVELS; at++) {
        check_drafts_against_one_call(kernel, (scenario){.level = at, .pool_use = APART},
                                      (step){0});
        if (BY_DEVICE(true, kernel != GDN_KERNEL_RECURRENT))
            check_drafts_against_one_call(kernel, (scenario){.level = at, .shape = odd}, (step){0});
    }
    check_drafts_against_one_call(kernel, (scenario){.level = MIXER}, (step){.separate = true});
}

/* As speculation runs: draft, keep some, and draft again from there. */
static void rounds_of_drafts(gdn_kernel kernel) {
    for (level at = RULE; at < LEVELS; at++) {
        scenario is = {.level = at, .shape = {.key_heads = 16, .value_heads = 32}, .length = 14};
        const problem *p = problem_for(is);
        trial plain = run_in_steps(p, kernel, (step){.rows = 1});
        trial t = open_trial(p, kernel, "rounds of four drafts");
        for (int32_t round = 0; t.done[0] < is.length; round++)
            advance_by_drafts(&t, (step){.rows = 4}, (int32_t[]){round % 5});
        close_expecting_same(&t, &plain);
        close_trial(&plain);
    }
}

/* Sequences at positions 37, 0, 64 and 1. Their snapshots come after the first row, at a chunk
 * edge, thrice in one chunk, at another edge and after the last row; in a sequence of one row; then
 * at an edge that is also the end; and just before, on and after an edge. */
static const int snapshot_lengths[] = {200, 1, 128, 70};
static const struct {
    int index, rows;
} snapshots[] = {{0, 1},   {0, 27}, {0, 29},  {0, 30}, {0, 60}, {0, 155},
                 {0, 200}, {1, 1},  {2, 128}, {3, 62}, {3, 63}, {3, 64}};

/* Padding has no state to take. */
static int live_snapshots(const problem *p, int *numbers, int32_t *rows) {
    int count = 0;
    for (int i = 0; i < (int)SL_COUNT(snapshots); i++) {
        const sequence *s = &p->sequences[snapshots[i].index];
        if (s->padding) continue;
        numbers[count] = i;
        rows[count++] = s->first_row + snapshots[i].rows - 1;
    }
    return count;
}

static bool is_exact(const trial *t, int index, int rows) {
    return !is_chunked(t->kernel) || (t->p->sequences[index].position + rows) % GDN_CHUNK == 0;
}

static void check_snapshot(const trial *t, int slot, int index, int rows) {
    if (!is_exact(t, index, rows)) {
        expect_accurate_carry(t, slot, index, rows);
        return;
    }
    trial ended = open_trial(t->p, t->kernel, "a call that ends at the snapshot");
    advance(&ended, (step){.first = index, .count = 1, .rows = rows});
    expect_same_carry(t, slot, &ended, index);
    close_trial(&ended);
}

static void resume(trial *t, const trial *whole, int slot, int index, int rows) {
    (void)snprintf(t->how, sizeof t->how, "resumed from row %d of sequence %d", rows, index);
    t->written[t->slot[index]] = true;
    t->slot[index] = slot;
    t->done[index] = rows;
    advance(t, (step){.first = index, .count = 1});
    expect_accurate(t);
    if (!is_exact(t, index, rows)) return;
    expect_same_outputs(t, whole);
    expect_same_carries(t, whole);
}

static void check_snapshots(const problem *p, gdn_kernel kernel, bool separate) {
    int numbers[SPARE_SLOTS];
    int32_t rows[SPARE_SLOTS], count = live_snapshots(p, numbers, rows);
    trial whole = open_trial(p, kernel, "no snapshots");
    trial t = open_trial(p, kernel, "snapshots%s", separate ? ", separate" : "");
    advance(&whole, (step){.separate = separate});
    advance(&t, (step){.separate = separate, .snapshots = count, .snapshot_rows = rows});
    expect_same_outputs(&t, &whole);
    expect_same_carries(&t, &whole);
    for (int i = 0; i < count; i++)
        (separate ? expect_accurate_carry : check_snapshot)(
            &t, FIRST_SPARE_SLOT + i, snapshots[numbers[i]].index, snapshots[numbers[i]].rows);
    for (int i = 1; !separate && i <= 2; i++) /* from an edge, then from inside a chunk */
        resume(&t, &whole, FIRST_SPARE_SLOT + i, snapshots[i].index, snapshots[i].rows);
    close_trial(&t);
    close_trial(&whole);
}

static void snapshots_and_resuming(gdn_kernel kernel) {
    for (int number = 0; number < CASES; number++) {
        const problem *p = case_of(number, snapshot_lengths, SL_COUNT(snapshot_lengths));
        check_snapshots(p, kernel, false);
        if (number == MIXER) check_snapshots(p, kernel, true);
    }
}

static void snapshots_in_decode(gdn_kernel kernel) {
    for (level at = RULE; at < LEVELS; at++) {
        trial t = open_trial(problem_for((scenario){.level = at, .sequences = 3, .length = 1}),
                             kernel, "snapshots");
        advance(&t, (step){.snapshots = 2, .snapshot_rows = (int32_t[]){0, 2}});
        expect_accurate(&t);
        expect_accurate_carry(&t, FIRST_SPARE_SLOT, 0, 1);
        expect_accurate_carry(&t, FIRST_SPARE_SLOT + 1, 2, 1);
        close_trial(&t);
    }
}

const check exactness_checks[] = {CHECK(fused_equals_separate, RECURRENT),
                                  CHECK(separate_operations_are_accurate, NAMED),
                                  CHECK(the_convolution_rounds_its_fp32_result, STEPWISE),
                                  CHECK(many_tokens_equal_one_a_call, STEPWISE),
                                  CHECK(cuts_on_chunk_edges_change_no_bit, NAMED),
                                  CHECK(drafts_of_every_length_and_prefix, STEPWISE),
                                  CHECK(ragged_drafts, STEPWISE),
                                  CHECK(drafts_with_other_options, STEPWISE | AUTO),
                                  CHECK(rounds_of_drafts, STEPWISE | AUTO),
                                  CHECK(snapshots_and_resuming, NAMED),
                                  CHECK(snapshots_in_decode, NAMED),
                                  {0}};
