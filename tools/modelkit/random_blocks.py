"""Random weights made directly in their stored form, which is far quicker than quantizing."""

import math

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


def block_values(kind: Type) -> int:
    """A matrix needs a multiple of this many columns."""
    return max(GGML_QUANT_SIZES[kind][0], _FLOAT_BLOCK)


def random_matrix(rng: np.random.Generator, kind: Type, values: int, deviation: float) -> Bytes:
    """`values` weights with mean zero and about the given standard deviation."""
    count = values // block_values(kind)
    pool = _blocks(rng, kind, min(count, _POOL_BLOCKS), deviation)
    return pool if count == len(pool) else pool.take(rng.integers(len(pool), size=count), axis=0)


def _blocks(rng: np.random.Generator, kind: Type, count: int, deviation: float) -> Bytes:
    if kind in (Type.F32, Type.F16, Type.BF16):
        return encode(deviation * rng.standard_normal((count, _FLOAT_BLOCK)), kind)

    def bits(size: int) -> Bytes:
        return rng.integers(0, 256, (count, size), dtype=np.uint8)

    def signed(size: int) -> Bytes:
        return rng.integers(-127, 128, (count, size), dtype=np.int8).view(np.uint8)

    spread = deviation * rng.uniform(0.8, 1.2, (count, 1))
    if kind == Type.Q8_0:
        return np.hstack([_half(spread / _INT8_RMS), signed(32)])
    if kind == Type.Q6_K:
        return np.hstack([bits(192), signed(16), _half(spread / (_INT8_RMS * _SIX_BIT_RMS))])

    # Minimums follow the scales closely, which keeps each sub-block nearly centred, but differ
    # from them, so that a reader which confuses the two gets other weights.
    width = 4 if kind == Type.Q4_K else 5
    scales = rng.integers(*_SUB_SCALES, (count, 8), dtype=np.uint8)
    step = spread / (_SUB_SCALE_RMS * 2**width / math.sqrt(12))
    minimums = (scales ^ (bits(8) & 7)).astype(np.uint8)
    header = [_half(step), _half(step * (2**width - 1) / 2), _pack(scales, minimums)]
    return np.hstack([*header, bits(32 * width)])


def _half(values: NDArray[np.float64]) -> Bytes:
    return encode(values, Type.F16)


def _pack(scales: Bytes, minimums: Bytes) -> Bytes:
    """Packs eight 6-bit scales and eight minimums into the twelve bytes of Q4_K and Q5_K."""
    heads = [values[:, :4] | (values[:, 4:] >> 4 << 6) for values in (scales, minimums)]
    return np.hstack([*heads, (scales[:, 4:] & 15) | (minimums[:, 4:] << 4)]).astype(np.uint8)
