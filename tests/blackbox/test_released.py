"""What docs/compatibility.md promises, against the lists in released/.

A line of those lists is never changed or removed. What is new gets a line, and is then promised.
"""

import json
import re
from pathlib import Path

import pytest

from serving import serve

ROOT = Path(__file__).parents[2]
LISTS = Path(__file__).parent / "released"


def assert_as_released(name, lines):
    released, present = set((LISTS / name).read_text().splitlines()), set(lines)
    assert not released - present, "callers rely on these"
    assert not present - released, f"these are new: add them to released/{name}"


def declarations(header):
    """A member is given with its place, which with the types before it fixes its offset."""
    code = re.sub(r"/\*.*?\*/|^#.*?$|^extern.*?$", "", header, flags=re.DOTALL | re.MULTILINE)
    code = " ".join(code.split())
    for body, name in re.findall(r"typedef struct \{([^}]*)\} (\w+);", code):
        for place, member in enumerate(body.split(";")[:-1]):
            yield f"{name} {place}:{member}"
    for body in re.findall(r"enum \{([^}]*)\}", code):
        yield from (constant.strip() for constant in body.split(","))
    yield from re.findall(r"(?:_API|typedef) ([^;{]*\));", code)


@pytest.mark.parametrize("library", ["gdn", "sluice"])
def test_a_header(library):
    header = (ROOT / "include" / f"{library}.h").read_text()
    assert_as_released(f"lib{library}.txt", declarations(header))


@pytest.fixture(scope="module")
def options(sluice):
    """Each command's spellings, with whether they take a value."""
    found = []
    for command in re.findall(r"^  (\w+)  ", sluice("--help").stdout, re.MULTILINE):
        text = sluice(command, "--help").stdout
        rows = re.findall(r"^  (?:(-\w),|   ) (--[\w-]+) (\S?)", text, re.MULTILINE)
        found += [(command, letter, name, bool(value)) for letter, name, value in rows]
    return found


def test_the_options(options):
    rows = (
        [command, letter, name, "VALUE" * has_value] for command, letter, name, has_value in options
    )
    assert_as_released("options.txt", (" ".join(filter(None, row)) for row in rows))


def test_every_option_is_documented(options):
    pages = " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert not {name for _, _, name, _ in options} - set(re.findall(r"--[\w-]+", pages))


def test_the_metrics(program, device, bundled_model):
    with serve(program, bundled_model, "-c", 64, device=device) as server:
        text = server.get("/metrics").body.decode()
    assert_as_released("metrics.txt", re.findall(r"^# TYPE (.*)", text, re.MULTILINE))


def leaves(path, value):
    if isinstance(value, dict):
        for key, member in value.items():
            yield from leaves(f"{path}.{key}", member)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(f"{path}[]", item)
    else:
        kinds = {bool: "boolean", int: "number", float: "number", str: "string"}
        yield f"{path} {kinds.get(type(value), 'null')}"


def test_the_keys_of_json_output(sluice, device, bundled_model, tmp_path):
    logits = tmp_path / "logits.npy"
    runs = [
        ("run", "-p", "Hello", "-n", 2),
        ("bench", "-p", 2, "-n", 2, "-r", 1, "--draft", 1),
        ("score", "-f", "-", "--save-logits", logits),
        ("score", "-f", "-", "--against", logits),
        ("inspect",),
    ]
    lines = []
    for command, *rest in runs:
        done = sluice(command, bundled_model, "--device", device, "--json", *rest, stdin="A river")
        lines += leaves(command, json.loads(done.stdout))
    assert_as_released("json.txt", lines)
