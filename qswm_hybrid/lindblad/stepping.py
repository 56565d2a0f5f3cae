"""States that follow waveforms in the compiled kernel, with the derivatives of what they end in."""

from functools import partial
from typing import NamedTuple

import numpy as np

from qswm_hybrid.kernels.compiled.exponentials import propagate
from qswm_hybrid.lindblad.generators import Block
from qswm_hybrid.lindblad.structure import Structure, differentiated
from qswm_hybrid.lindblad.waveforms import Grid, Programs
from qswm_hybrid.support.memory import require_working_memory

# Tolerances of a grid. They bound errors that mostly cancel, so the true ones are 100 or more
# times smaller.
FINE, COARSE = 1e-5, 0.1
_NUDGE = 1e-6  # of a delay or a filter, for the derivative of the steps' weights


class Run(NamedTuple):
    """Some final states, and the derivatives of effect . final state, if there were effects.

    Attributes:
        ends: The final states, as means over the static spreads.
        by_state: The derivatives by the first states.
        by_maps: Those by each channel's entries, for each run, variant and state in turn.
        by_weights: Those by the weights of each run's exponentials, summed over its states.
    """

    ends: np.ndarray
    by_state: np.ndarray
    by_maps: np.ndarray
    by_weights: np.ndarray


class Stepper:
    """The steps of some programs on a block, under one set of `entries` or one for each program."""

    def __init__(
        self,
        structure: Structure,
        block: Block,
        programs: Programs,
        tolerance: float,
        entries: np.ndarray,
    ) -> None:
        self.structure, self.size = structure, len(block.codes)
        rows, columns = np.divmod(block.places, self.size)
        self._pattern = rows.searchsorted(np.arange(self.size + 1)), columns
        mixing = structure.mixing(entries)
        mixing = mixing.reshape(-1, *mixing.shape[-2:])
        self._maps = mixing[..., block.active] @ block.basis
        self.norms = np.linalg.norm(block.matrices(mixing), 2, (2, 3)).max(0)
        self.grid = Grid(
            programs, structure.timing(entries), self.norms, tolerance, 2 * self.size**2
        )

    def weights(self, entries: np.ndarray) -> np.ndarray:
        """The weights of the grid's exponentials, at the stepper's own entries or near them."""
        grid = self.grid
        return grid.weights(*grid.signals(self.structure.timing(entries), grid.programs))

    def run(
        self,
        weights: np.ndarray,
        program: np.ndarray,
        states: np.ndarray,
        effects: np.ndarray | None = None,
    ) -> Run:
        """Take `states` (runs, states, size) through each run's `program`, and any `effects` back.

        Each variant of each state is a job of the kernel.
        """
        chances, counts = self.structure.variants[2], self.grid.counts[program, None]
        variants = np.arange(len(self._maps)).reshape(-1, len(chances))
        columns = self.grid.firsts[program, None], counts, variants, counts.cumsum(0) - counts
        jobs = np.stack(np.broadcast_arrays(*columns), -1).reshape(-1, 4).repeat(states.shape[1], 0)
        count = 0 if effects is None else len(jobs)
        require_working_memory(
            8 * count * self._maps[0].size + 128 * self.size * (50 * self.size + counts.max()),
            "Stepping these waveforms",
            "Use fewer rows, levels or knots.",
        )
        order = jobs[:, 1].argsort(kind="stable")
        ends = states.repeat(len(chances), 0).reshape(-1, self.size)[order]
        starts = ends[:0]
        if effects is not None:
            starts = (effects[:, None] * chances[:, None, None]).reshape(ends.shape)[order]
        by_maps = np.zeros((count, *self._maps.shape[1:]))
        by_weights = np.zeros((counts.sum() if count else 0, len(self.norms)))
        steps = weights, abs(weights) @ self.norms, jobs[order]
        propagate(*self._pattern, self._maps, *steps, ends, starts, by_maps, by_weights)
        back, shape = order.argsort(), (-1, len(chances), *states.shape[1:])
        return Run(
            np.einsum("v,rvsi->rsi", chances, ends[back].reshape(shape)),
            starts[back[:count]].reshape(shape).sum(1),
            by_maps[back[:count]],
            by_weights,
        )


class Driven:
    """The dynamics of rows that each play a `program`, stepped to within `tolerance`.

    Its methods are those of `Steady`.
    """

    def __init__(
        self,
        structure: Structure,
        block: Block,
        programs: Programs,
        program: np.ndarray,
        tolerance: float,
    ) -> None:
        self.structure, self.block = structure, block
        used, self.program = np.unique(program, return_inverse=True)
        self._stepper = partial(Stepper, structure, block, programs.select(used), tolerance)

    def forward(self, entries: np.ndarray, states: np.ndarray) -> np.ndarray:
        stepper = self._stepper(entries)
        return stepper.run(stepper.weights(entries), self.program, states[:, None]).ends[:, 0]

    def linearised(
        self, entries: np.ndarray, states: np.ndarray, effects: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        stepper = self._stepper(entries)
        weights = stepper.weights(entries)
        run = stepper.run(weights, self.program, states[:, None], effects[:, None])
        mixing = differentiated(self.structure.mixing, entries)[..., self.block.active]
        by_mixing = (run.by_maps @ self.block.basis.T).reshape(len(states), -1)
        jacobian = by_mixing @ mixing.reshape(len(entries), -1).T
        firsts, counts = stepper.grid.firsts[self.program], stepper.grid.counts[self.program]
        row = np.arange(len(states)).repeat(counts)
        steps = np.arange(len(row)) + (firsts + counts - counts.cumsum())[row]
        places = np.arange(len(entries))
        for place in np.concatenate(self.structure.timing(places)):
            changes = stepper.weights(entries + _NUDGE * (places == place)) - weights
            by_step = np.einsum("sc,sc->s", run.by_weights, changes.take(steps, 0))
            jacobian[:, place] = np.bincount(row, by_step, len(states)) / _NUDGE
        return run.ends[:, 0], run.by_state[:, 0], jacobian
