"""What every training shares: its settings, its log, and the monitor of its best weights."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
import torch
from pydantic import Field, InstanceOf, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import Settings

Model = TypeVar("Model", bound=nn.Module)


class DivergedError(QSWMError):
    """A training whose loss grew without bound."""


class Training(Settings):
    """How to train.

    Attributes:
        effort: how long the default fit takes, as a multiple of the usual number of updates.
        epochs: passes over all windows, in one plain training. By default `effort` decides, and
            starts are raced.
        windows: the most windows to take from an episode, drawn once at random; by default all.
        from_start: whether to take only the first window of each episode, as a physical model
            always does.
        batch_size: windows an update.
        learning_rate: Adam's rate, at its peak.
        schedule: "cycle" warms up and then anneals to zero; "constant" does neither.
        weight_decay: decoupled, on the networks' matrices only.
        clip: the largest norm of a gradient, or 0 for no limit.
        average: the weights that are validated and kept are a moving average over about this share
            of the updates, which a high learning rate shakes less than the latest ones. 0 takes the
            latest.
        optimizer: takes AdamW's place, in one plain training and without `weight_decay`. It is a
            torch optimiser of the model's weights, or its class, or a function of the weights.
            `learning_rate` is passed as `lr` to one that takes that, and `schedule` scales its
            rates.
        callbacks: each is called as `callback(model, log)` after every epoch of one plain training,
            while the model has the weights that were validated. One that returns True ends the
            training.
        restarts: further random starts of a model without networks, whose likelihood has local
            optima.
        sweeps: rounds of value iteration that fit the value head afterwards, where there are
            actions and rewards.
        progress: whether to show a progress bar on standard error.
        fitter: the name of one that takes the place of the kind's own, in one plain training.
    """

    effort: Annotated[float, Field(gt=0, le=1000)] = 1.0
    epochs: PositiveInt | None = None
    windows: PositiveInt | None = None
    from_start: bool = False
    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat = 0.01
    schedule: Literal["cycle", "constant"] = "cycle"
    weight_decay: NonNegativeFloat = 0.1
    clip: NonNegativeFloat = 1.0
    average: Annotated[float, Field(ge=0, le=1)] = 0.05
    optimizer: InstanceOf[torch.optim.Optimizer] | Callable[..., Any] | None = None
    callbacks: tuple[Callable[..., Any], ...] = ()
    restarts: Annotated[int, Field(ge=0, le=1000)] = 7
    sweeps: Annotated[int, Field(ge=0, le=100_000)] = 60
    progress: bool = True
    fitter: str | None = None

    @property
    def allows_steering(self) -> bool:
        """Whether these settings leave `fit` free to choose a steered model."""
        return not (self.is_plain or self.shapes_updates)

    @property
    def shapes_updates(self) -> bool:
        """Whether any setting of gradient descent differs from its default."""
        own = {
            "windows",
            "batch_size",
            "learning_rate",
            "schedule",
            "weight_decay",
            "clip",
            "average",
        }
        return bool(self.model_dump(include=own, exclude_defaults=True))

    @property
    def is_plain(self) -> bool:
        """Whether these settings ask for one training, rather than a race, whose judge forecasts
        from everywhere.
        """
        return bool(
            self.epochs or self.from_start or self.optimizer or self.callbacks or self.fitter
        )


@dataclass
class TrainingLog:
    """The mean losses of each epoch, which epoch's weights were kept, and `notes` on what a user
    should know.

    Epochs count from 0. `best_epoch` is -1 where none did better than the starting weights, which
    then stay. `steps` counts those of all the rollouts that were trained on. `race` has the
    validation score of each start that was tried, the winner first, or None for one that diverged.
    `cross_validated` has the folds' mean squared error of each standardised value at each distance
    ahead, if the fit had folds.
    """

    train_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    best_epoch: int = -1
    best_loss: float = math.inf
    seconds: float = 0.0
    steps: int = 0
    notes: list[str] = field(default_factory=list)
    race: dict[str, float | None] = field(default_factory=dict)
    cross_validated: list[list[float]] = field(default_factory=list, repr=False)

    def extend(self, later: "TrainingLog") -> None:
        """Add the epochs of a training that went on from this one's weights."""
        if later.best_epoch >= 0:
            self.best_epoch = len(self.train_loss) + later.best_epoch
        self.train_loss += later.train_loss
        self.validation_loss += later.validation_loss
        self.steps += later.steps


def trainable(model: nn.Module) -> list[nn.Parameter]:
    """Return the weights that training changes."""
    return [weight for weight in model.parameters() if weight.requires_grad]


@torch.no_grad()
def assign(model: Model, values: np.ndarray | Tensor) -> Model:
    """Give a model's `trainable` weights the values of one vector, in place."""
    weights = trainable(model)
    parts = torch.as_tensor(values).split([weight.numel() for weight in weights])
    for weight, part in zip(weights, parts, strict=True):
        weight.copy_(part.view_as(weight))
    return model


def snapshot(model: nn.Module) -> dict[str, Any]:
    """Return a copy of the state dict. `deepcopy` alone takes many times as long as `clone`."""
    state = model.state_dict()
    clones = {id(part): part.clone() for part in state.values() if isinstance(part, Tensor)}
    return copy.deepcopy(state, clones)


class Monitor:
    """The record of one training of a model.

    A fitter works within `watching`, and calls `end_epoch` while the model has weights that it
    offers. However the block ends, also on Ctrl-C, the model is left with the best of them.

    Args:
        model: the model that is being trained.
        progress: whether to show a bar on standard error.

    Attributes:
        log: the losses so far.
        best: the state dict of the best epoch, or that of the start.
        start_loss: the score that an epoch must beat. A fitter sets it where the starting weights
            are worth keeping.
        start_share: the share of that score which an epoch must get below.
    """

    def __init__(self, model: nn.Module, progress: bool = False) -> None:
        self.model = model
        self.log = TrainingLog()
        self.best = self._start = snapshot(model)
        self.start_loss = math.inf
        self.start_share = 1.0
        self._progress = progress
        self._bar: Any = None

    @contextmanager
    def watching(self, task: str, total: int | None = None) -> Iterator[None]:
        """Show the progress of a `task` with `total` parts, and then restore the best weights."""
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        shown = self._progress and (console.is_terminal or console.is_jupyter)
        try:
            with Progress(console=console, disable=not shown, transient=True) as self._bar:
                self._task = task
                self._bar.add_task(task, total=total)
                yield
        finally:
            if (
                self.log.best_epoch >= 0
                and self.start_share * self.start_loss <= self.log.best_loss
            ):
                self.best = self._start
                self.log.best_epoch = -1
                self.log.best_loss = self.start_loss
            self.model.load_state_dict(self.best)
            self.model.zero_grad()

    def advance(self, done: int) -> None:
        """Show that so many parts of the task are `done`."""
        text = f"{self._task}, best loss {self.log.best_loss:.4g}"
        self._bar.update(self._bar.task_ids[0], completed=done, description=text)

    def end_epoch(
        self, train_loss: float, validation_loss: float | None = None, score: float | None = None
    ) -> None:
        """Log an epoch, and keep the model's weights if their score is the lowest so far.

        By default the score is the validation loss, or else the training loss.
        """
        log = self.log
        log.train_loss.append(train_loss)
        if validation_loss is not None:
            log.validation_loss.append(validation_loss)
        if score is None:
            score = train_loss if validation_loss is None else validation_loss
        if score < log.best_loss:
            self.best = snapshot(self.model)
            log.best_epoch = len(log.train_loss) - 1
            log.best_loss = score

    def has_stalled(self, patience: int) -> bool:
        """Return whether the last `patience` epochs have all failed to improve."""
        return len(self.log.train_loss) - 1 - self.log.best_epoch >= patience
