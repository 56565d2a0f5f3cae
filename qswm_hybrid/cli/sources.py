"""Reading the data and the model that a command names, and keeping its output from overwriting
them.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import qswm_hybrid
from qswm_hybrid.cli.terminal import tell
from qswm_hybrid.support.errors import QSWMError

if TYPE_CHECKING:
    from qswm_hybrid.data import Data
    from qswm_hybrid.model import QSWM


def load(source: str, *, describe: bool = False, **reading: Any) -> "Data":
    """Load data, and print any notes on how it was read, or to `describe` a file all of that."""
    data = qswm_hybrid.load_data(source, **reading)
    if (
        describe
        and isinstance(data, qswm_hybrid.Trajectories)
        and Path(source).expanduser().is_file()
    ):
        tell(data)
    else:
        for note in getattr(data, "notes", ()):
            tell(f"{data.name}: {note}")
    return data


def load_model(path: Path, device: str = "cpu", **simulation: Any) -> "QSWM":
    """A saved model on `device`, with any `simulator`, `shots` and `noise` that were typed."""
    from qswm_hybrid.support.hardware import torch_device

    model = qswm_hybrid.QSWM.load(path.expanduser()).to(torch_device(device))
    return model.on(**simulation) if simulation else model


def same_file(first: str | Path, second: str | Path) -> bool:
    one, other = Path(first).expanduser(), Path(second).expanduser()
    return one.exists() and other.exists() and one.samefile(other)


def refuse_overwriting(output: Path, *sources: str | None) -> None:
    if any(source and same_file(source, output) for source in sources):
        raise QSWMError(f"Writing {output} would overwrite the data. Give another --out.")
    if output.is_dir():
        raise QSWMError(
            f"{output} is a folder, so no file can be written there. Give another --out."
        )
