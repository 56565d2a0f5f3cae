"""The kinds with no encoder or decoder to learn, whose backend's state is the system's own."""

import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor, nn

from qswm_hybrid.backends.base import HasSites, TaskShape
from qswm_hybrid.backends.sequence import SequenceBackend
from qswm_hybrid.data.profile import Profile
from qswm_hybrid.dynamics.encoders import Direct
from qswm_hybrid.dynamics.filtering import Filter, Logarithm
from qswm_hybrid.dynamics.physical import Expectations, Physical, Preparation, sites_of
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.model.architecture import LINDBLAD, Architecture, Recipe
from qswm_hybrid.model.kinds import networks, recurrent
from qswm_hybrid.model.kinds.base import GIVEN, Kind, Rule, Spec, task_for
from qswm_hybrid.networks.choice import codec_for
from qswm_hybrid.networks.reals import Reals
from qswm_hybrid.networks.signals import Signals
from qswm_hybrid.support.errors import QSWMError


def whole_episode(profile: Profile) -> int:
    """Return the steps of a training rollout that starts with its episode."""
    return max(1, min(50, (profile.typical_length or 21) - 1))


class PhysicalKind(Kind):
    """Its state is the spins' own, between a known preparation and a known measurement."""

    name = "physical"
    rules = (
        Rule(
            "horizon",
            "a whole episode, up to 50 steps or as many as the backend can afford",
            lambda _, profile: whole_episode(profile),
        ),
    )
    takes = ("physical", "seed")
    refuses = {
        "A physical model has a step and no networks": (
            *("frozen", "stepless", "rewards", "termination", "radius", "recurrent"),
            *("encoder", "decoder", "convolutional", "changes", "season"),
        )
    }

    def suits(self, recipe: Recipe, given: Architecture, profile: Profile) -> bool:
        return given.physical

    def resolve(self, recipe: Recipe, given: Architecture, profile: Profile) -> Spec:
        sites_of(profile.observation_space)
        if not recipe.is_a(HasSites, physical=True):
            raise QSWMError(
                "physical=True needs a backend that can hold the spins' own state: channel, "
                "pennylane or mps. In a comparison, write any other as in classical:physical=false."
            )
        settings, reasons = super().resolve(recipe, given, profile)
        if reasons["horizon"] != GIVEN and (budget := recipe.make(_spin_task(profile)).budget):
            horizon = min(whole_episode(profile), budget.horizon)
            settings = settings.model_copy(update={"horizon": horizon})
        return settings, reasons

    def build(self, recipe: Recipe, settings: Architecture, profile: Profile) -> WorldModel:
        assert settings.horizon
        codecs = Expectations(settings.horizon), codec_for(profile.action_space)
        backend = recipe.make(_spin_task(profile))
        mode = settings.mode or "latent"
        return Physical(*codecs, backend, Preparation(), nn.Identity(), mode=mode)


def _spin_task(profile: Profile) -> TaskShape:
    sites = sites_of(profile.observation_space)
    return task_for(profile, 3 * sites, multi_step=True, sites=sites)


class FilterKind(Kind):
    """Its backend conditions on each outcome by itself, and is fitted by the exact likelihood."""

    name = "filter"
    refuses = {
        "A model without networks is all step": (
            *("frozen", "stepless", "boundary", "lattice_axes"),
            *("encoder", "decoder", "convolutional", "changes", "season"),
        )
    }
    fitter = "likelihood"
    precision = torch.float64  # a likelihood is a product of very many factors

    def suits(self, recipe: Recipe, given: Architecture, profile: Profile) -> bool:
        return recipe.is_a(SequenceBackend)

    def build(self, recipe: Recipe, settings: Architecture, profile: Profile) -> WorldModel:
        if settings.radius is not None:
            raise QSWMError(
                "A model without networks has no encoder, so it can't take "
                f"radius={settings.radius}."
            )
        if settings.recurrent is False:
            raise QSWMError(
                "A model without networks conditions on the whole history, so it can't take "
                "recurrent=False."
            )
        if not isinstance(space := profile.observation_space, Discrete):
            raise QSWMError(f"A model without networks needs Discrete observations, not {space}.")
        observations = codec_for(space)
        backend = recipe.make(task_for(profile, observations.size))
        outcomes = Direct(observations, history=1, flags=0)  # a missing one is all zeros
        return Filter(observations, codec_for(profile.action_space), backend, outcomes, Logarithm())


class _Unscaled(Reals):
    """Real values that the equation takes in their own units."""

    def calibrate(self, values: Tensor) -> None:
        pass


class DrivenKind(Kind):
    """A qubit under a master equation that the actions drive. It may have heads for acting."""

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

    def build(self, recipe: Recipe, settings: Architecture, profile: Profile) -> WorldModel:
        seen, taken = profile.observation_space, profile.action_space
        if not (isinstance(seen, Box) and seen.shape == (3,) and isinstance(taken, Box)):
            raise QSWMError(
                "The lindblad backend's data must be records of a quantum system, or "
                "trajectories of one qubit's X, Y and Z under real actions, as in the tasks "
                "ramsey and qubit."
            )
        observations = _Unscaled((3,), settings.horizon or 1)
        actions = _Unscaled(taken.shape)
        backend = recipe.make(TaskShape(3, actions.size, multi_step=True, recurrent=True))
        heads = settings.model_dump(include={"rewards", "termination", "discount"})
        has_signals = settings.rewards or settings.termination
        return WorldModel(
            observations,
            actions,
            backend,
            Direct(observations, settings.history or 1, flags=3),
            nn.Identity(),
            signals=Signals(3, 3, actions.size, "silu", **heads) if has_signals else None,
            mode=settings.mode or "latent",
        )
