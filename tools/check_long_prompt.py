#!/usr/bin/env python3
"""Reads one long prompt in two ways, and checks its memory and its last logits.

The prompt is random tokens. It is read whole, in the engine's own passes, and then in pieces that
end inside chunks and pages. The logits must be finite and agree. On a GPU, which must be otherwise
idle, each run must also keep to its plan and the room that a plan leaves to spare.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from modelkit.agreement import MAX_MEAN_KL, Scorer, compare
from modelkit.model import Floats
from modelkit.paths import PROGRAM
from modelkit.routing import Choices

MIB = 2**20
SPARE_BYTES = 256 * MIB  # what the planner leaves free, for kernels and the driver's own needs
POLL_SECONDS = 0.1
# The mean can hide one bad row. A row's own bound is wide, as a near tie may give it other experts.
MAX_ROW_KL = 50 * MAX_MEAN_KL
PLAN_PARTS = {"weights": "weight", "state": "state", "KV": "kv", "scratch": "scratch"}

Scores = tuple[Floats, Choices | None]


class Gauge(NamedTuple):
    """The GPU's free bytes, with no program on it and with a bare CUDA context."""

    idle: int
    with_context: int


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    finished = subprocess.run(words, capture_output=True, errors="replace", check=False)
    if finished.returncode:
        cause = (finished.stderr or finished.stdout).strip().rpartition("\n")[2]
        raise ChildProcessError(f"{words[0]}: status {finished.returncode}: {cause}")
    return finished.stdout


def free_bytes() -> int:
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    query = "--query-gpu=memory.free", "--format=csv,noheader,nounits"
    return int(output_of("nvidia-smi", f"--id={gpu}", *query)) * MIB


def least_free_during(run: Future[Scores]) -> int:
    least = free_bytes()
    while wait([run], POLL_SECONDS).not_done:
        least = min(least, free_bytes())
    return least


def mib(size: int) -> str:
    return f"{size / MIB:,.0f} MiB"


class Check:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.faults: list[str] = []
        idle = free_bytes() if options.device == "cuda" else None
        # Like `score`, it makes a context and plans without a drafter, but it loads nothing.
        command = [options.sluice, "inspect", options.model, "--device", options.device, "--json"]
        self.about: dict[str, Any] = json.loads(
            output_of(*command, "-c", options.tokens, "--draft", 0)
        )
        self.plan: dict[str, int] = self.about["memory"]
        self.gauge = None if idle is None else Gauge(idle, self.plan["free_bytes"])
        ids = np.random.default_rng(1).integers(self.about["shape"]["tokens"], size=options.tokens)
        self.tokens: list[int] = ids.tolist()

    def print_plan(self) -> None:
        parts = [f"{name} {mib(self.plan[f'{key}_bytes'])}" for name, key in PLAN_PARTS.items()]
        print(f"{self.options.model.name}, {len(self.tokens):,} tokens, {self.about['device']}")
        print(f"plan: {mib(self.plan['planned_bytes'])} ({', '.join(parts)})")
        if self.gauge:
            print(f"a bare CUDA context: {mib(self.gauge.idle - self.gauge.with_context)}")
        else:
            print("memory is measured only on a GPU")

    def score(self, *flags: object) -> Scores:
        scorer = Scorer(self.options.sluice, self.options.device)
        work = self.options.model, self.tokens, "prefill", "--last", self.options.last
        if self.about["shape"]["experts"]["count"]:
            return scorer.logits_and_experts(*work, *flags)
        return scorer.logits(*work, *flags), None

    def read(self, manner: str, *flags: object) -> Scores:
        start = time.monotonic()
        with ThreadPoolExecutor(1) as pool:
            run = pool.submit(self.score, *flags)
            least_free = least_free_during(run) if self.gauge else 0
        scores = run.result()
        print(f"{manner}: {time.monotonic() - start:.1f} s, with the load", flush=True)
        if self.gauge:
            self.judge_memory(self.gauge, least_free, manner)
        return scores

    def judge_memory(self, gauge: Gauge, least_free: int, manner: str) -> None:
        used = gauge.with_context - least_free
        excess = used - self.plan["planned_bytes"]
        print(
            f"  peak {mib(gauge.idle - least_free)}; less the context {mib(used)}, "
            f"which is the plan {excess / MIB:+,.0f} MiB, of {mib(SPARE_BYTES)} to spare",
            flush=True,
        )
        if excess > SPARE_BYTES:
            self.faults.append(f"{manner}, it took {mib(excess)} more than its plan")
        if used < self.plan["weight_bytes"]:
            self.faults.append(f"{manner}, nvidia-smi did not see the weights in memory")

    def judge_scores(self, whole: Scores, cut: Scores) -> None:
        (logits, experts), (cut_logits, cut_experts) = whole, cut
        if not (np.isfinite(logits).all() and np.isfinite(cut_logits).all()):
            self.faults.append("a logit is not finite")
            return
        agreement, last = compare(logits, cut_logits), compare(logits[-1:], cut_logits[-1:])
        bits = "equal" if logits.tobytes() == cut_logits.tobytes() else "different"
        print(f"the last {len(logits)} rows are finite, and their bits are {bits}\n  {agreement}")
        difference = np.abs(logits - cut_logits).max()
        print(f"  largest difference {difference:.3g}, in logits up to {np.abs(logits).max():.3g}")
        best = f"{logits[-1].argmax()} and {cut_logits[-1].argmax()}"
        print(f"  the very last: KL {last.mean_kl:.2e}, top tokens {best}")
        if experts is not None and cut_experts is not None:
            rerouted = (np.sort(experts) != np.sort(cut_experts)).any(-1).mean()
            print(f"  a layer chose other experts for {rerouted:.2%} of the rows")
        # Over so few rows, the top tokens would mostly count near ties.
        if agreement.mean_kl > MAX_MEAN_KL:
            self.faults.append(f"the mean KL divergence is above {MAX_MEAN_KL}")
        if agreement.max_kl > MAX_ROW_KL:
            self.faults.append(f"the KL divergence of a row is above {MAX_ROW_KL}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("model", type=Path)
    add("--sluice", type=Path, default=PROGRAM, help="($SLUICE, or ours)")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="(cuda)")
    add("-n", "--tokens", type=int, default=262144, metavar="N", help="of the prompt (262144)")
    # With these two, the last cut falls among the rows that are compared.
    add("--piece", type=int, default=3011, metavar="N", help="tokens of a piece (3011)")
    add("--last", type=int, default=256, metavar="N", help="rows of logits to compare (256)")
    options = parser.parse_args()
    if not 0 < options.piece < options.tokens:
        parser.error("a piece must have tokens, and fewer than the prompt")
    return options


def main() -> None:
    options = parse_options()
    try:
        check = Check(options)
        check.print_plan()
        whole = check.read("read whole")
        cut = check.read(f"read in pieces of {options.piece:,}", "--piece", options.piece)
    except (OSError, ValueError) as error:
        sys.exit(f"FAILED: {error}")
    check.judge_scores(whole, cut)
    if check.faults:
        sys.exit(f"FAILED: {'; '.join(check.faults)}")
    print("passed")


if __name__ == "__main__":
    main()
