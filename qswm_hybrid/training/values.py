"""Fitted value iteration inside a trained model, so that a planner can see past its horizon."""

from collections.abc import Callable
from typing import NamedTuple, cast

import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from qswm_hybrid.data import Batch, Trajectories, Windows
from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.dynamics.replay import beliefs
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.networks.optimiser import Optimiser

_STATES = 8192
_ACTIONS = 12
_UPDATES = 25
_BATCH = 256
_DEPTH = 15  # as far as a planner looks by default
_STEPS = 2**17


class Start(NamedTuple):
    """Beliefs to imagine from, with the recorded actions that followed them.

    `features` are those of their own states, where the heads can read a state that has not been
    stepped yet.
    """

    belief: Belief
    batch: Batch
    features: Tensor | None = None


class Transitions(NamedTuple):
    """The situations of some states, and for each state and action the one after it, reward and
    termination.
    """

    before: Tensor
    after: Tensor
    reward: Tensor
    termination: Tensor


def _chooser(data: Trajectories, generator: torch.Generator) -> Callable[[int], Tensor]:
    """From a number of states to the actions to try in each: all of a few discrete ones, or else
    some from the data.
    """
    recorded, space = data.flat_actions, data.action_space
    assert recorded is not None
    if isinstance(space, Discrete) and space.n <= 4 * _ACTIONS:
        every = recorded.unique()
        return lambda count: every.expand(count, -1)
    return lambda count: recorded[
        torch.randint(len(recorded), (count, _ACTIONS), generator=generator)
    ]


def situation(core: WorldModel, features: Tensor) -> Tensor:
    """What the value head sees of the states that have these features."""
    assert core.signals is not None
    return core.signals.situation(core.observations.feedback(core.head(features)), features)


def _starts(core: WorldModel, windows: Windows, generator: torch.Generator) -> list[Start]:
    """Beliefs from all over the recorded episodes.

    One that remembers has seen its episode from the beginning.
    """
    if core.encoder.remembers:
        everywhere = Windows(windows.data, 1, min(windows.horizon, _DEPTH) + 1)
        return [
            Start(belief, batch)
            for _, batch, belief in beliefs(core, everywhere, _STATES // 2, _STEPS)
        ]
    latent = core.feedback() == "nothing"
    if not latent:  # the first step of each rollout only leads to a state
        windows = Windows(windows.data, windows.history, windows.horizon + 1, openings=True)
    batch = windows[torch.randperm(len(windows), generator=generator)[: _STATES // 2]].to(
        core.weight.device
    )
    belief = core.settle(core.start(batch.history, batch.past_actions, batch.known))
    return [Start(belief, batch, core.features(core.state(belief)) if latent else None)]


def _branched(
    core: WorldModel, belief: Belief, features: Tensor, rows: Tensor, choices: Tensor
) -> Transitions:
    """One step from some rows of a belief, with each of their `choices` of action, (rows, choices,
    ...).
    """
    episodes = rows.repeat_interleave(choices.shape[1])
    rollout = core.imagine(belief, choices.flatten(0, 1)[:, None], episodes=episodes)
    results = (situation(core, rollout.features), *rollout.outcome)
    after = (part[:, 0].unflatten(0, choices.shape[:2]) for part in results)
    return Transitions(situation(core, features[rows]), *after)


@torch.no_grad()
def _transitions(
    core: WorldModel, windows: Windows, generator: torch.Generator
) -> list[Transitions]:
    """The model's steps from states that lie all along imagined rollouts, as those that a planner
    values do.
    """
    device = core.weight.device
    choose = _chooser(windows.data, generator)
    starts = _starts(core, windows, generator)
    share = _STATES / sum(int(start.batch.mask.sum()) for start in starts)
    found = []
    for belief, batch, features in starts:
        for action, running in zip(batch.actions.split(1, 1), batch.mask.T, strict=True):
            drawn = torch.rand(len(belief), generator=generator) < share
            rows = (running & drawn.to(device)).nonzero()[:, 0]
            if len(rows) and features is not None:
                found.append(_branched(core, belief, features, rows, choose(len(rows)).to(device)))
            rollout = core.imagine(belief, action)
            belief = cast(Belief, rollout.end)
            features = rollout.features[:, 0]
    return found


def _value_range(data: Trajectories, rewards: Tensor, discount: float) -> Tensor:
    """The least and the greatest return that the recorded rewards allow.

    One that ends an episode is had only once.

    Without this bound, small errors add up to a value above that of the goal, and a planner never
    finishes.
    """
    last = torch.zeros(len(rewards), dtype=torch.bool)
    if data.terminated is not None:
        last[((data.lengths - 1).cumsum(0) - 1)[data.terminated & (data.lengths > 1)]] = True
    returns = torch.where(last, rewards, rewards / (1 - discount))
    return torch.stack([returns.min().clamp(max=0), returns.max().clamp(min=0)])


def fit_values(core: WorldModel, windows: Windows, sweeps: int, seed: int) -> None:
    """Fit V(s) = max_a [r + discount (1 - termination) V(s')] to the model's own steps.

    Only the critic changes. An output beyond the range of values counts as the bound that it has
    passed. So V is flat wherever the best return is certain, as for a pole that is safely upright.
    A plain least-squares fit ripples there, and a planner would steer for the crests.
    """
    signals = core.signals
    if signals is None or signals.critic is None or not sweeps or windows.data.flat_rewards is None:
        return
    generator = torch.Generator().manual_seed(seed)
    # no episode goes on after its first step
    if not (found := _transitions(core, windows, generator)):
        return
    before, after, reward, termination = map(torch.cat, zip(*found, strict=True))
    reward = reward.clamp(*map(float, windows.data.flat_rewards.aminmax()))
    signals.value_range.copy_(
        _value_range(windows.data, windows.data.flat_rewards, signals.discount)
    )
    if not (unit := signals.value_range.diff() / 4):
        return
    optimiser = Optimiser(signals.critic)
    for sweep in range(sweeps):
        with torch.no_grad():
            targets = (reward + signals.discount * (1 - termination) * signals.value(after)).amax(
                1
            ) / unit
        for rows in torch.randint(len(before), (_UPDATES, _BATCH), generator=generator):
            output = signals.critic(before[rows])[:, 0]
            excess = (output - output.clamp(*signals.value_range / unit)).detach()
            loss = (output - excess - targets[rows]).square().mean()
            optimiser.descend(loss, 0.005 * (1 - sweep / sweeps))
    signals.critic.zero_grad()
