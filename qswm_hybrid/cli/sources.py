"""Reading the data that a command names, and keeping its output from overwriting that data."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import qswm_hybrid
from qswm_hybrid.cli.options import names
from qswm_hybrid.cli.terminal import tell
from qswm_hybrid.support.errors import QSWMError

if TYPE_CHECKING:
    from qswm_hybrid.data import Data


def load(
    source: str,
    observations: list[str] | None = None,
    actions: list[str] | None = None,
    *,
    known: list[str] | None = None,
    categorical: list[str] | None = None,
    describe: bool = False,
    **rest: Any,
) -> "Data":
    """The data, once any notes on how it was read have been printed. To `describe` a file is to print all of that."""
    rest |= {"known": names(known), "categorical": names(categorical)}
    data = qswm_hybrid.load_data(source, observations=names(observations), actions=names(actions), **rest)
    if describe and isinstance(data, qswm_hybrid.Trajectories) and Path(source).expanduser().is_file():
        tell(data)
    else:
        for note in getattr(data, "notes", ()):
            tell(f"{data.name}: {note}")
    return data


def same_file(first: str | Path, second: str | Path) -> bool:
    one, other = Path(first).expanduser(), Path(second).expanduser()
    return one.exists() and other.exists() and one.samefile(other)


def refuse_overwriting(output: Path, *sources: str | None) -> None:
    if any(source and same_file(source, output) for source in sources):
        raise QSWMError(f"Writing {output} would overwrite the data. Give another --out.")
    if output.is_dir():
        raise QSWMError(f"{output} is a folder, so no file can be written there. Give another --out.")
