"""`serve --cache-dir`: what a restart keeps, and what each kind of fault costs.

Replies are compared with their log probabilities, which show a change that words would hide.
"""

import os
import resource
import shutil
import stat
import time
from contextlib import closing
from pathlib import Path

import gguf
import pytest

from serving import PATIENCE_SECONDS, serve, wait_until

PAGE = 64
HEADER_BYTES = 336
VERSION_AT = 12
PAGES = 4
PROMPT = [index * index % 251 for index in range(PAGES * PAGE + 3)]
VERSION_1 = Path(__file__).parents[1] / "engine/store/version-1"


@pytest.fixture(scope="module")
def model(make_model):
    heads = {"heads": 2, "kv_heads": 1, "key_heads": 1, "value_heads": 2}
    return make_model("tiny", "q4_k_m", layers=2, attention_interval=2, ffn=256, **heads)


@pytest.fixture(scope="module")
def start(program, model, device):
    def start(folder, *options, model=model):
        usual = "--deterministic", "--parallel", 2, "-c", 4608, "--snapshot-memory", "64M"
        return serve(program, model, *usual, "--cache-dir", folder, *options, device=device)

    return start


def answer(server, path, body):
    """The reply's choice, and its count of cached tokens."""
    response = server.post(path, {"temperature": 0, "max_tokens": 8} | body)
    assert response.status == 200, response.body
    reply = response.json()
    return reply["choices"][0], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def complete(server, prompt=PROMPT):
    return answer(server, "/v1/completions", {"prompt": prompt, "logprobs": 2})


def chat(server, messages):
    body = {"messages": messages, "logprobs": True, "top_logprobs": 2}
    return answer(server, "/v1/chat/completions", body)


def warnings(server):
    return [line for line in server.log if line.startswith("warning: cache folder")]


def wait_until_saved(server):
    wait_until(lambda: not server.metrics()["sluice_cache_dir_unsaved"], "the prompts are saved")


def kill(server):
    server.process.kill()
    server.wait()


@pytest.fixture(scope="module")
def written(start, tmp_path_factory):
    """A folder with PROMPT in it, and the reply that wrote it."""
    folder = tmp_path_factory.mktemp("written")
    with start(folder) as server:
        choice, cached = complete(server)
    assert cached == 0
    return folder, choice


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written[0], tmp_path / "cache")


@pytest.fixture
def cold(written):
    return written[1]


def test_a_long_conversation_survives_a_restart(start, tmp_path):
    folder = tmp_path / "new" / "cache"
    notes = " ".join(f"Note {index}: the river is near the island." for index in range(156))
    messages = [
        {"role": "system", "content": notes},
        {"role": "user", "content": "What is a river?"},
        {"role": "assistant", "content": "A river is a large natural stream of water."},
        {"role": "user", "content": "What is a volcano?"},
    ]
    with start(folder) as server:
        cold, cached = chat(server, messages)
        tokens = int(server.metrics()["sluice_prompt_tokens_total"])
    assert cached == 0
    assert tokens >= 4000
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o600}

    with start(folder) as server:
        warm, cached = chat(server, messages)
        server.wait_for_log(rf"{cached} of {tokens} tokens cached \({cached} from disk\)")
        assert server.metrics()["sluice_cache_dir_tokens_total"] == cached
        messages += [cold["message"], {"role": "user", "content": "What is a glacier?"}]
        assert chat(server, messages)[1] >= tokens - 2 * PAGE
        wait_until_saved(server)
        metrics = server.metrics()
    assert warm == cold
    assert cached >= tokens - PAGE
    read, wrote = (metrics[f"sluice_cache_dir_{way}_bytes_total"] for way in ("read", "written"))
    assert wrote < read / 2
    assert read <= metrics["sluice_cache_dir_bytes"]
    assert not warnings(server)


def test_an_idle_server_has_saved_before_it_is_killed(start, cold, tmp_path):
    with start(tmp_path) as server:
        complete(server)
        wait_until(lambda: list(tmp_path.glob("*.state")), "the state is written")
        kill(server)
    with start(tmp_path) as server:
        assert complete(server) == (cold, PAGES * PAGE)
    assert not warnings(server)


def test_a_model_without_attention_layers_is_stored_too(start, make_model, tmp_path):
    model = make_model("tiny", "q4_k_m", layers=1, ffn=256, key_heads=1, value_heads=2)
    with start(tmp_path, model=model) as server:
        cold, _ = complete(server)
    with start(tmp_path, model=model) as server:
        assert complete(server) == (cold, PAGES * PAGE)


def test_a_kill_during_a_write_costs_a_miss_and_a_line(start, cold, tmp_path):
    body = {"prompt": PROMPT, "max_tokens": 1}
    with start(tmp_path) as server, closing(server.begin("POST", "/v1/completions", body)):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not any(tmp_path.iterdir()):  # a pause here would miss the write
            assert time.monotonic() < deadline
        kill(server)
    finished = bool(list(tmp_path.glob("*.state")))
    with start(tmp_path) as server:
        assert complete(server) == (cold, PAGES * PAGE if finished else 0)
    assert len(warnings(server)) == (0 if finished else 1)
    assert sorted(file.suffix for file in tmp_path.iterdir()) == [".page"] * PAGES + [".state"]


def test_a_full_disk_costs_a_miss_and_a_line(start, cold, tmp_path):
    """A limit on the size of files fails a write part of the way, as a full disk does."""
    with start(tmp_path) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
        for cached in (0, PAGES * PAGE):
            assert complete(server) == (cold, cached)
            wait_until_saved(server)
        assert server.metrics()["sluice_cache_dir_faults_total"] == 2
    (warning,) = warnings(server)
    assert "prompts cannot be saved" in warning
    assert not any(tmp_path.iterdir())


def set_byte(file, offset, change):
    data = bytearray(file.read_bytes())
    data[offset] = change(data[offset])
    file.write_bytes(data)


DAMAGE = {
    "is cut off": lambda file: os.truncate(file, file.stat().st_size // 2),
    "does not match its checksum": lambda file: set_byte(file, HEADER_BYTES + 99, lambda b: b ^ 1),
    "is of format version 2": lambda file: set_byte(file, VERSION_AT, lambda _: 2),
    "a write was cut short": lambda file: file.rename(file.with_name("sluice-unfinished.tmp")),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_damaged_file_costs_a_miss_and_a_line(start, folder, cold, words):
    sound = {file.name: file.read_bytes() for file in folder.iterdir()}
    DAMAGE[words](min(folder.glob("*.page")))
    with start(folder) as server:
        assert complete(server) == (cold, 0)
    (warning,) = warnings(server)
    assert words in warning
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == sound


def test_a_model_that_differs_in_one_weight_gets_a_miss_and_a_line(start, model, folder, tmp_path):
    tuned = Path(shutil.copy2(model, tmp_path))
    matrix = next(x for x in gguf.GGUFReader(model).tensors if "ffn_down" in x.name)
    set_byte(tuned, matrix.data_offset + matrix.n_bytes // 2 + 70, lambda byte: byte ^ 1)
    shutil.copystat(model, tuned)
    with start(folder, model=tuned) as server:
        assert complete(server)[1] == 0
    (warning,) = warnings(server)
    assert "another model" in warning

    with start(folder, model=shutil.copy(model, tmp_path / "renamed.gguf")) as server:
        assert complete(server)[1] == PAGES * PAGE


def test_the_size_is_kept_and_other_files_are_left(start, folder):
    notes = folder / "notes.txt"
    notes.write_text("mine")
    limit = 1 << 20
    with start(folder, "--cache-size", "1M") as server:
        for first in range(1, 4):
            complete(server, [first, *PROMPT])
            wait_until_saved(server)
            assert sum(file.stat().st_size for file in folder.iterdir()) <= limit
        assert server.metrics()["sluice_cache_dir_written_bytes_total"] > limit
    assert notes.read_text() == "mine"
    assert list(folder.glob("*.state"))


def test_what_cannot_work_is_refused(sluice, start, model, device, tmp_path):
    def refusal(*options):
        result = sluice("serve", model, "--device", device, "--port", 0, *options, check=False)
        assert result.returncode
        assert "listening" not in result.stderr
        return result.stderr.splitlines()[-1]

    with start(tmp_path):
        assert f"{tmp_path}: the cache folder is in use" in refusal("--cache-dir", tmp_path)
    assert "no cache folder" in refusal("--cache-size", "1G")
    assert "one snapshot" in refusal("--cache-dir", tmp_path, "--snapshot-memory", 0)
    tmp_path.chmod(0o777)
    assert f"{tmp_path}: others can write" in refusal("--cache-dir", tmp_path)


@pytest.mark.parametrize("simd", ["portable", "avx2", "avx512"])
@pytest.mark.parametrize("options", ["--drafter mtp", "--drafter lookup --kv-bits 8"])
def test_files_of_version_1_still_open(sluice, program, tmp_path, options, simd):
    """They are never to be written again. A later release may round differently, but a misread
    layout would change the reply outright."""
    arguments = VERSION_1 / "model.gguf", "--simd", simd, *options.split()
    if "this CPU cannot run" in sluice("inspect", *arguments, check=False).stderr:
        pytest.skip(f"this CPU lacks {simd}")
    for file in VERSION_1.glob("sluice-*"):
        shutil.copyfile(file, tmp_path / file.name)
    with serve(program, *arguments) as server:
        cold, _ = complete(server)
    with serve(program, *arguments, "--cache-dir", tmp_path) as server:
        warm, cached = complete(server)
    assert cached == PAGES * PAGE
    assert warm["text"] == cold["text"]
    got, wanted = (choice["logprobs"]["token_logprobs"] for choice in (warm, cold))
    assert got == pytest.approx(wanted, abs=1e-3)
