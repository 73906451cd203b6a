"""The Responses API through the official client. The model recites the scripts below, each when its
cue is the last one in the prompt."""

import contextlib
import json
import re

import openai
import pydantic
import pytest

from openai_support import official_client
from reciter import call, write_broken_copy, write_reciter
from responses_support import EDIT, FILES, FIXED, FORECAST, IMAGE, ROUTE, SEARCH, count, say
from serving import receive, request_bytes, serve

CONTEXT = 8192
PAGE = 64  # the cache's unit
THOUGHT = ["I should ", "ask.\n", "</think>", "\n\n"]
PATCH = '*** Begin Patch\n+print("é\\n")\n*** End Patch\n'


SCRIPTS = {
    "^": [
        *THOUGHT,
        "One moment.\n\n",
        *call("forecast", city="Zürich", days=3),
        "\n",
        *call("forecast", city=1066, days=1),
    ],
    "~": [*THOUGHT, "Take 5 ", b"\xe2\x82", b"\xac", "."],
    "$": [*THOUGHT, *call("edit", input=PATCH), "\n", *call("files.read", path=7, lines="[1, 2]")],
    "%": [*THOUGHT, *call("tool_search", query="files")],
    "&": [
        *THOUGHT,
        *call("shell", commands='["ls"]'),
        "\n",
        *call("apply_patch", type="create_file", path="a", diff="+b"),
        "\n",
        *call("local_shell", type="exec", command='["ls"]', env="{}"),
    ],
    "`": [*THOUGHT, '{"days": ', "3}"],
    "@": [*THOUGHT, *call("edit", text="by another name")],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_reciter(tmp_path_factory.mktemp("reciter") / "reciter.gguf", SCRIPTS, CONTEXT)


@pytest.fixture(scope="module")
def server(program, device, model):
    with serve(program, model, "--think", device=device) as started:
        yield started


@pytest.fixture(scope="module")
def client(server):
    with official_client(server) as opened:
        yield opened


def text_of(item):
    """What the deltas of an item must join to."""
    if item.type in ("message", "reasoning"):
        return "".join(part.text for part in item.content or item.summary)
    return getattr(item, "input", None) or (item.arguments if item.type == "function_call" else "")


def checked(events):
    """The response that a stream ends with, if all its events agree with it."""
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [event.type for event in events[:2]] == ["response.created", "response.in_progress"]
    response = events[-1].response
    assert events[-1].type == f"response.{response.status}"
    inner = events[2:-1]
    assert [event.output_index for event in inner] == sorted(e.output_index for e in inner)
    assert {event.output_index for event in inner} == set(range(len(response.output)))
    for index, item in enumerate(response.output):
        added, *middle, done = (event for event in inner if event.output_index == index)
        assert (added.type, added.item.id) == ("response.output_item.added", item.id)
        assert (done.type, done.item.type) == ("response.output_item.done", item.type)
        assert all(event.item_id == item.id for event in middle)
        deltas = "".join(event.delta for event in middle if event.type.endswith(".delta"))
        assert deltas == text_of(done.item) == text_of(item)
    return response


@pytest.fixture(params=["whole", "streamed"])
def respond(request, client):
    def create(items, **settings):
        arguments = {"model": "any", "input": items, "temperature": 0} | settings
        if request.param == "whole":
            return client.responses.create(**arguments)
        with client.responses.stream(**arguments) as stream:
            return checked(list(stream))

    return create


def replayed(response):
    return [item.to_dict() for item in response.output]


def output(item, content):
    return {"type": f"{item.type}_output", "call_id": item.call_id, "output": content}


def types_of(response):
    return [item.type for item in response.output]


def calls_of(response):
    calls = [item for item in response.output if item.type == "function_call"]
    return [(item.name, json.loads(item.arguments)) for item in calls]


# Replies


def test_a_reply_with_reasoning(respond, client):
    response = respond("What does it cost? ~", instructions="Be exact.", metadata={"a": "b"})
    reasoning, message = response.output
    assert (text_of(reasoning), reasoning.summary) == ("I should ask.", [])
    assert (response.output_text, message.status) == ("Take 5 €.", "completed")
    assert (response.status, response.store) == ("completed", False)
    assert (response.instructions, response.metadata) == ("Be exact.", {"a": "b"})
    usage = response.usage
    assert usage.output_tokens == len(SCRIPTS["~"]) + 1
    assert usage.output_tokens_details.reasoning_tokens == THOUGHT.index("</think>") + 1
    assert usage.total_tokens == usage.input_tokens + usage.output_tokens
    counted = client.responses.input_tokens.count(
        model="any", input="What does it cost? ~", instructions="Be exact."
    )
    assert counted.input_tokens == usage.input_tokens


def test_a_summary_is_the_whole_reasoning(respond):
    reasoning = respond("~", reasoning={"effort": "high", "summary": "auto"}).output[0]
    assert ([part.text for part in reasoning.summary], reasoning.content) == (
        ["I should ask."],
        None,
    )


def test_no_effort_is_no_thinking(respond):
    response = respond("~", reasoning={"effort": "none"})
    assert types_of(response) == ["message"]
    assert response.usage.output_tokens_details.reasoning_tokens == 0


def test_log_probabilities_cover_just_the_text(respond):
    [part] = respond("~", top_logprobs=2).output[1].content
    assert bytes(byte for entry in part.logprobs for byte in entry.bytes).decode() == part.text
    assert all(len(entry.top_logprobs) == 2 for entry in part.logprobs)
    assert all(entry.logprob == entry.top_logprobs[0].logprob for entry in part.logprobs)
    [plain] = respond("~", include=["message.output_text.logprobs"]).output[1].content
    assert [entry.token for entry in plain.logprobs] == [entry.token for entry in part.logprobs]


@pytest.mark.parametrize(("cue", "tools"), [("~", []), ("$", [EDIT, FILES])])
def test_a_stream_ends_as_the_whole_reply_at_every_cap(server, cue, tools):
    def without_ids(response):
        return re.sub("_[0-9a-f]{24}", "", json.dumps([response["status"], response["output"]]))

    body = {"input": cue, "tools": tools, "temperature": 0}
    for cap in range(1, len(SCRIPTS[cue]) + 2):
        capped = body | {"max_output_tokens": cap}
        last = server.post(ROUTE, capped | {"stream": True}).events()[-1]
        assert without_ids(last["response"]) == without_ids(server.post(ROUTE, capped).json())


# Tools


def test_a_round_trip_with_parallel_calls(respond):
    items = [say("user", "Will it rain? ^")]
    first = respond(items, tools=[FORECAST])
    assert types_of(first) == ["reasoning", "message", "function_call", "function_call"]
    assert calls_of(first) == [
        ("forecast", {"city": "Zürich", "days": 3}),
        ("forecast", {"city": "1066", "days": 1}),
    ]
    one, two = first.output[2:]
    assert one.call_id != two.call_id

    # The last cue decides, so this shows that the outputs were put into the order of the calls.
    items += [*first.output, output(two, "rain ~"), output(one, "dry `")]
    assert respond(items, tools=[FORECAST]).output_text == "Take 5 €."


def test_the_choice_and_number_of_calls(respond):
    assert len(calls_of(respond("^", tools=[FORECAST], parallel_tool_calls=False))) == 1
    refrained = respond("^", tools=[FORECAST], tool_choice="none")
    assert types_of(refrained) == ["reasoning", "message"]


def test_custom_and_namespaced_tools_keep_their_shape(respond):
    first = respond("$", tools=[EDIT, FILES])
    _, edit, read = first.output
    assert (edit.type, edit.name, edit.input) == ("custom_tool_call", "edit", PATCH)
    assert (read.namespace, calls_of(first)) == (
        "files",
        [("read", {"path": "7", "lines": [1, 2]})],
    )
    parts = [{"type": "input_text", "text": "~"}]
    items = [say("user", "$"), *replayed(first), output(edit, "done"), output(read, parts)]
    assert respond(items, tools=[EDIT, FILES]).output_text == "Take 5 €."
    assert respond("@", tools=[EDIT]).output[1].input == "by another name"


def test_the_tools_that_the_api_defines(respond):
    first = respond("&", tools=FIXED)
    _, shell, patch, local = first.output
    assert (shell.type, shell.action.commands) == ("shell_call", ["ls"])
    assert patch.operation.to_dict() == {"type": "create_file", "path": "a", "diff": "+b"}
    assert (local.type, local.action.command) == ("local_shell_call", ["ls"])
    printed = [{"stdout": "~", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
    outputs = [output(shell, printed), output(patch, None) | {"status": "completed"}]
    items = [say("user", "&"), *replayed(first), *outputs, output(local, "")]
    assert respond(items, tools=FIXED).output_text == "Take 5 €."


def test_tools_that_a_search_finds_are_callable_and_keep_the_cache(respond):
    first = respond("%", tools=[SEARCH])
    search = first.output[1]
    assert (search.execution, search.arguments) == ("client", {"query": "files"})
    found = {"type": "tool_search_output", "call_id": search.call_id, "tools": [EDIT, FILES]}
    second = respond([say("user", "%"), *replayed(first), found, say("user", "$")], tools=[SEARCH])
    assert (second.output[1].input, calls_of(second)[0][1]["path"]) == (PATCH, "7")
    assert second.usage.input_tokens_details.cached_tokens > first.usage.input_tokens - 2 * PAGE


def test_additional_tools_at_the_start_are_the_requests_own(server):
    declared = {"type": "additional_tools", "role": "developer", "tools": [EDIT, FILES]}
    assert count(server, [declared, say("user", "$")]) == count(server, "$", tools=[EDIT, FILES])
    late = server.post(ROUTE, {"input": [say("user", "$"), declared], "temperature": 0}).json()
    assert late["output"][1]["input"] == PATCH


def test_hosted_tools_are_skipped_with_a_log_line(server, client):
    hosted = [{"type": "web_search"}, {"type": "tool_search"}]
    hosted += [{"type": "shell", "environment": {"type": "container_auto"}}]
    items = [{"type": "web_search_call", "id": "ws_1", "status": "completed"}, say("user", "~")]
    start = len(server.log)
    response = client.responses.create(model="any", input=items, tools=[*hosted, FORECAST])
    assert [tool.type for tool in response.tools] == ["function"]
    assert response.usage.input_tokens == count(server, "~", tools=[FORECAST])
    server.wait_for_log("passed over.*web_search.*tool_search.*shell.*web_search_call", start)


def test_a_truncated_call_is_incomplete_and_still_history(respond):
    cap = SCRIPTS["^"].index("<tool_call>") + 3
    first = respond("^", tools=[FORECAST], max_output_tokens=cap)
    assert (first.status, first.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    cut = first.output[-1]
    assert (cut.status, first.usage.output_tokens) == ("incomplete", cap)
    assert cut.arguments.startswith('{"city": "Zürich')
    with pytest.raises(json.JSONDecodeError):
        json.loads(cut.arguments)
    items = [say("user", "^"), *replayed(first), output(cut, "broken ~")]
    assert respond(items, tools=[FORECAST]).output_text == "Take 5 €."


def test_half_a_custom_call_is_never_handed_out(respond):
    response = respond("$", tools=[EDIT], max_output_tokens=len(THOUGHT) + 3)
    assert (response.status, types_of(response)) == ("incomplete", ["reasoning"])


# What is enforced. The model's scripts break each of these demands, but for the first.


class Trip(pydantic.BaseModel):
    days: int


def test_the_client_parses_a_structured_reply(client):
    response = client.responses.parse(model="any", input="`", text_format=Trip, temperature=0)
    assert response.output_parsed == Trip(days=3)


def test_a_format_is_enforced(respond):
    exact = {"type": "json_schema", "name": "n", "strict": True, "schema": {"const": {"days": 4}}}
    assert json.loads(respond("`", text={"format": exact}).output_text) == {"days": 4}
    loose = respond("~", text={"format": {"type": "json_object"}}, max_output_tokens=12)
    assert loose.output_text.startswith("{")


def test_a_required_or_named_call_is_enforced(respond):
    empty = {"type": "object", "properties": {}, "additionalProperties": False}
    ping = {"type": "function", "name": "ping", "parameters": empty, "strict": True}
    settings = {"max_output_tokens": 100}
    required = respond("~", tools=[ping], tool_choice="required", **settings)
    assert calls_of(required)[0] == ("ping", {})
    named = respond(
        "^", tools=[FORECAST, ping], tool_choice={"type": "function", "name": "ping"}, **settings
    )
    assert calls_of(named) == [("ping", {})]


# History and the cache


def assert_same_prompt(server, first, second):
    """Each is a route and a body. Both end in many pages, which only equal prompts can share."""
    one, two = (server.post(route, body).json()["usage"] for route, body in (first, second))
    total = one.get("prompt_tokens") or one["input_tokens"]
    assert two["input_tokens"] == total
    assert two["input_tokens_details"]["cached_tokens"] >= total - PAGE


@pytest.mark.parametrize("kept", ["content", "summary", "encrypted_content"])
def test_a_reply_comes_back_as_the_turn_that_a_chat_would_have(server, kept):
    settings = {"tools": [FORECAST], "temperature": 0, "instructions": f"Test {kept}."}
    asked = {"reasoning": {"summary": "auto"}} if kept == "summary" else {}
    reply = server.post(ROUTE, settings | asked | {"input": "^"}).json()
    reasoning, message, *calls = reply["output"]
    long = "x" * 3 * PAGE
    outputs = [
        {"type": "function_call_output", "call_id": c["call_id"], "output": "dry"} for c in calls
    ]
    items = [say("user", "^"), {"type": "reasoning", kept: reasoning[kept]}, message, *calls]
    items += [*outputs, say("developer", long)]

    turn = {"role": "assistant", "content": "One moment.", "reasoning_content": "I should ask."}
    turn["tool_calls"] = [{"function": made} for made in calls]
    messages = [{"role": "system", "content": settings["instructions"]}]
    messages += [{"role": "user", "content": "^"}, turn, *[{"role": "tool", "content": "dry"}] * 2]
    messages += [{"role": "developer", "content": long}]
    function = {key: value for key, value in FORECAST.items() if key != "type"}
    chat = {"messages": messages, "tools": [{"type": "function", "function": function}]}
    assert_same_prompt(server, ("/v1/chat/completions", chat), (ROUTE, settings | {"input": items}))


def test_custom_and_namespaced_calls_come_back_as_the_model_wrote_them(server):
    _, edit, read = server.post(
        ROUTE, {"input": "$", "tools": [EDIT, FILES], "temperature": 0}
    ).json()["output"]
    written = [
        {"type": "function_call", "name": "edit", "arguments": json.dumps({"input": PATCH})},
        {"type": "function_call", "name": "files.read", "arguments": read["arguments"]},
    ]
    start, end = say("user", "Go."), say("user", "y" * 3 * PAGE)
    first, second = ({"input": [start, *calls, end]} for calls in (written, [edit, read]))
    assert_same_prompt(server, (ROUTE, first), (ROUTE, second))


def test_reasoning_from_another_server_falls_back_on_its_summary(server):
    summary = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm, well."}]}
    foreign = summary | {"encrypted_content": "gAAAAABo"}
    empty = {"type": "reasoning", "summary": []}
    plain, other, none = (count(server, [say("user", "?"), x]) for x in (summary, foreign, empty))
    assert plain == other > none


def test_the_reasoning_of_earlier_turns_is_kept_on_request(server):
    thought = {"type": "reasoning", "encrypted_content": "sluice:1:Hm, well."}
    items = [say("user", "?"), thought, say("assistant", "Yes."), say("user", "?")]
    kept, dropped = (
        count(server, items, reasoning={"context": c}) for c in ("all_turns", "current_turn")
    )
    assert kept > dropped


def test_verbosity_is_told_to_the_model(server):
    low, medium, high = (
        count(server, "?", text={"verbosity": v}) for v in ("low", "medium", "high")
    )
    assert min(low, high) > medium == count(server, "?")
    text = {"format": {"type": "json_object"}}
    assert count(server, "?", text=text | {"verbosity": "low"}) > count(server, "?", text=text)


@pytest.mark.parametrize("respond", ["streamed"], indirect=True)
def test_a_session_like_codexs_keeps_the_cache(respond):
    settings = {
        "tools": [FORECAST, EDIT, FILES, {"type": "web_search"}],
        "tool_choice": "auto",
        "reasoning": {"effort": "medium", "summary": "auto", "context": "all_turns"},
        "text": {"verbosity": "low"},
        "include": ["reasoning.encrypted_content"],
        "store": False,
    }
    items = [say("developer", "You are an agent."), say("developer", "Be careful.")]
    items += [say("user", "<environment_context/>"), say("user", "Fix it. ^")]
    before = 0
    for turn, cue in enumerate("$~^~"):
        labels = {"prompt_cache_key": "k", "client_metadata": {"turn_id": str(turn)}}
        response = respond(items, extra_body=labels, **settings)
        assert response.usage.input_tokens_details.cached_tokens >= before - PAGE
        before = response.usage.input_tokens
        calls = [item for item in response.output if item.type.endswith("_call")]
        items += replayed(response) + [output(made, "A line.\n" * 3 + cue) for made in calls]
        if not calls:
            items += [say("developer", "The sandbox has changed."), say("user", f"Go on. {cue}")]
    assert calls_of(response)


def test_an_image_is_refused_once_and_then_left_out(server, client):
    shown = {"role": "user", "content": [IMAGE]}
    with pytest.raises(openai.BadRequestError, match="reads only text") as refusal:
        client.responses.create(model="any", input=[shown])
    assert refusal.value.param == "input[0].content[0].type"
    start = len(server.log)
    seen = {"type": "function_call_output", "call_id": "c", "output": [IMAGE]}
    items = [shown, say("user", "~"), seen]
    assert (
        client.responses.create(model="any", input=items, temperature=0).output_text == "Take 5 €."
    )
    assert count(server, items[:2]) > count(server, [say("user", ""), items[1]])
    server.wait_for_log("passed over.*input_image", start)


# Errors


def test_storing_and_truncating_may_be_asked_for_and_the_response_says_no(respond, server):
    start = len(server.log)
    response = respond("~", store=True, truncation="auto")
    assert response.output_text == "Take 5 €."
    assert (response.store, response.truncation) == (False, "disabled")
    server.wait_for_log("passed over the setting 'store'", start)


@pytest.mark.parametrize("truncation", ["disabled", "auto"])
def test_a_prompt_that_is_too_long(respond, truncation):
    with pytest.raises(openai.BadRequestError) as refusal:
        respond("\x02" * CONTEXT, truncation=truncation)
    assert refusal.value.code == "context_length_exceeded"


def test_a_huge_event_is_not_taken_for_a_client_that_does_not_read(server):
    body = {"input": "~", "stream": True, "metadata": {"echoed": "x" * (5 << 20)}}
    assert server.post(ROUTE, body).events()[-1]["type"] == "response.completed"


def test_a_failure_within_a_stream(program, device, model, tmp_path):
    path = write_broken_copy(model, tmp_path / "broken.gguf")
    with serve(program, path, device=device) as server, official_client(server) as client:
        *_, error, failed = server.post(ROUTE, {"input": "~", "stream": True}).events()
        assert (error["type"], failed["type"]) == ("error", "response.failed")
        assert failed["sequence_number"] == error["sequence_number"] + 1
        response = openai.types.responses.Response.model_validate(failed["response"])
        assert (response.status, response.error.code) == ("failed", "server_error")
        with pytest.raises(openai.APIError, match="not finite"):
            list(client.responses.create(model="any", input="~", stream=True))
        with pytest.raises(openai.InternalServerError, match="not finite"):
            client.responses.create(model="any", input="~")


def test_a_waiting_stream_is_kept_alive_by_numbered_events(program, device, model):
    endless = request_bytes(ROUTE, {"input": "~", "ignore_eos": True, "stream": True})
    options = "--parallel", 1, "--sse-ping-interval", 0.002
    with (
        serve(program, model, *options, device=device) as server,
        official_client(server) as client,
        contextlib.closing(server.connect()) as first,
    ):
        first.sendall(endless)
        receive(first, b".delta")
        with client.responses.stream(model="any", input="~", temperature=0) as stream:
            events = [next(stream) for _ in range(4)]
            first.close()
            events += stream
            assert stream.get_final_response().output_text.endswith("Take 5 €.")
    assert [event.type for event in events[1:4]] == ["response.in_progress"] * 3
    assert [event.sequence_number for event in events] == list(range(len(events)))
