"""The lowered gate list as the matrices and generators that the fused simulator merges."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import pennylane as qml

from qswm_hybrid.circuits.lowering import OPERATORS, GateList, NotAffineError, NotGatesError, read
from qswm_hybrid.circuits.program import Instruction
from qswm_hybrid.circuits.step import StepCircuit
from qswm_hybrid.support.errors import QSWMError


@dataclass(frozen=True)
class Fixed:
    """A constant gate: any on one wire, else a permutation or a diagonal."""

    wires: tuple[int, ...]
    matrix: np.ndarray


@dataclass(frozen=True)
class Rotation:
    """exp(i x G), where x is entry `source` of the angles if `driven`, else of the flattened weights.

    The generator G is any on one wire, else diagonal.
    """

    wires: tuple[int, ...]
    generator: np.ndarray
    source: int
    driven: bool


Gate = Fixed | Rotation


def is_diagonal(matrix: np.ndarray) -> bool:
    return np.allclose(matrix, np.diag(matrix.diagonal()), rtol=0, atol=1e-14)


def read_gates(circuit: StepCircuit) -> list[Gate]:
    """The circuit's gates in order, up to a global phase."""
    try:
        gates = read(circuit)
    except (NotAffineError, NotGatesError) as error:
        raise QSWMError(f"The fused simulator can't run this circuit: {error}.") from None
    return [gate for instruction in gates.instructions for gate in _factors(instruction, gates)]


def _factors(instruction: Instruction, gates: GateList) -> Iterator[Gate]:
    """Turns about one axis add, so each term of an angle is a gate of its own."""
    name, wires, slot = instruction
    if slot is None:
        yield Fixed(wires, OPERATORS[name].compute_matrix())
        return
    offset, terms = gates.angles[slot]
    if offset:
        yield Fixed(wires, OPERATORS[name].compute_matrix(offset))
    for source, scale in terms:
        driven = source >= gates.weights
        yield Rotation(wires, scale * _generator(name, len(wires)), source - driven * gates.weights, driven)


@cache
def _generator(name: str, width: int) -> np.ndarray:
    with qml.QueuingManager.stop_recording():
        return qml.matrix(OPERATORS[name](0.0, wires=range(width)).generator(), wire_order=range(width))
