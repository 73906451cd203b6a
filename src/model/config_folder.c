/* The configuration in a Hugging Face folder's config.json, as transformers reads it. */
#include "base/sizes.h"
#include "model/config.h"

#include <math.h>
#include <string.h>

static const double DEFAULT_ROTARY_FRACTION = 0.25;

static const struct {
    const char *model_type, *architecture;
} model_types[] = {
    {"qwen3_5", "qwen35"},        {"qwen3_5_text", "qwen35"},
    {"qwen3_5_moe", "qwen35moe"}, {"qwen3_5_moe_text", "qwen35moe"},
    {"qwen3", "qwen3"},           {"qwen3_moe", "qwen3moe"},
};

static const sl_setting_key common_keys[] = {
    {SL_SET_LAYERS, "num_hidden_layers"},     {SL_SET_HIDDEN, "hidden_size"},
    {SL_SET_VOCABULARY, "vocab_size"},        {SL_SET_CONTEXT, "max_position_embeddings"},
    {SL_SET_EPSILON, "rms_norm_eps"},         {SL_SET_HEADS, "num_attention_heads"},
    {SL_SET_KV_HEADS, "num_key_value_heads"}, {SL_SET_HEAD_WIDTH, "head_dim"},
};

static const sl_setting_key gdn_keys[] = {
    {SL_SET_KEY_HEADS, "linear_num_key_heads"},   {SL_SET_VALUE_HEADS, "linear_num_value_heads"},
    {SL_SET_KEY_WIDTH, "linear_key_head_dim"},    {SL_SET_VALUE_WIDTH, "linear_value_head_dim"},
    {SL_SET_CONV_TAPS, "linear_conv_kernel_dim"},
};

typedef struct {
    const json_t *whole; /* the file */
    const json_t *text;  /* the language model's part of it, which may be all */
    sl_config *config;
    sluice_error *error;
} reader;

/* Python's None means the same as a missing key. */
static const json_t *member(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static const json_t *either(const json_t *first, const json_t *second) {
    return first ? first : second;
}

static double number_or(const json_t *value, double fallback) {
    if (!value) return fallback;
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static const char *text_or(const json_t *value, const char *fallback) {
    if (!value) return fallback;
    return json_is_string(value) ? json_string_value(value) : "(not a string)";
}

static bool is_set(const json_t *value) {
    return value && !json_is_false(value);
}

static bool equal(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

static sluice_status refuse(const reader *in, const char *key, const char *feature) {
    return sl_config_fail(in->config, in->error, SLUICE_ERR_UNSUPPORTED,
                          "%s asks for %s, which is not supported", key, feature);
}

static sluice_status read_setting(const reader *in, sl_setting setting, const char *key) {
    double value = number_or(member(in->text, key), NAN);
    return sl_config_set(in->config, setting, key, value, in->error);
}

static sluice_status read_settings(const reader *in, const sl_setting_key *keys, size_t count) {
    for (size_t i = 0; i < count; i++) SL_TRY(read_setting(in, keys[i].setting, keys[i].key));
    return SLUICE_OK;
}

static sluice_status read_architecture(const reader *in) {
    const char *type = text_or(member(in->whole, "model_type"), ""), *name = "";
    for (size_t i = 0; i < SL_COUNT(model_types); i++)
        if (equal(type, model_types[i].model_type)) name = model_types[i].architecture;
    if (sl_config_set_architecture(in->config, (sl_string){name, strlen(name)})) return SLUICE_OK;
    return sl_config_fail(in->config, in->error, SLUICE_ERR_UNSUPPORTED,
                          "model_type \"%.64s\" is not a supported architecture; Sluice runs "
                          "qwen3_5, qwen3_5_moe, their _text forms, qwen3 and qwen3_moe",
                          type);
}

static sluice_status refuse_variants(const reader *in) {
    static const char quantized[] = "quantization_config";
    if (member(in->whole, quantized) || member(in->text, quantized))
        return sl_config_fail(in->config, in->error, SLUICE_ERR_UNSUPPORTED,
                              "%s marks a quantized checkpoint, which is not supported; use the "
                              "original or a GGUF file",
                              quantized);
    if (is_set(member(in->text, "attention_bias")))
        return refuse(in, "attention_bias", "attention with biases");
    if (!in->config->is_dflash && is_set(member(in->text, "use_sliding_window")))
        return refuse(in, "use_sliding_window", "a sliding window");
    const char *activation = text_or(member(in->text, "hidden_act"), "silu");
    if (equal(activation, "silu") || equal(activation, "swish")) return SLUICE_OK;
    return refuse(in, "hidden_act", activation);
}

static sluice_status refuse_other_mixtures(const reader *in) {
    static const char norm_key[] = "norm_topk_prob", dense_key[] = "mlp_only_layers",
                      step_key[] = "decoder_sparse_step";
    const json_t *norm = member(in->text, norm_key), *dense = member(in->text, dense_key);
    /* Only Qwen3 needs the key: without it, transformers does not normalize. */
    if (norm ? !json_is_true(norm) : !in->config->hybrid)
        return sl_config_fail(
            in->config, in->error, SLUICE_ERR_UNSUPPORTED,
            "%s is not true; expert weights that do not sum to 1 are not supported", norm_key);
    if (dense && (!json_is_array(dense) || json_array_size(dense)))
        return refuse(in, dense_key, "a mix of dense and expert layers");
    if (number_or(member(in->text, step_key), 1) != 1)
        return refuse(in, step_key, "a mix of dense and expert layers");
    return SLUICE_OK;
}

static sluice_status read_feed_forward(const reader *in) {
    static const char newer_key[] = "num_local_experts";
    if (!in->config->has_experts) return read_setting(in, SL_SET_FFN, "intermediate_size");
    SL_TRY(refuse_other_mixtures(in));
    SL_TRY(
        read_setting(in, SL_SET_EXPERTS, member(in->text, newer_key) ? newer_key : "num_experts"));
    SL_TRY(read_setting(in, SL_SET_USED_EXPERTS, "num_experts_per_tok"));
    SL_TRY(read_setting(in, SL_SET_EXPERT_WIDTH, "moe_intermediate_size"));
    if (!in->config->hybrid) return SLUICE_OK;
    return read_setting(in, SL_SET_FFN, "shared_expert_intermediate_size");
}

/* Older files keep the base and the fraction beside the other keys, and call the group
 * rope_scaling. */
static sluice_status read_rope(const reader *in) {
    const char *group =
        json_object_size(member(in->text, "rope_scaling")) ? "rope_scaling" : "rope_parameters";
    const json_t *rope = member(in->text, group);
    const char *type = text_or(either(member(rope, "rope_type"), member(rope, "type")), "default");
    if (!equal(type, "default"))
        return sl_config_fail(in->config, in->error, SLUICE_ERR_UNSUPPORTED,
                              "%s asks for %.64s rope scaling, which is not supported", group,
                              type);

    static const char base_key[] = "rope_theta", fraction_key[] = "partial_rotary_factor";
    const json_t *base = either(member(rope, base_key), member(in->text, base_key));
    SL_TRY(sl_config_set(in->config, SL_SET_ROPE_BASE, base_key, number_or(base, NAN), in->error));

    double width = in->config->values[SL_SET_HEAD_WIDTH];
    if (!in->config->hybrid)
        return sl_config_set(in->config, SL_SET_ROTARY_WIDTH, "head_dim", width, in->error);
    const json_t *fraction = either(member(rope, fraction_key), member(in->text, fraction_key));
    return sl_config_set(in->config, SL_SET_ROTARY_WIDTH, "head_dim * partial_rotary_factor",
                         floor(width * number_or(fraction, DEFAULT_ROTARY_FRACTION)), in->error);
}

static sluice_status read_layer_kinds(const reader *in) {
    static const char types_key[] = "layer_types", interval_key[] = "full_attention_interval";
    sl_config *config = in->config;
    const json_t *types = member(in->text, types_key);
    if (!types && !config->hybrid) return SLUICE_OK;
    if (!types)
        return sl_config_interleave(
            config, interval_key,
            number_or(member(in->text, interval_key), SL_DEFAULT_ATTENTION_INTERVAL), in->error);

    int layers = sl_config_get(config, SL_SET_LAYERS);
    if (json_array_size(types) < (size_t)layers)
        return sl_config_fail(config, in->error, SLUICE_ERR_FORMAT,
                              "%s needs an entry for each of the %d layers", types_key, layers);
    for (int layer = 0; layer < layers; layer++) {
        const char *type = text_or(json_array_get(types, (size_t)layer), "");
        config->is_gdn[layer] = config->hybrid && equal(type, "linear_attention");
        config->is_sliding[layer] = config->is_dflash && equal(type, "sliding_attention");
        if (!config->is_gdn[layer] && !config->is_sliding[layer] && !equal(type, "full_attention"))
            return refuse(in, types_key, type);
    }
    return SLUICE_OK;
}

static sluice_status read_model(const reader *in) {
    static const char tied[] = "tie_word_embeddings";
    in->config->head_may_be_tied =
        is_set(member(in->whole, tied)) || is_set(member(in->text, tied));
    in->config->pairing = GDN_PAIRING_GROUPED;
    SL_TRY(read_architecture(in));
    SL_TRY(refuse_variants(in));
    SL_TRY(read_settings(in, common_keys, SL_COUNT(common_keys)));
    SL_TRY(read_feed_forward(in));
    SL_TRY(read_rope(in));
    SL_TRY(read_layer_kinds(in));
    if (!sl_config_gdn_layers(in->config)) return SLUICE_OK;
    return read_settings(in, gdn_keys, SL_COUNT(gdn_keys));
}

/* Revisions differ in which keys they nest. */
static const json_t *dflash_member(const reader *in, const char *key) {
    return either(member(member(in->whole, "dflash_config"), key), member(in->whole, key));
}

static sluice_status read_dflash_setting(const reader *in, sl_setting setting, const char *key,
                                         double fallback) {
    return sl_config_set(in->config, setting, key, number_or(dflash_member(in, key), fallback),
                         in->error);
}

static sluice_status refuse_mask_key(const reader *in, const char *prefix, const char *key) {
    return sl_config_fail(in->config, in->error, SLUICE_ERR_UNSUPPORTED,
                          "%s%s is not supported; a drafter's attention is set by is_causal, "
                          "layer_types, use_sliding_window and sliding_window, at the top level",
                          prefix, key);
}

/* Other trainers write keys that DFlash's own code passes over, and on which engines disagree. */
static sluice_status refuse_foreign_masks(const reader *in) {
    static const struct {
        const char *key;
        bool may_be_false; /* where that asks for nothing */
    } foreign[] = {
        {"use_swa", true},
        {"swa_window_size", false},
        {"sliding_window_non_causal", false},
        {"full_attention_causal", false},
        {"dflash_query_causal", false},
    };
    for (size_t i = 0; i < SL_COUNT(foreign); i++) {
        const json_t *value = dflash_member(in, foreign[i].key);
        if (value && !(foreign[i].may_be_false && json_is_false(value)))
            return refuse_mask_key(in, "", foreign[i].key);
    }
    static const char *const outer[] = {"is_causal", "layer_types", "use_sliding_window",
                                        "sliding_window"};
    for (size_t i = 0; i < SL_COUNT(outer); i++) {
        const json_t *value = dflash_member(in, outer[i]);
        if (value && !json_equal(value, member(in->whole, outer[i])))
            return refuse_mask_key(in, "dflash_config.", outer[i]);
    }
    return SLUICE_OK;
}

/* Sliding layers are causal and the others are not, unless a key decides for all of them. */
static sluice_status read_causality(const reader *in) {
    static const char own_key[] = "is_causal", vllm_key[] = "causal";
    sl_config *config = in->config;
    const json_t *own = member(in->whole, own_key), *vllm = dflash_member(in, vllm_key);
    const json_t *all = either(own, vllm);
    if (all && !json_is_boolean(all))
        return sl_config_fail(config, in->error, SLUICE_ERR_FORMAT, "%s is neither true nor false",
                              own ? own_key : vllm_key);
    if (own && vllm && !json_equal(own, vllm))
        return sl_config_fail(config, in->error, SLUICE_ERR_FORMAT, "%s and %s disagree", own_key,
                              vllm_key);
    for (int layer = 0; layer < sl_config_get(config, SL_SET_LAYERS); layer++)
        config->is_causal[layer] = all ? json_is_true(all) : config->is_sliding[layer];
    return SLUICE_OK;
}

/* The window and its layers must be stated, since engines differ in their defaults. */
static sluice_status read_window(const reader *in) {
    static const char use_key[] = "use_sliding_window", window_key[] = "sliding_window";
    if (!is_set(member(in->text, use_key))) return SLUICE_OK;
    if (!member(in->text, "layer_types"))
        return sl_config_fail(in->config, in->error, SLUICE_ERR_FORMAT,
                              "%s is set, but layer_types is missing", use_key);
    SL_TRY(read_setting(in, SL_SET_WINDOW, window_key));
    /* DFlash's own code also bounds how far a row looks ahead, which the back ends do not. */
    if (sl_config_get(in->config, SL_SET_WINDOW) < sl_config_get(in->config, SL_SET_BLOCK))
        return refuse(in, window_key, "a window shorter than the block");
    return SLUICE_OK;
}

static sluice_status read_dflash(const reader *in) {
    static const char taps_key[] = "target_layer_ids", scale_key[] = "input_embedding_scale";
    const json_t *taps = dflash_member(in, taps_key);
    if (!json_array_size(taps) || !equal(text_or(member(in->whole, "model_type"), ""), "qwen3"))
        return sl_config_fail(
            in->config, in->error, SLUICE_ERR_UNSUPPORTED,
            "is not that of a DFlash drafter, which has model_type qwen3 and lists %s", taps_key);
    SL_TRY(refuse_foreign_masks(in));
    if (number_or(dflash_member(in, scale_key), 1) != 1)
        return refuse(in, scale_key, "scaled embeddings");
    SL_TRY(read_model(in));
    for (size_t i = 0; i < json_array_size(taps); i++)
        SL_TRY(sl_config_add_tap(in->config, taps_key, number_or(json_array_get(taps, i), NAN),
                                 true, in->error));
    SL_TRY(read_dflash_setting(in, SL_SET_BLOCK, "block_size", SL_DEFAULT_BLOCK));
    SL_TRY(read_causality(in));
    SL_TRY(read_window(in));
    return read_dflash_setting(in, SL_SET_MASK_TOKEN, "mask_token_id", NAN);
}

static bool mtp_has(const sl_source *source, const char *part) {
    char nested[SL_MAX_TENSOR_NAME];
    (void)snprintf(nested, sizeof nested, "model.mtp.%s", part);
    return sl_source_tensor(source, nested) || sl_source_tensor(source, nested + strlen("model."));
}

/* An incomplete first layer counts, so that whoever wants it is told what it lacks. */
static int count_mtp_layers(const sl_source *source) {
    for (int count = mtp_has(source, "fc.weight");; count++) {
        char part[SL_MAX_KEY];
        (void)snprintf(part, sizeof part, "layers.%d.input_layernorm.weight", count);
        if (!mtp_has(source, part)) return count;
    }
}

sluice_status sl_config_from_folder(const sl_source *source, sl_config *config,
                                    sluice_error *error) {
    json_t *whole;
    SL_TRY(sl_source_json(source, "config.json", &whole, error));
    if (!whole)
        return sl_fail(error, SLUICE_ERR_IO,
                       "%s: has no config.json; give a Hugging Face model's folder or a .gguf file",
                       sl_source_path(source));
    const reader in = {whole, either(member(whole, "text_config"), whole), config, error};
    sluice_status status = config->is_dflash ? read_dflash(&in) : read_model(&in);
    json_decref(whole);
    if (config->hybrid) config->mtp_layers = count_mtp_layers(source);
    if (status != SLUICE_OK || sl_source_bytes(source)) return status;
    return sl_fail(error, SLUICE_ERR_IO,
                   "%s: has neither model.safetensors nor model.safetensors.index.json",
                   sl_source_path(source));
}
