"""The kinds of gate set that can be fitted.

A kind is its starting points: the fitter is the same for all.
"""

from collections.abc import Callable

import numpy as np

from qswm_hybrid.estimation.parts import Part, Stochastic
from qswm_hybrid.tomography.parts import Kraus, Mixture

# From the ideal unitaries (gates, d, d), lists of [*gates, preparation, measurement].
Starts = Callable[[np.ndarray, np.random.Generator], list[list[Part]]]


def _near(ideal: np.ndarray, rank: int, rng: np.random.Generator, error: float = 0.01) -> Kraus:
    """`ideal` (outcomes, rows, columns) with noise, as a zero operator has no gradient."""
    operators = np.zeros((len(ideal), rank, *ideal.shape[1:]), complex)
    operators[:, 0] = ideal
    noise = rng.normal(size=(*operators.shape, 2)) @ [1, 1j]
    return Kraus.nearest(
        operators + noise * np.sqrt(error * ideal.shape[-1]) / np.linalg.norm(noise)
    )


def _ends(dim: int, rng: np.random.Generator) -> list[Part]:
    basis = np.eye(dim)
    return [_near(basis[None, :, :1], dim, rng), _near(basis[:, None], dim, rng)]


def _cptp(ideal: np.ndarray, rng: np.random.Generator) -> list[list[Part]]:
    dim = ideal.shape[-1]
    return [[*(_near(gate[None], dim**2, rng) for gate in ideal), *_ends(dim, rng)]]


def _unitary(ideal: np.ndarray, rng: np.random.Generator) -> list[list[Part]]:
    return [
        [*(_near(gate[None], 1, rng, error) for gate in ideal), *_ends(ideal.shape[-1], rng)]
        for error in (1e-4, 1e-3, 1e-2)
    ]


def _depolarised(ideal: np.ndarray, rng: np.random.Generator) -> list[list[Part]]:
    dim = ideal.shape[-1]
    forget = np.outer(np.eye(dim), np.eye(dim)).ravel() / dim
    gates = [Mixture(Kraus(gate[None, None]).entries, forget, 0.1) for gate in ideal]
    return [[*gates, *_ends(dim, rng)]]


def _classical(ideal: np.ndarray, rng: np.random.Generator) -> list[list[Part]]:
    dim = ideal.shape[-1]
    basis = np.eye(dim)

    def near(chances: np.ndarray, share: float) -> Part:
        random = rng.dirichlet(np.full(len(chances), 0.5), chances.shape[1]).T
        return Stochastic(np.sqrt((1 - share) * chances + share * random))

    def start(gates: list[np.ndarray], share: float) -> list[Part]:
        return [*(near(gate, share) for gate in gates), near(basis[:, :1], 0.05), near(basis, 0.05)]

    # Only a gate near a permutation remembers anything over a long circuit, and random matrices are
    # far from one.
    return [
        *(start(list(abs(ideal) ** 2), share) for share in (0.02, 0.3, 0.6, 1)),
        *(start([rng.permutation(basis) for _ in ideal], 0.05) for _ in range(4)),
    ]


KINDS: dict[str, Starts] = {
    "cptp": _cptp,
    "unitary": _unitary,
    "depolarised": _depolarised,
    "classical": _classical,
}
