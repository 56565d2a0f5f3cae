"""Refusing rows that lie another time apart than those that a model learned from."""

import numpy as np
import pandas as pd

from qswm_hybrid.data.tables.templates import Columns
from qswm_hybrid.data.tables.time.calendars import Calendar, waits_between
from qswm_hybrid.data.tables.time.days import DAY, local_days
from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.support.errors import QSWMError

_CLOCK_ERROR = 0.05  # the share by which two records of one process may differ in their mean step
_DAYS_OFF = 0.05  # the share of rows that may fall on days that weren't worked in training


def require_step(columns: Columns | None, data: Trajectories) -> None:
    """Refuse `data` if its step in time isn't that of the table that `columns` describe."""
    timeline = data.timeline
    if columns is None or timeline is None or timeline.times is None:
        return
    times = pd.Series(timeline.times)
    present = times.notna().to_numpy()
    followed = present[:-1] & present[1:]
    followed[data.offsets.numpy()[1:] - 1] = False
    before = np.flatnonzero(followed)
    require_spacing(columns.calendar, timeline.calendar, times, before, before + 1, data.name)


def require_spacing(
    trained: Calendar | None,
    own: Calendar | None,
    times: pd.Series,
    before: np.ndarray,
    after: np.ndarray,
    name: str,
) -> None:
    """Refuse pairs of rows that are a step apart by their `own` calendar but not by `trained`."""
    if trained is None or own is None or not trained.suits(times):
        return
    if own == trained or _counts_alike(trained, own, times, before, after):
        own = _drifted(trained, times, before, after)
    if own is None and trained.unit == "working day" and len(after):
        off = ~np.is_busday(local_days(times)[after], weekmask=trained.week)
        own = Calendar(unit="second", size=DAY) if off.mean() > _DAYS_OFF else None
    if own is not None:
        raise QSWMError(
            f"A step in {name} is {own}, and in the training data it was {trained}. Resample the "
            "table to that step, or fit a new model. If the rows are such steps whatever their "
            "times say, read them with time=''."
        )


def _counts_alike(
    trained: Calendar, own: Calendar, times: pd.Series, before: np.ndarray, after: np.ndarray
) -> bool:
    """Tell whether two calendars agree on these rows, as days and working days do within a week."""
    if not len(before):
        return own.unit != trained.unit or abs(own.size / trained.size - 1) < 0.5
    if trained.unit == "working day" and (own.unit == "month" or own.size >= 5 * DAY):
        return False  # working days would take a week or a month between rows for holidays
    single = trained.steps(times, before, after) == 1
    # Local times jump where the clocks change, so calendars of one unit may disagree in places.
    return bool(single.mean() > 0.5 if own.unit == trained.unit else single.all())


def _drifted(
    trained: Calendar, times: pd.Series, before: np.ndarray, after: np.ndarray
) -> Calendar | None:
    """Return the rows' mean step if it differs from `trained` by more than jitter explains."""
    if trained.unit not in ("number", "second"):
        return None
    ratios = waits_between(times, before, after) / trained.size
    ratios = ratios[np.abs(ratios - 1) < 0.5]
    if not len(ratios) or abs(ratios.mean() - 1) <= _CLOCK_ERROR + len(ratios) ** -0.5:
        return None
    return Calendar(unit=trained.unit, size=trained.size * ratios.mean())
