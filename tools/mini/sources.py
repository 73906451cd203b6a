"""Readers for the two bodies of text, as Debian installs them."""

import re
import struct
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_WORDNET = "usr/share/wordnet"
_AUSTEN = "usr/lib/R/site-library/janeaustenr/data/Rdata.rdb"
_PARTS_OF_SPEECH = {"1": "noun", "2": "verb", "3": "adj", "4": "adv", "5": "adj"}


@dataclass(frozen=True)
class Synset:
    """One meaning. `links` pairs WordNet's pointer symbols with the offsets of other synsets."""

    words: list[str]
    links: list[tuple[str, str]]
    gloss: str

    def linked(self, symbol: str) -> list[str]:
        return [offset for kind, offset in self.links if kind == symbol]


class WordNet:
    """All tables are keyed by part of speech first."""

    def __init__(self, root: Path) -> None:
        folder = root / _WORDNET
        self.synsets = {
            (part, line[:8]): _parse_synset(line)
            for part in dict.fromkeys(_PARTS_OF_SPEECH.values())
            for line in (folder / f"data.{part}").read_text().splitlines()
            if not line.startswith(" ")
        }
        self.first_senses: dict[tuple[str, str], Synset] = {}
        self.uses: Counter[tuple[str, str]] = Counter()  # in the texts that Princeton tagged
        for line in (folder / "index.sense").read_text().splitlines():
            key, offset, rank, uses = line.split()
            lemma, _, kind = key.partition("%")
            part, word = _PARTS_OF_SPEECH[kind[0]], lemma.replace("_", " ")
            self.uses[part, word] += int(uses)
            if rank == "1":
                self.first_senses[part, word] = self.synsets[part, offset]


def _parse_synset(line: str) -> Synset:
    head, _, gloss = line.partition(" | ")
    fields = head.split()
    words_end = 4 + 2 * int(fields[3], 16)
    links = fields[words_end + 1 :][: 4 * int(fields[words_end])]
    words = [re.sub(r"\(.*", "", word).replace("_", " ") for word in fields[4:words_end:2]]
    return Synset(words, list(zip(links[::4], links[1::4], strict=True)), gloss.strip())


def austen_novels(root: Path) -> Iterator[str]:
    """The file is a run of compressed R objects, each a novel's lines as a character vector."""
    data = (root / _AUSTEN).read_bytes()
    while data:
        stream = zlib.decompressobj()
        yield "\n".join(_r_strings(stream.decompress(data[4:])))
        data = stream.unused_data


def _r_strings(data: bytes) -> Iterator[str]:
    version, _, _, encoding_length = struct.unpack_from(">4i", data, 2)
    position = 14 if version == 2 else 18 + encoding_length
    _, count = struct.unpack_from(">2i", data, position)
    position += 8
    for _ in range(count):
        _, length = struct.unpack_from(">2i", data, position)
        position += 8 + length
        yield data[position - length : position].decode(errors="ignore")
