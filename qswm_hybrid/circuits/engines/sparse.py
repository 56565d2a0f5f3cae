"""From a list of gates to sparse maps on Pauli expectations, one for each rotation whose angle can
change.

Fixed gates and noise are multiplied into the map before them. A wire is held only from its first
gate to its last, and a word only where it can be other than zero and something reads it.
"""

from typing import NamedTuple

import numpy as np

from qswm_hybrid.circuits.engines.paulis import Ends, transfer, with_ends, words
from qswm_hybrid.circuits.program.gates import GateList
from qswm_hybrid.circuits.program.noise import GateNoise

ONE, COSINE, SINE = range(3)

_MOST_TERMS = 2**20  # in all the maps of a circuit
_MOST_PER_WORD = 4  # terms, past which a map is ended and another begun
_ROUNDING = 1e-14
_BITS = 0, 1


class TooWideError(Exception):
    """A circuit's maps would have too many terms to list."""


class Terms(NamedTuple):
    """y[result] is the sum of scale x[source], times the ONE, COSINE or SINE of an angle that
    `factors` names.
    """

    results: np.ndarray
    sources: np.ndarray
    factors: np.ndarray
    scales: np.ndarray

    def where(self, chosen: np.ndarray) -> "Terms":
        return Terms(*(each[chosen] for each in self))


class Map(NamedTuple):
    """`terms` at the angle in `slot`, or without an angle, from so many `columns` to so many
    `rows`.
    """

    terms: Terms
    slot: int | None
    columns: int
    rows: int


def sparse_maps(
    gates: GateList, noise: GateNoise, ends: Ends, letters: tuple[int, ...]
) -> list[Map]:
    """The maps from the words of these `letters` to the same, or to the chances of the outcomes.

    Raises `TooWideError`.
    """
    found: list[tuple[Terms, int | None]] = []
    taken = words(letters, len(ends.given))
    terms, slot, listed = _identity(taken), None, 0
    for operation in with_ends(gates.instructions, ends):
        matrices = transfer(operation, noise)
        angle = None if operation.slot is None else gates.angles[operation.slot]
        if angle and not angle.terms:
            matrices = np.tensordot([1, np.cos(angle.offset), np.sin(angle.offset)], matrices, 1)
        turns, held = matrices.ndim == 3, np.unique(terms.results)
        if len(terms.results) > _MOST_PER_WORD * len(held) or (turns and slot is not None):
            found.append((terms, slot))
            listed += len(terms.results)
            terms, slot = _identity(held), None
        if listed + _MOST_PER_WORD * len(terms.results) > _MOST_TERMS:
            raise TooWideError
        shifts = 2 * (ends.wires - 1 - np.array(operation.wires))
        terms = _after(matrices if turns else matrices[None], shifts, terms)
        slot = operation.slot if turns else slot
    wanted = words(_BITS if ends.measured else letters, len(ends.kept))
    return _numbered([*found, (terms, slot)], taken, wanted)


def _identity(words: np.ndarray) -> Terms:
    return Terms(words, words, np.full(len(words), ONE), np.ones(len(words)))


def _after(matrices: np.ndarray, shifts: np.ndarray, terms: Terms) -> Terms:
    """`terms`, and then a matrix for each factor, on the digits that lie so many bits up.

    At most one of the two has an angle.
    """
    places = 2 * np.arange(len(shifts))[::-1]
    local = ((terms.results[:, None] >> shifts & 3) << places).sum(1)
    spread = ((np.arange(4 ** len(shifts))[:, None] >> places & 3) << shifts).sum(1)
    factor, row, term = np.nonzero((np.abs(matrices) > _ROUNDING)[:, :, local])
    results, sources, factors, scales = terms.where(term)
    column = local[term]
    results = results - spread[column] + spread[row]
    return _summed(
        Terms(results, sources, factors + factor, scales * matrices[factor, row, column])
    )


def _summed(terms: Terms) -> Terms:
    """With like terms added up, and without those that cancel."""
    terms = terms.where(np.lexsort(terms[:3]))
    firsts = np.flatnonzero(np.diff(terms[:3], prepend=-1).any(0))
    sums = np.add.reduceat(terms.scales, firsts)
    return terms.where(firsts)._replace(scales=sums).where(np.abs(sums) > _ROUNDING)


def _numbered(
    found: list[tuple[Terms, int | None]], taken: np.ndarray, wanted: np.ndarray
) -> list[Map]:
    """From the end back, drop the words that nothing reads, and give each other one a column."""
    maps = []
    for index, (terms, slot) in reversed(list(enumerate(found))):
        terms = terms.where(np.isin(terms.results, wanted))
        read = np.unique(terms.sources) if index else taken
        terms = terms._replace(
            results=wanted.searchsorted(terms.results), sources=read.searchsorted(terms.sources)
        )
        maps.append(Map(terms, slot, len(read), len(wanted)))
        wanted = read
    return maps[::-1]
