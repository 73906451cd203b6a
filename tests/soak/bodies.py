"""Valid requests. They repeat and share prefixes, so that the cache is hit, split and evicted."""

import random

from chat_seeds import CHATS, COMPLETIONS, MESSAGES, RESPONSES, STREAM

CONTEXT = 2560  # also the whole pool
CHAT, COMPLETION = "/v1/chat/completions", "/v1/completions"
MESSAGE, RESPONSE = "/v1/messages", "/v1/responses"
FEATURED = [
    *((CHAT, body) for body in CHATS),
    *((COMPLETION, body) for body in COMPLETIONS),
    *((MESSAGE, body) for body in MESSAGES),
    *((RESPONSE, body) for body in RESPONSES),
]


def text(topic, size):
    """The same for the same topic. The model takes most of its characters as a token each."""
    return "".join(random.Random(topic).choices("abcfgjkmpq ,.\n\u00e9", k=size))


def conversation(rng):
    """One of a few chats, after some turn, perhaps with its last message edited."""
    chat = rng.randrange(6)
    messages = [{"role": "system", "content": text(f"system {chat % 2}", 130)}]
    for turn in range(2 * rng.randrange(4)):
        role = ("user", "assistant")[turn % 2]
        messages.append({"role": role, "content": text(f"{chat} {turn}", 50)})
    messages.append({"role": "user", "content": text(f"edit {rng.randrange(2)}", 20)})
    return CHAT, {"messages": messages, "max_tokens": rng.choice([1, 12])}


def featured(rng):
    """Tools, stops, log probabilities and the rest."""
    path, body = rng.choice(FEATURED)
    cap = "max_output_tokens" if path == RESPONSE else "max_tokens"
    return path, body if "max_completion_tokens" in body else body | {cap: 20}


def hungry(rng):
    """One of these in each slot fits the pool at first, and then outgrows it."""
    prompt = text(f"long {rng.randrange(30)}", CONTEXT // 10)
    return COMPLETION, {"prompt": prompt, "max_tokens": 260, "seed": 1, "ignore_eos": True}


def valid(rng):
    """A path and a body. Equal bodies must get equal replies."""
    (kind,) = rng.choices([conversation, featured, hungry], [25, 14, 1])
    path, body = kind(rng)
    seeded = path in (CHAT, COMPLETION)  # the other APIs have no seed
    stream = STREAM if seeded else {"stream": True}
    steady = {"seed": 1} if seeded else {"temperature": 0}
    return path, steady | body | (stream if rng.random() < 0.5 else {})


def endless(rng):
    path, body = conversation(rng)
    return path, body | {"max_tokens": CONTEXT, "ignore_eos": True, "stream": rng.random() < 0.7}
