"""Structured output through the OpenAI routes. The models' weights are random, so whatever order a
reply has is the masks' doing. The jsonschema package is the judge."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest

from openai_support import official_client
from serving import serve

CHAT = "/v1/chat/completions"
QUESTION = [{"role": "user", "content": "Describe a river."}]
PARALLEL = 8
SIZES = {"layers": 2, "attention_interval": 2, "ffn": 256, "heads": 2, "kv_heads": 1}
THINKING = {"enable_thinking": True, "thinking_budget": 6}


def record(**properties):
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def text(most, least=0):
    return {"type": "string", "minLength": least, "maxLength": most}


def array(items, most, least=0):
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


def integer(low, high):
    return {"type": "integer", "minimum": low, "maximum": high}


BOOLEAN, NULL = {"type": "boolean"}, {"type": "null"}
SCHEMAS = {
    "string": text(8, 3),
    "integer": integer(-40, 1234),
    "open range": {"type": "integer", "exclusiveMinimum": 7, "exclusiveMaximum": 12},
    "enum": {"enum": ["a", "ab", 'q"\\\n', "é€𝄞", 1, 12, 1.5, None, True, [1], {"k": 0}]},
    "const": record(v={"const": {"a": [1, "x"]}}),
    "types": {"type": ["string", "null", "boolean"], "maxLength": 4},
    "flat": record(a=text(6), b=integer(0, 99), c=BOOLEAN),
    "optional": record(a=BOOLEAN, ab=text(3), b=NULL) | {"required": ["ab"]},
    "empty": record(),
    "odd keys": record(**{"": BOOLEAN, 'a"b': NULL, "ü/~": text(2)}),
    "nested": record(a=record(b=record(c=array(BOOLEAN, 2)))),
    "matrix": array(array(integer(0, 9), 2, 1), 3, 2),
    "records": array(record(n=text(3, 1)), 3, 1),
    "tuple": {"type": "array", "prefixItems": [text(2), integer(1, 5)], "items": False},
    "anyOf": {"anyOf": [text(3), integer(10, 20), array(NULL, 2)]},
    "shared start": {"anyOf": [record(a=BOOLEAN, b=text(2)), record(a=BOOLEAN, c=integer(0, 5))]},
    "tagged": {"anyOf": [record(t={"const": tag}, v=text(2)) for tag in ("cat", "cart")]},
    "$ref": record(a={"$ref": "#/$defs/p"}, b={"$ref": "#/$defs/p"})
    | {"$defs": {"p": record(x=integer(-9, 9))}},
    "recursive": record(n={"anyOf": [NULL, BOOLEAN, {"$ref": "#"}]}),
    "annotated": record(a=text(4) | {"title": "A", "description": "</think>", "default": "x"}),
}
SEEDS = range(10)


def formatted(schema, strict=True):
    return {"type": "json_schema", "json_schema": {"name": "x", "schema": schema, "strict": strict}}


def tool(name, parameters, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def named(name):
    return {"type": "function", "function": {"name": name}}


ARGUMENTS = {
    "get": record(city=text(6), days=integer(1, 14), unit={"enum": ["C", "F"]}),
    "get_all": record(ids=array(integer(0, 99), 2), note={"anyOf": [text(3), NULL]}, on=BOOLEAN),
    "nothing": record(),
}
TOOLS = [tool(name, schema, strict=True) for name, schema in ARGUMENTS.items()]


@pytest.fixture(scope="module")
def start(program, device):
    sizes = "--parallel", PARALLEL, "-c", 4096, "--pool", 16384, "--snapshot-memory", "32M", "-t", 1
    return lambda model, *options: serve(
        program, model, "--deterministic", "--no-think", *sizes, *options, device=device
    )


@pytest.fixture(scope="module")
def model(make_model):
    return make_model("tiny", "q4_k_m", mtp=True, value_heads=2, **SIZES)


@pytest.fixture(scope="module")
def server(start, model):
    with start(model, "--draft", 0) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with official_client(server) as opened:
        yield opened


def body_of(seed=1, **settings):
    """Every token that a mask allows has a fair chance."""
    sampling = {"temperature": 4, "top_k": 0, "top_p": 1, "presence_penalty": 0, "seed": seed}
    return {"messages": QUESTION, "max_tokens": 400, **sampling, **settings}


def answer(server, body, path=CHAT):
    response = server.post(path, body)
    assert response.status == 200, response.body
    return response.json()


def choices(server, bodies):
    with ThreadPoolExecutor(PARALLEL) as pool:
        return list(pool.map(lambda body: answer(server, body)["choices"][0], bodies))


def refusal(server, **settings):
    response = server.post(CHAT, body_of(**settings))
    assert response.status == 400, response.body
    return response.json()["error"]


def assert_follows(choice, schema):
    content = choice["message"]["content"]
    assert choice["finish_reason"] == "stop", content
    assert content == content.strip()
    jsonschema.validate(json.loads(content), schema, jsonschema.Draft202012Validator)


def valid_calls(choice):
    """The names of the calls, which must all be whole and follow their schemas."""
    assert choice["finish_reason"] == "tool_calls", choice
    calls = [call["function"] for call in choice["message"]["tool_calls"]]
    for call in calls:
        jsonschema.validate(json.loads(call["arguments"]), ARGUMENTS[call["name"]])
    return [call["name"] for call in calls]


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_sample_follows_its_schema(server, name):
    assert len(SCHEMAS) * len(SEEDS) >= 200
    wish = formatted(SCHEMAS[name])
    samples = choices(server, [body_of(seed, response_format=wish) for seed in SEEDS])
    for choice in samples:
        assert_follows(choice, SCHEMAS[name])
    values = {json.dumps(json.loads(choice["message"]["content"])) for choice in samples}
    assert len(values) > 1 or name in ("const", "empty")


def test_a_json_object_is_whole_unless_the_cap_cuts_it(server):
    wish = {"type": "json_object"}
    samples = choices(server, [body_of(s, response_format=wish, max_tokens=40) for s in range(16)])
    whole = [choice for choice in samples if choice["finish_reason"] != "length"]
    assert 0 < len(whole) < len(samples)
    assert all(choice["message"]["content"].startswith("{") for choice in samples)
    for choice in whole:
        assert_follows(choice, {"type": "object"})


def test_reasoning_is_free_and_the_answer_is_not(server):
    wish = formatted(SCHEMAS["flat"])
    samples = choices(server, [body_of(seed, response_format=wish, **THINKING) for seed in SEEDS])
    assert len({choice["message"].get("reasoning_content") for choice in samples}) > len(SEEDS) / 2
    for choice in samples:
        assert_follows(choice, SCHEMAS["flat"])


def test_a_completion_takes_a_format(server):
    body = {"prompt": "x = ", "max_tokens": 200, "response_format": formatted(SCHEMAS["flat"])}
    [choice] = answer(server, body | {"seed": 1}, "/v1/completions")["choices"]
    jsonschema.validate(json.loads(choice["text"]), SCHEMAS["flat"])


def test_the_model_is_shown_the_format_after_the_system_text(server):
    def first_logprobs(system, **settings):
        messages = [{"role": "system", "content": system}, *QUESTION]
        body = body_of(messages=messages, max_tokens=1, logprobs=True, top_logprobs=5, **settings)
        return answer(server, body)["choices"][0]["logprobs"]["content"][0]["top_logprobs"]

    schema = SCHEMAS["annotated"]
    wish = formatted(schema)
    wish["json_schema"]["description"] = "A name."
    note = "# Response Format\n\nA name.\n\nAnswer only with JSON that follows this schema:\n"
    shown = first_logprobs("Be brief.", response_format=wish)
    assert shown == first_logprobs(f"Be brief.\n\n{note}{json.dumps(schema)}")
    assert shown != first_logprobs("Be brief.")


def test_a_stop_string_cuts_the_json(server):
    body = body_of(response_format=formatted(SCHEMAS["flat"]))
    whole, cut = choices(server, [body, body | {"stop": '"c"'}])
    assert cut["message"]["content"] == whole["message"]["content"].split('"c"')[0]


@pytest.mark.parametrize("thinking", [{}, THINKING], ids=["answering", "thinking"])
def test_a_required_call_is_made_and_valid(server, thinking):
    settings = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False} | thinking
    samples = choices(server, [body_of(seed, **settings) for seed in SEEDS])
    names = [name for [name] in map(valid_calls, samples)]
    assert len(set(names)) > 1


def test_required_calls_may_be_several(server):
    settings = {"tools": TOOLS[-1:], "tool_choice": "required"}
    samples = choices(server, [body_of(seed, **settings) for seed in range(40)])
    assert max(len(valid_calls(choice)) for choice in samples) > 1


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_named_call_is_the_only_one(server, name):
    bodies = [body_of(seed, tools=TOOLS, tool_choice=named(name)) for seed in range(4)]
    assert [valid_calls(choice) for choice in choices(server, bodies)] == [[name]] * len(bodies)


def test_with_a_format_and_tools_the_reply_is_either(server):
    settings = {"tools": TOOLS, "parallel_tool_calls": False}
    wish = formatted(SCHEMAS["flat"])
    samples = choices(server, [body_of(seed, response_format=wish, **settings) for seed in SEEDS])
    assert {choice["finish_reason"] for choice in samples} == {"stop", "tool_calls"}
    for choice in samples:
        if choice["message"].get("tool_calls"):
            valid_calls(choice)
        else:
            assert_follows(choice, SCHEMAS["flat"])


def test_qwen3_writes_its_own_think_and_its_calls_in_json(start, make_model, tmp_path):
    folder = shutil.copytree(make_model("tiny-qwen3", folder=True, layers=1), tmp_path / "qwen3")
    (folder / "tokenizer_config.json").unlink()  # without a template it gets Qwen3's
    wish = formatted(SCHEMAS["flat"])
    with start(folder, "--draft", 0) as qwen3:
        bodies = [body_of(seed, response_format=wish, **THINKING) for seed in range(6)]
        samples = choices(qwen3, bodies)
        assert any(choice["message"].get("reasoning_content") for choice in samples)
        for choice in samples:
            assert_follows(choice, SCHEMAS["flat"])
        bodies = [body_of(tools=TOOLS, tool_choice=named(name), **THINKING) for name in ARGUMENTS]
        assert [valid_calls(each) for each in choices(qwen3, bodies)] == [[n] for n in ARGUMENTS]


class Bank(pydantic.BaseModel):
    side: Literal["left", "right"]
    steep: bool


class River(pydantic.BaseModel):
    """A river and its banks."""

    name: str = pydantic.Field(max_length=8)
    miles: int = pydantic.Field(ge=1, le=4000)
    banks: list[Bank] = pydantic.Field(max_length=2)
    mouth: Bank | None = None


def test_the_official_client_parses_into_a_pydantic_model(client):
    settings = {"model": "any", "messages": QUESTION, "seed": 1, "max_tokens": 600}
    [choice] = client.chat.completions.parse(response_format=River, **settings).choices
    assert isinstance(choice.message.parsed, River)

    tools = [openai.pydantic_function_tool(River)]
    reply = client.chat.completions.parse(tools=tools, tool_choice=named("River"), **settings)
    [call] = reply.choices[0].message.tool_calls
    assert isinstance(call.function.parsed_arguments, River)

    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(response_format=River, **settings | {"max_tokens": 3})


VARIED = [
    {"response_format": formatted(SCHEMAS["records"])},
    {"response_format": formatted(SCHEMAS["flat"]), "frequency_penalty": 1, **THINKING},
    {"response_format": formatted(SCHEMAS["matrix"]), "temperature": 0},
    {"tools": TOOLS, "tool_choice": named("get"), **THINKING},
]


def essence(choice):
    """All but the ids of the calls."""
    message = choice["message"]
    calls = [call["function"] for call in message.get("tool_calls") or []]
    return (
        message.get("reasoning_content") or "",
        message.get("content") or "",
        [(call["name"], call["arguments"]) for call in calls],
        choice["finish_reason"],
    )


@pytest.mark.parametrize("settings", VARIED)
def test_a_stream_joins_to_the_whole_reply(server, client, settings):
    body = body_of(**settings)
    with client.chat.completions.stream(model="any", messages=QUESTION, extra_body=body) as stream:
        [streamed] = stream.until_done().current_completion_snapshot.choices
    assert essence(streamed.model_dump()) == essence(answer(server, body)["choices"][0])


def test_speculation_changes_nothing(start, model, server):
    bodies = [body_of(logprobs=True, **settings) for settings in VARIED]
    with start(model, "--drafter", "mtp", "--draft", 2) as speculating:
        got = choices(speculating, bodies)
        counts = speculating.metrics()
    assert sum(value for name, value in counts.items() if "accepted" in name) > 0
    for ours, theirs in zip(got, choices(server, bodies), strict=True):
        assert (essence(ours), ours["logprobs"]) == (essence(theirs), theirs["logprobs"])


@pytest.mark.parametrize(
    ("keyword", "schema"),
    [
        ("not", {"not": NULL}),
        ("if", {"if": NULL, "then": NULL}),
        ("uniqueItems", array(BOOLEAN, 2) | {"uniqueItems": True}),
        ("dependentRequired", record(a=NULL) | {"dependentRequired": {"a": ["b"]}}),
        ("maxLenght", {"type": "string", "maxLenght": 2}),
    ],
)
def test_a_keyword_that_is_not_enforced_is_refused_only_when_strict(server, keyword, schema):
    outer = record(inner=schema)
    for settings in (
        {"response_format": formatted(outer)},
        {"tools": [tool("f", outer, strict=True)]},
    ):
        message = refusal(server, **settings)["message"]
        assert keyword in message
        assert "inner" in message
    answer(server, body_of(response_format=formatted(outer, strict=False), max_tokens=1))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"ignore_eos": True}, "end tokens"),
        (
            {
                "messages": [*QUESTION, {"role": "assistant", "content": "{"}],
                "continue_final_message": True,
            },
            "continued",
        ),
    ],
)
def test_what_a_constraint_rules_out_is_refused(server, settings, cause):
    for demand in {"response_format": {"type": "json_object"}}, {"tool_choice": "required"}:
        assert cause in refusal(server, tools=TOOLS, **demand, **settings)["message"]


def nest(depth):
    return {"items": nest(depth - 1)} if depth else NULL


# What generators of schemas emit, and what people write by hand.
MESSY = [
    {},
    {"type": "object"},
    {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {
            "url": {"type": "string", "format": "uri", "pattern": r"^(?!ftp)\w+://\p{L}+$"},
            "-n": {"type": "number", "exclusiveMinimum": 0, "multipleOf": 0.5},
            "timeout": integer(-(2**53) + 1, 2**64),
            "env": {"propertyNames": {"type": "string"}, "additionalProperties": {}},
        },
        "required": ["url", "undeclared"],
    },
    {"properties": {"a": {"type": "STRING", "nullable": True, "required": True}}, "required": None},
    {"properties": {"a": {"type": "int"}, "b": True, "c": False, "d": "string", "e": {"enum": []}}},
    record(a={"$ref": "#/definitions/missing"}, b={"$ref": "other.json#/b"}),
    record(a={"$ref": "#/$defs/a"}) | {"$defs": {"a": {"$ref": "#/$defs/a"}}},
    record(a={"$ref": "#"}),
    record(a=integer(5, 1), b=text(1, 5), c={"type": "array", "items": [NULL, BOOLEAN]}),
    record(**{"a>b": NULL, "line\nbreak": NULL, "": NULL, "x" * 300: NULL}),
    {"oneOf": [record(a=NULL), record(b=NULL)], "discriminator": {"propertyName": "a"}},
    {"allOf": [{"properties": {"a": NULL}}, {"if": {"required": ["a"]}, "then": False}]},
    {"type": "string"},
    record(a=array(text(10**9), 10**9, 10**6)),
    record(a=nest(70)),
]


@pytest.mark.parametrize("schema", MESSY)
def test_an_ordinary_tool_never_fails_a_request(server, schema):
    tools = [tool("f", schema)]
    answer(server, body_of(tools=tools, max_tokens=1))
    [forced] = choices(server, [body_of(tools=tools, tool_choice="required", max_tokens=30)])
    assert forced["message"]["tool_calls"][0]["function"]["name"] == "f"
