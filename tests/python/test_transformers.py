"""A small random Qwen3.5, switched over, against the same model on transformers' own kernels."""

import copy

import pytest
import torch
from transformers import Qwen3_5ForCausalLM, Qwen3_5TextConfig

from recurrence import CHUNKED_ERROR, RECURRENT_ERROR, relative_error
from sluice_gdn import _gdn, patch_model, unpatch_model

VOCABULARY = 200
GDN_LAYERS = 3


@pytest.fixture
def original(device):
    config = Qwen3_5TextConfig(
        vocab_size=VOCABULARY,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=GDN_LAYERS + 1,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=32,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        initializer_range=0.05,
        pad_token_id=0,
    )
    model = Qwen3_5ForCausalLM(config).eval().requires_grad_(False)
    # The default decay forgets a token at once, which would hide a state that is carried wrongly.
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            weight.uniform_(-6, -2)
    return model.to(device)


@pytest.fixture
def patched(original):
    model = copy.deepcopy(original)
    assert patch_model(model) == GDN_LAYERS
    return model


@pytest.fixture
def calls(monkeypatch):
    """The number of rows in each call that reaches libgdn."""
    rows, library = [], _gdn.library()
    delta_rule = library.gdn_delta_rule

    def counted(shape, rule, pool, batch, context):
        rows.append(batch.rows)
        return delta_rule(shape, rule, pool, batch, context)

    monkeypatch.setattr(library, "gdn_delta_rule", counted)
    return rows


def tokens(device, *shape):
    return torch.randint(1, VOCABULARY, shape).to(device)


def assert_close(actual, expected):
    assert relative_error(actual, expected) <= (
        CHUNKED_ERROR if actual.is_cuda else RECURRENT_ERROR
    )


def test_logits(original, patched, device, calls):
    prompt = tokens(device, 2, 150)
    assert_close(patched(prompt).logits, original(prompt).logits)
    assert calls == [prompt.numel()] * GDN_LAYERS


def test_prompt_in_pieces(original, patched, device):
    prompt = tokens(device, 1, 150)
    cache, logits = None, []
    for piece in prompt.split([100, 1, 49], dim=1):
        result = patched(piece, past_key_values=cache, use_cache=True)
        cache = result.past_key_values
        logits.append(result.logits)
    assert_close(torch.cat(logits, dim=1), original(prompt).logits)


def test_greedy_generation_of_a_padded_batch(original, patched, device, calls):
    prompt = tokens(device, 2, 40)
    prompt[0, :15] = 0
    options = {"attention_mask": prompt != 0, "max_new_tokens": 20, "do_sample": False}
    assert torch.equal(patched.generate(prompt, **options), original.generate(prompt, **options))
    assert calls == [80] * GDN_LAYERS + [2] * GDN_LAYERS * 19


def test_the_way_back(original, patched, device, calls):
    prompt = tokens(device, 1, 10)
    patch_model(patched)  # a second time changes nothing
    unpatch_model(patched)
    assert torch.equal(patched(prompt).logits, original(prompt).logits)
    assert not calls


def test_training_is_refused(patched, device):
    with pytest.raises(NotImplementedError, match="requires gradients"):
        patched.requires_grad_()(tokens(device, 1, 10))


def test_another_model_is_refused():
    with pytest.raises(ValueError, match=r"Linear has no Qwen3\.5"):
        patch_model(torch.nn.Linear(1, 1))
