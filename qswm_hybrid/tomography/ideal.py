"""The unitary that each gate is meant to be: from its standard name, or from the user."""

import re
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from qswm_hybrid.data.counts import gate_parts
from qswm_hybrid.support.errors import QSWMError, unknown

Ideal = Mapping[str, str | ArrayLike]

_PAULIS = {"I": np.eye(2), "X": np.eye(2)[::-1], "Y": np.array([[0, -1j], [1j, 0]]), "Z": np.diag([1, -1])}
_FIXED = {
    "H": np.array([[1, 1], [1, -1]]) / np.sqrt(2),
    "CNOT": np.eye(4)[[0, 1, 3, 2]],
    "CZ": np.diag([1, 1, 1, -1]),
    "SWAP": np.eye(4)[[0, 2, 1, 3]],
}
_TURNS = {"": "pi/2", "pi2": "pi/2", "mpi2": "-pi/2", "pi4": "pi/4", "pi": "pi"}
_STANDARD = {
    **{f"G{axis}{name}": f"{axis.upper()}({angle})" for axis in "xyz" for name, angle in _TURNS.items()},
    **{f"G{axes}": f"{axes.upper()}(pi/2)" for axes in ("xx", "yy", "zz", "ix", "iy", "iz", "xi", "yi", "zi")},
    **{f"G{name.lower()}": name for name in _FIXED},
    **{"Gp": "Z(pi/2)", "Gpdag": "Z(-pi/2)", "Gt": "Z(pi/4)", "Gtdag": "Z(-pi/4)", "Gcphase": "CZ"},
    **dict.fromkeys(("Gi", "Gii", "Gidle"), "I"),
}
# Where `Gix` is a gate, a name has a letter for each qubit, as in pyGSTi's std2Q_XXYYII, and `Gxx` entangles nothing.
_ON_ONE_OF_TWO = ("Gix", "Giy", "Giz", "Gxi", "Gyi", "Gzi")
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,20})?"
_ROTATION = re.compile(rf"([IXYZ]{{1,2}})(?:\((-?)(?=[0-9P])({_NUMBER})?(\*?PI)?(?:/([1-9][0-9]{{0,8}}))?\))?")


def ideal_gates(labels: Sequence[str], qubits: int, ideal: Ideal | None = None) -> np.ndarray:
    """The unitaries (labels, 2^qubits, 2^qubits), with the first qubit the most significant.

    A key of `ideal` is a name ("Gu"), a name with its qubits ("Gu:1") or a layer's label. Its value is a unitary on
    the qubits that the gate names, or a text: "I", "H", "CNOT", "CZ", "SWAP", or Pauli letters P with an angle t in
    radians, as in "X(pi/2)", "ZZ(-3pi/4)" and "Y(0.3)", for exp(-i t P / 2). Without an angle, t is pi.
    """
    given, keys = dict(ideal or {}), set(labels)
    for label in labels:
        for name, positions in gate_parts(label, qubits):
            keys |= {name, _placed(name, positions)}
    for key in given.keys() - keys:
        raise unknown("gate in ideal", key, sorted(keys))
    given = _turns_of_each(labels) | given
    return np.reshape([_layer(label, qubits, given) for label in labels], (-1, 2**qubits, 2**qubits))


def _turns_of_each(labels: Sequence[str]) -> dict[str, str | ArrayLike]:
    """The unitaries of `Gxx` and its like where `Gix` or its like stands among the labels, and otherwise none."""
    if not any(name in _ON_ONE_OF_TWO for label in labels for name, _ in gate_parts(label)):
        return {}
    turns = {axis: _from_text(axis, f"{axis}(pi/2)", 2) for axis in "xyz"}
    return {f"G{first}{second}": np.kron(turns[first], turns[second]) for first in turns for second in turns}


def _placed(name: str, positions: tuple[int, ...]) -> str:
    return ":".join([name, *map(str, positions)])


def _layer(label: str, qubits: int, given: Ideal) -> np.ndarray:
    if label.startswith("[") and label in given:
        return _unitary(label, given[label], qubits)
    layer = np.eye(2**qubits, dtype=complex)
    for name, positions in gate_parts(label, qubits):
        meant = given.get(_placed(name, positions), given.get(name, _STANDARD.get(name)))
        if meant is None:
            raise QSWMError(
                f"{name!r} is not a standard gate name, so say in ideal what it is meant to be: "
                f"a text, as in {{{name!r}: 'X(pi/2)'}}, or a unitary matrix."
            )
        rest = [qubit for qubit in range(qubits) if qubit not in positions]
        whole = np.kron(_unitary(name, meant, len(positions)), np.eye(2 ** len(rest))).reshape((2,) * 2 * qubits)
        order = np.argsort([*positions, *rest])
        layer = whole.transpose(*order, *(order + qubits)).reshape(layer.shape) @ layer
    return layer


def _unitary(name: str, meant: str | ArrayLike, qubits: int) -> np.ndarray:
    dim = 2**qubits
    if isinstance(meant, str):
        matrix = _from_text(name, meant, dim)
    else:
        try:
            matrix = np.asarray(meant).astype(complex)
        except (TypeError, ValueError):
            raise QSWMError(f"ideal[{name!r}] must be a text or a matrix of numbers, got {meant!r}.") from None
    if matrix.shape != (dim, dim):
        raise QSWMError(
            f"{name!r} acts on {qubits} qubit(s), so ideal must make it {dim} x {dim}, not of shape {matrix.shape}."
        )
    if not np.allclose(matrix.conj().T @ matrix, np.eye(dim), atol=0.02):
        raise QSWMError(f"ideal[{name!r}] must be unitary, got {matrix.round(3).tolist()}.")
    u, _, vh = np.linalg.svd(matrix)  # a matrix typed to a few decimals is only nearly unitary
    return u @ vh


def _from_text(name: str, text: str, dim: int) -> np.ndarray:
    spelled = text.replace(" ", "").upper()
    if spelled == "I":
        return np.eye(dim)
    if spelled in _FIXED:
        return _FIXED[spelled]
    if not (match := _ROTATION.fullmatch(spelled)):
        raise QSWMError(
            f"ideal[{name!r}] must be I, {', '.join(_FIXED)} or a rotation such as X(pi/2) or ZZ(0.3), got {text!r}."
        )
    letters, minus, factor, pi, divisor = match.groups()
    angle = float(factor or 1) * (np.pi if pi or not factor else 1) / int(divisor or 1) * (-1 if minus else 1)
    pauli = reduce(np.kron, [_PAULIS[letter] for letter in letters])
    return np.cos(angle / 2) * np.eye(len(pauli)) - 1j * np.sin(angle / 2) * pauli
