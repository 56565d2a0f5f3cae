"""The map as a picture."""

from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from qswm_hybrid.benchmark.analysis.sequential import LOSES, OPEN, TIES, WINS
from qswm_hybrid.benchmark.standard.standings import KEY, in_numbers, written
from qswm_hybrid.pictures.drawing import GREY, INK, canvas

_STYLES: dict[str, dict] = {
    WINS: {"facecolor": "#a9d4f0"},
    TIES: {"facecolor": "#e9eaed"},
    LOSES: {"facecolor": "#f8c9a8"},
    OPEN: {"facecolor": "white", "edgecolor": GREY, "linestyle": ":"},
}
_QUIET: dict[str, Any] = {"color": "#4d5568", "fontsize": 8}


def chart(cells: pd.DataFrame) -> Figure:
    """Draw `standings`: tasks down, and across each task's rival and then the families."""
    tasks, families = list(cells["task"].unique()), list(cells["family"].unique())
    figure = canvas(0.68 * len(tasks) + 0.9, max(10.5, 2.1 * len(families) + 2.8))
    axes = figure.add_subplot(xlim=(-1.35, len(families)), ylim=(len(tasks) + 0.7, -0.5))
    axes.set_axis_off()
    write = partial(axes.text, ha="center", va="center", color=INK, fontsize=10.5, parse_math=False)
    for column, family in enumerate(families):
        write(column + 0.5, -0.25, family, weight="bold")
    write(-0.35, -0.25, "best classical", weight="bold")
    with_most_seeds = cells.loc[cells.groupby("task", sort=False)["seeds"].idxmax()]
    for row, cell in enumerate(with_most_seeds.itertuples()):
        write(-1.35, row + 0.36, cell.task, ha="left", weight="bold")
        write(-1.35, row + 0.66, cell.metric, ha="left", **_QUIET)
        write(-0.35, row + 0.36, cell.rival.partition(":")[0])
        write(-0.35, row + 0.66, written(cell.rival_score), **_QUIET)
    for cell in cells.itertuples():
        column, row = families.index(cell.family), tasks.index(cell.task)
        axes.add_patch(Rectangle((column + 0.01, row + 0.03), 0.98, 0.94, **_STYLES[cell.standing]))
        difference, interval = in_numbers(cell)
        # A line on the ingredients takes its room from the others.
        top, spacing = (0.19, 0.22) if cell.ingredients else (0.25, 0.27)
        lines = [
            interval,
            f"score {written(cell.score)}, {cell.seeds} seeds",
            cell.ingredients and f"by {cell.ingredients}",
        ]
        write(column + 0.5, row + top, f"{cell.standing}  {difference}")
        for place, line in enumerate(lines, 1):
            write(column + 0.5, row + top + place * spacing, line, **_QUIET)
    write(-1.35, len(tasks) + 0.4, KEY, ha="left", **_QUIET)
    return figure
