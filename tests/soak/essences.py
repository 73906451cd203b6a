"""For each route, the part of a reply that must not depend on streaming, the cache or other
requests."""

import bodies


def of_completion(response, streamed):
    assert not streamed or response.body.endswith(b"data: [DONE]\n\n"), response.body
    events = response.events() if streamed else [response.json()]
    choices = [choice for event in events for choice in event["choices"]]
    parts = [choice.get("delta") or choice.get("message") or choice for choice in choices]
    keys = ("text", "content", "reasoning_content")
    texts = ["".join(part.get(key) or "" for part in parts) for key in keys]
    usage = events[-1]["usage"]
    return texts, choices[-1]["finish_reason"], usage["prompt_tokens"], usage["completion_tokens"]


def of_message(response, streamed):
    if streamed:
        *events, end, last = (event for event in response.events() if event["type"] != "ping")
        assert last["type"] == "message_stop", response.body
        parts, end = [event.get("delta", {}) for event in events], end | end["delta"]
    else:
        end = response.json()
        parts = end["content"]
    keys = ("text", "thinking", "signature")
    texts = ["".join(part.get(key, "") for part in parts) for key in keys]
    usage = end["usage"]
    prompt = usage["input_tokens"] + usage["cache_read_input_tokens"]
    return texts, end["stop_reason"], prompt, usage["output_tokens"]


def of_response(response, streamed):
    whole = response.events()[-1]["response"] if streamed else response.json()
    texts = [part["text"] for item in whole["output"] for part in item.get("content") or []]
    return texts, whole["status"], whole["usage"]["input_tokens"], whole["usage"]["output_tokens"]


ESSENCES = {
    bodies.CHAT: of_completion,
    bodies.COMPLETION: of_completion,
    bodies.MESSAGE: of_message,
    bodies.RESPONSE: of_response,
}
