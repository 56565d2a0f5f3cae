"""Circuits that were run on a device, and how often each gave each outcome."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from qswm_hybrid.data.lab.circuits import Circuits
from qswm_hybrid.data.lab.qiskit_counts import texts_and_counts
from qswm_hybrid.data.lab.words import fingerprint, renumbered, used_symbols
from qswm_hybrid.data.splits import first_part
from qswm_hybrid.support.errors import QSWMError

MAX_QUBITS = 2
MAX_COUNT = 1e15


def outcomes_of(qubits: int) -> tuple[str, ...]:
    """The bit strings that so many qubits can give, in the order of a table's columns."""
    return tuple(f"{index:0{qubits}b}" for index in range(2**qubits))


class Counts:
    """Distinct gate sequences, each with its outcome counts.

    Texts that spell the same sequence are merged, and those without shots are left out.

    Args:
        texts: circuits in pyGSTi's notation. Gates act left to right.
        counts: shape (circuits, 2^qubits), in the order 0, 1 or 00, 01, 10, 11, the register's
            first qubit on the left.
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
        self.outcomes = outcomes_of(self.qubits)
        if (order := circuits.bit_order(self.qubits)) != self.register:
            table = table[:, [0, 2, 1, 3]]
            self.notes.append(
                f"The outcomes were read with qubit {order[0]} on the left, and reordered."
            )
        if {order, self.register} != {tuple(map(str, range(self.qubits)))}:
            called = ", ".join(
                f"{qubit} is called {position}" for position, qubit in enumerate(self.register)
            )
            self.notes.append(f"In labels and outcomes, qubit {called}.")

        labels, words = circuits.over(None, self.qubits)
        rows = table.sum(1).nonzero()[:, 0].tolist()
        if not rows:
            raise QSWMError("No circuit has any shots.")
        measured = [words[row] for row in rows]
        self.gates = tuple(labels[symbol] for symbol in used_symbols(measured))
        by_row = dict(zip(rows, renumbered(measured, labels, self.gates), strict=True))

        prints = {row: fingerprint(word) for row, word in by_row.items()}
        first = {key: row for row, key in reversed(prints.items())}
        kept = sorted(first.values())
        merged = torch.tensor([first[key] for key in prints.values()])
        self.counts = torch.zeros_like(table).index_add_(0, merged, table[rows])[kept]
        self.words = tuple(by_row[row] for row in kept)
        self.texts = tuple(texts[row].strip() for row in kept)
        self.lengths = torch.tensor([prints[row].length for row in kept])
        if empty := len(table) - len(rows):
            self.notes.append(f"Left out {empty:,} row(s) with no shots.")
        if repeated := len(rows) - len(kept):
            self.notes.append(
                f"Merged {repeated:,} row(s) into an earlier one with the same gate sequence."
            )

    @classmethod
    def from_qiskit(
        cls, circuits: Sequence[Any], counts: Sequence[Mapping[str, float]], name: str = "qiskit"
    ) -> Self:
        """Qiskit's circuits, which end by measuring their one or two qubits, and the count
        dictionary of each.

        The outcomes are reordered so that the qubit of lowest index is on the left.
        """
        return cls(*texts_and_counts(circuits, counts), name=name)

    def __len__(self) -> int:
        return len(self.words)

    def select(self, rows: Sequence[int]) -> Self:
        """These circuits, over the same `gates`."""
        part, chosen = copy.copy(self), [int(row) for row in rows]
        part.words = tuple(self.words[row] for row in chosen)
        part.texts = tuple(self.texts[row] for row in chosen)
        part.counts = self.counts[chosen]
        part.lengths = self.lengths[chosen]
        part.notes = list(self.notes)
        return part

    def split(self, fraction: float = 0.8, seed: int = 0) -> tuple[Self, Self]:
        """A random `fraction` of the circuits and the rest, each spread evenly over the lengths.

        The order and spelling of a file's rows have no part in which circuit goes where.
        """
        held = len(self) - first_part(fraction, len(self))
        if len(self) < 2:
            raise QSWMError("A single circuit can't be split.")
        generator = np.random.default_rng(seed)
        prints = [fingerprint(word) for word in self.words]
        shuffled = generator.permutation(sorted(range(len(self)), key=prints.__getitem__))
        by_length = shuffled[np.argsort(self.lengths.numpy()[shuffled], kind="stable")]
        edges = np.arange(held + 1) * len(self) // held
        test = set(by_length[generator.integers(edges[:-1], edges[1:])].tolist())
        return self.select([row for row in range(len(self)) if row not in test]), self.select(
            sorted(test)
        )

    def __repr__(self) -> str:
        return (
            f"Counts({self.name!r}, circuits={len(self)}, qubits={self.qubits}, "
            f"gates={list(self.gates)})"
        )


def _checked(counts: ArrayLike | Tensor, places: Sequence[str]) -> Tensor:
    try:
        table = torch.tensor(np.asarray(counts, dtype=np.float64).copy())
    except (TypeError, ValueError):
        raise QSWMError("counts must be a table of numbers, a row a circuit.") from None
    if table.ndim != 2 or len(table) != len(places) or table.shape[1] not in (2, 2**MAX_QUBITS):
        raise QSWMError(
            f"counts must have a row for each of the {len(places)} circuits and 2 or 4 outcomes "
            f"(one or two qubits), and has the shape {tuple(table.shape)}."
        )
    for row, column in (~((table >= 0) & (table <= MAX_COUNT))).nonzero()[:1].tolist():
        raise QSWMError(
            f"{places[row]}: A count must be from 0 to {MAX_COUNT:g}, not {table[row, column]:g}."
        )
    return table
