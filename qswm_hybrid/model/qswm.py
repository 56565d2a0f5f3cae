"""QSWM: the one class that users hold."""

import copy
import functools
import os
import sys
import time
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast, get_args

import torch
from gymnasium.spaces import Box, Discrete, Space
from torch import Tensor, nn
from torch.distributions import Distribution

from qswm_hybrid.backends import backend_class
from qswm_hybrid.backends.base import Backend, HasDensityMatrix, Simulated, Truncates
from qswm_hybrid.backends.instrument import Instrument
from qswm_hybrid.circuits import SIMULATORS
from qswm_hybrid.data import Batch, Columns, Counts, Trajectories, Windows
from qswm_hybrid.data.spaces import covering, space_from_json, space_to_json, supported
from qswm_hybrid.dynamics.filtering import Filter
from qswm_hybrid.dynamics.physical import Physical
from qswm_hybrid.dynamics.world_model import Core, Mode
from qswm_hybrid.evaluation import score
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.model.assembly import Architecture, assemble
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.networks.layers import rebuilding
from qswm_hybrid.networks.modes import evaluating
from qswm_hybrid.networks.signals import Outcome
from qswm_hybrid.quantum.processes import Process
from qswm_hybrid.support.checkpoint import read_checkpoint, write_checkpoint
from qswm_hybrid.support.errors import QSWMError, unknown
from qswm_hybrid.support.settings import checked, require_known
from qswm_hybrid.tomography import GateSet
from qswm_hybrid.training.likelihood import maximise
from qswm_hybrid.training.loop import Training, TrainingLog, train
from qswm_hybrid.training.resumption import Resumption

# The backends that can model counts, with the gates that each has by default.
_GATES = {"channel": "cptp", "instrument": "cptp", "hmm": "classical"}
# What the constructors raise for a description that `save` didn't write.
_MALFORMED = (
    ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, StopIteration, TypeError, ValueError
)  # fmt: skip
# What a first fit sets, and a failed one takes back.
_FITTED = ("core", "architecture", "observation_space", "action_space", "action_range", "columns", "calibrated")
_ATTRIBUTES = (*_FITTED, "backend_name", "gates", "gate_set", "training")
# The constructor keeps these keywords for itself, so a backend's settings of the same names are saved apart.
_RESERVED = (*Architecture.model_fields, "backend", "observation_space", "action_space", "gates")

P = ParamSpec("P")
R = TypeVar("R")


def _in_evaluation_mode(method: Callable[Concatenate["QSWM", P], R]) -> Callable[Concatenate["QSWM", P], R]:
    @functools.wraps(method)
    def call(self: "QSWM", /, *args: P.args, **kwargs: P.kwargs) -> R:
        with evaluating(self):
            return method(self, *args, **kwargs)

    return call


def _known_mode(mode: Mode | None) -> Mode | None:
    if mode is not None and mode not in get_args(Mode):
        raise unknown("mode", mode, get_args(Mode))
    return mode


class QSWM(nn.Module, Forecaster):
    """A world model: a classical encoder, a latent backend, and classical heads.

        rho_t = E(h_t),   rho_{t+1} = T_{a_t}(rho_t),   o_{t+1} ~ M(rho_{t+1})

    Args:
        backend: a name from `qswm list`, or a `Backend` class or instance of your own.
        observation_space: builds the model at once. Without it, the first `fit` takes the spaces from its data.
        action_space: the actions of a model that is built at once.
        gates: for `Counts` from a device, what the gates may be: "cptp" (the default), "unitary", "depolarised" or
            "classical". The fitted device is then `gate_set`.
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
        backend: str | Backend | type[Backend] = "channel",
        *,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        gates: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        own = {name: settings.pop(name) for name in Architecture.model_fields if name in settings}
        self.architecture = Architecture(**own)
        self.backend_name = backend if isinstance(backend, str) else None
        source = backend_class(backend, self.architecture.physical) if isinstance(backend, str) else backend
        if not (isinstance(source, Backend) or (isinstance(source, type) and issubclass(source, Backend))):
            raise QSWMError(f"backend must be a name, or a Backend class or instance, not {backend!r}.")
        options = {name: value for name, value in settings.items() if value is not None}
        require_known(options, source if isinstance(source, type) else None, also=[*Architecture.model_fields, "gates"])
        self._recipe = (source, options)  # in a tuple, so that an instance is no submodule twice over
        self.observation_space = self.action_space = None
        self.action_range: Box | None = None  # the least and the greatest real actions that it has trained on
        self.columns: Columns | None = None
        self.calibrated = False
        self.gates = gates
        self.register_module("core", None)
        self.register_module("gate_set", None)
        self.register_buffer("_anchor", torch.empty(0), persistent=False)  # follows .to() before there are weights
        if observation_space is not None:
            actions = None if action_space is None else supported(action_space, "action_space")
            self._build(supported(observation_space, "observation_space"), actions, None)
        elif action_space is not None:
            raise QSWMError("An action_space was given, but no observation_space.")

    core: Core | None
    gate_set: GateSet | None
    _anchor: Tensor

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuse what would have no effect, such as `model.encoder = ...`. A subclass may add what it likes."""
        method = callable(getattr(QSWM, name, None))
        if type(self) is QSWM and not (name.startswith("_") or name in _ATTRIBUTES or method):
            raise QSWMError(
                f"Setting model.{name} would have no effect. Give settings and a backend of your own to QSWM(...). "
                "The networks of a built model are model.core.encoder and model.core.head."
            )
        super().__setattr__(name, value)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """torch passes over the keys of a submodule that is None, and would report that all had matched."""
        for name in ("core", "gate_set"):
            if getattr(self, name) is None and any(key.startswith(f"{prefix}{name}.") for key in state_dict):
                raise QSWMError(
                    "The model isn't built to hold these weights. Call build_for(data) first, or give "
                    "observation_space=, or use save and QSWM.load."
                )
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _build(self, observation_space: Space, action_space: Space | None, data: Trajectories | None) -> None:
        if self.gates is not None or self.gate_set is not None:
            raise QSWMError("This model is one of a device's gates, so its data must be counts, not trajectories.")
        core, self.architecture = assemble(*self._recipe, self.architecture, observation_space, action_space, data)
        if isinstance(core, Filter):  # a likelihood is a product of very many factors
            self.double()
        self.core = core.to(self._anchor)
        self.observation_space, self.action_space = observation_space, action_space

    @classmethod
    def from_process(cls, process: Process) -> Self:
        """The `instrument` model with exactly the probabilities of a process, such as `Process.from_hmm(...)`."""
        actions = Discrete(process.actions) if process.actions else None
        sizes: dict[str, Any] = {"dim": len(process.initial), "kraus": process.kraus.shape[2]}
        model = cls("instrument", observation_space=Discrete(process.outcomes), action_space=actions, **sizes)
        cast(Instrument, model.backend).become(process)
        return model

    def build_for(self, data: Trajectories) -> Self:
        """Make the weights, unless there are some, with the spaces of `data` and the defaults for its size."""
        if self.core is None:
            self._build(data.observation_space, data.action_space, data)
        return self

    @property
    def built(self) -> Core:
        """`core`, or an error that says why there is none."""
        if self.gate_set is not None:
            raise QSWMError(
                "This model was fitted to counts. It forecasts with model.gate_set.probabilities(circuits)."
            )
        if self.core is None:
            raise QSWMError("The model is not fitted yet. Call fit(data), or give observation_space= to build it.")
        return self.core

    @property
    def backend(self) -> Backend:
        """The latent backend."""
        return self.built.backend

    @property
    def history(self) -> int:
        return self.built.history

    @property
    def whole_history(self) -> bool:
        return self.built.whole_history

    @property
    def physical(self) -> bool:
        return self.architecture.physical

    @_in_evaluation_mode
    def physical_states(self, batch: Batch, steps: Container[int]) -> dict[int, Tensor]:
        return self.core.density_matrices(batch, steps) if isinstance(self.core, Physical) else {}

    @property
    def lattice_axes(self) -> int:
        return self.built.lattice_axes

    @property
    def codec(self) -> Codec:
        return self.built.observations

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    @property
    def precision(self) -> torch.dtype:
        return self._anchor.dtype

    @property
    def parameter_count(self) -> int:
        """The real numbers that training changes."""
        if self.gate_set is not None:
            return self.gate_set.parameter_count
        return sum(weight.numel() for weight in self.built.parameters() if weight.requires_grad)

    def conformed(self, data: Trajectories) -> Trajectories:
        self.built  # noqa: B018  refuses an unfitted model
        data = super().conformed(data)
        if self.columns is not None and data.columns is not None:
            self.columns.require_match(data.columns)
        return data

    def _windows(self, data: Trajectories, training: Training | None = None) -> Windows:
        windows = self.built.windows(self.conformed(data), self.architecture.horizon or 1)
        if training and training.from_start:
            return Windows(windows.data, windows.history, windows.horizon, first=True, openings=windows.openings)
        return windows.sample(training.windows if training else None, self.architecture.seed)

    def _calibrate(self, data: Trajectories) -> None:
        """Standardise each element by the first training data in which it varies, and by nothing else."""
        core = self.built
        recorded = [(core.observations, data.flat_observations), (core.actions, data.flat_actions)]
        if core.signals is not None:
            recorded.append((core.signals.scale, data.flat_rewards))
        for codec, values in recorded:
            if values is None:
                continue
            if not self.calibrated:
                codec.calibrate(values)
            codec.widen(values)
        if isinstance(self.action_space, Box) and data.flat_actions is not None:
            self.action_range = covering(data.flat_actions, self.action_range)
        if not self.calibrated:
            self.columns, self.calibrated = data.columns, True

    def _notes(self, log: TrainingLog) -> Iterator[str]:
        """What a user should know of the fit that `log` describes."""
        for role in ("observations", "actions"):
            codec = getattr(self.built, role)
            names = getattr(self.columns, role, ())
            constants = [
                f"{repr(names[index]) if len(names) == codec.size else f'element {index}'} = {value:g}"
                for index, value in codec.constants().items()
            ]
            if constants:
                listed = ", ".join(constants[:10]) + (f" and {len(constants) - 10} more" if constants[10:] else "")
                yield f"These {role} never varied in training, so other values of them have no effect: {listed}."
        if log.best_epoch < 0:
            yield "No epoch did better than the starting weights, so those were kept."

    def fit(
        self,
        data: Trajectories | Counts,
        *,
        validation: float | Trajectories | None = 0.1,
        checkpoint: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> TrainingLog:
        """Train on rollouts, and keep the weights that did best on held-out data. A second call trains on from there.

        The weights that a second call starts from are kept if it finds none better. The log's `notes` say so, and
        name the inputs that never varied. With `progress` they are printed on standard error too.

        Args:
            data: the trajectories to learn from, or a device's counts, which are all fitted.
            validation: the share of `data` to hold out (its last episodes, or the end of one record), or other
                trajectories. With None or 0, all data trains and the last weights are kept.
            checkpoint: a file that holds the training's state while it runs. After a kill or Ctrl-C, the same call
                goes on from there. Fits by likelihood (`instrument`, `hmm` and counts) write none.
            **settings: those of `Training`, such as `epochs` and `learning_rate`. Counts take `ideal`, the
                intended unitary of each gate that has no standard name.
        """
        if isinstance(data, Counts):
            return self._fit_counts(data, **settings)
        training = Training(**settings)
        if not isinstance(data, Trajectories):
            raise QSWMError(f"data must be Trajectories, as load_data returns, not {type(data).__name__}.")
        if validation and not isinstance(validation, Trajectories):
            if not (isinstance(validation, float) and 0 < validation < 1):
                raise QSWMError(f"validation must be a share below 1, Trajectories or None, not {validation!r}.")
            data, validation = data.split(1 - validation)
            validation.name = f"the validation part of {data.name}"
        before = {name: getattr(self, name) for name in _FITTED}
        start: list[Tensor] = []
        try:
            start = [weight.detach().clone() for weight in self.build_for(data).parameters()]
            log = self._train(data, validation if isinstance(validation, Trajectories) else None, training, checkpoint)
        except BaseException as error:  # a first fit that failed, or learned nothing, must not pass for one that did
            if isinstance(error, QSWMError) or all(map(torch.equal, start, self.parameters())):
                for name, value in before.items():
                    setattr(self, name, value)
            raise
        finally:
            self.train(self.training)
        log.notes = list(self._notes(log))
        if training.progress and log.notes:
            print(*log.notes, sep="\n", file=sys.stderr)
        return log

    def _train(
        self,
        data: Trajectories,
        validation: Trajectories | None,
        training: Training,
        checkpoint: str | os.PathLike[str] | None,
    ) -> TrainingLog:
        trained = self.calibrated
        seed = self.architecture.seed
        windows = self._windows(data, training)
        held_out = None if validation is None else self._windows(validation, training)
        self._calibrate(windows.data)
        if isinstance(self.core, Filter):
            return maximise(self.core, windows.data, None if held_out is None else held_out.data, training, seed)
        resumption = None if checkpoint is None else Resumption(checkpoint, self._course(windows, held_out, training))
        return train(self.built, windows, held_out, training, seed, resumption, trained=trained)

    def _course(self, windows: Windows, held_out: Windows | None, training: Training) -> list[object]:
        """All that makes two calls of `fit` the same training."""
        model = [self._label, self.architecture, getattr(self.backend, "settings", None), self.precision]
        data = [None if each is None else each.data.digest() for each in (windows, held_out)]
        return [*model, *data, training.model_dump(exclude={"progress"})]

    @checked
    def _fit_counts(self, data: Counts, *, ideal: dict[str, Any] | None = None, progress: bool = True) -> TrainingLog:
        options, dim = self._recipe[1], len(data.outcomes)
        if self.core is not None or self.backend_name not in _GATES:
            raise QSWMError(f"Counts need a new model with one of the backends {', '.join(_GATES)}.")
        if extra := [f"{name}={value}" for name, value in options.items() if (name, str(value)) != ("dim", str(dim))]:
            raise QSWMError(f"The counts fix dim={dim} and take no other setting, so {extra[0]} can't apply.")
        started, kind = time.perf_counter(), self.gates or _GATES[self.backend_name]
        self.gate_set = GateSet.fit(data, kind=kind, ideal=ideal, seed=self.architecture.seed)
        deviance = self.gate_set.evaluate(data)["deviance"]
        return TrainingLog([deviance], [], 0, deviance, time.perf_counter() - started)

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
        return self.built.loss(batch)

    forward = loss

    @_in_evaluation_mode
    def forecast(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None = None
    ) -> Distribution:
        return self.built.forecast(history, past_actions, actions, _known_mode(mode))

    def forecasts(self, windows: Windows, limit: int, mode: Mode | None) -> Iterator[tuple[Batch, Distribution]]:
        with evaluating(self):
            yield from self.built.forecasts(windows, limit, _known_mode(mode))

    @_in_evaluation_mode
    def terms(self, batch: Batch, mode: Mode | None) -> dict[str, Tensor]:
        core = self.built
        terms = {} if core.signals is None else core.signals.terms(core.outcomes(*batch[:3]), batch)
        if isinstance(core.backend, Truncates) and (mode or core.mode) == "latent":
            terms["discarded_weight"] = core.discarded_weight(*batch[:3])
        return terms

    @torch.no_grad()
    @_in_evaluation_mode
    def sample(
        self,
        history: Any,
        horizon: int | None = None,
        actions: Any = None,
        past_actions: Any = None,
        *,
        mode: Mode | None = None,
        seed: int | None = None,
    ) -> Tensor:
        """A random future for each history, with the arguments and the shape of `rollout`.

        Models without networks, and those that encode again, condition on what they drew. A latent rollout never sees
        an observation, so its steps are drawn independently, each with the spread of its own distance ahead.
        """
        generator = torch.Generator().manual_seed(int(torch.randint(2**62, ())) if seed is None else seed)
        return self.built.sample(*self.request(history, horizon, actions, past_actions, mode), mode, generator)

    @torch.no_grad()
    @_in_evaluation_mode
    def outcomes(
        self, history: Any, horizon: int | None = None, actions: Any = None, past_actions: Any = None
    ) -> Outcome:
        """Each step's expected `reward` and probability of `termination`, (episodes, horizon). See `rollout`."""
        return self.built.outcomes(*self.request(history, horizon, actions, past_actions, None))

    @torch.no_grad()
    @_in_evaluation_mode
    def discarded_weight(
        self, history: Any, horizon: int | None = None, actions: Any = None, past_actions: Any = None
    ) -> Tensor:
        """The weight that truncation has discarded by each step of a latent `rollout`, (episodes, horizon)."""
        if not isinstance(self.backend, Truncates):
            raise QSWMError(f"The {self._label} backend truncates nothing, so it has no discarded weight.")
        if self.architecture.radius is not None:
            raise QSWMError("A model with a radius has no latent rollout, so it has no discarded weight to report.")
        return self.built.discarded_weight(*self.request(history, horizon, actions, past_actions, "latent"))

    @torch.no_grad()
    @_in_evaluation_mode
    def log_likelihood(self, data: Trajectories) -> float:
        """The exact log-probability of all the observations given the actions, in nats, for `instrument` and `hmm`."""
        core = self.built
        if not isinstance(core, Filter):
            raise QSWMError(f"The {self._label} backend has no exact likelihood. Use evaluate(data)['nll'].")
        return float(core.likelihood(core.words(self.conformed(data)))(core.backend.operators()).sum())

    def evaluate(
        self,
        data: Trajectories | Counts,
        horizons: Sequence[int] | None = None,
        *,
        mode: Mode | None = None,
        first: bool = False,
    ) -> dict[str, float]:
        """The metrics of `evaluation.score`, or for counts of `GateSet.evaluate`, and the number of `parameters`."""
        mode = _known_mode(mode)
        size = {"parameters": float(self.parameter_count)}
        if not isinstance(data, Counts):
            return score(self, data, horizons, mode=mode, first=first) | size
        if self.gate_set is None:
            raise QSWMError("The model was fitted to trajectories, so it can't be scored on counts.")
        return self.gate_set.evaluate(data) | size

    @torch.no_grad()
    @_in_evaluation_mode
    def encode_latent(self, history: Any, past_actions: Any = None) -> Tensor:
        """The real features of the state before the step, of shape (episodes, *lattice, features)."""
        return self._of_state(self.built.features, history, past_actions)

    @torch.no_grad()
    @_in_evaluation_mode
    def density_matrix(self, history: Any, past_actions: Any = None) -> Tensor:
        """The state before the step, of shape (episodes, *lattice, dim, dim)."""
        if not isinstance(self.backend, HasDensityMatrix):
            raise QSWMError(f"The {self._label} backend holds no dense quantum state, so it has no density matrix.")
        if self.physical:  # its sites share one state
            return self.backend.density_matrix(self.built.state(*self.window(history, past_actions)))
        return self._of_state(self.backend.density_matrix, history, past_actions)

    def _of_state(self, view: Callable[[Any], Tensor], history: Any, past_actions: Any) -> Tensor:
        """A view of the state after a history. Only a model with a radius has axes for a lattice."""
        seen, taken = self.window(history, past_actions)
        return view(self.built.state(seen, taken)).unflatten(0, (-1, *seen.shape[2 : 2 + self.lattice_axes]))

    @property
    def _label(self) -> str:
        return self.backend_name or type(self.backend).__name__

    def on(self, simulator: Any = None, **options: Any) -> Self:
        """A new model with the same weights that runs on another simulator.

        Args:
            simulator: "fused", "qiskit.aer", or a PennyLane device or its name. By default "fused" for a circuit, and
                "qiskit.aer" for a native model, which has no gates elsewhere.
            **options: `shots`, `noise`, `seed` and `gradient`. What is left out is exact and noiseless.
        """
        if not isinstance(self.backend, Simulated):
            raise QSWMError(f"The {self._label} backend is not a circuit, so it has no simulator to change.")
        simulator = self.backend.default_simulator if simulator is None else simulator
        shared = {id(self._recipe[1]): self._recipe[1]}  # the settings may hold a device that can't be copied
        return copy.deepcopy(self, shared | {id(self.backend): self.backend.on(simulator, **options)})

    def get_extra_state(self) -> Tensor:
        """Puts `calibrated` in the state dict, beside the scaling that it vouches for."""
        return torch.tensor(self.calibrated)

    def set_extra_state(self, state: Tensor) -> None:
        self.calibrated = bool(state)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights, settings, spaces, scaling and column names to one file, atomically.

        It replaces a saved model, and no other kind of file.
        A simulator that isn't built in is left out, so that the model loads on its default one.
        """
        if self.gate_set is not None:
            device = {"backend": self.backend_name, "gates": self.gates, "gate_set": self.gate_set.description()}
            return write_checkpoint(path, self.gate_set.state_dict(), device)
        if unsaved := getattr(self.backend, "unsaved", ()):
            raise QSWMError(
                f"A saved file holds no code or objects, so it can't hold this model's {' and '.join(unsaved)}. "
                "Save model.on('fused') where that runs it, or else keep model.state_dict()."
            )
        spaces = {"observation_space": self.observation_space, "action_space": self.action_space}
        own = dict(getattr(self.backend, "settings", {}))
        shots = ["seed"] if isinstance(self.backend, Simulated) else []  # loaded, they follow the model's seed
        reserved = {name: own.pop(name) for name in _RESERVED if name in own and name not in shots}
        settings = self.architecture.model_dump(mode="json") | own
        if settings.get("simulator", "fused") not in SIMULATORS:
            settings = {name: value for name, value in settings.items() if name not in ("simulator", "gradient")}
        description = {
            "backend": self.backend_name,
            "settings": settings,
            "reserved_settings": reserved,
            "action_range": self.action_range and space_to_json(self.action_range),
            "spaces": {name: space_to_json(space) for name, space in spaces.items() if space is not None},
            "columns": self.columns and self.columns.model_dump(mode="json"),
            "calibrated": self.calibrated,
        }
        write_checkpoint(path, self.built.state_dict(), description)

    @classmethod
    def load(cls, path: str | os.PathLike[str], backend: Backend | type[Backend] | None = None) -> Self:
        """Read a saved model. No code comes from the file, so a `backend` of your own must be passed again."""
        tensors, description = read_checkpoint(path)
        try:
            if "training" in description:
                raise QSWMError("it is the checkpoint of an unfinished training. Repeat that fit to finish it.")
            if "gate_set" in description:
                model = cls(description["backend"], gates=description["gates"])
                model.gate_set = GateSet.from_description(description["gate_set"])
                model.gate_set.load_state_dict(tensors)
                return model
            source = backend or description["backend"]
            if source is None:
                raise QSWMError("it was saved with a backend of your own. Pass that as QSWM.load(path, backend=...).")
            settings = description["settings"]
            if isinstance(source, Backend):
                settings = {name: value for name, value in settings.items() if name in Architecture.model_fields}
            if (simulator := settings.get("simulator", "fused")) not in SIMULATORS:  # it might be remote hardware
                raise QSWMError(f"a file may name only the simulators {', '.join(SIMULATORS)}, not {simulator!r}.")
            spaces: dict[str, Any] = {name: space_from_json(space) for name, space in description["spaces"].items()}
            model = cls(source, **settings)
            model._recipe[1].update(description.get("reserved_settings", {}))
            with rebuilding(sum(tensor.numel() for tensor in tensors.values())):
                model._build(spaces["observation_space"], spaces.get("action_space"), None)
            model.to(next(tensor.dtype for tensor in tensors.values() if tensor.is_floating_point()))
            model.built.load_state_dict(tensors)
            model.columns = description["columns"] and Columns(**description["columns"])
            model.calibrated = description["calibrated"]
            if recorded := description.get("action_range"):
                model.action_range = cast(Box, space_from_json(recorded))
        except _MALFORMED as error:
            raise QSWMError(f"Can't load {path}: {error}") from error
        return model
