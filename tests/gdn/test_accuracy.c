/* Every option of gdn.h against the float64 reference. */
#include "inputs.h"
#include "topics.h"

/* Whole and partial chunks, from positions on, off and before chunk edges. */
static const int assorted[] = {70, 129, 3, 1};

/* As a ragged batch, and as decode, which has kernels of its own. */
static void check_both_regimes(gdn_kernel kernel, scenario is) {
    is.sequences = SL_COUNT(assorted);
    is.length = 1;
    check_accuracy(kernel, is);
    is.lengths = assorted;
    check_accuracy(kernel, is);
}

static void check_everywhere(gdn_kernel kernel, scenario is) {
    for (is.level = RULE; is.level < LEVELS; is.level++) check_both_regimes(kernel, is);
}

static void simplest_calls(gdn_kernel kernel) {
    const int lengths[] = {1, 2, GDN_CHUNK, 2 * GDN_CHUNK, 200};
    for (size_t i = 0; i < SL_COUNT(lengths); i++)
        check_both_levels(kernel, (scenario){.length = lengths[i], .positions = AT_ZERO});
    check_both_levels(kernel, (scenario){.sequences = 3, .length = 70, .no_slots = true});
    check_everywhere(kernel, (scenario){0});
}

static void prompt_lengths(gdn_kernel kernel) {
    static const int lengths[] = {221, 477, 512, 768, 936, 3399};
    gdn_shape shape = {.key_heads = BY_DEVICE(1, 2), .value_heads = BY_DEVICE(2, 4)};
    check_both_levels(kernel, (scenario){RAGGED(lengths), .shape = shape, .positions = AT_ZERO});
}

static void real_head_counts(gdn_kernel kernel) {
    static const int lengths[] = {BY_DEVICE(67, 221), 2};
    for (int heads = 16; heads <= 48; heads += 16)
        for (gdn_pairing pairing = GDN_PAIRING_GROUPED; pairing <= GDN_PAIRING_TILED; pairing++) {
            gdn_shape shape = {.key_heads = 16, .value_heads = heads, .pairing = pairing};
            check_both_levels(kernel, (scenario){RAGGED(lengths), .shape = shape});
            check_both_levels(kernel, (scenario){.length = 1, .shape = shape});
        }
}

static void other_head_counts(gdn_kernel kernel) {
    const gdn_shape shapes[] = {{.key_heads = 1, .value_heads = 1},
                                {.key_heads = 1, .value_heads = 5},
                                {.key_heads = 3, .value_heads = 3},
                                {.key_heads = 2, .value_heads = 8, .pairing = GDN_PAIRING_TILED}};
    for (size_t i = 0; i < SL_COUNT(shapes); i++)
        check_everywhere(kernel, (scenario){.shape = shapes[i]});
}

static void row_types(gdn_kernel kernel) {
    const gdn_type types[][3] = {{GDN_F16, GDN_F16, GDN_F16},   {GDN_BF16, GDN_BF16, GDN_BF16},
                                 {GDN_BF16, GDN_BF16, GDN_F32}, {GDN_F32, GDN_BF16, GDN_F16},
                                 {GDN_F16, GDN_F32, GDN_BF16},  {GDN_BF16, GDN_F16, GDN_F32}};
    for (size_t i = 0; i < SL_COUNT(types); i++)
        check_everywhere(
            kernel,
            (scenario){.qk_type = types[i][0], .v_type = types[i][1], .gate_type = types[i][2]});
}

static void strided_rows(gdn_kernel kernel) {
    check_everywhere(kernel, (scenario){.row_layout = STRIDED});
    check_everywhere(kernel,
                     (scenario){.row_layout = STRIDED, .qk_type = GDN_BF16, .v_type = GDN_BF16});
    check_everywhere(kernel, (scenario){.row_layout = HEAD_MAJOR});
}

/* A GPU's fast kernels refuse what is not tuned; the other kernels take it. */
static void check_untuned(gdn_kernel kernel, scenario is) {
    if (BY_DEVICE(true, kernel == GDN_KERNEL_AUTO || kernel == GDN_KERNEL_NAIVE)) {
        check_everywhere(kernel, is);
        return;
    }
    is.length = 70;
    for (is.level = RULE; is.level < LEVELS; is.level++) {
        trial t = open_trial(problem_for(is), kernel, "one call");
        call c = prepare(&t, (step){0});
        expect_refusal(&c, launch, GDN_ERR_UNSUPPORTED, "an untuned call");
        close_trial(&t);
    }
}

static void unaligned_arrays(gdn_kernel kernel) {
    check_untuned(kernel, (scenario){.row_layout = UNALIGNED});
    check_untuned(
        kernel,
        (scenario){.row_layout = UNALIGNED, .qk_type = GDN_F16, .v_type = GDN_BF16, .slot_gap = 3});
}

static void other_widths(gdn_kernel kernel) {
    const int widths[][2] = {{1, 1}, {64, 64}, {96, 200}, {37, 5}, {128, 64}, {256, 256}};
    for (size_t i = 0; i < SL_COUNT(widths); i++) {
        gdn_shape shape = {.key_heads = 1,
                           .value_heads = 2,
                           .key_width = widths[i][0],
                           .value_width = widths[i][1]};
        check_untuned(kernel, (scenario){.shape = shape});
        if (shape.key_width != shape.value_width)
            check_untuned(kernel, (scenario){.shape = shape, .state_layout = GDN_STATE_KEY_VALUE});
    }
}

static void pool_layouts(gdn_kernel kernel) {
    check_everywhere(kernel, (scenario){.state_layout = GDN_STATE_KEY_VALUE});
    check_everywhere(kernel, (scenario){.slot_gap = 4});
    check_everywhere(
        kernel,
        (scenario){.slot_gap = 132, .state_layout = GDN_STATE_KEY_VALUE, .pool_use = APART});
}

static void initial_and_final_states(gdn_kernel kernel) {
    static const int with_empty[] = {0, 5, 0, 70};
    for (pool_use use = APART; use <= NO_STATES; use++) {
        check_everywhere(kernel, (scenario){.pool_use = use});
        check_both_levels(kernel, (scenario){RAGGED(with_empty), .pool_use = use});
        check_both_regimes(
            kernel, (scenario){.pool_use = use, .positions = NO_POSITIONS, .no_slots = true});
    }
    trial t = open_trial(problem_for((scenario){RAGGED(assorted), .pool_use = NO_FINAL}), kernel,
                         "one call");
    uint64_t before = pool_digest(&t);
    advance(&t, (step){0});
    expect(&t, pool_digest(&t) == before, "wrote to `initial`");
    close_trial(&t);
}

static void rule_options(gdn_kernel kernel) {
    const uint32_t all =
        GDN_NORMALIZE_QK | GDN_BETA_IS_LOGIT | (is_chunked(kernel) ? 0 : GDN_DOUBLE_BETA);
    for (uint32_t flags = 0; flags <= all; flags++)
        check_both_regimes(kernel, (scenario){.rule_flags = flags, .raw_gates = flags % 3 == 0});
    check_both_regimes(kernel, (scenario){.scale = 1});
    check_both_regimes(kernel, (scenario){.scale = -0.3f, .rule_flags = GDN_NORMALIZE_QK});
    check_both_regimes(kernel, (scenario){.no_g = true});
    check_both_regimes(kernel, (scenario){.no_beta = true});
}

static void recorded_inputs(gdn_kernel kernel) {
    scenario is = {.kind = RECORDED,
                   .shape = {.key_heads = 1, .value_heads = 2},
                   .length = 4 * RECORDED_ROWS,
                   .positions = AT_ZERO};
    check_both_levels(kernel, is);
    is.qk_type = is.v_type = GDN_BF16;
    check_both_levels(kernel, is);
}

static void the_reference_agrees_with_transformers(gdn_kernel unused) {
    (void)unused;
    const problem *p = problem_for((scenario){.level = MIXER,
                                              .kind = RECORDED,
                                              .shape = {.key_heads = 1, .value_heads = 2},
                                              .length = RECORDED_ROWS,
                                              .positions = AT_ZERO});
    size_t skipped = (size_t)(RECORDED_ROWS - RECORDED_OUTPUT_ROWS) * p->values;
    size_t count = (size_t)RECORDED_OUTPUT_ROWS * p->values;
    for (gdn_precision precision = GDN_FLOAT64; precision <= GDN_PLAIN_FP32; precision++) {
        const double *out = answer_for(p, 0, precision).out + skipped;
        assert_at_most(relative_error(recorded_outputs(), out, count), 1e-5);
    }
}

const check accuracy_checks[] = {CHECK(the_reference_agrees_with_transformers, AUTO),
                                 CHECK(simplest_calls, ALL),
                                 CHECK(prompt_lengths, NAMED),
                                 CHECK(real_head_counts, NAMED),
                                 CHECK(other_head_counts, NAMED),
                                 CHECK(row_types, NAMED),
                                 CHECK(strided_rows, NAMED),
                                 CHECK(unaligned_arrays, ALL),
                                 CHECK(other_widths, ALL),
                                 CHECK(pool_layouts, NAMED),
                                 CHECK(initial_and_final_states, NAMED),
                                 CHECK(rule_options, NAMED),
                                 CHECK(recorded_inputs, NAMED),
                                 {0}};
