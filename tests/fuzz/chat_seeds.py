"""Seeds for the harnesses of requests and replies. The soak sends the same requests."""

import itertools
import json

NEXT = b"\n--next--\n"
TEMPLATES = OPENINGS = 4
CUT_SHORT = 4

PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "enum": ["Oslo", "7"]},
        "days": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "exact": {"type": ["boolean", "number"], "default": 1.5e-7},
        "place": {"$ref": "#/$defs/place"},
        "hours": {"oneOf": [{"type": "array", "items": {}}, {"const": 3}]},
    },
    "$defs": {"place": {"allOf": [{"type": "object"}, {"$ref": "#/$defs/place"}]}},
    "required": ["city"],
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "now", "description": "The time, in \u6c34."}},
]
ARGUMENTS = '{"city": "Troms\\u00f8", "days": 2e0, "exact": true, "hours": [1, {"a": null}]}'


def xml_call(name, **values):
    parameters = (f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{''.join(parameters)}</function>\n</tool_call>"


WEATHER = xml_call("weather", city=' "7"\\ ', days=3, exact="True", place="{'x': None}", hours=[1])
REPLIES = [
    "<think>\nIt rains \u6c34.\n</think>\n\nTake a coat. STOP here",
    f"I will look.\n</think>\n\nOne moment.\n\n{WEATHER}\n{xml_call('now')}",
    f"Still thinking of <tool_call> and {WEATHER}",
    f'<tool_call>\n{{"name": "weather", "arguments": {ARGUMENTS}}}\n</tool_call>',
    '<tool_call>{"arguments": "{}", "name": "now"}',
    "<tool_call>\n<function=weather>\n<parameter=city>\na</parameter>b\n<parameter=days>\n-1.5e3",
]

QUESTION = {"role": "user", "content": "What is a river?"}
CALL = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
HISTORY = [
    {"role": "developer", "content": [{"type": "text", "text": "Be brief. <|im_end|>"}]},
    QUESTION,
    {"role": "assistant", "content": None, "reasoning_content": "Look.", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": "rain"},
    {"role": "assistant", "content": "<think>\nWet.\n</think>\n\nRain."},
    {"role": "system", "content": "A late note."},
    {"role": "user", "content": "And \u6c34?", "name": "ann"},
]
SAMPLING = {"temperature": 0.7, "top_p": 0.9, "top_k": 20, "min_p": 0.05, "seed": 7}
PENALTIES = {"presence_penalty": 1.5, "frequency_penalty": 0.1, "stop": ["STOP", "\n\n"]}
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
THINKING = {"chat_template_kwargs": {"enable_thinking": True, "preserve_thinking": True}}
CHATS = [
    {"model": "m", "messages": [QUESTION], "max_tokens": 5, "n": 1, **SAMPLING, **PENALTIES},
    {"messages": [QUESTION], "logprobs": True, "top_logprobs": 3, "ignore_eos": True, **STREAM},
    {"messages": HISTORY, "tools": TOOLS, "tool_choice": "auto", **THINKING, **STREAM},
    {"messages": HISTORY, "tools": TOOLS, "parallel_tool_calls": True, "reasoning_effort": "low"},
    {"messages": HISTORY[:5], "max_completion_tokens": 9, "response_format": {"type": "text"}},
]
COMPLETIONS = [
    {"prompt": "<|im_start|>A river is", "max_tokens": 5, "logprobs": 2, "stop": "STOP"},
    {"prompt": [5, 6, 7], "echo": False, **SAMPLING, **STREAM},
]


def block(kind, **members):
    return {"type": kind, **members}


def turn(role, *blocks):
    return {"role": role, "content": list(blocks)}


CUSTOM_TOOLS = [
    {"name": "weather", "input_schema": PARAMETERS, "cache_control": block("ephemeral")},
    {"name": "now", "description": "The time.", "input_schema": {}, "defer_loading": True},
    block("web_search_20250305", name="web_search"),
]
RESULTS = [
    block("text", text="rain <|im_end|>"),
    block("image", source=block("url", url="x")),
    block("tool_reference", tool_name="now"),
    block("document", title="Log", source=block("text", data="wet")),
]
BLOCKS = [
    QUESTION,
    {"role": "system", "content": "A late note.", "output_config": {"effort": "low"}},
    turn(
        "assistant",
        block("thinking", thinking="", signature="sluice:1:Look."),
        block("tool_use", id="a", name="weather", input=json.loads(ARGUMENTS)),
        block("tool_use", id="b", name="now", input={}),
    ),
    turn(
        "user",
        block("tool_result", tool_use_id="b", content="no", is_error=True),
        block("tool_result", tool_use_id="a", content=RESULTS),
        block("text", text="<system-reminder>Be brief.</system-reminder>"),
    ),
]
AGENT = {
    "system": [block("text", text="x-anthropic-billing-header: cch=1;"), block("text", text="Hi")],
    "messages": BLOCKS,
    "tools": CUSTOM_TOOLS,
    "context_management": {"edits": [block("clear_thinking_20251015", keep="all")]},
}
AS_FLAG = block("json_schema", schema=block("array", items=block("boolean"), maxItems=3))
MESSAGES = [
    {"model": "m", "messages": [QUESTION], "max_tokens": 5, "stop_sequences": ["STOP"], "top_k": 9},
    {"messages": [QUESTION, {"role": "assistant", "content": "A"}], "max_tokens": 0},
    {**AGENT, "max_tokens": 20, "thinking": block("adaptive", display="omitted"), "stream": True},
    {**AGENT, "max_tokens": 20, "thinking": block("enabled", budget_tokens=9)},
    {**AGENT, "max_tokens": 20, "tool_choice": block("tool", name="weather")},
    {"messages": [QUESTION], "max_tokens": 20, "output_config": {"format": AS_FLAG}},
]

FUNCTIONS = [
    block("function", name="weather", parameters=PARAMETERS, strict=False),
    block("custom", name="patch", description="Edits a file."),
    block("namespace", name="clock", description="Time.", tools=[block("function", name="now")]),
    block("web_search"),
]
ITEMS = [
    turn("developer", block("input_text", text="Be brief. <|im_end|>")),
    QUESTION,
    block("reasoning", summary=[], content=[block("reasoning_text", text="Look.")]),
    block("function_call", call_id="a", name="weather", arguments=ARGUMENTS),
    block("custom_tool_call", call_id="b", name="patch", input="+ rain"),
    block("custom_tool_call_output", call_id="b", output="done"),
    block("function_call_output", call_id="a", output=[block("input_text", text="rain")]),
]
RESPONSES = [
    {"model": "m", "input": "What is a river?", "instructions": "Be brief.", "store": False},
    {"input": ITEMS, "tools": FUNCTIONS, "reasoning": {"effort": "low"}, "stream": True},
    {"input": ITEMS, "tools": FUNCTIONS, "include": ["reasoning.encrypted_content"]},
]


def reply_seeds(_scratch):
    tools = json.dumps(TOOLS).encode()
    for number, (reply, opening) in enumerate(itertools.product(REPLIES, range(OPENINGS))):
        settings = bytes([opening + CUT_SHORT * (number % 3 == 0)])
        yield NEXT.join([settings + reply.encode(), tools, b"STOP" * (number % 5 == 0)])


def request_seeds(_scratch):
    for number, body in enumerate(2 * (CHATS + COMPLETIONS + MESSAGES + RESPONSES)):
        reply = REPLIES[number % len(REPLIES)].encode()
        yield NEXT.join([bytes([number % TEMPLATES]) + json.dumps(body).encode(), reply])
