"""A model apart from its file format. Weights follow GGUF's conventions."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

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


@dataclass(frozen=True)
class Model:
    """Tensors are produced on demand, so a model may be larger than memory."""

    name: str
    shape: Shape
    vocabulary: Vocabulary
    type_of: Callable[[Slot], Type]
    bytes_of: Callable[[Slot], Bytes]
    extra_metadata: dict[str, Any] = field(default_factory=dict)

    def values_of(self, slot: Slot) -> Floats:
        """The tensor's exact values."""
        rows = self.bytes_of(slot).reshape(*slot.dims[:-1], -1)
        return gguf.dequantize(rows, self.type_of(slot))

    def map_slots(self, produce: Callable[[Slot], _Result]) -> Iterator[tuple[Slot, _Result]]:
        """Runs `produce` on a few tensors at a time, and yields the results in file order."""
        every = list(slots(self.shape))
        with ThreadPoolExecutor(_TENSORS_IN_FLIGHT) as threads:
            for first in range(0, len(every), _TENSORS_IN_FLIGHT):
                batch = every[first : first + _TENSORS_IN_FLIGHT]
                yield from zip(batch, threads.map(produce, batch), strict=True)


def encode(values: NDArray[Any], kind: Type) -> Bytes:
    """Rounds to one of the types that need no search: F32, F16, BF16 or Q8_0."""
    return gguf.quantize(np.ascontiguousarray(values, np.float32), kind).view(np.uint8)
