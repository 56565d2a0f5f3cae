"""Recorded experience: trajectories, their spaces and windows, and outcome counts of circuits."""

from qswm_hybrid.data.columns import Columns
from qswm_hybrid.data.counts import Counts
from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.data.windows import Batch, Windows

__all__ = ["Batch", "Columns", "Counts", "Trajectories", "Windows"]
