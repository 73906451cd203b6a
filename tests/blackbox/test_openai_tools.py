"""Reasoning and tool calls through the official client. The model recites the scripts below, each
when its cue is the last one in the prompt."""

import json

import pytest

from openai_support import official_client
from reciter import call, write_reciter
from serving import serve

CONTEXT = 4096
THOUGHT = ["I ", "should ", "ask", ".\n", "</think>", "\n\n"]
CODE = ' if a < b:\n\tprint("\\n\x01")\n'


SCRIPTS = {
    "@": [
        *THOUGHT,
        *call("forecast", city="Zürich", days=3, metric="True"),
        "\n",
        *call("forecast", city=1066, hours="[6, 18]"),
    ],
    "~": [*THOUGHT, "Take ", "a coat."],
    "^": [*THOUGHT, "One moment.", "\n\n", *call("run", code=CODE)],
    "$": ["That is 5 ", b"\xe2\x82", b"\xac", "."],
    "%": ["Unfinished thought.\n\n", *call("run", code="1")],
}


def function(name, **properties):
    schema = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


TOOLS = [
    function(
        "forecast",
        city={"type": "string"},
        days={"type": "integer"},
        metric={"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        hours={"type": "array", "items": {"type": "integer"}},
    ),
    function("run", code={"type": "string"}),
]
FORECASTS = [
    ("forecast", {"city": "Zürich", "days": 3, "metric": True}),
    ("forecast", {"city": "1066", "hours": [6, 18]}),
]


@pytest.fixture(scope="module")
def client(program, device, tmp_path_factory):
    model = write_reciter(tmp_path_factory.mktemp("reciter") / "reciter.gguf", SCRIPTS, CONTEXT)
    with (
        serve(program, model, "--think", device=device) as server,
        official_client(server) as opened,
    ):
        yield opened


@pytest.fixture(params=["whole", "streamed"])
def chat(request, client):
    """Gives a whole reply either way: the client itself joins a stream."""

    def create(messages, **settings):
        arguments = {"model": "any", "messages": messages, "temperature": 0, "extra_body": settings}
        if request.param == "whole":
            return client.chat.completions.create(**arguments)
        usage = {"include_usage": True}
        with client.chat.completions.stream(**arguments, stream_options=usage) as stream:
            return stream.until_done().current_completion_snapshot

    return create


def ask(text):
    return [{"role": "user", "content": text}]


def calls_of(message):
    functions = [made.function for made in message.tool_calls or []]
    return [(function.name, json.loads(function.arguments)) for function in functions]


def reasoning_of(reply):
    return getattr(reply.choices[0].message, "reasoning_content", None)


def result(made, content):
    return {"role": "tool", "tool_call_id": made.id, "content": content}


def test_a_round_trip_with_parallel_calls(chat):
    messages = ask("Will it rain? @")
    first = chat(messages, tools=TOOLS)
    [choice] = first.choices
    assert (choice.finish_reason, calls_of(choice.message)) == ("tool_calls", FORECASTS)
    assert not choice.message.content
    assert reasoning_of(first) == "I should ask."
    one, two = choice.message.tool_calls
    assert one.id != two.id

    messages += [choice.message, result(one, "dry"), result(two, "rain ~")]
    second = chat(messages, tools=TOOLS)
    [choice] = second.choices
    assert (choice.finish_reason, choice.message.content) == ("stop", "Take a coat.")
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens - 64


def test_results_are_shown_in_the_order_of_their_calls(chat):
    messages = ask("@")
    message = chat(messages, tools=TOOLS).choices[0].message
    one, two = message.tool_calls
    reply = chat([*messages, message, result(two, "~"), result(one, "@")], tools=TOOLS)
    assert reply.choices[0].message.content == "Take a coat."


def test_text_may_come_first_and_a_value_keeps_every_byte(chat):
    message = chat(ask("^"), tools=TOOLS).choices[0].message
    assert (message.content, calls_of(message)) == ("One moment.", [("run", {"code": CODE})])


def test_a_call_inside_thinking_is_a_call(chat):
    reply = chat(ask("%"), tools=TOOLS)
    assert reasoning_of(reply) == "Unfinished thought."
    assert calls_of(reply.choices[0].message) == [("run", {"code": "1"})]


@pytest.mark.parametrize("budget", [2, 4, 6])
def test_a_budget_does_not_cut_a_call_inside_thinking(chat, budget):
    """The reply is capped at the forced close, after which the reciter would repeat a marker."""
    length = len([*SCRIPTS["%"], "\n", "</think>"])
    reply = chat(ask("%"), tools=TOOLS, thinking_budget=budget, max_tokens=length)
    assert reply.usage.completion_tokens_details.reasoning_tokens == length
    message = reply.choices[0].message
    assert (reasoning_of(reply), message.content or "") == ("Unfinished thought.", "")
    assert calls_of(message) == [("run", {"code": "1"})]


def test_without_parallel_calls_the_reply_ends_with_the_first(chat):
    reply = chat(ask("@"), tools=TOOLS, parallel_tool_calls=False)
    [choice] = reply.choices
    assert (choice.finish_reason, calls_of(choice.message)) == ("tool_calls", FORECASTS[:1])
    assert reply.usage.completion_tokens == SCRIPTS["@"].index("</function>\n") + 1


def test_with_tool_choice_none_nothing_is_a_call(chat):
    [choice] = chat(ask("^"), tools=TOOLS, tool_choice="none").choices
    assert (choice.finish_reason, calls_of(choice.message)) == ("stop", [])


@pytest.mark.parametrize(
    ("cut", "reason"), [({"max_tokens": len(THOUGHT) + 3}, "length"), ({"stop": "=days"}, "stop")]
)
def test_a_call_that_is_cut_short_says_so_and_is_accepted_as_history(chat, cut, reason):
    messages = ask("@")
    [choice] = chat(messages, tools=TOOLS, **cut).choices
    [made] = choice.message.tool_calls
    assert choice.finish_reason == reason
    assert "Zürich" in made.function.arguments
    reply = chat([*messages, choice.message, *ask("~")], tools=TOOLS)
    assert reply.choices[0].message.content == "Take a coat."


def test_arguments_in_the_history_may_be_an_object(chat):
    def size_with(arguments):
        made = {"id": "1", "function": {"name": "run", "arguments": arguments}}
        history = [*ask("?"), {"role": "assistant", "tool_calls": [made]}, {"role": "tool"}]
        return chat(history).usage.prompt_tokens

    arguments = {"code": "é", "limit": 0.1}
    assert size_with(arguments) == size_with(json.dumps(arguments)) > size_with("{}")
    assert size_with([1, 2]) == size_with("[1, 2]") > size_with("{}")


@pytest.mark.parametrize("data", [{"é": 0.1, "ok": True}, [{"id": 1}], [1, 2], 7, False])
def test_a_result_may_be_any_json(chat, data):
    def size_with(content):
        return chat([*ask("?"), {"role": "tool", "content": content}]).usage.prompt_tokens

    assert size_with(data) == size_with(json.dumps(data, ensure_ascii=False)) > size_with("")


def test_reasoning_is_kept_out_of_the_content_and_counted(chat):
    reply = chat(ask("~"))
    assert (reasoning_of(reply), reply.choices[0].message.content) == (
        "I should ask.",
        "Take a coat.",
    )
    assert reply.usage.completion_tokens == len(SCRIPTS["~"]) + 1
    assert reply.usage.completion_tokens_details.reasoning_tokens == THOUGHT.index("</think>") + 1


@pytest.mark.parametrize(
    ("settings", "thinks"),
    [
        ({}, True),
        ({"reasoning_effort": "low"}, True),
        ({"thinking": {"type": "enabled", "budget_tokens": 100}}, True),
        ({"chat_template_kwargs": {"enable_thinking": False}}, False),
        ({"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "high"}, False),
        ({"reasoning_effort": "none"}, False),
        ({"enable_thinking": False}, False),
        ({"think": False}, False),
        ({"thinking": {"type": "disabled"}}, False),
        ({"reasoning": {"enabled": False}}, False),
        ({"reasoning": {"effort": "none"}}, False),
    ],
)
def test_the_thinking_switches(chat, settings, thinks):
    """This script never closes a thinking block, so it all lands where the prompt left off."""
    reply = chat(ask("$"), **settings)
    wanted = ("That is 5 €.", "") if thinks else (None, "That is 5 €.")
    assert (reasoning_of(reply), reply.choices[0].message.content) == wanted


@pytest.mark.parametrize(
    "budget",
    [
        {"thinking_budget": 1},
        {"thinking_token_budget": 1},
        {"chat_template_kwargs": {"thinking_budget": 1}},
        {"thinking": {"type": "enabled", "budget_tokens": 1}},
        {"reasoning": {"max_tokens": 1}},
    ],
)
def test_a_budget_closes_the_thinking(chat, budget):
    reply = chat(ask("$"), **budget)
    assert (reasoning_of(reply).strip(), reply.choices[0].message.content) == ("That is 5", "€.")


def test_earlier_reasoning_is_shown_only_if_preserved(chat):
    def size(member, **settings):
        history = [*ask("?"), {"role": "assistant", "content": "Yes.", **member}, *ask("?")]
        return chat(history, chat_template_kwargs=settings).usage.prompt_tokens

    thought = "A long thought."
    assert size({"reasoning_content": thought}) == size({})
    kept = size({"reasoning_content": thought}, preserve_thinking=True)
    assert kept == size({"reasoning": thought}, preserve_thinking=True)
    assert kept > size({}, preserve_thinking=True)
    for part in (
        {"type": "thinking", "thinking": thought, "signature": "x"},
        {"type": "thinking", "thinking": [{"type": "text", "text": thought}]},
        {"type": "reasoning", "text": thought},
    ):
        parts = {"content": [part, {"type": "text", "text": "Yes."}]}
        assert (size(parts), size(parts, preserve_thinking=True)) == (size({}), kept)


def test_logprobs_spell_a_token_that_is_part_of_a_character(chat):
    [choice] = chat(ask("$"), logprobs=True, enable_thinking=False).choices
    entries = choice.logprobs.content
    assert [entry.token for entry in entries[1:3]] == [r"bytes:\xe2\x82", r"bytes:\xac"]
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == choice.message.content
