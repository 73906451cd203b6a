"""Models with random weights, scaled so that every layer shows in the logits."""

import math
import zlib
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from .mixes import MIXES
from .model import Bytes, Model, encode
from .random_blocks import block_values, random_matrix
from .shape import Shape, Slot, slots
from .vocabulary import made_up_vocabulary


class Activations(StrEnum):
    """How large a model's activations are. Half precision ends at 65,504."""

    NORMAL = "normal"
    LARGE = "large"  # residual, feed-forward, attention values and GDN values all pass 1e5
    SPIKED = "spiked"  # two residual channels hold 1e5 while the others stay near 1


_LOGIT_DEVIATION = 3
_VECTOR_STEP = 2.0**-6  # keeps small tensors exact in BF16, with or without a norm's offset

# Every branch's output grows by the same factor, which the next norm takes out again. The
# embedding grows less, so that it still fits in F16.
_LARGE_GAINS = dict.fromkeys(("attn_qkv", "ssm_norm", "attn_v", "ffn_up"), 2.0**15)
_LARGE_GAINS["token_embd"] = 2.0**13

_SPIKE = 1e5
_SPIKE_CHANNELS = [5, 77]
_RESIDUAL_NORMS = ("attn_norm", "post_attention_norm", "ffn_norm", "output_norm")
_VARIANCE_PER_LAYER = 0.7  # what one layer adds to the residual stream, roughly


def synthesize(
    shape: Shape, mix: str = "f32", seed: int = 1, activations: Activations = Activations.NORMAL
) -> Model:
    """A tensor depends on the seed and its own name, never on which other tensors there are."""
    weights = _Weights(shape, mix, seed, activations)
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


@dataclass(frozen=True)
class _Weights:
    shape: Shape
    mix: str
    seed: int
    activations: Activations

    def type_of(self, slot: Slot) -> Type:
        if not slot.is_matrix or self._holds_spikes(slot):
            return Type.F32
        return MIXES[self.mix](self.shape, slot)

    def bytes_of(self, slot: Slot) -> Bytes:
        rng = np.random.default_rng([self.seed, zlib.crc32(slot.name.encode())])
        gain = _LARGE_GAINS.get(slot.role, 1) if self.activations == Activations.LARGE else 1
        if not slot.is_matrix:
            return encode(gain * self._spike_correction(slot) * _vector(rng, slot), Type.F32)
        only_looked_up = slot.role == "token_embd" and not self.shape.tied
        deviation = gain * (1 if only_looked_up else slot.dims[1] ** -0.5)
        data = random_matrix(rng, self.type_of(slot), math.prod(slot.dims), deviation)
        if self._holds_spikes(slot):
            data.view(np.float32).reshape(slot.dims)[:, _SPIKE_CHANNELS] = _SPIKE, -_SPIKE
        return data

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
