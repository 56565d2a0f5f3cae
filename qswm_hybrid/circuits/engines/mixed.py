"""The fused simulator's engine for noise on gates, or many ancillas.

A register is rows of Pauli expectations.
"""

from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.circuits.ansatz.preparation import Amplitudes
from qswm_hybrid.circuits.engines.base import BoundCircuit, Engine, Use
from qswm_hybrid.circuits.engines.paulis import Ends, to_density, to_expectations, words
from qswm_hybrid.circuits.engines.runs import Staged
from qswm_hybrid.circuits.program.basis import Basis
from qswm_hybrid.circuits.program.dilation import amplitude_gates
from qswm_hybrid.circuits.program.gates import GateList, with_free_angles
from qswm_hybrid.circuits.program.layout import Layout
from qswm_hybrid.circuits.program.noise import GateNoise
from qswm_hybrid.circuits.program.register import lift
from qswm_hybrid.circuits.user.lowering import read
from qswm_hybrid.kernels import Table, apply, normalise, products


class Plan:
    """A layout under some noise as stages, for any weights.

    It raises where the layout can't be put so.

    Attributes:
        held: the words whose expectations a register holds. The others are always zero.
        opening: None for amplitudes, which take no gates unless there is noise on those.
    """

    def __init__(self, layout: Layout, noise: GateNoise) -> None:
        self._layout, self._noise = layout, noise
        self._letters = (0, 3) if layout.dephased else (0, 1, 2, 3)
        step, register = layout.step, layout.register
        self.held = words(self._letters, step.qubits)
        self.stepping = self._part(read(step), step.angle_count, step.ancillas, register)
        preparation: Any = layout.preparation
        self.opening = None
        if not isinstance(preparation, Amplitudes):
            self.opening = self._part(read(preparation), preparation.angle_count, 0, ())
        elif noise.on_gates:
            gates = with_free_angles(amplitude_gates(tuple(range(step.qubits))))
            self.opening = self._part(gates, len(gates.angles), 0, ())
        self.closing = cache(self._closing)
        self.closing(None)  # which may be too wide

    def _part(self, gates: GateList, inputs: int, ancillas: int, given: tuple[int, ...]) -> Staged:
        layout = self._layout
        placed = replace(gates, instructions=layout.placed(gates.instructions, ancillas))
        ends = Ends(layout.wires, given, layout.register)
        return Staged(placed, inputs, self._noise, ends, self._letters)

    def _closing(self, basis: Basis | None) -> Staged:
        """From a register to the chances of its outcomes in `basis`."""
        layout = self._layout
        ends = Ends(layout.wires, layout.register, layout.measured, measured=True)
        return Staged(layout.closing(basis), 0, self._noise, ends, self._letters)

    @cached_property
    def quadratic_forms(self) -> Table:
        """Each held expectation, in the real and then the imaginary parts of a vector."""
        identity = torch.eye(2**self._layout.step.qubits, dtype=torch.complex128, device="cpu")
        basis = torch.cat([identity, 1j * identity])
        left, right = np.triu_indices(len(basis))
        outers = basis[left, :, None] * basis[right, None].conj()
        forms = to_expectations(outers).numpy()[:, self.held]
        pair, word = np.nonzero(forms)
        scales = forms[pair, word] * np.where(left == right, 1, 2)[pair]
        return Table(np.column_stack([word, left[pair], right[pair], scales]), len(self.held))


plan_of = lru_cache(maxsize=32)(Plan)


class Mixed(Engine):
    """A `Plan` at the weights of `circuit`."""

    def __init__(self, circuit: BoundCircuit, use: Use) -> None:
        super().__init__(circuit, use)
        self._plan = plan_of(circuit.layout, use.noise)
        self._act = self._plan.stepping.bind(circuit.step, use.often, use.choices)
        dim = 2**circuit.layout.step.qubits
        self._fading = circuit.step.new_full(
            self._plan.held.shape, 1 - dim * lift(circuit.step.dtype)
        )
        self._fading[0] = 1  # the trace

    def prepare(self, evidence: Tensor) -> Tensor:
        if self._plan.opening is None:
            return apply(self._of_amplitudes, evidence)
        if isinstance(self.circuit.layout.preparation, Amplitudes):
            evidence = self.circuit.opening(evidence).rows
        return self._plan.opening.bind(self.circuit.preparation)(0 * evidence[:, :1] + 1, evidence)

    def _of_amplitudes(self, evidence: Tensor) -> Tensor:
        unit = normalise(evidence)
        return products(unit, unit, self._plan.quadratic_forms)

    def step(self, register: Tensor, angles: Tensor) -> Tensor:
        return self._act(register, angles) * self._fading

    def probabilities(self, register: Tensor, basis: Basis | None = None) -> Tensor:
        reader = self._plan.closing(basis).bind(self._fading[:0])
        return self.use.sample(reader(register, register[:, :0]))

    def density_matrix(self, register: Tensor) -> Tensor:
        zeros = register.new_zeros(len(register), 4**self.circuit.layout.step.qubits)
        held = torch.from_numpy(self._plan.held).to(register.device)
        return to_density(zeros.index_copy(1, held, register))
