"""The report: one HTML page of sections, with its pictures inside it."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files

import jinja2
import numpy as np
import pandas as pd
from gymnasium.spaces import Box, MultiBinary
from matplotlib import style
from matplotlib.figure import Figure

from qswm_hybrid import __version__
from qswm_hybrid.benchmark import figures
from qswm_hybrid.benchmark.experiment import Experiment
from qswm_hybrid.benchmark.results import failures, main_metric, summarise, tabulate
from qswm_hybrid.benchmark.runs import PICTURED_VALUES, REFERENCE_SIMULATOR, TRIVIAL, Record
from qswm_hybrid.benchmark.specs import Task
from qswm_hybrid.data import Trajectories


@dataclass(frozen=True)
class Section:
    """A heading and a paragraph, over a table or a picture (a PNG in base 64)."""

    title: str
    text: str
    table: pd.DataFrame | None = None
    numeric: bool = False
    picture: str | None = None


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
    return base64.b64encode(buffer.getvalue()).decode()


def _size(data: Trajectories) -> str:
    return f"{int(data.lengths.sum()):,} observations in {len(data):,} episode{'s' * (len(data) > 1)}"


def _scores(task: Task, records: Sequence[Record]) -> Section:
    table = tabulate(records)
    meaning = {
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
    return Section("Scores", text, summarise(table), numeric=True)


def _failures(task: Task, records: Sequence[Record]) -> Section | None:
    if not (failed := failures(records)):
        return None
    text = "These runs have no scores, so their models' means are over fewer seeds."
    return Section("Failed runs", text, pd.DataFrame(failed).drop(columns="task"))


def _colours(records: Sequence[Record]) -> dict[str, str]:
    return figures.colours(list(dict.fromkeys(record["model"] for record in records if record["rollout"])))


def _horizon(task: Task, records: Sequence[Record]) -> Section:
    table = tabulate(record for record in records if record["rollout"])
    metric = main_metric(table)
    scores = table[(table["metric"] == metric) & (table["horizon"] != "free")]
    text = "Rollouts from all over the test data. A line is the mean over seeds, in a band from the best to the worst."
    picture = _png(figures.error_over_horizon(scores, metric, _colours(records)))
    return Section("Error over the horizon", text, picture=picture)


def _rollouts(task: Task, records: Sequence[Record]) -> Section:
    example = task.example(task.lead)
    future = example.flat_observations[task.lead :]
    values = future.reshape(len(future), -1)
    truth = values[:, :PICTURED_VALUES].double().numpy()
    rollouts: dict[str, np.ndarray] = {}
    for record in records:
        if record["rollout"] and record["model"] not in TRIVIAL:
            rollouts.setdefault(record["model"], np.array(record["rollout"]))

    space, columns = task.train.observation_space, example.columns
    given = f"the first {task.lead} observation(s)" + " and the actions" * (example.action_space is not None)
    text = f"{len(truth)} steps of the longest test episode, from {given} alone, for one seed of each model."
    if isinstance(space, MultiBinary):
        shown, figure = PICTURED_VALUES, figures.space_time(truth, rollouts)
        text += " Time runs down, and wrong cells are orange."
    else:
        names = columns.observations if columns else [f"observation {index}" for index in range(truth.shape[1])]
        labels = None if isinstance(space, Box) else columns.categories if columns else {}
        shown, figure = figures.MAX_CHANNELS, figures.traces(truth, rollouts, _colours(records), names, labels)
    if values.shape[1] > shown:
        text += f" Only the first {shown} of an observation's {values.shape[1]} values are shown."
    return Section("Rollouts beside the truth", text, picture=_png(figure))


SECTIONS: tuple[Callable[[Task, Sequence[Record]], Section | None], ...] = (_scores, _failures, _horizon, _rollouts)


def render(experiment: Experiment, records: Sequence[Record]) -> str:
    """The page: each of `SECTIONS` that has something to show, task by task."""
    sections: list[Section | None] = []
    with style.context("default"):  # a caller's settings, such as text.usetex, would reinterpret names
        for task in experiment.tasks:
            own = [record for record in records if record["task"] == task.name]
            sections += [section(task, own) for section in SECTIONS]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    title = ", ".join(task.name for task in experiment.tasks)
    return template.render(title=title, sections=filter(None, sections), trivial=list(TRIVIAL), version=__version__)
