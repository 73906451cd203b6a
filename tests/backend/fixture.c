#include "backend/fixture.h"

#include "support/tensors.h"

static sl_stack random_stack(uint64_t *seed, sl_type type, int count, const int *rows,
                             int columns) {
    sl_stack stack = {.count = count};
    for (int i = 0; i < count; i++) stack.parts[i] = random_tensor(seed, type, rows[i], columns);
    return stack;
}

/* Makes `stack` the first of `experts` such matrices. */
static void add_experts(uint64_t *seed, int experts, sl_stack *stack) {
    stack->experts = experts;
    stack->expert_data = must_allocate((size_t)experts * stack->count, sizeof(void *));
    for (int i = 0; i < experts * stack->count; i++) {
        const sl_tensor *part = &stack->parts[i % stack->count];
        stack->expert_data[i] =
            i < stack->count ? part->data
                             : random_tensor(seed, part->type, part->rows, part->columns).data;
    }
}

static void free_stack(const sl_stack *stack) {
    for (int expert = 0; expert < SL_MAX(stack->experts, 1); expert++) {
        sl_stack one = sl_expert_of(stack, expert);
        for (int i = 0; i < one.count; i++) free((void *)one.parts[i].data);
    }
    free((void *)stack->expert_data);
}

static void random_ffn(uint64_t *seed, ffn_types types, int hidden, int width, sl_stack *gate_up,
                       sl_stack *down) {
    *gate_up = (sl_stack){.count = 2, .gated = true};
    gate_up->parts[0] = random_tensor(seed, types.gate, width, hidden);
    gate_up->parts[1] = random_tensor(seed, types.up, width, hidden);
    *down = random_stack(seed, types.down, 1, &hidden, width);
}

static void random_mixer(uint64_t *seed, const recipe *wanted, sl_layer_weights *layer) {
    const sl_shape *shape = &wanted->shape;
    int heads = shape->gdn.value_heads, keys = sl_attention_keys(shape), hidden = shape->hidden;
    int mixed = layer->is_gdn ? sl_gdn_outputs(shape) : sl_attention_outputs(shape);
    layer->mixer_norm = random_vector(seed, hidden, 0.5f, 1.5f);
    layer->output = random_stack(seed, wanted->output, 1, &hidden, mixed);
    if (layer->is_gdn) {
        layer->input = random_stack(seed, wanted->input, 4,
                                    (int[]){sl_gdn_channels(shape), mixed, heads, heads}, hidden);
        layer->conv = random_vector(seed, (size_t)sl_gdn_channels(shape) * GDN_CONV_TAPS, -1, 1);
        layer->decay_rate = random_vector(seed, heads, -1, 0);
        layer->dt_bias = random_vector(seed, heads, -5, 0);
        layer->gdn_norm = random_vector(seed, shape->gdn.value_width, 0.5f, 1.5f);
    } else {
        layer->input = random_stack(seed, wanted->input, 3,
                                    (int[]){sl_attention_queries(shape), keys, keys}, hidden);
        layer->q_norm = random_vector(seed, shape->attention.width, 1, 2);
        layer->k_norm = random_vector(seed, shape->attention.width, 1, 2);
    }
}

static sl_layer_weights random_layer(uint64_t *seed, const recipe *wanted, bool is_gdn) {
    const sl_shape *shape = &wanted->shape;
    sl_layer_weights layer = {.is_gdn = is_gdn};
    random_mixer(seed, wanted, &layer);
    layer.ffn_norm = random_vector(seed, shape->hidden, 0.5f, 1.5f);
    if (shape->ffn)
        random_ffn(seed, wanted->ffn, shape->hidden, shape->ffn, &layer.gate_up, &layer.down);
    if (shape->experts.count) {
        layer.router =
            random_stack(seed, SL_F32, 1, (int[]){sl_router_outputs(shape)}, shape->hidden);
        random_ffn(seed, wanted->experts, shape->hidden, shape->experts.width,
                   &layer.expert_gate_up, &layer.expert_down);
        add_experts(seed, shape->experts.count, &layer.expert_gate_up);
        add_experts(seed, shape->experts.count, &layer.expert_down);
    }
    return layer;
}

static sl_stack random_table(uint64_t *seed, const recipe *wanted) {
    return random_stack(seed, wanted->embedding, 1, (int[]){VOCABULARY}, wanted->shape.hidden);
}

/* DFlash's taps run from after the last layer downwards. */
static void add_drafter(uint64_t *seed, fixture *f) {
    const sl_shape *shape = &f->weights.shape;
    sl_drafter_weights *drafter = &f->weights.drafter;
    recipe own = *f->recipe;
    own.shape = sl_drafter_shape(shape);
    *drafter = (sl_drafter_weights){.layers = f->drafter_layers, .most_drafts = SL_MAX_DRAFTS};
    for (int i = 0; i < shape->drafter.layers; i++) {
        drafter->layers[i] = random_layer(seed, &own, false);
        drafter->layers[i].looks_ahead = shape->drafter.kind == SL_DFLASH && (i || !own.causal);
    }
    drafter->layers[0].window = own.window;
    drafter->fuse = random_stack(seed, own.input, 1, &shape->hidden, sl_feature_width(shape));
    drafter->final_norm = random_vector(seed, shape->hidden, 0.5f, 1.5f);
    if (own.own_tables) {
        drafter->embedding = random_table(seed, &own);
        drafter->head = random_table(seed, &own);
    }
    if (shape->drafter.kind == SL_MTP) {
        drafter->token_norm = random_vector(seed, shape->hidden, 0.5f, 1.5f);
        drafter->hidden_norm = random_vector(seed, shape->hidden, 0.5f, 1.5f);
        return;
    }
    drafter->context_norm = random_vector(seed, shape->hidden, 0.5f, 1.5f);
    drafter->mask_token = shape->tokens;
    for (int i = 0; i < shape->drafter.features; i++) drafter->taps[i] = f->weights.layer_count - i;
}

fixture *new_fixture(const recipe *wanted) {
    uint64_t seed = 5;
    fixture *f = must_allocate(1, sizeof *f);
    sl_shape shape = wanted->shape;
    shape.norm_epsilon = 1e-6f, shape.vocabulary = VOCABULARY, shape.tokens = VOCABULARY - 3;
    f->recipe = wanted;
    f->weights =
        (sl_weights){.shape = shape, .layer_count = sl_layer_count(&shape), .layers = f->layers};
    for (int i = 0; i < f->weights.layer_count; i++)
        f->layers[i] = random_layer(&seed, wanted, i < shape.gdn_layers);
    f->weights.embedding = random_table(&seed, wanted);
    f->weights.final_norm = random_vector(&seed, shape.hidden, 0.5f, 1.5f);
    for (int slot = 0; slot < SLOTS; slot++) {
        for (int i = 0; i < CONTEXT; i++)
            f->tokens[slot][i] = (int32_t)random_below(&seed, (uint64_t)shape.tokens);
        for (int i = 0; i < SLOT_PAGES; i++)
            f->pages[slot][i] = (SLOT_PAGES - 1 - i) * SLOTS + slot;
    }
    if (shape.drafter.kind != SL_NO_DRAFTER) add_drafter(&seed, f);
    return f;
}

static void free_layer(const sl_layer_weights *l) {
    float *vectors[] = {l->mixer_norm, l->ffn_norm, l->conv,   l->decay_rate,
                        l->dt_bias,    l->gdn_norm, l->q_norm, l->k_norm};
    const sl_stack *stacks[] = {&l->input,  &l->output,         &l->gate_up,    &l->down,
                                &l->router, &l->expert_gate_up, &l->expert_down};
    for (size_t i = 0; i < SL_COUNT(vectors); i++) free(vectors[i]);
    for (size_t i = 0; i < SL_COUNT(stacks); i++) free_stack(stacks[i]);
}

void free_fixture(fixture *f) {
    const sl_weights *w = &f->weights;
    const sl_drafter_weights *d = &w->drafter;
    float *vectors[] = {w->final_norm, d->final_norm, d->token_norm, d->hidden_norm,
                        d->context_norm};
    const sl_stack *stacks[] = {&w->embedding, &w->head, &d->fuse, &d->embedding, &d->head};
    sl_model_free(f->model);
    for (int i = 0; i < w->layer_count; i++) free_layer(&w->layers[i]);
    for (int i = 0; i < w->shape.drafter.layers; i++) free_layer(&d->layers[i]);
    for (size_t i = 0; i < SL_COUNT(vectors); i++) free(vectors[i]);
    for (size_t i = 0; i < SL_COUNT(stacks); i++) free_stack(stacks[i]);
    free(f);
}

sl_model *load(const fixture *f, const sl_backend_ops *ops, int pass_rows) {
    sl_limits limits = {.slots = SLOTS,
                        .context = CONTEXT,
                        .pages = SLOTS * SLOT_PAGES,
                        .pass_rows = pass_rows,
                        .kv = f->recipe->kv,
                        .snapshots = SNAPSHOTS,
                        .drafts = f->recipe->drafts};
    sl_device device = {.gdn = f->recipe->gdn, .deterministic = !f->recipe->may_split};
    sl_model *model;
    sluice_error error;
    if (sl_model_load(&f->weights, ops, &device, &limits, NULL, NULL, &model, &error))
        fail_msg("%s", error.message);
    return model;
}

fixture *new_poisoned_fixture(recipe *wanted) {
    uint64_t seed = 9;
    wanted->embedding = SL_F32;
    fixture *f = new_fixture(wanted);
    int hidden = wanted->shape.hidden;
    f->weights.head = random_stack(&seed, SL_F16, 1, (int[]){VOCABULARY}, hidden);
    const sl_stack *tables[] = {&f->weights.embedding, &f->weights.drafter.embedding};
    for (size_t i = 0; i < SL_COUNT(tables); i++)
        if (tables[i]->count) ((float *)tables[i]->parts[0].data)[(size_t)POISON * hidden] = NAN;
    f->model = load(f, &BACKEND, CONTEXT);
    return f;
}

static const recipe *running; /* cmocka passes nothing to a group's set-up */

static int set_up(void **state) {
    fixture *f = *state = new_fixture(running);
    f->model = load(f, &BACKEND, 2 * SL_PAGE_TOKENS);
    return 0;
}

static int tear_down(void **state) {
    if (*state) free_fixture(*state);
    return 0;
}

int run_on_model(const recipe *wanted, const struct CMUnitTest *tests, size_t count) {
    running = wanted;
    print_message("\nModel: %s\n", wanted->name);
    return _cmocka_run_group_tests(wanted->name, tests, count, set_up, tear_down);
}

void clear_results(const fixture *f, result *results, int count) {
    memset(results, 0xff, (size_t)count * sizeof *results);
    for (int i = 0; i < count; i++) results[i].used = f->weights.shape.experts.used;
}

result *new_results(const fixture *f, int count) {
    result *results = must_allocate((size_t)count, sizeof *results);
    clear_results(f, results, count);
    return results;
}

static void keep_logits(void *user, int index, const float *logits) {
    result *row = (result *)user + index;
    memcpy(row->logits, logits, sizeof row->logits);
}

static void keep_routing(void *user, int index, int layer, const int32_t *experts) {
    result *row = (result *)user + index;
    memcpy(row->experts[layer], experts, (size_t)row->used * sizeof *experts);
}

sl_span span_of(const fixture *f, int slot, int text, sl_row_kind kind, int first, int end,
                result *results) {
    return (sl_span){.slot = slot,
                     .position = first,
                     .tokens = f->tokens[text] + first,
                     .count = end - first,
                     .kind = kind,
                     .pages = f->pages[slot],
                     .sink = keep_logits,
                     .routing_sink = keep_routing,
                     .user = results + first};
}

void step(sl_model *model, sl_span *spans, int count) {
    sluice_error error;
    if (sl_model_step(model, spans, count, &error)) fail_msg("%s", error.message);
}

result *read_alone(const fixture *f, sl_model *model, int slot, int text, int prompt, int end) {
    result *results = new_results(f, end);
    sl_span span = span_of(f, slot, text, SL_PROMPT, 0, prompt, results);
    if (prompt) step(model, &span, 1);
    for (int i = prompt; i < end; i++) {
        span = span_of(f, slot, text, SL_GENERATED, i, i + 1, results);
        step(model, &span, 1);
    }
    return results;
}

double logit_distance(const result *got, const result *wanted) {
    double logits[VOCABULARY];
    for (int i = 0; i < VOCABULARY; i++) logits[i] = wanted->logits[i];
    return relative_error(got->logits, logits, VOCABULARY);
}
