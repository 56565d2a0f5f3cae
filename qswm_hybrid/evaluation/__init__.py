"""Scoring forecasts, and the trivial predictors that a score must beat to mean anything."""

from qswm_hybrid.evaluation.metrics import score
from qswm_hybrid.evaluation.trivial import Constant, LastSeason, LastValue

__all__ = ["Constant", "LastSeason", "LastValue", "score"]
