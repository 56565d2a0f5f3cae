"""The fused simulator's engine for noise on gates, or many ancillas.

A register is rows of Pauli expectations.
"""

from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.circuits.ansatz.preparation import Amplitudes
from qswm_hybrid.circuits.engines.base import BoundCircuit, OnRows, Use
from qswm_hybrid.circuits.engines.paulis import to_density, to_expectations, words
from qswm_hybrid.circuits.engines.runs import Action, Staged
from qswm_hybrid.circuits.engines.sparse import Ends
from qswm_hybrid.circuits.program.basis import Basis
from qswm_hybrid.circuits.program.layout import Layout
from qswm_hybrid.circuits.program.noise import GateNoise
from qswm_hybrid.circuits.program.register import lift
from qswm_hybrid.circuits.program.step import StepCircuit
from qswm_hybrid.circuits.user.affine import Affine
from qswm_hybrid.circuits.user.lowering import GateList, read
from qswm_hybrid.kernels import Table, apply, normalise, products

_ALL_LETTERS, _DIAGONAL_LETTERS, _BITS = (0, 1, 2, 3), (0, 3), (0, 1)


class Plan:
    """A layout under some noise as stages, for any weights.

    It raises where the layout can't be put so.

    Attributes:
        held: the words whose expectations a register holds. The others are always zero.
    """

    def __init__(self, layout: Layout, noise: GateNoise) -> None:
        self._layout = layout
        self._noise = noise
        self.held = words(
            _DIAGONAL_LETTERS if layout.dephased else _ALL_LETTERS, layout.step.qubits
        )
        ends = Ends(layout.wires, layout.register, self.held, layout.register, self.held)
        self.stepping = self._staged(layout.step, layout.step.ancillas, ends)
        self.opening = self._opening(ends._replace(given=(), taken=self.held[:1]))
        self._ends = ends._replace(measured=True)
        self._closings: dict[Basis | None, Staged] = {None: self._closing(None)}

    def _staged(self, circuit: StepCircuit, ancillas: int, ends: Ends) -> Staged:
        gates = read(circuit)
        placed = replace(gates, instructions=self._layout.placed(gates.instructions, ancillas))
        return Staged(placed, circuit.angle_count, self._noise, ends)

    def _opening(self, ends: Ends) -> Staged | None:
        """Amplitudes take no gates, unless there is noise on those."""
        preparation = self._layout.preparation
        if not isinstance(preparation, Amplitudes):
            return self._staged(cast(StepCircuit, preparation), 0, ends)
        if not self._noise.on_gates:
            return None
        segment = self._layout.opening(torch.empty(0), torch.ones(1, preparation.evidence_size))
        slots = segment.rows.shape[1]
        angles = tuple(Affine(offset=0.0, terms=((slot, 1.0),)) for slot in range(slots))
        return Staged(GateList(segment.instructions, angles, 0), slots, self._noise, ends)

    def closing(self, basis: Basis | None) -> Staged:
        """From a register to the chances of its outcomes in `basis`."""
        if basis not in self._closings:
            self._closings[basis] = self._closing(basis)
        return self._closings[basis]

    def _closing(self, basis: Basis | None) -> Staged:
        layout, ends, like = self._layout, self._ends, torch.empty(1, 0)
        measurement, gates = layout.measurement, GateList((), (), 0)
        if basis is not None:
            gates = replace(read(basis), instructions=layout.turning(basis, like).instructions)
        elif measurement is not None:
            gates = replace(read(measurement), instructions=layout.closing(like).instructions)
        kept = ends.kept if measurement is None else tuple(range(ends.wires))
        return Staged(
            gates, 0, self._noise, ends._replace(kept=kept, wanted=words(_BITS, len(kept)))
        )

    def prepare(self, weights: Tensor, evidence: Tensor) -> Tensor:
        """The register that `evidence` prepares."""
        if self.opening is None:
            return apply(self._of_amplitudes, evidence)
        if isinstance(self._layout.preparation, Amplitudes):
            evidence = self._layout.opening(weights, evidence).rows
        return self.opening.bind(weights).act(0 * evidence[:, :1] + 1, evidence)

    def _of_amplitudes(self, evidence: Tensor) -> Tensor:
        unit = normalise(evidence)
        return products(unit, unit, self._quadratic_forms)

    @cached_property
    def _quadratic_forms(self) -> Table:
        """Each held expectation, in the real and then the imaginary parts of a vector."""
        identity = torch.eye(2**self._layout.step.qubits, dtype=torch.complex128, device="cpu")
        basis = torch.cat([identity, 1j * identity])
        left, right = np.triu_indices(len(basis))
        forms = to_expectations(basis[left, :, None] * basis[right, None].conj()).numpy()[
            :, self.held
        ]
        pair, word = np.nonzero(forms)
        scales = forms[pair, word] * np.where(left == right, 1, 2)[pair]
        return Table(np.column_stack([word, left[pair], right[pair], scales]), len(self.held))

    def density_matrix(self, register: Tensor) -> Tensor:
        """(batch, dim, dim)."""
        zeros = register.new_zeros(len(register), 4**self._layout.step.qubits)
        return to_density(
            zeros.index_copy(1, torch.from_numpy(self.held).to(register.device), register)
        )


plan_of = lru_cache(maxsize=32)(Plan)


class Mixed(OnRows):
    """A `Plan` at the weights of `circuit`."""

    def __init__(self, circuit: BoundCircuit, use: Use) -> None:
        plan = plan_of(circuit.layout, use.noise)
        self.prepare = partial(plan.prepare, circuit.preparation)
        self.density_matrix = plan.density_matrix
        stepping, weights = plan.stepping, circuit.step
        if use.choices is None:
            self._act, _ = stepping.bind(weights, use.often)
        else:
            self._act, _ = stepping.bind_choices(weights, use.choices, use.often)
        self._closing = plan.closing
        self._no_weights = weights.new_empty(0)
        self._readers: dict[Basis | None, Action] = {
            None: plan.closing(None).bind(self._no_weights).act
        }
        self._sample = use.sample
        self._fading = weights.new_full(
            (len(plan.held),), 1 - lift(weights.dtype) * 2**circuit.layout.step.qubits
        )
        self._fading[0] = 1  # the trace

    def step(self, register: Tensor, angles: Tensor) -> Tensor:
        return self._act(register, angles) * self._fading

    def probabilities(self, register: Tensor, basis: Basis | None = None) -> Tensor:
        if basis not in self._readers:
            self._readers[basis] = self._closing(basis).bind(self._no_weights).act
        return self._sample(self._readers[basis](register, register[:, :0]))
