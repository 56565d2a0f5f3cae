"""A trained model as a Gymnasium env."""

from typing import Any, cast

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, Space
from pydantic import PositiveInt
from torch import Tensor

from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.packing import nested, pack
from qswm_hybrid.data.spaces import parts
from qswm_hybrid.model import QSWM
from qswm_hybrid.planning.inputs import Inputs
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import checked


class ModelEnv(gymnasium.Env[Any, Any]):
    """Episodes that open as a random one of `starts` did, and go on as the model imagines.

    Each observation is drawn from the model's forecast and joins the history. The reward is the
    reward head's, or 0, and the episode ends with the termination head's probability. A model
    without actions takes the one action 0. Known inputs aren't actions: they go on as recorded, and
    the episode is truncated where they end.

    Args:
        model: a fitted model.
        starts: recorded episodes, of which only the first observation is used, or the first window
            for a model that has no reward or termination head.
        steps: where episodes are truncated; by default the length of the longest of `starts`.
    """

    _time: int | None = None

    @checked
    def __init__(
        self, model: QSWM, starts: Trajectories, *, steps: PositiveInt | None = None
    ) -> None:
        starts = model.conformed(starts)
        self.model, self.steps = model, steps or int(starts.lengths.max()) - 1
        self.inputs = Inputs(model)
        self.observation_space = starts.observation_space
        self.action_space = self.inputs.action_space or Discrete(1)
        size = 1 if model.built.signals else model.history
        last = starts.flat_observations[starts.offsets + starts.lengths.clamp(max=size) - 1]
        whole = ~last.reshape(len(starts), -1).isnan().any(1)  # it is what `reset` shows
        needed = size + 1 if self.inputs.known else size  # the first step needs its known inputs
        episodes = ((starts.lengths >= needed) & whole).nonzero()[:, 0]
        if not len(episodes):
            raise QSWMError(
                f"The model starts from {needed} observations, and no episode of {starts.name} "
                "has as many, with no value missing in the last."
            )
        self._recorded = starts[episodes]
        self.starts = starts.pieces(
            episodes, torch.zeros_like(episodes), torch.full_like(episodes, size)
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        episode = int(self.np_random.integers(len(self.starts)))
        start = self.starts[episode]
        if self.inputs.known:
            recorded = cast(Tensor, self._recorded[episode].flat_actions)
            self._known = self.inputs.known_in(recorded[int(start.lengths[0]) - 1 :])
        self._belief = self.model.observe(start.observations, start.actions)
        self._time = 0
        return self._shown(start.flat_observations[-1]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._time is None:
            raise QSWMError("The env must be reset before its first step.")
        model = self.model
        taken = torch.zeros(1, 1, 0, device=model.device)
        if self.inputs.action_space is not None:
            taken = pack(action, self.action_space, "action", ())[None, None].to(model.device)
        steps = self.steps
        if self.inputs.known:
            if self._time >= len(self._known):
                raise QSWMError("The episode's recorded known inputs have ended. Reset the env.")
            taken = self.inputs.joined(taken, self._known[None, self._time, None].to(model.device))
            steps = min(steps, len(self._known))
        generator = torch.Generator().manual_seed(int(self.np_random.integers(2**62)))
        with model.inference() as core:
            rollout = core.imagine(self._belief, taken, "drawn", generator=generator)
            reward, termination = map(float, rollout.outcome) if core.signals else (0.0, 0.0)
            drawn = rollout.values
            self._belief = core.observe(self._belief, taken, drawn)
        self._time += 1
        return (
            self._shown(drawn[0, 0]),
            reward,
            self.np_random.random() < termination,
            self._time >= steps,
            {},
        )

    def _shown(self, observation: Tensor) -> Any:
        space = self.observation_space
        packed = observation.cpu().numpy().reshape(-1)
        return nested((_within(part.of(packed), part.space) for part in parts(space)), space)


def _within(values: np.ndarray, space: Space) -> Any:
    """One part of an observation, as an element of its space."""
    if isinstance(space, Box):
        values = np.clip(values, space.low, space.high)
    return (
        values.astype(space.dtype)[()]
        if isinstance(space, Discrete)
        else np.array(values, space.dtype)
    )
