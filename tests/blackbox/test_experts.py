"""Which experts tokens choose, as `score --save-experts` reports it, and what follows from that."""

from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from modelkit.agreement import PATHS, compare
from modelkit.gguf_file import write_gguf
from modelkit.golden import RECIPES, Answer
from modelkit.model import encode
from modelkit.routing import disagreement, spread
from modelkit.shape import SHAPES
from modelkit.synthetic import synthesize

TOKENS = np.random.default_rng(1).integers(256, size=70).tolist()
SHAPE = replace(SHAPES["tiny-moe"], layers=2, attention_interval=2)

both_paths = pytest.mark.parametrize("path", PATHS)


def edited(model, role, edit):
    """The model with `edit` applied to the values of each F32 tensor in one role."""

    def bytes_of(slot):
        if slot.role != role:
            return model.bytes_of(slot)
        return encode(edit(model.values_of(slot)), Type.F32)

    return replace(model, bytes_of=bytes_of)


@both_paths
@pytest.mark.parametrize("name", ["moe-ud-q4_k_m", "qwen3moe"])
def test_choice_is_that_of_transformers(scorer, tmp_path, name, path):
    answer, model = Answer.load(name), write_gguf(RECIPES[name].model(), tmp_path / "model.gguf")
    _, chosen = scorer.logits_and_experts(model, answer.tokens, path)
    np.testing.assert_array_equal(np.sort(chosen), answer.experts)


@both_paths
@pytest.mark.parametrize("shape", ["tiny-moe", "tiny-qwen3moe"])
def test_fusing_gate_and_up_changes_no_bit(scorer, make_model, shape, path):
    separate, fused = (
        scorer.logits(make_model(shape, "ud-q4_k_m", layers=2, fused_experts=fuse), TOKENS, path)
        for fuse in (False, True)
    )
    np.testing.assert_array_equal(fused, separate)


@both_paths
@pytest.mark.parametrize("used", [1, 4])
def test_tied_scores_send_every_token_to_the_first_experts(scorer, tmp_path, used, path):
    """The others stay empty, so the logits are those of a model that has only the first."""
    model = edited(synthesize(replace(SHAPE, used_experts=used)), "ffn_gate_inp", np.zeros_like)

    def first_experts(slot):
        if slot.has_experts or slot.role == "ffn_gate_inp":
            whole = slot._replace(dims=(SHAPE.experts, *slot.dims[1:]))
            return encode(model.values_of(whole)[:used], Type.F32)
        return model.bytes_of(slot)

    few = replace(model, shape=replace(model.shape, experts=used), bytes_of=first_experts)
    expected = scorer.logits(write_gguf(few, tmp_path / "few.gguf"), TOKENS, path)
    logits, chosen = scorer.logits_and_experts(
        write_gguf(model, tmp_path / "all.gguf"), TOKENS, path
    )
    assert (chosen == np.arange(used)).all()
    assert compare(expected, logits).max_kl < 1e-5


@both_paths
def test_of_two_equal_experts_the_lower_comes_first(scorer, tmp_path, path):
    """Experts n and n + 8 score alike, and an odd number is used, so the last place is a tie."""
    half = SHAPE.experts // 2
    model = synthesize(replace(SHAPE, used_experts=3))
    twins = edited(model, "ffn_gate_inp", lambda rows: np.vstack([rows[:half]] * 2))
    _, chosen = scorer.logits_and_experts(write_gguf(twins, tmp_path / "model.gguf"), TOKENS, path)
    assert (chosen[..., [0, 2]] < half).all()
    np.testing.assert_array_equal(chosen[..., 1], chosen[..., 0] + half)


@pytest.mark.parametrize(("routing", "least", "most"), [("even", 0.1, 0.25), ("skewed", 0.4, 0.6)])
def test_benchmark_routing_holds_at_full_depth(scorer, make_model, routing, least, most):
    narrow = {"hidden": 128, "heads": 1, "kv_heads": 1, "key_heads": 1, "value_heads": 1}
    model = make_model(
        "35B-A3B", "q8_0", routing=routing, ffn=32, expert_ffn=32, vocab=512, **narrow
    )
    _, chosen = scorer.logits_and_experts(model, range(200), "prefill")
    assert least <= spread(chosen, 256).busiest_tenth[-8:].mean() <= most


def test_disagreement_measures_the_score_passed_over():
    scores = np.array([[[3, 1, 2, 0.75]], [[3, 1, 2, 0.75]]], np.float32)
    assert disagreement(scores, np.array([[[0, 2]], [[2, 0]]])) == (0, 0)
    assert disagreement(scores, np.array([[[0, 2]], [[0, 3]]])) == (0.5, 1.25)
    with pytest.raises(ValueError, match="twice"):
        disagreement(scores, np.array([[[0, 2]], [[0, 0]]]))
