"""The parts of a recurrent circuit: taking in an observation, a step, and a measurement that tells
all states apart.

Each acts on n memory qubits, which are the last wires. The ancilla of a memory qubit lies a fixed
number of wires before it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import cycle, islice, product
from typing import Any

import torch
from torch import Tensor

from qswm_hybrid.circuits.ansatz.window import Entanglers, leak, pairs
from qswm_hybrid.quantum.paulis import pauli_words

# The most qubits whose words are all read by default. Their number grows fourfold with each.
MOST_READ_WHOLE = 3


@dataclass(frozen=True)
class _Paired:
    """A circuit without shared weights, in which by default each memory qubit has an ancilla."""

    qubits: int
    unitary = True
    weight_shape = (0,)

    @property
    def ancillas(self) -> int:
        return self.qubits

    @property
    def memory(self) -> range:
        return range(self.ancillas, self.ancillas + self.qubits)


@dataclass(frozen=True)
class Upload(_Paired):
    """On each memory qubit: RX(a) and RY(b), a leak by g, then RZ(z), RY(y - b) and RX(x - a).

    So a and b choose the state that the qubit leaks towards, and x, y and z turn it. The angles are
    g, a, b, x, y and z in turn, each for all the qubits. Zeros give the identity, and g = pi
    replaces the state.
    """

    @property
    def angle_count(self) -> int:
        return 6 * self.qubits

    def __call__(self, weights: Any, angles: Any) -> None:
        import pennylane as qml

        for ancilla, wire in enumerate(self.memory):
            g, a, b, x, y, z = angles[ancilla :: self.qubits]
            qml.RX(a, wires=wire)
            qml.RY(b, wires=wire)
            leak(g, wire, ancilla)
            qml.RZ(z, wires=wire)
            qml.RY(y - b, wires=wire)
            qml.RX(x - a, wires=wire)


@dataclass(frozen=True)
class Turn(_Paired):
    """`depth` layers of RX, RY and RZ on each memory qubit and a rotation of each pair of
    neighbours, then a leak.

    The layers turn their pairs about ZZ, XX and YY in turn. Every gate has an angle of its own, in
    the order of the gates, so the last n are those of the leaks. Zeros give the identity.

    With `aimed`, each leak stands between RY(b) and RY(-b), so b chooses the state that its qubit
    relaxes towards. Those n angles come before the leaks'.

    With `leaks`, only so many of the last qubits leak, and the others have no ancilla. `entanglers`
    says which qubits are neighbours (see `pairs`).
    """

    depth: int = 2
    entangle: bool = True
    aimed: bool = False
    entanglers: Entanglers = "chain"
    leaks: int | None = None

    @property
    def ancillas(self) -> int:
        return self.qubits if self.leaks is None else min(self.leaks, self.qubits)

    @property
    def _neighbours(self) -> list[tuple[int, int]]:
        joined = pairs(self.entanglers, self.qubits) if self.entangle else ()
        return [(self.memory[first], self.memory[second]) for first, second in joined]

    @property
    def angle_count(self) -> int:
        layer = 3 * self.qubits + len(self._neighbours)
        return self.depth * layer + (1 + self.aimed) * self.ancillas

    def __call__(self, weights: Any, angles: Any) -> None:
        import pennylane as qml

        turns = iter(angles)
        for coupling in islice(cycle((qml.IsingZZ, qml.IsingXX, qml.IsingYY)), self.depth):
            for wire in self.memory:
                for rotation in (qml.RX, qml.RY, qml.RZ):
                    rotation(next(turns), wires=wire)
            for pair in self._neighbours:
                coupling(next(turns), wires=pair)
        leaking = self.memory[self.qubits - self.ancillas :]
        aims = {wire: next(turns) for wire in leaking if self.aimed}
        for wire, aim in aims.items():
            qml.RY(aim, wires=wire)
        for ancilla, wire in enumerate(leaking):
            leak(next(turns), wire, ancilla)
        for wire, aim in aims.items():
            qml.RY(-aim, wires=wire)


@dataclass(frozen=True)
class Tetrahedral:
    """A Bell measurement of each memory qubit with its ancilla, whose Bloch vector is (1, 1, 1) /
    sqrt(3).

    With the bits u of the ancilla and v of the qubit, p(u, v) = (1 + r . n / sqrt(3)) / 4, where r
    is the qubit's Bloch vector and n = ((-1)^u, -(-1)^(u + v), (-1)^v). All 2n wires are read, so
    none is discarded as an ancilla. So are the `idle` wires before them, whose bits tell nothing.
    """

    memory: int
    idle: int = 0
    ancillas = 0
    unitary = True
    weight_shape = (0,)
    angle_count = 0

    @property
    def qubits(self) -> int:
        return self.idle + 2 * self.memory

    def __call__(self, weights: Any, angles: Any) -> None:
        import pennylane as qml

        for ancilla in range(self.idle, self.idle + self.memory):
            qml.RY(math.acos(3**-0.5), wires=ancilla)
            qml.RZ(math.pi / 4, wires=ancilla)
            qml.CNOT((ancilla, self.memory + ancilla))
            qml.H(ancilla)

    def to_expectations(self, words: Sequence[str] | None = None) -> Tensor:
        """The matrix from outcome probabilities to the means of Pauli words, (outcomes, words).

        By default they are `all_words`.
        """
        signs = torch.tensor(
            [[1, 1, -1, 1], [1, 1, 1, -1], [1, -1, 1, 1], [1, -1, -1, -1]], dtype=torch.float64
        )
        scaled = signs * signs.new_tensor([1, 3**0.5, 3**0.5, 3**0.5])
        # Each is (the ancilla's bit, the qubit's bit).
        values = dict(zip("IXYZ", scaled.T.contiguous().view(4, 2, 2), strict=True))
        idle = signs.new_ones(2**self.idle, 1)
        columns = [
            reduce(torch.kron, map(values.__getitem__, word), idle).flatten()
            for word in words or all_words(self.memory)
        ]
        return torch.stack(columns).T


def all_words(qubits: int) -> list[str]:
    """List the Pauli words but the identity, in the order of I, X, Y, Z.

    >>> all_words(2)[:5]
    ['IX', 'IY', 'IZ', 'XI', 'XX']
    """
    return pauli_words(qubits)[1:]


def neighbour_words(qubits: int) -> list[str]:
    """List the 12 n - 9 Pauli words on one qubit, or on two that are next to each other."""
    return [
        ("I" * first + "".join(letters)).ljust(qubits, "I")
        for length in (1, 2)
        for first in range(qubits + 1 - length)
        for letters in product("XYZ", repeat=length)
    ]
