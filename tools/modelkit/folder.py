"""Hugging Face folders, written without PyTorch."""

import json
import struct
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from .checkpoint import checkpoint_tensors, multimodal_config, text_config
from .model import Bytes, Floats, Model, encode
from .vocabulary import CHAT_TEMPLATE, END_OF_TEXT, TURN_END, Vocabulary

# Stands in for a vision tower: a reader must pass over it, though it has five dimensions.
_VISION_TENSORS = {
    "model.visual.patch_embed.proj.weight": (8, 3, 2, 4, 4),
    "model.visual.blocks.0.attn.qkv.bias": (24,),
    "model.visual.merger.norm.weight": (8,),
}


class _Stored(NamedTuple):
    kind: Type
    dims: tuple[int, ...]
    data: Bytes


def write_folder(
    model: Model, folder: Path, tensors_per_file: int = 0, multimodal: bool = False
) -> Path:
    """`multimodal` nests the language model beside a vision tower, as Qwen publishes it."""
    shape = model.shape
    tensors = {
        name: _narrowest(tensor)
        for slot, values in model.map_slots(model.values_of)
        for name, tensor in checkpoint_tensors(shape, slot, values).items()
    }
    config = text_config(shape) | {"eos_token_id": model.vocabulary.added_id(END_OF_TEXT)}
    if multimodal:
        tensors = {_nested(name): tensor for name, tensor in tensors.items()}
        for name, dims in _VISION_TENSORS.items():
            tensors[name] = _narrowest(np.ones(dims, np.float32))
        config = multimodal_config(config)
    folder.mkdir(parents=True, exist_ok=True)
    _write_json(folder / "config.json", config)
    write_tokenizer(model.vocabulary, folder, shape.hybrid)
    if tensors_per_file:
        _write_shards(folder, tensors, tensors_per_file)
    else:
        _write_safetensors(folder / "model.safetensors", tensors)
    return folder


def write_tokenizer(vocabulary: Vocabulary, folder: Path, hybrid: bool = True) -> None:
    vocabulary.tokenizer(hybrid).save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": TURN_END,
        "pad_token": END_OF_TEXT,
        "chat_template": CHAT_TEMPLATE,
    }
    _write_json(folder / "tokenizer_config.json", config)


def _nested(name: str) -> str:
    return name.replace("model.", "model.language_model.", 1)


def _narrowest(values: Floats) -> _Stored:
    """Uses a 16-bit type where that loses nothing, so the folder is exactly the model."""
    for kind in (Type.BF16, Type.F16):
        with np.errstate(over="ignore"):
            data = encode(values, kind)
        if np.array_equal(gguf.dequantize(data.ravel(), kind), values.ravel()):
            return _Stored(kind, values.shape, data)
    return _Stored(Type.F32, values.shape, encode(values, Type.F32))


def _write_shards(folder: Path, tensors: dict[str, _Stored], tensors_per_file: int) -> None:
    names = list(tensors)
    files: dict[str, str] = {}
    firsts = range(0, len(names), tensors_per_file)
    for number, first in enumerate(firsts, 1):
        file = f"model-{number:05}-of-{len(firsts):05}.safetensors"
        shard = {name: tensors[name] for name in names[first : first + tensors_per_file]}
        _write_safetensors(folder / file, shard)
        files |= dict.fromkeys(shard, file)
    size = sum(tensor.data.nbytes for tensor in tensors.values())
    index = {"metadata": {"total_size": size}, "weight_map": files}
    _write_json(folder / "model.safetensors.index.json", index)


def _write_safetensors(path: Path, tensors: dict[str, _Stored]) -> None:
    """The safetensors package takes NumPy arrays, but NumPy has no BF16."""
    table: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, (kind, dims, data) in tensors.items():
        table[name] = {"dtype": kind.name, "shape": dims, "data_offsets": [end, end + data.nbytes]}
        end += data.nbytes
    header = json.dumps(table).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.writelines(tensor.data.tobytes() for tensor in tensors.values())


def _write_json(path: Path, value: dict[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")
