#!/usr/bin/env python3
"""Compares Sluice with llama.cpp on the same files and device. It needs only the standard library.

For each model it searches for llama.cpp's best settings, and then runs the two programs in the
order A-B-B-A, so that a machine's drift falls on both alike. Neither speculates. A figure is the
median of a program's runs in both turns, and its spread is (fastest - slowest) / median.

On an H100, a llama.cpp built with GGML_CUDA_FORCE_CUBLAS reads most prompts of a dense model
faster. Name it with --other-build: each case then counts the faster one.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

Json = dict[str, Any]

LONG = 8192  # a case of more tokens than this is timed once a turn
SEARCH_DECODE = 32  # tokens
SEARCH_RUNS = 2  # the faster counts
TURNS = 2
MOST_LISTED = 64  # prompts, or depths, that one `sluice bench` takes
GRAPH_OPT = "GGML_CUDA_GRAPH_OPT"  # lets llama.cpp's decode run branches of a layer side by side


class RunError(Exception):
    """A program could not be run, or did not do what it was asked."""


class Case(NamedTuple):
    kind: str  # "prefill" or "decode"
    tokens: int
    depth: int

    @property
    def is_long(self) -> bool:
        return max(self.tokens, self.depth) > LONG

    def __str__(self) -> str:
        if self.kind == "prefill":
            return f"Prefill, {self.tokens:,} tokens"
        return f"Decode at depth {self.depth:,}"


class Settings(NamedTuple):
    micro_batch: int
    flash_attention: bool
    graph_opt: bool

    def __str__(self) -> str:
        flags = f"-ub {self.micro_batch} -fa {'on' if self.flash_attention else 'off'}"
        return f"{flags} {GRAPH_OPT}=1" if self.graph_opt else flags


class Trial(NamedTuple):
    """One test of llama-bench."""

    case: Case
    build: str  # the path of the program
    settings: Settings
    speeds: list[float]


@dataclass(frozen=True)
class Speed:
    """In tokens a second."""

    median: float
    slowest: float
    fastest: float
    runs: list[float]

    @classmethod
    def of(cls, runs: list[float]) -> "Speed":
        return cls(median(runs), min(runs), max(runs), runs)

    def __str__(self) -> str:
        return f"{self.median:,.1f} | {(self.fastest - self.slowest) / self.median:.1%}"


def listed(values: Sequence[Any]) -> str:
    return ",".join(map(str, values))


def of_kind(kind: str, cases: Sequence[Case]) -> list[Case]:
    return [case for case in cases if case.kind == kind]


def runs_of_a_turn(cases: list[Case], repeats: int) -> list[Case]:
    return [case for case in cases if not case.is_long] * (repeats - 1) + cases


def output_of(command: list[Any], environment: dict[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    try:
        finished = subprocess.run(
            words, capture_output=True, errors="replace", env=environment, check=False
        )
    except OSError as error:
        raise RunError(f"cannot run {words[0]}: {error.strerror}") from None
    if finished.returncode:
        cause = finished.stderr.strip().rpartition("\n")[2] or f"status {finished.returncode}"
        raise RunError(f"{' '.join(words)} failed: {cause}")
    return finished.stdout


def run_for_json(command: list[Any], environment: dict[str, str] | None = None) -> Any:
    start = time.monotonic()
    output = output_of(command, environment)
    print(f"{time.monotonic() - start:5.1f} s:", *command, file=sys.stderr)
    try:
        return json.loads(output)
    except ValueError:
        raise RunError(f"{command[0]} printed no JSON; is it the right program?") from None


def driver_version() -> str | None:
    try:
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        return output_of(query).partition("\n")[0]
    except RunError:
        return None


class Sluice:
    def __init__(self, options: argparse.Namespace, model: Path) -> None:
        self.options = options
        self.command = [options.sluice, "bench", model, "--json", "--device", options.device]
        self.command += options.thread_flags
        self.about: Json = {}
        self.speeds: dict[Case, list[float]] = defaultdict(list)

    def take_turn(self, cases: list[Case]) -> None:
        """Lists each case once for each run, so that one process serves long and short alike."""
        runs = runs_of_a_turn(cases, self.options.repeats)
        prompts = [case.tokens for case in of_kind("prefill", runs)]
        depths = [case.depth for case in of_kind("decode", runs)]
        command = [*self.command, "-r", 1, "-p", listed(prompts) or 0]
        command += ["-n", self.options.generate if depths else 0]
        report = run_for_json([*command, "--decode-depth", listed(depths) or 0])
        self.about = {"version": report["version"], "device": report["device"]}
        for result in report["results"]:
            case = Case(result["case"], result["tokens"], result["depth"])
            self.speeds[case].append(result["tokens_per_second"])


class Llama:
    def __init__(self, options: argparse.Namespace, build: str, model: Path) -> None:
        self.options = options
        self.build = build
        self.on_gpu = options.device != "cpu"
        self.command = [build, "-m", model, "-o", "json", *options.thread_flags]
        self.command += ["-b", max(options.micro_batches)]
        if self.on_gpu:
            self.command += ["-ngl", 999, "-fa", "on"]
        else:  # With -ngl 0 alone, a GPU would still help with prompts.
            self.command += ["-ngl", 0, "-dev", "none", "-fa", "on,off"]
        # Sluice takes the first card, and llama.cpp would spread over all that it can see.
        card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        self.environment = os.environ | {"CUDA_VISIBLE_DEVICES": card}
        self.about: Json = {}
        self.searched: list[Trial] = []
        self.micro_batch: int = min(options.micro_batches)
        self.graph_opt = False

    def run(
        self, cases: list[Case], micro_batches: list[int], runs: int, graph_opt: bool = False
    ) -> list[Trial]:
        """One process, which times every prompt at every depth: mix the kinds only at depth 0."""
        decodes = of_kind("decode", cases)
        command = [*self.command, "-ub", listed(micro_batches), "-r", runs]
        command += ["-p", listed([case.tokens for case in of_kind("prefill", cases)]) or 0]
        command += ["-n", decodes[0].tokens if decodes else 0]
        command += ["-d", listed([case.depth for case in decodes]) or 0]
        results = run_for_json(command, self.environment | {GRAPH_OPT: str(int(graph_opt))})
        return [self.read(result, graph_opt) for result in results]

    def read(self, result: Json, graph_opt: bool) -> Trial:
        if self.on_gpu and not result["gpu_info"]:
            raise RunError(f"{self.build} uses no GPU; build it for CUDA, or pass --device cpu")
        self.about = {
            "version": self.options.llama_version or result["build_commit"],
            "device": result["gpu_info" if self.on_gpu else "cpu_info"],
        }
        kind = "prefill" if result["n_prompt"] else "decode"
        case = Case(kind, result["n_prompt"] or result["n_gen"], result["n_depth"])
        settings = Settings(result["n_ubatch"], bool(result["flash_attn"]), graph_opt)
        return Trial(case, self.build, settings, result["samples_ts"])

    def run_with_graph_opt(self, cases: list[Case], sizes: list[int], runs: int) -> list[Trial]:
        """Nothing if that fails, as it does not suit every model."""
        try:
            return self.run(cases, sizes, runs, graph_opt=True)
        except RunError as error:
            print(f"going on without {GRAPH_OPT}: {error}", file=sys.stderr)
            return []

    def search(self, cases: list[Case]) -> None:
        """Tries the micro-batches on one prompt that fills the largest, and GRAPH_OPT on decode."""
        longest = max(case.tokens if case.kind == "prefill" else case.depth for case in cases)
        sizes = sorted(self.options.micro_batches)
        # A micro-batch beyond the first that holds the whole prompt changes nothing.
        sizes = sizes[: 1 + sum(size < longest for size in sizes)]
        prompt = [Case("prefill", min(longest, sizes[-1]), 0)] if len(sizes) > 1 else []
        decodes = self.on_gpu and of_kind("decode", cases)
        decode = [Case("decode", SEARCH_DECODE, 0)] if decodes else []
        if prompt or decode:
            self.searched += self.run(prompt + decode, sizes, SEARCH_RUNS)
        if prompt:
            self.micro_batch = self.best_found("prefill").micro_batch
        if decode:
            self.searched += self.run_with_graph_opt(decode, sizes, SEARCH_RUNS)
            self.graph_opt = self.best_found("decode").graph_opt

    def best_found(self, kind: str) -> Settings:
        trials = [trial for trial in self.searched if trial.case.kind == kind]
        return max(trials, key=lambda trial: max(trial.speeds)).settings

    def time_warm(self, cases: list[Case], graph_opt: bool = False) -> list[Trial]:
        """llama-bench's warm-up leaves the capture of CUDA graphs to the first timed run."""
        if not cases:
            return []
        work = cases, [self.micro_batch], 1 + TURNS * self.options.repeats
        trials = (self.run_with_graph_opt(*work) if graph_opt else []) or self.run(*work)
        return [trial._replace(speeds=trial.speeds[1:]) for trial in trials]

    def take_both_turns(self, cases: list[Case]) -> list[Trial]:
        """The turns are neighbours, so they share their loads and the filling of each depth."""
        prompts = of_kind("prefill", cases)
        trials = self.time_warm([case for case in prompts if not case.is_long])
        trials += self.time_warm(of_kind("decode", cases), self.graph_opt)
        # The passes of a long prompt differ, so there is no graph, and the warm-up is enough.
        if long_prompts := [case for case in prompts if case.is_long]:
            trials += self.run(long_prompts, [self.micro_batch], TURNS)
        return trials


def print_table(model: Path, rows: list[tuple[Speed, Trial]], name_builds: bool) -> None:
    print(
        f"\n| {model.name}, tok/s | Sluice | Spread | llama.cpp | Spread | Ratio | Its settings |"
    )
    print("|---|---:|---:|---:|---:|---:|---|")
    for ours, trial in rows:
        theirs = Speed.of(trial.speeds)
        ratio = ours.median / theirs.median
        settings = f"{trial.build} {trial.settings}" if name_builds else trial.settings
        print(f"| {trial.case} | {ours} | {theirs} | {ratio:.2f} | {settings} |")
    print()


def trial_json(trial: Trial) -> Json:
    speed = asdict(Speed.of(trial.speeds))
    manner = {"build": trial.build} | trial.settings._asdict()
    return trial.case._asdict() | {"llama.cpp": speed | manner}


def about_all(builds: list[Llama]) -> Json:
    versions = dict.fromkeys(build.about["version"] for build in builds)
    return builds[0].about | {"version": " or ".join(versions)}


def compare(options: argparse.Namespace, model: Path) -> Json:
    sluice, cases = Sluice(options, model), options.cases
    builds = [Llama(options, path, model) for path in [options.llama_bench, *options.other_build]]
    for build in builds:
        build.search(cases)
    sluice.take_turn(cases)
    trials = [trial for build in builds for trial in build.take_both_turns(cases)]
    sluice.take_turn(cases)

    trials.sort(key=lambda trial: median(trial.speeds))
    best = {trial.case: trial for trial in trials}
    rows = [(Speed.of(sluice.speeds[case]), best[case]) for case in cases]
    print_table(model, rows, name_builds=len(builds) > 1)
    programs = {"sluice": sluice.about, "llama.cpp": about_all(builds)}
    driver = driver_version() if builds[0].on_gpu else None
    on_driver = f", driver {driver}" if driver else ""
    for name, about in programs.items():
        print(f"{name} {about['version']} on {about['device']}{on_driver}", flush=True)
    return {
        "model": model.name,
        **programs,
        "driver": driver,
        "results": [trial_json(trial) | {"sluice": asdict(ours)} for ours, trial in rows],
        "search": [trial_json(trial) for build in builds for trial in build.searched],
    }


def numbers(text: str) -> list[int]:
    values = [int(item) for item in text.split(",") if item]
    if any(value < 0 for value in values):
        raise ValueError(text)
    return list(dict.fromkeys(values))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("llama_bench", help="the path of llama.cpp's llama-bench")
    add("models", type=Path, nargs="+", help="GGUF files")
    add("--other-build", action="append", default=[], metavar="PATH", help="of llama-bench")
    add("--sluice", default=os.environ.get("SLUICE", "build/sluice"), help="($SLUICE, or ours)")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="(cuda)")
    for flags, default, meaning in (
        (["-p", "--prompts"], [128, 512, 4096, 32768], "lengths of prefill"),
        (["-d", "--depths"], [0, 4096, 32768], "of decode"),
        (["--micro-batches"], [512, 1024, 2048, 4096], "to try for llama.cpp"),
    ):
        add(
            *flags,
            type=numbers,
            default=default,
            metavar="N,N",
            help=f"{meaning} ({listed(default)})",
        )
    add("-n", "--generate", type=int, default=128, metavar="N", help="tokens of decode (128)")
    repeats = f"timed runs in each turn (3), but fewer past {LONG:,} tokens"
    add("-r", "--repeats", type=int, default=3, metavar="N", help=repeats)
    add("-t", "--threads", type=int, metavar="N", help="for both (each one's own default)")
    add("--llama-version", help="to record, for a build that does not know its commit")
    add("--json", type=Path, help="a file for the results, written after each model")
    options = parser.parse_args()
    sizes = [options.generate, options.repeats, *options.prompts, *options.micro_batches]
    if min(sizes) < 1 or not options.micro_batches or not (options.prompts or options.depths):
        parser.error("there must be a case and a micro-batch size, and only a depth can be 0")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder for {options.json}")
    options.cases = [Case("decode", options.generate, depth) for depth in options.depths]
    options.cases += [Case("prefill", tokens, 0) for tokens in options.prompts]
    # One repeat past the limit is enough to pass it.
    runs = runs_of_a_turn(options.cases, min(options.repeats, MOST_LISTED + 1))
    if any(len(of_kind(kind, runs)) > MOST_LISTED for kind in ("prefill", "decode")):
        parser.error(f"a turn has room for {MOST_LISTED} runs of each kind; lower --repeats")
    options.thread_flags = ["-t", options.threads] if options.threads else []
    return options


def main() -> int:
    options = parse_options()
    reports = []
    for model in options.models:
        try:
            reports.append(compare(options, model))
        except RunError as error:
            print(error, file=sys.stderr)
            continue
        if options.json:
            options.json.write_text(json.dumps(reports, indent=2) + "\n")
    return int(len(reports) < len(options.models))


if __name__ == "__main__":
    sys.exit(main())
