"""The map: on each task, how each family stands against the best classical rival, and which ingredient mattered."""

from collections.abc import Sequence

import pandas as pd

from qswm_hybrid.benchmark.ingredients import credited
from qswm_hybrid.benchmark.runs import RIDGE
from qswm_hybrid.benchmark.standard.preset import Entry
from qswm_hybrid.benchmark.verdict import headline, headline_scores, verdicts

WINS, TIES, LOSES, OPEN = "wins", "ties", "loses", "undecided"
_RIVAL = "the best classical rival"
_COLUMNS = ["task", "family", "model", "standing", "metric", "score", "rival", "rival_score", "ingredients", "verdict"]


def _standing(verdict: str) -> str:
    same = "both are perfect" in verdict or "the same score" in verdict
    if verdict.startswith("equal") or (same and "has no score" not in verdict):
        return TIES
    return WINS if verdict.startswith("better") else LOSES if verdict.startswith("worse") else OPEN


def best_rival(entry: Entry, table: pd.DataFrame) -> str:
    """The classical row with the best mean score. Choosing it on the test data can only make a win harder."""
    means = headline_scores(table).mean().reindex([*entry.rivals, RIDGE]).dropna()
    if means.empty:
        return entry.rivals[0]
    return means.idxmax() if headline(table).higher_is_better else means.idxmin()


def standings(entries: Sequence[Entry], table: pd.DataFrame) -> pd.DataFrame:
    """A row for each cell of the map. Holm's correction covers all of them together."""
    tasks = {entry.name: table[table["task"] == entry.name] for entry in entries}
    rivals = {entry.name: best_rival(entry, tasks[entry.name]) for entry in entries}
    renamed = []
    for entry in entries:
        rows = tasks[entry.name]
        for column, model in (entry.columns | {_RIVAL: rivals[entry.name]}).items():
            renamed.append(rows[rows["model"] == model].assign(model=column))
    columns = dict.fromkeys(column for entry in entries for column in entry.columns)
    found = verdicts(pd.concat(renamed), [(column, _RIVAL) for column in columns])
    verdict = found.groupby(["task", "model"])["verdict"].last()  # that on the headline
    cells = []
    for entry in entries:
        rows, rival = tasks[entry.name], rivals[entry.name]
        means = headline_scores(rows).mean()
        helpful = credited(rows, entry.experiment.pairs)
        for column, model in entry.columns.items():
            words = verdict[entry.name, column]
            scores = headline(rows).name, means[model], rival, means[rival]
            cells.append(
                (entry.name, column, model, _standing(words), *scores, ", ".join(helpful.get(model, ())), words)
            )
    return pd.DataFrame(cells, columns=_COLUMNS)


def as_grid(cells: pd.DataFrame) -> pd.DataFrame:
    """The map as text, a row a task."""
    words = cells["standing"] + " " + cells["score"].map("{:.3g}".format)
    grid = cells.assign(words=words).pivot(index="task", columns="family", values="words")
    grid = grid.reindex(index=cells["task"].unique(), columns=cells["family"].unique()).fillna("-")
    first = cells.groupby("task", sort=False).first()
    rivals = [f"{rival.partition(':')[0]} {score:.3g}" for rival, score in first[["rival", "rival_score"]].to_numpy()]
    grid.insert(0, "best classical", rivals)
    grid.insert(0, "metric", first["metric"])
    return grid.reset_index()
