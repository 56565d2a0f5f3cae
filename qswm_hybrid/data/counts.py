"""Circuits that were run on a device, and how often each gave each outcome."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from qswm_hybrid.data.circuit_text import fingerprint, parse_circuit, renumbered, shortened, symbols, written_parts
from qswm_hybrid.data.qiskit_counts import texts_and_counts
from qswm_hybrid.quantum.products import Word
from qswm_hybrid.support.errors import QSWMError, located, unknown

MAX_QUBITS = 2
MAX_COUNT = 1e15


def gate_parts(label: str, qubits: int = 1) -> list[tuple[str, tuple[int, ...]]]:
    """Each gate of a label in `Counts.gates`, with its qubits' positions. One that names none acts on all `qubits`.

    >>> gate_parts("[Gxpi2:0Gypi2:1]"), gate_parts("Gx"), gate_parts("[]")
    ([('Gxpi2', (0,)), ('Gypi2', (1,))], [('Gx', (0,))], [])
    """
    return [(name, tuple(map(int, named or range(qubits)))) for name, named in written_parts(label)]


def _in_order(names: Sequence[str] | set[str]) -> tuple[str, ...]:
    return tuple(sorted(names, key=lambda name: (len(name), name)))  # Q2 before Q10


class Circuits:
    """Circuit texts as words over their gates and layers as written. `places` says where each is, for messages."""

    def __init__(self, texts: Sequence[str], lines: Sequence[int] | None = None, called: str = "Line") -> None:
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise QSWMError('Circuits must be a list of texts, as in ["{}", "Gx(Gy)^4"].')
        self.places = [f"{called} {n}" for n in lines] if lines else [f"Circuit {n + 1}" for n in range(len(texts))]
        self.words: list[Word] = []
        self.register: tuple[str, ...] | None = None
        numbers: dict[str, int] = {}
        self._first_places: list[str] = []
        for text, place in zip(texts, self.places, strict=True):
            with located(place):
                word, register = parse_circuit(text.strip(), lambda label: numbers.setdefault(label, len(numbers)))
                if register and (len(set(register)) < len(register) or register != (self.register or register)):
                    raise QSWMError(
                        f"Every @ must list the same qubits, each once and in one order: {shortened(text)}."
                    )
            if register and not self.register:
                self.register, self._register_place = register, place
            self.words.append(word)
            self._first_places += [place] * (len(numbers) - len(self._first_places))
        self._parts = [written_parts(label) for label in numbers]
        self.named = _in_order(self.register or {q for parts in self._parts for _, named in parts for q in named})

    def qubit_names(self, qubits: int) -> tuple[str, ...]:
        """The name of the qubit at each position of a register of this size."""
        plain = tuple(map(str, range(qubits)))
        if not self.register and set(self.named) <= set(plain):
            return plain
        if len(self.named) != qubits:
            raise QSWMError(f"The outcomes are of {qubits} qubit(s), and the circuits act on {', '.join(self.named)}.")
        return self.named

    def bit_order(self, qubits: int) -> tuple[str, ...]:
        """The name of the qubit of each bit of an outcome as written. Without an @, pyGSTi sorts names as texts."""
        names = self.qubit_names(qubits)
        return self.register or (names if all(name.isdigit() for name in names) else tuple(sorted(names)))

    def over(self, gates: Sequence[str] | None, qubits: int) -> tuple[tuple[str, ...], list[Word]]:
        """The labels, which are `gates` or else all that occur, and the words over indices into them."""
        names, order = self.qubit_names(qubits), self.bit_order(qubits)
        # A gate that names no qubits acts on the register as written, so it must name them once they are reordered.
        return self._numbered(gates, names, () if order == names else order)

    def over_positions(self, qubits: int) -> tuple[tuple[str, ...], list[Word]]:
        """Like `over`, where the qubits can only be called 0, 1 and so on, in that order."""
        names = tuple(map(str, range(qubits)))
        if self.register not in (None, names):
            raise QSWMError(
                f"{self._register_place}: An @ must list the qubits as ({','.join(names)}), or be left out."
            )
        return self._numbered(None, names, ())

    def _numbered(
        self, gates: Sequence[str] | None, names: tuple[str, ...], unnamed: tuple[str, ...]
    ) -> tuple[tuple[str, ...], list[Word]]:
        labels = []
        for parts, place in zip(self._parts, self._first_places, strict=True):
            with located(place):
                labels.append(label := _label([(name, named or unnamed) for name, named in parts], names))
                if gates is not None and label not in gates:
                    raise unknown("gate", label, gates)
        index = {label: n for n, label in enumerate(sorted(set(labels)) if gates is None else gates)}
        numbers = [index[label] for label in labels]
        return tuple(index), [renumbered(word, numbers) for word in self.words]


def _label(parts: list[tuple[str, tuple[str, ...]]], names: tuple[str, ...]) -> str:
    used = [qubit for _, named in parts for qubit in named or names]
    if strangers := [qubit for qubit in used if qubit not in names]:
        raise QSWMError(f"A gate acts on qubit {strangers[0]}, and the register is ({','.join(names)}).")
    if len(set(used)) < len(used):
        raise QSWMError("A gate or a layer acts twice on one qubit.")
    placed = sorted(([names.index(qubit) for qubit in named], name) for name, named in parts)
    gates = "".join(":".join([name, *map(str, positions)]) for positions, name in placed)
    return gates if len(parts) == 1 else f"[{gates}]"


def parse_circuits(texts: Sequence[str], gates: Sequence[str], qubits: int = 1) -> list[Word]:
    """Each text as a word over indices into the labels `gates`. Any other gate is refused.

    >>> parse_circuits(["{}", "GyGx"], ["Gx", "Gy"])
    [(), (1, 0)]
    """
    return Circuits(texts).over(gates, qubits)[1]


class Counts:
    """Distinct gate sequences, each with its outcome counts.

    Texts that spell the same sequence are merged, and those without shots are left out.

    Args:
        texts: circuits in pyGSTi's notation. Gates act left to right.
        counts: shape (circuits, 2^qubits), in the order 0, 1 or 00, 01, 10, 11, the register's first qubit on the left.
        lines: each text's line in a file, for messages.

    Attributes:
        gates: the labels of the gates and layers, sorted. Their qubits are positions in `register`.
        words: each circuit over indices into `gates`.
        texts: each circuit as it was first spelled.
        counts: float64, (circuits, outcomes).
        lengths: each circuit's number of gates and layers.
        outcomes: the bit strings that the columns of `counts` stand for.
        qubits: how many there are; `register` has their names, in ascending order.
        notes: sentences on how the data was read.

    >>> data = Counts(["GxGx", "Gy", "(Gx)^2"], [[1, 9], [5, 5], [0, 10]])
    >>> data.texts, data.counts.tolist()
    (('GxGx', 'Gy'), [[1.0, 19.0], [5.0, 5.0]])
    """

    def __init__(
        self,
        texts: Sequence[str],
        counts: ArrayLike | Tensor,
        *,
        name: str = "counts",
        notes: Sequence[str] = (),
        lines: Sequence[int] | None = None,
    ) -> None:
        circuits = Circuits(texts, lines)
        table = _checked(counts, circuits.places)
        self.name, self.notes = name, list(notes)
        self.qubits = table.shape[1].bit_length() - 1
        self.register = circuits.qubit_names(self.qubits)
        self.outcomes = tuple(f"{index:0{self.qubits}b}" for index in range(table.shape[1]))
        if (order := circuits.bit_order(self.qubits)) != self.register:
            table = table[:, [0, 2, 1, 3]]
            self.notes.append(f"The outcomes were read with qubit {order[0]} on the left, and reordered.")
        if {order, self.register} != {tuple(map(str, range(self.qubits)))}:
            called = ", ".join(f"{qubit} is called {position}" for position, qubit in enumerate(self.register))
            self.notes.append(f"In labels and outcomes, qubit {called}.")

        labels, words = circuits.over(None, self.qubits)
        rows = table.sum(1).nonzero()[:, 0].tolist()
        if not rows:
            raise QSWMError("No circuit has any shots.")
        used = {symbol for row in rows for symbol in symbols(words[row])}
        self.gates = tuple(labels[symbol] for symbol in sorted(used))
        if len(used) < len(labels):
            numbers = [self.gates.index(label) if label in self.gates else -1 for label in labels]
            words = [renumbered(word, numbers) for word in words]

        prints = {row: fingerprint(words[row]) for row in rows}
        first = {key: row for row, key in reversed(prints.items())}
        kept = sorted(first.values())
        merged = torch.tensor([first[key] for key in prints.values()])
        self.counts = torch.zeros_like(table).index_add_(0, merged, table[rows])[kept]
        self.words, self.texts = tuple(words[row] for row in kept), tuple(texts[row].strip() for row in kept)
        self.lengths = torch.tensor([prints[row].length for row in kept])
        if empty := len(table) - len(rows):
            self.notes.append(f"Left out {empty:,} row(s) with no shots.")
        if repeated := len(rows) - len(kept):
            self.notes.append(f"Merged {repeated:,} row(s) into an earlier one with the same gate sequence.")

    @classmethod
    def from_qiskit(cls, circuits: Sequence[Any], counts: Sequence[Mapping[str, float]], name: str = "qiskit") -> Self:
        """Qiskit's circuits, which end by measuring their one or two qubits, and the count dictionary of each.

        The outcomes are reordered so that the qubit of lowest index is on the left.
        """
        return cls(*texts_and_counts(circuits, counts), name=name)

    def __len__(self) -> int:
        return len(self.words)

    def select(self, rows: Sequence[int]) -> Self:
        """These circuits, over the same `gates`."""
        part, chosen = copy.copy(self), [int(row) for row in rows]
        part.words, part.texts = tuple(self.words[row] for row in chosen), tuple(self.texts[row] for row in chosen)
        part.counts, part.lengths, part.notes = self.counts[chosen], self.lengths[chosen], list(self.notes)
        return part

    def split(self, fraction: float = 0.8, seed: int = 0) -> tuple[Self, Self]:
        """A random `fraction` of the circuits and the rest, each spread evenly over the lengths.

        The order and spelling of a file's rows have no part in which circuit goes where.
        """
        if not 0 < fraction < 1:
            raise QSWMError(f"The fraction to split at must lie between 0 and 1, not {fraction!r}.")
        if len(self) < 2:
            raise QSWMError("A single circuit can't be split.")
        generator = np.random.default_rng(seed)
        prints = [fingerprint(word) for word in self.words]
        shuffled = generator.permutation(sorted(range(len(self)), key=prints.__getitem__))
        by_length = shuffled[np.argsort(self.lengths.numpy()[shuffled], kind="stable")]
        held = len(self) - min(max(round(fraction * len(self)), 1), len(self) - 1)
        edges = np.arange(held + 1) * len(self) // held
        test = set(by_length[generator.integers(edges[:-1], edges[1:])].tolist())
        return self.select([row for row in range(len(self)) if row not in test]), self.select(sorted(test))

    def __repr__(self) -> str:
        return f"Counts({self.name!r}, circuits={len(self)}, qubits={self.qubits}, gates={list(self.gates)})"


def _checked(counts: ArrayLike | Tensor, places: Sequence[str]) -> Tensor:
    try:
        table = torch.tensor(np.asarray(counts, dtype=np.float64).copy())
    except (TypeError, ValueError):
        raise QSWMError("counts must be a table of numbers, a row a circuit.") from None
    if table.ndim != 2 or len(table) != len(places) or table.shape[1] not in (2, 2**MAX_QUBITS):
        raise QSWMError(
            f"counts must have a row for each of the {len(places)} circuits and 2 or 4 outcomes (one or two qubits), "
            f"and has the shape {tuple(table.shape)}."
        )
    for row, column in (~((table >= 0) & (table <= MAX_COUNT))).nonzero()[:1].tolist():
        raise QSWMError(f"{places[row]}: A count must be from 0 to {MAX_COUNT:g}, not {table[row, column]:g}.")
    return table
