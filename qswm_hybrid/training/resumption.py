"""The file from which a training that was killed goes on."""

import hashlib
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import Tensor

from qswm_hybrid.support.checkpoint import read_checkpoint, require_place, write_checkpoint
from qswm_hybrid.support.errors import QSWMError

INTERVAL = 10.0  # seconds between writes


class Resumption:
    """A training's state, in the container of saved models. `identity` is all that the training's course depends on."""

    def __init__(self, path: str | os.PathLike[str], identity: Iterable[object]) -> None:
        self.path, self.written = Path(path).expanduser(), time.monotonic()
        self.identity = hashlib.sha256(repr(list(identity)).encode()).hexdigest()
        require_place(self.path)

    def read(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        """What was last written, if anything. A file that isn't this training's is refused, and so left as it is."""
        if not self.path.exists() or not self.path.stat().st_size:
            return None
        tensors, description = read_checkpoint(self.path)
        if description.get("training") != self.identity:
            raise QSWMError(
                f"{self.path} is not a checkpoint of a training with this data and these settings. Repeat that "
                "training to finish it, or delete the file."
            )
        return tensors, description["progress"]

    @property
    def due(self) -> bool:
        return time.monotonic() - self.written >= INTERVAL

    def write(self, tensors: dict[str, Tensor], progress: dict[str, Any]) -> None:
        write_checkpoint(self.path, tensors, {"training": self.identity, "progress": progress})
        self.written = time.monotonic()
