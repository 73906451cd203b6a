"""Token ids against the tokenizers library, and the refusal of tokenizers that would differ."""

import json
import random

import numpy as np
import pytest
from tokenizers import pre_tokenizers

from modelkit.vocabulary import ADDED_TOKENS, Vocabulary
from text_support import (
    assert_refused,
    mixed_text,
    tokenizer_folder,
    tokenizer_gguf,
    trained_vocabulary,
)

MEGABYTE = 1 << 20


@pytest.fixture(scope="module")
def ids_of(sluice):
    def run(model, text, *options):
        return json.loads(sluice("tokenize", model, *options, stdin=text.encode()).stdout)

    return run


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tokenizer_gguf(tmp_path_factory.mktemp("text") / "model.gguf", trained_vocabulary())


@pytest.fixture
def reference():
    return trained_vocabulary().tokenizer()


@pytest.fixture
def tokenizer_json(reference):
    return json.loads(reference.to_str())


def assert_same_ids(ids, reference, text):
    """Shows the first difference, where pytest would compare a million items one by one."""
    expected = reference.encode(text).ids
    common = min(len(ids), len(expected))
    at = int(np.argmax(np.append(np.array(ids[:common]) != np.array(expected[:common]), True)))
    assert ids[at : at + 8] == expected[at : at + 8], ascii(reference.decode(expected[at : at + 8]))


@pytest.mark.parametrize("architecture", ["qwen35", "qwen3"])
@pytest.mark.parametrize("form", ["gguf", "folder"])
def test_a_megabyte_of_mixed_text(ids_of, tmp_path, architecture, form):
    reference = trained_vocabulary().tokenizer(hybrid=architecture == "qwen35")
    if form == "gguf":
        path = tokenizer_gguf(tmp_path / "model.gguf", trained_vocabulary(), architecture)
    else:
        path = tokenizer_folder(tmp_path, json.loads(reference.to_str()))
    text = mixed_text(f"{architecture} {form}", MEGABYTE)
    assert_same_ids(ids_of(path, text), reference, text)


def test_the_two_split_rules_differ_on_this_text():
    text = mixed_text(1, 10_000)
    old, new = (trained_vocabulary().tokenizer(hybrid).encode(text).ids for hybrid in (False, True))
    assert old != new


def test_every_character_is_classed_as_the_reference_does(ids_of, tmp_path):
    """The probes merge with any byte after them, so each cut shows in the ids."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [(probe, byte) for probe in "q!" for byte in alphabet]
    vocabulary = Vocabulary(alphabet + [left + right for left, right in merges], merges)
    path = tokenizer_gguf(tmp_path / "model.gguf", vocabulary)
    planes_in_use = [*range(0xD800), *range(0xE000, 0x33000), *range(0xE0000, 0xE0200), 0x10FFFF]
    # A letter joins both probes, a symbol only "!", and a number or a space neither.
    text = "".join(f"q{chr(point)}1!{chr(point)}1" for point in planes_in_use)
    assert_same_ids(ids_of(path, text), vocabulary.tokenizer(), text)


def test_normalization_of_random_marks_and_jamo(ids_of, model, reference):
    rng = random.Random(2)
    blocks = [(0x41, 0x7A), (0xC0, 0x17F), (0x300, 0x36F), (0x900, 0x9DF), (0xF70, 0xF85)]
    blocks += [(0x1100, 0x1112), (0x1161, 0x1175), (0x11A6, 0x11C3), (0xAC00, 0xAC1C)]
    blocks += [(0x1E00, 0x1FFF), (0x304B, 0x309C), (0x1D15E, 0x1D172), (0xFFFE, 0xFFFF)]
    text = "".join(chr(rng.randint(*rng.choice(blocks))) for _ in range(100_000))
    text += "\uac00\u11a7"  # utf8proc 2.8 would drop the second
    assert_same_ids(ids_of(model, text), reference, text)


@pytest.mark.parametrize(
    "unit", ["a", " ", "\n", "!", "7", "水", "\0", " \n", "\u0301\u0323", "<|"]
)
def test_long_runs(ids_of, model, reference, unit):
    """Quadratic work on the longer run is over 10^11 steps, which fails as a hang does."""

    def run_of(size):
        return "x" + unit * (size // len(unit.encode())) + "x"

    assert_same_ids(ids_of(model, run_of(50_000)), reference, run_of(50_000))
    ids = ids_of(model, run_of(2 * MEGABYTE))
    assert reference.decode(ids) == reference.normalizer.normalize_str(run_of(2 * MEGABYTE))


def test_empty_text(ids_of, model):
    assert ids_of(model, "") == []


def test_markers_can_stay_text(ids_of, model, tokenizer_json, reference):
    text = mixed_text(3, 20_000) + "".join(ADDED_TOKENS)
    plain = reference.from_str(json.dumps(tokenizer_json | {"added_tokens": []}))
    assert_same_ids(ids_of(model, text, "--no-special"), plain, text)


@pytest.mark.parametrize(
    "bad", [b"\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe6"]
)
def test_text_that_is_not_utf8_is_refused(sluice, model, bad):
    result = sluice("tokenize", model, stdin=b"abc" + bad, check=False)
    result.stderr = result.stderr.decode()
    assert_refused(result, "not UTF-8", f"0x{bad[0]:02X}", "offset 3")


def test_the_older_file_format(ids_of, tmp_path, tokenizer_json, reference):
    del tokenizer_json["model"]["type"]
    tokenizer_json["model"]["merges"] = [" ".join(m) for m in tokenizer_json["model"]["merges"]]
    text = mixed_text(4, 20_000)
    assert_same_ids(ids_of(tokenizer_folder(tmp_path, tokenizer_json), text), reference, text)


def test_without_a_normalizer(ids_of, tmp_path, tokenizer_json, reference):
    tokenizer_json["normalizer"] = None
    text = mixed_text(5, 20_000)
    ids = ids_of(tokenizer_folder(tmp_path, tokenizer_json), text)
    assert_same_ids(ids, reference.from_str(json.dumps(tokenizer_json)), text)


def test_tokens_added_by_the_settings_file(ids_of, tmp_path, tokenizer_json, reference):
    words = ["lockgate", "lockgates", "gateway", "<lock>", "水 闸"]
    reference.add_tokens(words)
    added = {str(reference.token_to_id(word)): {"content": word} for word in words}
    folder = tokenizer_folder(tmp_path, tokenizer_json, {"added_tokens_decoder": added})
    text = "lockgates lockgateway lockgat <lock><lock 水 闸 gateway"
    assert_same_ids(ids_of(folder, text), reference, text)
    as_text = ids_of(folder, text, "--no-special")
    assert reference.token_to_id("gateway") in as_text
    assert reference.token_to_id("<lock>") not in as_text


SPLIT, BYTE_LEVEL = "pre_tokenizer.pretokenizers.0", "pre_tokenizer.pretokenizers.1"


def replace_at(tree, path, value):
    *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in parents:
        tree = tree[step]
    tree[last] = value


@pytest.mark.parametrize(
    ("path", "value", "named"),
    [
        ("normalizer", {"type": "NFKC"}, 'normalizer "NFKC"'),
        ("pre_tokenizer", {"type": "Metaspace"}, 'pre-tokenizer "Metaspace"'),
        ("pre_tokenizer", None, 'pre-tokenizer "none"'),
        (f"{SPLIT}.pattern", {"Regex": r"\d{1,3}"}, r"\d{1,3}"),
        (f"{SPLIT}.behavior", "Removed", "Removed"),
        (f"{SPLIT}.invert", True, "invert"),
        (f"{BYTE_LEVEL}.use_regex", True, "use_regex"),
        (f"{BYTE_LEVEL}.add_prefix_space", True, "add_prefix_space"),
        ("model.type", "Unigram", 'model "Unigram"'),
        ("model.ignore_merges", True, "ignore_merges"),
        ("model.dropout", 0.1, "dropout"),
        ("model.end_of_word_suffix", "</w>", "end_of_word_suffix"),
        ("model.merges", None, "no merges"),
        ("model.merges.0", ["a", "missing"], '"a missing"'),
        ("model.vocab.a", 1 << 40, 'token "a" has no id'),
        ("added_tokens.0.id", 0, "both have the id 0"),
        ("added_tokens.0.lstrip", True, "lstrip"),
    ],
)
def test_other_tokenizer_files_are_refused(sluice, tmp_path, tokenizer_json, path, value, named):
    replace_at(tokenizer_json, path, value)
    folder = tokenizer_folder(tmp_path, tokenizer_json)
    assert_refused(sluice("tokenize", folder, stdin="a", check=False), folder, named)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model": "llama"}, 'model "llama"'),
        ({"pre": "llama-bpe"}, 'pre-tokenizer "llama-bpe"'),
        ({"pre": None}, "tokenizer.ggml.pre"),
        ({"tokens": [1, 2]}, "tokenizer.ggml.tokens"),
        ({"token_type": [1]}, "tokenizer.ggml.token_type"),
        ({"merges": None}, "tokenizer.ggml.merges"),
        ({"merges": ["nospace"]}, "nospace"),
        ({"tokens": ["a" * 5000], "token_type": [1]}, "the limit is 4096"),
    ],
)
def test_other_gguf_tokenizers_are_refused(sluice, tmp_path, change, named):
    path = tokenizer_gguf(tmp_path / "model.gguf", trained_vocabulary(), **change)
    assert_refused(sluice("tokenize", path, stdin="a", check=False), path, named)


def test_a_byte_without_a_token_is_not_dropped(sluice, tmp_path):
    path = tokenizer_gguf(tmp_path / "model.gguf", Vocabulary(["a", "b", "ab"], [("a", "b")]))
    assert sluice("tokenize", path, stdin="abb").stdout.replace(" ", "") == "[2,1]\n"
    assert_refused(sluice("tokenize", path, stdin="abc", check=False), "0x63")


def paths_in(tree, path=""):
    keys = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else []
    for key in list(keys)[:12]:
        if not (isinstance(key, str) and key.isdigit()):
            yield f"{path}{key}"
            yield from paths_in(tree[key], f"{path}{key}.")


@pytest.mark.parametrize("seed", range(4))
def test_damaged_tokenizer_files_never_crash(sluice, tmp_path, seed):
    rng = random.Random(seed)
    sound = Vocabulary(["a", "b", "ab", "abb"], [("a", "b"), ("ab", "b")]).tokenizer().to_str()
    for _ in range(30):
        tree = json.loads(sound)
        value = rng.choice([None, True, -1, 3, 1 << 62, 0.5, "", "a b", "\0", [], [[], 1], {}])
        replace_at(tree, rng.choice(list(paths_in(tree))), value)
        result = sluice("tokenize", tokenizer_folder(tmp_path, tree), stdin="abb", check=False)
        if result.returncode == 0:
            assert json.loads(result.stdout)
        else:
            assert_refused(result)
