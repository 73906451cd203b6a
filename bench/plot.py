#!/usr/bin/env python3
"""Draws the results of compare.py or of gdn.py."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from plots import comparison, gdn
from plots.style import STYLE


def draw(files: list[Any]) -> Figure:
    if all(isinstance(file, list) for file in files):
        return comparison.draw([report for file in files for report in file])
    if len(files) > 1:
        raise ValueError("only the results of compare.py can be joined")
    return gdn.draw(files[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="written by either one's --json")
    parser.add_argument("picture", type=Path, help="an .svg or .png file to write")
    arguments = parser.parse_args()
    try:
        with matplotlib.rc_context(STYLE):
            figure = draw([json.loads(path.read_text()) for path in arguments.results])
            figure.savefig(arguments.picture, dpi=150, metadata={"Date": None})
    except OSError as error:
        sys.exit(str(error))
    except (KeyError, TypeError, ValueError) as error:
        names = ", ".join(map(str, arguments.results))
        sys.exit(f"cannot draw {names} as {arguments.picture}: {error}")


if __name__ == "__main__":
    main()
