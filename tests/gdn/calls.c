#include "calls.h"

enum { GUARD_BYTES = 1024 };

/* Device memory that lives as long as the call, with a guard behind it. */
static void *new_block(call *c, const void *contents, size_t bytes) {
    assert_true(c->block_count < (int)SL_COUNT(c->blocks));
    char *memory = device_poisoned(bytes + GUARD_BYTES);
    if (contents) device_copy(memory, contents, bytes);
    c->blocks[c->block_count].memory = memory;
    c->blocks[c->block_count++].bytes = bytes;
    return memory;
}

static const int32_t *new_indexes(call *c, const int32_t *values, int count) {
    return new_block(c, values, count * sizeof *values);
}

static int rows_taken(const trial *t, const step *s, int index) {
    int left = t->p->sequences[index].rows - t->done[index];
    if (index < s->first || (s->count && index >= s->first + s->count)) return LEFT_OUT;
    if (s->take) return s->take[index];
    if (!s->rows) return left;
    return left ? SL_MIN(left, s->rows) : LEFT_OUT;
}

static void choose_rows(call *c) {
    const problem *p = c->t->p;
    gdn_batch *batch = &c->batch;
    c->members = must_allocate(p->is.sequences, sizeof *c->members);
    c->starts = must_allocate(p->is.sequences + 1, sizeof *c->starts);
    c->map = must_allocate(p->rows, sizeof *c->map);
    for (int i = 0; i < p->is.sequences; i++) {
        int rows = rows_taken(c->t, &c->step, i), done = c->t->done[i];
        if (rows == LEFT_OUT) continue;
        assert_true(done + rows <= p->sequences[i].rows);
        for (int row = 0; row < rows; row++)
            c->map[batch->rows++] = p->sequences[i].first_row + done + row;
        c->members[batch->sequences++] = i;
        c->starts[batch->sequences] = batch->rows;
    }
}

static int rows_of(const call *c, int member) {
    return c->starts[member + 1] - c->starts[member];
}

static void describe_sequences(call *c) {
    const trial *t = c->t;
    int count = c->batch.sequences;
    int32_t *slots = must_allocate(count, 2 * sizeof *slots), *positions = slots + count;
    bool ragged = c->step.with_starts;
    for (int i = 0; i < count; i++) {
        int index = c->members[i];
        slots[i] = t->slot[index];
        const sequence *s = &t->p->sequences[index];
        positions[i] = s->padding && index % 2 ? -1 : s->position + t->done[index];
        ragged |= rows_of(c, i) != rows_of(c, 0);
    }
    if (ragged) c->batch.starts = new_indexes(c, c->starts, count + 1);
    if (!t->p->is.no_slots) c->batch.slots = new_indexes(c, slots, count);
    if (t->p->is.positions != NO_POSITIONS) c->batch.positions = new_indexes(c, positions, count);
    free(slots);
}

static void add_snapshots(call *c) {
    int32_t slots[SPARE_SLOTS], count = c->step.snapshots;
    assert_true(count <= spare_slots(c->t));
    for (int i = 0; i < count; i++) c->t->written[slots[i] = FIRST_SPARE_SLOT + i] = true;
    c->batch.snapshots = count;
    c->batch.snapshot_rows = new_indexes(c, c->step.snapshot_rows, count);
    c->batch.snapshot_slots = new_indexes(c, slots, count);
}

static void add_log(call *c) {
    size_t bytes = 0;
    assert_int_equal(gdn_log_bytes(&c->shape, c->batch.rows, &bytes), GDN_OK);
    c->batch.log = new_block(c, NULL, bytes);
}

/* A kernel that the device lacks has no workspace size; the call itself then says so. */
static void add_workspace(call *c) {
    size_t bytes = 0;
    (void)gdn_workspace_bytes(&c->shape, c->batch.sequences, c->batch.rows, &c->context, &bytes);
    c->context.workspace_bytes = bytes;
    if (bytes) c->context.workspace = new_block(c, NULL, bytes);
}

static gdn_rows add_rows(call *c, int which, int heads, int width, gdn_type type) {
    const scenario *is = &c->t->p->is;
    if (c->far_rows) {
        float *first = c->far_rows + c->far_columns;
        c->arrays[which] = new_far_rows(c->batch.rows, heads, width, first, is->far_row_stride);
        c->far_columns += SL_ROUND_UP(c->arrays[which].row_stride, 4);
    } else {
        c->arrays[which] = new_rows(c->batch.rows, heads, width, type, is->row_layout);
    }
    return c->arrays[which].view;
}

static gdn_rows add_input(call *c, int which, int heads, int width, gdn_type type,
                          const float *host, int stride) {
    gdn_rows view = add_rows(c, which, heads, width, type);
    write_rows(&c->arrays[which], host, stride, c->map);
    return view;
}

/* All of the rule but q, k and v. */
static void add_gates_and_output(call *c) {
    const problem *p = c->t->p;
    const scenario *is = &p->is;
    int heads = c->shape.value_heads;
    gdn_rule *rule = &c->rule;
    *rule = (gdn_rule){.size = sizeof *rule, .flags = is->rule_flags, .scale = is->scale};
    if (!is->no_g) rule->g = add_input(c, IN_G, heads, 1, is->gate_type, p->g, heads);
    if (!is->no_beta) rule->beta = add_input(c, IN_BETA, heads, 1, is->gate_type, p->beta, heads);
    if (is->raw_gates) rule->decay_rate = c->t->decay_rate, rule->dt_bias = c->t->dt_bias;
    rule->out = add_rows(c, OUT, heads, c->shape.value_width, is->v_type);
}

static void add_q_k_v(call *c) {
    const problem *p = c->t->p;
    const gdn_shape *s = &c->shape;
    const float *q = p->qkv, *k = q + p->keys, *v = k + p->keys;
    c->rule.q = add_input(c, IN_Q, s->key_heads, s->key_width, p->is.qk_type, q, p->channels);
    c->rule.k = add_input(c, IN_K, s->key_heads, s->key_width, p->is.qk_type, k, p->channels);
    c->rule.v = add_input(c, IN_V, s->value_heads, s->value_width, p->is.v_type, v, p->channels);
}

static void add_mixer(call *c) {
    const trial *t = c->t;
    const problem *p = t->p;
    int heads = c->shape.value_heads, width = c->shape.value_width;
    c->mixer = (gdn_mixer){.size = sizeof c->mixer,
                           .norm_epsilon = NORM_EPSILON,
                           .conv = t->conv,
                           .decay_rate = t->decay_rate,
                           .dt_bias = t->dt_bias,
                           .norm = t->norm,
                           .a = c->rule.g,
                           .b = c->rule.beta,
                           .out = c->rule.out};
    c->mixer.qkv = add_input(c, IN_QKV, 0, p->channels, p->is.qk_type, p->qkv, p->channels);
    c->mixer.z = add_input(c, IN_Z, heads, width, p->is.v_type, p->z, p->values);
    if (!c->step.separate) return;

    gdn_rows view = add_rows(c, CONVOLVED, 0, p->channels, GDN_F32);
    if (!view.row_stride) view.row_stride = p->channels;
    c->rule.q = c->rule.k = c->rule.v = view;
    c->rule.k.data = (float *)c->rule.q.data + p->keys;
    c->rule.v.data = (float *)c->rule.k.data + p->keys;
    /* The norm works in place where the types let it. */
    if (p->is.v_type != GDN_F32) c->rule.out = add_rows(c, BEFORE_NORM, heads, width, GDN_F32);
}

static void note_kernel(const call *c) {
    gdn_kernel kernel = c->context.kernel;
    (void)gdn_chosen_kernel(&c->shape, c->batch.sequences, c->batch.rows, &c->context, &kernel);
    if (!c->step.drafts && c->t->p->is.row_layout != UNALIGNED && is_chunked(kernel))
        c->t->rounds_to_fp16 = true;
}

call prepare(trial *t, step s) {
    const problem *p = t->p;
    call c = {
        .t = t, .step = s, .shape = p->is.shape, .pool = t->pool, .batch.size = sizeof c.batch};
    c.context = (gdn_context){
        .size = sizeof c.context, .device = DEVICE, .kernel = t->kernel, .flags = s.flags};
    choose_rows(&c);
    describe_sequences(&c);
    if (s.snapshots) add_snapshots(&c);
    if (s.drafts) add_log(&c);
    add_workspace(&c);
    if (p->is.far_row_stride) {
        size_t columns = (size_t)4 * p->channels;
        c.far_bytes = ((c.batch.rows - 1) * p->is.far_row_stride + columns) * sizeof(float);
        c.far_rows = sparse_allocate(c.far_bytes);
    }
    add_gates_and_output(&c);
    (p->is.level == RULE ? add_q_k_v : add_mixer)(&c);
    note_kernel(&c);
    for (int i = 0; !s.drafts && i < c.batch.sequences; i++)
        t->done[c.members[i]] += rows_of(&c, i);
    return c;
}

gdn_status launch(const call *c) {
    if (c->t->p->is.level == RULE)
        return gdn_delta_rule(&c->shape, &c->rule, &c->pool, &c->batch, &c->context);
    if (!c->step.separate) return gdn_mix(&c->shape, &c->mixer, &c->pool, &c->batch, &c->context);
    const gdn_rows *convolved = &c->arrays[CONVOLVED].view;
    gdn_status status =
        gdn_convolve(&c->shape, &c->mixer, convolved, &c->pool, &c->batch, &c->context);
    if (!status) status = gdn_delta_rule(&c->shape, &c->rule, &c->pool, &c->batch, &c->context);
    if (status) return status;
    return gdn_gated_norm(&c->shape, &c->mixer, &c->rule.out, c->batch.rows, &c->context);
}

static void expect_success(const call *c, gdn_status status) {
    if (!expect(c->t, status == GDN_OK, "status %d: %s", status, gdn_last_error()))
        c->t->refused = true;
#ifdef TEST_ON_GPU
    cudaError_t error = cudaDeviceSynchronize();
    if (error)
        fail_msg("%s; %s: a call of %d rows in %d sequences ended in %s", c->t->p->name, c->t->how,
                 c->batch.rows, c->batch.sequences, cudaGetErrorName(error));
#endif
}

void collect(call *c, gdn_status status) {
    trial *t = c->t;
    expect_success(c, status);
    expect(t, read_rows(&c->arrays[OUT], t->out, t->p->values, c->map), "wrote beside `out`");
}

void keep(call *c, const int32_t *kept) {
    const int32_t *on_device = new_indexes(c, kept, c->batch.sequences);
    expect_success(c, gdn_keep(&c->shape, on_device, &c->pool, &c->batch, &c->context));
    for (int i = 0; i < c->batch.sequences; i++)
        c->t->done[c->members[i]] += SL_MIN(SL_MAX(kept[i], 0), rows_of(c, i));
}

void release(call *c) {
    for (int i = 0; i < c->block_count; i++) {
        char guard[GUARD_BYTES], *memory = c->blocks[i].memory;
        device_copy(guard, memory + c->blocks[i].bytes, sizeof guard);
        expect(c->t, is_poison(guard, sizeof guard), "wrote behind the workspace or the log");
        device_free(memory);
    }
    for (int i = 0; i < CALL_ARRAYS; i++) free_rows(&c->arrays[i]);
    sparse_free(c->far_rows, c->far_bytes);
    free(c->members);
    free(c->starts);
    free(c->map);
}

static bool is_unwritten(const device_rows *array) {
    if (!array->allocation) return true;
    void *image = from_device(array->allocation, array->image_bytes);
    bool poison = is_poison(image, array->image_bytes);
    free(image);
    return poison;
}

void expect_refusal(call *c, gdn_status (*attempt)(const call *), gdn_status wanted,
                    const char *fault) {
    trial *t = c->t;
    uint64_t before = pool_digest(t);
    gdn_status status = attempt(c);
    expect(t, status == wanted, "%s gave status %d, not %d", fault, status, wanted);
    expect(t, !status || *gdn_last_error(), "%s gave no message", fault);
    bool unwritten = is_unwritten(&c->arrays[OUT]) && is_unwritten(&c->arrays[CONVOLVED]);
    expect(t, !status || (unwritten && pool_digest(t) == before), "%s was refused too late", fault);
    memset(t->done, 0, t->p->is.sequences * sizeof *t->done);
    release(c);
}

void advance(trial *t, step s) {
    call c = prepare(t, s);
    collect(&c, launch(&c));
    release(&c);
}

void advance_by_drafts(trial *t, step s, const int32_t *kept) {
    s.drafts = true;
    call c = prepare(t, s);
    collect(&c, launch(&c));
    keep(&c, kept);
    release(&c);
}

void advance_to_end(trial *t, step s) {
    for (int i = 0; i < t->p->is.sequences; i++)
        while (t->done[i] < t->p->sequences[i].rows) advance(t, s);
}

trial run_whole(const problem *p, gdn_kernel kernel) {
    trial t = open_trial(p, kernel, "one call");
    advance(&t, (step){0});
    return t;
}
