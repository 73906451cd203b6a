#include "model/binder.h"

#include "base/sizes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum {
    ONE,
    HIDDEN,
    FFN,
    VOCABULARY,
    HEAD_WIDTH,
    QUERIES,
    KEYS,
    ATTENTION_OUTPUTS,
    VALUE_HEADS,
    VALUE_WIDTH,
    CHANNELS,
    GDN_OUTPUTS,
    TAPS,
    EXTENT_COUNT
} extent_kind;

/* The size of a dimension, and a bit for each setting that it comes from. */
typedef struct {
    int size;
    unsigned settings;
} extent;

/* How a checkpoint stores a vector. A GGUF file has the plain values. */
typedef enum { PLAIN, ZERO_CENTRED, NEGATED_LOG } convention;

typedef struct {
    const char *gguf, *folder;
    extent_kind columns, rows;
    convention stored_as;
    const char *other_gguf; /* qwen3's or Ollama's spelling, or NULL */
} role_info;

static const role_info roles[SL_ROLE_COUNT] = {
    [SL_ROLE_EMBEDDING] = {"token_embd.weight", "embed_tokens.weight", .columns = HIDDEN,
                           .rows = VOCABULARY},
    [SL_ROLE_HEAD] = {"output.weight", "lm_head.weight", .columns = HIDDEN, .rows = VOCABULARY},
    [SL_ROLE_FINAL_NORM] = {"output_norm.weight", "norm.weight", .columns = HIDDEN, .rows = ONE,
                            .stored_as = ZERO_CENTRED},
    [SL_ROLE_MIXER_NORM] = {"attn_norm.weight", "input_layernorm.weight", .columns = HIDDEN,
                            .rows = ONE, .stored_as = ZERO_CENTRED},
    [SL_ROLE_FFN_NORM] = {"post_attention_norm.weight", "post_attention_layernorm.weight",
                          .columns = HIDDEN, .rows = ONE, .stored_as = ZERO_CENTRED,
                          .other_gguf = "ffn_norm.weight"},
    [SL_ROLE_FFN_GATE] = {"ffn_gate.weight", "mlp.gate_proj.weight", .columns = HIDDEN,
                          .rows = FFN},
    [SL_ROLE_FFN_UP] = {"ffn_up.weight", "mlp.up_proj.weight", .columns = HIDDEN, .rows = FFN},
    [SL_ROLE_FFN_DOWN] = {"ffn_down.weight", "mlp.down_proj.weight", .columns = FFN,
                          .rows = HIDDEN},
    [SL_ROLE_Q] = {"attn_q.weight", "self_attn.q_proj.weight", .columns = HIDDEN, .rows = QUERIES},
    [SL_ROLE_K] = {"attn_k.weight", "self_attn.k_proj.weight", .columns = HIDDEN, .rows = KEYS},
    [SL_ROLE_V] = {"attn_v.weight", "self_attn.v_proj.weight", .columns = HIDDEN, .rows = KEYS},
    [SL_ROLE_Q_NORM] = {"attn_q_norm.weight", "self_attn.q_norm.weight", .columns = HEAD_WIDTH,
                        .rows = ONE, .stored_as = ZERO_CENTRED},
    [SL_ROLE_K_NORM] = {"attn_k_norm.weight", "self_attn.k_norm.weight", .columns = HEAD_WIDTH,
                        .rows = ONE, .stored_as = ZERO_CENTRED},
    [SL_ROLE_ATTENTION_OUT] = {"attn_output.weight", "self_attn.o_proj.weight",
                               .columns = ATTENTION_OUTPUTS, .rows = HIDDEN},
    [SL_ROLE_QKV] = {"attn_qkv.weight", "linear_attn.in_proj_qkv.weight", .columns = HIDDEN,
                     .rows = CHANNELS},
    [SL_ROLE_Z] = {"attn_gate.weight", "linear_attn.in_proj_z.weight", .columns = HIDDEN,
                   .rows = GDN_OUTPUTS},
    [SL_ROLE_A] = {"ssm_alpha.weight", "linear_attn.in_proj_a.weight", .columns = HIDDEN,
                   .rows = VALUE_HEADS},
    [SL_ROLE_B] = {"ssm_beta.weight", "linear_attn.in_proj_b.weight", .columns = HIDDEN,
                   .rows = VALUE_HEADS},
    [SL_ROLE_CONV] = {"ssm_conv1d.weight", "linear_attn.conv1d.weight", .columns = TAPS,
                      .rows = CHANNELS},
    [SL_ROLE_DECAY_RATE] = {"ssm_a", "linear_attn.A_log", .columns = VALUE_HEADS, .rows = ONE,
                            .stored_as = NEGATED_LOG},
    [SL_ROLE_DT_BIAS] = {"ssm_dt.bias", "linear_attn.dt_bias", .columns = VALUE_HEADS, .rows = ONE,
                         .other_gguf = "ssm_dt"},
    [SL_ROLE_GDN_NORM] = {"ssm_norm.weight", "linear_attn.norm.weight", .columns = VALUE_WIDTH,
                          .rows = ONE},
    [SL_ROLE_GDN_OUT] = {"ssm_out.weight", "linear_attn.out_proj.weight", .columns = GDN_OUTPUTS,
                         .rows = HIDDEN},
};

enum { DESCRIPTION_BYTES = 384 };

#define FROM(setting) (1u << SL_SET_##setting)

static extent extent_of(const sl_shape *shape, extent_kind kind) {
    const unsigned values = FROM(VALUE_HEADS) | FROM(VALUE_WIDTH);
    const extent extents[EXTENT_COUNT] = {
        [ONE] = {1, 0},
        [HIDDEN] = {shape->hidden, FROM(HIDDEN)},
        [FFN] = {shape->ffn, FROM(FFN)},
        [VOCABULARY] = {shape->vocabulary, FROM(VOCABULARY)},
        [HEAD_WIDTH] = {shape->attention.width, FROM(HEAD_WIDTH)},
        [QUERIES] = {sl_attention_queries(shape), FROM(HEADS) | FROM(HEAD_WIDTH)},
        [KEYS] = {sl_attention_keys(shape), FROM(KV_HEADS) | FROM(HEAD_WIDTH)},
        [ATTENTION_OUTPUTS] = {sl_attention_outputs(shape), FROM(HEADS) | FROM(HEAD_WIDTH)},
        [VALUE_HEADS] = {shape->gdn.value_heads, FROM(VALUE_HEADS)},
        [VALUE_WIDTH] = {shape->gdn.value_width, FROM(VALUE_WIDTH)},
        [CHANNELS] = {sl_gdn_channels(shape), FROM(KEY_HEADS) | FROM(KEY_WIDTH) | values},
        [GDN_OUTPUTS] = {sl_gdn_outputs(shape), values},
        [TAPS] = {GDN_CONV_TAPS, FROM(CONV_TAPS)},
    };
    return extents[kind];
}

static bool is_folder(const sl_binder *binder) {
    return sl_source_format_of(binder->source) == SL_SOURCE_FOLDER;
}

/* A checkpoint that has, or once had, a vision tower nests its language model one level deeper. */
static const char *folder_root(const sl_source *source) {
    return sl_source_tensor(source, "model.language_model.embed_tokens.weight")
               ? "model.language_model."
               : "model.";
}

static const sl_stored_tensor *find_spelling(const sl_binder *binder, const char *root,
                                             const char *spelling, char name[SL_MAX_TENSOR_NAME]) {
    if (binder->layer == SL_NO_LAYER)
        (void)snprintf(name, SL_MAX_TENSOR_NAME, "%s%s", root, spelling);
    else
        (void)snprintf(name, SL_MAX_TENSOR_NAME, "%s%s.%d.%s", root,
                       is_folder(binder) ? "layers" : "blk", binder->layer, spelling);
    return sl_source_tensor(binder->source, name);
}

/* Without such a tensor, `name` is what it is usually called. */
static const sl_stored_tensor *find(const sl_binder *binder, sl_role role,
                                    char name[SL_MAX_TENSOR_NAME]) {
    const role_info *info = &roles[role];
    if (is_folder(binder))
        return find_spelling(binder, role == SL_ROLE_HEAD ? "" : folder_root(binder->source),
                             info->folder, name);
    const sl_stored_tensor *tensor =
        info->other_gguf ? find_spelling(binder, "", info->other_gguf, name) : NULL;
    return tensor ? tensor : find_spelling(binder, "", info->gguf, name);
}

bool sl_binder_has(const sl_binder *binder, sl_role role) {
    char name[SL_MAX_TENSOR_NAME];
    return find(binder, role, name) != NULL;
}

static sluice_status report_missing(const sl_binder *binder, const char *name) {
    const char *path = sl_source_path(binder->source);
    if (binder->layer == SL_NO_LAYER)
        return sl_fail(binder->error, SLUICE_ERR_FORMAT, "%s: tensor %s is missing", path, name);
    const sl_config *config = binder->config;
    return sl_fail(binder->error, SLUICE_ERR_FORMAT,
                   "%s: tensor %s is missing; %s gives %d layers, and layer %d should be %s", path,
                   name, config->keys[SL_SET_LAYERS], sl_config_get(config, SL_SET_LAYERS),
                   binder->layer, config->is_gdn[binder->layer] ? "Gated DeltaNet" : "attention");
}

/* Dimensions of 1 change no layout, and the formats differ in which they keep. */
static bool has_shape(const sl_stored_tensor *tensor, int columns, int rows) {
    uint64_t wanted[] = {(uint64_t)columns, (uint64_t)rows};
    size_t next = columns == 1;
    for (int i = 0; i < tensor->rank; i++) {
        if (tensor->dims[i] == 1) continue;
        if (next == SL_COUNT(wanted) || tensor->dims[i] != wanted[next++]) return false;
    }
    return next == SL_COUNT(wanted) || (next == 1 && rows == 1);
}

static void describe_settings(const sl_config *config, unsigned settings,
                              char text[DESCRIPTION_BYTES]) {
    int used = 0;
    for (sl_setting setting = 0; setting < SL_SETTING_COUNT && used < DESCRIPTION_BYTES; setting++)
        if (settings >> setting & 1)
            used +=
                snprintf(text + used, (size_t)(DESCRIPTION_BYTES - used), "%s%s = %d",
                         used ? ", " : "", config->keys[setting], sl_config_get(config, setting));
}

static sluice_status report_shape(const sl_binder *binder, const sl_stored_tensor *tensor,
                                  extent columns, extent rows) {
    char found[DESCRIPTION_BYTES] = "1", settings[DESCRIPTION_BYTES];
    for (int i = tensor->rank - 1, used = 0; i >= 0; i--)
        used += snprintf(found + used, sizeof found - (size_t)used, "%s%" PRIu64, used ? " x " : "",
                         tensor->dims[i]);
    describe_settings(binder->config, columns.settings | rows.settings, settings);
    return sl_fail(binder->error, SLUICE_ERR_FORMAT,
                   "%s: tensor %s is %s, but should be %d x %d according to %s", tensor->file,
                   tensor->name, found, rows.size, columns.size, settings);
}

static sluice_status bind_tensor(sl_binder *binder, sl_role role, const sl_stored_tensor **stored,
                                 sl_tensor *tensor) {
    extent columns = extent_of(binder->shape, roles[role].columns);
    extent rows = extent_of(binder->shape, roles[role].rows);
    *tensor = (sl_tensor){.rows = rows.size, .columns = columns.size};

    char name[SL_MAX_TENSOR_NAME];
    const sl_stored_tensor *found = *stored = find(binder, role, name);
    if (!found) return report_missing(binder, name);
    if (!found->decodable)
        return sl_fail(binder->error, SLUICE_ERR_UNSUPPORTED,
                       "%s: tensor %s has type %s, which is not supported; use a model in F32, "
                       "F16, BF16, Q8_0, Q4_K, Q5_K or Q6_K",
                       found->file, name, found->type_name);
    if (!has_shape(found, columns.size, rows.size))
        return report_shape(binder, found, columns, rows);

    size_t count;
    binder->bound[found - sl_source_tensors(binder->source, &count)] = true;
    tensor->type = found->type;
    tensor->data = found->data;
    return SLUICE_OK;
}

sluice_status sl_bind_matrix(sl_binder *binder, sl_role role, sl_stack *stack) {
    const sl_stored_tensor *stored;
    sl_tensor *part = &stack->parts[stack->count++];
    SL_TRY(bind_tensor(binder, role, &stored, part));
    if (part->columns % SL_WIDTH_UNIT == 0) return SLUICE_OK;
    char settings[DESCRIPTION_BYTES];
    describe_settings(binder->config, extent_of(binder->shape, roles[role].columns).settings,
                      settings);
    return sl_fail(binder->error, SLUICE_ERR_UNSUPPORTED,
                   "%s: tensor %s has %d columns (%s); only multiples of %d are supported",
                   stored->file, stored->name, part->columns, settings, SL_WIDTH_UNIT);
}

static float undo(convention stored_as, float value) {
    if (stored_as == ZERO_CENTRED) return 1 + value;
    return stored_as == NEGATED_LOG ? -expf(value) : value;
}

sluice_status sl_bind_vector(sl_binder *binder, sl_role role, float **values) {
    const sl_stored_tensor *stored;
    sl_tensor tensor;
    SL_TRY(bind_tensor(binder, role, &stored, &tensor));
    size_t count = (size_t)tensor.rows * (size_t)tensor.columns;
    float *vector = *values = malloc(count * sizeof *vector);
    if (!vector) return sl_out_of_memory(binder->error);
    sl_decode_values(tensor.type, tensor.data, count, vector);

    convention stored_as =
        is_folder(binder) && binder->config->hybrid ? roles[role].stored_as : PLAIN;
    for (size_t i = 0; i < count; i++) {
        vector[i] = undo(stored_as, vector[i]);
        if (!isfinite(vector[i]))
            return sl_fail(binder->error, SLUICE_ERR_FORMAT,
                           "%s: tensor %s gives a value that is not finite", stored->file,
                           stored->name);
        if (role == SL_ROLE_DECAY_RATE && vector[i] > 0)
            return sl_fail(binder->error, SLUICE_ERR_FORMAT,
                           "%s: tensor %s has a positive value, but should hold -exp(A_log)",
                           stored->file, stored->name);
    }
    return SLUICE_OK;
}

static bool begins_with(const char *name, const char *start) {
    return strncmp(name, start, strlen(start)) == 0;
}

static bool is_outside_trunk(const sl_config *config, const char *name) {
    static const char *const parts[] = {"v.",
                                        "mm.",
                                        "mtp.",
                                        "visual.",
                                        "model.mtp.",
                                        "model.visual.",
                                        "model.language_model.visual."};
    for (size_t i = 0; i < SL_COUNT(parts); i++)
        if (begins_with(name, parts[i])) return true;
    if (!begins_with(name, "blk.")) return false;
    long block = strtol(name + strlen("blk."), NULL, 10),
         layers = sl_config_get(config, SL_SET_LAYERS);
    return block >= layers && block < layers + config->mtp_layers;
}

sluice_status sl_binder_finish(const sl_binder *binder) {
    const sl_config *config = binder->config;
    size_t count;
    const sl_stored_tensor *tensors = sl_source_tensors(binder->source, &count);
    for (size_t i = 0; i < count; i++)
        if (!binder->bound[i] && !is_outside_trunk(config, tensors[i].name))
            return sl_fail(
                binder->error, SLUICE_ERR_UNSUPPORTED,
                "%s: tensor %s has no place in a dense %s model whose %s gives %d layers",
                tensors[i].file, tensors[i].name, config->architecture, config->keys[SL_SET_LAYERS],
                sl_config_get(config, SL_SET_LAYERS));
    return SLUICE_OK;
}
