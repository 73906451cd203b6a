/* sluice inspect: what a model is and how it would run, without loading its weights. */
#include "cli/census.h"
#include "cli/load.h"
#include "cli/output.h"
#include "cli/setup.h"

static struct {
    size_t card_bytes;
    bool json;
} settings;

static const sl_option OPTIONS[] = {
    {0, "gpu-memory", "SIZE", "plan for a GPU of this size, such as 24G, and not for this machine",
     SL_OPT_SIZE, 1, &settings.card_bytes},
    {0, "json", NULL, "print one JSON object", SL_OPT_FLAG, 0, &settings.json},
    {0}};

static void print_widths(const sl_shape *shape) {
    printf("widths     hidden %d", shape->hidden);
    if (shape->experts.count)
        printf("\nexperts    %d of width %d, %d used for a token", shape->experts.count,
               shape->experts.width, shape->experts.used);
    if (shape->ffn)
        printf("%s %d", shape->experts.count ? "; and a shared one of width" : ", feed-forward",
               shape->ffn);
    putchar('\n');
}

static void print_shape(const sl_weights *weights) {
    const sl_shape *shape = &weights->shape;
    printf("layers     %d: %d GDN, %d attention", weights->layer_count, shape->gdn_layers,
           shape->attention_layers);
    if (weights->mtp_layers) printf("; and %d MTP", weights->mtp_layers);
    putchar('\n');
    print_widths(shape);
    if (shape->gdn_layers)
        printf("GDN        %d key heads of %d, %d value heads of %d\n", shape->gdn.key_heads,
               shape->gdn.key_width, shape->gdn.value_heads, shape->gdn.value_width);
    if (shape->attention_layers)
        printf("attention  %d heads of %d, %d KV heads, %d rotary dimensions\n",
               shape->attention.heads, shape->attention.width, shape->attention.kv_heads,
               shape->attention.rotary_width);
    printf("tokens     %d in %d rows%s\n", shape->tokens, shape->vocabulary,
           weights->head.count ? "" : ", tied to the head");
    printf("context    up to %d\n", weights->trained_context);
}

static const char *drafter_name(const sl_shape *shape) {
    return sl_draft_source_name(shape->drafter.kind == SL_MTP ? SL_BY_MTP : SL_BY_DFLASH);
}

static void print_drafting(const sluice_engine *engine) {
    const sl_weights *weights = &engine->checkpoint.weights;
    int layers = weights->shape.drafter.layers;
    printf("drafting   %s\n", sl_drafting_phrase(&engine->drafting).text);
    if (layers)
        printf(
            "drafter    %s, %.1f M parameters in %d layer%s, up to %d drafts; part of the plan\n",
            drafter_name(&weights->shape),
            (double)sl_take_drafter_census(weights).parameters * 1e-6, layers,
            layers == 1 ? "" : "s", weights->drafter.most_drafts);
}

static int longest_context(const sluice_engine *engine, sl_kv_type kv) {
    return sl_longest_context(&engine->checkpoint.weights, &engine->target,
                              engine->plan.limits.slots, kv);
}

/* The smallest card on which the plan would be accepted. */
static size_t card_needed(const sl_plan *plan) {
    return sl_plan_bytes(plan) + SL_CUDA_RUNTIME_BYTES + SL_PLAN_HEADROOM;
}

static void print_fit(const sluice_engine *engine, const char *misfit) {
    if (engine->target.device.imagined)
        printf(
            "needs      a card of %s: the plan, %s for CUDA and its libraries, and %s to spare\n",
            sl_bytes_phrase(card_needed(&engine->plan)).text,
            sl_bytes_phrase(SL_CUDA_RUNTIME_BYTES).text, sl_bytes_phrase(SL_PLAN_HEADROOM).text);
    printf("fits       %s%s\n", misfit ? "no; " : "yes", misfit ? misfit : "");
    printf("room for   a context of %d with --kv-bits 16, or %d with --kv-bits 8\n",
           longest_context(engine, SL_KV_16), longest_context(engine, SL_KV_8));
}

static void print_report(const sluice_engine *engine, const char *misfit) {
    const sl_checkpoint *checkpoint = &engine->checkpoint;
    sl_census total = sl_take_census(&checkpoint->weights);
    printf("model      %s, %.1f M parameters in matrices", checkpoint->weights.architecture,
           (double)total.parameters * 1e-6);
    if (checkpoint->weights.shape.experts.count)
        printf(", %.1f M of them used for a token", (double)total.active_parameters * 1e-6);
    putchar('\n');
    print_shape(&checkpoint->weights);
    printf("thinking   %s by default\n", checkpoint->chat.thinks_by_default ? "on" : "off");
    for (int type = 0; type < SL_TYPE_COUNT; type++)
        if (total.matrices[type])
            printf("%-10s %d matrices, %s\n", sl_types[type].name, total.matrices[type],
                   sl_bytes_phrase(total.bytes[type]).text);
    print_drafting(engine);
    putchar('\n');
    sl_print_setup(engine);
    print_fit(engine, misfit);
}

static json_t *shape_json(const sl_weights *weights) {
    const sl_shape *shape = &weights->shape;
    json_t *gdn =
        json_pack("{s:i, s:i, s:i, s:i, s:i}", "layers", shape->gdn_layers, "key_heads",
                  shape->gdn.key_heads, "value_heads", shape->gdn.value_heads, "key_width",
                  shape->gdn.key_width, "value_width", shape->gdn.value_width);
    json_t *attention =
        json_pack("{s:i, s:i, s:i, s:i, s:i}", "layers", shape->attention_layers, "heads",
                  shape->attention.heads, "kv_heads", shape->attention.kv_heads, "width",
                  shape->attention.width, "rotary_width", shape->attention.rotary_width);
    json_t *experts = json_pack("{s:i, s:i, s:i}", "count", shape->experts.count, "used",
                                shape->experts.used, "width", shape->experts.width);
    return json_pack(
        "{s:i, s:i, s:i, s:i, s:i, s:i, s:b, s:i, s:o, s:o, s:o}", "layers", weights->layer_count,
        "mtp_layers", weights->mtp_layers, "hidden", shape->hidden, "ffn", shape->ffn, "vocabulary",
        shape->vocabulary, "tokens", shape->tokens, "tied", !weights->head.count, "trained_context",
        weights->trained_context, "gdn", gdn, "attention", attention, "experts", experts);
}

static json_t *drafting_json(const sluice_engine *engine) {
    const sl_weights *weights = &engine->checkpoint.weights;
    json_t *drafters = json_array();
    for (sl_draft_source source = 0; source < SL_DRAFT_SOURCES; source++)
        if (engine->drafting.uses[source])
            json_array_append_new(drafters, json_string(sl_draft_source_name(source)));
    return json_pack("{s:o, s:i, s:I}", "drafters", drafters, "layers",
                     weights->shape.drafter.layers, "parameters",
                     (json_int_t)sl_take_drafter_census(weights).parameters);
}

static json_t *fit_json(const sluice_engine *engine, bool fits) {
    json_t *json =
        json_pack("{s:b, s:{s:i, s:i}}", "fits", fits, "longest_context", "kv_16",
                  longest_context(engine, SL_KV_16), "kv_8", longest_context(engine, SL_KV_8));
    if (engine->target.device.imagined)
        json_object_set_new(json, "gpu_memory",
                            json_pack("{s:I, s:I}", "given_bytes", (json_int_t)settings.card_bytes,
                                      "needed_bytes", (json_int_t)card_needed(&engine->plan)));
    return json;
}

static json_t *report_json(const sluice_engine *engine, bool fits) {
    const sl_checkpoint *checkpoint = &engine->checkpoint;
    sl_census total = sl_take_census(&checkpoint->weights);
    json_t *types = json_object();
    for (int type = 0; type < SL_TYPE_COUNT; type++)
        if (total.matrices[type])
            json_object_set_new(types, sl_types[type].name,
                                json_pack("{s:i, s:I}", "matrices", total.matrices[type], "bytes",
                                          (json_int_t)total.bytes[type]));
    json_t *json = json_pack(
        "{s:s, s:I, s:I, s:o, s:b, s:o}", "architecture", checkpoint->weights.architecture,
        "parameters", (json_int_t)total.parameters, "active_parameters",
        (json_int_t)total.active_parameters, "shape", shape_json(&checkpoint->weights),
        "thinks_by_default", checkpoint->chat.thinks_by_default, "types", types);
    json_object_set_new(json, "drafting", drafting_json(engine));
    json_object_update_new(json, fit_json(engine, fits));
    json_object_update_new(json, sl_setup_json(engine));
    return json;
}

static sluice_status choose_target(sluice_engine *engine, const sluice_options *options,
                                   sluice_error *error) {
    const sl_shape *shape = &engine->checkpoint.weights.shape;
    return settings.card_bytes
               ? sl_target_imagine(options, shape, settings.card_bytes, &engine->target, error)
               : sl_target_choose(options, shape, &engine->target, error);
}

static sluice_status inspect_with(sluice_engine *engine, const sl_common *common,
                                  sluice_error *error) {
    sluice_options options = sl_with_notices(&common->engine);
    SL_TRY(choose_target(engine, &options, error));
    sluice_status status = sl_engine_plan(engine, &options, sl_usual_demand(), error);
    if (status != SLUICE_OK && !(status == SLUICE_ERR_MEMORY && engine->plan.limits.context))
        return status;
    bool fits = status == SLUICE_OK;
    if (settings.json) return sl_print_result(report_json(engine, fits), error);
    print_report(engine, fits ? NULL : error->message);
    return SLUICE_OK;
}

static sluice_status run(const sl_common *common, sluice_error *error) {
    return sl_with_engine(common, inspect_with, error);
}

const sl_command sl_inspect_command = {
    .name = "inspect",
    .summary = "show a model's shape, types, memory plan and kernels",
    .usage = "MODEL [--gpu-memory 24G] [-c N] [OPTIONS]",
    .details =
        "Shows what the model is, and how it would run here or on a GPU of a given size. Loads\n"
        "no weights.\n",
    .options = OPTIONS,
    .speculates = true,
    .run = run,
};
