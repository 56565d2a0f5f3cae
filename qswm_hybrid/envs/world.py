"""Everything that a user of worlds needs: their rules, their envs and their names."""

from qswm_hybrid.envs.base import World, WorldEnv
from qswm_hybrid.envs.names import make_env, name_of
from qswm_hybrid.envs.rules import state_of, world_of

__all__ = ["World", "WorldEnv", "make_env", "name_of", "state_of", "world_of"]
