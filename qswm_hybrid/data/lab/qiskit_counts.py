"""Qiskit's circuits and count dictionaries, as the texts and the table of `Counts`."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from qswm_hybrid.support.errors import QSWMError, located

# Any other gate is called G and its own name, which is also pyGSTi's for h, t, cz, swap, iswap and
# ecr.
_NAMES = {
    "id": "Gi", "x": "Gxpi", "y": "Gypi", "z": "Gzpi", "sx": "Gxpi2", "sxdg": "Gxmpi2",
    "cx": "Gcnot", "s": "Gp", "sdg": "Gpdag", "tdg": "Gtdag", "rz": "Gzr", "p": "Gzr",
    "cp": "Gczr", "u": "Gu3", "u3": "Gu3",
}  # fmt: skip
_LIKE_U3 = {"rx": [-math.pi / 2, math.pi / 2], "ry": [0.0, 0.0]}
_TURNS = {"pi2": math.pi / 2, "mpi2": -math.pi / 2, "pi4": math.pi / 4, "pi": math.pi}
_NANOSECONDS = {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1.0, "ps": 1e-3}


def texts_and_counts(
    circuits: Sequence[Any], counts: Sequence[Mapping[str, float]]
) -> tuple[list[str], list[list[float]]]:
    """See `Counts.from_qiskit`."""
    if (
        hasattr(circuits, "clbits")
        or isinstance(counts, Mapping)
        or len(circuits) != len(counts)
        or not len(counts)
    ):
        raise QSWMError(
            "Give a list of Qiskit circuits, and a list with the count dictionary of each."
        )
    texts, table = [], []
    operations: dict[str, Any] = {}
    for number, (circuit, found) in enumerate(zip(circuits, counts, strict=True), 1):
        with located(f"Circuit {number}"):
            text, bits = _text(circuit, operations)
            texts.append(text)
            table.append(_row(found, bits, circuit.num_clbits))
            if len(table[-1]) != len(table[0]):
                raise QSWMError("It measures another number of qubits than the first circuit does.")
    return texts, table


def _text(circuit: Any, operations: dict[str, Any]) -> tuple[str, list[int]]:
    """The circuit in pyGSTi's notation, and the classical bit of each measured qubit, in the
    qubits' order.

    `operations` gathers the first operation that got each label, in this circuit or an earlier one.
    """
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
            raise QSWMError(
                f"It must be gates and then measurements, so its {name} can't stand where it does."
            )
        if name == "measure":
            bits[qubits[0]] = circuit.find_bit(instruction.clbits[0]).index
        else:
            # pyGSTi's Gecr is Qiskit's matrix, left qubit first
            ordered = qubits[::-1] if name == "ecr" else qubits
            gates.append(":".join([_gate(instruction.operation), *map(str, ordered)]))
            first = operations.setdefault(gates[-1], instruction.operation)
            _require_same(instruction.operation, first)
    if not 1 <= len(bits) <= 2 or len(set(bits.values())) < len(bits):
        raise QSWMError(
            "It must measure one or two qubits, each into its own bit, and it measures "
            f"{len(bits)}."
        )
    return f"{''.join(gates) or '{}'}@({','.join(map(str, sorted(bits)))})", [
        bits[qubit] for qubit in sorted(bits)
    ]


def _require_same(operation: Any, other: Any) -> None:
    """Refuse two operations that share a label and differ in what a label doesn't hold."""
    from qiskit.exceptions import QiskitError
    from qiskit.quantum_info import Operator

    if operation is other or operation == other:
        return
    with suppress(QiskitError):  # An opaque gate has no matrix, and is whatever its name says.
        if not Operator(operation).equiv(Operator(other)):
            raise QSWMError(
                f"Its {operation.name} differs from another gate of that name, so their counts "
                "would be mixed. Give each gate a name of its own, or transpile the circuits first."
            )


@cache
def _standard_gates() -> dict[str, Any]:
    from qiskit.circuit.library import get_standard_gate_name_mapping

    return get_standard_gate_name_mapping()


def _angles(operation: Any) -> list[float]:
    parameters = getattr(operation, "params", ())  # A Clifford has none.
    # float() would take the state "01" for 1, and drop the imaginary part of a NumPy number.
    if not any(isinstance(parameter, str | complex) for parameter in parameters):
        with suppress(TypeError, ValueError):
            return [float(parameter) for parameter in parameters]
    raise QSWMError(
        f"Its {operation.name} isn't a named gate with real angles. Transpile the circuit first."
    )


def _gate(operation: Any) -> str:
    """The label of an operation, without its qubits."""
    name, angles = operation.name, _angles(operation)
    if operation.num_qubits > 2:
        raise QSWMError(f"Its {name} acts on more than two qubits, and counts are of one or two.")
    standard = _standard_gates().get(name)
    if name == "delay":
        # A device's own time step, dt, has no known length in seconds.
        if (scale := _NANOSECONDS.get(operation.unit)) is not None:
            return f"Gdelay;{angles[0] * scale:.12g}ns".replace("+", "")
    elif standard is not None and not isinstance(operation, standard.base_class):
        if len(angles) != len(standard.params):
            raise QSWMError(f"Its {name} isn't Qiskit's {name}. Give it a name of its own.")
        _require_same(operation, standard.base_class(*angles))
    if name in _LIKE_U3:
        for turn, angle in _TURNS.items():
            if math.isclose(angles[0], angle):
                return f"G{name[1]}{turn}"
        name, angles = "u", angles + _LIKE_U3[name]
    stem = _NAMES.get(name, "G" + re.sub(r"[^a-z0-9_]", "_", name.lower()))
    return ";".join([stem, *(f"{angle:.12g}".replace("+", "") for angle in angles)])


def _row(counts: Mapping[str, float], bits: list[int], width: int) -> list[float]:
    if not isinstance(counts, Mapping):
        raise QSWMError(
            "Its counts must be a dictionary, as get_counts() gives, not a "
            f"{type(counts).__name__}."
        )
    row = [0.0] * 2 ** len(bits)
    for key, count in counts.items():
        written = str(key).replace(" ", "")
        if not re.fullmatch(f"[01]{{{width}}}", written):
            raise QSWMError(
                f"A key of its counts must have its {width} classical bit(s), and one is {key!r}."
            )
        row[int("".join(written[-1 - bit] for bit in bits), 2)] += count
    if math.isclose(sum(row), 1, abs_tol=0.01) and any(count % 1 for count in row):
        raise QSWMError(
            "Its counts add up to 1, as probabilities do. Multiply them by the number of shots."
        )
    return row
