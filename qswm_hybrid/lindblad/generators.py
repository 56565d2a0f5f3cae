"""Linear maps on a few sites, and the expectation values that an observable depends on.

A state is the list of expectation values of products of one basis matrix a site. A product is known
by its code, a number with one digit a site. The first matrix of each site is the identity, and a
qubit's others are X, Y and Z.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from qswm_hybrid.support.errors import QSWMError

MAX_SIZE = 1024  # that of five qubits with nothing to simplify them


class TooLargeError(QSWMError):
    """An observable depends on too many expectation values, or a waveform needs too many steps."""


@cache
def site_basis(levels: int) -> np.ndarray:
    """The identity and the Gell-Mann matrices, diagonal ones last.

    They are orthogonal, and each has tr(A A) = levels.
    """
    unit = np.eye(levels)
    matrices = [unit]
    for low, high in combinations(range(levels), 2):
        step = np.outer(unit[low], unit[high]) * np.sqrt(levels / 2)
        matrices += [step + step.T, 1j * (step.T - step)]
    return np.array(
        [*matrices, *(np.diag(row * np.sqrt(levels)) for row in linalg.helmert(levels))], complex
    )


def transfer(action: Callable[[np.ndarray], np.ndarray], levels: Sequence[int]) -> sparse.csr_array:
    """The real matrix of a map of density matrices, on sites with so many levels."""
    basis = reduce(np.kron, map(site_basis, levels))
    rows = sparse.csr_array(basis.reshape(len(basis), -1).conj())
    matrix = (rows @ action(basis).reshape(len(basis), -1).T).real / math.prod(levels)
    return sparse.csr_array(np.where(abs(matrix) > 1e-13, matrix, 0))


def conjugation(unitary: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    return lambda rho: unitary @ rho @ unitary.conj().T


class Local(NamedTuple):
    """A `transfer` matrix, and the sites that it is on."""

    sites: tuple[int, ...]
    matrix: sparse.csr_array


class Process(NamedTuple):
    """A term of the Hamiltonian, or some jump operators with one rate, on some sites."""

    sites: tuple[int, ...]
    matrices: tuple[np.ndarray, ...]
    is_jump: bool = False


@lru_cache(maxsize=1024)
def _generator(content: bytes, is_jump: bool, levels: tuple[int, ...]) -> sparse.csr_array:
    matrices = np.frombuffer(content, complex).reshape(-1, *[math.prod(levels)] * 2)
    if not is_jump:
        return transfer(lambda rho: -1j * (matrices[0] @ rho - rho @ matrices[0]), levels)
    loss = sum(jump.conj().T @ jump for jump in matrices) / 2
    return transfer(
        lambda rho: sum(jump @ rho @ jump.conj().T for jump in matrices) - loss @ rho - rho @ loss,
        levels,
    )


class Sites:
    """A row of sites with so many levels each."""

    def __init__(self, levels: Sequence[int]) -> None:
        self.levels, self.shape = list(levels), tuple(level**2 for level in levels)

    def generator(self, process: Process) -> Local:
        """What a process adds to the equation of the expectation values."""
        content = np.array(process.matrices, complex).tobytes()
        levels = tuple(self.levels[site] for site in process.sites)
        return Local(process.sites, _generator(content, process.is_jump, levels))

    def digits(self, codes: np.ndarray) -> np.ndarray:
        """Which basis matrix each site has in each product, (sites, codes)."""
        return np.array(np.unravel_index(codes, self.shape))

    def closure(self, code: int | np.ndarray, maps: Sequence[Local]) -> np.ndarray:
        """The sorted codes of all that some expectation values depend on under these maps."""
        known = fresh = np.atleast_1d(code)
        while len(fresh):
            fresh = np.setdiff1d(
                np.concatenate([fresh, *(self._sources(fresh, local)[1] for local in maps)]), known
            )
            known = np.union1d(known, fresh)
            if len(known) > MAX_SIZE:
                raise TooLargeError(
                    f"In this model an observable depends on more than {MAX_SIZE:,} expectation "
                    "values, which is the limit. Use fewer qubits, fewer hidden_levels, or terms "
                    "of Z alone."
                )
        return known

    def stacked(self, codes: np.ndarray, maps: Sequence[Local]) -> sparse.csr_array:
        """The matrices of `maps` on a closure, one above the other."""
        blocks = [sparse.csr_array((0, len(codes)))]
        for local in maps:
            rows, sources, values = self._sources(codes, local)
            blocks.append(
                sparse.csr_array((values, (rows, codes.searchsorted(sources))), (len(codes),) * 2)
            )
        return sparse.vstack(blocks, format="csr")

    def _sources(
        self, codes: np.ndarray, local: Local
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each entry in the map's rows `codes`, as row position, column code and value."""
        sites, (_, matrix) = list(local.sites), local
        digits, shape = self.digits(codes), [self.shape[site] for site in sites]
        own = np.ravel_multi_index(tuple(digits[sites]), shape)
        counts = np.diff(matrix.indptr)[own]
        rows = np.arange(len(codes)).repeat(counts)
        places = np.arange(len(rows)) + (matrix.indptr[own] + counts - counts.cumsum())[rows]
        sources = digits[:, rows]
        sources[sites] = np.unravel_index(matrix.indices[places], shape)
        return rows, np.ravel_multi_index(tuple(sources), self.shape), matrix.data[places]


class Block:
    """The expectation values of a closure, which depend on no others, and the maps on them.

    Attributes:
        active: The generators that aren't zero here.
        generators: Those, one above the other.
        places: Where any of them isn't zero, in a flattened matrix.
        basis: Their entries there, (active, places).
        gates: The matrix of each gate, one above the other.
    """

    def __init__(
        self, sites: Sites, codes: np.ndarray, generators: list[Local], gates: Sequence[Local] = ()
    ) -> None:
        self.codes, self.digits, size = codes, sites.digits(codes), len(codes)
        flat = sites.stacked(codes, generators).reshape((len(generators), size**2)).tocsr()
        self.active = np.flatnonzero(np.diff(flat.indptr))
        self.generators = flat[self.active].reshape((len(self.active) * size, size)).tocsr()
        self.places = np.unique(flat.indices).astype(int)
        self.basis = flat[self.active][:, self.places].toarray()
        self.gates = sites.stacked(codes, gates)

    def matrices(self, coefficients: np.ndarray) -> np.ndarray:
        """The sums (..., size, size) of the generators with `coefficients` (..., generators)."""
        lead, size = coefficients.shape[:-1], len(self.codes)
        flat = np.zeros((*lead, size**2))
        flat[..., self.places] = coefficients[..., self.active] @ self.basis
        return flat.reshape(*lead, size, size)
