"""What all pictures share, the report's too.

Nothing uses pyplot, so a caller's own figures are left alone.
"""

import io
from collections.abc import Callable, Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

WIDTH = 10.5
LEGEND_COLUMNS = 4
INK = "#1c2230"
GREY = "#8a92a3"
PALE = "#c3c8d4"
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7b52ab", "#8c6d31")
TRUTH: dict[str, Any] = {"color": PALE, "linewidth": 3}


# This decorator draws under Matplotlib's default settings, so that the caller's, such as
# text.usetex, can't reinterpret names.
plainly = style.context("default")


class Picture(Figure):
    """A figure that Jupyter shows, though pyplot doesn't know of it."""

    def _repr_png_(self) -> bytes:
        return png(self, dpi=100)


def canvas(height: float, width: float = WIDTH) -> Figure:
    """An empty picture, in inches."""
    return Picture(figsize=(width, height), layout="constrained")


def panels(
    count: int, columns: int, height: float, margin: float, width: float = WIDTH, **options: Any
) -> tuple[Figure, list[Any]]:
    """Make a picture with `count` panels, in rows of at most `columns`.

    Each row is `height` inches high, and `margin` inches are added for titles and a legend.
    `options` go to `Figure.add_subplot`.
    """
    columns = min(count, columns)
    rows = ceil(count / columns)
    figure = canvas(rows * height + margin, width)
    places = range(1, count + 1)
    return figure, [figure.add_subplot(rows, columns, place, **options) for place in places]


def title(axes: Axes, text: str, **options: Any) -> None:
    """Put a heading over a panel, in which names stay text."""
    axes.set_title(text, loc="left", fontsize=10, parse_math=False, **options)


@plainly
def png(figure: Figure | Callable[[], Figure], dpi: int) -> bytes:
    """A figure, or that which a function draws, under Matplotlib's default settings."""
    buffer = io.BytesIO()
    drawn = figure if isinstance(figure, Figure) else figure()
    drawn.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
    return buffer.getvalue()


def tidy(axes: Axes) -> None:
    """Quiet axes, with whole numbers along x."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(color=GREY, labelsize=9)
    axes.grid(axis="y", color="#e9ecf2")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def legend(figure: Figure, entries: Mapping[str, Artist]) -> None:
    """One legend under the whole figure, in which names stay text."""
    drawn = figure.legend(
        list(entries.values()),
        list(entries),
        loc="outside lower center",
        ncols=LEGEND_COLUMNS,
        frameon=False,
        fontsize=9,
    )
    for text in drawn.get_texts():
        text.set_parse_math(False)


def band(axes: Axes, places: Any, low: Any, high: Any, colour: str) -> Artist:
    """The shade around a line."""
    return axes.fill_between(places, low, high, color=colour, alpha=0.15, linewidth=0)


def line(
    axes: Axes, places: pd.Series, values: pd.Series, colour: str, dashes: Any = "-"
) -> Line2D:
    """The mean of the values at each place, in a band from the least to the greatest.

    One not finite leaves a gap.
    """
    grouped = values.where(np.isfinite).groupby(places.to_numpy())
    mean = grouped.mean().where(grouped.count() == grouped.size())
    band(axes, mean.index, grouped.min(), grouped.max(), colour)
    marker = "o" * (len(mean) <= 30)
    return axes.plot(
        mean.index, mean, color=colour, linestyle=dashes, marker=marker, markersize=3.5
    )[0]


def trace(
    axes: Axes,
    name: str,
    truth: np.ndarray,
    forecast: np.ndarray,
    colour: str,
    categories: Sequence[object] | None,
) -> Line2D:
    """A forecast of one value over its truth, which may begin earlier.

    The forecast's steps count from 1.

    With `categories`, which may be empty, the values are their codes and are drawn as steps.
    """
    steps = np.arange(len(forecast) - len(truth), len(forecast)) + 1
    drawstyle = "default" if categories is None else "steps-mid"
    axes.plot(steps, truth, drawstyle=drawstyle, **TRUTH)
    (drawn,) = axes.plot(
        steps[-len(forecast) :], forecast, color=colour, linewidth=1.3, drawstyle=drawstyle
    )
    axes.set_ylabel(name, fontsize=9, parse_math=False)
    if categories is not None:
        axes.yaxis.set_major_locator(MaxNLocator(nbins=5, integer=True))
        if 0 < len(categories) <= 8:
            axes.set_yticks(range(len(categories)), map(str, categories), parse_math=False)
    tidy(axes)
    return drawn
