"""The basis that brings a fitted gate set nearest to the ideal one, and what it shows."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, optimize

from qswm_hybrid.quantum.paulis import pauli_basis
from qswm_hybrid.support.settings import Settings
from qswm_hybrid.tomography.design import Operators
from qswm_hybrid.tomography.parts import Kraus

# Of the preparation and the measurement, against the gates. It is low as their errors are usually
# the larger.
ENDS_WEIGHT = 0.03


class GateReport(Settings):
    """A gate's entanglement infidelity, its standard error, and the Pauli transfer matrix."""

    infidelity: float
    error: float
    transfer_matrix: tuple[tuple[float, ...], ...]


def gauged(
    operators: Operators, unitaries: np.ndarray, roots: Sequence[np.ndarray]
) -> tuple[GateReport, ...]:
    """The gates in the trace-preserving basis of least squared distance from the ideal gate set.

    `roots` are the covariance roots of the parts. What a change of basis would undo of them is no
    part of the errors.
    """
    dim = unitaries.shape[-1]
    n = dim**2
    paulis = pauli_basis(dim.bit_length() - 1)
    to_pauli = (paulis.real + paulis.imag).reshape(n, n) / np.sqrt(dim)
    outcomes = np.eye(n)[:: dim + 1]
    gates = np.reshape([Kraus(unitary[None, None]).entries for unitary in unitaries], (-1, n, n))
    target = _changed(Operators(gates, outcomes[0], outcomes), to_pauli)
    generators = np.eye(n * n)[n:].reshape(-1, n, n)  # the first row stays, so that traces do

    def basis(x: np.ndarray) -> np.ndarray:
        return (np.eye(n) + np.tensordot(x, generators, 1)) @ to_pauli

    def distance(x: np.ndarray) -> np.ndarray:
        return _weighted(_changed(operators, basis(x))) - _weighted(target)

    def slopes(x: np.ndarray) -> np.ndarray:
        return _turned(
            _changed(operators, basis(x)), generators @ to_pauli @ np.linalg.inv(basis(x))
        )

    best = basis(optimize.least_squares(distance, np.zeros(len(generators)), slopes).x)
    fixed = _changed(operators, best)
    *of_gates, of_state, of_effects = (root.T for root in roots)
    noise = Operators(
        np.stack(of_gates, 1).reshape(-1, len(gates), n, n),
        of_state,
        of_effects.reshape(len(of_effects), -1, n),
    )
    moves = _weighted(_changed(noise, best)).T
    turns = linalg.orth(_turned(fixed, generators))
    moves = (moves - turns @ (turns.T @ moves))[: gates.size].reshape(len(gates), n * n, -1)
    overlap_moves = np.einsum("ge,ger->gr", target.gates.reshape(len(gates), -1), moves)
    errors = np.linalg.norm(overlap_moves, axis=1) / n
    infidelities = 1 - (target.gates * fixed.gates).sum((1, 2)) / n
    return tuple(
        GateReport(infidelity=infidelity, error=error, transfer_matrix=matrix.tolist())
        for infidelity, error, matrix in zip(infidelities, errors, fixed.gates, strict=True)
    )


def _changed(operators: Operators, basis: np.ndarray) -> Operators:
    inverse = np.linalg.inv(basis)
    return Operators(
        basis @ operators.gates @ inverse, operators.state @ basis.T, operators.effects @ inverse
    )


def _weighted(operators: Operators) -> np.ndarray:
    """All entries along the last axis. Leading axes of the state are kept."""
    gates, state, effects = (array.reshape(*operators.state.shape[:-1], -1) for array in operators)
    return np.concatenate([gates, ENDS_WEIGHT * state, ENDS_WEIGHT * effects], -1)


def _turned(operators: Operators, generators: np.ndarray) -> np.ndarray:
    """The derivatives (entries, generators) of the weighted entries by a change of basis."""
    each = generators[:, None]
    gates = each @ operators.gates - operators.gates @ each
    return _weighted(
        Operators(gates, generators @ operators.state, -operators.effects @ generators)
    ).T
