"""The OpenAI routes, through the official client, which is told to check every response's shape."""

import json
import math
import re
import typing
from itertools import accumulate

import openai
import pytest
from openai.types import completion_create_params
from openai.types.chat import completion_create_params as chat_create_params

from openai_support import official_client
from serving import serve

# The client marks its call for /v1/completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

CONTEXT = 512
QUESTION = [{"role": "user", "content": "What is a volcano?"}]
ANSWER = "A volcano is a fissure in the earth's crust through which molten lava and gases erupt."
PROSE = "It is a truth universally"


@pytest.fixture(scope="module")
def server(program, bundled_model, device):
    with serve(program, bundled_model, "--deterministic", "-c", CONTEXT, device=device) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with official_client(server) as opened:
        yield opened


@pytest.fixture(scope="module")
def chat(client):
    """Asks QUESTION greedily. What the client has no argument for goes in as it is."""

    def create(stream=False, **settings):
        body = {"temperature": 0} | settings
        return client.chat.completions.create(
            model="any", messages=QUESTION, stream=stream, extra_body=body
        )

    return create


@pytest.fixture(scope="module")
def complete(client):
    def create(stream=False, **settings):
        body = {"temperature": 0} | settings
        return client.completions.create(model="any", prompt=PROSE, stream=stream, extra_body=body)

    return create


def content_of(reply):
    return reply.choices[0].message.content


def refusal(create, **settings):
    with pytest.raises(openai.BadRequestError) as caught:
        create(**settings)
    assert caught.value.type == "invalid_request_error"
    return caught.value


def test_any_name_reaches_the_one_model(client, chat):
    [model] = client.models.list()
    assert model.max_model_len == CONTEXT
    assert client.models.retrieve("some/other:model") == model
    assert {chat(model=name, max_tokens=1).model for name in (model.id, "gpt-4o", "")} == {model.id}


def test_a_whole_chat(chat):
    reply = chat()
    [choice] = reply.choices
    assert (choice.message.content, choice.finish_reason) == (ANSWER, "stop")
    assert (choice.logprobs, choice.message.tool_calls) == (None, None)
    usage = reply.usage
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
    assert usage.completion_tokens_details.reasoning_tokens == 0
    assert reply.id != chat(max_tokens=1).id


def test_a_streamed_chat_joins_to_the_whole(chat):
    whole = chat(logprobs=True, top_logprobs=2)
    *chunks, last = chat(
        stream=True, logprobs=True, top_logprobs=2, stream_options={"include_usage": True}
    )
    choices = [chunk.choices[0] for chunk in chunks]
    assert len(choices) > 10
    assert choices[0].delta.role == "assistant"
    assert "".join(choice.delta.content or "" for choice in choices) == ANSWER
    assert [choice.finish_reason for choice in choices] == [None] * (len(choices) - 1) + ["stop"]
    entries = [entry for choice in choices for entry in choice.logprobs.content]
    assert entries == whole.choices[0].logprobs.content
    assert (last.choices, last.usage) == ([], whole.usage)
    assert {(chunk.id, chunk.usage) for chunk in chunks} == {(last.id, None)}


def test_a_stream_has_usage_only_on_request_and_ends_with_done(server):
    response = server.post("/v1/chat/completions", {"messages": QUESTION, "stream": True})
    assert response.headers["Content-Type"].startswith("text/event-stream")
    assert response.body.endswith(b"\n\ndata: [DONE]\n\n")
    assert all(event["choices"] and "usage" not in event for event in response.events())


def test_logprobs_are_the_models_own(chat):
    entries = chat(logprobs=True, top_logprobs=20).choices[0].logprobs.content
    assert "".join(entry.token for entry in entries) == ANSWER
    assert b"".join(bytes(entry.bytes) for entry in entries) == ANSWER.encode()
    for entry in entries:
        top = [other.logprob for other in entry.top_logprobs]
        assert (entry.top_logprobs[0].token, top[0], len(top)) == (entry.token, entry.logprob, 20)
        assert top == sorted(top, reverse=True)
        assert 0.9 < sum(map(math.exp, top)) < 1 + 1e-5
    warm = chat(logprobs=True, top_logprobs=20, temperature=2, seed=1, max_tokens=1)
    assert warm.choices[0].logprobs.content[0].top_logprobs == entries[0].top_logprobs


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_the_token_cap(chat, name):
    reply = chat(**{name: 3})
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 3)
    assert ANSWER.startswith(content_of(reply))


@pytest.mark.parametrize("stop", ["ure in t", ["lava", "ure in t", ""]])
def test_a_stop_string_is_cut_out_wherever_tokens_end(chat, stop):
    wanted = ANSWER[: ANSWER.index("ure in t")]
    reply = chat(stop=stop)
    assert (content_of(reply), reply.choices[0].finish_reason) == (wanted, "stop")
    deltas = [chunk.choices[0].delta for chunk in chat(stream=True, stop=stop)]
    assert "".join(delta.content or "" for delta in deltas) == wanted


def test_ignore_eos_goes_on_to_the_cap(chat):
    cap = chat().usage.completion_tokens + 5
    assert chat(ignore_eos=True, max_tokens=cap).usage.completion_tokens == cap


def test_special_tokens_are_not_skipped(chat):
    reply = chat(ignore_eos=True, max_tokens=60, skip_special_tokens=False)
    assert content_of(reply).startswith(f"{ANSWER}<|im_end|>")


HOT = {"temperature": 50, "top_p": 1, "top_k": -1, "max_tokens": 6}


def test_a_seed_fixes_the_reply(chat):
    seeds = [7, 7, -8, 2**63 - 1, -1, -1, None, None]
    first, again, *others = (content_of(chat(**HOT, seed=seed)) for seed in seeds)
    assert first == again
    assert len({first, *others}) == len(seeds) - 1


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0}, {"top_p": 1e-6}, {"min_p": 1}])
def test_each_filter_can_leave_only_the_best_token(chat, narrow):
    assert content_of(chat(**HOT | narrow)) == content_of(chat(max_tokens=HOT["max_tokens"]))


@pytest.mark.parametrize(
    "name", ["presence_penalty", "frequency_penalty", "repetition_penalty", "repeat_penalty"]
)
def test_each_penalty_can_stop_repeats(complete, name):
    def repeats(**settings):
        reply = complete(max_tokens=40, ignore_eos=True, logprobs=0, **settings)
        tokens = reply.choices[0].logprobs.tokens
        return len(tokens) - len(set(tokens))

    assert repeats(**{name: 100}) == 0 < repeats()


def test_the_last_message_can_be_continued(chat):
    start = "A volcano is a fissure"
    messages = [*QUESTION, {"role": "assistant", "content": start}]
    reply = chat(messages=messages, continue_final_message=True, add_generation_prompt=False)
    assert start + content_of(reply) == ANSWER


def test_content_may_come_in_parts_and_from_a_developer(chat):
    def first_logprobs(messages):
        return chat(messages=messages, logprobs=True, max_tokens=2).choices[0].logprobs

    parts = [{"type": "text", "text": text} for text in ("What is a vol", "", "cano?")]
    plain = [{"role": "system", "content": "Be brief."}, *QUESTION]
    other = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": parts}]
    assert first_logprobs(other) == first_logprobs(plain) != first_logprobs(QUESTION)


def test_a_completion_has_16_tokens_unless_told_otherwise(complete):
    reply = complete(ignore_eos=True)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (16, "length")


def test_a_prompt_is_text_or_token_ids(complete, sluice, bundled_model):
    ids = json.loads(sluice("tokenize", bundled_model, stdin=PROSE).stdout)
    replies = [complete(prompt=prompt, logprobs=1) for prompt in (PROSE, [PROSE], ids, [ids])]
    assert all(reply.choices == replies[0].choices for reply in replies)
    assert {reply.usage.prompt_tokens for reply in replies} == {len(ids)}


def test_a_completions_logprobs(complete):
    [choice] = complete(logprobs=3).choices
    logprobs = choice.logprobs
    assert "".join(logprobs.tokens) == choice.text != ""
    assert logprobs.text_offset == [0, *accumulate(map(len, logprobs.tokens[:-1]))]
    assert [len(top) for top in logprobs.top_logprobs] == [3] * len(logprobs.tokens)
    assert [max(top.values()) for top in logprobs.top_logprobs] == logprobs.token_logprobs

    hot = complete(**HOT, seed=1, logprobs=1).choices[0].logprobs
    assert [top[token] for token, top in zip(hot.tokens, hot.top_logprobs, strict=True)] == (
        hot.token_logprobs
    )


def test_a_streamed_completion_joins_to_the_whole(server, complete):
    whole = complete(logprobs=2)
    # The client's own type for these chunks has no room for the null that ends all but one.
    with official_client(server, strict=False) as client:
        *chunks, last = client.completions.create(
            model="any",
            prompt=PROSE,
            temperature=0,
            logprobs=2,
            stream=True,
            stream_options={"include_usage": True},
        )
    choices = [chunk.choices[0] for chunk in chunks]
    assert "".join(choice.text for choice in choices) == whole.choices[0].text
    assert choices[-1].finish_reason == whole.choices[0].finish_reason
    for name, items in whole.choices[0].logprobs:
        assert [item for choice in choices for item in getattr(choice.logprobs, name)] == items
    assert last.usage == whole.usage


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_is_too_long_is_refused_with_exact_counts(complete, stream):
    error = refusal(complete, prompt=[5] * (CONTEXT + 17), stream=stream)
    assert error.code == "context_length_exceeded"
    counts = re.findall(r"\d+", error.body["message"])
    assert counts == [str(CONTEXT + 17), str(CONTEXT)]


def test_a_prompt_whose_bytes_cannot_fit_is_refused_unread(chat, complete):
    text = "a" * (1 << 20)
    pieces = [{"role": "user", "content": text[:1024]}] * 1024
    for error in (
        refusal(complete, prompt=text),
        refusal(chat, messages=[{"role": "user", "content": text}]),
        refusal(chat, messages=pieces),
        refusal(chat, tools=tool(description=text)),
    ):
        assert error.code == "context_length_exceeded"
        assert int(re.search(r"at least (\d+) tokens", error.body["message"])[1]) >= CONTEXT
    near = refusal(chat, messages=[{"role": "user", "content": "1" * CONTEXT}] * 2)
    assert re.search(r"has \d+ tokens", near.body["message"])


def test_a_reply_ends_with_the_context(complete):
    reply = complete(prompt=[5] * (CONTEXT - 3), max_tokens=10**12, ignore_eos=True)
    assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("length", CONTEXT)


def test_a_wrong_key_is_an_authentication_error(program, bundled_model, device):
    with serve(program, bundled_model, "--api-key", "right", device=device) as guarded:
        with official_client(guarded, "right") as client:
            assert client.models.list().data
        with official_client(guarded) as client, pytest.raises(openai.AuthenticationError) as error:
            client.models.list()
    assert error.value.code == "invalid_api_key"


def test_a_route_that_sluice_lacks_is_not_found(client):
    with pytest.raises(openai.NotFoundError) as error:
        client.embeddings.create(model="any", input="text")
    assert error.value.type == "invalid_request_error"


@pytest.mark.parametrize(
    ("path", "body", "name"),
    [
        (path, body, name)
        for path, body, module in [
            ("/v1/chat/completions", {"messages": QUESTION}, chat_create_params),
            ("/v1/completions", {"prompt": PROSE}, completion_create_params),
        ]
        for name in typing.get_type_hints(module.CompletionCreateParamsStreaming)
    ],
)
def test_every_parameter_of_the_client_is_known_and_looked_at(server, path, body, name):
    response = server.post(path, body | {name: [[False]]})
    error = response.json()["error"]
    assert (response.status, error["param"].split("[")[0]) == (400, name)
    assert "knows" not in error["message"]


ASKING_NOTHING = {
    "n": 1,
    "user": "someone",
    "safety_identifier": "someone",
    "prompt_cache_key": "key",
    "metadata": {"a": "b"},
    "store": False,
    "logit_bias": {},
    "modalities": ["text"],
    "response_format": {"type": "text"},
    "service_tier": "auto",
    "verbosity": "medium",
    "prompt_cache_options": {"mode": "implicit"},
    "prompt_cache_retention": "in_memory",
    "stream_options": {"include_obfuscation": False},
    "functions": [],
    "function_call": "auto",
    "typical_p": 1.0,
    "skip_special_tokens": False,
    "reasoning": {"summary": "auto"},
    "thinking_budget": -1,
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "top_logprobs": 0,
    "max_tokens": -1,
    "stop": [],
    "audio": None,
    "unheard_of": None,
}


def test_values_that_ask_for_nothing_are_accepted(chat):
    assert content_of(chat(**ASKING_NOTHING)) == ANSWER


def test_storing_may_be_asked_for_and_is_logged_as_passed_over(chat, server):
    start = len(server.log)
    assert content_of(chat(store=True)) == ANSWER
    server.wait_for_log("passed over the setting 'store'", start)


def tool(**function):
    return [{"type": "function", "function": {"name": "f", **function}}]


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


def test_json_as_javascript_and_windows_write_it(server):
    tools = tool(parameters={"maximum": 9223372036854776000}, description="cut \ud83d")
    body = {"messages": QUESTION, "tools": tools, "max_tokens": 10**19, "stop": list("aeiou")}
    response = server.post("/v1/chat/completions", json.dumps(body).encode("utf-8-sig"))
    assert response.status == 200, response.body


UNSUPPORTED, INVALID = "unsupported_parameter", "invalid_value"


@pytest.mark.parametrize(
    ("settings", "param", "code"),
    [
        ({"n": 2}, "n", UNSUPPORTED),
        ({"logit_bias": {"5": -100}}, "logit_bias", UNSUPPORTED),
        ({"store": "yes"}, "store", INVALID),
        ({"skip_special_tokens": True}, "skip_special_tokens", UNSUPPORTED),
        ({"response_format": {"type": "text", "x": 1}}, "response_format.x", UNSUPPORTED),
        ({"tool_choice": {"type": "allowed_tools"}}, "tool_choice.type", UNSUPPORTED),
        ({"tools": [{"type": "custom", "custom": {}}]}, "tools[0].type", UNSUPPORTED),
        ({"temprature": 1}, "temprature", UNSUPPORTED),
        ({"é" * 2000: 1}, "é" * 32, UNSUPPORTED),
        ({"chat_template_kwargs": {"x": 1}}, "chat_template_kwargs.x", UNSUPPORTED),
        ({"messages": user({"type": "image_url"})}, "messages[0].content[0].type", UNSUPPORTED),
        ({"response_format": {"type": "yaml"}}, "response_format.type", INVALID),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema", INVALID),
        ({"tool_choice": "required"}, "tool_choice", INVALID),
        ({"tools": tool(), "tool_choice": "any"}, "tool_choice", INVALID),
        ({"tools": tool(), "tool_choice": tool(name="g")[0]}, "tool_choice", INVALID),
        ({"tools": tool(strict="yes")}, "tools[0].function.strict", INVALID),
        ({"seed": 2**64}, "seed", INVALID),
        ({"messages": None}, "messages", INVALID),
        ({"messages": []}, "messages", INVALID),
        ({"messages": [*QUESTION, {"role": "robot"}]}, "messages[1].role", INVALID),
        ({"messages": [{"role": "user"}]}, "messages[0].content", INVALID),
        ({"temperature": -1}, "temperature", INVALID),
        ({"temperature": 1e300}, "temperature", INVALID),
        ({"top_p": 1.5}, "top_p", INVALID),
        ({"seed": 0.5}, "seed", INVALID),
        ({"max_tokens": 0}, "max_tokens", INVALID),
        ({"max_tokens": 5, "max_completion_tokens": 6}, "max_tokens", INVALID),
        ({"top_logprobs": 1}, "top_logprobs", INVALID),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs", INVALID),
        ({"stop": ["a", "b\0c"]}, "stop[1]", INVALID),
        ({"stop": ["a"] * 65}, "stop", INVALID),
        ({"reasoning_effort": "none", "enable_thinking": True}, "enable_thinking", INVALID),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_chat_is_refused_by_name(chat, settings, param, code):
    error = refusal(chat, **settings)
    assert (error.param, error.code) == (param, code)


@pytest.mark.parametrize(
    ("settings", "param"),
    [
        ({"prompt": ""}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": ["a", "b"]}, "prompt"),
        ({"prompt": [1, "b"]}, "prompt[1]"),
        ({"prompt": [[1, 2**32]]}, "prompt[0][1]"),
        ({"echo": True}, "echo"),
        ({"suffix": "end"}, "suffix"),
        ({"best_of": 2}, "best_of"),
        ({"tools": tool()}, "tools"),
    ],
)
def test_a_completion_is_refused_by_name(complete, settings, param):
    assert refusal(complete, **settings).param == param


def test_an_id_that_is_no_token_is_refused(complete):
    assert "999999" in refusal(complete, prompt=[1, 999999]).message
