"""Differentiable steps on PennyLane's exact simulators.

Each starts from the state that the last one left.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.devices.qubit_mixed import apply_operation
from pennylane.operation import Operator
from pennylane.tape import QuantumScript
from scipy.sparse import csr_matrix
from torch import Tensor

from qswm_hybrid.circuits.engines.carried import Carried
from qswm_hybrid.circuits.program.basis import Basis
from qswm_hybrid.circuits.program.gates import Instruction, Segment
from qswm_hybrid.circuits.program.noise import as_run
from qswm_hybrid.circuits.program.register import (
    as_array,
    as_density,
    ground,
    probabilities,
    renormalise,
)
from qswm_hybrid.circuits.program.step import Evolution, StepCircuit
from qswm_hybrid.circuits.user.lowering import broadcastable, for_mixed, lower, operators
from qswm_hybrid.circuits.user.tracing import record_batch
from qswm_hybrid.quantum.first_order import first_order
from qswm_hybrid.support.errors import QSWMError

NUMBERS_PER_CALL = 2**20


def opened(source: Any, wires: int, seed: int | None = None) -> Any:
    """Open the device of a name with so many wires. An object keeps its wires and its generator."""
    if not isinstance(source, str):
        return source
    kind = qml.plugin_devices[source].load()
    is_seeded = seed is not None and "seed" in inspect.signature(kind).parameters
    return qml.device(source, wires=wires, **({"seed": seed} if is_seeded else {}))


def placed(
    device: Any,
    wires: int,
    gates: list[Operator],
    measurement: Any,
    shots: int | None = None,
) -> QuantumScript:
    """The tape on the device's first wires.

    Idle ones are named in it too, so that a state includes them.
    """
    idle = set(range(wires)).difference(*(gate.wires for gate in gates))
    tape = QuantumScript([*gates, *map(qml.Identity, sorted(idle))], [measurement], shots)
    labels = dict(enumerate(device.wires[:wires] if device.wires else ()))
    return (
        tape
        if all(wire == label for wire, label in labels.items())
        else qml.map_wires(tape, labels)[0][0]
    )


def evolution(source: Any, gradient: str, circuit: StepCircuit, weights: Tensor) -> Evolution:
    """The gates at these weights on a device with pure states, under "backprop" or "adjoint"."""

    def by_adjoint(vectors: Tensor, angles: Tensor) -> Tensor:
        segment = lower(circuit)(weights, angles)
        return _Adjoint.apply(vectors, segment.table, source, segment.instructions)

    def by_backprop(vectors: Tensor, angles: Tensor) -> Tensor:
        run = partial(_evolved, source, diff_method="backprop", interface="torch")
        rows = max(1, NUMBERS_PER_CALL // vectors.shape[-1])
        chunks = zip(vectors.split(rows), angles.split(rows), strict=True)
        results = [_stepped(run, circuit, weights, *chunk) for chunk in chunks]
        return torch.cat(results).to(vectors)  # the device may answer in double precision

    return by_adjoint if gradient == "adjoint" else by_backprop


def _stepped(
    run: Callable[[Tensor, list[Operator]], Tensor],
    circuit: StepCircuit,
    weights: Tensor,
    states: Tensor,
    angles: Tensor,
) -> Tensor:
    """Call `run(states, gates)` on the whole batch if the gates broadcast, or else on each row."""
    traces = record_batch(circuit, weights, angles, broadcastable)
    return torch.cat(list(map(run, states.chunk(len(traces)), traces)))


def _wires(states: Any) -> int:
    return states.shape[-1].bit_length() - 1


def _evolved(source: Any, vectors: Any, gates: list[Operator], **options: Any) -> Tensor:
    wires = _wires(vectors)
    device = opened(source, wires)
    start = qml.StatePrep(vectors, wires=range(wires), validate_norm=False)
    states = _executed(placed(device, wires, [start, *gates], qml.state()), device, **options)
    return torch.as_tensor(states).reshape(*vectors.shape, -1)[..., 0]


def _executed(tape: QuantumScript, device: Any, **options: Any) -> Any:
    try:
        return qml.execute([tape], device, **options)[0]
    except qml.exceptions.DeviceError as error:
        raise QSWMError(f"{device.name} can't run this step: {error}") from error


class _Adjoint(torch.autograd.Function):
    """phi = U psi, by the device's adjoint method, which differentiates only expectation values.

    For an observable H that method gives 2 Re <H phi| d phi>, so one sparse H with H phi = g / 2
    passes on any upstream gradient g. The gradient of psi is U^H g, which the device finds by
    running the gates backwards.
    """

    @staticmethod
    def forward(
        ctx: Any, vectors: Tensor, angles: Tensor, source: Any, gates: tuple[Instruction, ...]
    ) -> Tensor:
        results = _by_rows(
            lambda psi, x: _evolved(source, psi, operators(gates, x)), vectors, angles
        ).to(vectors)
        ctx.save_for_backward(vectors, angles, results)
        ctx.source, ctx.gates = source, gates
        return results

    @staticmethod
    @first_order
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, Tensor | None, None, None]:
        (vectors, angles, results), source, gates = ctx.saved_tensors, ctx.source, ctx.gates
        device = opened(source, _wires(vectors))
        # Lightning's observable must span them all
        wires = len(device.wires) if device.wires else _wires(vectors)
        idle = np.eye(1, 2 ** (wires - _wires(vectors)))[0]
        config = device.setup_execution_config(
            qml.devices.ExecutionConfig(gradient_method="adjoint")
        )
        slots = [each.slot for each in gates if each.slot is not None]

        def of_angles(psi: np.ndarray, x: np.ndarray, phi: np.ndarray, g: np.ndarray) -> Tensor:
            psi, phi, g = (np.kron(each, idle) for each in (psi, phi, g))
            size, pivot = len(phi), abs(phi).argmax()
            matrix = csr_matrix(
                (g / (2 * phi[pivot]), np.full(size, pivot), np.arange(size + 1)), (size, size)
            )
            start = qml.StatePrep(psi, wires=range(wires), validate_norm=False)
            observed = qml.expval(qml.SparseHamiltonian(matrix, range(wires)))
            tape = placed(device, wires, [start, *operators(gates, x)], observed)
            tape.trainable_params = list(range(1, 1 + len(slots)))
            return torch.from_numpy(
                np.ravel(device.compute_derivatives(tape, config))[np.argsort(slots)]
            )

        def of_vector(g: np.ndarray, x: np.ndarray) -> Tensor:
            size = float(np.linalg.norm(g))
            if not size:
                return torch.from_numpy(g)
            return size * _evolved(source, g / size, operators(gates[::-1], -x))

        of_psi = of_x = None
        if ctx.needs_input_grad[0]:
            of_psi = _by_rows(of_vector, slopes, angles).to(vectors)
        if ctx.needs_input_grad[1] and slots:
            of_x = _by_rows(of_angles, vectors, angles, results, slopes).to(angles)
        return of_psi, of_x, None, None


def _by_rows(function: Callable[..., Tensor], *tables: Tensor) -> Tensor:
    return torch.stack([function(*rows) for rows in zip(*map(as_array, tables), strict=True)])


class _Densities(qml.QubitDensityMatrix):
    """A batch of starting states for default.mixed, whose own operator takes only one."""

    ndim_params = (2,)
    name = "QubitDensityMatrix"


@apply_operation.register
def _start(op: _Densities, state: Tensor, *_: Any, **__: Any) -> Tensor:
    wires, rho = state.ndim // 2, op.data[0]
    spare = wires - len(op.wires)  # those of deferred measurements
    axes = [1 + side + spare + wire for side in (0, wires) for wire in range(len(op.wires))]
    places = [1 + side + wire for side in (0, wires) for wire in op.wires]
    return _with_ancillas(rho, wires).reshape(len(rho), *[2] * 2 * wires).movedim(axes, places)


@dataclass(eq=False)
class OnDensities(Carried):
    """A mixed device, which takes the density matrices themselves through the gates.

    Under noise on gates everything is plain gates, the preparation too.

    Attributes:
        source: the device or its name.
    """

    source: Any

    def prepare(self, evidence: Tensor) -> Tensor:
        if not self.use.noise.on_gates:
            return super().prepare(evidence)
        blank = as_density(ground(2**self.circuit.layout.step.qubits, evidence))
        return self._noisy(self.circuit.opening(evidence), blank.expand(len(evidence), -1, -1))

    def step(self, register: Tensor, angles: Tensor) -> Tensor:
        if self.use.noise.on_gates:
            return renormalise(self._noisy(self.circuit.stepping(angles), register))
        rho = self._perfect(self.circuit.layout.step, self.circuit.step, register, angles)
        return renormalise(self._held(rho))

    def probabilities(self, register: Tensor, basis: Basis | None = None) -> Tensor:
        layout, none = self.circuit.layout, self.circuit.step.new_empty(len(register), 0)
        if fixed := basis or layout.measurement:
            register = _with_ancillas(register, fixed.qubits)
            if self.use.noise.on_gates:
                register = self._noisy(layout.closing(basis).at(none), register)
            else:
                register = self._perfect(fixed, none[0], register, none)
        return self._recorded(probabilities(register))

    def _perfect(self, gates: StepCircuit, weights: Tensor, rho: Tensor, angles: Tensor) -> Tensor:
        run = partial(self._resume, gates.ancillas + gates.qubits)
        return _stepped(run, gates, weights.double(), rho, angles.double())

    def _noisy(self, segment: Segment, rho: Tensor) -> Tensor:
        segment = as_run(segment, self.use.noise)
        gates = operators(segment.instructions, segment.table.double().T, self.use.noise)
        return self._resume(self.circuit.layout.wires, rho, gates)

    def _resume(self, wires: int, rho: Tensor, gates: list[Operator]) -> Tensor:
        """Run gates on `rho` and on ancillas in front of it, which are then discarded."""
        start = _Densities(_with_ancillas(rho.to(torch.complex128), wires), range(wires))
        deferred = sum(isinstance(gate, qml.ops.MidMeasure) for gate in gates)
        device = opened(self.source, wires + deferred)
        wanted = qml.density_matrix(range(wires - _wires(rho), wires))
        tape = placed(device, wires, [start, *map(for_mixed, gates)], wanted)
        result = _executed(tape, device, diff_method="backprop", interface="torch")
        return result.reshape(rho.shape).to(rho)


def _with_ancillas(rho: Tensor, wires: int) -> Tensor:
    """|0><0| x rho, on so many `wires` in all."""
    padding = 2**wires - rho.shape[-1]
    return torch.nn.functional.pad(rho, (0, padding, 0, padding))
