#include "cli/setup.h"

#include <stdio.h>

static sl_kernel_choice kernels_of(const sluice_engine *engine) {
    sl_kernel_choice choice;
    engine->target.ops->describe(&engine->target.device, &engine->checkpoint.weights.shape,
                                 &choice);
    return choice;
}

static size_t bytes_on_disk(const sl_checkpoint *checkpoint) {
    return sl_source_bytes(checkpoint->source) +
           (checkpoint->draft_source ? sl_source_bytes(checkpoint->draft_source) : 0);
}

void sl_print_setup(const sluice_engine *engine) {
    const sl_target *target = &engine->target;
    size_t file_bytes = bytes_on_disk(&engine->checkpoint);
    printf("device     %s: %s, %s free of %s\n", target->ops->name, target->info.name,
           sl_bytes_phrase(target->info.free_bytes).text,
           sl_bytes_phrase(target->info.total_bytes).text);
    printf("plan       %s\n", sl_plan_phrase(&engine->plan).text);
    printf("weights    %.3f times the %s on disk\n",
           (double)engine->plan.memory.weights / (double)file_bytes,
           sl_bytes_phrase(file_bytes).text);
    if (target->device.imagined) return;
    sl_kernel_choice kernels = kernels_of(engine);
    printf("prefill    %s\ndecode     %s\n", kernels.prefill, kernels.decode);
}

static json_t *memory_json(const sluice_engine *engine) {
    const sl_memory *memory = &engine->plan.memory;
    return json_pack("{s:I, s:I, s:I, s:I, s:I, s:I, s:I}", "file_bytes",
                     (json_int_t)bytes_on_disk(&engine->checkpoint), "weight_bytes",
                     (json_int_t)memory->weights, "state_bytes", (json_int_t)memory->state,
                     "kv_bytes", (json_int_t)memory->kv, "scratch_bytes",
                     (json_int_t)memory->scratch, "planned_bytes",
                     (json_int_t)sl_plan_bytes(&engine->plan), "free_bytes",
                     (json_int_t)engine->target.info.free_bytes);
}

json_t *sl_setup_json(const sluice_engine *engine) {
    const sl_limits *limits = &engine->plan.limits;
    json_t *json = json_pack("{s:s, s:s, s:i, s:i, s:o}", "backend", engine->target.ops->name,
                             "device", engine->target.info.name, "context", limits->context,
                             "kv_bits", sl_kv_bits(limits->kv), "memory", memory_json(engine));
    if (engine->target.device.imagined) return json;
    sl_kernel_choice kernels = kernels_of(engine);
    json_object_set_new(
        json, "kernels",
        json_pack("{s:s, s:s}", "prefill", kernels.prefill, "decode", kernels.decode));
    return json;
}
