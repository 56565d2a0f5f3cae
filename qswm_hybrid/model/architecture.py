"""The settings that shape a model, and those of its backend."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
)
from torch import nn

from qswm_hybrid.backends import backend_class
from qswm_hybrid.backends.base import Backend, TaskShape
from qswm_hybrid.backends.sequence import SequenceBackend
from qswm_hybrid.dynamics.encoders import Mode
from qswm_hybrid.dynamics.lattice import Boundary
from qswm_hybrid.networks.layers import Activation
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.parts import Part
from qswm_hybrid.support.settings import Settings, checked, require_known

LINDBLAD = "lindblad"


def _factory(given: object) -> Part | None:
    if isinstance(given, nn.Module) or not (given is None or callable(given)):
        raise QSWMError(
            f"give a function that makes a torch.nn.Module, not a {type(given).__name__}. The "
            "model calls encoder(shape, size) and decoder(size, shape), once for each set of "
            "weights that it trains."
        )
    return given if given is None or isinstance(given, Part) else Part(given)


_Factory = Annotated[Part | None, BeforeValidator(_factory), Field(exclude=True)]


class Architecture(Settings):
    """The settings of a model that aren't its backend's. `None` leaves the choice to the data.

    A backend without networks sees the whole history, and of these uses only `seed`.

    Attributes:
        recurrent: whether the state is carried from observation to observation, rather than
            prepared from a window.
        history: the observations in a window, or the fewest that a recurrent model's forecast
            starts from.
        gaps: whether a window model is told which values are missing; by default where the data
            lacks some.
        mode: how rollouts run, in training and by default afterwards.
        horizon: the steps of a training rollout.
        encoder: `encoder(shape, size)` makes a module of your own from (batch, *shape) to (batch,
            size). `shape` is that of a window of standardised observations (see `Form.stacked`).
        decoder: `decoder(size, shape)` makes one from (batch, size) to (batch, *shape):
            standardised means, or logits.
        convolutional: whether the built-in networks are those for images; by default where the
            observations are.
        hidden: the widths of the encoder's hidden layers, which the head mirrors.
        activation: what stands between the layers.
        consistency: the weight of a training loss that keeps imagined states near the encodings of
            what followed.
        rewards, termination: whether there is a head for each; by default where the data records
            it.
        discount: how much less a step later counts, for the value head and in plans.
        centred: whether bits enter as -1 and 1, rather than as 0 and 1.
        physical: whether a known preparation and measurement stand in for encoder and heads (see
            `Physical`). Of the other settings, such a model uses only `horizon` and `seed`.
        frozen: whether the backend's step stays at its random start, as a control.
        stepless: whether the backend's step is left out, as a control. The encoder then sees the
            coming action, and each forecast is encoded again, so the networks do all the work.
        changes: whether the model observes and forecasts each real value's change since the last
            step.
        season: the steps of a season. The model then works with the change since one season ago.
            See `Baseline`.
        slow: whether the state changes little in a step. By default it does for a record that
            changes little.
        wide_start: whether a recurrent step with discrete actions starts far from the identity. A
            default `fit` of symbols tries both.
        shortcut: whether a recurrent model's encoder and head have a linear term beside their
            hidden layers.
        radius: gives each site of a lattice a register of its own, fed by the sites within this
            distance.
        boundary: what lies beyond a lattice's edge; "periodic" by default. See `Lattice`.
        lattice_axes: how many of an observation's axes are the lattice. A further one holds each
            site's values.
        steered: whether a small network steers the state by feedback (see `Steering`). A default
            `fit` of a series makes such a model.
        order: the numbers of a steered model's state that its network reads and sets.
        delay: the dead time of a steered model, in steps.
        seed: fixes the starting weights and the order of the batches.
    """

    recurrent: bool | None = None
    history: PositiveInt | None = None
    gaps: bool | None = None
    mode: Mode | None = None
    horizon: PositiveInt | None = None
    encoder: _Factory = None
    decoder: _Factory = None
    convolutional: bool | None = None
    hidden: Annotated[tuple[PositiveInt, ...], Field(max_length=100)] | None = None
    activation: Activation | None = None
    consistency: NonNegativeFloat | None = None
    rewards: bool | None = None
    termination: bool | None = None
    discount: Annotated[float, Field(gt=0, lt=1)] = 0.95
    centred: bool = True
    physical: bool = False
    frozen: bool = False
    stepless: bool = False
    changes: bool | None = None
    season: Annotated[NonNegativeInt, Field(le=10_000)] | None = None
    slow: bool | None = None
    wide_start: bool | None = None
    shortcut: bool | None = None
    radius: Annotated[NonNegativeInt, Field(le=1000)] | None = None
    boundary: Boundary | None = None
    lattice_axes: Annotated[int, Field(ge=1, le=2)] | None = None
    steered: bool | None = None
    order: Annotated[PositiveInt, Field(le=64)] | None = None
    delay: Annotated[NonNegativeInt, Field(le=1000)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    @property
    def lags(self) -> int:
        """The observations that the baseline looks back over."""
        return bool(self.changes) + (self.season or 0)

    @property
    def least_history(self) -> int:
        """The history that the baseline needs.

        A window must also have an observation left to encode.
        """
        return self.lags + (not self.recurrent)

    @property
    def layers(self) -> tuple[tuple[int, ...], Activation]:
        """The resolved `hidden` and `activation`."""
        assert self.hidden is not None
        assert self.activation is not None
        return self.hidden, self.activation

    @field_validator("season", mode="before")
    @classmethod
    def _counts_steps(cls, season: Any) -> Any:
        if season is True:
            raise QSWMError(
                "give the steps of a season, such as 12, or leave it out to have it found."
            )
        return season

    def refuse(self, names: Iterable[str], reason: str) -> None:
        """Raise if any of these settings is switched on, since for `reason` it can't apply."""
        for name in names:
            if value := getattr(self, name):
                raise QSWMError(f"{reason}, so {name}={value!r} can't apply.")

    def completed(self, **chosen: Any) -> "Architecture":
        """With these values for the settings that were left open."""
        return self.model_copy(
            update={name: value for name, value in chosen.items() if getattr(self, name) is None}
        )


@checked
def _is_on(*, measured: bool) -> bool:
    """Read the setting, which may have come as text."""
    return measured


@dataclass(frozen=True)
class Recipe:
    """What a backend is made from, once its task is known.

    Attributes:
        backend: a registered name, a class or an instance.
        options: the keywords of that class.
    """

    backend: str | Backend | type[Backend]
    options: dict[str, Any]

    def __post_init__(self) -> None:
        # Only the class of a measured circuit has this keyword.
        if self.name and not _is_on(measured=self.options.get("measured") or False):
            self.options.pop("measured", None)

    @property
    def name(self) -> str | None:
        """The name of a built-in backend."""
        return self.backend if isinstance(self.backend, str) else None

    @property
    def label(self) -> str:
        """What messages call the backend."""
        return self.name or getattr(self.backend, "__name__", type(self.backend).__name__)

    def source(self, *, physical: bool = False, recurrent: bool = False) -> Backend | type[Backend]:
        """Return the class that serves in this mode, or the instance that was given."""
        if self.name == LINDBLAD:  # it stands above the other backends, and takes a while to import
            from qswm_hybrid.lindblad.qubit import DrivenQubit

            return DrivenQubit
        if isinstance(self.backend, str):
            measured = bool(self.options.get("measured"))
            return backend_class(self.backend, physical, recurrent, measured)
        return self.backend

    def is_a(self, ability: type, *, physical: bool = False) -> bool:
        """Return whether the backend has a base class or follows a protocol."""
        source = self.source(physical=physical)
        return issubclass(source if isinstance(source, type) else type(source), ability)

    def check(self, given: Architecture) -> None:
        """Refuse what is no backend, and any setting that the backend doesn't have."""
        source = self.source(physical=given.physical, recurrent=bool(given.recurrent))
        if not self.is_a(Backend):
            raise QSWMError(
                f"backend must be a name, or a Backend class or instance, not {source!r}."
            )
        if self.is_a(SequenceBackend) and self.options.get("measured"):
            given.refuse(["physical"], "A measured circuit observes symbols")
            if names := sorted(self.options.keys() & {"simulator", "shots", "noise"}):
                raise QSWMError(
                    f"A measured circuit is fitted as tensors, so it takes no {names[0]}. Give "
                    "that to model.on(...) afterwards."
                )
        if given.recurrent and source is not (window := self.source()):
            usual, own = (inspect.signature(each).parameters.keys() for each in (window, source))
            if names := sorted((usual - own) & self.options.keys()):
                raise QSWMError(
                    f"{names[0]} is a setting of a window model, so it can't go with "
                    "recurrent=True."
                )
        constructor = source if isinstance(source, type) else None
        require_known(self.options, constructor, also=[*Architecture.model_fields, "gates"])

    def make(self, task: TaskShape) -> Backend:
        """Return the backend for a task."""
        source = self.source(physical=task.sites is not None, recurrent=task.recurrent)
        return source if isinstance(source, Backend) else source.for_task(task, **self.options)
