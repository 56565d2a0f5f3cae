"""What a user says about a table, the choices that it was read with, and what a later table takes
over from those.
"""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from gymnasium.spaces import Space
from pydantic import field_validator

from qswm_hybrid.data import spaces
from qswm_hybrid.data.sites import on_lattice
from qswm_hybrid.data.tables.files.grid import fold
from qswm_hybrid.data.tables.time.calendars import Calendar
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import Settings

Names = str | tuple[str, ...]
"""One column, or several that play a part together. An empty name says that none does."""


def listed(names: Names | None) -> tuple[str, ...]:
    return ((names,) if isinstance(names, str) else names) if names else ()


class Columns(Settings):
    """Which columns play which part, and how later files are to be read.

    Attributes:
        actions: all inputs, with the `known` ones last.
        known: the inputs that stand in the row of the step that they lead to.
        categories: each categorical column's labels, in the order of their codes.
        calendar: one step of the time.
    """

    observations: tuple[str, ...]
    actions: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    rewards: str | None = None
    episode: Names | None = None
    time: Names | None = None
    categories: dict[str, tuple[str, ...]] = {}  # noqa: RUF012  pydantic copies defaults
    calendar: Calendar | None = None
    decimal: Literal[".", ","] | None = None
    dayfirst: bool | None = None
    missing: tuple[str, ...] | None = None
    encoding: str | None = None

    @property
    def meaning(self) -> dict[str, Any]:
        """What the numbers stand for, whatever file they came from."""
        return self.model_dump(
            include={"observations", "actions", "known", "rewards", "categories"}
        )

    def require_match(self, other: "Columns") -> None:
        """Refuse data whose numbers would mean something else here.

        Its columns may have other names.
        """
        ours = self.observations + self.actions
        cells = zip(self.observations, other.observations, strict=False)
        for mine, given in (*cells, *zip(self.actions, other.actions, strict=False)):
            moved = (given != mine and given in ours) or (mine in self.known) != (
                given in other.known
            )
            if moved or self.categories.get(mine) != other.categories.get(given):
                raise QSWMError(
                    f"The data's column {given!r} stands where the model expects {mine!r}, or has "
                    "other categories or another role. Read the file with load_data(path, "
                    "like=model)."
                )


ROLES = ("observations", "actions", "known", "rewards", "episode", "time")
_SEVERAL = list | tuple | range | pd.Index | np.ndarray


class Template(Protocol):
    """Earlier data, or a model fitted on it, whose reading a new file must share."""

    @property
    def columns(self) -> Columns | None: ...
    @property
    def observation_space(self) -> Space | None: ...
    @property
    def action_space(self) -> Space | None: ...


class Row(NamedTuple):
    """A template whose observed columns are the cells of a 1-D lattice, so that a table may have
    more or fewer.
    """

    columns: Columns | None
    observation_space: Space | None
    action_space: Space | None
    lattice_axes: int = 1


class TableOptions(Settings):
    """What the user said about a table.

    None leaves a role open, and an empty name says that nothing has it.
    """

    observations: tuple[str, ...] | None = None
    actions: tuple[str, ...] | None = None
    known: tuple[str, ...] | None = None
    rewards: str | None = None
    episode: tuple[str, ...] | None = None
    time: tuple[str, ...] | None = None
    categorical: tuple[str, ...] | None = None
    decimal: Literal[".", ","] | None = None
    dayfirst: bool | None = None
    missing: tuple[str, ...] | None = None
    encoding: str | None = None

    @field_validator(
        "observations", "actions", "known", "episode", "time", "categorical", mode="before"
    )
    @classmethod
    def _as_names(cls, names: Any) -> Any:
        if isinstance(names, str) or type(names) is int:
            names = [names]
        return tuple(filter(None, map(str, names))) if isinstance(names, _SEVERAL) else names

    @field_validator("rewards", mode="before")
    @classmethod
    def _as_name(cls, name: Any) -> Any:
        return str(name) if type(name) is int else name

    @field_validator("missing", mode="before")
    @classmethod
    def _as_marks(cls, marks: Any) -> Any:
        if marks is None:
            return None
        return tuple(
            str(mark).strip() for mark in (marks if isinstance(marks, _SEVERAL) else [marks])
        ) or ("",)

    def after(self, like: Template | None) -> Self:
        """These options, with those that `like` was read with for the rest."""
        if like is None:
            return self
        if like.columns is None:  # the parts of a Dict are named as columns are
            both = {"observations": like.observation_space, "actions": like.action_space}
            earlier: dict[str, Any] = {
                role: spaces.element_names(space) or None
                for role, space in both.items()
                if space is not None
            }
        else:
            earlier = like.columns.model_dump(exclude={"categories", "calendar", "dayfirst"})
            earlier["actions"] = [
                name for name in like.columns.actions if name not in like.columns.known
            ]
        return self.model_validate(earlier | self.model_dump(exclude_none=True))

    @property
    def names(self) -> list[str]:
        """All the columns that have a role."""
        return [name for role in ROLES for name in listed(getattr(self, role))]


def _unnumbered(name: str) -> str:
    return re.sub(r"\d+", "0", fold(name))


def _number_order(name: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", name)))


def as_wide_as(names: Sequence[str], options: TableOptions, like: Template) -> Template:
    """A lattice's template with a table's cells: those named, or else all that are numbered as its
    own were.
    """
    known, space = like.columns, like.observation_space
    if known is None or space is None or len(spaces.shape_of(space)) != 1:
        return like
    first, *others = map(_unnumbered, known.observations)
    taken = set(map(fold, options.after(like).model_copy(update={"observations": ()}).names))
    spare = [name for name in names if fold(name) not in taken]
    numbered = (
        [name for name in spare if _unnumbered(name) == first] if set(others) <= {first} else []
    )
    # where the numbers gave the cells' order, the order of the columns doesn't
    rising = tuple(sorted(known.observations, key=_number_order))
    if known.observations in (rising, rising[::-1]):
        numbered.sort(key=_number_order, reverse=known.observations != rising)
    cells = tuple(options.observations or numbered)
    if len(cells) in (0, len(known.observations)):
        return like
    labels = known.categories.get(known.observations[0])
    categories = known.categories | (dict.fromkeys(cells, labels) if labels else {})
    columns = known.model_copy(update={"observations": cells, "categories": categories})
    return Row(columns, on_lattice(space, 1, (len(cells),)), like.action_space)
