"""What the window, recurrent and physical circuits share."""

import functools
import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from qswm_hybrid.backends.base import Backend, TaskShape
from qswm_hybrid.backends.has_simulator import HasSimulator
from qswm_hybrid.circuits.engines.base import BoundCircuit, Engine
from qswm_hybrid.circuits.program.gates import NotGatesError, Program
from qswm_hybrid.circuits.program.layout import Layout
from qswm_hybrid.circuits.simulators.opening import open_simulator
from qswm_hybrid.circuits.simulators.options import SimulatorOptions, is_qiskit
from qswm_hybrid.circuits.user.step import OwnStep
from qswm_hybrid.networks.layers import require_weights
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.randomness import current_seed
from qswm_hybrid.support.settings import checked, require_known

MAX_QUBITS = 16
MAX_DEPTH = 100
_PARTS = ("step", "upload")
_SIMULATOR_KEYWORDS = ("simulator", "shots", "noise", "gradient", "seed", "mitigation", "simplify")


class CircuitState(NamedTuple):
    """A batch of states of a circuit, with the engines that act on them.

    Attributes:
        engine: prepares, steps and reads the register.
        batch: the number of states.
        register: what the engine keeps of them. None stands for what evidence of zeros prepares.
        companions: the engines of any other circuits that act on the same register.
    """

    engine: Engine
    batch: int
    register: Any = None
    companions: tuple[Engine, ...] = ()


class CircuitBackend(HasSimulator, Backend[CircuitState]):
    """A backend whose weights are the angles of gates.

    A subclass's constructor lays out the circuit and is marked `with_simulator_keywords`. Its
    `settings` are then its `_shape` and where it runs.

    Attributes:
        layout: the circuit without its weights.
        dropped: the places of the operators that a fit has dropped, by the layout's part.
        unsaved: the settings that are Python objects, which a saved file can't hold.
    """

    layout: Layout
    weights: nn.Parameter
    action_weights: nn.Parameter
    _shape: dict[str, Any]
    _few_actions = False
    dropped: Mapping[str, frozenset[int]] = {}

    @property
    @abstractmethod
    def _bound(self) -> BoundCircuit:
        """The layout at the present weights."""

    @property
    def _tabulated(self) -> bool:
        """Whether the step of each action is worked out once, and then looked up."""
        return self._few_actions and self.simulation.takes_choices

    def _register(self, state: CircuitState) -> Any:
        if state.register is None:
            return state.engine.prepare(self.weights.new_zeros(state.batch, self.evidence_size))
        return state.register

    def observe(self, state: CircuitState, evidence: Tensor) -> CircuitState:
        return state._replace(batch=evidence.shape[0], register=state.engine.prepare(evidence))

    def select(self, state: CircuitState, indices: Tensor) -> CircuitState:
        rows = torch.arange(state.batch, device=self.weights.device)[indices]
        register = state.engine.select(self._register(state), rows)
        return state._replace(batch=len(rows), register=register)

    def flatten_state(self, state: CircuitState) -> Tensor | None:
        return state.engine.flatten(self._register(state))

    def unflatten_state(self, state: CircuitState, flat: Tensor) -> CircuitState:
        return state._replace(batch=flat.shape[0], register=state.engine.unflatten(flat))

    def density_matrix(self, state: CircuitState) -> Tensor:
        """Give the register's state, (batch, dim, dim), with the noise on gates but no shots."""
        return state.engine.density_matrix(self._register(state))

    def step_parameters(self) -> Iterator[nn.Parameter]:
        return iter([self.weights, self.action_weights])

    def cost(self, preparation: bool = True) -> dict[str, int]:
        """Count the gates of the preparation and one step, or of the step alone, as they run here.

        The count is empty where the step can't be written as gates.
        """
        return self._cost_here(self._step_program(preparation))

    def droppable(self) -> list[tuple[str, frozenset[int]]]:
        """List the leaks and couplings that still run, if a fit can weigh their noise.

        A frozen step keeps its own.
        """
        from qswm_hybrid.circuits.user.pruning import droppable

        simulation = self.simulation
        if not (self.layout.simplified and simulation.on_gates and simulation.takes_choices):
            return []
        return [
            (part, places)
            for part, circuit in self._whole_parts.items()
            if part != "step" or self.weights.requires_grad
            for places in droppable(circuit)
            if not places <= self.dropped.get(part, frozenset())
        ]

    def drop(self, dropped: Mapping[str, frozenset[int]]) -> None:
        """Run without these operators of the "step" and the "upload", and with all the others."""
        parts = self._whole_parts
        self.dropped = {part: places for part, places in dropped.items() if places}
        for part, places in self.dropped.items():
            from qswm_hybrid.circuits.user.pruning import Without

            parts[part] = Without(parts[part], places)
        self.layout = replace(self.layout, **parts)

    @property
    def _whole_parts(self) -> dict[str, Any]:
        parts = {part: getattr(self.layout, part) for part in _PARTS}
        return {part: getattr(each, "whole", each) for part, each in parts.items() if each}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for part, places in self.dropped.items():
            destination[f"{prefix}dropped_from_{part}"] = torch.tensor(sorted(places))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        stored = {part: state_dict.pop(f"{prefix}dropped_from_{part}", None) for part in _PARTS}
        dropped = {
            part: frozenset(each.tolist()) for part, each in stored.items() if each is not None
        }
        if dropped != self.dropped:
            self.drop(dropped)
        super()._load_from_state_dict(state_dict, prefix, *others)

    def _step_program(self, preparation: bool = False) -> Program | None:
        try:
            return self._one_step(preparation)
        except NotGatesError:
            return None

    def _one_step(self, preparation: bool) -> Program:
        return self._bound.one_step(preparation)

    def _choose_simulator(self, simulator: Any = None, **options: Any) -> None:
        """Make the first move, by default to the fastest simulator that can run it all."""
        self._seed = current_seed()  # of the shots, unless another is given
        if simulator is None:
            noise = options.get("noise")
            simulator = "fused" if is_qiskit(noise) else self.default_simulator
            if noise is not None and simulator == "default.qubit":
                simulator = "default.mixed"
        self._move(SimulatorOptions(simulator=simulator, **options))

    def _move(self, options: SimulatorOptions) -> None:
        seed = self._seed if options.seed is None else options.seed
        wires = max(self.layout.step.ancillas + self.layout.step.qubits, self.layout.least_wires)
        self.simulation = open_simulator(options.model_copy(update={"seed": seed}), wires)
        self.layout = replace(self.layout, simplified=options.simplify is not False)
        # A device's qubits are chosen for all the gates, so that dropping some doesn't move a
        # model.
        self.simulation.admit(
            replace(self._bound, layout=replace(self.layout, **self._whole_parts))
        )
        noise = self.simulation.noise
        chosen = {
            "simulator": options.simulator,
            "shots": self.simulation.shots,
            "noise": noise if noise is None or is_qiskit(noise) else noise.model_dump(),
            "gradient": options.gradient,
            "seed": options.seed,
            "mitigation": options.mitigation,
            "simplify": options.simplify,
        }
        given = self._shape | {name: value for name, value in chosen.items() if value is not None}
        plain = str | int | list | dict
        self.unsaved = [name for name, value in given.items() if not isinstance(value, plain)]
        self.settings = {name: value for name, value in given.items() if name not in self.unsaved}


def with_simulator_keywords(lay_out: Callable[..., None]) -> Callable[..., None]:
    """Make a circuit's constructor check its keywords, and take those that say where it runs.

    They are those of `SimulatorOptions` but for `pass_manager`, and its signature shows them. The
    seed is by default the model's.
    """
    validated = checked(lay_out)

    @functools.wraps(lay_out)
    def construct(self: CircuitBackend, task: TaskShape, **settings: Any) -> None:
        require_known(settings, None, also=keywords)
        options = {name: settings.pop(name, None) for name in _SIMULATOR_KEYWORDS}
        validated(self, task, **settings)
        self._choose_simulator(**options)

    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    own = inspect.signature(lay_out).parameters.values()
    parameters = [*own, *(keyword(name, default=None) for name in _SIMULATOR_KEYWORDS)]
    keywords = [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]
    construct.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return construct


def register_qubits(dim: int, ancillas: int = 0) -> int:
    """The n of `dim` = 2^n, if there is room for so many qubits beside the `ancillas`."""
    if dim < 2 or dim.bit_count() != 1:
        raise QSWMError(
            f"dim must be a power of two (2, 4, 8, ...) for a circuit, but it was {dim}."
        )
    qubits = dim.bit_length() - 1
    if qubits + ancillas > MAX_QUBITS:
        raise QSWMError(
            f"A circuit has at most {MAX_QUBITS} qubits, but dim={dim} and ancillas={ancillas} "
            f"make {qubits + ancillas}."
        )
    return qubits


def own_step(
    function: Callable[..., Any],
    qubits: int,
    ancillas: int,
    weight_shape: tuple[int, ...] | None,
    depth: int,
    driven: bool,
    spare_ancilla: bool,
) -> OwnStep:
    """An ancilla that nobody asked for is dropped if the function is written for the qubits alone.

    The ancilla would take wire 0, and leave the last qubit out of the function's reach.
    """

    def with_ancillas(count: int) -> OwnStep:
        shape = (depth, count + qubits, 3) if weight_shape is None else weight_shape
        require_weights(*shape)
        return OwnStep(function, qubits, count, shape, (count + qubits) * driven)

    if not spare_ancilla:
        return with_ancillas(ancillas)
    try:
        step = with_ancillas(ancillas)
    except QSWMError as error:
        try:
            return with_ancillas(0)
        except QSWMError as without:
            if str(without) == str(error):
                raise
            both = f"With the default ancilla, {error} Without it, {without}"
            raise QSWMError(both) from error.__cause__
    return step if step.reach == step.wires else with_ancillas(0)
