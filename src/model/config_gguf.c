/* The configuration in a GGUF file's metadata, as the converters of llama.cpp, Ollama and lucebox
 * write it. */
#include "base/sizes.h"
#include "model/config.h"

#include <math.h>
#include <string.h>

enum { QUOTED_BYTES = 64, SOFTMAX_GATING = 1 };

typedef enum { COLUMNS, ROWS } dimension;

static const sl_setting_key common_keys[] = {
    {SL_SET_LAYERS, "block_count"},
    {SL_SET_HIDDEN, "embedding_length"},
    {SL_SET_CONTEXT, "context_length"},
    {SL_SET_EPSILON, "attention.layer_norm_rms_epsilon"},
    {SL_SET_HEADS, "attention.head_count"},
    {SL_SET_KV_HEADS, "attention.head_count_kv"},
    {SL_SET_HEAD_WIDTH, "attention.key_length"},
    {SL_SET_ROPE_BASE, "rope.freq_base"},
};

static const sl_setting_key gdn_keys[] = {
    {SL_SET_KEY_HEADS, "ssm.group_count"},
    {SL_SET_VALUE_HEADS, "ssm.time_step_rank"},
    {SL_SET_KEY_WIDTH, "ssm.state_size"},
    {SL_SET_CONV_TAPS, "ssm.conv_kernel"},
};

/* Keys follow the architecture's name, except the mask's, which is whole. */
typedef struct {
    const char *architecture, *block, *taps, *mask;
    bool taps_leave; /* as in sl_config_add_tap */
} dflash_spelling;

static const dflash_spelling dflash_spellings[] = {
    {"dflash", "block_size", "target_layers", "tokenizer.ggml.mask_token_id", false},
    {"qwen35-dflash-draft", "dflash.block_size", "dflash.target_layer_ids",
     "qwen35-dflash-draft.dflash.mask_token_id", true},
};

typedef struct {
    const sl_source *source;
    sl_config *config;
    sluice_error *error;
} reader;

typedef struct {
    char key[SL_MAX_KEY];
    sl_value value;
} entry;

static entry look_up(const reader *in, const char *name) {
    entry found;
    (void)snprintf(found.key, sizeof found.key, "%s.%s", in->config->architecture, name);
    found.value = sl_source_value(in->source, found.key);
    return found;
}

/* An array has an item per layer, with 0 where the setting does not apply; the rest must agree. */
static double number_or(sl_value value, double fallback) {
    if (!value.data) return fallback;
    double number = 0;
    if (value.type != SL_VALUE_ARRAY) return sl_value_real(value, &number) ? number : NAN;
    for (sl_value item; sl_value_next(&value, &item);) {
        double own;
        if (!sl_value_real(item, &own) || (own != 0 && number != 0 && own != number)) return NAN;
        if (own != 0) number = own;
    }
    return number;
}

static sluice_status read_setting(const reader *in, sl_setting setting, const char *name) {
    entry found = look_up(in, name);
    double number = number_or(found.value, NAN);
    if (found.value.count && isnan(number))
        return sl_config_fail(in->config, in->error, SLUICE_ERR_UNSUPPORTED,
                              "%s must be the same number in every layer", found.key);
    return sl_config_set(in->config, setting, found.key, number, in->error);
}

static sluice_status read_settings(const reader *in, const sl_setting_key *keys, size_t count) {
    for (size_t i = 0; i < count; i++) SL_TRY(read_setting(in, keys[i].setting, keys[i].key));
    return SLUICE_OK;
}

static sluice_status read_optional(const reader *in, sl_setting setting, const char *name,
                                   double fallback) {
    entry found = look_up(in, name);
    return sl_config_set(in->config, setting, found.key, number_or(found.value, fallback),
                         in->error);
}

static sluice_status read_architecture(const reader *in, sl_string name) {
    if (sl_config_set_architecture(in->config, name)) return SLUICE_OK;
    return sl_config_fail(
        in->config, in->error, SLUICE_ERR_UNSUPPORTED,
        "architecture \"%.*s\" is not supported; Sluice runs qwen35, qwen35moe, qwen3 and qwen3moe",
        (int)SL_MIN(name.size, QUOTED_BYTES), name.data);
}

static sluice_status refuse_unless(const reader *in, const char *name, double plain,
                                   const char *feature) {
    entry found = look_up(in, name);
    if (number_or(found.value, plain) == plain) return SLUICE_OK;
    return sl_config_fail(in->config, in->error, SLUICE_ERR_UNSUPPORTED,
                          "%s asks for %s, which is not supported", found.key, feature);
}

static sluice_status refuse_rope_scaling(const reader *in) {
    entry found = look_up(in, "rope.scaling.type");
    sl_string type = {"linear", strlen("linear")}; /* what a factor alone means */
    sl_value_string(found.value, &type);
    if (sl_string_is(type, "none")) return SLUICE_OK;
    if (!sl_string_is(type, "linear"))
        return sl_config_fail(in->config, in->error, SLUICE_ERR_UNSUPPORTED,
                              "%s asks for %.*s rope scaling, which is not supported", found.key,
                              (int)SL_MIN(type.size, QUOTED_BYTES), type.data);
    return refuse_unless(in, "rope.scaling.factor", 1, "rope scaling");
}

static sluice_status read_common(const reader *in) {
    SL_TRY(refuse_rope_scaling(in));
    SL_TRY(read_settings(in, common_keys, SL_COUNT(common_keys)));
    return read_optional(in, SL_SET_ROTARY_WIDTH, "rope.dimension_count",
                         in->config->values[SL_SET_HEAD_WIDTH]);
}

static sluice_status read_dimension(const reader *in, sl_setting setting, const char *name,
                                    dimension which) {
    const sl_stored_tensor *tensor = sl_source_tensor(in->source, name);
    if (!tensor || tensor->rank < 2)
        return sl_config_fail(in->config, in->error, SLUICE_ERR_FORMAT,
                              "tensor %s is missing or is not a matrix", name);
    char key[SL_MAX_KEY];
    (void)snprintf(key, sizeof key, "the %s count of %s", which == ROWS ? "row" : "column", name);
    return sl_config_set(in->config, setting, key, (double)tensor->dims[which], in->error);
}

/* The widths of experts are optional keys, and Ollama's qwen3moe files lack them. */
static sluice_status read_width(const reader *in, sl_setting setting, const char *name,
                                const char *down_tensor) {
    if (look_up(in, name).value.data) return read_setting(in, setting, name);
    return read_dimension(in, setting, down_tensor, COLUMNS);
}

static sluice_status refuse_other_routers(const reader *in) {
    static const char unnormalized[] = "a router whose weights do not sum to 1";
    SL_TRY(refuse_unless(in, "expert_gating_func", SOFTMAX_GATING, "a router without softmax"));
    SL_TRY(refuse_unless(in, "expert_group_count", 1, "routing by groups"));
    SL_TRY(refuse_unless(in, "expert_weights_scale", 1, unnormalized));
    SL_TRY(refuse_unless(in, "expert_weights_norm", true, unnormalized));
    return refuse_unless(in, "norm_top_k_prob", true, unnormalized);
}

/* Beside experts, feed_forward_length is absent, 0 or the width of layers that do not exist. */
static sluice_status read_feed_forward(const reader *in) {
    if (!in->config->has_experts) {
        SL_TRY(refuse_unless(in, "expert_count", 0, "a dense architecture with experts"));
        return read_setting(in, SL_SET_FFN, "feed_forward_length");
    }
    SL_TRY(refuse_other_routers(in));
    SL_TRY(read_setting(in, SL_SET_EXPERTS, "expert_count"));
    SL_TRY(read_setting(in, SL_SET_USED_EXPERTS, "expert_used_count"));
    SL_TRY(read_width(in, SL_SET_EXPERT_WIDTH, "expert_feed_forward_length",
                      "blk.0.ffn_down_exps.weight"));
    if (!in->config->hybrid) return SLUICE_OK;
    return read_width(in, SL_SET_FFN, "expert_shared_feed_forward_length",
                      "blk.0.ffn_down_shexp.weight");
}

static bool block_has(const reader *in, int block, const char *role) {
    char name[SL_MAX_TENSOR_NAME];
    (void)snprintf(name, sizeof name, "blk.%d.%s.weight", block, role);
    return sl_source_tensor(in->source, name) != NULL;
}

/* Any one tensor tells, so that an incomplete MTP block is not taken for a layer of the trunk. */
static bool is_mtp(const reader *in, int block) {
    return block_has(in, block, "nextn.eh_proj") || block_has(in, block, "nextn.enorm") ||
           block_has(in, block, "nextn.hnorm") || block_has(in, block, "nextn.shared_head_norm");
}

/* block_count includes the MTP blocks. Tools that add or strip them leave stale keys behind, so the
 * tensors decide, and the key only excuses blocks that are not there. */
static void separate_mtp(const reader *in) {
    double declared = number_or(look_up(in, "nextn_predict_layers").value, 0);
    int blocks = sl_config_get(in->config, SL_SET_LAYERS), layers = blocks;
    for (; layers > 1; layers--) {
        bool stripped = blocks - layers < declared && !block_has(in, layers - 1, "attn_norm");
        if (!stripped && !is_mtp(in, layers - 1)) break;
    }
    in->config->values[SL_SET_LAYERS] = layers;
    while (is_mtp(in, layers + in->config->mtp_layers)) in->config->mtp_layers++;
}

static sluice_status read_layer_marks(const reader *in, entry marks, bool on_zero, bool *flags) {
    int layers = sl_config_get(in->config, SL_SET_LAYERS);
    for (int layer = 0; layer < layers; layer++) {
        sl_value item;
        int64_t mark;
        if (!sl_value_next(&marks.value, &item) || !sl_value_integer(item, &mark))
            return sl_config_fail(in->config, in->error, SLUICE_ERR_FORMAT,
                                  "%s needs an entry for each of the %d layers", marks.key, layers);
        flags[layer] = (mark == 0) == on_zero;
    }
    return SLUICE_OK;
}

static bool has_zero(sl_value array) {
    for (sl_value item; sl_value_next(&array, &item);)
        if (number_or(item, NAN) == 0) return true;
    return false;
}

static sluice_status read_layer_kinds(const reader *in) {
    entry flags = look_up(in, "attention.recurrent_layers");
    if (flags.value.data) return read_layer_marks(in, flags, false, in->config->is_gdn);
    entry kv_heads = look_up(in, "attention.head_count_kv");
    if (has_zero(kv_heads.value)) return read_layer_marks(in, kv_heads, true, in->config->is_gdn);
    entry interval = look_up(in, "full_attention_interval");
    return sl_config_interleave(in->config, interval.key,
                                number_or(interval.value, SL_DEFAULT_ATTENTION_INTERVAL),
                                in->error);
}

static sluice_status read_gdn(const reader *in) {
    /* llama.cpp's converter reorders the value heads without saying so. */
    bool reordered = number_or(look_up(in, "ssm.v_head_reordered").value, true) != 0;
    in->config->pairing = reordered ? GDN_PAIRING_TILED : GDN_PAIRING_GROUPED;
    SL_TRY(read_settings(in, gdn_keys, SL_COUNT(gdn_keys)));
    double outputs = number_or(look_up(in, "ssm.inner_size").value, NAN);
    return sl_config_set(in->config, SL_SET_VALUE_WIDTH, "ssm.inner_size per value head",
                         outputs / in->config->values[SL_SET_VALUE_HEADS], in->error);
}

static sluice_status read_model(const reader *in, sl_string architecture) {
    in->config->head_may_be_tied = true;
    SL_TRY(read_architecture(in, architecture));
    SL_TRY(refuse_unless(in, "attention.sliding_window", 0, "a sliding window"));
    SL_TRY(refuse_unless(in, "attention.causal", true, "attention to later tokens"));
    SL_TRY(read_common(in));
    SL_TRY(read_dimension(in, SL_SET_VOCABULARY, "token_embd.weight", ROWS));
    SL_TRY(read_feed_forward(in));
    if (!in->config->hybrid) return SLUICE_OK;
    separate_mtp(in);
    SL_TRY(read_layer_kinds(in));
    return sl_config_gdn_layers(in->config) ? read_gdn(in) : SLUICE_OK;
}

static sluice_status read_taps(const reader *in, const dflash_spelling *spelling) {
    entry taps = look_up(in, spelling->taps);
    if (!taps.value.count)
        return sl_config_fail(in->config, in->error, SLUICE_ERR_FORMAT,
                              "%s is missing or lists no layers", taps.key);
    for (sl_value item; sl_value_next(&taps.value, &item);)
        SL_TRY(sl_config_add_tap(in->config, taps.key, number_or(item, NAN), spelling->taps_leave,
                                 in->error));
    return SLUICE_OK;
}

static sluice_status read_window(const reader *in) {
    SL_TRY(read_optional(in, SL_SET_WINDOW, "attention.sliding_window", 0));
    if (!sl_config_get(in->config, SL_SET_WINDOW)) return SLUICE_OK;
    return read_layer_marks(in, look_up(in, "attention.sliding_window_pattern"), false,
                            in->config->is_sliding);
}

/* A drafter needs no embedding, so its vocabulary shows only in a copy of the tokenizer or a key.
 */
static sluice_status read_drafter_vocabulary(const reader *in) {
    size_t tokens = sl_source_value(in->source, "tokenizer.ggml.tokens").count;
    if (!tokens) return read_setting(in, SL_SET_VOCABULARY, "vocab_size");
    return sl_config_set(in->config, SL_SET_VOCABULARY, "the length of tokenizer.ggml.tokens",
                         (double)tokens, in->error);
}

static sluice_status read_dflash_as(const reader *in, const dflash_spelling *spelling) {
    in->config->architecture = spelling->architecture;
    SL_TRY(refuse_unless(in, "attention.causal", false, "causal attention in a drafter"));
    SL_TRY(read_common(in));
    SL_TRY(read_drafter_vocabulary(in));
    SL_TRY(read_feed_forward(in));
    SL_TRY(read_taps(in, spelling));
    SL_TRY(read_window(in));
    SL_TRY(read_optional(in, SL_SET_BLOCK, spelling->block, SL_DEFAULT_BLOCK));
    double mask = number_or(sl_source_value(in->source, spelling->mask), NAN);
    return sl_config_set(in->config, SL_SET_MASK_TOKEN, spelling->mask, mask, in->error);
}

static sluice_status read_dflash(const reader *in, sl_string architecture) {
    for (size_t i = 0; i < SL_COUNT(dflash_spellings); i++)
        if (sl_string_is(architecture, dflash_spellings[i].architecture))
            return read_dflash_as(in, &dflash_spellings[i]);
    return sl_config_fail(in->config, in->error, SLUICE_ERR_UNSUPPORTED,
                          "architecture \"%.*s\" is not that of a DFlash drafter; Sluice reads "
                          "dflash and qwen35-dflash-draft",
                          (int)SL_MIN(architecture.size, QUOTED_BYTES), architecture.data);
}

sluice_status sl_config_from_gguf(const sl_source *source, sl_config *config, sluice_error *error) {
    static const char key[] = "general.architecture";
    sl_string architecture;
    if (!sl_value_string(sl_source_value(source, key), &architecture))
        return sl_config_fail(config, error, SLUICE_ERR_FORMAT, "%s is missing or is not a string",
                              key);
    const reader in = {source, config, error};
    return config->is_dflash ? read_dflash(&in, architecture) : read_model(&in, architecture);
}
