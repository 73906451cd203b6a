"""The timed groups."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from gdnbench import ours
from gdnbench.inputs import Case, Mixer, Rule, random_mixer, random_rule
from gdnbench.run import CHUNKED, CROSSOVER, DECODE, LONG, VERIFY, Run, Sizes
from gdnbench.timing import MIN_CALLS, Call, Timing, rotation, time_calls

FAILED = Timing(math.nan, math.nan)


class Row:
    """One case's times, in the order in which they were taken."""

    def __init__(self, run: Run, case: Case) -> None:
        self.run, self.case = run, case
        self.times: dict[str, Timing] = {}
        self.figures: dict[str, float | str] = {}

    def rules(self) -> list[Rule]:
        return rotation(random_rule(self.case, self.run.device), self.run.device)

    def mixers(self) -> list[Mixer]:
        # Launches may overlap only if they work on different states.
        return rotation(random_mixer(self.case, self.run.device), self.run.device, MIN_CALLS)

    def time(self, name: str, calls: Iterable[Call]) -> float:
        work = partial(time_calls, list(calls), self.run.device)
        self.times[name] = self.run.report.attempt(name, self.case, work) or FAILED
        return self.times[name].microseconds

    def set_floor(self, moved_bytes: int) -> None:
        self.figures["floor"] = self.run.limits.floor(moved_bytes, self.case.flops)

    def set_ratio(self, peer_microseconds: float) -> None:
        self.figures["FLA/ours"] = peer_microseconds / self.times["ours"].microseconds

    def publish(self) -> None:
        cells = {name: _text(timing.microseconds) for name, timing in self.times.items()}
        cells |= {name: _text(figure) for name, figure in self.figures.items()}
        cells["spread"] = f"{max(timing.spread for timing in self.times.values()):.0%}"
        times = {name: dataclasses.asdict(timing) for name, timing in self.times.items()}
        self.run.report.add(self.case, {"times": times, **self.figures}, cells)


def _text(figure: float | str) -> str:
    return figure if isinstance(figure, str) else f"{figure:.{2 if figure < 100 else 0}f}"


def _chunked(row: Row) -> None:
    rules, fla = row.rules(), row.run.fla
    row.set_floor(row.case.row_bytes + 2 * row.case.state_bytes)
    row.time("ours", (partial(ours.drop_in, rule) for rule in rules))
    if row.run.on_gpu:
        row.time("portable", (partial(ours.delta_rule, rule, "portable") for rule in rules))
    if fla:
        fla.forget_tuning()
        row.set_ratio(row.time("FLA", (partial(fla.chunked, rule) for rule in rules)))


def _beside_recurrence(row: Row) -> None:
    """FLA takes the state in either order, and the ratio is against the faster."""
    if fla := row.run.fla:
        rules = row.rules()
        default = row.time("FLA", (partial(fla.recurrent, rule, False) for rule in rules))
        flipped = row.time("FLA v-first", (partial(fla.recurrent, rule, True) for rule in rules))
        row.set_ratio(min(default, flipped))


def _decode(row: Row) -> None:
    mixers, traffic = row.mixers(), 2 * row.case.state_bytes
    row.set_floor(row.case.row_bytes + traffic)
    microseconds = row.time("ours", (partial(ours.mix, mixer) for mixer in mixers))
    row.time("overlapped", (partial(ours.mix, mixer, overlap=True) for mixer in mixers))
    row.figures["state TB/s"] = 1e-6 * traffic / microseconds
    _beside_recurrence(row)


def _verify(row: Row) -> None:
    drafts = [ours.Drafts(mixer) for mixer in row.mixers()]
    row.set_floor(row.case.row_bytes + row.case.state_bytes + ours.log_bytes(row.case))
    row.time("ours", (draft.verify for draft in drafts))
    row.time("keep", (draft.keep for draft in drafts))
    _beside_recurrence(row)


def _long(row: Row) -> None:
    row.set_floor(row.case.row_bytes + 2 * row.case.state_bytes)
    microseconds = row.time("ours", (partial(ours.drop_in, rule) for rule in row.rules()))
    row.figures["ns a token"] = 1e3 * microseconds / row.case.rows
    row.figures["workspace MiB"] = ours.workspace_bytes(row.case, row.run.device) / 2**20


def _crossover(row: Row) -> None:
    rules, mixers = row.rules(), row.mixers()
    kernels = ["recurrent", "chunked"] if row.run.on_gpu else ["recurrent"]
    for kernel in kernels:
        row.time(kernel, (partial(ours.delta_rule, rule, kernel) for rule in rules))
    for kernel in kernels:
        row.time(f"mix {kernel}", (partial(ours.mix, mixer, kernel) for mixer in mixers))
    row.figures["auto"] = ours.chosen_kernel(row.case, row.run.device)


@dataclass(frozen=True)
class Group:
    title: str
    sizes: Sizes
    measure: Callable[[Row], None]


GROUPS = {
    "chunked": Group("chunk_gated_delta_rule", CHUNKED, _chunked),
    "decode": Group("Our whole mixer in one step, beside FLA's recurrence alone", DECODE, _decode),
    "verify": Group("Our whole mixer on drafts, beside FLA's recurrence alone", VERIFY, _verify),
    "long": Group("chunk_gated_delta_rule on long inputs", LONG, _long),
    "crossover": Group("Each kernel on the delta rule, then on the mixer", CROSSOVER, _crossover),
}


def time_group(run: Run, name: str) -> None:
    group = GROUPS[name]
    run.report.begin(name, f"{group.title}; microseconds")
    for case in run.cases(group.sizes):
        row = Row(run, case)
        run.report.attempt(name, case, partial(group.measure, row))
        if row.times:
            row.publish()
