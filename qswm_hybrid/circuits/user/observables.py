"""A user's own observables as the readout: sums of Pauli words, measured in few product bases."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid import kernels
from qswm_hybrid.circuits.program.basis import Basis, basis_of
from qswm_hybrid.support.errors import QSWMError

Terms = dict[str, float]
"""The coefficient of each Pauli word, such as "XIZ", whose first letter is that of wire 0."""

_NEGLIGIBLE = 1e-12
_MOST_MATRIX_WIRES = 6


class Observables:
    """The mean of each of some observables on a register of n qubits, whose wires are 0 to n - 1.

    Args:
        given: each a PennyLane observable or its `qml.expval`, a Pauli word such as "XIZ", or
            `Terms`.

    Attributes:
        terms: those of each observable.
        bases: a letter for each qubit, for each circuit that is run. Words share one where they
            agree on every qubit.

    >>> Observables(["ZI", "XX", "IZ"], qubits=2).bases
    ['XX', 'ZZ']
    """

    def __init__(self, given: Any, qubits: int) -> None:
        if not isinstance(given, list | tuple) or not given:
            raise QSWMError(
                f"Invalid readout={given!r}: it must be 'probabilities', 'z', 'zz' or a list of "
                "observables, such as [qml.Z(0), qml.X(1)]."
            )
        self.qubits = qubits
        self.terms = [_terms(each, qubits, f"readout[{index}]") for index, each in enumerate(given)]
        self._groups = _grouped({word for terms in self.terms for word in terms})
        self.bases = list(self._groups)

    def __len__(self) -> int:
        return len(self.terms)

    def means(self, probabilities: Callable[[Basis | None], Tensor]) -> Tensor:
        """(batch, observables), from the outcome probabilities in each basis."""
        parts = []
        for letters, values in self._values.items():
            chances = probabilities(basis_of(letters))
            table = torch.as_tensor(values, dtype=chances.dtype, device=chances.device)
            parts.append(kernels.linear(chances, table))
        return sum(parts[1:], parts[0])

    def reading(self) -> dict[str, Any]:
        """How the features follow from the shots, for an export."""
        rule = (
            "feature m sums coefficient * mean over the words of observables[m]; a word's mean "
            "comes from the circuit of the basis that lists it, as the mean of (-1)^s, where s "
            "sums the bits of the qubits at which the word isn't I; the first letter belongs to "
            "the highest bit of the code; circuit.qasm measures the first basis, and "
            "circuit-BASIS.qasm each other one"
        )
        return {"rule": rule, "observables": self.terms, "bases": self._groups}

    @cached_property
    def _values(self) -> dict[str, np.ndarray]:
        """For each basis, what each outcome adds to each mean, (observables, 2^n)."""
        tables = {letters: np.zeros((len(self), 2**self.qubits)) for letters in self.bases}
        homes = {word: letters for letters, words in self._groups.items() for word in words}
        for index, terms in enumerate(self.terms):
            for word, coefficient in terms.items():
                factors = [np.array([1, 1 if letter == "I" else -1]) for letter in word]
                tables[homes[word]][index] += coefficient * reduce(np.kron, factors)
        return tables


def _grouped(words: set[str]) -> dict[str, list[str]]:
    """Each word joins the first basis that it agrees with, the longest words first."""
    groups: list[tuple[str, list[str]]] = []
    for word in sorted(words, key=lambda word: (word.count("I"), word)):
        for index, (letters, members) in enumerate(groups):
            pairs = list(zip(letters, word, strict=True))
            if all(own == new or "I" in (own, new) for own, new in pairs):
                joined = "".join(new if own == "I" else own for own, new in pairs)
                groups[index] = joined, [*members, word]
                break
        else:
            groups.append((word, [word]))
    return {letters.replace("I", "Z"): members for letters, members in groups}


def _terms(observable: Any, qubits: int, name: str) -> Terms:
    # a PauliWord or a PauliSentence
    if isinstance(observable, Mapping) and hasattr(observable, "operation"):
        observable = observable.operation()
    if isinstance(observable, str | Mapping):
        terms = {observable: 1.0} if isinstance(observable, str) else dict(observable)
        for word, coefficient in terms.items():
            if not isinstance(word, str) or len(word) != qubits or word.strip("IXYZ"):
                raise QSWMError(
                    f"{name} must have one of I, X, Y, Z for each of {qubits} qubits, not {word!r}."
                )
            if not isinstance(coefficient, int | float):
                raise QSWMError(
                    f"The coefficient of {word} in {name} must be a real number, not "
                    f"{coefficient!r}."
                )
    else:
        sentence = pauli_sentence(observable, name)
        if strays := [wire for wire in observable.wires if wire not in range(qubits)]:
            raise QSWMError(
                f"{name} must keep to wires 0 to {qubits - 1}, but it uses wire {strays[0]!r}. "
                f"The register has {qubits} qubits, which dim sets."
            )
        terms = {
            "".join(word.get(wire, "I") for wire in range(qubits)): each
            for word, each in sentence.items()
        }
    if not all(map(math.isfinite, terms.values())) or not any(terms.values()):
        raise QSWMError(f"{name} must have finite coefficients that aren't all zero, not {terms}.")
    largest = max(map(abs, terms.values()))
    return {
        word: float(each)
        for word, each in sorted(terms.items())
        if abs(each) > _NEGLIGIBLE * largest
    }


def pauli_sentence(observable: Any, name: str = "An observable") -> dict[Any, float]:
    """Give the real coefficient of each `PauliWord` in a Hermitian operator or its `qml.expval`."""
    import pennylane as qml

    from qswm_hybrid.circuits.user.composites import matrix

    operator = (
        observable.obs if isinstance(observable, qml.measurements.ExpectationMP) else observable
    )
    if not isinstance(operator, qml.operation.Operator):
        raise QSWMError(
            f"{name} must be a PennyLane observable, such as qml.Z(0), not {observable!r}."
        )
    if any(isinstance(each, Tensor) and each.requires_grad for each in operator.data):
        raise QSWMError(
            f"{name} has a trainable coefficient, which would stay fixed. Let the decoder learn it."
        )
    sentence = operator.pauli_rep
    if sentence is None:
        if not operator.has_matrix or len(operator.wires) > _MOST_MATRIX_WIRES:
            raise QSWMError(
                f"{name} must be a sum of Pauli words, or a matrix on {_MOST_MATRIX_WIRES} wires "
                "at most."
            )
        entries, wires = matrix(operator).numpy(force=True), operator.wires
        sentence = qml.pauli_decompose(entries, wire_order=wires, pauli=True, check_hermitian=False)
    coefficients = {word: complex(coefficient) for word, coefficient in sentence.items()}
    largest = max(map(abs, coefficients.values()), default=0.0)
    if any(abs(each.imag) > 1e-7 * largest for each in coefficients.values()):
        raise QSWMError(f"{name} must be Hermitian, and {operator.name} is not.")
    return {word: each.real for word, each in coefficients.items()}
