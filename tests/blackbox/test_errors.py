"""Every failure is one clear line and a non-zero exit, and every interruption is clean."""

import json
import signal
import struct
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest

from modelkit.gguf_file import write_gguf
from modelkit.shape import SHAPES
from modelkit.synthetic import synthesize

FAILED, MISUSED, INTERRUPTED = 1, 2, 128 + signal.SIGINT
USING_A_DEVICE = "run", "serve", "bench", "score", "inspect"
PATIENCE_SECONDS = 120


@pytest.fixture(scope="module")
def refused(sluice, device):
    """refused("run", model, ...) checks the form of a failure and returns its line."""

    def run(command, *arguments, code=FAILED, stdin="", after_loading=False):
        on_device = ["--device", device] if command in USING_A_DEVICE else []
        result = sluice(command, *on_device, *arguments, stdin=stdin, check=False)
        assert result.returncode == code, result.stderr
        assert result.stdout == ""
        *plan, line = result.stderr.splitlines()
        assert len(plan) == after_loading
        assert line.startswith("sluice: ")
        return line

    return run


def cut_off(model):
    return model.read_bytes()[: model.stat().st_size // 2]


def with_unknown_type(model):
    """A tensor's entry is its name, its rank, its dimensions and its type."""
    data, name = bytearray(model.read_bytes()), b"blk.1.ffn_up.weight"
    type_at = data.index(name) + len(name) + struct.calcsize("<IQQ")
    struct.pack_into("<I", data, type_at, gguf.GGMLQuantizationType.IQ1_S)
    return data


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (cut_off, ["cut"]),
        (lambda _: b"", ["empty"]),
        (lambda _: b"<!DOCTYPE html>\n<html><body>Please sign in</body></html>", ["web page"]),
        (lambda model: model.read_bytes().replace(b"qwen35", b"mamba9"), ["mamba9"]),
        (with_unknown_type, ["IQ1_S", "blk.1.ffn_up.weight"]),
    ],
)
@pytest.mark.parametrize("command", [["run", "-p", "hi"], ["inspect"]])
def test_a_bad_model_file_is_named(refused, tiny_model, tmp_path, command, damage, words):
    path = tmp_path / "model.gguf"
    path.write_bytes(damage(tiny_model))
    line = refused(*command, path)
    assert str(path) in line
    assert all(word in line.replace(str(path), "") for word in words), line


def test_a_missing_gguf_is_not_taken_for_a_hub_name(refused):
    assert "models/typo.gguf: No such file" in refused("run", "models/typo.gguf", "-p", "hi")


def test_a_tokenizer_may_not_outgrow_the_model(refused, tmp_path):
    model = synthesize(SHAPES["tiny"])
    larger = synthesize(replace(model.shape, vocab=600)).vocabulary
    path = write_gguf(replace(model, vocabulary=larger), tmp_path / "model.gguf")
    assert f"{path}: the tokenizer has 600 tokens" in refused("run", path, "-p", "hi")


def test_logits_that_are_not_finite_are_an_error(refused, make_model, tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(make_model().read_bytes())
    reader = gguf.GGUFReader(path, "r+")
    next(each for each in reader.tensors if each.name == "blk.1.ffn_down.weight").data[3] = np.nan
    reader.data.flush()
    for command in (["run", "-p", "hi"], ["score", "-f", "-"]):
        line = refused(*command, path, stdin="one two", after_loading=True)
        assert "not finite" in line
        assert str(path) in line


def test_work_beyond_the_context(refused, tiny_model, make_model):
    text = "0123456789" * 10
    line = refused("run", tiny_model, "--raw", "-p", text, "-c", 100)
    assert "needs 101 tokens, but the context is 100" in line
    short = make_model(context=64)
    assert "longest context is 64" in refused("run", short, "-p", text)
    assert "longest context is 64" in refused("score", short, "-f", "-", stdin=text)
    assert "longest context is 64" in refused("bench", short, "-p", 64)
    assert "1 to 64 tokens" in refused("run", short, "-p", "hi", "-c", 65, code=MISUSED)
    assert "context is 64" in refused("run", short, stdin=text, after_loading=True)


def test_too_little_memory(refused, sluice, device, make_model):
    """The KV cache of this context would take 2 TiB."""
    longest = 1 << 24
    model = make_model("tiny-qwen3", "q4_k_m", heads=32, kv_heads=32, layers=8, context=longest)
    line = refused("run", model, "-p", "hi", "-c", longest)
    assert all(words in line for words in ("too little memory", "KV 20", "free", "would fit"))
    report = sluice("inspect", model, "--device", device, "-c", longest, "--json").stdout
    assert json.loads(report)["fits"] is False


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "--nonsense"], "unknown option '--nonsense'"),
        (["run", "-p", "two", "words"], "unexpected argument 'words'"),
        (["run", "-m", "other.gguf"], "beside 'other.gguf'"),
        (["run", "-p", ""], "the prompt is empty"),
        (["run", "-p", "hi", "-f", "-"], "not both"),
        (["run", "--raw"], "--raw needs a prompt"),
        (["run", "--raw", "-p", "hi", "--think"], "cannot apply"),
        (["run", "-n", "0"], "--max-tokens takes a whole number"),
        (["run", "--temp", "0,7"], "--temp takes a number"),
        (["run", "--temp", "-1"], "the temperature is -1"),
        (["run", "--top-p", "0"], "top-p is 0"),
        (["run", "--min-p", "2"], "min-p is 2"),
        (["run", "--presence-penalty", "1e9"], "the presence penalty"),
        (["run", "--frequency-penalty", "-1e9"], "the frequency penalty"),
        (["run", "--repeat-penalty", "0"], "the repetition penalty is 0"),
        (["run", "--stop", ""], "stop string"),
        (["run", "--device", "cuda:x"], "unknown device 'cuda:x'"),
        (["run", "--device", "cpu", "--simd", "mmx"], "'mmx'"),
        (["run", "--device", "cuda", "--simd", "avx2"], "cannot run on cuda"),
        (["run", "--gdn-kernel", "fast"], "unknown GDN kernel 'fast'"),
        (["run", "-t", "99999"], "99999 threads"),
        (["bench", "-p", "0", "-n", "0"], "nothing to time"),
        (["score"], "-f FILE or --tokens FILE"),
        (["tokenize", "--think"], "need --chat"),
        (["tokenize", "--chat", "--no-special"], "cannot apply to --chat"),
        (["tokenize", "--device", "cpu"], "unknown option '--device'"),
    ],
)
def test_a_mistaken_command_line(refused, tiny_model, arguments, words):
    command, *options = arguments
    assert words in refused(command, tiny_model, *options, code=MISUSED)


def test_a_missing_command_model_or_gpu(sluice, refused, tiny_model):
    assert sluice(check=False).returncode == MISUSED
    assert "unknown command 'walk'" in refused("walk", code=MISUSED)
    assert "unknown command 'walk'" in refused("help", "walk", code=MISUSED)
    assert "unexpected argument 'fast'" in refused("help", "run", "fast", code=MISUSED)
    assert "unexpected argument 'run'" in refused("--version", "run", code=MISUSED)
    assert "no model" in refused("run", code=MISUSED)
    refused("run", tiny_model, "--device", "cuda:999")


@pytest.mark.parametrize(
    ("command", "content", "words"),
    [
        (["run", "-f"], None, "No such file"),
        (["run", "-f"], b"", "is empty"),
        (["run", "-f"], "one\ncafé".encode("latin-1"), "byte 0xE9 on line 2"),
        (["run", "-f"], "hello".encode("utf-16-le"), "not UTF-8"),
        (["score", "-f"], b"a", "needs 2 tokens"),
        (["score", "--tokens"], b"[1, 2", "not JSON"),
        (["score", "--tokens"], b'{"tokens": [1, 2]}', "not a JSON array"),
        (["score", "--tokens"], b"[1, 2.5]", "index 1 is no token id"),
        (["score", "--tokens"], b"[1, 4294967297]", "index 1 is no token id"),
        (["score", "--tokens"], b"[1, 512]", "ids are 0 to 511"),
        (["score", "-f", "-", "--against"], b"<html></html>", "not a NumPy"),
        (["score", "-f", "-", "--against"], np.zeros((3, 512)), "float32"),
        (["score", "-f", "-", "--against"], np.zeros((4, 512), np.float32), "holds 4 x 512"),
    ],
)
def test_a_bad_input_file_is_named(refused, tiny_model, tmp_path, command, content, words):
    path = tmp_path / "input.npy"
    if isinstance(content, np.ndarray):
        np.save(path, content)
    elif content is not None:
        path.write_bytes(content)
    line = refused(*command, path, tiny_model, stdin="123")
    assert str(path) in line
    assert words in line


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ({"role": "wizard", "content": "hi"}, ".role' must be"),
        ({"role": "user", "content": ["hi"]}, ".content[0]' must be an object"),
        ({"role": "user", "contnet": "hi"}, ".content' is"),
        ({"role": "user", "content": "hi", "tool_calls": [{}]}, ".tool_calls' belongs only"),
        ("hi", "' must be an object"),
    ],
)
def test_a_bad_message_is_named(refused, tiny_model, message, words):
    line = refused("tokenize", tiny_model, "--chat", stdin=json.dumps([message]))
    assert f"'messages[0]{words}" in line


def test_saving_logits_never_destroys_an_input(refused, tiny_model, tmp_path):
    text = tmp_path / "text"
    text.write_text("one two")
    line = refused("score", tiny_model, "-f", text, "--save-logits", text, code=MISUSED)
    assert "overwrite" in line
    assert text.read_text() == "one two"


@contextmanager
def started(program, *arguments, stdout=subprocess.PIPE):
    pipes = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": subprocess.PIPE}
    with subprocess.Popen([program, *map(str, arguments)], bufsize=0, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_full_disk_is_reported(program, refused, tiny_model):
    arguments = ["score", tiny_model, "-f", "-", "--save-logits", "/dev/full"]
    assert "/dev/full: No space left" in refused(*arguments, stdin="12", after_loading=True)
    with (
        Path("/dev/full").open("wb") as full,
        started(program, "inspect", tiny_model, stdout=full) as process,
    ):
        assert process.wait(PATIENCE_SECONDS) == FAILED
        assert b"standard output: No space left" in process.stderr.read()


def test_a_closed_pipe_ends_the_program_quietly(program, device, tiny_model):
    arguments = ["run", tiny_model, "--device", device, "-p", "hi", "--ignore-eos"]
    with started(program, *arguments) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert process.wait(PATIENCE_SECONDS) == -signal.SIGPIPE
        assert b"sluice:" not in process.stderr.read()


def interrupt(process):
    """Returns the rest of standard output."""
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == INTERRUPTED
    assert errors.endswith(b"sluice: interrupted\n")
    return output


def test_ctrl_c_during_a_reply_keeps_whole_characters(program, device, tiny_model):
    arguments = ["run", tiny_model, "--device", device, "-p", "hi", "--ignore-eos"]
    with started(program, *arguments) as process:
        start = process.stdout.read(1)
        assert (start + interrupt(process)).decode().endswith("\n")


@pytest.mark.parametrize(
    "command",
    [["run"], ["run", "-f", "long"], ["score", "-f", "long"], ["bench", "-p", 200000, "-r", 1000]],
)
def test_ctrl_c_stops_long_work(program, device, tiny_model, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("long").write_text("0123456789" * 25000)
    with started(program, *command, tiny_model, "--device", device) as process:
        assert b"for a context of" in process.stderr.readline()
        assert interrupt(process) == b""
