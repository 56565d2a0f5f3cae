"""The step of a chain of spins as a circuit."""

import math
from dataclasses import dataclass
from itertools import cycle, islice, product
from typing import Any

from qswm_hybrid.circuits.ansatz.window import pairs


@dataclass(frozen=True)
class Trotter:
    """`depth` layers exp(-i (sum_j a_j P_j + sum_j b_j P_j P_j+1) / 2), with P = Z, X, Y, X, Z, X,
    Y, ... in turn.

    The a and b of all layers are the weights, or in a `driven` step the angles. All zeros give the
    identity.
    """

    qubits: int
    depth: int
    entangle: bool
    driven: bool
    ancillas = 0
    unitary = True

    @property
    def _bonds(self) -> tuple[tuple[int, int], ...]:
        return pairs("chain", self.qubits) if self.entangle else ()

    @property
    def size(self) -> int:
        """The number of rotations."""
        return self.depth * (self.qubits + len(self._bonds))

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (self.size,)

    @property
    def angle_count(self) -> int:
        return self.size * self.driven

    def __call__(self, weights: Any, angles: Any) -> None:
        import pennylane as qml

        turns = iter(angles if self.driven else weights)
        wires = range(self.qubits)
        # The quarter turns that bring each axis to Z.
        to_z = {"Z": [], "X": [(qml.RY, -math.pi / 2)], "Y": [(qml.RX, math.pi / 2)]}
        for axis in islice(cycle("ZXYX"), self.depth):
            for (gate, quarter), wire in product(to_z[axis], wires):
                gate(quarter, wires=wire)
            for wire in wires:
                qml.RZ(next(turns), wires=wire)
            for bond in self._bonds:
                qml.IsingZZ(next(turns), wires=bond)
            for (gate, quarter), wire in product(to_z[axis], wires):
                gate(-quarter, wires=wire)
