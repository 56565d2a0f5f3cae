"""What a fitter is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from qswm_hybrid.data import Windows
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.training.loop import Monitor, Training, TrainingLog
from qswm_hybrid.training.resumption import Resumption


@dataclass(frozen=True)
class Fitter(ABC):
    """A way to find the weights of a world model.

    Attributes:
        settings: the keywords of `fit`. A fitter heeds those that mean something to it.
        seed: the seed of all that it draws.
        resumption: the checkpoint, which a fitter may read and write.
        trained: whether the model has been trained before, so that its weights are worth keeping.
        makes_updates: whether it takes a learning rate, an optimiser of the user's and callbacks.
    """

    settings: Training
    seed: int
    resumption: Resumption | None = None
    trained: bool = False
    makes_updates: ClassVar[bool] = False

    @abstractmethod
    def fit(
        self, model: WorldModel, train: Windows, validation: Windows | None, monitor: Monitor
    ) -> TrainingLog:
        """Change the model's weights in place, within `monitor.watching`, and return its log."""
