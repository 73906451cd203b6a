"""What the plots share. Their ground is white, so they can be read on a dark page too."""

from typing import Any

GREY = "#57606a"
STYLE: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "sluice",  # the same results give the same file
}
