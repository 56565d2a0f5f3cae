"""The training loop."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from rich.console import Console
from rich.progress import Progress
from torch import Tensor

from qswm_hybrid.data import Batch, Windows
from qswm_hybrid.errors import QSWMError
from qswm_hybrid.memory import require_memory
from qswm_hybrid.pipeline import Core, Pipeline
from qswm_hybrid.settings import Settings
from qswm_hybrid.training.defaults import default_batch_size, default_epochs, default_lattice_passes
from qswm_hybrid.training.values import fit_values

_VALIDATION_WINDOWS = 20_000
_DIVERGED = 1e6  # times the loss of the untrained model


class Training(Settings):
    """How to train.

    Attributes:
        epochs: passes over all windows; by default, as many as a fixed number of updates needs.
        windows: the most windows to take from an episode, drawn once at random; by default all.
        batch_size: windows an update.
        learning_rate: Adam's rate, at its peak.
        schedule: "cycle" warms up and then anneals to zero; "constant" does neither.
        weight_decay: decoupled, on the networks' matrices only.
        clip: the largest norm of a gradient, or 0 for no limit.
        average: the weights that are validated and kept are a moving average over about this share of the updates,
            which a high learning rate shakes less than the latest ones. 0 takes the latest.
        restarts: further random starts of a model without networks, whose likelihood has local optima.
        sweeps: rounds of value iteration that fit the value head afterwards, where there are actions and rewards.
        progress: whether to show a progress bar on standard error.
    """

    epochs: PositiveInt | None = None
    windows: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat = 0.01
    schedule: Literal["cycle", "constant"] = "cycle"
    weight_decay: NonNegativeFloat = 0.1
    clip: NonNegativeFloat = 1.0
    average: Annotated[float, Field(ge=0, le=1)] = 0.05
    restarts: Annotated[int, Field(ge=0, le=1000)] = 7
    sweeps: Annotated[int, Field(ge=0, le=100_000)] = 60
    progress: bool = True


@dataclass
class TrainingLog:
    """The mean losses of each epoch, and which epoch's weights were kept, counted from 0."""

    train_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    best_epoch: int = -1
    best_loss: float = math.inf
    seconds: float = 0.0


def progress_bar(settings: Training) -> Progress:
    """A bar on standard error that leaves nothing behind."""
    return Progress(console=Console(stderr=True), disable=not settings.progress, transient=True)


def _mean_loss(batches: Iterable[Batch], loss: Callable[[Batch], Tensor]) -> float:
    total = steps = 0.0
    for batch in batches:
        weight = int(batch.mask.sum())
        total, steps = total + weight * loss(batch).item(), steps + weight
    return total / steps


def _require_room(core: Core, windows: Windows, batch_size: int) -> None:
    """Measure what autograd keeps for one more window and step, and refuse a batch that can't fit."""

    def kept(rows: int) -> int:
        sizes: list[int] = []
        batch = windows[windows.futures.argmax().repeat(rows)]
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: sizes.append(tensor.nbytes), lambda _: torch.empty(0)
        ):
            core.loss(batch.cropped(1))
        return sum(sizes)

    horizon = int(windows.futures.max())
    size = (kept(3) - kept(2)) * batch_size * horizon / 2  # many of the tensors counted share their memory
    require_memory(size, f"A batch of {batch_size} rollouts of {horizon} steps", "Lower batch_size, horizon or dim.")


def _optimiser(core: Core, settings: Training) -> torch.optim.Optimizer:
    matrices = {layer.weight for layer in core.modules() if isinstance(layer, torch.nn.Linear)}
    trained = [weight for weight in core.parameters() if weight.requires_grad and weight.numel()]
    groups = [
        {"params": [w for w in trained if (w in matrices) == decays], "weight_decay": decay}
        for decays, decay in [(True, settings.weight_decay), (False, 0.0)]
    ]
    return torch.optim.AdamW(groups, settings.learning_rate, fused=True)


def _exchange(first: list[Tensor], second: list[Tensor]) -> None:
    for one, other in zip(first, second, strict=True):
        one.data, other.data = other.data, one.data


def _one_cycle(done: float) -> float:
    """The share of the peak learning rate, when a fraction of the training is `done`."""
    return done / 0.1 if done < 0.1 else (1 + math.cos(math.pi * (done - 0.1) / 0.9)) / 2


def train(core: Core, data: Windows, validation: Windows | None, settings: Training, seed: int) -> TrainingLog:
    """Minimise the loss on `data`, and leave `core` with the weights that did best on `validation`."""
    started, log = time.perf_counter(), TrainingLog()
    lattice = data.data.flat_observations.shape[1 : 1 + core.lattice_axes]
    batch_size = min(settings.batch_size or default_batch_size(data.horizon, lattice, core.backend.budget), len(data))
    batches = math.ceil(len(data) / batch_size)
    epochs = settings.epochs or default_epochs(batches, data.horizon, core.backend.budget)
    if lattice and not settings.epochs:
        epochs, batches = default_lattice_passes(batches)
    _require_room(core.eval(), data, batch_size)
    optimiser, generator = _optimiser(core, settings), torch.Generator().manual_seed(seed)
    trained = [weight for group in optimiser.param_groups for weight in group["params"]]
    best = {name: value.clone() for name, value in core.state_dict().items()}
    means, span = [weight.detach().clone() for weight in trained], max(1, settings.average * epochs * batches)
    bar = progress_bar(settings)
    task, updates, ceiling = bar.add_task("Training", total=epochs * batches), 0, math.inf

    def update(batch: Batch) -> Tensor:
        nonlocal updates, ceiling
        loss = core.loss(batch)
        if not loss < ceiling:
            raise QSWMError(
                f"Training diverged: the loss was {loss.item():.3g} at update {updates + 1}. "
                f"Lower learning_rate from {settings.learning_rate:g}."
            )
        if not updates:
            ceiling = _DIVERGED * max(loss.item(), 1)
        optimiser.zero_grad()
        loss.backward()
        if settings.clip:
            torch.nn.utils.clip_grad_norm_(trained, settings.clip, foreach=True)
        share = _one_cycle((updates + 0.5) / (epochs * batches)) if settings.schedule == "cycle" else 1
        for group in optimiser.param_groups:
            group["lr"] = share * settings.learning_rate
        optimiser.step()
        updates += 1
        with torch.no_grad():
            torch._foreach_lerp_(means, trained, 1 / min(span, updates))
        bar.advance(task)
        return loss

    try:
        with bar:
            for epoch in range(epochs):
                core.train()
                log.train_loss.append(_mean_loss(islice(data.shuffled(batch_size, generator), batches), update))
                core.eval()
                _exchange(trained, means)
                loss = log.train_loss[-1]
                if validation is not None:
                    with torch.no_grad():
                        loss = _mean_loss(validation.chunks(limit=_VALIDATION_WINDOWS), core.loss)
                    log.validation_loss.append(loss)
                if loss < min(ceiling, math.inf if validation is None else log.best_loss):
                    log.best_epoch, log.best_loss = epoch, loss
                    best = {name: value.clone() for name, value in core.state_dict().items()}
                _exchange(trained, means)
                bar.update(task, description=f"Epoch {epoch + 1}/{epochs}, loss {loss:.4g}")
    finally:  # on Ctrl-C and on divergence too
        core.load_state_dict(best)
        core.zero_grad()
    if log.best_epoch < 0:
        raise QSWMError(f"Training diverged: the validation loss was {loss:.3g}. Lower learning_rate.")
    if isinstance(core, Pipeline):
        fit_values(core, data, settings.sweeps, seed)
    log.seconds = time.perf_counter() - started
    return log
