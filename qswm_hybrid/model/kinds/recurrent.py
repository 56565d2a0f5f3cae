"""A model that carries its state through an episode, and corrects it by each observation."""

import inspect
from functools import partial

import torch
from gymnasium.spaces import Discrete

from qswm_hybrid.backends.base import Backend
from qswm_hybrid.data import Windows
from qswm_hybrid.data.profile import LONG_SERIES, Profile
from qswm_hybrid.data.spaces import Composite, is_real
from qswm_hybrid.dynamics.encoders import Encoder, Network, Stream
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.model.architecture import Architecture, Recipe
from qswm_hybrid.model.kinds import networks
from qswm_hybrid.model.kinds.base import Rule, Spec
from qswm_hybrid.model.kinds.window import usual_window
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.training.search import Search, or_a_window, race_memories, train_once

_COMPARED_WINDOWS = 10_000


def _history(settings: Architecture, profile: Profile) -> int:
    return max(settings.least_history, 8 if profile.is_long else 1, 1 + (profile.season or 0))


def _horizon(settings: Architecture, profile: Profile) -> int:
    data = profile.data
    if data is None or profile.typical_length is None:
        return 96
    longest = int(data.lengths.max())
    if len(data) >= 8 and longest <= LONG_SERIES:
        return max(1, longest - (settings.history or 0))
    return max(1, min(96, profile.typical_length // 2))


# These two serve every model that carries its state.
STRETCHES = (
    Rule("history", "1, or 8 for a long series; a step more than any season", _history),
    Rule(
        "horizon",
        "a whole episode where there are eight short ones or more; else half of one, up to 96",
        _horizon,
    ),
)
NO_WINDOW = {
    "A recurrent model has no window to encode": (
        ("stepless", "consistency", "boundary", "lattice_axes")
    )
}
NO_CONSISTENCY = Rule("consistency", "0, as there is no window to encode", lambda *_: 0.0)


def refuse_radius(given: Architecture) -> None:
    """Refuse a radius, even one of 0."""
    if given.radius is not None:
        raise QSWMError(
            "Each site of a lattice is prepared from a window, so a radius can't go with "
            "recurrent=True."
        )


class RecurrentKind(networks.NetworkKind):
    """It is the default wherever a few observations are likely to leave the state open."""

    name = "recurrent"
    rules = (
        Rule(
            "recurrent",
            "true for a series, for data with gaps, and for single symbols or labels",
            lambda *_: True,
        ),
        networks.CONVOLUTIONAL,
        *STRETCHES,
        Rule("mode", "`latent`, until a search chooses", lambda *_: "latent"),
        NO_CONSISTENCY,
        networks.off("gaps"),
        *networks.LAYERS,
        Rule(
            "slow",
            "true for a series that changes by under 0.15 standard deviations a step",
            lambda _, profile: profile.is_slow,
        ),
        Rule("shortcut", "true for real values", lambda _, profile: profile.has_reals),
        *networks.HEADS,
    )
    takes = (*networks.NetworkKind.takes, "wide_start")
    refuses = NO_WINDOW
    bridges_gaps = True

    def suits(self, recipe: Recipe, given: Architecture, profile: Profile) -> bool:
        source = recipe.source(recurrent=True)
        is_built = isinstance(source, Backend)
        able = source.recurrent if is_built else source.can_recur
        if given.recurrent and not able:
            name = source.__name__ if isinstance(source, type) else f"given {type(source).__name__}"
            raise QSWMError(
                f"The {name} backend prepares a fresh state from each window, so it can't take "
                "recurrent=True. Those that can are complex, density, pennylane, qrnn, qlstm, "
                "channel, classical, gru, lstm, linear and bilinear."
            )
        is_fixed = is_built or recipe.source().recurrent
        if is_fixed and able and given.recurrent is False:
            cause = "was built for a recurrent task" if is_built else "is always recurrent"
            raise QSWMError(
                f"The {recipe.label} backend {cause}, so it can't take recurrent=False."
            )
        if is_fixed or not able:
            return able
        if given.recurrent is not None:
            return given.recurrent
        return not _describes_a_window(recipe, given) and _needs_memory(profile)

    def resolve(self, recipe: Recipe, given: Architecture, profile: Profile) -> Spec:
        refuse_radius(given)
        return super().resolve(recipe, given, profile)

    def searches(self, settings: Architecture, model: WorldModel) -> bool:
        """A memory of symbols has poor optima."""
        if any(model.observations.real_parts()) or settings.convolutional:
            return super().searches(settings, model)
        return True

    def plan(
        self, given: Architecture, usual: Architecture, profile: Profile
    ) -> tuple[Architecture, Search]:
        if profile.has_reals:
            return super().plan(given, usual, profile)
        search: Search = partial(race_memories, given.wide_start is None)
        if usual.rewards or usual.termination:  # the loss of such heads never shows a solved task
            search = train_once
        is_open = given.recurrent is None and given.wide_start is None
        if is_open and _follows_from_a_window(profile):
            search = partial(or_a_window, search)
        return given, search

    def encoder(
        self, settings: Architecture, observations: Codec, actions: Codec, network: Network
    ) -> Encoder:
        return Stream(observations, actions, network, history=settings.history or 1)


def _describes_a_window(recipe: Recipe, given: Architecture) -> bool:
    source = recipe.source(recurrent=True)
    usual = inspect.signature(source).parameters.keys() - getattr(source, "window_settings", ())
    shaped = given.history or given.gaps or given.consistency or given.stepless
    return bool(shaped) or given.radius is not None or not recipe.options.keys() <= usual


def _follows_from_a_window(profile: Profile) -> bool:
    """Return whether equal windows and actions always led to the same observation and reward."""
    if profile.data is None or profile.has_gaps:
        return False
    windows = Windows(profile.data, usual_window(profile), 1)
    batch = windows[torch.arange(0, len(windows), 1 + len(windows) // _COMPARED_WINDOWS)]
    causes = [batch.history, batch.past_actions, batch.actions]
    effects = [part for part in (batch.targets, batch.rewards) if part is not None]

    def distinct(parts: list[torch.Tensor]) -> int:
        return len(torch.cat([part.flatten(1).double() for part in parts], 1).unique(dim=0))

    return distinct(causes) == distinct(causes + effects)


def _needs_memory(profile: Profile) -> bool:
    space = profile.observation_space
    if profile.data is None or profile.has_gaps:
        return profile.has_gaps
    has_labels = isinstance(space, Composite) and not is_real(space)
    return isinstance(space, Discrete) or has_labels or profile.is_series
