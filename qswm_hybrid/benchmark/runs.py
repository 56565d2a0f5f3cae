"""One model, trained on one task with one seed, and scored."""

import copy
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypedDict

import torch

from qswm_hybrid.backends.base import Simulated
from qswm_hybrid.benchmark.specs import ModelSpec, Task
from qswm_hybrid.errors import QSWMError
from qswm_hybrid.evaluation import Constant, LastValue, score
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.model import QSWM

TRIVIAL = {"last value": LastValue, "constant": Constant}
REFERENCE_SIMULATOR = "default.qubit"
PICTURED_VALUES = 256


class Record(TypedDict):
    """What is kept of a forecaster, in JSON's types: its scores and its rollout of the task's example, or an error."""

    task: str
    model: str
    seed: int
    scores: dict[str, float]
    rollout: list[list[float]] | None
    error: str | None


@dataclass(frozen=True)
class Run:
    """All that another process needs to train and score a model."""

    task: Task
    model: ModelSpec
    seed: int
    validation: float | None

    def record(self, error: str | None = None) -> Record:
        """This run's record, as yet without scores."""
        return Record(task=self.task.name, model=self.model.name, seed=self.seed, scores={}, rollout=None, error=error)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Sums are rounded differently when split over threads, so a run's numbers would depend on where it ran."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _catching(record: Record) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001  whatever a backend raises, the other runs go on
        record["error"] = str(error) if isinstance(error, QSWMError) else f"{type(error).__name__}: {error}"


def _example_rollout(forecaster: Forecaster, task: Task) -> list[list[float]]:
    size = forecaster.history
    example = task.example(size)
    seen, actions = example.flat_observations[None], example.flat_actions
    past, future = (None, None) if actions is None else (actions[None, : size - 1], actions[None, size - 1 :])
    steps = seen.shape[1] - size
    rollout = forecaster.rollout(seen[:, :size], steps, future, past)
    return rollout.reshape(steps, -1)[:, :PICTURED_VALUES].double().tolist()


def _one_step_scores(model: QSWM, task: Task) -> dict[str, float]:
    """The scores one step ahead, without the long rollouts that a gate-by-gate simulator is slow at."""
    test = task.test_for(model.history)
    counts = test.lengths - model.history
    episodes = torch.repeat_interleave(counts)
    starts = torch.arange(len(episodes)) - (counts.cumsum(0) - counts)[episodes]
    windows = test.pieces(episodes, starts, torch.full_like(starts, model.history + 1))
    return {name: value for name, value in model.evaluate(windows).items() if "@" not in name}


def _warm_up(run: Run) -> None:
    """Train a throwaway model on one window: a process's first fit spends seconds on imports, which no model owes."""
    train = run.task.train
    longest = train.lengths.argmax()[None]
    window = train.pieces(longest, torch.zeros_like(longest), train.lengths[longest].clamp(max=run.task.lead + 1))
    with suppress(QSWMError):  # the real fit will say what is wrong in terms of the real data
        QSWM(**copy.deepcopy(run.model.settings)).fit(window, validation=None, epochs=1, progress=False)


def execute(run: Run) -> list[Record]:
    """Train and score. A circuit gives a second record: the same weights on the reference simulator."""
    record = run.record()
    records = [record]
    with _one_thread(), _catching(record):
        _warm_up(run)
        model = QSWM(**copy.deepcopy(run.model.settings), seed=run.seed)  # a backend instance is trained in place
        start = time.perf_counter()
        model.fit(run.task.train, validation=run.validation, progress=False, **run.model.training)
        seconds = time.perf_counter() - start
        record["scores"] = model.evaluate(run.task.test_for(model.history)) | {"fit_seconds": seconds}
        record["rollout"] = _example_rollout(model, run.task)
        if isinstance(model.backend, Simulated) and run.model.settings.get("simulator") != REFERENCE_SIMULATOR:
            records.append(again := run.record())
            again["model"] += f" on {REFERENCE_SIMULATOR}"
            with _catching(again):
                again["scores"] = _one_step_scores(model.on(REFERENCE_SIMULATOR), run.task)
    return records


def score_trivial(task: Task, seeds: tuple[int, ...]) -> list[Record]:
    """The trivial predictors' records. They use no randomness, and are repeated so that each seed has its pair."""
    records = []
    for name, predictor in TRIVIAL.items():
        forecaster = predictor(task.train, task.lead)
        with _one_thread():
            scores, rollout = score(forecaster, task.test_for(task.lead)), _example_rollout(forecaster, task)
        records += [
            Record(task=task.name, model=name, seed=seed, scores=scores, rollout=rollout, error=None) for seed in seeds
        ]
    return records
