"""What the report shows of one task, for each kind of task."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from gymnasium.spaces import MultiBinary
from matplotlib.figure import Figure

from qswm_hybrid.benchmark.analysis.scores import COSTS, PLAN_SCORES, QUANTUM_SCORES
from qswm_hybrid.benchmark.analysis.summary import main_metric, summarise, summarise_quantum
from qswm_hybrid.benchmark.report import figures
from qswm_hybrid.benchmark.report.page import Section
from qswm_hybrid.benchmark.report.sweep_sections import (
    OPENINGS,
    STEPS,
    ability_sections,
    condition_sections,
    errors_by_step,
    sweep_sections,
)
from qswm_hybrid.benchmark.results import failures, tabulate
from qswm_hybrid.benchmark.running.runs import (
    REFERENCE_SIMULATOR,
    TRIVIAL,
    TRUE_MODEL,
    UNTRAINED,
    Result,
    Task,
)
from qswm_hybrid.benchmark.running.specs import ModelSpec, Protocol
from qswm_hybrid.benchmark.tasks.conditions import OPENING_ROW
from qswm_hybrid.benchmark.tasks.example import (
    PICTURED_SIDE,
    PICTURED_VALUES,
    pictured,
    pictured_steps,
)
from qswm_hybrid.benchmark.tasks.forecast import ForecastTask
from qswm_hybrid.benchmark.tasks.lab import LabTask
from qswm_hybrid.benchmark.tasks.world import COUNTERFACTUAL, WorldTask
from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.images import is_image
from qswm_hybrid.data.spaces import has_reals, packed_names
from qswm_hybrid.pictures.frames import image_film

_COSTS = (
    "Seconds are on one thread. A circuit's qubits, depth and two-qubit gates are those of one "
    "step. Its forecast columns count the whole circuit of the furthest forecast that is "
    "scored, with its history and its measurement, after any routing."
)
_QUANTUM = (
    "expectation_error is the mean absolute error of each site's X, Y and Z, against their "
    "exact values, and divergence is that of Jensen and Shannon between those measurements' "
    "outcomes, in nats. Only a physical model has a fidelity and a trace distance: any "
    "other's latent state is fixed only up to a change of basis."
)
_PLANS = (
    "Every planner plays the same episodes in the real env, and has only their observations. "
    "With true dynamics, the same search has the exact rules and the hidden state, but no "
    "value head to see past its depth."
)
_COUNTERFACTUALS = "After each of 100 histories, five copies of the env take other random actions."
_PROBES = (
    "A linear map from the latent state, on rows it wasn't fitted to: accuracy for classes, "
    "else R squared."
)
_DRIFT = "The mean absolute change of a conserved quantity in imagined rollouts without control."
_SHIFTS = (
    "One step ahead, in envs whose initial states or constants differ from those of the "
    "training data."
)


def _size(data: Trajectories) -> str:
    return (
        f"{int(data.lengths.sum()):,} observations in {len(data):,} episode{'s' * (len(data) > 1)}"
    )


def _forecast_text(task: ForecastTask, table: pd.DataFrame) -> str:
    meaning = {
        "nrmse": (
            "nrmse is each column's error over its spread in training, rmse is in the data's own "
            "units, and @free is over one run through each whole test episode."
        ),
        "rmse": (
            "rmse is in the data's own units, and rmse@free is over one run through each whole "
            "test episode."
        ),
        "accuracy": "accuracy is the share of elements predicted correctly.",
    }
    text = (
        f"Trained and validated on {_size(task.train)}; tested on {_size(task.test)}. Mean ± "
        f"standard deviation over {table['seed'].nunique()} seed(s), one step ahead or at the "
        f"step after the @; {meaning[main_metric(table)]} nll is in nats a step, and lower is "
        "better."
    )
    if table["model"].str.endswith(f" on {REFERENCE_SIMULATOR}").any():
        text += (
            f" A row on {REFERENCE_SIMULATOR} has the same weights, run for one step on "
            "PennyLane's simulator."
        )
    if table["model"].str.endswith(OPENING_ROW).any():
        text += f" {OPENINGS}"
    if (table["metric"] == "score").any():
        text += " score is 1 - nll over the nll of guessing, and higher is better."
    if task.test.truth is not None:
        text += f" The {TRUE_MODEL} generated the data, so no model beats it except by chance."
    return text


def _tables(task: Task, results: Sequence[Result], table: pd.DataFrame) -> Iterator[Section]:
    """Yield the scores, any failed runs, and the costs."""
    assert isinstance(task, LabTask | ForecastTask)
    text = task.explanation() if isinstance(task, LabTask) else _forecast_text(task, table)
    summary = summarise(table)
    scores = summary.drop(columns=list(COSTS), errors="ignore")
    yield Section("Scores", text, scores, numeric=True)
    if failed := failures(results):
        text = "These runs have no scores, so their models' means are over fewer seeds."
        yield Section("Failed runs", text, pd.DataFrame(failed).drop(columns="task"))
    costs = summary[~summary["model"].isin(UNTRAINED)].filter(["model", *COSTS])
    yield Section("Costs", _COSTS, costs[(costs.iloc[:, 1:] != "-").any(axis=1)], numeric=True)


def _colours(results: Sequence[Result]) -> dict[str, str]:
    return figures.colours(list(dict.fromkeys(run["model"] for run in results if run["rollout"])))


def rollout_sections(task: Task, results: Sequence[Result]) -> Iterator[Section]:
    """Yield the first seed's forecasts beside the truth, if the task has such forecasts."""
    rollouts = {
        run["model"]: np.array(run["rollout"])
        for run in results
        if run["seed"] == 0 and run["rollout"] and run["model"] not in TRIVIAL
    }
    if not rollouts or not isinstance(task, ForecastTask):
        return
    example = task.for_seed(0).example()
    space, columns = task.train.observation_space, example.columns
    future = example.flat_observations[task.lead :]
    truth = pictured(space, future).numpy()
    actions = "" if example.action_space is None else " and the actions"
    text = (
        f"One seed of each model forecasts {len(future)} steps of the longest test episode, from "
        f"the first {task.lead} observation(s){actions} alone."
    )
    frames = pictured_steps(space, len(future))
    size = shown = future[0].numel()
    if is_image(space):
        figure = partial(image_film, truth, rollouts, frames)
        text += " All frames share the truth's shades."
    elif frames:
        figure = partial(figures.film, truth, rollouts, frames)
        text += f" Wrong cells are orange, and at most {PICTURED_SIDE} rows and columns are shown."
    elif isinstance(space, MultiBinary):
        shown, figure = PICTURED_VALUES, partial(figures.space_time, truth, rollouts)
        text += " Time runs down, and wrong cells are orange."
    else:
        numbered = [f"observation {index}" for index in range(truth.shape[1])]
        names = packed_names(columns.observations if columns else (), space) or numbered
        labels = None if has_reals(space) else columns.categories if columns else {}
        shown = figures.MAX_CHANNELS
        figure = partial(figures.traces, truth, rollouts, _colours(results), names, labels)
    if size > shown:
        text += f" Only the first {shown} of an observation's {size} values are shown."
    yield Section("Rollouts beside the truth", text, figure=figure)


def _against_horizon(
    x: str, rows: pd.DataFrame, colours: Mapping[str, str] | None = None
) -> Callable[[], Figure]:
    """Give what draws some metrics against their horizon, a panel each."""
    rows = rows.assign(**{x: rows["horizon"].astype(int)})
    return partial(figures.lines, rows, x=x, y="value", by="model", panels="metric", colour=colours)


def _horizon_sections(task: ForecastTask, results: Sequence[Result]) -> Iterator[Section]:
    """Yield the error against the steps ahead, and likewise any distances from the true state."""
    table, colours = tabulate(run for run in results if run["rollout"]), _colours(results)
    errors, name = errors_by_step(table)

    def draw() -> Figure:
        figure = figures.lines(errors, x=STEPS, y=name, by="model", colour=colours)
        # One model that blows up would flatten all the others.
        axes, trivial = figure.axes[0], errors.loc[errors["model"].isin(list(TRIVIAL)), name].max()
        axes.set_ylim(0, min(axes.get_ylim()[1], 2 * trivial or np.inf))
        return figure

    starts = "the start of each test episode" if task.from_start else "all over the test data"
    text = f"Rollouts from {starts}. A line is the mean over seeds, in a band from best to worst."
    yield Section("Error over the horizon", text, figure=draw)
    if len(rows := table[table["metric"].isin(list(QUANTUM_SCORES))]):
        figure, summary = _against_horizon(STEPS, rows, colours), summarise_quantum(rows)
        yield Section("Distance from the true state", _QUANTUM, summary, True, figure)


def _world_sections(task: WorldTask, table: pd.DataFrame) -> Iterator[Section]:
    """Yield what only an environment can test, as pictures and then as tables."""
    metric, main = table["metric"], main_metric(table)
    for title, text, x, chosen in (
        ("Plans against their depth", _PLANS, "depth", metric.isin(PLAN_SCORES)),
        ("Counterfactuals", _COUNTERFACTUALS, STEPS, metric == f"{main}[{COUNTERFACTUAL}]"),
        ("Drift of conserved quantities", _DRIFT, STEPS, metric.str.endswith("_drift")),
    ):
        if chosen.any():
            yield Section(title, text, figure=_against_horizon(x, table[chosen]))
    shifts = [main, *(f"{main}[{label}]" for label in task.shifted)] if task.shifted else []
    for title, text, chosen in (
        ("Probes", _PROBES, metric.str.startswith("probe_")),
        ("Shifted worlds", _SHIFTS, metric.isin(shifts) & (table["horizon"] == 1)),
    ):
        if chosen.any():
            means = table[chosen].pivot_table("value", "model", "metric", sort=False)
            written = means.map("{:#.3g}".format, na_action="ignore").fillna("-")
            yield Section(title, text, written.reset_index(), numeric=True)


def score_sections(
    task: Task, models: Sequence[ModelSpec], results: Sequence[Result], protocol: Protocol
) -> Iterator[Section]:
    """Yield the tables and pictures of one task's scores."""
    table = tabulate(results)
    yield from _tables(task, results, table)
    yield from sweep_sections(models, table)
    if isinstance(task, ForecastTask):
        yield from _horizon_sections(task, results)
    if isinstance(task, WorldTask):
        yield from _world_sections(task, table)
        yield from ability_sections(models, table)
    yield from condition_sections(protocol, models, table)
