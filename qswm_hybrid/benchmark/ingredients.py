"""What a quantum model's controls show that its step, coherence and entanglement each add."""

from collections.abc import Iterator
from math import isnan
from typing import Any

import pandas as pd

from qswm_hybrid.benchmark.analysis.headlines import NEAR_SHARE, headline, headline_scores
from qswm_hybrid.benchmark.analysis.trivial import near_trivial
from qswm_hybrid.benchmark.running.runs import TRIVIAL
from qswm_hybrid.benchmark.running.specs import CONTROL
from qswm_hybrid.benchmark.verdict import Pairs, signed, verdicts

NO_STEP, MATCHED = "no step", "matched classical"
INGREDIENTS = {"Coherence": ("dephased",), "Entanglement": ("no entangling gates", "product state")}
# This control keeps the gates that prepare the state, which may entangle, so it tests less than
# entanglement.
_NARROWER = {"no entangling gates": "The step's use of entangling gates"}
EXPLANATION = (
    "Each control lacks one thing, and is trained as its model is. An ingredient is credited only"
    " if the model is shown better than the control that lacks it and, where it has networks, "
    f'than "{NO_STEP}".'
)

# only a model with an encoder and heads has these controls
_WITH_NETWORKS = {NO_STEP, MATCHED, "frozen step"}


def findings(table: pd.DataFrame, pairs: Pairs | None = None) -> list[str]:
    """A paragraph for each model with controls on each task. See `verdicts` for the arguments."""
    several = table["task"].nunique() > 1
    return [
        f"{model}{f' on {task}' * several}: "
        f"{' '.join(_sentences(controls, table[table['task'] == task]))}"
        for task, model, controls in _against_controls(table, pairs)
    ]


def credited(table: pd.DataFrame, pairs: Pairs | None = None) -> dict[str, list[str]]:
    """For each model with controls on one task, the ingredients that were shown to help."""
    names = {NO_STEP: "the step", "dephased": "coherence"} | dict.fromkeys(
        INGREDIENTS["Entanglement"], "entangling"
    )
    return {
        model: [
            name
            for label, name in names.items()
            if _creditable(controls) and _is(controls.get(label), "better")
        ]
        for _, model, controls in _against_controls(table, pairs)
    }


def _against_controls(
    table: pd.DataFrame, pairs: Pairs | None
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield each task and model that has controls, with each control's row of `verdicts`."""
    for (task, model), found in verdicts(table, pairs).groupby(["task", "model"], sort=False):
        prefix = f"{model}{CONTROL}"
        rows = found[found["metric"] == headline(table[table["task"] == task]).name]
        controls = {
            row.baseline.removeprefix(prefix): row
            for row in rows.itertuples()
            if row.baseline.startswith(prefix)
        }
        if controls:
            yield task, model, controls


def _creditable(controls: dict[str, Any]) -> bool:
    return _is(controls.get(NO_STEP), "better") or not controls.keys() & _WITH_NETWORKS


def _sentences(controls: dict[str, Any], table: pd.DataFrame) -> list[str]:
    """`controls` has the row of `verdicts` for each control's label."""
    step = controls.get(NO_STEP)
    creditable = _creditable(controls)
    sentences = []
    if trivial := _near_trivial(next(iter(controls.values())).model, table):
        sentences.append(trivial)
    elif step is not None and not _is(step, "better") and not _is(step, "no verdict"):
        sentences.append(_share_of_networks(step, table))
    sentences.append(_finding("The quantum step", (NO_STEP,), controls, creditable=True))
    sentences += [
        _finding(name, labels, controls, creditable) for name, labels in INGREDIENTS.items()
    ]
    if _is(step, "better") and (matched := controls.get(MATCHED)) is not None:
        relation = "is" if _is(matched, "better") else "was not shown to be"
        evidence = _evidence(MATCHED, matched)
        sentences.append(
            f"The model {relation} better than a classical one of its size ({evidence})."
        )
    return sentences


def _is(row: Any, verdict: str) -> bool:
    return row is not None and row.verdict.startswith(verdict)


def _near_trivial(model: str, table: pd.DataFrame) -> str | None:
    """A sentence if the model gains too little over the best trivial predictor for any part to be
    doing the work.
    """
    judged = headline(table)
    near = near_trivial(model, headline_scores(table).mean(), judged)
    if near is None:
        return None
    relation = "barely beats" if near.gain > 0 else "does not beat"
    scores = f"{judged.name} {' against '.join(reversed(near.scores))}"
    return (
        f'The model {relation} the trivial predictor "{near.name}" ({scores}), '
        "so its controls say little."
    )


def _share_of_networks(step: Any, table: pd.DataFrame) -> str:
    """What `no step` shows of the model's gain over a trivial predictor, where the step has no
    credit.
    """
    means = headline_scores(table).mean()
    sign = 1 if headline(table).higher_is_better else -1
    merits = sign * means
    gain = merits[step.model] - merits.reindex(TRIVIAL).max()
    gain = gain if gain > 0 else 0
    added = sign * step.difference
    at_most = added if isnan(step.low) else max(sign * step.low, sign * step.high)
    if at_most > gain or "too few seeds" in step.verdict:
        return (
            "Nothing was shown: these seeds can't rule out that the networks do it all, or that "
            "the step does."
        )
    if added <= NEAR_SHARE * gain and at_most <= gain / 2:
        return "The networks do the work."
    return "These seeds can't rule out that the networks do it all."


def _finding(
    ingredient: str, labels: tuple[str, ...], controls: dict[str, Any], creditable: bool
) -> str:
    label = next((label for label in labels if label in controls), None)
    if label is None:
        return f"{ingredient} is untested: no control lacks it."
    row = controls[label]
    ingredient = _NARROWER.get(label, ingredient)
    if _is(row, "no verdict"):
        return f"{ingredient} is untested: {row.verdict.removeprefix('no verdict: ')}."
    if "too few seeds" in row.verdict:
        finding = "is untested: too few seeds to rule out chance"
    elif _is(row, "worse"):
        finding = "adds nothing, and the model is better without it"
    elif _is(row, "equal"):
        finding = f"was not shown to add anything: the two are {row.verdict}"
    elif not _is(row, "better"):
        finding = "was not shown to add anything"
    elif creditable:
        finding = "was shown to help"
    else:
        return (
            f'{ingredient} gets no credit, since the model was not shown better than "{NO_STEP}".'
        )
    return f"{ingredient} {finding} ({_evidence(label, row)})."


def _evidence(label: str, row: Any) -> str:
    interval = (
        "in every seed" if isnan(row.low) else f"interval {signed(row.low)} to {signed(row.high)}"
    )
    if _is(row, "no verdict"):
        return row.verdict
    return f'a difference of {signed(row.difference)} in {row.metric} from "{label}", {interval}'
