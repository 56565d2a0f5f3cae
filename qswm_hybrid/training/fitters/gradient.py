"""Stochastic gradient descent on rollouts."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from itertools import chain, count, islice
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.data import Batch, Windows
from qswm_hybrid.data.images import is_image
from qswm_hybrid.data.windows import Stretches
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.kernels import reference
from qswm_hybrid.kernels.trace.vetting import traceable
from qswm_hybrid.networks.optimiser import Optimiser
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory
from qswm_hybrid.support.randomness import seeded
from qswm_hybrid.training.fitters.base import Fitter
from qswm_hybrid.training.loop import DivergedError, Monitor, TrainingLog, snapshot
from qswm_hybrid.training.own_optimiser import OwnOptimiser

_VALIDATION_WINDOWS = 20_000
_TRIAL_EPOCHS = 10
_TRIAL_WINDOWS = 256
_FEW_TARGETS = 20
_DIVERGED = 1e6  # times the loss of the untrained model


@dataclass(frozen=True)
class GradientDescent(Fitter):
    """AdamW, or the user's optimiser, on batches of rollouts.

    Attributes:
        updates: the length of one trial among several. Its epochs are then tenths of that,
            whatever the size of the data.
        judge: scores the model in place of its validation loss. A training that has one continues
            an earlier one, and so needs no short stretches to begin with.
    """

    updates: int | None = None
    judge: Callable[[], float] | None = None
    makes_updates = True

    def fit(
        self, model: WorldModel, train: Windows, validation: Windows | None, monitor: Monitor
    ) -> TrainingLog:
        trainer = _Trainer(self, model, train, validation, monitor)
        if self.trained:
            monitor.start_loss = trainer.score()
            if self.judge is None and model.observations.real_entries().all():
                # On a few held-out values, weights that have forgotten much often win by chance.
                checked = validation or train
                targets = int((checked.data.lengths - checked.history).clamp(min=0).sum())
                monitor.start_share = 1 / (1 + (_FEW_TARGETS / targets) ** 2)
        if self.resumption is not None and (state := self.resumption.read()):
            trainer.resume(*state)
        with monitor.watching("Training", trainer.planned):
            try:
                for _ in trainer.updates():
                    monitor.advance(trainer.tally.updates)
                    if self.resumption is not None and self.resumption.due:
                        self.resumption.write(*trainer.state())
            except KeyboardInterrupt:
                if trainer.tally.steps:  # a large data set has few epochs, or one
                    trainer.end_epoch()
                raise
            if monitor.log.best_epoch < 0:
                loss = (monitor.log.validation_loss or monitor.log.train_loss)[-1]
                raise DivergedError(
                    f"Training diverged: the validation loss was {loss:.3g}. Lower learning_rate."
                )
        return monitor.log

    def schedule(self, model: WorldModel, windows: Windows) -> tuple[int, int, int]:
        """Return the epochs, the batches in each, and the windows in each batch."""
        settings = self.settings
        budget = model.backend.budget
        lattice = windows.data.flat_observations.shape[1 : 1 + model.free_axes]
        usual_size = budget.batch_size if budget else _batch_size(windows, lattice)
        size = min(settings.batch_size or usual_size, len(windows))
        batches = math.ceil(len(windows) / size)
        if self.updates is not None:
            epochs = min(_TRIAL_EPOCHS, self.updates)
            return epochs, math.ceil(self.updates / epochs), size
        if settings.epochs:
            return settings.epochs, batches, size
        updates = budget.updates if budget else 800 if lattice else 2200
        most = 1000 if isinstance(windows, Stretches) else 200  # stretches differ in each pass
        epochs = max(1, round(settings.effort * min(most, updates / batches)))
        if lattice and not budget:  # sites are so many that one pass may be cut short
            batches = min(batches, math.ceil(updates * settings.effort))
        return epochs, batches, size


class EquationFirst(GradientDescent):
    """The equation by Levenberg-Marquardt, then the filter's gain and any heads by gradients."""

    def fit(
        self, model: WorldModel, train: Windows, validation: Windows | None, monitor: Monitor
    ) -> TrainingLog:
        backend = cast(Any, model.backend)
        if not hasattr(backend, "identify"):
            raise QSWMError("Only lindblad has an equation to identify.")
        earlier = snapshot(backend)
        batch = (validation or train).sample(1000, self.seed)[:]
        with torch.no_grad():
            before = model.eval().loss(batch) if self.trained else torch.inf
            backend.identify(train.data, self.seed)
            if model.eval().loss(batch) > before:
                backend.load_state_dict(earlier)
        return super().fit(model, train, validation, monitor)


def _batch_size(windows: Windows, lattice: tuple[int, ...]) -> int:
    if lattice:
        return max(1, 1024 // math.prod(lattice))
    if isinstance(windows, Stretches) or is_image(windows.data.observation_space):
        return 32
    return 128 if windows.horizon < 32 else 64


def _require_room(model: WorldModel, windows: Windows, batch_size: int) -> None:
    """Measure what autograd keeps for one more window and step, and refuse a batch too large."""

    def kept(rows: int) -> int:
        sizes: list[int] = []
        batch = windows[windows.futures.argmax().repeat(rows)]

        def counted(tensor: Tensor) -> Tensor:
            sizes.append(tensor.nbytes)
            return tensor.detach()  # a backend may take a gradient of its own meanwhile

        with reference(), torch.autograd.graph.saved_tensors_hooks(counted, lambda tensor: tensor):
            model.loss(batch.cropped(1))  # what the kernels keep, torch can't count
        return sum(sizes)

    horizon = int(windows.futures.max())
    # A model that remembers steps through its history too.
    steps = 1 + horizon / windows.history if model.encoder.remembers else horizon
    size = (kept(3) - kept(2)) * batch_size * steps / 2  # many of the tensors share their memory
    purpose = f"A batch of {batch_size} rollouts of {horizon} steps"
    require_memory(size, purpose, "Lower batch_size, horizon or dim.")


def _mean_loss(batches: Iterable[Batch], loss: Callable[[Batch], Tensor]) -> float:
    total = steps = 0.0
    for batch in batches:
        weight = batch.weight
        total += weight * loss(batch).item()
        steps += weight
    return total / steps


def _one_cycle(done: float) -> float:
    """Return the share of the peak learning rate, when a fraction of the training is `done`."""
    return done / 0.1 if done < 0.1 else (1 + math.cos(math.pi * (done - 0.1) / 0.9)) / 2


@dataclass
class _Tally:
    """The counts of a training in progress. `total` and `steps` give the epoch's mean loss."""

    updates: int = 0
    total: float = 0.0
    steps: int = 0
    ceiling: float = math.inf


class _Trainer:
    """A training that can be written down after any update, and taken up again from there."""

    def __init__(
        self,
        fitter: GradientDescent,
        model: WorldModel,
        data: Windows,
        validation: Windows | None,
        monitor: Monitor,
    ) -> None:
        self.fitter = fitter
        self.settings = settings = fitter.settings
        self.model = model
        self.data = data
        self.validation = validation
        self.monitor = monitor
        self.epochs, self.batches, self.batch_size = fitter.schedule(model, data)
        self.planned = self.epochs * self.batches
        self.may_draw = not traceable(model)  # a user's own part may, as dropout does
        _require_room(model.eval(), data, self.batch_size)
        if settings.optimizer is None:
            # With stretches Adam soon forgets the size of earlier gradients, so it goes on when the
            # loss is tiny. A state that is to last far beyond a stretch needs that precision.
            betas = 0.9, 0.95 if isinstance(data, Stretches) else 0.999
            self.optimiser = Optimiser(model, betas, settings.weight_decay, settings.clip)
        else:
            rate = settings.learning_rate
            self.optimiser = OwnOptimiser(model, settings.optimizer, rate, settings.clip)
        self.order = torch.Generator().manual_seed(fitter.seed).get_state()
        self.tally = _Tally()

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        groups = {"weights": self.model.state_dict(), "best": self.monitor.best}
        groups |= self.optimiser.state() | {"order": {"state": self.order}}
        tensors = {
            f"{group}/{name}": value
            for group, values in groups.items()
            for name, value in values.items()
        }
        return tensors, {"log": asdict(self.monitor.log), "tally": asdict(self.tally)}

    def resume(self, tensors: dict[str, Tensor], progress: dict[str, Any]) -> None:
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            group, _, name = key.partition("/")
            groups[group][name] = value
        self.model.load_state_dict(groups["weights"])
        self.optimiser.resume(groups)
        self.monitor.best = groups["best"]
        self.monitor.log = TrainingLog(**progress["log"])
        self.order = groups["order"]["state"]
        self.tally = _Tally(**progress["tally"])

    def updates(self) -> Iterator[None]:
        """Train to the end, and pause after each update."""
        for epoch in range(len(self.monitor.log.train_loss), self.epochs):
            generator = torch.Generator().set_state(self.order)
            self.model.train()
            passes = (self.data.shuffled(self.batch_size, generator) for _ in count())
            skipped = self.tally.updates - epoch * self.batches
            for batch in islice(chain.from_iterable(passes), skipped, self.batches):
                done = 1 if self.fitter.judge else self.tally.updates / self.planned
                self._update(self.data.paced(batch, done))
                yield
            self.order = generator.get_state()
            self.end_epoch()
            if self.settings.callbacks and self._told_to_stop():
                return

    def _told_to_stop(self) -> bool:
        """Call the callbacks, which have been given their model already."""
        with self.optimiser.averaged():
            answers = [callback(self.monitor.log) for callback in self.settings.callbacks]
        return any(answer is True or answer is np.True_ for answer in answers)

    def _update(self, batch: Batch) -> None:
        settings = self.settings
        tally = self.tally
        with seeded(self.fitter.seed + tally.updates) if self.may_draw else nullcontext():
            loss = self.model.loss(batch)
        value = loss.item()
        if not value < tally.ceiling:
            raise DivergedError(
                f"Training diverged: the loss was {value:.3g} at update {tally.updates + 1}. "
                f"Lower learning_rate from {settings.learning_rate:g}."
            )
        if not tally.updates:
            tally.ceiling = _DIVERGED * max(value, 1)
        rate = settings.learning_rate
        if settings.schedule == "cycle":
            rate *= _one_cycle((tally.updates + 0.5) / self.planned)
        remembered = min(max(1, settings.average * self.planned), tally.updates + 1)
        self.optimiser.descend(loss, rate, 1 / remembered)
        steps = int(batch.mask.count_nonzero())
        tally.updates += 1
        tally.total += steps * value
        tally.steps += steps

    @torch.no_grad()
    def _loss_on(self, windows: Windows) -> float:
        limit = _VALIDATION_WINDOWS if self.fitter.updates is None else _TRIAL_WINDOWS
        return _mean_loss(windows.with_targets().chunks(limit=limit), self.model.eval().loss)

    def score(self) -> float:
        """Score the weights on the validation data, or without any on the training data."""
        judge = self.fitter.judge
        return judge() if judge else self._loss_on(self.validation or self.data)

    def end_epoch(self) -> None:
        """Validate the averaged weights, and offer them to the monitor."""
        tally = self.tally
        log = self.monitor.log
        score = train_loss = tally.total / tally.steps
        validation_loss = None
        self.model.eval()
        with self.optimiser.averaged():
            if self.validation is None:
                log.best_loss = math.inf  # the last weights are kept, unless the first were better
                score = self.score() if self.fitter.trained else score
            else:
                validation_loss = self._loss_on(self.validation)
                score = self.score() if self.fitter.judge else validation_loss
            score = score if score < tally.ceiling else math.inf
            self.monitor.end_epoch(train_loss, validation_loss, score)
        log.steps += tally.steps
        tally.total = 0.0
        tally.steps = 0
