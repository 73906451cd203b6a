"""What a layer of the bundled model received on real text, as libgdn's tests keep it."""

import dataclasses
from pathlib import Path

import torch

from gdnbench import reference
from gdnbench.inputs import CONV_TAPS, KEY_HEADS, ROW_TYPE, WIDTH, Mixer, Rule

# tests/gdn/inputs.c declares the layout: fp32 weights and outputs, then rows of fp16.
PATH = Path(__file__).parents[2] / "tests/gdn/recorded.bin"
HEADS = 2  # value heads, of one key head
CHANNELS = (2 + HEADS) * WIDTH
ROWS, OUTPUT_ROWS = 240, 4
FLOATS = [CHANNELS * CONV_TAPS, HEADS, HEADS, WIDTH, OUTPUT_ROWS * HEADS * WIDTH]
ROW = [CHANNELS, HEADS * WIDTH, HEADS, HEADS]


def mixer(value_heads: int) -> Mixer:
    """The recorded heads, repeated to fill the benchmark's shape."""
    contents = torch.frombuffer(bytearray(PATH.read_bytes()), dtype=torch.float32)
    conv, decay_rate, dt_bias, norm, _ = contents[: sum(FLOATS)].split(FLOATS)
    rows = contents[sum(FLOATS) :].view(torch.float16).view(1, ROWS, sum(ROW))
    qkv, z, a, b = rows.split(ROW, dim=-1)
    heads = torch.arange(value_heads) % HEADS
    q_k_v = torch.cat([torch.arange(2).repeat_interleave(KEY_HEADS), 2 + heads])
    channels = torch.arange(CHANNELS).view(-1, WIDTH)[q_k_v].flatten()
    return Mixer(
        conv=conv.view(CHANNELS, CONV_TAPS)[channels],
        decay_rate=decay_rate[heads],
        dt_bias=dt_bias[heads],
        norm=norm,
        qkv=qkv[..., channels],
        a=a[..., heads],
        b=b[..., heads],
        z=z.unflatten(-1, (HEADS, WIDTH))[:, :, heads],
        positions=torch.zeros(1, dtype=torch.int32),
        state=torch.zeros(1, value_heads, WIDTH, WIDTH),
        history=torch.zeros(1, CONV_TAPS, len(channels)),
    )


def rule(value_heads: int, device: str) -> Rule:
    exact = reference.rule_of(mixer(value_heads))
    floats = exact.map(lambda tensor: tensor.to(device, torch.float32).contiguous())
    rows = floats.map(lambda tensor: tensor.to(ROW_TYPE))
    return dataclasses.replace(rows, g=floats.g, initial_state=floats.initial_state)
