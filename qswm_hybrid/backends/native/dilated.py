"""What the backends that are made of Kraus operators share, to run as gates."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from qswm_hybrid.backends.has_simulator import HasSimulator
from qswm_hybrid.circuits.program.dilation import Wires, qubits_for
from qswm_hybrid.circuits.program.gates import Program
from qswm_hybrid.circuits.simulators.opening import open_simulator
from qswm_hybrid.circuits.simulators.options import SimulatorOptions, is_qiskit
from qswm_hybrid.support.errors import QSWMError

# A unitary on n qubits takes about 4^n gates.
_MOST_SYSTEM_QUBITS = 6


def fold(codes: Tensor, outcomes: int) -> Tensor:
    """Sum the last axis by code modulo `outcomes`.

    Only noise gives a code that is past the last outcome.
    """
    return (
        nn.functional.pad(codes, (0, -codes.shape[-1] % outcomes))
        .unflatten(-1, (-1, outcomes))
        .sum(-2)
    )


class Dilated(HasSimulator):
    """A backend that compiles to unitaries on ancillas, which are the first wires, and a system
    padded to qubits.

    On "fused" it is the tensor model, and on "qiskit.aer" or a sampler it runs as gates.
    """

    simulators = ("fused", "qiskit.aer")
    default_simulator = "qiskit.aer"
    simulation = open_simulator(SimulatorOptions(simulator="fused"), 0)
    recording = {"simulator": "fused"}  # noqa: RUF012
    _options = ("shots", "noise", "seed", "pass_manager", "mitigation")
    dim: int

    @property
    def runner(self) -> Any:
        """What runs the gates: an `Aer`, or a `Sampler` in its place. None for the tensor model."""
        return None if self.simulation.name == "fused" else self.simulation

    @property
    def qubits(self) -> int:
        """The wires of the system."""
        return max(1, qubits_for(self.dim))

    @property
    def compilable(self) -> bool:
        """Whether the system is small enough to be written as gates."""
        return self.qubits <= _MOST_SYSTEM_QUBITS

    def _move(self, options: SimulatorOptions) -> None:
        simulator = options.simulator
        if not is_qiskit(simulator) and simulator not in self.simulators:
            raise QSWMError(
                f"simulator must be 'fused' or 'qiskit.aer' for a {self._kind} model, or a Qiskit "
                f"SamplerV2, not {simulator!r}."
            )
        given = [
            name
            for name, value in options
            if value is not None and name not in ("simulator", "seed")
        ]
        if given and simulator == "fused":
            raise QSWMError(
                f"A {self._kind} model takes {given[0]} on 'qiskit.aer' only, not on 'fused'."
            )
        if options.mitigation and self.measures_each_step:
            raise QSWMError(
                f"A {self._kind} model conditions on each outcome, and mitigation mends only the "
                "statistics of a circuit's last measurement. Leave mitigation out."
            )
        self.simulation = open_simulator(options, self.qubits)
        if self.runner:
            self.runner.check(self._shortest_program())

    @abstractmethod
    def _shortest_program(self) -> Program:
        """Give the least that a simulator must be able to run."""

    @property
    def _kind(self) -> str:
        return type(self).__name__.lower()

    def _wires(self, ancillas: int) -> tuple[Wires, Wires]:
        if not self.compilable:
            raise QSWMError(
                f"dim must be at most {2**_MOST_SYSTEM_QUBITS} to compile to gates, but it was "
                f"{self.dim}."
            )
        return tuple(range(ancillas)), tuple(range(ancillas, ancillas + self.qubits))

    def _refuse_gradients(self) -> None:
        if (
            self.runner is not None
            and torch.is_grad_enabled()
            and any(each.requires_grad for each in self.parameters())
        ):
            raise QSWMError(
                f"A {self._kind} model has no gradients on {self.simulation.name!r}. "
                "Train model.on('fused'), or use no_grad()."
            )
