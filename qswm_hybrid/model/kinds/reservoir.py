"""A model with fixed dynamics that take each observation as it is, and a linear head."""

from torch import nn

from qswm_hybrid.backends.base import IsReservoir
from qswm_hybrid.data.profile import MOST_SERIES_ELEMENTS, Profile
from qswm_hybrid.dynamics.encoders import Direct
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.model.architecture import Architecture, Recipe
from qswm_hybrid.model.kinds import recurrent
from qswm_hybrid.model.kinds.base import Kind, Rule, task_for
from qswm_hybrid.model.kinds.transforms import TRANSFORMS, baseline_for, open_transforms
from qswm_hybrid.networks.choice import codec_for
from qswm_hybrid.networks.layers import require_weights
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.training.search import Race, Search


class ReservoirKind(Kind):
    """Its head is solved in closed form."""

    name = "reservoir"
    rules = (
        Rule("recurrent", "true", lambda *_: True),
        Rule("mode", "`reencode`", lambda *_: "reencode"),
        *recurrent.STRETCHES,
        recurrent.NO_CONSISTENCY,
    )
    takes = ("centred", *TRANSFORMS, "seed")
    refuses = {
        "A reservoir has fixed dynamics and one linear readout": (
            *("hidden", "frozen", "stepless", "rewards", "termination", "slow", "shortcut"),
            *("encoder", "decoder", "convolutional"),
        ),
        **recurrent.NO_WINDOW,
    }
    fitter = "readout"
    bridges_gaps = True
    always_searches = True  # its epochs are the rounds of the search

    def suits(self, recipe: Recipe, given: Architecture, profile: Profile) -> bool:
        return recipe.is_a(IsReservoir)

    def build(self, recipe: Recipe, settings: Architecture, profile: Profile) -> WorldModel:
        if settings.recurrent is False:
            raise QSWMError(
                "A reservoir carries its state from step to step, so it can't take recurrent=False."
            )
        recurrent.refuse_radius(settings)
        observations = codec_for(
            profile.observation_space, horizon=settings.horizon or 1, centred=settings.centred
        )
        backend = recipe.make(task_for(profile, observations.size, multi_step=True, recurrent=True))
        require_weights(backend.feature_size, observations.size)
        return WorldModel(
            observations,
            codec_for(profile.action_space),
            backend,
            Direct(observations, settings.history or 1, flags=1),
            nn.Linear(backend.feature_size, observations.size),
            baseline=baseline_for(settings, observations),
            mode=settings.mode or "reencode",
        )

    def searches(self, settings: Architecture, model: WorldModel) -> bool:
        codec = model.observations
        return not any(codec.real_parts()) or codec.elements <= MOST_SERIES_ELEMENTS

    def plan(
        self, given: Architecture, usual: Architecture, profile: Profile
    ) -> tuple[Architecture, Search]:
        shared, transforms = open_transforms(given, usual, profile)
        return shared, Race(transforms)
