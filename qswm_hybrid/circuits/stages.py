"""Merging a gate list into stages, each of which acts on the whole register at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from qswm_hybrid.circuits.gates import Fixed, Gate, Rotation, is_diagonal


@dataclass(frozen=True)
class Layer:
    """A run of one-qubit gates that the batch shares: `gates[wire]` in order."""

    gates: list[list[Gate]]


@dataclass(frozen=True)
class Permutation:
    """psi'[j] = psi[origins[j]], and psi[j] = psi'[destinations[j]]."""

    origins: np.ndarray
    destinations: np.ndarray


@dataclass(frozen=True)
class Diagonal:
    """psi' = exp(i (offset + x @ rates)) psi, where x is the angles if `driven`, else `weights[sources]`."""

    offset: np.ndarray
    rates: np.ndarray
    sources: np.ndarray
    driven: bool


Stage = Layer | Permutation | Diagonal


def merge(gates: list[Gate], wires: int, angle_count: int) -> list[Stage]:
    """One stage for each run of gates of the same kind."""
    stages: list[Stage] = []
    for kind, group in groupby((part for gate in gates for part in _diagonalise(gate)), _kind):
        run = list(group)
        if kind == "layer":
            stages.append(Layer([[gate for gate in run if gate.wires == (wire,)] for wire in range(wires)]))
        elif kind == "permutation":
            stages.append(_permutation([gate for gate in run if isinstance(gate, Fixed)], wires))
        else:
            stages.append(_diagonal(run, wires, angle_count, driven=kind == "driven"))
    return stages


def _diagonalise(gate: Gate) -> Iterator[Gate]:
    """Write a driven rotation in its eigenbasis, so that only phases differ between the rows of a batch."""
    if isinstance(gate, Rotation) and gate.driven and not is_diagonal(gate.generator):
        values, vectors = np.linalg.eigh(gate.generator)
        yield Fixed(gate.wires, vectors.conj().T)
        yield Rotation(gate.wires, np.diag(values), gate.source, driven=True)
        yield Fixed(gate.wires, vectors)
    else:
        yield gate


def _kind(gate: Gate) -> str:
    if isinstance(gate, Rotation) and gate.driven:
        return "driven"
    if len(gate.wires) == 1:
        return "layer"
    return "diagonal" if isinstance(gate, Rotation) or is_diagonal(gate.matrix) else "permutation"


def _by_local_state(gate: Gate, wires: int) -> np.ndarray:
    """The register's indices, in one row for each basis state of the gate's own wires."""
    indices = np.arange(2**wires).reshape((2,) * wires)
    return np.moveaxis(indices, gate.wires, range(len(gate.wires))).reshape(2 ** len(gate.wires), -1)


def _permutation(gates: list[Fixed], wires: int) -> Permutation:
    origins = np.arange(2**wires)
    for gate in gates:
        indices = _by_local_state(gate, wires)
        origins[indices] = origins[indices[gate.matrix.real.argmax(axis=1)]]
    return Permutation(origins, origins.argsort())


def _diagonal(gates: list[Gate], wires: int, angle_count: int, driven: bool) -> Diagonal:
    used = sorted({gate.source for gate in gates if isinstance(gate, Rotation)})
    sources = list(range(angle_count)) if driven else used
    offset, rates = np.zeros(2**wires), np.zeros((len(sources), 2**wires))
    for gate in gates:
        indices = _by_local_state(gate, wires)
        if isinstance(gate, Rotation):
            rates[sources.index(gate.source), indices] += gate.generator.diagonal().real[:, None]
        else:
            offset[indices] += np.angle(gate.matrix.diagonal())[:, None]
    return Diagonal(offset, rates, np.array(sources, dtype=np.int64), driven)
