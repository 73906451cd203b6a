"""Everything that is timed, against float64."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from gdnbench import ours, recorded, reference
from gdnbench.inputs import CHUNK, HARD_KINDS, Case, Rule, random_mixer, random_rule
from gdnbench.reference import Result
from gdnbench.run import CHUNKED, DECODE, VERIFY, Run

MAX_ERROR = 4e-3
MAX_REFERENCE_ERROR = 1e-10
PARTS = ("output", "state")

LENGTHS = sorted([*CHUNKED, *((1, tokens) for tokens in (1, 17, 64, 65, 130, 221, 477, 768))])
HARD_LENGTHS = [(1, 936)]

Errors = dict[str, list[float]]


def check(run: Run) -> None:
    run.report.begin("check", "Relative L2 error against float64 in thousandths, output / state")
    _check_reference(run)
    for kind, rule in _rules(run):
        run.report.attempt(kind, rule.case, partial(_check_rule, run, kind, rule))
    for case in run.cases(DECODE):
        run.report.attempt("decode", case, partial(_check_decode, run, case))
    for case in run.cases(VERIFY):
        run.report.attempt("verify", case, partial(_check_verify, run, case))


def _check_reference(run: Run) -> None:
    rule = random_rule(Case(run.value_heads[0], 1, CHUNK + 2), run.device)
    errors = reference.errors(reference.in_chunks(rule), reference.recurrence(rule))
    if not all(error <= MAX_REFERENCE_ERROR for error in errors):
        run.report.fail("float64", rule.case, f"chunks differ from the recurrence by {errors}")


def _rules(run: Run) -> Iterator[tuple[str, Rule]]:
    for case in run.cases(LENGTHS):
        yield "random", random_rule(case, run.device)
    for case in run.cases(HARD_LENGTHS):
        for kind, harden in HARD_KINDS.items():
            yield kind, harden(random_rule(case, run.device))
    for heads in run.value_heads:
        read = partial(recorded.rule, heads, run.device)
        if rule := run.report.attempt("recorded", Case(heads, 1, recorded.ROWS), read):
            yield "recorded", rule


def _check_rule(run: Run, kind: str, rule: Rule) -> None:
    forms = {"ours": partial(ours.drop_in, rule)}
    if run.on_gpu:
        # "ours" is the selector's choice, which for short inputs is not a chunked kernel.
        forms |= {name: partial(ours.delta_rule, rule, name) for name in ("chunked", "portable")}
    if run.fla:
        forms["FLA"] = partial(run.fla.chunked, rule)
    _compare(run, kind, rule.case, reference.in_chunks(rule), forms)


def _check_decode(run: Run, case: Case) -> None:
    mixer = random_mixer(case, run.device)
    forms = {
        "ours": partial(ours.mix, mixer.copy()),
        "overlapped": partial(ours.mix, mixer.copy(), overlap=True),
    }
    _compare(run, "decode step", case, reference.mix(mixer), forms)


def _check_verify(run: Run, case: Case) -> None:
    mixer = random_mixer(case, run.device)
    forms = {"ours": ours.Drafts(mixer.copy()).keep}
    _compare(run, "verify, keep", case, reference.mix(mixer), forms)


def _compare(
    run: Run, kind: str, case: Case, expected: Result, forms: Mapping[str, Callable[[], Result]]
) -> None:
    errors: Errors = {}
    for name, compute in forms.items():
        found = run.report.attempt(f"{name} on {kind}", case, compute)
        errors[name] = reference.errors(found, expected) if found else [math.nan] * len(PARTS)
    faults = list(_faults(errors))
    if faults:
        run.report.fail(kind, case, "; ".join(faults))
    cells = {name: "/".join(f"{1e3 * e:.2f}" for e in pair) for name, pair in errors.items()}
    verdict = f"{kind}: {'FAILED' if faults else 'ok'}"
    run.report.add(case, {"inputs": kind, "errors": errors}, cells | {"": verdict})


def _faults(errors: Errors) -> Iterator[str]:
    peer = errors.get("FLA", [math.inf] * len(PARTS))
    for name in (name for name in errors if name != "FLA"):
        for part, error, peer_error in zip(PARTS, errors[name], peer, strict=True):
            if not error <= MAX_ERROR:  # a NaN fails too
                yield f"{name} {part} {error:.3e} is above {MAX_ERROR}"
            elif error > peer_error:
                yield f"{name} {part} {error:.3e} is above FLA's {peer_error:.3e}"
