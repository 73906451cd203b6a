"""Sluice beside llama.cpp, from the JSON of compare.py."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .style import GREY

Json = dict[str, Any]

# The name and colour of each program, by its key in the results.
PROGRAMS = {"sluice": ("Sluice", "#1f5fa8"), "llama.cpp": ("llama.cpp", "#afb8c1")}
PROMPT_TOKENS = 4096  # the prompt that is shown is the nearest to this
FOOTNOTE = "Tokens per second; each pair of bars has its own scale"
BAR_HEIGHT = 0.38  # of the distance between two models
RATIO_AT = 1.54  # the longer bar of a pair ends at 1
MODEL_INCHES, MARGIN_INCHES = 0.52, 1.0


def headline_cases(results: list[Json]) -> dict[str, Json]:
    """The shallowest decode and one prefill, by title."""
    cases = {}
    if decodes := [result for result in results if result["kind"] == "decode"]:
        decode = min(decodes, key=lambda result: result["depth"])
        cases[f"Decode at depth {decode['depth']:,}" if decode["depth"] else "Decode"] = decode
    if prompts := [result for result in results if result["kind"] == "prefill"]:
        prompt = min(prompts, key=lambda result: abs(result["tokens"] - PROMPT_TOKENS))
        cases[f"Prefill, {prompt['tokens']:,} tokens"] = prompt
    return cases


def draw_pair(axes: Axes, place: int, result: Json) -> None:
    ours, theirs = speeds = [result[program]["median"] for program in PROGRAMS]
    for index, (name, color) in enumerate(PROGRAMS.values()):
        middle, length = place + (index - 0.5) * BAR_HEIGHT, speeds[index] / max(speeds)
        bar = axes.barh(middle, length, BAR_HEIGHT, color=color, label=name)
        axes.bar_label(bar, [f"{speeds[index]:,.0f}"], padding=4)
    ratio = f"{ours / theirs:.1f}\N{MULTIPLICATION SIGN}"
    axes.text(RATIO_AT, place, ratio, ha="right", va="center", fontsize=13, fontweight="bold")


def draw_panel(axes: Axes, title: str, models: list[str], results: list[Json]) -> None:
    for place, result in enumerate(results):
        draw_pair(axes, place, result)
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_xlim(0, RATIO_AT)
    axes.set_ylim(len(models) - 0.5, -0.5)
    axes.set_xticks([])
    axes.set_yticks(range(len(models)), models, fontsize=10)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def heading(report: Json) -> str:
    ours, theirs = (f"{name} {report[key]['version']}" for key, (name, _) in PROGRAMS.items())
    return f"{ours} and {theirs} on {report['sluice']['device']}"


def draw(reports: list[Json]) -> Figure:
    cases = [headline_cases(report["results"]) for report in reports]
    if len({(heading(report), *own) for report, own in zip(reports, cases, strict=True)}) != 1:
        raise ValueError("it needs models with the same cases, versions and device")
    models = [Path(report["model"]).stem for report in reports]
    figure = Figure(figsize=(8.8, MARGIN_INCHES + MODEL_INCHES * len(models)), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.06, wspace=0.04)
    panels = figure.subplots(1, len(cases[0]), squeeze=False)[0]
    for axes, title in zip(panels, cases[0], strict=True):
        draw_panel(axes, title, models, [own[title] for own in cases])
    figure.suptitle(heading(reports[0]), x=0.014, ha="left", fontsize=11, fontweight="bold")
    figure.supxlabel(FOOTNOTE, x=0.014, ha="left", fontsize=9, color=GREY)
    handles = panels[0].containers[: len(PROGRAMS)]
    figure.legend(
        handles=handles, loc="lower right", ncols=len(handles), frameon=False, borderpad=0
    )
    return figure
