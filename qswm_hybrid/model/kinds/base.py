"""What a kind of model is: its defaults, its parts, and how it is fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from gymnasium.spaces import Discrete

from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.data.profile import Profile
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.model.architecture import Architecture, Recipe
from qswm_hybrid.networks.choice import codec_for
from qswm_hybrid.training.loop import Training
from qswm_hybrid.training.search import Search

GIVEN = "given"
CHOSEN = "chosen on validation data"

Setting = tuple[str, Any, str]
"""A row of `model.explain()`: a setting, its value and the reason for that."""

Spec = tuple[Architecture, dict[str, str]]
"""A model's settings with every default resolved, and the reason for each value."""


class Rule(NamedTuple):
    """The default of one setting.

    Attributes:
        setting: its name in `Architecture`.
        reason: the rule in words, for `model.explain()` and the manual's table of defaults.
        value: works it out from the settings so far and the data's profile.
    """

    setting: str
    reason: str
    value: Callable[[Architecture, Profile], Any]


def task_for(profile: Profile, observed: int, **traits: Any) -> TaskShape:
    """Return the task of a backend that observes so many numbers, under the profile's actions."""
    actions = profile.action_space
    return TaskShape(observed, codec_for(actions).size, isinstance(actions, Discrete), **traits)


class Kind(ABC):
    """A way to arrange a world model around a backend. A kind holds no state.

    Attributes:
        name: what the manual calls it.
        rules: its defaults, which are applied in this order to the settings that were left open.
        takes: the other settings that it heeds.
        refuses: the settings that can't apply to it, under the sentence that says why. It passes
            over the rest, so that a comparison can give all its models the same settings.
        fitter: the name of its usual fitter.
        bridges_gaps: whether it takes missing values without a setting, so that `fit` can leave out
            a wild one.
        always_searches: whether `epochs` leaves its search on.
        precision: the dtype that its weights need, if any.
    """

    name: ClassVar[str]
    rules: ClassVar[Sequence[Rule]] = ()
    takes: ClassVar[Sequence[str]] = ("seed",)
    refuses: ClassVar[Mapping[str, Sequence[str]]] = {}
    fitter: ClassVar[str] = "gradient"
    bridges_gaps: ClassVar[bool] = False
    always_searches: ClassVar[bool] = False
    precision: ClassVar[torch.dtype | None] = None

    @abstractmethod
    def suits(self, recipe: Recipe, given: Architecture, profile: Profile) -> bool:
        """Return whether this backend, these settings and this data ask for a model of this kind.

        It must also hold for the settings that it resolves, with a profile that has no data, since
        that is how a saved model finds its kind.
        """

    @abstractmethod
    def build(self, recipe: Recipe, settings: Architecture, profile: Profile) -> WorldModel:
        """Return a model with random weights, for resolved settings and the profile's spaces."""

    def resolve(self, recipe: Recipe, given: Architecture, profile: Profile) -> Spec:
        """Refuse the settings that can't apply, and give each open one its default."""
        for why, names in self.refuses.items():
            given.refuse(names, why)
        if given.steered is False:
            given.refuse(
                ("order", "delay"), "Only a model with steered=True has an order and a delay"
            )
        reasons = {
            name: GIVEN for name in given.model_fields_set if getattr(given, name) is not None
        }
        for setting, reason, value in self.rules:
            if getattr(given, setting) is None:
                given = given.completed(**{setting: value(given, profile)})
                reasons[setting] = reason
        return given, reasons

    def title(self, settings: Architecture) -> str:
        """Return what the `repr` calls a model of this kind."""
        return f"a {self.name} model"

    def fitter_for(self, training: Training) -> str:
        """Return the name of the fitter for these settings, where they name none."""
        return self.fitter

    def searches(self, settings: Architecture, model: WorldModel) -> bool:
        """Return whether a default first fit of such a model searches among candidates."""
        return False

    def plan(
        self, given: Architecture, usual: Architecture, profile: Profile
    ) -> tuple[Architecture, Search]:
        """Return the settings that all candidates share, and the search, where it `searches`.

        Args:
            given: the user's settings.
            usual: those that the rules resolve them to.
            profile: that of the training data.
        """
        raise NotImplementedError
