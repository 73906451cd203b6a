"""bench/compare.py, with both programs replaced by a script that logs how it is called."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

COMPARE = Path(__file__).parents[2] / "bench/compare.py"

# As Sluice it gets faster with each call. As llama-bench it likes a micro-batch of 1,024.
PROGRAM = """\
import json, pathlib, sys
log = pathlib.Path(sys.argv[0]).with_name("log")
value = lambda flag: sys.argv[sys.argv.index(flag) + 1]
if sys.argv[1] == "bench":
    speed = 100 * (1 + log.read_text().count("A"))
    line = "A"
    result = {"tokens_per_second": speed, "slowest": speed - 10, "fastest": speed + 10}
    print(json.dumps({"version": "1.2.3", "device": "a card", "results": [result]}))
else:
    speed = 50 if value("-ub") == "1024" else 20
    line = "B" + value("-ub")
    result = {"build_commit": "abc", "gpu_info": GPU, "samples_ts": [speed - 5, speed, speed + 20]}
    print(json.dumps([result]))
log.write_text(log.read_text() + line + " ")
"""


def compare(folder, *options, gpu="a card"):
    program = folder / "program"
    program.write_text(f"#!{sys.executable}\nGPU = {gpu!r}\n{PROGRAM}")
    program.chmod(0o755)
    (folder / "log").write_text("")
    command = [sys.executable, COMPARE, program, "model.gguf", "--sluice", program, *options]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_it_tunes_the_peer_and_then_interleaves(tmp_path):
    finished = compare(tmp_path, "-p", "2048", "-d", "", "--json", tmp_path / "out.json")
    assert finished.returncode == 0, finished.stderr
    assert (tmp_path / "log").read_text() == "B512 B1024 B2048 A B1024 B1024 A "
    row = "| Prefill, 2,048 tokens | 150.0 | 80.0% | 50.0 | 50.0% | 3.00 | -ub 1024 -fa on |"
    assert row in finished.stdout
    (report,) = json.loads((tmp_path / "out.json").read_text())
    assert report["sluice"] == {"version": "1.2.3", "device": "a card"}
    assert report["llama.cpp"] == {"version": "abc", "device": "a card"}
    assert report["results"][0]["sluice"] == {"median": 150, "slowest": 90, "fastest": 210}


@pytest.mark.parametrize(
    ("options", "gpu", "cause"),
    [
        ([], "", "uses no GPU"),
        (["--sluice", "/nonexistent"], "a card", "cannot run /nonexistent"),
        (["--sluice", "false"], "a card", "failed: status 1"),
        (["--sluice", "true"], "a card", "printed no JSON"),
        (["-p", "0"], "a card", "only a depth can be 0"),
    ],
)
def test_it_names_what_went_wrong(tmp_path, options, gpu, cause):
    finished = compare(tmp_path, *options, gpu=gpu)
    assert finished.returncode != 0
    assert cause in finished.stderr
    assert "Traceback" not in finished.stderr
