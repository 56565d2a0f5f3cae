"""One program with its angles, as OpenQASM 3, a text diagram or a QNode."""

from collections.abc import Sequence
from typing import Any

from pydantic import NonNegativeInt, PositiveInt, SkipValidation
from qiskit import QuantumCircuit, qasm3

from qswm_hybrid.circuits.program.gates import Program
from qswm_hybrid.circuits.simulators.translation import OPERATIONS
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import checked

_MOST_DRAWN = 200
# PennyLane follows every branch of every measurement, and holds a table of all outcomes for each.
_MOST_BRANCHING = 10
_MOST_TABULATED = 20


def openqasm(circuit: QuantumCircuit) -> str:
    """The angles keep every digit, where Qiskit's default would snap them to fractions of pi."""
    return qasm3.dumps(circuit, disable_constants=True)


def diagram(circuit: QuantumCircuit) -> str:
    """The first 200 instructions, drawn 120 columns wide, with angles to three places."""
    shown = circuit.copy_empty_like()
    for each in circuit.data[:_MOST_DRAWN]:
        angles = (
            each.params
            if each.is_parameterized()
            else [round(float(angle), 3) + 0.0 for angle in each.params]
        )
        shown.append(OPERATIONS[each.name].base_class(*angles), each.qubits, each.clbits)
    hidden = len(circuit.data) - _MOST_DRAWN
    drawing = shown.draw("text", fold=120, idle_wires=True, cregbundle=True, reverse_bits=False)
    lines = [line.rstrip() for line in drawing.lines()]
    if hidden > 0:
        lines.append(f"... and {hidden:,} more instructions.")
    return "\n".join(lines) + "\n"


@checked
def qnode(
    program: SkipValidation[Program],
    angles: Sequence[float],
    *,
    free: Sequence[int] | None = None,
    shots: PositiveInt | None = None,
    seed: NonNegativeInt = 0,
) -> Any:
    """A QNode that gives the probability of each outcome, or with `shots` its frequency.

    With `free` slots it takes a vector of their angles, and otherwise no arguments.
    """
    import pennylane as qml

    from qswm_hybrid.circuits.user.lowering import operator

    early = program.bits > len(program.measured)
    resets = sum(each.name == "reset" for each in program.instructions)
    if program.bits > _MOST_TABULATED:
        raise QSWMError(
            f"A QNode's outcomes have at most {_MOST_TABULATED} bits, but these have "
            f"{program.bits}. Take fewer steps, or a Qiskit circuit."
        )
    if early and shots is None and resets > _MOST_BRANCHING:
        raise QSWMError(
            f"An exact QNode that measures at each step takes at most {_MOST_BRANCHING} resets, "
            f"but this has {resets}. Give shots, or take fewer steps."
        )

    def circuit(values: Any = None) -> Any:
        given = None if values is None else qml.math.shape(values)
        if given != (None if free is None else (len(free),)):
            wanted = (
                "no arguments"
                if free is None
                else f"one row of parameter_values, of shape ({len(free)},)"
            )
            raise QSWMError(f"This QNode takes {wanted}, not {given}.")
        bound = dict(enumerate(angles)) | {
            slot: values[index] for index, slot in enumerate(free or ())
        }
        bits = []
        for each in program.instructions:
            name, wires, _ = each
            if name == "measure":
                bits.append(qml.measure(wires))
            elif name == "reset" and early:
                qml.measure(wires, reset=True)
            elif name == "reset":
                qml.ResetError(1.0, 0.0, wires)
            else:
                operator(each, bound)
        return (
            qml.probs(op=[*bits, *map(qml.measure, program.measured)])
            if early
            else qml.probs(program.measured)
        )

    @qml.transform
    def flat(tape: Any) -> Any:  # exact tree traversal gives a row, (1, outcomes)
        return [tape], lambda results: qml.math.reshape(results[0], (-1,))

    device = qml.device(
        "default.mixed" if resets and not early else "default.qubit", wires=program.wires, seed=seed
    )
    node = qml.QNode(circuit, device, shots=shots, mcm_method="tree-traversal" if early else None)
    return flat(node) if early else node
