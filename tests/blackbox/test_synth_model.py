"""The model writer, on which the other tests and every benchmark rest."""

import math
import subprocess
import sys
from dataclasses import replace

import gguf
import numpy as np
import pytest

from modelkit.checkpoint import from_checkpoint, to_checkpoint
from modelkit.gguf_file import read_gguf, write_gguf
from modelkit.mixes import TYPES
from modelkit.paths import ROOT
from modelkit.shape import SHAPES, Slot, slots
from modelkit.synthetic import synthesize
from synth_model import DEFAULT_MIXES

PUBLISHED_BYTES = {
    ("9B", DEFAULT_MIXES["9B"]): 5_680_522_464,
    ("27B", DEFAULT_MIXES["27B"]): 16_817_244_384,
    ("30B-A3B", DEFAULT_MIXES["30B-A3B"]): 17.28 * 2**30,
    ("35B-A3B", DEFAULT_MIXES["35B-A3B"]): 22_134_528_992,
    ("35B-A3B", "ud-iq4_xs"): 17_730_509_792,
    ("35B-A3B", "mxfp4_moe"): 21_706_144_736,
}
HEADER_BYTES = 11_000_000


def synth_model(*arguments):
    command = [sys.executable, ROOT / "tools/synth_model.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def tensor_bytes(shape, mix):
    model = synthesize(shape, mix)
    return sum(
        math.prod(gguf.quant_shape_to_byte_shape(slot.dims, model.type_of(slot)))
        for slot in slots(model.shape)
    )


@pytest.mark.parametrize(("name", "mix"), PUBLISHED_BYTES)
def test_benchmark_model_is_the_size_of_the_published_file(name, mix):
    size = HEADER_BYTES + tensor_bytes(SHAPES[name], mix)
    assert size == pytest.approx(PUBLISHED_BYTES[name, mix], rel=1e-3)


@pytest.mark.parametrize(
    ("name", "with_mtp"), [("27B", 17_106_773_120), ("35B-A3B", 22_663_387_424)]
)
def test_mtp_layer_is_the_size_of_the_published_one(name, with_mtp):
    shape, mix = SHAPES[name], DEFAULT_MIXES[name]
    layer = tensor_bytes(replace(shape, mtp=True), mix) - tensor_bytes(shape, mix)
    assert layer == pytest.approx(with_mtp - PUBLISHED_BYTES[name, mix], rel=1e-5)


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.name)
def test_matrix_keeps_the_scale_of_its_input(kind):
    model = synthesize(SHAPES["tiny"], kind.name.lower())
    weights = model.values_of(Slot(0, "ffn_up", (512, 256)))
    assert weights.std() * 256**0.5 == pytest.approx(1, abs=0.1)
    assert abs(weights.mean()) < 0.05 * weights.std()


def test_scattered_mix_has_every_type():
    model = synthesize(SHAPES["tiny"], "scattered")
    assert {model.type_of(slot) for slot in slots(model.shape) if slot.is_matrix} == set(TYPES)


def test_checkpoint_transforms_invert_each_other():
    model = synthesize(SHAPES["tiny"])
    for slot, values in model.map_slots(model.values_of):
        stored = to_checkpoint(model.shape, slot, values)
        np.testing.assert_allclose(from_checkpoint(model.shape, slot, stored), values, rtol=1e-6)


def test_fusing_joins_each_experts_gate_and_up():
    separate, fused = (
        synthesize(replace(SHAPES["tiny-moe"], fused_experts=fuse), "q4_k")
        for fuse in (False, True)
    )
    roles = ("ffn_gate_exps", "ffn_up_exps")
    halves = [separate.values_of(Slot(1, role, (16, 256, 256))) for role in roles]
    joined = fused.values_of(Slot(1, "ffn_gate_up_exps", (16, 512, 256)))
    np.testing.assert_array_equal(joined, np.hstack(halves))


@pytest.mark.parametrize("name", ["tiny-moe", "tiny-qwen3moe"])
def test_experts_are_read_back_as_written(tmp_path, name):
    model = synthesize(replace(SHAPES[name], layers=1, norm_epsilon=0.5), "scattered")
    read = read_gguf(write_gguf(model, tmp_path / "model.gguf"))
    assert read.shape == model.shape
    for slot in slots(model.shape):
        np.testing.assert_array_equal(read.values_of(slot), model.values_of(slot))


def test_sizes_can_be_set(tmp_path):
    path = tmp_path / "model.gguf"
    assert synth_model("tiny", path, "--set", "layers=2", "vocab=300", "tied=1").returncode == 0
    shape = read_gguf(path).shape
    assert (shape.layers, shape.vocab, shape.tied) == (2, 300, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--set", "depth=2"], "unknown size 'depth'"),
        (["--set", "layers=0"], "layers must be positive"),
        (["--set", "value_heads=5"], "value_heads must be a multiple of key_heads"),
        (["--set", "experts=8"], "experts need used_experts and expert_ffn"),
        (["--set", "experts=2", "used_experts=3"], "used_experts must not exceed experts"),
        (["--set", "vocab=10"], "at least 265 tokens"),
        (["--mix", "q4_k", "--set", "ffn=96"], "96 columns do not fill Q4_K blocks"),
        (["--mix", "f16", "--set", "ffn=50"], "50 columns do not fill F16 blocks"),
    ],
)
def test_impossible_model_is_refused(tmp_path, arguments, cause):
    result = synth_model("tiny", tmp_path / "model.gguf", *arguments)
    assert result.returncode != 0
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())
