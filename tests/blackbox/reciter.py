"""A model whose weights make it recite scripts, so that tests can choose what a real file says.

Its first GDN layer is a latch: a cue or a piece of script overwrites the state (beta is 1), any
other token leaves it (beta is 0), and it never decays. The head maps the latched token to the one
that follows it in its script. All other weights are zero.
"""

from dataclasses import replace

import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import GGUFReader
from gguf.vocab import bytes_to_unicode

from modelkit.gguf_file import write_gguf
from modelkit.model import Model, encode
from modelkit.shape import SHAPES, slots
from modelkit.vocabulary import ADDED_TOKENS, TURN_END, Vocabulary, made_up_vocabulary

SMALLEST = replace(
    SHAPES["tiny"], layers=2, attention_interval=2, ffn=256, heads=2, kv_heads=1, value_heads=2
)
ALPHABET = bytes_to_unicode()
PLAIN_TOKENS = 300  # the bytes, the markers and a few merges; pieces are added to these
STATES = 112  # cues and pieces, in all

# The channels of the residual stream: a constant, and three one-hot codes.
ONE = 0
MARKER = 1  # the current token, if it is a marker
CURRENT = MARKER + len(ADDED_TOKENS)  # the current token, if it is a cue or a piece
LATCHED = CURRENT + STATES  # the last cue or piece

SATURATED = 10  # times a normalized channel, this drives a sigmoid to 0 or 1


def call(name, **arguments):
    """The tokens of a tool call, for a script."""
    elements = [f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items()]
    return ["<tool_call>", f"\n<function={name}>\n", *elements, "</function>\n", "</tool_call>"]


def write_reciter(path, scripts, context):
    """`scripts` maps a cue, which is one ASCII character, to the tokens of a reply.

    The model gives the reply of the last cue in its prompt, and ends its turn. A token is a marker,
    or a piece: any other text or bytes. Two markers may not be neighbours.
    """
    plain = made_up_vocabulary(PLAIN_TOKENS)
    ordinary = plain.ordinary.copy()
    piece_count = sum(token not in ADDED_TOKENS for script in scripts.values() for token in script)
    first_marker = len(ordinary) + piece_count
    followers = {}  # for each cue or piece, the ids up to and including the next piece
    for cue, script in scripts.items():
        run = followers[ordinary.index(cue)] = []
        for token in [*script, TURN_END]:
            if token in ADDED_TOKENS:
                run.append(first_marker + ADDED_TOKENS.index(token))
                continue
            run.append(len(ordinary))
            run = followers[len(ordinary)] = []
            spelling = token.encode() if isinstance(token, str) else token
            ordinary.append("".join(ALPHABET[byte] for byte in spelling))
    assert len(followers) <= STATES
    assert all(len(run) <= 2 for run in followers.values())

    vocabulary = Vocabulary(ordinary, plain.merges)
    shape = replace(SMALLEST, vocab=len(vocabulary.tokens), context=context)
    weights = {slot.name: np.full(slot.dims, float("norm" in slot.role)) for slot in slots(shape)}
    _wire_latch(weights, shape)
    _wire_tokens(weights, vocabulary, followers)
    model = Model(
        "reciter",
        shape,
        vocabulary,
        type_of=lambda slot: Type.F32,
        bytes_of=lambda slot: encode(weights[slot.name], Type.F32),
    )
    return write_gguf(model, path)


def write_broken_copy(model, path):
    """Its output is never finite, so every reply fails after its start."""
    path.write_bytes(model.read_bytes())
    reader = GGUFReader(path, "r+")
    next(each for each in reader.tensors if each.name == "token_embd.weight").data[:] = np.nan
    reader.data.flush()
    return path


def _wire_latch(weights, shape):
    """Uses the first head of the first layer, with a query and a key that never change."""
    codes = np.eye(STATES)
    query, key, value = 0, shape.gdn_keys, 2 * shape.gdn_keys
    inputs = weights["blk.0.attn_qkv.weight"]
    inputs[[query, key], ONE] = 1
    inputs[value : value + STATES, CURRENT:LATCHED] = codes
    weights["blk.0.ssm_conv1d.weight"][:, -1] = 1
    weights["blk.0.ssm_beta.weight"][0, ONE] = -SATURATED
    weights["blk.0.ssm_beta.weight"][0, CURRENT:LATCHED] = 2 * SATURATED
    weights["blk.0.attn_gate.weight"][:STATES, ONE] = 1
    weights["blk.0.ssm_out.weight"][LATCHED : LATCHED + STATES, :STATES] = codes / shape.gdn_width


def _wire_tokens(weights, vocabulary, followers):
    """Of two followers the first, a marker, wins unless it has just been said."""
    embedding, head = weights["token_embd.weight"], weights["output.weight"]
    embedding[:, ONE] = 1
    head[vocabulary.added_id(TURN_END), ONE] = 3  # with no cue there is nothing to say
    for index, marker in enumerate(ADDED_TOKENS):
        embedding[vocabulary.added_id(marker), MARKER + index] = 1
        head[vocabulary.added_id(marker), MARKER + index] = -20
    for state, (token, run) in enumerate(followers.items()):
        embedding[token, CURRENT + state] = 1
        head[run, LATCHED + state] = (20, 10)[: len(run)]
