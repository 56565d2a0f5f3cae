"""What an engine is: a circuit at its weights, which prepares, steps and reads states."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qswm_hybrid.circuits.program.basis import Basis
from qswm_hybrid.circuits.program.gates import Program, Segment, chained
from qswm_hybrid.circuits.program.layout import Layout

Recipe = tuple[Segment, ...]


@dataclass(frozen=True)
class BoundCircuit:
    """A layout with the weights of its preparation and of its step."""

    layout: Layout
    preparation: Tensor
    step: Tensor

    def opening(self, evidence: Tensor) -> Segment:
        """The gates of the preparation."""
        gates = self.layout.preparation.segment(self.preparation, evidence)
        return gates._replace(instructions=self.layout.placed(gates.instructions, 0))

    def stepping(self, angles: Tensor) -> Segment:
        """The gates of a step, which starts by resetting its ancillas."""
        from qswm_hybrid.circuits.user.lowering import lower

        step = self.layout.step
        gates = lower(step)(self.step, angles)
        return gates._replace(instructions=self.layout.placed(gates.instructions, step.ancillas))

    def program(self, evidence: Tensor, angles: Sequence[Tensor]) -> tuple[Program, Tensor]:
        """The preparation and some steps, as `measured` gives them."""
        return self.measured((self.opening(evidence), *map(self.stepping, angles)))

    def measured(self, recipe: Recipe, basis: Basis | None = None) -> tuple[Program, Tensor]:
        """The gates of `recipe` and then a measurement in `basis`, and their angles by row."""
        layout = self.layout
        if basis or layout.measurement:
            recipe = (*recipe, layout.closing(basis).at(recipe[0].rows[:, :0]))
        tables = [each.table for each in recipe]
        parts = [each.instructions for each in recipe]
        gates = chained(zip(parts, (table.shape[1] for table in tables), strict=True))
        starts = tuple(accumulate(map(len, parts[:-1]), initial=0))
        idle = tuple(
            place
            for place, each in enumerate(recipe)
            if each.present is not None and not each.present.any()
        )
        program = Program(layout.wires, gates, layout.measured, starts, layout.register[0], idle)
        return program, torch.cat(tables, 1)

    @torch.no_grad()
    def one_step(self, preparation: bool = True) -> Program:
        """The gates of the preparation and one step, or of the step alone."""
        layout, zeros = self.layout, self.step.new_zeros
        opening = [self.opening(zeros(1, layout.preparation.evidence_size))] if preparation else []
        return self.measured((*opening, self.stepping(zeros(1, layout.step.angle_count))))[0]


class Use(NamedTuple):
    """How an engine is to run its circuit.

    Attributes:
        noise: on the gates and on the readout: a `Noise`, or under noise on gates any `GateNoise`.
        sample: from the chance that each outcome is recorded to its frequency, if there are shots.
        often: whether the step runs on enough rows to repay multiplying out what they share.
        choices: the angles of each of a few actions. A step then takes a one-hot choice.
    """

    noise: Any
    sample: Callable[[Tensor], Tensor]
    often: bool = False
    choices: Tensor | None = None


@dataclass(eq=False)
class Engine(ABC):
    """A circuit with its weights and its simulator.

    A register is whatever it keeps of a batch of states. By default that is a real row for each,
    so that a rollout compiles if the engine is made of the kernels' stages.
    """

    circuit: BoundCircuit
    use: Use

    @abstractmethod
    def prepare(self, evidence: Tensor) -> Any: ...

    @abstractmethod
    def step(self, register: Any, angles: Tensor) -> Any: ...

    @abstractmethod
    def probabilities(self, register: Any, basis: Basis | None = None) -> Tensor:
        """Of each outcome, (batch, outcomes), or with shots its frequency; after the gates of
        `basis`, if given.
        """

    @abstractmethod
    def density_matrix(self, register: Any) -> Tensor: ...

    def step_where(self, register: Any, angles: Tensor, present: Tensor) -> Any:
        """Step the rows in which `present`, (batch, 1), is 1, and run no gates for the others.

        In those the step is the identity, so only its noise would tell the two apart.
        """
        stepped = self.step(register, angles)
        if not self.use.noise.on_gates:
            return stepped
        present = present[..., None] if len(stepped.shape) == 3 else present
        return present * stepped + (1 - present) * register

    def select(self, register: Any, indices: Tensor) -> Any:
        return register[indices]

    def flatten(self, register: Any) -> Tensor | None:
        """The register as real rows, if it has such a form."""
        return register

    def unflatten(self, rows: Tensor) -> Any:
        """The register that `flatten` gave these rows of."""
        return rows
