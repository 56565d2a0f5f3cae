import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import Operator

from qswm_hybrid import Counts, QSWMError
from qswm_hybrid.tomography.ideal import ideal_gates


def test_the_circuit_keeps_its_unitary():
    circuit = QuantumCircuit(2)
    for name in ("id", "x", "y", "z", "h", "s", "sdg", "t", "tdg", "sx", "sxdg"):
        getattr(circuit, name)(len(name) % 2)
    for index, name in enumerate(("cx", "ecr", "cz", "iswap", "swap")):
        getattr(circuit, name)(index % 2, 1 - index % 2)
        circuit.rx(0.3, 0)
        circuit.ry(-0.8, 1)
    for name, angles in {"rz": [-1e-5], "p": [0.4], "rx": [np.pi / 2], "ry": [-np.pi / 2], "u": [1, 2, 3]}.items():
        getattr(circuit, name)(*angles, 0)
    circuit.cp(0.7, 0, 1)
    counts = Counts.from_qiskit([circuit.measure_all(inplace=False)], [{"00": 1}])
    ours = np.linalg.multi_dot(ideal_gates(counts.gates, 2)[list(counts.words[0])][::-1])
    assert Operator(ours).equiv(Operator(circuit).reverse_qargs())


def test_bits_follow_their_qubits_in_a_wider_register():
    circuit = QuantumCircuit(12, 3)
    circuit.x(10)
    circuit.measure([10, 3], [0, 2])
    counts = Counts.from_qiskit([circuit], [{"001": 90, "100": 7, "101": 3}])
    assert (counts.gates, counts.counts.tolist()) == (("Gxpi:1",), [[0, 90, 7, 3]])


def test_what_counts_cannot_hold_is_refused():
    plain = QuantumCircuit(1, 1)
    with pytest.raises(QSWMError, match="Circuit 1: It must measure"):
        Counts.from_qiskit([plain], [{"0": 1}])
    plain.measure(0, 0)
    with pytest.raises(QSWMError, match="1 classical bit"):
        Counts.from_qiskit([plain], [{"0x1": 1}])
    with pytest.raises(QSWMError, match="list of Qiskit circuits"):
        Counts.from_qiskit(plain, {"0": 1})
    plain.x(0)
    with pytest.raises(QSWMError, match="gates and then measurements"):
        Counts.from_qiskit([plain], [{"0": 1}])


def test_probabilities_are_not_taken_for_one_shot():
    circuit = QuantumCircuit(1)
    circuit.measure_all()
    with pytest.raises(QSWMError, match="Multiply them by the number of shots"):
        Counts.from_qiskit([circuit], [{"0": 0.9, "1": 0.1}])
