"""The nested structures that a fit tries, and which of them held-out rows support."""

import math
import re
from collections.abc import Iterator
from itertools import combinations, product
from typing import Annotated, Any, get_args

import numpy as np
from pydantic import BeforeValidator

from qswm_hybrid.lindblad.fitting import FOLDS, Fit, Measured
from qswm_hybrid.lindblad.generators import TooLargeError
from qswm_hybrid.lindblad.structure import Environment, Levels, Noise, Structure
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import Settings

EVIDENCE = 2  # the standard errors by which a larger structure must predict held-out rows better
PROMISING = 0.1  # the share of the misfit that two hidden levels must take away for three to be tried
MOST_WORK = 1e8  # of a Jacobian, for a structure that nobody asked for


def _listed(given: Any) -> Any:
    """A list may be one text, as on the command line: "Z+ZZ", or "none"."""
    return re.findall(r"[^\s+,]+", "" if given.lower() == "none" else given) if isinstance(given, str) else given


class Choices(Settings):
    """The settings of the `lindblad` backend. What is left as None, the records decide.

    Attributes:
        terms: the Pauli words of the Hamiltonian. One that is shorter than the register, such as "Z" or "ZZ", stands
            for each place where it fits.
        noise: which of "damping", "dephasing" and "excitation" each qubit has. With none, the dynamics are unitary.
        hidden_levels: the levels of an unseen system beside each qubit; 1 for none.
        environment: "static" if that system stays all through a shot in one of its equally likely levels, which shifts
            its qubit's terms; "classical" if it may also favour a level, and switch; or "quantum" if it also exchanges
            energy with the qubit.
    """

    terms: Annotated[tuple[str, ...] | None, BeforeValidator(_listed)] = None
    noise: Annotated[tuple[Noise, ...] | None, BeforeValidator(_listed)] = None
    hidden_levels: Levels | None = None
    environment: Environment | None = None

    def model_post_init(self, _: Any) -> None:
        for word in self.terms or ():
            if not re.fullmatch("I*[XYZ][IXYZ]*", word):
                raise QSWMError(f"A term must be a Pauli word such as Z, ZZ or XIX, other than I, and one is {word!r}.")
        if self.environment and self.hidden_levels == 1:
            raise QSWMError(f"With hidden_levels=1 there is no hidden system, so it can't be {self.environment}.")


def placed(patterns: tuple[str, ...], qubits: int) -> tuple[str, ...]:
    """Each pattern at each place in the register.

    >>> placed(("Z", "ZZ"), 3)
    ('ZII', 'IZI', 'IIZ', 'ZZI', 'IZZ')
    """
    for pattern in patterns:
        if len(pattern) > qubits:
            raise QSWMError(f"The term {pattern} is of {len(pattern)} qubits, and the records are of {qubits}.")
    words = (("I" * left + each).ljust(qubits, "I") for each in patterns for left in range(qubits - len(each) + 1))
    return tuple(dict.fromkeys(words))


def _memoryless(choices: Choices, qubits: int, gates: bool) -> list[Structure]:
    """Structures without a hidden system, each of which holds the one before it."""
    distant = tuple(f"Z{'I' * (second - first - 1)}Z" for first, second in combinations(range(qubits), 2))
    others = tuple(map("".join, product("XYZ", repeat=2)))
    additions = [("Z", "ZZ"), distant, ("X", "Y"), ("XX", "YY"), others]
    if gates:  # they turn any axis into any other, so none is special
        additions[0] = ("X", "Y", "Z", "ZZ")
    structures = []
    for step in range(len(additions)):
        patterns = tuple(each for added in additions[: step + 1] for each in added if len(each) <= qubits)
        noise: tuple[Noise, ...] = get_args(Noise)[: 3 if step or gates else 2]
        terms = placed(patterns if choices.terms is None else choices.terms, qubits)
        noise = noise if choices.noise is None else tuple(dict.fromkeys(choices.noise))
        structures.append(Structure(qubits=qubits, terms=terms, noise=noise, tilted=gates))
    return list({(each.terms, each.noise): each for each in structures}.values())


def _with_hidden(structure: Structure, levels: int, environment: str) -> Structure:
    settings: dict[str, Any] = {**structure.model_dump(), "hidden_levels": levels, "environment": environment}
    return Structure(**settings)


def smallest(choices: Choices, qubits: int, gates: bool) -> Structure:
    """The structure with the fewest parameters that the choices allow."""
    levels = choices.hidden_levels or (2 if choices.environment else 1)
    return _with_hidden(_memoryless(choices, qubits, gates)[0], levels, choices.environment or "static")


class Search:
    """Fits of ever larger structures, until one explains the rows, and the smallest that no other clearly beats.

    Attributes:
        fits: those that the choices allow, the smallest first.
        skipped: the structures that were too large to try unasked.
    """

    def __init__(self, data: Measured, choices: Choices, seed: int) -> None:
        self.data, self.rng = data, np.random.default_rng(seed)
        shuffled = self.rng.permutation(len(data.values))
        self._folds = np.empty(len(shuffled), int)
        self._folds[shuffled[data.plan.duration[shuffled].argsort(kind="stable")]] = np.arange(len(shuffled)) % FOLDS
        self._held_out: dict[Fit, np.ndarray] = {}
        self.skipped: list[Structure] = []

        register = data.plan.letters.shape[1], bool(data.plan.gates)
        ladder, least = _memoryless(choices, *register), smallest(choices, *register)
        needed, first = least.hidden_levels > 1, (choices.hidden_levels or 2, least.environment)
        self._require(least)
        plain: list[Fit] = []
        for structure in ladder:
            plain += self._tried(structure, plain[-1] if plain else None, asked=not plain)
            if plain[-1].explains:
                break
        hidden: list[Fit] = []
        if choices.hidden_levels != 1:
            hidden = self._hidden(plain[: plain.index(self.supported(plain)) + 1], choices, first, needed)
        if hidden and not needed and (kept := self.supported(plain + hidden)) in hidden:
            for fit in plain:
                fit.borrow(kept, self.rng)
                self._held_out.pop(fit, None)
        self.fits = sorted(hidden if needed else plain + hidden, key=lambda fit: fit.structure.parameter_count)

    def _require(self, structure: Structure) -> None:
        """Refuse now what would be refused after the smaller fits."""
        if len(self.data.values) < structure.parameter_count:
            raise QSWMError(
                f"The smallest model has {structure.parameter_count} parameters, and the records have only "
                f"{len(self.data.values)} row(s). Measure more, or give fewer terms."
            )
        Fit(structure, self.data)

    def _hidden(self, plain: list[Fit], choices: Choices, first: tuple[int, str], needed: bool) -> list[Fit]:
        """Fits with a hidden system, on the terms of each of `plain` in turn until one explains the rows."""
        levels, _ = first
        fits: list[Fit] = []
        for smaller in plain:
            own = [*self._tried(_with_hidden(smaller.structure, *first), smaller, asked=needed and not fits)]
            if own and choices.environment is None:
                own += self._tried(_with_hidden(smaller.structure, levels, "classical"), own[0])
            fits += own
            if any(fit.explains for fit in own):
                return fits
        if not fits or plain[-1].explains:
            return fits
        best = self.supported(fits)
        if choices.environment is None:
            # An exchange makes beats of its own, which a classical fit may have put down to something else.
            for smaller in dict.fromkeys([plain[0], plain[-1]]):
                fits += self._tried(_with_hidden(smaller.structure, levels, "quantum"), smaller)
                if fits[-1].explains:
                    return fits
        if choices.hidden_levels is None and best.squares < (1 - PROMISING) * plain[-1].squares:
            fits += self._tried(_with_hidden(best.structure, 3, choices.environment or "classical"), best)
        return fits

    def _tried(self, structure: Structure, smaller: Fit | None, asked: bool = False) -> Iterator[Fit]:
        """The structure's fit, unless it is too large for the rows or, if not `asked` for, would be slow."""
        try:
            fit = Fit(structure, self.data)
        except TooLargeError:
            self.skipped.append(structure)
            return
        if asked or (fit.work <= MOST_WORK and 2 * structure.parameter_count <= len(self.data.values)):
            fit.run(self.rng, smaller)
            yield fit
        else:
            self.skipped.append(structure)

    def held_out(self, fit: Fit) -> np.ndarray:
        """Each row's weighted squared residual while it was held out. The folds are the same for every fit."""
        if fit not in self._held_out:
            self._held_out[fit] = fit.held_out(self._folds)
        return self._held_out[fit]

    def supported(self, fits: list[Fit]) -> Fit:
        """The fit with the fewest parameters that no other beats on held-out rows."""
        by_size = sorted(fits, key=lambda fit: fit.structure.parameter_count)
        return next(fit for fit in by_size if not any(self._beats(other, fit) for other in fits if other is not fit))

    def _beats(self, fit: Fit, other: Fit) -> bool:
        # Refits stop at a tolerance, which alone can part two structures that explain the rows equally well.
        extra = fit.structure.parameter_count - other.structure.parameter_count
        if other.best.deviance - fit.best.deviance <= extra:
            return False
        gains = self.held_out(other) - self.held_out(fit)
        return bool(gains.mean() > EVIDENCE * gains.std() / math.sqrt(len(gains)) + self.data.floor)
