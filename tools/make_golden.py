#!/usr/bin/env python3
"""Recomputes tests/golden with transformers.

Run it after retraining the bundled model or changing how random weights are drawn. Either
also outdates the figures for llama.cpp in tests/blackbox/test_golden.py.
"""

import argparse

from modelkit.golden import BUNDLED, RECIPES, Answer
from modelkit.paths import BUNDLED_MODEL, GOLDEN, SAMPLE_TEXT
from modelkit.reference import Reference

TOKENS = 200  # three GDN chunks and part of a fourth
BUNDLED_TOKENS = 1000  # its errors gather in a few rows, so their mean settles slowly


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    text = " ".join(SAMPLE_TEXT.read_text(encoding="utf-8").split())
    GOLDEN.mkdir(exist_ok=True)
    for name in (*RECIPES, BUNDLED):
        reference = Reference(BUNDLED_MODEL if name == BUNDLED else RECIPES[name].model())
        tokens = reference.encode(text)[: BUNDLED_TOKENS if name == BUNDLED else TOKENS]
        Answer.of(tokens, reference.run(tokens).logits).save(name)


if __name__ == "__main__":
    main()
