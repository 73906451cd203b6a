#!/usr/bin/env python3
"""Checks libgdn against float64, then times it beside flash-linear-attention (FLA).

Rows are bf16 and states fp32, with 16 key heads, all 128 wide. A case is sequences x tokens. A time
is the median over replays of a CUDA graph whose calls rotate through more inputs than L2 holds, and
the spread is a row's widest (slowest - fastest) / median. The floor is the bytes that must move at
the speed of a copy, or the arithmetic at the speed of a large matrix product, whichever takes
longer; both speeds are measured in the run.

Exits with 1, at the very end, if a call failed or an error of ours is above 4e-3 or above FLA's.
"""

import argparse
import dataclasses
import platform
import sys
import time
from pathlib import Path

import torch

from gdnbench import ours, speed
from gdnbench.check import check
from gdnbench.inputs import KEY_HEADS, Case, random_rule
from gdnbench.peer import Fla
from gdnbench.report import Report
from gdnbench.run import CHUNKED, Run
from gdnbench.timing import Limits

GROUPS = ["check", *speed.GROUPS]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--only", nargs="+", choices=GROUPS, default=GROUPS, help="the groups to run, in this order"
    )
    parser.add_argument(
        "--heads", nargs="+", type=int, default=[32, 48], help="value heads (default: 32 48)"
    )
    parser.add_argument("--no-fla", action="store_true", help="leave FLA out")
    parser.add_argument("--json", type=Path, help="a file for the results, written as they come")
    parser.add_argument(
        "--device",
        choices=["cuda", "cpu"],
        default="cuda",
        help="cpu only shows that the benchmark works: tiny sizes, no FLA",
    )
    arguments = parser.parse_args()
    if any(heads <= 0 or heads % KEY_HEADS for heads in arguments.heads):
        parser.error(f"--heads must be positive multiples of {KEY_HEADS}")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --device cpu needs none")
    return arguments


def start(arguments: argparse.Namespace) -> Run:
    device = arguments.device
    versions = {"libgdn": ours.version(), "torch": torch.__version__, "cuda": torch.version.cuda}
    fla = Fla() if device == "cuda" and not arguments.no_fla else None
    versions |= fla.versions if fla else {}
    card = torch.cuda.get_device_name() if device == "cuda" else f"{platform.machine()} CPU"
    limits = Limits.measure(device)
    print(card, *(f"{name} {version}" for name, version in versions.items()), sep=", ")
    print(
        f"A copy moves {limits.bytes_per_second / 1e12:.2f} TB/s, "
        f"and a matrix product does {limits.flops_per_second / 1e12:.0f} TFLOP/s.",
        flush=True,
    )
    setup = {"card": card, "versions": versions, "limits": dataclasses.asdict(limits)}
    return Run(device, arguments.heads, fla, limits, Report(arguments.json, setup))


def compile_fla(run: Run, fla: Fla) -> None:
    began = time.monotonic()
    shapes = dict.fromkeys(Case(case.value_heads, case.sequences, 1) for case in run.cases(CHUNKED))
    fla.compile_chunked(random_rule(shape, run.device) for shape in shapes)
    print(f"Compiled FLA's kernels in {time.monotonic() - began:.0f} s.", flush=True)


def main() -> int:
    arguments = parse_arguments()
    try:
        run = start(arguments)
    except ModuleNotFoundError as error:
        sys.exit(f"{error}; install bench/requirements.txt, or pass --no-fla")
    except (ImportError, OSError) as error:
        sys.exit(str(error))
    if run.fla and {"check", "chunked"} & set(arguments.only):
        compile_fla(run, run.fla)
    for name in arguments.only:
        began = time.monotonic()
        if name == "check":
            check(run)
        else:
            speed.time_group(run, name)
        print(f"({time.monotonic() - began:.1f} s)", flush=True)
    print(f"\nFailures: {len(run.report.problems)}")
    return 1 if run.report.problems else 0


if __name__ == "__main__":
    sys.exit(main())
