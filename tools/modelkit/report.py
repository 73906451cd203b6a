"""What the accuracy tools share: their options, and one model's comparison as printed."""

import argparse
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .agreement import PATHS, Scorer, compare
from .model import Floats
from .paths import PROGRAM, SAMPLE_TEXT
from .reference import Reference, Trace
from .routing import Choices, disagreement, spread

FULL_KV_BITS = 16


def add_common_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sluice", type=Path, default=PROGRAM, help="($SLUICE, or ours)")
    parser.add_argument("--device", default="auto", help="the device that Sluice is to use")
    parser.add_argument("-f", "--text", type=Path, default=SAMPLE_TEXT, help="text to score")


def check_model(
    options: argparse.Namespace,
    model: Path,
    reference: Reference,
    tokens: Sequence[int],
    kv_bits: Sequence[int],
) -> tuple[bool, str]:
    """Whether both of Sluice's paths are within bounds, and a few lines with the figures."""
    scorer = Scorer(options.sluice, options.device)

    def score(path: str, bits: int) -> tuple[Floats, Choices | None]:
        arguments = model, tokens, path, "--kv-bits", bits
        if reference.experts:
            return scorer.logits_and_experts(*arguments)
        return scorer.logits(*arguments), None

    with ThreadPoolExecutor() as threads:
        runs = {
            (bits, path): threads.submit(score, path, bits) for bits in kv_bits for path in PATHS
        }
    passed, lines, trace, chosen = True, [], None, None
    for (bits, path), run in runs.items():
        try:
            logits, chosen = run.result()
            if trace is None or reference.experts:
                trace = reference.run(tokens, chosen)
            within, figures = _judge(trace, logits, chosen, bits)
        except ChildProcessError as error:
            within, figures = False, str(error)
        label = path if bits == FULL_KV_BITS else f"{path}, KV {bits}"
        lines.append(f"  {'ok' if within else 'FAIL':4}  {label:13}  {figures}")
        passed &= within
    if chosen is not None:
        lines.append(f"  {spread(chosen, reference.experts)}")
    peaks = [f"{place} {peak:.2g}" for place, peak in trace.peaks.items()] if trace else ["unknown"]
    title = f"{model.name}: {len(tokens)} tokens; largest activations: {', '.join(peaks)}"
    return passed, "\n".join([title, *lines])


def _judge(trace: Trace, logits: Floats, chosen: Choices | None, kv_bits: int) -> tuple[bool, str]:
    """A narrow cache is meant to move the scores, so then only the logits are bounded."""
    agreement = compare(trace.logits, logits)
    if chosen is None or trace.router_scores is None:
        return agreement.passes, str(agreement)
    routing = disagreement(trace.router_scores, chosen)
    within = agreement.passes and (routing.passes or kv_bits != FULL_KV_BITS)
    return within, f"{agreement}  {routing}"
