"""Outcome probabilities of a fixed list of circuits, and their analytic Jacobian."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qswm_hybrid.quantum.products import Products, Repeat, Word, word_length
from qswm_hybrid.support.memory import require_memory


class Operators(NamedTuple):
    """A gate set in real coordinates.

    Circuit w gives the probabilities effects @ gates[w_T] ... gates[w_1] @ state. The entries of a
    gate set are those of the three arrays, flattened in this order.
    """

    gates: np.ndarray  # (gates, n, n)
    state: np.ndarray  # (n,)
    effects: np.ndarray  # (outcomes, n)


class CircuitDesign:
    """Circuits as short rows of blocks, a block being one gate or a whole repeat.

    Each distinct repeat is multiplied out once, with its derivatives. What is left of a circuit is
    a few products of a matrix with a vector: the state carried forward, and the effects carried
    back.
    """

    def __init__(self, words: Sequence[Word], gates: int, size: int) -> None:
        self.circuits, self.gates, self.size = len(words), gates, size
        self._repeats: dict[Repeat, int] = {}
        rows = [self._blocks(word) for word in words]
        self._plan = Products.of_words((repeat,) for repeat in self._repeats)
        # Rows are padded with the identity, block `gates`, but only to the length of others within
        # a factor of two.
        similar = defaultdict(list)
        for circuit, row in enumerate(rows):
            similar[(len(row) | 7).bit_length()].append(circuit)
        self._groups = []
        for members in similar.values():
            steps = max(len(rows[member]) for member in members)
            padded = [rows[member] + [gates] * (steps - len(rows[member])) for member in members]
            self._groups.append((np.array(members), np.array(padded, np.int64).T.copy()))

    def _blocks(self, word: Word) -> list[int]:
        row = []
        for item in word:
            if not isinstance(item, Repeat):
                row.append(item)
            elif self.size > 4 and max(item.times, word_length((item,))) <= 64:
                # With two qubits, a short repeat's derivatives cost more than its steps.
                row += self._blocks(item.word) * item.times
            else:
                row.append(self._repeats.setdefault(item, self.gates + 1 + len(self._repeats)))
        return row

    def operators(self, entries: np.ndarray) -> Operators:
        """The matrices that have these entries."""
        n = self.size
        gates, state, effects = np.split(entries, [self.gates * n * n, self.gates * n * n + n])
        return Operators(gates.reshape(-1, n, n), state, effects.reshape(-1, n))

    def predict(self, entries: np.ndarray) -> np.ndarray:
        """The probabilities (circuits, outcomes)."""
        operators = self.operators(entries)
        table = self._table(self._nodes(operators.gates))
        states = np.empty((self.circuits, self.size))
        for members, blocks in self._groups:
            *_, final = _carry(table, blocks, operators.state[None])
            states[members] = final[0].T
        return states @ operators.effects.T

    def jacobian(self, entries: np.ndarray) -> np.ndarray:
        """The derivatives (circuits, outcomes - 1, entries). They determine the last outcome's."""
        operators = self.operators(entries)
        n, outcomes = self.size, len(operators.effects) - 1
        width = self.gates * n * n
        steps = sum(blocks.size for _, blocks in self._groups)
        held = 4 * self.circuits * outcomes * len(entries) + 4 * len(entries) ** 2
        held += 2 * self._plan.nodes * width * n * n + steps * n * (self.gates + 2 * outcomes + 2)
        require_memory(8 * held, "This fit", "Use fewer circuits.")
        nodes = self._nodes(operators.gates)
        table, tangents = self._table(nodes), self._tangents(nodes)
        jacobian = np.zeros((self.circuits, outcomes, len(entries)))
        for members, blocks in self._groups:
            before = np.stack(list(_carry(table, blocks, operators.state[None])))[:, 0]
            backwards = _carry(table.swapaxes(0, 1), blocks[::-1], operators.effects[:-1])
            after = np.stack(list(backwards)[::-1])
            jacobian[members, :, :width] = self._through_gates(
                blocks, before[:-1], after[1:], tangents
            )
            jacobian[members, :, width : width + n] = after[0].transpose(2, 0, 1)
            for outcome in range(outcomes):
                start = width + n * (outcome + 1)
                jacobian[members, outcome, start : start + n] = before[-1].T
        return jacobian

    def _through_gates(
        self, blocks: np.ndarray, before: np.ndarray, after: np.ndarray, tangents: np.ndarray
    ) -> np.ndarray:
        """The sum over steps of after . d(block) . before.

        `before` is (steps, n, circuits), and `after` is (steps, outcomes, n, circuits).
        """
        steps, outcomes, n, circuits = after.shape
        is_gate = blocks[:, None] == np.arange(self.gates)[:, None]
        by_gate = is_gate[:, :, None] * before[:, None]
        right = by_gate.reshape(steps, self.gates * n, circuits).transpose(2, 0, 1)
        left = after.reshape(steps, outcomes * n, circuits).transpose(2, 1, 0)
        total = np.ascontiguousarray(left) @ np.ascontiguousarray(right)
        total = total.reshape(circuits, outcomes, n, self.gates, n).swapaxes(2, 3)
        total = total.reshape(circuits, outcomes, -1)
        circuit, step = np.nonzero(self.gates < blocks.T)
        if len(circuit):
            repeats = blocks[step, circuit] - self.gates - 1
            columns = (repeats[:, None] * n * n + np.arange(n * n)).ravel()
            starts = np.searchsorted(circuit, np.arange(circuits + 1)) * n * n
            for outcome in range(outcomes):
                outer = np.einsum(
                    "ri,rj->rij", after[step, outcome, :, circuit], before[step, :, circuit]
                )
                weights = sparse.csr_array(
                    (outer.ravel(), columns, starts), shape=(circuits, len(tangents))
                )
                total[:, outcome] += weights @ tangents
        return total

    def _nodes(self, gates: np.ndarray) -> np.ndarray:
        """The plan's nodes, then the gates.

        Products of channels neither vanish nor grow, so they need no scale.
        """
        nodes = np.empty((self._plan.nodes + self.gates, self.size, self.size))
        nodes[0], nodes[self._plan.nodes :] = np.eye(self.size), gates
        nodes[1 : 1 + self._plan.symbols] = gates[: self._plan.symbols]
        for new, first, second in self._plan.steps():
            nodes[new] = nodes[second] @ nodes[first]
        return nodes

    def _table(self, nodes: np.ndarray) -> np.ndarray:
        """Every block's matrix, shape (n, n, blocks)."""
        table = np.concatenate([nodes[self._plan.nodes :], nodes[:1], nodes[self._plan.roots]])
        return np.ascontiguousarray(table.transpose(1, 2, 0))

    def _tangents(self, nodes: np.ndarray) -> np.ndarray:
        """The derivatives of the repeats' entries by the gates', (repeats n^2, gates n^2)."""
        n, symbols = self.size, self._plan.symbols
        width = self.gates * n * n
        tangents = np.zeros((self._plan.nodes, n, n, width))
        tangents[1 : 1 + symbols] = np.eye(symbols * n * n, width).reshape(symbols, n, n, width)
        for new, first, second in self._plan.steps():
            by_first = nodes[second] @ tangents[first].reshape(-1, n, n * width)
            by_second = nodes[first].mT[:, None] @ tangents[second]
            tangents[new] = by_second + by_first.reshape(by_second.shape)
        return tangents[self._plan.roots].reshape(len(self._repeats) * n * n, width)


def _carry(table: np.ndarray, blocks: np.ndarray, vectors: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `vectors` (k, n) as (k, n, circuits), before and after each step of `blocks`."""
    carried = np.repeat(vectors[..., None], blocks.shape[1], -1)
    yield carried
    for step in blocks:
        carried = np.einsum("ijc,kjc->kic", table.take(step, -1), carried)
        yield carried
