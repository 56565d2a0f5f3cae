"""Engines that are built on others: one that mitigates errors, and one that imitates shots."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.circuits.engines.base import Engine
from qswm_hybrid.circuits.program.basis import Basis
from qswm_hybrid.circuits.program.noise import on_each_bit
from qswm_hybrid.kernels import linear, unit_circle


@dataclass(eq=False)
class Mitigated(Engine):
    """Engines that carry the same states under more and more noise. A register holds one of each.

    Attributes:
        weights: of each engine's probabilities in their sum.
        inverses: what undoes the misreading of each bit. Without them, the sum is left as it is.
    """

    engines: tuple[Engine, ...]
    weights: tuple[float, ...]
    inverses: Sequence[np.ndarray]

    def prepare(self, evidence: Tensor) -> tuple[Any, ...]:
        return tuple(engine.prepare(evidence) for engine in self.engines)

    def _each(self, register: Sequence[Any]) -> Iterator[tuple[Engine, Any]]:
        return zip(self.engines, register, strict=True)

    def step_where(self, register: Sequence[Any], angles: Tensor, present: Tensor) -> Any:
        return tuple(
            engine.step_where(own, angles, present) for engine, own in self._each(register)
        )

    def step(self, register: Sequence[Any], angles: Tensor) -> tuple[Any, ...]:
        return tuple(engine.step(own, angles) for engine, own in self._each(register))

    def select(self, register: Sequence[Any], indices: Tensor) -> tuple[Any, ...]:
        return tuple(engine.select(own, indices) for engine, own in self._each(register))

    def probabilities(self, register: Sequence[Any], basis: Basis | None = None) -> Tensor:
        first, *others = (
            weight * engine.probabilities(own, basis)
            for weight, (engine, own) in zip(self.weights, self._each(register), strict=True)
        )
        return on_each_bit(self.inverses, sum(others, first))

    def density_matrix(self, register: Sequence[Any]) -> Tensor:
        """Mitigation mends outcomes and no state, so this is the state under the usual noise."""
        return self.engines[0].density_matrix(register[0])

    def flatten(self, register: Sequence[Any]) -> Tensor | None:
        rows: list[Any] = [engine.flatten(own) for engine, own in self._each(register)]
        return None if rows[0] is None else torch.cat(rows, 1)

    def unflatten(self, rows: Tensor) -> tuple[Any, ...]:
        parts = rows.split([rows.shape[1] // len(self.engines)] * len(self.engines), 1)
        return tuple(engine.unflatten(own) for engine, own in self._each(parts))


@dataclass(eq=False)
class Dithered(Engine):
    """An exact engine on rows, whose probabilities err as much as those from so many `shots`.

    Real shots can't be drawn within a compiled rollout. Here each outcome has a phase in the
    register, which each step advances at a random rate of its own. The cosines of those phases are
    errors without correlation between outcomes, steps or rows. Each call has the same ones, so
    candidates are compared fairly, and a line search can work.
    """

    engine: Engine
    outcomes: int
    shots: int
    seed: int

    def _apart(self, register: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        count = self.outcomes
        return register[:, : -2 * count], register[:, -2 * count : -count], register[:, -count:]

    def prepare(self, evidence: Tensor) -> Tensor:
        drawn = np.random.default_rng(self.seed).uniform(
            -math.pi, math.pi, (len(evidence), 2 * self.outcomes)
        )
        return torch.cat([self.engine.prepare(evidence), evidence.new_tensor(drawn)], 1)

    def step(self, register: Tensor, angles: Tensor) -> Tensor:
        own, phases, rates = self._apart(register)
        return torch.cat([self.engine.step(own, angles), phases + rates, rates], 1)

    def probabilities(self, register: Tensor, basis: Basis | None = None) -> Tensor:
        own, phases, _ = self._apart(register)
        exact, count = self.engine.probabilities(own, basis), self.outcomes
        roots = (exact + 1 / self.shots).sqrt()  # whose slope stays finite
        errors = roots * unit_circle(phases)[:, :count] * math.sqrt(2 / self.shots)
        total = linear(errors, torch.ones(1, count, dtype=register.dtype, device=register.device))
        return exact + errors - exact * total

    def density_matrix(self, register: Tensor) -> Tensor:
        return self.engine.density_matrix(self._apart(register)[0])
