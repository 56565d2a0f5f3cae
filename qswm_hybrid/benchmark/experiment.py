"""An experiment: every model on every task with every seed, checked before anything trains."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt

from qswm_hybrid.benchmark.runner import execute_all
from qswm_hybrid.benchmark.runs import TRIVIAL, Record, Run, score_trivial
from qswm_hybrid.benchmark.specs import ModelSpec, Source, Task, train_and_test
from qswm_hybrid.errors import QSWMError
from qswm_hybrid.model import QSWM
from qswm_hybrid.settings import Settings
from qswm_hybrid.training.defaults import default_history

DEFAULT_TASK = "eca:rule=30"
DEFAULT_MODELS = ("classical", "complex", "density", "pennylane", "channel")
MAX_SEEDS = 10_000


class Protocol(Settings):
    """How the models are run. `seeds` counts them from 0, and `validation` is the share that `fit` holds out."""

    seeds: Annotated[int, Field(ge=1, le=MAX_SEEDS)]
    validation: Annotated[float, Field(ge=0, lt=1)] | None
    workers: PositiveInt | None
    progress: bool


@dataclass(frozen=True)
class Experiment:
    """Tasks x models x seeds."""

    tasks: tuple[Task, ...]
    models: tuple[ModelSpec, ...]
    protocol: Protocol

    @classmethod
    def plan(
        cls,
        data: Source,
        test: Source | None,
        models: Sequence[str | Mapping[str, Any]],
        shared: Mapping[str, Any],
        protocol: Protocol,
    ) -> Self:
        """Load the data and build each model once, so that a mistake costs no training."""
        train, held_out = train_and_test(data, test)
        listed = [models] if isinstance(models, str | Mapping) else models
        if not isinstance(listed, Sequence) or not listed:
            raise QSWMError(f"models must be a list of one model or more, not {models!r}.")
        given = {key: value for key, value in shared.items() if value is not None}
        specs = tuple(ModelSpec.parse(model, {"history": default_history(train)} | given) for model in listed)
        name, count = Counter([*(spec.name for spec in specs), *TRIVIAL]).most_common(1)[0]
        if count > 1:
            raise QSWMError(f"Two rows would be called {name!r}. List each model once, or give it another name.")
        spaces: dict[str, Any] = {"observation_space": train.observation_space, "action_space": train.action_space}
        lead = max(QSWM(**spec.settings | spaces).history for spec in specs)
        return cls((Task(train.name, train, held_out, lead),), specs, protocol)

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(range(self.protocol.seeds))

    @property
    def runs(self) -> list[Run]:
        return [Run(*each, self.protocol.validation) for each in product(self.tasks, self.models, self.seeds)]

    def run(self) -> list[Record]:
        """The records of all runs in the order of `runs`, then those of the trivial predictors."""
        # These come first because they take no time, and refuse test data that can't be scored.
        trivial = [record for task in self.tasks for record in score_trivial(task, self.seeds)]
        runs = self.runs
        finished: dict[int, list[Record]] = {}
        self._announce(f"Training {', '.join(model.name for model in self.models)}: {len(runs)} run(s)")
        for position, records in execute_all(runs, self.protocol.workers):
            finished[position] = records
            first = records[0]
            outcome = "failed" if first["error"] else f"trained in {first['scores']['fit_seconds']:.1f} s"
            self._announce(f"[{len(finished)}/{len(runs)}] {first['model']}, seed {first['seed']}: {outcome}")
        trained = [record for position in sorted(finished) for record in finished[position]]
        if all(record["error"] for record in trained):
            raise QSWMError(f"Every run failed. {trained[0]['model']}: {trained[0]['error']}")
        return trained + trivial

    def _announce(self, line: str) -> None:
        if self.protocol.progress:
            print(line, file=sys.stderr, flush=True)
