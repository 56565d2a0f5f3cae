"""Running programs on Qiskit Aer: one translation for each program, and one job for a whole batch
of angles.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from qiskit import QuantumCircuit, QuantumRegister
from qiskit.circuit.library import UnitaryGate
from qiskit_aer import AerSimulator
from qiskit_aer.library import SaveDensityMatrix, SaveProbabilities
from qiskit_aer.noise import NoiseModel, ReadoutError, kraus_error
from torch import Tensor

from qswm_hybrid.circuits.program.gates import GATES, Program
from qswm_hybrid.circuits.program.noise import on_each_bit
from qswm_hybrid.circuits.program.register import draw
from qswm_hybrid.circuits.program.rewriting import merged
from qswm_hybrid.circuits.simulators.chip_noise import Errors, errors_of
from qswm_hybrid.circuits.simulators.on_qiskit import OnQiskit, outcome_table
from qswm_hybrid.circuits.simulators.options import SimulatorOptions
from qswm_hybrid.circuits.simulators.translation import (
    OPERATIONS,
    calibrating,
    finite_rows,
    merged_circuit,
    sources_of,
)
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory

# Aer holds a copy of the circuit for each row of a job, at about a kilobyte an instruction.
_INSTRUCTIONS_PER_JOB = 2**17

# Noise attaches to a labelled gate by its label, so these two stay perfect. The first qubit is the
# low bit.
_COPY = UnitaryGate(np.eye(4)[[0, 3, 2, 1]], label="perfect copy")
_BELL = UnitaryGate(
    _COPY.to_matrix() @ np.kron(np.eye(2), [[1, 1], [1, -1]]) / math.sqrt(2), label="perfect pair"
)


class _Translation(NamedTuple):
    """A program in the gates and on the qubits that will run it.

    Attributes:
        starts: the qubit that each wire starts on.
        sources: the qubit that each bit is read from, the lowest bit first.
        width: the qubits in use.
        mixed: whether one run of a state vector would be only a random trajectory.
        errors: those of the qubits in use.
    """

    circuit: QuantumCircuit
    starts: list[int]
    sources: tuple[int, ...]
    width: int
    mixed: bool
    errors: Errors


class Aer(OnQiskit):
    """Qiskit Aer, called directly.

    Without shots the probabilities are exact, also with noise and resets. Under a Qiskit
    `NoiseModel` or backend, a program runs on a `Chip`.
    """

    name = "qiskit.aer"
    _is_felt = False
    _unshared = (*OnQiskit._unshared, "_seeds")

    def __init__(self, options: SimulatorOptions) -> None:
        super().__init__(options)
        self._seeds = np.random.default_rng(self.seed)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_translations": {}}

    def check(self, program: Program) -> None:
        """Raise if `program` has too many qubits, or if a Qiskit noise model touches none of it."""
        self._require_state(program.wires, mixed=False)
        self._method(program)

    def run(self, program: Program, angles: Tensor) -> Tensor:
        self.check(program)
        table, method = outcome_table(program, len(angles)), self._method(program)
        translation = self._translate(program)
        if self.shots is None:
            circuit, read = self._unmeasured(program)
            circuit.append(SaveProbabilities(len(read)), read)
            table[:] = [
                data["probabilities"] for data in self._run(program, circuit, angles, method)
            ]
            exact = torch.from_numpy(table.clip(min=0))
            return _misread(exact, translation.errors, translation.sources).to(angles)
        # Trajectories are seeded by consecutive numbers, which would overlap between the rows of
        # one job.
        apart = program.bits > len(program.measured) or (
            translation.mixed and method == "statevector"
        )
        results = self._run(program, translation.circuit, angles, method, self.shots, apart)
        for row, data in zip(table, results, strict=True):
            row[[int(outcome, 16) for outcome in data["counts"]]] = list(data["counts"].values())
        return torch.from_numpy(table / self.shots).to(angles)

    def shot(self, program: Program, angles: Tensor, seed: int) -> np.ndarray:
        """The bits of one run for each row of `angles`, (batch, bits), with the highest first."""
        translation = self._translate(program)
        self._require_state(translation.width, mixed=False)
        seeds = np.random.default_rng(seed)
        results = self._run(program, translation.circuit, angles, "statevector", seeds=seeds)
        codes = [int(outcome, 16) for data in results for outcome in data["counts"]]
        return np.array([list(map(int, f"{code:0{program.bits}b}")) for code in codes])

    def branches(self, program: Program, angles: Tensor, kept: Sequence[int]) -> Tensor:
        """What `program` does to a state on the `kept` wires, exactly, for one row of `angles`.

        Returns T of shape (2^bits, d, d, d, d): outcome o comes with rho'[i, j] = sum_kl T[o, i, j,
        k, l] rho[k, l]. Aer runs the program on one half of a perfect entangled pair for each kept
        wire.
        """
        whole = Program(program.wires, program.instructions, (*program.measured, *kept))
        self._require_state(program.wires + len(kept), mixed=False)
        translation = self._translate(whole)
        width = translation.width + len(kept) + program.bits - len(program.measured)
        self._require_state(
            width if translation.mixed else program.bits + 2 * len(kept), mixed=True
        )
        circuit, read = self._unmeasured(whole, paired=kept)
        circuit.append(SaveDensityMatrix(len(read)), read)
        method = "density_matrix" if translation.mixed else "statevector"
        (data,) = self._run(whole, circuit, angles, method)
        dim = 2 ** len(kept)
        joint = np.asarray(data["density_matrix"]).reshape((2**program.bits, dim, dim) * 2)
        maps = torch.from_numpy(dim * np.einsum("oikojl->ijklo", joint))
        return _misread(maps, translation.errors, translation.sources[len(kept) :]).movedim(-1, 0)

    def cost(self, program: Program) -> dict[str, int]:
        """`Program.cost` of the gates that run, which Qiskit's noise has transpiled and perhaps
        routed.
        """
        return self._chip(self.noise, program).cost(program) if self.transpiles else program.cost()

    def sample(self, probabilities: Tensor) -> Tensor:
        """The frequencies of `shots` draws from each row of exact probabilities, or without shots
        the same rows.
        """
        return probabilities if self.shots is None else draw(probabilities, self.shots, self._seeds)

    def _translated(self, program: Program) -> _Translation:
        if self.transpiles:
            chip = self._chip(self.noise, program)
            errors, starts = errors_of(chip), chip.qubits
            circuit = chip.circuit(program)
            if not self._is_felt:  # the first program has all the gates, and a later one may not
                errors.require_touching(circuit)
                self._is_felt = True
        else:
            errors, starts = Errors(_noise_model(self.noise)), list(range(program.wires))
            circuit = calibrating(merged_circuit(program), program.calibrates)
        used, mixed = set[int](), False
        for each in circuit.data:
            qubits = tuple(circuit.find_bit(qubit).index for qubit in each.qubits)
            mixed = mixed or bool(errors.after(each.operation, qubits))
            mixed |= each.name == "reset" and qubits[0] in used
            used.update(qubits)
        sources = sources_of(circuit)
        return _Translation(errors.with_idling(circuit), starts, sources, len(used), mixed, errors)

    def _method(self, program: Program) -> str:
        translation = self._translate(program)
        width, early = translation.width, program.bits - len(program.measured)
        if self.shots is None:
            mixed, width = translation.mixed, width + early
        else:  # whichever is less work: one density matrix, or a state vector for each shot
            mixed = translation.mixed and not early and 2**width <= min(self.shots, 2**12)
        self._require_state(width, mixed)
        return "density_matrix" if mixed else "statevector"

    def _require_state(self, width: int, mixed: bool) -> None:
        require_memory(
            16 * 2 ** min(width * (1 + mixed), 1000),
            f"Aer's {'density matrix' if mixed else 'state vector'} of {width} qubits",
            "Use fewer qubits, or shots." if mixed and self.shots is None else "Use fewer qubits.",
        )

    def _unmeasured(
        self, program: Program, paired: Sequence[int] = ()
    ) -> tuple[QuantumCircuit, list[Any]]:
        """The circuit without measurements, and the qubits to read: the partners of `paired`, then
        the bits, low first.

        An early measurement becomes a copy onto a qubit of its own.
        """
        translation = self._translate(program)
        translation.errors.require_exact()
        source, final = translation.circuit, len(program.measured)
        spare = QuantumRegister(len(paired) + program.bits - final, "spare")
        circuit = QuantumCircuit(source.qubits, spare)
        read = [*spare[: len(paired)], *(source.qubits[at] for at in translation.sources[:final])]
        read += spare[len(paired) :]
        for partner, wire in zip(spare, reversed(paired), strict=False):
            circuit.append(_BELL, [partner, translation.starts[wire]])
        for each in source.data:
            if each.name != "measure":
                circuit._append(each)
            elif (bit := source.find_bit(each.clbits[0]).index) >= final:
                circuit.append(_COPY, [each.qubits[0], read[len(paired) + bit]])
        return circuit, read

    def _run(
        self,
        program: Program,
        circuit: QuantumCircuit,
        angles: Tensor,
        method: str,
        shots: int = 1,
        apart: bool = False,
        seeds: np.random.Generator | None = None,
    ) -> list[dict[str, Any]]:
        """Give Aer's data for each row, from a `circuit` that has the parameters of `program`."""
        translation = self._translate(program)
        rows = finite_rows(angles if self.transpiles else merged(program, angles)[1])
        size, results = 1 if apart else max(1, _INSTRUCTIONS_PER_JOB // len(circuit.data)), []
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            binds = {slot: chunk[:, slot.index].tolist() for slot in circuit.parameters}
            result = (
                _simulator()
                .run(
                    [circuit] * (1 if binds else len(chunk)),
                    parameter_binds=[binds] if binds else None,
                    method=method,
                    shots=shots,
                    noise_model=translation.errors.model,
                    seed_simulator=int((seeds or self._seeds).integers(2**62)),
                    max_parallel_threads=torch.get_num_threads(),
                    max_parallel_experiments=0 if translation.width < 12 else 1,
                )
                .result()
            )
            if not result.success:
                raise QSWMError(f"Aer could not run the circuit: {result.status}")
            results += [each.data.to_dict() for each in result.results]
        return results


@cache
def _simulator() -> AerSimulator:
    return AerSimulator()


def _noise_model(noise: Any) -> NoiseModel | None:
    if noise is None:
        return None
    model = NoiseModel()
    if noise.on_gates:
        error = kraus_error(list(noise.kraus()))
        for width, lowered in ((1, error), (2, error.tensor(error))):
            model.add_all_qubit_quantum_error(
                lowered, [g for g in (*GATES, "u") if OPERATIONS[g].num_qubits == width]
            )
    if wrong := noise.readout:
        model.add_all_qubit_readout_error(ReadoutError([[1 - wrong, wrong], [wrong, 1 - wrong]]))
    return model


def _misread(table: Tensor, errors: Errors, sources: Sequence[int]) -> Tensor:
    """Readout error along the last axis."""
    confusions = [errors.confusion(qubit) for qubit in reversed(sources)]
    return on_each_bit(confusions, table.flatten(0, -2)).reshape(table.shape)
