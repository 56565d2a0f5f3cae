"""Recorded experience: trajectories, their spaces and windows, outcome counts of circuits, and lab
records.
"""

from typing import TypeAlias

from qswm_hybrid.data.lab.counts import Counts
from qswm_hybrid.data.lab.records import Records
from qswm_hybrid.data.tables.templates import Columns
from qswm_hybrid.data.trajectories import Trajectories
from qswm_hybrid.data.windows import Batch, Windows

Data: TypeAlias = Trajectories | Counts | Records
"""Whatever `load_data` gives."""

__all__ = ["Batch", "Columns", "Counts", "Data", "Records", "Trajectories", "Windows"]
