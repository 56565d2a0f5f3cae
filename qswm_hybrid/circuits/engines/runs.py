"""A circuit's sparse maps as stages.

A run of maps that all rows share becomes one matrix, where that is cheaper.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.circuits.engines.paulis import Ends
from qswm_hybrid.circuits.engines.sparse import COSINE, SINE, Map, sparse_maps
from qswm_hybrid.circuits.program.gates import GateList
from qswm_hybrid.circuits.program.noise import GateNoise
from qswm_hybrid.kernels import Table, apply, linear, mix, products, unit_circle

Action = Callable[[Tensor, Tensor], Tensor]
"""(expectations, inputs) -> expectations."""

# Costs are counted in entries of a dense matrix.
_TERM_COST = 4
_STORING_COST = 8
_MOST_ENTRIES = 2**20


class _Run:
    """Maps in a row, and the affine map from weights and inputs to their angles.

    Angle 0 is zero, for its cosine.
    """

    def __init__(self, maps: Sequence[Map], gates: GateList, inputs: int) -> None:
        self._maps = maps
        self._offsets = np.zeros(1 + len(maps))
        slopes = np.zeros((1 + len(maps), gates.weights + inputs))
        for index, each in enumerate(maps, 1):
            if each.slot is not None:
                self._offsets[index], terms = gates.angles[each.slot]
                for source, scale in terms:
                    slopes[index, source] += scale
        self._of_weights, self._of_inputs = map(np.copy, np.hsplit(slopes, [gates.weights]))
        cost = sum(_TERM_COST * len(each.terms.scales) + _STORING_COST * each.rows for each in maps)
        entries = maps[-1].rows * maps[0].columns
        self._dense = entries < min(cost, _MOST_ENTRIES) and not self._of_inputs.any()
        self.cost = entries if self._dense else cost

    def bind(self, weights: Tensor, often: bool) -> Action:
        shared = _like(self._offsets, weights) + _like(self._of_weights, weights) @ weights
        if self._dense and often:
            basis = torch.eye(self._maps[0].columns).to(shared)
            matrix = apply(self._through, basis, shared.expand(len(basis), -1)).T
            return lambda rows, _: linear(rows, matrix)
        slopes = _like(self._of_inputs, weights)
        return lambda rows, inputs: self._through(rows, linear(inputs, slopes, shared))

    @cached_property
    def _tables(self) -> list[Table]:
        tables = []
        for cosine, ((results, sources, factors, scales), *_, rows) in enumerate(self._maps, 1):
            sine = cosine + len(self._offsets)
            places = np.select([factors == COSINE, factors == SINE], [cosine, sine])
            tables.append(Table(np.column_stack([results, sources, places, scales]), rows))
        return tables

    def _through(self, rows: Tensor, angles: Tensor) -> Tensor:
        factors = unit_circle(angles)
        for table in self._tables:
            rows = products(rows, factors, table)
        return rows


class Staged:
    """Gates with their noise, for any weights and for rows of so many `inputs`.

    The other arguments are those of `sparse_maps`, and so is the `TooWideError`.

    Attributes:
        cost: of taking it once on one row, when it is taken often.
    """

    def __init__(
        self, gates: GateList, inputs: int, noise: GateNoise, ends: Ends, letters: tuple[int, ...]
    ) -> None:
        if lowered := noise.lowered(gates.instructions):
            angles = tuple(angle.at(gates.angles) for angle in lowered.angles)
            gates = replace(gates, instructions=lowered.instructions, angles=angles)
        maps = sparse_maps(gates, noise, ends, letters)
        runs = groupby(maps, lambda each: gates.is_driven(each.slot))
        self._runs = [_Run(list(run), gates, inputs) for _, run in runs]
        self._width = maps[0].columns
        self.cost = sum(run.cost for run in self._runs)

    def bind(self, weights: Tensor, often: bool = False, choices: Tensor | None = None) -> Action:
        """Bind the gates to these weights. The other arguments are as in `Use`."""
        if choices is None:
            parts = [run.bind(weights.flatten(), often) for run in self._runs]
            return partial(apply, partial(_in_turn, parts))
        count, width = len(choices), self._width
        if not often or count * width**2 > min(self.cost, _MOST_ENTRIES):
            act = self.bind(weights, often)
            return lambda rows, chosen: act(rows, linear(chosen, choices.T))
        basis = torch.eye(width).to(weights).repeat(count, 1)
        images = self.bind(weights)(basis, choices.repeat_interleave(width, 0))
        matrices = images.unflatten(0, (count, width)).mT.flatten(0, 1)
        return partial(apply, lambda rows, chosen: mix(linear(rows, matrices), chosen))


def _in_turn(parts: Sequence[Action], rows: Tensor, inputs: Tensor) -> Tensor:
    for part in parts:
        rows = part(rows, inputs)
    return rows


def _like(array: np.ndarray, like: Tensor) -> Tensor:
    return torch.from_numpy(array).to(like)
