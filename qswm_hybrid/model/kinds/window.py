"""The kinds that prepare a fresh state from the last few observations, whole or site by site."""

from gymnasium.spaces import Box

from qswm_hybrid.data.profile import Profile
from qswm_hybrid.data.sites import count_axes
from qswm_hybrid.dynamics.encoders import Encoder, Mode, Network, Window
from qswm_hybrid.dynamics.lattice import Neighbourhoods
from qswm_hybrid.model.architecture import Architecture, Recipe
from qswm_hybrid.model.kinds import networks
from qswm_hybrid.model.kinds.base import Rule, Spec
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.support.errors import QSWMError

# Every step of a rollout decodes a whole image, and with feedback it encodes several too.
_IMAGE_HORIZONS = {"latent": 16, "reencode": 4}


def usual_window(profile: Profile) -> int:
    """Return four observations, or eight of a long series, but at most half of an episode."""
    return 8 if profile.is_long else max(1, min(4, (profile.typical_length or 8) // 2))


def _history(settings: Architecture, profile: Profile) -> int:
    window = min(usual_window(profile), 4) if settings.convolutional else usual_window(profile)
    return window + (settings.season or 0)


def _mode(settings: Architecture, profile: Profile) -> Mode:
    if settings.stepless:
        return "reencode"
    driven = profile.action_space is not None
    return "latent" if settings.convolutional or profile.has_reals or driven else "reencode"


def _horizon(settings: Architecture, profile: Profile) -> int:
    if settings.mode == "reencode" and not profile.has_reals:
        return 1  # no gradient passes through a symbol that is fed back
    horizon = 64 if profile.is_long else 16
    if not profile.is_long and profile.typical_length is not None:
        horizon = max(1, min(horizon, profile.typical_length - (settings.history or 0)))
    if settings.convolutional:
        horizon = min(horizon, _IMAGE_HORIZONS[settings.mode or "latent"])
    return horizon


class WindowKind(networks.NetworkKind):
    """It suits every backend with networks, so it comes last."""

    name = "window"
    rules = (
        Rule("recurrent", "false where a few observations fix the state", lambda *_: False),
        networks.CONVOLUTIONAL,
        Rule(
            "history",
            "4, or 8 for a long series; at most half an episode; longer by any `season`",
            _history,
        ),
        Rule(
            "mode",
            "`reencode` for symbols without actions, as rounding removes errors; else `latent`",
            _mode,
        ),
        Rule(
            "horizon",
            "1 for symbols under `reencode`; 64 for a long series; else up to 16, or 4 for images "
            "under `reencode`",
            _horizon,
        ),
        Rule("consistency", "0, as it holds a classical model back", lambda *_: 0.0),
        networks.GAPS,
        *networks.LAYERS,
        networks.off("slow"),
        networks.off("shortcut"),
        *networks.HEADS,
    )
    takes = (*networks.NetworkKind.takes, "stepless")
    refuses = {"The settings of a lattice need a radius": ("boundary", "lattice_axes")}

    def suits(self, recipe: Recipe, given: Architecture, profile: Profile) -> bool:
        return True

    def encoder(
        self, settings: Architecture, observations: Codec, actions: Codec, network: Network
    ) -> Encoder:
        window = settings.model_dump(include={"history", "gaps"})
        return Window(
            observations,
            actions,
            network,
            **window,
            foresight=settings.stepless,
            lags=settings.lags,
        )

    def title(self, settings: Architecture) -> str:
        return f"a window model with a history of {settings.history}"


def _is_real(profile: Profile) -> bool:
    return isinstance(profile.observation_space, Box)


class LatticeKind(networks.NetworkKind):
    """All sites share their weights, so it serves a lattice of any size."""

    name = "lattice"
    rules = (
        Rule(
            "lattice_axes",
            "the axes of an observation, up to two",
            lambda _, profile: count_axes(profile.observation_space, None),
        ),
        Rule("boundary", "`periodic`", lambda *_: "periodic"),
        # From more, a network learns what usually precedes a neighbourhood, and fails on other
        # data.
        Rule(
            "history",
            "1, or 2 for real values, which shows their rates of change",
            lambda _, profile: min(2 if _is_real(profile) else 1, usual_window(profile)),
        ),
        Rule(
            "horizon",
            "1, or 4 for real values, as each step costs a pass over all sites",
            lambda _, profile: 4 if _is_real(profile) else 1,
        ),
        Rule("mode", "`reencode`", lambda *_: "reencode"),
        networks.GAPS,
        *networks.LAYERS,
        *map(networks.off, ("recurrent", "convolutional", "slow", "shortcut")),
        *map(networks.off, ("rewards", "termination")),
    )
    takes = ("radius", "encoder", "decoder", "centred", "frozen", "stepless", "seed")
    refuses = {
        "With a radius, each site has networks for its own neighbourhood": ("convolutional",),
        "With a radius there is no state of the whole lattice": (
            ("consistency", "rewards", "termination")
        ),
    }

    def suits(self, recipe: Recipe, given: Architecture, profile: Profile) -> bool:
        return given.radius is not None

    def resolve(self, recipe: Recipe, given: Architecture, profile: Profile) -> Spec:
        columns = profile.data and profile.data.columns
        if columns and len({columns.categories.get(name) for name in columns.observations}) > 1:
            raise QSWMError(
                "With a radius, all observed columns must have the same categories. Pass the codes "
                "as arrays."
            )
        count_axes(profile.observation_space, given.lattice_axes)  # refuses what isn't a lattice
        return super().resolve(recipe, given, profile)

    def encoder(
        self, settings: Architecture, observations: Codec, actions: Codec, network: Network
    ) -> Encoder:
        shape = settings.model_dump(
            include={"history", "gaps", "radius", "lattice_axes", "boundary"}
        )
        return Neighbourhoods(observations, actions, network, **shape, foresight=settings.stepless)

    def title(self, settings: Architecture) -> str:
        return (
            f"a window model with a history of {settings.history} and a radius of {settings.radius}"
        )
