"""Time on the device, without the host's share."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import torch

Call = Callable[[], object]

WARM_UPS = 2
REPLAYS = 11
MIN_CALLS = 4  # in a graph, so that the gap between two replays hardly counts
L2_MULTIPLE = 4  # the rotating inputs are this many times the size of L2


@dataclass(frozen=True)
class Timing:
    """The median of one call, and (slowest - fastest) / median over the replays."""

    microseconds: float
    spread: float


class Copyable(Protocol):
    @property
    def nbytes(self) -> int: ...

    def copy(self) -> Self: ...


Inputs = TypeVar("Inputs", bound=Copyable)


def rotation(inputs: Inputs, device: str, least: int = 1) -> list[Inputs]:
    """Enough copies that each has left the L2 cache before its turn comes again."""
    cache = torch.cuda.get_device_properties().L2_cache_size if device == "cuda" else 0
    count = max(least, math.ceil(L2_MULTIPLE * cache / inputs.nbytes))
    return [inputs, *(inputs.copy() for _ in range(count - 1))]


def time_calls(calls: Sequence[Call], device: str, replays: int = REPLAYS) -> Timing:
    """Times the calls in a row: on a GPU, replayed from a CUDA graph."""
    calls[0]()  # compiles, tunes and reports errors outside the capture
    calls = list(calls) * math.ceil(MIN_CALLS / len(calls))
    measure = _replay_seconds if device == "cuda" else _host_seconds
    seconds = measure(calls, WARM_UPS + replays)[WARM_UPS:]
    median = statistics.median(seconds)
    return Timing(1e6 * median / len(calls), (max(seconds) - min(seconds)) / median)


def _replay_seconds(calls: Sequence[Call], replays: int) -> list[float]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        # Freed results would all get one buffer, which would then never leave L2.
        results = [call() for call in calls]
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(replays + 1)]
    marks[0].record()
    for mark in marks[1:]:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    del results
    return [1e-3 * start.elapsed_time(end) for start, end in itertools.pairwise(marks)]


def _host_seconds(calls: Sequence[Call], rounds: int) -> list[float]:
    marks = [time.perf_counter()]
    for _ in range(rounds):
        for call in calls:
            call()
        marks.append(time.perf_counter())
    return [end - start for start, end in itertools.pairwise(marks)]


@dataclass(frozen=True)
class Limits:
    """What this device reaches in a long copy (read plus written) and a large matrix product."""

    bytes_per_second: float
    flops_per_second: float

    @classmethod
    def measure(cls, device: str) -> Self:
        gpu = device == "cuda"
        floats, side, dtype = (2**28, 8192, torch.bfloat16) if gpu else (2**22, 256, torch.float32)
        source = torch.randn(floats, device=device)
        target = torch.empty_like(source)
        matrix = torch.randn(side, side, dtype=dtype, device=device)
        # Negating keeps the copy in a kernel; a graph may give a plain one to a copy engine.
        copy = time_calls([lambda: torch.neg(source, out=target)], device)
        product = time_calls([lambda: matrix @ matrix.T], device, replays=3)
        return cls(2e6 * source.nbytes / copy.microseconds, 2e6 * side**3 / product.microseconds)

    def floor(self, moved_bytes: int, flops: int) -> float:
        """In microseconds."""
        return 1e6 * max(moved_bytes / self.bytes_per_second, flops / self.flops_per_second)
