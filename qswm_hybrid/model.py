"""QSWM: the one class that users hold."""

import copy
import os
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Self

import torch
from gymnasium.spaces import Discrete, Space
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.distributions import Distribution

from qswm_hybrid.backends import backend_class
from qswm_hybrid.backends.base import Backend, HasDensityMatrix, Simulated, TaskShape
from qswm_hybrid.checkpoint import read_checkpoint, write_checkpoint
from qswm_hybrid.data import Batch, Columns, Trajectories, Windows
from qswm_hybrid.data.spaces import space_from_json, space_to_json, supported
from qswm_hybrid.errors import QSWMError
from qswm_hybrid.evaluation import score
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.networks.codecs import Codec, codec_for
from qswm_hybrid.networks.layers import Activation
from qswm_hybrid.pipeline import Mode, Pipeline
from qswm_hybrid.settings import Settings, require_known
from qswm_hybrid.training import defaults
from qswm_hybrid.training.loop import Training, TrainingLog, train


class Architecture(Settings):
    """The settings of a model that aren't its backend's. `None` leaves the choice to the data.

    Attributes:
        history: the observations that the encoder sees.
        mode: how rollouts run, in training and by default afterwards.
        horizon: the steps of a training rollout.
        hidden: the widths of the encoder's hidden layers, which the head mirrors.
        activation: what stands between the layers.
        centred: whether bits enter as -1 and 1, rather than as 0 and 1.
        frozen: whether the backend's step stays at its random start, as a control.
        seed: fixes the starting weights and the order of the batches.
    """

    history: PositiveInt | None = None
    mode: Mode | None = None
    horizon: PositiveInt | None = None
    hidden: tuple[PositiveInt, ...] | None = None
    activation: Activation | None = None
    centred: bool = True
    frozen: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0


class QSWM(nn.Module, Forecaster):
    """A world model: a classical encoder, a latent backend, and classical heads.

        rho_t = E(h_t),   rho_{t+1} = T_{a_t}(rho_t),   o_{t+1} ~ M(rho_{t+1})

    Args:
        backend: a name from `qswm list`, or a `Backend` class or instance of your own.
        observation_space: builds the model at once. Without it, the first `fit` takes the spaces from its data.
        action_space: the actions of a model that is built at once.
        **settings: those of `Architecture`, and the backend's own, such as `dim`.

    >>> from qswm_hybrid import load_data
    >>> data = load_data("eca:rule=30,cells=8,episodes=20")
    >>> model = QSWM(backend="channel", dim=4)
    >>> log = model.fit(data, epochs=1, progress=False)
    >>> model.rollout(data.observations[:, :4], horizon=10).shape
    torch.Size([20, 10, 8])
    """

    def __init__(
        self,
        backend: str | Backend | type[Backend] = "complex",
        *,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        own = {name: settings.pop(name) for name in Architecture.model_fields if name in settings}
        self.architecture = Architecture(**own)
        self.backend_name = backend if isinstance(backend, str) else None
        source = backend_class(backend) if isinstance(backend, str) else backend
        if not (isinstance(source, Backend) or (isinstance(source, type) and issubclass(source, Backend))):
            raise QSWMError(f"backend must be a name, or a Backend class or instance, not {backend!r}.")
        options = {name: value for name, value in settings.items() if value is not None}
        require_known(options, source if isinstance(source, type) else None, also=Architecture.model_fields)
        self._recipe = (source, options)  # in a tuple, so that an instance is no submodule twice over
        self.observation_space = self.action_space = None
        self.columns: Columns | None = None
        self.calibrated = False
        self.register_module("pipeline", None)
        self.register_buffer("_anchor", torch.empty(0), persistent=False)  # follows .to() before there are weights
        if observation_space is not None:
            self._build(observation_space, action_space, None)
        elif action_space is not None:
            raise QSWMError("An action_space was given, but no observation_space.")

    pipeline: Pipeline | None
    _anchor: Tensor

    def _build(self, observation_space: Space, action_space: Space | None, data: Trajectories | None) -> None:
        supported(observation_space, "observation_space")
        if action_space is not None:
            supported(action_space, "action_space")
        given = self.architecture
        history = given.history or defaults.default_history(data)
        mode = given.mode or defaults.default_mode(observation_space, action_space)
        horizon = given.horizon or defaults.default_horizon(observation_space, mode, history, data)
        observations = codec_for(observation_space, horizon=horizon, centred=given.centred)
        actions = codec_for(action_space)
        hidden = defaults.default_hidden(observations.size, data) if given.hidden is None else given.hidden
        activation = given.activation or defaults.default_activation(observation_space)
        task = TaskShape(observations.size, actions.size, isinstance(action_space, Discrete), mode == "latent")
        source, options = self._recipe
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(given.seed)
            backend = source if isinstance(source, Backend) else source(task, **options)
            pipeline = Pipeline(
                backend, observations, actions, history=history, mode=mode, hidden=hidden, activation=activation
            )
        for weight in backend.step_parameters() if given.frozen else ():
            weight.requires_grad_(False)
        self.pipeline = pipeline.to(self._anchor)
        self.observation_space, self.action_space = observation_space, action_space
        resolved = {"history": history, "mode": mode, "horizon": horizon, "hidden": hidden, "activation": activation}
        self.architecture = given.model_copy(update=resolved)

    def build_for(self, data: Trajectories) -> Self:
        """Make the weights, unless there are some, with the spaces of `data` and the defaults for its size."""
        if self.pipeline is None:
            self._build(data.observation_space, data.action_space, data)
        return self

    @property
    def _built(self) -> Pipeline:
        if self.pipeline is None:
            raise QSWMError("The model is not fitted yet. Call fit(data), or give observation_space= to build it.")
        return self.pipeline

    @property
    def backend(self) -> Backend:
        """The latent backend."""
        return self._built.backend

    @property
    def history(self) -> int:
        return self._built.history

    @property
    def codec(self) -> Codec:
        return self._built.observations

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    @property
    def precision(self) -> torch.dtype:
        return self._anchor.dtype

    @property
    def parameter_count(self) -> int:
        """The real numbers that training changes."""
        return sum(weight.numel() for weight in self._built.parameters() if weight.requires_grad)

    def conformed(self, data: Trajectories) -> Trajectories:
        self._built  # noqa: B018  refuses an unfitted model
        data = super().conformed(data)
        if self.columns is not None and data.columns is not None:
            self.columns.require_match(data.columns)
        return data

    def _windows(self, data: Trajectories, most: int | None = None) -> Windows:
        windows = Windows(self.conformed(data), self.history, self.architecture.horizon or 1)
        return windows.sample(most, self.architecture.seed)

    def _calibrate(self, data: Trajectories) -> None:
        """Standardise by the first data that the model trains on, and by nothing else."""
        if not self.calibrated:
            self._built.observations.calibrate(data.flat_observations)
            if data.flat_actions is not None:
                self._built.actions.calibrate(data.flat_actions)
            self.columns, self.calibrated = data.columns, True

    def fit(self, data: Trajectories, *, validation: float | Trajectories | None = 0.1, **settings: Any) -> TrainingLog:
        """Train on rollouts, and keep the weights that did best on held-out data. A second call trains on from there.

        Args:
            data: the trajectories to learn from.
            validation: the share of `data` to hold out (its last episodes, or the end of one record), or other
                trajectories. With None or 0, all data trains and the last weights are kept.
            **settings: those of `Training`, such as `epochs` and `learning_rate`.
        """
        training = Training(**settings)
        if not isinstance(data, Trajectories):
            raise QSWMError(f"data must be Trajectories, as load_data returns, not {type(data).__name__}.")
        if validation and not isinstance(validation, Trajectories):
            if not (isinstance(validation, float) and 0 < validation < 1):
                raise QSWMError(f"validation must be a share below 1, Trajectories or None, not {validation!r}.")
            data, validation = data.split(1 - validation)
            validation.name = f"the validation part of {data.name}"
        before = (self.pipeline, self.architecture, self.observation_space, self.action_space, self.calibrated)
        try:
            windows = self.build_for(data)._windows(data, training.windows)
            self._calibrate(windows.data)
            held_out = self._windows(validation, training.windows) if isinstance(validation, Trajectories) else None
            return train(self._built, windows, held_out, training, self.architecture.seed)
        except QSWMError:  # a model whose first fit failed must not pass for a fitted one
            self.pipeline, self.architecture, self.observation_space, self.action_space, self.calibrated = before
            self.columns = self.columns if self.calibrated else None
            raise
        finally:
            self.train(self.training)

    def batches(self, data: Trajectories, batch_size: int = 128) -> Iterator[Batch]:
        """One epoch of shuffled training batches for `loss`."""
        windows = self._windows(data)
        self._calibrate(windows.data)
        return windows.shuffled(batch_size)

    def loss(self, batch: Batch | Trajectories) -> Tensor:
        """The training loss of a batch from `batches`, or of all windows of some trajectories."""
        if not isinstance(batch, Batch):
            windows = self._windows(batch)
            if self.training and torch.is_grad_enabled():
                self._calibrate(windows.data)
            batch = windows[:]
        return self._built.loss(batch)

    forward = loss

    def forecast(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None = None
    ) -> Distribution:
        return self._built.forecast(history, past_actions, actions, mode)

    def evaluate(
        self,
        data: Trajectories,
        horizons: Sequence[int] | None = None,
        *,
        mode: Mode | None = None,
        first: bool = False,
    ) -> dict[str, float]:
        """The metrics of `evaluation.score`, and the number of `parameters`."""
        return score(self, data, horizons, mode=mode, first=first) | {"parameters": float(self.parameter_count)}

    @torch.no_grad()
    def encode_latent(self, history: Any, past_actions: Any = None) -> Tensor:
        """The real features of the state before the step, of shape (episodes, features)."""
        return self.backend.readout(self._built.state(*self.window(history, past_actions)))

    @torch.no_grad()
    def density_matrix(self, history: Any, past_actions: Any = None) -> Tensor:
        """The state before the step, of shape (episodes, dim, dim)."""
        if not isinstance(self.backend, HasDensityMatrix):
            raise QSWMError(f"The {self._label} backend's state is not a quantum state, so it has no density matrix.")
        return self.backend.density_matrix(self._built.state(*self.window(history, past_actions)))

    @property
    def _label(self) -> str:
        return self.backend_name or type(self.backend).__name__

    def on(self, simulator: Any, **options: Any) -> Self:
        """A new model with the same weights that runs on another simulator."""
        if not isinstance(self.backend, Simulated):
            raise QSWMError(f"The {self._label} backend is not a circuit, so it has no simulator to change.")
        return copy.deepcopy(self, {id(self.backend): self.backend.on(simulator, **options)})

    def get_extra_state(self) -> Tensor:
        """Puts `calibrated` in the state dict, beside the scaling that it vouches for."""
        return torch.tensor(self.calibrated)

    def set_extra_state(self, state: Tensor) -> None:
        self.calibrated = bool(state)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights, settings, spaces, scaling and column names to one file, atomically."""
        spaces = {"observation_space": self.observation_space, "action_space": self.action_space}
        description = {
            "backend": self.backend_name,
            "settings": self.architecture.model_dump(mode="json") | getattr(self.backend, "settings", {}),
            "spaces": {name: space_to_json(space) for name, space in spaces.items() if space is not None},
            "columns": self.columns and self.columns.model_dump(mode="json"),
            "calibrated": self.calibrated,
        }
        write_checkpoint(path, self._built.state_dict(), description)

    @classmethod
    def load(cls, path: str | os.PathLike[str], backend: Backend | type[Backend] | None = None) -> Self:
        """Read a saved model. No code comes from the file, so a `backend` of your own must be passed again."""
        tensors, description = read_checkpoint(path)
        try:
            source = backend or description["backend"]
            if source is None:
                raise QSWMError("it was saved with a backend of your own. Pass that as QSWM.load(path, backend=...).")
            settings = description["settings"]
            if isinstance(source, Backend):
                settings = {name: settings[name] for name in Architecture.model_fields}
            spaces = {name: space_from_json(space) for name, space in description["spaces"].items()}
            model = cls(source, **spaces, **settings)
            model.to(next(tensor.dtype for tensor in tensors.values() if tensor.is_floating_point()))
            model._built.load_state_dict(tensors)
            model.columns = description["columns"] and Columns(**description["columns"])
            model.calibrated = description["calibrated"]
        except (KeyError, TypeError, ValueError, RuntimeError, StopIteration) as error:
            raise QSWMError(f"Can't load {path}: {error}") from error
        return model
