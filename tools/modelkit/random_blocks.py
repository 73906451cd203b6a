"""Random weights made directly in their stored form, which is far quicker than quantizing."""

import math
from dataclasses import dataclass

import numpy as np
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from .model import Bytes, encode

_POOL_BLOCKS = 20011  # a large matrix is drawn, block by block, from this many distinct ones
_FLOAT_BLOCK = 32
_INT8_RMS = 127 / math.sqrt(3)
_SIX_BIT_RMS = 64 / math.sqrt(12)
_SUB_SCALES, _SUB_SCALE_RMS = (24, 64), 45
_Q2_SCALES, _Q2_SCALE_RMS = (6, 16), 10.9
_IQ4_RMS = 67.4
_MXFP4_RMS, _MXFP4_UNIT_EXPONENT = 5.85, 128

# Types in which any bits are valid around one fp16 scale: where that scale lies, and the root
# mean square of the values when it is 1.
_ONE_SCALE = {
    Type.Q4_0: (0, 16 / math.sqrt(12)),
    Type.Q5_0: (0, 32 / math.sqrt(12)),
    Type.Q3_K: (108, 8 / math.sqrt(12) * _SIX_BIT_RMS),
    Type.IQ4_NL: (0, _IQ4_RMS),
    Type.IQ4_XS: (0, _IQ4_RMS * _SIX_BIT_RMS),
    Type.IQ3_S: (0, 142),
}


def block_values(kind: Type) -> int:
    """A matrix needs a multiple of this many columns."""
    return max(GGML_QUANT_SIZES[kind][0], _FLOAT_BLOCK)


def random_matrix(
    rng: np.random.Generator, kind: Type, values: int, deviation: float
) -> tuple[Bytes, NDArray[np.int64]]:
    """`values` weights with mean zero and about the given standard deviation: a pool of
    blocks, and which of them comes at each place."""
    count = values // block_values(kind)
    pool = _blocks(rng, kind, min(count, _POOL_BLOCKS), deviation)
    picks = np.arange(count) if count == len(pool) else rng.integers(len(pool), size=count)
    return pool, picks


def _blocks(rng: np.random.Generator, kind: Type, count: int, deviation: float) -> Bytes:
    if kind in (Type.F32, Type.F16, Type.BF16):
        return encode(deviation * rng.standard_normal((count, _FLOAT_BLOCK)), kind)
    draw = _Draw(rng, deviation * rng.uniform(0.8, 1.2, (count, 1)))
    match kind:
        case Type.Q8_0:
            parts = [_half(draw.spread / _INT8_RMS), draw.signed(32)]
        case Type.Q6_K:
            step = _half(draw.spread / (_INT8_RMS * _SIX_BIT_RMS))
            parts = [draw.bits(192), draw.signed(16), step]
        case Type.Q4_K | Type.Q5_K:
            parts = draw.with_minimums(width=4 if kind == Type.Q4_K else 5)
        case Type.Q4_1 | Type.Q5_1:
            parts = draw.with_offset(width=4 if kind == Type.Q4_1 else 5)
        case Type.Q2_K:
            parts = draw.q2_k()
        case Type.MXFP4:
            parts = draw.mxfp4()
        case _:
            parts = draw.with_one_scale(kind)
    return np.hstack(parts)


@dataclass(frozen=True)
class _Draw:
    """Draws the fields of many blocks at once: a row for each block."""

    rng: np.random.Generator
    spread: NDArray[np.float64]  # each block's standard deviation

    def integers(self, low: int, high: int, size: int) -> Bytes:
        return self.rng.integers(low, high, (len(self.spread), size), dtype=np.uint8)

    def bits(self, size: int) -> Bytes:
        return self.integers(0, 256, size)

    def signed(self, size: int) -> Bytes:
        return self.rng.integers(-127, 128, (len(self.spread), size), dtype=np.int8).view(np.uint8)

    def with_one_scale(self, kind: Type) -> list[Bytes]:
        """The codes lean to one side, which scales of either sign cancel."""
        place, rms = _ONE_SCALE[kind]
        step = _half(self.rng.choice([-1, 1], self.spread.shape) * self.spread / rms)
        rest = self.bits(GGML_QUANT_SIZES[kind][1] - step.shape[1])
        return [rest[:, :place], step, rest[:, place:]]

    def with_offset(self, width: int) -> list[Bytes]:
        step = self.spread / (2**width / math.sqrt(12))
        middle = (2**width - 1) / 2 + self.rng.uniform(-1, 1, step.shape)
        return [_half(step), _half(-step * middle), self.bits(4 * width)]

    def with_minimums(self, width: int) -> list[Bytes]:
        """Minimums follow the scales closely, which keeps each sub-block nearly centred, but differ
        from them, so that a reader which confuses the two gets other weights."""
        scales = self.integers(*_SUB_SCALES, 8)
        step = self.spread / (_SUB_SCALE_RMS * 2**width / math.sqrt(12))
        minimums = (scales ^ (self.bits(8) & 7)).astype(np.uint8)
        header = [_half(step), _half(step * (2**width - 1) / 2), _pack(scales, minimums)]
        return [*header, self.bits(32 * width)]

    def q2_k(self) -> list[Bytes]:
        scales = self.integers(*_Q2_SCALES, 16)
        step = self.spread / (_Q2_SCALE_RMS * 4 / math.sqrt(12))
        packed = (scales | (scales ^ (self.bits(16) & 1)) << 4).astype(np.uint8)
        return [packed, self.bits(64), _half(step), _half(step * 3 / 2)]

    def mxfp4(self) -> list[Bytes]:
        """Scales are powers of two: the two nearest are mixed so as to give the right variance."""
        variance = (self.spread / _MXFP4_RMS) ** 2
        below = (np.frexp(variance)[1] - 1) // 2
        above = self.rng.uniform(1, 4, below.shape) < np.ldexp(variance, -2 * below)
        return [(_MXFP4_UNIT_EXPONENT + below + above).astype(np.uint8), self.bits(16)]


def _half(values: NDArray[np.float64]) -> Bytes:
    return encode(values, Type.F16)


def _pack(scales: Bytes, minimums: Bytes) -> Bytes:
    """Packs eight 6-bit scales and eight minimums into the twelve bytes of Q4_K and Q5_K."""
    heads = [values[:, :4] | (values[:, 4:] >> 4 << 6) for values in (scales, minimums)]
    return np.hstack([*heads, (scales[:, 4:] & 15) | (minimums[:, 4:] << 4)]).astype(np.uint8)
