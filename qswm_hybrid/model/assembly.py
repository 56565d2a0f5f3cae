"""From a model's settings and spaces to its parts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import torch
from gymnasium.spaces import Discrete, Space
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from qswm_hybrid.backends.base import Backend, HasSites, TaskShape
from qswm_hybrid.backends.sequence import SequenceBackend
from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.sites import count_axes, on_lattice
from qswm_hybrid.data.spaces import supported
from qswm_hybrid.dynamics.filtering import Filter
from qswm_hybrid.dynamics.lattice import Boundary, Lattice, require_reencode
from qswm_hybrid.dynamics.physical import Expectations, Physical, sites_of
from qswm_hybrid.dynamics.world_model import Core, Mode, Pipeline
from qswm_hybrid.networks.codecs import codec_for
from qswm_hybrid.networks.layers import Activation
from qswm_hybrid.networks.signals import Signals
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import Settings
from qswm_hybrid.training import defaults


class Architecture(Settings):
    """The settings of a model that aren't its backend's. `None` leaves the choice to the data.

    A backend without networks sees the whole history, and of these uses only `seed`.

    Attributes:
        history: the observations that the encoder sees.
        mode: how rollouts run, in training and by default afterwards.
        horizon: the steps of a training rollout.
        hidden: the widths of the encoder's hidden layers, which the head mirrors.
        activation: what stands between the layers.
        consistency: the weight of a training loss that keeps imagined states near the encodings of what followed.
        rewards, termination: whether there is a head for each; by default where the data records it.
        discount: how much less a step later counts, for the value head and in plans.
        centred: whether bits enter as -1 and 1, rather than as 0 and 1.
        physical: whether a known preparation and measurement stand in for encoder and heads (see `Physical`). Of the
            other settings, such a model uses only `horizon` and `seed`.
        frozen: whether the backend's step stays at its random start, as a control.
        stepless: whether the backend's step is left out, as a control. The encoder then sees the coming action, and
            each forecast is encoded again, so the networks do all the work.
        radius: gives each site of a lattice a register of its own, fed by the sites within this distance.
        boundary: what lies beyond a lattice's edge; "periodic" by default. See `Lattice`.
        lattice_axes: how many of an observation's axes are the lattice. A further one holds each site's values.
        seed: fixes the starting weights and the order of the batches.
    """

    history: PositiveInt | None = None
    mode: Mode | None = None
    horizon: PositiveInt | None = None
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
    radius: Annotated[NonNegativeInt, Field(le=1000)] | None = None
    boundary: Boundary | None = None
    lattice_axes: Annotated[int, Field(ge=1, le=2)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0


@contextmanager
def _seeded_backend(
    source: Backend | type[Backend], options: dict[str, Any], task: TaskShape, given: Architecture
) -> Iterator[Backend]:
    """The backend, with torch's generator at the model's seed while the parts around it are made too.

    Its step is frozen last, so that a backend instance which is refused meanwhile stays as it was.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(given.seed)
        backend = source if isinstance(source, Backend) else source(task, **options)
        yield backend
    for weight in backend.step_parameters() if given.frozen or given.stepless else ():
        weight.requires_grad_(False)


def _heads(given: Architecture, data: Trajectories | None) -> dict[str, bool]:
    """Which of the heads `rewards` and `termination` a model has."""
    recorded = {"rewards": data and data.flat_rewards, "termination": data and data.terminated}
    heads = {}
    for name, values in recorded.items():
        wanted = getattr(given, name)
        if wanted and data is not None and values is None:
            raise QSWMError(f"{name}=True needs data that records {name}, and {data.name} doesn't.")
        heads[name] = values is not None if wanted is None else wanted
    return heads


def _physical(
    source: Backend | type[Backend],
    options: dict[str, Any],
    given: Architecture,
    sites: int,
    action_space: Space | None,
    data: Trajectories | None,
) -> tuple[Core, Architecture]:
    if not issubclass(source if isinstance(source, type) else type(source), HasSites):
        raise QSWMError(
            "physical=True needs a backend that can hold the spins' own state: channel, pennylane or mps. "
            "In a comparison, write any other as in classical:physical=false."
        )
    for name, value in given:
        if (name in ("frozen", "stepless", "rewards", "termination", "radius") and value) or value == "reencode":
            raise QSWMError(f"A physical model has a step and no networks, so {name}={value!r} can't apply.")
    actions = codec_for(action_space)
    task = TaskShape(3 * sites, actions.size, isinstance(action_space, Discrete), multi_step=True, sites=sites)
    with _seeded_backend(source, options, task, given) as backend:
        horizon = given.horizon or defaults.default_physical_horizon(data, backend.budget)
    return Physical(backend, Expectations(horizon), actions), given.model_copy(update={"horizon": horizon})


def assemble(
    source: Backend | type[Backend],
    options: dict[str, Any],
    given: Architecture,
    observation_space: Space,
    action_space: Space | None,
    data: Trajectories | None,
) -> tuple[Core, Architecture]:
    """A model's parts, and its architecture with every default resolved. `data` lends only its size."""
    supported(observation_space, "observation_space")
    if action_space is not None:
        supported(action_space, "action_space")
    if given.physical:
        return _physical(source, options, given, sites_of(observation_space), action_space, data)
    if given.radius is not None:
        return _assemble_lattice(source, options, given, observation_space, action_space, data)
    if given.boundary or given.lattice_axes:
        raise QSWMError("boundary and lattice_axes describe a lattice, so they need a radius, but there is none.")
    history = given.history or defaults.default_history(data)
    if given.stepless and given.mode == "latent":
        raise QSWMError("A state that is never stepped has no latent rollout, so stepless=True needs mode='reencode'.")
    mode = given.mode or ("reencode" if given.stepless else defaults.default_mode(observation_space, action_space))
    horizon = given.horizon or defaults.default_horizon(observation_space, mode, history, data)
    observations = codec_for(observation_space, horizon=horizon, centred=given.centred)
    actions = codec_for(action_space)
    hidden = defaults.default_hidden(observations.size, data) if given.hidden is None else given.hidden
    activation = given.activation or defaults.default_activation(observation_space)
    layout: dict[str, Any] = {"history": history, "mode": mode, "hidden": hidden, "activation": activation}
    consistency = defaults.default_consistency(observation_space, mode, horizon)
    layout["consistency"] = consistency if given.consistency is None else given.consistency
    task = TaskShape(observations.size, actions.size, isinstance(action_space, Discrete), mode == "latent")
    with _seeded_backend(source, options, task, given) as backend:
        if isinstance(backend, SequenceBackend):
            if not isinstance(observation_space, Discrete):
                raise QSWMError(f"A model without networks needs Discrete observations, not {observation_space}.")
            if given.frozen or given.stepless:
                raise QSWMError("A model without networks is all step, so it can be neither frozen nor stepless.")
            return Filter(backend, observations, actions), given
        pipeline = Pipeline(backend, observations, actions, stepless=given.stepless, **layout)
        layout |= (heads := _heads(given, data))
        if any(heads.values()):
            pipeline.signals = Signals(
                backend.feature_size, observations.size, actions.size, activation, discount=given.discount, **heads
            )
    return pipeline, given.model_copy(update=layout | {"horizon": horizon})


def _assemble_lattice(
    source: Backend | type[Backend],
    options: dict[str, Any],
    given: Architecture,
    observation_space: Space,
    action_space: Space | None,
    data: Trajectories | None,
) -> tuple[Core, Architecture]:
    """The parts of a model with a radius, which are sized for one site."""
    assert given.radius is not None
    require_reencode(given.mode)
    for name, value in given:
        if name in ("consistency", "rewards", "termination") and value:
            raise QSWMError(f"With a radius there is no state of the whole lattice, so {name}={value} can't apply.")
    if data and data.columns and len({data.columns.categories.get(name) for name in data.columns.observations}) > 1:
        raise QSWMError("With a radius, all observed columns must have the same categories. Pass the codes as arrays.")
    axes = count_axes(observation_space, given.lattice_axes)
    horizon = given.horizon or defaults.default_lattice_horizon(observation_space)
    site = codec_for(on_lattice(observation_space, axes), horizon=horizon, centred=given.centred)
    actions, seen = codec_for(action_space), site.size * (2 * given.radius + 1) ** axes
    layout: dict[str, Any] = {"radius": given.radius, "lattice_axes": axes, "boundary": given.boundary or "periodic"}
    layout["history"] = given.history or defaults.default_lattice_history(observation_space, data)
    layout["hidden"] = defaults.default_hidden(seen, None) if given.hidden is None else given.hidden
    layout["activation"] = given.activation or defaults.default_activation(observation_space)
    task = TaskShape(site.size, actions.size, isinstance(action_space, Discrete))
    with _seeded_backend(source, options, task, given) as backend:
        if isinstance(backend, SequenceBackend):
            raise QSWMError(f"A model without networks has no encoder, so it can't take radius={given.radius}.")
        lattice = Lattice(backend, site, actions, stepless=given.stepless, **layout)
    return lattice, given.model_copy(update=layout | {"mode": "reencode", "horizon": horizon})
