"""A world model with its settings, its spaces and what it knows of its training data."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor

from qswm_hybrid.circuits import SIMULATORS
from qswm_hybrid.data import Columns, Counts, Records, Trajectories, Windows
from qswm_hybrid.data.profile import Profile
from qswm_hybrid.data.spaces import covering, has_reals, space_to_json, supported
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.evaluation import score
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.model.architecture import Architecture, Recipe
from qswm_hybrid.model.kinds import kind_for
from qswm_hybrid.model.kinds.base import GIVEN, Kind, Setting
from qswm_hybrid.model.own_parts import describe_parts
from qswm_hybrid.model.summary import Row, circuit_rows, part_rows, trained_weights
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import within_memory
from qswm_hybrid.support.randomness import seeded
from qswm_hybrid.training.fitters import FITTERS

_BETWEEN_STARTS = 100_000_007  # so that neighbouring seeds share no start
# `QSWM` keeps these keywords for itself, so a backend's settings of the same names are saved apart.
_RESERVED = (*Architecture.model_fields, "backend", "observation_space", "action_space", "gates")


@dataclass(eq=False)
class FittedForecaster(Forecaster):
    """What a `QSWM` holds for trajectories.

    Attributes:
        architecture: its settings, with every default resolved.
        reasons: why each setting has its value, where that isn't a fixed default.
        action_range: the least and the greatest real actions that it has trained on.
        calibrated: whether it has taken its scaling from some data.
    """

    recipe: Recipe
    kind: Kind
    architecture: Architecture
    reasons: dict[str, str]
    core: WorldModel
    observation_space: Space
    action_space: Space | None
    action_range: Box | None = None
    columns: Columns | None = None
    calibrated: bool = False

    slot = "core"
    learns_from = "trajectories"

    @classmethod
    def build(
        cls, recipe: Recipe, given: Architecture, profile: Profile, like: Tensor, start: int = 0
    ) -> Self:
        """Make new weights, on the device and in the precision of `like`.

        Args:
            recipe: the backend.
            given: the settings, of which the open ones get their defaults.
            profile: the spaces, and the data that the defaults follow from.
            like: a tensor with the device and the dtype.
            start: which of the seed's random starts to take.
        """
        observations = supported(profile.observation_space, "observation_space")
        actions = profile.action_space
        actions = None if actions is None else supported(actions, "action_space")
        if (observations, actions) != (profile.observation_space, profile.action_space):
            profile = Profile(observations, actions, profile.data)
        kind = kind_for(recipe, given, profile)
        with within_memory("Choose a smaller dim, history or hidden."):
            with seeded(given.seed):
                settings, reasons = kind.resolve(recipe, given, profile)
            with seeded(given.seed + start * _BETWEEN_STARTS):
                core = kind.build(recipe, settings, profile)
        core.feedback()  # refuses a mode that these parts can't run in
        if given.frozen or given.stepless:  # last, so that a refused backend stays as it was
            for weight in core.backend.step_parameters():
                weight.requires_grad_(False)
        core.to(like.device, kind.precision or like.dtype)
        reasons |= dict.fromkeys(recipe.options, GIVEN)
        return cls(recipe, kind, settings, reasons, core, observations, actions)

    @property
    def module(self) -> WorldModel:
        return self.core

    built = module

    @property
    def parameter_count(self) -> int:
        return trained_weights(self.core)

    @property
    def searches(self) -> bool:
        """Whether a default first fit would search among candidates like this one."""
        is_rebuilt = not isinstance(self.recipe.backend, type(self.core.backend))
        return is_rebuilt and self.kind.searches(self.architecture, self.core)

    @property
    def takes_learning_rate(self) -> bool:
        """Whether its usual fitter makes updates, at a rate that could be searched."""
        return FITTERS[self.kind.fitter].makes_updates

    def conformed(self, data: Trajectories) -> Trajectories:
        data = super().conformed(data)
        if self.columns is not None and data.columns is not None:
            self.columns.require_match(data.columns)
        return data

    def windows(self, data: Trajectories) -> Windows:
        """Return what the model learns from in some data."""
        return self.core.windows(self.conformed(data), self.architecture.horizon or 1)

    def standardise(self, data: Trajectories) -> None:
        """Scale each element by the first training data in which it varies, and by no other."""
        core = self.core
        if not self.calibrated:
            data.require_values(core.free_axes)
        recorded = [(core.observations, data.flat_observations), (core.actions, data.flat_actions)]
        if core.signals is not None:
            recorded.append((core.signals.scale, data.flat_rewards))
        for codec, values in recorded:
            if values is None:
                continue
            if not self.calibrated:
                codec.calibrate(values)
            codec.widen(values)
        if data.flat_actions is not None and has_reals(cast(Space, self.action_space)):
            self.action_range = covering(data.flat_actions, self.action_range)
        if not self.calibrated:
            if core.baseline is not None:
                core.baseline.calibrate(core.observations, data)
            self.trust_actions()
            self.columns = data.columns
            self.calibrated = True

    def trust_actions(self, held_out: Trajectories | None = None) -> None:
        """Let intervals count `action_range` as known, and the data that they are measured on."""
        if (known := self.action_range) is not None:
            if held_out is not None:
                known = covering(cast(Tensor, held_out.flat_actions), known)
            ends = np.stack([known.low, known.high])
            self.core.actions.cover(torch.from_numpy(ends))

    def evaluate(self, data: Any, **options: Any) -> dict[str, float]:
        if isinstance(data, Counts | Records):
            given = type(data).__name__.lower()
            raise QSWMError(f"The model wasn't fitted to {given}, so it can't be scored on them.")
        return score(self, data, **options)

    def summary(self) -> tuple[str, list[Row]]:
        spaces = {"observations": self.observation_space, "actions": self.action_space}
        rows = [Row(role, str(space)) for role, space in spaces.items() if space is not None]
        rows += part_rows(self.core, self.architecture) + circuit_rows(self.core.backend)
        return self.kind.title(self.architecture), [*rows, Row("total", "", self.parameter_count)]

    def settings(self) -> list[Setting]:
        heeded = {*(rule.setting for rule in self.kind.rules), *self.kind.takes}
        rows: list[Setting] = [
            ("kind", self.kind.name, "follows from the backend, settings and data")
        ]
        rows += [
            (name, value, self.reasons.get(name, "the default"))
            for name, value in self.architecture
            if name in heeded or (self.reasons.get(name) == GIVEN and self.kind.rules)
        ]
        return rows + [
            (name, value, self.reasons.get(name, "the backend's default for these spaces"))
            for name, value in getattr(self.core.backend, "settings", {}).items()
        ]

    def description(self) -> dict[str, Any]:
        backend = self.core.backend
        if unsaved := getattr(backend, "unsaved", ()):
            raise QSWMError(
                "A saved file holds no code or objects, so it can't hold this model's "
                f"{' and '.join(unsaved)}. Save model.on('fused') where that runs it, and give "
                "the rest to `on` again after loading. Or else keep model.state_dict()."
            )
        own = dict(getattr(backend, "settings", {}))
        reserved = {name: own.pop(name) for name in _RESERVED if name in own}
        if own.get("simulator", "fused") not in SIMULATORS:
            own = {
                name: each for name, each in own.items() if name not in ("simulator", "gradient")
            }
        spaces = {"observation_space": self.observation_space, "action_space": self.action_space}
        return {
            "backend": self.recipe.name,
            "settings": self.architecture.model_dump(mode="json") | own,
            "reserved_settings": reserved,
            "reasons": self.reasons,
            "action_range": None if self.action_range is None else space_to_json(self.action_range),
            "spaces": {
                name: space_to_json(space) for name, space in spaces.items() if space is not None
            },
            "columns": self.columns and self.columns.model_dump(mode="json"),
            "calibrated": self.calibrated,
            "parts": describe_parts(self.core, self.architecture),
        }
