"""Quantum worlds that show only what measurements on fresh copies of the state give."""

import math
from abc import abstractmethod
from typing import Annotated

import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field, PositiveInt

from qswm_hybrid.envs.gym.base import Move, World, env_maker
from qswm_hybrid.envs.physics.shots import Shots, estimated, frequencies
from qswm_hybrid.quantum.named import CNOT, HADAMARD
from qswm_hybrid.quantum.spins import PAULIS
from qswm_hybrid.support.settings import Probability, checked


class MeasuredWorld(World):
    """Each observed Pauli, and the target's projector for the reward, is measured on `shots` copies
    of its own.

    Only the time limit ends an episode, as ending on success would tell of the true state.
    `success` is a true fidelity of 0.95 or more.
    """

    shots: int
    paulis: tuple[str, ...]

    @abstractmethod
    def evolve(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The states after one action."""

    @abstractmethod
    def expectations(self, states: np.ndarray) -> np.ndarray:
        """The true expectation of each of `paulis`, (batch, paulis)."""

    @abstractmethod
    def fidelity(self, states: np.ndarray) -> np.ndarray:
        """<target| rho |target>, (batch,)."""

    def expected(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Move:
        after = self.evolve(states, actions)
        return after, self.fidelity(after), np.zeros(len(states), bool)

    def move(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> Move:
        after, fidelity, terminated = self.expected(states, actions, rng)
        return after, frequencies(fidelity, self.shots, rng), terminated

    def see(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return estimated(self.expectations(states), self.shots, rng).astype(np.float32)

    def facts(self, states: np.ndarray) -> dict[str, np.ndarray]:
        fidelity = self.fidelity(states)
        return {"fidelity": fidelity, "success": fidelity >= 0.95}

    def hidden(self, states: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.paulis, self.expectations(states).T, strict=True))


class Qubit(MeasuredWorld):
    """A qubit that starts in a random direction, with a Bloch vector of length `radius`, and should
    reach |1>.

    An action (a, b) in [-1, 1]^2 is the pulse exp(-i (drive (a X + b Y) + detuning Z) / 2). In the
    wait after it, |1> decays to |0> with probability `damping`. A state is the Bloch vector.
    """

    paulis = ("X", "Y", "Z")
    shifts = {"mixed": {"radius": 0.6}, "damped": {"damping": 0.06}, "detuned": {"detuning": 0.3}}  # noqa: RUF012

    @checked
    def __init__(
        self,
        *,
        drive: Annotated[float, Field(gt=0, le=math.pi)] = 0.5,
        detuning: Annotated[float, Field(ge=-math.pi, le=math.pi)] = 0.1,
        damping: Probability = 0.02,
        radius: Probability = 1.0,
        shots: Shots = 1000,
        time_limit: PositiveInt = 12,
    ) -> None:
        self.observation_space = Box(-1, 1, (3,))
        self.action_space = Box(-1, 1, (2,))
        self.steps = time_limit
        self.drive = drive
        self.detuning = detuning
        self.damping = damping
        self.radius = radius
        self.shots = shots

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        directions = rng.normal(size=(count, 3))
        return self.radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)

    def evolve(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        x, y, z = states.T
        (a, b), c = self.drive * np.array(actions.T, float, order="C").clip(-1, 1), self.detuning
        # Rodrigues' rotation about (a, b, c), in half angles so that it holds down to no rotation
        # at all.
        angle = np.maximum(np.sqrt(a * a + b * b + c * c), 1e-100)
        tangent = np.tan(angle / 2) / angle
        sine = 2 * tangent / (1 + (tangent * angle) ** 2)  # sin(angle) / angle
        versine = sine * tangent  # (1 - cos(angle)) / angle^2
        cosine, along = 1 - versine * angle * angle, versine * (a * x + b * y + c * z)
        kept = math.sqrt(1 - self.damping)
        return np.array(
            [
                kept * (cosine * x + sine * (b * z - c * y) + along * a),
                kept * (cosine * y + sine * (c * x - a * z) + along * b),
                kept**2 * (cosine * z + sine * (a * y - b * x) + along * c) + self.damping,
            ]
        ).T

    def expectations(self, states: np.ndarray) -> np.ndarray:
        return states

    def fidelity(self, states: np.ndarray) -> np.ndarray:
        return (1 - states[:, 2]) / 2


make_qubit = env_maker(Qubit)


_SINGLE = dict(zip("IXYZ", PAULIS.numpy(), strict=True)) | {"H": HADAMARD}


def _pairs(*names: str) -> np.ndarray:
    return np.array([np.kron(_SINGLE[name[0]], _SINGLE[name[1]]).real for name in names])


_GATES = np.array([*_pairs("II", "HI", "IH", "XI", "IX"), CNOT])


class Bell(MeasuredWorld):
    """Two qubits that start in a random basis state, and should reach (|00> + |11>) / sqrt 2.

    The actions are: wait; H on the first; H on the second; X on the first; X on the second; CNOT
    from the first. Each gate leaves the pair fully mixed with probability `noise`. `tilt` turns
    each qubit of a start about Y, by an angle of up to that size. Amplitudes stay real, so the nine
    observed Paulis give the whole state. A state is (psi, v), for rho = v |psi><psi| + (1 - v) I /
    4.
    """

    paulis = ("XI", "ZI", "IX", "IZ", "XX", "XZ", "ZX", "ZZ", "YY")
    shifts = {"tilted": {"tilt": 0.4}, "noisy": {"noise": 0.05}}  # noqa: RUF012

    @checked
    def __init__(
        self,
        *,
        noise: Probability = 0.01,
        tilt: Annotated[float, Field(ge=0, le=math.pi)] = 0.0,
        shots: Shots = 1000,
        time_limit: PositiveInt = 10,
    ) -> None:
        self.observation_space = Box(-1, 1, (len(self.paulis),))
        self.action_space = Discrete(len(_GATES))
        self.tilt, self.shots, self.steps = tilt, shots, time_limit
        self._observables = _pairs(*self.paulis)
        self._maps = np.zeros((len(_GATES), 5, 5))  # a step is linear in (psi, v)
        self._maps[:, :4, :4], self._maps[0, 4, 4], self._maps[1:, 4, 4] = _GATES, 1, 1 - noise

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        angles = np.pi * rng.integers(2, size=(2, count)) + rng.uniform(
            -self.tilt, self.tilt, (2, count)
        )
        first, second = np.stack([np.cos(angles / 2), np.sin(angles / 2)], -1)
        return np.column_stack(
            [(first[:, :, None] * second[:, None]).reshape(count, 4), np.ones(count)]
        )

    def evolve(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.einsum("bij,bj->bi", self._maps.take(actions, axis=0), states)

    def expectations(self, states: np.ndarray) -> np.ndarray:
        psi = states[:, :4]
        return states[:, 4:] * np.einsum("bi,pij,bj->bp", psi, self._observables, psi)

    def fidelity(self, states: np.ndarray) -> np.ndarray:
        return 0.25 + states[:, 4] * ((states[:, 0] + states[:, 3]) ** 2 / 2 - 0.25)


make_bell = env_maker(Bell)
