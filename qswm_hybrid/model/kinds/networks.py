"""What the kinds with a learned encoder and head share: some defaults, their parts and a race."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any, ClassVar

from torch import nn

from qswm_hybrid.data.images import is_image
from qswm_hybrid.data.profile import MOST_SERIES_ELEMENTS, Profile
from qswm_hybrid.data.sites import on_lattice
from qswm_hybrid.dynamics.encoders import Encoder, Network
from qswm_hybrid.dynamics.world_model import Stepless, WorldModel
from qswm_hybrid.model.architecture import Architecture, Recipe
from qswm_hybrid.model.kinds.base import Kind, Rule, task_for
from qswm_hybrid.model.kinds.transforms import TRANSFORMS, baseline_for, open_transforms
from qswm_hybrid.networks.choice import codec_for
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.networks.convolutions import image_decoder, image_encoder
from qswm_hybrid.networks.layers import perceptron
from qswm_hybrid.networks.shaped import Form, ShapedDecoder, ShapedEncoder, Sight
from qswm_hybrid.networks.signals import Signals
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.training.search import Search, race_reals

_IMAGE_CONTENT = 64  # the numbers that a backend takes an image for, when it chooses its size


def _observation_codec(settings: Architecture, profile: Profile) -> Codec:
    site = on_lattice(profile.observation_space, settings.lattice_axes or 0)
    return codec_for(
        site,
        horizon=settings.horizon or 1,
        centred=settings.centred,
        images=bool(settings.convolutional),
    )


def _hidden(settings: Architecture, profile: Profile) -> tuple[int, ...]:
    if settings.convolutional:
        return (128,)
    codec = _observation_codec(settings, profile)
    neighbours = (2 * (settings.radius or 0) + 1) ** (settings.lattice_axes or 0)
    numbers = neighbours * (codec.elements if settings.recurrent else codec.size)
    data = None if settings.lattice_axes else profile.data
    least = 32 if data is not None and data.lengths.sum() < 5000 else 64
    return (min(max(least, 5 * numbers), 512),)


def _recorded(head: str, profile: Profile) -> bool:
    """Return whether the data records what the head `rewards` or `termination` learns from."""
    data = profile.data
    values = data and (data.flat_rewards if head == "rewards" else data.terminated)
    return values is not None


def off(setting: str) -> Rule:
    """Return the rule that switches a setting off."""
    return Rule(setting, "false for this kind", lambda *_: False)


CONVOLUTIONAL = Rule(
    "convolutional", "true for images", lambda _, profile: is_image(profile.observation_space)
)
GAPS = Rule("gaps", "true where values are missing", lambda _, profile: profile.has_gaps)
LAYERS = (
    Rule(
        "hidden",
        "one layer of 5 units a number observed, from 64 (32 for under 5,000 steps) to 512; 128 "
        "for images",
        _hidden,
    ),
    Rule(
        "activation",
        "`silu`, which is smooth, for real values; `relu`, which learns logic sooner, for symbols",
        lambda _, profile: "silu" if profile.has_reals else "relu",
    ),
)
HEADS = (
    Rule("rewards", "true where the data has them", lambda _, data: _recorded("rewards", data)),
    Rule(
        "termination",
        "true where the data records it",
        lambda _, profile: _recorded("termination", profile),
    ),
)


class NetworkKind(Kind):
    """A kind whose backend stands between an encoder and heads. A subclass gives the encoder."""

    takes: ClassVar[Sequence[str]] = (
        "encoder",
        "decoder",
        "discount",
        "centred",
        "frozen",
        *TRANSFORMS,
        "seed",
    )

    @abstractmethod
    def encoder(
        self, settings: Architecture, observations: Codec, actions: Codec, network: Network
    ) -> Encoder:
        """Return the encoder, whose layers `network` makes."""

    def build(self, recipe: Recipe, settings: Architecture, profile: Profile) -> WorldModel:
        assert settings.mode
        observations = _observation_codec(settings, profile)
        actions = codec_for(profile.action_space)
        if not Form.of(observations).is_grid:
            why = f"An observation of shape {observations.shape} is no grid"
            settings.refuse(["convolutional"], why)
        for head in ("rewards", "termination"):
            if (
                getattr(settings, head)
                and profile.data is not None
                and not _recorded(head, profile)
            ):
                raise QSWMError(
                    f"{head}=True needs data that records {head}, and {profile.data.name} doesn't."
                )
        recurrent = bool(settings.recurrent)
        task = task_for(
            profile,
            min(observations.size, _IMAGE_CONTENT) if settings.convolutional else observations.size,
            multi_step=recurrent or settings.mode == "latent",
            recurrent=recurrent,
            slow=bool(settings.slow),
            wide_start=bool(settings.wide_start),
        )
        baseline = baseline_for(settings, observations)
        backend = recipe.make(task)
        # The last entry of a recurrent backend's evidence is a flag, which no network gives.
        network = partial(_encoder_layers, settings, backend.evidence_size - recurrent)
        encoder = self.encoder(settings, observations, actions, network)
        decoder = _decoder(settings, backend.feature_size, Form.of(observations))
        model = (Stepless if settings.stepless else WorldModel)(
            observations,
            actions,
            backend,
            encoder,
            decoder,
            baseline=baseline,
            signals=_signals(settings, backend.feature_size, observations, actions),
            mode=settings.mode,
            consistency=settings.consistency or 0.0,
        )
        model.decodes_as_it_goes = not isinstance(decoder, ShapedDecoder)
        return model

    def searches(self, settings: Architecture, model: WorldModel) -> bool:
        """Real values gain from the right settings."""
        if model.signals or model.free_axes or settings.convolutional:
            return False
        has_reals = any(model.observations.real_parts())
        return has_reals and model.observations.elements <= MOST_SERIES_ELEMENTS

    def plan(
        self, given: Architecture, usual: Architecture, profile: Profile
    ) -> tuple[Architecture, Search]:
        shared, transforms = open_transforms(given, usual, profile)
        modes: list[dict[str, Any]] = [{"mode": "latent"}, {"mode": "reencode"}]
        if given.mode or given.stepless:
            modes = [{}]
        choices = [transform | mode for transform, mode in product(transforms, modes)]
        varied = {"slow": not usual.slow} if given.slow is None else {}
        return shared, partial(race_reals, choices, varied)


def _encoder_layers(settings: Architecture, size: int, sight: Sight) -> nn.Sequential:
    """Return the user's layers, convolutions or a perceptron."""
    hidden, activation = settings.layers
    if not (settings.encoder or settings.convolutional):
        shortcut = bool(settings.recurrent and settings.shortcut)
        return perceptron([sight.size, *hidden, size], activation, shortcut)
    factory = settings.encoder or partial(image_encoder, hidden=hidden, activation=activation)
    return nn.Sequential(ShapedEncoder(factory, sight, size, activation))


def _decoder(settings: Architecture, size: int, form: Form) -> nn.Module:
    hidden, activation = settings.layers
    if not (settings.decoder or settings.convolutional):
        return perceptron([size, *reversed(hidden), form.size], activation, bool(settings.shortcut))
    factory = settings.decoder or partial(image_decoder, hidden=hidden, activation=activation)
    return ShapedDecoder(factory, size, form)


def _signals(
    settings: Architecture, features: int, observations: Codec, actions: Codec
) -> Signals | None:
    if not (settings.rewards or settings.termination):
        return None
    heads = settings.model_dump(include={"rewards", "termination", "discount"})
    sizes = features, observations.size, actions.size
    return Signals(*sizes, settings.layers[1], **heads, remembers=bool(settings.recurrent))
