"""Defaults that follow from the data's spaces and size. They are the same for every backend."""

from gymnasium.spaces import Box, Space

from qswm_hybrid.data import Trajectories
from qswm_hybrid.networks.layers import Activation
from qswm_hybrid.pipeline import Mode


def _typical_length(data: Trajectories) -> int:
    """The length of the episode that the median step belongs to."""
    lengths = data.lengths.sort().values
    return int(lengths[(lengths.cumsum(0) < lengths.sum() / 2).sum()])


def default_history(data: Trajectories | None) -> int:
    """Four observations, or eight of a long real-valued record; at most half of an episode."""
    if data is None:
        return 4
    length = _typical_length(data)
    return 8 if isinstance(data.observation_space, Box) and length >= 256 else max(1, min(4, length // 2))


def default_mode(observation_space: Space, action_space: Space | None) -> Mode:
    """Rounding to the nearest symbol removes errors, so a discrete world without actions is best encoded afresh."""
    return "latent" if isinstance(observation_space, Box) or action_space is not None else "reencode"


def default_horizon(observation_space: Space, mode: Mode, history: int, data: Trajectories | None) -> int:
    """The steps of a training rollout. No gradient passes through a symbol that is fed back, so one step does there."""
    if mode == "reencode" and not isinstance(observation_space, Box):
        return 1
    if data is None:
        return 16
    length = _typical_length(data)
    return 64 if isinstance(observation_space, Box) and length >= 256 else max(1, min(16, length - history))


def default_consistency(observation_space: Space, mode: Mode, horizon: int) -> float:
    """Only long latent rollouts of real values have the time to drift."""
    return 0.1 if isinstance(observation_space, Box) and mode == "latent" and horizon >= 32 else 0.0


def default_batch_size(horizon: int) -> int:
    """Windows in a batch."""
    return 128 if horizon < 32 else 64


def default_epochs(batches: int, horizon: int) -> int:
    """Enough passes for about 2,200 updates, or 800 of long rollouts; at most 200."""
    return min(200, max(1, round((2200 if horizon < 32 else 800) / batches)))


def default_hidden(observation_size: int, data: Trajectories | None) -> tuple[int, ...]:
    """One hidden layer with five units for each number observed, from 64 (32 for under 5,000 steps) to 512."""
    least = 32 if data is not None and data.lengths.sum() < 5000 else 64
    return (min(max(least, 5 * observation_size), 512),)


def default_activation(observation_space: Space) -> Activation:
    """Smooth for real values; sharp, and so quicker to learn logic, for symbols."""
    return "silu" if isinstance(observation_space, Box) else "relu"
