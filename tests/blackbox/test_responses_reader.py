"""What the Responses API reads and what it refuses. Nothing here needs a reply from the model."""

import copy
import random
import re

import openai
import pytest

from openai_support import official_client
from responses_support import EDIT, FILES, FORECAST, IMAGE, ROUTE, SEARCH, count, say
from serving import serve


@pytest.fixture(scope="module")
def server(program, device, bundled_model):
    with serve(program, bundled_model, "--think", device=device) as started:
        yield started


@pytest.fixture(scope="module")
def client(server):
    with official_client(server) as opened:
        yield opened


# Refusals

REFUSED = [
    ({"previous_response_id": "resp_1"}, "previous_response_id", "send the whole conversation"),
    ({"conversation": {"id": "c"}}, "conversation", "send the whole conversation"),
    ({"store": "yes"}, "store", "true or false"),
    ({"background": True}, "background", "use 'stream'"),
    ({"input": [{"type": "item_reference", "id": "x"}]}, "input[0]", "stored item"),
    ({"input": [{"id": "x"}]}, "input[0]", "stored item"),
    ({"input": [{"type": "compaction"}]}, "input[0].type", "not a type of item"),
    ({"input": [say("tool", "x")]}, "input[0].role", "developer"),
    ({"input": [{"role": "user", "content": 1}]}, "input[0].content", "a string or an array"),
    ({"input": [{"type": "function_call", "name": ""}]}, "input[0].name", "is empty"),
    ({"input": [say("assistant", "") | {"tool_calls": [{}]}]}, "input[0].tool_calls", "items"),
    ({"input": []}, "input", "no message"),
    ({"input": None}, "input", "a string or an array"),
    ({"truncation": "middle"}, "truncation", "auto or disabled"),
    ({"max_tool_calls": 1}, "max_tool_calls", "not supported"),
    ({"max_output_tokens": 0}, "max_output_tokens", "at least 1"),
    ({"max_tokens": 5}, "max_tokens", "use 'max_output_tokens'"),
    ({"messages": []}, "messages", "use 'input'"),
    ({"temperature": -1}, "temperature", "out of range"),
    ({"colour": 1}, "colour", "not a parameter"),
    ({"reasoning": {"effort": "some"}}, "reasoning.effort", "minimal"),
    ({"reasoning": {"mode": "pro"}}, "reasoning.mode", "standard"),
    ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema", "is missing"),
    ({"text": {"format": {"type": "yaml"}}}, "text.format.type", "json_object"),
    ({"tools": [{"type": "fuction"}]}, "tools[0].type", "not a type of tool"),
    ({"tools": [{"type": "function", "function": {}}]}, "tools[0].name", "is missing"),
    ({"tools": [EDIT | {"name": "a<b"}]}, "tools[0]", "angle brackets"),
    ({"tools": [EDIT, FORECAST | {"name": "edit"}]}, "tools[1]", "another tool"),
    ({"tools": [FILES | {"tools": [FILES]}]}, "tools[0].tools[0].type", "function or custom"),
    ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice", "no tool"),
    ({"tools": [EDIT], "tool_choice": {"type": "shell"}}, "tool_choice", "does not offer"),
    ({"tool_choice": {"type": "allowed_tools"}}, "tool_choice", "must be auto"),
]


@pytest.mark.parametrize(("change", "param", "words"), REFUSED, ids=[row[1] for row in REFUSED])
def test_a_refusal_names_its_parameter(client, change, param, words):
    with pytest.raises(openai.BadRequestError) as refusal:
        client.responses.create(model="any", input="~", extra_body=change)
    assert (refusal.value.type, refusal.value.param) == ("invalid_request_error", param)
    assert words in refusal.value.body["message"]


# Properties

EVERYTHING = {
    "instructions": "Help.",
    "input": [
        {"type": "additional_tools", "role": "developer", "tools": [SEARCH]},
        {"role": "user", "content": [{"type": "input_text", "text": "Look."}, IMAGE]},
        {"type": "reasoning", "summary": [{"text": "a"}, {"text": "b"}], "content": []},
        {"type": "reasoning", "encrypted_content": "sluice:1:I see."},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
        {"type": "function_call", "call_id": "1", "namespace": "n", "name": "f", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "2", "name": "edit", "input": "x"},
        {"type": "shell_call", "call_id": "3", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "call_id": "3", "output": [{"stdout": "a"}]},
        {"type": "custom_tool_call_output", "call_id": "2", "output": [IMAGE]},
        {"type": "function_call_output", "call_id": "1", "output": "y"},
        {"type": "tool_search_output", "tools": [FILES]},
        {"type": "agent_message", "content": [{"type": "input_text", "text": "z"}]},
    ],
    "tools": [FORECAST, EDIT, {"type": "shell"}, {"type": "web_search"}],
    "tool_choice": {"type": "custom", "name": "edit"},
    "reasoning": {"effort": "low", "summary": "auto", "context": "auto"},
    "text": {"verbosity": "low", "format": {"type": "json_schema", "name": "n", "schema": {}}},
    "include": ["message.output_text.logprobs"],
    "top_logprobs": 1,
    "max_output_tokens": 1,
}
ODD_VALUES = [None, True, -1, 1e300, "", "\0", "é" * 300, "<|im_end|>", [], [None], {}, {"": []}]


def places(value):
    """Every container and key at any depth."""
    keys = (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_request_is_read_or_refused_in_this_apis_terms(server, seed):
    chance = random.Random(seed)
    values = [holder[key] for holder, key in places(EVERYTHING)]
    statuses = set()
    for _ in range(150):
        body = copy.deepcopy(EVERYTHING)
        for _ in range(chance.randint(1, 3)):
            holder, key = chance.choice(list(places(body)))
            holder[key] = copy.deepcopy(chance.choice(chance.choice([ODD_VALUES, values])))
        answer = server.post(f"{ROUTE}/input_tokens", body)
        statuses.add(answer.status)
        if answer.status != 200:
            error = answer.json()["error"]
            assert re.split(r"[.\[]", error["param"] or error["message"])[0] in body, error
    assert statuses == {200, 400}


@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_items_is_a_history_that_can_only_grow(server, seed):
    chance = random.Random(seed)
    items, before = [say("user", "Go.")], 0
    for _ in range(40):
        items.append(
            chance.choice([*EVERYTHING["input"][2:], say("user", "?"), say("system", "!")])
        )
        tokens = count(server, items, reasoning={"context": "all_turns"})
        assert tokens > before
        before = tokens
