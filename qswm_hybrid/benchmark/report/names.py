"""Short names for a report's rows, so that a model's settings are spelled out only once."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from qswm_hybrid.benchmark.running.runs import REFERENCE_SIMULATOR, Result
from qswm_hybrid.benchmark.running.specs import CONTROL, UNDER, ModelSpec

_MARKS = re.compile(f"{CONTROL}|{UNDER}| on {REFERENCE_SIMULATOR}")


def _parts(row: str) -> tuple[str, tuple[str, ...], str]:
    """Split a row's name into its backend, its settings, and a rest such as a control's label."""
    model = _MARKS.split(row)[0]
    backend, _, settings = model.partition(":")
    if "=" not in settings:
        return model, (), row.removeprefix(model)
    return backend, tuple(re.split(r",(?=\s*\w+\s*=)", settings)), row.removeprefix(model)


class ShortNames:
    """Drops from each name the settings that all rows of its backend share.

    Attributes:
        results: the given results, under their short names.
        key: a sentence for each backend, with the settings that were dropped.
    """

    def __init__(self, results: Sequence[Result]) -> None:
        variants = defaultdict(set)
        for backend, settings, _ in (_parts(result["model"]) for result in results):
            variants[backend].add(settings)
        self._shared = {
            backend: [setting for setting in min(own) if all(setting in each for each in own)]
            for backend, own in variants.items()
            if len(set(map(frozenset, own))) == len(own)  # else only their order tells two apart
        }
        self.results: list[Result] = [{**each, "model": self(each["model"])} for each in results]
        self.key = " ".join(
            f"The model {backend} has {', '.join(settings)}."
            for backend, settings in self._shared.items()
            if settings
        )

    def __call__(self, row: str) -> str:
        backend, settings, rest = _parts(row)
        kept = ",".join(each for each in settings if each not in self._shared.get(backend, ()))
        return f"{backend}:{kept}{rest}" if kept else backend + rest

    def specs(self, models: Iterable[ModelSpec]) -> list[ModelSpec]:
        """The models under their short names."""
        return [replace(spec, name=self(spec.name), base=self(spec.base)) for spec in models]

    def pairs(self, pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
        """The pairs (model, baseline) under their short names."""
        return [(self(model), self(baseline)) for model, baseline in pairs]
