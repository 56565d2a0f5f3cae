"""From a model's settings and spaces to its parts."""

from typing import Annotated, Any

import torch
from gymnasium.spaces import Discrete, Space
from pydantic import Field, NonNegativeFloat, PositiveInt

from qswm_hybrid.backends.base import Backend, TaskShape
from qswm_hybrid.backends.sequence import SequenceBackend
from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.spaces import supported
from qswm_hybrid.errors import QSWMError
from qswm_hybrid.filtering import Filter
from qswm_hybrid.networks.codecs import codec_for
from qswm_hybrid.networks.layers import Activation
from qswm_hybrid.pipeline import Core, Mode, Pipeline
from qswm_hybrid.settings import Settings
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
        centred: whether bits enter as -1 and 1, rather than as 0 and 1.
        frozen: whether the backend's step stays at its random start, as a control.
        seed: fixes the starting weights and the order of the batches.
    """

    history: PositiveInt | None = None
    mode: Mode | None = None
    horizon: PositiveInt | None = None
    hidden: tuple[PositiveInt, ...] | None = None
    activation: Activation | None = None
    consistency: NonNegativeFloat | None = None
    centred: bool = True
    frozen: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0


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
    history = given.history or defaults.default_history(data)
    mode = given.mode or defaults.default_mode(observation_space, action_space)
    horizon = given.horizon or defaults.default_horizon(observation_space, mode, history, data)
    observations = codec_for(observation_space, horizon=horizon, centred=given.centred)
    actions = codec_for(action_space)
    hidden = defaults.default_hidden(observations.size, data) if given.hidden is None else given.hidden
    activation = given.activation or defaults.default_activation(observation_space)
    layout: dict[str, Any] = {"history": history, "mode": mode, "hidden": hidden, "activation": activation}
    consistency = defaults.default_consistency(observation_space, mode, horizon)
    layout["consistency"] = consistency if given.consistency is None else given.consistency
    task = TaskShape(observations.size, actions.size, isinstance(action_space, Discrete), mode == "latent")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(given.seed)
        backend = source if isinstance(source, Backend) else source(task, **options)
        if isinstance(backend, SequenceBackend):
            if not isinstance(observation_space, Discrete):
                raise QSWMError(f"A model without networks needs Discrete observations, not {observation_space}.")
            if given.frozen:
                raise QSWMError("A model without networks is all step, so frozen=True would leave nothing to train.")
            return Filter(backend, observations, actions), given
        pipeline = Pipeline(backend, observations, actions, **layout)
    for weight in backend.step_parameters() if given.frozen else ():
        weight.requires_grad_(False)
    return pipeline, given.model_copy(update=layout | {"horizon": horizon})
