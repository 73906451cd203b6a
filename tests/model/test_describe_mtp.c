/* From a model's own files to its MTP layer. */
#include "base/sizes.h"
#include "model/tiny.h"

static const char GGUF[] = "tiny.gguf", FOLDER[] = ".";

static described gguf_with(const char *architecture, json_t *tensors, const char *changes) {
    revise(tensors, "{'blk.2.nextn.eh_proj.weight': ['F32', 50, 32, 64],"
                    " 'blk.2.nextn.enorm.weight': ['F32', 51, 32],"
                    " 'blk.2.nextn.hnorm.weight': ['F32', 52, 32],"
                    " 'blk.2.nextn.shared_head_norm.weight': ['F32', 53, 32]}");
    json_t *keys = tiny_gguf_keys(architecture);
    json_object_set_new(
        keys, strstr(architecture, "moe") ? "qwen35moe.block_count" : "qwen35.block_count",
        json_integer(3));
    save(GGUF, gguf_bytes(keys, revise(tensors, changes)));
    return described_at(GGUF);
}

static json_t *three_blocks(void) {
    json_t *tensors = tiny_gguf_tensors(true);
    tiny_add_attention(tensors, "blk.2.", true, false);
    return tensors;
}

static described dense_gguf(const char *changes) {
    return gguf_with("qwen35", three_blocks(), changes);
}

static described dense_folder(const char *root, const char *changes) {
    json_t *mtp = draft("{'fc.weight': ['F32', 50, 32, 64], 'norm.weight': ['F32', 53, 32],"
                        " 'pre_fc_norm_embedding.weight': ['F32', 51, 32],"
                        " 'pre_fc_norm_hidden.weight': ['F32', 52, 32]}");
    tiny_add_attention(mtp, "layers.0.", true, true);
    json_t *tensors = tiny_folder_tensors(true, "model.");
    add_prefixed(tensors, root, revise(mtp, changes));
    save_folder(tiny_config(NULL), tensors);
    return described_at(FOLDER);
}

static void add_mtp(described *model) {
    sluice_error error;
    if (sl_describe_mtp(model->source, &model->weights, &error) != SLUICE_OK)
        fail_msg("%s", error.message);
}

static void assert_mtp(described model, float norm_offset) {
    add_mtp(&model);
    const sl_shape *shape = &model.weights.shape;
    const sl_drafter_weights *mtp = &model.weights.drafter;
    assert_true(shape->drafter.kind == SL_MTP && shape->drafter.layers == 1);
    assert_true(shape->drafter.ffn == shape->ffn && shape->drafter.attention.gated);
    assert_int_equal(mtp->most_drafts, SL_MAX_DRAFTS);
    assert_filled(&mtp->fuse, 50, shape->hidden, sl_feature_width(shape));
    assert_true(mtp->token_norm[0] == 51 + norm_offset && mtp->hidden_norm[0] == 52 + norm_offset);
    assert_true(mtp->final_norm[0] == 53 + norm_offset);
    assert_true(mtp->embedding.count == 0 && mtp->head.count == 0 && !mtp->layers->is_gdn);
    assert_tiny_layer(mtp->layers, true, norm_offset);

    sl_drafter_release(&model.weights);
    assert_no_drafter(&model.weights);
    assert_tiny(&model.weights, true, norm_offset);
    release(&model);
}

static void binds_each_format(void **state) {
    (void)state;
    assert_mtp(dense_gguf(NULL), 0);
    assert_mtp(dense_folder("mtp.", NULL), 1);
    assert_mtp(dense_folder("model.mtp.", NULL), 1);
}

static void ignores_later_layers(void **state) {
    (void)state;
    assert_mtp(dense_gguf("{'blk.3.nextn.eh_proj.weight': [16, 0, 32, 64]}"), 0);
    assert_mtp(dense_folder("mtp.", "{'layers.1.input_layernorm.weight': ['F32', 0, 32]}"), 1);
}

static void takes_its_own_tables_unless_they_are_copies(void **state) {
    (void)state;
    assert_mtp(dense_gguf("{'blk.2.nextn.embed_tokens.weight': ['F32', 0, 11, 32],"
                          " 'blk.2.nextn.shared_head_head.weight': ['F32', 0, 11, 32]}"),
               0);
    described model = dense_gguf("{'blk.2.nextn.embed_tokens.weight': ['F32', 54, 11, 32],"
                                 " 'blk.2.nextn.shared_head_head.weight': ['F32', 55, 11, 32],"
                                 " 'blk.2.nextn.shared_head_norm.weight': null}");
    add_mtp(&model);
    const sl_drafter_weights *mtp = &model.weights.drafter;
    assert_filled(&mtp->embedding, 54, 11, 32);
    assert_filled(&mtp->head, 55, 11, 32);
    assert_true(mtp->embedding.table_only && !mtp->head.table_only);
    assert_memory_equal(mtp->final_norm, model.weights.final_norm, 32 * sizeof(float));
    release(&model);
}

static void binds_experts_with_narrow_routers(void **state) {
    (void)state;
    static const char *const forms[] = {
        "{'ffn_gate_up_exps.weight': ['Q8_0', 0, 3, 128, 32]}",
        "{'ffn_gate_exps.weight': ['Q8_0', 0, 3, 64, 32], 'ffn_up_exps.weight': ['Q8_0', 0, 3, 64, "
        "32]}",
    };
    static const char *const blocks[] = {"blk.0.", "blk.1.", "blk.2."};
    static const char rest[] =
        "{'ffn_gate_inp.weight': ['BF16', 0, 3, 32], 'ffn_gate_inp_shexp.weight': ['BF16', 0, 32],"
        " 'ffn_gate_shexp.weight': ['F16', 0, 96, 32], 'ffn_up_shexp.weight': ['F16', 0, 96, 32],"
        " 'ffn_down_shexp.weight': ['F16', 0, 32, 96], 'ffn_down_exps.weight': ['Q8_0', 0, 3, 32, "
        "64]}";
    static const char dense[] =
        "{'ffn_gate.weight': null, 'ffn_up.weight': null, 'ffn_down.weight': null}";
    for (size_t form = 0; form < SL_COUNT(forms); form++) {
        json_t *tensors = three_blocks();
        for (size_t i = 0; i < SL_COUNT(blocks); i++) {
            add_prefixed(tensors, blocks[i], draft(dense));
            add_prefixed(tensors, blocks[i], revise(draft(rest), forms[form]));
        }
        described model = gguf_with("qwen35moe", tensors, NULL);
        add_mtp(&model);
        sl_shape shape = sl_drafter_shape(&model.weights.shape);
        assert_true(shape.experts.count == 3 && shape.ffn == 96);
        assert_layers_fit(model.weights.drafter.layers, &shape);
        release(&model);
    }
}

static void assert_only_mtp_fails(described model, const variant *expected, float norm_offset) {
    sluice_error error;
    assert_error(sl_describe_mtp(model.source, &model.weights, &error), &error, expected->status,
                 expected->words);
    assert_no_drafter(&model.weights);
    assert_tiny(&model.weights, true, norm_offset);
    release(&model);
}

static void a_faulty_layer_spares_the_trunk(void **state) {
    (void)state;
    const sluice_status bad = SLUICE_ERR_FORMAT, no = SLUICE_ERR_UNSUPPORTED;
    const variant files[] = {
        {NULL, "{'blk.2.nextn.eh_proj.weight': null}", bad,
         "tiny.gguf: tensor blk.2.nextn.eh_proj.weight is missing"},
        {NULL, "{'blk.2.attn_norm.weight': null}", bad, "blk.2.attn_norm.weight is missing"},
        {NULL, "{'blk.2.ffn_down.weight': [16, 0, 32, 160]}", no, "has type IQ2_XXS"},
        {NULL, "{'blk.2.nextn.eh_proj.weight': ['F32', 0, 32, 32]}", bad, "should be 32 x 64"},
        {NULL, "{'blk.2.nextn.shared_head_head.weight': ['F32', 0, 8, 32]}", bad,
         "should be 11 x 32"},
        {NULL, "{'blk.2.attn_q.scale': ['F32', 1, 1]}", no, "attn_q.scale has no place in an MTP"},
    };
    for (size_t i = 0; i < SL_COUNT(files); i++)
        assert_only_mtp_fails(dense_gguf(files[i].tensors), &files[i], 0);
    const variant folders[] = {
        {NULL, "{'fc.weight': null}", bad, "tensor mtp.fc.weight is missing"},
        {NULL, "{'layers.0.input_layernorm.weight': null}", bad,
         "input_layernorm.weight is missing"},
        {NULL, "{'fc.weight': ['F8_E4M3', 0, 32, 64]}", no, "has type F8_E4M3"},
        {NULL, "{'fc.bias': ['F32', 0, 32]}", no, "mtp.fc.bias has no place"},
    };
    for (size_t i = 0; i < SL_COUNT(folders); i++)
        assert_only_mtp_fails(dense_folder("mtp.", folders[i].tensors), &folders[i], 1);

    save(GGUF, gguf_bytes(tiny_gguf_keys("qwen35"), tiny_gguf_tensors(true)));
    const variant none = {NULL, NULL, SLUICE_ERR_ARGUMENT, "has no MTP layer"};
    assert_only_mtp_fails(described_at(GGUF), &none, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(binds_each_format),
        scratch_test(ignores_later_layers),
        scratch_test(takes_its_own_tables_unless_they_are_copies),
        scratch_test(binds_experts_with_narrow_routers),
        scratch_test(a_faulty_layer_spares_the_trunk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
