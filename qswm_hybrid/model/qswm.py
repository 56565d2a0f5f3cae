"""QSWM: the one class that users hold."""

import copy
import inspect
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import pandas as pd
import torch
from gymnasium.spaces import Discrete, Space
from torch import Tensor, nn

from qswm_hybrid.backends.base import Backend, HasDensityMatrix, Simulated, Truncates, conditions_of
from qswm_hybrid.circuits.simulators.workload import Workload
from qswm_hybrid.data import Batch, Counts, Data, Records, Trajectories
from qswm_hybrid.data.profile import Profile
from qswm_hybrid.data.windows import WindowDataset
from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.dynamics.encoders import Mode
from qswm_hybrid.dynamics.filtering import Filter
from qswm_hybrid.dynamics.loop import Watch
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.evaluation.histories import Frame, as_data
from qswm_hybrid.model import devices, onnx_step, summary
from qswm_hybrid.model.architecture import LINDBLAD, Architecture, Recipe
from qswm_hybrid.model.fitted import Fitted, keywords_of, restored
from qswm_hybrid.model.fitting import Fit, Validation
from qswm_hybrid.model.forecaster import FittedForecaster
from qswm_hybrid.model.own_parts import ROLES
from qswm_hybrid.quantum.first_order import refusing_transforms
from qswm_hybrid.quantum.processes import Process
from qswm_hybrid.support.checkpoint import read_checkpoint, write_checkpoint
from qswm_hybrid.support.errors import QSWMError, unknown
from qswm_hybrid.support.migration import complete_state_dict
from qswm_hybrid.support.parts import name_of
from qswm_hybrid.support.randomness import seeded
from qswm_hybrid.support.settings import require_known
from qswm_hybrid.training.calibration import recalibrate
from qswm_hybrid.training.loop import Training, TrainingLog
from qswm_hybrid.training.resumption import Resumption

if TYPE_CHECKING:
    from qswm_hybrid.lindblad import System
    from qswm_hybrid.tomography import GateSet

_SLOTS = ("core", "gate_set", "system")
_ATTRIBUTES = ("recipe", "given", "gates", "fitted", "training")
# The circuits that these methods run don't depend on any outcome, so `workload` can count them.
_COUNTABLE = (
    *("predict", "rollout", "sample", "quantiles", "outcomes"),
    *("observe", "encode_latent", "evaluate", "loss"),
)
# What the constructors raise for a description that `save` didn't write.
_MALFORMED = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError),
    *(RuntimeError, StopIteration, TypeError, ValueError),
)


def _of_the_forecaster(name: str, otherwise: Any = None) -> Any:
    """Return a property that reads the fitted forecaster's attribute, where there is one."""
    return property(lambda model: getattr(model.fitted, name, otherwise))


def _require_model_and_log(callback: Callable[..., Any]) -> None:
    try:
        inspect.signature(callback).bind(None, None)
    except TypeError:
        raise QSWMError(
            f"A callback must take (model, log), and {name_of(callback)} doesn't."
        ) from None
    except ValueError:  # a built-in function may have no signature
        pass


class QSWM(nn.Module, Forecaster):
    """A world model: a classical encoder, a latent backend, and classical heads.

        rho_t = O(rho_t', o_t),   rho_{t+1}' = T_{a_t}(rho_t),   o_{t+1} ~ M(rho_{t+1}')

    A recurrent model's O corrects the state that it carries. A window model's prepares a fresh one
    from the last few observations.

    Args:
        backend: a name from `qswm list`, or a `Backend` class or instance of your own.
        observation_space: builds the model at once. Without it, the first `fit` takes the spaces
            from its data.
        action_space: the actions of a model that is built at once.
        gates: for `Counts` from a device, what the gates may be: "cptp" (the default), "unitary",
            "depolarised" or "classical". The fitted device is then `gate_set`.
        **settings: those of `Architecture`, and the backend's own, such as `dim`. Those of
            `lindblad` are in `lindblad.Choices`, and what it fits to `Records` is then `system`.

    >>> from qswm_hybrid import load_data
    >>> data = load_data("eca:rule=30,cells=8,episodes=20")
    >>> model = QSWM(backend="channel", dim=4)
    >>> log = model.fit(data, epochs=1, progress=False)
    >>> model.rollout(data.observations[:, :4], horizon=10).shape
    torch.Size([20, 10, 8])
    """

    fitted: Fitted | None
    core: WorldModel | None
    gate_set: "GateSet | None"
    system: "System | None"

    observation_space = _of_the_forecaster("observation_space")
    action_space = _of_the_forecaster("action_space")
    action_range = _of_the_forecaster("action_range")
    columns = _of_the_forecaster("columns")
    calibrated = _of_the_forecaster("calibrated", False)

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
        options = {name: value for name, value in settings.items() if value is not None}
        self.given = Architecture(**own)
        self.recipe = Recipe(backend, options)
        self.gates = gates
        if self.recipe.name == LINDBLAD:
            devices.check_lindblad(self.recipe, {"gates": gates})
        else:
            self.recipe.check(self.given)
        # This follows .to() before there are any weights.
        self._anchor: Tensor = nn.Buffer(torch.empty(0), persistent=False)
        self._hold(None)
        if observation_space is not None:
            self.build(observation_space, action_space)
        elif action_space is not None:
            raise QSWMError("An action_space was given, but no observation_space.")

    def _hold(self, fitted: Fitted | None) -> None:
        """Take what was built, fitted or loaded, and show its weights to torch."""
        self.fitted = fitted
        for slot in _SLOTS:
            self.register_module(slot, fitted.module if fitted and fitted.slot == slot else None)
        if self.core is not None:
            self._anchor = self._anchor.to(self.core.weight.dtype)

    @classmethod
    def from_process(cls, process: Process) -> Self:
        """The `instrument` model with exactly the probabilities of a process, such as
        `Process.from_hmm(...)`.
        """
        actions = Discrete(process.actions) if process.actions else None
        sizes: dict[str, Any] = {"dim": len(process.initial), "kraus": process.kraus.shape[2]}
        model = cls(
            "instrument",
            observation_space=Discrete(process.outcomes),
            action_space=actions,
            **sizes,
        )
        cast(Any, model.backend).become(process)
        return model

    def build(
        self,
        observation_space: Space,
        action_space: Space | None,
        data: Trajectories | None = None,
        start: int = 0,
    ) -> None:
        """Make the weights for these spaces, with the defaults for `data`, at one of the seed's
        random starts.
        """
        self._require_no_gates()
        profile = Profile(observation_space, action_space, data)
        self._hold(
            FittedForecaster.build(self.recipe, self.architecture, profile, self._anchor, start)
        )

    def _require_no_gates(self) -> None:
        if self.gates is not None or self.gate_set is not None:
            raise QSWMError(
                "This model is one of a device's gates, so its data must be counts, not "
                "trajectories."
            )

    def build_for(self, data: Trajectories) -> Self:
        """Make the weights, unless there are some, with the spaces of `data` and the defaults for
        its size.
        """
        if self.core is None:
            self.build(data.observation_space, data.action_space, data)
        return self

    @property
    def _contents(self) -> Fitted:
        if self.fitted is None:
            raise QSWMError(
                "The model is not fitted yet. Call fit(data), or give observation_space= to "
                "build it."
            )
        return self.fitted

    @property
    def forecaster(self) -> FittedForecaster:
        """What the model holds for trajectories, or an error that says why there is none."""
        fitted = self._contents
        if not isinstance(fitted, FittedForecaster):
            raise QSWMError(f"This model was fitted to {fitted.learns_from}. {fitted.usage}")
        return fitted

    @property
    def built(self) -> WorldModel:
        """The world model, which takes tensors that have been checked."""
        return self.forecaster.core

    @property
    def architecture(self) -> Architecture:
        """The settings. Once there are weights, every default is resolved."""
        return getattr(self.fitted, "architecture", self.given)

    @property
    def backend(self) -> Backend:
        """The latent backend."""
        return self.built.backend

    @property
    def backend_name(self) -> str | None:
        """The name of a built-in backend."""
        return self.recipe.name

    @property
    def label(self) -> str:
        """What messages call the backend."""
        return self.recipe.label

    @property
    def recurrent(self) -> bool:
        """Whether a forecast uses all of a history, however long."""
        return self.built.encoder.remembers

    @property
    def physical(self) -> bool:
        """Whether the latent state is the system's own."""
        return self.architecture.physical

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    @property
    def precision(self) -> torch.dtype:
        """The dtype of the weights."""
        return self._anchor.dtype

    @property
    def parameter_count(self) -> int:
        """The real numbers that training changes."""
        return self._contents.parameter_count

    def conformed(self, data: Trajectories) -> Trajectories:
        return self.forecaster.conformed(data)

    def fit(
        self,
        data: Data | Frame,
        *,
        validation: Validation = 0.1,
        checkpoint: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> TrainingLog:
        """Train on rollouts, and keep the weights that did best on held-out data.

        A second call trains on from there.

        The weights that a second call starts from are kept if it finds none better. The log's
        `notes` say so, and name the inputs that never varied. With `progress` they are printed on
        standard error too.

        Args:
            data: the trajectories to learn from, or a device's counts or records, which are all
                fitted. A Series or a DataFrame is read as by `load_data`.
            validation: the share of `data` to hold out (its last episodes, or the end of one
                record), or other trajectories. With None or 0, all data trains and the last weights
                are kept.
            checkpoint: a file that holds the training's state while it runs. After a kill or
                Ctrl-C, the same call goes on from there. Fits by likelihood (`instrument`, `hmm`,
                counts and records) write none.
            **settings: those of `Training`, such as `epochs` and `learning_rate`. Counts and
                records take `ideal`, the intended unitary of each gate that has no standard name.
        """
        data = as_data(data, self)
        started = time.perf_counter()
        if isinstance(data, Counts | Records):
            fit = devices.fit_counts if isinstance(data, Counts) else devices.fit_records
            fitted, log = fit(self, cast(Any, data), **settings)
            self._hold(fitted)
        else:
            log = self._fit_trajectories(data, validation, checkpoint, Training(**settings))
        log.seconds = time.perf_counter() - started
        if log.notes and settings.get("progress", True):
            print(*log.notes, sep="\n", file=sys.stderr)
        return log

    def _fit_trajectories(
        self,
        data: Trajectories,
        validation: Validation,
        checkpoint: str | os.PathLike[str] | None,
        training: Training,
    ) -> TrainingLog:
        self._require_no_gates()
        for callback in training.callbacks:
            _require_model_and_log(callback)

        @contextmanager
        def in_training() -> Iterator[None]:
            """Let the user's code see the model that is being trained."""
            before = self.fitted
            self._hold(fit.model)
            try:
                yield
            finally:
                self._hold(before)

        callbacks = tuple(in_training()(partial(each, self)) for each in training.callbacks)
        training = training.model_copy(update={"callbacks": callbacks})
        if inspect.isfunction(training.optimizer):
            training = training.model_copy(update={"optimizer": in_training()(training.optimizer)})
        resumption = None if checkpoint is None else Resumption(checkpoint)
        start = None if self.fitted is None else self.forecaster
        fit = Fit(self.recipe, self.given, self._anchor, start, training, resumption)
        try:
            return fit.run(data, validation)
        finally:
            self._hold(fit.result or self.fitted)
            self.train(self.training)

    def explain(self) -> pd.DataFrame:
        """Return a table of each `setting`, its `value` and the `reason` for that.

        A value was given, follows from a rule, or was chosen on validation data.

        >>> model = QSWM("channel", observation_space=Discrete(2), history=2)
        >>> model.explain().set_index("setting").loc["history"].to_list()
        [2, 'given']
        """
        return pd.DataFrame(
            self._contents.settings(), columns=["setting", "value", "reason"], dtype=object
        )

    def calibrate(self, data: Trajectories | Frame) -> Self:
        """Measure the errors of real-valued forecasts again, on the simulator that the model is on
        now.

        Intervals hold only under the shots and noise that they were measured with, so `on` may make
        this necessary. No weight changes.

        Args:
            data: trajectories like those that will be forecast. Those that the model didn't train
                on are best.
        """
        with self.inference() as core:
            recalibrate(core, self.conformed(as_data(data, self)), self.architecture.seed)
        return self

    def batches(self, data: Trajectories, batch_size: int = 128) -> Iterator[Batch]:
        """One epoch of shuffled training batches for `loss`."""
        windows = self.forecaster.windows(data)
        self.forecaster.standardise(windows.data)
        return windows.shuffled(batch_size)

    def dataset(self, data: Trajectories) -> WindowDataset:
        """The training windows as a torch `Dataset`.

        What a `DataLoader` makes of them goes to `loss`.

        As `fit` would, it builds a new model for `data` and takes the scaling from it, so give the
        training data first.
        """
        windows = self.build_for(data).forecaster.windows(data)
        if not self.calibrated:
            self.forecaster.standardise(windows.data)
        return WindowDataset(windows)

    def loss(self, batch: Batch | Mapping[str, Tensor] | Trajectories) -> Tensor:
        """The training loss of a batch from `batches` or `dataset`, or of all windows of some
        trajectories.
        """
        if isinstance(batch, Mapping):
            batch = WindowDataset.as_batch(batch)
        if not isinstance(batch, Batch):
            windows = self.forecaster.windows(batch)
            if self.training and torch.is_grad_enabled():
                self.forecaster.standardise(windows.data)
            batch = windows[:]
        with refusing_transforms():
            return self.built.loss(batch)

    forward = loss

    def evaluate(
        self,
        data: Data | Frame,
        horizons: Sequence[int] | None = None,
        *,
        mode: Mode | None = None,
        first: bool = False,
    ) -> dict[str, float]:
        """The metrics of `evaluation.score`, `GateSet.evaluate` or `System.evaluate`, and the count
        of `parameters`.
        """
        options = {"horizons": horizons, "mode": mode, "first": first}
        scores = self._contents.evaluate(as_data(data, self), **options)
        return scores | {"parameters": float(self.parameter_count)}

    def log_likelihood(self, data: Trajectories) -> float:
        """The exact log-probability of all the observations given the actions, in nats, for
        `instrument`, `hmm` and a measured circuit.
        """
        with self.inference() as model:
            if not isinstance(model, Filter):
                raise QSWMError(
                    f"The {self.label} backend has no exact likelihood. Use evaluate(data)['nll']."
                )
            return model.log_likelihood(self.conformed(data))

    def discarded_weight(
        self,
        history: Any,
        horizon: int | None = None,
        actions: Any = None,
        past_actions: Any = None,
    ) -> Tensor:
        """The weight that truncation has discarded by each step of a latent `rollout`, (episodes,
        horizon).
        """
        if not isinstance(backend := self.backend, Truncates):
            raise QSWMError(
                f"The {self.label} backend truncates nothing, so it has no discarded weight."
            )
        if self.lattice_axes and not self.built.from_start:
            raise QSWMError(
                "A model with a radius has no latent rollout, so it has no discarded weight to "
                "report."
            )
        with self.inference() as model:
            request = self.request(history, horizon, actions, past_actions)
            rollout = model.imagine(
                *request, self.feedback("latent"), watch=Watch(backend.discarded_weight)
            )
        return torch.stack(list(rollout.views.values()), 1)

    def density_matrix(self, history: Any, past_actions: Any = None) -> Tensor:
        """The state before the step, of shape (episodes, *lattice, dim, dim)."""
        if not isinstance(self.backend, HasDensityMatrix):
            raise QSWMError(
                f"The {self.label} backend holds no dense quantum state, so it has no density "
                "matrix."
            )
        return self._of_state(self.backend.density_matrix, history, past_actions)

    def on(self, simulator: Any = None, **options: Any) -> Self:
        """A new model with the same weights that runs on another simulator.

        Args:
            simulator: "fused", "qiskit.aer", a Qiskit `SamplerV2`, or a PennyLane device or its
                name. By default "fused" for a circuit, and "qiskit.aer" for a native model, which
                has no gates elsewhere.
            **options: `shots`, `noise`, `seed`, `gradient`, `mitigation` and `simplify`, and for a
                sampler `pass_manager`. What is left out is exact and noiseless, or the sampler's
                own. Under other shots or noise, intervals need `calibrate`.
        """
        if not isinstance(self.backend, Simulated):
            raise QSWMError(
                f"The {self.label} backend is not a circuit, so it has no simulator to change."
            )
        simulator = self.backend.default_simulator if simulator is None else simulator
        backend = self.backend.on(simulator, **options)
        if not self.built.bears_noise and conditions_of(backend) != conditions_of(self.backend):
            raise QSWMError(
                "A steered model magnifies its readout so much that shots or noise leave nothing "
                "of its forecasts. Fit a model with steered=False to run under them."
            )
        # they may hold a device that can't be copied
        shared = {id(self.recipe.options): self.recipe.options}
        moved = copy.deepcopy(self, shared | {id(self.backend): backend})
        if not self.built.measured_under.numel():
            moved.built.errors_were_measured(self.backend)
        return moved

    def workload(self, method: str, /, *args: Any, **kwargs: Any) -> Workload:
        """The jobs, circuits and shots that a call would send to this model's sampler.

        Nothing is sent.

        Args:
            method: the name of one, such as "rollout" or "evaluate". "loss" includes the circuits
                of its gradient.
            *args: that method's arguments.
            **kwargs: its keywords.

        >>> from qiskit.primitives import StatevectorSampler
        >>> model = QSWM("pennylane", observation_space=Discrete(2), history=1)
        >>> model = model.on(StatevectorSampler(), shots=100)
        >>> model.workload("rollout", [[0], [1]], horizon=3)
        Workload(jobs=3, circuits=6, shots=600, ...)
        """
        if method == "fit":
            raise QSWMError(
                "How long fit runs depends on what is measured. workload('loss', batch) counts one "
                "update, for a batch from model.batches(data)."
            )
        if method not in _COUNTABLE:
            raise unknown("method", method, _COUNTABLE)
        # a first loss sets the scaling of the data
        model = copy.deepcopy(self) if method == "loss" else self
        simulation: Any = getattr(model.backend, "simulation", None)
        if not hasattr(simulation, "counting"):
            raise QSWMError(
                "This model sends no jobs. Count those of model.on(sampler), for a Qiskit "
                "SamplerV2."
            )
        with simulation.counting() as workload, seeded(0):
            result = getattr(model, method)(*args, **kwargs)
            if method == "loss" and result.requires_grad:
                result.backward()
        return workload

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights, settings, spaces, scaling and column names to one file, atomically.

        It replaces a saved model, and no other kind of file.
        A simulator that isn't built in is left out, so that the model loads on its default one.
        """
        fitted = self._contents
        write_checkpoint(path, fitted.module.state_dict(), fitted.description())

    def export_step(self, path: str | os.PathLike[str], belief: Belief | None = None) -> None:
        """Write one step of a recurrent model as ONNX, in the data's units.

            (state, action, observation) -> (next_state, forecast)

        Each is one row of doubles. The observation is the one that the action led to, with NaN for
        what is missing. The forecast is of that same observation, and is made without it.

        Args:
            path: such as "step.onnx". The state to start from then goes to "step.state.npy".
            belief: that state, of one episode; by default one in which nothing has been seen.
        """
        with self.inference() as core:
            start = None if belief is None else self.belief_after(belief, least=1)
            onnx_step.export_step(core, path, start)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        backend: Backend | type[Backend] | None = None,
        **parts: Any,
    ) -> Self:
        """Read a saved model.

        No code comes from the file, so what was your own must be passed again.

        Args:
            path: what `save` wrote.
            backend: a class or an instance of your own.
            **parts: `encoder`, `decoder`, `preparation` and `step`. One that doesn't act as the
                saved one is refused.
        """
        require_known(parts, None, also=["backend", *ROLES])
        parts = {role: part for role, part in parts.items() if part is not None}
        tensors, description = read_checkpoint(path)
        try:
            model = cls(**keywords_of(description, backend, parts))
            model._hold(restored(model.recipe, model.given, tensors, description))
        except _MALFORMED as error:
            raise QSWMError(f"Can't load {path}: {error}") from error
        return model

    def _summary(self) -> tuple[str, list[summary.Row]]:
        settings = {}
        if self.core is None:  # its parts can't show them
            usual = Architecture()
            settings = {name: value for name, value in self.given if value != getattr(usual, name)}
            settings |= self.recipe.options
        arguments = [repr(self.recipe.name) if self.recipe.name else self.label]
        for name, value in settings.items():
            arguments.append(f"{name}={repr(value) if isinstance(value, str) else name_of(value)}")
        phrase, rows = self.fitted.summary() if self.fitted else ("not fitted yet", [])
        return f"{type(self).__name__}({', '.join(arguments)}), {phrase}", rows

    def __repr__(self) -> str:
        return summary.as_text(*self._summary())

    def _repr_html_(self) -> str:
        return summary.as_html(*self._summary())

    # What torch asks of a module

    def get_extra_state(self) -> Tensor:
        """Puts `calibrated` in the state dict, beside the scaling that it vouches for."""
        return torch.tensor(self.calibrated)

    def set_extra_state(self, state: Tensor) -> None:
        if self.core is not None:
            self.forecaster.calibrated = bool(state)

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuse what would have no effect, such as `model.encoder = ...`.

        A subclass may add what it likes.
        """
        method = callable(getattr(QSWM, name, None))
        if type(self) is QSWM and not (name.startswith("_") or name in _ATTRIBUTES or method):
            raise QSWMError(
                f"Setting model.{name} would have no effect. Give settings and parts of your own "
                "to QSWM(...)."
            )
        super().__setattr__(name, value)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """torch passes over the keys of a submodule that is None, and would report that all had
        matched.
        """
        for name in _SLOTS:
            if getattr(self, name) is None and any(
                key.startswith(f"{prefix}{name}.") for key in state_dict
            ):
                raise QSWMError(
                    "The model isn't built to hold these weights. Call build_for(data) first, or "
                    "give observation_space=, or use save and QSWM.load."
                )
        if self.core is not None:
            complete_state_dict(state_dict, f"{prefix}core.", getattr(self.backend, "settings", {}))
        super()._load_from_state_dict(state_dict, prefix, *rest)
