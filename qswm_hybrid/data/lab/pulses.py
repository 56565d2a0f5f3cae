"""The waveforms that a lab played: a table of knots, joined by straight lines."""

import numpy as np
import pandas as pd

from qswm_hybrid.data.tables.files.cells import from_frame
from qswm_hybrid.data.tables.files.grid import TEXT, Table, is_empty
from qswm_hybrid.data.tables.values import (
    decimal_marks,
    holds_text,
    matches,
    refuse,
    to_codes,
    to_numbers,
)
from qswm_hybrid.support.errors import QSWMError

ONLY_PULSE = "pulse"  # the name of the waveform in a table that names none


class Pulses:
    """Waveforms, each of which is zero before its first knot and ends at its last.

    Args:
        table: with the columns `time`, one for each drive, and `pulse` unless there is only one
            waveform. A repeated time is a jump. A column of words is a remark.

    Attributes:
        drives: the names of the drives.
        remarks: the names of the columns of words.
        knots: for each waveform its times, and then each drive's values, (knots, 1 + drives).
        is_named: whether the table has the column `pulse`.
    """

    def __init__(self, table: pd.DataFrame | Table, decimal: str | None = None) -> None:
        table = from_frame(table) if isinstance(table, pd.DataFrame) else table
        others = [name for name in table.names if name.casefold() not in ("pulse", "time")]
        self.remarks = [name for name in others if holds_text(table[name])]
        self.drives = [name for name in others if name not in self.remarks]
        if "time" not in table or not self.drives:
            raise QSWMError(
                "A table of pulses needs the columns pulse and time, and one for each drive. This "
                f"one has {', '.join(table.names)}."
            )
        for name in self.drives:
            refuse(
                table[name],
                matches(table[name].astype(TEXT).fillna(""), r".*\d[ij]\)?"),
                "is complex. Give its real and its imaginary part a column each, such as I and Q.",
            )
        marks, self.is_named = decimal_marks(table, decimal), "pulse" in table
        numbers = np.column_stack(
            [to_numbers(table[name], marks) for name in ["time", *self.drives]]
        )
        names = pulse_names(table.get("pulse", ONLY_PULSE))
        refuse(table.get("pulse"), names == "", "must name a pulse.")
        times = pd.Series(numbers[:, 0])
        # A slip in a name would otherwise take a knot from its waveform.
        refuse(
            table["pulse" if self.is_named else "time"],
            ~pd.Series(names).duplicated(keep=False).to_numpy(),
            "is the only knot of its pulse. Give each pulse two or more, and spell its name alike.",
        )
        refuse(table["time"], numbers[:, 0] < 0, "is negative. A pulse begins at the time 0.")
        refuse(
            table["time"],
            (times.groupby(names).diff() < 0).to_numpy(),
            "is earlier than the knot before it. List each pulse's knots in order of time.",
        )
        self.knots = {name: numbers[rows] for name, rows in times.groupby(names).indices.items()}

    def to_frame(self, names: np.ndarray) -> pd.DataFrame:
        """The knots of the waveforms that have one of these names."""
        played = [name for name in dict.fromkeys(names) if name]
        knots = [self.knots[name] for name in played]
        table = pd.DataFrame(
            np.vstack([np.empty((0, 1 + len(self.drives))), *knots]), columns=["time", *self.drives]
        )
        table.insert(0, "pulse", np.repeat(played, list(map(len, knots))))
        return table


def pulse_names(column: pd.Series) -> np.ndarray:
    """A column's cells as names, with "" for an empty one."""
    names, filled = np.full(len(column), "", object), ~is_empty(column)
    codes, labels = to_codes(column[filled])
    names[filled] = np.array(labels, object)[codes]
    return names
