"""A hybrid model's whole circuit: a preparation, any number of steps, and a measurement of the
register.
"""

from dataclasses import dataclass, replace

from qswm_hybrid.circuits.ansatz.preparation import Preparation
from qswm_hybrid.circuits.program.dilation import dephasing
from qswm_hybrid.circuits.program.gates import GateList, Instruction, resets, shifted
from qswm_hybrid.circuits.program.rewriting import shortened
from qswm_hybrid.circuits.program.step import StepCircuit


@dataclass(frozen=True)
class Layout:
    """The circuit without its weights. The ancillas are the first wires, and the register the last.

    Attributes:
        dephased: whether the register loses its coherences after the preparation and after each
            step. As gates, that takes an ancilla.
        measurement: fixed gates on all the wires, after the ancillas are reset. With them, all the
            wires are read.
        upload: the gates by which a register that lives on takes in evidence between its steps.
        least_wires: what other circuits on the same register need. This one leaves them idle.
        simplified: whether each part is `shortened`, or runs as it is written.
    """

    preparation: Preparation
    step: StepCircuit
    dephased: bool = False
    measurement: StepCircuit | None = None
    upload: StepCircuit | None = None
    least_wires: int = 0
    simplified: bool = False

    @property
    def wires(self) -> int:
        return max(max(self.step.ancillas, self.dephased) + self.step.qubits, self.least_wires)

    @property
    def observing(self) -> "Layout":
        """The layout on the same wires whose step is the `upload`."""
        assert self.upload is not None
        return replace(self, step=self.upload, measurement=None, upload=None)

    @property
    def register(self) -> tuple[int, ...]:
        return tuple(range(self.wires - self.step.qubits, self.wires))

    @property
    def measured(self) -> tuple[int, ...]:
        """The wires that are read."""
        return self.register if self.measurement is None else tuple(range(self.wires))

    def placed(
        self, instructions: tuple[Instruction, ...], ancillas: int
    ) -> tuple[Instruction, ...]:
        """The gates of a part with so many ancillas, on the layout's wires, with their resets and
        any dephasing.
        """
        forgetting = dephasing(self.register, 0).instructions if self.dephased else ()
        gates = self._on_last_wires(instructions, ancillas) + forgetting
        return shortened(gates, self.register) if self.simplified else gates

    def closing(self, basis: StepCircuit | None) -> GateList:
        """The gates before the wires are read: those of `basis` or of the `measurement`, if any."""
        from qswm_hybrid.circuits.user.lowering import read

        if (fixed := basis or self.measurement) is None:
            return GateList()
        listed = read(fixed)
        gates = self._on_last_wires(listed.instructions, fixed.qubits - self.step.qubits)
        gates = shortened(gates, self.measured) if self.simplified else gates
        return replace(listed, instructions=gates)

    def _on_last_wires(
        self, instructions: tuple[Instruction, ...], ancillas: int
    ) -> tuple[Instruction, ...]:
        first = self.register[0] - ancillas
        return resets(range(first, self.register[0])) + shifted(instructions, wires=first)
