"""Learns the vocabulary and stores the training text as tokens."""

import json
import random
from itertools import chain
from pathlib import Path

import numpy as np
from tokenizers import models, pre_tokenizers, trainers

from modelkit.vocabulary import (
    ADDED_TOKENS,
    END_OF_TEXT,
    TURN_END,
    TURN_START,
    Vocabulary,
    byte_level,
    read_vocabulary,
)

from .conversations import Exchange, exchanges
from .sources import WordNet, austen_novels

CORPUS_FILE = "corpus.npz"

_VOCABULARY_SAMPLE = 150000
_SYSTEM_TURN_SHARE = 0.03
_SYSTEM_TEXTS = ("You are a helpful assistant.", "Be brief.", "Answer in one sentence.")
# How a reply opens, as (given, generated): with thinking off, as an earlier turn, and with
# thinking on, which the model learns to close at once.
_OPENINGS = {("<think>\n\n</think>\n\n", ""): 14, ("", ""): 5, ("<think>\n", "\n</think>\n\n"): 1}


def prepare_corpus(root: Path, work: Path, vocabulary_size: int) -> Vocabulary:
    """Reads the Debian packages under `root` and writes CORPUS_FILE into `work`."""
    rng = random.Random(1)
    novels = list(austen_novels(root))
    chats = exchanges(WordNet(root), "\n".join(novels), rng)
    weights = [chat.weight for chat in chats]
    sample = rng.choices(chats, weights, k=_VOCABULARY_SAMPLE)
    text = [*novels, *(f"user\n{chat.question}\nassistant\n{chat.answer}" for chat in sample)]
    vocabulary = _learn_vocabulary(text, vocabulary_size)
    tokenizer = vocabulary.tokenizer()

    halves = [half for chat in chats for half in _prompt_and_reply(chat, rng)]
    pieces = [encoding.ids for encoding in tokenizer.encode_batch_fast(halves)]
    np.savez_compressed(
        work / CORPUS_FILE,
        prose=np.array(tokenizer.encode(END_OF_TEXT.join(novels)).ids, np.int16),
        chat=np.fromiter(chain.from_iterable(pieces), np.int16),
        lengths=np.array([len(piece) for piece in pieces], np.int16).reshape(-1, 2),
        weights=np.array(weights, np.float32),
    )
    return vocabulary


def _learn_vocabulary(text: list[str], size: int) -> Vocabulary:
    tokenizer = byte_level(models.BPE())
    trainer = trainers.BpeTrainer(
        vocab_size=size - len(ADDED_TOKENS),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(text, trainer)
    return read_vocabulary(json.loads(tokenizer.to_str()))


def _prompt_and_reply(chat: Exchange, rng: random.Random) -> tuple[str, str]:
    [(given, generated)] = rng.choices(list(_OPENINGS), list(_OPENINGS.values()))
    prompt = f"{TURN_START}user\n{chat.question}{TURN_END}\n{TURN_START}assistant\n{given}"
    if rng.random() < _SYSTEM_TURN_SHARE:
        prompt = f"{TURN_START}system\n{rng.choice(_SYSTEM_TEXTS)}{TURN_END}\n{prompt}"
    return prompt, f"{generated}{chat.answer}{TURN_END}\n"
