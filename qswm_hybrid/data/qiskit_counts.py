"""Qiskit's circuits and count dictionaries, as the texts and the table of `Counts`."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from qswm_hybrid.support.errors import QSWMError, located

# Any other gate is called G and its own name, which is also pyGSTi's for h, t, cz, swap, iswap and ecr.
_NAMES = {
    **{"id": "Gi", "x": "Gxpi", "y": "Gypi", "z": "Gzpi", "sx": "Gxpi2", "sxdg": "Gxmpi2", "cx": "Gcnot"},
    **{"s": "Gp", "sdg": "Gpdag", "tdg": "Gtdag", "rz": "Gzr", "p": "Gzr", "cp": "Gczr", "u": "Gu3", "u3": "Gu3"},
}
_LIKE_U3 = {"rx": [-math.pi / 2, math.pi / 2], "ry": [0.0, 0.0]}
_TURNS = {"pi2": math.pi / 2, "mpi2": -math.pi / 2, "pi4": math.pi / 4, "pi": math.pi}


def texts_and_counts(
    circuits: Sequence[Any], counts: Sequence[Mapping[str, float]]
) -> tuple[list[str], list[list[float]]]:
    """See `Counts.from_qiskit`."""
    if hasattr(circuits, "clbits") or isinstance(counts, Mapping) or len(circuits) != len(counts) or not len(counts):
        raise QSWMError("Give a list of Qiskit circuits, and a list with the count dictionary of each.")
    texts, table = [], []
    for number, (circuit, found) in enumerate(zip(circuits, counts, strict=True), 1):
        with located(f"Circuit {number}"):
            text, bits = _text(circuit)
            texts.append(text)
            table.append(_row(found, bits, circuit.num_clbits))
            if len(table[-1]) != len(table[0]):
                raise QSWMError("It measures another number of qubits than the first circuit does.")
    return texts, table


def _text(circuit: Any) -> tuple[str, list[int]]:
    """The circuit in pyGSTi's notation, and the classical bit of each measured qubit, in the qubits' order."""
    if not hasattr(circuit, "clbits"):
        raise QSWMError(f"It must be a QuantumCircuit, and is a {type(circuit).__name__}.")
    if circuit.num_parameters:
        raise QSWMError("It has unbound parameters. Call assign_parameters first.")
    gates: list[str] = []
    bits: dict[int, int] = {}
    for instruction in circuit.data:
        name = instruction.operation.name
        qubits = [circuit.find_bit(qubit).index for qubit in instruction.qubits]
        if name == "barrier":
            continue
        if name == "reset" or bits.keys() & qubits or (instruction.clbits and name != "measure"):
            raise QSWMError(f"It must be gates and then measurements, so its {name} can't stand where it does.")
        if name == "measure":
            bits[qubits[0]] = circuit.find_bit(instruction.clbits[0]).index
        else:
            ordered = qubits[::-1] if name == "ecr" else qubits  # pyGSTi's Gecr is Qiskit's matrix, left qubit first
            gates.append(":".join([_gate(name, instruction.operation.params), *map(str, ordered)]))
    if not 1 <= len(bits) <= 2 or len(set(bits.values())) < len(bits):
        raise QSWMError(f"It must measure one or two qubits, each into its own bit, and it measures {len(bits)}.")
    return f"{''.join(gates) or '{}'}@({','.join(map(str, sorted(bits)))})", [bits[qubit] for qubit in sorted(bits)]


def _gate(name: str, parameters: Sequence[Any]) -> str:
    try:
        angles = [float(parameter) for parameter in parameters]
    except (TypeError, ValueError):
        raise QSWMError(f"Its {name} isn't a named gate with real angles. Transpile the circuit first.") from None
    if name in _LIKE_U3:
        for turn, angle in _TURNS.items():
            if math.isclose(angles[0], angle):
                return f"G{name[1]}{turn}"
        name, angles = "u", angles + _LIKE_U3[name]
    stem = _NAMES.get(name, "G" + re.sub(r"[^a-z0-9_]", "_", name.lower()))
    return ";".join([stem, *(f"{angle:.12g}".replace("+", "") for angle in angles)])


def _row(counts: Mapping[str, float], bits: list[int], width: int) -> list[float]:
    if not isinstance(counts, Mapping):
        raise QSWMError(f"Its counts must be a dictionary, as get_counts() gives, not a {type(counts).__name__}.")
    row = [0.0] * 2 ** len(bits)
    for key, count in counts.items():
        written = str(key).replace(" ", "")
        if not re.fullmatch(f"[01]{{{width}}}", written):
            raise QSWMError(f"A key of its counts must have its {width} classical bit(s), and one is {key!r}.")
        row[int("".join(written[-1 - bit] for bit in bits), 2)] += count
    if math.isclose(sum(row), 1, abs_tol=0.01) and any(count % 1 for count in row):
        raise QSWMError("Its counts add up to 1, as probabilities do. Multiply them by the number of shots.")
    return row
