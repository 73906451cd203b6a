"""bench/compare.py, mostly with both programs replaced by a script that logs how it is called."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

COMPARE = Path(__file__).parents[2] / "bench/compare.py"

# As Sluice it gets faster with each call. As llama-bench it likes a micro-batch of 1,024, gains
# GAIN from GGML_CUDA_GRAPH_OPT or fails with it, and is slow in the first run of a short test.
# Under the name "cublas" it reads prompts twice as fast, and decodes half as fast.
PROGRAM = """\
import itertools, json, os, pathlib, sys
log = pathlib.Path(sys.argv[0]).with_name("log")
values = lambda flag: [int(item) for item in sys.argv[sys.argv.index(flag) + 1].split(",")]
prompts, (reply,), results = [p for p in values("-p") if p], values("-n"), []
if "bad.gguf" in sys.argv:
    sys.exit("not a model")
if sys.argv[1] == "bench":
    speed = {"tokens_per_second": 100 * (1 + log.read_text().count("A"))}
    cases = [("prefill", tokens, 0) for tokens in prompts]
    cases += [("decode", reply, depth) for depth in values("--decode-depth")]
    results = [dict(zip(("case", "tokens", "depth"), case)) | speed for case in cases]
    print(json.dumps({"version": "1.2.3", "device": "a card", "results": results}))
else:
    gain = GAIN if os.environ["GGML_CUDA_GRAPH_OPT"] == "1" else 0
    call = {"words": " ".join(sys.argv), "cards": os.environ["CUDA_VISIBLE_DEVICES"]}
    with log.with_name("calls").open("a") as calls:
        print(json.dumps(call), file=calls)
    tests = [(tokens, 0) for tokens in prompts] + [(0, reply)] * bool(reply)
    for size, depth, (prompt, tokens) in itertools.product(values("-ub"), values("-d"), tests):
        factor = (2 if prompt else 0.5) if sys.argv[0].endswith("cublas") else 1
        speeds = [((50 if size == 1024 else 20) + gain) * factor] * values("-r")[0]
        speeds[0] = speeds[0] if prompt > 8192 else 1
        about = {"build_commit": "abc", "gpu_info": GPU, "cpu_info": "", "flash_attn": 1}
        test = {"n_prompt": prompt, "n_gen": tokens, "n_depth": depth, "n_ubatch": size}
        results.append(about | test | {"samples_ts": speeds})
    print(json.dumps(results))
log.write_text(log.read_text() + ("A" if sys.argv[1] == "bench" else "B"))
"""


def compare(folder, *options, gpu="a card", gain=10, models=("model.gguf",)):
    program = folder / "program"
    program.write_text(f"#!{sys.executable}\nGPU = {gpu!r}\nGAIN = {gain}\n{PROGRAM}")
    program.chmod(0o755)
    (folder / "log").write_text("")
    command = [sys.executable, COMPARE, program, *models, "--sluice", program]
    command += ["--json", folder / "out.json", *options]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_it_tunes_the_peer_and_then_interleaves(tmp_path):
    finished = compare(tmp_path, models=["bad.gguf", "model.gguf"])
    assert finished.returncode == 1
    assert "failed: not a model" in finished.stderr
    assert (tmp_path / "log").read_text() == "BB" + "ABBBA"
    for row in (
        "| Prefill, 512 tokens | 150.0 | 66.7% | 50.0 | 0.0% | 3.00 | -ub 1024 -fa on |",
        "| 60.0 | 0.0% | 2.50 | -ub 1024 -fa on GGML_CUDA_GRAPH_OPT=1 |",
    ):
        assert row in finished.stdout
    (report,) = json.loads((tmp_path / "out.json").read_text())
    assert report["sluice"] == {"version": "1.2.3", "device": "a card"}
    assert report["llama.cpp"] == {"version": "abc", "device": "a card"}
    assert [len(case["sluice"]["runs"]) for case in report["results"]] == [6, 6, 2, 6, 6, 6, 2]
    assert [len(case["llama.cpp"]["runs"]) for case in report["results"]] == [6] * 6 + [2]


@pytest.mark.parametrize("gain", [-10, None])
def test_it_drops_a_switch_that_loses_or_fails(tmp_path, gain):
    finished = compare(tmp_path, "-p", "", "-d", "4096", gain=gain)
    assert finished.returncode == 0, finished.stderr
    assert "| 50.0 | 0.0% | 3.00 | -ub 1024 -fa on |" in finished.stdout


def test_each_case_counts_the_faster_build(tmp_path):
    plain, cublas = tmp_path / "program", tmp_path / "cublas"
    cublas.symlink_to(plain)
    finished = compare(tmp_path, "--other-build", cublas, "-p", "4096", "-d", "0")
    assert finished.returncode == 0, finished.stderr
    assert (tmp_path / "log").read_text() == "BBBB" + "ABBBBA"
    assert f"| 100.0 | 0.0% | 1.50 | {cublas} -ub 1024 -fa on |" in finished.stdout
    (report,) = json.loads((tmp_path / "out.json").read_text())
    assert report["llama.cpp"]["version"] == "abc"
    best = [(case["llama.cpp"]["build"], case["llama.cpp"]["median"]) for case in report["results"]]
    assert best == [(str(plain), 60), (str(cublas), 100)]


@pytest.mark.parametrize(
    ("device", "visible", "card"), [("cuda", None, "0"), ("cuda", "3,1", "3"), ("cpu", None, "0")]
)
def test_the_peer_gets_only_the_device_of_sluice(tmp_path, monkeypatch, device, visible, card):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert compare(tmp_path, "--device", device).returncode == 0
    calls = [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]
    seen = {(call["cards"], " -dev none " in call["words"]) for call in calls}
    assert seen == {(card, device == "cpu")}


def test_it_reads_the_real_bench(tmp_path, program, tiny_model):
    cases = ["-p", "5", "-n", "2", "-d", "0,70", "-r", "32", "--device", "cpu"]
    finished = compare(tmp_path, "--sluice", program, *cases, models=[tiny_model])
    assert finished.returncode == 0, finished.stderr
    (report,) = json.loads((tmp_path / "out.json").read_text())
    assert [len(case["sluice"]["runs"]) for case in report["results"]] == [64, 64, 64]


@pytest.mark.parametrize(
    ("options", "gpu", "cause"),
    [
        ([], "", "uses no GPU"),
        (["--sluice", "/nonexistent"], "a card", "cannot run /nonexistent"),
        (["--sluice", "false"], "a card", "failed: status 1"),
        (["--sluice", "true"], "a card", "printed no JSON"),
        (["-p", "0"], "a card", "only a depth can be 0"),
        (["-r", "22"], "a card", "lower --repeats"),
        (["--json", "/nonexistent/out.json"], "a card", "no folder for"),
    ],
)
def test_it_names_what_went_wrong(tmp_path, options, gpu, cause):
    finished = compare(tmp_path, *options, gpu=gpu)
    assert finished.returncode != 0
    assert cause in finished.stderr
    assert "Traceback" not in finished.stderr
