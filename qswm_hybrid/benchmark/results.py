"""The runs' results as the table of results.csv."""

import os
from collections.abc import Iterable
from html import escape

import pandas as pd

from qswm_hybrid.benchmark.analysis.scores import FAILED, metric_and_horizon
from qswm_hybrid.benchmark.analysis.summary import summarise
from qswm_hybrid.benchmark.analysis.trivial import trivial_mark
from qswm_hybrid.benchmark.ingredients import findings
from qswm_hybrid.benchmark.running.runs import Result
from qswm_hybrid.benchmark.verdict import EXPLANATION, Pairs, as_text, verdicts
from qswm_hybrid.support.errors import QSWMError

COLUMNS = ["task", "model", "seed", "metric", "horizon", "value"]


class Results(pd.DataFrame):
    """The scores of a whole experiment.

    Jupyter shows their summary; whatever is made from them is a plain frame.
    """

    def _repr_html_(self) -> str | None:
        # changed in place
        if self.empty or list(self.columns) != COLUMNS or self.duplicated(COLUMNS[:-1]).any():
            return super()._repr_html_()
        parts = [f"<p><strong>{escape(paragraph)}</strong></p>" for paragraph in findings(self)]
        for task, rows in self.groupby("task", sort=False):
            parts += [f"<h4>{escape(task)}</h4>", _html(summarise(rows))]
            parts += [f"<p>{escape(note)}</p>" for note in notes_on(self, task)]
        if not (found := verdicts(self)).empty:
            parts += ["<h4>Verdict</h4>", _html(as_text(found)), f"<p>{escape(EXPLANATION)}</p>"]
        parts.append(
            f"<p>A summary of {len(self):,} rows with the columns {', '.join(COLUMNS)}.</p>"
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def notes_on(table: pd.DataFrame, task: str) -> list[str]:
    """What a reader must know of one task's scores: that it is trivial, and what `compare` noted of
    its data and its fits.
    """
    mark = trivial_mark(table[table["task"] == task])
    return [*filter(None, [mark]), *table.attrs.get("notes", {}).get(task, ())]


def _html(table: pd.DataFrame) -> str:
    return table.to_html(index=False, border=0)


def _typed(rows: Iterable[tuple[object, ...]]) -> Results:
    types = {"task": "str", "model": "str", "seed": int, "metric": "str", "value": float}
    return Results(pd.DataFrame(rows, columns=COLUMNS, dtype=object).astype(types))


def read_results(path: str | os.PathLike[str]) -> pd.DataFrame:
    """The table in a results.csv of any version, for `verdicts`, `findings` and `summarise`."""
    cells = pd.read_csv(path, dtype=str, keep_default_na=False)
    if list(cells.columns) != COLUMNS:
        raise QSWMError(f"{path} isn't a table of results, whose columns are {', '.join(COLUMNS)}.")
    return _typed(
        (
            task,
            model,
            int(seed),
            metric,
            int(horizon) if horizon.isdigit() else horizon or None,
            float(value or "nan"),
        )
        for task, model, seed, metric, horizon, value in cells.itertuples(index=False)
    )


def tabulate(results: Iterable[Result], pairs: Pairs | None = None) -> pd.DataFrame:
    """One row a score.

    `horizon` is a number of steps, "free", or None; a failed run is one row, `failed` = 1.

    `pairs`, kept in `attrs["pairs"]`, are the (model, baseline) names that the table's verdicts
    compare. `attrs["notes"]` has the notes of each task's runs, each of them once.
    """
    rows = []
    notes: dict[str, dict[str, None]] = {}
    for result in results:
        notes.setdefault(result["task"], {}).update(dict.fromkeys(result["notes"]))
        scores = {FAILED: 1.0} if result["error"] else result["scores"]
        values = {metric_and_horizon(name): value for name, value in scores.items()}
        rows += [
            (result["task"], result["model"], result["seed"], *key, value)
            for key, value in values.items()
        ]
    table = _typed(rows)
    table.attrs["notes"] = {task: list(own) for task, own in notes.items()}
    if pairs is not None:
        table.attrs["pairs"] = list(pairs)
    return table


def failures(results: Iterable[Result]) -> list[dict[str, object]]:
    """Which runs failed, and why."""
    return [
        {
            "task": result["task"],
            "model": result["model"],
            "seed": result["seed"],
            "error": result["error"],
        }
        for result in results
        if result["error"]
    ]
