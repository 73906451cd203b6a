/* From a Hugging Face folder to a description of the model. */
#include "base/sizes.h"
#include "model/tiny.h"

static const char PATH[] = ".";

static void save_hybrid(const char *settings, const char *tensors) {
    save_folder(tiny_config(settings), revise(tiny_folder_tensors(true, "model."), tensors));
}

static described saved_hybrid(void) {
    described model = described_at(PATH);
    assert_tiny(&model.weights, true, 1);
    assert_int_equal(model.weights.shape.gdn.pairing, GDN_PAIRING_GROUPED);
    return model;
}

static void binds_a_text_model_in_each_spelling(void **state) {
    (void)state;
    static const char *const spellings[] = {
        NULL,
        "{'layer_types': null, 'full_attention_interval': 2}",
        "{'rope_parameters': null, 'rope_theta': 1e7}",
        "{'rope_theta': 5, 'partial_rotary_factor': 1}",
    };
    for (size_t i = 0; i < SL_COUNT(spellings); i++) {
        save_hybrid(spellings[i], NULL);
        described model = saved_hybrid();
        release(&model);
    }
}

static void skips_the_vision_tower_and_mtp(void **state) {
    (void)state;
    json_t *config = json_pack("{s:s, s:b, s:o}", "model_type", "qwen3_5", "tie_word_embeddings",
                               true, "text_config", tiny_config("{'tie_word_embeddings': null}"));
    save_folder(config,
                revise(tiny_folder_tensors(true, "model.language_model."),
                       "{'model.visual.patch_embed.proj.weight': ['F8_E4M3', 0, 2, 3, 2, 4, 4],"
                       " 'mtp.layers.0.input_layernorm.weight': ['BF16', 0, 32]}"));
    described model = saved_hybrid();
    assert_int_equal(model.weights.mtp_layers, 1);
    release(&model);
}

static void leaves_the_norms_of_qwen3_alone(void **state) {
    (void)state;
    save_folder(tiny_config("{'model_type': 'qwen3', 'layer_types': null}"),
                tiny_folder_tensors(false, "model."));
    described model = described_at(PATH);
    assert_tiny(&model.weights, false, 0);
    release(&model);
}

static int head_parts(const char *settings, const char *tensors) {
    save_hybrid(settings, tensors);
    described model = saved_hybrid();
    int parts = model.weights.head.count;
    release(&model);
    return parts;
}

static void ties_the_head_as_transformers_does(void **state) {
    (void)state;
    static const char same[] = "{'lm_head.weight': ['F32', 0, 11, 32]}";
    assert_int_equal(head_parts(NULL, NULL), 0);
    assert_int_equal(head_parts(NULL, same), 0);
    assert_int_equal(head_parts(NULL, "{'lm_head.weight': ['F32', 9, 11, 32]}"), 1);
    assert_int_equal(head_parts("{'tie_word_embeddings': false}", same), 1);
}

static void names_what_is_wrong(void **state) {
    (void)state;
    const sluice_status no = SLUICE_ERR_UNSUPPORTED, bad = SLUICE_ERR_FORMAT;
    const variant variants[] = {
        {"{'model_type': 'qwen3_next'}", NULL, no, "./config.json: model_type \"qwen3_next\""},
        {"{'quantization_config': {'quant_method': 'fp8'}}", NULL, no, "a quantized checkpoint"},
        {"{'attention_bias': true}", NULL, no, "attention_bias"},
        {"{'use_sliding_window': true}", NULL, no, "a sliding window"},
        {"{'layer_types': ['linear_attention', 'sliding_attention']}", NULL, no,
         "sliding_attention"},
        {"{'hidden_act': 'gelu'}", NULL, no, "hidden_act asks for gelu"},
        {"{'rope_parameters': {'rope_type': 'yarn'}}", NULL, no, "rope_parameters asks for yarn"},
        {"{'rope_scaling': {'type': 'linear'}}", NULL, no, "rope_scaling asks for linear"},
        {"{'hidden_size': 1e300}", NULL, no, "hidden_size is 1e+300"},
        {"{'rms_norm_eps': 0}", NULL, no, "rms_norm_eps is 0"},
        {"{'head_dim': null}", NULL, bad, "head_dim is missing"},
        {"{'rope_parameters': {}}", NULL, bad, "rope_theta is missing"},
        {"{'layer_types': 'full_attention'}", NULL, bad, "an entry for each of the 2 layers"},
        {"{'tie_word_embeddings': false}", NULL, bad, "tensor lm_head.weight is missing"},
        {"{'vocab_size': 12}", NULL, bad,
         "model.embed_tokens.weight is 11 x 32, but should be 12 x 32"},
        {"{'linear_key_head_dim': 6}", NULL, bad, "linear_key_head_dim = 6"},
        {"{'num_hidden_layers': 1}", NULL, no, "whose num_hidden_layers gives 1 layers"},
        {NULL, "{'model.norm.weight': ['F8_E4M3', 0, 32]}", no,
         "model.norm.weight has type F8_E4M3, which is not supported; use a model in F32, F16 or "
         "BF16"},
        {NULL, "{'model.layers.0.linear_attn.A_log': ['F32', 100, 12]}", bad,
         "A_log gives a value that is not finite"},
    };
    for (size_t i = 0; i < SL_COUNT(variants); i++) {
        save_hybrid(variants[i].settings, variants[i].tensors);
        assert_describe_fails(PATH, &variants[i]);
    }
}

static void names_the_file_that_a_folder_lacks(void **state) {
    (void)state;
    assert_describe_fails(PATH, &(variant){.status = SLUICE_ERR_IO, .words = "has no config.json"});
    save("config.json", json_bytes(tiny_config(NULL)));
    assert_describe_fails(
        PATH, &(variant){.status = SLUICE_ERR_IO, .words = "has neither model.safetensors"});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(binds_a_text_model_in_each_spelling),
        scratch_test(skips_the_vision_tower_and_mtp),
        scratch_test(leaves_the_norms_of_qwen3_alone),
        scratch_test(ties_the_head_as_transformers_does),
        scratch_test(names_what_is_wrong),
        scratch_test(names_the_file_that_a_folder_lacks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
