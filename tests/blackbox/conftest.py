"""Fixtures for tests that drive the built program as a user would.

SLUICE names the program (default build/sluice) and SLUICE_TEST_DEVICE its device (default cpu).
"""

import functools
import os
import subprocess
from dataclasses import replace

import pytest

from modelkit.agreement import Scorer
from modelkit.folder import write_folder
from modelkit.gguf_file import write_gguf
from modelkit.paths import BUNDLED_MODEL, PROGRAM
from modelkit.shape import SHAPES
from modelkit.synthetic import Activations, Routing, synthesize

TIMEOUT_SECONDS = 300


@pytest.fixture(scope="session")
def program():
    path = PROGRAM.resolve()
    if not path.is_file():
        pytest.fail(f"{path} does not exist: build it, or name the program in SLUICE")
    return path


@pytest.fixture(scope="session")
def device():
    return os.environ.get("SLUICE_TEST_DEVICE", "cpu")


@pytest.fixture(scope="session")
def scorer(program, device):
    return Scorer(program, device)


@pytest.fixture(scope="session")
def sluice(program):
    """sluice("run", model, ...) runs the program and returns the finished process.

    It must succeed unless `check` is false. `env` adds to the environment. Output is text, or
    bytes if `stdin` is bytes.
    """

    def run(*arguments, stdin="", env=None, check=True):
        result = subprocess.run(
            [program, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            encoding=None if isinstance(stdin, bytes) else "utf-8",
            env=os.environ | (env or {}),
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        assert not check or result.returncode == 0, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    """make_model("tiny", mix="q4_k_m", layers=8) is the path of a model with random weights.

    Its arguments are those of tools/synth_model.py. Equal calls share one file: copy it before
    changing it.
    """

    @functools.cache
    def make(
        shape="tiny",
        mix="f32",
        *,
        seed=1,
        activations="normal",
        routing="even",
        folder=False,
        multimodal=False,
        split=0,
        **sizes,
    ):
        kinds = Activations(activations), Routing(routing)
        model = synthesize(replace(SHAPES[shape], **sizes), mix, seed, *kinds)
        place = tmp_path_factory.mktemp("model")
        if folder:
            return write_folder(model, place / shape, split, multimodal)
        return write_gguf(model, place / f"{shape}.gguf", split)

    return make


@pytest.fixture(scope="session")
def tiny_model(make_model):
    return make_model("tiny", "q4_k_m")


@pytest.fixture(scope="session")
def bundled_model():
    return BUNDLED_MODEL
