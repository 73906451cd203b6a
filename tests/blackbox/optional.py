"""Programs that only a few tests need, and that `make test` does not install."""

import os
import shutil

import pytest


def find_program(name):
    """Its path. Without it the test is skipped, or fails if SLUICE_TEST_EXTRAS is set."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if not path:
        give_up = pytest.fail if os.environ.get("SLUICE_TEST_EXTRAS") else pytest.skip
        give_up(f"{name} is not installed; `make test-all` installs it")
    return path
