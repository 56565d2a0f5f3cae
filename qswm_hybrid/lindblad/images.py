"""Mirror images of a model's weights, which rows that only see Z can't tell from them.

Half a turn about Z reverses a qubit's X and Y. A complex conjugate reverses every real term of H.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import product

import numpy as np

from qswm_hybrid.lindblad.operators import word_matrix
from qswm_hybrid.lindblad.stages import RecordStage
from qswm_hybrid.lindblad.structure import Structure

_ALIKE = 0.1  # the deviance within which an image gives the same means


def upright(stage: RecordStage, entries: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """The image that fits as well, and has the signs that were guessed or are usual.

    An anharmonicity is usually negative. Gains are usually positive, and the first counts most.
    """
    structure, wanted = stage.design.structure, np.nan_to_num(guess)
    places = structure.weights(np.arange(structure.size))
    for name, usual in {"gains": 1, "anharmonicities": -1}.items():
        wanted[places[name]] = np.nan_to_num(guess[places[name]], nan=usual)

    def reversals(image: np.ndarray) -> tuple[int, ...]:
        is_reversed = image * wanted < 0
        return np.delete(is_reversed, places["gains"]).sum(), *is_reversed[places["gains"]]

    limit = stage.deviance(stage.design.predict(entries)) + _ALIKE
    for image in sorted((entries * signs for signs in _signs(structure)), key=reversals):
        if reversals(image) >= reversals(entries):
            break
        if stage.at(stage.parts(structure.weights(image))).deviance < limit:
            return image
    return entries


def _signs(structure: Structure) -> Iterator[np.ndarray]:
    """Yield for each image what it multiplies the entries by."""
    qubits, levels = structure.qubits, structure.levels
    drives = [own.matrix(qubits, levels) for own in structure.drives]
    operators = {
        "terms": [word_matrix(word, levels) for word in structure.terms],
        "shifts": [word_matrix(word, levels) for word in structure.shifted],
        "operators": [own.matrix(qubits, levels) for own in structure.operators],
        "gains": drives,
        "crosstalk": [
            drives[target] for _, target in structure.pairs if "crosstalk" in structure.extras
        ],
    }
    for conjugate, *turns in product((1, -1), repeat=1 + qubits):
        phases = reduce(np.kron, [turn ** np.arange(levels) for turn in turns])
        signs = np.ones(structure.size)
        weights = structure.weights(signs)
        for name, matrices in operators.items():
            for place, matrix in enumerate(matrices):
                image = np.outer(phases, phases) * (matrix if conjugate > 0 else -matrix.conj())
                weights[name][..., place] = np.copysign(1, np.vdot(matrix, image).real)
        for name in ("anharmonicities", "stark", "detunings", "phases"):
            weights[name][:] = conjugate
        yield signs
