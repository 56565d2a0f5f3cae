"""One program with its angles, as OpenQASM 3, a text diagram or a QNode."""

from collections.abc import Sequence
from typing import Any

from qiskit import qasm3

from qswm_hybrid.circuits.aer import qiskit_circuit
from qswm_hybrid.circuits.program import Program

_MOST_DRAWN = 200
_PENNYLANE = {"rx": "RX", "ry": "RY", "rz": "RZ", "rzz": "IsingZZ", "h": "H", "x": "X", "cx": "CNOT", "cz": "CZ"}


def openqasm(program: Program, angles: Sequence[float]) -> str:
    """The registers are those of `qiskit_circuit`, and the angles keep every digit."""
    return qasm3.dumps(qiskit_circuit(program, angles))


def diagram(program: Program, angles: Sequence[float]) -> str:
    """The first 200 instructions, drawn 120 columns wide."""
    circuit = qiskit_circuit(program, [round(angle, 3) + 0.0 for angle in angles])
    hidden = len(circuit.data) - _MOST_DRAWN
    del circuit.data[_MOST_DRAWN:]
    lines = [line.rstrip() for line in str(circuit.draw("text", fold=120, idle_wires=True)).splitlines()]
    return "\n".join([*lines, *([f"... and {hidden:,} more instructions."] if hidden > 0 else [])]) + "\n"


def qnode(program: Program, angles: Sequence[float]) -> Any:
    """A QNode without arguments that gives the probability of each outcome."""
    import pennylane as qml

    early = program.bits > len(program.measured)
    resets = any(each.name == "reset" for each in program.instructions)

    def circuit() -> Any:
        bits = []
        for name, wires, slot in program.instructions:
            if name == "measure":
                bits.append(qml.measure(wires))
            elif name == "reset" and early:
                qml.measure(wires, reset=True)
            elif name == "reset":
                qml.ResetError(1.0, 0.0, wires)
            else:
                getattr(qml, _PENNYLANE[name])(*([] if slot is None else [angles[slot]]), wires=wires)
        return qml.probs(op=[*bits, *map(qml.measure, program.measured)]) if early else qml.probs(program.measured)

    device = qml.device("default.mixed" if resets and not early else "default.qubit", wires=program.wires)
    return qml.QNode(circuit, device, mcm_method="tree-traversal" if early else None)
