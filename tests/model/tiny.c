#include "model/tiny.h"

#include "base/sizes.h"

#include <string.h>

enum { HIDDEN = 32, FFN = 160, VOCABULARY = 11, HEADS = 4, KV_HEADS = 2, WIDTH = 16 };
enum { KEY_HEADS = 3, VALUE_HEADS = 12, KEY_WIDTH = 5, VALUE_WIDTH = 8 };
enum { OUTPUTS = VALUE_HEADS * VALUE_WIDTH, CHANNELS = 2 * KEY_HEADS * KEY_WIDTH + OUTPUTS };

/* A tensor is filled with minus its number here. */
enum {
    EMBEDDING,
    FINAL_NORM,
    MIXER_NORM,
    FFN_NORM,
    GATE,
    UP,
    DOWN,
    QKV,
    Z,
    A,
    B,
    CONV,
    DECAY,
    DT_BIAS,
    GDN_NORM,
    GDN_OUT,
    Q,
    K,
    V,
    Q_NORM,
    K_NORM,
    ATTENTION_OUT,
    TENSORS
};

static const struct {
    const char *gguf, *folder;
    int rows, columns; /* a vector has no rows */
} tensors[TENSORS] = {
    [EMBEDDING] = {"token_embd.weight", "embed_tokens.weight", VOCABULARY, HIDDEN},
    [FINAL_NORM] = {"output_norm.weight", "norm.weight", 0, HIDDEN},
    [MIXER_NORM] = {"attn_norm.weight", "input_layernorm.weight", 0, HIDDEN},
    [FFN_NORM] = {"post_attention_norm.weight", "post_attention_layernorm.weight", 0, HIDDEN},
    [GATE] = {"ffn_gate.weight", "mlp.gate_proj.weight", FFN, HIDDEN},
    [UP] = {"ffn_up.weight", "mlp.up_proj.weight", FFN, HIDDEN},
    [DOWN] = {"ffn_down.weight", "mlp.down_proj.weight", HIDDEN, FFN},
    [QKV] = {"attn_qkv.weight", "linear_attn.in_proj_qkv.weight", CHANNELS, HIDDEN},
    [Z] = {"attn_gate.weight", "linear_attn.in_proj_z.weight", OUTPUTS, HIDDEN},
    [A] = {"ssm_alpha.weight", "linear_attn.in_proj_a.weight", VALUE_HEADS, HIDDEN},
    [B] = {"ssm_beta.weight", "linear_attn.in_proj_b.weight", VALUE_HEADS, HIDDEN},
    [CONV] = {"ssm_conv1d.weight", "linear_attn.conv1d.weight", CHANNELS, GDN_CONV_TAPS},
    [DECAY] = {"ssm_a", "linear_attn.A_log", 0, VALUE_HEADS},
    [DT_BIAS] = {"ssm_dt.bias", "linear_attn.dt_bias", 0, VALUE_HEADS},
    [GDN_NORM] = {"ssm_norm.weight", "linear_attn.norm.weight", 0, VALUE_WIDTH},
    [GDN_OUT] = {"ssm_out.weight", "linear_attn.out_proj.weight", HIDDEN, OUTPUTS},
    [Q] = {"attn_q.weight", "self_attn.q_proj.weight", HEADS *WIDTH, HIDDEN},
    [K] = {"attn_k.weight", "self_attn.k_proj.weight", KV_HEADS *WIDTH, HIDDEN},
    [V] = {"attn_v.weight", "self_attn.v_proj.weight", KV_HEADS *WIDTH, HIDDEN},
    [Q_NORM] = {"attn_q_norm.weight", "self_attn.q_norm.weight", 0, WIDTH},
    [K_NORM] = {"attn_k_norm.weight", "self_attn.k_norm.weight", 0, WIDTH},
    [ATTENTION_OUT] = {"attn_output.weight", "self_attn.o_proj.weight", HIDDEN, HEADS *WIDTH},
};

void add_prefixed(json_t *object, const char *prefix, json_t *members) {
    const char *key;
    json_t *value;
    json_object_foreach(members, key, value) {
        char name[SL_MAX_TENSOR_NAME];
        (void)snprintf(name, sizeof name, "%s%s", prefix, key);
        if (json_is_null(value))
            json_object_del(object, name);
        else
            json_object_set(object, name, value);
    }
    json_decref(members);
}

json_t *tiny_gguf_keys(const char *architecture) {
    json_t *keys = draft("{'block_count': 2, 'context_length': 512, 'embedding_length': 32,"
                         " 'feed_forward_length': 160, 'attention.head_count': 4,"
                         " 'attention.head_count_kv': 2, 'attention.key_length': 16,"
                         " 'attention.layer_norm_rms_epsilon': 1e-6, 'rope.freq_base': 1e7}");
    if (strstr(architecture, "qwen35") && !strstr(architecture, "dflash"))
        revise(keys, "{'rope.dimension_count': 4, 'ssm.conv_kernel': 4, 'ssm.state_size': 5,"
                     " 'ssm.group_count': 3, 'ssm.time_step_rank': 12, 'ssm.inner_size': 96,"
                     " 'full_attention_interval': 2}");
    if (strstr(architecture, "moe"))
        revise(keys,
               "{'expert_count': 3, 'expert_used_count': 2, 'expert_feed_forward_length': 64}");

    json_t *prefixed = json_pack("{s:s}", "general.architecture", architecture);
    char prefix[SL_MAX_TENSOR_NAME];
    (void)snprintf(prefix, sizeof prefix, "%s.", architecture);
    add_prefixed(prefixed, prefix, keys);
    return prefixed;
}

json_t *tiny_config(const char *changes) {
    json_t *config = draft(
        "{'model_type': 'qwen3_5_text', 'num_hidden_layers': 2, 'max_position_embeddings': 512,"
        " 'hidden_size': 32, 'intermediate_size': 160, 'vocab_size': 11, 'rms_norm_eps': 1e-6,"
        " 'num_attention_heads': 4, 'num_key_value_heads': 2, 'head_dim': 16,"
        " 'linear_num_key_heads': 3, 'linear_num_value_heads': 12, 'linear_key_head_dim': 5,"
        " 'linear_value_head_dim': 8, 'linear_conv_kernel_dim': 4, 'tie_word_embeddings': true,"
        " 'layer_types': ['linear_attention', 'full_attention'], 'attention_bias': false,"
        " 'rope_scaling': null, 'rope_parameters':"
        " {'rope_type': 'default', 'rope_theta': 10000000, 'partial_rotary_factor': 0.25}}");
    return revise(config, changes);
}

void save_folder(json_t *config, json_t *weights) {
    save("config.json", json_bytes(config));
    save("model.safetensors", safetensors_bytes(weights));
}

static int rows_of(int which, bool hybrid) {
    return tensors[which].rows * (which == Q && hybrid ? 2 : 1);
}

static void add(json_t *all, const char *prefix, int first, int last, bool hybrid, bool folder) {
    for (int which = first; which <= last; which++) {
        json_t *tensor = json_pack("[s, i]", "F32", -which);
        if (tensors[which].rows)
            json_array_append_new(tensor, json_integer(rows_of(which, hybrid)));
        if (which == CONV && folder) json_array_append_new(tensor, json_integer(1));
        json_array_append_new(tensor, json_integer(tensors[which].columns));
        const char *gguf = which == FFN_NORM && !hybrid ? "ffn_norm.weight" : tensors[which].gguf;
        char name[SL_MAX_TENSOR_NAME];
        (void)snprintf(name, sizeof name, "%s%s", prefix, folder ? tensors[which].folder : gguf);
        json_object_set_new(all, name, tensor);
    }
}

static json_t *tiny_tensors(bool hybrid, const char *root, bool folder) {
    json_t *all = json_object();
    add(all, root, EMBEDDING, FINAL_NORM, hybrid, folder);
    for (int layer = 0; layer < 2; layer++) {
        char prefix[SL_MAX_TENSOR_NAME];
        (void)snprintf(prefix, sizeof prefix, "%s%s.%d.", root, folder ? "layers" : "blk", layer);
        add(all, prefix, MIXER_NORM, DOWN, hybrid, folder);
        if (hybrid && layer == 0)
            add(all, prefix, QKV, GDN_OUT, hybrid, folder);
        else
            add(all, prefix, Q, ATTENTION_OUT, hybrid, folder);
    }
    return all;
}

void tiny_add_attention(json_t *all, const char *prefix, bool hybrid, bool folder) {
    add(all, prefix, MIXER_NORM, DOWN, hybrid, folder);
    add(all, prefix, Q, ATTENTION_OUT, hybrid, folder);
}

json_t *tiny_gguf_tensors(bool hybrid) {
    return tiny_tensors(hybrid, "", false);
}

json_t *tiny_folder_tensors(bool hybrid, const char *root) {
    return tiny_tensors(hybrid, root, true);
}

static void assert_vector(const float *values, int which, float offset) {
    int count = SL_MAX(tensors[which].rows, 1) * tensors[which].columns;
    for (int i = 0; i < count; i++) assert_true(values[i] == offset - (float)which);
}

static void assert_stack(const sl_stack *stack, int first, int last, bool hybrid) {
    assert_int_equal(stack->count, last - first + 1);
    assert_int_equal(stack->gated, first == GATE);
    for (int which = first; which <= last; which++) {
        const sl_tensor *part = &stack->parts[which - first];
        assert_int_equal(part->rows, rows_of(which, hybrid));
        assert_int_equal(part->columns, tensors[which].columns);
        assert_memory_equal(part->data, &(float){(float)-which}, sizeof(float));
    }
}

void assert_tiny_layer(const sl_layer_weights *layer, bool hybrid, float norm_offset) {
    assert_vector(layer->mixer_norm, MIXER_NORM, norm_offset);
    assert_vector(layer->ffn_norm, FFN_NORM, norm_offset);
    assert_stack(&layer->gate_up, GATE, UP, hybrid);
    assert_stack(&layer->down, DOWN, DOWN, hybrid);
    if (!layer->is_gdn) {
        assert_stack(&layer->input, Q, V, hybrid);
        assert_stack(&layer->output, ATTENTION_OUT, ATTENTION_OUT, hybrid);
        assert_vector(layer->q_norm, Q_NORM, norm_offset);
        assert_vector(layer->k_norm, K_NORM, norm_offset);
        return;
    }
    assert_stack(&layer->input, QKV, B, hybrid);
    assert_stack(&layer->output, GDN_OUT, GDN_OUT, hybrid);
    assert_vector(layer->conv, CONV, 0);
    assert_vector(layer->dt_bias, DT_BIAS, 0);
    assert_vector(layer->gdn_norm, GDN_NORM, 0);
    assert_float_equal(layer->decay_rate[0], norm_offset != 0 ? -expf(-DECAY) : -DECAY, 1e-12f);
}

void assert_tiny(const sl_weights *weights, bool hybrid, float norm_offset) {
    const sl_shape *shape = &weights->shape;
    assert_string_equal(weights->architecture, hybrid ? "qwen35" : "qwen3");
    assert_int_equal(weights->layer_count, 2);
    assert_int_equal(weights->trained_context, 512);
    assert_true(shape->hidden == HIDDEN && shape->ffn == FFN && shape->norm_epsilon == 1e-6f);
    assert_true(shape->vocabulary == VOCABULARY && shape->tokens == VOCABULARY);
    assert_true(shape->gdn_layers == hybrid && shape->attention_layers == 2 - hybrid);
    assert_true(shape->attention.heads == HEADS && shape->attention.kv_heads == KV_HEADS);
    assert_true(shape->attention.width == WIDTH && shape->attention.gated == hybrid);
    assert_int_equal(shape->attention.rotary_width, hybrid ? WIDTH / 4 : WIDTH);
    assert_true(shape->attention.rope_base == 1e7f);
    assert_true(shape->gdn.key_heads == KEY_HEADS * hybrid &&
                shape->gdn.key_width == KEY_WIDTH * hybrid);
    assert_true(shape->gdn.value_heads == VALUE_HEADS * hybrid &&
                shape->gdn.value_width == VALUE_WIDTH * hybrid);

    assert_stack(&weights->embedding, EMBEDDING, EMBEDDING, hybrid);
    assert_vector(weights->final_norm, FINAL_NORM, norm_offset);
    for (int layer = 0; layer < weights->layer_count; layer++) {
        assert_int_equal(weights->layers[layer].is_gdn, hybrid && layer == 0);
        assert_tiny_layer(&weights->layers[layer], hybrid, norm_offset);
    }
}

void assert_filled(const sl_stack *stack, float fill, int rows, int columns) {
    assert_int_equal(stack->count, 1);
    assert_true(stack->parts[0].rows == rows && stack->parts[0].columns == columns);
    assert_memory_equal(stack->parts[0].data, &fill, sizeof fill);
}

void assert_no_drafter(const sl_weights *weights) {
    static const sl_weights none;
    assert_memory_equal(&weights->drafter, &none.drafter, sizeof none.drafter);
    assert_memory_equal(&weights->shape.drafter, &none.shape.drafter, sizeof none.shape.drafter);
}

described described_at(const char *path) {
    described model = {.source = opened(path)};
    sluice_error error;
    if (sl_describe(model.source, &model.weights, &error) != SLUICE_OK)
        fail_msg("%s", error.message);
    return model;
}

void release(described *model) {
    sl_weights_release(&model->weights);
    sl_source_close(model->source);
}

void assert_describe_fails(const char *path, const variant *expected) {
    described model = {.source = opened(path)};
    sluice_error error;
    assert_error(sl_describe(model.source, &model.weights, &error), &error, expected->status,
                 expected->words);
    assert_memory_equal(error.message, path, strlen(path));
    assert_null(model.weights.layers);
    release(&model);
}

static void assert_matrices(const sl_stack *stack, int rows, int columns) {
    for (const sl_tensor *part = stack->parts; part < stack->parts + stack->count; part++) {
        assert_int_equal(part->columns, columns);
        rows -= part->rows;
    }
    assert_int_equal(rows, 0);
}

/* Decoding the last row of each expert shows that all of it can be read. */
static void assert_experts(const sl_stack *stack, int experts, int rows, int columns) {
    assert_int_equal(stack->experts, experts);
    assert_matrices(stack, rows, columns);
    float *row = must_allocate((size_t)columns, sizeof *row);
    for (int i = 0; i < experts * stack->count; i++) {
        const sl_tensor *part = &stack->parts[i % stack->count];
        const char *end = (const char *)stack->expert_data[i] + sl_tensor_bytes(part);
        sl_decode_values(part->type, end - sl_row_bytes(part->type, (size_t)columns),
                         (size_t)columns, row);
    }
    free(row);
}

void assert_layers_fit(const sl_layer_weights *layers, const sl_shape *shape) {
    for (int i = 0; i < sl_layer_count(shape); i++) {
        const sl_layer_weights *layer = &layers[i];
        bool gdn = layer->is_gdn;
        assert_matrices(&layer->input,
                        gdn ? sl_gdn_projected(shape) : sl_attention_projected(shape),
                        shape->hidden);
        assert_matrices(&layer->output, shape->hidden,
                        gdn ? sl_gdn_outputs(shape) : sl_attention_outputs(shape));
        assert_matrices(&layer->gate_up, 2 * shape->ffn, shape->hidden);
        assert_matrices(&layer->down, shape->ffn ? shape->hidden : 0, shape->ffn);
        assert_matrices(&layer->router, sl_router_outputs(shape), shape->hidden);
        int experts = shape->experts.count, width = shape->experts.width;
        assert_experts(&layer->expert_gate_up, experts, 2 * width, shape->hidden);
        assert_experts(&layer->expert_down, experts, experts ? shape->hidden : 0, width);
    }
}

void save_file(const sl_file *file) {
    sl_buffer bytes = {0};
    sl_buffer_append(&bytes, file->data, file->size);
    (void)remove(file->path); /* overwriting makes some file systems wait for the disk */
    save(file->path, bytes);
}

static void assert_consistent(const sl_weights *weights) {
    assert_matrices(&weights->embedding, weights->shape.vocabulary, weights->shape.hidden);
    assert_int_equal(weights->layer_count, sl_layer_count(&weights->shape));
    assert_layers_fit(weights->layers, &weights->shape);
}

sluice_status save_and_describe(const sl_file *file, sluice_error *error) {
    save_file(file);
    described model = {0};
    SL_TRY(sl_source_open(file->path, &model.source, error));
    sluice_status status = sl_describe(model.source, &model.weights, error);
    if (status == SLUICE_OK) assert_consistent(&model.weights);
    release(&model);
    return status;
}
