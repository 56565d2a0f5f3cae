"""How a forecaster is scored on a task's trajectories."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from qswm_hybrid.benchmark.analysis.scores import ASKED, PERSISTENCE
from qswm_hybrid.benchmark.running.runs import STRETCH, Task
from qswm_hybrid.benchmark.running.specs import Protocol
from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.seasons import find_season
from qswm_hybrid.data.spaces import has_reals
from qswm_hybrid.envs.symbolic.processes import Renewal
from qswm_hybrid.evaluation import Constant, score
from qswm_hybrid.evaluation.ages import tick_errors
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.evaluation.metrics import training_spread
from qswm_hybrid.evaluation.stretches import STRETCHES, stretch_errors
from qswm_hybrid.model import QSWM
from qswm_hybrid.support.errors import QSWMError

SHORT_HORIZON = 10
_MOST_SEASON_VALUES = 4096


@dataclass(frozen=True)
class ForecastScoring(Task):
    """The trajectories of a task, and the scores that any forecaster gets on them.

    Attributes:
        lead: every forecaster's first target is this observation of an episode. `prepared` sets it.
        validation: data that chooses weights and learning rates, in place of a share of `train`.
        shifted: further test sets by label, scored one step ahead.
        lattice_axes: those of the models, where held-out data has a lattice of another size.
            `prepared` sets it.
        from_start: whether some model must start where its episode does, so that all are scored
            from there alone.
        given_season: the longest season that a model was given, if any. `prepared` sets it.
    """

    train: Trajectories
    test: Trajectories
    lead: int = 1
    validation: Trajectories | None = None
    shifted: dict[str, Trajectories] = field(default_factory=dict)
    lattice_axes: int = 0
    from_start: bool = False
    given_season: int | None = None

    @cached_property
    def spread(self) -> torch.Tensor | None:
        """What `nrmse` divides by: the same for every row, whichever part of `train` it
        standardised by.
        """
        return training_spread(Constant(self.train, 1, self.lattice_axes))

    @cached_property
    def season(self) -> int | None:
        """The steps of the training data's season, if it has one and a season's values aren't too
        many to hold.
        """
        if not has_reals(self.train.observation_space):
            return None
        found = find_season(self.train)
        steps = self.given_season or (found.steps if found else None)
        fits = steps and steps * self.train.flat_observations[0].numel() <= _MOST_SEASON_VALUES
        return steps if fits else None

    def score(
        self,
        forecaster: Forecaster,
        data: Trajectories,
        horizons: Sequence[int] | None = None,
        **options: Any,
    ) -> dict[str, float]:
        """`evaluation.score` with this task's `spread`."""
        return score(forecaster, data, horizons, spread=self.spread, **options)

    def test_for(self, history: int, shift: str | None = None) -> Trajectories:
        """The test data, starting later for a shorter window, so that all windows are scored on the
        same targets.
        """
        test = self.test if shift is None else self.shifted[shift]
        episodes = (test.lengths > self.lead).nonzero()[:, 0]
        if not len(episodes):
            raise QSWMError(
                f"A forecast from a history of {self.lead} needs a test episode of "
                f"{self.lead + 1} observations, and the longest has {int(test.lengths.max())}. "
                "Give more data, or a shorter history."
            )
        skipped = torch.full_like(episodes, self.lead - history)
        return test.pieces(episodes, skipped, test.lengths[episodes] - skipped)

    def scores(self, forecaster: Forecaster, protocol: Protocol) -> dict[str, float]:
        """All that a forecaster is scored on."""
        first = protocol.first or self.from_start
        scores = self.score(
            forecaster, self.test_for(self.lead), protocol.horizons, first=first, lead=self.lead
        )
        if not first:
            scores |= self._stretch_scores(forecaster, scores, protocol.horizons)
        if isinstance(self.test.truth, Renewal):
            scores |= tick_errors(forecaster, QSWM.from_process(self.test.truth))
        scores |= {f"{ASKED}@{step}": 1.0 for step in protocol.horizons or ()}
        for shift in self.shifted:
            shifted = self.one_step_scores(forecaster, protocol.first, shift)
            scores |= {f"{name}[{shift}]": value for name, value in shifted.items()}
        return scores

    def one_step_scores(
        self, forecaster: Forecaster, first: bool, shift: str | None = None
    ) -> dict[str, float]:
        """The scores one step ahead, without the long rollouts that a gate-by-gate simulator is
        slow at.
        """
        options = {"first": first or self.from_start, "lead": self.lead, "free": False}
        scores = self.score(forecaster, self.test_for(self.lead, shift), [1], **options)
        return {name: value for name, value in scores.items() if not re.search(r"@\d+$", name)}

    def _stretch_scores(
        self, forecaster: Forecaster, scores: Collection[str], asked: Sequence[int] | None
    ) -> dict[str, float]:
        """On one record or a few, give `nrmse` by stretch and how alike the stretches' errors are.

        The horizons are the free run and those `asked`, or else one and about ten steps.
        """
        test = self.test_for(self.lead)
        if self.spread is None or "nrmse" not in scores or len(test) >= STRETCHES:
            return {}
        scored = [int(match[1]) for name in scores if (match := re.fullmatch(r"nrmse@(\d+)", name))]
        short = min(scored, key=lambda step: abs(math.log(step / SHORT_HORIZON)), default=1)
        steps = sorted(set(asked or (1, short)))
        found = {}
        for horizon, cut in stretch_errors(forecaster, test, steps, self.lead, self.spread).items():
            found[f"{PERSISTENCE}@{horizon}"] = cut.persistence
            for place, error in enumerate(cut.errors, 1):
                found[f"nrmse[{STRETCH} {place}]@{horizon}"] = error
        return found
