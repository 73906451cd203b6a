"""How a Hugging Face checkpoint differs from a GGUF: names, sizes and a few transforms."""

from typing import Any

import numpy as np

from .model import Floats
from .shape import CONV_TAPS, MROPE_SECTIONS, DflashShape, Shape, Slot

_GLOBAL_NAMES = {
    "token_embd": "model.embed_tokens.weight",
    "output_norm": "model.norm.weight",
    "output": "lm_head.weight",
    "nextn.eh_proj": "mtp.fc.weight",
    "nextn.enorm": "mtp.pre_fc_norm_embedding.weight",
    "nextn.hnorm": "mtp.pre_fc_norm_hidden.weight",
    "nextn.shared_head_norm": "mtp.norm.weight",
    "fc": "fc.weight",
    "enc.output_norm": "hidden_norm.weight",
}
_LAYER_NAMES = {
    "attn_norm": "input_layernorm.weight",
    "post_attention_norm": "post_attention_layernorm.weight",
    "ffn_norm": "post_attention_layernorm.weight",
    "attn_q": "self_attn.q_proj.weight",
    "attn_k": "self_attn.k_proj.weight",
    "attn_v": "self_attn.v_proj.weight",
    "attn_q_norm": "self_attn.q_norm.weight",
    "attn_k_norm": "self_attn.k_norm.weight",
    "attn_output": "self_attn.o_proj.weight",
    "attn_qkv": "linear_attn.in_proj_qkv.weight",
    "attn_gate": "linear_attn.in_proj_z.weight",
    "ssm_alpha": "linear_attn.in_proj_a.weight",
    "ssm_beta": "linear_attn.in_proj_b.weight",
    "ssm_conv1d": "linear_attn.conv1d.weight",
    "ssm_dt.bias": "linear_attn.dt_bias",
    "ssm_a": "linear_attn.A_log",
    "ssm_norm": "linear_attn.norm.weight",
    "ssm_out": "linear_attn.out_proj.weight",
    "ffn_gate": "mlp.gate_proj.weight",
    "ffn_up": "mlp.up_proj.weight",
    "ffn_down": "mlp.down_proj.weight",
    "ffn_gate_inp": "mlp.gate.weight",
    "ffn_gate_up_exps": "mlp.experts.gate_up_proj",
    "ffn_gate_exps": "mlp.experts.gate_proj",
    "ffn_up_exps": "mlp.experts.up_proj",
    "ffn_down_exps": "mlp.experts.down_proj",
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate.weight",
    "ffn_gate_shexp": "mlp.shared_expert.gate_proj.weight",
    "ffn_up_shexp": "mlp.shared_expert.up_proj.weight",
    "ffn_down_shexp": "mlp.shared_expert.down_proj.weight",
}
# The start of an architecture's class names, and the type of its language model.
_FAMILIES = {
    "qwen3": ("Qwen3", "qwen3"),
    "qwen35": ("Qwen3_5", "qwen3_5_text"),
    "qwen3moe": ("Qwen3Moe", "qwen3_moe"),
    "qwen35moe": ("Qwen3_5Moe", "qwen3_5_moe_text"),
    "dflash": ("Qwen3", "qwen3"),
}


def checkpoint_name(shape: Shape, slot: Slot) -> str:
    layer = "mtp.layers.0" if slot.layer == shape.layers else f"model.layers.{slot.layer}"
    name = _GLOBAL_NAMES.get(slot.role) or f"{layer}.{_LAYER_NAMES[slot.role]}"
    return name.removeprefix("model.") if isinstance(shape, DflashShape) else name


def checkpoint_tensors(shape: Shape, slot: Slot, values: Floats) -> dict[str, Floats]:
    """What a checkpoint holds for a slot: unless they are fused, a tensor for each expert."""
    name = checkpoint_name(shape, slot)
    if not slot.has_experts or shape.fused_experts:
        return {name: to_checkpoint(shape, slot, values)}
    experts, _, projection = name.rpartition(".")
    return {f"{experts}.{index}.{projection}.weight": rows for index, rows in enumerate(values)}


def to_checkpoint(shape: Shape, slot: Slot, values: Floats) -> Floats:
    """Undoes what llama.cpp's converter does to a tensor."""
    values = _transpose_value_heads(shape, slot, values, grouped=False)
    if slot.role == "ssm_a":
        return np.log(-values.astype(np.float64)).astype(np.float32)
    if slot.role == "ssm_conv1d":
        return values[:, None, :]
    if slot.role == "ffn_gate_inp_shexp":
        return values[None]
    return values - np.float32(1) if _is_offset_norm(shape, slot) else values


def from_checkpoint(shape: Shape, slot: Slot, values: Floats) -> Floats:
    """The inverse of to_checkpoint()."""
    values = _transpose_value_heads(shape, slot, values.reshape(slot.dims), grouped=True)
    if slot.role == "ssm_a":
        return -np.exp(values)
    return values + np.float32(1) if _is_offset_norm(shape, slot) else values


def _is_offset_norm(shape: Shape, slot: Slot) -> bool:
    return shape.hybrid and slot.role.endswith("norm") and slot.role != "ssm_norm"


def _transpose_value_heads(shape: Shape, slot: Slot, values: Floats, grouped: bool) -> Floats:
    """A checkpoint groups value heads by their key head; a GGUF cycles through the key heads."""
    match slot.role:
        case "attn_qkv" | "ssm_conv1d":
            axis, first = 0, 2 * shape.gdn_keys
        case "attn_gate" | "ssm_alpha" | "ssm_beta" | "ssm_a" | "ssm_dt.bias":
            axis, first = 0, 0
        case "ssm_out":
            axis, first = 1, 0
        case _:
            return values
    ratio = shape.value_heads // shape.key_heads
    grid = (shape.key_heads, ratio) if grouped else (ratio, shape.key_heads)
    order = np.arange(values.shape[axis])
    order[first:] = order[first:].reshape(*grid, -1).swapaxes(0, 1).flatten()
    return values.take(order, axis)


def text_config(shape: Shape) -> dict[str, Any]:
    """The contents of config.json for the language model alone."""
    family, model_type = _FAMILIES[shape.architecture]
    rope: dict[str, Any] = {"rope_type": "default", "rope_theta": shape.rope_base}
    config: dict[str, Any] = {
        "architectures": [f"{family}ForCausalLM"],
        "model_type": model_type,
        "vocab_size": shape.vocab,
        "hidden_size": shape.hidden,
        "hidden_act": "silu",
        **_feed_forward_config(shape),
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_width,
        "max_position_embeddings": shape.context,
        "rms_norm_eps": shape.norm_epsilon,
        "rope_parameters": rope,
        "tie_word_embeddings": shape.tied,
    }
    if isinstance(shape, DflashShape):
        return config | _dflash_config(shape)
    if not shape.hybrid:
        return config
    rope["partial_rotary_factor"] = shape.rotary_width / shape.head_width
    rope["mrope_section"] = list(MROPE_SECTIONS)
    return config | {
        "full_attention_interval": shape.attention_interval,
        "layer_types": [
            "full_attention" if shape.is_attention(layer) else "linear_attention"
            for layer in range(shape.layers)
        ],
        "linear_conv_kernel_dim": CONV_TAPS,
        "linear_key_head_dim": shape.gdn_width,
        "linear_value_head_dim": shape.gdn_width,
        "linear_num_key_heads": shape.key_heads,
        "linear_num_value_heads": shape.value_heads,
        "mtp_num_hidden_layers": int(shape.mtp),
    }


def _dflash_config(shape: DflashShape) -> dict[str, Any]:
    return {
        "architectures": ["DFlashDraftModel"],
        "block_size": shape.block,
        "dflash_config": {"mask_token_id": shape.mask_token, "target_layer_ids": shape.taps},
        "use_sliding_window": shape.window > 0,
        "sliding_window": shape.window or None,
        "layer_types": ["sliding_attention" if on else "full_attention" for on in shape.sliding],
    }


def _feed_forward_config(shape: Shape) -> dict[str, Any]:
    if not shape.experts:
        return {"intermediate_size": shape.ffn}
    config = {
        "num_experts": shape.experts,
        "num_experts_per_tok": shape.used_experts,
        "moe_intermediate_size": shape.expert_ffn,
    }
    if shape.hybrid:
        return config | {"shared_expert_intermediate_size": shape.ffn}
    return config | {"norm_topk_prob": True}


def multimodal_config(text: dict[str, Any]) -> dict[str, Any]:
    """The contents of config.json for a language model beside a vision tower."""
    return {
        "architectures": [text["architectures"][0].replace("CausalLM", "ConditionalGeneration")],
        "model_type": text["model_type"].removesuffix("_text"),
        "tie_word_embeddings": text["tie_word_embeddings"],
        "text_config": {key: value for key, value in text.items() if key != "architectures"},
        "vision_config": {"depth": 1, "hidden_size": 8},
    }
