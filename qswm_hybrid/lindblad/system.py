"""A quantum system, as fitted to a lab's records."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from qswm_hybrid.data.lab.ideal import Ideal, as_matrix, ideal_keys
from qswm_hybrid.data.lab.records import Records
from qswm_hybrid.estimation.intervals import Z95
from qswm_hybrid.estimation.physical_model import PhysicalModel
from qswm_hybrid.lindblad.candidates import Search
from qswm_hybrid.lindblad.choices import Choices, smallest
from qswm_hybrid.lindblad.control import Bounds, Pulse, design_pulse
from qswm_hybrid.lindblad.design import RecordDesign, blocks_of
from qswm_hybrid.lindblad.estimates import Estimates
from qswm_hybrid.lindblad.export import Equation, to_qutip
from qswm_hybrid.lindblad.fitting import Fit
from qswm_hybrid.lindblad.known import Known
from qswm_hybrid.lindblad.operators import Matrix
from qswm_hybrid.lindblad.plan import Plan, time_unit
from qswm_hybrid.lindblad.stages import EXACT, Measured
from qswm_hybrid.lindblad.structure import Structure
from qswm_hybrid.lindblad.suggestion import most_telling
from qswm_hybrid.lindblad.uncertainty import uncertainty
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import Settings


class Candidate(Settings):
    """A fitted structure's weighted mean square, on all rows and, if it had rivals, held out."""

    structure: Structure
    fitted: float
    held_out: float | None


class SystemDescription(Settings):
    """All of a `System` but its tensors. A new field needs a default, for saved files to open.

    Attributes:
        structure: The equation, with its preparations and readout. It gives the weights' shapes.
        unit: The unit of time that the weights are per.
        longest: The longest duration that was fitted.
        ideal: What the gates are meant to be. A matrix is kept as its real and imaginary parts.
        rivals: How many other optima explain the rows about as well.
        candidates: The structures that were fitted.
        skipped: The structures that were too large to try unasked.
        has_errors: Whether the records had errors or shots.
        explains: Whether the residuals are within the errors.
        unused: The keys of `ideal` that no fitted row needed.
        patterned: Whether the residuals are no mere noise, even where the errors are unknown.
        noise: The typical error of a fitted mean, as it would be for a mean of 0.
    """

    structure: Structure
    unit: PositiveFloat
    longest: NonNegativeFloat
    ideal: dict[str, str | tuple[Matrix, Matrix]]
    rivals: int = Field(ge=0, le=10_000)
    candidates: tuple[Candidate, ...]
    skipped: tuple[Structure, ...]
    has_errors: bool
    explains: bool
    unused: tuple[str, ...]
    patterned: bool = False
    noise: PositiveFloat = 0.03


class System(PhysicalModel):
    """A Lindblad equation for qubits and what is hidden beside them.

    The errors of preparation and readout are fitted with it.

        d rho / dt = -i [H, rho] + sum_k rate_k (L_k rho L_k^H - {L_k^H L_k, rho} / 2)

    Tables are in the records' unit of time. Each has a standard `error`, a 95% interval from `low`
    to `high`, and a column `open`. That is "value" where the records don't determine the quantity,
    "sign" where they determine only its size, and otherwise empty.

    >>> from qswm_hybrid import load_data
    >>> system = System.fit(load_data("ramsey:qubits=1,shift=0"))
    >>> system.hidden_levels, system.terms()["estimate"].round(2).tolist()
    (1, [0.2])
    """

    entries: Tensor
    root: Tensor
    rivals: Tensor
    _description: SystemDescription
    described_by = SystemDescription

    def __init__(self, description: SystemDescription) -> None:
        super().__init__(description)
        self.structure = structure = description.structure
        self.qubits, self.hidden_levels = structure.qubits, structure.hidden_levels
        self.parameter_count, self.longest = structure.parameter_count, description.longest
        size = structure.size
        self._allocate(
            entries=(size,), root=(size, self.parameter_count), rivals=(description.rivals, size)
        )

    @classmethod
    def fit(
        cls, records: Records, *, ideal: Ideal | None = None, seed: int = 0, **choices: Any
    ) -> Self:
        """The smallest system that held-out rows support, fitted to all rows.

        Args:
            ideal: what gates without a standard name are meant to be, as in {"Gu": "Y(pi/2)
                X(pi/2)"}.
            seed: fixes the random starts, and which rows are held out together.
            **choices: those of `Choices`, such as `terms` and `hidden_levels`.
        """
        chosen, ideal = Choices(**choices), dict(ideal or {})
        least = smallest(chosen, records)
        plan = Plan(records, ideal, time_unit(records, chosen.drives), least.drives)
        stored = {name: _stored(name, meant) for name, meant in ideal.items()}
        errors_at = None if records.shots is None else records.shot_errors
        known = Known(plan.unit, chosen.guess, chosen.fixed)
        data = Measured(
            plan,
            records.measured,
            records.error,
            errors_at,
            records.experiment,
            records.free_share,
            known,
        )
        search = Search(data, chosen, least, records.spectators, seed)
        fit = search.kept
        candidates = [_candidate(each, search) for each in search.fits]
        # errors from the measured values would favour those that strayed towards 1
        if errors_at is not None:
            fit.reweight(errors_at(fit.best.predicted))
        root, rivals = uncertainty(fit)
        needed = ideal_keys(list(records.first_rows()), records.qubits)
        system = cls(
            SystemDescription(
                structure=fit.structure,
                unit=plan.unit,
                longest=records.duration.max(),
                ideal=stored,
                rivals=len(rivals),
                candidates=tuple(candidates),
                skipped=tuple(search.skipped),
                has_errors=records.error is not None,
                explains=fit.explains,
                patterned=not fit.leaves_noise,
                noise=_typical_noise(records, fit),
                unused=tuple(sorted(ideal.keys() - needed)),
            )
        )
        return system._filled(fit.best.entries, root, rivals)

    def expectations(self, records: Records | pd.DataFrame) -> Tensor:
        """The mean that each row would measure, with the errors of preparation and readout.

        Rows need no `value`. A row with an `outcome` gets that outcome's chance.
        """
        return torch.from_numpy(self._design(_as_records(records)).predict(self._estimates.entries))

    def forecast(self, records: Records | pd.DataFrame) -> pd.DataFrame:
        """The rows with their `expected` means, and 95% intervals from `low` to `high`.

        The interval is of the mean, so a measured value strays from it by its own error too.
        """
        records, estimates = _as_records(records), self._estimates
        design = self._design(records)
        means = design.predict(estimates.entries)
        margins = Z95 * np.linalg.norm(design.jacobian(estimates.entries) @ estimates.root, axis=1)
        others = [design.predict(rival) for rival in estimates.rivals]
        low, high = np.min([means - margins, *others], 0), np.max([means + margins, *others], 0)
        # only a contrast takes a mean past its bounds
        most = np.inf if "contrast" in self.structure.extras else 1
        least = -most if records.outcome is None else 1 - most
        return records.to_frame().assign(
            expected=means, low=low.clip(least, most), high=high.clip(least, most)
        )

    def evaluate(self, records: Records | pd.DataFrame) -> dict[str, float]:
        """`rmse`, the number of `rows` and, where there are errors, `chi_square` a row.

        Noise alone makes `chi_square` 1.
        """
        records = _as_records(records)
        return scores(records, self.expectations(records).numpy())

    def terms(self) -> pd.DataFrame:
        """The Hamiltonian: H is the sum of `estimate` times `term`, in radians a unit of time.

        `frequency` is the estimate over pi: the splitting that the term alone gives, in cycles a
        unit of time. With a hidden system, a qubit's own terms are means over its levels.
        """
        return self._estimates.terms()

    def decays(self) -> pd.DataFrame:
        """Each qubit's T1 and T2.

        They leave out what a hidden system or a neighbour adds to the loss of coherence.
        """
        return self._estimates.decays()

    def drives(self) -> pd.DataFrame:
        """Each drive's gain, and any delay, filter, crosstalk, shift and static spread."""
        return self._estimates.drives()

    def jumps(self) -> pd.DataFrame:
        """The rate of each jump operator that was given in `jumps`."""
        return self._estimates.jumps()

    def design(
        self,
        target: Any,
        duration: float,
        bounds: Bounds | None = None,
        *,
        knots: int | None = None,
        robust: bool = True,
        seed: int = 0,
    ) -> Pulse:
        """The pulse that makes a gate or a state best, on average over the fit's uncertainty.

        Args:
            target: a gate, as a text such as "X(pi)" or "CNOT" or as a unitary. Or a state to reach
                from 0, as a text such as "1" or "+0" or as a vector.
            duration: the pulse's length.
            bounds: for each drive to use, its largest size or its (lowest, highest) value. By
                default all drives are used, up to the largest size that each was fitted with.
            knots: how many evenly spaced knots the pulse has. The first and the last are zero.
            robust: false to design for the best estimates alone.
            seed: fixes the random starts and the draws from the uncertainty.
        """
        return design_pulse(
            self._estimates,
            target=target,
            duration=duration,
            bounds=bounds,
            knots=knots,
            robust=robust,
            seed=seed,
        )

    def suggest(self, candidates: Records | pd.DataFrame, count: int = 20) -> pd.DataFrame:
        """The rows of `candidates` that would together teach the most, the best first.

        The index has their positions among the candidates. A row counts with its own `shots` or
        `error`, and without those as a typical fitted row.
        """
        records, estimates = _as_records(candidates), self._estimates
        if records.outcome is not None:
            raise QSWMError(
                "A candidate is the mean of an observable, such as Z, so drop the columns outcome "
                "and count. For a joint readout, list each word that it gives, as ZI, IZ and ZZ."
            )
        design = self._design(records)
        means = design.predict(estimates.entries)
        errors = records.errors_at(means)
        if errors is None:
            errors = self._description.noise * np.sqrt((1 - means**2).clip(0.05))
        chosen = most_telling(design.jacobian(estimates.entries) @ estimates.root, errors, count)
        return records.to_frame().iloc[chosen]

    def to_qutip(self, pulse: Pulse | pd.DataFrame | None = None) -> Equation:
        """The fitted equation as QuTiP objects: `hamiltonian`, `collapse` and `drives`.

        With a designed pulse or a table of its knots, the Hamiltonian plays it through the fitted
        delays and filters. Any hidden systems follow the qubits. Static spreads, and the errors of
        preparation and readout, are left out.
        """
        return to_qutip(self._estimates, pulse.table if isinstance(pulse, Pulse) else pulse)

    def hidden(self) -> pd.DataFrame:
        """Each hidden level's shift of its qubit's terms, its chance, and the rate of switching."""
        return self._estimates.hidden()

    def ends(self) -> pd.DataFrame:
        """The errors of preparation and readout: chances, and angles in radians."""
        return self._estimates.ends()

    def candidates(self) -> pd.DataFrame:
        """The models tried, with their mean squared residuals, weighted by any errors."""
        return pd.DataFrame(
            {
                "terms": " ".join(each.structure.terms),
                "noise": " ".join(each.structure.noise),
                "hidden": _hidden_part(each.structure),
                "extras": " ".join(each.structure.extras),
                "parameters": each.structure.parameter_count,
                "fitted": each.fitted,
                "held_out": math.nan if each.held_out is None else each.held_out,
                "kept": each.structure == self.structure,
            }
            for each in self._description.candidates
        )

    def findings(self) -> list[str]:
        """Sentences on any misfit, on a hidden system, on what is left open, and any cautions."""
        return [*self._on_misfit(), *self._on_memory(), *self._on_open(), *self._cautions()]

    def _on_misfit(self) -> Iterator[str]:
        description = self._description
        if description.has_errors and not description.explains:
            opening = "No model that was tried explains the records. " * description.patterned
            yield (
                f"{opening}The residuals are larger than the stated errors allow, so the intervals "
                "were widened to match. The system may drift or have other terms, or the errors "
                "may be too small."
            )
        elif description.patterned:
            yield (
                "No model that was tried explains the records. The residuals follow a pattern in "
                "time, so the system may drift or have other terms."
            )

    def _on_memory(self) -> Iterator[str]:
        held_out = {
            each.structure: each.held_out
            for each in self._description.candidates
            if each.held_out is not None
        }
        plain = [score for each, score in held_out.items() if each.hidden_levels == 1]
        hidden = [score for each, score in held_out.items() if each.hidden_levels > 1]
        measure = "chi-square a point" if self._description.has_errors else "the mean squared error"
        if plain and self.hidden_levels > 1:
            yield (
                f"The records need a hidden system ({_hidden_part(self.structure)} for each "
                f"qubit). On held-out rows, {measure} is {held_out[self.structure]:.4g} with it, "
                f"and at best {min(plain):.4g} without."
            )
        elif plain and hidden and self._description.patterned:
            yield (
                "No hidden system is named, as none explains the records either. On held-out rows, "
                f"{measure} is at best {min(plain):.4g} without one, and {min(hidden):.4g} with "
                "one. To forecast with one all the same, give hidden_levels=2."
            )
        elif plain and hidden:
            yield (
                f"The records show no hidden system. On held-out rows, {measure} is at best "
                f"{min(plain):.4g} without one, and {min(hidden):.4g} with one."
            )

    def _on_open(self) -> Iterator[str]:
        terms, decays, drives = self.terms(), self.decays(), self.drives()
        vague = [*terms.loc[terms["open"] == "value", "term"]]
        vague += [f"{row.quantity} of qubit {row.qubit}" for row in decays.itertuples() if row.open]
        vague += [*drives.loc[drives["open"] == "value", "quantity"]]
        vague += [row.jump for row in self.jumps().itertuples() if row.open == "value"]
        if vague:
            yield f"The records leave open: {', '.join(vague)}."
        for row in self._estimates.strengths().itertuples():
            if not row.open and row.low > 0 and set(vague) & set(row.quantity.split(", ")):
                yield (
                    f"The root sum of squares of {row.quantity} is {row.estimate:.6g} +- "
                    f"{row.error:.2g}, a frequency of {row.estimate / math.pi:.6g} cycles. If you "
                    "know the axis, give it in terms."
                )
        unsigned = [*terms.loc[terms["open"] == "sign", "term"]]
        unsigned += [*drives.loc[drives["open"] == "sign", "quantity"]]
        if unsigned:
            yield f"The records give the size but not the sign of {', '.join(unsigned)}."

    def _cautions(self) -> Iterator[str]:
        description = self._description
        if self.structure.extras:
            yield f"The model has these extras: {', '.join(self.structure.extras)}."
        tried_hidden = any(each.structure.hidden_levels > 1 for each in description.candidates)
        if description.skipped and not (description.explains and tried_hidden):
            least = min(description.skipped, key=lambda structure: structure.parameter_count)
            yield (
                f"{len(description.skipped)} larger model(s) were not tried, as too slow or too "
                f"large for these rows. The smallest has {least.parameter_count} parameters "
                f"(hidden: {_hidden_part(least)}). Ask for one with terms and hidden_levels."
            )
        if description.unused:
            yield f"No row has these gates of ideal: {', '.join(description.unused)}."

    @property
    def _estimates(self) -> Estimates:
        entries, root, rivals = (buffer.double().numpy(force=True) for buffer in self.buffers())
        return Estimates(
            self.structure, entries, root, rivals, self._description.unit, self.longest or 1
        )

    def _design(self, records: Records) -> RecordDesign:
        if records.qubits != self.qubits:
            raise QSWMError(
                f"The records must be of {self.qubits} qubit(s), as the model is, not of "
                f"{records.qubits}."
            )
        ideal = {name: _restored(meant) for name, meant in self._description.ideal.items()}
        plan = Plan(records, ideal, self._description.unit, self.structure.drives)
        return RecordDesign(self.structure, plan, blocks_of(self.structure, plan))


def scores(records: Records, means: np.ndarray) -> dict[str, float]:
    """See `System.evaluate`. These are for any prediction of the rows."""
    residuals, errors = means - records.measured, records.errors_at(means)
    found = {"rmse": float(np.sqrt(np.mean(residuals**2)))}
    if errors is not None:
        found["chi_square"] = float(np.mean((residuals / errors) ** 2)) / records.free_share
    return found | {"rows": float(len(records))}


def _as_records(records: Records | pd.DataFrame) -> Records:
    return records if isinstance(records, Records) else Records(records)


def _candidate(fit: Fit, search: Search) -> Candidate:
    count = fit.whole.count
    held_out = search.held_out(fit).sum() / count if len(search.fits) > 1 else None
    return Candidate(structure=fit.structure, fitted=fit.squares / count, held_out=held_out)


def _typical_noise(records: Records, fit: Fit) -> float:
    if records.shots is not None:
        return float(np.median(records.shots) ** -0.5)
    if records.error is not None:
        return float(np.median(records.error))
    return max(math.sqrt(fit.squares / fit.freedom), EXACT)


def _hidden_part(structure: Structure) -> str:
    return (
        f"{structure.hidden_levels} {structure.environment} levels"
        if structure.hidden_levels > 1
        else "none"
    )


def _stored(name: str, meant: Any) -> Any:
    if isinstance(meant, str):
        return meant
    matrix = np.atleast_2d(as_matrix(name, meant))
    return matrix.real.tolist(), matrix.imag.tolist()


def _restored(meant: str | tuple[Matrix, Matrix]) -> str | np.ndarray:
    return meant if isinstance(meant, str) else np.array(meant[0]) + 1j * np.array(meant[1])
