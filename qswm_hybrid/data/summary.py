"""What some trajectories hold, in a few lines for their user."""

from collections.abc import Iterator
from typing import Any

from gymnasium.spaces import Box, Space

from qswm_hybrid.data import spaces
from qswm_hybrid.data.tables.templates import Columns, listed
from qswm_hybrid.data.tables.time.timeline import spelled

_LISTED = 20  # columns of one role
_LABELS = 6


def _printable(text: str) -> str:
    """Control characters spelled out, so that a name in a file can't steer a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _share(missing: int, total: int) -> str:
    return f", {missing:,} missing ({missing / total:.1%})" if missing else ""


def _kind(name: str, space: Space, columns: Columns) -> str:
    if labels := columns.categories.get(name):
        return (
            f"{len(labels)} labels "
            f"({', '.join(labels[:_LABELS])}{', ...' * (len(labels) > _LABELS)})"
        )
    return (
        "number"
        if isinstance(space, Box)
        else "0 or 1"
        if spaces.categories(space)[1].max() == 2
        else "code"
    )


def _column_lines(data: Any, columns: Columns) -> Iterator[tuple[str, str]]:
    if columns.episode and data.timeline is not None:
        yield (
            "episode",
            f"{', '.join(listed(columns.episode))}: {len(data.timeline.last_episodes):,} series",
        )
    rows = len(data.flat_observations)
    missing = data.flat_observations.isnan().reshape(rows, -1).sum(0).tolist()
    for role, own, space in (
        ("observation", columns.observations, data.observation_space),
        ("action", columns.actions, data.action_space),
    ):
        if space is None:
            continue
        kinds = spaces.element_spaces(space)
        names = spaces.packed_names(own, space)
        for position, (name, kind) in enumerate(zip(names[:_LISTED], kinds, strict=False)):
            gaps = _share(missing[position], rows) if role == "observation" else ""
            yield (
                "known" if name in columns.known else role,
                f"{name}: {_kind(name, kind, columns)}{gaps}",
            )
        if names[_LISTED:]:
            gaps = (
                _share(sum(missing[_LISTED:]), rows * len(names[_LISTED:]))
                if role == "observation"
                else ""
            )
            yield role, f"and {len(names) - _LISTED} more{gaps}"
    if columns.rewards:
        yield "reward", f"{columns.rewards}: number"


def _time_line(data: Any, columns: Columns) -> str:
    timeline = data.timeline
    if timeline is None or timeline.times is None or timeline.times.isna().all():
        return "none, so the rows are in file order"
    first, last = spelled([timeline.times.min(), timeline.times.max()])
    step = f", in steps of {timeline.calendar}" if timeline.calendar else ""
    return f"{', '.join(listed(columns.time))}: {first} to {last}{step}"


def summary(data: Any) -> str:
    """The episodes and steps; for a table, also its time, each column's role and kind, and notes on
    the reading.
    """
    head = f"Trajectories({data.name!r}, episodes={len(data)}, steps={int(data.lengths.sum())}"
    notes = [("note", note) for note in data.notes]
    if data.columns is None:
        missing = int(data.flat_observations.isnan().sum())
        head += f", observation_space={data.observation_space}, action_space={data.action_space}"
        head += f", missing={missing}" if missing else ""
        lines = notes
    else:
        lines = [
            ("time", _time_line(data, data.columns)),
            *_column_lines(data, data.columns),
            *notes,
        ]
    return "\n".join([f"{head})", *(f"  {role:<12} {_printable(text)}" for role, text in lines)])
