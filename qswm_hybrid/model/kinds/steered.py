"""A model of a series, whose network steers the backend's state by feedback."""

import torch
from torch import nn

from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.data.profile import Profile
from qswm_hybrid.data.spaces import is_real
from qswm_hybrid.dynamics.rest import UnsteerableError, find_rest
from qswm_hybrid.dynamics.steering import Steered, Steering
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.model.architecture import Architecture, Recipe
from qswm_hybrid.model.kinds import recurrent
from qswm_hybrid.model.kinds.base import Kind, Rule
from qswm_hybrid.model.kinds.transforms import TRANSFORMS, baseline_for, open_transforms
from qswm_hybrid.networks.choice import codec_for
from qswm_hybrid.networks.layers import is_rebuilding
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.training.identification import HIDDEN, ORDERS, Identification
from qswm_hybrid.training.loop import Training
from qswm_hybrid.training.search import Search

# The backends that can be steered, and the inputs of their steps. A circuit's evidence turns single
# qubits only, so its network sets the angles of the step too.
_STEP_INPUTS = {"classical": 0, "complex": 0, "density": 0, "pennylane": 14, "channel": 0}
_MOST_OBSERVED = 6  # numbers, which a state of eight must hold with some to spare
_MOST_ACTED = 16
_MOST_HIDDEN = 48  # units, as the curvature has an entry for each pair of weights
_FEWEST_ROWS = 40
_REFUSED = (
    *("mode", "slow", "shortcut", "activation", "encoder", "decoder", "convolutional", "gaps"),
    *("rewards", "termination", "stepless", "consistency", "boundary", "lattice_axes"),
    "physical",
)
_ELSEWHERE = ("shots", "simulator", "gradient")


def can_steer(recipe: Recipe, given: Architecture, profile: Profile) -> bool:
    """Return whether a search should look for a steered model of this data."""
    data = profile.data
    if data is None or not (profile.is_series and is_real(profile.observation_space)):
        return False
    is_small = (
        codec_for(profile.observation_space).size <= _MOST_OBSERVED
        and codec_for(profile.action_space).size <= _MOST_ACTED
        and sum(given.hidden or ()) <= _MOST_HIDDEN
    )
    is_open = not any(getattr(given, name) for name in _REFUSED) and given.slow is None
    is_exact = not any(recipe.options.get(name) not in (None, "fused") for name in _ELSEWHERE)
    is_apt = is_small and is_open and is_exact and (profile.typical_length or 0) >= _FEWEST_ROWS
    # A steered backend is frozen, and a user's own circuit is there to be trained.
    is_built_in = not any(map(callable, recipe.options.values()))
    return (
        is_apt
        and is_built_in
        and recipe.name in _STEP_INPUTS
        and data.terminated is None
        and recurrent.RecurrentKind().suits(recipe, given, profile)
    )


def _horizon(settings: Architecture, profile: Profile) -> int:
    usual = 8 if profile.action_space is None else 256
    return max(1, min(usual, (profile.typical_length or 3 * usual) // 3))


class SteeredKind(Kind):
    """It is what a default fit gives a series of a few real values."""

    name = "steered"
    rules = (
        Rule(
            "steered",
            "true for a default fit of a series, or with an `order` or a `delay`",
            lambda *_: True,
        ),
        Rule("recurrent", "true", lambda *_: True),
        recurrent.STRETCHES[0],
        Rule("horizon", "256, or 8 without actions; at most a third of an episode", _horizon),
        Rule("order", "2, until a search chooses from 2 to 8", lambda *_: ORDERS[0]),
        Rule("delay", "0, until a search finds a dead time", lambda *_: 0),
        Rule(
            "hidden",
            "one layer of 12 units, or none if a search finds that better",
            lambda *_: HIDDEN,
        ),
    )
    takes = (*TRANSFORMS, "seed")
    refuses = {"A steered model has one small network, which acts at every step": _REFUSED}
    fitter = "curvature"
    precision = torch.float64  # the lens magnifies rounding
    bridges_gaps = True

    def suits(self, recipe: Recipe, given: Architecture, profile: Profile) -> bool:
        is_implied = given.order is not None or given.delay is not None
        return is_implied if given.steered is None else given.steered

    def build(self, recipe: Recipe, settings: Architecture, profile: Profile) -> WorldModel:
        if not is_real(profile.observation_space) or recipe.name not in _STEP_INPUTS:
            raise QSWMError(
                "steered=True needs real observations, and one of the backends "
                f"{', '.join(_STEP_INPUTS)}."
            )
        if not settings.recurrent or settings.radius is not None:
            raise QSWMError("A steered model carries one state, so it has no window and no radius.")
        observations = codec_for(
            profile.observation_space, horizon=settings.horizon or 1, images=False
        )
        actions = codec_for(profile.action_space)
        # The actions reach the state through the network, which also gives the step's inputs.
        inputs = _STEP_INPUTS[recipe.name]
        backend = recipe.make(TaskShape(observations.size, inputs, multi_step=True, recurrent=True))
        if not getattr(backend, "small_enough_to_steer", True):
            raise UnsteerableError("This backend is too large to steer. Lower dim.")
        backend.to(self.precision).requires_grad_(False)
        controls = inputs + backend.evidence_size
        order = settings.order or ORDERS[0]
        steering = Steering(
            backend,
            (order, observations.size, actions.size),
            controls,
            settings.hidden or (),
            settings.history or 1,
            settings.delay or 0,
        ).to(self.precision)
        if not is_rebuilding():
            steering.work_at(find_rest(backend, controls, order))
        head = nn.Linear(order, observations.size)
        baseline = baseline_for(settings, observations)
        return Steered(
            observations, actions, backend, steering, head, baseline=baseline, mode="reencode"
        )

    def fitter_for(self, training: Training) -> str:
        descends = training.optimizer or training.callbacks or training.shapes_updates
        return "gradient" if descends else self.fitter

    def searches(self, settings: Architecture, model: WorldModel) -> bool:
        return True

    def plan(
        self, given: Architecture, usual: Architecture, profile: Profile
    ) -> tuple[Architecture, Search]:
        shared, transforms = open_transforms(given, usual, profile)
        # The linear models that a search starts from have no hidden layers.
        shared = shared.model_copy(update={"hidden": None})
        choices = transforms, given.order, given.delay, given.hidden
        return shared, lambda trials: Identification(trials, *choices).winner()
