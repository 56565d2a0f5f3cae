"""The report's pictures, drawn without pyplot so that a caller's own figures are left alone."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from qswm_hybrid.benchmark.runs import TRIVIAL

MAX_CHANNELS = 4
_WIDTH = 10.5
_INK, _GREY = "#1c2230", "#8a92a3"
_PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7b52ab", "#8c6d31")
_CELLS = {"0": "#eef0f5", "1": _INK, "0 where the truth is 1": "#ffc9a3", "1 where the truth is 0": "#d5481b"}


def colours(models: Sequence[str]) -> dict[str, str]:
    """A colour for each model, the same in every picture; the trivial predictors are grey."""
    trained = [model for model in models if model not in TRIVIAL]
    return dict(zip(trained, cycle(_PALETTE))) | dict.fromkeys(TRIVIAL, _GREY)


def _tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(_GREY)
    axes.tick_params(color=_GREY, labelsize=9)
    axes.grid(axis="y", color="#e9ecf2")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def _legend(figure: Figure, entries: Mapping[str, Artist]) -> None:
    legend = figure.legend(
        list(entries.values()), list(entries), loc="outside lower center", ncols=4, frameon=False, fontsize=9
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def error_over_horizon(scores: pd.DataFrame, metric: str, colour: Mapping[str, str]) -> Figure:
    """Each model's mean error by steps ahead, in a band from its best seed to its worst."""
    figure = Figure(figsize=(_WIDTH, 4.2), layout="constrained")
    axes = figure.subplots()
    dashes = dict(zip(TRIVIAL, ("--", ":"), strict=True))
    lines: dict[str, Line2D] = {}
    for model, rows in scores.groupby("model", sort=False):
        error = 1 - rows["value"] if metric == "accuracy" else rows["value"]
        curve = error.groupby(rows["horizon"].astype(int)).agg(["mean", "min", "max"])
        style: dict[str, Any] = {"color": colour[model], "linestyle": dashes.get(model, "-")}
        (lines[model],) = axes.plot(curve.index, curve["mean"], marker="o", markersize=3.5, **style)
        axes.fill_between(curve.index, curve["min"], curve["max"], color=colour[model], alpha=0.15, linewidth=0)
    axes.set(xlabel="steps ahead", ylabel="1 - accuracy" if metric == "accuracy" else metric)
    # One model that blows up would flatten all the others.
    trivial = max(np.max(lines[name].get_ydata()) for name in TRIVIAL)
    axes.set_ylim(0, min(axes.get_ylim()[1], 2 * trivial or np.inf))
    _tidy(axes)
    _legend(figure, lines)
    return figure


def space_time(truth: np.ndarray, rollouts: Mapping[str, np.ndarray]) -> Figure:
    """Bits of shape (time, cells) as one image a model, time running down, with wrong cells in orange."""
    images = [("truth", truth), *((model, bits + 2 * (bits != truth)) for model, bits in rollouts.items())]
    columns = min(len(images), 3)
    rows = ceil(len(images) / columns)
    height = np.clip(_WIDTH / columns * truth.shape[0] / truth.shape[1], 1.2, 3.2)
    figure = Figure(figsize=(_WIDTH, rows * (height + 0.3) + 0.4), layout="constrained")
    palette = ListedColormap(list(_CELLS.values()))
    for place, (name, image) in enumerate(images, start=1):
        axes = figure.add_subplot(rows, columns, place)
        axes.imshow(image, cmap=palette, vmin=0, vmax=3, aspect="auto", interpolation="nearest")
        axes.set_title(name, loc="left", fontsize=10, parse_math=False)
        axes.set_axis_off()
    _legend(figure, {meaning: Patch(color=colour) for meaning, colour in _CELLS.items()})
    return figure


def traces(
    truth: np.ndarray,
    rollouts: Mapping[str, np.ndarray],
    colour: Mapping[str, str],
    names: Sequence[str],
    labels: Mapping[str, Sequence[object]] | None,
) -> Figure:
    """Values of shape (time, channels) as lines over the truth, a row a model and a column a channel.

    With `labels` the values are categories, drawn as steps; it maps a channel's name to its categories' names.
    """
    names = names[:MAX_CHANNELS]
    figure = Figure(figsize=(_WIDTH, 1.55 * len(rollouts) + 0.8), layout="constrained")
    grid = figure.subplots(len(rollouts), len(names), sharex=True, sharey="col", squeeze=False)
    steps = np.arange(1, len(truth) + 1)
    drawstyle = "default" if labels is None else "steps-mid"
    for row, (model, values) in zip(grid, rollouts.items(), strict=True):
        row[0].set_title(model, loc="left", fontsize=10, color=colour[model], weight="bold", parse_math=False)
        for channel, (axes, name) in enumerate(zip(row, names, strict=True)):
            axes.plot(steps, truth[:, channel], color="#c3c8d4", linewidth=3, drawstyle=drawstyle)
            axes.plot(steps, values[:, channel], color=colour[model], linewidth=1.3, drawstyle=drawstyle)
            axes.set_ylabel(name, fontsize=9, parse_math=False)
            if labels is not None:
                axes.yaxis.set_major_locator(MaxNLocator(nbins=5, integer=True))
                if 0 < len(categories := labels.get(name, ())) <= 8:
                    axes.set_yticks(range(len(categories)), map(str, categories), parse_math=False)
            _tidy(axes)
    for axes, values in zip(grid[-1], truth.T, strict=False):
        if labels is None:  # one model that blows up would flatten all the others
            (bottom, top), margin = axes.get_ylim(), np.ptp(values) / 2 or np.inf
            axes.set_ylim(max(bottom, values.min() - margin), min(top, values.max() + margin))
        axes.set_xlabel("steps ahead")
    _legend(figure, {"truth": Line2D([], [], color="#c3c8d4", linewidth=3)})
    return figure
