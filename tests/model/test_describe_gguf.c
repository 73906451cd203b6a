/* From a GGUF file to a description of the model. */
#include "base/sizes.h"
#include "model/tiny.h"
#include "weights/damage.h"

enum { MUTATED_FILES = 3000 };

static const char PATH[] = "tiny.gguf";
static const char MTP_BLOCK[] =
    "{'blk.2.attn_norm.weight': ['F32', 0, 32], 'blk.2.nextn.eh_proj.weight': [16, 0, 32, 64]}";

static sl_buffer hybrid_bytes(const char *settings, const char *tensors) {
    return gguf_bytes(revise(tiny_gguf_keys("qwen35"), settings),
                      revise(tiny_gguf_tensors(true), tensors));
}

static described hybrid(const char *settings, const char *tensors) {
    save(PATH, hybrid_bytes(settings, tensors));
    described model = described_at(PATH);
    assert_tiny(&model.weights, true, 0);
    return model;
}

static void binds_a_hybrid(void **state) {
    (void)state;
    described model = hybrid(NULL, NULL);
    assert_int_equal(model.weights.shape.gdn.pairing, GDN_PAIRING_TILED);
    assert_int_equal(model.weights.head.count, 0);
    assert_int_equal(model.weights.mtp_layers, 0);
    release(&model);

    model =
        hybrid("{'qwen35.ssm.v_head_reordered': false}", "{'output.weight': ['Q8_0', 0, 11, 32]}");
    assert_int_equal(model.weights.shape.gdn.pairing, GDN_PAIRING_GROUPED);
    assert_int_equal(model.weights.head.count, 1);
    assert_int_equal(model.weights.head.parts[0].type, SL_Q8_0);
    release(&model);
}

static void binds_qwen3(void **state) {
    (void)state;
    save(PATH, gguf_bytes(tiny_gguf_keys("qwen3"), tiny_gguf_tensors(false)));
    described model = described_at(PATH);
    assert_tiny(&model.weights, false, 0);
    release(&model);
}

static void finds_the_trunk_whatever_the_mtp_keys_say(void **state) {
    (void)state;
    static const char *const settings[] = {
        "{'qwen35.block_count': 3, 'qwen35.nextn_predict_layers': 1}",
        "{'qwen35.nextn_predict_layers': 1}",
        NULL,
    };
    for (size_t i = 0; i < SL_COUNT(settings); i++)
        for (int present = 0; present <= 1; present++) {
            described model = hybrid(settings[i], present ? MTP_BLOCK : NULL);
            assert_int_equal(model.weights.mtp_layers, present);
            release(&model);
        }
    described model = hybrid("{'qwen35.block_count': 3}", MTP_BLOCK);
    assert_int_equal(model.weights.mtp_layers, 1);
    release(&model);
}

static void accepts_other_dialects(void **state) {
    (void)state;
    static const char *const dialects[][2] = {
        {"{'qwen35.full_attention_interval': 4, 'qwen35.attention.recurrent_layers': [true, "
         "false]}",
         NULL},
        {"{'qwen35.full_attention_interval': null, 'qwen35.attention.head_count_kv': [0, 2]}",
         NULL},
        {"{'qwen35.attention.head_count_kv': [2, 2], 'qwen35.feed_forward_length': [160, 160]}",
         NULL},
        {"{'qwen35.rope.scaling.type': 'none', 'qwen35.rope.scaling.factor': 4.0}", NULL},
        {NULL, "{'blk.0.ssm_dt.bias': null, 'blk.0.ssm_dt': ['F32', -13, 12]}"},
        {NULL, "{'v.blk.0.attn_q.weight': [2, 0, 32], 'mtp.fc.weight': [16, 0, 256]}"},
    };
    for (size_t i = 0; i < SL_COUNT(dialects); i++) {
        described model = hybrid(dialects[i][0], dialects[i][1]);
        release(&model);
    }
}

static void assert_refused(const variant *variants, size_t count) {
    for (size_t i = 0; i < count; i++) {
        save(PATH, hybrid_bytes(variants[i].settings, variants[i].tensors));
        assert_describe_fails(PATH, &variants[i]);
    }
}

static void names_what_it_cannot_run(void **state) {
    (void)state;
    const sluice_status no = SLUICE_ERR_UNSUPPORTED;
    const variant variants[] = {
        {"{'general.architecture': 'qwen3next'}", NULL, no, "architecture \"qwen3next\" is not"},
        {"{'qwen35.expert_count': 8}", NULL, no, "a dense architecture with experts"},
        {"{'qwen35.attention.sliding_window': 128}", NULL, no, "a sliding window"},
        {"{'qwen35.attention.causal': false}", NULL, no, "qwen35.attention.causal"},
        {"{'qwen35.rope.scaling.type': 'yarn'}", NULL, no, "yarn rope scaling"},
        {"{'qwen35.rope.scaling.factor': 2.0}", NULL, no, "qwen35.rope.scaling.factor"},
        {"{'qwen35.ssm.conv_kernel': 3}", NULL, no, "qwen35.ssm.conv_kernel is 3; only 4"},
        {"{'qwen35.attention.key_length': 512}", NULL, no,
         "key_length is 512; the supported range is 2 to 256"},
        {"{'qwen35.block_count': 4294967298}", NULL, no, "block_count is 4294967298"},
        {"{'qwen35.ssm.group_count': 0}", NULL, no, "group_count is 0"},
        {"{'qwen35.full_attention_interval': 0}", NULL, no, "full_attention_interval is 0"},
        {"{'qwen35.attention.head_count_kv': [1, 2]}", NULL, no, "same number in every layer"},
        {NULL, "{'blk.1.ffn_up.weight': [16, 0, 160, 32]}", no,
         "tensor blk.1.ffn_up.weight has type IQ2_XXS, which is not supported; use a model in F32, "
         "F16, BF16, Q8_0, "},
        {NULL, "{'blk.1.attn_q.bias': ['F32', 0, 128]}", no,
         "tensor blk.1.attn_q.bias has no place"},
        {"{'qwen35.block_count': 1}", NULL, no, "whose qwen35.block_count gives 1 layers"},
        {"{'qwen35.embedding_length': 48}", "{'token_embd.weight': ['F32', 0, 11, 48]}", no,
         "has 48 columns (qwen35.embedding_length = 48); only multiples of 32"},
    };
    assert_refused(variants, SL_COUNT(variants));
}

static void names_the_key_and_the_tensor_that_disagree(void **state) {
    (void)state;
    const sluice_status bad = SLUICE_ERR_FORMAT;
    const variant variants[] = {
        {"{'general.architecture': null}", NULL, bad, "general.architecture is missing"},
        {"{'qwen35.embedding_length': '32'}", NULL, bad,
         "embedding_length is missing or is not a number"},
        {"{'qwen35.ssm.inner_size': 100}", NULL, bad, "inner_size per value head is 8.33"},
        {"{'qwen35.ssm.group_count': 5}", NULL, bad,
         "time_step_rank = 12 is not a multiple of qwen35.ssm.group_count = 5"},
        {"{'qwen35.attention.head_count_kv': 3}", NULL, bad, "head_count = 4 is not a multiple"},
        {"{'qwen35.rope.dimension_count': 18}", NULL, bad,
         "dimension_count = 18 must be even and at most"},
        {"{'qwen35.attention.recurrent_layers': [true]}", NULL, bad,
         "an entry for each of the 2 layers"},
        {"{'qwen35.feed_forward_length': 192}", NULL, bad,
         "tensor blk.0.ffn_gate.weight is 160 x 32, but should be 192 x 32 according to "
         "qwen35.embedding_length = 32, qwen35.feed_forward_length = 192"},
        {"{'qwen35.block_count': 3}", NULL, bad,
         "tensor blk.2.attn_norm.weight is missing; qwen35.block_count gives 3"},
        {"{'qwen35.full_attention_interval': null}", NULL, bad, "layer 1 should be Gated DeltaNet"},
        {NULL, "{'blk.0.ffn_down.weight': ['F32', 0, 160, 32]}", bad,
         "is 160 x 32, but should be 32 x 160"},
        {NULL, "{'blk.0.ffn_down.weight': ['F32', 0, 2, 32, 160]}", bad, "is 2 x 32 x 160"},
        {NULL, "{'blk.0.ffn_down.weight': ['F32', 0, 160]}", bad, "is 160, but"},
        {NULL, "{'output.weight': ['F32', 0, 12, 32]}", bad,
         "the row count of token_embd.weight = 11"},
        {NULL, "{'token_embd.weight': null}", bad, "tensor token_embd.weight is missing"},
        {NULL, "{'output_norm.weight': null}", bad, "tensor output_norm.weight is missing"},
        {NULL, "{'blk.0.ssm_a': ['F32', 0.5, 12]}", bad, "blk.0.ssm_a has a positive value"},
    };
    assert_refused(variants, SL_COUNT(variants));
}

static void accepts_only_consistent_mutations(void **state) {
    (void)state;
    sl_buffer bytes = hybrid_bytes(NULL, NULL);
    size_t span = (size_t)(locate(&bytes, "blk.0.ffn_up") - bytes.data);
    assert_survives_mutation(bytes, span, MUTATED_FILES, save_and_describe);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(binds_a_hybrid),
        scratch_test(binds_qwen3),
        scratch_test(finds_the_trunk_whatever_the_mtp_keys_say),
        scratch_test(accepts_other_dialects),
        scratch_test(names_what_it_cannot_run),
        scratch_test(names_the_key_and_the_tensor_that_disagree),
        scratch_test(accepts_only_consistent_mutations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
