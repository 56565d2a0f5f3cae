"""The unitary that each gate is meant to be: from its standard name, or from the user."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress

import numpy as np
from numpy.typing import ArrayLike

from qswm_hybrid.data.lab.circuits import gate_parts
from qswm_hybrid.quantum.named import CNOT, HADAMARD
from qswm_hybrid.quantum.paulis import pauli_matrix
from qswm_hybrid.support.errors import QSWMError, located, unknown

Ideal = Mapping[str, str | ArrayLike]

_FIXED = {
    "H": HADAMARD,
    "CNOT": CNOT,
    "CZ": np.diag([1, 1, 1, -1]),
    "SWAP": np.eye(4)[[0, 2, 1, 3]],
    "ECR": (pauli_matrix("IX") - pauli_matrix("XY")) / np.sqrt(2),
}
_TURNS = {"": "pi/2", "pi2": "pi/2", "mpi2": "-pi/2", "pi4": "pi/4", "pi": "pi"}
# The 24 Cliffords, in pyGSTi's order: a Pauli, then perhaps a Hadamard, then a permutation of the
# axes.
_CLIFFORDS = [
    f"{pauli} {swap} {cycle}"
    for swap in "IH"
    for pauli in "IXYZ"
    for cycle in ("I", "Z(-pi/2) H", "H Z(pi/2)")
]
_STANDARD = {
    **{
        f"G{axis}{name}": f"{axis.upper()}({angle})"
        for axis in "xyz"
        for name, angle in _TURNS.items()
    },
    **{
        f"G{axes}": f"{axes.upper()}(pi/2)"
        for axes in ("xx", "yy", "zz", "ix", "iy", "iz", "xi", "yi", "zi")
    },
    **{f"G{name.lower()}": name for name in _FIXED},
    **{"Gp": "Z(pi/2)", "Gpdag": "Z(-pi/2)", "Gt": "Z(pi/4)", "Gtdag": "Z(-pi/4)", "Gcphase": "CZ"},
    **dict.fromkeys(("Gi", "Gii", "Gidle"), "I"),
    **{f"Gc{index}": pulses for index, pulses in enumerate(_CLIFFORDS)},
    **{
        "Giswap": "XX(-pi/2) YY(-pi/2)",
        "Gsqrtiswap": "XX(-pi/4) YY(-pi/4)",
        "Gcres": "XZ(pi/2)",
        "Gecres": "ECR",
    },
    "Gn": "Y(-pi/6) X(pi/2) Y(pi/6)",
}
# The gates that are written with angles, as in Gzr;0.5: how many each has, and its unitary.
_WITH_ANGLES: dict[str, tuple[int, Callable[..., np.ndarray]]] = {
    "Gzr": (1, lambda angle: _rotation("Z", angle)),
    "Gczr": (1, lambda angle: np.diag([1, 1, 1, np.exp(1j * angle)])),
    "Gu3": (
        3,
        lambda tilt, last, first: (
            _rotation("Z", last) @ _rotation("Y", tilt) @ _rotation("Z", first)
        ),
    ),
}
# Where `Gix` or its like is a gate, a name has a letter for each qubit, as in pyGSTi's
# std2Q_XXYYII, and `Gxx` entangles nothing.
_ON_ONE_OF_TWO = {"Gix", "Giy", "Giz", "Gxi", "Gyi", "Gzi"}
_TURNS_OF_EACH = {f"G{a}{b}": f"{a}I(pi/2) I{b}(pi/2)" for a in "xyz" for b in "xyz"}
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,20})?"
_ROTATION = re.compile(
    rf"([IXYZ]{{1,5}})(?:\((-?)(?=[0-9P])({_NUMBER})?(\*?PI)?(?:/([1-9][0-9]{{0,8}}))?\))?"
)


def ideal_gates(
    labels: Sequence[str],
    qubits: int,
    ideal: Ideal | None = None,
    places: Sequence[str] | None = None,
) -> np.ndarray:
    """The unitaries (labels, 2^qubits, 2^qubits), with the first qubit the most significant.

    A key of `ideal` is a name ("Gu"), a name with its qubits ("Gu:1") or a layer's label. Its value
    is a unitary on the qubits that the gate names, or a text of pulses in time order, with spaces
    between them. A pulse is "I", "H", "CNOT", "CZ", "SWAP", "ECR", or Pauli letters P with an angle
    t in radians, as in "X(pi/2)", "ZZ(-3pi/4)" and "Y(0.3)", for exp(-i t P / 2). Without an angle,
    t is pi. `places` says where each label stands, for messages.
    """
    given, keys = dict(ideal or {}), ideal_keys(labels, qubits)
    for key in given.keys() - keys:
        raise unknown("gate in ideal", key, sorted(keys))
    if keys & _ON_ONE_OF_TWO:
        given = {**_TURNS_OF_EACH, **given}
    unitaries = np.zeros((len(labels), 2**qubits, 2**qubits), complex)
    for index, label in enumerate(labels):
        with located(places[index]) if places else nullcontext():
            unitaries[index] = _layer(label, qubits, given)
    return unitaries


def ideal_keys(labels: Sequence[str], qubits: int) -> set[str]:
    """The keys of `ideal` that would bear on some of these labels."""
    parts = [part for label in labels for part in gate_parts(label, qubits)]
    return {*labels, *(name for name, _ in parts), *(_placed(*part) for part in parts)}


def as_matrix(name: str, meant: ArrayLike) -> np.ndarray:
    """A value of `ideal` that isn't a text, as complex numbers."""
    try:
        return np.asarray(meant).astype(complex)
    except (TypeError, ValueError):
        raise QSWMError(
            f"ideal[{name!r}] must be a text or a matrix of numbers, got {meant!r}."
        ) from None


def _placed(name: str, positions: tuple[int, ...]) -> str:
    return ":".join([name, *map(str, positions)])


def _standard(name: str) -> str | np.ndarray | None:
    stem, *written = name.split(";")
    if stem not in _WITH_ANGLES:
        return _STANDARD.get(name)
    count, unitary = _WITH_ANGLES[stem]
    with suppress(ValueError):
        angles = [float(angle) for angle in written]
        if len(angles) == count and all(map(math.isfinite, angles)):
            return unitary(*angles)
    return None


def _layer(label: str, qubits: int, given: Ideal) -> np.ndarray:
    if label.startswith("[") and label in given:
        return _unitary(label, given[label], qubits)
    layer = np.eye(2**qubits, dtype=complex)
    for name, positions in gate_parts(label, qubits):
        meant = given.get(_placed(name, positions), given.get(name, _standard(name)))
        if meant is None:
            raise QSWMError(
                f"{name!r} is not a standard gate name, so say in ideal what it is meant to be: "
                f"a text, as in {{{name!r}: 'X(pi/2)'}}, or a unitary matrix."
            )
        rest = [qubit for qubit in range(qubits) if qubit not in positions]
        whole = np.kron(_unitary(name, meant, len(positions)), np.eye(2 ** len(rest))).reshape(
            (2,) * 2 * qubits
        )
        order = np.argsort([*positions, *rest])
        layer = whole.transpose(*order, *(order + qubits)).reshape(layer.shape) @ layer
    return layer


def _unitary(name: str, meant: str | ArrayLike, qubits: int) -> np.ndarray:
    dim = 2**qubits
    matrix = _from_text(name, meant, dim) if isinstance(meant, str) else as_matrix(name, meant)
    if matrix.shape != (dim, dim):
        raise QSWMError(
            f"{name!r} acts on {qubits} qubit(s), so ideal must make it {dim} x {dim}, not of "
            f"shape {matrix.shape}."
        )
    if not np.allclose(matrix.conj().T @ matrix, np.eye(dim), atol=0.02):
        raise QSWMError(f"ideal[{name!r}] must be unitary, got {matrix.round(3).tolist()}.")
    u, _, vh = np.linalg.svd(matrix)  # a matrix typed to a few decimals is only nearly unitary
    return u @ vh


def _from_text(name: str, text: str, dim: int) -> np.ndarray:
    tight = re.sub(r"\s*\([^()]*\)", lambda angle: "".join(angle[0].split()), text.upper())
    unitary = np.eye(dim)
    for pulse in tight.split() or [""]:
        matrix = np.eye(dim) if pulse == "I" else _pulse(pulse)
        if matrix is None:
            raise QSWMError(
                f"ideal[{name!r}] must be I, {', '.join(_FIXED)}, a rotation such as X(pi/2) or "
                f"ZZ(0.3), or several with spaces between them, got {text!r}."
            )
        if len(matrix) != dim:
            return matrix  # which the caller refuses for its shape
        unitary = matrix @ unitary
    return unitary


def _pulse(text: str) -> np.ndarray | None:
    if not (match := _ROTATION.fullmatch(text)):
        return _FIXED.get(text)
    letters, minus, factor, pi, divisor = match.groups()
    angle = float(factor or 1) * (np.pi if pi or not factor else 1) / int(divisor or 1)
    return _rotation(letters, -angle if minus else angle)


def _rotation(word: str, angle: float) -> np.ndarray:
    return np.cos(angle / 2) * np.eye(2 ** len(word)) - 1j * np.sin(angle / 2) * pauli_matrix(word)
