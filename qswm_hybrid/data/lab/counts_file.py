"""Count files in pyGSTi's text format: a circuit a line, followed by its counts."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from qswm_hybrid.data.lab.circuits import Circuits, shortened
from qswm_hybrid.data.lab.counts import MAX_COUNT, MAX_QUBITS, Counts, outcomes_of
from qswm_hybrid.support.errors import QSWMError, located

_HEADER = re.compile(r"\s*#+\s*columns\s*=([^#]*)", re.IGNORECASE)
_COUNT_COLUMN = re.compile(r"\b([01]+|plus|minus)\s+(count|frequency)\b", re.IGNORECASE)
_ROW = re.compile(r"\s*(?:\{|[(\[]*(?:G[a-z]|rho|\]))\S*\s+(?:[-+.\d]|BAD|plus:|minus:)")
# pyGSTi writes a circuit's times on a line of their own. Its older format defines a letter for each
# outcome.
_TIMES = re.compile(r"\s*times:[-+.\deE\s]*$")
_OUTCOME_LETTER = re.compile(r"\s*##\s*\w\s*=\s*\w+\s*$")
_SERIES = re.compile(r"\s*(?:\{|[(\[]*G[a-z])\S*\s+(?!BAD\b)\w+\s*$")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_NAMED_OUTCOMES = {"plus": "1", "minus": "0"}
_TOTAL = "count total"
# the share of rows with one number of shots that settles how unnamed columns are read
_STEADY = 0.9
_ADD_HEADER = (
    "Start the file with '## Columns = 0 count, 1 count', '## Columns = 1 count, count total' or "
    "the like."
)


class _Row(NamedTuple):
    line: int
    circuit: str
    cells: list[str]


def is_counts_file(path: Path) -> bool:
    """Whether the file starts with pyGSTi's header, or with rows of a circuit and counts or
    time-stamped outcomes.
    """
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = list(islice(filter(str.strip, iter(lambda: file.readline(100_000), "")), 200))
    if _time_stamped(lines) or any(
        (header := _HEADER.match(line)) and _COUNT_COLUMN.search(header[1]) for line in lines
    ):
        return True
    rows = [bool(_ROW.match(line)) for line in lines if not line.lstrip().startswith("#")]
    # A table's labels can look like gates, but its header has no counts, and it has no row for the
    # empty circuit.
    return (
        bool(rows)
        and 2 * sum(rows) >= len(rows)
        and (rows[0] or any(line.startswith("{}") for line in lines))
    )


def _time_stamped(lines: Sequence[str]) -> int:
    """The number of the first line of time-stamped outcomes in either of pyGSTi's formats, or 0."""
    lettered = False
    for number, line in enumerate(lines, 1):
        lettered = lettered or bool(_OUTCOME_LETTER.match(line))
        if _TIMES.match(line) or (lettered and _SERIES.match(line)):
            return number
    return 0


def _rows(path: Path) -> tuple[_Row | None, list[_Row]]:
    """The header, whose cells are the columns' names, and the other lines that are more than a
    comment.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise QSWMError("The file isn't UTF-8 text. Save it as UTF-8.") from None
    lines = text.split("\n")
    if number := _time_stamped(lines):
        raise QSWMError(
            f"Line {number}: This is pyGSTi's time-stamped format, which isn't read. Write each "
            "circuit's total counts, as pygsti.io.write_dataset(path, dataset, with_times=False) "
            "does."
        )
    header, rows = None, []
    for number, line in enumerate(lines, 1):
        if match := _HEADER.match(line):
            names = [" ".join(name.lower().split()) for name in match[1].split(",") if name.strip()]
            if header and header.cells != names:
                raise QSWMError(
                    f"Line {number}: These columns differ from those on line {header.line}."
                )
            header = header or _Row(number, "", names)
        elif cells := line.partition("#")[0].split():
            rows.append(_Row(number, cells[0], cells[1:]))
    if not rows:
        raise QSWMError("The file has no circuits.")
    return header, rows


def read_circuits(path: Path, gates: Sequence[str], qubits: int) -> list[str]:
    """The circuit on each line of a file with or without counts, all made of `gates`."""
    with located(path.name):
        rows = _rows(path)[1]
        for row in rows:
            if row.cells and row.cells[0][0] in "G([{^@":
                raise QSWMError(
                    f"Line {row.line}: A circuit has no spaces in it, and a line has one circuit."
                )
        texts = [row.circuit for row in rows]
        Circuits(texts, [row.line for row in rows]).over(gates, qubits)
    return texts


def read_counts(path: Path) -> Counts:
    """The circuits and counts in a file. `notes` says how its columns were read."""
    header, rows = _rows(path)
    texts, lines = [row.circuit for row in rows], [row.line for row in rows]
    measured = [row for row in rows if row.cells and "BAD" not in row.cells]
    if not measured:
        raise QSWMError("No circuit has any shots.")
    notes: list[str] = []
    if ":" in measured[0].cells[0]:
        found = {row.line: _pairs(row) for row in measured}
    else:
        header = header or _unnamed_columns(measured, len(Circuits(texts, lines).named), notes)
        found = _by_column(header, measured, notes)
    qubits = len(next(iter(found[measured[0].line])))
    for line, counts in found.items():
        if any(len(outcome) != qubits for outcome in counts):
            raise QSWMError(
                f"Line {line}: Every outcome must have {qubits} bit(s), as the first one has."
            )
    table = [
        [found.get(line, {}).get(outcome, 0.0) for outcome in outcomes_of(qubits)] for line in lines
    ]
    return Counts(texts, table, name=path.name, notes=notes, lines=lines)


def _outcome(name: str, line: int) -> str:
    outcome = _NAMED_OUTCOMES.get(name, name)
    if not re.fullmatch(f"[01]{{1,{MAX_QUBITS}}}", outcome):
        raise QSWMError(
            f"Line {line}: An outcome must be plus, minus, or one or two bits, not "
            f"{shortened(name)}."
        )
    return outcome


def _count(cell: str, line: int) -> float:
    if cell == "--":  # pyGSTi's mark for an outcome that never came up
        return 0.0
    if not _NUMBER.fullmatch(cell) or not 0 <= float(cell) <= MAX_COUNT:
        raise QSWMError(
            f"Line {line}: A count must be a number from 0 to {MAX_COUNT:g}, not {shortened(cell)}."
        )
    return float(cell)


def _pairs(row: _Row) -> dict[str, float]:
    pairs = [cell.rpartition(":") for cell in row.cells]
    if all(colon for _, colon, _ in pairs):
        counts = {_outcome(name, row.line): _count(count, row.line) for name, _, count in pairs}
        if len(counts) == len(pairs):
            return counts
    raise QSWMError(
        f"Line {row.line}: This file's counts are written outcome:count, each outcome once in a "
        "row."
    )


def _unnamed_columns(rows: list[_Row], qubits: int, notes: list[str]) -> _Row:
    """The header that the numbers imply.

    Two columns are told apart by which reading keeps the shots constant.
    """
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    for row in rows:
        if len(row.cells) != width:
            raise QSWMError(
                f"Line {row.line}: There are {len(row.cells)} numbers, and most rows have {width}."
            )
    table = [
        numbers for row in rows if any(numbers := [_count(cell, row.line) for cell in row.cells])
    ]
    if not table:
        raise QSWMError("No circuit has any shots.")
    wide = any(any(numbers[2:]) for numbers in table)
    if width == 4 and (
        qubits == 2 or (wide and not qubits and _steady([sum(numbers) for numbers in table]))
    ):
        names = [f"{outcome} count" for outcome in outcomes_of(2)]
    elif width < 2 or wide or qubits > 1:
        raise QSWMError(
            f"There is no header to say what the {width} column(s) of numbers are. {_ADD_HEADER}"
        )
    else:
        total = _steady([second for _, second, *_ in table])
        summed = _steady([sum(numbers) for numbers in table])
        exceeding = sum(first > second for first, second, *_ in table) / len(table)
        if total and not summed and exceeding < 0.5:
            names = ["plus count", _TOTAL]
        elif (summed and not total) or exceeding > 1 - _STEADY:
            names = ["0 count", "1 count"]
        else:
            raise QSWMError(
                "There is no header, and the second number may be a count or a total. "
                f"{_ADD_HEADER}"
            )
    notes.append(f"There is no header, so the columns were read as: {', '.join(names)}.")
    return _Row(rows[0].line, "", names)


def _steady(shots: list[float]) -> bool:
    return Counter(shots).most_common(1)[0][1] >= _STEADY * len(shots)


def _by_column(header: _Row, rows: list[_Row], notes: list[str]) -> dict[int, dict[str, float]]:
    """Each line's count of each outcome.

    A total gives the count of the one outcome that has no column.
    """
    names = header.cells
    total = names.index(_TOTAL) if _TOTAL in names else None
    matches = {
        n: match
        for n, name in enumerate(names)
        if (match := re.fullmatch(r"(.+) (count|frequency)", name))
    }
    columns = {_outcome(match[1], header.line): n for n, match in matches.items()}
    shares = {n for n, match in matches.items() if match[2] == "frequency"}
    ignored = [name for n, name in enumerate(names) if n not in matches and n != total]
    missing = [
        outcome for outcome in outcomes_of(len(next(iter(columns), "0"))) if outcome not in columns
    ]
    complete = (
        len(missing) <= 1
        if total is not None
        else len(columns) > 1 and not (shares or (missing and ignored))
    )
    if not complete or len(columns) < len(matches):
        raise QSWMError(
            f"Line {header.line}: The columns must count each outcome once, or all but one and "
            f"give '{_TOTAL}'. They are {shortened(', '.join(names))}."
        )
    if any(match[1] in _NAMED_OUTCOMES for match in matches.values()):
        notes.append("Plus is outcome 1, and minus is outcome 0.")
    if missing:
        rest = "taken never to occur" if total is None else "the rest of the total"
        notes.append(f"Outcome {' and '.join(missing)} has no column, and is {rest}.")
    if ignored:
        notes.append(f"Ignored the column(s) {', '.join(ignored)}.")
    if extra := max(0, *(len(row.cells) - len(names) for row in rows)):
        notes.append(f"Ignored {extra} unnamed column(s) of zeros.")

    found = {}
    for line, _, cells in rows:
        if len(cells) < len(names) or any(_count(cell, line) for cell in cells[len(names) :]):
            raise QSWMError(
                f"Line {line}: There are {len(cells)} values for the {len(names)} columns of the "
                "header."
            )
        shots = 0.0 if total is None else _count(cells[total], line)
        counts = {
            name: _count(cells[n], line) * (shots if n in shares else 1)
            for name, n in columns.items()
        }
        if total is not None:
            left, rounding = shots - sum(counts.values()), shots * (1e-4 if shares else 1e-12)
            if left < -rounding or (left > rounding and not missing):
                how = "above" if left < 0 else "below"
                raise QSWMError(
                    f"Line {line}: The counts come to {shots - left:.10g}, {how} their total "
                    f"{shots:.10g}."
                )
            counts |= dict.fromkeys(missing, max(left, 0.0))
        found[line] = counts
    return found
