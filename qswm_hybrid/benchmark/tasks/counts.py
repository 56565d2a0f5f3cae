"""Outcome counts as a task: gate sets are fitted to some circuits, and scored on the others."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from qswm_hybrid.benchmark.running.runs import CONSTANT, Run
from qswm_hybrid.benchmark.running.specs import Models, ModelSpec
from qswm_hybrid.benchmark.tasks.lab import LabTask, fit_lab
from qswm_hybrid.data import Counts
from qswm_hybrid.data.lab.circuits import parse_circuits
from qswm_hybrid.support.errors import located, unknown
from qswm_hybrid.support.settings import require_known
from qswm_hybrid.tomography import KINDS
from qswm_hybrid.tomography.stages import deviances

DEFAULT_MODELS = ("channel", "unitary", "depolarised", "classical")

_BACKENDS = ("channel", "instrument", "hmm")


def gate_model(model: ModelSpec) -> ModelSpec:
    """A model for counts, checked. A kind of gates may stand in place of the backend."""
    settings = dict(model.settings)
    require_known([*settings, *model.training], None, also=["backend", "gates", "dim", "ideal"])
    if settings["backend"] in KINDS and "gates" not in settings:
        settings |= {"backend": _BACKENDS[0], "gates": settings["backend"]}
    if settings["backend"] not in _BACKENDS:
        raise unknown("model for counts,", settings["backend"], [*_BACKENDS, *KINDS])
    if settings.get("gates", "cptp") not in KINDS:
        raise unknown("kind of gates", settings["gates"], KINDS)
    return replace(model, settings=settings)


def _scores(deviance: float, test: Counts) -> dict[str, float]:
    return {
        "deviance": deviance,
        "circuits": float(len(test)),
        "deviance_per_circuit": deviance / len(test),
    }


class CountsTask(LabTask[Counts]):
    """Circuits to fit and to predict. Without `test`, each seed holds out its own fifth."""

    holds = "counts"
    row = "circuit"

    @classmethod
    def of(
        cls, name: str, data: Counts, test: Counts | None, validation: object, shifted: object
    ) -> Self:
        task = super().of(name, data, test, validation, shifted)
        if test is not None:
            with located(test.name):
                parse_circuits(test.gates, data.gates, data.qubits)
        return task

    def content(self, data: Counts) -> object:
        return data.gates, data.words, data.counts.tolist()

    def lengths(self, data: Counts) -> np.ndarray:
        return data.lengths.numpy()

    def parts(self, seed: int) -> tuple[Counts, Counts]:
        return self.data.split(0.8, seed) if self.test is None else super().parts(seed)

    def explanation(self) -> str:
        train, test = self.parts(0)
        own = "random fifth of the circuits" if self.test is None else f"share of {self.test.name}"
        return (
            f"Each of {self.shares} seed(s) is fitted to {len(train):,} circuits and scored on "
            f"{len(test):,} others: its own {own}, spread over all lengths. Mean ± standard "
            "deviation over the seeds. deviance is twice the log-likelihood gap to the observed "
            "frequencies, and lower is better. Shot noise alone gives about "
            f"{len(test.outcomes) - 1} a circuit, or less where outcomes are rare. "
            f"{' '.join(self.data.notes)}"
        )

    def default_models(self, settled: Collection[str]) -> Models:
        return DEFAULT_MODELS[:1] if "gates" in settled else DEFAULT_MODELS

    def resolved(self, model: ModelSpec, backends: Mapping[str, type]) -> ModelSpec:
        return gate_model(model)

    def work(self, run: Run) -> float:
        general = run.model.settings.get("gates", "cptp") == "cptp"
        return len(self.data) * 16**self.data.qubits * (4 if general else 1)

    def fit_and_score(self, run: Run, train: Counts, test: Counts) -> dict[str, float]:
        model = fit_lab(run.model, train, run.seed)
        scores = _scores(model.evaluate(test)["deviance"], test)
        return scores | {"parameters": float(model.parameter_count)}

    def trivial_scores(self, train: Counts, test: Counts) -> dict[str, dict[str, float]]:
        """The constant gives every circuit the outcome frequencies of all the training shots."""
        frequencies = (train.counts.sum(0) / train.counts.sum()).numpy()
        return {CONSTANT: _scores(float(deviances(test.counts.numpy(), frequencies).sum()), test)}
