"""Turns WordNet's glosses into whole sentences."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from .sources import Synset, WordNet

_NATIONAL_CAPITAL = "08691669"
_INSTANCE_OF, _PART_OF, _USAGE_NOTE = "@i", "#p", ";u"
_DETERMINER = re.compile(
    r"(an?|the|any\w*|one|some\w*|either|each|all|that|what\w*|your|those|two|an?other|usually)\b"
)
_END_OF_HEAD = re.compile(
    r" (?:of|in|for|with|that|which|who|to|from|on|by|at|as|usually|used|made|\w+ing)\b"
)
_PLURAL = re.compile(r"[^sui']s$")


@dataclass(frozen=True)
class Entry:
    word: str
    subject: str  # the word as a sentence would bring it in: "a river", "the sun", "water"
    definition: str
    frequency: int


class _Usage:
    """Guesses from running text which article a noun takes."""

    def __init__(self, text: str) -> None:
        words = re.findall(r"[a-z]+", text.lower())
        self.words, self.pairs = Counter(words), Counter(pairwise(words))

    def is_unique(self, noun: str) -> bool:
        seen = self.words[noun]
        return seen > 50 and self.pairs["the", noun] > 0.5 * seen > 10 * self._plurals(noun)

    def is_countable(self, noun: str) -> bool:
        indefinite = self.pairs["a", noun] + self.pairs["an", noun]
        evidence = indefinite + self._plurals(noun)
        return evidence > 0.13 * self.words[noun] and not _PLURAL.search(noun)

    def _plurals(self, noun: str) -> int:
        return sum(self.words[form] for form in (noun + "s", noun + "es", noun[:-1] + "ies"))


def entries(wordnet: WordNet, prose: str) -> list[Entry]:
    """One entry for each word, in its usual sense. The most frequent words come first."""
    usage = _Usage(" ".join(synset.gloss for synset in wordnet.synsets.values()) + prose)
    parts: dict[str, list[str]] = {}
    for part, word in wordnet.first_senses:
        if word.isalpha() and len(word) > 2:
            parts.setdefault(word, []).append(part)
    found = []
    for word, choices in parts.items():
        # People mostly ask about things, so a noun wins unless it is much the rarer use.
        uses = {part: wordnet.uses[part, word] for part in choices}
        part = max(choices, key=lambda part: (uses[part] + 1) * (3 if part == "noun" else 1))
        synset = wordnet.first_senses[part, word]
        if not synset.linked(_USAGE_NOTE):  # slang, slurs and trade names
            subject, definition = _define(word, part, synset, usage)
            frequency = sum(uses.values()) + usage.words[word] + usage.words[word + "s"]
            frequency *= 4 if part == "noun" else 1
            found.append(Entry(subject.split()[-1], subject, definition, frequency))
    return sorted(found, key=lambda entry: -entry.frequency)


def capitals(wordnet: WordNet) -> dict[str, str]:
    """Each country's capital."""
    found: dict[str, str] = {}
    for city in wordnet.synsets.values():
        if _NATIONAL_CAPITAL in city.linked(_INSTANCE_OF):
            names = [wordnet.synsets["noun", whole].words[0] for whole in city.linked(_PART_OF)]
            names += re.findall(r"^capital of (.*)", "\n".join(city.words), re.MULTILINE)
            found |= dict.fromkeys(names, city.words[0])
    return found


def _define(word: str, part: str, synset: Synset, usage: _Usage) -> tuple[str, str]:
    gloss = re.sub(r"\s*\([^)]*\)", "", synset.gloss)
    gloss = re.split(r'[;:"]', gloss)[0].strip(" .,").replace("`", "'")
    if part == "verb":
        return f"to {word}", f"To {word} is to {gloss.removeprefix('to ')}."
    if part != "noun":
        return word, f'"{word.capitalize()}" means {gloss}.'
    if word not in synset.words:
        subject = next((name for name in synset.words if name.lower() == word), word)
    elif usage.is_unique(word):
        subject = f"the {word}"
    elif usage.is_countable(word) or (usage.words[word] < 5 and gloss.startswith(("a ", "an "))):
        subject = _indefinite(word)
    else:
        subject = word
    gloss = _with_determiner(gloss, usage, single=subject != word)
    return subject, f"{subject[0].upper()}{subject[1:]} is {gloss}."


def _with_determiner(gloss: str, usage: _Usage, single: bool) -> str:
    """Glosses often leave it out. `single` says that the subject is one thing."""
    if _DETERMINER.match(gloss):
        return gloss
    if re.match(r"(\w{3,}est|most) ", gloss):
        return f"the {gloss}"
    head = _END_OF_HEAD.split(gloss)[0].rpartition(" ")[2]
    if _PLURAL.search(head):
        return f"one of the {gloss}" if single else gloss
    return _indefinite(gloss) if single or usage.is_countable(head) else gloss


def _indefinite(phrase: str) -> str:
    vowel = re.match(r"(?!uni|use|eu|one)[aeiou]|hour|hon", phrase.lower())
    return f"an {phrase}" if vowel else f"a {phrase}"
