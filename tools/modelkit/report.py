"""What the accuracy tools share: their options, and one model's comparison as printed."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from .agreement import PATHS, compare, sluice_logits
from .paths import PROGRAM, SAMPLE_TEXT
from .reference import Trace


def add_common_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sluice", type=Path, default=PROGRAM, help="the program")
    parser.add_argument("--device", default="auto", help="the device that Sluice is to use")
    parser.add_argument("-f", "--text", type=Path, default=SAMPLE_TEXT, help="text to score")


def check_model(
    options: argparse.Namespace, model: Path, tokens: Sequence[int], trace: Trace
) -> tuple[bool, str]:
    """Whether both of Sluice's paths are within bounds, and a few lines with the figures."""
    peaks = ", ".join(f"{place} {peak:.2g}" for place, peak in trace.peaks.items())
    lines = [f"{model.name}: {len(tokens)} tokens; largest activations: {peaks}"]
    passed = True
    for path in PATHS:
        try:
            logits = sluice_logits(options.sluice, model, tokens, options.device, path)
            agreement = compare(trace.logits, logits)
            within, figures = agreement.passes, str(agreement)
        except ChildProcessError as error:
            within, figures = False, str(error)
        lines.append(f"  {'ok' if within else 'FAIL':4}  {path:7}  {figures}")
        passed &= within
    return passed, "\n".join(lines)
