"""Distributions over plans, one for each episode, that a search draws from and refits."""

from itertools import pairwise
from typing import cast

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor

from qswm_hybrid.data.spaces import Composite, Part, categories, parts, shape_of
from qswm_hybrid.support.errors import QSWMError


class Proposal:
    """The packed actions of a space, with each part drawn on its own.

    Plans have the shape (episodes, candidates, horizon, *action shape), and weights (episodes,
    candidates). A part sees its own columns of the flattened actions.

    Args:
        recorded: The range of the recorded actions, which holds wherever `space` has no bound.

    Attributes:
        low, high: The bounds of each column, or NaN for a discrete one.
    """

    def __init__(self, space: Space, recorded: Box | None, seed: int) -> None:
        self.generator = torch.Generator().manual_seed(seed)
        self.factors = [
            Gaussian(part, recorded) if isinstance(part.space, Box) else Categorical(part)
            for part in parts(space)
        ]
        self.shape = shape_of(space)
        self.dtype = torch.float64 if isinstance(space, Composite) else self.factors[0].dtype
        self.low, self.high = np.hstack([factor.bounds for factor in self.factors], dtype=float)

    def start(self, episodes: int, horizon: int, plan: Tensor | None) -> None:
        """Begin a decision, around an earlier `plan` for each episode if there is one."""
        for factor in self.factors:
            factor.start(episodes, horizon, None if plan is None else _own(factor, plan, axes=2))

    def draw(self, count: int) -> Tensor:
        """`count` random plans for each episode."""
        return self._packed([factor.draw(count, self.generator) for factor in self.factors])

    def refit(self, plans: Tensor, weights: Tensor, narrow: bool) -> Tensor:
        """Move to the weighted plans, and with `narrow` take their spread too.

        Gives each episode's central plan.
        """
        return self._packed(
            [factor.refit(_own(factor, plans, axes=3), weights, narrow) for factor in self.factors]
        )

    def _packed(self, each: list[Tensor]) -> Tensor:
        columns = torch.cat([values.to(self.dtype) for values in each], -1)
        return columns.reshape(*columns.shape[:-1], *self.shape)


class Gaussian:
    """Real actions within bounds.

    Each candidate has its own size of noise and its own correlation in time, so that one batch
    holds both the long pushes that explore and the small corrections that settle.
    """

    def __init__(self, part: Part, recorded: Box | None) -> None:
        space, self.columns = cast(Box, part.space), part.columns
        self.bounds = np.stack([space.low.flatten(), space.high.flatten()])
        if recorded is not None:
            seen = np.stack([recorded.low.flatten(), recorded.high.flatten()])[:, part.columns]
            np.copyto(self.bounds, seen.clip(*self.bounds), "unsafe", np.isinf(self.bounds))
        if np.isinf(self.bounds).any():
            raise QSWMError(
                f"Planning needs bounded actions, not {space}. Give action_space=Box(low, high, "
                "shape)."
            )
        self.low, self.high = torch.from_numpy(self.bounds)
        self.dtype = self.low.dtype
        if not self.dtype.is_floating_point:
            raise QSWMError(
                f"Planning takes a Box of floats, not {space}. Describe whole numbers by "
                "MultiDiscrete."
            )

    def start(self, episodes: int, horizon: int, plan: Tensor | None) -> None:
        middle = (self.low + self.high) / 2
        self.mean = middle.expand(episodes, horizon, -1) if plan is None else plan
        self.spread = ((self.high - self.low) / 2).expand_as(self.mean)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        episodes, horizon, width = self.mean.shape
        noise = torch.randn(horizon, episodes, count, width, generator=generator, dtype=self.dtype)
        memory, size = torch.rand(2, episodes, count, 1, generator=generator)
        noise[1:] *= (1 - memory**2).sqrt()
        for before, step in pairwise(noise.unbind()):
            step += memory * before
        noise = (noise * 1.5 * size).movedim(0, 2)
        plans = self.mean[:, None] + self.spread[:, None] * noise
        return plans.clamp(self.low, self.high).to(self.dtype)

    def refit(self, plans: Tensor, weights: Tensor, narrow: bool) -> Tensor:
        self.mean = _weighted(plans, weights).clamp(self.low, self.high)
        if narrow:
            self.spread = _weighted((plans - self.mean[:, None]).square(), weights).sqrt()
        return self.mean


class Categorical:
    """Discrete actions, with each step and entry drawn on its own. None is ever ruled out."""

    dtype = torch.long

    def __init__(self, part: Part) -> None:
        self.first, counts = (each.flatten() for each in categories(part.space))
        self.columns, self.bounds = part.columns, np.full((2, len(counts)), np.nan)
        self.uniform = (torch.arange(int(counts.max())) < counts[:, None]) / counts[:, None]

    def _one_hot(self, plans: Tensor) -> Tensor:
        return torch.nn.functional.one_hot(plans - self.first, self.uniform.shape[-1]).float()

    def start(self, episodes: int, horizon: int, plan: Tensor | None) -> None:
        self.chances = self.uniform.expand(episodes, horizon, -1, -1)
        if plan is not None:
            self.chances = self.chances.lerp(self._one_hot(plan), 0.3)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        drawn = torch.multinomial(
            self.chances.flatten(0, -2), count, replacement=True, generator=generator
        )
        return drawn.unflatten(0, self.chances.shape[:-1]).movedim(-1, 1) + self.first

    def refit(self, plans: Tensor, weights: Tensor, narrow: bool) -> Tensor:
        self.chances = _weighted(self._one_hot(plans), weights).lerp(self.uniform, 0.1)
        return self.chances.argmax(-1) + self.first


def _own(factor: Gaussian | Categorical, plans: Tensor, axes: int) -> Tensor:
    """A part's columns of some plans, whose actions follow so many `axes`."""
    return plans.reshape(*plans.shape[:axes], -1)[..., factor.columns].to(factor.dtype)


def _weighted(values: Tensor, weights: Tensor) -> Tensor:
    return torch.einsum("ec...,ec->e...", values, weights.to(values))
