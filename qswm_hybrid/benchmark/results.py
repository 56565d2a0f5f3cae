"""Records as the table of results.csv, and that table as mean and spread over seeds."""

from collections.abc import Iterable

import pandas as pd

from qswm_hybrid.benchmark.runs import Record

COLUMNS = ["task", "model", "seed", "metric", "horizon", "value"]
FAILED = "failed"
COSTS = ("parameters", "fit_seconds")


def _metric_and_horizon(name: str) -> tuple[str, int | str | None]:
    metric, _, horizon = name.partition("@")
    if metric in (*COSTS, FAILED):
        return metric, None
    return metric, horizon if horizon == "free" else int(horizon or 1)


def tabulate(records: Iterable[Record]) -> pd.DataFrame:
    """One row a score. `horizon` is a number of steps, "free", or None; a failed run is one row, `failed` = 1."""
    rows = []
    for record in records:
        scores = {FAILED: 1.0} if record["error"] else record["scores"]
        values = {_metric_and_horizon(name): value for name, value in scores.items()}
        rows += [(record["task"], record["model"], record["seed"], *key, value) for key, value in values.items()]
    types = {"task": "str", "model": "str", "seed": int, "metric": "str", "value": float}
    return pd.DataFrame(rows, columns=COLUMNS, dtype=object).astype(types)


def failures(records: Iterable[Record]) -> list[dict[str, object]]:
    """Which runs failed, and why."""
    return [
        {"task": record["task"], "model": record["model"], "seed": record["seed"], "error": record["error"]}
        for record in records
        if record["error"]
    ]


def main_metric(table: pd.DataFrame) -> str:
    """The metric that every forecaster of this task has: `rmse` for real values, else `accuracy`."""
    return "rmse" if (table["metric"] == "rmse").any() else "accuracy"


def _mean_and_spread(values: pd.Series, digits: str) -> str:
    if values.empty:
        return "-"
    mean, spread = (f"{x:{digits}}".rstrip(".") for x in (values.mean(skipna=False), values.std(skipna=False)))
    return mean if values.nunique(dropna=False) == 1 else f"{mean} ± {spread}"


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    """One task's headline scores as text, a row a model: mean ± standard deviation over the seeds that finished."""
    metric = main_metric(table)
    horizons = set(table.loc[table["metric"] == metric, "horizon"])
    longest = max(horizons - {"free"}, default=1)
    names = [metric] + [f"{metric}@{horizon}" for horizon in (longest, "free") if horizon in horizons - {1}]
    # Four decimals would print an error in small units as zero.
    columns = dict.fromkeys(names, "#.3g" if metric == "rmse" else ".4f") | {"nll": "#.3g"}
    columns |= {"parameters": ",.0f", "fit_seconds": ".1f"}

    rows = []
    for model, scores in table.groupby("model", sort=False):
        row = {"model": model}
        for name, digits in columns.items():
            wanted, horizon = _metric_and_horizon(name)
            chosen = scores[scores["metric"] == wanted]
            chosen = chosen if horizon is None else chosen[chosen["horizon"] == horizon]
            row[name] = _mean_and_spread(chosen["value"], digits)
        if (table["metric"] == FAILED).any():
            row[FAILED] = f"{(scores['metric'] == FAILED).sum()} of {scores['seed'].nunique()}"
        rows.append(row)
    return pd.DataFrame(rows)
