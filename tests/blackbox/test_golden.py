"""Whole-model logits against those of transformers in fp32, saved by tools/make_golden.py."""

from dataclasses import replace

import numpy as np
import pytest

from modelkit.agreement import PATHS
from modelkit.folder import write_folder
from modelkit.gguf_file import write_gguf
from modelkit.golden import BUNDLED, RECIPES, Answer

# On the CPU, a dense model's products with weights under 8 bits round their activations to 8 bits,
# as llama.cpp's do, and the bound is relative to llama.cpp. These are its mean KL divergences on
# the same cases (commit 1692f9e50 on AVX-512, with an F32 KV cache, or the last would overflow).
LLAMA_CPP_KL = {
    "q4_0": 8.59e-4,
    "q4_1": 1.01e-3,
    "q5_0": 1.02e-3,
    "q5_1": 1.12e-3,
    "iq4_nl": 9.66e-4,
    "mxfp4": 1.67e-3,
    "q2_k": 3.22e-3,
    "q3_k": 5.23e-3,
    "q4_k": 3.59e-3,
    "q5_k": 3.95e-3,
    "q6_k": 4.84e-3,
    "iq4_xs": 5.66e-3,
    "iq3_s": 5.05e-3,
    "scattered": 2.37e-3,
    "large-q4_k_m": 7.65e-3,
}
MAX_RATIO_TO_LLAMA_CPP = 1.2

both_paths = pytest.mark.parametrize("path", PATHS)


@pytest.fixture
def logits(scorer):
    return scorer.logits


@pytest.fixture
def assert_golden(logits, device):
    def check(name, model, path):
        answer = Answer.load(name)
        agreement = answer.compare(logits(model, answer.tokens, path))
        if device == "cpu" and name in LLAMA_CPP_KL:
            assert agreement.mean_kl <= MAX_RATIO_TO_LLAMA_CPP * LLAMA_CPP_KL[name], str(agreement)
        else:
            assert agreement.passes, str(agreement)

    return check


@both_paths
def test_bundled_model(assert_golden, bundled_model, path):
    assert_golden(BUNDLED, bundled_model, path)


@both_paths
def test_bundled_model_with_an_8_bit_cache(logits, bundled_model, path):
    answer = Answer.load(BUNDLED)
    narrow = logits(bundled_model, answer.tokens, path, "--kv-bits", 8)
    assert answer.compare(narrow).passes, str(answer.compare(narrow))
    start = answer.tokens[:40]
    assert not np.array_equal(
        logits(bundled_model, start, path, "--kv-bits", 8), logits(bundled_model, start, path)
    )


@both_paths
@pytest.mark.parametrize("name", RECIPES)
def test_gguf(assert_golden, tmp_path, name, path):
    assert_golden(name, write_gguf(RECIPES[name].model(), tmp_path / "model.gguf"), path)


@both_paths
@pytest.mark.parametrize("name", ["f32", "ratio-1-tied", "ratio-2", "qwen3", "moe", "qwen3moe"])
def test_folder(assert_golden, tmp_path, name, path):
    assert_golden(name, write_folder(RECIPES[name].model(), tmp_path), path)


@both_paths
@pytest.mark.parametrize("name", ["bf16", "ratio-1-tied", "moe"])
def test_folder_as_published(assert_golden, tmp_path, name, path):
    """Sharded, with a vision tower, nested names, an MTP layer and fused experts."""
    model = RECIPES[name].model(mtp=True, fused_experts=True)
    assert_golden(name, write_folder(model, tmp_path, tensors_per_file=25, multimodal=True), path)


@both_paths
@pytest.mark.parametrize(("mtp", "split"), [(True, 0), (False, 20)], ids=["mtp", "split"])
def test_packaging_changes_no_bit(logits, tmp_path, mtp, split, path):
    recipe, tokens = RECIPES["scattered"], Answer.load("scattered").tokens[:70]
    plain = write_gguf(recipe.model(), tmp_path / "plain.gguf")
    packaged = write_gguf(recipe.model(mtp=mtp), tmp_path / "packaged.gguf", split)
    expected = logits(plain, tokens, path)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(logits(packaged, tokens, path), expected)


def test_one_wrong_head_is_noticed(logits, tmp_path):
    """The golden cases are sharp enough: two value heads with each other's decay fail them."""
    model = RECIPES["f32"].model()

    def bytes_of(slot):
        data = model.bytes_of(slot)
        if slot.name == "blk.2.ssm_a":
            decays = data.view(np.float32)
            decays[[0, 1]] = decays[[1, 0]]
        return data

    wrong = write_gguf(replace(model, bytes_of=bytes_of), tmp_path / "wrong.gguf")
    answer = Answer.load("f32")
    assert not answer.compare(logits(wrong, answer.tokens, "prefill")).passes
