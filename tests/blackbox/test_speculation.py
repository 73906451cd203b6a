"""Speculation changes only the speed: every reply is held against that of `--draft 0`.

The random model is quantized and has an MTP layer. Its drafts are both accepted and rejected: at a
high temperature the networks share much of the sampler's noise, and penalties make the greedy reply
stutter for lookup. The bundled model is for accepted runs that have something to overrun.
"""

import json
import re
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import pytest

from modelkit.gguf_file import write_gguf
from modelkit.shape import SHAPES, dflash_shape
from modelkit.synthetic import synthesize
from reciter import write_reciter
from reciting_dflash import write_reciting_dflash
from serving import read_response, serve
from text_support import assert_refused

BENCHMARK = Path(__file__).parents[2] / "bench/speculation.py"
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
DRAFTERS = ["mtp", "dflash", "lookup"]
SIZES = {
    "layers": 2,
    "attention_interval": 2,
    "ffn": 256,
    "value_heads": 2,
    "heads": 2,
    "kv_heads": 1,
}
PLAIN = "--draft", 0
ECHOING = "one two three one two three one two"


@pytest.fixture(scope="module")
def model(make_model):
    return make_model("tiny", "q4_k_m", mtp=True, **SIZES)


def synthetic_dflash(**changes):
    return synthesize(dflash_shape(replace(SHAPES["tiny"], **SIZES | changes)), "q8_0")


@pytest.fixture(scope="module")
def dflash(tmp_path_factory):
    return write_gguf(synthetic_dflash(), tmp_path_factory.mktemp("drafter") / "dflash.gguf")


@pytest.fixture(scope="module")
def using(dflash):
    def flags(drafter, length):
        file = ["--draft-model", dflash] if drafter == "dflash" else []
        return "--drafter", drafter, "--draft", length, *file

    return flags


@pytest.fixture(scope="module")
def replies(sluice, device):
    """replies("run", model, ...) lists the objects that a command prints."""

    def run(command, model, *options, stdin=""):
        result = sluice(
            command, model, "--device", device, "--json", "-t", 1, *options, stdin=stdin
        )
        return [json.loads(line) for line in result.stdout.split("\n") if line]

    return run


@pytest.fixture(scope="module")
def start(program, device):
    sizes = "--parallel", 4, "-c", 512, "--pool", 2048, "--snapshot-memory", "16M", "-t", 1
    return lambda model, *options: serve(
        program, model, "--deterministic", *sizes, *options, device=device
    )


def essence(response, streamed):
    """All but the ids, the times and the cache's share."""
    assert response.status == 200, response.body
    events = response.events() if streamed else [response.json()]
    events[-1]["usage"].pop("prompt_tokens_details")
    return [(event["choices"], event.get("usage")) for event in events]


def ask_at_once(server, path, bodies):
    with ExitStack() as stack:
        sent = [stack.enter_context(closing(server.begin("POST", path, body))) for body in bodies]
        responses = [read_response(connection.getresponse()) for connection in sent]
    return [essence(each, body.get("stream")) for each, body in zip(responses, bodies, strict=True)]


def ask_in_turn(server, path, bodies):
    return [ask_at_once(server, path, [body])[0] for body in bodies]


def counts_of(server, drafter):
    names = "draft_hits", "draft_rounds", "accepted_tokens", "drafted_tokens"
    metrics = server.metrics()
    return [metrics[f'sluice_{name}_total{{drafter="{drafter}"}}'] for name in names]


# Every length and drafter

COMPLETION = {"prompt": ECHOING, "max_tokens": 14, "ignore_eos": True, "logprobs": 2}
GREEDY_AND_SEEDED = [
    # Each token comes five times in a row, until its uses outweigh its presence.
    COMPLETION | {"temperature": 0, "presence_penalty": -90, "frequency_penalty": 20},
    COMPLETION | {"temperature": 4, "top_k": 0, "top_p": 1, "seed": 1, "presence_penalty": 2},
]


@pytest.fixture(scope="module")
def plain_completions(start, model):
    with start(model, *PLAIN) as server:
        yield ask_in_turn(server, COMPLETIONS, GREEDY_AND_SEEDED)
        assert not any(any(counts_of(server, drafter)) for drafter in DRAFTERS)


@pytest.mark.parametrize("length", range(1, 16))
@pytest.mark.parametrize("drafter", DRAFTERS)
def test_serve_keeps_tokens_and_logprobs(start, model, using, plain_completions, drafter, length):
    with start(model, *using(drafter, length)) as server:
        assert ask_at_once(server, COMPLETIONS, GREEDY_AND_SEEDED) == plain_completions
        hits, rounds, accepted, drafted = counts_of(server, drafter)
    assert 0 < hits <= accepted <= drafted <= rounds * length
    assert accepted < drafted or (drafter, length) == ("lookup", 2)  # which fits the stutter


@pytest.mark.parametrize("drafter", DRAFTERS)
@pytest.mark.parametrize(
    "sampling",
    [
        ["--temp", 0, "--presence-penalty", -90, "--frequency-penalty", 20],
        ["--temp", 4, "--top-k", 0, "--top-p", 1, "--seed", 1],
    ],
    ids=["greedy", "seeded"],
)
def test_run_keeps_the_tokens(replies, model, using, drafter, sampling):
    request = "--raw", "-p", ECHOING, "--ignore-eos", "-n", 17, *sampling
    (plain,) = replies("run", model, *request, *PLAIN)
    assert plain["drafted"] == plain["accepted"] == 0
    for length in 15, "auto":
        (reply,) = replies("run", model, *request, *using(drafter, length))
        assert (reply["tokens"], reply["text"]) == (plain["tokens"], plain["text"])
        assert reply["accepted"] <= reply["drafted"]


# Runs of accepted drafts

SYSTEM = {"role": "system", "content": "Be brief."}  # takes the prompt just past a page
QUESTION = {"role": "user", "content": "What is a volcano?"}
ANSWER = "A volcano is a fissure in the earth's crust through which molten lava and gases erupt."
# The model says it again, so lookup drafts all of it, and on beyond the end token.
AGAIN = {
    "messages": [SYSTEM, QUESTION, {"role": "assistant", "content": ANSWER}, QUESTION],
    "temperature": 0,
    "presence_penalty": 0,
    "logprobs": True,
    "top_logprobs": 2,
}
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
ENDINGS = [
    AGAIN,
    AGAIN | STREAM,
    AGAIN | {"max_tokens": 5},
    AGAIN | STREAM | {"max_tokens": 13},
    AGAIN | {"stop": "re in"},
    AGAIN | STREAM | {"stop": ["lava", "crust thr"]},
    AGAIN | STREAM | {"temperature": 1.5, "seed": 3, "frequency_penalty": 2, "max_tokens": 12},
]


@pytest.fixture(scope="module")
def plain_endings(start, bundled_model):
    with start(bundled_model, *PLAIN) as server:
        return ask_in_turn(server, CHAT, ENDINGS)


@pytest.mark.parametrize(("drafter", "length"), [("lookup", 15), ("mtp", 3), ("auto", "auto")])
def test_replies_end_where_plain_decode_ends_them(
    start, bundled_model, using, plain_endings, drafter, length
):
    """They run four at a time, and all but the first from the cache."""
    with start(bundled_model, *using(drafter, length)) as server:
        assert ask_at_once(server, CHAT, ENDINGS) == plain_endings
        assert server.metrics()["sluice_cached_tokens_total"] > 0
        if drafter != "auto":
            _, rounds, accepted, _ = counts_of(server, drafter)
            assert accepted > rounds
            server.wait_for_log(r"tok/s; [1-9]\d* of \d+ drafts accepted; stop string$")


def test_a_run_may_span_reasoning_and_calls(start, tmp_path):
    thought = [f" t{index}" for index in range(6)]
    call = ["\n<function=run>\n", "<parameter=code>\n", "a", " < b", "\n</parameter>\n"]
    call = ["<tool_call>", *call, "</function>\n", "</tool_call>"]
    script = [*thought, "</think>", "\n\n", "One", " moment.", "\n", *call]
    model = write_reciter(tmp_path / "reciter.gguf", {"@": script}, context=4096)
    dflash = write_reciting_dflash(tmp_path / "dflash.gguf", model)
    request = {
        "messages": [{"role": "user", "content": "@"}],
        "tools": [{"type": "function", "function": {"name": "run"}}],
        "temperature": 0,
    }
    cuts = {}, {"thinking_budget": 3}, {"max_tokens": len(script) - 4}
    bodies = [request | cut | stream for cut in cuts for stream in ({}, STREAM)]

    def ask(*flags):
        with start(model, "--think", "-c", 2048, *flags) as server:
            answers = json.dumps(ask_at_once(server, CHAT, bodies))
            return re.sub(r'"id": "\w+"', "", answers), counts_of(server, "dflash")

    plain, _ = ask(*PLAIN)
    drafted, (_, rounds, accepted, _) = ask("--draft-model", dflash, "--draft", 15)
    assert drafted == plain
    assert '"finish_reason": "tool_calls"' in plain
    assert accepted > rounds


@pytest.mark.parametrize("ending", [[], ["--stop", "crust"]], ids=["end", "stop"])
def test_a_chat_goes_on_from_where_each_reply_ended(replies, bundled_model, using, ending):
    """Whatever was accepted beyond a reply's end must be gone from the next turn's state."""
    turns = f"{QUESTION['content']}\n" * 3

    def chat(*flags):
        options = "--deterministic", "--temp", 0, "--presence-penalty", 0, "-n", 40, *ending
        return replies("run", bundled_model, *options, *flags, stdin=turns)

    def outcomes(turns):
        return [(turn["tokens"], turn["finish"], turn["cached_tokens"]) for turn in turns]

    plain = outcomes(chat(*PLAIN))
    for flags in using("lookup", 15), using("mtp", 3):
        drafted = chat(*flags)
        assert outcomes(drafted) == plain
        assert 0 < drafted[1]["accepted"] <= len(drafted[1]["tokens"])


def test_the_statistics_show_acceptance(sluice, device, bundled_model):
    def statistics(*flags):
        options = "--device", device, "--temp", 0, "-p", QUESTION["content"]
        return sluice("run", bundled_model, *options, *flags).stderr.splitlines()[-1]

    assert re.search(r"tok/s; [1-9]\d* of \d+ drafts accepted; seed", statistics("--draft", 2))
    assert "drafts" not in statistics(*PLAIN)


# Options


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["run", "--draft", 16], "from 0 to 15, not '16'"),
        (["serve", "--draft", "many"], "'many'"),
        (["inspect", "--drafter", "medusa"], "'medusa'"),
        (["run", "--drafter", "dflash"], "dflash"),
        (["score", "--draft", 1], "unknown option"),
        (["bench", "--draft", "3,16"], "at most 15"),
        (["bench", "--draft", "auto"], "'auto'"),
        (["bench", "--draft", 3, "-n", 0], "-n 0"),
        (["bench", "--drafter", "mtp"], "need --draft"),
    ],
)
def test_a_bad_option_is_named(sluice, model, options, words):
    result = sluice(options[0], model, *options[1:], check=False)
    assert_refused(result, words)
    assert result.returncode == 2


def test_mtp_is_refused_for_a_model_without_it(sluice, tiny_model):
    assert_refused(sluice("run", tiny_model, "--drafter", "mtp", check=False), "MTP")


@pytest.mark.parametrize(
    "spelling", ["--draft-model", "-md", "--model-draft", "--spec-draft-model"]
)
def test_a_missing_draft_model_is_named(sluice, model, tmp_path, spelling):
    missing = tmp_path / "missing.gguf"
    assert_refused(sluice("run", model, spelling, missing, check=False), missing)


def test_a_wrong_draft_model_is_named(sluice, model, tiny_model, tmp_path):
    for wrong in tiny_model, write_gguf(synthetic_dflash(hidden=512), tmp_path / "wider.gguf"):
        assert_refused(sluice("run", model, "--draft-model", wrong, check=False), wrong)


def test_inspect_counts_the_drafter(sluice, replies, device, model, dflash):
    choices = PLAIN, ("--drafter", "lookup"), (), ("--draft-model", dflash)
    off, lookup, *networks = (replies("inspect", model, *flags)[0] for flags in choices)
    drafters = [report["drafting"]["drafters"] for report in (off, lookup, *networks)]
    assert drafters == [[], ["lookup"], ["mtp", "lookup"], ["dflash", "lookup"]]
    assert off["memory"]["weight_bytes"] == lookup["memory"]["weight_bytes"]
    assert off["memory"]["planned_bytes"] < lookup["memory"]["planned_bytes"]
    for report in networks:
        assert report["drafting"]["parameters"] > 0
        assert report["memory"]["weight_bytes"] > off["memory"]["weight_bytes"]
        assert report["memory"]["kv_bytes"] > off["memory"]["kv_bytes"]
    assert re.search(r"^drafter +mtp, ", sluice("inspect", model, "--device", device).stdout, re.M)


def test_score_and_bench_load_no_drafter(sluice, replies, device, model):
    def plan(command, *options):
        return sluice(command, model, "--device", device, "-c", 64, *options, stdin=ECHOING).stderr

    plain = plan("run", "--raw", "-f", "-", "-n", 1, *PLAIN).splitlines()[0]
    assert plan("score", "-f", "-").splitlines()[0] == plain
    assert plan("bench", "-p", 0, "-n", 1, "-r", 1).splitlines()[0] == plain
    assert plan("run", "--raw", "-f", "-", "-n", 1).splitlines()[0] != plain


# Benchmarks

QUICKLY = "-p", 0, "-n", 2, "-r", 1


@pytest.mark.parametrize("drafter", DRAFTERS)
def test_bench_holds_rounds_against_plain_decode(replies, model, using, drafter):
    (plain,) = replies("bench", model, *QUICKLY, "-d", "0,9")
    (report,) = replies("bench", model, *QUICKLY, "-d", "0,9", *using(drafter, "0,1,3"))
    assert "rounds" not in plain
    assert report["memory"]["planned_bytes"] == plain["memory"]["planned_bytes"]

    tokens = replies("inspect", model)[0]["shape"]["tokens"]
    heads = [0] if drafter == "lookup" else [tokens, -(-3 * tokens // 8)]
    cases = [(each["depth"], each["drafts"], each["head_tokens"]) for each in report["rounds"]]
    assert cases == [(depth, n, head) for depth in (0, 9) for n in (1, 3) for head in heads]
    speeds = {each["depth"]: each["tokens_per_second"] for each in report["results"]}
    for each in report["rounds"]:
        assert each["drafter"] == drafter
        assert each["plain_steps"] == pytest.approx(each["seconds"] * speeds[each["depth"]])
        assert (each["draft_seconds"] > 0) == (drafter != "lookup")
        assert each["draft_seconds"] + each["verify_seconds"] == pytest.approx(each["seconds"])


def test_bench_times_verification_alone_without_a_drafter(sluice, device, tiny_model):
    table = sluice("bench", tiny_model, "--device", device, *QUICKLY, "--draft", 2).stdout
    assert re.search(r"^lookup +2 +0 +0 ", table, re.M)
    assert "Acceptance is not part of it" in table


@pytest.fixture
def compare(program, device, model, tmp_path):
    """Runs bench/speculation.py on one prompt."""
    prompt = tmp_path / "prompt.txt"
    prompt.write_text(ECHOING)

    def run(*options, sluice=program):
        command = [sys.executable, BENCHMARK, model, "--sluice", sluice, "--device", device]
        command += ["-f", prompt, "-n", 10, "-r", 1, *options]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)

    return run


def test_the_comparison_can_have_every_draft_rejected(compare, dflash):
    result = compare("--draft-model", dflash, "--rejected", "--draft", 2, "--", "--raw")
    assert result.returncode == 0, result.stderr
    rows = [line.split(" | ") for line in result.stdout.splitlines() if "prompt.txt" in line]
    assert [row[2] for row in rows] == ["none", "auto", *DRAFTERS]
    assert all(re.fullmatch(r"0 of \d+ \(0%\)", cell) for row in rows[1:4] for cell in row[3:5])


def test_the_comparison_fails_if_drafts_are_not_rejected(compare):
    noisy = "--temp", 100, "--top-k", 0, "--top-p", 1
    result = compare("--rejected", "--drafters", "mtp", "--draft", 1, "--", *noisy)
    assert result.returncode == 1
    assert "--rejected, but mtp had" in result.stderr


def test_the_comparison_fails_if_tokens_differ(compare, tmp_path):
    faulty = tmp_path / "sluice"
    faulty.write_text("""#!/bin/sh\necho "{\\"tokens\\": [1, $$]}"\n""")
    faulty.chmod(0o755)
    result = compare("--drafters", "lookup", sluice=faulty)
    assert result.returncode == 1
    assert "differ from plain decode's" in result.stderr
