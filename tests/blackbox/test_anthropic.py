"""The Messages API through the official client. The model recites the scripts below, each when its
cue is the last one in the prompt."""

import contextlib
import itertools
import json
import re

import anthropic
import pytest

from reciter import call, write_broken_copy, write_reciter
from serving import PATIENCE_SECONDS, receive, request_bytes, serve

MESSAGES = "/v1/messages"
CONTEXT, PAGE = 4096, 64
ENDLESS = 65536  # tokens
KEY = "sesame"
KEYED = {"X-Api-Key": KEY}

THOUGHT = ["I ", "should ", '"ask"', ".\n", "</think>", "\n\n"]
REASONING = 'I should "ask".'
CODE = ' if a < b:\n\tprint("\\n\x01")\n'
SCRIPTS = {
    "@": [*THOUGHT, *call("forecast", city="Zürich", days=3), "\n", *call("forecast", city=1066)],
    "~": [*THOUGHT, "Take ", "a coat."],
    "^": ["One moment.", "\n\n", *call("run", code=CODE)],
    "$": ["That is 5 ", b"\xe2\x82", b"\xac", "; ", "no more."],
    "%": [" and ", "so on."],
}


def tool(name, **properties):
    return {"name": name, "input_schema": {"type": "object", "properties": properties}}


FORECAST = tool("forecast", city={"type": "string"}, days={"type": "integer"})
RUN = tool("run", code={"type": "string"})
TOOLS = [FORECAST, RUN]
FORECASTS = [("forecast", {"city": "Zürich", "days": 3}), ("forecast", {"city": "1066"})]
THINKING = {"type": "adaptive"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def official_client(server, key=KEY):
    """It fails on a response that does not match the API's types."""
    return anthropic.Anthropic(
        base_url=server.url,
        api_key=key,
        max_retries=0,
        timeout=PATIENCE_SECONDS,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),  # never through a proxy
        _strict_response_validation=True,
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_reciter(tmp_path_factory.mktemp("reciter") / "reciter.gguf", SCRIPTS, ENDLESS)


@pytest.fixture(scope="module")
def server(program, device, model):
    with serve(program, model, "--api-key", KEY, "-c", CONTEXT, device=device) as started:
        yield started


@pytest.fixture(scope="module")
def client(server):
    with official_client(server) as opened:
        yield opened


def create_whole(client, messages, **settings):
    body = {"temperature": 0} | settings
    return client.messages.create(model="any", max_tokens=99, messages=messages, extra_body=body)


@pytest.fixture(params=["whole", "streamed"])
def create(request, client):
    """Gives a whole reply either way: the client itself joins a stream."""

    def create_streamed(messages, **settings):
        arguments = {"model": "any", "max_tokens": 99, "messages": messages}
        with client.messages.stream(
            **arguments, extra_body={"temperature": 0} | settings
        ) as stream:
            return stream.get_final_message()

    if request.param == "streamed":
        return create_streamed
    return lambda messages, **settings: create_whole(client, messages, **settings)


def text(words, **more):
    return {"type": "text", "text": words} | more


def user(*blocks):
    return {"role": "user", "content": [text(x) if isinstance(x, str) else x for x in blocks]}


def said(reply):
    return {"role": "assistant", "content": [block.to_dict() for block in reply.content]}


def result(block, content, **more):
    return {"type": "tool_result", "tool_use_id": block.id, "content": content} | more


def calls_of(reply):
    return [(block.name, block.input) for block in reply.content if block.type == "tool_use"]


def kinds_of(reply):
    return [block.type for block in reply.content]


def prompt_tokens(reply):
    usage = reply.usage
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def count(client, messages, **settings):
    counted = client.messages.count_tokens(model="any", messages=messages, extra_body=settings)
    return counted.input_tokens


# Replies


def test_text_is_one_block_and_thinking_is_off_unless_asked_for(create):
    reply = create([{"role": "user", "content": "$"}], output_config={"effort": "high"})
    assert [(block.type, block.text) for block in reply.content] == [
        ("text", "That is 5 €; no more.")
    ]
    assert (reply.stop_reason, reply.stop_sequence, reply.model) == ("end_turn", None, "any")
    assert reply.id.startswith("msg_")
    assert reply.usage.output_tokens == len(SCRIPTS["$"]) + 1


def test_thinking_is_a_signed_block(create):
    reply = create([user("~")], thinking=THINKING)
    thinking, answer = reply.content
    assert (thinking.thinking, answer.text) == (REASONING, "Take a coat.")
    assert thinking.signature
    assert reply.usage.output_tokens_details.thinking_tokens == THOUGHT.index("</think>") + 1


def test_a_budget_ends_the_thinking(create):
    reply = create([user("~")], thinking={"type": "enabled", "budget_tokens": 2})
    assert reply.content[0].thinking.startswith("I should")
    assert "ask" not in reply.content[0].thinking


def test_the_stop_sequence_that_matched_is_named(create):
    reply = create([user("$")], stop_sequences=["more", "€; n", "never"])
    assert reply.content[0].text == "That is 5 "
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", "€; n")


def test_a_prefilled_turn_is_continued(create):
    reply = create([user("Go on."), {"role": "assistant", "content": "One, two%"}])
    assert reply.content[0].text == " and so on."


def test_no_tokens_only_warms_the_cache(create, request):
    messages = [user(request.node.name * 3, "$")]
    warming = create(messages, max_tokens=0)
    assert (warming.content, warming.stop_reason) == ([], "max_tokens")
    assert warming.usage.output_tokens == 0
    assert create(messages).usage.input_tokens <= PAGE


def test_a_full_context_has_its_own_stop_reason(program, device, model):
    with (
        serve(program, model, "-c", PAGE, device=device) as server,
        official_client(server) as tight,
    ):
        room = PAGE - count(tight, [user("$")])
        reply = create_whole(tight, [user("q" * (room - 1) + "$")])
    assert reply.stop_reason == "model_context_window_exceeded"
    assert reply.content[0].text.startswith("That is 5")


def test_a_stream_has_named_events_in_the_api_s_order(server):
    body = {"messages": [user("@")], "max_tokens": 99, "tools": TOOLS, "thinking": THINKING}
    response = server.post(f"{MESSAGES}?beta=true", body | {"stream": True}, KEYED)
    names = re.findall(r"^event: (\w+)$", response.body.decode(), re.MULTILINE)
    events = response.events()
    assert names == [event["type"] for event in events]
    steps = ((event["type"], event.get("index")) for event in events if event["type"] != "ping")
    blocks = [(f"content_block_{x}", i) for i in range(3) for x in ("start", "delta", "stop")]
    ends = [("message_delta", None), ("message_stop", None)]
    assert [step for step, _ in itertools.groupby(steps)] == [
        ("message_start", None),
        *blocks,
        *ends,
    ]


# Tools


def test_a_tool_round_trip(create):
    history = [user("Will it rain? @")]
    first = create(history, tools=TOOLS, thinking=THINKING)
    assert kinds_of(first) == ["thinking", "tool_use", "tool_use"]
    assert (calls_of(first), first.stop_reason) == (FORECASTS, "tool_use")
    _, zurich, hastings = first.content
    assert zurich.id != hastings.id

    # The results take the order of the calls, so the cue that the model sees last is the second's.
    results = (
        result(hastings, [text("no such"), text("city ~")], is_error=True),
        result(zurich, "$"),
    )
    second = create([*history, said(first), user(*results)], tools=TOOLS, thinking=THINKING)
    assert (second.content[-1].text, second.stop_reason) == ("Take a coat.", "end_turn")


@pytest.mark.parametrize("stream", [False, True])
def test_the_client_s_tool_runner_goes_on_without_a_thread(client, stream):
    ran = []

    @anthropic.beta_tool
    def run(code: str) -> str:
        """Runs it."""
        ran.append(code)
        return "$"

    runner = client.beta.messages.tool_runner(
        model="any",
        max_tokens=99,
        messages=[user("^")],
        tools=[run],
        stream=stream,
        extra_body={"temperature": 0},
    )
    assert (runner.until_done().content[0].text, ran) == ("That is 5 €; no more.", [CODE])


def test_text_may_precede_a_call_whose_value_is_kept_exactly(create):
    reply = create([user("^")], tools=TOOLS)
    assert reply.content[0].text == "One moment."
    assert calls_of(reply) == [("run", {"code": CODE})]


def test_parallel_calls_can_be_disabled(create):
    choice = {"type": "auto", "disable_parallel_tool_use": True}
    reply = create([user("@")], tools=TOOLS, thinking=THINKING, tool_choice=choice)
    assert (calls_of(reply), reply.stop_reason) == (FORECASTS[:1], "tool_use")


def test_choosing_no_tool_gives_only_text(create):
    reply = create([user("^")], tools=TOOLS, tool_choice={"type": "none"})
    assert (kinds_of(reply), reply.stop_reason) == (["text"], "end_turn")


def test_a_call_that_is_cut_short_says_so_and_is_still_history(create):
    history = [user("^")]
    reply = create(history, tools=TOOLS, max_tokens=5)
    assert (kinds_of(reply), reply.stop_reason) == (["text", "tool_use"], "max_tokens")
    history += [said(reply), user(result(reply.content[1], "$", is_error=True))]
    assert create(history, tools=TOOLS).stop_reason == "end_turn"


def test_what_cannot_be_done_here_is_passed_over_with_a_log_line(client, server):
    start = len(server.log)
    search = {"type": "web_search_20250305", "name": "web_search", "max_uses": 8}
    edits = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    reply = create_whole(client, [user("^")], tools=[search, RUN], context_management=edits)
    assert prompt_tokens(reply) == count(client, [user("^")], tools=[RUN])
    server.wait_for_log("passed over .*clear_tool_uses_20250919.*web_search_20250305", start)


def test_an_image_is_refused_unless_that_would_wedge_a_conversation(client, server):
    with pytest.raises(anthropic.BadRequestError, match=r"messages\[0\].content\[1\].*only text"):
        create_whole(client, [user("$", IMAGE)])
    start = len(server.log)
    later = [user(IMAGE), {"role": "assistant", "content": "No."}, user("$")]
    assert create_whole(client, later).stop_reason == "end_turn"
    assert create_whole(client, [user("$", IMAGE)], tools=TOOLS).stop_reason == "end_turn"
    server.wait_for_log("passed over the block 'image'", start)


# Demands, which the bundled model has never learnt to meet

REPORT = {
    "type": "object",
    "properties": {"wet": {"type": "boolean"}, "sky": {"enum": ["clear", "grey"]}},
    "required": ["wet", "sky"],
    "additionalProperties": False,
}
REPORTS = [{"wet": wet, "sky": sky} for wet in (True, False) for sky in ("clear", "grey")]
AS_REPORT = {"format": {"type": "json_schema", "schema": REPORT}}
BRIEFLY = {"type": "enabled", "budget_tokens": 8}


@pytest.fixture(scope="module")
def untaught(program, device, bundled_model):
    with (
        serve(program, bundled_model, "-c", 2048, device=device) as started,
        official_client(started) as opened,
    ):
        yield opened


@pytest.mark.parametrize("thinking", [None, BRIEFLY])
def test_output_follows_a_schema(untaught, thinking):
    messages, settings = [user("Will it rain?")], {"output_config": AS_REPORT, "thinking": thinking}
    reply = create_whole(untaught, messages, **settings)
    assert json.loads(reply.content[-1].text) in REPORTS
    assert reply.stop_reason == "end_turn"
    assert prompt_tokens(reply) == count(untaught, messages, **settings)


@pytest.mark.parametrize("thinking", [None, BRIEFLY])
@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "second"}])
def test_a_call_can_be_required_and_strict(untaught, choice, thinking):
    tools = [{"name": x, "input_schema": REPORT, "strict": True} for x in ("first", "second")]
    choice = choice | {"disable_parallel_tool_use": True}
    reply = create_whole(untaught, [user("Hi")], tools=tools, tool_choice=choice, thinking=thinking)
    ((name, arguments),) = calls_of(reply)
    assert name in choice.get("name", ("first", "second"))
    assert (arguments in REPORTS, reply.stop_reason) == (True, "tool_use")


def test_a_schema_that_cannot_be_enforced_is_refused(untaught):
    config = {"format": {"type": "json_schema", "schema": REPORT | {"not": {"required": ["x"]}}}}
    with pytest.raises(anthropic.BadRequestError, match="not"):
        create_whole(untaught, [user("Hi")], output_config=config)
    prefilled = [user("Hi"), {"role": "assistant", "content": "{"}]
    with pytest.raises(anthropic.BadRequestError, match="continu"):
        create_whole(untaught, prefilled, output_config=AS_REPORT)


# Counts and the cache


def test_counting_gives_the_usage_of_the_same_request(create, client, request):
    messages = [user("Hello"), {"role": "assistant", "content": "Hi."}, user("~")]
    settings = {"system": request.node.name, "tools": TOOLS, "thinking": THINKING}
    cold, warm = create(messages, **settings), create(messages, **settings)
    assert prompt_tokens(cold) == prompt_tokens(warm) == count(client, messages, **settings)
    assert 0 < warm.usage.input_tokens <= PAGE


def test_counting_goes_beyond_the_context(client):
    assert count(client, [user("q" * 2 * CONTEXT)]) == count(client, [user("q")]) + 2 * CONTEXT - 1


@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_a_reply_sent_back_is_the_tokens_that_were_generated(create, client, display):
    settings = {"tools": TOOLS, "thinking": THINKING | {"display": display}}
    reply = create([user("~")], **settings)
    assert reply.content[0].thinking == ("" if display == "omitted" else REASONING)
    assert reply.content[0].signature == "sluice:1:" + (REASONING if display == "omitted" else "")
    spelled = {"role": "assistant", "content": [text("Take a coat.")]}
    spelled["content"].insert(0, {"type": "thinking", "thinking": REASONING, "signature": "other"})
    counts = [count(client, [user("~"), turn], **settings) for turn in (said(reply), spelled)]
    assert counts[0] == counts[1] > prompt_tokens(reply) + len(REASONING)


class ClaudeCode:
    """Sends requests with the habits of Claude Code, and checks that each reuses the one before."""

    def __init__(self, client, name, **settings):
        self.client, self.name, self.settings = client, name, settings
        self.history, self.read = [], 0

    def send(self, *messages, late_tools=()):
        self.history += messages
        mark = {"cache_control": {"type": "ephemeral"}}
        checksum = f"cc_version=2.1.{len(self.history)}; cc_entrypoint=cli; cch={self.read:05x};"
        marked = json.loads(json.dumps(self.history))
        marked[-1]["content"][-1] |= mark
        with self.client.beta.messages.stream(
            model="claude",
            max_tokens=32000,
            betas=["claude-code-20250219", "context-management-2025-06-27"],
            system=[text(f"x-anthropic-billing-header: {checksum}"), text(self.name, **mark)],
            messages=marked,
            tools=[*late_tools, FORECAST],
            thinking=THINKING | {"display": "omitted"},
            metadata={"user_id": checksum},
            extra_body={"temperature": 0} | self.settings,
        ) as stream:
            reply = stream.get_final_message()
        assert reply.usage.cache_read_input_tokens >= self.read - PAGE
        self.read = prompt_tokens(reply)
        self.history.append(said(reply))
        return reply

    def work(self, question):
        """Two rounds of calls, with a reminder after the second, and an answer."""
        reminder = "<system-reminder>\nBe brief.\n</system-reminder>\n"
        late = {"role": "system", "content": [text("Today is a weekday.")]}
        reply = self.send(user(reminder, question, "@"), late)
        for cue, reminders in ("@", []), ("~", [reminder]):
            results = [result(block, cue) for block in reply.content[1:]]
            reply = self.send(user(*results, *reminders))
        assert reply.content[-1].text == "Take a coat."


def test_reminders_in_a_tool_loop_keep_the_cache(client):
    ClaudeCode(client, "An agent that leaves thinking to the template.").work("Will it rain?")


def test_a_session_keeps_the_cache_across_questions_and_tools_that_load_late(client):
    edits = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
    agent = ClaudeCode(client, "An agent that keeps its thinking.", context_management=edits)
    agent.work("Will it rain?")

    late = tool("late") | {"description": "~", "defer_loading": True}
    _, first, second = agent.send(user("And tomorrow? @")).content
    found = result(second, [{"type": "tool_reference", "tool_name": "late"}])
    reply = agent.send(user(result(first, "none"), found), late_tools=[late])
    assert reply.content[-1].text == "Take a coat.", "the description, with its cue, was shown"


# Errors


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"temperature": -1}, "temperature"),
        ({"stop_sequences": "x"}, "stop_sequences"),
        ({"n": 2}, "n"),
        ({"container": "c"}, "container"),
        ({"system": 7}, "system"),
        ({"thinking": {"type": "between_tools"}}, "thinking.type"),
        ({"output_config": {"effort": "heroic"}}, "output_config.effort"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "output_config.format.schema"),
        (
            {"output_config": AS_REPORT, "output_format": {"type": "json_schema", "schema": {}}},
            "output_config.format.schema",
        ),
        ({"tools": [{"name": "f"}]}, "tools[0].input_schema"),
        ({"tools": [RUN | {"type": "function"}]}, "tools[0].type"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools[0].function"),
        ({"tools": [tool("a<b") | {"defer_loading": True}, RUN]}, "tools[0].name"),
        ({"tool_choice": {"type": "any"}}, "tool_choice.type"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "f"}}, "tool_choice.name"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].role"),
        ({"messages": [user("x") | {"tool_calls": [{}]}]}, "messages[0].tool_calls"),
        ({"messages": [user({"type": "sound"})]}, "messages[0].content[0]"),
        ({"messages": [user("x"), {"role": "assistant", "content": "So "}]}, "messages[1]"),
    ],
)
def test_a_bad_request_is_refused_by_name(create, settings, named):
    with pytest.raises(anthropic.BadRequestError) as refusal:
        create(**{"messages": [user("$")]} | settings)
    assert refusal.value.body["type"] == "error"
    assert refusal.value.body["error"]["type"] == "invalid_request_error"
    assert refusal.value.body["error"]["message"].startswith(f"'{named}' ")


def test_an_overflow_is_told_in_the_words_that_make_claude_code_compact(create, client):
    def refusal(messages):
        with pytest.raises(anthropic.BadRequestError) as raised:
            create(messages)
        return raised.value.body["error"]["message"]

    long, limit = [user("q" * CONTEXT)], f" tokens > {CONTEXT - 1} maximum"
    assert refusal(long) == f"prompt is too long: {count(client, long)}{limit}"
    huge = [user("q" * 100 * CONTEXT)]
    assert re.fullmatch(rf"prompt is too long: at least \d+{limit}", refusal(huge))


def test_keys_and_routes_fail_in_this_api_s_shape(server, client):
    with official_client(server, "wrong") as stranger:
        with pytest.raises(anthropic.AuthenticationError) as refusal:
            create_whole(stranger, [user("$")])
        assert refusal.value.body["error"]["type"] == "authentication_error"
    with pytest.raises(anthropic.NotFoundError) as refusal:
        client.messages.batches.list()
    assert refusal.value.body["error"]["type"] == "not_found_error"


def test_a_wrong_base_url_is_told_which_way_to_change(client, server):
    with pytest.raises(anthropic.NotFoundError, match="taking /v1 off the base URL"):
        create_whole(client.with_options(base_url=f"{server.url}/v1"), [user("$")])
    assert b"adding /v1 to the base URL" in server.post("/responses", {}, KEYED).body


def test_a_failed_reply_is_an_api_error_within_a_stream_too(program, device, model, tmp_path):
    path = write_broken_copy(model, tmp_path / "broken.gguf")
    arguments = {"model": "any", "max_tokens": 9, "messages": [user("$")]}
    with (
        serve(program, path, "-c", PAGE, device=device) as server,
        official_client(server) as client,
    ):
        for stream, status in (False, 500), (True, 200):
            with pytest.raises(anthropic.APIStatusError, match="not finite") as failure:
                list(client.messages.create(**arguments, stream=stream))
            assert failure.value.status_code == status
            assert failure.value.body["error"]["type"] == "api_error"


def test_a_waiting_stream_is_pinged_and_a_full_queue_is_an_overload(program, model):
    endless = {"prompt": "q", "max_tokens": ENDLESS, "ignore_eos": True, "stream": True}
    body = {"messages": [user("$")], "max_tokens": 9, "stream": True}
    options = "-c", ENDLESS, "-np", 1, "--queue", 1, "--sse-ping-interval", 0.05, "-t", 1
    with (
        serve(program, model, *options) as server,
        official_client(server) as client,
        server.connect() as waiting,
    ):
        with contextlib.closing(server.begin("POST", "/v1/completions", endless)) as running:
            assert running.getresponse().status == 200
            waiting.sendall(request_bytes(MESSAGES, body))
            assert b"content_block" not in receive(waiting, b'event: ping\ndata: {"type":"ping"}')
            with pytest.raises(anthropic.APIStatusError) as refusal:
                create_whole(client, [user("$")])
        assert b"no more." in receive(waiting, b"event: message_stop")
    response = refusal.value.response
    assert (response.status_code, response.headers["Retry-After"]) == (529, "1")
    assert refusal.value.body["error"]["type"] == "overloaded_error"


def test_models_are_listed_in_the_shape_of_the_client_that_asks(server, client):
    (model,) = client.models.list()
    assert (model.id, model.max_input_tokens) == ("reciter", CONTEXT - 1)
    assert client.models.retrieve("any") == model
    assert server.get("/v1/models", KEYED).json()["object"] == "list"
