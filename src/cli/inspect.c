/* sluice inspect: what a model is and how it would run, without loading its weights. */
#include "cli/load.h"
#include "cli/output.h"
#include "cli/setup.h"

static struct { bool json; } settings;

static const sl_option OPTIONS[] = {
    {0, "json", NULL, "print one JSON object", SL_OPT_FLAG, 0, &settings.json}, {0}};

/* The matrices that the model uses, by type. */
typedef struct {
    int matrices[SL_TYPE_COUNT];
    size_t bytes[SL_TYPE_COUNT];
    size_t parameters;
} census;

static void count_stack(census *total, const sl_stack *stack) {
    for (const sl_tensor *tensor = stack->parts; tensor < stack->parts + stack->count; tensor++) {
        total->matrices[tensor->type]++;
        total->bytes[tensor->type] += sl_tensor_bytes(tensor);
        total->parameters += (size_t)tensor->rows * (size_t)tensor->columns;
    }
}

static census take_census(const sl_weights *weights) {
    census total = {0};
    count_stack(&total, &weights->embedding);
    count_stack(&total, &weights->head);
    for (int i = 0; i < weights->layer_count; i++) {
        const sl_layer_weights *layer = &weights->layers[i];
        count_stack(&total, &layer->input);
        count_stack(&total, &layer->output);
        count_stack(&total, &layer->gate_up);
        count_stack(&total, &layer->down);
    }
    return total;
}

static void print_shape(const sl_weights *weights) {
    const sl_shape *shape = &weights->shape;
    printf("layers     %d: %d GDN, %d attention", weights->layer_count, shape->gdn_layers,
           shape->attention_layers);
    if (weights->mtp_layers) printf("; and %d MTP, not used", weights->mtp_layers);
    printf("\nwidths     hidden %d, feed-forward %d\n", shape->hidden, shape->ffn);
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

static void print_report(const sluice_engine *engine, const char *misfit) {
    const sl_checkpoint *checkpoint = &engine->checkpoint;
    census total = take_census(&checkpoint->weights);
    printf("model      %s, %.1f M parameters in matrices\n", checkpoint->weights.architecture,
           (double)total.parameters * 1e-6);
    print_shape(&checkpoint->weights);
    printf("thinking   %s by default\n", checkpoint->chat.thinks_by_default ? "on" : "off");
    for (int type = 0; type < SL_TYPE_COUNT; type++)
        if (total.matrices[type])
            printf("%-10s %d matrices, %s\n", sl_types[type].name, total.matrices[type],
                   sl_bytes_phrase(total.bytes[type]).text);
    putchar('\n');
    sl_print_setup(engine);
    printf("fits       %s%s\n", misfit ? "no; " : "yes", misfit ? misfit : "");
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
    return json_pack("{s:i, s:i, s:i, s:i, s:i, s:i, s:b, s:i, s:o, s:o}", "layers",
                     weights->layer_count, "mtp_layers", weights->mtp_layers, "hidden",
                     shape->hidden, "ffn", shape->ffn, "vocabulary", shape->vocabulary, "tokens",
                     shape->tokens, "tied", !weights->head.count, "trained_context",
                     weights->trained_context, "gdn", gdn, "attention", attention);
}

static json_t *report_json(const sluice_engine *engine, bool fits) {
    const sl_checkpoint *checkpoint = &engine->checkpoint;
    census total = take_census(&checkpoint->weights);
    json_t *types = json_object();
    for (int type = 0; type < SL_TYPE_COUNT; type++)
        if (total.matrices[type])
            json_object_set_new(types, sl_types[type].name,
                                json_pack("{s:i, s:I}", "matrices", total.matrices[type], "bytes",
                                          (json_int_t)total.bytes[type]));
    json_t *json = json_pack(
        "{s:s, s:I, s:o, s:b, s:o, s:b}", "architecture", checkpoint->weights.architecture,
        "parameters", (json_int_t)total.parameters, "shape", shape_json(&checkpoint->weights),
        "thinks_by_default", checkpoint->chat.thinks_by_default, "types", types, "fits", fits);
    json_object_update_new(json, sl_setup_json(engine));
    return json;
}

static sluice_status inspect_with(sluice_engine *engine, const sl_common *common,
                                  sluice_error *error) {
    sluice_options options = sl_with_notices(&common->engine);
    sluice_status status = sl_engine_plan(engine, &options, sl_usual_demand(), error);
    if (status != SLUICE_OK && !(status == SLUICE_ERR_MEMORY && engine->plan.limits.context))
        return status;
    bool fits = status == SLUICE_OK;
    if (settings.json) return sl_print_json(report_json(engine, fits), error);
    print_report(engine, fits ? NULL : error->message);
    return SLUICE_OK;
}

static sluice_status run(const sl_common *common, sluice_error *error) {
    return sl_with_engine(common, inspect_with, error);
}

const sl_command sl_inspect_command = {
    .name = "inspect",
    .summary = "show a model's shape, types, memory plan and kernels",
    .usage = "MODEL [OPTIONS]",
    .details = "Shows what the model is, and how it would run here. Loads no weights.\n",
    .options = OPTIONS,
    .run = run,
};
