"""The commands, used as intended. Sampling is checked against logits that `score` saves."""

import json
import os
import pty
import re
import select
import shutil
import signal
import subprocess
from dataclasses import replace
from itertools import pairwise

import gguf
import numpy as np
import pytest

from modelkit.gguf_file import write_gguf
from modelkit.model import encode
from modelkit.shape import SHAPES
from modelkit.synthetic import synthesize
from modelkit.vocabulary import CHAT_TEMPLATE

COMMANDS = ["run", "serve", "bench", "score", "inspect", "tokenize"]
PROMPT = "the rain in the north"
TEXT = "She sells sea shells on the shore, and the shells that she sells are hers. " * 9
UNFILTERED = ["--temp", 1, "--top-k", 0, "--top-p", 1]
PATIENCE_SECONDS = 120
SLACK = 0.02  # in logits: `score` reads as a prompt the tokens that `run` generated


@pytest.fixture(scope="module")
def ask(sluice, device, tiny_model):
    """ask("run", ...) is the JSON that a command prints about the tiny model."""

    def run(command, *options, model=tiny_model, stdin=""):
        result = sluice(command, model, "--device", device, "--json", *options, stdin=stdin)
        return json.loads(result.stdout)

    return run


@pytest.fixture(scope="module")
def expert_model(make_model):
    return make_model("tiny-moe", "q4_k_m")


@pytest.fixture(scope="module")
def generate(ask):
    def run(*options, count=40, **where):
        options = ["--raw", "-p", PROMPT, "--ignore-eos", "-n", count, *options]
        return ask("run", *options, **where)["tokens"]

    return run


@pytest.fixture(scope="module")
def tokenize(sluice, tiny_model):
    return lambda text, *options: json.loads(
        sluice("tokenize", tiny_model, *options, stdin=text).stdout
    )


@pytest.fixture
def logits_before(ask, tmp_path):
    """Row i holds the logits from which reply[i] was drawn."""

    def run(prompt, reply):
        saved = tmp_path / "logits.npy"
        ask("score", "--tokens", "-", "--save-logits", saved, stdin=json.dumps(prompt + reply))
        return np.load(saved)[len(prompt) - 1 : -1].astype(np.float64)

    return run


def log_softmax(logits):
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def write_scripted(path, script):
    """A model that follows each token of `script`, in the byte alphabet, with the next one."""
    model = synthesize(SHAPES["tiny"])
    ids = [model.vocabulary.tokens.index(token) for token in script]
    embedding = np.random.default_rng(1).normal(size=(model.shape.vocab, model.shape.hidden))
    head = np.zeros_like(embedding)
    for token, following in pairwise(ids):
        head[following] += embedding[token]
    replaced = {"token_embd": embedding, "output": head}

    def bytes_of(slot):
        if not slot.is_matrix:
            return model.bytes_of(slot)
        values = replaced.get(slot.role, np.zeros(slot.dims))
        return encode(values.astype(np.float32), model.type_of(slot))

    return write_gguf(replace(model, bytes_of=bytes_of), path)


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    """Continues "A" with "B€CD" and an end token. The euro sign takes three tokens."""
    script = [*"ABâĤ¬CD", "<|im_end|>", *"EF"]
    return write_scripted(tmp_path_factory.mktemp("reciter") / "model.gguf", script)


class Terminal:
    """The program on a pseudo-terminal."""

    def __init__(self, program, *arguments):
        self.screen, far_end = pty.openpty()
        self.process = subprocess.Popen(
            [program, *map(str, arguments)], stdin=far_end, stdout=far_end, stderr=far_end
        )
        os.close(far_end)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.screen)

    def type(self, text):
        os.write(self.screen, text.encode())

    def read_through(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.screen], [], [], PATIENCE_SECONDS)[0], self.unread
            self.unread += os.read(self.screen, 4096)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(sluice, command):
    assert command in sluice("--help").stdout
    text = sluice(command, "--help").stdout
    assert text.startswith(f"Usage: sluice {command} MODEL")
    assert sluice("help", command).stdout == text
    assert max(map(len, text.splitlines())) <= 100
    assert sluice(command, "--version").stdout == sluice("--version").stdout


def test_text_goes_to_stdout_and_the_rest_to_stderr(sluice, device, reciter):
    result = sluice("run", "-m", reciter, "--device", device, "--raw", "-p", "A")
    assert result.stdout == "B€CD\n"
    assert "for a context of 32768" in result.stderr
    assert "reply 7 tokens" in result.stderr


@pytest.mark.parametrize(
    ("options", "text", "count", "finish"),
    [
        ([], "B€CD", 7, "end"),
        (["-n", 5], "B€C", 5, "length"),
        (["-n", 2], "B\N{REPLACEMENT CHARACTER}", 2, "length"),
        (["-n", 9, "--ignore-eos"], "B€CD<|im_end|>EF", 9, "length"),
        (["--stop", "never", "--stop", "€C"], "B", 5, "stop"),
        (["--stop", "CDX"], "B€CD", 7, "end"),
        (["--stop", "C", "-n", 5], "B€", 5, "stop"),
        (["-c", 6], "B€C", 5, "context"),
    ],
)
def test_the_ways_a_reply_ends(ask, reciter, options, text, count, finish):
    reply = ask("run", "--raw", "-p", "A", *options, model=reciter)
    assert (reply["text"], len(reply["tokens"]), reply["finish"]) == (text, count, finish)


def test_a_prompt_can_come_from_a_file_or_stdin(ask, tmp_path):
    path = tmp_path / "prompt.txt"
    path.write_text(PROMPT, encoding="utf-8-sig")
    options = ["--seed", 1, "-n", 8]
    expected = ask("run", "-p", PROMPT, *options)["tokens"]
    assert ask("run", "-f", path, *options)["tokens"] == expected
    assert ask("run", "-f", "-", *options, stdin=PROMPT)["tokens"] == expected


@pytest.mark.parametrize("thinking", ["--think", "--no-think"])
def test_a_prompt_goes_through_the_template(ask, tokenize, thinking):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": PROMPT}]
    rendered = tokenize(json.dumps(messages), "--chat", thinking)
    options = ["--temp", 0, "--presence-penalty", 0, "-n", 8]
    reply = ask("run", "--system", "Be brief.", "-p", PROMPT, thinking, *options)
    assert reply["prompt_tokens"] == len(rendered["tokens"])
    assert reply["tokens"] == ask("run", "--raw", "-p", rendered["text"], *options)["tokens"]


def test_a_seed_repeats_a_reply(ask, generate):
    first = ask("run", "-p", PROMPT, "-n", 20, "--ignore-eos")
    again = ask("run", "-p", PROMPT, "-n", 20, "--ignore-eos", "--seed", first["seed"], "-t", 1)
    assert again["tokens"] == first["tokens"]
    assert generate("--seed", 1, *UNFILTERED) != generate("--seed", 2, *UNFILTERED)


def rank(row, token):
    return np.sum(row > row[token] + SLACK)


def share_before(row, token):
    return np.exp(log_softmax(row))[row > row[token] + SLACK].sum()


@pytest.mark.parametrize(
    ("option", "allows"),
    [
        (["--temp", 0], lambda row, token: rank(row, token) == 0),
        (["--top-k", 3], lambda row, token: rank(row, token) < 3),
        (["--top-p", 0.5], lambda row, token: share_before(row, token) < 0.5 + SLACK),
        (["--min-p", 0.2], lambda row, token: row[token] - row.max() > np.log(0.2) - SLACK),
    ],
)
def test_each_filter_holds(generate, tokenize, logits_before, option, allows):
    def all_allowed(reply):
        return all(map(allows, logits_before(tokenize(PROMPT), reply), reply))

    assert all_allowed(generate("--seed", 1, *UNFILTERED, *option))
    assert not all_allowed(generate("--seed", 1, *UNFILTERED))


def test_a_higher_temperature_draws_less_likely_tokens(generate, tokenize, logits_before):
    def mean_rank(temperature):
        reply = generate("--seed", 1, *UNFILTERED, "--temp", temperature)
        return np.mean(list(map(rank, logits_before(tokenize(PROMPT), reply), reply)))

    assert mean_rank(0.3) < mean_rank(1) < mean_rank(5)


@pytest.mark.parametrize(
    ("presence", "frequency", "repetition"), [(2, 0, 1), (0, -1, 1), (0, 0, 1.5), (1, 1, 0.8)]
)
def test_penalties_follow_their_rule(
    generate, tokenize, logits_before, presence, frequency, repetition
):
    penalties = ["--presence-penalty", presence, "--frequency-penalty", frequency]
    reply = generate("--temp", 0, *penalties, "--repeat-penalty", repetition, count=80)
    assert reply != generate("--temp", 0, count=80)
    prompt = tokenize(PROMPT)
    for index, row in enumerate(logits_before(prompt, reply)):
        seen = list({*prompt, *reply[:index]})
        row[seen] = np.where(row[seen] > 0, row[seen] / repetition, row[seen] * repetition)
        uses = np.bincount(reply[:index], minlength=len(row))
        assert rank(row - presence * (uses > 0) - frequency * uses, reply[index]) == 0


def test_sampling_defaults_come_from_the_files(sluice, generate, make_model, tmp_path):
    greedy = generate("--temp", 0, model=make_model())
    assert generate("--seed", 1, model=make_model()) != greedy

    def with_keys(name, keys):
        return write_gguf(replace(synthesize(SHAPES["tiny"]), extra_metadata=keys), tmp_path / name)

    assert generate(model=with_keys("cold.gguf", {"general.sampling.temp": 0.0})) == greedy
    broken = with_keys("broken.gguf", {"general.sampling.top_p": 7.0})
    assert "sampling defaults are out of range" in sluice("inspect", broken).stderr

    folder = shutil.copytree(make_model(folder=True), tmp_path / "folder")
    (folder / "generation_config.json").write_text('{"top_k": 1}')
    assert generate(model=folder) == generate("--temp", 0, model=folder)


@pytest.mark.parametrize(("extra", "penalty"), [("", 1.5), ("{# preserve_thinking #}", 0)])
def test_only_qwen35_thinks_with_a_presence_penalty(ask, make_model, tmp_path, extra, penalty):
    folder = shutil.copytree(make_model(folder=True), tmp_path / "folder")
    (folder / "chat_template.jinja").write_text(extra + CHAT_TEMPLATE)

    def reply(*options):
        fixed = ["-p", PROMPT, "--think", "--temp", 0, "--ignore-eos", "-n", 80]
        return ask("run", *fixed, *options, model=folder)["tokens"]

    assert reply() == reply("--presence-penalty", penalty)
    assert reply() != reply("--presence-penalty", 1.5 - penalty)


def test_padding_rows_are_never_drawn(generate, tmp_path):
    model = synthesize(SHAPES["tiny"])
    padded = synthesize(replace(model.shape, vocab=2 * model.shape.vocab))
    path = write_gguf(replace(padded, vocabulary=model.vocabulary), tmp_path / "padded.gguf")
    assert max(generate(*UNFILTERED, model=path)) < model.shape.vocab


@pytest.fixture(scope="module")
def chat(sluice, device, tiny_model):
    def run(lines):
        options = ["--no-think", "--temp", 0, "--presence-penalty", 0, "-n", 12, "--ignore-eos"]
        result = sluice("run", tiny_model, "--device", device, "--json", *options, stdin=lines)
        return [json.loads(line) for line in result.stdout.split("\n") if line]

    return run


def test_a_chat_keeps_its_state(chat, tokenize, logits_before):
    first, second = chat("one\r\n\r\ntwo")

    def turn(text):
        return tokenize(json.dumps([{"role": "user", "content": text}]), "--chat", "--no-think")

    added = tokenize("<|im_end|>\n") + turn("two")["tokens"]
    history = turn("one")["tokens"] + first["tokens"]
    assert second["prompt_tokens"] == len(added)
    assert second["cached_tokens"] == len(history) - 1
    rows = logits_before(history + added, second["tokens"])
    assert not any(map(rank, rows, second["tokens"]))


def test_chat_commands_and_continued_lines(chat):
    first, joined, cleared = chat("one\ntwo\\\nthree\n/clear\none\n/exit\nfour\n")
    assert cleared["tokens"] == first["tokens"]
    assert joined["cached_tokens"] > 0 == cleared["cached_tokens"]


def test_ctrl_c_in_a_terminal_ends_the_reply_and_not_the_chat(program, device, tiny_model):
    with Terminal(program, "run", tiny_model, "--device", device, "--ignore-eos", "--think") as tty:
        for _ in range(2):
            tty.read_through("\n> ")
            tty.type("héllo\n")
            tty.read_through("<think>")
            tty.process.send_signal(signal.SIGINT)
            tty.read_through("tok/s; seed")
        tty.read_through("\n> ")
        tty.type("/exit\n")
        assert tty.process.wait(PATIENCE_SECONDS) == 0


def test_pasted_lines_are_one_message(ask, program, device, tiny_model):
    text = "if (été) \\\n\tgo();\nend"
    with Terminal(program, "run", tiny_model, "--device", device, "-n", 1) as tty:
        tty.read_through("\n> ")
        tty.type(text + "\n")
        tty.read_through("[prompt ")
        assert int(tty.read_through(" ")) == ask("run", "-p", text, "-n", 1)["prompt_tokens"]


def test_a_model_cannot_control_the_terminal(sluice, program, device, tmp_path):
    script = [*"Aě[2JÂĽćčB", "<|im_end|>"]  # ESC [ 2 J, U+009B, a bell, a carriage return
    model = write_scripted(tmp_path / "model.gguf", script)
    arguments = ["run", model, "--device", device, "--raw", "-p", "A"]
    assert sluice(*arguments, stdin=b"").stdout == b"\x1b[2J\xc2\x9b\x07\rB\n"
    with Terminal(program, *arguments) as tty:
        assert tty.read_through("[prompt").endswith("\ufffd[2J\ufffd\ufffdB\r\n")


@pytest.mark.parametrize(
    ("given", "spins"),
    [({}, 1000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "passive"}, 0)],
)
def test_waiting_threads_spin_briefly_unless_told_otherwise(sluice, monkeypatch, given, spins):
    for name in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    result = sluice("--version", env=given | {"OMP_DISPLAY_ENV": "verbose"})
    shown = re.findall(r"GOMP_SPINCOUNT = '(\d+)'", result.stderr)
    if not shown:
        pytest.skip("the OpenMP runtime is not GCC's")
    assert int(shown[-1]) == spins
    assert result.stdout.count("sluice") == 1


def test_score_agrees_with_numpy(ask, tokenize, make_model, tmp_path):
    text, ours, other = tmp_path / "text", tmp_path / "ours.npy", tmp_path / "other.npy"
    text.write_text(TEXT)
    ids = tokenize(TEXT)
    ask("score", "-f", text, "--save-logits", other, model=make_model(seed=2))
    result = ask("score", "-f", text, "--save-logits", ours, "--against", other)

    assert np.load(ours).shape == (len(ids), SHAPES["tiny"].vocab)
    log_q, log_p = (log_softmax(np.load(path).astype(np.float64)) for path in (ours, other))
    divergence = (np.exp(log_p) * (log_p - log_q)).sum(-1)
    expected = {
        "tokens": len(ids),
        "perplexity": np.exp(-log_q[np.arange(len(ids) - 1), ids[1:]].mean()),
        "mean_kl": divergence.mean(),
        "max_kl": divergence.max(),
        "top1_agreement": np.mean(log_p.argmax(-1) == log_q.argmax(-1)),
    }
    assert result == pytest.approx(expected, rel=1e-7)

    np.save(other, np.load(ours))
    part = ask("score", "-f", text, "-n", 70, "--decode", "--against", other)
    assert part["tokens"] == 70
    assert part["mean_kl"] < 1e-3


@pytest.mark.parametrize("mode", [[], ["--decode"]])
def test_score_saves_each_tokens_experts(ask, tokenize, expert_model, tmp_path, mode):
    def choices(*options):
        saved = tmp_path / "experts.npy"
        options = ["-f", "-", "--save-experts", saved, *mode, *options]
        ask("score", *options, model=expert_model, stdin=TEXT)
        return np.load(saved)

    shape, chosen = SHAPES["tiny-moe"], choices()
    assert chosen.dtype == np.int32
    assert chosen.shape == (len(tokenize(TEXT)), shape.layers, shape.used_experts)
    assert set(chosen.ravel()) == set(range(shape.experts))
    assert (np.diff(np.sort(chosen)) > 0).all()
    assert np.array_equal(choices("-n", 64), chosen[:64])


def test_saved_experts_need_experts_and_a_file_of_their_own(
    sluice, device, tiny_model, expert_model, tmp_path
):
    def refusal(model, *options):
        result = sluice("score", model, "--device", device, "-f", text, *options, check=False)
        assert result.returncode != 0
        return result.stderr.splitlines()[-1]

    text, saved = tmp_path / "text", tmp_path / "saved.npy"
    text.write_text(PROMPT)
    assert "is a dense model" in refusal(tiny_model, "--save-experts", saved)
    assert "would overwrite this input" in refusal(expert_model, "--save-experts", text)
    assert "a file each" in refusal(expert_model, "--save-experts", saved, "--save-logits", saved)
    assert "No such file" in refusal(expert_model, "--save-experts", tmp_path / "no" / "x.npy")
    assert text.read_text() == PROMPT


def step_bytes(path, share_of_experts=1):
    """Of the matrices that a step reads."""
    return sum(
        tensor.n_bytes * (share_of_experts if "_exps" in tensor.name else 1)
        for tensor in gguf.GGUFReader(path).tensors
        if len(tensor.shape) >= 2 and not {"token_embd", "ssm_conv1d"} & set(tensor.name.split("."))
    )


def test_bench_reports_each_case(sluice, ask, device, tiny_model):
    result = ask("bench", "-p", "8,70", "-n", 4, "-d", "0,65", "-r", 2)
    cases = [(case["case"], case["tokens"], case["depth"]) for case in result["results"]]
    each = [("prefill", 8), ("prefill", 70), ("decode", 4)]
    assert cases == [(*case, depth) for depth in (0, 65) for case in each]
    for case in result["results"]:
        assert 0 < case["slowest"] <= case["tokens_per_second"] <= case["fastest"]
        assert "routing" not in case

    shape, memory = SHAPES["tiny"], result["memory"]
    shallow, deep = (case["bytes_per_token"] for case in result["results"][2::3])
    kv_per_token = 2 * shape.kv_heads * shape.head_width * 2
    assert deep - shallow == pytest.approx(64 * kv_per_token, rel=0.05)
    assert shallow == pytest.approx(step_bytes(tiny_model) + memory["state_bytes"], rel=0.01)

    table = sluice("bench", tiny_model, "--device", device, "-p", 0, "-n", 2, "-r", 1).stdout
    assert table.split("TB/s\n")[1].split()[:3] == ["decode", "2", "0"]
    assert len(ask("bench", "-p", 4, "-n", 0, "-r", 1)["results"]) == 1


def test_bench_reports_routing_and_counts_only_the_experts_used(sluice, ask, device, expert_model):
    shape = SHAPES["tiny-moe"]
    even = shape.used_experts / shape.experts
    result = ask("bench", "-p", "1,150", "-n", 100, "-d", 3, "-r", 1, model=expert_model)
    one, many, decode = (case["routing"] for case in result["results"])
    assert one == {"distinct_tokens": 1, "experts_touched": shape.used_experts, "busiest_share": 1}
    assert many["distinct_tokens"] > 120
    assert decode["distinct_tokens"] == 100
    for routing in (many, decode):
        assert shape.experts - 1 < routing["experts_touched"] <= shape.experts
        assert even < routing["busiest_share"] < 2 * even

    expected = step_bytes(expert_model, even) + result["memory"]["state_bytes"]
    expected += result["memory"]["kv_bytes"] / 192 * 53.5  # three pages; the mean depth
    assert result["results"][-1]["bytes_per_token"] == pytest.approx(expected, rel=0.01)
    table = sluice("bench", expert_model, "--device", device, "-p", 1, "-n", 0, "-r", 1).stdout
    assert table.split("experts busiest    TB/s\n")[1].split()[5:7] == ["4.0", "100.0%"]


def test_inspect_describes_the_file(sluice, ask, tiny_model):
    report = ask("inspect", "-c", 1000)
    assert (report["architecture"], report["context"], report["fits"]) == ("qwen35", 1000, True)
    assert report["shape"]["gdn"]["value_heads"] == SHAPES["tiny"].value_heads
    assert report["memory"]["file_bytes"] == tiny_model.stat().st_size
    tensors = gguf.GGUFReader(tiny_model).tensors
    q4_k = [tensor.n_bytes for tensor in tensors if tensor.tensor_type.name == "Q4_K"]
    assert report["types"]["Q4_K"] == {"matrices": len(q4_k), "bytes": sum(q4_k)}
    assert "3 GDN, 1 attention" in sluice("inspect", tiny_model).stdout


def test_inspect_counts_experts(sluice, ask, expert_model):
    report, shape = ask("inspect", model=expert_model), SHAPES["tiny-moe"]
    experts = {"count": shape.experts, "used": shape.used_experts, "width": shape.expert_ffn}
    assert report["shape"]["experts"] == experts
    tensors = gguf.GGUFReader(expert_model).tensors
    q4_k = [tensor.n_bytes for tensor in tensors if tensor.tensor_type.name == "Q4_K"]
    assert report["types"]["Q4_K"] == {"matrices": len(q4_k), "bytes": sum(q4_k)}
    idle = shape.layers * (shape.experts - shape.used_experts) * 3 * shape.expert_ffn
    unused = (idle + shape.vocab) * shape.hidden
    assert report["parameters"] - report["active_parameters"] == unused
    assert "16 of width 256, 4 used" in sluice("inspect", expert_model).stdout


def test_inspect_plans_for_a_card_that_is_not_there(sluice, expert_model):
    def inspect(size, *options):
        options += "--draft", 3  # the default would give up speculation to fit
        return sluice("inspect", expert_model, "--gpu-memory", size, *options, check=False)

    def report(size, *options):
        return json.loads(inspect(size, "--json", *options).stdout)

    assert "the device is cpu" in inspect("24G", "--device", "cpu").stderr
    if "this build has no CUDA support" in inspect("24G").stderr:
        pytest.skip("only the CUDA back end can plan for a GPU")

    needed = report("24G", "-c", 65536)["gpu_memory"]["needed_bytes"]
    card = f"{-(-needed // 2**20)}M"
    assert report(card, "-c", 65536)["fits"]
    assert not report(f"{needed // 2**20 - 1}M", "-c", 65536)["fits"]
    longest = report(card)["longest_context"]
    assert 65536 <= longest["kv_16"] < longest["kv_8"]
    for bits in (16, 8):
        context = longest[f"kv_{bits}"]
        assert report(card, "--kv-bits", bits, "-c", context)["fits"]
        assert not report(card, "--kv-bits", bits, "-c", context + 256)["fits"]
    assert "so would this one with --kv-bits 8" in inspect(card, "-c", longest["kv_8"]).stdout
    assert report("100M")["longest_context"] == {"kv_16": 0, "kv_8": 0}
    # A card that is there has no say, though Hopper would need less.
    planning = "inspect", expert_model, "--gpu-memory", "24G", "--json"
    assert sluice(*planning).stdout == sluice(*planning, env={"CUDA_VISIBLE_DEVICES": ""}).stdout


def test_an_8_bit_cache_is_smaller_and_close(sluice, ask, tiny_model, tmp_path):
    wide, narrow = (ask("inspect", "-c", 4096, "--kv-bits", bits) for bits in (16, 8))
    assert (ask("inspect")["kv_bits"], wide["kv_bits"], narrow["kv_bits"]) == (16, 16, 8)
    assert 0.5 < narrow["memory"]["kv_bytes"] / wide["memory"]["kv_bytes"] < 0.6

    saved = tmp_path / "logits.npy"
    ask("score", "-f", "-", "--save-logits", saved, stdin=TEXT)
    result = ask("score", "-f", "-", "--against", saved, "--kv-bits", 8, stdin=TEXT)
    assert 0 < result["mean_kl"] < 1e-3

    for bits in (0, 4, "q8_0"):
        result = sluice("run", tiny_model, "--kv-bits", bits, check=False)
        assert (result.returncode, "takes 16 or 8" in result.stderr) == (2, True)


def test_tokenize_can_leave_markers_as_text(tokenize):
    assert tokenize("") == []
    assert len(tokenize("<|im_start|>")) == 1 < len(tokenize("<|im_start|>", "--no-special"))
