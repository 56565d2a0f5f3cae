"""A lab's records of a quantum system: a table with a row for each measured mean."""

import copy
import hashlib
import re
from collections.abc import Callable, Collection
from itertools import product
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qswm_hybrid.data.lab.circuits import Circuits
from qswm_hybrid.data.lab.pulses import ONLY_PULSE, Pulses, pulse_names
from qswm_hybrid.data.splits import first_part
from qswm_hybrid.data.tables.files.cells import from_frame
from qswm_hybrid.data.tables.files.grid import HEAD_ROWS, TEXT, Table, fold, is_empty
from qswm_hybrid.data.tables.values import (
    decimal_marks,
    matches,
    refuse,
    to_numbers,
    to_readings,
)
from qswm_hybrid.quantum.products import word_length, word_symbols
from qswm_hybrid.support.errors import QSWMError

MAX_QUBITS = 5
MAX_GATES = 20_000
STATES = "01+-rl"
REQUIRED = {"prepare": "a product state such as 0+", "observable": "a Pauli word such as XZ"}
COLUMNS = (
    *("prepare", "gates", "pulse", "time", "observable"),
    *("outcome", "count", "value", "error", "shots"),
)
# of STATES
_BLOCH = np.array([[0, 0, 1], [0, 0, -1], [1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])
# How the name of a column may begin if it was meant as the first of these, where the table has none
# of them.
_MISNAMED = {
    ("time",): "t|tau|time|delay|wait|duration",
    ("gates",): "gate|circuit|sequence",
    ("error", "shots"): "err|error|stderr|std|sem|sigma|uncertainty",
    ("shots", "error"): "shot|n_?shot|num_shot",
}
# The numbers that each column can't hold, and why.
_LIMITS: dict[str, tuple[Callable[[np.ndarray], np.ndarray], str]] = {
    "time": (
        lambda time: time < 0,
        "is negative. A time is how long the system evolves after its preparation and gates.",
    ),
    # Correcting for readout errors can take a mean past 1, but not this far.
    "value": (
        lambda mean: abs(mean) > 2,
        "isn't the mean of a Pauli word, which lies between -1 and 1.",
    ),
    "error": (lambda error: error < 0, "is negative, and must be a standard error."),
    "shots": (lambda shots: shots < 1, "must be a number of shots, 1 or more."),
    "count": (lambda count: (count < 0) | (count % 1 > 0), "must be a whole number of shots."),
}


def _holds_only(column: pd.Series, pattern: str) -> bool:
    return all(re.fullmatch(pattern, str(cell)) for cell in column.iloc[:HEAD_ROWS])


def holds_records(table: Table) -> bool:
    """Whether a table has the columns that mark records, or their cells under another name."""
    if "prepare" in table and ("observable" in table or "outcome" in table):
        return True
    states = [column for column in table.columns if _holds_only(column, "'?[01+rl-]+")]
    has_paulis = any(_holds_only(column, "[IXYZ]+") for column in table.columns)
    for column in states:
        cells = column.iloc[:HEAD_ROWS].astype(TEXT)
        # A series may have a flag called prepare, or the axes X and Y with the directions + and -.
        has_signs = matches(cells, ".*[+-]").any()
        if column.name.casefold() == "prepare" and (has_signs or has_paulis):
            return True
        if has_signs and has_paulis and ("observable" in table or len(cells.iloc[0]) > 1):
            return True
    return False


class Records:
    """Means of Pauli words, each measured after a preparation, perhaps gates or a pulse, and
    perhaps a delay.

    Args:
        table: with the columns `prepare` (one of `0 1 + - r l` a qubit) and `observable` (such as
            "XIZ"), and any of `gates` (a circuit as in a count file), `time`, `value`, and `error`
            or `shots`. Without `value`, the rows can be predicted but not fitted. `pulse` names a
            waveform, which is played before `time` passes. `outcome` (such as "01") and `count` may
            stand for `observable` and `value`.
        pulses: the waveforms, as in `Pulses`.
        decimal: the decimal mark of numbers that are written as text, where that is ambiguous.

    Attributes:
        prepare, circuits, time, observable, value, shots: the columns as arrays. The last two may
            be None.
        pulse: each row's waveform, or "".
        bloch: each row's prepared Bloch vectors, (rows, qubits, 3).
        outcome: each row's outcome, or None. `value` is then its frequency, `observable` the basis,
            and `experiment` is the same number for the outcomes of the same shots.
        error: each value's standard error, as given or from its shots, or None.
        gates: the labels of the gates and layers, which `words` has indices into.
        duration: each row's number of gates, each of which takes one unit of time, plus its pulse's
            length and its `time`.
        columns: the table's other columns of numbers, by name.
        rows: each row's number in its table.
        notes: sentences on how the table was read.

    >>> columns = {"prepare": "+", "time": [0, 2.5], "observable": "X", "value": [1, 0.4]}
    >>> records = Records(pd.DataFrame(columns))
    >>> len(records), records.qubits
    (2, 1)
    """

    duration: np.ndarray
    error: np.ndarray | None
    shots: np.ndarray | None

    def __init__(
        self,
        table: pd.DataFrame | Table,
        *,
        pulses: pd.DataFrame | Pulses | None = None,
        name: str = "records",
        decimal: str | None = None,
    ) -> None:
        if isinstance(table, pd.DataFrame):
            table = from_frame(table)
        if not isinstance(table, Table):
            raise QSWMError(f"Records must be a table with the columns {' and '.join(REQUIRED)}.")
        has_outcomes = "outcome" in table and "value" not in table
        needed = ["prepare"] if has_outcomes else REQUIRED
        if absent := [f"{name!r} ({REQUIRED[name]})" for name in needed if name not in table]:
            raise QSWMError(
                f"Lab records need the column {' and the column '.join(absent)}, and this table "
                f"has {', '.join(table.names)}. Add or rename a column. If the table is a time "
                "series, give load_data its observations."
            )
        if not isinstance(pulses, pd.DataFrame | Pulses | None):
            raise QSWMError("pulses must be a DataFrame. For a file, call load_data.")
        self.name = name
        self.notes = list(table.notes)
        self.rows = table.rows.to_numpy()
        width = table["prepare"].astype(TEXT).fillna("").str.removeprefix("'").str.len().max()
        self.observable = _observables(table.get("observable", "Z" * max(width, 1)))
        self.qubits = len(self.observable[0])
        self.prepare = _preparations(table["prepare"], self.qubits)
        self.bloch = _BLOCH[
            [[STATES.index(state) for state in row] for row in self.prepare]
        ].astype(float)
        marks = decimal_marks(table, decimal)
        self.time = _numbers(table, "time", marks) if "time" in table else np.zeros(len(self))
        self.value = _numbers(table, "value", marks) if "value" in table else None
        self._read_gates(table)
        self._read_pulses(table, Pulses(pulses) if isinstance(pulses, pd.DataFrame) else pulses)
        self.outcome: np.ndarray | None = None
        self._read_errors(table, marks)
        self._read_others(table, marks, has_outcomes)
        self.experiment = np.arange(len(self))
        if has_outcomes:
            self._read_outcomes(table, marks)

    def _read_pulses(self, table: Table, pulses: Pulses | None) -> None:
        self.pulses, self.pulse = pulses, pulse_names(table.get("pulse"))
        if pulses is None:
            if self.pulse.any():
                raise QSWMError(
                    "The column 'pulse' names waveforms, so give their table too, as in "
                    "load_data(rows, pulses='pulses.csv') or --pulses pulses.csv."
                )
            return
        if pulses.remarks:
            self.notes.append(f"Ignored the pulses' column(s) {', '.join(pulses.remarks)}.")
        if not pulses.is_named and len({*self.pulse} - {""}) <= 1:
            self.pulse[self.pulse.astype(bool) | ("pulse" not in table)] = ONLY_PULSE
        elif "pulse" not in table:
            raise QSWMError("The rows need a column 'pulse', which says which waveform each plays.")
        lengths = {"": 0} | {name: knots[-1, 0] for name, knots in pulses.knots.items()}
        refuse(
            table.get("pulse"),
            ~np.isin(self.pulse, list(lengths)),
            "is not in the table of pulses.",
        )
        self.duration = self.duration + [lengths[name] for name in self.pulse]

    def _read_outcomes(self, table: Table, marks: set[str]) -> None:
        """Give each experiment a row for every outcome, with its frequency as the value."""
        bits = table["outcome"].astype(TEXT).fillna("").str.removeprefix("'")
        bits = bits.str.replace(r"[.,]0+$", "", regex=True)  # from a column of floats
        refuse(
            table["outcome"],
            ~matches(bits, f"[01]{{{self.qubits}}}"),
            f"must have a 0 or a 1 for each of the {self.qubits} qubit(s). Keep the column as "
            "text, and count a higher level as 1.",
        )
        if "error" in table or np.char.count(self.observable, "I").any():
            raise QSWMError("Rows of outcomes take no error, and no observable with an I.")
        self.experiment = _numbered(self._settings().assign(**self.columns))
        self.outcome = bits.to_numpy(dtype=str)
        if "count" not in table:
            return
        counts = _numbers(table, "count", marks)
        first = np.unique(self.experiment, return_index=True)[1]
        places = self.experiment, np.array([int(outcome, 2) for outcome in self.outcome])
        totals, listed = np.zeros((2, len(first), 2**self.qubits))
        np.add.at(totals, places, counts)
        np.add.at(listed, places, 1)
        if self.shots is not None:  # what they leave over belongs to the outcome that isn't listed
            left = (self.shots[first] * listed.max(1) - totals.sum(1))[:, None]
            is_wrong = (left[:, 0] < 0) | ((left[:, 0] > 0) & ((listed == 0).sum(1) != 1))
            refuse(table["shots"], is_wrong[self.experiment], "isn't the sum of its rows' counts.")
            totals += left * (listed == 0)
        elif (listed > 0).sum(1).max() == 1:
            raise QSWMError(
                "Only one outcome of each experiment is listed, so add a column 'shots'."
            )
        refuse(table["count"], totals.sum(1)[self.experiment] == 0, "is 0 for all outcomes.")
        if (listed != 1).any():
            self.notes.append("Gave each experiment one row for each outcome, in their order.")
            self._keep(first.repeat(totals.shape[1]))
            places = self.experiment, np.tile(np.arange(totals.shape[1]), len(first))
            self.outcome = np.array([f"{number:0{self.qubits}b}" for number in places[1]])
        self.shots = totals.sum(1)[self.experiment]
        self.value = totals[places] / self.shots
        self.error = self.shot_errors(self.value)

    def _read_others(self, table: Table, marks: set[str], has_outcomes: bool) -> None:
        read = {*COLUMNS} - (set() if has_outcomes else {"outcome", "count"})
        others = [name for name in table.names if name.casefold() not in read]
        for (meant, start), name in product(_MISNAMED.items(), others):
            is_alike = re.match(f"({start})s?(?![a-z0-9])", name.casefold())
            if is_alike and not any(each in table for each in meant):
                raise QSWMError(
                    f"The column {name!r} would be ignored, and there is no column {meant[0]!r}. "
                    f"Rename it to {meant[0]!r} if it is that, and otherwise leave it out."
                )
        self.columns: dict[str, np.ndarray] = {}
        self._ignored: dict[str, str] = {}  # why each of the rest can't be a drive
        for name in others:
            try:
                numbers = to_readings(table[name], marks)
            except QSWMError as error:
                self._ignored[name] = str(error).partition(" If it ")[0]  # records have no options
                continue
            if np.isnan(numbers).all():
                self._ignored[name] = "Its column is empty. Fill it in, or leave it out."
            else:
                self.columns[name] = numbers
        if self._ignored:
            self.notes.append(f"Ignored the column(s) {', '.join(self._ignored)}.")
        if self.columns:
            self.notes.append(
                f"The column(s) {', '.join(self.columns)} count only where drives names them."
            )

    def _require_numbers(self, drives: Collection[str]) -> None:
        """Refuse a drive whose column can't be read or told from another, lest it pass for zero."""
        pulses = self.pulses
        used = {*map(fold, drives)}
        remarks = dict.fromkeys(pulses.remarks if pulses else (), "The pulses have words for it.")
        for name, cause in (self._ignored | remarks).items():
            if fold(name) in used:
                raise QSWMError(f"The drive {name!r} must be numbers. {cause}")
        for names in (drives, self.columns, pulses.drives if pulses else ()):
            if twins := [name for name in used if [*map(fold, names)].count(name) > 1]:
                raise QSWMError(
                    f"Two drives are named {twins[0]!r} but for letter case. Rename one of them."
                )

    def held(self, drives: Collection[str]) -> np.ndarray:
        """Each drive's value during `time`, (rows, drives). It is 0 where no column has it."""
        self._require_numbers(drives)
        columns = {fold(name): cells for name, cells in self.columns.items()}
        values = np.zeros((len(self), len(drives)))
        for place, name in enumerate(drives):
            values[:, place] = columns.get(fold(name), 0)
            if (wrong := np.isnan(values[:, place]) & (self.time > 0)).any():
                raise QSWMError(
                    f"The drive {name!r} has no value in row {self.rows[wrong.argmax()]}."
                )
        return np.nan_to_num(values)

    def knots(self, pulse: str, drives: Collection[str]) -> np.ndarray:
        """A waveform's times and these drives, (knots, 1 + drives). The pulse "" has no knots."""
        if not pulse or self.pulses is None:
            return np.zeros((0, 1 + len(drives)))
        times, *values = self.pulses.knots[pulse].T
        own = dict(zip(map(fold, self.pulses.drives), values, strict=True))
        return np.column_stack([times, *(own.get(fold(name), 0 * times) for name in drives)])

    def largest(self, drive: str) -> float:
        """The largest size that a drive has in any row, or an error if it is never on."""
        played = [self.knots(name, [drive])[:, 1] for name in set(self.pulse)]
        size = abs(np.concatenate([self.held([drive])[self.time > 0, 0], *played])).max(initial=0)
        if not size:
            known = [*self.columns, *(self.pulses.drives if self.pulses else ())]
            raise QSWMError(
                f"The drive {drive!r} is never on in {self.name}. A drive is a column of numbers "
                f"in the rows or in their pulses, and those have: {', '.join(known) or 'none'}."
            )
        return float(size)

    @property
    def superposed(self) -> np.ndarray:
        """Whether some row prepares each qubit in a superposition, or measures it in X or Y."""
        measured = [[letter in "XY" for letter in word] for word in set(self.observable)]
        return np.asarray(self.bloch[..., :2].any((0, 2)) | np.any(measured, 0))

    @property
    def spectators(self) -> tuple[int, ...]:
        """The qubits that stay in 0 or 1 while others are superposed, or else the unmeasured."""
        unseen = np.all([[letter == "I" for letter in word] for word in set(self.observable)], 0)
        chosen = ~self.superposed if self.superposed.any() else unseen
        return () if self.gates else tuple(np.flatnonzero(chosen).tolist())

    @property
    def free_share(self) -> float:
        """The share of the values that are free, as the frequencies of outcomes sum to one."""
        return 1 if self.outcome is None else 1 - 0.5**self.qubits

    def _settings(self) -> pd.DataFrame:
        names = ("prepare", "circuits", "pulse", "time", "observable")
        return pd.DataFrame({f"_{name}": getattr(self, name) for name in names})

    def require_used(self, drives: Collection[str]) -> None:
        """Refuse a waveform or a column of numbers that tells rows apart and is no drive."""
        used = {*map(fold, drives)}
        played = self.pulses.to_frame(self.pulse).iloc[:, 2:] if self.pulses else pd.DataFrame()
        if absent := [name for name in played if played[name].any() and fold(name) not in used]:
            raise QSWMError(
                f"The pulses have the drive {absent[0]!r}, and the model doesn't. Give its "
                f"operator, as in drives={{{absent[0]!r}: '0.5 X'}}."
            )
        if not (unused := [name for name in self.columns if fold(name) not in used]):
            return
        alike = [_numbered(self._settings().assign(_outcome=self.outcome)), *self.held(drives).T]
        for name in unused:
            varies = pd.Series(self.columns[name]).groupby(alike).transform("nunique") > 1
            if varies.any():
                raise QSWMError(
                    f"The column {name!r} varies among rows that are otherwise equal, such as row "
                    f"{self.rows[varies.argmax()]}, and the model has no use for it. Name its "
                    f"operator, as in drives={{{name!r}: '0.5 Z'}}, or drop it if it is a label."
                )

    def _read_gates(self, table: Table) -> None:
        column = table.get("gates")
        self.circuits = np.where(is_empty(column), "{}", column.astype(str).to_numpy(dtype=object))
        which, distinct = pd.factorize(self.circuits)
        first = np.unique(which, return_index=True)[1]
        circuits = Circuits(list(distinct), self.rows[first].tolist(), "Row")
        self.gates, words = circuits.over_positions(self.qubits)
        lengths = np.array([word_length(word) for word in words])[which]
        refuse(
            column,
            lengths > MAX_GATES,
            f"has more than {MAX_GATES:,} gates. Write a long idle as a time.",
        )
        self.words = [words[index] for index in which]
        self.duration = lengths + self.time

    def _read_errors(self, table: Table, marks: set[str]) -> None:
        self.error = self.shots = None
        if "error" in table:
            error = _numbers(table, "error", marks)
            refuse(
                table["error"],
                np.array([not error.any()]),
                "is 0, as all are. Leave the column out.",
            )
            self.error = np.where(error > 0, error, error[error > 0].min())
            if zeros := (error == 0).sum():
                self.notes.append(f"Raised {zeros:,} error(s) of 0 to the least of the others.")
            if "shots" in table:
                self.notes.append("Ignored the shots, as the errors are given.")
        elif "shots" in table:
            self.shots = _numbers(table, "shots", marks)
            self.error = None if self.value is None else self.errors_at(self.value)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def measured(self) -> np.ndarray:
        """`value`, or an error where there is none."""
        if self.value is None:
            raise QSWMError(
                f"{self.name} has no column 'value', so its rows can be predicted, but not fitted "
                "or scored."
            )
        return self.value

    def errors_at(self, means: np.ndarray) -> np.ndarray | None:
        """The standard errors if the true means were these.

        Only errors that come from shots depend on them.
        """
        return self.error if self.shots is None else self.shot_errors(means)

    def shot_errors(self, means: np.ndarray) -> np.ndarray:
        """The standard errors of rows that have shots, if the true means were these."""
        assert self.shots is not None
        if self.outcome is not None:  # these make the sum of squares Pearson's chi-square
            return np.sqrt((means.clip(0, 1) * self.shots + 0.5) / (self.shots + 1) / self.shots)
        # no mean is certain, even if all shots agree
        shrunk = means.clip(-1, 1) * self.shots / (self.shots + 2)
        return np.sqrt((1 - shrunk**2) / self.shots)

    def first_rows(self) -> dict[str, int]:
        """For each gate that these rows use, the number of the first row that does."""
        first: dict[int, int] = {}
        for row, word in zip(self.rows.tolist(), self.words, strict=True):
            if len(first) < len(self.gates):
                first = dict.fromkeys(word_symbols(word), row) | first
        return {self.gates[symbol]: first[symbol] for symbol in sorted(first)}

    def select(self, rows: ArrayLike) -> Self:
        """The rows at these positions, or where this mask is true, as in
        `records.select(records.time <= 70)`.
        """
        part, chosen = copy.copy(self), np.arange(len(self))[np.asarray(rows)]
        if not len(chosen):
            raise QSWMError(f"That selects no row of {self.name}.")
        part._keep(chosen)
        return part

    def _keep(self, chosen: np.ndarray) -> None:
        for name, column in list(vars(self).items()):
            if isinstance(column, np.ndarray):
                setattr(self, name, column[chosen])
        self.columns = {name: cells[chosen] for name, cells in self.columns.items()}
        self.words, self.notes = [self.words[row] for row in chosen], list(self.notes)

    def split(self, fraction: float = 0.7) -> tuple[Self, Self]:
        """The shortest `fraction` of the distinct durations, and the later or longer rest."""
        durations = np.unique(self.duration)
        if len(durations) < 2:
            raise QSWMError(
                f"All rows of {self.name} take equally long, so none are later than the others."
            )
        early = self.duration < durations[first_part(fraction, len(durations))]
        return self.select(early), self.select(~early)

    def to_frame(self) -> pd.DataFrame:
        """The records as a table, which `load_data` reads back with the same `pulses`."""
        gates = self.circuits if self.gates else None
        pulse = self.pulse if self.pulses else None
        time = self.time if self.time.any() or not (self.gates or self.pulses) else None
        results = [None, self.value, self.error if self.shots is None else None, self.shots]
        if self.outcome is not None and self.value is not None:
            results = [np.rint(self.value * self.shots).astype(int), None, None, self.shots]
        columns = [self.prepare, gates, pulse, time, self.observable, self.outcome, *results]
        return pd.DataFrame(
            {name: cells for name, cells in zip(COLUMNS, columns, strict=True) if cells is not None}
            | self.columns
        )

    def digest(self) -> str:
        """A hash of the rows."""
        tables = [self.to_frame(), *([self.pulses.to_frame(self.pulse)] if self.pulses else [])]
        text = "".join(table.to_csv(index=False) for table in tables)
        return hashlib.sha256(text.encode()).hexdigest()

    def __repr__(self) -> str:
        return (
            f"Records({self.name!r}, rows={len(self)}, qubits={self.qubits}, "
            f"gates={list(self.gates)})"
        )


def _numbered(table: pd.DataFrame) -> np.ndarray:
    """The same number for equal rows, in the order in which they first come."""
    return table.groupby(list(table), sort=False, dropna=False).ngroup().to_numpy()


def _observables(column: pd.Series) -> np.ndarray:
    words = column.astype(TEXT).fillna("").str.upper()
    refuse(
        column,
        ~matches(words, "[IXYZ]+"),
        "isn't a Pauli word. Write one of I, X, Y and Z for each qubit.",
    )
    sizes = words.str.len().to_numpy(dtype=int)
    refuse(
        column,
        sizes > MAX_QUBITS,
        f"is of more than {MAX_QUBITS} qubits, the most that records may have.",
    )
    qubits = np.bincount(sizes).argmax()
    refuse(
        column,
        sizes != qubits,
        f"must have a letter for each of the {qubits} qubit(s), as most rows do.",
    )
    return words.to_numpy(dtype=str)


def _preparations(column: pd.Series, qubits: int) -> np.ndarray:
    # as `predict` writes + and -
    states = column.astype(TEXT).fillna("").str.lower().str.removeprefix("'")
    refuse(
        column,
        matches(states, "-?[01]+") & (states.str.len() < qubits).to_numpy(dtype=bool),
        f"is too short for {qubits} qubits. Spreadsheets and pandas turn both 01 and +1 into the "
        "number 1, so keep the column as text: format its cells as text, give load_data the CSV "
        "file, or read it with dtype=str.",
    )
    refuse(
        column,
        ~matches(states, f"[01+rl-]{{{qubits}}}"),
        f"must have one of {' '.join(STATES)} for each of the observable's {qubits} qubit(s).",
    )
    return states.to_numpy(dtype=str)


def _numbers(table: Table, name: str, marks: set[str]) -> np.ndarray:
    column = table[name]
    is_dated = np.array([column.dtype.kind in "Mm"])
    refuse(column, is_dated, "must be a plain number, in a unit of your choice.")
    numbers = to_numbers(column, marks)
    is_wrong, problem = _LIMITS[name]
    refuse(column, is_wrong(numbers), problem)
    return numbers
