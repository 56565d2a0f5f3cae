"""The experiments of the paper that defined quantum-structured world models, arXiv 2608.05371."""

from qswm_hybrid.benchmark.paper.preset import FAILED_RUNS, reproduce

__all__ = ["FAILED_RUNS", "reproduce"]
