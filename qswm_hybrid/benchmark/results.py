"""Records as the table of results.csv, and that table as mean and spread over seeds."""

import os
import re
from collections.abc import Iterable
from html import escape

import pandas as pd

from qswm_hybrid.benchmark.ingredients import findings
from qswm_hybrid.benchmark.runs import Record
from qswm_hybrid.benchmark.verdict import EXPLANATION, GOAL, Pairs, as_text, trivial_mark, verdicts
from qswm_hybrid.support.errors import QSWMError

COLUMNS = ["task", "model", "seed", "metric", "horizon", "value"]
FAILED = "failed"
MAX_SUMMARISED_COLUMNS = 4
COUNT_SCORES = {"deviance": ",.1f", "deviance_per_circuit": ",.3f", "circuits": ",.0f"}
RECORD_SCORES = {"chi_square": ",.3f", "rows": ",.0f"}
PLAN_SCORES = ("return", "success_rate", "final_fidelity")
QUANTUM_SCORES = {"fidelity": ".4f", "trace_distance": "#.3g", "expectation_error": "#.3g", "divergence": "#.3g"}
COSTS = {
    "parameters": ",.0f",
    "fit_seconds": ".1f",
    "search_seconds": ".1f",
    "learning_rate": ".2g",
    "qubits": ".0f",
    "depth": ",.0f",
    "two_qubit_gates": ",.0f",
}


class Results(pd.DataFrame):
    """The scores of a whole experiment. Jupyter shows their summary; whatever is made from them is a plain frame."""

    def _repr_html_(self) -> str | None:
        if self.empty or list(self.columns) != COLUMNS or self.duplicated(COLUMNS[:-1]).any():  # changed in place
            return super()._repr_html_()
        parts = [f"<p><strong>{escape(paragraph)}</strong></p>" for paragraph in findings(self)]
        for task, rows in self.groupby("task", sort=False):
            parts += [f"<h4>{escape(task)}</h4>", _html(summarise(rows))]
            parts += [f"<p>{escape(note)}</p>" for note in notes_on(self, task)]
        if not (found := verdicts(self)).empty:
            parts += ["<h4>Verdict</h4>", _html(as_text(found)), f"<p>{escape(EXPLANATION)}</p>"]
        parts.append(f"<p>A summary of {len(self):,} rows with the columns {', '.join(COLUMNS)}.</p>")
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def notes_on(table: pd.DataFrame, task: str) -> list[str]:
    """What a reader must know of one task's scores: that it is trivial, and what `compare` noted of its data."""
    mark = trivial_mark(table[table["task"] == task])
    return [*filter(None, [mark]), *table.attrs.get("notes", {}).get(task, ())]


def _html(table: pd.DataFrame) -> str:
    return table.to_html(index=False, border=0)


def _metric_and_horizon(name: str) -> tuple[str, int | str | None]:
    if name in (*COUNT_SCORES, *RECORD_SCORES, *COSTS, FAILED, GOAL) or name.startswith("probe_"):
        return name, None
    metric, _, horizon = name.rpartition("@") if re.search(r"@(\d+|free)$", name) else (name, "", "1")
    return metric, horizon if horizon == "free" else int(horizon)


def _typed(rows: Iterable[tuple[object, ...]]) -> Results:
    types = {"task": "str", "model": "str", "seed": int, "metric": "str", "value": float}
    return Results(pd.DataFrame(rows, columns=COLUMNS, dtype=object).astype(types))


def read_results(path: str | os.PathLike[str]) -> pd.DataFrame:
    """The table in a results.csv of any version, for `verdicts`, `findings` and `summarise`."""
    cells = pd.read_csv(path, dtype=str, keep_default_na=False)
    if list(cells.columns) != COLUMNS:
        raise QSWMError(f"{path} isn't a table of results, whose columns are {', '.join(COLUMNS)}.")
    return _typed(
        (task, model, int(seed), metric, int(horizon) if horizon.isdigit() else horizon or None, float(value or "nan"))
        for task, model, seed, metric, horizon, value in cells.itertuples(index=False)
    )


def tabulate(records: Iterable[Record], pairs: Pairs | None = None) -> pd.DataFrame:
    """One row a score. `horizon` is a number of steps, "free", or None; a failed run is one row, `failed` = 1.

    `pairs`, kept in `attrs["pairs"]`, are the (model, baseline) names that the table's verdicts compare.
    """
    rows = []
    for record in records:
        scores = {FAILED: 1.0} if record["error"] else record["scores"]
        values = {_metric_and_horizon(name): value for name, value in scores.items()}
        rows += [(record["task"], record["model"], record["seed"], *key, value) for key, value in values.items()]
    table = _typed(rows)
    if pairs is not None:
        table.attrs["pairs"] = list(pairs)
    return table


def failures(records: Iterable[Record]) -> list[dict[str, object]]:
    """Which runs failed, and why."""
    return [
        {"task": record["task"], "model": record["model"], "seed": record["seed"], "error": record["error"]}
        for record in records
        if record["error"]
    ]


def main_metric(table: pd.DataFrame) -> str:
    """The metric that one task's rollouts are followed by: `nrmse` for real values, else `accuracy`."""
    present = set(table["metric"].unique())
    return next((metric for metric in ("nrmse", "rmse") if metric in present), "accuracy")


def _mean_and_spread(values: pd.Series, digits: str) -> str:
    if values.empty:
        return "-"
    mean, spread = (f"{x:{digits}}".rstrip(".") for x in (values.mean(skipna=False), values.std(skipna=False)))
    return mean if values.nunique(dropna=False) == 1 else f"{mean} ± {spread}"


def _cell(scores: pd.DataFrame, name: str, digits: str) -> str:
    metric, horizon = _metric_and_horizon(name)
    chosen = scores[scores["metric"] == metric]
    values = (chosen if horizon is None else chosen[chosen["horizon"] == horizon])["value"]
    if metric == "learning_rate":  # a mean would be a rate that no run used
        return ", ".join(f"{rate:{digits}}" for rate in sorted(set(values))) or "-"
    return _mean_and_spread(values, digits)


def _forecast_columns(table: pd.DataFrame) -> dict[str, str]:
    metric = main_metric(table)
    horizons = set(table.loc[table["metric"] == metric, "horizon"])
    longest = max(horizons - {"free"}, default=1)
    names = [metric] + [f"{metric}@{horizon}" for horizon in (longest, "free") if horizon in horizons - {1}]
    # Four decimals would print an error in small units as zero.
    columns = dict.fromkeys(names, ".4f" if metric == "accuracy" else "#.3g")
    if (table["metric"] == GOAL).any():
        columns = {GOAL: ".4f"} | columns
    if metric == "nrmse":
        free = table.loc[table["horizon"] == "free", "metric"].unique()
        own = [f"{name}@free" for name in free if name.startswith("rmse[")]
        columns |= dict.fromkeys(own if 1 < len(own) <= MAX_SUMMARISED_COLUMNS else ["rmse@free"], "#.3g")
    columns["nll"] = "#.3g"
    if (table["metric"] == "coverage").any():
        columns |= dict.fromkeys(["coverage", *[f"coverage@{longest}"] * (longest > 1)], ".3f")
    if (table["metric"] == "crps").any():
        columns["crps"] = "#.3g"
    if (table["metric"] == "fidelity").any():
        columns[f"fidelity@{longest}"] = QUANTUM_SCORES["fidelity"]
    for name in PLAN_SCORES:
        columns |= {
            f"{name}@{depth}": "#.4g" for depth in table.loc[table["metric"] == name, "horizon"].sort_values()[-1:]
        }
    return columns | {"score": ".4f"} if (table["metric"] == "score").any() else columns


def summarise_quantum(table: pd.DataFrame) -> pd.DataFrame:
    """Like `summarise`, for those of `QUANTUM_SCORES` that one task has, at its longest horizon."""
    table = table[table["metric"].isin(list(QUANTUM_SCORES))]
    longest, present = table["horizon"].max(), set(table["metric"])
    columns = {f"{name}@{longest}": digits for name, digits in QUANTUM_SCORES.items() if name in present}
    return pd.DataFrame(
        {"model": model} | {name: _cell(scores, name, digits) for name, digits in columns.items()}
        for model, scores in table.groupby("model", sort=False)
    )


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    """One task's scores and costs as text, a row a model: mean ± standard deviation over the seeds that finished."""
    present = set(table["metric"].unique())
    if "rows" in present:
        columns = {"rmse": "#.3g"} | {name: digits for name, digits in RECORD_SCORES.items() if name in present}
    else:
        columns = dict(COUNT_SCORES) if "deviance" in present else _forecast_columns(table)
    columns |= {cost: digits for cost, digits in COSTS.items() if cost in present}

    rows = []
    for model, scores in table.groupby("model", sort=False):
        row = {"model": model} | {name: _cell(scores, name, digits) for name, digits in columns.items()}
        if FAILED in present:
            row[FAILED] = f"{(scores['metric'] == FAILED).sum()} of {scores['seed'].nunique()}"
        rows.append(row)
    return pd.DataFrame(rows)
