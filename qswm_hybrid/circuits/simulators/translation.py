"""Programs as Qiskit's circuits, in their own gates or in those of a device."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import CircuitInstruction, Gate, ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping
from torch import Tensor

from qswm_hybrid.circuits.program.gates import Instruction, Program, angles_of, bare
from qswm_hybrid.circuits.program.register import as_array
from qswm_hybrid.circuits.program.rewriting import merged
from qswm_hybrid.support.errors import QSWMError

Key = TypeVar("Key")
Result = TypeVar("Result")

OPERATIONS = get_standard_gate_name_mapping()
_KEPT_PROGRAMS = 64


def qiskit_circuit(program: Program, angles: Sequence[Any]) -> QuantumCircuit:
    """`program` with wire i on q[i]. Register c, read as a binary number with c[0] lowest, is the
    outcome.
    """
    qubits, bits = QuantumRegister(program.wires, "q"), ClassicalRegister(program.bits, "c")
    circuit, unwritten = QuantumCircuit(qubits, bits), list(bits)
    for each in (
        *program.instructions,
        *(Instruction("measure", (wire,)) for wire in program.measured),
    ):
        name, wires, slot = each
        operation = OPERATIONS[bare(name)]
        if slot is not None:
            operation = operation.base_class(*angles_of(each, angles))
        written = [unwritten.pop()] if name == "measure" else []
        circuit._append(CircuitInstruction(operation, [qubits[wire] for wire in wires], written))
    return circuit


def circuit_cost(circuit: QuantumCircuit, wires: int) -> dict[str, int]:
    """`Program.cost` of a program on so many `wires`, once it is transpiled.

    A device's idle qubits don't count.
    """
    working = [each for each in circuit.data if each.name not in ("barrier", "delay")]
    placed = [
        Instruction(each.name, tuple(circuit.find_bit(qubit).index for qubit in each.qubits))
        for each in working
    ]
    gates = tuple(each for each in placed if each.name != "measure")
    used = {wire for each in placed for wire in each.wires}
    return Program(circuit.num_qubits, gates, ()).cost() | {"qubits": max(len(used), wires)}


def finite_rows(angles: Tensor) -> np.ndarray:
    """Angles as Qiskit binds them."""
    if not angles.isfinite().all():
        raise QSWMError("The circuit's angles must be finite, but some are not.")
    return as_array(angles)


def translated_once(
    kept: dict[Key, Result], program: Key, translate: Callable[[Key], Result]
) -> Result:
    """`translate(program)`, by way of `kept`, which holds the latest translations."""
    if program not in kept:
        if len(kept) == _KEPT_PROGRAMS:
            del kept[next(iter(kept))]
        kept[program] = translate(program)
    return kept[program]


def folded_pairs(circuit: QuantumCircuit, folds: int) -> QuantumCircuit:
    """Run each two-qubit gate an odd number of times, forth and back."""
    if folds == 1:
        return circuit
    result = circuit.copy_empty_like()
    for each in circuit.data:
        result._append(each)
        if len(each.qubits) == 2 and isinstance(each.operation, Gate):
            for operation in [each.operation.inverse(), each.operation] * (folds // 2):
                result.append(operation, each.qubits)
    return result


def calibrating(circuit: QuantumCircuit, bit: int | None) -> QuantumCircuit:
    """Keep only the measurements, each of a qubit that is set to `bit`, unless that is None."""
    if bit is None:
        return circuit
    result, measurements = circuit.copy_empty_like(), circuit.get_instructions("measure")
    for each in measurements * bit:
        result.x(each.qubits)
    for each in measurements:
        result._append(each)
    return result


def sources_of(circuit: QuantumCircuit) -> tuple[int, ...]:
    """The qubit that each bit is read from, the lowest bit first."""
    found = {each.clbits[0]: each.qubits[0] for each in circuit.get_instructions("measure")}
    return tuple(circuit.find_bit(found[bit]).index for bit in circuit.clbits)


def merged_circuit(program: Program) -> QuantumCircuit:
    """`program` with its joined gates multiplied out, for the parameters `x`."""
    program, _ = merged(program, torch.zeros(1, program.slots))
    return qiskit_circuit(program, ParameterVector("x", program.slots))
