#!/usr/bin/env python3
"""Compares Sluice, through prefill and through decode, with transformers in fp32.

Exits with 1 unless the mean KL divergence is at most 1e-3 and top-1 agreement at least 98%.
transformers is given Sluice's choice of experts, which may differ from its own only between router
scores within 1e-2 of each other.
"""

import argparse
import sys
from pathlib import Path

from modelkit.reference import Reference
from modelkit.report import FULL_KV_BITS, add_common_options, check_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file or a Hugging Face folder")
    parser.add_argument("--reference", type=Path, help="give transformers this model instead")
    parser.add_argument("-n", "--tokens", type=int, default=2000, help="score at most this many")
    parser.add_argument("--kv-bits", type=int, nargs="+", choices=(16, 8), default=[FULL_KV_BITS])
    add_common_options(parser)
    options = parser.parse_args()
    try:
        reference = Reference(options.reference or options.model)
        tokens = reference.encode(options.text.read_text(encoding="utf-8"))[: options.tokens]
        if not tokens:
            raise ValueError(f"{options.text}: nothing to score")
        passed, figures = check_model(options, options.model, reference, tokens, options.kv_bits)
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")
    print(figures)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
