"""Downloads from a mock hub. `sluice tokenize` fetches a model and proves that it opens."""

import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest

from mock_hub import REPO, MockHub
from modelkit.folder import write_folder
from modelkit.shape import SHAPES, dflash_shape
from modelkit.synthetic import synthesize
from text_support import assert_refused

GGUF = "model-Q4_K_M.gguf"
PATIENCE_SECONDS = 30


@pytest.fixture(scope="module")
def weights(tiny_model):
    return tiny_model.read_bytes()


@pytest.fixture
def hub(weights, tmp_path, monkeypatch):
    mock = MockHub()
    mock.files[GGUF] = weights
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGINGFACE_", "XDG_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", mock.url + "/")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    yield mock
    mock.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home/hub/models--owner--model"


@pytest.fixture
def fetch(sluice, hub):
    def run(name=REPO, check=True, **env):
        result = sluice("tokenize", name, stdin="tea", env=env, check=check)
        assert not check or json.loads(result.stdout)
        return result

    return run


@pytest.fixture
def start(program, hub):
    """Starts a download in the background."""
    processes = []

    def run(stderr=subprocess.PIPE):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": stderr}
        processes.append(subprocess.Popen([program, "tokenize", REPO], text=True, **streams))
        return processes[-1]

    yield run
    for process in processes:
        process.kill()
        process.communicate()


def cached_names(cache):
    links = (path for path in (cache / "snapshots").rglob("*") if path.is_symlink())
    return {path.relative_to(cache / "snapshots").as_posix().split("/", 1)[1] for path in links}


def files_of(folder, prefix=""):
    return {prefix + path.name: path.read_bytes() for path in folder.iterdir()}


def assert_cached(cache, hub):
    assert (cache / "snapshots" / hub.commit / GGUF).read_bytes() == hub.files[GGUF]
    assert not list(cache.rglob("*.incomplete"))


def partial_file(cache, hub):
    (cache / "blobs").mkdir(parents=True, exist_ok=True)
    return cache / "blobs" / f"{hub.etag_of(GGUF)}.incomplete"


def test_the_cache_has_the_usual_layout(fetch, hub, cache):
    assert f"Downloading {GGUF}" in fetch().stderr
    assert_cached(cache, hub)
    assert (cache / "refs/main").read_text() == hub.commit
    link = cache / "snapshots" / hub.commit / GGUF
    assert str(link.readlink()) == f"../../blobs/{hub.etag_of(GGUF)}"


def test_nothing_is_downloaded_twice(fetch, hub, cache):
    fetch()
    hub.requests.clear()
    assert fetch().stderr == ""
    assert len(hub.requests) == 1
    hub.commit = "b2" * 20
    fetch()
    assert not hub.downloads()
    assert_cached(cache, hub)
    assert (cache / "refs/main").read_text() == hub.commit


def test_a_damaged_copy_is_replaced(fetch, hub, cache):
    fetch()
    os.truncate(cache / "blobs" / hub.etag_of(GGUF), 100)
    fetch()
    assert_cached(cache, hub)


def run_huggingface_hub(code):
    """In a process of its own, because the library reads its settings when it is imported."""
    command = [sys.executable, "-c", f"import huggingface_hub; print(huggingface_hub.{code})"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_huggingface_hub_reads_our_cache(fetch, hub, cache):
    fetch()
    found = run_huggingface_hub(f"hf_hub_download({REPO!r}, {GGUF!r}, local_files_only=True)")
    assert found == str(cache / "snapshots" / hub.commit / GGUF)
    assert run_huggingface_hub("scan_cache_dir().warnings") == "[]"


def test_we_read_the_cache_of_huggingface_hub(fetch, hub):
    run_huggingface_hub(f"hf_hub_download({REPO!r}, {GGUF!r})")
    hub.requests.clear()
    fetch(HF_HUB_OFFLINE="1")
    assert not hub.requests
    fetch()
    assert not hub.downloads()


@pytest.mark.parametrize(
    ("variable", "below"),
    [("HF_HUB_CACHE", "."), ("XDG_CACHE_HOME", "huggingface/hub"), ("HF_HOME", "hub")],
)
def test_where_the_cache_is(fetch, hub, tmp_path, variable, below):
    fetch(**{"HF_HOME": "", "HOME": str(tmp_path), variable: "~/chosen"})
    assert_cached(tmp_path / "chosen" / below / "models--owner--model", hub)


def test_the_default_cache(fetch, hub, tmp_path):
    fetch(HF_HOME="", HOME=str(tmp_path))
    assert_cached(tmp_path / ".cache/huggingface/hub/models--owner--model", hub)


QUANTS = [GGUF, "model-UD-Q4_K_M.gguf", "model-UD-Q5_K_XL.gguf", "model.Q6_K.gguf"]
QUANTS += ["model-Q6_K_L.gguf", "model-BF16.gguf", "model-F16.gguf", "mmproj-F16.gguf"]
QUANTS += ["a b/c#d?é-Q8_0.gguf", "small-Q2_K.gguf", "large-Q2_K.gguf"]


@pytest.mark.parametrize(
    ("suffix", "chosen"),
    [
        ("", GGUF),
        (":q4_k_m", GGUF),
        (":UD-Q4_K_M", "model-UD-Q4_K_M.gguf"),
        (":Q5_K_XL", "model-UD-Q5_K_XL.gguf"),
        (":Q6_K", "model.Q6_K.gguf"),
        (":F16", "model-F16.gguf"),
        (":Q8_0", "a b/c#d?é-Q8_0.gguf"),
        (":small-Q2_K.gguf", "small-Q2_K.gguf"),
    ],
)
def test_choosing_a_quant(fetch, hub, cache, weights, suffix, chosen):
    hub.files = dict.fromkeys(QUANTS, weights)
    fetch(REPO + suffix)
    assert cached_names(cache) == {chosen}


def test_an_unclear_choice_lists_the_files(fetch, hub):
    hub.files = dict.fromkeys(QUANTS, b"")
    assert_refused(fetch(f"{REPO}:Q3_K", check=False), "has no Q3_K", "model-BF16.gguf")
    assert_refused(fetch(f"{REPO}:Q2_K", check=False), "small-Q2_K.gguf, large-Q2_K.gguf")
    hub.files = {"README.md": b""}
    assert_refused(fetch(check=False), "no GGUF or safetensors")


def test_a_split_set(fetch, hub, cache, make_model):
    parts = files_of(make_model(split=20).parent, "F32/")
    assert len(parts) > 1
    hub.files |= parts
    fetch(f"{REPO}:F32")
    assert cached_names(cache) == set(parts)
    del hub.files[max(parts)]
    assert_refused(fetch(f"{REPO}:F32", check=False), f"has no {max(parts)}")


@pytest.mark.parametrize("split", [0, 20])
def test_a_folder_without_what_it_does_not_need(fetch, hub, cache, make_model, split):
    needed = files_of(make_model(folder=True, split=split))
    hub.files |= needed | dict.fromkeys(["README.md", "old.safetensors", "pytorch_model.bin"], b"x")
    fetch()
    assert cached_names(cache) == set(needed)
    fetch(HF_HUB_OFFLINE="1")
    shard = max(name for name in needed if name.endswith(".safetensors"))
    (cache / "snapshots" / hub.commit / shard).unlink()
    assert_refused(fetch(HF_HUB_OFFLINE="1", check=False), "not in the cache")


def test_a_broken_connection_is_resumed(fetch, hub, cache):
    hub.cuts = [1000, 2000]
    fetch()
    assert [request.range for request in hub.downloads()] == [None, "bytes=1000-", "bytes=3000-"]
    assert_cached(cache, hub)


def test_a_download_that_gets_no_further_fails_and_keeps_its_bytes(fetch, hub, cache):
    hub.cuts = [1000, 0]
    result = fetch(check=False)
    assert result.returncode == 1
    assert f"{GGUF}: cannot download" in result.stderr
    assert partial_file(cache, hub).stat().st_size == 1000
    assert not cached_names(cache)


@pytest.mark.parametrize("case", ["no ranges", "already whole", "too long"])
def test_what_an_earlier_run_left(fetch, hub, cache, weights, case):
    left = {"no ranges": weights[:1000], "already whole": weights, "too long": b"x" + weights}
    partial_file(cache, hub).write_bytes(left[case])
    hub.ranges = case != "no ranges"
    fetch()
    assert_cached(cache, hub)


@pytest.mark.parametrize("sent", ["more", "fewer"])
def test_a_file_of_the_wrong_size_is_not_kept(fetch, hub, cache, weights, sent):
    hub.substitute = weights + b"x" if sent == "more" else b"<html>Sign in</html>"
    result = fetch(check=False)
    assert result.returncode == 1
    assert f"promised {len(weights)} bytes and sent {sent}" in result.stderr
    assert not list((cache / "blobs").iterdir())


def start_and_stall(start, hub, cache):
    hub.cuts = [1000]
    hub.proceed.clear()
    process = start()
    deadline = time.monotonic() + PATIENCE_SECONDS
    partial = partial_file(cache, hub)
    while not (partial.exists() and partial.stat().st_size == 1000):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return process


def test_ctrl_c_stops_and_the_next_run_resumes(start, fetch, hub, cache):
    process = start_and_stall(start, hub, cache)
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=5) in (130, -signal.SIGINT)
    assert f"Resuming {GGUF}" in fetch().stderr
    assert hub.downloads()[-1].range == "bytes=1000-"
    assert_cached(cache, hub)


def test_a_second_download_waits_for_the_first(start, hub, cache):
    first = start_and_stall(start, hub, cache)
    patient, impatient = start(), start()
    assert "Waiting" in patient.stderr.readline()
    assert "Waiting" in impatient.stderr.readline()
    impatient.send_signal(signal.SIGINT)
    assert impatient.wait(timeout=5) in (130, -signal.SIGINT)
    hub.proceed.set()
    assert first.wait(PATIENCE_SECONDS) == patient.wait(PATIENCE_SECONDS) == 0
    assert [request.range for request in hub.downloads()] == [None, "bytes=1000-"]
    assert_cached(cache, hub)


def test_a_terminal_shows_a_bar(start):
    screen, terminal = pty.openpty()
    assert start(stderr=terminal).wait(PATIENCE_SECONDS) == 0
    shown = os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)
    assert b"###] 100%" in shown


@pytest.mark.parametrize("place", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(fetch, hub, tmp_path, place):
    hub.token = "hf_made_up"
    assert_refused(fetch(check=False), "401", "HF_TOKEN")
    (tmp_path / "home").mkdir()
    (tmp_path / "home/token").write_text("hf_made_up\n" if place == "file" else "hf_stale")
    fetch(HF_TOKEN="hf_made_up" if place == "variable" else "")
    assert {r.authorization for r in hub.requests if r.server == "storage"} == {None}


@pytest.mark.parametrize("trouble", ["down", "failing", "a web page"])
def test_the_cached_copy_serves_when_the_hub_does_not(fetch, hub, weights, trouble):
    fetch()
    hub.commit, hub.files["model-Q8_0.gguf"] = "b2" * 20, weights
    fetch(f"{REPO}:Q8_0")
    if trouble == "down":
        hub.close()
    hub.status = 503 if trouble == "failing" else None
    hub.listing = b"<html>Sign in to this network</html>"
    for quant in ("Q4_K_M", "Q8_0"):
        assert "Using the cached copy" in fetch(f"{REPO}:{quant}").stderr
    hub.requests.clear()
    assert_refused(fetch(f"{REPO}:Q6_K", check=False), REPO)
    assert len(hub.requests) == (trouble != "down")  # it does not wait and try again


def test_a_drafter_needs_no_tokenizer_and_a_model_does(sluice, fetch, hub, tiny_model, tmp_path):
    folder = write_folder(synthesize(dflash_shape(SHAPES["tiny"])), tmp_path / "drafter")
    hub.files = {name: files_of(folder)[name] for name in ("config.json", "model.safetensors")}
    report = json.loads(sluice("inspect", tiny_model, "--draft-model", REPO, "--json").stdout)
    assert report["drafting"]["drafters"] == ["dflash", "lookup"]
    assert_refused(fetch(check=False), "has no tokenizer.json")


def test_an_unknown_repository(fetch, tmp_path):
    assert_refused(fetch("owner/typo", check=False), "owner/typo", "404")
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    "name", ["models/typo.gguf", "./a/b", "../b", "a/b/c", "a/..", "a--b/c", "a/b:", "a/", "a b/c"]
)
def test_a_missing_path_is_not_looked_for_on_the_hub(fetch, hub, name):
    assert_refused(fetch(name, check=False), name)
    assert not hub.requests


@pytest.mark.parametrize(
    "name", ["../x.gguf", "a/../../x.gguf", "/x.gguf", "a//x.gguf", "\x1b.gguf"]
)
def test_a_file_name_cannot_leave_the_cache(fetch, hub, tmp_path, weights, name):
    hub.files = {name: weights}
    assert_refused(fetch(check=False), "unsafe file name")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("field", ["commit", "etag"])
def test_an_id_cannot_leave_the_cache(fetch, hub, tmp_path, field):
    setattr(hub, field, "../x")
    assert_refused(fetch(check=False), REPO)
    assert not list(tmp_path.iterdir())


def test_a_shard_name_cannot_leave_the_cache(fetch, hub):
    index = json.dumps({"weight_map": {"w": "../x.safetensors"}}).encode()
    hub.files = dict.fromkeys(["config.json", "tokenizer.json", "../x.safetensors"], b"{}")
    hub.files["model.safetensors.index.json"] = index
    assert "unsafe file name" in fetch(check=False).stderr
    assert not hub.downloads()


@pytest.mark.parametrize(
    "listing",
    [b"[]", b'{"sha": 1, "siblings": []}', b'{"sha": "a", "siblings": [{}]}', b"[" * 100_000],
    ids=["array", "numeric commit", "nameless file", "deep"],
)
def test_a_malformed_listing(fetch, hub, listing):
    hub.listing = listing
    assert_refused(fetch(check=False), "not a list of files")


def test_a_cache_that_cannot_be_written(fetch, tmp_path):
    (tmp_path / "file").touch()
    assert_refused(fetch(check=False, HF_HOME=str(tmp_path / "file")), tmp_path / "file")
