/* Which drafters the options load, and what is left out when it cannot be had. */
#include "base/sizes.h"
#include "engine/engine.h"
#include "weights/drafts.h"

#include <limits.h>
#include <stdio.h>

static char model[PATH_MAX];
static sluice_engine *engine;
static sluice_error error;
static sluice_error omission; /* its message is the line that was logged, or empty */

static void note_omission(void *user, const char *line) {
    (void)user;
    if (strncmp(line, "not using", strlen("not using")) != 0) return;
    assert_string_equal(omission.message, "");
    sl_error_set(&omission, SLUICE_OK, "%s", line);
}

static void start(const char *path, sluice_options *options) {
    sluice_close(engine);
    omission.message[0] = '\0';
    options->device = "cpu";
    options->context = 256;
    if (!options->log) options->log = note_omission;
    assert_int_equal(sl_engine_create(path, &engine, &error), SLUICE_OK);
}

static sluice_status plan_started(size_t bytes, const sluice_options *options, bool chunked) {
    SL_TRY(sl_target_choose(options, &engine->checkpoint.weights.shape, &engine->target, &error));
    if (chunked) engine->target.device.gdn.kernel = GDN_KERNEL_CHUNKED;
    engine->target.info.free_bytes = SL_PLAN_HEADROOM + bytes;
    return sl_engine_plan(engine, options, sl_usual_demand(), &error);
}

static sluice_status plan_in(size_t bytes, const char *path, sluice_options options) {
    bool chunked = options.gdn_kernel; /* which no CPU has, so the device must not be asked */
    options.gdn_kernel = NULL;
    start(path, &options);
    return plan_started(bytes, &options, chunked);
}

static sluice_status plan(sluice_options options) {
    return plan_in((size_t)SL_GIB, model, options);
}

static void assert_drafts(sluice_status status, const char *phrase, int most) {
    if (status != SLUICE_OK) fail_msg("%s", error.message);
    assert_string_equal(sl_drafting_phrase(&engine->drafting).text, phrase);
    assert_int_equal(engine->plan.limits.drafts, most);
    assert_int_equal(engine->checkpoint.weights.shape.drafter.kind,
                     strstr(phrase, "mtp") ? SL_MTP : SL_NO_DRAFTER);
}

static const sluice_options DEFAULTS = {0}, OFF = {.draft_tokens = SLUICE_DRAFT_OFF};
static const sluice_options MTP = {.drafter = "mtp"}, LOOKUP = {.drafter = "lookup"};

static void the_options_choose_the_drafters(void **state) {
    (void)state;
    assert_drafts(plan(DEFAULTS), "mtp and lookup, as many tokens as pay", SL_MAX_DRAFTS);
    assert_drafts(plan((sluice_options){.draft_tokens = 3}), "mtp and lookup, 3 tokens", 3);
    assert_drafts(plan((sluice_options){.draft_tokens = 1, .drafter = "mtp"}), "mtp, 1 token", 1);
    assert_drafts(plan(LOOKUP), "lookup, as many tokens as pay", SL_MAX_DRAFTS);
    assert_drafts(plan(OFF), "off", 0);
    assert_drafts(plan((sluice_options){.draft_tokens = SLUICE_DRAFT_OFF, .draft_model = "none"}),
                  "off", 0);
    assert_drafts(plan((sluice_options){.gdn_kernel = "chunked"}), "off", 0);
    assert_string_equal(omission.message,
                        "not using speculation: the chunked GDN kernel cannot verify drafts");
}

static void options_that_cannot_be_met_are_refused(void **state) {
    (void)state;
    const struct {
        sluice_options options;
        const char *words;
    } cases[] = {{{.draft_tokens = SL_MAX_DRAFTS + 1}, "1 to 15"},
                 {{.draft_tokens = -2}, "1 to 15"},
                 {{.drafter = "eagle"}, "'eagle'"},
                 {{.drafter = "dflash"}, "needs a draft model"},
                 {{.drafter = "mtp", .draft_model = "a.gguf"}, "takes no draft model"},
                 {{.gdn_kernel = "chunked", .draft_tokens = 3}, "cannot verify"},
                 {{.gdn_kernel = "chunked", .drafter = "lookup"}, "cannot verify"}};
    for (size_t i = 0; i < SL_COUNT(cases); i++)
        assert_error(plan(cases[i].options), &error, SLUICE_ERR_ARGUMENT, cases[i].words);
    assert_error(plan((sluice_options){.draft_model = "missing.gguf"}), &error, SLUICE_ERR_IO,
                 "missing.gguf");
}

static size_t bytes_for(sluice_options options) {
    assert_int_equal(plan(options), SLUICE_OK);
    return sl_plan_bytes(&engine->plan);
}

static void what_was_not_asked_for_gives_way_to_the_model(void **state) {
    (void)state;
    size_t all = bytes_for(DEFAULTS), lookup = bytes_for(LOOKUP), plain = bytes_for(OFF);
    assert_true(all > lookup && lookup > plain);
    assert_drafts(plan_in(all - 1, model, DEFAULTS), "lookup, as many tokens as pay",
                  SL_MAX_DRAFTS);
    assert_string_equal(omission.message,
                        "not using the MTP layer: there is too little memory for it");
    assert_drafts(plan_in(plain, model, DEFAULTS), "off", 0);
    assert_non_null(strstr(omission.message, "not using speculation"));
    assert_int_equal(plan_in(plain - 1, model, DEFAULTS), SLUICE_ERR_MEMORY);
    assert_string_equal(omission.message, "");
    assert_int_equal(plan_in(all - 1, model, MTP), SLUICE_ERR_MEMORY);
    assert_int_equal(plan_in(plain, model, (sluice_options){.draft_tokens = 3}), SLUICE_ERR_MEMORY);
}

static int context_in(size_t bytes, sluice_options options, bool is_shared) {
    start(model, &options);
    options.context = 0;
    engine->is_shared = is_shared;
    assert_int_equal(plan_started(bytes, &options, false), SLUICE_OK);
    return engine->plan.limits.context;
}

/* With just enough memory for the MTP layer, replies would end long before plain decode's. */
static void it_also_gives_way_to_the_context(void **state) {
    (void)state;
    size_t tight = bytes_for(DEFAULTS) + (size_t)SL_MIB / 4;
    for (int is_shared = 0; is_shared <= 1; is_shared++) {
        int plain = context_in(tight, OFF, is_shared);
        assert_true(2 * context_in(tight, MTP, is_shared) < plain);
        assert_true(2 * context_in(tight, DEFAULTS, is_shared) >= plain);
        assert_non_null(strstr(omission.message, "too little memory"));
        context_in((size_t)SL_GIB, DEFAULTS, is_shared);
        assert_true(engine->drafting.uses[SL_BY_MTP]);
    }
}

static void a_snapshot_counts_what_mtp_carries(void **state) {
    (void)state;
    assert_int_equal(plan(MTP), SLUICE_OK);
    const sl_weights *weights = &engine->checkpoint.weights;
    sl_limits limits = engine->plan.limits;
    limits.snapshots += 3;
    assert_int_equal(sl_plan_for(weights, &engine->target, limits).memory.state,
                     engine->plan.memory.state + 3 * sl_snapshot_bytes(&weights->shape));
}

static void save_without_a_tensor(const char *path, const char *name) {
    FILE *file = fopen(model, "rb");
    assert_non_null(file);
    sl_buffer bytes = {0};
    char block[4096];
    for (size_t size; (size = fread(block, 1, sizeof block, file));)
        sl_buffer_append(&bytes, block, size);
    assert_int_equal(fclose(file), 0);
    *locate(&bytes, name) = 'x';
    save(path, bytes);
}

static void a_damaged_mtp_layer_is_left_out_unless_it_was_named(void **state) {
    (void)state;
    save_without_a_tensor("damaged.gguf", "eh_proj");
    assert_drafts(plan_in((size_t)SL_GIB, "damaged.gguf", DEFAULTS),
                  "lookup, as many tokens as pay", SL_MAX_DRAFTS);
    assert_non_null(strstr(omission.message, "eh_proj"));
    assert_error(plan_in((size_t)SL_GIB, "damaged.gguf", MTP), &error, SLUICE_ERR_FORMAT,
                 "eh_proj");
}

static sluice_status load_all_but_mtp(sl_backend *backend, const sl_stack *stack,
                                      const sl_matrix **matrix, sluice_error *failure) {
    if (stack->fuses) return sl_fail(failure, SLUICE_ERR_UNSUPPORTED, "too wide");
    return sl_cpu_backend.load_matrix(backend, stack, matrix, failure);
}

/* The plan is logged after the device is chosen, and before anything is loaded on it. */
static void swap_the_device(void *user, const char *line) {
    static sl_backend_ops choosy;
    choosy = sl_cpu_backend;
    choosy.load_matrix = load_all_but_mtp;
    engine->target.ops = &choosy;
    note_omission(user, line);
}

static sluice_status load_on_choosy_device(sluice_options options) {
    options.log = swap_the_device;
    start(model, &options);
    return sl_engine_load(engine, &options, sl_usual_demand(), &error);
}

static void so_is_one_that_the_device_refuses(void **state) {
    (void)state;
    size_t without = bytes_for(LOOKUP);
    assert_drafts(load_on_choosy_device(DEFAULTS), "lookup, as many tokens as pay", SL_MAX_DRAFTS);
    assert_string_equal(omission.message, "not using the MTP layer: too wide");
    assert_int_equal(sl_plan_bytes(&engine->plan), without);
    assert_error(load_on_choosy_device(MTP), &error, SLUICE_ERR_UNSUPPORTED, "too wide");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_options_choose_the_drafters),
        cmocka_unit_test(options_that_cannot_be_met_are_refused),
        cmocka_unit_test(what_was_not_asked_for_gives_way_to_the_model),
        cmocka_unit_test(it_also_gives_way_to_the_context),
        cmocka_unit_test(a_snapshot_counts_what_mtp_carries),
        scratch_test(a_damaged_mtp_layer_is_left_out_unless_it_was_named),
        cmocka_unit_test(so_is_one_that_the_device_refuses),
    };
    if (!realpath("models/sluice-mini.gguf", model)) return EXIT_FAILURE;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    sluice_close(engine);
    return failed;
}
