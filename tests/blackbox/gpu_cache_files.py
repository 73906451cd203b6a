"""The cache files that pin what a GPU stores: how they are written, and how they are judged.

    SLUICE=build/sluice PYTHONPATH=tools python3 tests/blackbox/gpu_cache_files.py FOLDER

writes those of the first GPU to FOLDER/CARD, which belongs in tests/engine/store/version-1-cuda.
A card's files are never to be written again. This needs only the standard library.
"""

import argparse
import ctypes
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from modelkit.paths import PROGRAM, ROOT
from serving import serve

FIXTURES = ROOT / "tests/engine/store/version-1-cuda"
PAGE = 64
DEPTH = slice(20, 24)  # of a header: the pages up to this file's end
PROMPT = [index * index % 251 for index in range(4 * PAGE)]
# Short, so that the convolution still reads inputs from the file.
ENDINGS = [[first, 7, 11][: 1 + first % 3] for first in range(32, 44)]
# Of a log probability. On a CPU, 8 bits in place of 16 move one by up to 0.22, and values at half
# their scale, the mildest misreading that was tried, by 0.96.
TOLERANCE = 0.4


class Case(NamedTuple):
    model: str
    kv_bits: int
    pages: int  # that are kept


# The first has Qwen3.5's heads and a state. The second has Qwen3's, and two layers of two KV heads
# for the order of blocks; without a state, its first page can be used alone.
CASES = [Case("hybrid", 16, pages=4), Case("plain", 8, pages=1)]


def card_name():
    """The first GPU's, fit to name a folder, or None. It comes from the driver, so that a Sluice
    which spelt it differently would miss its files, not be excused from reading them."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    card, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(card), 0)
        or driver.cuDeviceGetName(name, len(name), card)
    )
    return None if failed else re.sub(r"\W+", "-", name.value.decode()).lower()


def start(device, case, *options):
    sizes = "--kv-bits", case.kv_bits, "--parallel", 1, "-c", 512, "--snapshot-memory", "8M"
    return serve(
        PROGRAM.resolve(), FIXTURES / f"{case.model}.gguf", *sizes, *options, device=device
    )


def predict(server, ending):
    """The likeliest tokens' log probabilities, and the count of cached tokens."""
    body = {"prompt": PROMPT + ending, "max_tokens": 1, "temperature": 0, "logprobs": 20}
    response = server.post("/v1/completions", body | {"ignore_eos": True})
    assert response.status == 200, response.body
    reply = response.json()
    cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    return reply["choices"][0]["logprobs"]["top_logprobs"][0], cached


def write(device, case, folder):
    with tempfile.TemporaryDirectory() as scratch:
        with start(device, case, "--cache-dir", scratch) as server:
            predict(server, ENDINGS[0])
        for file in Path(scratch).glob("sluice-*"):
            if int.from_bytes(file.read_bytes()[DEPTH], "little") <= case.pages:
                shutil.copyfile(file, folder / file.name)


def difference(warm, cold):
    """A token that one list lacks is at most as likely as that list's last."""
    return max(
        abs(warm.get(token, min(warm.values())) - cold.get(token, min(cold.values())))
        for token in warm | cold
    )


def check(device, case, folder):
    """The files must be used, and predict as a cold run does. Returns the largest difference."""
    with start(device, case) as server:
        cold = [predict(server, ending)[0] for ending in ENDINGS]
    with tempfile.TemporaryDirectory() as scratch:
        for file in folder.glob("sluice-*"):
            shutil.copyfile(file, Path(scratch) / file.name)
        with start(device, case, "--cache-dir", scratch) as server:
            warm, cached = zip(*(predict(server, ending) for ending in ENDINGS), strict=True)
            assert cached[0] == case.pages * PAGE, (
                f"{case.model}: {cached[0]} tokens came from disk, not {case.pages * PAGE}: "
                "the identity, a header or a body's size has changed"
            )
    largest = max(map(difference, warm, cold))
    assert largest <= TOLERANCE, (
        f"{case.model}: a log probability is {largest:.3f} from a cold run's, above {TOLERANCE}: "
        "the layout or the scale of what is stored has changed"
    )
    return largest


def main():
    parser = argparse.ArgumentParser(description="Writes the cache files of the first GPU.")
    parser.add_argument("folder", type=Path, help="gets a folder named after the card")
    parent = parser.parse_args().folder
    card = card_name() or sys.exit("there is no GPU")
    folder = parent / card
    if folder.exists():
        sys.exit(f"{folder} exists, and a card's files are never written again")
    folder.mkdir(parents=True)
    for case in CASES:
        write("cuda", case, folder)
    for case in CASES:
        largest = check("cuda", case, folder)
        print(f"{case.model}: read back within {largest:.4f} of a cold run; {TOLERANCE} is allowed")
    print(f"{folder}: {sum(file.stat().st_size for file in folder.iterdir())} bytes")


if __name__ == "__main__":
    main()
