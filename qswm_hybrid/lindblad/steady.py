"""States that follow ideal gates and delays, under a generator that never changes.

One diagonalisation of the generator G gives exp(G t) at all times, with its derivatives.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from qswm_hybrid.lindblad.generators import Block
from qswm_hybrid.lindblad.plan import Plan
from qswm_hybrid.lindblad.structure import Structure, differentiated
from qswm_hybrid.support.memory import require_memory

_ILL_CONDITIONED = 1e4
_SAME = 1e-6  # eigenvalues count as equal if they part by less than this over the longest time
_CHUNK = 2**21  # the numbers that a batch of sequences keeps for its way back


class Steady:
    """The dynamics of a plan's rows on a block. `read` numbers the effects that they measure."""

    def __init__(self, structure: Structure, block: Block, plan: Plan, read: np.ndarray) -> None:
        self.structure, self.block, self.plan = structure, block, plan
        size, lengths = len(block.codes), np.array([len(word) for word in plan.words])[plan.word]
        vectors = len(set(plan.prepared)) + read.max() + 1  # the first states and the effects
        by_state = 48 * vectors * structure.size + 100 * len(read)
        held = 64 * len(block.active) * size**2 + size * (by_state + 30 * lengths.sum())
        require_memory(held, "This fit", "Use fewer rows, qubits or terms.")
        self.lead = structure.timing(np.arange(structure.size)).lead  # its entry, if there is one
        self._batches = []
        for rows in groups(np.frexp(lengths)[1]):
            rows = rows[np.argsort(-lengths[rows], kind="stable")]
            width = max(_CHUNK // (size * max(lengths[rows[0]], size)), 1)
            for batch in np.split(rows, range(width, len(rows), width)) if lengths[rows[0]] else ():
                words = [plan.words[word] for word in plan.word[batch]]
                self._batches.append((batch, Sequences(words, block.gates)))
        starts = plan.word * len(plan.preparations) + plan.prepared
        _, self._starts, start = np.unique(starts, return_index=True, return_inverse=True)
        self._effects = np.unique(read, return_index=True)[1]
        waits = plan.time.any() or "timing" in structure.extras
        curves = groups(start * size + read) if waits else []
        self._curves = [(start[rows[0]], read[rows[0]], rows) for rows in curves]

    def forward(self, entries: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Each row's final state, given its first, which is overwritten."""
        evolution = Evolution(self, entries, nudge=1e-11)
        for rows, sequences in self._batches:
            states[rows], _ = sequences.forward(evolution.propagator, states[rows], keep=False)
        return evolution.forward(states)

    def linearised(
        self, entries: np.ndarray, states: np.ndarray, effects: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The final states, and the slopes of effect . final state by first state and entries."""
        # Derivatives lose twice as many digits to a defective generator, and need fewer.
        evolution = Evolution(self, entries, nudge=1e-6)
        by_state = evolution.backward(effects)
        slopes = np.zeros((len(states), len(self.block.active)))
        for rows, sequences in self._batches:
            propagator = evolution.propagator
            states[rows], before = sequences.forward(propagator, states[rows], keep=True)
            by_state[rows], by_propagator = sequences.backward(propagator, by_state[rows], before)
            slopes[rows] = by_propagator @ evolution.propagator_slopes
        slopes += evolution.slopes(states[self._starts], effects[self._effects], self._curves)
        ends = evolution.forward(states)
        coefficients = differentiated(self.structure.coefficients, entries)[:, self.block.active]
        jacobian = slopes @ coefficients.T
        for place in self.lead:
            speeds = np.einsum("ri,ri->r", effects, ends @ evolution.matrix.T)
            jacobian[:, place] = speeds * (evolution.times > 0)
        return ends, by_state, jacobian


class Evolution:
    """The solution of dx/dt = G x, for G = sum_k c_k G_k, as G = V diag(values) V^-1.

    Args:
        rows: Those whose times it is for.
        nudge: How far G may be moved, over the longest time, where it is too nearly defective to
            diagonalise.
    """

    def __init__(self, rows: Steady, entries: np.ndarray, nudge: float) -> None:
        self.block, self.tick = rows.block, 1 / rows.plan.unit
        self.longest = max(rows.plan.duration.max(), 1)
        self.matrix = rows.block.matrices(rows.structure.coefficients(entries))
        if not self._diagonalise(self.matrix):
            noise = np.random.default_rng(0).normal(size=self.matrix.shape)
            self._diagonalise(self.matrix + nudge / self.longest * noise)
        self.times = (rows.plan.time + entries[rows.lead].sum()).clip(0)
        distinct, which = np.unique(self.times, return_inverse=True)
        self._factors = np.exp(np.outer(distinct, self.values))[which]

    def _diagonalise(self, matrix: np.ndarray) -> bool:
        values, self.vectors = np.linalg.eig(matrix)
        # rounding must not make a mode explode
        self.values = values.real.clip(max=1 / self.longest) + 1j * values.imag
        try:
            self.inverse = np.linalg.inv(self.vectors)
        except np.linalg.LinAlgError:
            return False
        return bool(abs(self.inverse).max() < _ILL_CONDITIONED)

    def forward(self, states: np.ndarray) -> np.ndarray:
        """Each row of `states` after its own time."""
        return (states @ self.inverse.T * self._factors @ self.vectors.T).real

    def backward(self, effects: np.ndarray) -> np.ndarray:
        """Each row of `effects`, as a function of the state its own time earlier."""
        return (effects @ self.vectors * self._factors @ self.inverse).real

    @cached_property
    def propagator(self) -> np.ndarray:
        """exp(G t) over the time that follows a gate."""
        return (self.vectors * np.exp(self.values * self.tick) @ self.inverse).real

    @cached_property
    def _mixing(self) -> tuple[np.ndarray, np.ndarray]:
        """Each G_k between modes, over the gap of unequal eigenvalues and plain for equal ones.

        The derivative of exp(G t) from mode j to mode i is that entry of G_k times (e_i - e_j) /
        gap, or times t e_i.
        """
        size = len(self.values)
        between = self.inverse @ (self.block.generators @ self.vectors).reshape(-1, size, size)
        gaps = self.values[:, None] - self.values
        same = abs(gaps) * self.longest < _SAME
        return between * (~same / np.where(same, 1, gaps)), between * same

    @cached_property
    def propagator_slopes(self) -> np.ndarray:
        """The derivative of the flattened `propagator` by each c_k, (size^2, k)."""
        (apart, same), factors = self._mixing, np.exp(self.values * self.tick)
        slopes = apart * (factors[:, None] - factors) + same * (self.tick * factors[:, None])
        return (self.vectors @ slopes @ self.inverse).real.reshape(-1, self.matrix.size).T.copy()

    def slopes(
        self, starts: np.ndarray, effects: np.ndarray, curves: Sequence[tuple[int, int, np.ndarray]]
    ) -> np.ndarray:
        """The derivative of effect . exp(G t) start by each c_k, (rows, k).

        A curve is a row of `starts`, a row of `effects`, and the rows of `times` that have those
        two in common.
        """
        apart, same = self._mixing
        slopes = np.zeros((len(self.times), len(apart)))
        modes, seen = starts @ self.inverse.T, effects @ self.vectors
        into = seen @ apart
        last = -1
        for start, effect, rows in curves:
            if start != last:
                last, from_apart, from_same = start, apart @ modes[start], same @ modes[start]
            steady = seen[effect] * from_apart - into[:, effect] * modes[start]
            growing = seen[effect] * from_same
            own = self._factors[rows]
            slopes[rows] = (own @ steady.T).real + self.times[rows, None] * (own @ growing.T).real
        return slopes


class Sequences:
    """Words of similar lengths, the longest first, in which one propagator follows every gate.

    A step is one sparse product for the gates of all that still run.

    Args:
        gates: the matrix of each symbol, one above the other.
    """

    def __init__(self, words: Sequence[np.ndarray], gates: sparse.csr_array) -> None:
        size = gates.shape[1]
        table = np.full((len(words), len(words[0])), -1)
        for row, word in zip(table, words, strict=True):
            row[: len(word)] = word
        # repeats make the same step many times
        made: dict[bytes, tuple[sparse.csr_array, sparse.csc_array]] = {}
        self._steps = []
        for column in table.T:
            symbols = column[column >= 0]
            if (key := symbols.tobytes()) not in made:
                picked = gates[(symbols[:, None] * size + np.arange(size)).ravel()]
                shifts = (np.arange(len(symbols)) * size).repeat(np.diff(picked.indptr[::size]))
                step = sparse.csr_array(
                    (picked.data, picked.indices + shifts, picked.indptr), (picked.shape[0],) * 2
                )
                made[key] = step, step.T
            self._steps.append((len(symbols), *made[key]))

    def forward(
        self, propagator: np.ndarray, states: np.ndarray, keep: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The final states (words, size) and, to `keep`, the states before each propagator."""
        states, transposed = states.copy(), np.ascontiguousarray(propagator.T)
        before = np.zeros((len(self._steps) * keep, *states.shape))
        for index, (running, step, _) in enumerate(self._steps):
            turned = (step @ states[:running].ravel()).reshape(running, -1)
            np.matmul(turned, transposed, out=states[:running])
            if keep:
                before[index, :running] = turned
        return states, before

    def backward(
        self, propagator: np.ndarray, effects: np.ndarray, before: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives of effects . final state by the first state and by the propagator."""
        effects, after = effects.copy(), np.zeros_like(before)
        for index, (running, _, back) in reversed(list(enumerate(self._steps))):
            after[index, :running] = effects[:running]
            effects[:running] = (back @ (effects[:running] @ propagator).ravel()).reshape(
                running, -1
            )
        return effects, (after.transpose(1, 2, 0) @ before.transpose(1, 0, 2)).reshape(
            len(effects), -1
        )


def groups(keys: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct key, in the keys' order."""
    order = keys.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
