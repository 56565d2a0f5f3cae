"""The built-in step circuit."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# Ancillas damp at second order in the distance from the identity, so the identity itself has no gradient to leave by.
_IDENTITY_SPREAD = 0.05


@dataclass(frozen=True)
class Ansatz:
    """The step U = U2 D(angles) U1.

    U1 is `depth + 1` layers of Rot on every wire with a CNOT ring between each two. U2 is the same with weights of
    its own and the rings reversed, so that it can undo U1. D is diagonal: RZ on every wire, then IsingZZ on
    neighbours.

    Attributes:
        qubits: the wires that carry the state.
        ancillas: the wires that are reset after the step.
        depth: the CNOT rings in each of U1 and U2.
        entangle: whether there are any two-qubit gates.
        driven: whether there is a D, for actions to act through.
    """

    qubits: int
    ancillas: int = 0
    depth: int = 2
    entangle: bool = True
    driven: bool = True

    @property
    def wires(self) -> int:
        return self.ancillas + self.qubits

    @property
    def weight_shape(self) -> tuple[int, ...]:
        """(half, layer, wire, Euler angle)."""
        return (2, self.depth + 1, self.wires, 3)

    @property
    def angle_count(self) -> int:
        return self.wires + len(self._neighbours) if self.driven else 0

    @property
    def _neighbours(self) -> list[tuple[int, int]]:
        return [(wire, wire + 1) for wire in range(self.wires - 1)] if self.entangle else []

    def __call__(self, weights: Any, angles: Any) -> None:
        import pennylane as qml

        ring = [*self._neighbours, (self.wires - 1, 0)] if self._neighbours else []

        def shared(layers: Any, pairs: list[tuple[int, int]]) -> None:
            for index, layer in enumerate(layers):
                for pair in pairs if index else []:
                    qml.CNOT(pair)
                for wire, euler in enumerate(layer):
                    qml.Rot(*euler, wires=wire)

        shared(weights[0], ring)
        if self.driven:
            for wire in range(self.wires):
                qml.RZ(angles[wire], wires=wire)
            for index, pair in enumerate(self._neighbours, start=self.wires):
                qml.IsingZZ(angles[index], wires=pair)
        shared(weights[1], ring[::-1])

    def random_weights(self, near_identity: bool) -> Tensor:
        """Uniform angles, from torch's global generator.

        With `near_identity`, U2 is close to the inverse of U1. U1 stays random, so that D turns the state about
        axes that change the outcome probabilities at first order.
        """
        weights = math.pi * (2 * torch.rand(self.weight_shape) - 1)
        if near_identity:
            # Rot(a, b, c)^-1 = Rot(-c, -b, -a).
            inverse = -weights[0].flip(0, -1)
            weights[1] = inverse + _IDENTITY_SPREAD * torch.randn_like(inverse)
        return weights
