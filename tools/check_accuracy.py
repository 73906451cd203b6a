#!/usr/bin/env python3
"""Compares Sluice with transformers on the bundled model and on random models of real widths.

Meant for a machine with a GPU, 32 GB of memory and 8 GB of temporary space. Exits with 1 if any
case is outside the bounds of compare_transformers.py. On the CPU most K-quant models
are: it rounds their activations to 8 bits.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from modelkit.gguf_file import write_gguf
from modelkit.paths import BUNDLED_MODEL
from modelkit.reference import Reference, Trace
from modelkit.report import add_common_options, check_model
from modelkit.shape import SHAPES, Shape
from modelkit.synthetic import Activations, synthesize

LONG_PROMPT = 4500  # more than the GPU takes in one pass
SLUICE_RUNS_AT_ONCE = 3


class Case(NamedTuple):
    shape: Shape | None  # None for the bundled model
    mix: str = ""
    tokens: int = 2000
    activations: Activations = Activations.NORMAL


_9B = replace(SHAPES["9B"], layers=4, vocab=4096)
_27B = replace(SHAPES["27B"], layers=2, attention_interval=2, ffn=4096, vocab=4096)
_SMALL = replace(SHAPES["0.8B"], layers=4, vocab=4096)
_SMALL_UNTIED = replace(_SMALL, value_heads=32, tied=False)
_QWEN3 = replace(SHAPES["tiny-qwen3"], hidden=1024, ffn=3072, heads=16, kv_heads=8, vocab=4096)
CASES = {
    "bundled": Case(None),
    "9B-f16": Case(_9B, "f16", LONG_PROMPT),
    "9B-bf16": Case(_9B, "bf16", LONG_PROMPT),
    "9B-q4_k_m": Case(_9B, "q4_k_m", LONG_PROMPT),
    "27B-heads": Case(_27B, "q4_k_m-3.6"),
    "0.8B-scattered": Case(_SMALL, "scattered"),
    "qwen3": Case(_QWEN3, "q4_k_m"),
    "large-f16": Case(_SMALL_UNTIED, "f16", activations=Activations.LARGE),
    "large-q4_k_m": Case(_SMALL_UNTIED, "q4_k_m", activations=Activations.LARGE),
    "spiked-q4_k_m": Case(_SMALL_UNTIED, "q4_k_m", activations=Activations.SPIKED),
}


def model_file(name: str, folder: Path) -> Path:
    case = CASES[name]
    if case.shape is None:
        return BUNDLED_MODEL
    model = synthesize(case.shape, case.mix, activations=case.activations)
    return write_gguf(model, folder / f"{name}.gguf")


def check_cases(options: argparse.Namespace, folder: Path) -> bool:
    """Sluice works on earlier cases while transformers takes the next."""
    text = options.text.read_text(encoding="utf-8")

    def check(model: Path, tokens: list[int], trace: Trace) -> bool:
        passed, figures = check_model(options, model, tokens, trace)
        print(figures, flush=True)
        return passed

    with ThreadPoolExecutor(1) as writer, ThreadPoolExecutor(SLUICE_RUNS_AT_ONCE) as runner:
        models = writer.map(lambda name: model_file(name, folder), options.only)
        checks = []
        for name, model in zip(options.only, models, strict=True):
            reference = Reference(model)
            tokens = list(
                islice(cycle(reference.encode(text)), options.tokens or CASES[name].tokens)
            )
            checks.append(runner.submit(check, model, tokens, reference.run(tokens)))
        results = [check.result() for check in checks]
    print(f"{sum(results)} of {len(results)} cases pass")
    return all(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("-n", "--tokens", type=int, help="instead of each case's own length")
    add_common_options(parser)
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as folder:
            sys.exit(not check_cases(options, Path(folder)))
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
