"""Prints results as they come, and keeps the JSON file up to date."""

import dataclasses
import json
import math
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from gdnbench.inputs import Case

Value = TypeVar("Value")

COLUMN = 9


class Report:
    def __init__(self, path: Path | None, setup: Mapping[str, object]) -> None:
        self.problems: list[str] = []
        self._path = path
        self._groups: dict[str, list[dict[str, object]]] = {}
        self._document = {**setup, "groups": self._groups, "problems": self.problems}
        self._rows: list[dict[str, object]] = []
        self._headings: list[str] = []
        self._save()

    def begin(self, group: str, title: str) -> None:
        self._rows = self._groups[group] = []
        self._headings = []
        print(f"\n{title}", flush=True)

    def add(self, case: Case, record: Mapping[str, object], cells: Mapping[str, str]) -> None:
        """Saves the record, and prints the cells under their keys."""
        self._rows.append({**dataclasses.asdict(case), **record})
        self._save()
        if list(cells) != self._headings:
            self._headings = list(cells)
            self._print("heads", "case", {heading: heading for heading in cells})
        self._print(str(case.value_heads), f"{case.sequences}x{case.tokens}", cells)

    def fail(self, what: str, case: Case, why: object) -> None:
        where = f"{case.value_heads} heads, {case.sequences}x{case.tokens}"
        self.problems.append(f"{what}, {where}: {why}")
        print(f"FAILED {self.problems[-1]}", file=sys.stderr, flush=True)
        self._save()

    def attempt(self, what: str, case: Case, work: Callable[[], Value]) -> Value | None:
        """One failure should not cost the rest of the run."""
        try:
            return work()
        except Exception as error:
            self.fail(what, case, f"{type(error).__name__}: {error}".strip().splitlines()[0])
            return None

    @staticmethod
    def _print(heads: str, case: str, cells: Mapping[str, str]) -> None:
        columns = (text.rjust(max(COLUMN, len(heading))) for heading, text in cells.items())
        print(" ".join([heads.rjust(5), case.rjust(COLUMN), *columns]).rstrip(), flush=True)

    def _save(self) -> None:
        if self._path:
            self._path.write_text(json.dumps(_without_nan(self._document), indent=1) + "\n")


def _without_nan(value: Any) -> Any:
    """JSON has only finite numbers."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
