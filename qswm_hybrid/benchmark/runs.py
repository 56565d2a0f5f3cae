"""One model, trained on one task with one seed, and scored."""

import copy
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import torch

from qswm_hybrid.backends.base import HasCircuitCost, Simulated
from qswm_hybrid.benchmark.specs import ModelSpec, Protocol, Task
from qswm_hybrid.errors import QSWMError
from qswm_hybrid.evaluation import Constant, LastValue, score
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.evaluation.probes import linear_probe
from qswm_hybrid.model import QSWM
from qswm_hybrid.training.loop import Training, TrainingLog

TRIVIAL = {"last value": LastValue, "constant": Constant}
REFERENCE_SIMULATOR = "default.qubit"
PICTURED_VALUES = 256

_TORCH = threading.Lock()
_warm: set[str] = set()


class Record(TypedDict):
    """What is kept of a forecaster, in JSON's types: its scores and its rollout of the task's example, or an error.

    `curves` has the "train" and "validation" loss of each epoch.
    """

    task: str
    model: str
    seed: int
    family: str | None
    scores: dict[str, float]
    rollout: list[list[float]] | None
    curves: dict[str, list[float]] | None
    error: str | None


def _record(task: Task, model: str, seed: int, family: str | None = None, error: str | None = None) -> Record:
    return Record(
        task=task.name, model=model, seed=seed, family=family, scores={}, rollout=None, curves=None, error=error
    )


@dataclass(frozen=True)
class Run:
    """All that another process needs to train and score a model."""

    task: Task
    model: ModelSpec
    seed: int
    protocol: Protocol

    def record(self, error: str | None = None) -> Record:
        """This run's record, as yet without scores."""
        return _record(self.task, self.model.name, self.seed, self.model.family, error)

    @property
    def learning_rates(self) -> tuple[float, ...]:
        """The rates to try."""
        return self.protocol.learning_rates or (Training(**self.model.training).learning_rate,)


class _Fit(NamedTuple):
    model: QSWM
    log: TrainingLog
    learning_rate: float
    seconds: float


@contextmanager
def _alone() -> Iterator[None]:
    """Take torch's global generator for this thread, give it back unchanged, and compute in one thread.

    Sums are rounded differently when split over threads, so a run's numbers would depend on where it ran.
    """
    with _TORCH, torch.random.fork_rng(devices=[]):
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


def _one_step_scores(forecaster: Forecaster, task: Task, first: bool, shift: str | None = None) -> dict[str, float]:
    """The scores one step ahead, without the long rollouts that a gate-by-gate simulator is slow at."""
    test = task.test_for(forecaster.history, shift)
    counts = torch.ones_like(test.lengths) if first else test.lengths - forecaster.history
    episodes = torch.repeat_interleave(counts)
    starts = torch.arange(len(episodes)) - (counts.cumsum(0) - counts)[episodes]
    windows = test.pieces(episodes, starts, torch.full_like(starts, forecaster.history + 1))
    return {name: value for name, value in score(forecaster, windows).items() if "@" not in name}


def _scores(forecaster: Forecaster, task: Task, protocol: Protocol) -> dict[str, float]:
    scores = score(forecaster, task.test_for(forecaster.history), protocol.horizons, first=protocol.first)
    for shift in task.shifted:
        shifted = _one_step_scores(forecaster, task, protocol.first, shift)
        scores |= {f"{name}[{shift}]": value for name, value in shifted.items()}
    return scores


def _warm_up(run: Run) -> None:
    """Train a throwaway model on one window: a process's first fit spends seconds on imports, which no model owes."""
    kind = repr((run.model.settings["backend"], run.model.settings.get("simulator")))
    if kind in _warm:
        return
    _warm.add(kind)
    train = run.task.train
    longest = train.lengths.argmax()[None]
    window = train.pieces(longest, torch.zeros_like(longest), train.lengths[longest].clamp(max=run.task.lead + 1))
    with suppress(QSWMError):  # the real fit will say what is wrong in terms of the real data
        QSWM(**copy.deepcopy(run.model.settings)).fit(window, validation=None, epochs=1, progress=False)


def _fit(run: Run, rate: float) -> _Fit:
    torch.default_generator.manual_seed(run.seed)  # for a backend that draws numbers as it trains, such as dropout
    model = QSWM(**copy.deepcopy(run.model.settings), seed=run.seed)  # a backend instance is trained in place
    validation = run.protocol.validation if run.task.validation is None else run.task.validation
    training = run.model.training | {"learning_rate": rate, "progress": False}
    start = time.perf_counter()
    log = model.fit(run.task.train, validation=validation, **training)
    return _Fit(model, log, rate, time.perf_counter() - start)


def _best_fit(run: Run) -> _Fit:
    """The fit with the lowest validation loss. A rate that diverges loses, and the run fails only if all do."""
    best, errors = None, []
    for rate in run.learning_rates:
        try:
            fit = _fit(run, rate)
        except (QSWMError, torch.linalg.LinAlgError) as error:
            errors.append(error)
            continue
        if best is None or fit.log.best_loss < best.log.best_loss:
            best = fit
    if best is None:
        raise errors[0]
    return best


def execute(run: Run) -> list[Record]:
    """Train and score. A circuit may give a second record: the same weights on the reference simulator."""
    task, protocol, record = run.task, run.protocol, run.record()
    records = [record]
    with _alone(), _catching(record):
        _warm_up(run)
        start = time.perf_counter()
        model, log, rate, seconds = _best_fit(run)
        size = {"parameters": float(model.parameter_count)}
        costs = size | {"fit_seconds": seconds, "learning_rate": rate}
        if len(run.learning_rates) > 1:
            costs["search_seconds"] = time.perf_counter() - start
        if isinstance(model.backend, HasCircuitCost):
            costs |= {name: float(value) for name, value in model.backend.cost().items()}
        scores = _scores(model, task, protocol)
        if protocol.probe:
            test, windows = task.test_for(model.history), run.model.training.get("windows")
            scores |= linear_probe(model, task.train, test, seed=run.seed, windows=windows)
        record["scores"] = scores | costs
        record["rollout"] = _example_rollout(model, task)
        record["curves"] = {"train": log.train_loss, "validation": log.validation_loss}
        elsewhere = run.model.settings.get("simulator") != REFERENCE_SIMULATOR
        if protocol.reference and elsewhere and not run.model.control_of and isinstance(model.backend, Simulated):
            records.append(again := run.record())
            again["model"] += f" on {REFERENCE_SIMULATOR}"
            with _catching(again):
                again["scores"] = _one_step_scores(model.on(REFERENCE_SIMULATOR), task, protocol.first) | size
    return records


def score_trivial(task: Task, protocol: Protocol) -> list[Record]:
    """The trivial predictors' records. They use no randomness, and are repeated so that each seed has its pair."""
    records = []
    for name, predictor in TRIVIAL.items():
        forecaster = predictor(task.train, task.lead)
        with _alone():
            scores, rollout = _scores(forecaster, task, protocol), _example_rollout(forecaster, task)
        for seed in range(protocol.seeds):
            records.append(record := _record(task, name, seed))
            record["scores"], record["rollout"] = scores, rollout
    return records
