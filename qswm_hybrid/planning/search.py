"""Searching for the sequence of actions that scores best, for a batch of episodes at once."""

import math
from collections.abc import Callable
from itertools import product
from typing import Annotated, Literal, cast

import torch
from gymnasium.spaces import Box, Space
from pydantic import Field, PositiveFloat
from torch import Tensor

from qswm_hybrid.data.spaces import categories, has_reals, parts, shape_of, supported
from qswm_hybrid.planning.proposals import Proposal
from qswm_hybrid.planning.refinement import Shares
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory
from qswm_hybrid.support.settings import Settings

MAX_PLANS = 100_000

# From the episodes' indices and their plans, (episodes, candidates, horizon, ...), to returns,
# (episodes, candidates).
Score = Callable[[Tensor, Tensor], Tensor]
# From one episode's index, (1,), and its plan to a better plan nearby.
Refine = Callable[[Tensor, Shares], Tensor]

_ROWS = 4096  # rollouts at a time, which keeps states in the processor's cache


class SearchSettings(Settings):
    """How to search.

    Attributes:
        horizon: the steps of a plan.
        method: "exhaustive" scores every plan. "cem" refits its distribution to the best tenth of
            the candidates, and takes the best plan found. "mppi" moves it to their mean, weighted
            by exp(return / temperature), and takes that. By default exhaustive where that scores no
            more plans than CEM would, and else CEM.
        candidates: the plans drawn in each round.
        iterations: the rounds of a decision.
        temperature: of MPPI, in standard deviations of the candidates' returns.
        seed: fixes the draws.
    """

    horizon: Annotated[int, Field(ge=1, le=1000)] = 15
    method: Literal["exhaustive", "cem", "mppi"] | None = None
    candidates: Annotated[int, Field(ge=2, le=MAX_PLANS)] = 128
    iterations: Annotated[int, Field(ge=1, le=1000)] = 2
    temperature: PositiveFloat = 0.1
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0


def _choices(space: Space) -> list[range]:
    """The values that each entry of a discrete action can take."""
    entries = torch.cat(
        [torch.stack(categories(part.space), -1).reshape(-1, 2) for part in parts(space)]
    )
    return [range(first, first + count) for first, count in entries.tolist()]


class Search:
    """A search that starts each decision from what is left of the last one's plan.

    Its actions are packed, and stay within the `recorded` range wherever `space` has no bound.
    """

    def __init__(self, space: Space, settings: SearchSettings, recorded: Box | None = None) -> None:
        self.space, self.settings = supported(space, "The action space to plan in"), settings
        self.proposal = Proposal(self.space, recorded, settings.seed)
        self.plan: Tensor | None = None
        choices = [] if has_reals(space) else _choices(space) * settings.horizon
        plans = math.prod(map(len, choices)) if choices else math.inf
        self.method = settings.method or (
            "exhaustive" if plans <= settings.candidates * settings.iterations else "cem"
        )
        if self.method == "exhaustive" and plans > MAX_PLANS:
            raise QSWMError(
                f"An exhaustive search takes at most {MAX_PLANS:,} plans, and {settings.horizon} "
                f"steps in {space} make more. Lower the horizon, or use method='cem'."
            )
        if self.method == "exhaustive":
            every = torch.tensor(list(product(*choices)), dtype=self.proposal.dtype)
            self.every = every.reshape(-1, settings.horizon, *shape_of(space))

    def keep(self, episodes: Tensor) -> None:
        """Go on with these episodes of the batch alone."""
        self.plan = None if self.plan is None else self.plan[episodes]

    def decide(self, score: Score, episodes: int, refine: Refine | None = None) -> Tensor:
        """The best plan found for each episode, of shape (episodes, horizon, ...).

        `refine` then takes each to a local optimum, if it has real actions.
        """
        low, high = self.proposal.low, self.proposal.high
        refine = refine if (high > low).any() else None
        settings, earlier = self.settings, None
        if self.plan is not None and len(self.plan) == episodes:
            earlier = torch.cat([self.plan[:, 1:], self.plan[:, -1:]], 1)
        count = len(self.every) if self.method == "exhaustive" else settings.candidates
        entries = settings.horizon * len(low)
        probes = 2 * entries if refine else 0
        size = 64 * max(count, probes) * entries
        require_memory(size, "This search", "Lower candidates or the horizon.")
        groups = torch.arange(episodes).split(max(1, _ROWS // count))
        plans = torch.cat(
            [self._best(score, rows, None if earlier is None else earlier[rows]) for rows in groups]
        )
        if refine:
            each = zip(torch.arange(episodes)[:, None], plans, strict=True)
            plans = torch.stack([refine(row, Shares(plan, low, high)) for row, plan in each])
        self.plan = plans
        return plans

    def _best(self, score: Score, rows: Tensor, best: Tensor | None) -> Tensor:
        settings = self.settings
        if self.method == "exhaustive":
            return self.every[
                score(rows, self.every.expand(len(rows), *self.every.shape)).argmax(1)
            ]
        self.proposal.start(len(rows), settings.horizon, best)
        for _ in range(settings.iterations):
            plans = self.proposal.draw(settings.candidates)
            if best is not None:
                plans[:, 0] = best
            returns = score(rows, plans)
            if self.method == "mppi":
                scale = settings.temperature * returns.std(1, keepdim=True).clamp(min=1e-12)
                weights = ((returns - returns.amax(1, keepdim=True)) / scale).softmax(1)
                best = self.proposal.refit(plans, weights, narrow=False)
            else:
                elites = returns.topk(max(2, settings.candidates // 10)).indices
                self.proposal.refit(
                    plans, torch.zeros_like(returns).scatter(1, elites, 1 / elites.shape[1]), True
                )
                best = plans[torch.arange(len(rows)), elites[:, 0]]
        return cast(Tensor, best)
