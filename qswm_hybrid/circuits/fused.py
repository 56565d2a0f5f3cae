"""The fused simulator: a few tensor products for each layer of a circuit, whatever the number of gates in it."""

from collections.abc import Callable
from functools import lru_cache, partial, reduce
from itertools import count, groupby

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.circuits.gates import Fixed, read_gates
from qswm_hybrid.circuits.register import reset_ancillas
from qswm_hybrid.circuits.stages import Diagonal, Layer, Permutation, Stage, merge
from qswm_hybrid.circuits.step import Evolution, StepCircuit
from qswm_hybrid.circuits.sweep import Factors, Gather, Pass, Phases, Sweep, phase

# Up to here, one dense matrix for a run of shared stages is quicker to apply than the stages are.
_DENSE_WIRES = 6

Operation = Callable[[Tensor, Tensor], Tensor]
"""(vectors, angles) -> vectors, which lie along the last axis."""


class FusedSimulator:
    """Reads the circuit once. `bind` then builds its matrices, and a step only applies them."""

    def __init__(self, circuit: StepCircuit) -> None:
        self._circuit = circuit
        self._wires = circuit.ancillas + circuit.qubits
        self._stages = merge(read_gates(circuit), self._wires, circuit.angle_count)
        self._layers = _Layers([stage for stage in self._stages if isinstance(stage, Layer)], self._wires)

    def bind(self, weights: Tensor, often: bool = False, choices: Tensor | None = None) -> Evolution:
        """The step at these weights. A narrow one that will be taken `often` is first made into dense matrices.

        A circuit with ancillas may be given the angles of each of a few `choices`. It is then multiplied out once for
        each, whatever its depth, and the step takes a one-hot choice in place of angles.
        """
        # The padding in the table of layers reads weight 0, which a circuit may lack.
        weights = weights.flatten() if weights.numel() else weights.new_zeros(1)
        gates = self._layers.gates(weights)
        if not (self._circuit.ancillas or (often and self._wires <= _DENSE_WIRES)):
            return _sweep(self._stages, weights, gates)
        operations = self._operations(weights, gates)
        if not self._circuit.ancillas:
            return partial(_run, operations)
        basis = _identity(2**self._circuit.qubits, 2**self._wires, weights)[None]
        if self._stages and not _is_driven(self._stages[0]):
            basis = operations.pop(0)(basis, weights.new_empty(0))
        if choices is None:
            return lambda rho, angles: reset_ancillas(_run(operations, basis, angles[:, None]), rho)
        images = _run(operations, basis, choices[:, None])
        return lambda rho, chosen: reset_ancillas(torch.tensordot(chosen.to(images), images, 1), rho)

    def _operations(self, weights: Tensor, gates: Tensor) -> list[Operation]:
        """One operation for each run of driven stages, and one for each run of shared stages."""
        operations: list[Operation] = []
        for driven, stages in groupby(self._stages, _is_driven):
            if driven:
                rates = sum(stage.rates for stage in stages if isinstance(stage, Diagonal))
                operations.append(partial(_drive, _constant(np.asarray(rates), weights)))
                continue
            shared = list(stages)
            layers = sum(isinstance(stage, Layer) for stage in shared)
            own, gates = gates.split([layers, len(gates) - layers])
            run = _sweep(shared, weights, own)
            if self._wires <= _DENSE_WIRES:
                size = 2**self._wires
                run = partial(_multiply, run(_identity(size, size, weights), weights.new_empty(0)))
            operations.append(run)
        return operations


@lru_cache(maxsize=32)
def fuse(circuit: StepCircuit) -> FusedSimulator:
    """The simulator of `circuit`, built on first use. It holds no weights, so equal circuits share it."""
    return FusedSimulator(circuit)


class _Layers:
    """Every shared one-qubit gate in one table, as sum_k exp(i x rate_k) term_k, padded with identities."""

    def __init__(self, layers: list[Layer], wires: int) -> None:
        length = max((len(gates) for layer in layers for gates in layer.gates), default=1)
        shape = (length, len(layers), wires)
        self._sources = np.zeros(shape, dtype=np.int64)
        self._rates = np.zeros((*shape, 2))
        self._terms = np.zeros((*shape, 2, 2, 2), dtype=complex)
        self._terms[..., 0, :, :] = np.eye(2)
        for index, layer in enumerate(layers):
            for wire, gates in enumerate(layer.gates):
                for position, gate in enumerate(gates):
                    at = (position, index, wire)
                    if isinstance(gate, Fixed):
                        self._terms[at][0] = gate.matrix
                    else:
                        self._sources[at] = gate.source
                        self._rates[at], vectors = np.linalg.eigh(gate.generator)
                        self._terms[at] = np.einsum("ik,jk->kij", vectors, vectors.conj())

    def gates(self, weights: Tensor) -> Tensor:
        """The product of each layer's gates on each wire, (layers, wires, 2, 2)."""
        turned = weights[_constant(self._sources[..., None, None, None], weights)]
        phases = (turned * _constant(1j * self._rates[..., None, None], weights)).exp()
        gates = (phases * _constant(self._terms, weights)).sum(-3).flatten(1, 2)
        return reduce(torch.bmm, reversed(gates.unbind())).view(*self._sources.shape[1:], 2, 2)


def _is_driven(stage: Stage) -> bool:
    return isinstance(stage, Diagonal) and stage.driven


def _sweep(stages: list[Stage], weights: Tensor, gates: Tensor) -> Operation:
    """The stages as passes. The first of the turns is the angles, and the others come from the weights."""
    passes, turns, layers = list[Pass](), list[Tensor](), count()
    for stage in stages:
        if isinstance(stage, Layer):
            passes.append(Factors(next(layers)))
        elif isinstance(stage, Permutation):
            passes.append(Gather(_constant(stage.origins, weights), _constant(stage.destinations, weights)))
        elif stage.driven:
            passes.append(Phases(0, _constant(stage.rates, weights)))
        else:
            turns.append(torch.cat([weights[_constant(stage.sources, weights)], weights.new_ones(1)])[None])
            passes.append(Phases(len(turns), _constant(np.vstack([stage.rates, stage.offset]), weights)))
    return lambda vectors, angles: Sweep.apply(passes, vectors.flatten(0, -2), gates, angles, *turns).view_as(vectors)


def _run(operations: list[Operation], vectors: Tensor, angles: Tensor) -> Tensor:
    for operation in operations:
        vectors = operation(vectors, angles)
    return vectors


def _drive(rates: Tensor, vectors: Tensor, angles: Tensor) -> Tensor:
    return vectors * phase(angles @ rates)


def _multiply(images: Tensor, vectors: Tensor, _: Tensor) -> Tensor:
    return vectors @ images


def _identity(rows: int, columns: int, like: Tensor) -> Tensor:
    return torch.eye(rows, columns, dtype=like.dtype.to_complex(), device=like.device)


def _constant(array: np.ndarray, like: Tensor) -> Tensor:
    """`array` at the precision of `like`, and on its device."""
    dtype = {"i": torch.int64, "f": like.dtype, "c": like.dtype.to_complex()}[array.dtype.kind]
    return torch.as_tensor(array, dtype=dtype, device=like.device)
