"""The types that weights can have, against the gguf package."""

import subprocess

import gguf
import numpy as np
import pytest

TYPES = [
    *("F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"),
    *("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "IQ3_S", "MXFP4"),
]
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


@pytest.mark.parametrize("name", TYPES)
def test_blocks_decode_to_the_bits_that_the_gguf_package_gives(program, name):
    kind = gguf.GGMLQuantizationType[name]
    blocks = random_blocks(kind)
    with np.errstate(all="ignore"):
        wanted = gguf.dequantize(blocks, kind)
    assert not np.isfinite(wanted).all()

    decoder = program.parent / "tests" / "decode_blocks"
    got = subprocess.run([decoder, name], input=blocks.tobytes(), capture_output=True, check=True)
    np.testing.assert_array_equal(bits(np.frombuffer(got.stdout, np.float32)), bits(wanted))
