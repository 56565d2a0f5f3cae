"""The report's pictures."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from math import ceil
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from qswm_hybrid.benchmark.running.runs import REGRESSIONS, TRUE_DYNAMICS, TRUE_MODEL, UNTRAINED
from qswm_hybrid.pictures import drawing
from qswm_hybrid.pictures.drawing import GREY, INK, LEGEND_COLUMNS, PALETTE, TRUTH, WIDTH
from qswm_hybrid.pictures.frames import strips

MAX_CHANNELS = 4
_LABEL_WIDTH = 80
_DASHES: tuple[Any, ...] = ("-", "-.", (0, (1, 1)), (0, (6, 2)))
_UNTRAINED_DASHES = ("--", ":", "-.", "-", "--")
_VERDICTS = {
    "better": "#0072b2",
    "worse": "#d55e00",
    "equal": "#009e73",
    "no difference shown": GREY,
    "no verdict": "#cc79a7",
}
_CELLS = {
    "0": "#eef0f5",
    "1": INK,
    "0 where the truth is 1": "#ffc9a3",
    "1 where the truth is 0": "#d5481b",
}
_SHADING: dict[str, Any] = {"cmap": ListedColormap(list(_CELLS.values())), "vmin": 0, "vmax": 3}


def colours(models: Sequence[str]) -> dict[str, str]:
    """A colour for each model, the same in every picture; the trivial predictors are grey, and the
    true model black.
    """
    trained = [model for model in models if model not in UNTRAINED]
    solved = dict(zip(REGRESSIONS, reversed(PALETTE), strict=False))
    fixed = dict.fromkeys(UNTRAINED, GREY) | solved | {TRUE_MODEL: INK, TRUE_DYNAMICS: INK}
    return dict(zip(trained, cycle(PALETTE))) | fixed


def lines(
    frame: pd.DataFrame,
    *,
    x: str,
    y: str,
    by: str,
    panels: str | None = None,
    log_x: bool = False,
    log_y: bool = False,
    colour: Mapping[str, str] | None = None,
) -> Figure:
    """Column `y` against column `x`, a line for each value of `by` and a panel for each value of
    `panels`.

    A point is the mean of its rows, in a band from the least to the greatest. One row that is not
    finite leaves a gap, since the mean of the rest would flatter it. An `x` that is not all numbers
    is spaced evenly, as it comes.
    """
    frame = frame.reset_index(drop=True)
    names = list(frame[by].unique())
    colour = colour or colours(names)
    order = {
        name: place for place, name in enumerate(name for name in colour if name not in UNTRAINED)
    }
    dashes = {name: _DASHES[place // len(PALETTE) % len(_DASHES)] for name, place in order.items()}
    dashes |= dict(zip(UNTRAINED, cycle(_UNTRAINED_DASHES)))
    places, labels = frame[x].infer_objects(), None
    if not pd.api.types.is_any_real_numeric_dtype(places) or places.isna().any():
        codes, labels = pd.factorize(np.array([str(value) for value in frame[x]]))
        places = pd.Series(codes)

    groups = list(frame.groupby(panels, sort=False)) if panels else [(None, frame)]
    columns = 2 if len(groups) == 4 else 3
    margin = 0.25 * ceil(len(names) / LEGEND_COLUMNS)
    figure, grid = drawing.panels(len(groups), columns, 2.9 if panels else 3.8, margin)
    entries = {}
    for axes, (panel, shown) in zip(grid, groups, strict=True):
        for name, own in shown.groupby(by, sort=False):
            entries[str(name)] = drawing.line(
                axes, places[own.index], own[y].astype(float), colour[name], dashes[name]
            )
        axes.set_yscale("log" if log_y else "linear")
        drawing.tidy(axes)
        ticks = np.unique(places[shown.index])
        if labels is not None:
            axes.set_xticks(range(len(labels)), labels, parse_math=False)
        else:
            axes.set_xscale("log" if log_x else "linear")
            if len(ticks) <= 8:
                axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
                axes.minorticks_off()
        axes.set_xlabel(x, parse_math=False)
        axes.set_ylabel(y if axes in grid[::columns] else "", parse_math=False)
        drawing.title(axes, str(panel) if panels else "")
    drawing.legend(figure, entries)
    return figure


def intervals(verdicts: pd.DataFrame) -> Figure:
    """Draw one task's differences and intervals, with a panel for each metric."""
    metrics = list(verdicts.groupby("metric", sort=False))
    heights = [len(rows) + 0.5 for _, rows in metrics]
    figure = drawing.canvas(0.26 * sum(heights) + 0.6 * len(metrics) + 0.3)
    grid = figure.subplots(len(metrics), squeeze=False, height_ratios=heights)
    for (axes,), (metric, rows) in zip(grid, metrics, strict=True):
        axes.axvline(0, color=INK, linewidth=0.8)
        for place, row in enumerate(rows.itertuples()):
            tone = next(tone for start, tone in _VERDICTS.items() if row.verdict.startswith(start))
            axes.plot([row.low, row.high], [place, place], color=tone, linewidth=2)
            axes.plot(row.difference, place, "o", color=tone, markersize=5)
        drawing.tidy(axes)
        axes.xaxis.set_major_locator(MaxNLocator(nbins=7))
        pairs = [
            fill(f"{row.model}  vs  {row.baseline}", _LABEL_WIDTH) for row in rows.itertuples()
        ]
        axes.set_yticks(range(len(rows)), pairs, parse_math=False)
        axes.set_ylim(len(rows) - 0.3, -0.7)
        axes.set_xlabel(f"difference in {metric}", fontsize=9)
    drawing.legend(
        figure,
        {verdict: Line2D([], [], color=tone, marker="o") for verdict, tone in _VERDICTS.items()},
    )
    return figure


def _marked(truth: np.ndarray, rollouts: Mapping[str, np.ndarray]) -> list[tuple[str, np.ndarray]]:
    """Name the truth and each rollout, and give their cells' places in `_CELLS`.

    A cell whose truth is missing isn't wrong.
    """
    images = [("truth", truth)]
    for model, rollout in rollouts.items():
        bits = rollout.reshape(truth.shape)
        images.append((model, bits + 2 * ((bits != truth) & ~np.isnan(truth))))
    return images


def space_time(truth: np.ndarray, rollouts: Mapping[str, np.ndarray]) -> Figure:
    """Draw bits of shape (time, cells) as one image a model, with wrong cells in orange."""
    images = _marked(truth, rollouts)
    columns = min(len(images), 3)
    height = np.clip(WIDTH / columns * truth.shape[0] / truth.shape[1], 1.2, 3.2)
    figure, grid = drawing.panels(len(images), columns, height + 0.3, 0.4)
    for axes, (name, image) in zip(grid, images, strict=True):
        axes.imshow(image, aspect="auto", interpolation="nearest", **_SHADING)
        drawing.title(axes, name)
        axes.set_axis_off()
    drawing.legend(figure, {meaning: Patch(color=colour) for meaning, colour in _CELLS.items()})
    return figure


def film(truth: np.ndarray, rollouts: Mapping[str, np.ndarray], steps: Sequence[int]) -> Figure:
    """Grids of bits, (frames, rows, columns), a row a model and a column for each of `steps`, wrong
    cells in orange.
    """
    figure = strips(_marked(truth, rollouts), steps, **_SHADING)
    drawing.legend(figure, {meaning: Patch(color=colour) for meaning, colour in _CELLS.items()})
    return figure


def traces(
    truth: np.ndarray,
    rollouts: Mapping[str, np.ndarray],
    colour: Mapping[str, str],
    names: Sequence[str],
    labels: Mapping[str, Sequence[object]] | None,
) -> Figure:
    """Values of shape (time, channels) as lines over the truth, a row a model and a column a
    channel.

    With `labels` the values are categories, drawn as steps; it maps a channel's name to its
    categories' names.
    """
    names = names[:MAX_CHANNELS]
    figure = drawing.canvas(1.55 * len(rollouts) + 0.8)
    grid = figure.subplots(len(rollouts), len(names), sharex=True, sharey="col", squeeze=False)
    for row, (model, values) in zip(grid, rollouts.items(), strict=True):
        drawing.title(row[0], model, color=colour[model], weight="bold")
        for channel, (axes, name) in enumerate(zip(row, names, strict=True)):
            categories = None if labels is None else labels.get(name, ())
            drawing.trace(
                axes, name, truth[:, channel], values[:, channel], colour[model], categories
            )
    for axes, values in zip(grid[-1], truth.T, strict=False):
        present = values[~np.isnan(values)]
        if labels is None and len(present):  # one model that blows up would flatten all the others
            bottom, top = axes.get_ylim()
            margin = np.ptp(present) / 2 or np.inf
            axes.set_ylim(max(bottom, present.min() - margin), min(top, present.max() + margin))
        axes.set_xlabel("steps ahead")
    drawing.legend(figure, {"truth": Line2D([], [], **TRUTH)})
    return figure
