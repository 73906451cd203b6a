/* From a DFlash drafter's files to its place in the description of a model. */
#include "base/sizes.h"
#include "model/tiny.h"
#include "weights/damage.h"

enum { MUTATED_FILES = 1000 };

static const char MODEL[] = "model.gguf", GGUF[] = "tiny.gguf", FOLDER[] = ".";

static json_t *with_layers(const char *others, bool folder) {
    json_t *tensors = draft(others);
    tiny_add_attention(tensors, folder ? "layers.0." : "blk.0.", false, folder);
    tiny_add_attention(tensors, folder ? "layers.1." : "blk.1.", false, folder);
    return tensors;
}

static sl_buffer llama_bytes(const char *settings, const char *tensors) {
    json_t *keys = revise(
        tiny_gguf_keys("dflash"),
        "{'dflash.block_size': 8, 'dflash.target_layers': [2, 2, 1],"
        " 'dflash.attention.sliding_window': 24,"
        " 'dflash.attention.sliding_window_pattern': [true, false],"
        " 'tokenizer.ggml.mask_token_id': 10,"
        " 'tokenizer.ggml.tokens': ['a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'i', 'j', 'k']}");
    json_t *all =
        with_layers("{'fc.weight': ['F32', 50, 32, 96], 'output_norm.weight': ['F32', 52, 32],"
                    " 'enc.output_norm.weight': ['F32', 51, 32]}",
                    false);
    return gguf_bytes(revise(keys, settings), revise(all, tensors));
}

static const char *llama_file(const char *settings, const char *tensors) {
    save(GGUF, llama_bytes(settings, tensors));
    return GGUF;
}

static const char *lucebox_file(void) {
    json_t *keys = tiny_gguf_keys("qwen35-dflash-draft");
    add_prefixed(
        keys, "qwen35-dflash-draft.",
        draft("{'dflash.block_size': 8, 'dflash.target_layer_ids': [1, 1, 0], 'vocab_size': 11,"
              " 'dflash.mask_token_id': 10, 'attention.sliding_window': 24,"
              " 'attention.sliding_window_pattern': [true, false]}"));
    save(GGUF, gguf_bytes(keys, with_layers("{'dflash.fc.weight': ['F32', 50, 32, 96],"
                                            " 'dflash.hidden_norm.weight': ['F32', 51, 32],"
                                            " 'output_norm.weight': ['F32', 52, 32]}",
                                            false)));
    return GGUF;
}

static const char *folder_under(const char *root, const char *settings, const char *tensors) {
    json_t *config = tiny_config(
        "{'model_type': 'qwen3', 'block_size': 8, 'use_sliding_window': true, 'sliding_window': 24,"
        " 'layer_types': ['sliding_attention', 'full_attention'],"
        " 'dflash_config': {'mask_token_id': 10, 'target_layer_ids': [1, 1, 0]}}");
    json_t *own = with_layers("{'fc.weight': ['F32', 50, 32, 96], 'norm.weight': ['F32', 52, 32],"
                              " 'hidden_norm.weight': ['F32', 51, 32]}",
                              true);
    json_t *all = json_object();
    add_prefixed(all, root, revise(own, tensors));
    save_folder(revise(config, settings), all);
    return FOLDER;
}

static const char *folder(const char *settings, const char *tensors) {
    return folder_under("", settings, tensors);
}

typedef struct {
    described model;
    sl_source *drafter;
    sluice_status status;
    sluice_error error;
} pair;

static pair paired_with(const char *path) {
    save(MODEL, gguf_bytes(tiny_gguf_keys("qwen35"), tiny_gguf_tensors(true)));
    pair both = {described_at(MODEL), opened(path), SLUICE_OK, {0}};
    both.status = sl_describe_dflash(both.drafter, &both.model.weights, &both.error);
    assert_tiny(&both.model.weights, true, 0);
    return both;
}

static pair accepted(const char *path) {
    pair both = paired_with(path);
    if (both.status != SLUICE_OK) fail_msg("%s", both.error.message);
    return both;
}

static void release_pair(pair *both) {
    release(&both->model);
    sl_source_close(both->drafter);
}

static void assert_dflash(const char *path) {
    pair both = accepted(path);
    const sl_drafter_weights *dflash = &both.model.weights.drafter;
    const sl_shape shape = sl_drafter_shape(&both.model.weights.shape);
    assert_true(shape.drafter.kind == SL_DFLASH && shape.attention_layers == 2);
    assert_true(!shape.attention.gated && shape.attention.rotary_width == shape.attention.width);
    assert_int_equal(shape.drafter.features, 3);
    assert_memory_equal(dflash->taps, ((int[]){2, 2, 1}), 3 * sizeof(int));
    assert_true(dflash->mask_token == 10 && dflash->most_drafts == 7);
    assert_true(dflash->layers[0].window == 24 && dflash->layers[1].window == 0);
    assert_filled(&dflash->fuse, 50, 32, 96);
    assert_true(dflash->context_norm[0] == 51 && dflash->final_norm[0] == 52);
    assert_true(dflash->embedding.count == 0 && dflash->head.count == 0);
    for (int i = 0; i < 2; i++) assert_tiny_layer(&dflash->layers[i], false, 0);
    release_pair(&both);
}

static void binds_each_spelling(void **state) {
    (void)state;
    assert_dflash(llama_file(NULL, NULL));
    assert_dflash(lucebox_file());
    assert_dflash(folder(NULL, NULL));
    assert_dflash(folder_under("model.", NULL, NULL));
    assert_dflash(folder("{'block_size': null, 'mask_token_id': 10,"
                         " 'dflash_config': {'block_size': 8, 'target_layer_ids': [1, 1, 0]}}",
                         NULL));
}

static void reads_what_is_optional(void **state) {
    (void)state;
    pair both =
        accepted(llama_file("{'dflash.block_size': 32, 'dflash.attention.sliding_window': null}",
                            "{'token_embd.weight': ['F32', 53, 11, 32]}"));
    const sl_drafter_weights *dflash = &both.model.weights.drafter;
    assert_true(dflash->most_drafts == SL_MAX_DRAFTS && dflash->layers[0].window == 0);
    assert_filled(&dflash->embedding, 53, 11, 32);
    release_pair(&both);

    both = accepted(folder("{'block_size': null, 'use_sliding_window': false}", NULL));
    assert_true(dflash->most_drafts == SL_MAX_DRAFTS && dflash->layers[0].window == 0);
    release_pair(&both);
}

#define NESTED(keys)                                                                               \
    "{'dflash_config': {'mask_token_id': 10, 'target_layer_ids': [1, 1, 0], " keys "}}"

static void assert_looks_ahead(const char *path, bool first, bool second) {
    pair both = accepted(path);
    assert_int_equal(both.model.weights.drafter.layers[0].looks_ahead, first);
    assert_int_equal(both.model.weights.drafter.layers[1].looks_ahead, second);
    release_pair(&both);
}

/* Only the first of the two layers slides. */
static void follows_each_formats_causality(void **state) {
    (void)state;
    assert_looks_ahead(llama_file(NULL, NULL), true, true);
    assert_looks_ahead(lucebox_file(), true, true);
    const struct {
        const char *settings;
        bool first, second;
    } folders[] = {
        {NULL, false, true},
        {"{'is_causal': true}", false, false},
        {"{'is_causal': false}", true, true},
        {"{'is_causal': false, 'causal': false}", true, true},
        {"{'use_sliding_window': false}", false, true},
        {"{'use_sliding_window': false, 'layer_types': null}", true, true},
        {NESTED("'causal': true"), false, false},
        {NESTED("'causal': false"), true, true},
        {NESTED("'use_swa': false, 'sliding_window': 24"), false, true},
    };
    for (size_t i = 0; i < SL_COUNT(folders); i++)
        assert_looks_ahead(folder(folders[i].settings, NULL), folders[i].first, folders[i].second);
}

static void assert_refused(const char *(*saved)(const char *, const char *),
                           const variant *variants, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const char *path = saved(variants[i].settings, variants[i].tensors);
        pair both = paired_with(path);
        assert_error(both.status, &both.error, variants[i].status, variants[i].words);
        assert_memory_equal(both.error.message, path, strlen(path));
        assert_no_drafter(&both.model.weights);
        release_pair(&both);
    }
}

static void names_what_does_not_match_the_model(void **state) {
    (void)state;
    const sluice_status other = SLUICE_ERR_ARGUMENT;
    const variant files[] = {
        {"{'dflash.embedding_length': 64}", NULL, other,
         "dflash.embedding_length is 64, but the model's hidden width is 32"},
        {"{'tokenizer.ggml.tokens': ['a']}", NULL, other,
         "tokens is 1, but the model's vocabulary"},
        {"{'dflash.attention.layer_norm_rms_epsilon': 1e-5}", NULL, other, "epsilon is 1e-05, but"},
        {"{'tokenizer.ggml.mask_token_id': 11}", NULL, other, "mask_token_id is 11, but"},
        {"{'dflash.target_layers': [1, 3, 2]}", NULL, other,
         "an entry of dflash.target_layers is 3, but the model's layer count is 2"},
    };
    assert_refused(llama_file, files, SL_COUNT(files));
    const variant folders[] = {
        {"{'vocab_size': 12}", NULL, other, "vocab_size is 12, but"},
        {"{'dflash_config': {'mask_token_id': 1, 'target_layer_ids': [2]}}", NULL, other,
         "target_layer_ids plus 1 is 3"},
    };
    assert_refused(folder, folders, SL_COUNT(folders));
}

static void names_what_it_cannot_run(void **state) {
    (void)state;
    const sluice_status bad = SLUICE_ERR_FORMAT, no = SLUICE_ERR_UNSUPPORTED;
    const variant files[] = {
        {"{'general.architecture': 'qwen3'}", NULL, no,
         "\"qwen3\" is not that of a DFlash drafter"},
        {"{'dflash.attention.causal': true}", NULL, no, "causal attention"},
        {"{'dflash.rope.scaling.type': 'yarn'}", NULL, no, "yarn"},
        {"{'dflash.block_size': 1}", NULL, no, "dflash.block_size is 1"},
        {"{'dflash.target_layers': [-1]}", NULL, no, "target_layers is -1"},
        {"{'dflash.target_layers': [1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]}", NULL, no, "more than 16"},
        {"{'dflash.target_layers': null}", NULL, bad, "dflash.target_layers is missing"},
        {"{'dflash.target_layers': [1, 2]}", NULL, bad, "the length of dflash.target_layers = 2"},
        {"{'dflash.attention.sliding_window_pattern': [true]}", NULL, bad, "each of the 2 layers"},
        {"{'tokenizer.ggml.mask_token_id': null}", NULL, bad, "mask_token_id is missing"},
        {NULL, "{'blk.1.attn_v.weight': null}", bad, "blk.1.attn_v.weight is missing"},
        {NULL, "{'markov_w1.weight': ['F32', 0, 11, 32]}", no, "markov_w1.weight has no place"},
    };
    assert_refused(llama_file, files, SL_COUNT(files));
    const variant folders[] = {
        {"{'dflash_config': null}", NULL, no, "is not that of a DFlash drafter"},
        {"{'model_type': 'qwen3_5'}", NULL, no, "is not that of a DFlash drafter"},
        {"{'input_embedding_scale': 2}", NULL, no, "input_embedding_scale"},
        {NULL, "{'layers.0.mlp_conv.base_kernel': ['F32', 0, 2, 2, 32]}", no, "DFlash2"},
    };
    assert_refused(folder, folders, SL_COUNT(folders));
}

static void names_masks_that_it_might_misread(void **state) {
    (void)state;
    const sluice_status bad = SLUICE_ERR_FORMAT, no = SLUICE_ERR_UNSUPPORTED;
    const variant folders[] = {
        {"{'is_causal': 0}", NULL, bad, "is_causal is neither true nor false"},
        {NESTED("'causal': 'no'"), NULL, bad, ": causal is neither"},
        {"{'is_causal': true, 'causal': false}", NULL, bad, "is_causal and causal disagree"},
        {"{'layer_types': null}", NULL, bad, "layer_types is missing"},
        {"{'sliding_window': null}", NULL, bad, "sliding_window is missing"},
        {"{'sliding_window': 7}", NULL, no, "sliding_window asks for a window shorter"},
        {NESTED("'use_swa': true"), NULL, no, "use_swa is not supported"},
        {NESTED("'swa_window_size': 16"), NULL, no, "swa_window_size is not supported"},
        {"{'sliding_window_non_causal': true}", NULL, no, "sliding_window_non_causal is not"},
        {"{'full_attention_causal': true}", NULL, no, "full_attention_causal is not"},
        {"{'dflash_query_causal': false}", NULL, no, "dflash_query_causal is not"},
        {NESTED("'is_causal': false"), NULL, no, "dflash_config.is_causal is not"},
        {NESTED("'sliding_window': 16"), NULL, no, "dflash_config.sliding_window is not"},
    };
    assert_refused(folder, folders, SL_COUNT(folders));
}

static described mutations_model;

static sluice_status save_and_pair(const sl_file *file, sluice_error *error) {
    save_file(file);
    sl_source *source;
    SL_TRY(sl_source_open(file->path, &source, error));
    sl_weights *weights = &mutations_model.weights;
    sluice_status status = sl_describe_dflash(source, weights, error);
    const sl_shape shape = sl_drafter_shape(&weights->shape);
    assert_layers_fit(weights->drafter.layers, &shape);
    assert_int_equal(weights->drafter.fuse.parts[0].columns, sl_feature_width(&shape));
    sl_drafter_release(weights);
    sl_source_close(source);
    return status;
}

static void accepts_only_consistent_mutations(void **state) {
    (void)state;
    save(MODEL, gguf_bytes(tiny_gguf_keys("qwen35"), tiny_gguf_tensors(true)));
    mutations_model = described_at(MODEL);
    sl_buffer bytes = llama_bytes(NULL, NULL);
    size_t span = (size_t)(locate(&bytes, "blk.0.ffn_up") - bytes.data);
    assert_survives_mutation(bytes, span, MUTATED_FILES, save_and_pair);
    release(&mutations_model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(binds_each_spelling),
        scratch_test(reads_what_is_optional),
        scratch_test(follows_each_formats_causality),
        scratch_test(names_what_does_not_match_the_model),
        scratch_test(names_what_it_cannot_run),
        scratch_test(names_masks_that_it_might_misread),
        scratch_test(accepts_only_consistent_mutations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
