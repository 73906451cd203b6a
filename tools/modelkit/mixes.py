"""Which type each matrix of a synthetic model gets."""

from collections.abc import Callable

from gguf import GGMLQuantizationType as Type

from .shape import Shape, Slot, slots

Mix = Callable[[Shape, Slot], Type]

TYPES = (
    *(Type.F32, Type.F16, Type.BF16),
    *(Type.Q8_0, Type.Q4_0, Type.Q4_1, Type.Q5_0, Type.Q5_1),
    *(Type.Q2_K, Type.Q3_K, Type.Q4_K, Type.Q5_K, Type.Q6_K),
    *(Type.IQ4_NL, Type.IQ4_XS, Type.IQ3_S, Type.MXFP4),
)

_SCATTER_STRIDE = 7  # shares no factor with the number of types


def _uniform(kind: Type) -> Mix:
    return lambda _shape, _slot: kind


def _scattered(shape: Shape, slot: Slot) -> Type:
    """Every type, with no regard for which matrices an engine would like to fuse."""
    matrices = [other for other in slots(shape) if other.is_matrix]
    return TYPES[_SCATTER_STRIDE * matrices.index(slot) % len(TYPES)]


def _q4_k_m(overrides: dict[str, Type]) -> Mix:
    """llama.cpp's Q4_K_M recipe, with a publisher's changes to it."""

    def choose(shape: Shape, slot: Slot) -> Type:
        if slot.role == "nextn.eh_proj":
            return Type.Q8_0
        if slot.role in overrides:
            return overrides[slot.role]
        if slot.layer is None:
            return Type.Q6_K if slot.role == "output" or shape.tied else Type.Q4_K
        first, last = shape.layers // 8, 7 * shape.layers // 8
        wider_layer = not first <= slot.layer < last or (slot.layer - first) % 3 == 2
        wider_role = slot.role in ("ffn_down", "ffn_down_exps", "attn_v", "attn_qkv")
        return Type.Q6_K if wider_layer and wider_role else Type.Q4_K

    return choose


def _dynamic(gate_up: Type, down: Type, output: Type, wide_layer: int | None = None) -> Mix:
    """Unsloth's recipe for experts: they alone are narrow, less so in a few layers."""

    def choose(shape: Shape, slot: Slot) -> Type:
        if slot.role == "ffn_down_exps":
            wider_layers = (shape.layers - 6, shape.layers - 2, shape.layers - 1, wide_layer)
            return Type.Q6_K if slot.layer in wider_layers else down
        if slot.has_experts:
            return Type.Q5_K if slot.layer == wide_layer else gate_up
        others = {"output": output, "ssm_alpha": Type.F32, "ssm_beta": Type.F32}
        return others.get(slot.role, Type.Q8_0)

    return choose


MIXES: dict[str, Mix] = {
    **{kind.name.lower(): _uniform(kind) for kind in TYPES},
    "scattered": _scattered,
    # As in Unsloth's files of Qwen3.5 and of Qwen3.6.
    "q4_k_m": _q4_k_m(
        {"ssm_alpha": Type.Q8_0, "ssm_beta": Type.Q8_0, "ssm_out": Type.Q5_K, "attn_qkv": Type.Q5_K}
    ),
    "q4_k_m-3.6": _q4_k_m({"ssm_alpha": Type.F32, "ssm_beta": Type.F32, "ssm_out": Type.Q5_K}),
    "ud-q4_k_m": _dynamic(Type.Q4_K, Type.Q5_K, output=Type.Q6_K),
    "ud-iq4_xs": _dynamic(Type.IQ3_S, Type.IQ4_XS, output=Type.Q6_K),
    "mxfp4_moe": _dynamic(Type.MXFP4, Type.Q5_K, output=Type.Q8_0, wide_layer=1),
}
