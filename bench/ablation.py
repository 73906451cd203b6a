#!/usr/bin/env python3
"""Shows what the fast state kernel, the fusion and chunking each give to the whole engine.

Decode is plain, as `sluice bench` does not speculate.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

# Each step adds one thing to the step before it.
STEPS = {
    "Naive kernel, separate operations": ["--gdn-kernel", "naive", "--no-fuse"],
    "+ state in registers": ["--gdn-kernel", "recurrent", "--no-fuse"],
    "+ fused mixer": ["--gdn-kernel", "recurrent"],
    "+ chunked prefill (the default)": [],
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument(
        "--sluice",
        default=os.environ.get("SLUICE", "build/sluice"),
        help="the program (default: $SLUICE, or build/sluice)",
    )
    for flags, default, meaning in (
        (["--device"], "cuda", "where to run"),
        (["-p", "--prompt"], "2048", "prompt lengths to time"),
        (["-n", "--generate"], "128", "tokens to generate"),
        (["-r", "--repeats"], "3", "timed runs of each case"),
    ):
        parser.add_argument(*flags, default=default, help=f"{meaning} (default: {default})")
    return parser.parse_args()


def measure(arguments: argparse.Namespace, flags: list[str]) -> dict[str, float]:
    """Tokens per second by case; nothing if the program failed, which it explains itself."""
    command = [arguments.sluice, "bench", arguments.model, "--json", *flags]
    for option in ("device", "prompt", "generate", "repeats"):
        command += [f"--{option}", getattr(arguments, option)]
    try:
        finished = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    except OSError as error:
        sys.exit(f"cannot run {arguments.sluice}: {error.strerror}")
    if finished.returncode:
        return {}
    results: list[dict[str, Any]] = json.loads(finished.stdout)["results"]
    results.sort(key=lambda result: result["case"] != "decode")
    return {
        f"{result['case'].capitalize()} {result['tokens']:,}": result["tokens_per_second"]
        for result in results
    }


def cell(speed: float, before: float | None) -> str:
    return f"{speed:,.0f} ({speed / before - 1:+.0%})" if before else f"{speed:,.0f}"


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> int:
    arguments = parse_arguments()
    before: dict[str, float] = {}
    failed = []
    for step, flags in STEPS.items():
        speeds = measure(arguments, flags)
        if not speeds:
            failed.append(step)
            continue
        if not before:
            print_row("Tokens per second (gain over the row above)", *speeds)
            print_row("---", *["---:"] * len(speeds))
        print_row(step, *(cell(speed, before.get(case)) for case, speed in speeds.items()))
        before = speeds
    for step in failed:
        print(f"sluice bench failed for: {step}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
