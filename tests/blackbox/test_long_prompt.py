"""tools/check_long_prompt.py, and the options of `score` that it rests on."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from modelkit.agreement import log_softmax
from modelkit.paths import ROOT

TOKENS = list(range(3, 73))

# Runs the real program on the CPU. `score` holds USED MiB until nvidia-smi has seen them.
SLUICE_ON_A_CARD = """\
import json, pathlib, subprocess, sys, time
words = [PROGRAM, *("cpu" if word == "cuda" else word for word in sys.argv[1:])]
output = subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout
if words[1] == "inspect":
    report = json.loads(output)
    report["memory"] |= {"free_bytes": 9500 << 20, "planned_bytes": 2000 << 20}
    print(json.dumps(report))
    sys.exit()
held = pathlib.Path(sys.argv[0]).with_name("held")
held.write_text(str(10000 - USED))
while held.exists():
    time.sleep(0.01)
"""
NVIDIA_SMI = """\
#!/bin/sh
held=$(dirname "$0")/held
if [ -s "$held" ]; then cat "$held"; rm "$held"; else echo 10000; fi
"""
# Gives the run in pieces another model.
FORGETFUL_SLUICE = """\
import os, sys
if "--piece" in sys.argv:
    sys.argv[2] = OTHER
os.execv(PROGRAM, sys.argv)
"""
# Gives both runs the same even logits, but for the very last row of the run in pieces.
LAST_ROW_SLUICE = """\
import subprocess, sys, numpy as np
subprocess.run([PROGRAM, *sys.argv[1:]], check=True)
if "--save-logits" in sys.argv:
    logits = np.zeros((256, 2), np.float32)
    logits[-1, 0] = "--piece" in sys.argv
    np.save(sys.argv[sys.argv.index("--save-logits") + 1], logits)
"""


@pytest.fixture(scope="module")
def expert_model(make_model):
    return make_model("tiny-moe", "q4_k_m")


def script(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


def python_script(path, text, **constants):
    lines = "".join(f"{name} = {value!r}\n" for name, value in constants.items())
    return script(path, f"#!{sys.executable}\n{lines}{text}")


def check(model, program, device="cpu"):
    command = [sys.executable, ROOT / "tools/check_long_prompt.py", model, "--sluice", program]
    command += ["--device", device, "-n", "70", "--piece", "33", "--last", "8"]
    path = {"PATH": f"{program.parent}:{os.environ['PATH']}"}
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | path, timeout=300, check=False
    )


def test_score_keeps_the_last_rows_of_pieces(sluice, expert_model, tmp_path):
    def score(*options):
        logits, experts = tmp_path / "logits.npy", tmp_path / "experts.npy"
        options = ["--save-logits", logits, "--save-experts", experts, "--json", *options]
        command = ["score", expert_model, "--device", "cpu", "--tokens", "-", *options]
        report = json.loads(sluice(*command, stdin=json.dumps(TOKENS)).stdout)
        return report, np.load(logits), np.load(experts)

    _, logits, experts = score("--last", 1000)
    assert len(logits) == len(TOKENS)
    np.save(tmp_path / "last.npy", logits[-9:])
    report, last, last_experts = score(
        "--last", 9, "--piece", 33, "--against", tmp_path / "last.npy"
    )
    assert np.array_equal(last, logits[-9:])
    assert np.array_equal(last_experts, experts[-9:])
    surprise = -log_softmax(last)[range(8), TOKENS[-8:]].mean()
    assert report["perplexity"] == pytest.approx(np.exp(surprise))
    assert (report["tokens"], report["max_kl"]) == (9, 0)


def test_a_sound_model_passes(program, expert_model):
    finished = check(expert_model, program)
    assert finished.returncode == 0, finished.stderr
    assert "the last 8 rows are finite, and their bits are equal" in finished.stdout
    assert "other experts for 0.00%" in finished.stdout


def test_other_logits_fail(program, tiny_model, make_model, tmp_path):
    paths = {"PROGRAM": str(program), "OTHER": str(make_model(seed=2))}
    finished = check(tiny_model, python_script(tmp_path / "sluice", FORGETFUL_SLUICE, **paths))
    assert finished.returncode == 1
    assert "KL divergence is above" in finished.stderr


def test_one_bad_row_fails_though_the_mean_passes(program, tiny_model, tmp_path):
    sluice = python_script(tmp_path / "sluice", LAST_ROW_SLUICE, PROGRAM=str(program))
    finished = check(tiny_model, sluice)
    assert finished.returncode == 1
    assert finished.stderr == "FAILED: the KL divergence of a row is above 0.05\n"


@pytest.mark.parametrize(("used", "fault"), [(2756, ""), (2757, "257 MiB more than its plan")])
def test_memory_is_held_against_the_plan(program, tiny_model, tmp_path, used, fault):
    script(tmp_path / "nvidia-smi", NVIDIA_SMI)
    sluice = python_script(tmp_path / "sluice", SLUICE_ON_A_CARD, PROGRAM=str(program), USED=used)
    finished = check(tiny_model, sluice, "cuda")
    assert "a bare CUDA context: 500 MiB" in finished.stdout
    assert f"peak {used:,} MiB" in finished.stdout
    assert finished.returncode == bool(fault)
    assert fault in finished.stderr
