"""flash-linear-attention (FLA), tuned afresh for every shape that is timed."""

import gc
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest import mock

from gdnbench.inputs import Rule
from gdnbench.reference import Result
from gdnbench.timing import Call, time_calls

TUNING_REPLAYS = 3
# A graph of a few short launches ends before the host has started the next, so it needs more.
SHORT_MICROSECONDS = 25
SHORT_LAUNCHES = 32


class Fla:
    def __init__(self) -> None:
        # Where FlashQLA is installed, FLA would hand the work to it.
        os.environ["FLA_FLASH_QLA"] = "0"
        import fla
        import triton
        from fla.ops import gated_delta_rule

        self.versions = {"fla": fla.__version__, "triton": triton.__version__}
        self._triton, self._ops = triton, gated_delta_rule
        autotuner = triton.runtime.Autotuner
        self._tuners = [item for item in gc.get_objects() if issubclass(type(item), autotuner)]
        for tuner in self._tuners:
            tuner.cache_results = False  # a choice saved on disk would serve every length
            tuner.do_bench = _time_configuration

    def chunked(self, rule: Rule) -> Result:
        result: Result = self._ops.chunk_gated_delta_rule(**rule.tensors(), output_final_state=True)
        return result

    def recurrent(self, rule: Rule, value_first: bool) -> Result:
        result: Result = self._ops.fused_recurrent_gated_delta_rule(
            **rule.tensors(), output_final_state=True, state_v_first=value_first
        )
        return result

    def forget_tuning(self) -> None:
        """The autotuner's key leaves out the length, so it would keep its first choice."""
        for tuner in self._tuners:
            tuner.cache.clear()

    def compile_chunked(self, samples: Iterable[Rule]) -> None:
        """Compiles all configurations for these head counts and batch sizes, on all cores, and
        launches none. The autotuner would compile them one by one."""
        with ExitStack() as stack:
            pool = stack.enter_context(ThreadPoolExecutor(os.cpu_count()))
            # A configuration that does not compile is the autotuner's to reject.
            stack.enter_context(self._triton.AsyncCompileMode(pool, ignore_errors=True))
            for tuner in self._tuners:
                stack.enter_context(mock.patch.object(tuner, "run", partial(_compile, tuner)))
            for rule in samples:
                self.chunked(rule)


def _compile(tuner: Any, *arguments: object, warmup: bool, **keywords: object) -> None:
    tuner.warmup(*arguments, **keywords)


def _time_configuration(launch: Call, quantiles: Sequence[float]) -> list[float]:
    """Judges a configuration as the benchmark will: by its time on the device, in a graph."""
    microseconds = time_calls([launch], "cuda", TUNING_REPLAYS).microseconds
    if microseconds < SHORT_MICROSECONDS:
        microseconds = time_calls([launch] * SHORT_LAUNCHES, "cuda", TUNING_REPLAYS).microseconds
    return [microseconds] * len(quantiles)
