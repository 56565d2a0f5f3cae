"""Putting a table's rows in order, episode by episode, with no step missing."""

import numpy as np

from qswm_hybrid.data.cells import Table
from qswm_hybrid.data.values import holds_clock_times, to_codes, to_times
from qswm_hybrid.support.errors import QSWMError

_DAY = 86_400  # seconds


def order_rows(table: Table, episode: str | None, time: str | None, marks: set[str]) -> tuple[np.ndarray, np.ndarray]:
    """The rows' positions sorted by episode and time, and each episode's length. With no time, file order is kept."""
    rows = table.columns[0].index.to_numpy()
    episodes = to_codes(table[episode])[0] if episode else np.zeros(len(rows), dtype=np.int64)
    times = to_times(table[time], marks).copy() if time else rows
    if time and holds_clock_times(table[time]):
        for members in np.split(np.argsort(episodes, kind="stable"), np.bincount(episodes).cumsum()[:-1]):
            times[members] = _past_midnight(times[members])
    order = np.lexsort((times, episodes))
    together = np.diff(episodes[order]) == 0
    before, after = order[:-1][together], order[1:][together]
    if time and len(before):
        _require_even_steps(table, time, times, before, after)
    else:
        holes_above = np.searchsorted(table.holes, rows)
        across = before[holes_above[before] != holes_above[after]]
        if len(across):
            raise QSWMError(
                f"Row {table.holes[holes_above[across[0]]]} has no value in {', '.join(table.names)}, and could be a "
                "step that wasn't recorded. Delete the row, or name a time or an episode column."
            )
    return order, np.bincount(episodes)


def _past_midnight(times: np.ndarray) -> np.ndarray:
    """Clock times in the file's order, a day further on from where they step evenly over midnight.

    Sorting alone would put the morning before the evening that it followed, and a whole day has no gap to show it.
    """
    steps = np.diff(times)
    usual = np.median(steps) if len(steps) > 1 else 0
    across = steps * usual < 0
    steps = steps + across * np.sign(usual) * _DAY
    if across.sum() != 1 or (np.abs(steps - usual) >= abs(usual) / 2).any() or abs(steps.sum()) > _DAY:
        return times
    return times[0] + np.concatenate([[0], steps.cumsum()])


def _require_even_steps(table: Table, time: str, times: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
    """Refuse neighbours whose distance doesn't round to one usual step. Jitter and months' lengths pass."""
    column = table[time]
    steps = times[after] - times[before]
    usual = np.quantile(steps, 0.5, method="lower")
    uneven = steps == 0 if steps.min() == 0 else np.abs(steps - usual) >= usual / 2
    if not uneven.any():
        return
    first = int(uneven.argmax())
    earlier, later = (f"{column.iloc[row]} in row {column.index[row]}" for row in (before[first], after[first]))
    if steps[first] == 0:
        problem = f"holds the same time twice: {earlier} and {later}"
    else:
        kind = "has a gap" if steps[first] > usual else "is uneven"
        problem = f"{kind}: from {earlier} to {later} is {steps[first] / usual:.3g} times the usual step"
    raise QSWMError(
        f"The time column {column.name!r} {problem}. Name an episode column that tells separate runs apart, "
        "or give time='' to take the rows in file order as even steps."
    )
