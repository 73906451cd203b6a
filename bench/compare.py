#!/usr/bin/env python3
"""Compares Sluice with llama.cpp on the same files and device. It needs only the standard library.

For each model it finds llama.cpp's best settings for each case, and then runs the two programs in
the order A-B-B-A, so that a machine's drift falls on both alike. Neither speculates. A figure is
the middle of a program's two medians, and its spread is (fastest - slowest) / figure over both.
"""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

Json = dict[str, Any]


class Case(NamedTuple):
    kind: str  # "prefill" or "decode"
    tokens: int
    depth: int

    def __str__(self) -> str:
        if self.kind == "prefill":
            return f"Prefill, {self.tokens:,} tokens"
        return f"Decode at depth {self.depth:,}"


class Settings(NamedTuple):
    micro_batch: int
    flash_attention: str


@dataclass(frozen=True)
class Speed:
    """In tokens a second."""

    median: float
    slowest: float
    fastest: float

    def __str__(self) -> str:
        return f"{self.median:,.1f} | {(self.fastest - self.slowest) / self.median:.1%}"


def joined(runs: list[Speed]) -> Speed:
    return Speed(
        median(run.median for run in runs),
        min(run.slowest for run in runs),
        max(run.fastest for run in runs),
    )


def listed(values: list[Any]) -> str:
    return ",".join(map(str, values))


def run_for_json(command: list[Any]) -> Any:
    words = [str(word) for word in command]
    try:
        finished = subprocess.run(words, capture_output=True, errors="replace", check=False)
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}")
    if finished.returncode:
        cause = finished.stderr.strip().rpartition("\n")[2] or f"status {finished.returncode}"
        sys.exit(f"{' '.join(words)} failed: {cause}")
    try:
        return json.loads(finished.stdout)
    except ValueError:
        sys.exit(f"{words[0]} printed no JSON; is it the right program?")


class Sluice:
    def __init__(self, options: argparse.Namespace, model: Path) -> None:
        self.command = [options.sluice, "bench", model, "--json", "--device", options.device]
        self.command += ["-r", options.repeats, *options.thread_flags]
        self.about: Json = {}

    def measure(self, case: Case) -> Speed:
        prompt, reply = (case.tokens, 0) if case.kind == "prefill" else (0, case.tokens)
        report = run_for_json([*self.command, "-p", prompt, "-n", reply, "-d", case.depth])
        self.about = {"version": report["version"], "device": report["device"]}
        (result,) = report["results"]
        return Speed(result["tokens_per_second"], result["slowest"], result["fastest"])


class Llama:
    def __init__(self, options: argparse.Namespace, model: Path) -> None:
        self.options = options
        self.command = [options.llama_bench, "-m", model, "-o", "json", *options.thread_flags]
        self.command += ["-ngl", 0 if options.device == "cpu" else 999]
        self.about: Json = {}

    def measure(self, case: Case, settings: Settings, repeats: int) -> Speed:
        prompt, reply = (case.tokens, 0) if case.kind == "prefill" else (0, case.tokens)
        command = [*self.command, "-p", prompt, "-n", reply, "-d", case.depth, "-r", repeats]
        command += ["-b", max(self.options.micro_batches), "-ub", settings.micro_batch]
        (result,) = run_for_json([*command, "-fa", settings.flash_attention])
        if self.options.device != "cpu" and not result["gpu_info"]:
            sys.exit(
                f"{self.options.llama_bench} uses no GPU; build it for CUDA, or pass --device cpu"
            )
        self.about = {
            "version": self.options.llama_version or result["build_commit"],
            "device": result["cpu_info" if self.options.device == "cpu" else "gpu_info"],
        }
        samples = result["samples_ts"]
        return Speed(median(samples), min(samples), max(samples))

    def best_settings(self, case: Case) -> Settings:
        # A micro-batch beyond the first that holds the whole prompt changes nothing.
        sizes = sorted(self.options.micro_batches)
        rows = case.tokens if case.kind == "prefill" else 1
        sizes = sizes[: 1 + sum(size < rows for size in sizes)]
        attentions = ("on", "off") if self.options.device == "cpu" else ("on",)
        tried = [Settings(size, attention) for size in sizes for attention in attentions]
        if len(tried) == 1:
            return tried[0]
        return max(tried, key=lambda settings: self.measure(case, settings, 1).median)


def compare(options: argparse.Namespace, model: Path) -> Json:
    sluice, llama = Sluice(options, model), Llama(options, model)
    cases = [Case("decode", options.generate, depth) for depth in options.depths]
    cases += [Case("prefill", tokens, 0) for tokens in options.prompts]
    print(
        f"\n| {model.name}, tok/s | Sluice | Spread | llama.cpp | Spread | Ratio | Its settings |"
    )
    print("|---|---:|---:|---:|---:|---:|---|")
    results = []
    for case in cases:
        settings = llama.best_settings(case)
        first = sluice.measure(case)
        theirs = joined([llama.measure(case, settings, options.repeats) for _ in range(2)])
        ours = joined([first, sluice.measure(case)])
        print(
            f"| {case} | {ours} | {theirs} | {ours.median / theirs.median:.2f} "
            f"| -ub {settings.micro_batch} -fa {settings.flash_attention} |",
            flush=True,
        )
        speeds = {"sluice": asdict(ours), "llama.cpp": asdict(theirs) | settings._asdict()}
        results.append(case._asdict() | speeds)
    programs = {"sluice": sluice.about, "llama.cpp": llama.about}
    print()
    for name, about in programs.items():
        print(f"{name} {about['version']} on {about['device']}")
    return {"model": model.name, **programs, "results": results}


def numbers(text: str) -> list[int]:
    values = [int(item) for item in text.split(",") if item]
    if any(value < 0 for value in values):
        raise ValueError(text)
    return values


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("llama_bench", help="the path of llama.cpp's llama-bench")
    add("models", type=Path, nargs="+", help="GGUF files")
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
    add("-r", "--repeats", type=int, default=3, metavar="N", help="timed runs in each turn (3)")
    add("-t", "--threads", type=int, metavar="N", help="for both (each one's own default)")
    add("--llama-version", help="to record, for a build that does not know its commit")
    add("--json", type=Path, help="a file for the results, written after each model")
    options = parser.parse_args()
    sizes = [options.generate, options.repeats, *options.prompts, *options.micro_batches]
    if min(sizes) < 1 or not options.micro_batches or not (options.prompts or options.depths):
        parser.error("there must be a case and a micro-batch size, and only a depth can be 0")
    options.thread_flags = ["-t", options.threads] if options.threads else []
    return options


def main() -> None:
    options = parse_options()
    reports = []
    for model in options.models:
        reports.append(compare(options, model))
        if options.json:
            options.json.write_text(json.dumps(reports, indent=2) + "\n")


if __name__ == "__main__":
    main()
