import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import AnnotatedOperation, Delay, PowerModifier
from qiskit.circuit.library import DiagonalGate, PauliEvolutionGate, SGate, StatePreparation
from qiskit.quantum_info import Clifford, Operator, Pauli

from qswm_hybrid import Counts, QSWMError
from qswm_hybrid.data.lab.ideal import ideal_gates


def test_the_circuit_keeps_its_unitary():
    circuit = QuantumCircuit(2)
    for name in ("id", "x", "y", "z", "h", "s", "sdg", "t", "tdg", "sx", "sxdg"):
        getattr(circuit, name)(len(name) % 2)
    for index, name in enumerate(("cx", "ecr", "cz", "iswap", "swap")):
        getattr(circuit, name)(index % 2, 1 - index % 2)
        circuit.rx(0.3, 0)
        circuit.ry(-0.8, 1)
    for name, angles in {
        "rz": [-1e-5],
        "p": [0.4],
        "rx": [np.pi / 2],
        "ry": [-np.pi / 2],
        "u": [1, 2, 3],
    }.items():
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


def one_circuit_each(*operations):
    circuits = [QuantumCircuit(1) for _ in operations]
    for circuit, operation in zip(circuits, operations, strict=True):
        circuit.append(operation, [0])
        circuit.measure_all()
    return Counts.from_qiskit(circuits, [{"0": 10**index} for index in range(len(circuits))])


def turn(name, angle):
    circuit = QuantumCircuit(1, name=name)
    circuit.rx(angle, 0)
    return circuit.to_gate()


def test_delays_are_merged_only_if_they_are_equally_long():
    lengths = [(100, "ns"), (100, "us"), (100, "dt"), (0.1, "us"), (1e-4, "s")]
    counts = one_circuit_each(*(Delay(*length) for length in lengths))
    assert counts.texts == ("Gdelay;100ns:0@(0)", "Gdelay;100000ns:0@(0)", "Gdelay;100:0@(0)")
    assert counts.counts[:, 0].tolist() == [1001, 10010, 100]


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")  # from within Qiskit
@pytest.mark.parametrize(
    "operations",
    [
        [PauliEvolutionGate(Pauli("X"), 0.3), PauliEvolutionGate(Pauli("Z"), 0.3)],
        [turn("pulse", 0.1), turn("pulse", 0.2)],
        [AnnotatedOperation(SGate(), PowerModifier(power)) for power in (2, 3)],
        [Clifford.from_label("H"), Clifford.from_label("S")],
        [turn("x", 0.1)],
        [turn("rx", 0.1)],
    ],
)
def test_different_gates_of_one_name_are_refused(operations):
    with pytest.raises(QSWMError, match="a name of its own"):
        one_circuit_each(*operations)


def test_equal_gates_of_one_name_are_merged():
    counts = one_circuit_each(turn("pulse", 0.1), turn("pulse", 0.1), turn("x", np.pi))
    assert (counts.gates, counts.counts[:, 0].tolist()) == (("Gpulse:0", "Gxpi:0"), [11, 100])


@pytest.mark.parametrize("gate", [DiagonalGate(np.array([1, 1j])), StatePreparation("1")])
def test_parameters_that_are_no_angles_are_refused(gate):
    with pytest.raises(QSWMError, match="real angles"):
        one_circuit_each(gate)
