/* Mixtures of experts, from each layout of each format to one description. */
#include "base/sizes.h"
#include "model/tiny.h"
#include "weights/damage.h"

enum { LAYERS = 2, HIDDEN = 32, EXPERTS = 3, USED = 2, WIDTH = 64, SHARED_WIDTH = 160 };
enum { MATRIX_BYTES = HIDDEN * WIDTH * 4, MUTATED_FILES = 1000 };

typedef enum { GGUF, FUSED_GGUF, FUSED_FOLDER, SINGLE_FOLDER, LAYOUTS } layout;

static const char *const routed[LAYOUTS] = {
    [GGUF] = "{'ffn_gate_inp.weight': ['F32', 7, 3, 32],"
             " 'ffn_gate_exps.weight': ['F32', 0, 3, 64, 32],"
             " 'ffn_up_exps.weight': ['F32', 0, 3, 64, 32],"
             " 'ffn_down_exps.weight': ['F32', 0, 3, 32, 64]}",
    [FUSED_GGUF] = "{'ffn_gate_inp.weight': ['F32', 7, 3, 32],"
                   " 'ffn_gate_up_exps.weight': ['F32', 0, 3, 128, 32],"
                   " 'ffn_down_exps.weight': ['F32', 0, 3, 32, 64]}",
    [FUSED_FOLDER] = "{'mlp.gate.weight': ['F32', 7, 3, 32],"
                     " 'mlp.experts.gate_up_proj': ['F32', 0, 3, 128, 32],"
                     " 'mlp.experts.down_proj': ['F32', 0, 3, 32, 64]}",
    [SINGLE_FOLDER] = "{'mlp.gate.weight': ['F32', 7, 3, 32]}",
};
static const char ONE_EXPERT[] = "{'gate_proj.weight': ['F32', 0, 64, 32],"
                                 " 'up_proj.weight': ['F32', 0, 64, 32],"
                                 " 'down_proj.weight': ['F32', 0, 32, 64]}";
static const char SHARED_IN_GGUF[] = "{'ffn_gate_inp_shexp.weight': ['F32', 8, 32],"
                                     " 'ffn_gate_shexp.weight': ['F32', 1, 160, 32],"
                                     " 'ffn_up_shexp.weight': ['F32', 2, 160, 32],"
                                     " 'ffn_down_shexp.weight': ['F32', 3, 32, 160]}";
static const char SHARED_IN_FOLDER[] =
    "{'mlp.shared_expert_gate.weight': ['F32', 8, 1, 32],"
    " 'mlp.shared_expert.gate_proj.weight': ['F32', 1, 160, 32],"
    " 'mlp.shared_expert.up_proj.weight': ['F32', 2, 160, 32],"
    " 'mlp.shared_expert.down_proj.weight': ['F32', 3, 32, 160]}";

typedef struct {
    char text[SL_MAX_TENSOR_NAME];
} name;

static bool is_folder(layout form) {
    return form >= FUSED_FOLDER;
}

static name in_layer(layout form, int layer, const char *rest) {
    name whole;
    (void)snprintf(whole.text, sizeof whole.text, "%s.%d.%s",
                   is_folder(form) ? "model.layers" : "blk", layer, rest);
    return whole;
}

static name in_expert(int layer, int expert, const char *rest) {
    name whole;
    (void)snprintf(whole.text, sizeof whole.text, "model.layers.%d.mlp.experts.%d.%s", layer,
                   expert, rest);
    return whole;
}

static void add_to_layer(json_t *all, layout form, int layer, const char *text) {
    json_t *added = draft(text), *tensor;
    const char *key;
    json_object_foreach(added, key, tensor) {
        json_object_set(all, in_layer(form, layer, key).text, tensor);
    }
    json_decref(added);
}

static void add_single_experts(json_t *all, int layer) {
    json_t *added = draft(ONE_EXPERT), *tensor;
    const char *key;
    json_object_foreach(added, key, tensor) {
        for (int expert = 0; expert < EXPERTS; expert++)
            json_object_set(all, in_expert(layer, expert, key).text, tensor);
    }
    json_decref(added);
}

static json_t *tensors_of(layout form, bool hybrid) {
    static const char *const dense[][3] = {
        {"ffn_gate.weight", "ffn_up.weight", "ffn_down.weight"},
        {"mlp.gate_proj.weight", "mlp.up_proj.weight", "mlp.down_proj.weight"}};
    bool folder = is_folder(form);
    json_t *all = folder ? tiny_folder_tensors(hybrid, "model.") : tiny_gguf_tensors(hybrid);
    for (int layer = 0; layer < LAYERS; layer++) {
        for (size_t i = 0; i < SL_COUNT(dense[folder]); i++)
            json_object_del(all, in_layer(form, layer, dense[folder][i]).text);
        add_to_layer(all, form, layer, routed[form]);
        if (form == SINGLE_FOLDER) add_single_experts(all, layer);
        if (hybrid) add_to_layer(all, form, layer, folder ? SHARED_IN_FOLDER : SHARED_IN_GGUF);
    }
    return all;
}

static json_t *settings_of(layout form, bool hybrid) {
    if (!is_folder(form)) return tiny_gguf_keys(hybrid ? "qwen35moe" : "qwen3moe");
    json_t *config = tiny_config("{'num_experts': 3, 'num_experts_per_tok': 2,"
                                 " 'moe_intermediate_size': 64, 'mlp_only_layers': []}");
    return revise(config, hybrid ? "{'model_type': 'qwen3_5_moe_text', 'intermediate_size': null,"
                                   " 'shared_expert_intermediate_size': 160}"
                                 : "{'model_type': 'qwen3_moe', 'layer_types': null,"
                                   " 'norm_topk_prob': true, 'decoder_sparse_step': 1}");
}

/* Returns the path. */
static const char *save_model(layout form, bool hybrid, const char *settings, const char *tensors) {
    json_t *keys = revise(settings_of(form, hybrid), settings);
    json_t *all = revise(tensors_of(form, hybrid), tensors);
    if (is_folder(form))
        save_folder(keys, all);
    else
        save("moe.gguf", gguf_bytes(keys, all));
    return is_folder(form) ? "." : "moe.gguf";
}

/* Where the file has an expert's gate (0), up (1) or down (2). */
static const char *stored_at(const sl_source *source, layout form, int layer, int expert,
                             int part) {
    static const char *const names[LAYOUTS][3] = {
        [GGUF] = {"ffn_gate_exps.weight", "ffn_up_exps.weight", "ffn_down_exps.weight"},
        [FUSED_GGUF] = {"ffn_gate_up_exps.weight", "ffn_gate_up_exps.weight",
                        "ffn_down_exps.weight"},
        [FUSED_FOLDER] = {"mlp.experts.gate_up_proj", "mlp.experts.gate_up_proj",
                          "mlp.experts.down_proj"},
        [SINGLE_FOLDER] = {"gate_proj.weight", "up_proj.weight", "down_proj.weight"},
    };
    if (form == SINGLE_FOLDER)
        return sl_source_tensor(source, in_expert(layer, expert, names[form][part]).text)->data;
    const char *all = sl_source_tensor(source, in_layer(form, layer, names[form][part]).text)->data;
    size_t matrix = (size_t)(form == GGUF || part == 2 ? expert : 2 * expert + part);
    return all + matrix * MATRIX_BYTES;
}

static void assert_routed(const described *model, layout form, int index) {
    const sl_layer_weights *layer = &model->weights.layers[index];
    assert_true(layer->expert_gate_up.gated && !layer->expert_down.gated);
    assert_true(layer->expert_gate_up.count == 2 && layer->expert_down.count == 1);
    assert_true(layer->expert_gate_up.experts == EXPERTS && layer->expert_down.experts == EXPERTS);
    for (int expert = 0; expert < EXPERTS; expert++) {
        sl_stack gate_up = sl_expert_of(&layer->expert_gate_up, expert);
        const sl_tensor parts[] = {gate_up.parts[0], gate_up.parts[1],
                                   sl_expert_of(&layer->expert_down, expert).parts[0]};
        for (int part = 0; part < 3; part++) {
            assert_ptr_equal(parts[part].data, stored_at(model->source, form, index, expert, part));
            assert_int_equal(parts[part].rows, part == 2 ? HIDDEN : WIDTH);
            assert_int_equal(parts[part].columns, part == 2 ? WIDTH : HIDDEN);
        }
    }
}

static void assert_router(const sl_stack *router, bool hybrid) {
    const sl_tensor *matrix = router->parts;
    assert_true(router->count == 1 && router->experts == 0 && matrix->type == SL_F32);
    assert_true(matrix->rows == EXPERTS + hybrid && matrix->columns == HIDDEN);
    for (int i = 0; i < matrix->rows * HIDDEN; i++)
        assert_true(((const float *)matrix->data)[i] == (i < EXPERTS * HIDDEN ? 7 : 8));
}

static void assert_shared(const sl_layer_weights *layer, bool hybrid) {
    assert_true(layer->gate_up.count == 2 * hybrid && layer->down.count == hybrid);
    if (!hybrid) return;
    assert_true(layer->gate_up.gated);
    assert_memory_equal(layer->gate_up.parts[0].data, &(float){1}, sizeof(float));
    assert_memory_equal(layer->gate_up.parts[1].data, &(float){2}, sizeof(float));
    assert_memory_equal(layer->down.parts[0].data, &(float){3}, sizeof(float));
}

static void assert_binds(layout form, bool hybrid, const char *settings) {
    described model = described_at(save_model(form, hybrid, settings, NULL));
    const sl_shape *shape = &model.weights.shape;
    assert_string_equal(model.weights.architecture, hybrid ? "qwen35moe" : "qwen3moe");
    assert_true(shape->experts.count == EXPERTS && shape->experts.used == USED);
    assert_true(shape->experts.width == WIDTH && shape->ffn == SHARED_WIDTH * hybrid);
    for (int layer = 0; layer < LAYERS; layer++) {
        assert_routed(&model, form, layer);
        assert_router(&model.weights.layers[layer].router, hybrid);
        assert_shared(&model.weights.layers[layer], hybrid);
    }
    release(&model);
}

static void binds_every_layout(void **state) {
    (void)state;
    for (layout form = 0; form < LAYOUTS; form++) {
        assert_binds(form, true, NULL);
        assert_binds(form, false, NULL);
    }
}

static void accepts_other_dialects(void **state) {
    (void)state;
    assert_binds(GGUF, true, "{'qwen35moe.expert_shared_feed_forward_length': 160}");
    assert_binds(GGUF, true,
                 "{'qwen35moe.feed_forward_length': 0, 'qwen35moe.norm_top_k_prob': true}");
    assert_binds(GGUF, false, "{'qwen3moe.expert_feed_forward_length': null}");
    assert_binds(GGUF, false,
                 "{'qwen3moe.expert_gating_func': 1, 'qwen3moe.expert_weights_scale': 1.0}");
    assert_binds(SINGLE_FOLDER, false, "{'num_experts': null, 'num_local_experts': 3}");
}

static void widens_a_router_of_any_type(void **state) {
    (void)state;
    static const char tensors[] = "{'blk.0.ffn_gate_inp.weight': ['BF16', 0, 3, 32],"
                                  " 'blk.1.ffn_gate_inp_shexp.weight': ['Q8_0', 0, 1, 32]}";
    described model = described_at(save_model(GGUF, true, NULL, tensors));
    const float *first = model.weights.layers[0].router.parts[0].data;
    const float *second = model.weights.layers[1].router.parts[0].data;
    for (int i = 0; i < (EXPERTS + 1) * HIDDEN; i++) {
        bool shared = i >= EXPERTS * HIDDEN;
        assert_true(first[i] == (shared ? 8 : 0) && second[i] == (shared ? 0 : 7));
    }
    release(&model);
}

static void assert_refused(layout form, bool hybrid, const variant *variants, size_t count) {
    for (const variant *each = variants; each < variants + count; each++)
        assert_describe_fails(save_model(form, hybrid, each->settings, each->tensors), each);
}

static void names_what_is_wrong_with_a_gguf_file(void **state) {
    (void)state;
    const sluice_status no = SLUICE_ERR_UNSUPPORTED, bad = SLUICE_ERR_FORMAT;
    const variant variants[] = {
        {"{'qwen35moe.expert_gating_func': 2}", NULL, no, "a router without softmax"},
        {"{'qwen35moe.expert_group_count': 3}", NULL, no, "routing by groups"},
        {"{'qwen35moe.expert_weights_scale': 2.5}", NULL, no, "expert_weights_scale asks for"},
        {"{'qwen35moe.expert_weights_norm': false}", NULL, no, "expert_weights_norm asks for"},
        {"{'qwen35moe.norm_top_k_prob': false}", NULL, no, "norm_top_k_prob asks for"},
        {"{'qwen35moe.expert_count': 1025}", NULL, no, "the supported range is 1 to 1024"},
        {"{'qwen35moe.expert_count': null}", NULL, bad, "expert_count is missing"},
        {"{'qwen35moe.expert_used_count': 16}", NULL, no, "the supported range is 1 to 15"},
        {"{'qwen35moe.expert_used_count': 0}", NULL, no, "expert_used_count is 0"},
        {"{'qwen35moe.expert_used_count': 4}", NULL, bad,
         "= 4 is more than qwen35moe.expert_count = 3"},
        {"{'qwen35moe.expert_count': 4}", NULL, bad,
         "ffn_gate_inp.weight is 3 x 32, but should be 4 x 32"},
        {"{'qwen35moe.expert_feed_forward_length': 48}",
         "{'blk.0.ffn_gate_exps.weight': ['F32', 0, 3, 48, 32],"
         " 'blk.0.ffn_up_exps.weight': ['F32', 0, 3, 48, 32],"
         " 'blk.0.ffn_down_exps.weight': ['F32', 0, 3, 32, 48]}",
         no, "has 48 columns (qwen35moe.expert_feed_forward_length = 48)"},
        {NULL, "{'blk.1.ffn_up_exps.weight': ['F32', 0, 2, 64, 32]}", bad,
         "is 2 x 64 x 32, but should be 3 x 64 x 32"},
        {NULL, "{'blk.1.ffn_up_exps.weight': [18, 0, 3, 64, 32]}", no,
         "blk.1.ffn_up_exps.weight has type IQ3_XXS"},
        {NULL, "{'blk.1.ffn_up_exps.scale': ['F32', 1, 3]}", no, "ffn_up_exps.scale has no place"},
        {NULL, "{'blk.1.exp_probs_b.bias': ['F32', 1, 3]}", no, "exp_probs_b.bias has no place"},
        {NULL, "{'blk.1.ffn_gate_up_exps.weight': ['F32', 0, 3, 128, 32]}", no,
         "ffn_gate_exps.weight has no place"},
        {NULL, "{'blk.1.ffn_gate_inp_shexp.weight': null}", bad,
         "ffn_gate_inp_shexp.weight is missing"},
        {NULL, "{'blk.0.ffn_down_shexp.weight': null}", bad, "ffn_down_shexp.weight is missing"},
        {NULL, "{'blk.1.ffn_gate_inp.weight': ['F32', 1e39, 3, 32]}", bad, "not finite"},
    };
    assert_refused(GGUF, true, variants, SL_COUNT(variants));
}

static void names_what_is_wrong_with_a_folder(void **state) {
    (void)state;
    const sluice_status no = SLUICE_ERR_UNSUPPORTED, bad = SLUICE_ERR_FORMAT;
    const variant single[] = {
        {"{'norm_topk_prob': false}", NULL, no, "norm_topk_prob is not true"},
        {"{'norm_topk_prob': null}", NULL, no, "norm_topk_prob is not true"},
        {"{'mlp_only_layers': [0]}", NULL, no, "mlp_only_layers asks for a mix"},
        {"{'decoder_sparse_step': 2}", NULL, no, "decoder_sparse_step asks for a mix"},
        {"{'num_experts': 0}", NULL, no, "num_experts is 0"},
        {NULL, "{'model.layers.1.mlp.experts.2.up_proj.weight': null}", bad,
         "experts.2.up_proj.weight is missing"},
        {NULL, "{'model.layers.1.mlp.experts.3.up_proj.weight': ['F32', 0, 64, 32]}", no,
         "experts.3.up_proj.weight has no place"},
        {NULL, "{'model.layers.1.mlp.experts.2.up_proj.weight': ['F32', 0, 32, 32]}", bad,
         "is 32 x 32, but should be 64 x 32"},
        {NULL, "{'model.layers.1.mlp.experts.2.up_proj.weight': ['F16', 0, 64, 32]}", no,
         "has type F16, but the first expert's has F32"},
    };
    assert_refused(SINGLE_FOLDER, false, single, SL_COUNT(single));
    const variant fused[] = {
        {"{'norm_topk_prob': false}", NULL, no, "norm_topk_prob is not true"},
        {NULL, "{'model.layers.0.mlp.experts.gate_up_proj': ['F32', 0, 3, 32, 128]}", bad,
         "is 3 x 32 x 128, but should be 3 x 128 x 32"},
    };
    assert_refused(FUSED_FOLDER, true, fused, SL_COUNT(fused));
}

static void accepts_only_consistent_mutations(void **state) {
    (void)state;
    for (layout form = GGUF; form <= FUSED_GGUF; form++) {
        sl_buffer bytes = gguf_bytes(settings_of(form, true), tensors_of(form, true));
        size_t span = (size_t)(locate(&bytes, "blk.1.ffn_down_shexp") - bytes.data);
        assert_survives_mutation(bytes, span, MUTATED_FILES, save_and_describe);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(binds_every_layout),
        scratch_test(accepts_other_dialects),
        scratch_test(widens_a_router_of_any_type),
        scratch_test(names_what_is_wrong_with_a_gguf_file),
        scratch_test(names_what_is_wrong_with_a_folder),
        scratch_test(accepts_only_consistent_mutations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
