"""How a figure looks: one column of a paper wide, and legible in grey print."""

import textwrap
from collections.abc import Collection
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cljax._spelling import one_line
from cljax.report._numbers import mean_and_deviation

COLUMN = 3.25  # inches, as in ICML's and CVPR's two columns
MANY = 30  # points, beyond which a line has only a few markers
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name with $ in it is still a name
    "text.usetex": False,  # whatever the user's matplotlibrc says
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "font.size": 7.5,
    "axes.titlesize": 8,
    "figure.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.handlelength": 3,
    "legend.columnspacing": 1,
}
# Any two colours differ in lightness. The three lengths share no factor, so no pairing repeats.
COLOURS = "#12194D", "#E69F00", "#0A9078", "#97182D", "#9AD5F0", "#BE5F9B"
_MARKERS = "os^DvPX"
_DASHES = "-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1))
_MOST_POINTS = 200  # of a line. A longer one shows the means of equal stretches.


def look(series: int) -> dict[str, Any]:
    kinds: dict[str, Any] = {"color": COLOURS, "marker": _MARKERS, "linestyle": _DASHES}
    return {name: own[series % len(own)] for name, own in kinds.items()}


def wrapped(text: str, columns: int = 1) -> str:
    """Wraps text to fit one of so many panels side by side."""
    return textwrap.fill(one_line(text), 44 // columns)


def band(by_seed: np.ndarray, most: float = np.inf) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, and one deviation below and above it, cut off where no value can lie.

    That is at `most`, and at 0 unless there are negative values, as a regression's R² may have.
    """
    mean, deviation = mean_and_deviation(by_seed)
    deviation, least = np.nan_to_num(deviation), -np.inf if (by_seed < 0).any() else 0
    return mean, np.maximum(mean - deviation, least), np.minimum(mean + deviation, most)


def line(
    axes: Any, x: np.ndarray, by_seed: np.ndarray, series: int, label: str, most: float = np.inf
) -> None:
    """The mean over seeds, in its band."""
    mean, low, high = band(by_seed, most)
    axes.fill_between(x, low, high, color=look(series)["color"], alpha=0.2, linewidth=0)
    sparse = None if len(x) <= MANY else (len(x) * series // 29 % (len(x) // 5), len(x) // 5)
    axes.plot(x, mean, **look(series), markevery=sparse, label=wrapped(label))


def thinned(x: np.ndarray, by_seed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Thins a line with one point a task, of which there may be thousands."""
    stretches = np.array_split(np.arange(len(x)), min(len(x), _MOST_POINTS))
    x, by_seed = (np.stack([a[..., own].mean(-1) for own in stretches], -1) for a in (x, by_seed))
    return x, by_seed


def panels(titles: Collection[str], columns: int, height: float) -> tuple[Figure, list[Any]]:
    """A figure with one panel for each title. `height` is that of a row of them, in inches."""
    columns = min(len(titles), columns)
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(COLUMN, 0.2 + height * rows), layout="constrained")
    for i, title in enumerate(titles):
        axes = figure.add_subplot(rows, columns, i + 1)
        axes.set_title(wrapped(title, columns))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return figure, figure.axes


def legend_below(figure: Figure) -> None:
    """Adds a legend with each label once. The figure grows by as much as it needs."""
    lines = {str(own.get_label()): own for axes in figure.axes for own in axes.lines}
    columns = int(np.clip(52 // (max(map(len, lines)) + 9), 1, 3))
    legend = figure.legend(lines.values(), list(lines), loc="outside lower center", ncols=columns)
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)
