"""A mixed state as the real expectation values of the Pauli words, on which a gate with its noise
is a real matrix.

A word is a number in base 4, with the digits I, X, Y and Z. The first wire's is the most
significant.
"""

import math
from collections import ChainMap
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.circuits.program.gates import GATES, JOINED, ROTATIONS, Instruction
from qswm_hybrid.circuits.program.noise import Noise
from qswm_hybrid.circuits.user.lowering import OPERATORS
from qswm_hybrid.quantum.paulis import pauli_basis

_READING = np.array([[0.5, 0, 0, 0.5], [0.5, 0, 0, -0.5]])


class Ends(NamedTuple):
    """What goes into some gates and what comes out.

    Attributes:
        wires: their number.
        given, kept: the wires that hold a state at the start, and at the end. The others start in
            |0>.
        measured: whether the kept wires are read, so that a word's digits are an outcome's bits.
    """

    wires: int
    given: tuple[int, ...]
    kept: tuple[int, ...]
    measured: bool = False


@lru_cache(maxsize=32)
def with_ends(gates: tuple[Instruction, ...], ends: Ends) -> tuple[Instruction, ...]:
    """Let each wire "enter" just before it is needed, and "read" or "discard" it when it is done.

    A wire that isn't held has the digit I alone. So the state is narrowest if the gates for which
    no ancilla waits come last.
    """
    awaited, early, late = set(range(ends.wires)) - set(ends.kept), [], []
    for gate in reversed(gates):
        if awaited.isdisjoint(gate.wires):
            late.append(gate)
        else:
            early.append(gate)
            awaited.update(gate.wires)
    needed, unread, backwards = set(ends.kept), set(ends.kept * ends.measured), []
    for gate in late + early:
        wires = set(gate.wires)
        backwards += _on_each("read", wires & unread)
        unread -= wires
        if gate.name == "reset":
            needed -= wires
        else:
            backwards += [*_on_each("discard", wires - needed), gate]
            needed |= wires
    backwards += _on_each("read", unread) + _on_each("discard", set(ends.given) - needed)
    held, operations = set(ends.given), []
    for gate in reversed(backwards):
        wires = set(gate.wires)
        operations += [*_on_each("enter", wires - held), gate]
        held = held - wires if gate.name == "discard" else held | wires
    return (*operations, *_on_each("enter", set(ends.kept) - held))


def _on_each(name: str, wires: set[int]) -> list[Instruction]:
    return [Instruction(name, (wire,)) for wire in sorted(wires)]


def transfer(operation: Instruction, noise: Any) -> np.ndarray:
    """The matrix of an operation of `with_ends`, followed by its noise.

    A rotation by x has three, for the factors 1, cos x and sin x.
    """
    if operation.name == "read":
        return noise.confusion(operation.wires[0]) @ _READING
    if isinstance(noise, Noise):
        return _transfers(noise)[operation.name]
    return ChainMap(noise.transfers, _transfers(Noise()))[operation.name]


@lru_cache(maxsize=16)
def _transfers(noise: Noise) -> dict[str, np.ndarray]:
    ends = {"enter": np.array([[1.0], [0], [0], [1]]), "discard": np.eye(1, 4)}
    joined = {name + JOINED: table for name, table in _followed_by(np.eye(4)).items()}
    return _followed_by(_of_kraus(noise.kraus())) | joined | ends


def _followed_by(after: np.ndarray) -> dict[str, np.ndarray]:
    def noisy(name: str, *angle: float) -> np.ndarray:
        gate = _of_kraus(np.asarray(OPERATORS[name].compute_matrix(*angle))[None])
        return (after if len(gate) == 4 else np.kron(after, after)) @ gate

    tables = {name: noisy(name) for name in GATES if name not in ROTATIONS}
    for name in ROTATIONS:
        none, quarter, half = (noisy(name, angle) for angle in (0.0, math.pi / 2, math.pi))
        tables[name] = np.stack([none + half, none - half, 2 * quarter - none - half]) / 2
    return tables


def _of_kraus(kraus: np.ndarray) -> np.ndarray:
    size = kraus.shape[-1]
    paulis = pauli_basis(size.bit_length() - 1)
    return np.einsum("aij,kjl,blm,kim->ab", paulis, kraus, paulis, kraus.conj()).real / size


def to_expectations(rho: Tensor) -> Tensor:
    """(batch, 4^n), from density matrices of n qubits."""
    paulis, state = rho.new_tensor(pauli_basis(1)), rho[:, None]
    while state.shape[-1] > 1:
        halves = state.unflatten(3, (2, -1)).unflatten(2, (2, -1))
        state = torch.einsum("bwixjy,pji->bwpxy", halves, paulis).flatten(1, 2)
    return state.real.flatten(1)


def to_density(expectations: Tensor) -> Tensor:
    """Density matrices of n qubits, from (batch, 4^n)."""
    state = expectations[:, :, None, None] + 0j
    halves = state.new_tensor(pauli_basis(1)) / 2
    while state.shape[1] > 1:
        blocks = torch.einsum("bwpxy,pij->bwixjy", state.unflatten(1, (-1, 4)), halves)
        state = blocks.flatten(4).flatten(2, 3)
    return state[:, 0]


def words(letters: tuple[int, ...], wires: int) -> np.ndarray:
    """All the words that have one of these digits on each wire, in order."""
    return reduce(
        lambda heads, _: np.add.outer(4 * heads, letters).ravel(),
        range(wires),
        np.zeros(1, np.int64),
    )
