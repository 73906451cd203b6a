"""What every group of a run shares, and its cases as (sequences, tokens)."""

from collections.abc import Iterable
from dataclasses import dataclass

from gdnbench.inputs import CHUNK, Case
from gdnbench.peer import Fla
from gdnbench.report import Report
from gdnbench.timing import Limits

Sizes = Iterable[tuple[int, int]]

CHUNKED = [*((1, tokens) for tokens in (107, 512, 936, 2048, 3399, 8192, 32768)), (8, 1024)]
DECODE = [(sequences, 1) for sequences in (1, 8, 64, 256)]
VERIFY = [(1, 4), (1, 16)]
LONG = [(1, tokens) for tokens in (65536, 131072, 262144)]
CROSSOVER = [(sequences, tokens) for sequences in (1, 8, 64) for tokens in (4, 8, 16, 32, 64, 128)]

CPU_SEQUENCES, CPU_TOKENS = 2, CHUNK + 2


@dataclass(frozen=True)
class Run:
    device: str
    value_heads: list[int]
    fla: Fla | None
    limits: Limits
    report: Report

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    def cases(self, sizes: Sizes) -> list[Case]:
        """On the CPU, which only shows that the benchmark works, they are cut down."""
        if not self.on_gpu:
            sizes = (
                (min(count, CPU_SEQUENCES), min(length, CPU_TOKENS)) for count, length in sizes
            )
        distinct = dict.fromkeys(sizes)
        return [Case(heads, *size) for heads in self.value_heads for size in distinct]
