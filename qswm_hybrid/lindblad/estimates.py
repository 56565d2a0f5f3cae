"""What a fitted master equation says of the system, as tables in the records' unit of time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from qswm_hybrid.estimation.intervals import Estimate, covering
from qswm_hybrid.lindblad.known import FLIPS, OF_DRIVES, OF_HAMILTONIAN, named
from qswm_hybrid.lindblad.structure import Structure, differentiated, support

COLUMNS = ["estimate", "error", "low", "high", "open"]
# A quantity is open if its error is over this share of its size, and has over so much effect within
# the records.
_VAGUE_SHARE, _VAGUE_EFFECT = 0.1, 0.5
_APART = 5  # the standard errors beyond which a rival is another answer, and no part of the same
_REACHES = {"delays": 1, "filters": 1, "spreads": 10}  # of entries that are no frequency or rate
_SIZES = ("jumps", "delays", "filters", "spreads", "broadenings")  # which can't be negative
# The label and the least value of each of a hidden system's own weights.
_OF_HIDDEN = {
    "switching": ("switching rate", 0),
    "exchanges": ("exchange", -np.inf),
    "detunings": ("own Z", -np.inf),
}
_TURNS = {
    "phases": [f"preparation's turn about {axis}" for axis in "ZXY"],
    "tilts": [f"readout's turn about {axis}" for axis in "XY"],
}


class Quantity(NamedTuple):
    """A row of a table, before it has an interval.

    Attributes:
        labels: Its first cells.
        value: It has the leading axes of the entries that it was computed from.
        reach: This times the value is its effect on a mean.
        bounds: Those that its interval stays within.
    """

    labels: tuple[int | str, ...]
    value: np.ndarray
    reach: float
    bounds: tuple[float, float] = (-np.inf, np.inf)


Quantities: TypeAlias = Callable[["Estimates", np.ndarray], Iterator[Quantity]]


def _table(*headings: str) -> Callable[[Quantities], Callable[["Estimates"], pd.DataFrame]]:
    """Turn a method that yields quantities for any entries into one that gives their table."""

    def tabled(quantities: Quantities) -> Callable[["Estimates"], pd.DataFrame]:
        return lambda self: self.table(quantities, headings)

    return tabled


@dataclass(frozen=True)
class Estimates:
    """The quantities of a fit, with their intervals.

    Attributes:
        entries: The best weights, which are per `unit` of time.
        root: An R with their covariance R R^T.
        rivals: The entries of other optima that fit about as well.
        longest: The longest duration that was fitted.
    """

    structure: Structure
    entries: np.ndarray
    root: np.ndarray
    rivals: np.ndarray
    unit: float
    longest: float

    def table(self, quantities: Quantities, headings: Sequence[str]) -> pd.DataFrame:
        """The quantities with errors by the delta method, widened over the rivals."""

        def values(entries: np.ndarray) -> np.ndarray:
            return np.array([quantity.value for quantity in quantities(self, entries)])

        slopes = differentiated(values, self.entries)
        rivals = [values(rival) for rival in self.rivals]
        rows = []
        for place, quantity in enumerate(quantities(self, self.entries)):
            error = float(np.linalg.norm(slopes[place] @ self.root))
            rows.append(_row(quantity, error, np.array([rival[place] for rival in rivals])))
        return pd.DataFrame(rows, columns=[*headings, *COLUMNS]).astype(
            dict.fromkeys(COLUMNS[:4], float)
        )

    def _named(self, entries: np.ndarray, weights: tuple[str, ...]) -> Iterator[Quantity]:
        """The quantities that are each a multiple of an entry in these weights."""
        for label, (weight, place, factor) in named(self.structure, self.unit).items():
            if weight in weights:
                value = entries[..., place] / factor
                if weight in ("spreads", "broadenings"):  # whose sign means nothing
                    value = value * np.copysign(1, value.real)
                reach = _REACHES.get(weight, self.longest / self.unit) * factor
                yield Quantity((label,), value, reach, (0 if weight in _SIZES else -np.inf, np.inf))

    def terms(self) -> pd.DataFrame:
        structure = self.structure
        table = self.table(lambda _, entries: self._named(entries, OF_HAMILTONIAN), ["term"])
        splittings = [2] * len(structure.terms) + [1] * structure.shapes["anharmonicities"][0]
        splittings += [
            np.ptp(np.linalg.eigvalsh(own.matrix(structure.qubits, structure.levels)))
            for own in structure.operators
        ]
        return table.assign(frequency=table["estimate"] * splittings / (2 * np.pi))

    @_table("quantity")
    def drives(self, entries: np.ndarray) -> Iterator[Quantity]:
        return self._named(entries, OF_DRIVES)

    @_table("jump")
    def jumps(self, entries: np.ndarray) -> Iterator[Quantity]:
        return self._named(entries, ("jumps",))

    @_table("qubit", "quantity")
    def strengths(self, entries: np.ndarray) -> Iterator[Quantity]:
        """The root sum of squares of each qubit's own terms, where it has several."""
        words, terms = self.structure.terms, self.structure.weights(entries)["terms"] / self.unit
        for qubit in range(self.structure.qubits):
            own = [place for place, word in enumerate(words) if support(word) == (qubit,)]
            if len(own) > 1:
                label = ", ".join(words[place] for place in own)
                yield Quantity(
                    (qubit, label), np.sqrt((terms[..., own] ** 2).sum(-1)), self.longest
                )

    @_table("qubit", "quantity")
    def _rates(self, entries: np.ndarray) -> Iterator[Quantity]:
        noise = self.structure.weights(entries)["noise"] / self.unit
        for qubit in range(self.structure.qubits):
            rates = dict(zip(self.structure.noise, noise[..., qubit].T, strict=True))
            relaxing = rates.get("damping", 0) + rates.get("excitation", 0)
            if rates.keys() - {"dephasing"}:
                yield Quantity((qubit, "T1"), relaxing, self.longest)
            if rates:
                yield Quantity(
                    (qubit, "T2"), relaxing / 2 + rates.get("dephasing", 0), self.longest
                )

    def decays(self) -> pd.DataFrame:
        rates = self._rates()
        estimate, error, low, high = (rates[name].clip(lower=0) for name in COLUMNS[:4])
        return rates.assign(
            estimate=1 / estimate,
            error=error / estimate**2,
            low=1 / high,
            high=1 / low,
            open=np.where(low > 0, rates["open"], "value"),
        )

    @_table("qubit", "quantity")
    def hidden(self, entries: np.ndarray) -> Iterator[Quantity]:
        structure, weights = self.structure, self.structure.weights(entries)
        for qubit in range(structure.hidden_systems):
            own = [support(word) == (qubit,) for word in structure.shifted]
            offsets = structure.offsets(entries)[..., own] / self.unit
            levels = np.arange(structure.hidden_levels)
            if structure.environment != "quantum":
                # Classical levels have no order of their own, so they go by their shifts.
                shifts = offsets.real.reshape(-1, *offsets.shape[-2:])[0]
                levels = shifts[:, np.ptp(shifts, axis=0).argmax()].argsort()
            for place, word in enumerate(np.compress(own, structure.shifted)):
                labels = [f"shift of {word} in level {level}" for level in range(len(levels))]
                yield from _each(qubit, labels, offsets[..., levels, place], self.longest)
            for name, (label, least) in _OF_HIDDEN.items():
                value = weights[name][..., qubit : qubit + 1] / self.unit  # which may be empty
                yield from _each(qubit, [label], value, self.longest, (least, np.inf))
            if structure.environment != "static":
                labels = [f"population of level {level}" for level in range(len(levels))]
                yield from _each(
                    qubit, labels, weights["populations"][..., levels, qubit], 4, (0, 1)
                )

    @_table("qubit", "quantity")
    def ends(self, entries: np.ndarray) -> Iterator[Quantity]:
        structure, weights = self.structure, self.structure.weights(entries)
        for qubit, alone in enumerate(np.eye(structure.qubits, dtype=int)):
            chances = (
                weights["flips"][..., 1, :, qubit],
                weights["failures"][..., qubit : qubit + 1],
            )
            yield from _each(qubit, [*FLIPS, "left in 0"], np.concatenate(chances, -1), 4, (0, 1))
            for name, labels in _TURNS.items():
                yield from _each(qubit, labels, weights[name][..., qubit], 1)
            if "contrast" in structure.extras:
                # what a true mean of 1 is multiplied by, and what is added to it
                factors = structure.readout(entries, np.array([2 * alone, alone]))
                yield from _each(qubit, ["contrast", "offset"], factors, 4)
            lead = weights["lead"] * self.unit
            yield from _each(qubit, ["time added to each row"], lead, 1 / self.unit)


def _each(
    qubit: int,
    labels: Sequence[str],
    values: np.ndarray,
    reach: float,
    bounds: tuple[float, float] = (-np.inf, np.inf),
) -> Iterator[Quantity]:
    """A qubit's quantities along the last axis of `values`, which may lack the last labels."""
    for label, value in zip(labels, values.T, strict=False):
        yield Quantity((qubit, label), value, reach, bounds)


def is_vague(value: float, error: float, reach: float) -> bool:
    """Whether an error leaves a quantity open. `reach` times the quantity is its effect."""
    return error > max(_VAGUE_SHARE * abs(value), _VAGUE_EFFECT / reach)


def _row(quantity: Quantity, error: float, rivals: np.ndarray) -> tuple[object, ...]:
    """The labels and `COLUMNS`. If only the sign is in doubt, the interval has the best fit's."""
    value, reach = float(quantity.value), quantity.reach
    size = Estimate.normal(abs(value), error)
    wide = covering(size, [size._replace(estimate=abs(rival)) for rival in rivals])
    ends = np.sort(np.copysign(1, value) * np.array([wide.low, wide.high])).clip(*quantity.bounds)
    cells = (*quantity.labels, value, wide.error, *ends)
    apart = abs(abs(rivals) - abs(value)).max(initial=0)
    if is_vague(value, wide.error, reach) or apart > max(_APART * error, _VAGUE_EFFECT / reach):
        return (*cells, "value")
    unsigned = wide.low > 0 and (rivals * value < 0).any()
    return (*cells, "sign" if unsigned else "")
