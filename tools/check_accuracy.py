#!/usr/bin/env python3
"""Compares Sluice with transformers on the bundled model and on random models of real widths.

Meant for a machine with a GPU, 32 GB of memory and 24 GB of temporary space. Exits with 1 if any
case is outside the bounds of compare_transformers.py. On the CPU most quantized dense models
are: it rounds their activations to 8 bits.
"""

import argparse
import fnmatch
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from modelkit.gguf_file import read_gguf, write_gguf
from modelkit.mixes import TYPES
from modelkit.model import Model
from modelkit.paths import BUNDLED_MODEL
from modelkit.reference import Reference
from modelkit.report import FULL_KV_BITS, add_common_options, check_model
from modelkit.shape import SHAPES, Shape
from modelkit.synthetic import Activations, Routing, synthesize

LONG_PROMPT = 4500  # more than the GPU takes in one pass
SHORT_PROMPT = 500
BOTH_CACHES = (FULL_KV_BITS, 8)
CASES_AT_ONCE = 4


class Case(NamedTuple):
    shape: Shape | None  # None for the bundled model
    mix: str = ""
    tokens: int = 2000
    activations: Activations = Activations.NORMAL
    routing: Routing = Routing.EVEN
    kv_bits: tuple[int, ...] = (FULL_KV_BITS,)

    def model(self) -> Model:
        if self.shape is None:
            return read_gguf(BUNDLED_MODEL)
        return synthesize(self.shape, self.mix, activations=self.activations, routing=self.routing)


def cut(name: str, layers: int) -> Shape:
    """The first few layers, of which the last attends, and a small vocabulary."""
    return replace(SHAPES[name], layers=layers, attention_interval=layers, vocab=4096)


_9B, _35B, _SMALL = cut("9B", 4), cut("35B-A3B", 4), cut("0.8B", 4)
_SMALL_UNTIED = replace(_SMALL, value_heads=32, tied=False)
_QWEN3 = replace(SHAPES["tiny-qwen3"], hidden=1024, ffn=3072, heads=16, kv_heads=8, vocab=4096)
_SMALL_MOE = replace(cut("35B-A3B", 2), hidden=1024, heads=8, value_heads=16, experts=32)
CASES = {
    "bundled": Case(None, kv_bits=BOTH_CACHES),
    "9B-f16": Case(_9B, "f16", LONG_PROMPT),
    "9B-bf16": Case(_9B, "bf16", LONG_PROMPT),
    "9B-q4_k_m": Case(_9B, "q4_k_m", LONG_PROMPT, kv_bits=BOTH_CACHES),
    "27B-heads": Case(replace(cut("27B", 2), ffn=4096), "q4_k_m-3.6"),
    "0.8B-scattered": Case(_SMALL, "scattered"),
    "qwen3": Case(_QWEN3, "q4_k_m"),
    "large-f16": Case(_SMALL_UNTIED, "f16", activations=Activations.LARGE),
    "large-q4_k_m": Case(_SMALL_UNTIED, "q4_k_m", activations=Activations.LARGE),
    "spiked-q4_k_m": Case(_SMALL_UNTIED, "q4_k_m", activations=Activations.SPIKED),
    "moe-35B": Case(_35B, "ud-q4_k_m", kv_bits=BOTH_CACHES),
    "moe-35B-iq4_xs-skewed": Case(_35B, "ud-iq4_xs", LONG_PROMPT, routing=Routing.SKEWED),
    "moe-35B-q8_0-fused": Case(
        replace(cut("35B-A3B", 2), fused_experts=True), "q8_0", SHORT_PROMPT
    ),
    "moe-30B": Case(cut("30B-A3B", 3), "q4_k_m", kv_bits=BOTH_CACHES),
    "moe-122B": Case(cut("122B-A10B", 2), "q4_k", SHORT_PROMPT),
    "moe-397B": Case(cut("397B-A17B", 2), "q4_k", SHORT_PROMPT),
    "moe-scattered": Case(_SMALL_MOE, "scattered"),
    "moe-large": Case(_SMALL_MOE, "ud-q4_k_m", activations=Activations.LARGE),
    **{f"type-{t.name.lower()}": Case(_SMALL_MOE, t.name.lower(), SHORT_PROMPT) for t in TYPES},
}


def check_cases(options: argparse.Namespace, names: list[str], folder: Path) -> bool:
    """Networks are built in this thread, as transformers needs, while others write and compare."""
    text = options.text.read_text(encoding="utf-8")

    def write(name: str) -> Path:
        case = CASES[name]
        return write_gguf(case.model(), folder / f"{name}.gguf") if case.shape else BUNDLED_MODEL

    def check(case: Case, path: Path, reference: Reference) -> bool:
        tokens = list(islice(cycle(reference.encode(text)), options.tokens or case.tokens))
        passed, figures = check_model(options, path, reference, tokens, case.kv_bits)
        print(figures, flush=True)
        if case.shape:
            path.unlink()
        return passed

    with ThreadPoolExecutor(CASES_AT_ONCE) as writer, ThreadPoolExecutor(CASES_AT_ONCE) as runner:
        checks = [
            runner.submit(check, CASES[name], path, Reference(CASES[name].model()))
            for name, path in zip(names, writer.map(write, names), strict=True)
        ]
        results = [check.result() for check in checks]
    print(f"{sum(results)} of {len(results)} cases pass")
    return all(results)


def matching(pattern: str) -> list[str]:
    if names := fnmatch.filter(CASES, pattern):
        return names
    raise argparse.ArgumentTypeError(f"no case matches {pattern!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Cases: {', '.join(CASES)}.")
    add = parser.add_argument
    add("--only", nargs="+", type=matching, default=[CASES], metavar="CASE", help="as in 'moe-*'")
    add("-n", "--tokens", type=int, help="instead of each case's own length")
    add_common_options(parser)
    options = parser.parse_args()
    names = list(dict.fromkeys(name for group in options.only for name in group))
    try:
        with tempfile.TemporaryDirectory() as folder:
            sys.exit(not check_cases(options, names, Path(folder)))
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
