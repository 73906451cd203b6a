"""GGUF files, laid out as llama.cpp's converter does."""

from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGUFValueType, TokenType

from .model import Model
from .shape import CONV_TAPS, MROPE_SECTIONS, DflashShape, Shape, Slot, slots
from .vocabulary import (
    CHAT_TEMPLATE,
    CONTROLS,
    END_OF_TEXT,
    MARKERS,
    TURN_END,
    Vocabulary,
)

# The keys, after the architecture's name, that hold a field of Shape unchanged.
_KEYS = {
    "embedding_length": "hidden",
    "context_length": "context",
    "attention.head_count": "heads",
    "attention.head_count_kv": "kv_heads",
    "attention.key_length": "head_width",
    "attention.value_length": "head_width",
    "attention.layer_norm_rms_epsilon": "norm_epsilon",
    "rope.freq_base": "rope_base",
}
_HYBRID_KEYS = {
    "rope.dimension_count": "rotary_width",
    "ssm.state_size": "gdn_width",
    "ssm.group_count": "key_heads",
    "ssm.time_step_rank": "value_heads",
    "full_attention_interval": "attention_interval",
}
_EXPERT_KEYS = {
    "expert_count": "experts",
    "expert_used_count": "used_experts",
    "expert_feed_forward_length": "expert_ffn",
}
_ARCHITECTURE_KEYS = {
    "qwen3": _KEYS | {"feed_forward_length": "ffn"},
    "qwen35": _KEYS | {"feed_forward_length": "ffn"} | _HYBRID_KEYS,
    "qwen3moe": _KEYS | _EXPERT_KEYS,
    "qwen35moe": _KEYS | _HYBRID_KEYS | _EXPERT_KEYS | {"expert_shared_feed_forward_length": "ffn"},
}


def write_gguf(model: Model, path: Path, tensors_per_file: int = 0) -> Path:
    """Writes one file, or a split set if `tensors_per_file` is given. Returns the first path."""
    writer = gguf.GGUFWriter(path, model.shape.architecture, split_max_tensors=tensors_per_file)
    for key, value in _metadata(model).items():
        if type(value) is int:  # the writer would choose a signed type, which llama.cpp refuses
            writer.add_uint32(key, value)
        else:
            writer.add_key_value(key, value, GGUFValueType.get_type(value))
    for slot in slots(model.shape):
        kind = model.type_of(slot)
        dims = gguf.quant_shape_to_byte_shape(slot.dims, kind)
        writer.add_tensor_info(slot.name, dims, np.dtype(np.uint8), int(np.prod(dims)), kind)
    with closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        _write_tensors(model, writer)
    return writer.format_shard_names(path)[0]


def _write_tensors(model: Model, writer: gguf.GGUFWriter) -> None:
    """Each tensor's place is known beforehand, so that several threads can write at once."""
    places = {}
    for file, tensors in zip(writer.fout or [], writer.tensors, strict=True):
        end = writer.ggml_pad(file.tell(), writer.data_alignment)
        for name, tensor in tensors.items():
            places[name] = file.name, end
            end += writer.ggml_pad(tensor.nbytes, writer.data_alignment)
        file.truncate(end)

    def write(slot: Slot) -> None:
        path, offset = places[slot.name]
        with Path(path).open("r+b") as file:
            file.seek(offset)
            file.writelines(piece.data for piece in model.pieces_of(slot))

    list(model.map_slots(write))


def _metadata(model: Model) -> dict[str, Any]:
    shape, vocabulary = model.shape, model.vocabulary
    keys = _ARCHITECTURE_KEYS["qwen3" if isinstance(shape, DflashShape) else shape.architecture]
    sizes = {key: getattr(shape, field) for key, field in keys.items()}
    sizes["block_count"] = shape.layers + shape.mtp
    if shape.hybrid:
        sizes["rope.dimension_sections"] = [*MROPE_SECTIONS, 0]
        sizes["ssm.conv_kernel"] = CONV_TAPS
        sizes["ssm.inner_size"] = shape.gdn_values
    if shape.mtp:
        sizes["nextn_predict_layers"] = 1
    kinds = [TokenType.NORMAL] * len(vocabulary.ordinary)
    kinds += [TokenType.CONTROL] * len(CONTROLS) + [TokenType.USER_DEFINED] * len(MARKERS)
    return {
        "general.name": model.name,
        **model.extra_metadata,
        **{f"{shape.architecture}.{key}": value for key, value in sizes.items()},
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen35" if shape.hybrid else "qwen2",
        "tokenizer.ggml.tokens": vocabulary.tokens,
        "tokenizer.ggml.token_type": [int(kind) for kind in kinds],
        "tokenizer.ggml.merges": [" ".join(pair) for pair in vocabulary.merges],
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.ggml.eos_token_id": vocabulary.added_id(TURN_END),
        "tokenizer.ggml.padding_token_id": vocabulary.added_id(END_OF_TEXT),
        "tokenizer.chat_template": CHAT_TEMPLATE,
        **(_dflash_metadata(shape) if isinstance(shape, DflashShape) else {}),
    }


def _dflash_metadata(shape: DflashShape) -> dict[str, Any]:
    window = {
        "dflash.attention.sliding_window": shape.window,
        "dflash.attention.sliding_window_pattern": shape.sliding,
    }
    return {
        "dflash.block_size": shape.block,
        "dflash.target_layers": [layer + 1 for layer in shape.taps],
        "tokenizer.ggml.mask_token_id": shape.mask_token,
        **(window if shape.window else {}),
    }


def read_gguf(path: Path) -> Model:
    """Maps an unsplit file. An MTP layer is left out."""
    reader = gguf.GGUFReader(path)
    metadata = {key: field.contents() for key, field in reader.fields.items()}
    if metadata.get("split.count", 1) > 1:
        raise ValueError(f"{path}: join the split files first")
    architecture = metadata["general.architecture"]
    if architecture not in _ARCHITECTURE_KEYS:
        raise ValueError(f"{path}: unknown architecture {architecture}")
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    keys = _ARCHITECTURE_KEYS[architecture]
    sizes = {field: metadata[f"{architecture}.{key}"] for key, field in keys.items()}
    sizes.setdefault("ffn", 0)
    sizes.setdefault("rotary_width", sizes["head_width"])
    mtp_layers = metadata.get(f"{architecture}.nextn_predict_layers", 0)
    shape = Shape(
        layers=metadata[f"{architecture}.block_count"] - mtp_layers,
        vocab=len(tensors["token_embd.weight"].data),
        tied="output.weight" not in tensors,
        fused_experts="blk.0.ffn_gate_up_exps.weight" in tensors,
        **sizes,
    )
    ordinary = metadata["tokenizer.ggml.token_type"].count(TokenType.NORMAL)
    merges = [tuple(merge.split(" ")) for merge in metadata["tokenizer.ggml.merges"]]
    return Model(
        name=path.stem,
        shape=shape,
        vocabulary=Vocabulary(metadata["tokenizer.ggml.tokens"][:ordinary], merges),
        type_of=lambda slot: tensors[slot.name].tensor_type,
        bytes_of=lambda slot: np.asarray(tensors[slot.name].data).view(np.uint8),
    )
