/* The ways in which kernels of this kind have gone wrong elsewhere, each under its own name. */
#include "topics.h"

#define PAST_32_BITS (((int64_t)1 << 31) + 4096)

static const gdn_shape one_head = {.key_heads = 1, .value_heads = 1};

static void offsets_past_32_bits(gdn_kernel kernel) {
    check_both_levels(kernel, (scenario){.length = 70, .slot_gap = PAST_32_BITS});
    check_both_levels(kernel, (scenario){.length = 2, .far_row_stride = PAST_32_BITS});
    /* Here the strides fit in 32 bits, and their multiples do not. */
    check_both_levels(kernel,
                      (scenario){.sequences = 2, .length = 1, .slot_gap = PAST_32_BITS / 2});
    check_both_levels(kernel,
                      (scenario){.sequences = 3, .length = 1, .far_row_stride = PAST_32_BITS / 2});
    check_both_levels(kernel, (scenario){.length = 70, .far_row_stride = PAST_32_BITS / 64});
}

static void offsets_past_32_bits_in_drafts(gdn_kernel kernel) {
    scenario is = {.level = MIXER, .length = 2, .slot_gap = PAST_32_BITS};
    trial t = open_trial(problem_for(is), kernel, "drafts");
    advance_by_drafts(&t, (step){0}, (int32_t[]){2});
    expect_accurate(&t);
    close_trial(&t);
}

/* Histories are always packed, so it takes millions of slots. */
static void offsets_past_32_bits_in_histories(gdn_kernel kernel) {
    const problem *p = problem_for(
        (scenario){.level = MIXER, .length = 9, .positions = AT_ZERO, .pool_use = NO_STATES});
    trial t = open_trial(p, kernel, "in the last of very many slots");
    const gdn_pool small = t.pool;
    const int small_slot = t.slot[0];
    int64_t floats = (int64_t)GDN_CONV_TAPS * p->channels;
    t.slot[0] = (int)(PAST_32_BITS / floats);
    t.pool.slots = t.slot[0] + 1;
    size_t bytes = t.pool.slots * floats * sizeof(float);
    t.pool.history = sparse_allocate(bytes);
    device_fill(t.pool.history + t.slot[0] * floats, POISON, floats * sizeof(float));
    advance(&t, (step){0});
    expect_accurate(&t);
    sparse_free(t.pool.history, bytes);
    t.pool = small;
    t.slot[0] = small_slot;
    close_trial(&t);
}

static void padded_rows(gdn_kernel kernel) {
    static const int lengths[] = {5, 70, 66, 1, 1, 0, 2, 0, 3, 9, 130};
    for (padding_choice padding = SOME_PADDING; padding <= NAN_PADDING; padding++) {
        check_both_levels(kernel, (scenario){RAGGED(lengths), .padding = padding});
        check_both_levels(kernel, (scenario){.sequences = 11, .length = 1, .padding = padding});
    }
}

static void ragged_batches_with_empty_sequences(gdn_kernel kernel) {
    static const int lengths[] = {0, 0, 70, 0, 1, 0, 0, 64, 0}, one_row_each[] = {0, 3, 0};
    check_both_levels(kernel, (scenario){RAGGED(lengths)});
    check_both_levels(kernel, (scenario){RAGGED(one_row_each)});
    check_both_levels(kernel, (scenario){.sequences = 3, .length = 0, .pool_use = APART});
}

static void ragged_batches_of_many_sequences(gdn_kernel kernel) {
    static int lengths[400];
    uint64_t seed = 1;
    for (size_t i = 0; i < SL_COUNT(lengths); i++) lengths[i] = (int)random_below(&seed, 9);
    check_both_levels(kernel,
                      (scenario){RAGGED(lengths), .shape = one_head, .padding = SOME_PADDING});
}

/* A GPU takes 160 chunks at a time; the last snapshots lie in later windows than the first. */
static void ragged_batches_past_one_window(gdn_kernel kernel) {
    static const int lengths[] = {3399, 0, 5000, 1, 2500, 130, BY_DEVICE(65, 11000)};
    const int32_t rows[] = {99, 3399 + 5000 + 1 + 2400, 3399 + 5000 + 1 + 2500 + 64};
    gdn_shape shape = {.key_heads = 1, .value_heads = BY_DEVICE(1, 2)};
    for (level at = RULE; at < LEVELS; at++) {
        scenario is = {RAGGED(lengths), .level = at, .kind = WEAK_DECAY, .shape = shape};
        /* The state must cross windows even where the pool does not hold it. */
        is.pool_use = at == RULE ? NO_FINAL : APART;
        trial t = open_trial(problem_for(is), kernel, "one call");
        advance(&t, (step){.snapshots = at == MIXER ? SL_COUNT(rows) : 0, .snapshot_rows = rows});
        expect_accurate(&t);
        if (at == MIXER) {
            expect_accurate_carry(&t, FIRST_SPARE_SLOT, 0, 100);
            expect_accurate_carry(&t, FIRST_SPARE_SLOT + 1, 4, 2401);
            expect_accurate_carry(&t, FIRST_SPARE_SLOT + 2, 5, 65);
        }
        close_trial(&t);
    }
}

/* More sequences than a grid has rows. Most are padding, which saves 4 GB of states and must still
 * be visited to be zeroed. */
static void launch_limits(gdn_kernel kernel) {
    scenario is = {.sequences = 70000, .length = 1, .shape = one_head, .padding = MOSTLY_PADDING};
    if (DEVICE == GDN_DEVICE_CPU) is.shape.key_width = is.shape.value_width = 8;
    for (is.level = RULE; is.level < LEVELS; is.level++) {
        trial t = open_trial(problem_for(is), kernel, "one call");
        advance(&t, (step){.with_starts = is.level == RULE});
        expect_accurate(&t);
        close_trial(&t);
    }
}

static void partial_last_chunk(gdn_kernel kernel) {
    static int lengths[131];
    for (int i = 0; i < (int)SL_COUNT(lengths); i++) lengths[i] = i;
    gdn_shape shape = {.key_heads = 1, .value_heads = BY_DEVICE(1, 2)};
    check_both_levels(kernel,
                      (scenario){RAGGED(lengths), .shape = shape, .positions = AT_CHUNK_EDGES});
}

static void partial_first_chunk(gdn_kernel kernel) {
    static int lengths[131];
    for (int i = 0; i < (int)SL_COUNT(lengths); i++) lengths[i] = 130 - i;
    check_accuracy(kernel, (scenario){RAGGED(lengths), .level = MIXER, .shape = one_head});
}

/* Any split, and any kernel after any other, agrees with the unsplit reference. */
static void lost_carry(gdn_kernel kernel) {
    const int pieces[] = {1, 1, 1, 62, 2, 5, 130, 3, 55};
    scenario is = {.kind = WEAK_DECAY, .sequences = 2, .length = 260};
    for (is.level = RULE; is.level < LEVELS; is.level++)
        for (is.state_layout = 0; is.state_layout <= GDN_STATE_KEY_VALUE; is.state_layout++) {
            trial t =
                open_trial(problem_for(is), kernel, "in pieces, every third by the naive kernel");
            for (size_t i = 0; i < SL_COUNT(pieces); i++) {
                t.kernel = i % 3 == 1 ? GDN_KERNEL_NAIVE : kernel;
                advance(&t, (step){.rows = pieces[i]});
            }
            expect_accurate(&t);
            close_trial(&t);
        }
}

/* One sequence carries a state in, and one starts from zero, where nothing hides small updates. */
static void check_kind(gdn_kernel kernel, input_kind kind) {
    scenario is = {.kind = kind, .shape = {.key_heads = 1, .value_heads = 2}, .sequences = 2};
    is.length = 1;
    check_both_levels(kernel, is);
    is.length = 300;
    check_both_levels(kernel, is);
    is.rule_flags = GDN_NORMALIZE_QK;
    is.qk_type = is.v_type = GDN_BF16;
    check_accuracy(kernel, is);
}

static void strong_decay(gdn_kernel kernel) {
    check_kind(kernel, STRONG_DECAY);
    check_kind(kernel, TOTAL_DECAY);
}

static void ill_conditioned_chunks(gdn_kernel kernel) {
    check_kind(kernel, CORRELATED_KEYS);
    check_kind(kernel, REPEATED_KEYS);
}

static void ill_conditioned_chunks_with_double_beta(gdn_kernel kernel) {
    scenario is = {.sequences = 2, .length = 300, .rule_flags = GDN_DOUBLE_BETA};
    is.kind = CORRELATED_KEYS;
    check_accuracy(kernel, is);
    is.kind = REFLECTED_KEYS;
    check_accuracy(kernel, is);
}

static void low_precision_at_extremes(gdn_kernel kernel) {
    const input_kind kinds[] = {NO_DECAY, WEAK_DECAY, ZERO_QK, TINY_QK, TINY_BETA, HUGE_VALUES};
    for (size_t i = 0; i < SL_COUNT(kinds); i++) check_kind(kernel, kinds[i]);
    check_accuracy(kernel, (scenario){.kind = LONG_KEYS, .sequences = 2, .length = 300});
}

static void low_precision_at_depth(gdn_kernel kernel) {
    scenario is = {.shape = one_head, .length = 32768, .positions = AT_ZERO};
    is.kind = NO_DECAY;
    check_accuracy(kernel, is);
    is.kind = WEAK_DECAY;
    is.level = MIXER;
    is.shape.key_width = is.shape.value_width = BY_DEVICE(32, GDN_TUNED_WIDTH);
    check_accuracy(kernel, is);
}

static void low_precision_at_full_context(gdn_kernel kernel) {
    check_accuracy(kernel, (scenario){.kind = NO_DECAY, .shape = one_head, .length = 262144});
}

/* A GPU's blocks change shape with the size of the batch. */
static void check_batch_sizes(gdn_kernel kernel, scenario is) {
    const problem *p = problem_for(is);
    trial whole = run_whole(p, kernel),
          parts = open_trial(p, kernel, "batches of 1, 2, 4 and so on");
    for (int count = 1; count - 1 < is.sequences; count *= 2)
        advance(&parts, (step){.first = count - 1, .count = count});
    close_expecting_same(&parts, &whole);
    close_trial(&whole);
}

static void batch_dependent_results(gdn_kernel kernel) {
    static int lengths[BY_DEVICE(15, 63)];
    for (size_t i = 0; i < SL_COUNT(lengths); i++) lengths[i] = i % 5 ? (int)i % 4 : 70;
    gdn_shape shape = {.key_heads = BY_DEVICE(2, 8), .value_heads = BY_DEVICE(4, 16)};
    for (level at = RULE; at < LEVELS; at++) {
        check_batch_sizes(kernel, (scenario){RAGGED(lengths), .level = at, .shape = shape});
        if (!is_chunked(kernel))
            check_batch_sizes(kernel, (scenario){.level = at,
                                                 .shape = shape,
                                                 .sequences = SL_COUNT(lengths),
                                                 .length = 1});
    }
}

const check fault_checks[] = {CHECK(offsets_past_32_bits, NAMED),
                              CHECK(offsets_past_32_bits_in_drafts, STEPWISE),
                              CHECK(offsets_past_32_bits_in_histories, NAMED),
                              CHECK(padded_rows, NAMED),
                              CHECK(ragged_batches_with_empty_sequences, NAMED),
                              CHECK(ragged_batches_of_many_sequences, NAMED),
                              CHECK(ragged_batches_past_one_window, NAMED),
                              CHECK(launch_limits, NAMED),
                              CHECK(partial_last_chunk, NAMED),
                              CHECK(partial_first_chunk, NAMED),
                              CHECK(lost_carry, ALL),
                              CHECK(strong_decay, NAMED),
                              CHECK(ill_conditioned_chunks, NAMED),
                              CHECK(ill_conditioned_chunks_with_double_beta, STEPWISE | AUTO),
                              CHECK(low_precision_at_extremes, NAMED),
                              CHECK(low_precision_at_depth, NAMED),
                              CHECK(low_precision_at_full_context, CHUNKED),
                              CHECK(batch_dependent_results, NAMED),
                              {0}};
