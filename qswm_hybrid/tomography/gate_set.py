"""A gate set, as fitted to the outcome counts of a processor's circuits."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from qswm_hybrid.data.lab.circuits import parse_circuits
from qswm_hybrid.data.lab.counts import MAX_QUBITS, Counts, outcomes_of
from qswm_hybrid.data.lab.ideal import Ideal, ideal_gates
from qswm_hybrid.data.lab.words import renumbered, used_symbols
from qswm_hybrid.estimation.intervals import Z95, Estimate, covering
from qswm_hybrid.estimation.physical_model import PhysicalModel
from qswm_hybrid.estimation.stages import Restarts, Stop
from qswm_hybrid.quantum.paulis import pauli_words
from qswm_hybrid.quantum.products import Word
from qswm_hybrid.support.errors import QSWMError, unknown
from qswm_hybrid.support.settings import Settings, checked
from qswm_hybrid.tomography.design import CircuitDesign
from qswm_hybrid.tomography.gauge import GateReport, gauged
from qswm_hybrid.tomography.kinds import KINDS
from qswm_hybrid.tomography.spectra import mirror_starts, spectrum
from qswm_hybrid.tomography.stages import LEAST_PROBABILITY, deviances, expected_deviances, ladder

_COLUMNS = ["ideal_angle", *Estimate._fields]  # of a gate set's `estimates`


class GateSetDescription(Settings):
    """All of a `GateSet` but its tensors."""

    kind: str
    qubits: int = Field(ge=1, le=MAX_QUBITS)
    labels: tuple[str, ...] = Field(max_length=10_000)
    parameter_count: NonNegativeInt
    # where none is stored, `parameter_count`
    absorbed_deviance: float | None = Field(None, allow_inf_nan=False)
    fitted_to: str  # a digest of the counts
    quantities: tuple[tuple[str, str], ...]  # the gate and the quantity of each row of `estimates`
    reports: tuple[GateReport, ...] = ()  # a classical model has none, nor has a file of format 1


class GateSet(PhysicalModel):
    """A preparation, one map for each gate, and a measurement.

        p(k | w) = effects[k] . channels[w_T] ... channels[w_1] state

    The tensors are in the real coordinates of `quantum.states.to_coordinates`, or for the classical
    kind are plain probabilities. The counts fix them only up to a change of basis, which alters
    neither `probabilities` nor `gates`.

    Attributes:
        parameter_count: how many of the model's parameters the fitted circuits determine. Changes
            of basis are not among them.
    """

    channels: Tensor
    state: Tensor
    effects: Tensor
    estimates: Tensor
    _description: GateSetDescription
    described_by = GateSetDescription

    def __init__(self, description: GateSetDescription) -> None:
        super().__init__(description)
        if description.kind not in KINDS:
            raise unknown("kind", description.kind, KINDS)
        self.kind = description.kind
        self.qubits = description.qubits
        self.labels = description.labels
        self.parameter_count = description.parameter_count
        self.outcomes = outcomes_of(self.qubits)
        n = 2**self.qubits if self.kind == "classical" else 4**self.qubits
        self._allocate(
            channels=(len(self.labels), n, n),
            state=(n,),
            effects=(len(self.outcomes), n),
            estimates=(len(description.quantities), len(_COLUMNS)),
        )

    @classmethod
    def fit(
        cls, counts: Counts, kind: str = "cptp", ideal: Ideal | None = None, seed: int = 0
    ) -> "GateSet":
        """The gate set of this kind under which `counts` is most likely.

        Args:
            kind: "cptp" for any channels, "unitary", "depolarised" for the ideal gates with one
                error rate each, or "classical" for stochastic matrices on 2^qubits states.
                Preparation and measurement are always free.
            ideal: what gates without a standard name are meant to be, as in {"Gu": "X(pi/2)"}; see
                `ideal_gates`.
        """
        if kind not in KINDS:
            raise unknown("kind", kind, KINDS)
        used = used_symbols(counts.words)
        labels = [counts.gates[symbol] for symbol in used]
        if not labels:
            raise QSWMError("counts must hold a circuit with a gate in it, and has none.")
        unitaries = ideal_gates(counts.gates, counts.qubits, ideal)[used]
        starts = KINDS[kind](unitaries, np.random.default_rng(seed))
        words, size = _words(counts, labels), len(starts[0][-2].entries)
        stages = ladder(words, counts.lengths.numpy(), counts.counts.numpy(), len(labels), size)
        restarts = Restarts(stages, early=Stop(tolerance=20, patience=1), final=Stop())
        for start in starts:
            restarts.climb(start)
        whole, first = restarts.whole, restarts.best
        roots, determined = whole.uncertainty(first)
        for start in mirror_starts(first.parts, unitaries, roots, whole):
            restarts.finish(start)
        if restarts.best is not first:
            roots, determined = whole.uncertainty(restarts.best)
        operators = whole.design.operators(restarts.best.entries)
        fits = [restarts.best, *restarts.rivals()]
        quantities, estimates = [], []
        for index, label in enumerate([] if kind == "classical" else labels):
            spectra = [spectrum(fit.parts[index], unitaries[index], roots[index]) for fit in fits]
            for (quantity, ideal_angle, best), *others in zip(*spectra, strict=True):
                quantities.append((label, quantity))
                estimates.append((ideal_angle, *covering(best, [other for *_, other in others])))
        reports = () if kind == "classical" else gauged(operators, unitaries, roots)
        model = cls(
            GateSetDescription(
                kind=kind,
                qubits=counts.qubits,
                labels=tuple(labels),
                parameter_count=determined,
                absorbed_deviance=whole.absorbed_deviance(restarts.best),
                fitted_to=_digest(counts),
                quantities=tuple(quantities),
                reports=reports,
            )
        )
        return model._filled(*operators, estimates)

    def probabilities(self, circuits: Sequence[str]) -> Tensor:
        """The probabilities (circuits, outcomes) of texts such as "Gx(Gy)^4"."""
        words = parse_circuits(circuits, self.labels, self.qubits)
        return torch.from_numpy(self._probabilities(words))

    @checked
    def sample(
        self, circuits: Sequence[str], shots: PositiveInt, seed: NonNegativeInt = 0
    ) -> Counts:
        """Counts as the fitted device would give them."""
        chances = self.probabilities(circuits).numpy()
        return Counts(circuits, np.random.default_rng(seed).multinomial(shots, chances))

    def evaluate(self, counts: Counts) -> dict[str, float]:
        """How well the model explains `counts`.

        `deviance` is twice the log-likelihood ratio of the observed frequencies to the model.
        `expected_deviance` is its mean under shot noise alone, less what the fit took up on the
        very counts that were fitted. `excess_sigma` is their difference in standard deviations of a
        chi-squared variable. `nll` is in nats a shot.
        """
        observed, predicted = counts.counts.numpy(), self._predict(counts)
        deviance = deviances(observed, predicted).sum()
        expected = expected_deviances(observed.sum(1), predicted).sum()
        if _digest(counts) == self._description.fitted_to:
            absorbed = self._description.absorbed_deviance
            expected = max(expected - (self.parameter_count if absorbed is None else absorbed), 0)
        log_likelihood = (observed * np.log(predicted.clip(LEAST_PROBABILITY))).sum()
        return {
            "deviance": float(deviance),
            "expected_deviance": float(expected),
            "excess_sigma": float((deviance - expected) / np.sqrt(2 * max(expected, 1))),
            "deviance_per_circuit": float(deviance / len(counts)),
            "nll": float(-log_likelihood / observed.sum()),
            "circuits": len(counts),
        }

    @checked
    def worst(self, counts: Counts, n: PositiveInt = 10) -> pd.DataFrame:
        """The `n` circuits of greatest deviance, with their observed and predicted frequencies."""
        observed, predicted = counts.counts.numpy(), self._predict(counts)
        shots = observed.sum(1)
        table = {"circuit": counts.texts, "length": counts.lengths.numpy(), "shots": shots}
        table["deviance"] = deviances(observed, predicted)
        for column, outcome in enumerate(self.outcomes):
            table[f"observed {outcome}"] = observed[:, column] / shots
            table[f"predicted {outcome}"] = predicted[:, column]
        return pd.DataFrame(table).nlargest(n, "deviance").reset_index(drop=True)

    def gates(self) -> pd.DataFrame:
        """Each gate's angles in radians and decay rates per use, with errors and 95% intervals.

        A row is of the modes that the ideal gate turns by `ideal_angle`: for one qubit, 0 is along
        the axis of rotation and any other across it. `offset` is an angle less the ideal one. The
        errors are those of shot noise, and leave out drift.
        """
        if self.kind == "classical":
            raise QSWMError("A classical model has no rotation angles. Fit another kind.")
        names = pd.DataFrame(list(self._description.quantities), columns=["gate", "quantity"])
        table = names.join(pd.DataFrame(self.estimates.numpy(force=True), columns=_COLUMNS))
        return table.assign(
            offset=(table["estimate"] - table["ideal_angle"]).where(table["quantity"] == "angle")
        )

    def infidelities(self) -> pd.DataFrame:
        """Each gate's entanglement infidelity to its ideal, with an error and a 95% interval.

        `average` is the average gate infidelity, d / (d + 1) of it. The gauge is that of
        `transfer_matrices`, which needn't keep a gate completely positive, so an infidelity near
        zero can come out below it.
        """
        reports, dim = self._reports(), len(self.outcomes)
        values = np.array([report.infidelity for report in reports])
        errors = np.array([report.error for report in reports])
        table = {"gate": self.labels, "infidelity": values, "error": errors}
        ends = {"low": values - Z95 * errors, "high": values + Z95 * errors}
        return pd.DataFrame(table | ends | {"average": values * dim / (dim + 1)})

    def transfer_matrices(self) -> dict[str, pd.DataFrame]:
        """Each gate's Pauli transfer matrix, in the gauge nearest to the ideal gates.

        The entry in row P and column Q is tr(P G(Q)) / d.
        """
        words = pauli_words(self.qubits)
        matrices = [
            pd.DataFrame(report.transfer_matrix, words, words) for report in self._reports()
        ]
        return dict(zip(self.labels, matrices, strict=True))

    def _reports(self) -> tuple[GateReport, ...]:
        if self.kind == "classical":
            raise QSWMError(
                "A classical model has no quantum gates to set beside the ideal ones. Fit "
                "another kind."
            )
        if not self._description.reports:
            raise QSWMError(
                "This model was saved without its ideal gates, by version 0.1. Fit the counts "
                "again."
            )
        return self._description.reports

    def _predict(self, counts: Counts) -> np.ndarray:
        if counts.qubits != self.qubits:
            raise QSWMError(
                f"counts must be of {self.qubits} qubit(s), as the model is, not of "
                f"{counts.qubits}."
            )
        return self._probabilities(_words(counts, self.labels))

    def _probabilities(self, words: Sequence[Word]) -> np.ndarray:
        entries = torch.cat([self.channels.ravel(), self.state, self.effects.ravel()])
        design = CircuitDesign(words, len(self.labels), len(self.state))
        chances = design.predict(entries.numpy(force=True)).clip(0)
        return chances / chances.sum(1, keepdims=True)


def _words(counts: Counts, labels: Sequence[str]) -> Sequence[Word]:
    """The circuits over indices into `labels`."""
    if tuple(labels) == counts.gates:
        return counts.words
    for symbol in used_symbols(counts.words):
        if counts.gates[symbol] not in labels:
            raise unknown("gate", counts.gates[symbol], labels)
    return renumbered(counts.words, counts.gates, labels)


def _digest(counts: Counts) -> str:
    """The same for the same counts, whatever the order and the spelling of their rows."""
    rows = np.column_stack([counts.lengths.numpy(), counts.counts.numpy()])
    return hashlib.sha256(rows[np.lexsort(rows.T)].tobytes()).hexdigest()
