"""The terms of a master equation, and how its weights make the dynamics, states and readout."""

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field, NonNegativeInt, StringConstraints

from qswm_hybrid.data.lab.records import MAX_QUBITS
from qswm_hybrid.estimation.parts import Free, Part, Squares, Stochastic
from qswm_hybrid.lindblad.generators import Block, Local, Process, Sites, site_basis
from qswm_hybrid.lindblad.operators import Operator, lowering, word_matrix
from qswm_hybrid.lindblad.waveforms import Timing
from qswm_hybrid.support.settings import Settings

Noise: TypeAlias = Literal["damping", "dephasing", "excitation"]
Environment: TypeAlias = Literal["static", "classical", "quantum"]
DriveExtra: TypeAlias = Literal["filter", "crosstalk", "delay", "shift", "spread", "broadening"]
Extra: TypeAlias = Literal[DriveExtra, "contrast", "preparation", "timing"]
MOST_LEVELS = 4  # of a hidden system
Levels: TypeAlias = Annotated[int, Field(ge=1, le=MOST_LEVELS)]
Weights: TypeAlias = dict[str, np.ndarray]

# The points of the Gauss-Hermite rule that stands for each static spread.
_SPREAD_POINTS, _BROADENING_POINTS = 5, 3
# The weights that make up each part of a fit.
_GROUPS = {
    "frequencies": (
        *("terms", "shifts", "exchanges", "detunings", "anharmonicities", "operators"),
        *("gains", "crosstalk", "stark", "broadenings"),
    ),
    "rates": ("noise", "switching", "jumps"),
    "phases": ("phases", "tilts", "contrasts", "lead", "spreads"),
    "flaws": ("failures", "delays", "filters"),
    "flips": ("flips",),
    "populations": ("populations",),
}


class Structure(Settings):
    """A family of master equations, each physical for any weights that its parts can hold.

    The weights, with frequencies and rates per unit of time:

    - `terms`: the coefficient of each Pauli word in H.
    - `noise`: the rate of each kind of jump on each qubit.
    - `shifts`: what each hidden level but the first adds to each of `shifted`. The terms are means
      over the levels.
    - `populations`: the chances of the hidden levels, at the start and ever after but for an
      exchange. A static environment has none of these, as its levels are equally likely, and no
      `switching`.
    - `switching`: the rate at which a hidden level is drawn anew from those chances.
    - `exchanges`, `detunings`: for a quantum environment, g and d in g (X x + Y y) / 2 + d z, where
      x, y and z are the hidden system's Paulis, or their like for a ladder of more levels.
    - `anharmonicities`: with three levels, the energy of the third beyond twice the second's.
    - `operators`, `jumps`: the coefficient and the rate of each of the user's own. Like a drive's,
      such an operator is divided by its norm.
    - `gains`: the coefficient of each drive's operator when the drive is at its `scale`.
    - `crosstalk`: the same for the second operator of each of `pairs` under the first drive.
    - `stark`: the coefficient of each qubit's Z when a `turning` drive is at its scale.
    - `spreads`, `broadenings`: how each gain, as a share, and each qubit's Z differ from shot to
      shot. One normal variable moves all gains, and another all qubits.
    - `delays`, `filters`: each drive's delay, and the time constant of its low-pass filter.
    - `phases`: the angles by which each qubit's preparation is off: about Z, and if `tilted` then
      about X and Y.
    - `tilts`: if `tilted`, the angles about X and Y by which each qubit is turned as it is read.
    - `contrasts`: with the extra "contrast", the share by which each qubit's signal is too large,
      and its offset. These can take a mean past 1, as correcting for readout errors does.
    - `lead`: with the extra "timing", what is added to the time of every row.
    - `failures`: with the extra "preparation", the chance that a qubit is left in 0.
    - `flips`: the chances (right, wrong) of preparing the opposite state, of misreading 0 and of
      misreading 1.

    Methods take the weights as one vector of entries, with any leading axes.
    """

    qubits: int = Field(ge=1, le=MAX_QUBITS)
    terms: tuple[Annotated[str, StringConstraints(pattern="^I*[XYZ][IXYZ]*$")], ...] = Field(
        max_length=1023
    )
    noise: tuple[Noise, ...] = Field(max_length=3)
    hidden_levels: Levels = 1
    environment: Environment = "static"
    tilted: bool = False
    extras: tuple[Extra, ...] = ()
    levels: int = Field(2, ge=2, le=3)
    drives: tuple[Operator, ...] = ()
    operators: tuple[Operator, ...] = ()
    jumps: tuple[Operator, ...] = ()
    pairs: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()

    def changed(self, **changes: Any) -> Self:
        """A structure that differs from this one in these fields."""
        return type(self)(**self.model_dump() | changes)

    @property
    def hidden_systems(self) -> int:
        return self.qubits * (self.hidden_levels > 1)

    @cached_property
    def shifted(self) -> tuple[str, ...]:
        """The words that a qubit's hidden system shifts: its own terms, or Z if it has none."""
        words = []
        for qubit in range(self.qubits):
            own = [word for word in self.terms if support(word) == (qubit,)]
            words += own or [("I" * qubit + "Z").ljust(self.qubits, "I")]
        return tuple(words)

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each weight, in the order of the entries."""
        qubits, levels = self.qubits, self.hidden_levels
        moving = self.hidden_systems * (self.environment != "static")
        quantum = self.hidden_systems * (self.environment == "quantum")
        drives, extras = len(self.drives), self.extras
        return {
            "terms": (len(self.terms),),
            "shifts": (levels - 1, len(self.shifted)),
            "exchanges": (quantum,),
            "detunings": (quantum,),
            "anharmonicities": (qubits * (self.levels == 3),),
            "operators": (len(self.operators),),
            "gains": (drives,),
            "crosstalk": (len(self.pairs) * ("crosstalk" in extras),),
            "stark": (len(self.turning) * ("shift" in extras), qubits),
            "broadenings": (qubits * ("broadening" in extras),),
            "noise": (len(self.noise), qubits),
            "switching": (moving,),
            "jumps": (len(self.jumps),),
            "phases": (3 if self.tilted else 1, qubits),
            "tilts": (2 * self.tilted, qubits),
            "contrasts": (2 * ("contrast" in self.extras), qubits),
            "lead": (int("timing" in self.extras),),
            "spreads": (drives * ("spread" in extras),),
            "failures": (qubits * ("preparation" in extras),),
            "delays": (drives * ("delay" in extras),),
            "filters": (drives * ("filter" in extras),),
            "flips": (2, 3, qubits),
            "populations": (levels, moving),
        }

    @cached_property
    def _places(self) -> dict[str, slice]:
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        ends = np.cumsum(sizes).tolist()
        return {
            name: slice(end - size, end)
            for name, size, end in zip(self.shapes, sizes, ends, strict=True)
        }

    @property
    def size(self) -> int:
        """The number of entries."""
        return self._places["populations"].stop

    @property
    def parameter_count(self) -> int:
        """The entries, less one for each set of chances that sums to one."""
        return self.size - 3 * self.qubits - self.shapes["populations"][1]

    @cached_property
    def groups(self) -> list[str]:
        """What each of `parts` holds."""
        return [
            group
            for group, names in _GROUPS.items()
            if any(math.prod(self.shapes[name]) for name in names)
        ]

    def weights(self, entries: np.ndarray) -> Weights:
        """Views of `entries` by name."""
        lead = entries.shape[:-1]
        return {
            name: entries[..., self._places[name]].reshape(*lead, *shape)
            for name, shape in self.shapes.items()
        }

    def entries(self, weights: Weights) -> np.ndarray:
        """The weights as one vector."""
        return np.concatenate([weights[name].ravel() for name in self.shapes])

    def parts(self, weights: Weights) -> list[Part]:
        """The weights in the form that the optimiser moves."""
        parts: list[Part] = []
        for group in self.groups:
            values = np.concatenate([weights[name].ravel() for name in _GROUPS[group]])
            if group in ("frequencies", "phases"):
                parts.append(Free(values))
            elif group in ("rates", "flaws"):
                parts.append(Squares(np.sqrt(values)))
            else:
                chances = values.reshape(len(weights[group]), -1)
                parts.append(Stochastic(np.sqrt(chances / chances.sum(0))))
        return parts

    @cached_property
    def sites(self) -> Sites:
        """The qubits, and then their hidden systems."""
        return Sites([self.levels] * self.qubits + [self.hidden_levels] * self.hidden_systems)

    @cached_property
    def norms(self) -> dict[Operator, float]:
        """The norm of each of the user's operators."""
        return {
            own: float(np.linalg.norm(self._matrix(own), 2))
            for own in (*self.drives, *self.operators, *self.jumps)
        }

    @property
    def turning(self) -> np.ndarray:
        """The drives that move population between levels, as only those cause a Stark shift."""
        matrices = map(self._matrix, self.drives)
        return np.flatnonzero([np.triu(matrix, 1).any() for matrix in matrices])

    def _matrix(self, own: Operator) -> np.ndarray:
        return own.matrix(self.qubits, self.levels, hermitian=own not in self.jumps)

    def processes(self) -> list[Process]:
        """What each of `coefficients` multiplies."""
        qubits, everywhere = range(self.qubits), tuple(range(self.qubits))
        down, z = lowering(self.levels), word_matrix("Z", self.levels)
        # With these jump operators, the rates of damping and of dephasing are 1 / T1 and 1 / Tphi.
        jumps = {"damping": down, "dephasing": z / np.sqrt(2), "excitation": down.T}
        return [
            *(
                Process(support(word), (word_matrix(word.replace("I", ""), self.levels),))
                for word in self.terms
            ),
            *(Process((qubit,), (jumps[kind],), True) for kind in self.noise for qubit in qubits),
            *self._hidden_processes(),
            *(Process((qubit,), (np.diag([0, 0, 1]),)) for qubit in qubits if self.levels == 3),
            *(
                Process(everywhere, (self._matrix(own) / self.norms[own],), own in self.jumps)
                for own in (*self.operators, *self.jumps, *self.drives)
            ),
            *(Process((qubit,), (z,)) for qubit in qubits if self.drives),
        ]

    def _hidden_processes(self) -> list[Process]:
        unit, found = np.eye(self.hidden_levels), []
        pairs = [(qubit, qubit + self.qubits) for qubit in range(self.hidden_systems)]
        for level in unit if pairs else ():
            found += [
                Process(
                    pairs[support(word)[0]],
                    (np.kron(word_matrix(word.strip("I"), self.levels), np.diag(level)),),
                )
                for word in self.shifted
            ]
            redraws = tuple(np.outer(level, before) for before in unit)
            found += [
                Process(pair[1:], redraws, True) for pair in pairs if self.environment != "static"
            ]
        if self.environment == "quantum":
            giving = np.kron(lowering(self.levels), lowering(self.hidden_levels).T)
            found += [Process(pair, (giving + giving.T,)) for pair in pairs]
            found += [Process(pair[1:], (word_matrix("Z", self.hidden_levels),)) for pair in pairs]
        return found

    def generators(self) -> list[Local]:
        """The maps G_k of the equation dx/dt = sum_k c_k G_k x, in the order of `coefficients`."""
        return [self.sites.generator(process) for process in self.processes()]

    @cached_property
    def whole_block(self) -> Block:
        """The block that holds all that can be known of the qubits."""
        sites, generators = self.sites, self.generators()
        codes = np.arange(self.levels ** (2 * self.qubits)) * math.prod(sites.shape[self.qubits :])
        return Block(sites, sites.closure(codes, generators), generators)

    def tilts(self) -> list[Local]:
        """Maps that reach whatever `effects` mixes into a word."""
        return [
            self.sites.generator(Process((qubit,), (word_matrix(axis, 2),)))
            for qubit in range(self.qubits)
            for axis in "XY" * self.tilted
        ]

    def coefficients(self, entries: np.ndarray) -> np.ndarray:
        """The c_k of `generators`, while no drive is on."""
        weights = self.weights(entries)
        pieces = [weights["terms"], weights["noise"]]
        if self.hidden_levels > 1:
            redraws = weights["switching"][..., None, :] * weights["populations"]
            pieces += [
                np.concatenate([self.offsets(entries), redraws], -1),
                weights["exchanges"],
                weights["detunings"],
            ]
        pieces += [weights["anharmonicities"], weights["operators"], weights["jumps"]]
        if self.drives:
            pieces.append(np.zeros((*entries.shape[:-1], len(self.drives) + self.qubits)))
        return np.concatenate([piece.reshape(*entries.shape[:-1], -1) for piece in pieces], -1)

    @property
    def variants(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The shots that stand for the static spreads: two normal variables, and their chances."""
        return _variants("spread" in self.extras, "broadening" in self.extras)

    def mixing(self, entries: np.ndarray) -> np.ndarray:
        """What each channel of a `Grid` adds to the c_k, (..., variants, channels, generators)."""
        weights, drives, qubits = self.weights(entries), len(self.drives), self.qubits
        steady, (spread, shift, _) = self.coefficients(entries), self.variants
        channels = 1 + drives * (1 + ("shift" in self.extras))
        first = steady.shape[-1] - drives - qubits
        mixing = np.zeros(
            (*entries.shape[:-1], len(spread), channels, steady.shape[-1]), entries.dtype
        )
        own, factors = np.arange(drives), np.ones((len(spread), drives))
        mixing[..., 0, :] = steady[..., None, :]
        mixing[..., 1 + own, first + own] = weights["gains"][..., None, :]
        if self.shapes["crosstalk"][0]:
            sources, targets = np.transpose(self.pairs)
            mixing[..., 1 + sources, first + targets] = weights["crosstalk"][..., None, :]
        if "spread" in self.extras:
            factors = 1 + spread[:, None] * weights["spreads"][..., None, :]
            mixing[..., 1 + own, :] *= factors[..., None]
        if "shift" in self.extras:
            shifts = weights["stark"][..., None, :, :] * factors[..., self.turning, None] ** 2
            mixing[..., 1 + drives + self.turning, -qubits:] = shifts
        if "broadening" in self.extras:
            mixing[..., 0, -qubits:] = shift[:, None] * weights["broadenings"][..., None, :]
        return mixing

    def timing(self, entries: np.ndarray) -> Timing:
        weights = self.weights(entries)
        return Timing(weights["delays"], weights["filters"], weights["lead"])

    def offsets(self, entries: np.ndarray) -> np.ndarray:
        """How far each level takes each of `shifted` from its mean, (..., levels, shifted)."""
        weights = self.weights(entries)
        shifts = np.concatenate([0 * weights["shifts"][..., :1, :], weights["shifts"]], -2)
        chances = self._populations(weights)[..., [support(word)[0] for word in self.shifted]]
        return shifts - (chances * shifts).sum(-2, keepdims=True)

    def _populations(self, weights: Weights) -> np.ndarray:
        if self.environment == "static":
            return np.full((self.hidden_levels, self.qubits), 1 / self.hidden_levels)
        return weights["populations"]

    def states(
        self, entries: np.ndarray, preparations: np.ndarray, digits: np.ndarray
    ) -> np.ndarray:
        """The first means (..., preparations, codes) of the products that have `digits`.

        `preparations` are the Bloch vectors that were meant, (preparations, qubits, 3).
        """
        weights = self.weights(entries)
        lengths = 1 - 2 * weights["flips"][..., 1, 0, :, None]
        vectors = _turned(
            [lengths * component for component in preparations.T], weights["phases"], "ZXY"
        )
        if "preparation" in self.extras:
            vectors = vectors + weights["failures"][..., None, None] * ([1, 0, 0, 1] - vectors)
        vectors = vectors @ _embedded(self.levels)[0]
        states = math.prod(
            vectors[..., qubit, :, :][..., digits[qubit]] for qubit in range(self.qubits)
        )
        return np.asarray(states * self.hidden_states(entries, digits)[..., None, :])

    def hidden_states(self, entries: np.ndarray, digits: np.ndarray) -> np.ndarray:
        """What the hidden systems multiply each product's first mean by, (..., codes)."""
        chances = self._populations(self.weights(entries))
        hidden = site_basis(self.hidden_levels).diagonal(0, 1, 2).real @ chances
        each = (hidden[..., own, qubit] for qubit, own in enumerate(digits[self.qubits :]))
        return math.prod(each, start=np.ones(digits.shape[1]))

    def effects(self, entries: np.ndarray, words: np.ndarray, digits: np.ndarray) -> np.ndarray:
        """The share (..., words, codes) of each product in the true mean of each word.

        `words` and `digits` have a row for each site.
        """
        same = np.array([own[:, None] == others for own, others in zip(words, digits, strict=True)])
        if not self.tilted:
            read = _embedded(self.levels)[1]
            shares = math.prod(
                read[words[qubit, :, None], digits[qubit]] for qubit in range(self.qubits)
            )
            return shares * same[self.qubits :].all(0) * np.ones_like(entries[..., :1, None])
        # where each Pauli is taken
        axes = _turned(list(np.eye(4)[1:]), self.weights(entries)["tilts"], "XY")
        axes[..., 1:, 0] = 0
        turns = (
            axes[..., qubit, digits[qubit], words[qubit, :, None]] for qubit in range(self.qubits)
        )
        return np.asarray(math.prod(turns) * same[self.qubits :].all(0))

    def readout(self, entries: np.ndarray, roles: np.ndarray) -> np.ndarray:
        """What a word's mean has of the true mean of a word within it, (..., len(roles)).

        A qubit's role is 0 if it isn't measured, 1 if it is but the inner word leaves it out, and 2
        if it is in both. For the chance of an outcome, a role is 2 more where the qubit reads 0,
        and 4 more where it reads 1.
        """
        weights = self.weights(entries)
        zero, one = weights["flips"][..., 1, 1, :], weights["flips"][..., 1, 2, :]
        offset, contrast = one - zero, 1 - zero - one
        if "contrast" in self.extras:
            contrast = contrast * (1 + weights["contrasts"][..., 0, :])
            offset = offset + weights["contrasts"][..., 1, :]
        of_outcomes = (1 + offset) / 2, contrast / 2, (1 - offset) / 2, -contrast / 2
        factors = np.stack([1 + 0 * zero, offset, contrast, *of_outcomes], -1)
        return factors[..., np.arange(self.qubits), roles].prod(-1)


def _turned(bloch: list[np.ndarray], angles: np.ndarray, axes: str) -> np.ndarray:
    """(1, x, y, z) of each Bloch vector, turned about `axes` by `angles` (..., axes, qubits)."""
    for axis, angle in zip(axes, np.moveaxis(angles[..., None], -3, 0), strict=False):
        first, second = ("XYZ".index(axis) + 1) % 3, ("XYZ".index(axis) + 2) % 3
        cos, sin, across, up = np.cos(angle), np.sin(angle), bloch[first], bloch[second]
        bloch[first], bloch[second] = cos * across - sin * up, sin * across + cos * up
    return np.stack(np.broadcast_arrays(1, *bloch), -1)


def support(word: str) -> tuple[int, ...]:
    """The qubits on which a word isn't the identity."""
    return tuple(qubit for qubit, letter in enumerate(word) if letter != "I")


def differentiated(function: Callable[[np.ndarray], np.ndarray], entries: np.ndarray) -> np.ndarray:
    """The derivative (entries, ...) of a real analytic function, by exact imaginary steps."""
    return function(entries + 1e-30j * np.eye(len(entries))).imag * 1e30


@cache
def _variants(has_spread: bool, has_broadening: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rule = np.polynomial.hermite_e.hermegauss
    gains, first = rule(_SPREAD_POINTS if has_spread else 1)
    shifts, second = rule(_BROADENING_POINTS if has_broadening else 1)
    chances = np.outer(first, second).ravel()
    return gains.repeat(len(shifts)), np.tile(shifts, len(gains)), chances / chances.sum()


@cache
def _embedded(levels: int) -> tuple[np.ndarray, np.ndarray]:
    """What I, X, Y and Z are in a site's basis: as parts of a state, and as they are measured.

    A measurement reads -1 in any level above the qubit's two.
    """
    paulis = np.zeros((2, 4, levels, levels), complex)
    paulis[1] = np.multiply.outer([1, -1, -1, -1], np.eye(levels))
    paulis[..., :2, :2] = [word_matrix(letter, 2) for letter in "IXYZ"]
    traces = np.einsum("kpij,bji->kpb", paulis, site_basis(levels)).real
    return traces[0] / 2, traces[1] / levels
