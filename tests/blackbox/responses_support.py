"""Tools and items for the tests of the Responses API."""

ROUTE = "/v1/responses"


def schema(**properties):
    return {"type": "object", "properties": {key: {"type": t} for key, t in properties.items()}}


FORECAST = {
    "type": "function",
    "name": "forecast",
    "description": "The weather.",
    "parameters": schema(city="string", days="integer"),
}
EDIT = {
    "type": "custom",
    "name": "edit",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
}
FILES = {
    "type": "namespace",
    "name": "files",
    "description": "The project's files.",
    "tools": [
        {"type": "function", "name": "read", "parameters": schema(path="string", lines="array")}
    ],
}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": schema(query="string")}
FIXED = [{"type": "shell"}, {"type": "apply_patch"}, {"type": "local_shell"}]
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto"}


def say(role, text):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


def count(server, items, **settings):
    answer = server.post(f"{ROUTE}/input_tokens", {"input": items} | settings)
    assert answer.status == 200, answer.body
    return answer.json()["input_tokens"]
