"""--gdn-kernel and --no-fuse change how GDN layers run, and not what they compute."""

import functools
import json

import numpy as np
import pytest

from modelkit.agreement import PATHS, compare

KERNELS = ("naive", "recurrent", "chunked")
MAX_KL = 1e-4
TOKENS = 150  # two whole chunks and a part

both_paths = pytest.mark.parametrize("path", PATHS)


@pytest.fixture(scope="module")
def logits(sluice, device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("logits")
    tokens, saved = folder / "tokens.json", folder / "logits.npy"
    tokens.write_text(json.dumps(np.random.default_rng(1).integers(256, size=TOKENS).tolist()))

    @functools.cache
    def run(model, path, *options):
        options = ("--device", device, *["--decode"] * (path == "decode"), *options)
        sluice("score", model, "--tokens", tokens, "--save-logits", saved, *options)
        rows = np.load(saved)
        assert np.isfinite(rows).all()
        return rows

    return run


@pytest.fixture(scope="module")
def inspect(sluice, device):
    return lambda model, *options: json.loads(
        sluice("inspect", model, "--device", device, "--json", *options).stdout
    )


@pytest.fixture(params=KERNELS)
def kernel(request, device):
    if (request.param, device) == ("chunked", "cpu"):
        pytest.skip("the chunked kernel runs only on a GPU")
    return request.param


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))


@both_paths
def test_separate_steps_change_no_bit(logits, tiny_model, path):
    assert_same_bits(logits(tiny_model, path, "--no-fuse"), logits(tiny_model, path))


def test_separate_steps_change_no_bit_of_a_recurrent_prompt(logits, tiny_model):
    recurrent = ("prefill", "--gdn-kernel", "recurrent")
    assert_same_bits(logits(tiny_model, *recurrent, "--no-fuse"), logits(tiny_model, *recurrent))


@both_paths
@pytest.mark.parametrize("steps", [(), ("--no-fuse",)], ids=["fused", "separate"])
def test_each_kernel_agrees_with_the_default(logits, make_model, kernel, steps, path):
    """The weights are fp32: quantized products round their inputs, which amplifies a last bit."""
    model = make_model()
    agreement = compare(logits(model, path), logits(model, path, "--gdn-kernel", kernel, *steps))
    assert agreement.max_kl <= MAX_KL, str(agreement)


def test_a_forced_kernel_is_the_one_that_runs(logits, make_model):
    naive = logits(make_model(), "decode", "--gdn-kernel", "naive")
    assert not np.array_equal(naive, logits(make_model(), "decode"))


@both_paths
def test_other_widths_agree_with_the_cpu(logits, make_model, path):
    model = make_model(gdn_width=64)
    agreement = compare(
        logits(model, path, "--device", "cpu", "--gdn-kernel", "naive"), logits(model, path)
    )
    assert agreement.passes, str(agreement)


@both_paths
@pytest.mark.parametrize("shape", ["tiny-qwen3", "tiny-qwen3moe"])
def test_a_model_without_gdn_layers_is_untouched(logits, make_model, shape, path):
    model = make_model(shape, "q4_k_m", layers=2)
    for options in [("--no-fuse",), *(("--gdn-kernel", name) for name in KERNELS)]:
        assert_same_bits(logits(model, path, *options), logits(model, path))


def test_run_draws_the_same_tokens_in_separate_steps(sluice, device, bundled_model):
    command = ("run", bundled_model, "--device", device, "-p", "What is a river?", "-n", 32)
    command += ("--temp", 0, "--ignore-eos", "--json")
    fused, separate = (json.loads(sluice(*command, *o).stdout) for o in [(), ("--no-fuse",)])
    assert len(fused["tokens"]) == 32
    assert separate["tokens"] == fused["tokens"]


def test_inspect_names_the_default_kernels(inspect, device, tiny_model):
    kernels = inspect(tiny_model)["kernels"]
    assert "recurrent GDN," in kernels["decode"]
    assert ("recurrent GDN," if device == "cpu" else "chunked GDN,") in kernels["prefill"]


def test_inspect_follows_the_options(inspect, tiny_model, kernel):
    plain, forced = inspect(tiny_model), inspect(tiny_model, "--gdn-kernel", kernel, "--no-fuse")
    for path in PATHS:
        assert f"{kernel} GDN in separate steps" in forced["kernels"][path]
    assert forced["memory"]["scratch_bytes"] > plain["memory"]["scratch_bytes"]


def test_the_cpu_has_no_chunked_kernel(sluice, tiny_model):
    result = sluice("bench", tiny_model, "--device", "cpu", "--gdn-kernel", "chunked", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert len(result.stderr.splitlines()) == 1
    assert "only on a GPU" in result.stderr
