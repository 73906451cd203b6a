"""Seeds for the harnesses that read a model's files, in the forms that files.h describes."""

import json
import struct
from dataclasses import replace

import gguf

from modelkit.folder import write_folder, write_tokenizer
from modelkit.gguf_file import write_gguf
from modelkit.shape import SHAPES, dflash_shape, slots
from modelkit.synthetic import synthesize
from modelkit.vocabulary import made_up_vocabulary

NEXT = b"\n--next--\n"
TEXTS = [
    b"<|im_start|>user\nIt's  the 12th note.\r\n<think> one </think><|im_end|>",
    "e\u0301t\u00e9 \u1112\u1161\u11ab \u6c34\u180e \U0001f30a".encode(),
]
TOKENS = 280
NARROW = {"layers": 2, "attention_interval": 2, "hidden": 32, "vocab": TOKENS}
NARROW_HEADS = {"heads": 2, "kv_heads": 1, "head_width": 16, "gdn_width": 16}


def narrow_shapes():
    for name in ("tiny", "tiny-qwen3", "tiny-moe", "tiny-qwen3moe"):
        shape = replace(SHAPES[name], **NARROW, **NARROW_HEADS)
        shape = replace(shape, ffn=min(shape.ffn, 32), rotary_width=8 if shape.hybrid else 16)
        if shape.hybrid:
            shape = replace(shape, key_heads=1, value_heads=2)
        if shape.experts:
            shape = replace(shape, experts=2, used_experts=1, expert_ffn=32)
        yield shape
        yield replace(shape, tied=True, mtp=shape.hybrid, fused_experts=bool(shape.experts))


def narrow_dflash():
    """It fits the model that readers.c makes up."""
    shape = dflash_shape(next(narrow_shapes()))
    return synthesize(replace(shape, head_width=16, rotary_width=16, window=16), "bf16")


def halves(shape):
    """The number of tensors to a file that makes two files."""
    return len(list(slots(shape))) * 3 // 4


def without_data(content, data_start):
    return content[:data_start] + b"--fill--" + (len(content) - data_start).to_bytes(3, "little")


def gguf_part(path):
    return without_data(path.read_bytes(), gguf.GGUFReader(path).data_offset)


def folder_part(path):
    if not path.exists():
        return b""
    content = path.read_bytes()
    if path.suffix != ".safetensors":
        return json.dumps(json.loads(content), separators=(",", ":"), ensure_ascii=False).encode()
    (header_bytes,) = struct.unpack_from("<Q", content)
    return b"--size--" + without_data(content, 8 + header_bytes)[8:]


def gguf_seeds(scratch):
    mixes = ("f16", "q8_0", "q4_0", "bf16", "iq4_nl", "q5_1", "mxfp4", "f32")
    for number, (shape, mix) in enumerate(zip(narrow_shapes(), mixes, strict=True)):
        split = halves(shape) if number % 3 == 1 else 0
        write_gguf(synthesize(shape, mix), scratch / f"m{number}.gguf", split)
        first, *rest = map(gguf_part, sorted(scratch.glob(f"m{number}*.gguf")))
        yield NEXT.join([first, b"".join(rest), TEXTS[number % 2]])
    yield gguf_part(write_gguf(narrow_dflash(), scratch / "dflash.gguf"))


def safetensors_seeds(scratch):
    shards = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    names = ["config.json", "model.safetensors", "model.safetensors.index.json", *shards]
    for number, shape in enumerate(narrow_shapes()):
        split = halves(shape) if number % 3 == 1 else 0
        multimodal = shape.hybrid and not shape.tied
        folder = write_folder(synthesize(shape, "bf16"), scratch / str(number), split, multimodal)
        yield NEXT.join(folder_part(folder / name) for name in names)
    folder = write_folder(narrow_dflash(), scratch / "dflash")
    yield NEXT.join(folder_part(folder / name) for name in names)


def tokenizer_seeds(scratch):
    for hybrid in (True, False):
        write_tokenizer(made_up_vocabulary(TOKENS), scratch, hybrid)
        tokenizer = folder_part(scratch / "tokenizer.json")
        settings = folder_part(scratch / "tokenizer_config.json")
        older = json.loads(tokenizer)
        older["model"]["merges"] = [" ".join(pair) for pair in older["model"]["merges"]]
        added = {"added_tokens_decoder": {str(TOKENS): {"content": "<a>", "special": True}}}
        rest = [json.dumps(added).encode(), b'{"eos_token_id":[271,273]}', b"<|im_start|><think>"]
        for text in TEXTS:
            yield NEXT.join([tokenizer, settings, b"", b"", text])
            yield NEXT.join([json.dumps(older, ensure_ascii=False).encode(), *rest, text])
