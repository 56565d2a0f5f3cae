"""What a comparison is made of: tasks and models, as a user writes them and as a run needs them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import pandas as pd
import torch
from gymnasium.spaces import Box

from qswm_hybrid.data import Trajectories
from qswm_hybrid.errors import QSWMError
from qswm_hybrid.tasks import load_data
from qswm_hybrid.training.loop import Training

Source: TypeAlias = Trajectories | str | os.PathLike[str] | pd.DataFrame


@dataclass(frozen=True)
class Task:
    """Data to train on and data to score on. Every forecaster's first target is observation `lead` of an episode."""

    name: str
    train: Trajectories
    test: Trajectories
    lead: int

    def test_for(self, history: int) -> Trajectories:
        """The test data, starting later for a shorter window, so that all windows are scored on the same targets."""
        episodes = (self.test.lengths > self.lead).nonzero()[:, 0]
        if not len(episodes):
            raise QSWMError(
                f"A forecast from a history of {self.lead} needs a test episode of {self.lead + 1} observations, and "
                f"the longest has {int(self.test.lengths.max())}. Give more data, or a shorter history."
            )
        skipped = torch.full_like(episodes, self.lead - history)
        return self.test.pieces(episodes, skipped, self.test.lengths[episodes] - skipped)

    def example(self, history: int) -> Trajectories:
        """The start of the longest test episode, as much of it as a picture can show."""
        test = self.test_for(history)
        longest = test.lengths.argmax()[None]
        steps = 1024 if isinstance(test.observation_space, Box) else 64
        return test.pieces(longest, torch.zeros_like(longest), test.lengths[longest].clamp(max=history + steps))


def train_and_test(data: Source, test: Source | None) -> tuple[Trajectories, Trajectories]:
    """`data` and `test` loaded alike or, with no `test`, the first four fifths of `data` and the rest."""
    train = data if isinstance(data, Trajectories) else load_data(data)
    if test is None:
        return train.split(0.8)
    held_out = test if isinstance(test, Trajectories) else load_data(test, like=train)
    if train.columns is not None and held_out.columns is not None:
        train.columns.require_match(held_out.columns)
    return train, held_out


@dataclass(frozen=True)
class ModelSpec:
    """A model's name in tables, the keyword arguments of its `QSWM`, and those of its `fit`."""

    name: str
    settings: dict[str, Any]
    training: dict[str, Any]

    @classmethod
    def parse(cls, model: str | Mapping[str, Any], shared: Mapping[str, Any]) -> Self:
        """Read "backend", "backend:key=value,..." or a dict with a `backend` and perhaps a `name`, over `shared`."""
        own = _from_text(model) if isinstance(model, str) else model
        if not isinstance(own, Mapping) or "backend" not in own:
            raise QSWMError(f"A model must be a backend's name, or a dict with a 'backend', not {model!r}.")
        given = {**shared, **own}
        if "seed" in given:
            raise QSWMError("Every model runs with the same seeds, so give seeds, not seed.")
        name = str(given.pop("name", None) or _name(own))
        training = {key: given.pop(key) for key in Training.model_fields if key in given}
        return cls(name, given, Training(**training).model_dump(exclude={"progress"}))


def _from_text(model: str) -> dict[str, str]:
    backend, _, pairs = model.partition(":")
    settings = {"backend": backend.strip()}
    for pair in filter(str.strip, pairs.split(",")):
        key, equals, value = map(str.strip, pair.partition("="))
        if not equals or key in settings:
            raise QSWMError(f"A model's settings are written key=value, each key once, and {model!r} has {pair!r}.")
        settings[key] = value
    return settings


def _name(settings: Mapping[str, Any]) -> str:
    backend = settings["backend"]
    name = backend if isinstance(backend, str) else getattr(backend, "__name__", type(backend).__name__)
    pairs = ",".join(f"{key}={value}" for key, value in settings.items() if key not in ("backend", "name"))
    return f"{name}:{pairs}" if pairs else name
