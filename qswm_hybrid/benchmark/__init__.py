"""Training several models on the same data with the same budget, and reporting how they compare."""

from qswm_hybrid.benchmark.comparison import compare
from qswm_hybrid.benchmark.standard import suite

__all__ = ["compare", "suite"]
