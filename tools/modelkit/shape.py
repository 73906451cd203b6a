"""The sizes of a model, and the tensors that follow from them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

CONV_TAPS = 4
MROPE_SECTIONS = (11, 11, 10)
ROUTER_ROLES = ("ffn_gate_inp", "ffn_gate_inp_shexp")


@dataclass(frozen=True)
class Shape:
    """`qwen35` if it has GDN heads, otherwise `qwen3`; with experts, `moe` follows either name."""

    layers: int
    hidden: int
    ffn: int  # the width of the dense feed-forward, or of the shared expert; 0 with neither
    heads: int
    kv_heads: int
    vocab: int
    key_heads: int = 0
    value_heads: int = 0
    experts: int = 0
    used_experts: int = 0
    expert_ffn: int = 0
    head_width: int = 256
    rotary_width: int = 64
    gdn_width: int = 128
    attention_interval: int = 4
    context: int = 262144
    rope_base: float = 1e7
    norm_epsilon: float = 1e-6
    tied: bool = False
    mtp: bool = False
    fused_experts: bool = False  # one tensor holds each expert's gate rows, then its up rows

    @property
    def hybrid(self) -> bool:
        return self.key_heads > 0

    @property
    def architecture(self) -> str:
        return ("qwen35" if self.hybrid else "qwen3") + ("moe" if self.experts else "")

    @property
    def gdn_keys(self) -> int:
        return self.key_heads * self.gdn_width

    @property
    def gdn_values(self) -> int:
        return self.value_heads * self.gdn_width

    def is_attention(self, layer: int) -> bool:
        """Layer number `layers` is the MTP layer, which always attends."""
        return not self.hybrid or layer == self.layers or (layer + 1) % self.attention_interval == 0


@dataclass(frozen=True, kw_only=True)
class DflashShape(Shape):
    """A DFlash drafter: Qwen3's layers, without an embedding or a head."""

    taps: tuple[int, ...]  # the model's layers whose outputs it reads
    mask_token: int
    block: int = 16
    window: int = 0  # of every layer but the last

    @property
    def architecture(self) -> str:
        return "dflash"

    @property
    def sliding(self) -> list[bool]:
        return [self.window > 0 and layer < self.layers - 1 for layer in range(self.layers)]


_REAL_VOCAB = 248320
_TINY = Shape(4, hidden=256, ffn=512, heads=4, kv_heads=2, vocab=512, key_heads=2, value_heads=6)
_QWEN3: dict[str, Any] = {"head_width": 128, "rotary_width": 128, "rope_base": 1e6}
_TINY_QWEN3 = replace(_TINY, key_heads=0, value_heads=0, **_QWEN3)


def _with_experts(shape: Shape, count: int, used: int, width: int) -> Shape:
    return replace(shape, experts=count, used_experts=used, expert_ffn=width)


SHAPES = {
    "tiny": _TINY,
    "tiny-qwen3": _TINY_QWEN3,
    "tiny-moe": _with_experts(_TINY, 16, 4, 256),
    "tiny-qwen3moe": _with_experts(replace(_TINY_QWEN3, ffn=0), 12, 3, 256),
    "0.8B": Shape(24, 1024, 3584, 8, 2, _REAL_VOCAB, key_heads=16, value_heads=16, tied=True),
    "9B": Shape(32, 4096, 12288, 16, 4, _REAL_VOCAB, key_heads=16, value_heads=32),
    "27B": Shape(64, 5120, 17408, 24, 4, _REAL_VOCAB, key_heads=16, value_heads=48),
    "30B-A3B": _with_experts(
        Shape(48, 2048, 0, 32, 4, 151936, context=40960, **_QWEN3), 128, 8, 768
    ),
    "35B-A3B": _with_experts(Shape(40, 2048, 512, 16, 2, _REAL_VOCAB, 16, 32), 256, 8, 512),
    "122B-A10B": _with_experts(Shape(48, 3072, 1024, 32, 2, _REAL_VOCAB, 16, 64), 256, 8, 1024),
    "397B-A17B": _with_experts(Shape(60, 4096, 1024, 32, 2, _REAL_VOCAB, 16, 64), 512, 10, 1024),
}

_PUBLISHED_HEADS = {"heads": 32, "kv_heads": 8}
_PUBLISHED_DFLASH: dict[Shape, dict[str, Any]] = {
    SHAPES["27B"]: {"layers": 5, "taps": (1, 16, 31, 46, 61), "mask_token": 248070, "window": 2048},
    SHAPES["35B-A3B"]: {
        "layers": 6,
        "taps": (1, 6, 11, 16, 22, 27, 32, 37),
        "mask_token": 248077,
        "window": 4096,
        "ffn": 6144,
    },
}
_MOST_TAPS = 5


def dflash_shape(model: Shape) -> DflashShape:
    """The published drafter's if there is one, and otherwise a small one that fits the model."""
    inner = range(max(1, model.layers - 1))  # llama.cpp cannot tap the last layer's output
    sizes: dict[str, Any] = {
        "layers": 2,
        "ffn": model.hidden if model.experts else model.ffn,
        "heads": model.heads,
        "kv_heads": model.kv_heads,
        "taps": tuple(inner[:: math.ceil(len(inner) / _MOST_TAPS)]),
        "mask_token": model.vocab - 1,
    }
    if published := _PUBLISHED_DFLASH.get(replace(model, mtp=False, fused_experts=False)):
        sizes |= _PUBLISHED_HEADS | published
    shared = ("hidden", "vocab", "context", "rope_base", "norm_epsilon")
    return DflashShape(**_QWEN3 | sizes | {name: getattr(model, name) for name in shared})


class Slot(NamedTuple):
    """A tensor's place in a model. `role` is its GGUF name without layer and ".weight"."""

    layer: int | None
    role: str
    dims: tuple[int, ...]  # contiguous dimension last

    @property
    def name(self) -> str:
        prefix = "" if self.layer is None else f"blk.{self.layer}."
        return prefix + self.role + ("" if self.role in ("ssm_a", "ssm_dt.bias") else ".weight")

    @property
    def is_matrix(self) -> bool:
        """Whether a file may store it in a type narrower than F32."""
        return len(self.dims) >= 2 and self.role not in ("ssm_conv1d", *ROUTER_ROLES)

    @property
    def has_experts(self) -> bool:
        """Whether its first dimension counts experts."""
        return self.role.endswith("_exps")


def slots(shape: Shape) -> Iterator[Slot]:
    """Every tensor of the model, in file order."""
    yield from (Slot(None, role, dims) for role, dims in _outside_layers(shape).items())
    for layer in range(shape.layers + shape.mtp):
        roles = _attention(shape) if shape.is_attention(layer) else _gdn(shape)
        roles["post_attention_norm" if shape.hybrid else "ffn_norm"] = (shape.hidden,)
        roles |= _experts(shape) if shape.experts else _feed_forward(shape)
        if layer == shape.layers:
            roles |= _mtp(shape)
        yield from (Slot(layer, role, dims) for role, dims in roles.items())


_Roles = dict[str, tuple[int, ...]]


def _outside_layers(shape: Shape) -> _Roles:
    row, table = (shape.hidden,), (shape.vocab, shape.hidden)
    if isinstance(shape, DflashShape):
        fuse = (shape.hidden, len(shape.taps) * shape.hidden)
        return {"fc": fuse, "enc.output_norm": row, "output_norm": row}
    return {"token_embd": table, "output_norm": row} | ({} if shape.tied else {"output": table})


def _attention(shape: Shape) -> _Roles:
    outputs, keys = shape.heads * shape.head_width, shape.kv_heads * shape.head_width
    return {
        "attn_norm": (shape.hidden,),
        "attn_q": (2 * outputs if shape.hybrid else outputs, shape.hidden),
        "attn_k": (keys, shape.hidden),
        "attn_v": (keys, shape.hidden),
        "attn_q_norm": (shape.head_width,),
        "attn_k_norm": (shape.head_width,),
        "attn_output": (shape.hidden, outputs),
    }


def _gdn(shape: Shape) -> _Roles:
    channels = 2 * shape.gdn_keys + shape.gdn_values
    return {
        "attn_norm": (shape.hidden,),
        "attn_qkv": (channels, shape.hidden),
        "attn_gate": (shape.gdn_values, shape.hidden),
        "ssm_alpha": (shape.value_heads, shape.hidden),
        "ssm_beta": (shape.value_heads, shape.hidden),
        "ssm_conv1d": (channels, CONV_TAPS),
        "ssm_dt.bias": (shape.value_heads,),
        "ssm_a": (shape.value_heads,),
        "ssm_norm": (shape.gdn_width,),
        "ssm_out": (shape.hidden, shape.gdn_values),
    }


def _feed_forward(shape: Shape, suffix: str = "") -> _Roles:
    return {
        f"ffn_gate{suffix}": (shape.ffn, shape.hidden),
        f"ffn_up{suffix}": (shape.ffn, shape.hidden),
        f"ffn_down{suffix}": (shape.hidden, shape.ffn),
    }


def _experts(shape: Shape) -> _Roles:
    count, width = shape.experts, shape.expert_ffn
    roles: _Roles = {"ffn_gate_inp": (count, shape.hidden)}
    if shape.fused_experts:
        roles["ffn_gate_up_exps"] = (count, 2 * width, shape.hidden)
    else:
        roles["ffn_gate_exps"] = roles["ffn_up_exps"] = (count, width, shape.hidden)
    roles["ffn_down_exps"] = (count, shape.hidden, width)
    if shape.ffn:
        roles["ffn_gate_inp_shexp"] = (shape.hidden,)
        roles |= _feed_forward(shape, "_shexp")
    return roles


def _mtp(shape: Shape) -> _Roles:
    return {
        "nextn.eh_proj": (shape.hidden, 2 * shape.hidden),
        "nextn.enorm": (shape.hidden,),
        "nextn.hnorm": (shape.hidden,),
        "nextn.shared_head_norm": (shape.hidden,),
    }
