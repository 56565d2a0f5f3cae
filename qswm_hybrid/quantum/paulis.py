"""Pauli words as numpy matrices. The first letter is of the most significant qubit."""

from functools import reduce
from itertools import product

import numpy as np

from qswm_hybrid.quantum.spins import PAULIS

LETTERS = "IXYZ"


def pauli_matrix(word: str) -> np.ndarray:
    """The matrix of a word such as "XIZ"."""
    return reduce(np.kron, [PAULIS.numpy()[LETTERS.index(letter)] for letter in word])


def pauli_words(qubits: int) -> list[str]:
    """All words in the usual order.

    >>> pauli_words(2)[:5]
    ['II', 'IX', 'IY', 'IZ', 'XI']
    """
    return ["".join(letters) for letters in product(LETTERS, repeat=qubits)]


def pauli_basis(qubits: int) -> np.ndarray:
    """The matrices of `pauli_words`, (4^qubits, 2^qubits, 2^qubits)."""
    return np.stack([pauli_matrix(word) for word in pauli_words(qubits)])
