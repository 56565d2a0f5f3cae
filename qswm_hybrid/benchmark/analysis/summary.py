"""One task's results as mean and spread over seeds, a row a model."""

import pandas as pd

from qswm_hybrid.benchmark.analysis.headlines import judged_on
from qswm_hybrid.benchmark.analysis.scores import (
    COSTS,
    COUNT_SCORES,
    FAILED,
    GOAL,
    PLAN_SCORES,
    QUANTUM_SCORES,
    RECORD_SCORES,
    TICK_SCORES,
    metric_and_horizon,
)

MAX_SUMMARISED_COLUMNS = 4


def main_metric(table: pd.DataFrame) -> str:
    """The metric that one task's rollouts are followed by: `nrmse` for real values, else
    `accuracy`.
    """
    present = set(table["metric"].unique())
    return next((metric for metric in ("nrmse", "rmse") if metric in present), "accuracy")


def _cell(scores: pd.DataFrame, name: str, digits: str) -> str:
    metric, horizon = metric_and_horizon(name)
    chosen = scores[scores["metric"] == metric]
    values = (chosen if horizon is None else chosen[chosen["horizon"] == horizon])["value"]
    if values.empty:
        return "-"
    if metric == "learning_rate":  # a mean would be a rate that no run used
        return ", ".join(f"{rate:{digits}}" for rate in sorted(set(values)))
    mean = f"{values.mean(skipna=False):{digits}}".rstrip(".")
    spread = f"{values.std(skipna=False):{digits}}".rstrip(".")
    return mean if values.nunique(dropna=False) == 1 else f"{mean} ± {spread}"


def _forecast_columns(table: pd.DataFrame) -> dict[str, str]:
    """The forecasts' scores that a summary shows, each with its digits."""
    metric, present = main_metric(table), set(table["metric"].unique())
    horizons = set(table.loc[table["metric"] == metric, "horizon"])
    longest = max(horizons - {"free"}, default=1)
    judged = [each.horizon for each in judged_on(table) if each.horizon != "free"]
    shown = (*judged, longest, "free")
    further = [f"{metric}@{each}" for each in shown if each in horizons - {1}]
    columns = _among({GOAL: ".4f"}, present)
    # Four decimals would print an error in small units as zero.
    columns |= dict.fromkeys([metric, *further], ".4f" if metric == "accuracy" else "#.3g")
    if metric == "nrmse":
        free = table.loc[table["horizon"] == "free", "metric"].unique()
        own = [f"{name}@free" for name in free if name.startswith("rmse[")]
        few = 1 < len(own) <= MAX_SUMMARISED_COLUMNS
        columns |= dict.fromkeys(own if few else ["rmse@free"], "#.3g")
    covered = ["coverage", f"coverage@{longest}"] if longest > 1 else ["coverage"]
    depth = max(table.loc[table["metric"].isin(PLAN_SCORES), "horizon"], default=1)
    others = {
        **dict.fromkeys(covered, ".3f"),
        "crps": "#.3g",
        f"fidelity@{longest}": QUANTUM_SCORES["fidelity"],
        **{f"{name}@{depth}": "#.4g" for name in PLAN_SCORES},
        "score": ".4f",
    }
    return columns | {"nll": "#.3g"} | _among(others, present)


def _summary(table: pd.DataFrame, columns: dict[str, str]) -> pd.DataFrame:
    """Write a row for each model, with the digits that `columns` gives each score."""
    rows = []
    for model, scores in table.groupby("model", sort=False):
        row = {name: _cell(scores, name, digits) for name, digits in columns.items()}
        if (table["metric"] == FAILED).any():
            row[FAILED] = f"{(scores['metric'] == FAILED).sum()} of {scores['seed'].nunique()}"
        rows.append({"model": model} | row)
    return pd.DataFrame(rows)


def _among(scores: dict[str, str], present: set[str]) -> dict[str, str]:
    return {name: digits for name, digits in scores.items() if name.partition("@")[0] in present}


def summarise_quantum(table: pd.DataFrame) -> pd.DataFrame:
    """Summarise one task's rows of `QUANTUM_SCORES`, at their longest horizon."""
    longest = {f"{name}@{table['horizon'].max()}": x for name, x in QUANTUM_SCORES.items()}
    return _summary(table, _among(longest, set(table["metric"])))


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    """One task's scores and costs as text, a row a model: mean ± standard deviation over the seeds
    that finished.
    """
    present = set(table["metric"].unique())
    if "rows" in present:
        columns = {"rmse": "#.3g"} | _among(RECORD_SCORES, present)
    else:
        columns = dict(COUNT_SCORES) if "deviance" in present else _forecast_columns(table)
    return _summary(table, _among(TICK_SCORES, present) | columns | _among(COSTS, present))
