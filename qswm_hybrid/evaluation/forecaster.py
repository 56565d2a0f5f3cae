"""Anything that forecasts observations, with the checks on what a user hands it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from typing import Any

import torch
from gymnasium.spaces import Box, Space
from torch import Tensor
from torch.distributions import Distribution, Normal

from qswm_hybrid.data import Batch, Trajectories, Windows
from qswm_hybrid.data.sites import on_lattice
from qswm_hybrid.data.spaces import as_tensor, conform, shape_of
from qswm_hybrid.dynamics.world_model import Mode
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.support.errors import QSWMError, unknown
from qswm_hybrid.support.memory import require_memory

_AXES = ("episodes", "time")


class Forecaster(ABC):
    """A subclass gives `forecast`, on tensors that are known to fit its spaces, and gains `rollout` and `predict`."""

    observation_space: Space | None
    action_space: Space | None

    @property
    @abstractmethod
    def history(self) -> int:
        """The observations that a forecast starts from."""

    @property
    def whole_history(self) -> bool:
        """Whether a forecast uses every observation it is given, so that `history` is only the least it needs."""
        return False

    @property
    def physical(self) -> bool:
        """Whether the latent state is the system's own, so that a history must start where its episode does."""
        return False

    def physical_states(self, batch: Batch, steps: Container[int]) -> dict[int, Tensor]:
        """The system's density matrices that a `physical` model predicts, at each of `steps` ahead."""
        return {}

    @property
    @abstractmethod
    def codec(self) -> Codec:
        """The codec of the observations, or on a lattice of one site."""

    @property
    def lattice_axes(self) -> int:
        """How many of an observation's first axes are a lattice, and so may have any length."""
        return 0

    def _space_for(self, values: Tensor, name: str, leading: int) -> Space:
        """The observation space, on the lattice that `values` have after their `leading` axes."""
        assert self.observation_space is not None
        axes, own, given = self.lattice_axes, shape_of(self.observation_space), tuple(values.shape[leading:])
        if axes and (len(given) != len(own) or given[axes:] != own[axes:] or 0 in given):
            shape = ", ".join([*_AXES, *(["cells"] if axes == 1 else ["rows", "columns"]), *map(str, own[axes:])])
            raise QSWMError(f"{name} must have shape ({shape}), but each observation has shape {given}.")
        return on_lattice(self.observation_space, axes, given[:axes])

    @property
    def device(self) -> torch.device:
        """Where forecasts are computed."""
        return torch.device("cpu")

    @abstractmethod
    def forecast(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None = None
    ) -> Distribution:
        """The distribution of each element of the observation after each of `actions`."""

    def forecasts(self, windows: Windows, limit: int, mode: Mode | None) -> Iterator[tuple[Batch, Distribution]]:
        """Batches of at most `limit` windows in all, each with its forecast."""
        return ((batch, self.forecast(*batch[:3], mode)) for batch in windows.chunks(limit=limit))

    def terms(self, batch: Batch, mode: Mode | None) -> dict[str, Tensor]:
        """The terms, for each window and step, of metrics on what it predicts besides observations."""
        return {}

    def conformed(self, data: Trajectories) -> Trajectories:
        """`data` checked against this forecaster's spaces, and described by them."""
        if not isinstance(data, Trajectories):
            raise QSWMError(f"data must be Trajectories, as load_data returns, not {type(data).__name__}.")
        if (data.action_space is None) != (self.action_space is None):
            has = "the data has none" if data.action_space is None else "the data has some"
            raise QSWMError(f"The model takes {'no ' * (self.action_space is None)}actions, but {has}.")
        space = self._space_for(data.flat_observations, "The observations", 1)
        if (data.observation_space, data.action_space) == (space, self.action_space):
            return data
        spaces = {"observation_space": space, "action_space": self.action_space}
        arrays = data.observations, data.actions, data.rewards
        result = Trajectories(*arrays, terminated=data.terminated, **spaces, columns=data.columns, name=data.name)
        result.env, result.true_states = data.env, data.true_states
        return result

    def _actions(self, actions: Any, name: str, episodes: int, steps: int) -> Tensor:
        """The given actions, checked for all but their number, or `steps` empty ones in a world without actions."""
        if self.action_space is None or (actions is None and not steps):
            if actions is not None:
                raise QSWMError(f"The model was trained without actions, so {name} must be None.")
            return torch.zeros(episodes, steps, *self._action_shape, device=self.device)
        if actions is None:
            raise QSWMError(f"The model was trained with actions, so it needs {name}: {steps} for each episode.")
        values = conform(as_tensor(actions, name), self.action_space, name, _AXES)
        if len(values) != episodes:
            raise QSWMError(f"history has {episodes} episodes, but {name} has {len(values)}.")
        return values.to(self.device)

    @property
    def _action_shape(self) -> tuple[int, ...]:
        return (0,) if self.action_space is None else self.action_space.shape or ()

    def window(self, history: Any, past_actions: Any, *, opening: bool = False) -> tuple[Tensor, Tensor]:
        """A user's history and the actions within it, checked and cropped to what a forecast starts from.

        An `opening` may be shorter than that.
        """
        size, seen = self.history, as_tensor(history, "history")
        seen = conform(seen, self._space_for(seen, "history", 2), "history", _AXES)
        episodes, length = seen.shape[:2]
        size = min(size, max(length, 1)) if opening else size
        if length < size or not episodes:
            raise QSWMError(
                f"history needs an episode or more of at least {size} observations, not {episodes} of {length}."
            )
        size = length if self.whole_history else size
        steps = 0 if size == 1 and past_actions is None else length - 1
        taken = self._actions(past_actions, "past_actions", episodes, steps)
        if taken.shape[1] != steps:
            raise QSWMError(
                f"past_actions must hold the {steps} actions between the observations, not {taken.shape[1]}."
            )
        return seen[:, length - size :].to(self.device), taken[:, steps - size + 1 :]

    def request(
        self, history: Any, horizon: int | None, actions: Any, past_actions: Any, mode: Mode | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The arguments of `rollout`, checked: the window, its actions, and one action for each step ahead."""
        seen, taken = self.window(history, past_actions)
        if mode not in (None, "latent", "reencode"):
            raise unknown("mode", mode, ["latent", "reencode"])
        if horizon is None and actions is not None:
            horizon = self._actions(actions, "actions", len(seen), 1).shape[1]
        if not hasattr(horizon, "__index__") or horizon is None or horizon < 1:
            raise QSWMError(f"horizon must be a whole number of 1 or more, not {horizon!r}.")
        sites = len(seen) * math.prod(seen.shape[2 : 2 + self.lattice_axes])
        require_memory(horizon * (1024 + 32 * sites * self.codec.size), "This rollout", "Lower the horizon.")
        future = self._actions(actions, "actions", len(seen), horizon)
        if future.shape[1] < horizon:
            raise QSWMError(f"horizon={horizon} needs as many actions, but there are {future.shape[1]}.")
        return seen, taken, future[:, :horizon]

    @torch.no_grad()
    def rollout(
        self,
        history: Any,
        horizon: int | None = None,
        actions: Any = None,
        past_actions: Any = None,
        *,
        mode: Mode | None = None,
        probabilities: bool = False,
    ) -> Tensor:
        """The next `horizon` observations, of shape (episodes, horizon, ...), in the data's own units.

        Args:
            history: observations of shape (episodes, time, ...). Only the last `self.history` are used.
            horizon: the steps to predict; by default, one for each action.
            actions: (episodes, horizon, ...), starting with the one taken after the last observation.
            past_actions: (episodes, time - 1, ...), the actions between the observations.
            mode: "latent" encodes once and steps the state; "reencode" appends each prediction to the history and
                encodes again. By default, the mode trained for.
            probabilities: return distributions instead: each bit's probability of being 1, a last axis of
                probabilities for categories, or a last axis of mean and standard deviation for real values.
        """
        seen, taken, future = self.request(history, horizon, actions, past_actions, mode)
        forecast = self.forecast(seen, taken, future, mode)
        if not probabilities and not isinstance(self.observation_space, Box):
            # The history's dtype lets a caller append the result to it, unless it is too narrow for a category.
            values = self.codec.point(forecast)
            return values.to(seen.dtype) if (values.to(seen.dtype) == values).all() else values
        if isinstance(forecast, Normal):
            result = torch.stack([forecast.loc, forecast.scale], -1) if probabilities else forecast.loc
            return result.to(seen.dtype) if seen.is_floating_point() else result
        return forecast.probs.to(self.precision)  # type: ignore[attr-defined]

    @property
    def precision(self) -> torch.dtype:
        """The dtype of probabilities."""
        return torch.float32

    def predict(
        self, history: Any, action: Any = None, past_actions: Any = None, *, probabilities: bool = False
    ) -> Tensor:
        """The next observation, of shape (episodes, ...), after `action` of shape (episodes, ...). See `rollout`."""
        if action is not None and self.action_space is not None:
            action = conform(as_tensor(action, "action"), self.action_space, "action", _AXES[:1])[:, None]
        return self.rollout(history, 1, action, past_actions, probabilities=probabilities)[:, 0]
