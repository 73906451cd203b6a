#include "engine/rig.h"

#include "engine/speculation/speculator.h"
#include "model/describe.h"
#include "model/loaded.h"

double device_time;
bool device_fails;
int prompt_passes, warnings;
sluice_error last_warning;

static const sl_backend_ops *real_ops;
static sl_backend_ops timed_ops;

static double read_device_time(void) {
    return device_time;
}

/* A row costs 0.1 ms at first, and four times that at a depth of 3,000. */
static bool begin_timed(sl_backend *backend, const sl_pass *pass) {
    device_time += 0.004;
    if (pass->kind == SL_PROMPT) {
        prompt_passes++;
        for (const sl_run *run = pass->runs; run < pass->runs + pass->run_count; run++)
            device_time += run->rows * (1e-4 + 1e-7 * (run->position + run->rows / 2.0));
    }
    return real_ops->begin(backend, pass);
}

static sluice_status finish_or_fail(sl_backend *backend, int32_t *tokens, sluice_error *error) {
    SL_TRY(real_ops->finish(backend, tokens, error));
    if (!device_fails) return SLUICE_OK;
    device_fails = false;
    return sl_fail(error, SLUICE_ERR_DEVICE, "the device has failed");
}

static sluice_status export_timed(sl_backend *backend, sl_part_kind kind, int index, void *to,
                                  sluice_error *error) {
    device_time += PART_SECONDS;
    return real_ops->export_part(backend, kind, index, to, error);
}

static sluice_status import_timed(sl_backend *backend, sl_part_kind kind, int index,
                                  const void *from, sluice_error *error) {
    device_time += PART_SECONDS;
    return real_ops->import_part(backend, kind, index, from, error);
}

static void keep_warning(void *user, const char *line) {
    (void)user;
    if (strstr(line, "warning") != line) return;
    warnings++;
    sl_error_set(&last_warning, SLUICE_OK, "%s", line);
}

static void keep_last_layers(sl_weights *weights, int count) {
    weights->layers += weights->layer_count - count;
    weights->layer_count = count;
    weights->shape.gdn_layers = count - weights->shape.attention_layers;
    if (!weights->shape.gdn_layers) memset(&weights->shape.gdn, 0, sizeof weights->shape.gdn);
}

/* The blocks that are left are sound, though not the ones that belong together. */
static void narrow_feed_forwards(sl_weights *weights) {
    enum { WIDTH = 256 };
    weights->shape.ffn = WIDTH;
    for (sl_layer_weights *l = weights->layers; l < weights->layers + weights->layer_count; l++)
        l->gate_up.parts[0].rows = l->gate_up.parts[1].rows = l->down.parts[0].columns = WIDTH;
}

/* The head keeps the sound table, so only a text with the token is harmed. */
static void *poison(sl_weights *weights, int32_t token) {
    const uint16_t half_nan = 0x7e00;
    sl_tensor *table = &weights->embedding.parts[0];
    assert_int_equal(table->type, SL_Q8_0); /* whose rows begin with a scale */
    size_t row_bytes = sl_row_bytes(table->type, table->columns);
    char *copy = must_allocate(table->rows, row_bytes);
    memcpy(copy, table->data, table->rows * row_bytes);
    memcpy(copy + token * row_bytes, &half_nan, sizeof half_nan);
    weights->head = weights->embedding;
    table->data = copy;
    return copy;
}

static sluice_status load(rig *r, rig_options options, sluice_error *error) {
    sluice_options wishes = {
#ifdef TEST_ON_GPU
        .device = "cuda",
#else
        .device = "cpu",
        .threads = 1,
#endif
        .deterministic = !options.may_split,
        .log = keep_warning,
        .kv_bits = options.kv_bits,
        .gdn_kernel = options.gdn_kernel,
        .cache_dir = options.cache_dir,
        .cache_bytes = options.cache_bytes,
        .draft_tokens = options.drafter ? options.draft_tokens : SLUICE_DRAFT_OFF,
        .drafter = options.drafter,
        .draft_model = options.draft_model,
        .context = options.context ? options.context : 2048,
        .sequences = SL_MAX(options.slots, 1)};
    if (options.for_sequences) return sl_engine_load(r->engine, &wishes, sl_usual_demand(), error);

    sl_shape shape = r->engine->checkpoint.weights.shape;
    if (options.drafter && !strcmp(options.drafter, "mtp")) shape.drafter.kind = SL_MTP;
    wishes.snapshot_bytes = (int64_t)(options.snapshots * sl_snapshot_bytes(&shape)) + 1;
    wishes.pool_tokens = options.pool_tokens ? options.pool_tokens : 8192;
    sl_scheduler_options timing = {options.queue, .stall_seconds = 0.08, .clock = read_device_time};
    SL_TRY(sl_engine_load_shared(r->engine, &wishes, error));
    return sl_scheduler_open(r->engine, &timing, &r->scheduler, error);
}

rig open_rig(rig_options options) {
    rig r = {0};
    warnings = 0;
    sluice_error error;
    if (sl_engine_create("models/sluice-mini.gguf", &r.engine, &error))
        fail_msg("%s", error.message);
    sl_weights *weights = &r.engine->checkpoint.weights;
    r.whole = *weights;
    if (options.model != WHOLE_MODEL)
        keep_last_layers(weights, options.model == TWO_LAYERS ? 2 : 1);
    if (options.model != WHOLE_MODEL) narrow_feed_forwards(weights);
    if (options.poison) r.poisoned = poison(weights, options.poison);

    if (load(&r, options, &error)) fail_msg("%s", error.message);

    if (r.engine->speculator) r.engine->speculator->clock = read_device_time;
    real_ops = r.engine->model->backend->ops;
    timed_ops = *real_ops;
    timed_ops.begin = begin_timed;
    timed_ops.finish = finish_or_fail;
    timed_ops.export_part = export_timed;
    timed_ops.import_part = import_timed;
    r.engine->model->backend->ops = &timed_ops;
    return r;
}

sl_scheduler_counts counts_of(const rig *r) {
    return sl_scheduler_count(r->scheduler);
}

static void assert_idle(const rig *r) {
    sl_scheduler_counts counts = counts_of(r);
    assert_int_equal(counts.waiting + counts.reading + counts.generating, 0);
    assert_int_equal(counts.free_slots, counts.slots);
    assert_int_equal(counts.free_pages + counts.cached_pages, counts.pages);
    assert_true(counts.used_snapshots <= counts.cached_pages);
}

void close_rig(rig *r) {
    if (r->scheduler) assert_idle(r);
    sl_scheduler_close(r->scheduler);
    sl_drafter_release(&r->engine->checkpoint.weights);
    r->engine->checkpoint.weights = r->whole;
    sluice_close(r->engine);
    free(r->poisoned);
}

int32_t *text_numbered(int number) {
    static int32_t tokens[TEXT_TOKENS];
    uint64_t seed = (uint64_t)number << 32;
    for (int i = 0; i < TEXT_TOKENS; i++) tokens[i] = 300 + (int32_t)random_below(&seed, 6000);
    return tokens;
}

sl_job job_of(const int32_t *tokens, int count, int max_tokens) {
    sl_job job = {.sampling = {.top_p = 1, .repetition_penalty = 1},
                  .max_tokens = max_tokens,
                  .ignore_end = true,
                  .logprobs = true};
    for (int i = 0; i < count; i++) assert_ok(sl_tokens_append(&job.prompt, tokens[i], NULL));
    return job;
}

sl_job question(const rig *r, sluice_thinking thinking, const char *stop) {
    sluice_message message = {sizeof message, "user", "What is a volcano?"};
    sluice_request request = {.size = sizeof request,
                              .messages = &message,
                              .message_count = 1,
                              .stops = &stop,
                              .stop_count = stop != NULL,
                              .thinking = thinking,
                              .max_tokens = 40};
    sl_job job;
    assert_ok(sl_job_make(&r->engine->checkpoint, &request, false, &job, NULL));
    job.sampling = (sl_sampling){.top_p = 1, .repetition_penalty = 1};
    job.logprobs = true;
    return job;
}

sl_job sampled(sl_job job, uint64_t seed) {
    job.sampling = (sl_sampling){.temperature = 1,
                                 .top_k = 20,
                                 .top_p = 1,
                                 .presence_penalty = 1.5f,
                                 .frequency_penalty = 0.5f,
                                 .repetition_penalty = 1.2f,
                                 .seed = seed};
    return job;
}

static void started(void *user, const sl_reuse *reuse) {
    reply *out = user;
    out->starts++;
    out->reuse = *reuse;
}

static bool drew(void *user, const sl_drawn *token) {
    reply *out = user;
    assert_true(out->starts && !out->ends && out->count < MAX_REPLY);
    if (out->count) out->longest_wait = fmax(out->longest_wait, device_time - out->last_time);
    out->last_time = device_time;
    if (token->logprobs) {
        out->last_logprobs = *token->logprobs;
        out->logprobs[out->count] = token->logprobs->chosen;
    }
    out->tokens[out->count++] = token->id;
    size_t length = strlen(out->text);
    (void)snprintf(out->text + length, sizeof out->text - length, "%s", token->text.data);
    assert_in_range(token->accepted, 0, SL_MIN(token->drafted, out->count));
    return out->count != out->refuse_after;
}

static void ended(void *user, const sl_outcome *outcome) {
    reply *out = user;
    out->ends++;
    out->outcome = *outcome;
    assert_int_equal(outcome->reply_tokens, out->count);
    assert_true((outcome->finish == SLUICE_UNFINISHED) == (outcome->error.status != SLUICE_OK));
}

sluice_status try_submit(const rig *r, sl_job job, reply *out) {
    *out = (reply){0};
    sl_listener listener = {started, drew, ended, out};
    return sl_scheduler_submit(r->scheduler, &job, &listener, &out->ticket, NULL);
}

void submit(const rig *r, sl_job job, reply *out) {
    assert_ok(try_submit(r, job, out));
}

void step(const rig *r) {
    sluice_error error;
    if (sl_scheduler_step(r->scheduler, &error)) fail_msg("%s", error.message);
}

void drain(const rig *r) {
    for (int steps = 0; sl_scheduler_busy(r->scheduler); steps++) {
        if (steps == 20000) fail_msg("the scheduler makes no progress");
        step(r);
    }
}

reply run(const rig *r, sl_job job) {
    reply out;
    submit(r, job, &out);
    drain(r);
    return out;
}

void assert_same_reply(const reply *got, const reply *wanted) {
    assert_int_equal(got->starts, 1);
    assert_int_equal(got->ends, 1);
    assert_ok(got->outcome.error.status);
    assert_int_equal(got->outcome.finish, wanted->outcome.finish);
    assert_int_equal(got->count, wanted->count);
    assert_memory_equal(got->tokens, wanted->tokens, sizeof got->tokens);
    assert_string_equal(got->text, wanted->text);
    assert_memory_equal(got->logprobs, wanted->logprobs, sizeof got->logprobs);
}
