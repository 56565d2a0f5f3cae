"""The weights that have names, and the values that a user guesses or fixes for them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from qswm_hybrid.lindblad.operators import placed
from qswm_hybrid.lindblad.structure import Extra, Structure
from qswm_hybrid.support.errors import QSWMError, unknown

WORD = "I*[XYZ][IXYZ]*"
FLIPS = ("opposite state prepared", "0 read as 1", "1 read as 0")
# The extra that each weight belongs to.
EXTRA_OF: dict[str, Extra] = {
    "delays": "delay",
    "filters": "filter",
    "crosstalk": "crosstalk",
    "stark": "shift",
    "spreads": "spread",
    "broadenings": "broadening",
}
OF_HAMILTONIAN = ("terms", "anharmonicities", "operators")
OF_DRIVES = ("gains", *EXTRA_OF)


class Named(NamedTuple):
    """The entry at `place`, in the weight `weight`, is `factor` times the quantity in the user's
    units.
    """

    weight: str
    place: int
    factor: float


def named(structure: Structure, unit: float) -> dict[str, Named]:
    """The quantities that are a multiple of one entry, by the names that tables give them."""
    qubits, drives, sizes = range(structure.qubits), structure.drives, structure.norms
    sites = [f" of qubit {qubit}" for qubit in qubits]
    zs = placed(("Z",), structure.qubits)

    def each(prefix: str, factor: float) -> list[tuple[str, float]]:
        return [(f"{prefix} of {drive.name}", factor) for drive in drives]

    labels = {
        "terms": [(word, unit) for word in structure.terms],
        "anharmonicities": [("anharmonicity" + site * (len(sites) > 1), unit) for site in sites],
        "operators": [(own.name, unit * sizes[own]) for own in structure.operators],
        "jumps": [(own.name, unit * sizes[own] ** 2) for own in structure.jumps],
        "gains": [(f"gain of {own.name}", unit * own.scale * sizes[own]) for own in drives],
        "delays": each("delay", 1 / unit),
        "filters": each("filter", 1 / unit),
        "crosstalk": [
            (
                f"crosstalk of {drives[source].name} onto {drives[target].name}",
                unit * drives[source].scale * sizes[drives[target]],
            )
            for source, target in structure.pairs
        ],
        "stark": [
            (f"shift of {z} by {own.name}", unit * own.scale**2)
            for own in (drives[place] for place in structure.turning)
            for z in zs
        ],
        "spreads": each("spread", 1),
        "broadenings": [(f"broadening of {z}", unit) for z in zs],
    }
    places = structure.weights(np.arange(structure.size))
    return {
        label: Named(weight, int(place), factor)
        for weight, own in labels.items()
        for (label, factor), place in zip(own, places[weight].ravel(), strict=False)
    }


@dataclass(frozen=True)
class Known:
    """Values by name, in the records' units. The weights are per `unit` of time.

    A name is one of `named`, "T1 of qubit 0", "T2 of qubit 0", or one of `FLIPS` of a qubit.
    Without its "of ..." it stands for all such, and so does a short Pauli word.
    """

    unit: float = 1
    guess: Mapping[str, float] = field(default_factory=dict)
    fixed: Mapping[str, float] = field(default_factory=dict)

    def start(self, structure: Structure) -> np.ndarray:
        """The entries that are guessed or fixed, and NaN for the others."""
        return self._entries(structure, {**self.guess, **self.fixed})

    def held(self, structure: Structure) -> np.ndarray:
        """The entries that are fixed, and NaN for the others."""
        return self._entries(structure, self.fixed)

    def require_in(self, structure: Structure) -> None:
        """Refuse a name that the largest model lacks, and a value that it can't have."""
        labels = [*named(structure, self.unit), *_others(structure)]
        for name in {**self.guess, **self.fixed}:
            if not _matched({name: 0}, labels, structure.qubits):
                raise unknown("quantity in guess or fixed,", name, labels)
        fixed = _matched(self.fixed, labels, structure.qubits)
        for label in fixed:
            if label.startswith("T2 of") and label.replace("T2", "T1") in set(labels) - set(fixed):
                raise QSWMError("T2 depends on T1, so to fix T2, fix T1 too.")
        weights = structure.weights(self.start(structure))
        if any(
            (weights[name] < 0).any() for name in ("noise", "jumps", "delays", "filters", "flips")
        ):
            raise QSWMError(
                "In guess and fixed, a time or a rate can't be negative, a chance lies between 0 "
                "and 1, and T2 is at most twice T1."
            )

    def extras(self, structure: Structure, values: Mapping[str, float]) -> set[Extra]:
        """The extras of a structure that some of `values` belong to."""
        labels = named(structure, self.unit)
        weights = {labels[label].weight for label in _matched(values, [*labels], structure.qubits)}
        return {EXTRA_OF[weight] for weight in weights & EXTRA_OF.keys()}

    def _entries(self, structure: Structure, values: Mapping[str, float]) -> np.ndarray:
        entries = np.full(structure.size, np.nan)
        labels, weights = named(structure, self.unit), structure.weights(entries)
        found = _matched(values, [*labels, *_others(structure)], structure.qubits)
        for label in found.keys() & labels.keys():
            entries[labels[label].place] = found[label] * labels[label].factor
        for qubit in range(structure.qubits):
            t1, t2, *flips = (
                found.get(f"{name} of qubit {qubit}", np.nan) for name in ("T1", "T2", *FLIPS)
            )
            if t1 <= 0 or t2 <= 0:
                raise QSWMError("In guess and fixed, T1 and T2 must be above 0.")
            damping = self.unit / t1
            dephasing = self.unit / t2 - np.nan_to_num(damping) / 2
            rates = {"damping": damping, "dephasing": dephasing, "excitation": 0 * damping}
            weights["noise"][:, qubit] = [rates[kind] for kind in structure.noise]
            weights["flips"][:, :, qubit] = 1 - np.array(flips), flips
        return entries


def _others(structure: Structure) -> list[str]:
    times = ["T1"] * ("damping" in structure.noise) + ["T2"] * ("dephasing" in structure.noise)
    return [
        f"{name} of qubit {qubit}" for name in (*times, *FLIPS) for qubit in range(structure.qubits)
    ]


def _matched(values: Mapping[str, float], labels: list[str], qubits: int) -> dict[str, float]:
    """The value of each label that some name stands for. A label's own name counts most."""
    found: dict[str, float] = {}
    for name, value in values.items():
        words = placed((name,), qubits) if re.fullmatch(WORD, name) else ()
        found |= {
            label: value for label in labels if label in words or label.startswith(f"{name} of ")
        }
    return found | {name: value for name, value in values.items() if name in labels}
