"""`QSWM`, the class that users hold, and how it is assembled, fitted and saved."""

from qswm_hybrid.model.qswm import QSWM

__all__ = ["QSWM"]
