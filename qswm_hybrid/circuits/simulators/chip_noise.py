"""The errors that Qiskit gives to the qubits of a `Chip`, as Aer and the fused engines take them.

`NoiseModel` has no public way to look up an error, so this file reads its tables. That is why
pyproject.toml has an upper bound on qiskit-aer.
"""

import copy
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterExpression
from qiskit.providers import BackendV2
from qiskit.quantum_info import PTM
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, QuantumError

from qswm_hybrid.circuits.program.gates import (
    ROTATIONS,
    Affine,
    GateList,
    Instruction,
    Program,
    chained,
    renumbered,
    variables,
)
from qswm_hybrid.circuits.simulators.chip import Chip, only
from qswm_hybrid.circuits.simulators.translation import translated_once
from qswm_hybrid.support.errors import QSWMError

# Qiskit's gates with angles, as rotations and the parameter that each takes.
_EULER = (("rz", 2), ("ry", 0), ("rz", 1))
_AS_ROTATIONS: dict[str, Sequence[tuple[str, int]]] = {name: [(name, 0)] for name in ROTATIONS}
_AS_ROTATIONS |= {"p": [("rz", 0)], "u1": [("rz", 0)], "u": _EULER, "u3": _EULER}


class Errors:
    """A Qiskit noise model, in which each error can be looked up.

    Args:
        qubits: those in use, where they are few of a device's. Aer converts the whole model for
            each job, so the errors of the others are dropped.
    """

    def __init__(self, model: NoiseModel | None, qubits: Sequence[int] | None = None) -> None:
        self.model = copy.copy(model or NoiseModel())
        if any(len(on) > 1 for on in self.model._local_readout_errors):
            raise QSWMError(
                "Each qubit is measured by itself, so a readout error on several would never "
                "apply. Give each qubit a ReadoutError of its own."
            )
        self._relaxations = self.model._custom_noise_passes
        self.model._custom_noise_passes = []
        if qubits is not None:
            self.model._local_quantum_errors = {
                name: {on: error for on, error in errors.items() if set(on) <= set(qubits)}
                for name, errors in self.model._local_quantum_errors.items()
            }
        self._idling: dict[tuple[int, Any], list[QuantumError]] = {}

    def after(self, operation: Any, qubits: tuple[int, ...]) -> list[QuantumError]:
        """Give the errors that follow an operation on the device's qubits."""
        if operation.name == "delay" and self._relaxations:
            key = qubits[0], operation.duration
            if key not in self._idling:
                found = (each._func(operation, list(qubits)) for each in self._relaxations)
                self._idling[key] = [error for error in found if error is not None]
            return self._idling[key]
        common = self.model._default_quantum_errors.get(operation.name)
        error = self.model._local_quantum_errors.get(operation.name, {}).get(qubits, common)
        return [] if error is None else [error]

    def confusion(self, qubit: int) -> np.ndarray:
        """Give the chance of each record (row) for each true bit (column)."""
        error = self.model._local_readout_errors.get((qubit,), self.model._default_readout_error)
        return np.eye(2) if error is None else error.probabilities.T

    def with_idling(self, circuit: QuantumCircuit) -> QuantumCircuit:
        """Put relaxation in the place of each delay, which Aer would do anew for each job."""
        if not self._relaxations:
            return circuit
        result = circuit.copy_empty_like()
        for each in circuit.data:
            if each.name != "delay":
                result._append(each)
                continue
            for error in self.after(each.operation, (circuit.find_bit(each.qubits[0]).index,)):
                result.append(error, each.qubits)
        return result

    def require_exact(self) -> None:
        """Raise unless exact probabilities can hold all the errors."""
        if "measure" in self.model._default_quantum_errors | self.model._local_quantum_errors:
            raise QSWMError(
                "Exact results can't include a quantum error on 'measure'. Use a ReadoutError "
                "for it."
            )

    def require_touching(self, circuit: QuantumCircuit) -> None:
        """Readout error alone is noise, but it doesn't excuse errors that miss every gate."""
        model = self.model
        placed = {
            (
                each.name,
                tuple(circuit.find_bit(qubit).index for qubit in each.qubits),
            ): each.operation
            for each in circuit.data
            if each.name != "barrier"
        }
        if model._default_quantum_errors or model._local_quantum_errors:
            is_felt = any(self.after(operation, on) for (_, on), operation in placed.items())
        else:
            is_felt = any(
                self.confusion(on[0]).trace() < 2 for name, on in placed if name == "measure"
            )
        if not is_felt:
            raise QSWMError(
                "The noise model touches no gate of the circuit. It has errors for "
                f"{', '.join(model.noise_instructions) or 'nothing'}, and the circuit has "
                f"{', '.join(sorted({name for name, _ in placed}))}. Check the names and the "
                "qubits of its errors."
            )


class ChipNoise:
    """A chip's errors as the `GateNoise` of the fused engines.

    Args:
        ancillas, folds: as in `Program`.

    Attributes:
        transfers: the matrix of each fixed gate and each error that `lowered` has met.
    """

    on_gates = True

    def __init__(self, chip: Chip, ancillas: int, folds: int = 1) -> None:
        self._chip = chip
        self._errors = errors_of(chip)
        self._errors.require_exact()
        self._ancillas = ancillas
        self._folds = folds
        self.transfers: dict[str, np.ndarray] = {}
        self._amplified = {folds: self}
        self._lowered: dict[tuple[Instruction, ...], GateList] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copies of a state share it, and so the plans that were made for it."""
        return self

    def amplified(self, folds: int) -> "ChipNoise":
        if folds not in self._amplified:
            self._amplified[folds] = ChipNoise(self._chip, self._ancillas, folds)
        return self._amplified[folds]

    def confusion(self, wire: int) -> np.ndarray:
        return self._errors.confusion(self._chip.qubits[wire])

    def lowered(
        self, instructions: tuple[Instruction, ...], starts: tuple[int, ...] = ()
    ) -> GateList:
        parts, angles = [], list[Affine]()
        for part in Program(0, instructions, (), starts).parts():
            own, sources = renumbered(part)
            gates, given = translated_once(self._lowered, own, self._read), variables(sources)
            parts.append((gates.instructions, len(gates.angles)))
            angles += [angle.at(given) for angle in gates.angles]
        return GateList(chained(parts), tuple(angles))

    def _read(self, instructions: tuple[Instruction, ...]) -> GateList:
        circuit = self._chip.part(instructions, self._ancillas, self._folds).circuit
        result, angles = [], list[Affine]()
        for each in circuit.data:
            wires = tuple(circuit.find_bit(qubit).index for qubit in each.qubits)
            for name, angle in self._maps(each.operation, wires):
                # Qiskit's first qubit is the lowest digit of a word, and ours the highest.
                result.append(
                    Instruction(name, wires[::-1], None if angle is None else len(angles))
                )
                angles += [] if angle is None else [angle]
        return GateList(tuple(result), tuple(angles))

    def _maps(self, operation: Any, wires: tuple[int, ...]) -> Iterator[tuple[str, Affine | None]]:
        """Yield the perfect operation and then its errors, by their names for `transfer`."""
        name, parameters = operation.name, operation.params
        if name == "u2":
            name, parameters = "u3", [np.pi / 2, *parameters]
        if name in _AS_ROTATIONS:
            for rotation, index in _AS_ROTATIONS[name]:
                yield rotation, _angle(parameters[index])
        elif name == "reset":
            yield name, None
        elif operation.is_parameterized():
            raise QSWMError(f"'fused' has no noisy {name} gate. Use 'qiskit.aer' for this device.")
        elif name != "delay":
            yield self._listed(f"perfect {name}{parameters}", operation), None
        qubits = tuple(self._chip.qubits[wire] for wire in wires)
        for error in self._errors.after(operation, qubits):
            yield self._listed(f"error {error.id}", error), None

    def _listed(self, name: str, channel: Any) -> str:
        if name not in self.transfers:
            self.transfers[name] = PTM(channel).data.real
        return name


def _angle(parameter: Any) -> Affine:
    if not (isinstance(parameter, ParameterExpression) and parameter.parameters):
        return Affine(float(parameter))
    (slot,) = parameter.parameters
    offset, one = (float(parameter.bind({slot: value})) for value in (0.0, 1.0))
    return Affine(offset, ((slot.index, one - offset),))


@lru_cache(maxsize=16)
def errors_of(chip: Chip) -> Errors:
    """Give the errors of a chip's qubits."""
    return Errors(_model_of(chip), chip.qubits if chip.is_coupled else None)


def _model_of(chip: Chip) -> NoiseModel | None:
    device = chip.device
    if isinstance(device, AerSimulator):
        return device.options.noise_model
    if not isinstance(device, BackendV2):
        return device
    # The model of a whole device takes seconds, so Aer is shown the chip's gates alone.
    target = only(chip.whole, chip.qubits, renumber=False)
    names = list(target.operation_names)
    return NoiseModel.from_backend(
        SimpleNamespace(version=2, target=target, operation_names=names, dt=target.dt)
    )
