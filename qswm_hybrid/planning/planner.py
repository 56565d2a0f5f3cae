"""Model-predictive control in a model's latent space."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor

from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.packing import Values, pack, unpack
from qswm_hybrid.data.spaces import Composite, parts, supported
from qswm_hybrid.data.tensors import as_tensor
from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.dynamics.disturbance import can_track, disturbed_forecasts
from qswm_hybrid.evaluation.histories import Frame, as_data
from qswm_hybrid.evaluation.labels import unmet_labels
from qswm_hybrid.model import QSWM
from qswm_hybrid.planning.inputs import Inputs
from qswm_hybrid.planning.refinement import refined
from qswm_hybrid.planning.search import Search, SearchSettings
from qswm_hybrid.planning.tracking import Cost, Tracking
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.training.values import situation

Reward = Callable[[Values, Values], Any]

_NO_REWARD = (
    "The model has no reward head, and no reward function was given. Train on data with rewards, "
    "or pass Planner(model, reward=...). Real observations can also follow act(reference=...)."
)


def _has_rewards(model: QSWM) -> bool:
    signals = model.built.signals
    return bool(signals and signals.rewards)


def _obstacle(model: QSWM) -> str | None:
    core = model.built
    if Inputs(model).action_space is None:
        return "The model was trained without actions, so there is nothing to plan."
    known = model.columns.known if model.columns else ()
    space = cast(Space, model.action_space)
    for column, label in unmet_labels(core.actions, "actions", space, model.columns):
        if column not in known:
            return (
                f"Among the actions, {column} never had the label {label} in training, so a plan "
                "can't know its effect. Train on data in which every action occurs."
            )
    return None


def _without_bounds(space: Space) -> list[tuple[str, Any]]:
    return [
        (part.name, part.shape if isinstance(part.space, Box) else part.space)
        for part in parts(space)
    ]


class Planner:
    """Chooses the first action of the plan a_1 ... a_H with the highest imagined return,

        sum_t g^(t-1) c_(t-1) r_t + g^H c_H V(s_H),

    where g is the model's discount, c_t the probability that the episode outlasts step t, and V the
    value head. A history is encoded once, and all candidates step as one batch, in the mode that
    the model trains for. For a `Dict` or a `Tuple` space, observations and actions are dicts or
    tuples of arrays.

    A decision that is given a `reference` r takes the plan of least cost instead,

        sum_t weights (y_t - r_t)^2 + move_penalty (a_t - a_(t-1))^2,

    in the data's units. The forecasts y_t allow for the belief's disturbance, which is the lasting
    part of the model's errors, so no offset remains.

    A model's `known` inputs, such as the weather, aren't chosen: each decision is given their
    future. V is then left out, since its training takes every input for a choice.

    Args:
        model: one with actions.
        horizon: the steps of a plan; by default those of a training rollout, up to 15, and
            then the model's dead time.
        reward: `reward(observations, actions)`, in place of the reward and value heads. It is given
            tensors of shape (rollouts, ...), the most likely observations and the actions that led
            to them, and gives (rollouts,). Any known inputs are among those actions, as for
            `model.rollout`.
        value: whether the value head adds what may be had after the horizon.
        action_space: bounds for real actions, in place of those of the model's own space. Where
            there are none, plans stay within the range of the actions that the model was trained
            on.
        move_penalty: one number, or one for each action; by default 0. It needs a `reference`, as
            do the next three.
        weights: one number, or one for each observed value; by default 1.
        limits: (low, high) for the observations. Each is a number, one for each observed value, or
            None. They yield only where no plan can keep them.
        margin: how far forecasts stay within the limits, in standard deviations of their errors;
            by default 3.
        **settings: those of `SearchSettings`: `method`, `candidates`, `iterations`, `temperature`
            and `seed`.

    >>> from qswm_hybrid import QSWM, load_data
    >>> data = load_data("gym:Pendulum-v1:steps=400")
    >>> model = QSWM("complex")
    >>> log = model.fit(data, epochs=1, sweeps=1, progress=False)
    >>> planner = Planner(model, horizon=5)
    >>> planner.act(data.observations[0, :4], past_actions=data.actions[0, :3]).shape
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
        move_penalty: Any = None,
        weights: Any = None,
        limits: Any = None,
        margin: Any = None,
        **settings: Any,
    ) -> None:
        self.model = model
        self.core = model.built
        self.reward = reward
        self.inputs = Inputs(model)
        self.value = value and reward is None and not self.inputs.known
        if obstacle := _obstacle(model):
            raise QSWMError(obstacle)
        own = cast(Space, self.inputs.action_space)
        space = own if action_space is None else supported(action_space, "action_space")
        if _without_bounds(space) != _without_bounds(own):
            raise QSWMError(f"The model's actions are {own}, so it can't plan in {space}.")
        if horizon is None:
            horizon = min(model.architecture.horizon or 15, 15) + self.core.encoder.delay
        self.search = Search(
            space, SearchSettings(horizon=horizon, **settings), self.inputs.action_range
        )
        costs = (move_penalty, limits, weights, margin)
        self.only_tracks = any(each is not None for each in costs)
        self.tracking = None
        if self.only_tracks and reward is not None:
            raise QSWMError(
                "move_penalty, weights, limits and margin belong to a reference, so they can't go "
                "with a reward. Leave out one or the other."
            )
        if self.only_tracks or (reward is None and can_track(self.core)):
            self.tracking = Tracking(model, self.search, *costs)
        elif reward is None and not _has_rewards(model):
            raise QSWMError(_NO_REWARD)

    @staticmethod
    def takes(model: QSWM) -> bool:
        """Whether a model can plan by its own reward head."""
        return _obstacle(model) is None and _has_rewards(model)

    @property
    def least_history(self) -> int:
        """The observations that a decision needs."""
        return 1 if self.core.signals else self.model.history

    def reset(self) -> None:
        """Forget the last plan, as at the start of an episode."""
        self.search.plan = None

    def act(
        self, history: Any, past_actions: Any = None, *, known: Any = None, reference: Any = None
    ) -> Values:
        """The action to take after one episode's observations, (time, ...), and the actions between
        them.

        A belief of one episode, from `model.observe`, may stand for both. A model with a reward
        head has learned from the first steps of episodes, so one observation is enough for it.

        `known` holds the known inputs of the steps ahead, of shape (horizon, inputs) or as a table.
        The result is without them, while `past_actions` include them, as for `model.observe`.

        `reference` holds the observations to aim for, of shape (horizon, observed), or (observed,)
        for a set-point. Row 0 belongs to the next observation, and NaN leaves a value free.
        """
        model = self.model
        table = isinstance(history, Frame | Trajectories) and past_actions is None
        if not (table or isinstance(history, Belief)):
            history = _batched(history, cast(Space, model.observation_space), "history")
        past = None
        if past_actions is not None and len(past_actions):
            past = _batched(past_actions, cast(Space, model.action_space), "past_actions")
        history = as_data(history, model)
        if len(history) != 1:
            raise QSWMError(
                f"act takes one episode, but the history or belief has {len(history)}. "
                "Use plan for a batch."
            )
        plans = self.packed_plan(history, past, known=known, reference=reference)
        return unpack(plans[0, 0], self.search.space)

    def plan(
        self, history: Any, past_actions: Any = None, *, known: Any = None, reference: Any = None
    ) -> Values:
        """The best plan found for each of a batch of histories or a belief's, of shape (episodes,
        horizon, ...).

        `known` and `reference` are each one future for all episodes, as for `act`, or have a first
        axis of episodes.
        """
        plans = self.packed_plan(history, past_actions, known=known, reference=reference)
        return unpack(plans, self.search.space)

    def packed_plan(
        self, history: Any, past_actions: Any = None, *, known: Any = None, reference: Any = None
    ) -> Tensor:
        """As `plan`, with each action of a `Dict` or a `Tuple` space as one vector."""
        model, search, delay = self.model, self.search, self.core.encoder.delay
        by_forecasts = reference is not None or self.reward is not None
        if by_forecasts and search.settings.horizon <= delay:
            raise QSWMError(
                f"The model has a dead time of {delay} steps, so no action shows within a horizon "
                f"of {search.settings.horizon}. Give a longer horizon, or leave it out."
            )
        history = as_data(history, model)
        with model.inference() as core:
            past = history
            if reference is not None and not isinstance(history, Belief):
                # Only `observe` estimates the disturbance.
                past, past_actions = model.observe(history, past_actions), None
            belief = model.belief_after(past, past_actions, least=self.least_history)
            future = self.inputs.future(known, history, len(belief), search.settings.horizon)
            if reference is not None:
                cost = self._cost(belief, future, reference)
                return search.decide(cost.returns, len(belief), cost.refined)
            if self.only_tracks:
                raise QSWMError("This planner follows a reference, so give it one as reference=.")
            if self.reward is None and not _has_rewards(model):
                raise QSWMError(_NO_REWARD)
            score = partial(self._returns, core.settle(belief), future)
            # A user's reward is exact. A closer search of a learned one would find the head's
            # errors.
            refines = self.reward is not None and search.method == "cem"
            return search.decide(score, len(belief), partial(refined, score) if refines else None)

    def _cost(self, belief: Belief, known: Tensor | None, reference: Any) -> Cost:
        if self.tracking is None:
            raise QSWMError(
                "To follow a reference, a planner must have no reward function, and its model must "
                "observe real values alone, on the fused simulator without shots or noise."
            )
        return Cost(
            self.tracking,
            belief,
            reference,
            None if belief.action is None else self.inputs.chosen_in(belief.action),
            lambda rows, plans: disturbed_forecasts(belief, *self._inputs(known, rows, plans)),
        )

    def _inputs(self, known: Tensor | None, rows: Tensor, plans: Tensor) -> tuple[Tensor, Tensor]:
        """Return all the model's inputs for each candidate, and the episode that it starts from."""
        actions = plans.flatten(0, 1).to(self.model.device)
        episodes = rows.repeat_interleave(plans.shape[1]).to(actions.device)
        if known is not None:
            actions = self.inputs.joined(actions, known[episodes])
            self.model.require_met(None, actions)
        return actions, episodes

    def _returns(self, belief: Belief, known: Tensor | None, rows: Tensor, plans: Tensor) -> Tensor:
        core, signals = self.core, self.core.signals
        actions, episodes = self._inputs(known, rows, plans)
        rollout = core.imagine(belief, actions, episodes=episodes, decode=self.reward is not None)
        nothing = core.weight.new_zeros(actions.shape[:2])
        reward, termination = rollout.outcome if signals else (nothing, nothing)
        if self.reward is not None:
            reward = self._own_reward(
                self.reward, rollout.values.flatten(0, 1), actions.flatten(0, 1)
            ).view_as(nothing)
        lasting = torch.nn.functional.pad(
            self.model.architecture.discount * (1 - termination), (1, 0), value=1
        )
        weights = lasting.cumprod(1)
        total = (weights[:, :-1] * reward).sum(1)
        if self.value and signals:
            total += weights[:, -1] * signals.value(situation(core, rollout.features[:, -1]))
        if not total.isfinite().all():
            raise QSWMError(
                "An imagined return is not finite. Check the reward function, or lower the horizon."
            )
        return total.reshape(plans.shape[:2]).cpu()

    def _own_reward(self, reward: Reward, observations: Tensor, actions: Tensor) -> Tensor:
        model = self.model
        given = reward(
            unpack(observations, model.observation_space), unpack(actions, model.action_space)
        )
        rewards = torch.as_tensor(given).to(self.core.weight)
        if rewards.shape != (len(actions),):
            raise QSWMError(
                f"reward must give one number a rollout, ({len(actions)},), not "
                f"{tuple(rewards.shape)}."
            )
        return rewards


def _batched(episode: Any, space: Space, name: str) -> Tensor:
    """One episode, as arrays over time or as a list of steps, packed as a batch of one."""
    if not isinstance(space, Composite):
        steps = (
            [np.asanyarray(step) for step in episode]
            if isinstance(episode, list | tuple)
            else episode
        )
        return as_tensor(steps, name, missing=True)[None]
    if isinstance(episode, list):
        episode = np.array(
            [pack(step, space, name, (), missing=True).numpy(force=True) for step in episode]
        )
    return pack(episode, space, name, ("time",), missing=True)[None]
