/* What libgdn refuses, always before it writes, and what its planning calls say. */
#include "topics.h"

enum { LENGTH = 70, SEQUENCES = 2, ROWS = LENGTH * SEQUENCES };

/* A function of these makes the change of the given number and returns its text, or else NULL. */
typedef const char *(*fault_list)(call *c, int number);
#define FAULT(change)                                                                              \
    if (number-- == 0) return (void)(change), #change

static trial open_small_trial(gdn_kernel kernel, level at) {
    scenario is = {.level = at,
                   .shape = {.key_heads = 1, .value_heads = 2},
                   .sequences = SEQUENCES,
                   .length = LENGTH};
    return open_trial(problem_for(is), kernel, "bad arguments");
}

/* The call without a fault comes last, and shows that each was the cause of its refusal. */
static void check_faults(gdn_kernel kernel, level at, step s, fault_list faults) {
    trial t = open_small_trial(kernel, at);
    call c = prepare(&t, s);
    for (int number = 0;; number++) {
        const char *fault = faults(&c, number);
        if (!fault) break;
        expect_refusal(&c, launch, GDN_ERR_ARGUMENT, fault);
        c = prepare(&t, s);
    }
    collect(&c, launch(&c));
    release(&c);
    expect_accurate(&t);
    close_trial(&t);
}

static const char *spoil_shape_or_context(call *c, int number) {
    FAULT(c->shape.size = 0);
    FAULT(c->shape.key_heads = 0);
    FAULT(c->shape.key_heads = 3);
    FAULT(c->shape.value_heads = -2);
    FAULT(c->shape.value_heads = 4097);
    FAULT(c->shape.key_width = 0);
    FAULT(c->shape.value_width = GDN_MAX_WIDTH + 1);
    FAULT(c->shape.pairing = 2);
    FAULT(c->context.size = 4);
    FAULT(c->context.device = 2);
    FAULT(c->context.kernel = 5);
    FAULT(c->context.flags = 1u << 9);
    FAULT(c->context.threads = -1);
    if (!is_chunked(c->context.kernel)) return NULL;
    FAULT(c->context.workspace_bytes--);
    FAULT(c->context.workspace_bytes = 0);
    FAULT(c->context.workspace = NULL);
    FAULT(c->context.workspace = (char *)c->context.workspace + 16);
    return NULL;
}

static const char *spoil_pool_or_batch(call *c, int number) {
    FAULT(c->pool.size = 0);
    FAULT(c->pool.slots = 0);
    FAULT(c->pool.layout = 2);
    FAULT(c->pool.slot_stride = 128);
    FAULT(c->pool.slot_stride = INT64_MAX);
    FAULT(c->pool.final = NULL);
    FAULT((c->batch.slots = NULL, c->pool.slots = 1));
    FAULT(c->batch.size = 0);
    FAULT(c->batch.sequences = -1);
    FAULT(c->batch.sequences = 0);
    FAULT(c->batch.sequences = (1 << 20) + 1);
    FAULT(c->batch.rows = -2);
    FAULT(c->batch.rows = ROWS - 1);
    FAULT(c->batch.rows = INT32_MAX - 1);
    FAULT(c->batch.snapshots = -1);
    FAULT(c->batch.snapshot_rows = NULL);
    FAULT(c->batch.snapshot_slots = NULL);
    FAULT(c->batch.log = c->pool.final);
    return NULL;
}

static const char *spoil_rule(call *c, int number) {
    FAULT(c->rule.size = 0);
    FAULT(c->rule.flags = 8);
    FAULT(c->rule.scale = NAN);
    FAULT(c->rule.q.data = NULL);
    FAULT(c->rule.k.data = NULL);
    FAULT(c->rule.v.data = NULL);
    FAULT(c->rule.out.data = NULL);
    FAULT(c->rule.q.type = 3);
    FAULT(c->rule.out.type = GDN_BF16);
    FAULT(c->rule.k.data = (char *)c->rule.k.data + 1);
    FAULT(c->rule.v.row_stride = -256);
    FAULT(c->rule.v.row_stride = INT64_MAX);
    FAULT(c->rule.out.row_stride = 128);
    FAULT(c->rule.out.head_stride = 64);
    FAULT(c->rule.decay_rate = c->t->decay_rate);
    FAULT(c->rule.dt_bias = c->t->dt_bias);
    return NULL;
}

static const char *spoil_convolution(call *c, int number) {
    FAULT(c->mixer.size = 0);
    FAULT(c->mixer.conv = NULL);
    FAULT(c->mixer.qkv.data = NULL);
    FAULT(c->mixer.qkv.head_stride = 128);
    FAULT(c->pool.history = NULL);
    FAULT(c->batch.positions = NULL);
    return NULL;
}

static const char *spoil_rest_of_mixer(call *c, int number) {
    FAULT(c->mixer.decay_rate = NULL);
    FAULT(c->mixer.dt_bias = NULL);
    FAULT(c->mixer.norm = NULL);
    FAULT(c->mixer.norm_epsilon = -1);
    FAULT(c->mixer.a.data = NULL);
    FAULT(c->mixer.b.data = NULL);
    FAULT(c->mixer.z.data = NULL);
    FAULT(c->mixer.out.data = NULL);
    FAULT(c->mixer.out.row_stride = 128);
    return NULL;
}

static const int32_t two_snapshots[] = {5, 80};

static void bad_arguments(gdn_kernel kernel) {
    step snapshots = {.snapshots = 2, .snapshot_rows = two_snapshots};
    for (level at = RULE; at < LEVELS; at++) {
        check_faults(kernel, at, (step){0}, spoil_shape_or_context);
        check_faults(kernel, at, snapshots, spoil_pool_or_batch);
    }
    check_faults(kernel, RULE, (step){0}, spoil_rule);
    check_faults(kernel, MIXER, (step){0}, spoil_convolution);
    check_faults(kernel, MIXER, (step){.separate = true}, spoil_convolution);
    check_faults(kernel, MIXER, (step){0}, spoil_rest_of_mixer);
}

enum { DELTA_RULE, MIX, CONVOLVE, GATED_NORM, KEEP, ENTRIES };
static int entry, null_argument;

static gdn_status pass_a_null(const call *c) {
    const void *a[] = {&c->shape, &c->context, &c->mixer,
                       &c->pool,  &c->batch,   &c->arrays[CONVOLVED].view};
    if (entry == DELTA_RULE) a[2] = &c->rule;
    if (entry == GATED_NORM) a[3] = &c->rule.out;
    if (entry == KEEP) a[2] = c->batch.positions; /* as good a list of counts as any */
    a[null_argument] = NULL;
    if (entry == DELTA_RULE) return gdn_delta_rule(a[0], a[2], a[3], a[4], a[1]);
    if (entry == MIX) return gdn_mix(a[0], a[2], a[3], a[4], a[1]);
    if (entry == CONVOLVE) return gdn_convolve(a[0], a[2], a[5], a[3], a[4], a[1]);
    if (entry == GATED_NORM) return gdn_gated_norm(a[0], a[2], a[3], ROWS, a[1]);
    return gdn_keep(a[0], a[2], a[3], a[4], a[1]);
}

static void null_pointers(gdn_kernel kernel) {
    const int pointers[ENTRIES] = {5, 5, 6, 4, 5};
    trial t = open_small_trial(kernel, MIXER);
    for (entry = 0; entry < ENTRIES; entry++)
        for (null_argument = 0; null_argument < pointers[entry]; null_argument++) {
            (void)snprintf(t.how, sizeof t.how, "entry %d, pointer %d", entry, null_argument);
            call c = prepare(&t, (step){.separate = true, .drafts = entry == KEEP});
            expect_refusal(&c, pass_a_null, GDN_ERR_ARGUMENT, "a null pointer");
        }
    close_trial(&t);
}

static void requests_that_chunked_kernels_cannot_serve(gdn_kernel unused) {
    (void)unused;
    for (gdn_kernel kernel = GDN_KERNEL_CHUNKED; is_chunked(kernel); kernel++) {
        trial t = open_small_trial(kernel, MIXER);
        call c = prepare(&t, (step){.drafts = DEVICE == GDN_DEVICE_CUDA});
        expect_refusal(&c, launch, GDN_ERR_UNSUPPORTED, BY_DEVICE("the CPU", "drafts"));
        close_trial(&t);
    }
}

static void no_sequences(gdn_kernel kernel) {
    for (level at = RULE; at < LEVELS; at++) {
        trial t = open_small_trial(kernel, at);
        uint64_t before = pool_digest(&t);
        advance(&t, (step){.first = SEQUENCES});
        expect(&t, pool_digest(&t) == before, "a call without sequences wrote to the pool");
        close_trial(&t);
    }
}

static void set_float(const void *array, int index, float value) {
    device_copy((float *)array + index, &value, sizeof value);
}

static void set_index(const int32_t *array, int index, int32_t value) {
    device_copy((int32_t *)array + index, &value, sizeof value);
}

static const char *break_a_convention(call *c, int number) {
    const int last_gate = 2 * ROWS - 1, last_key = GDN_TUNED_WIDTH * ROWS - 1;
    FAULT(set_float(c->rule.g.data, last_gate, 0.9f)); /* a decay, not its logarithm */
    FAULT(set_float(c->rule.g.data, 0, NAN));
    FAULT(set_float(c->rule.beta.data, last_gate, -1.5f)); /* a logit */
    FAULT(set_float(c->rule.beta.data, 0, 3));
    FAULT(set_float(c->rule.k.data, last_key, 7));                             /* not normalized */
    FAULT((c->rule.decay_rate = c->t->norm, c->rule.dt_bias = c->t->dt_bias)); /* exp(A_log) */
    if (!is_chunked(c->context.kernel)) return NULL;
    FAULT(set_float(c->rule.beta.data, 0, 1.9f)); /* doubled by the caller */
    FAULT((set_float(c->rule.k.data, 0, 9), set_float(c->rule.beta.data, 0, 0),
           set_float(c->rule.beta.data, 1, 0)));
    return NULL;
}

static const char *spoil_an_index(call *c, int number) {
    const gdn_batch *batch = &c->batch;
    FAULT(set_index(batch->starts, 0, 1));
    FAULT(set_index(batch->starts, 1, ROWS + 1));
    FAULT(set_index(batch->starts, SEQUENCES, ROWS - 1));
    FAULT(set_index(batch->slots, 1, c->t->slot[0]));
    FAULT(set_index(batch->positions, 1, -1));
    FAULT(set_index(batch->snapshot_rows, 1, 0));
    FAULT(set_index(batch->snapshot_rows, 1, ROWS));
    FAULT(set_index(batch->snapshot_slots, 1, FIRST_SPARE_SLOT));
    FAULT(set_index(batch->snapshot_slots, 1, c->t->slot[0]));
    FAULT(set_index(batch->snapshot_slots, 1, c->pool.slots));
    return NULL;
}

static void unstated_conventions(gdn_kernel kernel) {
    step s = {.flags = GDN_CHECK_VALUES,
              .with_starts = true,
              .snapshots = 2,
              .snapshot_rows = two_snapshots};
    check_faults(kernel, RULE, s, break_a_convention);
    for (level at = RULE; at < LEVELS; at++) check_faults(kernel, at, s, spoil_an_index);

    const scenario valid[] = {{.kind = TOTAL_DECAY, .padding = NAN_PADDING},
                              {.kind = LONG_KEYS, .row_layout = STRIDED},
                              {.rule_flags = GDN_DOUBLE_BETA, .qk_type = GDN_BF16}};
    for (size_t i = 0; i < SL_COUNT(valid); i++) {
        scenario is = valid[i];
        if (is_chunked(kernel)) is.rule_flags &= ~(uint32_t)GDN_DOUBLE_BETA;
        is.sequences = 3;
        is.length = 20;
        trial t = open_trial(problem_for(is), kernel, "checking values");
        advance(&t, (step){.flags = GDN_CHECK_VALUES});
        expect_accurate(&t);
        close_trial(&t);
    }
}

static const gdn_shape largest = {sizeof largest, 16, 48, 128, 128, GDN_PAIRING_GROUPED};

static size_t workspace_for(gdn_kernel kernel, int sequences, int rows) {
    gdn_context context = {.size = sizeof context, .device = DEVICE, .kernel = kernel};
    size_t bytes = SIZE_MAX;
    assert_int_equal(gdn_workspace_bytes(&largest, sequences, rows, &context, &bytes), GDN_OK);
    return bytes;
}

static void the_workspace_is_bounded(gdn_kernel kernel) {
    size_t limit = workspace_for(kernel, 1, 16384);
    assert_at_most((double)limit, SL_GIB);
    assert_int_equal(workspace_for(kernel, 1, 262144), limit);
    assert_int_equal(workspace_for(kernel, 1, 1 << 30), limit);
    assert_at_most((double)workspace_for(kernel, 1 << 20, 1 << 30), SL_GIB);
    /* A workspace serves every smaller call. */
    for (int sequences = 1; sequences <= 1000; sequences *= 10)
        for (int rows = 1; rows < 40000; rows += rows / 3 + 1) {
            size_t bytes = workspace_for(kernel, sequences, rows);
            assert_true(bytes <= workspace_for(kernel, sequences, rows + rows / 3 + 1));
            assert_true(bytes <= workspace_for(kernel, 10 * sequences, rows));
        }
}

static void planning(gdn_kernel unused) {
    (void)unused;
    size_t bytes = 0, state_bytes = sizeof(float) * 48 * 128 * 128;
    assert_int_equal(gdn_log_bytes(&largest, 16, &bytes), GDN_OK);
    assert_in_range(bytes, 1, state_bytes / 2); /* sixteen drafts cost less than half a state */

    gdn_context context = {.size = sizeof context, .device = DEVICE};
    assert_int_equal(gdn_log_bytes(NULL, 1, &bytes), GDN_ERR_ARGUMENT);
    assert_int_equal(gdn_log_bytes(&largest, -1, &bytes), GDN_ERR_ARGUMENT);
    assert_int_equal(gdn_log_bytes(&largest, 1, NULL), GDN_ERR_ARGUMENT);
    assert_int_equal(gdn_workspace_bytes(NULL, 1, 1, &context, &bytes), GDN_ERR_ARGUMENT);
    assert_int_equal(gdn_workspace_bytes(&largest, 1, 1, NULL, &bytes), GDN_ERR_ARGUMENT);
    assert_int_equal(gdn_workspace_bytes(&largest, 1, 1, &context, NULL), GDN_ERR_ARGUMENT);
    assert_int_equal(gdn_chosen_kernel(&largest, 1, 1, &context, NULL), GDN_ERR_ARGUMENT);
}

const check argument_checks[] = {CHECK(bad_arguments, NAMED),
                                 CHECK(null_pointers, AUTO),
                                 CHECK(requests_that_chunked_kernels_cannot_serve, AUTO),
                                 CHECK(no_sequences, NAMED),
                                 CHECK(unstated_conventions, NAMED),
                                 CHECK(the_workspace_is_bounded, ALL),
                                 CHECK(planning, AUTO),
                                 {0}};
