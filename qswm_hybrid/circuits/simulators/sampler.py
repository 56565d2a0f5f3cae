"""Running programs on a Qiskit `SamplerV2`, and counting what would be sent to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.passmanager import BasePassManager
from qiskit.primitives import BaseSamplerV2, StatevectorSampler
from qiskit.providers import BackendV2
from qiskit_aer import AerSimulator
from torch import Tensor

from qswm_hybrid.circuits.program.gates import MOST_UNROLLED_WIRES, Program
from qswm_hybrid.circuits.program.rewriting import merged
from qswm_hybrid.circuits.simulators.jobs import InRange, Jobs, shares
from qswm_hybrid.circuits.simulators.on_qiskit import OnQiskit, outcome_table
from qswm_hybrid.circuits.simulators.options import SimulatorOptions
from qswm_hybrid.circuits.simulators.seeding import Seeds
from qswm_hybrid.circuits.simulators.translation import (
    calibrating,
    circuit_cost,
    finite_rows,
    folded_pairs,
    merged_circuit,
)
from qswm_hybrid.circuits.simulators.workload import Workload
from qswm_hybrid.support.errors import QSWMError

_USUAL_SHOTS = 1024
# Aer seeds the shots of a row by consecutive numbers, and starts the next row this much later.
_AER_ROW_STRIDE = 2113


class _Translation(NamedTuple):
    """The circuit that is sent for a program.

    Attributes:
        merges: whether it takes the angles of the `merged` program.
        in_range: what has brought the angles of its `rzz` gates into range, if they must be.
    """

    program: Program
    circuit: QuantumCircuit
    merges: bool
    in_range: InRange | None = None

    def values(self, angles: Tensor) -> np.ndarray:
        """Give the circuit's parameters for each row of the program's angles."""
        rows = finite_rows(merged(self.program, angles)[1] if self.merges else angles)
        if self.in_range:
            return self.in_range.values(rows)
        # A pass may have removed a gate with its angle, as it does a phase before a measurement.
        return rows[:, [angle.index for angle in self.circuit.parameters]]


class Sampler(OnQiskit):
    """A Qiskit `SamplerV2`, local or remote, which keeps its own options.

    A batch of angles is one job, of one circuit, or several where one would be too large. The
    sampler's seed fixes the sequence of jobs, each of which differs, and our `seed` only SPSA's
    directions. The `shots` are by default the sampler's own number, or else 1024.

    A `pass_manager` is run once for each program. Without one, a program runs on a `Chip` of the
    sampler's backend as it would on Aer, or is sent as it is if there is no backend.
    """

    _unshared = (*OnQiskit._unshared, "_seeds", "_jobs")
    _counted: Workload | None = None

    def __init__(self, options: SimulatorOptions) -> None:
        sampler, self._pass_manager = options.simulator, options.pass_manager
        if not isinstance(self._pass_manager, BasePassManager | None):
            raise QSWMError(
                "pass_manager must be a Qiskit pass manager, such as "
                "generate_preset_pass_manager(backend=...) gives, not "
                f"{type(self._pass_manager).__name__}."
            )
        self.name = type(sampler).__name__
        super().__init__(options)
        if self.noise is not None:
            raise QSWMError(
                "A sampler has the noise of its own backend. Leave noise out, or use 'qiskit.aer'."
            )
        self.transpiles = True
        self.shots: int = self.shots or _own_shots(sampler)
        self._backend = _backend_of(sampler)
        self._seeds = Seeds(sampler, self._backend)
        self._jobs = Jobs(self.name)

    def check(self, program: Program) -> None:
        self._translate(program)

    def cost(self, program: Program) -> dict[str, int]:
        return circuit_cost(self._translate(program).circuit, program.wires)

    def run(self, program: Program, angles: Tensor) -> Tensor:
        counts = outcome_table(program, len(angles))
        for rows, bits in self._sent(program, angles, self.shots):
            codes = bits @ 256 ** np.arange(bits.shape[-1])[::-1]  # the highest byte comes first
            counts[rows] += [np.bincount(row, minlength=counts.shape[1]) for row in codes]
        return torch.from_numpy(counts / counts.sum(1, keepdims=True)).to(angles)

    def shot(self, program: Program, angles: Tensor, seed: int) -> np.ndarray:
        """The bits of one run for each row of `angles`. The sampler's own seed decides them."""
        packed = np.concatenate([bits[:, 0] for _, bits in self._sent(program, angles, 1)])
        return np.unpackbits(packed, axis=1)[:, -program.bits :].astype(int)

    def _sent(
        self, program: Program, angles: Tensor, shots: int
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the rows of each job, and their outcomes in bytes, (rows, shots, bytes)."""
        translation = self._translate(program)
        rows_overlap = isinstance(self._backend, AerSimulator) and shots > _AER_ROW_STRIDE
        most_rows = 1 if rows_overlap else getattr(self._backend, "max_circuits", None)
        for share, (rows, taken) in enumerate(shares(len(angles), shots, most_rows)):
            if self._counted is not None:
                self._counted.add(len(angles[rows]), taken, self.cost(program))
                ones = np.packbits(
                    [0] * (-program.bits % 8) + [program.calibrates or 0] * program.bits
                )
                yield rows, np.tile(ones, (len(angles[rows]), 1, 1))
                continue
            values = translation.values(angles[rows])
            key = hash(program), hash(values.tobytes()), len(values), share, taken
            submit = partial(self._submit, translation.circuit, values, taken)
            with self._seeds.lent(self.simulator, self._backend):
                bits = self._jobs.outcomes(key, submit, _packed)
            yield rows, bits

    def _submit(self, circuit: QuantumCircuit, values: np.ndarray, shots: int) -> Any:
        pubs = [(circuit, values)] if values.size else [(circuit,)] * len(values)
        return self.simulator.run(pubs, shots=shots)

    @contextmanager
    def counting(self) -> Iterator[Workload]:
        """Meanwhile jobs are counted and not sent, and their results mean nothing."""
        self._counted, measured = Workload(), dict(self._inverses)
        try:
            yield self._counted
        finally:
            self._counted, self._inverses = None, measured

    @property
    def _resets(self) -> bool:
        """Whether each shot is known to get a reset of its own.

        `StatevectorSampler` draws one for all of them.
        """
        if self._backend is not None:
            return "reset" in self._backend.operation_names
        return self._pass_manager is not None and not isinstance(self.simulator, StatevectorSampler)

    def _translated(self, program: Program) -> _Translation:
        if not self._resets:
            program = program.unrolled()
            if self._backend is None and program.wires > MOST_UNROLLED_WIRES:
                raise QSWMError(
                    f"On {self.name} each reset takes a fresh qubit, so this rollout needs "
                    f"{program.wires}, and the most is {MOST_UNROLLED_WIRES}. Take fewer steps, "
                    "or a sampler that resets, such as Aer's."
                )
        backend = self._backend
        merges = self._pass_manager is not None or backend is None
        if merges:
            circuit = self._passed(merged_circuit(program))
            circuit = calibrating(folded_pairs(circuit, program.folds), program.calibrates)
        else:
            circuit = self._chip(backend, program).circuit(program)
        is_coupled = backend is not None and backend.coupling_map is not None
        is_fractional = is_coupled and {"rx", "rzz"} <= set(backend.operation_names)  # type: ignore[union-attr]
        in_range = InRange(circuit) if is_fractional and "rzz" in circuit.count_ops() else None
        return _Translation(program, in_range.circuit if in_range else circuit, merges, in_range)

    def _passed(self, circuit: QuantumCircuit) -> QuantumCircuit:
        if self._pass_manager is None:
            return circuit
        try:
            circuit = self._pass_manager.run(circuit)
        except QiskitError as error:
            raise QSWMError(
                f"The pass manager can't take this circuit of {circuit.num_qubits} qubits: {error}"
            ) from error
        circuit.global_phase = 0
        return circuit


def _own_shots(sampler: BaseSamplerV2) -> int:
    places = (sampler, getattr(sampler, "options", None))
    found = (getattr(place, "default_shots", None) for place in places)
    return next((shots for shots in found if isinstance(shots, int)), _USUAL_SHOTS)


def _backend_of(sampler: BaseSamplerV2) -> BackendV2 | None:
    """Qiskit's samplers have it as a property, IBM's as a method, and Aer's only in private."""
    found = getattr(sampler, "backend", None) or getattr(sampler, "_backend", None)
    found = found() if callable(found) else found
    return found if isinstance(found, BackendV2) else None


def _packed(results: Any) -> np.ndarray:
    arrays = [result.data["c"].array for result in results]
    if not arrays:
        raise QSWMError("The sampler finished a job, but gave no results for it.")
    return np.concatenate([each.reshape(-1, *each.shape[-2:]) for each in arrays])
