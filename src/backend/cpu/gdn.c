/* The GDN stage, and the settling of the drafts that it has verified. */
#include "backend/cpu/state.h"

/* All but what belongs to one layer. */
static sl_mixer_call call_of(const sl_cpu *cpu) {
    return (sl_mixer_call){.shape = &cpu->shape,
                           .limits = &cpu->limits,
                           .options = cpu->gdn,
                           .context = {.device = GDN_DEVICE_CPU, .threads = cpu->team.threads},
                           .states = cpu->gdn_state,
                           .histories = cpu->gdn_history,
                           .log = cpu->gdn_log,
                           .pass = cpu->pass,
                           .starts = cpu->starts,
                           .slots = cpu->slots,
                           .positions = cpu->positions,
                           .save_rows = cpu->save_rows,
                           .save_slots = cpu->save_slots,
                           .projected = cpu->projected,
                           .projected_stride = sl_gdn_projected(&cpu->shape),
                           .convolved = cpu->convolved,
                           .mixed = cpu->input.values};
}

void sl_cpu_gdn_mix(sl_backend *backend, const sl_gdn_layer *layer) {
    sl_cpu *cpu = sl_cpu_of(backend);
    sl_mixer_call call = call_of(cpu);
    call.layer = layer->index;
    call.conv = sl_values_of(layer->conv);
    call.decay_rate = sl_values_of(layer->decay_rate);
    call.dt_bias = sl_values_of(layer->dt_bias);
    call.norm = sl_values_of(layer->norm);
    sl_mix(&call, &cpu->failure);
}

sluice_status sl_cpu_settle(sl_backend *backend, int most, sluice_error *error) {
    const sl_cpu *cpu = sl_cpu_of(backend);
    sl_verdict verdict = {.runs = cpu->pass->run_count,
                          .rows = cpu->pass->rows,
                          .starts = cpu->starts,
                          .slots = cpu->slots,
                          .positions = cpu->positions,
                          .tokens = cpu->pass->tokens,
                          .drawn = cpu->sampled,
                          .most = most,
                          .layers = cpu->shape.gdn_layers,
                          .pool_slots = sl_pool_slots(&cpu->limits),
                          .kept = cpu->kept,
                          .real_tokens = cpu->shape.tokens,
                          .seen = cpu->seen};
    for (int run = 0; run < verdict.runs; run++) {
        int kept = sl_rows_to_keep(&verdict, run);
        sl_count_draws(&verdict, run, kept);
        for (int layer = 0; layer < verdict.layers; layer++)
            sl_list_kept(&verdict, run, layer, kept);
    }
    sl_mixer_call call = call_of(cpu);
    return sl_keep(&call, &cpu->kept, error);
}
