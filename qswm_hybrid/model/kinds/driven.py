"""A model of a driven qubit, whose step is a master equation that the actions drive."""

from typing import cast

from gymnasium.spaces import Box
from torch import Tensor, nn

from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.data.profile import Profile
from qswm_hybrid.dynamics.encoders import Direct
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.model.architecture import Architecture
from qswm_hybrid.model.kinds import networks, recurrent
from qswm_hybrid.model.kinds.base import Kind, Spec
from qswm_hybrid.model.recipe import LINDBLAD, Recipe
from qswm_hybrid.networks.reals import Reals
from qswm_hybrid.networks.signals import Signals
from qswm_hybrid.support.errors import QSWMError


class _Unscaled(Reals):
    """Real values that the equation takes in their own units."""

    def calibrate(self, values: Tensor) -> None:
        pass


class _EachPauli(Direct):
    """X, Y and Z as they are, each with a flag of its own for whether it was observed."""

    flags = 3

    def __init__(self, observations: Reals, history: int) -> None:
        super().__init__(observations, history)
        self.seen_width = 6

    def _flags(self, present: Tensor) -> Tensor:
        return present


class DrivenKind(Kind):
    """Its state is the qubit's own, so it has no networks but those for reward and value."""

    name = "driven"
    rules = (*recurrent.STRETCHES, *networks.HEADS)
    takes = ("discount", "seed")
    refuses = {
        "A lindblad model has an equation and no networks": (
            *("hidden", "frozen", "stepless", "radius", "physical", "steered", "slow", "shortcut"),
            *("encoder", "decoder", "convolutional", "changes", "season", "consistency"),
        )
    }
    fitter = "identification"

    def suits(self, recipe: Recipe, given: Architecture, profile: Profile) -> bool:
        return recipe.name == LINDBLAD

    def resolve(self, recipe: Recipe, given: Architecture, profile: Profile) -> Spec:
        seen, taken = profile.observation_space, profile.action_space
        if not (isinstance(seen, Box) and seen.shape == (3,) and isinstance(taken, Box)):
            raise QSWMError(
                "The lindblad backend's data must be records of a quantum system, or "
                "trajectories of one qubit's X, Y and Z under real actions, as in the tasks "
                "ramsey and qubit."
            )
        return super().resolve(recipe, given, profile)

    def build(self, recipe: Recipe, settings: Architecture, profile: Profile) -> WorldModel:
        observations = _Unscaled((3,), settings.horizon or 1)
        actions = _Unscaled(cast(Box, profile.action_space).shape)
        backend = recipe.make(TaskShape(3, actions.size, multi_step=True, recurrent=True))
        heads = settings.model_dump(include={"rewards", "termination", "discount"})
        has_signals = settings.rewards or settings.termination
        return WorldModel(
            observations,
            actions,
            backend,
            _EachPauli(observations, settings.history or 1),
            nn.Identity(),
            signals=Signals(3, 3, actions.size, "silu", **heads) if has_signals else None,
            mode=settings.mode or "latent",
        )
