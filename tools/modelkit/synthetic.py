"""Models with random weights, scaled so that every layer shows in the logits."""

import math
import zlib
from dataclasses import dataclass, replace
from enum import StrEnum

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from .mixes import MIXES
from .model import Bytes, Floats, Model, PooledExperts, encode
from .random_blocks import block_values, random_matrix
from .shape import ROUTER_ROLES, DflashShape, Shape, Slot, slots
from .vocabulary import made_up_vocabulary


class Activations(StrEnum):
    """How large a model's activations are. Half precision ends at 65,504."""

    NORMAL = "normal"
    LARGE = "large"  # residual, feed-forward, attention values and GDN values all pass 1e5
    SPIKED = "spiked"  # two residual channels hold 1e5 while the others stay near 1


class Routing(StrEnum):
    """How tokens spread over a layer's experts."""

    EVEN = "even"
    SKEWED = "skewed"  # with 8 of 256, the busiest tenth takes about half of the choices


_LOGIT_DEVIATION = 3
_VECTOR_STEP = 2.0**-6  # keeps small tensors exact in BF16, with or without a norm's offset

# Every branch's output grows by the same factor, which the next norm takes out again. The
# embedding grows less, so that it still fits in F16.
_LARGE_GAINS = dict.fromkeys(
    ("attn_qkv", "ssm_norm", "attn_v", "ffn_up", "ffn_up_exps", "ffn_up_shexp"), 2.0**15
)
_LARGE_GAINS["token_embd"] = 2.0**13

# DFlash's masks differ only in what they attend to, so diffuse attention would draft one token.
_DFLASH_GAINS = {"attn_q_norm": 4, "attn_output": 2}

_SPIKE = 1e5
_SPIKE_CHANNELS = [5, 77]
_RESIDUAL_NORMS = ("attn_norm", "post_attention_norm", "ffn_norm", "output_norm")
_VARIANCE_PER_LAYER = 0.7  # what one layer adds to the residual stream, roughly

# Random layers add much the same vector to every token, and in a deep model it would make them
# favour the same experts. An embedding that grows with the depth keeps the tokens apart.
_LAYERS_PER_EMBEDDING = 4
_SKEW = 0.5  # the deviation of the logarithm of a router row's length; long rows win more often


def synthesize(
    shape: Shape,
    mix: str = "f32",
    seed: int = 1,
    activations: Activations = Activations.NORMAL,
    routing: Routing = Routing.EVEN,
) -> Model:
    """Packaging changes no weight: an MTP layer only adds tensors, and fusing only joins them."""
    _check(shape)
    weights = _Weights(shape, mix, seed, activations, routing)
    vocabulary = made_up_vocabulary(shape.vocab)
    if len(vocabulary.tokens) != shape.vocab:
        raise ValueError(f"the vocabulary needs at least {len(vocabulary.tokens)} tokens")
    if shape.tied and activations != Activations.NORMAL:
        raise ValueError(f"{activations} activations need an output matrix of their own")
    for slot in slots(shape):
        kind = weights.type_of(slot)
        if slot.is_matrix and slot.dims[-1] % block_values(kind):
            raise ValueError(f"{slot.name}: {slot.dims[-1]} columns do not fill {kind.name} blocks")
    return Model("random weights", shape, vocabulary, weights.type_of, weights.bytes_of)


def _check(shape: Shape) -> None:
    for many, few in (("heads", "kv_heads"), ("value_heads", "key_heads")):
        if getattr(shape, few) and getattr(shape, many) % getattr(shape, few):
            raise ValueError(f"{many} must be a multiple of {few}")
    if shape.used_experts > shape.experts:
        raise ValueError("used_experts must not exceed experts")
    if shape.experts and not (shape.used_experts and shape.expert_ffn):
        raise ValueError("experts need used_experts and expert_ffn")
    if shape.experts and shape.hybrid != bool(shape.ffn):
        raise ValueError("qwen35moe has a shared expert of width ffn, and qwen3moe has none")


@dataclass(frozen=True)
class _Weights:
    shape: Shape
    mix: str
    seed: int
    activations: Activations
    routing: Routing

    def type_of(self, slot: Slot) -> Type:
        if slot.role in ROUTER_ROLES and slot.layer == self.shape.layers and self.mix != "f32":
            return Type.BF16  # as in Unsloth's MTP layers
        if not slot.is_matrix or self._holds_spikes(slot):
            return Type.F32
        stored = _halves(slot)[0] if slot.role == "ffn_gate_up_exps" else slot
        return MIXES[self.mix](replace(self.shape, fused_experts=False), stored)

    def bytes_of(self, slot: Slot) -> Bytes | PooledExperts:
        if slot.role in ROUTER_ROLES:
            return encode(self._router(slot), self.type_of(slot))
        if not slot.is_matrix:
            gains = self._gain(slot) * self._spike_correction(slot)
            return encode(gains * _vector(self._rng(slot), slot), Type.F32)
        if slot.has_experts:
            return self._experts(slot, self.type_of(slot))
        pool, picks = self._matrix(slot, self.type_of(slot))
        data = pool.take(picks, axis=0)
        if self._holds_spikes(slot):
            data.view(np.float32).reshape(slot.dims)[:, _SPIKE_CHANNELS] = _SPIKE, -_SPIKE
        return data

    def _experts(self, slot: Slot, kind: Type) -> PooledExperts:
        if slot.role != "ffn_gate_up_exps":
            pool, picks = self._matrix(slot, kind)
            return PooledExperts(pool, picks.reshape(self.shape.experts, -1))
        gate, up = (self._experts(half, kind) for half in _halves(slot))
        picks = np.hstack([gate.picks, up.picks + len(gate.pool)])
        return PooledExperts(np.vstack([gate.pool, up.pool]), picks)

    def _matrix(self, slot: Slot, kind: Type) -> tuple[Bytes, NDArray[np.int64]]:
        only_looked_up = slot.role == "token_embd" and not self.shape.tied
        deviation = self._embedding_deviation() if only_looked_up else slot.dims[-1] ** -0.5
        return random_matrix(
            self._rng(slot), kind, math.prod(slot.dims), self._gain(slot) * deviation
        )

    def _router(self, slot: Slot) -> Floats:
        rng = self._rng(slot)
        rows = rng.normal(0, self.shape.hidden**-0.5, slot.dims)
        if self.routing == Routing.SKEWED and slot.role == "ffn_gate_inp":
            rows *= rng.lognormal(0, _SKEW, (self.shape.experts, 1))
        precision = Type.BF16 if self.mix == "bf16" else Type.F32
        return gguf.dequantize(encode(rows, precision), precision)

    def _rng(self, slot: Slot) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(slot.name.encode())])

    def _gain(self, slot: Slot) -> float:
        if isinstance(self.shape, DflashShape):
            return _DFLASH_GAINS.get(slot.role, 1)
        return _LARGE_GAINS.get(slot.role, 1) if self.activations == Activations.LARGE else 1

    def _embedding_deviation(self) -> float:
        deep_router = self.shape.experts and self.activations == Activations.NORMAL
        return max(1, self.shape.layers / _LAYERS_PER_EMBEDDING) if deep_router else 1

    def _holds_spikes(self, slot: Slot) -> bool:
        return self.activations == Activations.SPIKED and slot.role == "token_embd"

    def _spike_correction(self, slot: Slot) -> NDArray[np.float64]:
        """Spikes set a norm's divisor, so its weights bring the other channels back near 1."""
        correction = np.ones(slot.dims)
        if self.activations == Activations.SPIKED and slot.role in _RESIDUAL_NORMS:
            divisor = _SPIKE * math.sqrt(len(_SPIKE_CHANNELS) / self.shape.hidden)
            depth = self.shape.layers if slot.layer is None else slot.layer + 0.5
            correction *= divisor / math.sqrt(1 + _VARIANCE_PER_LAYER * depth)
            correction[_SPIKE_CHANNELS] = divisor / _SPIKE
        return correction


def _halves(fused: Slot) -> list[Slot]:
    experts, rows, columns = fused.dims
    roles = ("ffn_gate_exps", "ffn_up_exps")
    return [Slot(fused.layer, role, (experts, rows // 2, columns)) for role in roles]


def _vector(rng: np.random.Generator, slot: Slot) -> NDArray[np.float64]:
    match slot.role:
        case "ssm_a":
            return -np.exp(rng.uniform(-3, 2, slot.dims))
        case "ssm_dt.bias":
            values = rng.uniform(-5, 1, slot.dims)
        case "ssm_conv1d":
            values = rng.normal(0, 0.5, slot.dims)
        case "output_norm":
            values = _LOGIT_DEVIATION * rng.normal(1, 0.1, slot.dims)
        case _:
            values = rng.normal(1, 0.1, slot.dims)
    return np.round(values / _VECTOR_STEP) * _VECTOR_STEP
