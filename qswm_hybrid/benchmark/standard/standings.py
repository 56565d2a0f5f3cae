"""The map: how each family stands on each task against the best classical rival."""

from collections.abc import Sequence
from math import isnan, log
from typing import Any

import numpy as np
import pandas as pd

from qswm_hybrid.benchmark.analysis.headlines import MARGINS, Headline, headline, headline_scores
from qswm_hybrid.benchmark.analysis.sequential import LOSES, OPEN, TIES, WINS, decide
from qswm_hybrid.benchmark.ingredients import credited
from qswm_hybrid.benchmark.running.runs import RANDOM_POLICY, REGRESSIONS, TRIVIAL
from qswm_hybrid.benchmark.standard.preset import Entry
from qswm_hybrid.benchmark.verdict import WANDERING, comparisons, signed

TIMES = "\N{MULTIPLICATION SIGN}"
# The margins of a tie: for an accuracy or nll, for a return as a share of the rival's gain over
# random actions, and for any other error as a factor.
MARGIN, RETURN_MARGIN, FACTOR = 0.03, 0.05, 1.5
EXACT = 1e-6  # a smaller error is single precision's rounding, and counts as this
KEY = (
    f"{TIMES} marks an error over the rival's, and + or - a score less the rival's. "
    "Intervals are 95%.\n"
    "A higher accuracy or return is better, and a lower value of any other metric."
)
_VERBS = {WINS: "wins against", TIES: "ties with", LOSES: "loses to", OPEN: "is undecided against"}


def _logarithms(errors: np.ndarray) -> np.ndarray:
    """The logarithm of each seed's error, about which its stretches keep their relative spread."""
    whole = errors.mean(1, keepdims=True)
    floored = np.maximum(whole, EXACT)
    return np.log(floored) + (errors - whole) / floored


def _cell(
    rows: pd.DataFrame, judged: Headline, model: str, rival: str, budget: int, cells: int
) -> dict[str, Any]:
    """Judge a model against a rival, on all the seeds that the model has."""
    look = rows.loc[rows["model"] == model, "seed"].max() + 1
    rows = rows[rows["seed"] < look]
    (paired,) = comparisons(rows, judged, [(model, rival)])
    medians = headline_scores(rows, judged).median()
    as_ratio = judged.metric not in (*MARGINS, "return")
    differences, margin = paired.scores - paired.baseline, MARGIN
    if as_ratio:
        differences, margin = _logarithms(paired.scores) - _logarithms(paired.baseline), log(FACTOR)
    elif judged.metric == "return":
        margin = RETURN_MARGIN * abs(medians[rival] - medians[RANDOM_POLICY])
    sign = 1 if judged.higher_is_better else -1
    standing, lead = decide(sign * differences, margin, look, budget, cells)
    # A lost run may have been the worst, so the side that lost it can't come out ahead or level.
    model_lost, rival_lost = paired.pair.isna().any()
    if paired.wanders or (model_lost and standing != LOSES) or (rival_lost and standing != WINS):
        standing = OPEN
    ends = [np.nan, np.nan] if paired.wanders else sorted([sign * lead.low, sign * lead.high])
    numbers = np.array([sign * lead.mean, *ends])
    difference, low, high = np.exp(numbers) if as_ratio else numbers
    return {
        "model": model,
        "standing": standing,
        "metric": judged.name,
        "score": medians[model],
        "rival": rival,
        "rival_score": medians[rival],
        "scale": "ratio" if as_ratio else "difference",
        "difference": difference,
        "low": low,
        "high": high,
        "seeds": look,
        "ahead": int((sign * differences.mean(1) > 0).sum()),
        "lost": look - lead.seeds,
        "wanders": paired.wanders,
    }


def _best_rival(entry: Entry, rows: pd.DataFrame, judged: Headline) -> str:
    """The classical row with the best median, and of equal ones that with the best mean.

    Choosing it on test data makes a win harder. The trivial predictors count, since beating a rival
    that is worse than those shows nothing.
    """
    rivals = [*entry.rivals, *REGRESSIONS, *TRIVIAL]
    centres = headline_scores(rows, judged).reindex(columns=rivals).agg(["median", "mean"]).T
    return centres.sort_values(["median", "mean"], ascending=not judged.higher_is_better).index[0]


def standings(entries: Sequence[Entry], table: pd.DataFrame) -> pd.DataFrame:
    """A row for each cell of the map, judged on the seeds that `table` has."""
    count, cells = sum(len(entry.columns) for entry in entries), []
    for entry in entries:
        rows = table[table["task"] == entry.name]
        judged = headline(rows)
        rival = _best_rival(entry, rows, judged)
        helpful = credited(*entry.controlled(rows))
        for family, model in entry.columns.items():
            cell = _cell(rows, judged, model, rival, entry.experiment.protocol.seeds, count)
            cell["ingredients"] = ", ".join(helpful.get(model, ()))
            cells.append({"task": entry.name, "family": family} | cell)
    found = pd.DataFrame(cells)
    return found.assign(verdict=[sentence(cell) for cell in found.itertuples()])


def written(score: float) -> str:
    """A score with three digits, or as a whole number if it has more."""
    return f"{score:,.0f}" if abs(score) >= 99.95 else f"{score:#.3g}"


def in_numbers(cell: Any) -> tuple[str, str]:
    """A cell's difference and its interval, for reading."""
    as_ratio = cell.scale == "ratio"
    mean, low, high = (
        written(number) if as_ratio else signed(round(number, 4), digits=2)
        for number in (cell.difference, cell.low, cell.high)
    )
    interval = "no interval" if isnan(cell.low) else f"{low} to {high}"
    return "-" if isnan(cell.difference) else TIMES * as_ratio + mean, interval


def sentence(cell: Any) -> str:
    """A cell in words."""
    words = f"{cell.model} {_VERBS[cell.standing]} {cell.rival}, over {cell.seeds} seeds."
    difference, interval = in_numbers(cell)
    if cell.scale == "ratio":
        words += f" Its {cell.metric} is {written(cell.difference)} times the rival's ({interval})."
    else:
        words += f" Its {cell.metric} differs from the rival's by {difference} ({interval})."
    if cell.standing in (WINS, LOSES):
        words += f" It is ahead in {cell.ahead} of the {cell.seeds} seeds."
    if cell.lost:
        words += f" One of the two has no score in {cell.lost} of them."
    return f"{words} There is {WANDERING}." if cell.wanders else words


def as_grid(cells: pd.DataFrame) -> pd.DataFrame:
    """The map as text, in three lines a task."""
    blocks = []
    for task, own in cells.groupby("task", sort=False):
        rival = own["rival"].iloc[0].partition(":")[0]
        block = {"task": [task, f"  {own['metric'].iloc[0]}", f"  against {rival}"]}
        block |= {cell.family: [cell.standing, *in_numbers(cell)] for cell in own.itertuples()}
        blocks.append(pd.DataFrame(block))
    return pd.concat(blocks).fillna("")
