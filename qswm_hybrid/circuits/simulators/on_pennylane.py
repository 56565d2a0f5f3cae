"""The simulators that are PennyLane's devices.

Tapes are made for each call and hold no weights.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import entry_points
from typing import Any

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from qswm_hybrid.circuits import SIMULATORS
from qswm_hybrid.circuits.engines.base import BoundCircuit, Engine, Use
from qswm_hybrid.circuits.engines.carried import OnVectors
from qswm_hybrid.circuits.engines.device_steps import (
    NUMBERS_PER_CALL,
    OnDensities,
    evolution,
    opened,
    placed,
)
from qswm_hybrid.circuits.program.gates import MOST_UNROLLED_WIRES, Program
from qswm_hybrid.circuits.program.layout import Layout
from qswm_hybrid.circuits.simulators.base import Simulator
from qswm_hybrid.circuits.simulators.options import SimulatorOptions
from qswm_hybrid.circuits.user.lowering import operators
from qswm_hybrid.support.errors import QSWMError, unknown


class OnPennyLane(Simulator):
    """A PennyLane device or its name (see `opened`), for a circuit of so many `wires`."""

    def __init__(self, options: SimulatorOptions, wires: int) -> None:
        device = _on_qubits(options.simulator, wires)
        named = device is not options.simulator
        self.name = options.simulator if named else device.name
        if device.shots.has_partitioned_shots:
            raise QSWMError(
                f"This {self.name} device has the shot vector {list(device.shots)}, and a model "
                "reads one result from each circuit. Give it one number of shots."
            )
        self._room = math.inf if named or not device.wires else len(device.wires)
        if wires > self._room:
            raise QSWMError(
                f"The circuit needs {wires} qubits, and this {self.name} device has {self._room}."
            )
        self.mixed = isinstance(device, qml.devices.DefaultMixed)
        self.methods = tuple(
            method
            for method in ("backprop", "adjoint")
            if device.supports_derivatives(qml.devices.ExecutionConfig(gradient_method=method))
        )
        super().__init__(options)
        self.shots = self.shots or (None if named else device.shots.total_shots)
        if self.transpiles:
            raise QSWMError(
                "Qiskit's noise models and backends run on 'fused' and 'qiskit.aer', not on "
                f"{self.name!r}."
            )
        if self.noise is not None and not self.mixed:
            raise QSWMError(
                f"{self.name} has no noise. Use 'fused', 'default.mixed' or 'qiskit.aer'."
            )

    def admit(self, circuit: BoundCircuit) -> None:
        super().admit(circuit)
        if not (self.mixed or circuit.layout.step.unitary):
            raise QSWMError(
                "The step has channels or measurements, so it needs 'default.mixed', not "
                f"{self.name!r}."
            )

    def check(self, program: Program) -> None:
        program, shots = self._fitted(program), self.shots
        gates = operators(program.instructions, np.full(program.slots, 0.3))
        if refusal := self._refusal(program.wires, gates, qml.probs(program.measured)):
            raise QSWMError(
                f"{self.name} can't run this circuit{'' if shots else ' without shots'}: {refusal}"
            )

    def run(self, program: Program, angles: Tensor) -> Tensor:
        program, noise = self._fitted(program), self.noise
        wires, measured = program.wires, program.measured
        # Some exact devices, such as default.tensor, have a state and no probabilities.
        by_state = not (self.shots or self.mixed or self._refusal(wires, [], qml.state()))
        wanted = qml.state() if by_state else qml.probs(measured)
        misread = [qml.BitFlip(noise.readout, wire) for wire in measured if noise and noise.readout]
        size, tables = max(1, NUMBERS_PER_CALL >> wires * (1 + self.mixed)), []
        for rows in angles.detach().cpu().double().split(size):
            values = rows.T.numpy() if len(rows) > 1 else rows[0].tolist()
            gates = operators(program.instructions, values, noise) + misread
            seed = int(self._generator.integers(2**31))
            with _reseeded(opened(self.simulator, wires, seed), seed) as device:
                tape = placed(device, wires, gates, wanted, self.shots)
                table = np.atleast_2d(qml.execute([tape], device)[0])
            if by_state:
                chances = (abs(table) ** 2).reshape(len(table), *[2] * wires, -1)
                table = np.einsum(chances, [wires + 1, *range(wires + 1)], [wires + 1, *measured])
            tables.append(
                np.broadcast_to(table.reshape(len(table), -1), (len(rows), 2**program.bits))
            )
        return torch.from_numpy(np.concatenate(tables)).to(angles)

    def _carried(self, circuit: BoundCircuit, uses: list[Use], main: Layout) -> list[Engine]:
        if self.mixed:
            return [OnDensities(circuit, use, self.simulator) for use in uses]
        bind = partial(evolution, self.simulator, self.gradient)
        return [OnVectors(circuit, use, bind, self._room) for use in uses]

    def _fitted(self, program: Program) -> Program:
        """A device with pure states has no reset, so a wire that is reset after use moves on to a
        fresh one.
        """
        if self.mixed:
            return program
        program = program.unrolled()
        if program.wires > (most := min(self._room, MOST_UNROLLED_WIRES)):
            raise QSWMError(
                f"On {self.name} each reset takes a fresh wire, so this rollout needs "
                f"{program.wires} wires, and the most is {most}. Take fewer steps, or "
                "default.mixed or qiskit.aer, which reset."
            )
        return program

    def _refusal(self, wires: int, gates: list[Any], measurement: Any) -> str:
        device = opened(self.simulator, wires)
        try:
            device.preprocess_transforms()([placed(device, wires, gates, measurement, self.shots)])
        except qml.exceptions.DeviceError as error:
            return str(error)
        return ""


def _on_qubits(source: Any, wires: int) -> Any:
    """Open what the user gave, or raise if it is no device that has gates on qubits."""
    if not isinstance(source, str | qml.devices.Device):
        raise QSWMError(f"simulator must be a name, or a device from qml.device(), not {source!r}.")
    if isinstance(source, str) and source not in qml.plugin_devices:
        installed = (entry.name for entry in entry_points(group="pennylane.plugins"))
        raise unknown("simulator", source, dict.fromkeys([*SIMULATORS, *installed]))
    try:
        device = opened(source, wires)
    except (ImportError, TypeError, qml.exceptions.DeviceError) as error:
        raise QSWMError(
            f"PennyLane can't open {source!r} from its name: {error} Pass a device object."
        ) from error
    is_legacy = isinstance(device, qml.devices.LegacyDeviceFacade)
    if is_legacy and device.target_device.capabilities().get("model") == "cv":
        raise QSWMError(
            f"{device.name} has no gates on qubits. Use one of {', '.join(SIMULATORS)}."
        )
    return device


@contextmanager
def _reseeded(device: Any, seed: int) -> Iterator[Any]:
    """A device of the Qiskit plugin would start again from its `seed_simulator` in every call."""
    options = getattr(device, "run_args", {})
    if (own := options.get("seed_simulator")) is None:
        yield device
        return
    options["seed_simulator"] = int(np.random.default_rng([own, seed]).integers(2**62))
    try:
        yield device
    finally:
        options["seed_simulator"] = own
