"""A DFlash drafter that knows a reciter's scripts, so that its drafts are really accepted.

In its one layer, head h attends to the row h + 1 positions back. From a mask, exactly one head
thus lands on the newest token. If that is a cue or a piece, the head writes what the reciter's
residual stream would hold h tokens later, and the reciter's own head reads the draft from it.
After a marker the drafter knows nothing, so there are rejections too.
"""

from dataclasses import replace

import numpy as np
from gguf import GGMLQuantizationType as Type

from modelkit.gguf_file import read_gguf, write_gguf
from modelkit.model import encode
from modelkit.shape import dflash_shape, slots
from reciter import CURRENT, LATCHED, MARKER, ONE, STATES

DRAFTS = 15
MASK_TOKEN = 0  # no script may use it as a cue
PAIRS = 16  # the fastest rotary pairs, which tell neighbours apart
SHARPNESS = 20


def write_reciting_dflash(path, reciter_path):
    reciter = read_gguf(reciter_path)
    sizes = {"layers": 1, "heads": DRAFTS + 1, "kv_heads": 1, "mask_token": MASK_TOKEN}
    shape = replace(dflash_shape(reciter.shape), **sizes)
    weights = {slot.role: np.full(slot.dims, float("norm" in slot.role)) for slot in slots(shape)}
    _wire_distances(weights, shape)
    _wire_scripts(weights, shape, reciter)
    drafter = replace(
        reciter,
        shape=shape,
        type_of=lambda slot: Type.F32,
        bytes_of=lambda slot: encode(weights[slot.role], Type.F32),
    )
    return write_gguf(drafter, path)


def _wire_distances(weights, shape):
    """All rows have the same key before it is rotated, those of the context too."""
    weights["fc"][ONE, ONE] = 1
    weights["attn_k"][:PAIRS, ONE] = 1
    weights["attn_q_norm"] *= SHARPNESS
    half = shape.head_width // 2
    angles = np.outer(1 + np.arange(shape.heads), shape.rope_base ** (-np.arange(PAIRS) / half))
    queries = weights["attn_q"].reshape(shape.heads, 2, half, -1)
    queries[:, 0, :PAIRS, ONE], queries[:, 1, :PAIRS, ONE] = np.cos(angles), -np.sin(angles)


def _wire_scripts(weights, shape, reciter):
    tables = {slot.role: reciter.values_of(slot) for slot in slots(reciter.shape)}
    embedding, head = tables["token_embd"], tables["output"]
    weights["attn_v"][:STATES, CURRENT:LATCHED] = np.eye(STATES) * (2 / shape.hidden) ** 0.5
    outputs = weights["attn_output"].reshape(shape.hidden, shape.heads, -1)
    for state in range(STATES):
        row = np.zeros(shape.hidden)
        row[LATCHED + state] = 1
        for distance in range(DRAFTS):
            outputs[:, distance, state] = row
            said = embedding[np.argmax(head @ row)]
            row[MARKER:CURRENT] = said[MARKER:CURRENT]
            if said[CURRENT:LATCHED].any():
                row[LATCHED : LATCHED + STATES] = said[CURRENT:LATCHED]
