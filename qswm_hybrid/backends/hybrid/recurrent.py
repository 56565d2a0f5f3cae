"""A recurrent circuit: memory qubits that live on, and ancillas that are reset."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Annotated, Any, cast, get_args

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn

from qswm_hybrid.backends.base import START_GATE, TaskShape
from qswm_hybrid.backends.hybrid.base import (
    MAX_DEPTH,
    MAX_QUBITS,
    CircuitBackend,
    CircuitState,
    own_step,
    register_qubits,
    with_simulator_keywords,
)
from qswm_hybrid.circuits.ansatz.preparation import Angles, PreparationName
from qswm_hybrid.circuits.ansatz.readout import ReadoutName, feature_terms
from qswm_hybrid.circuits.ansatz.recurrent import (
    MOST_READ_WHOLE,
    Tetrahedral,
    Turn,
    Upload,
    neighbour_words,
)
from qswm_hybrid.circuits.ansatz.window import Entanglers
from qswm_hybrid.circuits.engines.base import BoundCircuit, Recipe
from qswm_hybrid.circuits.engines.replayed import Replayed
from qswm_hybrid.circuits.program.dilation import purification
from qswm_hybrid.circuits.program.gates import Program, Segment
from qswm_hybrid.circuits.program.layout import Layout
from qswm_hybrid.circuits.program.register import as_array
from qswm_hybrid.circuits.program.step import StepCircuit
from qswm_hybrid.circuits.simulators.options import SimulatorOptions
from qswm_hybrid.circuits.user.observables import Observables
from qswm_hybrid.circuits.user.preparation import OwnEmbedding, qubits_of
from qswm_hybrid.circuits.user.step import OwnCircuit, OwnStep
from qswm_hybrid.kernels import linear
from qswm_hybrid.networks.layers import weights
from qswm_hybrid.quantum.states import square_root
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_working_memory

MAX_MEMORY = 8  # qubits, whose state is 4^8 numbers
_FEW_ACTIONS = 256
_STEP_LEAK = 0.1  # a leak is of second order in its angle, so zero has no gradient to leave by
_SLOW_LEAK = 0.45  # which forgets in 20 steps
_UPLOAD_RATES = (0.5, 1.0, 1.0, 0.2, 0.2, 0.2)  # an observation starts by turning the memory little


class MemoryCircuit(CircuitBackend):
    """Memory qubits that take in each observation by an upload, are stepped, and are measured.

    A subclass starts its `_shape`, hands its parts to `_assemble`, and sets `weights` and
    `action_weights`. By default the step takes `weights` as they are, and angles that are linear
    in the action.

    Attributes:
        own_circuits: the user's own functions, by the setting that each was given as.
        observables: what the heads see the means of, or None for all Pauli words.
    """

    can_recur = True
    recurrent = True
    # Parameter-shift runs every circuit from its start, so its states keep all their gates.
    recording = {"simulator": "fused", "gradient": "parameter-shift"}  # noqa: RUF012

    def _assemble(
        self, task: TaskShape, upload: Any, step: StepCircuit, readout: Any, dephased: bool
    ) -> None:
        qubits = step.qubits
        self.dim, self.upload, self.ansatz = 2**qubits, upload, step
        self.own_circuits: dict[str, OwnCircuit] = {}
        self.measurement = Tetrahedral(qubits, idle=max(0, step.ancillas - qubits))
        wires = self.measurement.qubits
        self.layout = Layout(Angles(qubits), step, dephased, self.measurement, upload, wires)
        self._shape |= {"dephased": dephased}
        if isinstance(readout, str) and readout in get_args(ReadoutName):
            self._shape["readout"] = readout
            readout = feature_terms(cast(ReadoutName, readout), qubits)
        elif readout is not None:
            readout = self._shape["readout"] = Observables(readout, qubits).terms
        elif qubits > MOST_READ_WHOLE:
            readout = neighbour_words(qubits)
        self.observables = None if readout is None else Observables(readout, qubits)
        reading = self._reading_matrix()
        # It is too large to convert at each readout, and a buffer would lose its digits.
        self._readings = {torch.float64: reading, torch.float32: reading.float()}
        self.feature_size = len(reading)
        self._few_actions = step.angle_count > 0 and (
            task.action_size == 0 or (task.discrete_actions and task.action_size <= _FEW_ACTIONS)
        )
        self.start = weights(2 * qubits, scale=1)

    def _reading_matrix(self) -> Tensor:
        """The matrix from the chances of the outcomes to the features."""
        if self.observables is None:
            return self.measurement.to_expectations().T
        terms = self.observables.terms
        words = sorted(set().union(*terms))
        rows = dict(zip(words, self.measurement.to_expectations(words).T, strict=True))
        parts = ([scale * rows[word] for word, scale in each.items()] for each in terms)
        return torch.stack([sum(others, first) for first, *others in parts])

    @property
    def small_enough_to_steer(self) -> bool:
        """Steering works from the features, which must then hold the whole state."""
        return self.ansatz.qubits <= MOST_READ_WHOLE

    @property
    def _bound(self) -> BoundCircuit:
        none = self.weights.new_empty(0)
        shared = self.weights if math.prod(self.ansatz.weight_shape) else none
        return BoundCircuit(self.layout, none, shared)

    @property
    def _observing(self) -> BoundCircuit:
        none = self.weights.new_empty(0)
        return BoundCircuit(self.layout.observing, none, none)

    @abstractmethod
    def _upload_angles(self, evidence: Tensor) -> Tensor:
        """The upload's inputs, which make it the identity where the evidence ends in 0."""

    def _step_angles(self, action: Tensor) -> Tensor:
        if not self.ansatz.angle_count:
            return action
        return linear(action, self.action_weights.T)

    def _move(self, options: SimulatorOptions) -> None:
        super()._move(options)
        if options.simulator == "fused":  # which runs nothing but gates
            self._bound.one_step(preparation=False)

    def initial(self, batch: int) -> CircuitState:
        if self.simulation.name == "fused":  # it holds an ancilla only while that is in use
            numbers = batch * self.dim**2
        else:
            numbers = batch * self.dim ** (4 if self.simulation.mixed else 3)
        size = 32 * self.weights.element_size() * numbers
        purpose = f"A recurrent circuit with dim={self.dim}, on a batch of {batch},"
        require_working_memory(size, purpose, "Lower dim or the batch size.")
        actions = len(self.action_weights)
        choices = None
        if self._tabulated:
            choices = self._step_angles(torch.eye(max(1, actions), actions).to(self.weights))
        stepper = self.simulation.bind(self._bound, often=True, choices=choices)
        observer = self.simulation.bind(self._observing, often=True, main=self.layout)
        register = stepper.prepare(self.start.expand(batch, -1))
        return CircuitState(stepper, batch, register, (observer,))

    def observe(self, state: CircuitState, evidence: Tensor) -> CircuitState:
        (observer,) = state.companions
        angles = self._upload_angles(evidence)
        if not self.layout.simplified:
            return state._replace(register=observer.step(state.register, angles))
        return state._replace(
            register=observer.step_where(state.register, angles, evidence[:, -1:])
        )

    def step(self, state: CircuitState, action: Tensor) -> CircuitState:
        if self._tabulated:
            drive = action if action.shape[1] else nn.functional.pad(action, (0, 1), value=1.0)
        else:
            drive = self._step_angles(action)
        return state._replace(register=state.engine.step(state.register, drive))

    def readout(self, state: CircuitState) -> Tensor:
        outcomes = state.engine.probabilities(state.register)
        reading = self._readings.get(self.weights.dtype, self._readings[torch.float64])
        return linear(outcomes, reading.to(self.weights))

    def program(
        self, evidence: Tensor, actions: Sequence[Tensor], state: CircuitState | None = None
    ) -> tuple[Program, Tensor]:
        """The gates that lead to `state`, take in the evidence, step by each action and measure,
        with their angles.
        """
        circuit = self._bound
        if state is None:
            past: Recipe = (circuit.opening(self.start.expand(len(evidence), -1)),)
        else:
            past = self._gates_to(state)
        seen = self._observing.stepping(self._upload_angles(evidence))
        if self.layout.simplified:
            seen = seen._replace(present=evidence[:, -1] != 0)
        steps = [circuit.stepping(self._step_angles(action)) for action in actions]
        return circuit.measured((*past, seen, *steps))

    def _gates_to(self, state: CircuitState) -> Recipe:
        """Those that it has been through, or where only the state was kept, those that prepare a
        purification.
        """
        if isinstance(state.engine, Replayed):
            return state.register
        factor = as_array(square_root(self.density_matrix(state)))
        gates, angles = purification(factor, tuple(range(self.ansatz.qubits)), self.layout.register)
        return (Segment(gates, self.weights.new_empty(0), self.weights.new_tensor(angles)),)

    def reading(self, program: Program) -> dict[str, Any]:
        rule = (
            "the code holds a bit u for each ancilla, the first highest, and then a bit v for "
            "each memory qubit; a shot gives a qubit I = 1, X = sqrt(3) (-1)^u, Y = -sqrt(3) "
            "(-1)^(u + v) and Z = sqrt(3) (-1)^v; feature m is the mean product of these for "
        )
        if self.measurement.idle:
            rule = f"the highest {self.measurement.idle} bits tell nothing; below them " + rule
        measured = {"measured_qubits": list(program.measured), "features": self.feature_size}
        if self.observables is None:
            return measured | {
                "rule": rule + "the word that m + 1 spells in base 4, with digits I, X, Y, Z"
            }
        rule += "each word of observables[m], summed with its coefficients"
        return measured | {"rule": rule, "observables": self.observables.terms}

    @torch.no_grad()
    def _one_step(self, preparation: bool) -> Program:
        """An observation stands for the preparation. The measurement is left out."""
        zeros, observing = self.weights.new_zeros, self._observing
        seen = [observing.stepping(zeros(1, self.upload.angle_count))] if preparation else []
        step = self._bound.stepping(zeros(1, self.ansatz.angle_count))
        return observing.measured((*seen, step))[0]

    def controls(self) -> dict[str, dict[str, Any]]:
        """The circuit without coherences between its parts, and where the step is built in and has
        several qubits, without gates on pairs.
        """
        can_part = self.ansatz.qubits > 1 and "step" not in self.own_circuits
        apart = {"no entangling gates": {"entangle": False}} if can_part else {}
        return {"dephased": {"dephased": True}} | apart


class RecurrentCircuit(MemoryCircuit):
    """n memory qubits, and ancillas that are reset before every use.

    Nothing is post-selected. By default,

        observe   rotations and a leak on each qubit, by angles from the evidence (see `Upload`)
        step      rotations of qubits and of neighbours, then a leak, by angles affine in the
                  action (see `Turn`)
        readout   the means of Pauli words, from the outcomes of one circuit (see `Tetrahedral`)

    Args:
        dim: 2^n, at most 256. By default 4, or 8 for an observation of more than 16 numbers. A
            `preparation` that is written for some number of qubits decides it instead.
        depth: the layers of a step.
        ancillas: those of a step. In the built-in one, so many of the last qubits leak, by default
            all. Your own has 1 by default, or 0 if it is written for n wires.
        preparation: how the memory takes in an observation. It is "angle" (see `Angles`), or a
            quantum function of the evidence (see `OwnEmbedding`).
        preparation_size: the numbers that such a function takes; by default n.
        ansatz: the pairs that a layer turns: "chain", "ring" or "full" (see `pairs`).
        readout: "probabilities", "z" or "zz" (see `features`), or a list of observables on the
            memory. They are all estimated from the one circuit, so no shots are split. By default
            all words on up to three qubits, and on more those on one qubit or two neighbours.
        step: a quantum function `step(weights, angles)` (see `OwnStep`).
        weight_shape: of the weights that `step` takes; by default (depth, wires, 3).
        entangle: False drops the built-in step's gates between memory qubits, and keeps the leaks.
        dephased: removes the coherences after each observation and each step.
        simulator, shots, noise, gradient, seed: see `with_simulator_keywords`.
    """

    # It takes these, but they make a window model the default.
    window_settings = (
        *("ancillas", "preparation", "preparation_size", "ansatz", "readout", "step"),
        "weight_shape",
    )

    @with_simulator_keywords
    def __init__(
        self,
        task: TaskShape,
        *,
        dim: int | None = None,
        depth: Annotated[int, Field(ge=1, le=MAX_DEPTH)] = 2,
        ancillas: NonNegativeInt | None = None,
        preparation: PreparationName | Callable[..., Any] | None = None,
        preparation_size: Annotated[int, Field(ge=1, le=2**MAX_QUBITS)] | None = None,
        ansatz: Entanglers | None = None,
        readout: Any = None,
        step: Callable[..., Any] | None = None,
        weight_shape: tuple[NonNegativeInt, ...] | None = None,
        entangle: bool = True,
        dephased: bool = False,
    ) -> None:
        super().__init__()
        if dim is None and callable(preparation):
            fitting = qubits_of(preparation, preparation_size, MAX_QUBITS)
            dim = 2**fitting if fitting else None
        if dim is None:
            dim = 4 if task.observation_size <= 16 else 8
        qubits = memory_qubits(dim, ancillas or 0)
        upload = _upload(qubits, preparation, preparation_size)
        gates: Turn | OwnStep
        if step is None:
            gates = _turn(task, qubits, depth, entangle, ansatz, ancillas, weight_shape)
        elif ansatz is not None or not entangle:
            raise QSWMError(
                "ansatz and entangle shape the built-in step, so they can't apply to your own."
            )
        else:
            spare, driven = ancillas is None, task.action_size > 0
            gates = own_step(
                step, qubits, ancillas or int(spare), weight_shape, depth, driven, spare
            )
        self._shape = {"dim": dim, "depth": depth, "entangle": entangle}
        self._assemble(task, upload, gates, readout, dephased)
        given = {"ancillas": ancillas, "preparation": preparation, "ansatz": ansatz}
        self._shape |= {name: each for name, each in given.items() if isinstance(each, str | int)}

        self.evidence_size = upload.angle_count + 1
        if isinstance(upload, Upload):
            leak = 2 * math.asin((1 + math.exp(-START_GATE)) ** -0.5)
            self.upload_leaks = nn.Parameter(torch.full((qubits,), leak))
        elif callable(preparation):
            self.own_circuits["preparation"] = upload.inner
            self.evidence_size = upload.angle_count
            self._shape["preparation_size"] = upload.inner.angle_count
        if isinstance(gates, Turn):
            self._start_turning(task, gates)
        else:
            if gates.ignores_angles():
                raise QSWMError(
                    "step(weights, angles) ignores its angles, which are how an action reaches the "
                    "memory, so no forecast could depend on the actions. Turn some wires by them, "
                    "as qml.AngleEmbedding(angles, wires=range(len(angles))) does."
                )
            self.own_circuits["step"] = gates
            self.default_simulator = gates.simulator
            self._shape |= {"weight_shape": list(gates.weight_shape), "ancillas": gates.ancillas}
            self.weights = nn.Parameter(gates.random_weights(near_identity=True))
            self.action_weights = action_weights(task, gates, task.step_size * task.start_size)

    def _start_turning(self, task: TaskShape, turn: Turn) -> None:
        """Draw the weights of the built-in step, each of whose angles is affine in the action."""
        rate, first_leak = task.step_size, turn.angle_count - turn.ancillas
        self._step_rates = [rate] * turn.angle_count
        if turn.aimed:  # an aim is undone within the step, so it needn't be small
            self._step_rates[first_leak - turn.ancillas : first_leak] = [1.0] * turn.ancillas
        scale = task.start_size / math.sqrt(turn.depth)
        self.weights = weights(turn.angle_count, scale=0.5 * scale)
        self.action_weights = action_weights(task, turn, scale)
        with torch.no_grad():
            self.weights[first_leak:] = (_SLOW_LEAK if task.slow else _STEP_LEAK) / rate
            self.action_weights[:, first_leak:] = 0

    def _upload_angles(self, evidence: Tensor) -> Tensor:
        if "preparation" in self.own_circuits:
            return self.upload.inputs(evidence)
        values, seen = evidence[:, :-1], evidence[:, -1:]
        if isinstance(self.upload, Angles):
            return seen * values
        rates = self.weights.new_tensor(_UPLOAD_RATES).repeat_interleave(self.upload.qubits)
        offsets = nn.functional.pad(self.upload_leaks, (0, len(rates) - self.upload.qubits))
        return seen * (values * rates + offsets)

    def _step_angles(self, action: Tensor) -> Tensor:
        if "step" in self.own_circuits:
            return super()._step_angles(action)
        return self.weights.new_tensor(self._step_rates) * linear(
            action, self.action_weights.T, self.weights
        )


def memory_qubits(dim: int, ancillas: int = 0) -> int:
    """The n of `dim` = 2^n, if a memory can have so many qubits."""
    if dim > 2**MAX_MEMORY:
        raise QSWMError(
            f"A recurrent circuit has at most dim={2**MAX_MEMORY}, not {dim}. Lower it, or "
            "pass recurrent=False."
        )
    return register_qubits(dim, ancillas)


def action_weights(task: TaskShape, step: StepCircuit, scale: float) -> nn.Parameter:
    """Draw the weights by which a typical action moves each angle of a step by `scale`."""
    active = 1 if task.discrete_actions else max(1, task.action_size)
    return weights(task.action_size, step.angle_count, scale=scale / math.sqrt(active))


def _upload(qubits: int, preparation: Any, size: int | None) -> Any:
    if callable(preparation):
        from qswm_hybrid.circuits.user.upload import Switched

        return Switched(OwnEmbedding(preparation, qubits, size or qubits))
    if size is not None:
        raise QSWMError("preparation_size is that of your own preparation, but none was given.")
    if preparation not in (None, "angle"):
        raise QSWMError(
            f"preparation={preparation!r} makes a fresh state, so it can't go with recurrent=True. "
            "Leave it out, or give 'angle' or a function that turns the memory."
        )
    return Upload(qubits) if preparation is None else Angles(qubits)


def _turn(
    task: TaskShape,
    qubits: int,
    depth: int,
    entangle: bool,
    ansatz: Entanglers | None,
    ancillas: int | None,
    weight_shape: tuple[int, ...] | None,
) -> Turn:
    if weight_shape is not None:
        raise QSWMError("weight_shape is that of your own step, but no step was given.")
    if (ancillas or 0) > qubits:
        raise QSWMError(
            f"The built-in step has at most one ancilla for each of its {qubits} qubits, so "
            f"ancillas can't be {ancillas}."
        )
    # A slow system relaxes towards a level that its input sets. By small turns alone, a circuit
    # would ring instead.
    aimed = task.slow and task.action_size > 0 and not task.discrete_actions
    return Turn(qubits, depth, entangle, aimed, ansatz or "chain", ancillas)
