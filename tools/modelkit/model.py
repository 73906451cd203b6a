"""A model apart from its file format. Weights follow GGUF's conventions."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from .shape import Shape, Slot, slots
from .vocabulary import Vocabulary

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
_Result = TypeVar("_Result")

_TENSORS_IN_FLIGHT = 16


class PooledExperts(NamedTuple):
    """Experts whose blocks repeat, in a fraction of their size: gathered one expert at a time."""

    pool: Bytes  # [distinct blocks][bytes]
    picks: NDArray[np.int64]  # [experts][blocks]

    def expert(self, index: int) -> Bytes:
        return np.asarray(self.pool.take(self.picks[index], axis=0))


@dataclass(frozen=True)
class Model:
    """Tensors are produced on demand, so a model may be larger than memory."""

    name: str
    shape: Shape
    vocabulary: Vocabulary
    type_of: Callable[[Slot], Type]
    bytes_of: Callable[[Slot], Bytes | PooledExperts]
    extra_metadata: dict[str, Any] = field(default_factory=dict)

    def values_of(self, slot: Slot) -> Floats:
        """The tensor's exact values."""
        rows = np.concatenate(list(self.pieces_of(slot))).reshape(*slot.dims[:-1], -1)
        return gguf.dequantize(rows, self.type_of(slot))

    def pieces_of(self, slot: Slot) -> Iterator[Bytes]:
        """The tensor's bytes, in consecutive flat arrays."""
        data = self.bytes_of(slot)
        pieces = (
            map(data.expert, range(slot.dims[0])) if isinstance(data, PooledExperts) else [data]
        )
        return (piece.ravel() for piece in pieces)

    def map_slots(self, produce: Callable[[Slot], _Result]) -> Iterator[tuple[Slot, _Result]]:
        """Runs `produce` on a few tensors at a time, and yields the results in file order."""
        every = list(slots(self.shape))
        with ThreadPoolExecutor(_TENSORS_IN_FLIGHT) as threads:
            yield from zip(every, threads.map(produce, every), strict=True)


def encode(values: NDArray[Any], kind: Type) -> Bytes:
    """Rounds to one of the types that need no search: F32, F16, BF16 or Q8_0."""
    row = np.ascontiguousarray(values, np.float32).reshape(1, -1)  # gguf is slow on many short rows
    return gguf.quantize(row, kind).view(np.uint8).reshape(*values.shape[:-1], -1)
