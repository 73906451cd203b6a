"""libgdn's speed relative to flash-linear-attention, from the JSON of gdn.py."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .style import GREY

Row = dict[str, Any]

RATIO = "FLA/ours"
# The title of each group's panel, and what its cases count.
PANELS = {
    "chunked": ("Chunked prefill", "tokens"),
    "decode": ("Decode step*", "sequences"),
    "verify": ("Verify*", "tokens"),
}
FOOTNOTE = "* libgdn's whole mixer against FLA's recurrence alone, in FLA's faster state layout"
COLORS = ["#1f5fa8", "#8fbbe8", "#0b2545"]
LABEL_BOX = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}  # hides the dashed line
BARS_WIDTH = 0.86  # of the distance between two cases


def label(row: Row, counted: str) -> str:
    if counted == "tokens" and row["sequences"] > 1:
        return f"{row['sequences']}\N{MULTIPLICATION SIGN}{row['tokens']:,}"
    return f"{row[counted]:,}"


def draw_panel(axes: Axes, group: str, rows: list[Row], head_counts: list[int]) -> None:
    title, counted = PANELS[group]
    labels = list(dict.fromkeys(label(row, counted) for row in rows))
    width = BARS_WIDTH / len(head_counts)
    for index, heads in enumerate(head_counts):
        own = [row for row in rows if row["value_heads"] == heads]
        shift = (index + 0.5) * width - BARS_WIDTH / 2
        bars = axes.bar(
            [labels.index(label(row, counted)) + shift for row in own],
            [row[RATIO] for row in own],
            width,
            color=COLORS[index % len(COLORS)],
            label=f"{heads} value heads",
        )
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=7.5, bbox=LABEL_BOX)
    axes.axhline(1, color="black", linewidth=0.8, linestyle=(0, (3, 2)), label="FLA")
    axes.set_title(title, fontsize=10)
    axes.set_xticks(range(len(labels)), labels, fontsize=8)
    axes.set_xlabel(counted, color=GREY)
    axes.set_xlim(-0.5, len(labels) - 0.5)
    axes.set_ymargin(0.1)
    axes.set_yticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "left", "right"]].set_visible(False)


def draw(results: dict[str, Any]) -> Figure:
    found = {
        group: [row for row in results["groups"].get(group, []) if row.get(RATIO)]
        for group in PANELS
    }
    groups = {group: rows for group, rows in found.items() if rows}
    if not groups:
        raise ValueError("it has no case that was timed beside FLA")
    head_counts = sorted({row["value_heads"] for rows in groups.values() for row in rows})
    figure = Figure(figsize=(8.8, 3), layout="constrained")
    widths = [len(rows) for rows in groups.values()]
    panels = figure.subplots(1, len(groups), sharey=True, squeeze=False, width_ratios=widths)[0]
    for axes, (group, rows) in zip(panels, groups.items(), strict=True):
        draw_panel(axes, group, rows, head_counts)
    peer = f"flash-linear-attention {results['versions']['fla']}"
    heading = f"Times the speed of {peer}, {results['card']}"
    figure.suptitle(heading, x=0.005, ha="left", fontsize=11, fontweight="bold")
    figure.supxlabel(FOOTNOTE, x=0.005, ha="left", fontsize=8, color=GREY)
    handles, names = panels[0].get_legend_handles_labels()
    figure.legend(
        handles, names, loc="lower right", ncols=len(names), frameon=False, fontsize=8, borderpad=0
    )
    return figure
