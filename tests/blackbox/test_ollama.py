"""A model in the spelling of Ollama's converter is the same model as in llama.cpp's."""

from contextlib import closing
from dataclasses import replace

import gguf
import numpy as np
import pytest

from modelkit.gguf_file import write_gguf
from modelkit.shape import SHAPES
from modelkit.synthetic import synthesize

TEXT = "A river runs to the sea, [PAD0] and the sea is not full."
TOKENS, PADDING = 500, 12


def size_keys(sizes):
    """Ollama's keys of an architecture, from llama.cpp's."""
    sizes = dict(sizes)
    hybrid = "ssm.state_size" in sizes
    if hybrid:
        interval, heads = sizes.pop("full_attention_interval"), sizes["attention.head_count_kv"]
        layers = range(1, sizes["block_count"] + 1)
        sizes["attention.head_count_kv"] = [0 if layer % interval else heads for layer in layers]
        sizes["rope.dimension_sections"] = sizes["mrope_sections"] = [11, 11, 10]
        sizes |= {"rope.mrope_interleaved": True, "ssm.v_head_reordered": True}
        sizes["vision.block_count"] = 1
    if "expert_count" in sizes:
        sizes |= {"norm_top_k_prob": True, "feed_forward_length": 0 if hybrid else 6144}
        if not hybrid:
            del sizes["expert_feed_forward_length"]
    return sizes


def token_keys(keys, ends):
    """The list of tokens is filled up to the rows of the embedding."""
    padding = [f"[PAD{number}]" for number in range(PADDING)]
    types = [int(gguf.TokenType.USER_DEFINED)] * PADDING
    return {
        "tokenizer.ggml.tokens": keys["tokenizer.ggml.tokens"] + padding,
        "tokenizer.ggml.token_type": keys["tokenizer.ggml.token_type"] + types,
        "tokenizer.ggml.scores": [-1.0] * (TOKENS + PADDING),
        "tokenizer.ggml.eos_token_ids": [keys["tokenizer.ggml.eos_token_id"], *ends],
    }


def respell(source, path, ends=()):
    reader = gguf.GGUFReader(source)
    keys = {key: field.contents() for key, field in reader.fields.items() if key[:5] != "GGUF."}
    prefix = keys.pop("general.architecture") + "."
    sizes = {key.removeprefix(prefix): keys.pop(key) for key in list(keys) if prefix in key}
    keys |= {prefix + key: value for key, value in size_keys(sizes).items()}
    with closing(gguf.GGUFWriter(path, prefix[:-1])) as writer:
        for key, value in (keys | token_keys(keys, ends)).items():
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        for tensor in reader.tensors:
            data = tensor.data[None] if "gate_inp_shexp" in tensor.name else tensor.data
            name = tensor.name.replace("ssm_dt.bias", "ssm_dt")
            writer.add_tensor(name, data, raw_dtype=tensor.tensor_type)
        for name in ("v.blk.0.attn_q.weight", "mtp.fc.weight", "mtp.layers.0.attn_norm.weight"):
            writer.add_tensor(name, np.ones((8, 8), np.float16))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    return path


@pytest.fixture(scope="module")
def padded_model(tmp_path_factory):
    """padded_model("tiny") has more rows than tokens, as published models do."""

    def make(shape):
        model = synthesize(replace(SHAPES[shape], vocab=TOKENS + PADDING), "q8_0")
        vocabulary = synthesize(replace(model.shape, vocab=TOKENS)).vocabulary
        path = tmp_path_factory.mktemp("model") / "model.gguf"
        return write_gguf(replace(model, vocabulary=vocabulary), path)

    return make


@pytest.mark.parametrize("shape", ["tiny", "tiny-qwen3", "tiny-moe", "tiny-qwen3moe"])
def test_the_logits_are_the_same(sluice, device, padded_model, tmp_path, shape):
    def logits(model):
        path = tmp_path / "logits.npy"
        sluice("score", model, "--device", device, "-f", "-", "--save-logits", path, stdin=TEXT)
        return np.load(path)

    model = padded_model(shape)
    np.testing.assert_array_equal(logits(respell(model, tmp_path / "ollama.gguf")), logits(model))


def test_padding_is_never_drawn_and_every_end_token_ends(sluice, device, padded_model, tmp_path):
    def reply(model):
        options = ["--raw", "-p", "A river", "-n", 200, "--temp", 100, "--top-k", 0, "--seed", 1]
        return sluice("run", model, "--device", device, *options, stdin=b"").stdout

    model = padded_model("tiny")
    assert reply(respell(model, tmp_path / "ollama.gguf")) == reply(model) != b""
    assert not reply(respell(model, tmp_path / "ended.gguf", ends=range(TOKENS))).strip()
