/* What a model's metadata says about it, in terms that no longer depend on the file format. Each
 * setting remembers its key, so that a message can point at the line to mend. */
#ifndef SL_MODEL_CONFIG_H
#define SL_MODEL_CONFIG_H

#include "backend/shape.h"
#include "weights/source.h"

enum { SL_MAX_LAYERS = 1024, SL_MAX_KEY = 96 };
enum { SL_DEFAULT_ATTENTION_INTERVAL = 4, SL_DEFAULT_BLOCK = 16 };

typedef enum {
    SL_SET_LAYERS, /* of the trunk, once the configuration has been read */
    SL_SET_HIDDEN,
    SL_SET_FFN, /* dense, or of the shared expert */
    SL_SET_VOCABULARY,
    SL_SET_CONTEXT,
    SL_SET_EPSILON,
    SL_SET_HEADS,
    SL_SET_KV_HEADS,
    SL_SET_HEAD_WIDTH,
    SL_SET_ROTARY_WIDTH,
    SL_SET_ROPE_BASE,
    SL_SET_ATTENTION_INTERVAL,
    SL_SET_KEY_HEADS,
    SL_SET_VALUE_HEADS,
    SL_SET_KEY_WIDTH,
    SL_SET_VALUE_WIDTH,
    SL_SET_CONV_TAPS,
    SL_SET_EXPERTS,
    SL_SET_USED_EXPERTS,
    SL_SET_EXPERT_WIDTH,
    SL_SET_BLOCK, /* from here on, only DFlash has them */
    SL_SET_MASK_TOKEN,
    SL_SET_WINDOW,
    SL_SET_TAPS,
    SL_SET_DEEPEST_TAP,
    SL_SETTING_COUNT
} sl_setting;

/* A row of a format's table of keys. */
typedef struct {
    sl_setting setting;
    const char *key;
} sl_setting_key;

typedef struct {
    char file[sizeof((sluice_error *)0)->message]; /* that holds the settings, for messages */
    const char *architecture;
    bool is_dflash;
    bool hybrid;      /* GDN layers, gated attention and, in a folder, zero-centred norms */
    bool has_experts; /* in every layer; a hybrid's have a shared expert beside them */
    bool head_may_be_tied;
    gdn_pairing pairing;
    int mtp_layers; /* whose tensors are present */
    bool is_gdn[SL_MAX_LAYERS], is_sliding[SL_MAX_LAYERS];
    bool is_causal[SL_MAX_LAYERS];   /* inside DFlash's block */
    int taps[SL_MAX_FEATURES];       /* as in sl_drafter_weights */
    double values[SL_SETTING_COUNT]; /* 0 until set */
    char keys[SL_SETTING_COUNT][SL_MAX_KEY];
} sl_config;

#define sl_config_fail(config, error, status, format, ...)                                         \
    sl_fail(error, status, "%s: " format, (config)->file, __VA_ARGS__)

/* DFlash is read as a Qwen3 model with a few more settings. */
sluice_status sl_config_of_model(const sl_source *source, sl_config *config, sluice_error *error);
sluice_status sl_config_of_dflash(const sl_source *source, sl_config *config, sluice_error *error);

/* Each fills a config that has only its `file` and `is_dflash`. */
sluice_status sl_config_from_gguf(const sl_source *source, sl_config *config, sluice_error *error);
sluice_status sl_config_from_folder(const sl_source *source, sl_config *config,
                                    sluice_error *error);

/* Takes a name as GGUF spells it. False when Sluice has no such architecture. */
bool sl_config_set_architecture(sl_config *config, sl_string name);

/* Checks `value` against the setting's limits. NaN stands for anything that is not a number. */
sluice_status sl_config_set(sl_config *config, sl_setting setting, const char *key, double value,
                            sluice_error *error);

static inline int sl_config_get(const sl_config *config, sl_setting setting) {
    return (int)config->values[setting];
}

/* Makes every `interval`-th layer attention, and the others GDN. */
sluice_status sl_config_interleave(sl_config *config, const char *key, double interval,
                                   sluice_error *error);
int sl_config_gdn_layers(const sl_config *config);

/* Appends a tap that `key` lists. A checkpoint names the layer that a row leaves, and llama.cpp the
 * one that it enters. */
sluice_status sl_config_add_tap(sl_config *config, const char *key, double layer, bool leaving,
                                sluice_error *error);

/* Checks the settings against each other. */
sluice_status sl_config_shape(const sl_config *config, sl_shape *shape, sluice_error *error);

#endif
