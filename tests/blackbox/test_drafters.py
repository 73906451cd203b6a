"""A miswired drafter changes no answer, so its drafts are checked against a reference's.

tests/golden/drafts-*.npz hold what llama.cpp or DFlash's own code drafted at every position of a
text, given the exact dequantized weights. docs/accuracy.md describes them.
"""

import json
import subprocess
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import pytest

from modelkit.folder import write_folder
from modelkit.gguf_file import write_gguf
from modelkit.paths import GOLDEN
from modelkit.shape import SHAPES, dflash_shape
from modelkit.synthetic import synthesize
from reciter import write_reciter
from reciting_dflash import write_reciting_dflash

PROMPT = range(3, 213, 3)  # 70 tokens, so that it takes two passes
LENGTH, BRIEF = 140, 90  # the second is for variants of a case
SMALL = {"ffn": 256, "heads": 2, "kv_heads": 1}
FEW_HEADS = {"key_heads": 1, "value_heads": 2}
NOISE = 1e9  # at this temperature the text is the same for every model and device
TIE = 0.05  # between the reference's two best logits, whose deviation is 1 to 3


@dataclass(frozen=True)
class Case:
    shape: str
    mix: str
    counts: tuple[int, ...]
    dflash: dict | None = None  # its sizes; without them, the drafter is MTP
    sizes: dict = field(default_factory=dict)

    def models(self):
        """The model, and DFlash if it drafts."""
        shape = replace(SHAPES[self.shape], mtp=self.dflash is None, **SMALL | self.sizes)
        if shape.hybrid:
            shape = replace(shape, **FEW_HEADS)
        model = synthesize(shape, self.mix)
        if self.dflash is None:
            return [model]
        return [model, synthesize(replace(dflash_shape(shape), **self.dflash), "q8_0", seed=2)]


CASES = {
    "mtp": Case("tiny", "q8_0", (3, 15), sizes={"heads": 4, "kv_heads": 2}),
    "mtp-tied": Case("tiny", "bf16", (3,), sizes={"tied": True}),
    "mtp-moe": Case("tiny-moe", "ud-q4_k_m", (3,)),
    "dflash": Case("tiny", "q8_0", (1, 15), {}),
    "dflash-window": Case("tiny", "q8_0", (7, 15), {"layers": 3, "window": 24}),
    "dflash-moe": Case("tiny-moe", "ud-q4_k_m", (4,), {"taps": (0, 2), "window": 80, "block": 8}),
    "dflash-qwen3": Case("tiny-qwen3", "bf16", (4,), {}),
}


def write_ggufs(models, folder):
    return [write_gguf(model, folder / f"{index}.gguf") for index, model in enumerate(models)]


def write_folders(models, folder):
    return [write_folder(model, folder / str(index)) for index, model in enumerate(models)]


def print_drafts(program, device, paths, prompt, temperature, length, counts):
    """The text, and (count, position, drafts) for each round."""
    model, drafter = [*paths, "mtp"][:2]
    command = [program.parent / "tests/print_drafts", model, drafter, device, temperature, length]
    result = subprocess.run(
        list(map(str, [*command, *counts])),
        input=" ".join(map(str, prompt)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    text, *lines = [list(map(int, line.split())) for line in result.stdout.splitlines()]
    return text, [(count, position, drafts) for count, position, *drafts in lines]


def judge(rounds, recorded, chained):
    """How many drafts equal the reference's, and its lead over the runner-up where they do not."""
    equal, leads = 0, []
    for count, position, drafts in rounds:
        row = position - recorded["prompt"]
        theirs = recorded[f"drafts_{count}"][row], recorded[f"leads_{count}"][row]
        for draft, wanted, lead in zip(drafts, *theirs, strict=True):
            if draft == wanted:
                equal += 1
                continue
            leads.append(float(lead))
            if chained:
                break
    return equal, leads


@pytest.fixture
def compare(program, device):
    def run(name, paths, brief=False, record=None):
        case = CASES[name]
        length, counts = (BRIEF, case.counts[:1]) if brief else (LENGTH, case.counts)
        text, rounds = print_drafts(program, device, paths, PROMPT, NOISE, length, counts)
        with np.load(GOLDEN / f"drafts-{record or name}.npz") as file:
            recorded = dict(file)
        assert text == recorded["text"][:length].tolist()
        advances = {after[1] - before[1] for before, after in pairwise(rounds)}
        assert advances >= {1, 2, 3, 1 + max(counts)}  # none, some and all were accepted
        return judge(rounds, recorded, chained=case.dflash is None)

    return run


def assert_agrees(equal, leads):
    assert max(leads, default=0) < TIE
    assert len(leads) <= 1 + equal // 50


@pytest.mark.parametrize("name", CASES)
def test_drafts_are_llama_cpps(compare, tmp_path, name):
    assert_agrees(*compare(name, write_ggufs(CASES[name].models(), tmp_path)))


@pytest.mark.parametrize("name", ["mtp-tied", "mtp-moe"])
def test_a_folder_drafts_the_same(compare, tmp_path, name):
    assert_agrees(*compare(name, write_folders(CASES[name].models(), tmp_path), brief=True))


# The record for a value of is_causal. When it is false, DFlash's own code drafts as llama.cpp does.
CAUSALITY = {None: "dflash-sliding-causal", False: "dflash-window"}


@pytest.mark.parametrize("is_causal", CAUSALITY)
def test_a_dflash_folder_is_as_causal_as_its_authors_make_it(compare, tmp_path, is_causal):
    folders = write_folders(CASES["dflash-window"].models(), tmp_path)
    config = folders[1] / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"is_causal": is_causal}))
    for rule, record in CAUSALITY.items():
        equal, leads = compare("dflash-window", folders, brief=True, record=record)
        if rule is is_causal:
            assert_agrees(equal, leads)
        else:
            assert max(leads) > 5 * TIE


def swapped_halves(name, groups):
    """Cuts a tensor into groups, and swaps the halves of each."""

    def spoil(model):
        def bytes_of(slot):
            data = model.bytes_of(slot)
            return data.reshape(groups, 2, -1)[:, ::-1].copy() if slot.name == name else data

        return replace(model, bytes_of=bytes_of)

    return spoil


def resized(**sizes):
    return lambda model: replace(model, shape=replace(model.shape, **sizes))


FAULTS = {
    "features": ("mtp", swapped_halves("blk.4.nextn.eh_proj.weight", SHAPES["tiny"].hidden)),
    "keys": ("mtp", swapped_halves("blk.4.attn_k.weight", 1)),
    "tap": ("dflash-moe", resized(taps=(0, 1))),
    "mask": ("dflash-qwen3", resized(mask_token=1)),
    "window": ("dflash-window", resized(window=25)),
}


@pytest.mark.parametrize(("name", "spoil"), FAULTS.values(), ids=FAULTS)
def test_a_miswired_drafter_is_noticed(compare, tmp_path, name, spoil):
    *others, drafter = CASES[name].models()
    _, leads = compare(name, write_ggufs([*others, spoil(drafter)], tmp_path), brief=True)
    assert max(leads) > 5 * TIE


@pytest.fixture
def reply(sluice, device):
    def run(model, prompt, *options):
        options = "--device", device, "-t", 1, "--json", "--temp", 0, "-p", prompt, *options
        return json.loads(sluice("run", model, *options).stdout)

    return run


def test_dflash_has_whole_blocks_accepted(reply, tmp_path):
    words = [f" w{index}" for index in range(33)]
    script = [*words[:20], "<tool_response>", *words[20:]]
    model = write_reciter(tmp_path / "reciter.gguf", {"#": script}, context=256)
    dflash = (
        "--drafter",
        "dflash",
        "--draft-model",
        write_reciting_dflash(tmp_path / "d.gguf", model),
    )
    plain = reply(model, "#", "--raw", "--draft", 0)
    assert plain["text"] == "".join(script)

    whole = reply(model, "#", "--raw", *dflash, "--draft", 15, "-n", 33)
    assert (whole["tokens"], whole["drafted"], whole["accepted"]) == (plain["tokens"][:33], 30, 30)
    after_marker = reply(model, "#", "--raw", *dflash, "--draft", 4)  # a round starts at token 20
    assert after_marker["tokens"] == plain["tokens"]
    assert 20 <= after_marker["accepted"] <= after_marker["drafted"] - 4


def test_the_trained_mtp_layer_foresees_what_the_model_knows(reply, bundled_model):
    mtp = "--drafter", "mtp", "--draft", 3
    known = reply(bundled_model, "What is a volcano?", *mtp)
    assert known["accepted"] >= 0.8 * known["drafted"] > 0
    strange = reply(bundled_model, "Licensed under", "--raw", "--ignore-eos", "-n", 60, *mtp)
    assert 0 < strange["accepted"] < strange["drafted"]
