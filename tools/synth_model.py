#!/usr/bin/env python3
"""Writes a model with random weights, for benchmarks and tests.

The shapes named for a size are the real models', by default with the per-tensor types of their
published Q4_K_M files. Speed depends on the values of the weights only through the routing.
"""

import argparse
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from modelkit.folder import write_folder
from modelkit.gguf_file import write_gguf
from modelkit.mixes import MIXES
from modelkit.shape import SHAPES, DflashShape, Shape, dflash_shape
from modelkit.synthetic import Activations, Routing, synthesize

DEFAULT_MIXES = {
    **dict.fromkeys(("0.8B", "9B", "30B-A3B"), "q4_k_m"),
    "27B": "q4_k_m-3.6",
    **dict.fromkeys(("35B-A3B", "122B-A10B", "397B-A17B"), "ud-q4_k_m"),
}
SIZES = {field.name: field.type for field in fields(Shape)}
DFLASH_SIZES = {
    field.name: field.type
    for field in fields(DflashShape)
    if field.name in ("layers", "ffn", "heads", "kv_heads", "block", "window")
}


def size(sizes: dict[str, Any], text: str) -> tuple[str, Any]:
    """Parses one NAME=VALUE."""
    name, _, value = text.partition("=")
    if name not in sizes:
        raise argparse.ArgumentTypeError(f"unknown size {name!r}")
    number = float(value) if sizes[name] is float else int(value)
    if sizes[name] is bool:
        return name, bool(number)
    if number <= 0:
        raise argparse.ArgumentTypeError(f"{name} must be positive")
    return name, number


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("shape", choices=SHAPES)
    add("out", type=Path, help="a .gguf file; any other name becomes a Hugging Face folder")
    add("--mix", choices=MIXES, help="types of the matrices (f32 for the tiny shapes)")
    add("--seed", type=int, default=1)
    add(
        "--set",
        type=partial(size, SIZES),
        nargs="+",
        default=[],
        metavar="NAME=VALUE",
        help=", ".join(SIZES),
    )
    add(
        "--dflash",
        type=partial(size, DFLASH_SIZES),
        nargs="*",
        metavar="NAME=VALUE",
        help=f"write a DFlash drafter for the model instead (q8_0); {', '.join(DFLASH_SIZES)}",
    )
    add("--split", type=int, default=0, metavar="N", help="put at most N tensors in a file")
    add("--multimodal", action="store_true", help="give a folder a vision tower and nested names")
    add(
        "--activations",
        type=Activations,
        choices=list(Activations),
        default=Activations.NORMAL,
        help="large: they pass 1e5 in every stage; spiked: in two residual channels",
    )
    add(
        "--routing",
        type=Routing,
        choices=list(Routing),
        default=Routing.EVEN,
        help="skewed: the busiest tenth of the experts takes about half of the choices",
    )
    return parser


def main() -> None:
    parser = make_parser()
    options = parser.parse_args()
    shape = replace(SHAPES[options.shape], **dict(options.set))
    mix = options.mix or DEFAULT_MIXES.get(options.shape, "f32")
    if options.dflash is not None:
        shape, mix = replace(dflash_shape(shape), **dict(options.dflash)), options.mix or "q8_0"
    try:
        model = synthesize(shape, mix, options.seed, options.activations, options.routing)
        if options.out.suffix == ".gguf":
            print(write_gguf(model, options.out, options.split))
        else:
            print(write_folder(model, options.out, options.split, options.multimodal))
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
