"""The ctypes mirror against gdn.h, as a C compiler reads it."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sluice_gdn import _gdn

HEADER = Path(__file__).parents[2] / "include" / "gdn.h"
CODE = re.sub(r"/\*.*?\*/|^#.*?$", "", HEADER.read_text(), flags=re.DOTALL | re.MULTILINE)
STRUCTS = re.findall(r"typedef struct \{([^}]*)\} gdn_(\w+);", CODE)


def assert_true_in_c(claims):
    assert claims
    source = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["cc", "-std=c11", "-fsyntax-only", "-include", HEADER, "-x", "c", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(("body", "name"), STRUCTS, ids=[name for _, name in STRUCTS])
def test_struct_has_the_same_members_sizes_and_offsets(body, name):
    mirror = getattr(_gdn, name.title())
    members = [member for member, _ in mirror._fields_]
    assert members == re.findall(r"(\w+)[,;]", body)
    claims = [f"sizeof(gdn_{name}) == {ctypes.sizeof(mirror)}"]
    for member in members:
        field = getattr(mirror, member)
        claims.append(f"offsetof(gdn_{name}, {member}) == {field.offset}")
        claims.append(f"sizeof(((gdn_{name} *)0)->{member}) == {field.size}")
    assert_true_in_c(claims)


def test_constants_have_the_same_values():
    names = re.findall(r"GDN_(\w+) =", CODE)
    assert_true_in_c([f"GDN_{name} == {getattr(_gdn, name)}" for name in names])


def test_calls_have_as_many_arguments():
    declared = re.findall(r"gdn_status (gdn_\w+)\(([^)]*)\)", CODE)
    mirrored = {name: len(arguments) for name, arguments in _gdn.CALLS.items()}
    assert mirrored == {name: arguments.count(",") + 1 for name, arguments in declared}


def test_a_failed_call_raises_the_library_s_message():
    with pytest.raises(ValueError, match=r"libgdn: .*heads"):
        _gdn.log_bytes(_gdn.Shape(key_width=8, value_width=8), 1)


def test_the_variable_names_the_library(tmp_path):
    missing = str(tmp_path / "libgdn.so")
    result = subprocess.run(
        [sys.executable, "-c", "from sluice_gdn import _gdn; _gdn.library()"],
        env=os.environ | {"SLUICE_GDN_LIBRARY": missing},
        text=True,
        capture_output=True,
    )
    assert f"ImportError: cannot load libgdn ({missing}" in result.stderr
