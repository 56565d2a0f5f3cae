"""What was done in each row of some records, as numbers."""

import copy
from collections import defaultdict
from collections.abc import Collection
from typing import Self

import numpy as np
import pandas as pd

from qswm_hybrid.data.lab.ideal import Ideal, ideal_gates, ideal_keys
from qswm_hybrid.data.lab.records import Records
from qswm_hybrid.lindblad.generators import Local, conjugation, transfer
from qswm_hybrid.lindblad.operators import Operator
from qswm_hybrid.lindblad.waveforms import Programs
from qswm_hybrid.quantum.paulis import LETTERS
from qswm_hybrid.quantum.products import Repeat, Word
from qswm_hybrid.support.errors import QSWMError

_UNITS_A_PULSE = 40  # in the longest, where no curve has shorter steps
_BY_ROW = ("prepared", "word", "letters", "time", "duration", "outcomes", "program", "curve")


class Plan:
    """What was done in each row, as numbers.

    Attributes:
        preparations: the distinct Bloch vectors, (preparations, qubits, 3), which `prepared` has
            indices into.
        words: the distinct gate sequences, written out over indices into `gates`. `word` has
            indices into them.
        letters: of each observable, (rows, qubits).
        outcomes: 1 where a row is the chance that a qubit reads 0, 2 where it is to read 1, and 0
            in the rows of means.
        programs: the distinct drives over time, as shares of their scales, if the model has any.
            `program` has indices into them.
        curve: the same for rows that differ only in their time, or only in their pulse.
        time: in units of `unit`, which is also what the model's weights are per.
    """

    def __init__(
        self, records: Records, ideal: Ideal, unit: float, drives: tuple[Operator, ...] = ()
    ) -> None:
        names = [drive.name for drive in drives]
        records.require_used(names)
        if drives and records.first_rows():
            raise QSWMError("A model with drives takes no gates. Give each gate as its pulse.")
        unitaries, qubits = unitaries_of(records, ideal), tuple(range(records.qubits))
        self.gates = [
            Local(qubits, transfer(conjugation(each), [2] * len(qubits)))
            for each in unitaries.values()
        ]
        self.word, words = pd.factorize(pd.Series(records.words))
        self.words = [np.searchsorted(list(unitaries), written_out(word)) for word in words]
        self.preparations, self.prepared = np.unique(records.bloch, axis=0, return_inverse=True)
        self.letters = _digits(records.observable, LETTERS)
        self.outcomes = (
            0 * self.letters if records.outcome is None else 1 + _digits(records.outcome, "01")
        )
        self.unit = unit
        self.time, self.duration = records.time / unit, records.duration / unit
        holds, (pulse, played) = records.held(names), pd.factorize(records.pulse)
        self.curve = _numbered(self.prepared, self.word, self.letters, self.outcomes, holds)
        self.program = _numbered(pulse, records.time, holds)
        self.programs: Programs | None = None
        if drives:
            scales = np.array([drive.scale for drive in drives])
            first = np.unique(self.program, return_index=True)[1]
            knots = [records.knots(name, names) / [unit, *scales] for name in played]
            own = [knots[index] for index in pulse[first]]
            self.programs = Programs.of(own, holds[first] / scales, self.time[first])

    @property
    def has_pulses(self) -> bool:
        return bool(self.programs is not None and (self.duration > self.time).any())

    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """The earlier and the later of each two rows that follow one another in a curve."""
        order = np.lexsort([self.duration, self.curve])
        same = np.diff(self.curve[order]) == 0
        return order[:-1][same], order[1:][same]

    def select(self, rows: np.ndarray) -> Self:
        part = copy.copy(self)
        vars(part).update({name: getattr(self, name)[rows] for name in _BY_ROW})
        return part


def _numbered(*columns: np.ndarray) -> np.ndarray:
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1]


def unitaries_of(records: Records, ideal: Ideal) -> dict[int, np.ndarray]:
    """The ideal unitary of each gate that the rows use, by its index in `records.gates`."""
    first = records.first_rows()
    relevant = {key: ideal[key] for key in ideal_keys(list(first), records.qubits) & ideal.keys()}
    unitaries = ideal_gates(
        list(first), records.qubits, relevant, [f"Row {row}" for row in first.values()]
    )
    return dict(zip(map(records.gates.index, first), unitaries, strict=True))


def time_unit(records: Records, drives: Collection[str] = ()) -> float:
    """The typical step between a curve's first times, or a gate's time if that is less.

    It is also no more than a small share of the longest pulse.
    """
    curves, holds = defaultdict(set), records.held(drives).T
    for *curve, time in zip(
        records.prepare,
        records.circuits,
        records.pulse,
        records.observable,
        *holds,
        records.time,
        strict=True,
    ):
        curves[tuple(curve)].add(time)
    steps = [np.median(np.diff(sorted(times)[:9])) for times in curves.values() if len(times) > 1]
    driven = (records.duration - records.time).max() if drives else 0
    if drives and not steps:
        return float((driven or records.time.max()) / _UNITS_A_PULSE or 1)
    steps = steps or list(np.diff(np.union1d(records.time, [0]))[:8]) or [1]
    most = 1 if records.first_rows() else driven / _UNITS_A_PULSE or np.inf
    return float(min(np.median(steps), most))


def written_out(word: Word) -> list[int]:
    """The word without repeats."""
    symbols: list[int] = []
    for item in word:
        symbols += written_out(item.word) * item.times if isinstance(item, Repeat) else (item,)
    return symbols


def _digits(texts: np.ndarray, alphabet: str) -> np.ndarray:
    which, distinct = pd.factorize(texts)
    return np.array([[alphabet.index(letter) for letter in text] for text in distinct])[which]
