"""Model-predictive control in a model's latent space."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Space, Tuple
from torch import Tensor

from qswm_hybrid.data.packing import Values, pack, unpack
from qswm_hybrid.data.spaces import Composite, children, parts, supported
from qswm_hybrid.data.tensors import as_tensor
from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.model import QSWM
from qswm_hybrid.planning.search import Search, SearchSettings
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.training.values import situation

Reward = Callable[[Values, Values], Any]


def _obstacle(model: QSWM, reward: Reward | None) -> str | None:
    core = model.built
    if model.action_space is None:
        return "The model was trained without actions, so there is nothing to plan."
    if reward is None and not (core.signals and core.signals.rewards):
        return (
            "The model has no reward head, and no reward function was given. Train on data with rewards, or pass "
            "Planner(model, reward=...)."
        )
    return None


def _bounded(space: Space, recorded: Box | None) -> Space:
    """`space`, with the range of the recorded actions wherever it has no bound of its own."""
    if recorded is None:
        return space
    if isinstance(space, Composite):
        ranges = [Box(part.of(recorded.low), part.of(recorded.high), dtype=np.float64) for part in parts(space)]
        return _rebuilt(space, map(_bounded, [part.space for part in parts(space)], ranges))
    if not isinstance(space, Box) or space.is_bounded():
        return space
    low = np.where(space.bounded_below, space.low, np.minimum(recorded.low, space.high))
    high = np.where(space.bounded_above, space.high, np.maximum(recorded.high, space.low))
    return Box(low.astype(space.dtype), high.astype(space.dtype), dtype=np.dtype(space.dtype).type)


def _rebuilt(space: Space, each: Iterator[Space]) -> Space:
    """A space nested like this one, with other parts."""
    if not isinstance(space, Composite):
        return next(each)
    inner = {key: _rebuilt(child, each) for key, child in children(space).items()}
    return Dict(inner) if isinstance(space, Dict) else Tuple(inner.values())


def _without_bounds(space: Space) -> list[tuple[str, Any]]:
    return [(part.name, part.shape if isinstance(part.space, Box) else part.space) for part in parts(space)]


class Planner:
    """Chooses the first action of the plan a_1 ... a_H with the highest imagined return,

        sum_t g^(t-1) c_(t-1) r_t + g^H c_H V(s_H),

    where g is the model's discount, c_t the probability that the episode outlasts step t, and V the value head.
    A history is encoded once, and all candidates step as one batch, in the mode that the model trains for.
    For a `Dict` or a `Tuple` space, observations and actions are dicts or tuples of arrays.

    Args:
        model: one with actions.
        horizon: the steps of a plan; by default those of a training rollout, and at most 15.
        reward: `reward(observations, actions)`, in place of the reward and value heads. It is given tensors of shape
            (rollouts, ...), the most likely observations and the actions that led to them, and gives (rollouts,).
        value: whether the value head adds what may be had after the horizon.
        action_space: bounds for real actions, in place of those of the model's own space. Where there are none, plans
            stay within the range of the actions that the model was trained on.
        **settings: those of `SearchSettings`: `method`, `candidates`, `iterations`, `temperature` and `seed`.

    >>> from qswm_hybrid import QSWM, load_data
    >>> data = load_data("gym:Pendulum-v1:steps=400")
    >>> model = QSWM("complex")
    >>> log = model.fit(data, epochs=1, sweeps=1, progress=False)
    >>> Planner(model, horizon=5).act(data.observations[0, :4], past_actions=data.actions[0, :3]).shape
    torch.Size([1])
    """

    def __init__(
        self,
        model: QSWM,
        horizon: int | None = None,
        *,
        reward: Reward | None = None,
        value: bool = True,
        action_space: Space | None = None,
        **settings: Any,
    ) -> None:
        self.model = model
        self.core = model.built
        self.reward = reward
        self.value = value and reward is None
        if obstacle := _obstacle(model, reward):
            raise QSWMError(obstacle)
        own = cast(Space, model.action_space)
        space = own if action_space is None else supported(action_space, "action_space")
        if _without_bounds(space) != _without_bounds(own):
            raise QSWMError(f"The model's actions are {own}, so it can't plan in {space}.")
        horizon = min(model.architecture.horizon or 15, 15) if horizon is None else horizon
        self.search = Search(_bounded(space, model.action_range), SearchSettings(horizon=horizon, **settings))

    @staticmethod
    def takes(model: QSWM) -> bool:
        """Whether a model can plan by its own reward head."""
        return _obstacle(model, None) is None

    @property
    def least_history(self) -> int:
        """The observations that a decision needs."""
        return 1 if self.core.signals else self.model.history

    def reset(self) -> None:
        """Forget the last plan, as at the start of an episode."""
        self.search.plan = None

    def act(self, history: Any, past_actions: Any = None) -> Values:
        """The action to take after one episode's observations, (time, ...), and the actions between them.

        A belief of one episode, from `model.observe`, may stand for both. A model with a reward head has learned from
        the first steps of episodes, so one observation is enough for it.
        """
        space = self.search.space
        if not isinstance(history, Belief):
            history = _batched(history, cast(Space, self.model.observation_space), "history")
        elif len(history) != 1:
            raise QSWMError(f"act takes one episode, but the belief has {len(history)}. Use plan for a batch.")
        past = None if past_actions is None or not len(past_actions) else _batched(past_actions, space, "past_actions")
        return unpack(self.packed_plan(history, past)[0, 0], space)

    def plan(self, history: Any, past_actions: Any = None) -> Values:
        """The best plan found for each of a batch of histories or a belief's, of shape (episodes, horizon, ...)."""
        return unpack(self.packed_plan(history, past_actions), self.search.space)

    def packed_plan(self, history: Any, past_actions: Any = None) -> Tensor:
        """As `plan`, with each action of a `Dict` or a `Tuple` space as one vector."""
        with self.model.inference() as core:
            belief = core.settle(self.model.belief_after(history, past_actions, least=self.least_history))
            return self.search.decide(lambda rows, plans: self._returns(belief, rows, plans), len(belief))

    def _returns(self, belief: Belief, rows: Tensor, plans: Tensor) -> Tensor:
        core, signals = self.core, self.core.signals
        actions = plans.flatten(0, 1).to(self.model.device)
        episodes = rows.repeat_interleave(plans.shape[1]).to(actions.device)
        rollout = core.imagine(belief, actions, episodes=episodes, decode=self.reward is not None)
        nothing = core.weight.new_zeros(actions.shape[:2])
        reward, termination = rollout.outcome if signals else (nothing, nothing)
        if self.reward is not None:
            reward = self._own_reward(self.reward, rollout.values.flatten(0, 1), actions.flatten(0, 1)).view_as(nothing)
        lasting = torch.nn.functional.pad(self.model.architecture.discount * (1 - termination), (1, 0), value=1)
        weights = lasting.cumprod(1)
        total = (weights[:, :-1] * reward).sum(1)
        if self.value and signals:
            total += weights[:, -1] * signals.value(situation(core, rollout.features[:, -1]))
        if not total.isfinite().all():
            raise QSWMError("An imagined return is not finite. Check the reward function, or lower the horizon.")
        return total.reshape(plans.shape[:2]).cpu()

    def _own_reward(self, reward: Reward, observations: Tensor, actions: Tensor) -> Tensor:
        given = reward(unpack(observations, self.model.observation_space), unpack(actions, self.search.space))
        rewards = torch.as_tensor(given).to(self.core.weight)
        if rewards.shape != (len(actions),):
            raise QSWMError(f"reward must give one number a rollout, ({len(actions)},), not {tuple(rewards.shape)}.")
        return rewards


def _batched(episode: Any, space: Space, name: str) -> Tensor:
    """One episode, as arrays over time or as a list of steps, packed as a batch of one."""
    if not isinstance(space, Composite):
        steps = [np.asanyarray(step) for step in episode] if isinstance(episode, list | tuple) else episode
        return as_tensor(steps, name, missing=True)[None]
    if isinstance(episode, list):
        episode = np.array([pack(step, space, name, (), missing=True).numpy(force=True) for step in episode])
    return pack(episode, space, name, ("time",), missing=True)[None]
