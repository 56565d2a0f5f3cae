"""The file from which a training that was killed goes on."""

import hashlib
import os
import time
from pathlib import Path
from typing import Any

from torch import Tensor

from qswm_hybrid.support.checkpoint import read_checkpoint, require_place, write_checkpoint
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.migration import earlier_training

INTERVAL = 10.0  # seconds between writes
_LEADER = "leader/"

State = tuple[dict[str, Tensor], dict[str, Any]]


class Resumption:
    """A training's state, in the container of saved models.

    Attributes:
        course: all that makes two calls of `fit` the same training. It must be set before the state
            is read or written.
        stored: the description in the file, until its state has been read.
        race: the outcome of the trainings that the same fit has finished, which is written with
            each state.
        plain: whether the stored training began as a single one, even where a new fit would race.
        options: the backend's defaults when the stored training began, where today's differ.
        settled: the settings that the stored training chose, whatever their defaults are now.
    """

    course: dict[str, Any]
    race: State | None = None

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.written = time.monotonic()
        require_place(self.path)
        is_begun = self.path.exists() and self.path.stat().st_size
        self._tensors, self.stored = read_checkpoint(self.path) if is_begun else ({}, {})
        self.plain = self.stored.get("plain", False)
        self.options = self.stored.get("options", {})
        self.settled = self.stored.get("settled", {})

    @property
    def _identity(self) -> str:
        """A digest of the course. Open settings are left out, so that new ones change nothing."""
        facts = [
            sorted(pair for pair in value.items() if pair[1] is not None)
            if isinstance(value, dict)
            else value
            for value in self.course.values()
        ]
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def read(self) -> State | None:
        """What was last written, the first time that it is asked for."""
        state = (self._own_tensors(), self.stored["progress"]) if self.stored else None
        self._tensors, self.stored = {}, {}
        return state

    def read_race(self) -> State | None:
        """The `race` that was last written, if any."""
        if progress := self.stored.get("race"):
            leader = {
                name.removeprefix(_LEADER): tensor
                for name, tensor in self._own_tensors().items()
                if name.startswith(_LEADER)
            }
            self.race = leader, progress
        return self.race

    def _own_tensors(self) -> dict[str, Tensor]:
        """A file that isn't this training's is refused, and so left as it is."""
        if "format" in self.stored:
            state = earlier_training(self._tensors, self.stored, self.course)
        else:
            state = self._tensors if self.stored.get("training") == self._identity else None
        if state is None:
            raise QSWMError(
                f"{self.path} is not a checkpoint of a training with this data and these "
                "settings. Repeat that training to finish it, or delete the file."
            )
        return state

    def discard(self) -> None:
        """Delete the file of a finished fit. One that this fit never read isn't its own."""
        if not self.stored:
            self.path.unlink(missing_ok=True)

    @property
    def due(self) -> bool:
        return time.monotonic() - self.written >= INTERVAL

    def write(self, tensors: dict[str, Tensor], progress: dict[str, Any]) -> None:
        settled = {
            name: self.course["architecture"][name]
            for name in ("recurrent", "consistency", "steered")
        }
        leader, race = self.race or ({}, None)
        description = {
            "training": self._identity,
            "settled": settled,
            "options": self.options,
            "progress": progress,
            "race": race,
            "plain": self.plain,
        }
        tensors = tensors | {_LEADER + name: tensor for name, tensor in leader.items()}
        write_checkpoint(self.path, tensors, description)
        self.written = time.monotonic()
