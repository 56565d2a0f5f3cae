import numpy as np
import pytest
from qiskit.circuit import library

from qswm_hybrid.errors import QSWMError
from qswm_hybrid.tomography.ideal import ideal_gates


@pytest.mark.parametrize(
    ("label", "ideal", "gate"),
    [
        ("Gy", None, library.RYGate(np.pi / 2)),
        ("Gxx:0:1", None, library.RXXGate(np.pi / 2)),
        ("Gcnot:1:0", None, library.CXGate()),  # Qiskit's first qubit is the least significant
        ("Gu", {"Gu": "z(-3*pi/4)"}, library.RZGate(-0.75 * np.pi)),
        ("Gu:0", {"Gu": "H", "Gu:0": "Y(0.3)"}, library.RYGate(0.3)),
        ("Gx", {"Gx": [[0.707, 0.707], [0.707, -0.707]]}, library.HGate()),
    ],
)
def test_names_and_texts_give_qiskits_matrices(label, ideal, gate):
    np.testing.assert_allclose(ideal_gates([label], gate.num_qubits, ideal)[0], gate.to_matrix(), atol=1e-12)


@pytest.mark.parametrize(
    ("ideal", "message"),
    [
        (None, "'Gu' is not a standard gate name"),
        ({"Gv": "X"}, "Unknown gate in ideal 'Gv'"),
        ({"Gu": "X()"}, "a rotation such as"),
        ({"Gu": "X(pi/0)"}, "a rotation such as"),
        ({"Gu": "CZ"}, "2 x 2"),
        ({"Gu": [[1, 1], [0, 1]]}, "unitary"),
        ({"Gu": [[1], [0, 1]]}, "matrix of numbers"),
    ],
)
def test_mistakes_are_named(ideal, message):
    with pytest.raises(QSWMError, match=message):
        ideal_gates(["Gu"], 1, ideal)
