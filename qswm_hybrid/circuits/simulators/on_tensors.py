"""The fused simulator, which is this library's own."""

import torch
from torch import Tensor

from qswm_hybrid.circuits.engines.base import BoundCircuit, Engine, Use
from qswm_hybrid.circuits.engines.wrapped import Dithered
from qswm_hybrid.circuits.program.gates import Program, Segment
from qswm_hybrid.circuits.program.layout import Layout
from qswm_hybrid.circuits.simulators.base import Simulator
from qswm_hybrid.circuits.simulators.options import SimulatorOptions

_GATES_AT_ONCE = 2**17  # in all rows, each of which has a matrix for each


class Fused(Simulator):
    """An exact simulator that merges gates into a few tensor products.

    Its engines read gates through PennyLane, which a native model never needs, so they are imported
    at their first use.
    """

    name = "fused"
    methods = ("backprop",)

    def __init__(self, options: SimulatorOptions) -> None:
        super().__init__(options)
        self.takes_choices = self.gradient in self.methods
        self.mixed = self.transpiles or self.on_gates or self.gradient not in self.methods

    def check(self, program: Program) -> None:
        """Under a device's noise, `program` chooses the qubits."""
        if self.transpiles:
            from qswm_hybrid.circuits.simulators.chip import Chip
            from qswm_hybrid.circuits.simulators.chip_noise import ChipNoise, errors_of

            self._chip = Chip(self.noise, program)
            errors_of(self._chip).require_touching(self._chip.circuit(program))
            self._gate_noise = ChipNoise(self._chip, program.ancillas)

    def run(self, program: Program, angles: Tensor) -> Tensor:
        from qswm_hybrid.circuits.engines.blocks import sweep_of
        from qswm_hybrid.circuits.engines.paulis import Ends

        noise = self._gate_noise.amplified(program.folds)
        ends, tables = Ends(program.wires, (), program.measured, measured=True), []
        for rows in angles.split(1 + _GATES_AT_ONCE // max(1, len(program.instructions))):
            segment = Segment(program.instructions, rows[0, :0], rows)
            tables.append(
                sweep_of(segment, noise, ends, program.starts)(rows.new_ones(len(rows), 1))
            )
        return self._sample(torch.cat(tables))

    def cost(self, program: Program) -> dict[str, int]:
        return self._chip.cost(program) if self.transpiles else program.cost()

    def _carried(self, circuit: BoundCircuit, uses: list[Use], main: Layout) -> list[Engine]:
        from qswm_hybrid.circuits.engines.choice import Mixed, engine_for

        kind = engine_for(main, uses[-1].noise)  # the most folded gates are the hardest to plan
        if not (self.rehearsing and self.shots and kind is Mixed):
            return [kind(circuit, use) for use in uses]
        exact = [kind(circuit, use._replace(sample=_exactly)) for use in uses]
        return [
            Dithered(circuit, engine.use, engine, 2 ** len(main.measured), self.shots, seed)
            for seed, engine in enumerate(exact)
        ]


def _exactly(probabilities: Tensor) -> Tensor:
    return probabilities
