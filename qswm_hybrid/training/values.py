"""Fitted value iteration inside a trained model, so that a planner can see past its horizon."""

from collections.abc import Callable

import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from qswm_hybrid.data import Trajectories, Windows
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.networks.signals import Signals

_STATES, _ACTIONS, _UPDATES, _BATCH = 8192, 12, 25, 256


def _chooser(data: Trajectories, generator: torch.Generator) -> Callable[[int], Tensor]:
    """From a number of states to the actions to try in each: all of a few discrete ones, or else some from the data."""
    recorded, space = data.flat_actions, data.action_space
    assert recorded is not None
    if isinstance(space, Discrete) and space.n <= 4 * _ACTIONS:
        every = recorded.unique()
        return lambda count: every.expand(count, -1)
    return lambda count: recorded[torch.randint(len(recorded), (count, _ACTIONS), generator=generator)]


@torch.no_grad()
def _transitions(core: WorldModel, signals: Signals, windows: Windows, generator: torch.Generator) -> list[Tensor]:
    """What some states expect to observe, and for each state and action the same after it, reward and termination.

    The states lie all along imagined rollouts of recorded actions, as those that a planner values do.
    """
    backend, choose, found = core.backend, _chooser(windows.data, generator), []
    count = min(len(windows), _STATES // 2)
    batch = windows[torch.randperm(len(windows), generator=generator)[:count]].to(core.weight.device)
    state = core.state(core.start(batch.history, batch.past_actions, batch.known))
    share = _STATES / int(batch.mask.sum())
    for action, running in zip(
        core.actions.encode(batch.actions, core.weight.dtype).unbind(1), batch.mask.T, strict=True
    ):
        rows = (running & (torch.rand(count, generator=generator) < share).to(running.device)).nonzero()[:, 0]
        if len(rows):
            choices = core.actions.encode(choose(len(rows)).to(core.weight.device), core.weight.dtype)
            each = backend.select(state, rows.repeat_interleave(choices.shape[1]))
            after = backend.readout(backend.step(each, choices.flatten(0, 1))).unflatten(0, choices.shape[:2])
            before = backend.readout(backend.select(state, rows))
            found.append(
                (*(core.observations.feedback(core.head(each)) for each in (before, after)), *signals(after, choices))
            )
        state = backend.step(state, action)
    return [torch.cat(parts) for parts in zip(*found, strict=True)]


def _value_range(data: Trajectories, rewards: Tensor, discount: float) -> Tensor:
    """The least and the greatest return that the recorded rewards allow. One that ends an episode is had only once.

    Without this bound, small errors add up to a value above that of the goal, and a planner never finishes.
    """
    last = torch.zeros(len(rewards), dtype=torch.bool)
    if data.terminated is not None:
        last[((data.lengths - 1).cumsum(0) - 1)[data.terminated & (data.lengths > 1)]] = True
    returns = torch.where(last, rewards, rewards / (1 - discount))
    return torch.stack([returns.min().clamp(max=0), returns.max().clamp(min=0)])


def fit_values(core: WorldModel, windows: Windows, sweeps: int, seed: int) -> None:
    """Fit V(s) = max_a [r + discount (1 - termination) V(s')] to the model's own steps. Only the critic changes."""
    signals = core.signals
    if (
        signals is None
        or signals.critic is None
        or core.mode != "latent"
        or not sweeps
        or windows.data.flat_rewards is None
    ):
        return
    generator = torch.Generator().manual_seed(seed)
    before, after, reward, termination = _transitions(core, signals, windows, generator)
    reward = reward.clamp(*map(float, windows.data.flat_rewards.aminmax()))
    signals.value_range.copy_(_value_range(windows.data, windows.data.flat_rewards, signals.discount))
    if not (unit := signals.value_range.diff() / 4):
        return
    optimiser = torch.optim.Adam(signals.critic.parameters(), fused=True)
    for sweep in range(sweeps):
        with torch.no_grad():
            targets = (reward + signals.discount * (1 - termination) * signals.value(after)).amax(1) / unit
        optimiser.param_groups[0]["lr"] = 0.005 * (1 - sweep / sweeps)
        for rows in torch.randint(len(before), (_UPDATES, _BATCH), generator=generator):
            optimiser.zero_grad()
            (signals.critic(before[rows])[:, 0] - targets[rows]).square().mean().backward()
            optimiser.step()
    optimiser.zero_grad()
