"""Which type each matrix of a synthetic model gets."""

import zlib
from collections.abc import Callable

from gguf import GGMLQuantizationType as Type

from .shape import Shape, Slot

Mix = Callable[[Shape, Slot], Type]

TYPES = (Type.F32, Type.F16, Type.BF16, Type.Q8_0, Type.Q4_K, Type.Q5_K, Type.Q6_K)


def _uniform(kind: Type) -> Mix:
    return lambda _shape, _slot: kind


def _scattered(_shape: Shape, slot: Slot) -> Type:
    """Every type, with no regard for which matrices an engine would like to fuse."""
    return TYPES[zlib.crc32(slot.name.encode()) % len(TYPES)]


def _q4_k_m(overrides: dict[str, Type]) -> Mix:
    """llama.cpp's Q4_K_M recipe, with a publisher's changes to it."""

    def choose(shape: Shape, slot: Slot) -> Type:
        if slot.role in overrides:
            return overrides[slot.role]
        if slot.layer is None:
            return Type.Q6_K if slot.role == "output" or shape.tied else Type.Q4_K
        first, last = shape.layers // 8, 7 * shape.layers // 8
        wider_layer = not first <= slot.layer < last or (slot.layer - first) % 3 == 2
        wider_role = slot.role in ("ffn_down", "attn_v", "attn_qkv")
        return Type.Q6_K if wider_layer and wider_role else Type.Q4_K

    return choose


MIXES: dict[str, Mix] = {
    **{kind.name.lower(): _uniform(kind) for kind in TYPES},
    "scattered": _scattered,
    # As in Unsloth's files of Qwen3.5 and of Qwen3.6.
    "q4_k_m": _q4_k_m(
        {"ssm_alpha": Type.Q8_0, "ssm_beta": Type.Q8_0, "ssm_out": Type.Q5_K, "attn_qkv": Type.Q5_K}
    ),
    "q4_k_m-3.6": _q4_k_m({"ssm_alpha": Type.F32, "ssm_beta": Type.F32, "ssm_out": Type.Q5_K}),
}
