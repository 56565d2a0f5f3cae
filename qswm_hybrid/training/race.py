"""A race among several starts of a training, of which the one that does best on held-out data is kept."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.training.loop import DivergedError, TrainingLog, snapshot
from qswm_hybrid.training.resumption import Resumption

_AGREEMENT = 0.02  # two starts whose scores differ by less than this share have found the same optimum


class Entrant(NamedTuple):
    """The settings that the race chooses for one model, and which of the seed's random starts it has."""

    settings: dict[str, Any]
    start: int

    def __str__(self) -> str:
        return ", ".join([*(f"{name}={value!r}" for name, value in self.settings.items()), f"start {self.start}"])


@dataclass(frozen=True)
class Race:
    """Who takes part, and how.

    Attributes:
        entrants: in the order in which they run.
        build: makes an entrant's untrained model.
        heat: trains a model.
        judge: a trained model's score, given its log. Lower is better.
        solved: a score that ends the race, as nothing is left to gain.
    """

    entrants: Sequence[Entrant]
    build: Callable[[Entrant], WorldModel]
    heat: Callable[[WorldModel], TrainingLog]
    judge: Callable[[WorldModel, TrainingLog], float]
    solved: float


@dataclass
class Standing:
    """The score of each entrant that has run, and the leader's log and weights. One that diverged has None."""

    scores: list[float | None] = field(default_factory=list)
    log: TrainingLog = field(default_factory=TrainingLog)
    weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def finished(self) -> list[float]:
        return sorted(score for score in self.scores if score is not None)

    @property
    def leader(self) -> int:
        return self.scores.index(self.finished[0])

    def enter(self, score: float, core: WorldModel, log: TrainingLog) -> None:
        self.scores.append(score if math.isfinite(score) else None)
        if self.scores[-1] is not None and self.leader == len(self.scores) - 1:
            self.log = log
            self.weights = snapshot(core)


def _decided(race: Race, standing: Standing) -> bool:
    """Whether the leader is good enough, or in a race of starts alone, another start has confirmed its score."""
    best = standing.finished[:2]
    if best and best[0] <= race.solved:
        return True
    alike = all(entrant.settings == race.entrants[0].settings for entrant in race.entrants)
    return alike and len(best) == 2 and best[1] - best[0] <= _AGREEMENT * abs(best[0])


def run(race: Race, resumption: Resumption | None) -> tuple[WorldModel, Standing]:
    """Train each entrant in turn. The model that was built last is the leader's, also after Ctrl-C."""
    standing = Standing()
    if resumption is not None and (stored := resumption.read_race()):
        weights, progress = stored
        standing = Standing(progress["scores"], TrainingLog(**progress["log"]), weights)
    failure = DivergedError("Training diverged from every start. Lower learning_rate.")
    try:
        while len(standing.scores) < len(race.entrants) and not _decided(race, standing):
            core = race.build(race.entrants[len(standing.scores)])
            try:
                log = race.heat(core)
                standing.enter(race.judge(core, log), core, log)
            except DivergedError as error:
                standing.scores.append(None)
                failure = error
            if resumption is not None:
                resumption.race = standing.weights, {"scores": list(standing.scores), "log": asdict(standing.log)}
    finally:
        if standing.finished:
            core = race.build(race.entrants[standing.leader])
            core.load_state_dict(standing.weights)
    if not standing.finished:
        raise failure
    return core, standing
