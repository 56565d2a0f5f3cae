"""One model, trained on one task with one seed, and scored. A kind of task says how."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypedDict

import torch

from qswm_hybrid.benchmark.running.specs import Models, ModelSpec, Protocol
from qswm_hybrid.networks.shaped import copying_modules
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.training.loop import Training

LAST_VALUE, CONSTANT, LAST_SEASON = "last value", "constant", "last season"
TRIVIAL = (LAST_VALUE, CONSTANT, LAST_SEASON)
RIDGE, LIFTED_RIDGE, COUNT_TABLE = "ridge", "lifted ridge", "count table"
# The classical rivals that are solved for, without a seed.
REGRESSIONS = (RIDGE, LIFTED_RIDGE, COUNT_TABLE)
TRUE_MODEL = "true model"
RANDOM_POLICY, TRUE_DYNAMICS = "random policy", "true dynamics"
# No run trains these rows.
UNTRAINED = (*TRIVIAL, *REGRESSIONS, TRUE_MODEL, RANDOM_POLICY, TRUE_DYNAMICS)
REFERENCE_SIMULATOR = "default.qubit"
STRETCH = "stretch"  # as in the metric "nrmse[stretch 1]"

_TORCH = threading.Lock()


class Result(TypedDict):
    """What is kept of a forecaster, in JSON's types: its scores and its rollout of the task's
    example, or an error.

    `curves` has the "train" and "validation" loss of each epoch. `notes` has what a reader of the
    scores must know about the model that was fitted.
    """

    task: str
    model: str
    seed: int
    family: str | None
    scores: dict[str, float]
    rollout: list[list[float]] | None
    curves: dict[str, list[float]] | None
    notes: list[str]
    error: str | None


@dataclass(frozen=True)
class Task(ABC):
    """Data to train on and data to score on: all that an experiment needs to know of what kind they
    are.

    Attributes:
        swept: the values that a sweep gave to this task.
    """

    name: str
    swept: dict[str, Any] = field(default_factory=dict, kw_only=True)

    holds: ClassVar[str]  # what its data is called in messages
    has_learning_rates: ClassVar[bool]

    @classmethod
    @abstractmethod
    def of(cls, name: str, data: Any, test: Any, validation: Any, shifted: dict[str, Any]) -> Self:
        """The task for data of this kind. Without `test`, a fifth of `data` is held out."""

    @property
    def notes(self) -> list[str]:
        """What a reader of the scores must know about the data."""
        return []

    @property
    def runs_users_code(self) -> bool:
        """Whether scoring calls code that no hash covers, such as a user's env."""
        return False

    @property
    @abstractmethod
    def digest(self) -> str:
        """A hash of all in the task that a score depends on. Its name and path don't count."""

    @abstractmethod
    def default_models(self, settled: Collection[str]) -> Models:
        """The models to compare where none are listed, and the settings named in `settled` are
        given for all.
        """

    @abstractmethod
    def resolved(self, model: ModelSpec, backends: Mapping[str, type]) -> ModelSpec:
        """The model with its backend and settings known to exist.

        `backends` has classes for further names.
        """

    @abstractmethod
    def lineup(self, models: Sequence[ModelSpec], controls: bool) -> tuple[ModelSpec, ...]:
        """The rows to train: the models with the defaults that depend on this data, and perhaps
        their controls.
        """

    @abstractmethod
    def prepared(self, lineup: Sequence[ModelSpec], protocol: Protocol) -> Self:
        """The task as these rows will run it.

        What would make all their runs fail is refused here.
        """

    @abstractmethod
    def pairs(self, models: Sequence[ModelSpec]) -> list[tuple[str, str]]:
        """The names (model, baseline) to give verdicts on."""

    def searches_itself(self, model: ModelSpec) -> bool:
        """Whether the model's fit races settings of its own, so that it gets no search of learning
        rates unasked.
        """
        return False

    @abstractmethod
    def work(self, run: "Run") -> float:
        """A rough measure of a run's length."""

    @abstractmethod
    def train_and_score(self, run: "Run") -> list[Result]:
        """The run's result, and any that derive from its weights."""

    @abstractmethod
    def untrained(self, protocol: Protocol) -> list[Result]:
        """A result for each seed of each row in `UNTRAINED` that applies."""

    def result(self, model: str, seed: int, family: str | None = None, **fields: Any) -> Result:
        """A result on this task, empty but for `fields`."""
        empty: Any = {"scores": {}, "rollout": None, "curves": None, "notes": [], "error": None}
        return {"task": self.name, "model": model, "seed": seed, "family": family} | empty | fields


@dataclass(frozen=True)
class Run:
    """All that another process needs to train and score a model."""

    task: Task
    model: ModelSpec
    seed: int
    protocol: Protocol

    def result(self, **fields: Any) -> Result:
        """This run's result, empty but for `fields`."""
        return self.task.result(self.model.name, self.seed, self.model.family, **fields)

    @property
    def learning_rates(self) -> tuple[float, ...]:
        """The rates to try."""
        return self.protocol.learning_rates or (Training(**self.model.training).learning_rate,)


@contextmanager
def _alone() -> Iterator[None]:
    """Take torch's global generator for this thread, give it back unchanged, and compute in one
    thread.

    Sums are rounded differently when split over threads, so a run's numbers would depend on where
    it ran.
    """
    with _TORCH, torch.random.fork_rng(devices=[]):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


@contextmanager
def catching(result: Result) -> Iterator[None]:
    """Keep an error in `result` instead of raising it."""
    try:
        yield
    except Exception as error:  # noqa: BLE001  whatever a backend raises, the other runs go on
        result["error"] = (
            str(error) if isinstance(error, QSWMError) else f"{type(error).__name__}: {error}"
        )


def execute(run: Run) -> list[Result]:
    """Train and score, or give one result that says why that failed."""
    results = [run.result()]
    with _alone(), copying_modules(), catching(results[0]):
        results = run.task.train_and_score(run)
    return results


def score_untrained(task: Task, protocol: Protocol) -> list[Result]:
    """The results of the trivial predictors, and of the true model where it is known."""
    with _alone():
        return task.untrained(protocol)
