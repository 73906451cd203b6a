#include "model/roles.h"

typedef enum {
    ONE,
    HIDDEN,
    FFN,
    EXPERTS,
    EXPERT_WIDTH,
    GATE_AND_UP,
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
    MTP_FEATURES,
    DFLASH_FEATURES,
    EXTENT_COUNT
} extent_kind;

typedef struct {
    const char *gguf, *folder;
    extent_kind columns, rows, matrices;
    sl_convention stored_as;
    const char *other_gguf; /* qwen3's, Ollama's or lucebox's spelling, or NULL */
    const char *of_expert;  /* what follows an expert's number in a folder, or NULL */
    bool beside_layers;     /* in a folder, though GGUF has it in a layer */
} role_info;

static const role_info roles[SL_ROLE_COUNT] = {
    [SL_ROLE_EMBEDDING] = {"token_embd.weight", "embed_tokens.weight", .columns = HIDDEN,
                           .rows = VOCABULARY},
    [SL_ROLE_HEAD] = {"output.weight", "lm_head.weight", .columns = HIDDEN, .rows = VOCABULARY},
    [SL_ROLE_FINAL_NORM] = {"output_norm.weight", "norm.weight", .columns = HIDDEN, .rows = ONE,
                            .stored_as = SL_ZERO_CENTRED},
    [SL_ROLE_MIXER_NORM] = {"attn_norm.weight", "input_layernorm.weight", .columns = HIDDEN,
                            .rows = ONE, .stored_as = SL_ZERO_CENTRED},
    [SL_ROLE_FFN_NORM] = {"post_attention_norm.weight", "post_attention_layernorm.weight",
                          .columns = HIDDEN, .rows = ONE, .stored_as = SL_ZERO_CENTRED,
                          .other_gguf = "ffn_norm.weight"},
    [SL_ROLE_FFN_GATE] = {"ffn_gate.weight", "mlp.gate_proj.weight", .columns = HIDDEN,
                          .rows = FFN},
    [SL_ROLE_FFN_UP] = {"ffn_up.weight", "mlp.up_proj.weight", .columns = HIDDEN, .rows = FFN},
    [SL_ROLE_FFN_DOWN] = {"ffn_down.weight", "mlp.down_proj.weight", .columns = FFN,
                          .rows = HIDDEN},
    [SL_ROLE_ROUTER] = {"ffn_gate_inp.weight", "mlp.gate.weight", .columns = HIDDEN,
                        .rows = EXPERTS},
    [SL_ROLE_SHARED_ROUTER] = {"ffn_gate_inp_shexp.weight", "mlp.shared_expert_gate.weight",
                               .columns = HIDDEN, .rows = ONE},
    [SL_ROLE_SHARED_GATE] = {"ffn_gate_shexp.weight", "mlp.shared_expert.gate_proj.weight",
                             .columns = HIDDEN, .rows = FFN},
    [SL_ROLE_SHARED_UP] = {"ffn_up_shexp.weight", "mlp.shared_expert.up_proj.weight",
                           .columns = HIDDEN, .rows = FFN},
    [SL_ROLE_SHARED_DOWN] = {"ffn_down_shexp.weight", "mlp.shared_expert.down_proj.weight",
                             .columns = FFN, .rows = HIDDEN},
    [SL_ROLE_ALL_GATES_AND_UPS] = {"ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj",
                                   .columns = HIDDEN, .rows = GATE_AND_UP, .matrices = EXPERTS},
    [SL_ROLE_ALL_GATES] = {"ffn_gate_exps.weight", .columns = HIDDEN, .rows = EXPERT_WIDTH,
                           .matrices = EXPERTS},
    [SL_ROLE_ALL_UPS] = {"ffn_up_exps.weight", .columns = HIDDEN, .rows = EXPERT_WIDTH,
                         .matrices = EXPERTS},
    [SL_ROLE_ALL_DOWNS] = {"ffn_down_exps.weight", "mlp.experts.down_proj", .columns = EXPERT_WIDTH,
                           .rows = HIDDEN, .matrices = EXPERTS},
    [SL_ROLE_EXPERT_GATE] = {.of_expert = "gate_proj.weight",
                             .columns = HIDDEN,
                             .rows = EXPERT_WIDTH},
    [SL_ROLE_EXPERT_UP] = {.of_expert = "up_proj.weight", .columns = HIDDEN, .rows = EXPERT_WIDTH},
    [SL_ROLE_EXPERT_DOWN] = {.of_expert = "down_proj.weight",
                             .columns = EXPERT_WIDTH,
                             .rows = HIDDEN},
    [SL_ROLE_Q] = {"attn_q.weight", "self_attn.q_proj.weight", .columns = HIDDEN, .rows = QUERIES},
    [SL_ROLE_K] = {"attn_k.weight", "self_attn.k_proj.weight", .columns = HIDDEN, .rows = KEYS},
    [SL_ROLE_V] = {"attn_v.weight", "self_attn.v_proj.weight", .columns = HIDDEN, .rows = KEYS},
    [SL_ROLE_Q_NORM] = {"attn_q_norm.weight", "self_attn.q_norm.weight", .columns = HEAD_WIDTH,
                        .rows = ONE, .stored_as = SL_ZERO_CENTRED},
    [SL_ROLE_K_NORM] = {"attn_k_norm.weight", "self_attn.k_norm.weight", .columns = HEAD_WIDTH,
                        .rows = ONE, .stored_as = SL_ZERO_CENTRED},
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
                            .stored_as = SL_NEGATED_LOG},
    [SL_ROLE_DT_BIAS] = {"ssm_dt.bias", "linear_attn.dt_bias", .columns = VALUE_HEADS, .rows = ONE,
                         .other_gguf = "ssm_dt"},
    [SL_ROLE_GDN_NORM] = {"ssm_norm.weight", "linear_attn.norm.weight", .columns = VALUE_WIDTH,
                          .rows = ONE},
    [SL_ROLE_GDN_OUT] = {"ssm_out.weight", "linear_attn.out_proj.weight", .columns = GDN_OUTPUTS,
                         .rows = HIDDEN},
    [SL_ROLE_MTP_FUSE] = {"nextn.eh_proj.weight", "fc.weight", .columns = MTP_FEATURES,
                          .rows = HIDDEN, .beside_layers = true},
    [SL_ROLE_MTP_TOKEN_NORM] = {"nextn.enorm.weight", "pre_fc_norm_embedding.weight",
                                .columns = HIDDEN, .rows = ONE, .stored_as = SL_ZERO_CENTRED,
                                .beside_layers = true},
    [SL_ROLE_MTP_HIDDEN_NORM] = {"nextn.hnorm.weight", "pre_fc_norm_hidden.weight",
                                 .columns = HIDDEN, .rows = ONE, .stored_as = SL_ZERO_CENTRED,
                                 .beside_layers = true},
    [SL_ROLE_MTP_FINAL_NORM] = {"nextn.shared_head_norm.weight", "norm.weight", .columns = HIDDEN,
                                .rows = ONE, .stored_as = SL_ZERO_CENTRED, .beside_layers = true},
    [SL_ROLE_MTP_EMBEDDING] = {"nextn.embed_tokens.weight", "embed_tokens.weight",
                               .columns = HIDDEN, .rows = VOCABULARY},
    [SL_ROLE_MTP_HEAD] = {"nextn.shared_head_head.weight", "shared_head.head.weight",
                          .columns = HIDDEN, .rows = VOCABULARY},
    [SL_ROLE_DFLASH_FUSE] = {"fc.weight", "fc.weight", .columns = DFLASH_FEATURES, .rows = HIDDEN,
                             .other_gguf = "dflash.fc.weight"},
    [SL_ROLE_DFLASH_CONTEXT_NORM] = {"enc.output_norm.weight", "hidden_norm.weight",
                                     .columns = HIDDEN, .rows = ONE,
                                     .other_gguf = "dflash.hidden_norm.weight"},
};

#define FROM(setting) (1u << SL_SET_##setting)

sl_role_shape sl_shape_of_role(sl_tensor_role role, const sl_shape *shape) {
    const unsigned values = FROM(VALUE_HEADS) | FROM(VALUE_WIDTH);
    const struct {
        int size;
        unsigned settings;
    } extents[EXTENT_COUNT] = {
        [ONE] = {1, 0},
        [HIDDEN] = {shape->hidden, FROM(HIDDEN)},
        [FFN] = {shape->ffn, FROM(FFN)},
        [EXPERTS] = {shape->experts.count, FROM(EXPERTS)},
        [EXPERT_WIDTH] = {shape->experts.width, FROM(EXPERT_WIDTH)},
        [GATE_AND_UP] = {2 * shape->experts.width, FROM(EXPERT_WIDTH)},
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
        [MTP_FEATURES] = {sl_feature_width(shape), FROM(HIDDEN)},
        [DFLASH_FEATURES] = {sl_feature_width(shape), FROM(HIDDEN) | FROM(TAPS)},
    };
    const extent_kind kinds[] = {roles[role].columns, roles[role].rows, roles[role].matrices};
    sl_role_shape found;
    for (int i = 0; i < SL_ROLE_RANK; i++) {
        found.sizes[i] = extents[kinds[i]].size;
        found.settings[i] = extents[kinds[i]].settings;
    }
    return found;
}

sl_convention sl_convention_of_role(sl_tensor_role role) {
    return roles[role].stored_as;
}

/* A checkpoint that has, or once had, a vision tower nests its language model one level deeper, and
 * some tools nest a drafter. */
static const char *folder_root(const sl_source *source, sl_drafter_kind drafter) {
    if (drafter == SL_MTP)
        return sl_source_tensor(source, "model.mtp.fc.weight") ? "model.mtp." : "mtp.";
    if (drafter == SL_DFLASH) return sl_source_tensor(source, "model.fc.weight") ? "model." : "";
    return sl_source_tensor(source, "model.language_model.embed_tokens.weight")
               ? "model.language_model."
               : "model.";
}

static const sl_stored_tensor *find_in_folder(const sl_source *source, sl_tensor_role role,
                                              sl_place place, char name[SL_MAX_TENSOR_NAME]) {
    const role_info *info = &roles[role];
    const char *root = role == SL_ROLE_HEAD ? "" : folder_root(source, place.drafter);
    int layer = place.drafter == SL_MTP ? 0 : place.layer;
    if (layer == SL_NO_LAYER || info->beside_layers)
        (void)snprintf(name, SL_MAX_TENSOR_NAME, "%s%s", root, info->folder);
    else if (info->of_expert)
        (void)snprintf(name, SL_MAX_TENSOR_NAME, "%slayers.%d.mlp.experts.%d.%s", root, layer,
                       place.expert, info->of_expert);
    else
        (void)snprintf(name, SL_MAX_TENSOR_NAME, "%slayers.%d.%s", root, layer, info->folder);
    return sl_source_tensor(source, name);
}

static const sl_stored_tensor *find_in_gguf(const sl_source *source, const char *spelling,
                                            int layer, char name[SL_MAX_TENSOR_NAME]) {
    if (layer == SL_NO_LAYER)
        (void)snprintf(name, SL_MAX_TENSOR_NAME, "%s", spelling);
    else
        (void)snprintf(name, SL_MAX_TENSOR_NAME, "blk.%d.%s", layer, spelling);
    return sl_source_tensor(source, name);
}

const sl_stored_tensor *sl_find_role(const sl_source *source, sl_tensor_role role, sl_place place,
                                     char name[SL_MAX_TENSOR_NAME]) {
    if (sl_source_format_of(source) == SL_SOURCE_FOLDER)
        return find_in_folder(source, role, place, name);
    const char *other = roles[role].other_gguf;
    const sl_stored_tensor *tensor = other ? find_in_gguf(source, other, place.layer, name) : NULL;
    return tensor ? tensor : find_in_gguf(source, roles[role].gguf, place.layer, name);
}
