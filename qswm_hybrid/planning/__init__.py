"""Acting with a model: planners, episodes in a real env, and a model as an env."""

from qswm_hybrid.planning.episodes import Episodes, improve, play
from qswm_hybrid.planning.model_env import ModelEnv
from qswm_hybrid.planning.planner import Planner

__all__ = ["Episodes", "ModelEnv", "Planner", "improve", "play"]
