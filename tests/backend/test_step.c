/* The ragged step on either back end, with random weights: what must change no bit, and what must
 * agree closely. The goldens tie the results themselves to transformers. */
#include "base/sizes.h"
#include "model/model.h"
#include "support/device.h"
#include "support/tensors.h"

#ifdef TEST_ON_GPU
#define BACKEND sl_cuda_backend
#else
#define BACKEND sl_cpu_backend
#endif
#define AGREEMENT 1e-2 /* relative L2 error of logits between different arithmetic */

enum { LAYERS = 2, HIDDEN = 256, FFN = 512, VOCABULARY = 300, SLOTS = 6 };
#ifdef TEST_ON_GPU
enum { CONTEXT = 1216 }; /* more pages than the plain model has attention splits */
#else
enum { CONTEXT = 256 };
#endif
enum { SLOT_PAGES = CONTEXT / SL_PAGE_TOKENS };

static const sl_shape HYBRID = {.gdn_layers = 1,
                                .attention_layers = 1,
                                .attention = {6, 1, 256, 64, 1e7f, true},
                                .gdn = {2, 6, 128, 128, GDN_PAIRING_TILED}};
static const sl_shape PLAIN = {.attention_layers = 2, .attention = {10, 5, 128, 128, 1e6f, false}};

typedef struct {
    sl_weights weights;
    sl_layer_weights layers[LAYERS];
    sl_model *model;
    int32_t tokens[SLOTS][CONTEXT], pages[SLOTS][SLOT_PAGES];
} fixture;

static sl_stack random_stack(uint64_t *seed, sl_type type, int count, const int *rows,
                             int columns) {
    sl_stack stack = {.count = count};
    for (int i = 0; i < count; i++) stack.parts[i] = random_tensor(seed, type, rows[i], columns);
    return stack;
}

static sl_layer_weights random_layer(uint64_t *seed, const sl_shape *shape, bool is_gdn,
                                     bool quantized) {
    int heads = shape->gdn.value_heads, keys = sl_attention_keys(shape);
    int mixed = is_gdn ? sl_gdn_outputs(shape) : sl_attention_outputs(shape);
    sl_layer_weights layer = {.is_gdn = is_gdn};
    layer.mixer_norm = random_vector(seed, HIDDEN, 0.5f, 1.5f);
    layer.ffn_norm = random_vector(seed, HIDDEN, 0.5f, 1.5f);
    layer.output = random_stack(seed, SL_F16, 1, (int[]){HIDDEN}, mixed);
    layer.gate_up = random_stack(seed, SL_BF16, 2, (int[]){FFN, FFN}, HIDDEN);
    layer.gate_up.gated = true;
    layer.down = random_stack(seed, quantized ? SL_Q6_K : SL_F16, 1, (int[]){HIDDEN}, FFN);
    if (is_gdn) {
        layer.input = random_stack(seed, SL_F32, 4,
                                   (int[]){sl_gdn_channels(shape), mixed, heads, heads}, HIDDEN);
        layer.conv = random_vector(seed, (size_t)sl_gdn_channels(shape) * GDN_CONV_TAPS, -1, 1);
        layer.decay_rate = random_vector(seed, heads, -1, 0);
        layer.dt_bias = random_vector(seed, heads, -5, 0);
        layer.gdn_norm = random_vector(seed, shape->gdn.value_width, 0.5f, 1.5f);
    } else {
        layer.input =
            random_stack(seed, SL_F16, 3, (int[]){sl_attention_queries(shape), keys, keys}, HIDDEN);
        layer.q_norm = random_vector(seed, shape->attention.width, 1, 2);
        layer.k_norm = random_vector(seed, shape->attention.width, 1, 2);
    }
    return layer;
}

static sl_model *load(const fixture *f, const sl_backend_ops *ops, int pass_rows) {
    sl_limits limits = {
        .slots = SLOTS, .context = CONTEXT, .pages = SLOTS * SLOT_PAGES, .pass_rows = pass_rows};
    sl_model *model;
    sluice_error error;
    if (sl_model_load(&f->weights, ops, &(sl_device){0}, &limits, NULL, NULL, &model, &error))
        fail_msg("%s", error.message);
    return model;
}

static int set_up(void **state, sl_shape shape, bool quantized) {
    uint64_t seed = 5;
    fixture *f = *state = must_allocate(1, sizeof *f);
    shape.hidden = HIDDEN, shape.ffn = FFN, shape.norm_epsilon = 1e-6f;
    shape.vocabulary = VOCABULARY, shape.tokens = VOCABULARY - 3;
    f->weights = (sl_weights){.shape = shape, .layer_count = LAYERS, .layers = f->layers};
    for (int i = 0; i < LAYERS; i++)
        f->layers[i] = random_layer(&seed, &shape, i < shape.gdn_layers, quantized);
    f->weights.embedding =
        random_stack(&seed, quantized ? SL_Q8_0 : SL_F32, 1, (int[]){VOCABULARY}, HIDDEN);
    f->weights.final_norm = random_vector(&seed, HIDDEN, 0.5f, 1.5f);
    for (int slot = 0; slot < SLOTS; slot++) {
        for (int i = 0; i < CONTEXT; i++)
            f->tokens[slot][i] = (int32_t)random_below(&seed, VOCABULARY);
        for (int i = 0; i < SLOT_PAGES; i++)
            f->pages[slot][i] = (SLOT_PAGES - 1 - i) * SLOTS + slot;
    }
    f->model = load(f, &BACKEND, 2 * SL_PAGE_TOKENS);
    return 0;
}

static int set_up_hybrid(void **state) {
    return set_up(state, HYBRID, true);
}

static int set_up_plain(void **state) {
    return set_up(state, PLAIN, true);
}

static void free_stack(const sl_stack *stack) {
    for (int i = 0; i < stack->count; i++) free((void *)stack->parts[i].data);
}

static int tear_down(void **state) {
    fixture *f = *state;
    sl_model_free(f->model);
    for (const sl_layer_weights *l = f->layers; l < f->layers + LAYERS; l++) {
        float *vectors[] = {l->mixer_norm, l->ffn_norm, l->conv,   l->decay_rate,
                            l->dt_bias,    l->gdn_norm, l->q_norm, l->k_norm};
        const sl_stack *stacks[] = {&l->input, &l->output, &l->gate_up, &l->down};
        for (size_t i = 0; i < SL_COUNT(vectors); i++) free(vectors[i]);
        for (size_t i = 0; i < SL_COUNT(stacks); i++) free_stack(stacks[i]);
    }
    free_stack(&f->weights.embedding);
    free(f->weights.final_norm);
    free(f);
    return 0;
}

typedef float logit_row[VOCABULARY];

static logit_row *new_logits(int rows) {
    return must_allocate((size_t)rows, sizeof(logit_row));
}

static void keep_logits(void *user, int index, const float *logits) {
    memcpy(((logit_row *)user)[index], logits, sizeof(logit_row));
}

/* Tokens `first` up to `end` of a text, with their logits kept by position. */
static sl_span span_of(const fixture *f, int slot, int text, sl_row_kind kind, int first, int end,
                       logit_row *logits) {
    return (sl_span){.slot = slot,
                     .position = first,
                     .tokens = f->tokens[text] + first,
                     .count = end - first,
                     .kind = kind,
                     .pages = f->pages[slot],
                     .sink = keep_logits,
                     .user = logits + first};
}

static void step(sl_model *model, sl_span *spans, int count) {
    sluice_error error;
    if (sl_model_step(model, spans, count, &error)) fail_msg("%s", error.message);
}

/* Reads a text alone: as a prompt up to `prompt`, then token by token up to `end`. */
static logit_row *read_alone(const fixture *f, sl_model *model, int slot, int text, int prompt,
                             int end) {
    logit_row *logits = new_logits(end);
    sl_span span = span_of(f, slot, text, SL_PROMPT, 0, prompt, logits);
    if (prompt) step(model, &span, 1);
    for (int i = prompt; i < end; i++) {
        span = span_of(f, slot, text, SL_GENERATED, i, i + 1, logits);
        step(model, &span, 1);
    }
    return logits;
}

static void assert_same_bits(logit_row *a, logit_row *b, int rows) {
    for (int i = 0; i < rows; i++)
        if (memcmp((void *)a[i], (void *)b[i], sizeof(logit_row)) != 0 || !isfinite(a[i][0]))
            fail_msg("row %d differs", i);
    free(a);
    free(b);
}

static void assert_agree(logit_row *a, logit_row *b, int rows) {
    for (int row = 0; row < rows; row++) {
        double wanted[VOCABULARY];
        for (int i = 0; i < VOCABULARY; i++) wanted[i] = b[row][i];
        assert_at_most(relative_error(a[row], wanted, VOCABULARY), AGREEMENT);
    }
    free(a);
    free(b);
}

static void decode_agrees_with_prefill(void **state) {
    const fixture *f = *state;
    assert_agree(read_alone(f, f->model, 0, 0, 0, 70), read_alone(f, f->model, 1, 0, 70, 70), 70);
    assert_agree(read_alone(f, f->model, 0, 1, CONTEXT - 70, CONTEXT),
                 read_alone(f, f->model, 1, 1, CONTEXT, CONTEXT), CONTEXT);
}

static void a_prompt_continues_a_reply(void **state) {
    const fixture *f = *state;
    logit_row *logits = new_logits(200);
    sl_span spans[] = {span_of(f, 2, 0, SL_PROMPT, 0, 37, logits),
                       span_of(f, 2, 0, SL_GENERATED, 37, 38, logits),
                       span_of(f, 2, 0, SL_PROMPT, 38, 200, logits)};
    for (size_t i = 0; i < SL_COUNT(spans); i++) step(f->model, &spans[i], 1);
    assert_agree(logits, read_alone(f, f->model, 3, 0, 200, 200), 200);
}

static void the_size_of_a_pass_changes_no_bit(void **state) {
    const fixture *f = *state;
    sl_model *wide = load(f, &BACKEND, CONTEXT);
    assert_same_bits(read_alone(f, f->model, 0, 2, 129, 131), read_alone(f, wide, 4, 2, 129, 131),
                     131);
    sl_model_free(wide);
}

/* Sequences join one step after another, so steps mix prompt and generated rows. */
static void neighbours_slots_and_old_contents_change_no_bit(void **state) {
    const fixture *f = *state;
    const int prompts[SLOTS] = {1, 63, 140, 5, 64, 30}, steps = 5;
    logit_row *together[SLOTS];
    for (int i = 0; i < SLOTS; i++) together[i] = new_logits(prompts[i] + steps);
    for (int now = 0; now < steps; now++) {
        sl_span spans[SLOTS];
        int count = 0;
        for (int i = 0; i < SLOTS && i / 3 <= now; i++) {
            int end = prompts[i] + now - i / 3;
            spans[count++] = i / 3 == now
                                 ? span_of(f, i, i, SL_PROMPT, 0, end, together[i])
                                 : span_of(f, i, i, SL_GENERATED, end - 1, end, together[i]);
        }
        step(f->model, spans, count);
    }
    for (int i = 0; i < SLOTS; i++) {
        int end = prompts[i] + steps - 1 - i / 3;
        assert_same_bits(together[i], read_alone(f, f->model, 2, i, prompts[i], end), end);
    }
}

static void a_draw_follows_the_logits_and_the_penalties(void **state) {
    const fixture *f = *state;
    sl_sampling rule = {.top_p = 1, .presence_penalty = 1000, .repetition_penalty = 1};
    logit_row *logits = new_logits(40);
    bool used[VOCABULARY] = {0};
    assert_int_equal(sl_model_begin_reply(f->model, 1, f->tokens[0], 20, NULL), SLUICE_OK);
    for (int end = 20; end <= 40; end++) {
        sl_span span = end == 20 ? span_of(f, 1, 0, SL_PROMPT, 0, end, logits)
                                 : span_of(f, 1, 0, SL_GENERATED, end - 1, end, logits);
        span.sampling = &rule;
        step(f->model, &span, 1);
        int best = -1;
        for (int i = 0; i < f->weights.shape.tokens; i++)
            if (!used[i] && (best < 0 || logits[end - 1][i] > logits[end - 1][best])) best = i;
        assert_int_equal(span.sampled, best);
        used[span.sampled] = true;
    }
    free(logits);
}

static void impossible_steps_are_refused(void **state) {
    const fixture *f = *state;
    logit_row *logits = new_logits(CONTEXT + 1);
    sl_span good = span_of(f, 0, 0, SL_PROMPT, 0, 2, logits), twice[] = {good, good};
    sl_span wrong[] = {good, good, good, good};
    wrong[0].slot = SLOTS;
    wrong[1].tokens = (int32_t[]){0, VOCABULARY};
    wrong[2].pages = (int32_t[]){SLOTS * SLOT_PAGES};
    wrong[3].kind = SL_GENERATED;
    for (size_t i = 0; i < SL_COUNT(wrong); i++)
        assert_int_equal(sl_model_step(f->model, &wrong[i], 1, NULL), SLUICE_ERR_ARGUMENT);
    assert_int_equal(sl_model_step(f->model, twice, 2, NULL), SLUICE_ERR_ARGUMENT);
    good.position = CONTEXT - 1;
    assert_int_equal(sl_model_step(f->model, &good, 1, NULL), SLUICE_ERR_CONTEXT);
    assert_true(logits[0][0] == 0);
    free(logits);
}

#ifdef TEST_ON_GPU
/* On unquantized weights, since the CPU gives K-quants 8-bit inputs. */
static void the_gpu_agrees_with_the_cpu(void **state) {
    void *unquantized;
    set_up(&unquantized, ((const fixture *)*state)->weights.shape, false);
    const fixture *f = unquantized;
    sl_model *cpu = load(f, &sl_cpu_backend, CONTEXT);
    assert_agree(read_alone(f, f->model, 0, 3, 190, 200), read_alone(f, cpu, 0, 3, 190, 200), 200);
    sl_model_free(cpu);
    tear_down(&unquantized);
}
#endif

int main(void) {
    if (device_is_missing()) return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decode_agrees_with_prefill),
        cmocka_unit_test(a_prompt_continues_a_reply),
        cmocka_unit_test(the_size_of_a_pass_changes_no_bit),
        cmocka_unit_test(neighbours_slots_and_old_contents_change_no_bit),
        cmocka_unit_test(a_draw_follows_the_logits_and_the_penalties),
        cmocka_unit_test(impossible_steps_are_refused),
#ifdef TEST_ON_GPU
        cmocka_unit_test(the_gpu_agrees_with_the_cpu),
#endif
    };
    int failed = cmocka_run_group_tests_name("hybrid", tests, set_up_hybrid, tear_down);
    return failed + cmocka_run_group_tests_name("plain attention", tests, set_up_plain, tear_down);
}
