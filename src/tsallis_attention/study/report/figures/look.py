"""What the figures share: their style, and each variant's colour."""

import math
from collections.abc import Iterable
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from tsallis_attention.study.report.results import Results

WIDTH = 10  # inches
INK, FAINT, RULE = "#1c2128", "#59636e", "#d8dee4"
# Okabe and Ito's colours, which most colour-blind readers can tell apart, then Tol's.
COLOURS = ["#0072b2", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#332288", "#999933", "#882255"]
COLOURS += ["#44aa99", "#000000"]
REFERENCE_COLOUR, CONTROL_COLOUR = "#6e7781", "#e69f00"

STYLE: dict[str, Any] = {
    "font.size": 9.5,
    "text.color": INK,
    "text.parse_math": False,  # a class may be named $x$
    "axes.edgecolor": "#8c959f",
    "axes.labelcolor": FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # fixed, since placing a title is a third of an axes' drawing time
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#eaeef2",
    "xtick.color": "#8c959f",
    "ytick.color": "#8c959f",
    "xtick.labelcolor": FAINT,
    "ytick.labelcolor": FAINT,
    "legend.frameon": False,
    "figure.constrained_layout.w_pad": 0.1,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.titlesize": 11,
    "figure.titleweight": "bold",
    "svg.hashsalt": "tsallis",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


def new_figure(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def colours(results: Results) -> dict[str, str]:
    fixed = {"control": CONTROL_COLOUR, results.params.statistics.reference: REFERENCE_COLOUR}
    free = cycle(COLOURS)
    return {name: fixed.get(name) or next(free) for name in results.variants}


def variant_lines(results: Results, variants: Iterable[str]) -> list[Line2D]:
    colour = colours(results)
    return [
        Line2D([], [], color=colour[name], lw=2, label=shortened(name, 24)) for name in variants
    ]


def legend_below(figure: Figure, handles: list[Any]) -> None:
    """The figure grows to hold it."""
    columns = 130 // (max(len(handle.get_label()) for handle in handles) + 8)
    figure.legend(handles=handles, loc="outside lower center", ncols=columns)
    figure.set_figheight(figure.get_figheight() + 0.2 + 0.22 * math.ceil(len(handles) / columns))


def count_along_x(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.locator_params(axis="y", nbins=4)


def shortened(name: str, width: int) -> str:
    """Cut from the middle, since long names often differ only at one end."""
    tail = width // 3
    return name if len(name) <= width else f"{name[: width - tail - 1]}…{name[-tail:]}"


def printable(text: str, width: int) -> str | None:
    """A user's text on one short line, or None if the figures' font would draw boxes for it."""
    text = " ".join(text.split())
    font = get_font(findfont(FontProperties()))
    if not all(font.get_char_index(ord(character)) for character in text):
        return None
    return shortened(text, width)
