#include "model/config.h"

#include "base/sizes.h"
#include "weights/file.h"

#include <math.h>
#include <stdlib.h>

/* Well above every published model. They keep the widest row between stages below 2^19 values, so
 * that sums and products of widths fit an int. */
enum {
    MAX_HIDDEN = 1 << 15,
    MAX_FFN = 1 << 16,
    MAX_EXPERT_WIDTH = 1 << 14,
    MAX_VOCABULARY = 1 << 20,
    MAX_CONTEXT = 1 << 24,
    MAX_HEADS = 256,
    MAX_BLOCK = 1024
};

static const struct {
    double low, high;
    bool real;
} limits[SL_SETTING_COUNT] = {
    [SL_SET_LAYERS] = {1, SL_MAX_LAYERS, false},
    [SL_SET_HIDDEN] = {SL_WIDTH_UNIT, MAX_HIDDEN, false},
    [SL_SET_FFN] = {SL_WIDTH_UNIT, MAX_FFN, false},
    [SL_SET_VOCABULARY] = {1, MAX_VOCABULARY, false},
    [SL_SET_CONTEXT] = {1, MAX_CONTEXT, false},
    [SL_SET_EPSILON] = {1e-20, 1, true},
    [SL_SET_HEADS] = {1, MAX_HEADS, false},
    [SL_SET_KV_HEADS] = {1, MAX_HEADS, false},
    [SL_SET_HEAD_WIDTH] = {2, SL_MAX_HEAD_WIDTH, false},
    [SL_SET_ROTARY_WIDTH] = {2, SL_MAX_HEAD_WIDTH, false},
    [SL_SET_ROPE_BASE] = {1, 1e20, true},
    [SL_SET_ATTENTION_INTERVAL] = {1, SL_MAX_LAYERS, false},
    [SL_SET_KEY_HEADS] = {1, MAX_HEADS, false},
    [SL_SET_VALUE_HEADS] = {1, MAX_HEADS, false},
    [SL_SET_KEY_WIDTH] = {1, SL_MAX_HEAD_WIDTH, false},
    [SL_SET_VALUE_WIDTH] = {1, SL_MAX_HEAD_WIDTH, false},
    [SL_SET_CONV_TAPS] = {GDN_CONV_TAPS, GDN_CONV_TAPS, false},
    [SL_SET_EXPERTS] = {1, SL_MAX_EXPERTS, false},
    [SL_SET_USED_EXPERTS] = {1, SL_MAX_USED_EXPERTS, false},
    [SL_SET_EXPERT_WIDTH] = {SL_WIDTH_UNIT, MAX_EXPERT_WIDTH, false},
    [SL_SET_BLOCK] = {2, MAX_BLOCK, false},
    [SL_SET_MASK_TOKEN] = {0, MAX_VOCABULARY - 1, false},
    [SL_SET_WINDOW] = {0, MAX_CONTEXT, false},
    [SL_SET_TAPS] = {1, SL_MAX_FEATURES, false},
    [SL_SET_DEEPEST_TAP] = {0, SL_MAX_LAYERS, false},
};

static const struct {
    const char *name;
    bool hybrid, has_experts;
} architectures[] = {
    {"qwen35", true, false},
    {"qwen35moe", true, true},
    {"qwen3", false, false},
    {"qwen3moe", false, true},
};

static sluice_status read_config(const sl_source *source, sl_config *config, sluice_error *error) {
    bool gguf = sl_source_format_of(source) == SL_SOURCE_GGUF;
    const char *path = sl_source_path(source);
    char *file = gguf ? strdup(path) : sl_join_path(path, "config.json");
    if (!file) return sl_out_of_memory(error);
    (void)snprintf(config->file, sizeof config->file, "%s", file);
    free(file);
    return gguf ? sl_config_from_gguf(source, config, error)
                : sl_config_from_folder(source, config, error);
}

sluice_status sl_config_of_model(const sl_source *source, sl_config *config, sluice_error *error) {
    *config = (sl_config){0};
    return read_config(source, config, error);
}

sluice_status sl_config_of_dflash(const sl_source *source, sl_config *config, sluice_error *error) {
    *config = (sl_config){.is_dflash = true};
    return read_config(source, config, error);
}

bool sl_config_set_architecture(sl_config *config, sl_string name) {
    for (size_t i = 0; i < SL_COUNT(architectures); i++) {
        if (!sl_string_is(name, architectures[i].name)) continue;
        config->architecture = architectures[i].name;
        config->hybrid = architectures[i].hybrid;
        config->has_experts = architectures[i].has_experts;
        return true;
    }
    return false;
}

sluice_status sl_config_set(sl_config *config, sl_setting setting, const char *key, double value,
                            sluice_error *error) {
    double low = limits[setting].low, high = limits[setting].high;
    if (isnan(value))
        return sl_config_fail(config, error, SLUICE_ERR_FORMAT, "%s is missing or is not a number",
                              key);
    if (!limits[setting].real && value != floor(value))
        return sl_config_fail(config, error, SLUICE_ERR_FORMAT,
                              "%s is %.10g, which is not a whole number", key, value);
    if (low == high && value != low)
        return sl_config_fail(config, error, SLUICE_ERR_UNSUPPORTED,
                              "%s is %.10g; only %.10g is supported", key, value, low);
    if (value < low || value > high)
        return sl_config_fail(config, error, SLUICE_ERR_UNSUPPORTED,
                              "%s is %.10g; the supported range is %.10g to %.10g", key, value, low,
                              high);
    config->values[setting] = value;
    (void)snprintf(config->keys[setting], SL_MAX_KEY, "%s", key);
    return SLUICE_OK;
}

sluice_status sl_config_interleave(sl_config *config, const char *key, double interval,
                                   sluice_error *error) {
    SL_TRY(sl_config_set(config, SL_SET_ATTENTION_INTERVAL, key, interval, error));
    for (int layer = 0; layer < sl_config_get(config, SL_SET_LAYERS); layer++)
        config->is_gdn[layer] = (layer + 1) % (int)interval != 0;
    return SLUICE_OK;
}

int sl_config_gdn_layers(const sl_config *config) {
    int count = 0;
    for (int layer = 0; layer < sl_config_get(config, SL_SET_LAYERS); layer++)
        count += config->is_gdn[layer];
    return count;
}

sluice_status sl_config_add_tap(sl_config *config, const char *key, double layer, bool leaving,
                                sluice_error *error) {
    int index = sl_config_get(config, SL_SET_TAPS),
        deepest = sl_config_get(config, SL_SET_DEEPEST_TAP);
    if (index == SL_MAX_FEATURES)
        return sl_config_fail(config, error, SLUICE_ERR_UNSUPPORTED, "%s has more than %d entries",
                              key, SL_MAX_FEATURES);
    char name[SL_MAX_KEY];
    (void)snprintf(name, sizeof name, "an entry of %s%s", key, leaving ? " plus 1" : "");
    SL_TRY(sl_config_set(config, SL_SET_DEEPEST_TAP, name, layer + leaving, error));
    config->taps[index] = sl_config_get(config, SL_SET_DEEPEST_TAP);
    config->values[SL_SET_DEEPEST_TAP] = SL_MAX(deepest, config->taps[index]);
    (void)snprintf(name, sizeof name, "the length of %s", key);
    return sl_config_set(config, SL_SET_TAPS, name, index + 1, error);
}

static sluice_status require_multiple(const sl_config *config, sl_setting heads, sl_setting groups,
                                      sluice_error *error) {
    int count = sl_config_get(config, heads), unit = sl_config_get(config, groups);
    if (count % unit == 0) return SLUICE_OK;
    return sl_config_fail(config, error, SLUICE_ERR_FORMAT, "%s = %d is not a multiple of %s = %d",
                          config->keys[heads], count, config->keys[groups], unit);
}

static sluice_status shape_attention(const sl_config *config, sl_shape *shape,
                                     sluice_error *error) {
    shape->attention.heads = sl_config_get(config, SL_SET_HEADS);
    shape->attention.kv_heads = sl_config_get(config, SL_SET_KV_HEADS);
    shape->attention.width = sl_config_get(config, SL_SET_HEAD_WIDTH);
    shape->attention.rotary_width = sl_config_get(config, SL_SET_ROTARY_WIDTH);
    shape->attention.rope_base = (float)config->values[SL_SET_ROPE_BASE];
    shape->attention.gated = config->hybrid;
    if (shape->attention.rotary_width % 2 || shape->attention.rotary_width > shape->attention.width)
        return sl_config_fail(config, error, SLUICE_ERR_FORMAT,
                              "%s = %d must be even and at most %s = %d",
                              config->keys[SL_SET_ROTARY_WIDTH], shape->attention.rotary_width,
                              config->keys[SL_SET_HEAD_WIDTH], shape->attention.width);
    return require_multiple(config, SL_SET_HEADS, SL_SET_KV_HEADS, error);
}

static sluice_status shape_gdn(const sl_config *config, sl_shape *shape, sluice_error *error) {
    shape->gdn.key_heads = sl_config_get(config, SL_SET_KEY_HEADS);
    shape->gdn.value_heads = sl_config_get(config, SL_SET_VALUE_HEADS);
    shape->gdn.key_width = sl_config_get(config, SL_SET_KEY_WIDTH);
    shape->gdn.value_width = sl_config_get(config, SL_SET_VALUE_WIDTH);
    shape->gdn.pairing = config->pairing;
    return require_multiple(config, SL_SET_VALUE_HEADS, SL_SET_KEY_HEADS, error);
}

static sluice_status shape_experts(const sl_config *config, sl_shape *shape, sluice_error *error) {
    shape->experts.count = sl_config_get(config, SL_SET_EXPERTS);
    shape->experts.used = sl_config_get(config, SL_SET_USED_EXPERTS);
    shape->experts.width = sl_config_get(config, SL_SET_EXPERT_WIDTH);
    if (shape->experts.used <= shape->experts.count) return SLUICE_OK;
    return sl_config_fail(config, error, SLUICE_ERR_FORMAT, "%s = %d is more than %s = %d",
                          config->keys[SL_SET_USED_EXPERTS], shape->experts.used,
                          config->keys[SL_SET_EXPERTS], shape->experts.count);
}

sluice_status sl_config_shape(const sl_config *config, sl_shape *shape, sluice_error *error) {
    int gdn_layers = sl_config_gdn_layers(config);
    *shape = (sl_shape){
        .hidden = sl_config_get(config, SL_SET_HIDDEN),
        .ffn = sl_config_get(config, SL_SET_FFN),
        .vocabulary = sl_config_get(config, SL_SET_VOCABULARY),
        .tokens = sl_config_get(config, SL_SET_VOCABULARY),
        .gdn_layers = gdn_layers,
        .attention_layers = sl_config_get(config, SL_SET_LAYERS) - gdn_layers,
        .norm_epsilon = (float)config->values[SL_SET_EPSILON],
    };
    SL_TRY(shape_attention(config, shape, error));
    SL_TRY(shape_experts(config, shape, error));
    return gdn_layers ? shape_gdn(config, shape, error) : SLUICE_OK;
}
