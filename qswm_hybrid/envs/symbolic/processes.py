"""Processes with memory whose true model is known.

The data of each carries that model as `truth`.
"""

import cmath
import math

import numpy as np
import torch
from gymnasium.spaces import Discrete
from pydantic import NonNegativeInt, PositiveInt

from qswm_hybrid.data import Trajectories
from qswm_hybrid.quantum.named import AXIS_STATES
from qswm_hybrid.quantum.processes import Process
from qswm_hybrid.support.memory import require_memory
from qswm_hybrid.support.settings import checked


def record(process: Process, episodes: int, steps: int, seed: int) -> Trajectories:
    """Episodes under uniformly random actions."""
    require_memory(48 * episodes * steps, "This data", "Lower episodes or steps.")
    generator = torch.Generator().manual_seed(seed)
    instruments = torch.randint(max(process.actions, 1), (episodes, steps), generator=generator)
    instruments[:, 0] = process.actions
    outcomes = process.sample(instruments, generator)
    data = Trajectories(
        outcomes,
        instruments[:, 1:] if process.actions else None,
        observation_space=Discrete(process.outcomes),
        action_space=Discrete(process.actions) if process.actions else None,
    )
    data.truth = process
    return data


def _stationary(kraus: torch.Tensor) -> Process:
    """A qubit process with one Kraus operator an outcome, started in its stationary state."""
    rho = torch.eye(2, dtype=torch.complex128) / 2
    for _ in range(300):
        rho = (kraus @ rho @ kraus.mH).sum(0)
    return Process(kraus[None, :, None], rho)


def _measurements(axes: int) -> Process:
    """Measure along one of the first `axes` of Z, X and Y, chosen at random."""
    states = torch.from_numpy(AXIS_STATES[: 2 * axes])
    return _stationary(states[:, :, None] * states.conj()[:, None] / math.sqrt(axes))


@checked
def clock(
    *, episodes: PositiveInt = 30, steps: PositiveInt = 3000, seed: NonNegativeInt = 0
) -> Trajectories:
    """The probability clock: a qubit that turns until it ticks.

    No finite hidden Markov model generates it.
    """
    cos, sin = math.cos(0.6), math.sin(0.6)
    kraus = torch.tensor(
        [[[0.6 * cos, -sin], [0.6 * sin, cos]], [[0.8, 0], [0, 0]]], dtype=torch.complex128
    )
    return record(_stationary(kraus), episodes, steps, seed)


class Renewal(Process):
    """Runs of ticks (1), each ended by a 0, whose lengths are independent of each other."""


@checked
def renewal(
    *, episodes: PositiveInt = 1250, steps: PositiveInt = 1000, seed: NonNegativeInt = 0
) -> Trajectories:
    """The clock of Lumbreras, Ma, Thompson and Gu (arXiv 2608.19779), which a qutrit generates.

    A run has l >= 1 ticks with the chance 0.4^l sin^2(l a / 2), where a = pi / sqrt(2), and
    otherwise none. As a / pi is irrational, every finite hidden Markov model errs at late ages.
    """
    angle = math.pi / math.sqrt(2)
    cos, sin = math.cos(angle / 2), math.sin(angle / 2)
    ticking = (1 / (1 - 0.4) - (1 / (1 - 0.4 * cmath.exp(1j * angle))).real) / 2
    # A run of l ticks has the amplitude end . turn^l start.
    turn = math.sqrt(0.4) * np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 0]])
    start, end = np.array([1, 0, 1]), np.array([0, 1, math.sqrt(1 - ticking)])
    # In this basis the chances of all that may follow a state sum to its squared length.
    endings = np.array([end @ np.linalg.matrix_power(turn, ticks) for ticks in range(100)])
    basis = np.linalg.qr(endings).R
    kraus = basis @ np.array([np.outer(start, end), turn]) @ np.linalg.inv(basis)
    initial = np.outer(basis @ start, basis @ start)
    process = Renewal(torch.from_numpy(kraus)[None, :, None], torch.from_numpy(initial))
    return record(process, episodes, steps, seed)


@checked
def four_symbol(
    *, episodes: PositiveInt = 30, steps: PositiveInt = 3000, seed: NonNegativeInt = 0
) -> Trajectories:
    """A qubit measured along Z or X."""
    return record(_measurements(2), episodes, steps, seed)


@checked
def six_symbol(
    *, episodes: PositiveInt = 30, steps: PositiveInt = 3000, seed: NonNegativeInt = 0
) -> Trajectories:
    """A qubit measured along Z, X or Y."""
    return record(_measurements(3), episodes, steps, seed)


@checked
def random_hmm(
    *,
    states: PositiveInt = 4,
    symbols: PositiveInt = 4,
    model: NonNegativeInt = 0,
    episodes: PositiveInt = 30,
    steps: PositiveInt = 3000,
    seed: NonNegativeInt = 0,
) -> Trajectories:
    """A hidden Markov model with uneven random rows.

    `model` picks the model, and `seed` only the sample.
    """
    require_memory(64 * states**4 * symbols, "This hidden Markov model", "Lower states or symbols.")
    generator = torch.Generator().manual_seed(model)
    start, transition, emission = (
        (2 * torch.randn(shape, generator=generator, dtype=torch.float64)).softmax(-1)
        for shape in [(states,), (states, states), (states, symbols)]
    )
    return record(Process.from_hmm(start, transition, emission), episodes, steps, seed)


@checked
def tiger(
    *, episodes: PositiveInt = 300, steps: PositiveInt = 100, seed: NonNegativeInt = 0
) -> Trajectories:
    """A tiger behind one of two doors.

    Action 0 listens, right 85% of the time; 1 and 2 open a door and reset.
    """
    even = [[0.5, 0.5], [0.5, 0.5]]
    process = Process.from_pomdp(
        [0.5, 0.5], [[[1, 0], [0, 1]], even, even], [[[0.85, 0.15], [0.15, 0.85]], even, even]
    )
    return record(process, episodes, steps, seed)
