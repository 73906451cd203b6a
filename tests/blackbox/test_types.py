"""The types that weights can have, against the gguf package."""

import struct
import subprocess

import gguf
import numpy as np
import pytest

from modelkit.mixes import TYPES

BLOCKS = 4096

# As fp16: zero, the ends of the subnormal and the normal range, infinity and NaN. As two MXFP4
# exponents: 0 and 1, which give subnormal scales, and 255.
EDGES = [0x0000, 0x0001, 0x03FF, 0x0400, 0x7BFF, 0x7C00, 0x7E00]


def random_blocks(kind):
    """Random bytes. In the first half, one pair in two is an edge, whatever field it falls in."""
    random = np.random.default_rng(kind.value)
    pairs = random.integers(1 << 16, size=BLOCKS * gguf.GGML_QUANT_SIZES[kind][1] // 2, dtype="u2")
    places = np.flatnonzero(random.integers(2, size=len(pairs) // 2))
    pairs[places] = random.choice(EDGES, len(places)) | random.choice([0, 0x8000], len(places))
    return pairs.view(np.uint8)


def bits(values):
    return np.where(np.isnan(values), np.float32("nan"), values).view(np.uint32)


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.name)
def test_blocks_decode_to_the_bits_that_the_gguf_package_gives(program, kind):
    blocks = random_blocks(kind)
    with np.errstate(all="ignore"):
        wanted = gguf.dequantize(blocks, kind)
    assert not np.isfinite(wanted).all()

    command = [program.parent / "tests" / "decode_blocks", kind.name]
    got = subprocess.run(command, input=blocks.tobytes(), capture_output=True, check=True)
    np.testing.assert_array_equal(bits(np.frombuffer(got.stdout, np.float32)), bits(wanted))


def retyped(model, name, kind, path):
    """A matrix's entry is its name, its rank, its dimensions and its type."""
    data = bytearray(model.read_bytes())
    type_at = data.index(name.encode()) + len(name) + struct.calcsize("<IQQ")
    struct.pack_into("<I", data, type_at, kind)
    path.write_bytes(data)
    return path


def test_every_other_type_is_refused_by_name_unless_its_tensor_is_unused(
    sluice, device, make_model, tmp_path
):
    model, path = make_model("tiny", "q4_k_m", mtp=True), tmp_path / "model.gguf"
    used, unused = "blk.3.ffn_up.weight", "blk.4.ffn_up.weight"
    for kind in set(gguf.GGMLQuantizationType) - set(TYPES):
        retyped(model, used, kind, path)
        result = sluice("run", path, "--device", device, "-p", "hi", check=False)
        assert result.returncode == 1
        assert result.stderr.startswith(f"sluice: {path}: tensor {used} has type {kind.name}, ")
    sluice("inspect", retyped(model, unused, gguf.GGMLQuantizationType.IQ1_S, path))
