"""The report: one HTML page of sections, with its pictures inside it."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, singledispatch
from importlib.resources import files

import jinja2
import numpy as np
import pandas as pd
from gymnasium.spaces import MultiBinary
from matplotlib.figure import Figure

from qswm_hybrid import __version__
from qswm_hybrid.benchmark import figures, ingredients
from qswm_hybrid.benchmark.conditions import CONDITION_WINDOWS, OPENING_EPISODES, OPENING_ROW, OPENING_STEPS
from qswm_hybrid.benchmark.counts_task import CountsTask
from qswm_hybrid.benchmark.experiment import Experiment
from qswm_hybrid.benchmark.forecast_task import PICTURED_SIDE, PICTURED_VALUES, ForecastTask
from qswm_hybrid.benchmark.records_task import RecordsTask
from qswm_hybrid.benchmark.results import (
    COSTS,
    PLAN_SCORES,
    QUANTUM_SCORES,
    failures,
    main_metric,
    summarise,
    summarise_quantum,
    tabulate,
)
from qswm_hybrid.benchmark.runs import REFERENCE_SIMULATOR, TRIVIAL, TRUE_MODEL, UNTRAINED, Record, Task
from qswm_hybrid.benchmark.specs import ModelSpec, Protocol, with_values
from qswm_hybrid.benchmark.verdict import EXPLANATION, Pairs, as_text, headline, headline_scores, trivial_mark, verdicts
from qswm_hybrid.benchmark.world_task import COUNTERFACTUAL, WorldTask
from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.images import is_image
from qswm_hybrid.data.spaces import element_names, has_reals
from qswm_hybrid.pictures.drawing import png
from qswm_hybrid.pictures.frames import image_film

_STEPS = "steps ahead"
_OPENINGS = (
    f"On other simulators, a recurrent circuit forecasts only from about the first {OPENING_STEPS} steps, or up to "
    f"the task's goal, of {OPENING_EPISODES} test episodes at most. "
    f"Its row under {OPENING_ROW} has the same data, to compare with."
)
_SWEPT = (
    "A line is the mean over seeds and any swept setting not shown, in a band from the best run to the worst. "
    "It has a gap where a run has no score."
)


@dataclass(frozen=True)
class Section:
    """A heading and a paragraph, over a picture, a table or both, with `notes` that a reader must not miss.

    `figure` may be a function that draws it. That is called as the page is made, under Matplotlib's default settings,
    so that the caller's own, such as text.usetex, can't reinterpret names. `numeric` aligns the table to the right.
    """

    title: str
    text: str
    table: pd.DataFrame | None = None
    numeric: bool = False
    figure: Figure | Callable[[], Figure] | None = None
    notes: Sequence[str] = ()


def _png(figure: Figure | Callable[[], Figure]) -> str:
    return base64.b64encode(png(figure, dpi=150)).decode()


def page(title: str, sections: Iterable[Section]) -> str:
    """One HTML page that needs no other file, in which every title, text and cell stays text."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["png"] = _png
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return template.render(title=title, sections=sections, trivial=UNTRAINED, version=__version__)


def verdict_section(table: pd.DataFrame, pairs: Pairs | None = None) -> Section:
    """The verdicts on a table of any number of tasks, with their intervals drawn and its trivial tasks marked."""
    found = verdicts(table, pairs)
    marks = [f"{task}: {mark}" for task, rows in table.groupby("task", sort=False) if (mark := trivial_mark(rows))]
    if found.empty:
        return Section("Verdict", "There is no pair of models to compare.", notes=marks)
    shown = as_text(found).drop(columns=["task"] * (table["task"].nunique() == 1))
    text = f"{len(found)} comparison{'s' * (len(found) > 1)}. {EXPLANATION}"
    return Section("Verdict", text, shown, figure=partial(figures.intervals, found), notes=marks)


def _ingredients(table: pd.DataFrame, pairs: Pairs | None) -> Section | None:
    found = ingredients.findings(table, pairs)
    return Section("What the controls show", ingredients.EXPLANATION, notes=found) if found else None


def _size(data: Trajectories) -> str:
    return f"{int(data.lengths.sum()):,} observations in {len(data):,} episode{'s' * (len(data) > 1)}"


def _forecast_text(task: ForecastTask, table: pd.DataFrame) -> str:
    meaning = {
        "nrmse": "nrmse is each column's error over its spread in training, rmse is in the data's own units, and @free "
        "is over one run through each whole test episode.",
        "rmse": "rmse is in the data's own units, and rmse@free is over one run through each whole test episode.",
        "accuracy": "accuracy is the share of elements predicted correctly.",
    }
    text = (
        f"Trained and validated on {_size(task.train)}; tested on {_size(task.test)}. Mean ± standard deviation over "
        f"{table['seed'].nunique()} seed(s), one step ahead or at the step after the @; {meaning[main_metric(table)]} "
        "nll is in nats a step, and lower is better."
    )
    if table["model"].str.endswith(f" on {REFERENCE_SIMULATOR}").any():
        text += f" A row on {REFERENCE_SIMULATOR} has the same weights, run for one step on PennyLane's simulator."
    if table["model"].str.endswith(OPENING_ROW).any():
        text += f" {_OPENINGS}"
    if (table["metric"] == "score").any():
        text += " score is 1 - nll over the nll of guessing, and higher is better."
    if task.test.truth is not None:
        text += f" The {TRUE_MODEL} generated the data, so no model beats it except by chance."
    return text


def _counts_text(task: CountsTask, table: pd.DataFrame) -> str:
    train, test = task.parts(0)
    scored = "its own random fifth of the circuits" if task.test is None else f"its own share of {task.test.name}"
    return (
        f"Each of {table['seed'].nunique()} seed(s) is fitted to {len(train):,} circuits and scored on {len(test):,} "
        f"others: {scored}, spread over all lengths. Mean ± standard deviation over the seeds. deviance is twice the "
        "log-likelihood gap to the observed frequencies, and lower is better. Shot noise alone gives about "
        f"{len(test.outcomes) - 1} a circuit, or less where outcomes are rare. {' '.join(task.data.notes)}"
    )


def _scores(text: str, table: pd.DataFrame) -> Section:
    summary = summarise(table).drop(columns=list(COSTS), errors="ignore")
    return Section("Scores", text, summary, numeric=True, notes=[mark] if (mark := trivial_mark(table)) else [])


def _costs(records: Sequence[Record]) -> Section:
    summary = summarise(tabulate(record for record in records if record["model"] not in UNTRAINED))
    costs = summary.filter(["model", *COSTS])
    text = "Seconds are on one thread. Qubits, depth and two-qubit gates are given for circuits."
    return Section("Costs", text, costs[(costs.iloc[:, 1:] != "-").any(axis=1)], numeric=True)


def _failures(records: Sequence[Record]) -> Section | None:
    if not (failed := failures(records)):
        return None
    text = "These runs have no scores, so their models' means are over fewer seeds."
    return Section("Failed runs", text, pd.DataFrame(failed).drop(columns="task"))


def _colours(records: Sequence[Record]) -> dict[str, str]:
    return figures.colours(list(dict.fromkeys(record["model"] for record in records if record["rollout"])))


def _errors_by_step(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The rows of one task's rollouts with the columns `_STEPS` and their error, and the name of the latter."""
    metric = main_metric(table)
    rows = table[(table["metric"] == metric) & (table["horizon"] != "free")]
    name, error = ("1 - accuracy", 1 - rows["value"]) if metric == "accuracy" else (metric, rows["value"])
    return rows.assign(**{_STEPS: rows["horizon"].astype(int), name: error}), name


def _horizon(task: ForecastTask, records: Sequence[Record]) -> Section:
    errors, name = _errors_by_step(tabulate(record for record in records if record["rollout"]))

    def draw() -> Figure:
        figure = figures.lines(errors, x=_STEPS, y=name, by="model", colour=_colours(records))
        # One model that blows up would flatten all the others.
        axes, trivial = figure.axes[0], errors.loc[errors["model"].isin(list(TRIVIAL)), name].max()
        axes.set_ylim(0, min(axes.get_ylim()[1], 2 * trivial or np.inf))
        return figure

    starts = "the start of each test episode" if task.from_start else "all over the test data"
    text = f"Rollouts from {starts}. A line is the mean over seeds, in a band from the best to the worst."
    return Section("Error over the horizon", text, figure=draw)


def _quantum(records: Sequence[Record]) -> Section | None:
    table = tabulate(record for record in records if record["rollout"])
    if (rows := table[table["metric"].isin(list(QUANTUM_SCORES))]).empty:
        return None
    rows = rows.assign(**{_STEPS: rows["horizon"].astype(int)})
    figure = partial(figures.lines, rows, x=_STEPS, y="value", by="model", panels="metric", colour=_colours(records))
    text = (
        "expectation_error is the mean absolute error of each site's X, Y and Z, against their exact values, and "
        "divergence is that of Jensen and Shannon between those measurements' outcomes, in nats. Only a physical model "
        "has a fidelity and a trace distance: any other's latent state is fixed only up to a change of basis."
    )
    return Section("Distance from the true state", text, summarise_quantum(table), numeric=True, figure=figure)


def _against(setting: str, rows: pd.DataFrame, y: str, by: str, panels: str | None = None) -> Figure:
    values = rows[setting].infer_objects()
    log_x = pd.api.types.is_any_real_numeric_dtype(values) and 0 < 8 * values.min() <= values.max()
    return figures.lines(rows, x=setting, y=y, by=by, panels=panels, log_x=log_x)


def _every_run(table: pd.DataFrame) -> pd.DataFrame:
    """One task's runs, the failed ones too, with the columns seed, model and the name of its headline."""
    return headline_scores(table).melt(value_name=headline(table).name, ignore_index=False).reset_index()


def _sweep(setting: str, models: Sequence[ModelSpec], table: pd.DataFrame) -> Iterator[Section]:
    rows = [(model.name, model.base, model.swept[setting]) for model in models]
    rows += [(TRUE_MODEL, TRUE_MODEL, model.swept[setting]) for model in models]  # a level line, where it has scores
    runs = pd.DataFrame(rows, columns=["model", "base", setting], dtype=object).merge(_every_run(table))
    metric = headline(table).name
    if not (scores := table[(table["metric"] == "score") & (table["horizon"] == 1)]).empty:
        metric, runs = "score", runs.merge(scores[["model", "seed"]].assign(score=scores["value"]), how="left")
    yield Section(f"{metric} against {setting}", _SWEPT, figure=partial(_against, setting, runs, metric, "base"))

    yield from _by_horizon(setting, runs, table)


def _by_horizon(setting: str, runs: pd.DataFrame, table: pd.DataFrame) -> Iterator[Section]:
    errors, name = _errors_by_step(table)
    if errors.empty:
        return
    steps = runs.merge(errors[[_STEPS]].drop_duplicates(), how="cross")
    steps = steps.merge(errors[["model", "seed", _STEPS, name]], how="left")
    steps["ahead"] = [f"{count} step{'s' * (count > 1)} ahead" for count in steps[_STEPS]]
    figure = partial(_against, setting, steps, name, "base", "ahead")
    yield Section(f"Error against {setting}, by horizon", _SWEPT, figure=figure)


def _conditions(protocol: Protocol, models: Sequence[ModelSpec], table: pd.DataFrame) -> Iterator[Section]:
    """Trained circuits against simulator, shots and noise: a line for each model and value of the other two."""
    specs = [model.under(condition) for model in models for condition in protocol.conditions]
    table = table[table["model"].isin([spec.name for spec in specs])]
    for setting in specs[0].swept if len(table) else ():
        rows = [
            (
                spec.name,
                with_values(spec.base, {k: v for k, v in spec.swept.items() if k != setting}),
                spec.swept[setting],
            )
            for spec in specs
        ]
        runs = pd.DataFrame(rows, columns=["model", "base", setting], dtype=object)
        for section in _by_horizon(setting, runs.merge(table[["model", "seed"]].drop_duplicates()), table):
            text = f"The trained weights, on at most {CONDITION_WINDOWS} test windows. {_OPENINGS} {_SWEPT}"
            yield replace(section, text=text)


def _task_sweeps(tasks: Sequence[Task], table: pd.DataFrame) -> Iterator[Section]:
    """A picture for each swept setting of the tasks. Tasks that differ in more have their own panels and units."""
    swept = defaultdict(list)
    for task in tasks:
        own = table[table["task"] == task.name]
        for setting, value in task.swept.items():
            runs = _every_run(own[~own["model"].str.endswith(f" on {REFERENCE_SIMULATOR}")])
            runs[setting] = pd.Series([value] * len(runs), dtype=object)
            panel = f"{setting}=*".join(task.name.rsplit(f"{setting}={value}", 1))
            swept[setting, headline(own).name].append(runs.assign(task=panel))
    for (setting, metric), parts in swept.items():
        figure = partial(_against, setting, pd.concat(parts), metric, "model", "task")
        yield Section(f"{metric} against the task's {setting}", _SWEPT, figure=figure)


def sweep_sections(models: Sequence[ModelSpec], table: pd.DataFrame) -> Iterator[Section]:
    """For each swept setting, the score against it, and then the error at each horizon."""
    for setting in dict.fromkeys(setting for model in models for setting in model.swept):
        yield from _sweep(setting, [model for model in models if setting in model.swept], table)


def _rollouts(task: ForecastTask, records: Sequence[Record]) -> Section | None:
    example = task.example()
    future = example.flat_observations[task.lead :]
    values = future.reshape(len(future), -1)
    truth = task.pictured(future).numpy()
    rollouts: dict[str, np.ndarray] = {}
    for record in records:
        if record["rollout"] and record["model"] not in TRIVIAL:
            rollouts.setdefault(record["model"], np.array(record["rollout"]))
    if not rollouts:
        return None

    space, columns = task.train.observation_space, example.columns
    given = f"the first {task.lead} observation(s)" + " and the actions" * (example.action_space is not None)
    text = f"{len(future)} steps of the longest test episode, from {given} alone, for one seed of each model."
    if is_image(space):
        figure = partial(image_film, truth, rollouts, task.frames(len(future)))
        return Section("Rollouts beside the truth", text + " All frames share the truth's shades.", figure=figure)
    if frames := task.frames(len(future)):
        text += f" Wrong cells are orange, and at most {PICTURED_SIDE} rows and columns are shown."
        return Section("Rollouts beside the truth", text, figure=partial(figures.film, truth, rollouts, frames))
    if isinstance(space, MultiBinary):
        shown, figure = PICTURED_VALUES, partial(figures.space_time, truth, rollouts)
        text += " Time runs down, and wrong cells are orange."
    else:
        numbered = [f"observation {index}" for index in range(truth.shape[1])]
        names = columns.observations if columns else element_names(space) or numbered
        labels = None if has_reals(space) else columns.categories if columns else {}
        shown, figure = figures.MAX_CHANNELS, partial(figures.traces, truth, rollouts, _colours(records), names, labels)
    if values.shape[1] > shown:
        text += f" Only the first {shown} of an observation's {values.shape[1]} values are shown."
    return Section("Rollouts beside the truth", text, figure=figure)


def _tables(text: str, models: Sequence[ModelSpec], records: Sequence[Record]) -> list[Section | None]:
    table = tabulate(records)
    return [_scores(text, table), _failures(records), _costs(records), *sweep_sections(models, table)]


@singledispatch
def _task_sections(task: Task, models: Sequence[ModelSpec], records: Sequence[Record]) -> list[Section | None]:
    raise TypeError(f"No sections are registered for {type(task).__name__}.")


@_task_sections.register(ForecastTask)
def _forecast_sections(
    task: ForecastTask, models: Sequence[ModelSpec], records: Sequence[Record]
) -> list[Section | None]:
    tables = _tables(_forecast_text(task, tabulate(records)), models, records)
    return [*tables, _horizon(task, records), _quantum(records), _rollouts(task, records)]


def _by_step(title: str, text: str, x: str, rows: pd.DataFrame) -> Section | None:
    """Some metrics against their horizon, a panel each."""
    rows = rows.assign(**{x: rows["horizon"].astype(int)})
    figure = partial(figures.lines, rows, x=x, y="value", by="model", panels="metric")
    return None if rows.empty else Section(title, text, figure=figure)


def _means(title: str, text: str, rows: pd.DataFrame) -> Section | None:
    means = rows.pivot_table("value", "model", "metric", sort=False).map("{:#.3g}".format, na_action="ignore")
    return None if rows.empty else Section(title, text, means.fillna("-").reset_index(), numeric=True)


def _abilities(models: Sequence[ModelSpec], table: pd.DataFrame) -> Iterator[Section]:
    """What only an env can test against each swept setting, so that it shows from which size on a model can do it."""
    names = rf"probe_.*|.*_drift|.*\[{COUNTERFACTUAL}\]|success_rate|final_fidelity"
    rows = table[table["metric"].str.fullmatch(names)]
    rows = rows.assign(horizon=[step or 1 for step in rows["horizon"]])
    rows = rows[rows["horizon"] == rows.groupby("metric")["horizon"].transform("max")]
    rows = rows.assign(ability=rows["metric"] + [f"@{step}" * (step > 1) for step in rows["horizon"]])
    for setting in dict.fromkeys(setting for model in models for setting in model.swept):
        swept = [(model.name, model.base, model.swept[setting]) for model in models if setting in model.swept]
        runs = pd.DataFrame(swept, columns=["model", "base", setting], dtype=object).merge(rows)
        if not runs.empty:
            text = "A line is the mean over the runs that have the score, in a band from the best to the worst."
            figure = partial(_against, setting, runs, "value", "base", "ability")
            yield Section(f"Abilities against {setting}", text, figure=figure)


@_task_sections.register(WorldTask)
def _world_sections(task: WorldTask, models: Sequence[ModelSpec], records: Sequence[Record]) -> list[Section | None]:
    table = tabulate(records)
    metric, main = table["metric"], main_metric(table)
    plans = (
        "Every planner plays the same episodes in the real env, and has only their observations. With true dynamics, "
        "the same search has the exact rules and the hidden state, but no value head to see past its depth."
    )
    others = "After each of 100 histories, five copies of the env take other random actions."
    probes = "A linear map from the latent state, on rows it wasn't fitted to: accuracy for classes, else R squared."
    drift = "The mean absolute change of a conserved quantity in imagined rollouts without control."
    shifts = "One step ahead, in envs whose initial states or constants differ from those of the training data."
    shifted = metric.isin([main, *(f"{main}[{label}]" for label in task.shifted)]) & (table["horizon"] == 1)
    return [
        *_forecast_sections(task, models, records),
        _by_step("Plans against their depth", plans, "depth", table[metric.isin(PLAN_SCORES)]),
        _by_step("Counterfactuals", others, _STEPS, table[metric == f"{main}[{COUNTERFACTUAL}]"]),
        _means("Probes", probes, table[metric.str.startswith("probe_")]),
        _by_step("Drift of conserved quantities", drift, _STEPS, table[metric.str.endswith("_drift")]),
        _means("Shifted worlds", shifts, table[shifted]) if task.shifted else None,
        *_abilities(models, table),
    ]


@_task_sections.register(CountsTask)
def _counts_sections(task: CountsTask, models: Sequence[ModelSpec], records: Sequence[Record]) -> list[Section | None]:
    return _tables(_counts_text(task, tabulate(records)), models, records)


@_task_sections.register(RecordsTask)
def _records_sections(
    task: RecordsTask, models: Sequence[ModelSpec], records: Sequence[Record]
) -> list[Section | None]:
    fitted, tested = task.train.duration, task.test.duration
    text = (
        f"Fitted to {len(fitted):,} rows of durations up to {fitted.max():g}. Each seed is scored on its own share of "
        f"{len(tested):,} other rows, of durations from {tested.min():g} to {tested.max():g}. Mean ± standard "
        "deviation over the seeds. Where the rows have errors, noise alone gives a chi_square of 1."
    )
    return _tables(text, models, records)


def render(experiment: Experiment, records: Sequence[Record], pairs: Pairs | None = None) -> str:
    """The page: what the controls show and the verdict on `pairs`, then each task's scores, costs and pictures."""
    table = tabulate(records)
    verdict = verdict_section(table, pairs)
    notes = [f"{task.name}: {note}" for task in experiment.tasks for note in task.notes]
    opening = [_ingredients(table, pairs), replace(verdict, notes=[*verdict.notes, *notes])]
    sections = [*filter(None, opening), *_task_sweeps(experiment.tasks, table)]
    for task in experiment.tasks:
        own = [record for record in records if record["task"] == task.name]
        prefix = f"{task.name}: " * (len(experiment.tasks) > 1)
        models = experiment.lineups[task.name]
        found = [
            *filter(None, _task_sections(task, models, own)),
            *_conditions(experiment.protocol, models, tabulate(own)),
        ]
        sections += [replace(section, title=prefix + section.title) for section in found]
    return page(", ".join(task.name for task in experiment.tasks), sections)
