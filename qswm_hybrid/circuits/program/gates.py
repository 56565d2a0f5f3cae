"""A circuit as a plain list of gates, which every simulator reads the same way."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.support.errors import QSWMError

ROTATIONS = ("rx", "ry", "rz", "rzz")
"""exp(-i x P / 2), for the Pauli product P in the name."""

GATES = (*ROTATIONS, "h", "x", "cx", "cz")
JOINED = "+"
"""Ends the name of a one-qubit gate that is one gate with the next on its wire, and shares its
noise.
"""

MOST_UNROLLED_WIRES = 24


class NotGatesError(QSWMError):
    """The step has an operator that can't be written as the plain gates."""


class NotAffineError(QSWMError):
    """The step can be written as gates, but only anew for each value of its weights and inputs."""


class Instruction(NamedTuple):
    """One of `GATES`, "reset" or "measure". The first wire of "cx" controls.

    A rotation's angle is `angles[slot]`. Joined gates that were multiplied out are a "u", whose
    three angles start there.
    """

    name: str
    wires: tuple[int, ...]
    slot: int | None = None


def bare(name: str) -> str:
    """The name of a gate, whether or not it is `JOINED`."""
    return name.removesuffix(JOINED)


def angles_of(instruction: Instruction, angles: Any) -> list[Any]:
    """Those of `angles` that a gate takes."""
    name, _, slot = instruction
    return [] if slot is None else [angles[slot + each] for each in range(3 if name == "u" else 1)]


def resets(wires: Iterable[int]) -> tuple[Instruction, ...]:
    """A reset of each wire."""
    return tuple(Instruction("reset", (wire,)) for wire in wires)


def renumbered(instructions: tuple[Instruction, ...]) -> tuple[tuple[Instruction, ...], list[int]]:
    """Number the slots from 0 in the order of the gates, and give the old number of each."""
    old = [each.slot for each in instructions if each.slot is not None]
    new = iter(range(len(old)))
    return tuple(
        each if each.slot is None else each._replace(slot=next(new)) for each in instructions
    ), old


def shifted(
    instructions: tuple[Instruction, ...], wires: int = 0, slots: int = 0
) -> tuple[Instruction, ...]:
    """With these added to each wire and to each slot."""
    return tuple(
        Instruction(
            name,
            tuple(wire + wires for wire in on) if wires else on,
            None if slot is None else slot + slots,
        )
        for name, on, slot in instructions
    )


def chained(parts: Iterable[tuple[tuple[Instruction, ...], int]]) -> tuple[Instruction, ...]:
    """Parts one after another.

    Each is its instructions and the number of its slots, which it counts from 0.
    """
    instructions, first = list[Instruction](), 0
    for own, slots in parts:
        instructions += shifted(own, slots=first)
        first += slots
    return tuple(instructions)


class Segment(NamedTuple):
    """Instructions with differentiable angles: first the slots that a batch shares, then (batch,
    the other slots).

    Where `present` (batch,) is false, the gates do nothing, and that row needn't run them.
    """

    instructions: tuple[Instruction, ...]
    shared: Tensor
    rows: Tensor
    present: Tensor | None = None

    def select(self, indices: Tensor) -> "Segment":
        """Pick or repeat rows."""
        present = None if self.present is None else self.present[indices]
        return self._replace(rows=self.rows[indices], present=present)

    @property
    def table(self) -> Tensor:
        """All the angles of each row, (batch, slots)."""
        return torch.cat([self.shared.expand(len(self.rows), -1), self.rows], 1)


class Affine(NamedTuple):
    """The angle offset + the sum of scale * x[source] over the terms (source, scale).

    Here x is the flattened weights and then the inputs.
    """

    offset: float
    terms: tuple[tuple[int, float], ...] = ()

    def at(self, x: Sequence["Affine"]) -> "Affine":
        """The angle where each entry of x is itself affine in other variables."""
        offset = self.offset + sum(scale * x[source].offset for source, scale in self.terms)
        terms = (
            (place, scale * factor)
            for source, scale in self.terms
            for place, factor in x[source].terms
        )
        return Affine(offset, tuple(terms))


def variables(sources: Iterable[int]) -> tuple[Affine, ...]:
    """The angles that are just these entries of x."""
    return tuple(Affine(0.0, ((source, 1.0),)) for source in sources)


@dataclass(frozen=True)
class GateList:
    """A circuit for all values of its weights and inputs, up to a global phase.

    Attributes:
        instructions: the gates. Each rotation has a slot of its own.
        angles: the angle in each slot. A batch shares those before the first that an input enters.
        weights: their number, which is also the source of the first input.
    """

    instructions: tuple[Instruction, ...] = ()
    angles: tuple[Affine, ...] = ()
    weights: int = 0

    def segment(self, weights: Tensor, inputs: Tensor) -> Segment:
        """The gates at these weights, for inputs of shape (batch, angle_count)."""
        offsets, shared, of_weights, of_inputs = self._tables
        flat = weights.flatten().to(inputs.dtype)
        common = _add_terms(inputs.new_tensor(offsets), flat, of_weights)
        rows = _add_terms(common[shared:].expand(len(inputs), -1), inputs, of_inputs)
        return Segment(self.instructions, common[:shared], rows)

    def at(self, inputs: Tensor) -> Segment:
        """The `segment` of gates that have no weights."""
        return self.segment(inputs.new_empty(0), inputs)

    def values(self, weights: Tensor, inputs: Tensor) -> list[Tensor]:
        """The angle in each slot, for one row of inputs."""
        segment = self.segment(weights, inputs[None])
        return [*segment.shared, *segment.rows[0]]

    def is_driven(self, slot: int | None) -> bool:
        """Whether there is an angle in `slot`, and an input enters it."""
        return slot is not None and any(
            source >= self.weights for source, _ in self.angles[slot].terms
        )

    @cached_property
    def _tables(self) -> tuple[np.ndarray, int, np.ndarray, np.ndarray]:
        """Give the offsets, the number of shared slots, and the terms of weights and of inputs.

        A term is a row (slot, source, scale).
        """
        listed = [(slot, *term) for slot, angle in enumerate(self.angles) for term in angle.terms]
        terms = np.array(listed).reshape(-1, 3)
        driven = terms[:, 1] >= self.weights
        shared = int(terms[driven, 0].min(initial=len(self.angles)))
        offsets = np.array([angle.offset for angle in self.angles])
        return offsets, shared, terms[~driven], terms[driven] - [shared, self.weights, 0]


def with_free_angles(instructions: tuple[Instruction, ...]) -> GateList:
    """The gates with an input of its own in each slot."""
    return GateList(instructions, variables(range(Program(0, instructions, ()).slots)))


def _add_terms(totals: Tensor, values: Tensor, terms: np.ndarray) -> Tensor:
    slots, sources = torch.tensor(terms[:, :2].T, dtype=torch.int64, device=values.device)
    return totals.index_add(-1, slots, values[..., sources] * values.new_tensor(terms[:, 2]))


@dataclass(frozen=True)
class Program:
    """Instructions on wires that start in |0>. The angles are given apart, so that a batch shares
    one program.

    An outcome's bits, from the most significant, are those of the "measure" instructions in order,
    then those of the `measured` wires, which are read at the end. In a basis state's index, wire 0
    is the most significant bit.

    Attributes:
        starts: the first instruction of each part, such as a step, that a device runs by itself.
        ancillas: how many of the first wires hold nothing from one part to the next.
        idle: the places among the parts of those that no row needs.
        folds: how often a device runs each two-qubit gate, forth and back, to multiply its noise.
        calibrates: a bit. The qubits that would be read are only set to it, and read.
    """

    wires: int
    instructions: tuple[Instruction, ...]
    measured: tuple[int, ...]
    starts: tuple[int, ...] = ()
    ancillas: int = 0
    idle: tuple[int, ...] = ()
    folds: int = 1
    calibrates: int | None = None

    @property
    def slots(self) -> int:
        """The number of angles."""
        turns = (each for each in self.instructions if each.slot is not None)
        return max((each.slot + (3 if each.name == "u" else 1) for each in turns), default=0)  # type: ignore[operator]

    @property
    def bits(self) -> int:
        """The length of an outcome."""
        return sum(each.name == "measure" for each in self.instructions) + len(self.measured)

    def parts(self) -> list[tuple[Instruction, ...]]:
        """The instructions of each part."""
        ends = pairwise([*(self.starts or [0]), len(self.instructions)])
        return [self.instructions[start:stop] for start, stop in ends]

    def of_parts(self, parts: Sequence[tuple[Instruction, ...]]) -> "Program":
        """The program with these parts in place of its own."""
        starts = tuple(accumulate(map(len, parts), initial=0))[:-1]
        return replace(self, instructions=tuple(chain(*parts)), starts=starts, idle=())

    def needed(self) -> "Program":
        """Remove the `idle` parts."""
        parts = [part for place, part in enumerate(self.parts()) if place not in self.idle]
        return self.of_parts(parts) if self.idle else self

    def unrolled(self) -> "Program":
        """Remove the resets: a wire that is reset after use moves on to a fresh one."""
        place, used, gates = list(range(self.wires)), set[int](), []
        for each in self.instructions:
            wires = tuple(place[wire] for wire in each.wires)
            if each.name != "reset":
                gates.append(each._replace(wires=wires))
                used.update(wires)
            elif wires[0] in used:
                place[each.wires[0]] = max(place) + 1
        measured = tuple(place[wire] for wire in self.measured)
        return Program(
            max(place) + 1, tuple(gates), measured, folds=self.folds, calibrates=self.calibrates
        )

    def cost(self) -> dict[str, int]:
        """`qubits`, `depth` and `two_qubit_gates`, with all wires connected and without the final
        reading.
        """
        levels = [0] * self.wires
        for each in self.instructions:
            level = (not each.name.endswith(JOINED)) + max(levels[wire] for wire in each.wires)
            for wire in each.wires:
                levels[wire] = level
        pairs = sum(len(each.wires) == 2 for each in self.instructions)
        return {"qubits": self.wires, "depth": max(levels), "two_qubit_gates": pairs}
