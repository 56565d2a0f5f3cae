"""The means that a model gives to a fixed list of rows, and their analytic Jacobian.

Readout errors mix a word's mean with those of the words within it. So a row is a sum of probes,
each the true mean of one word, and a probe is computed in the block of expectation values that its
word depends on.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from qswm_hybrid.lindblad.generators import Block
from qswm_hybrid.lindblad.plan import Plan
from qswm_hybrid.lindblad.steady import Steady, groups
from qswm_hybrid.lindblad.stepping import FINE, Driven
from qswm_hybrid.lindblad.structure import Structure, differentiated


def blocks_of(structure: Structure, plan: Plan) -> list[Block]:
    """Blocks that hold every probe of the plan."""
    if structure.levels > 2:  # a measured Pauli is then a sum of many products
        return [structure.whole_block]
    sites, generators = structure.sites, structure.generators()
    words = [letters for _, _, letters in _inner(np.unique(plan.letters, axis=0))]
    inner = np.unique(np.concatenate(words), axis=0)
    blocks: list[Block] = []
    for code in _codes(structure, inner[np.argsort(-(inner > 0).sum(1), kind="stable")]):
        if code and not any(code in block.codes for block in blocks):
            codes = sites.closure(code, generators + plan.gates + structure.tilts())
            blocks = [block for block in blocks if not np.isin(block.codes, codes).all()]
            blocks.append(Block(sites, codes, generators, plan.gates))
    return blocks


def work_of(structure: Structure, blocks: list[Block], plan: Plan) -> float:
    """About how many multiplications a Jacobian takes."""
    if plan.programs is not None:
        pieces = np.isfinite(plan.programs.starts).sum(1)[plan.program].sum()
        places = max((len(block.places) for block in blocks), default=0)
        return float(200 * pieces * places * len(structure.variants[0]))
    steps = sum(len(plan.words[word]) for word in plan.word) / max(len(blocks), 1)
    sizes = [(len(block.codes), len(block.active)) for block in blocks]
    return sum((4 * terms + 60) * size**3 + steps * size * (size + 30) for size, terms in sizes)


def _inner(letters: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield for each set of qubits the rows that measure it, their roles and their words on it."""
    measured = letters > 0
    for kept in map(np.array, np.ndindex((2,) * letters.shape[1])):
        rows = np.flatnonzero((measured >= kept).all(1))
        yield rows, measured[rows] + kept, letters[rows] * kept


def _codes(structure: Structure, letters: np.ndarray) -> np.ndarray:
    shape = structure.sites.shape
    return np.ravel_multi_index((*letters.T, *[0] * (len(shape) - structure.qubits)), shape)


class Probes:
    """The true means, in one block, of the words `codes` after the rows of a plan."""

    def __init__(
        self, structure: Structure, block: Block, plan: Plan, codes: np.ndarray, tolerance: float
    ) -> None:
        distinct, self.read = np.unique(codes, return_inverse=True)
        self.by_word = groups(self.read) if structure.tilted else []
        self.effects = partial(
            structure.effects, words=structure.sites.digits(distinct), digits=block.digits
        )
        used, self.prepared = np.unique(plan.prepared, return_inverse=True)
        self.by_preparation = groups(self.prepared)
        self.states = partial(
            structure.states, preparations=plan.preparations[used], digits=block.digits
        )
        self.dynamics = (
            Steady(structure, block, plan, self.read)
            if plan.programs is None
            else Driven(structure, block, plan.programs, plan.program, tolerance)
        )

    def means(self, entries: np.ndarray) -> np.ndarray:
        ends = self.dynamics.forward(entries, self.states(entries)[self.prepared])
        return np.einsum("ri,ri->r", self.effects(entries)[self.read], ends)

    def linearised(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means, and their derivatives (probes, entries)."""
        states, effects = self.states(entries)[self.prepared], self.effects(entries)[self.read]
        ends, by_state, jacobian = self.dynamics.linearised(entries, states, effects)
        moves = differentiated(self.states, entries)
        for preparation, rows in enumerate(self.by_preparation):
            jacobian[rows] += by_state[rows] @ moves[:, preparation].T
        if self.by_word:
            tilts = differentiated(self.effects, entries)
            for word, rows in enumerate(self.by_word):
                jacobian[rows] += ends[rows] @ tilts[:, word].T
        return np.einsum("ri,ri->r", effects, ends), jacobian


class RecordDesign:
    """The rows of a plan under one structure.

    `blocks` are those of this plan, or of one that it was selected from. Waveforms are stepped to
    within `tolerance`.
    """

    def __init__(
        self, structure: Structure, plan: Plan, blocks: list[Block], tolerance: float = FINE
    ) -> None:
        self.structure, self.rows = structure, len(plan.time)
        self._row, roles, letters = map(np.concatenate, zip(*_inner(plan.letters), strict=True))
        roles = roles + 2 * plan.outcomes[self._row] * (roles > 0)
        _, distinct, self._role = np.unique(roles @ 7 ** np.arange(structure.qubits), True, True)
        self._readout = partial(structure.readout, roles=roles[distinct])
        codes = _codes(structure, letters)
        keys = pd.DataFrame(
            {
                name: getattr(plan, name)[self._row]
                for name in ("prepared", "word", "program", "time")
            }
        )
        self._probe = (
            keys.assign(code=codes).groupby([*keys, "code"], sort=False).ngroup().to_numpy()
        )
        first = np.unique(self._probe, return_index=True)[1]
        self._count, self._probes = len(first), list[tuple[np.ndarray, Probes]]()
        left = codes[first] > 0  # the mean of the identity is 1
        for block in blocks:
            own = np.flatnonzero(left & np.isin(codes[first], block.codes))
            left[own] = False
            if len(own):
                rows = plan.select(self._row[first[own]])
                probes = Probes(structure, block, rows, codes[first[own]], tolerance)
                self._probes.append((own, probes))

    def predict(self, entries: np.ndarray) -> np.ndarray:
        """The mean of each row."""
        means = np.ones(self._count)
        for own, probes in self._probes:
            means[own] = probes.means(entries)
        return np.bincount(
            self._row, self._readout(entries)[self._role] * means[self._probe], self.rows
        )

    def jacobian(self, entries: np.ndarray) -> np.ndarray:
        """The derivatives (rows, entries) of the means."""
        means, slopes = np.ones(self._count), np.zeros((self._count, len(entries)))
        for own, probes in self._probes:
            means[own], slopes[own] = probes.linearised(entries)
        shares, moves = self._readout(entries), differentiated(self._readout, entries)
        by_probe = sparse.coo_array(
            (shares[self._role], (self._row, self._probe)), (self.rows, self._count)
        )
        by_share = sparse.coo_array(
            (means[self._probe], (self._row, self._role)), (self.rows, len(shares))
        )
        return by_probe @ slopes + by_share @ moves.T
