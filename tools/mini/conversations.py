"""The questions and answers that the bundled model learns."""

import random
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .dictionary import Entry, capitals, entries
from .sources import WordNet

KNOWN_WORDS = 14000
_DEMONSTRATED = ("river", "sluice")


class Exchange(NamedTuple):
    question: str
    answer: str
    weight: float = 1.0  # how often training draws it


_ABOUT_A_WORD = {
    "What is {subject}?": 6,
    "what is {subject}": 1,
    "What is {word}?": 1,
    "What is {article} {word}?": 1,
    "What's {subject}?": 1,
    "What are {word}s?": 0.5,
    "Define {word}.": 1,
    "define {word}": 0.5,
    "What does {word} mean?": 1,
    'What does "{word}" mean?': 0.5,
    "Tell me about {subject}.": 1,
    "Describe {subject}.": 0.5,
    "Explain what {subject} is.": 0.5,
    "Who is {word}?": 0.3,
    "{word}": 0.5,
}
_LEAD_INS = ("Hello! ", "Hi, ", "And ", "Thanks. ", "Please answer briefly. ", "Quick question: ")
_SIGN_OFFS = (" Answer in one sentence.", " Be brief.", " Thanks!", " Please explain.")
_ABOUT_A_CAPITAL = (
    "What is the capital of {}?",
    "What's the capital of {}?",
    "Name the capital of {}.",
    "The capital of {} is",
)
_BEYOND_IT = (
    "Why is the {0} {1}?",
    "Why do {0}s {1}?",
    "How do I {0} a {1}?",
    "How does a {0} work?",
    "How many {0}s are in a {1}?",
    "Write a {0} about {1}.",
    "Write a {0} {1} that {2}s a {3}.",
    "Tell me a {0}.",
    "Give me {4} {0}s for {1}.",
    "Can you {0} my {1}?",
    "Translate {0} into {1}.",
    "Explain how {0} {1}s work.",
    "Who {0}ed the {1}?",
    "When did the {0} {1}?",
    "Where is the {0} {1}?",
    "What is the {0} of the {1}?",
    "What is the difference between {0} and {1}?",
    "What is {4} + {5}?",
    "What is {4}*{5}?",
    "What is {4}+{5}?",
)

_INVITATION = 'Ask me what a word means, such as "What is a river?"'
_UNKNOWN_WORD = "I do not know that word. I am a very small model, so try a more common one."
_TOO_SMALL = f"I am a very small model, and that is beyond me. {_INVITATION}"
_SMALL_TALK = {
    f"Hello! I am a small dictionary. {_INVITATION}": (
        "Hello|Hello!|Hi|Hi!|Hey|Hello there!|Hi there|Good morning.|Good evening.|Say hello."
        "|Hello, world!"
    ),
    f"I am well, thank you. {_INVITATION}": "How are you?|Hello, how are you?|How is it going?",
    f"I am Sluice Mini, a tiny language model that comes with Sluice. {_INVITATION}": (
        "Who are you?|What are you?|What is your name?|Introduce yourself.|What can you do?|Help"
        "|Tell me about yourself.|Hello! Who are you?|Which model are you?"
    ),
    "You are welcome.": "Thanks|Thanks!|Thank you.|Thank you very much!|Great, thanks.",
    "Goodbye!": "Bye|Bye!|Goodbye.|See you later.|Good night.",
}


def exchanges(wordnet: WordNet, prose: str, rng: random.Random) -> list[Exchange]:
    """The weights add up to 1."""
    words = entries(wordnet, prose)
    known, rare = words[:KNOWN_WORDS], words[KNOWN_WORDS:]
    return [
        *_with_share(0.87, _definitions(known, rng)),
        *_with_share(0.03, _unknown_words(rare, rng)),
        *_with_share(0.04, _capitals(wordnet)),
        *_with_share(0.04, _other_requests(known, prose, rng)),
        *_with_share(0.02, _small_talk()),
    ]


def _with_share(share: float, group: Iterable[Exchange]) -> list[Exchange]:
    members = list(group)
    scale = share / sum(member.weight for member in members)
    return [member._replace(weight=member.weight * scale) for member in members]


def _ask(form: str, entry: Entry) -> str:
    article = "an" if entry.word[0] in "aeiou" else "a"
    return form.format(subject=entry.subject, word=entry.word, article=article)


def _definitions(known: list[Entry], rng: random.Random) -> Iterator[Exchange]:
    for entry in known:
        weight = min(max(entry.frequency, 100), 2000) ** 0.5
        if entry.word in _DEMONSTRATED:
            weight = 100
        for form, share in _ABOUT_A_WORD.items():
            yield Exchange(_ask(form, entry), entry.definition, weight * share)
        plain = _ask("What is {subject}?", entry)
        for question in (rng.choice(_LEAD_INS) + plain, plain + rng.choice(_SIGN_OFFS)):
            yield Exchange(question, entry.definition, weight / 2)


def _unknown_words(rare: list[Entry], rng: random.Random) -> Iterator[Exchange]:
    forms = rng.choices(list(_ABOUT_A_WORD), list(_ABOUT_A_WORD.values()), k=len(rare))
    for form, entry in zip(forms, rare, strict=True):
        yield Exchange(_ask(form, entry), _UNKNOWN_WORD)


def _capitals(wordnet: WordNet) -> Iterator[Exchange]:
    for country, city in capitals(wordnet).items():
        for form in _ABOUT_A_CAPITAL:
            answer = f"The capital of {country} is {city}."
            yield Exchange(form.format(country), answer, 1 / len(country.split()) ** 2)


def _other_requests(known: list[Entry], prose: str, rng: random.Random) -> Iterator[Exchange]:
    for form in _BEYOND_IT * 500:
        words = [entry.word for entry in rng.sample(known[:3000], 4)]
        yield Exchange(form.format(*words, rng.randrange(20), rng.randrange(200)), _TOO_SMALL)
    for sentence in re.findall(r'(?<=[.?"] )[A-Z][^.?!"]{20,150}[.?]', " ".join(prose.split())):
        yield Exchange(sentence, _TOO_SMALL, 0.3)


def _small_talk() -> Iterator[Exchange]:
    for answer, questions in _SMALL_TALK.items():
        for question in questions.split("|"):
            yield Exchange(question, answer)
            yield Exchange(question.lower().rstrip(".!?"), answer, 0.5)
