"""The fused simulator under noise.

A state is the 4^wires real expectation values of the Pauli strings, so a gate with its noise is a small real matrix.
One-qubit gates are multiplied into the next two-qubit gate on their wire, and only those products touch the state.
"""

import math
from functools import lru_cache, reduce

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.circuits.lowering import OPERATORS
from qswm_hybrid.circuits.noise import PAULIS, Noise
from qswm_hybrid.circuits.program import GATES, ROTATIONS, Segment
from qswm_hybrid.circuits.register import kron
from qswm_hybrid.support.memory import require_memory

_GROUND = np.array([1.0, 0, 0, 1])


def run_noisy(wires: int, noise: Noise, segment: Segment, rho: Tensor) -> Tensor:
    """`segment` on density matrices (batch, dim, dim) of the last wires. The others enter in |0> and are discarded."""
    qubits, batch = rho.shape[-1].bit_length() - 1, len(rho)
    kept = sum(len(each.wires) == 2 for each in segment.instructions) if torch.is_grad_enabled() else 0
    size = (kept + 6) * batch * 4**wires * segment.rows.element_size()
    require_memory(size, f"A noisy circuit of {wires} qubits, on a batch of {batch},", "Lower dim or the batch size.")
    tables = {name: segment.rows.new_tensor(table) for name, table in _transfers(noise).items()}
    terms = [*_harmonics(segment.shared).unbind(), *_harmonics(segment.rows).unbind(1)]
    identity = torch.eye(4).to(segment.rows)
    waiting = [identity] * wires
    ancillas = reduce(torch.kron, [identity.new_tensor(_GROUND)] * (wires - qubits), identity.new_ones(1))
    state = (ancillas[:, None] * _expectations(rho, qubits)[:, None]).reshape(batch, *[4] * wires)
    for name, on, slot in segment.instructions:
        matrix = tables[name] if slot is None else (terms[slot] @ tables[name]).unflatten(-1, (4 ** len(on), -1))
        if len(on) == 1:
            waiting[on[0]] = matrix @ waiting[on[0]]
        else:
            state = _apply(matrix @ kron(waiting[on[0]], waiting[on[1]]), on, state)
            waiting[on[0]] = waiting[on[1]] = identity
    # Every gate keeps the trace, so what waits on an ancilla changes nothing.
    state = state.reshape(batch, -1, *[4] * qubits)[:, 0]
    for wire, matrix in enumerate(waiting[wires - qubits :]):
        state = _apply(matrix, (wire,), state)
    return _density(state, qubits)


def _harmonics(angles: Tensor) -> Tensor:
    return torch.stack([torch.ones_like(angles), angles.cos(), angles.sin()], -1)


def _apply(matrix: Tensor, wires: tuple[int, ...], state: Tensor) -> Tensor:
    axes, last = tuple(1 + wire for wire in wires), tuple(range(-len(wires), 0))
    moved = state.movedim(axes, last)
    return (moved.reshape(len(state), -1, matrix.shape[-1]) @ matrix.mT).reshape(moved.shape).movedim(last, axes)


def _on_each_wire(matrix: np.ndarray, state: Tensor) -> Tensor:
    factor = state.new_tensor(matrix)
    return reduce(lambda changed, wire: _apply(factor, (wire,), changed), range(state.ndim - 1), state)


def _expectations(rho: Tensor, qubits: int) -> Tensor:
    by_wire = [1 + wire + side for wire in range(qubits) for side in (0, qubits)]
    pairs = rho.reshape(len(rho), *[2] * 2 * qubits).permute(0, *by_wire).reshape(len(rho), *[4] * qubits)
    return _on_each_wire(PAULIS.reshape(4, 4).conj(), pairs).real.flatten(1)


def _density(expectations: Tensor, qubits: int) -> Tensor:
    pairs = _on_each_wire(PAULIS.reshape(4, 4).T / 2, expectations + 0j).reshape(len(expectations), *[2] * 2 * qubits)
    by_side = [1 + 2 * wire + side for side in (0, 1) for wire in range(qubits)]
    return pairs.permute(0, *by_side).reshape(len(pairs), 2**qubits, 2**qubits)


def _transfer(kraus: np.ndarray) -> np.ndarray:
    size = kraus.shape[-1]
    paulis = PAULIS if size == 2 else np.einsum("aij,bkl->abikjl", PAULIS, PAULIS).reshape(16, 4, 4)
    return np.einsum("aij,kjl,blm,kim->ab", paulis, kraus, paulis, kraus.conj()).real / size


@lru_cache(maxsize=16)
def _transfers(noise: Noise) -> dict[str, np.ndarray]:
    """Each gate followed by its noise. A rotation by x has three flattened terms, for 1, cos x and sin x."""
    after = _transfer(noise.kraus())

    def noisy(name: str, *angle: float) -> np.ndarray:
        gate = _transfer(np.asarray(OPERATORS[name].compute_matrix(*angle))[None])
        return (after if len(gate) == 4 else np.kron(after, after)) @ gate

    tables = {name: noisy(name) for name in GATES if name not in ROTATIONS}
    for name in ROTATIONS:
        none, quarter, half = (noisy(name, angle).ravel() for angle in (0.0, math.pi / 2, math.pi))
        tables[name] = np.stack([none + half, none - half, 2 * quarter - none - half]) / 2
    return tables | {"reset": np.outer(_GROUND, [1, 0, 0, 0])}
