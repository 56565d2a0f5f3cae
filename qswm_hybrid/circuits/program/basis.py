"""A product basis to measure in, as gates."""

import math
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Basis:
    """Gates after which measuring each qubit along Z measures it along its letter, X, Y or Z."""

    letters: str
    ancillas = 0
    unitary = True
    weight_shape = (0,)
    angle_count = 0

    @property
    def qubits(self) -> int:
        return len(self.letters)

    def __call__(self, weights: Any, angles: Any) -> None:
        import pennylane as qml

        for wire, letter in enumerate(self.letters):
            if letter == "X":
                qml.H(wire)
            elif letter == "Y":
                qml.RX(math.pi / 2, wires=wire)


def basis_of(letters: str) -> Basis | None:
    """None for the computational basis, which takes no gates."""
    return Basis(letters) if letters.strip("Z") else None
