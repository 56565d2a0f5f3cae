"""Recorded experience: trajectories, their spaces, and the windows that models learn from."""

from qswm_hybrid.data.columns import Columns
from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.data.windows import Batch, Windows

__all__ = ["Batch", "Columns", "Trajectories", "Windows"]
