"""One task's results as mean and spread over seeds, a row a model."""

import pandas as pd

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


def _mean_and_spread(values: pd.Series, digits: str) -> str:
    if values.empty:
        return "-"
    mean, spread = (
        f"{x:{digits}}".rstrip(".") for x in (values.mean(skipna=False), values.std(skipna=False))
    )
    return mean if values.nunique(dropna=False) == 1 else f"{mean} ± {spread}"


def _cell(scores: pd.DataFrame, name: str, digits: str) -> str:
    metric, horizon = metric_and_horizon(name)
    chosen = scores[scores["metric"] == metric]
    values = (chosen if horizon is None else chosen[chosen["horizon"] == horizon])["value"]
    if metric == "learning_rate":  # a mean would be a rate that no run used
        return ", ".join(f"{rate:{digits}}" for rate in sorted(set(values))) or "-"
    return _mean_and_spread(values, digits)


def _forecast_columns(table: pd.DataFrame) -> dict[str, str]:
    metric = main_metric(table)
    present = set(table["metric"].unique())
    horizons = set(table.loc[table["metric"] == metric, "horizon"])
    longest = max(horizons - {"free"}, default=1)
    names = [metric] + [
        f"{metric}@{horizon}" for horizon in (longest, "free") if horizon in horizons - {1}
    ]
    # Four decimals would print an error in small units as zero.
    columns = dict.fromkeys(names, ".4f" if metric == "accuracy" else "#.3g")
    if GOAL in present:
        columns = {GOAL: ".4f"} | columns
    if metric == "nrmse":
        free = table.loc[table["horizon"] == "free", "metric"].unique()
        own = [f"{name}@free" for name in free if name.startswith("rmse[")]
        columns |= dict.fromkeys(
            own if 1 < len(own) <= MAX_SUMMARISED_COLUMNS else ["rmse@free"], "#.3g"
        )
    columns["nll"] = "#.3g"
    if "coverage" in present:
        columns |= dict.fromkeys(["coverage", *[f"coverage@{longest}"] * (longest > 1)], ".3f")
    if "crps" in present:
        columns["crps"] = "#.3g"
    if "fidelity" in present:
        columns[f"fidelity@{longest}"] = QUANTUM_SCORES["fidelity"]
    for name in PLAN_SCORES:
        columns |= {
            f"{name}@{depth}": "#.4g"
            for depth in table.loc[table["metric"] == name, "horizon"].sort_values()[-1:]
        }
    return columns | {"score": ".4f"} if "score" in present else columns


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
    return {name: digits for name, digits in scores.items() if name in present}


def summarise_quantum(table: pd.DataFrame) -> pd.DataFrame:
    """Summarise one task's rows of `QUANTUM_SCORES`, at their longest horizon."""
    longest, scores = table["horizon"].max(), _among(QUANTUM_SCORES, set(table["metric"]))
    return _summary(table, {f"{name}@{longest}": digits for name, digits in scores.items()})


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
