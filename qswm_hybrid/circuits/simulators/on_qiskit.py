"""What the simulators that run Qiskit's circuits share."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.circuits.program.gates import Program
from qswm_hybrid.circuits.simulators.base import Simulator
from qswm_hybrid.circuits.simulators.chip import Chip
from qswm_hybrid.circuits.simulators.options import SimulatorOptions
from qswm_hybrid.circuits.simulators.translation import sources_of, translated_once
from qswm_hybrid.support.memory import require_memory


class OnQiskit(Simulator):
    """A place where each program is translated once, and runs for a batch of angles at a time."""

    def __init__(self, options: SimulatorOptions) -> None:
        super().__init__(options)
        self._chips: dict[int, Chip] = {}
        self._translations: dict[Program, Any] = {}

    @abstractmethod
    def _translated(self, program: Program) -> Any:
        """Give what is needed to run `program`, with its Qiskit `circuit`."""

    def _translate(self, program: Program) -> Any:
        return translated_once(self._translations, program, self._translated)

    def _chip(self, device: Any, program: Program) -> Chip:
        """Programs in parts share the chip of the first one of their width."""
        if not program.starts:
            return Chip(device, program)
        return translated_once(self._chips, program.wires, lambda _: Chip(device, program))

    def _read_qubits(self, program: Program) -> tuple[int, ...]:
        return sources_of(self._translate(program).circuit)

    def _calibration(self, program: Program, bit: int) -> Tensor:
        """It is made from the routed circuit, which says what qubits are read."""
        angles = torch.zeros(1, program.slots, dtype=torch.float64)
        return self.run(replace(program, calibrates=bit), angles)


def outcome_table(program: Program, rows: int) -> np.ndarray:
    """Zeros for each outcome of each row, if there is room for them."""
    purpose = f"A table of {program.bits}-bit outcomes"
    require_memory(16 * rows * 2**program.bits, purpose, "Measure less.")
    return np.zeros((rows, 2**program.bits))
