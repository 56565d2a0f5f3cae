"""A circuit as a plain list of gates, which every simulator reads the same way."""

from dataclasses import dataclass
from typing import NamedTuple

ROTATIONS = ("rx", "ry", "rz", "rzz")
"""exp(-i x P / 2), for the Pauli product P in the name."""

GATES = (*ROTATIONS, "h", "x", "cx", "cz")


class Instruction(NamedTuple):
    """One of `GATES`, "reset" or "measure". The first wire of "cx" controls. A rotation's angle is `angles[slot]`."""

    name: str
    wires: tuple[int, ...]
    slot: int | None = None


@dataclass(frozen=True)
class Program:
    """Instructions on wires that start in |0>. The angles are given apart, so that a batch shares one program.

    An outcome's bits, from the most significant, are those of the "measure" instructions in order, then those of the
    `measured` wires, which are read at the end. In a basis state's index, wire 0 is the most significant bit.
    """

    wires: int
    instructions: tuple[Instruction, ...]
    measured: tuple[int, ...]

    @property
    def slots(self) -> int:
        """The number of angles."""
        return 1 + max((each.slot for each in self.instructions if each.slot is not None), default=-1)

    @property
    def bits(self) -> int:
        """The length of an outcome."""
        return sum(each.name == "measure" for each in self.instructions) + len(self.measured)

    def cost(self) -> dict[str, int]:
        """`qubits`, `depth` and `two_qubit_gates`, with all wires connected and without the final reading."""
        levels = [0] * self.wires
        for each in self.instructions:
            level = 1 + max(levels[wire] for wire in each.wires)
            for wire in each.wires:
                levels[wire] = level
        pairs = sum(len(each.wires) == 2 for each in self.instructions)
        return {"qubits": self.wires, "depth": max(levels), "two_qubit_gates": pairs}
