#!/usr/bin/env python3
"""Records what a GDN layer of the bundled model receives on real text, for libgdn's tests.

It keeps the first key head and its value heads, in the layout that tests/gdn/inputs.c declares.
"""

import argparse
from pathlib import Path
from typing import Any

import torch

from modelkit.paths import BUNDLED_MODEL, ROOT, SAMPLE_TEXT
from modelkit.reference import Reference

ROWS = 240
OUTPUT_ROWS = 4
PROJECTIONS = ("in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b")


def watch(gdn: Any) -> dict[str, Any]:
    """Rounds the projections to fp16 on their way, so that the outputs follow from the file."""
    seen = {}

    def record(name: str) -> None:
        def hook(_module: Any, _inputs: Any, output: Any) -> Any:
            seen[name] = output[0].half()
            return output.half().float()

        getattr(gdn, name).register_forward_hook(hook)

    for name in PROJECTIONS:
        record(name)
    gdn.out_proj.register_forward_pre_hook(lambda _, inputs: seen.update(out=inputs[0][0]))
    return seen


def pack(gdn: Any, seen: dict[str, Any]) -> bytes:
    heads = torch.arange(gdn.num_v_heads // gdn.num_k_heads)
    keys, values = torch.arange(gdn.head_k_dim), torch.arange(len(heads) * gdn.head_v_dim)
    channels = torch.cat([keys, gdn.key_dim + keys, 2 * gdn.key_dim + values])
    columns = zip(PROJECTIONS, (channels, values, heads, heads), strict=True)
    arrays = [
        gdn.conv1d.weight[channels],
        -gdn.A_log[heads].exp(),
        gdn.dt_bias[heads],
        gdn.norm.weight,
        seen["out"][-OUTPUT_ROWS:, values],
        torch.cat([seen[name][:, kept] for name, kept in columns], dim=1),
    ]
    return b"".join(array.detach().cpu().numpy().tobytes() for array in arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layer", type=int, default=1, choices=range(3))
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "tests/gdn/recorded.bin")
    options = parser.parse_args()
    reference = Reference(BUNDLED_MODEL)
    gdn = reference.layer(options.layer).linear_attn
    seen = watch(gdn)
    text = " ".join(SAMPLE_TEXT.read_text(encoding="utf-8").split())
    reference.run(reference.encode(text)[:ROWS])
    options.output.write_bytes(pack(gdn, seen))


if __name__ == "__main__":
    main()
