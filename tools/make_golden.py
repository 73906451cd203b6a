#!/usr/bin/env python3
"""Recomputes tests/golden with transformers.

Run it after retraining the bundled model or changing how random weights are drawn. Either
also outdates the figures for llama.cpp in tests/blackbox/test_golden.py.
"""

import argparse

import numpy as np

from modelkit.golden import BUNDLED, RECIPES, Answer
from modelkit.paths import BUNDLED_MODEL, GOLDEN, SAMPLE_TEXT
from modelkit.reference import Reference
from modelkit.routing import MAX_SCORE_GAP, margins

BUNDLED_TOKENS = 1000  # its errors gather in a few rows, so their mean settles slowly


def answer(reference: Reference, text: str, count: int, used_experts: int = 0) -> Answer:
    """Leaves out tokens whose routing is a close call, so that one choice of experts is right."""
    supply = reference.encode(text)
    while True:
        tokens = supply[:count]
        logits, _, scores = reference.run(tokens)
        if scores is None:
            return Answer.of(tokens, logits, np.empty(0, np.int32))
        experts = np.argsort(-scores)[..., :used_experts].astype(np.int32)
        close_calls = np.flatnonzero(margins(scores, experts).min(-1) <= MAX_SCORE_GAP)
        if not close_calls.size:
            return Answer.of(tokens, logits, experts)
        del supply[close_calls[0]]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    text = " ".join(SAMPLE_TEXT.read_text(encoding="utf-8").split())
    GOLDEN.mkdir(exist_ok=True)
    answer(Reference(BUNDLED_MODEL), text, BUNDLED_TOKENS).save(BUNDLED)
    for name, recipe in RECIPES.items():
        model = recipe.model()
        answer(Reference(model), text, recipe.tokens, model.shape.used_experts).save(name)


if __name__ == "__main__":
    main()
