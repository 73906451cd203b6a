"""Cache files of version 1 that a GPU wrote still open. See gpu_cache_files.py.

These use no fixture of conftest.py, so with --noconftest they need no package but pytest.
"""

import os

import pytest

from gpu_cache_files import CASES, FIXTURES, card_name, check, write

DEVICE = os.environ.get("SLUICE_TEST_DEVICE", "cpu")
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.model)


@each_case
def test_files_of_version_1_still_open(case):
    card = card_name() if DEVICE.startswith("cuda") else None
    if not card:
        pytest.skip("needs a GPU, and SLUICE_TEST_DEVICE=cuda")
    pinned = sorted(path.name for path in FIXTURES.iterdir() if path.is_dir())
    assert pinned, f"{FIXTURES} has no card's files; gpu_cache_files.py writes them"
    if card not in pinned:
        pytest.skip(f"there are files for {', '.join(pinned)}, but none for {card}")
    check("cuda", case, FIXTURES / card)


@each_case
def test_the_check_takes_fresh_files_and_notices_their_absence(case, tmp_path):
    with pytest.raises(AssertionError, match="0 tokens came from disk"):
        check(DEVICE, case, tmp_path)
    write(DEVICE, case, tmp_path)
    check(DEVICE, case, tmp_path)
