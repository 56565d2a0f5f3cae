"""A circuit whose mid-circuit measurements are the observed symbols."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, product
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from qswm_hybrid import kernels
from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.hybrid.base import own_step, register_qubits
from qswm_hybrid.backends.native.instrument import Measuring
from qswm_hybrid.backends.sequence import Branches
from qswm_hybrid.circuits.program.dilation import Block, dephasing, join, on_each
from qswm_hybrid.circuits.program.gates import (
    Instruction,
    Program,
    Segment,
    resets,
    with_free_angles,
)
from qswm_hybrid.circuits.program.register import as_array, as_vectors
from qswm_hybrid.circuits.program.step import StepCircuit
from qswm_hybrid.circuits.simulators.options import is_sampler
from qswm_hybrid.circuits.user.step import OwnStep
from qswm_hybrid.kernels.trace.unitary import Unitary
from qswm_hybrid.networks.layers import require_trainable, weights
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import checked

_MOST_MEMORY = 4  # qubits; a step of the filter is a matrix of 16^n numbers
_MOST_WIRES = 12


@dataclass(frozen=True)
class Probe:
    """`depth` layers of RY and RZ on every wire and RZZ on pairs, and then RY and RZ again.

    The pairs join each ancilla to each memory qubit, and to the next ancilla. Every gate has an
    angle of its own, in the order of the gates. The rotations about Z that come first and last
    are left out on the ancillas, where they would do nothing.
    """

    qubits: int
    ancillas: int
    depth: int
    unitary = True
    weight_shape = (0,)

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        ancillas = range(self.ancillas)
        memory = range(self.ancillas, self.ancillas + self.qubits)
        return [*product(ancillas, memory), *pairwise(ancillas)]

    @property
    def angle_count(self) -> int:
        turns = 2 * (self.depth + 1) * (self.ancillas + self.qubits)
        return turns + self.depth * len(self._pairs) + self.qubits - self.ancillas

    def __call__(self, weights: Any, angles: Any) -> None:
        import pennylane as qml

        turns = iter(angles)
        wires = range(self.ancillas + self.qubits)
        for wire in wires[self.ancillas :]:
            qml.RZ(next(turns), wires=wire)
        for layer in range(self.depth + 1):
            is_last = layer == self.depth
            for wire in wires:
                qml.RY(next(turns), wires=wire)
            for wire in wires[self.ancillas if is_last else 0 :]:
                qml.RZ(next(turns), wires=wire)
            for pair in [] if is_last else self._pairs:
                qml.IsingZZ(next(turns), wires=pair)


class MeasuredCircuit(Measuring):
    """Memory qubits that live on, and ancillas whose measurement is the observation.

        K_aok = <o, k| U(a) |0>,   rho' = sum_k K_aok rho K_aok^H,   p(o | rho, a) = tr rho'

    So it conditions by Born's rule, has no networks, and has an exact likelihood. The ancillas are
    the first wires, and are reset before each step. The first b of them are read, where 2^b is
    enough for all the symbols. Their bits, with wire 0 the highest, spell a code, and the symbol is
    that code modulo the number of symbols. Any further ancillas are discarded, which lets the
    memory forget.

    Args:
        measured: chooses this circuit among those of `pennylane`.
        dim: 2^n, at most 16.
        depth: the layers of the built-in step (see `Probe`), in which each action has its own
            angles. By default it is 2 more than twice the number of ancillas.
        ancillas: by default b.
        step: a quantum function `step(weights, angles)` to use for U (see `OwnStep`). All actions
            share the weights, and each has its own angles.
        weight_shape: of the weights that `step` takes; by default (depth, wires, 3).
        dephased: removes the memory's coherences at the start and after each step, which leaves a
            hidden Markov model.
    """

    @checked
    def __init__(
        self,
        task: TaskShape,
        *,
        measured: bool = True,
        dim: int = 2,
        depth: Annotated[int, Field(ge=1, le=100)] | None = None,
        ancillas: PositiveInt | None = None,
        step: Callable[..., Any] | None = None,
        weight_shape: tuple[NonNegativeInt, ...] | None = None,
        dephased: bool = False,
    ) -> None:
        super().__init__(task)
        self.dim = dim
        self.dephased = dephased
        qubits = register_qubits(dim)
        ancillas = ancillas or self._bits
        self._require_sizes(qubits, ancillas)
        depth = depth or 2 + 2 * ancillas
        self.settings = {
            "measured": True,
            "dim": dim,
            "depth": depth,
            "ancillas": ancillas,
            "dephased": dephased,
        }
        self.own_circuits: dict[str, OwnStep] = {}
        self.ansatz: StepCircuit = Probe(qubits, ancillas, depth)
        if step is not None:
            driven = task.action_size > 0
            own = own_step(step, qubits, ancillas, weight_shape, depth, driven, spare_ancilla=False)
            if not own.decomposes:
                raise QSWMError(
                    "The step of a measured circuit must decompose into unitary gates, so it can't "
                    "hold a channel, a measurement or a trained matrix. The model itself measures "
                    "and resets the ancillas."
                )
            self.ansatz = self.own_circuits["step"] = own
            self.settings["weight_shape"] = list(own.weight_shape)
        elif weight_shape is not None:
            raise QSWMError("weight_shape is that of your own step, but no step was given.")
        self._shared = torch.Size(self.ansatz.weight_shape).numel()
        self.start = weights(dim, dim, 2, scale=1)
        self.moves = weights(self._shared + self.instruments * self.ansatz.angle_count, scale=1)
        used = {wire for gate in self._segment(self.moves).instructions for wire in gate.wires}
        if idle := set(range(self._bits)) - used:
            raise QSWMError(
                f"step has no gate on wire {min(idle)}, so some symbols could never occur. The "
                "first wires are the ancillas whose measurement is the symbol."
            )

    def _require_sizes(self, qubits: int, ancillas: int) -> None:
        if ancillas < self._bits:
            raise QSWMError(
                f"{self.feature_size} symbols take {self._bits} measured qubits, so ancillas "
                f"can't be {ancillas}."
            )
        if qubits > _MOST_MEMORY or qubits + ancillas > _MOST_WIRES:
            raise QSWMError(
                f"A measured circuit has at most dim={2**_MOST_MEMORY} and {_MOST_WIRES} qubits in "
                f"all, but this has dim={self.dim} and {ancillas} ancillas."
            )
        require_trainable(self.instruments, 2**ancillas, self.dim**2, self.dim**2)

    def step_arguments(self, moves: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The step's `weights`, and a row of its `angles` for each action.

        With actions, a last row is for an episode's first observation.
        """
        moves = self.moves if moves is None else moves
        shared = moves[: self._shared].reshape(self.ansatz.weight_shape)
        return shared, moves[self._shared :].reshape(self.instruments, self.ansatz.angle_count)

    def still(self) -> Tensor:
        return torch.zeros_like(self.moves)

    def controls(self) -> dict[str, dict[str, Any]]:
        """The same gates on a memory without coherences, and a hidden Markov model with as many
        states as the memory has real coordinates.
        """
        return {
            "dephased": {"dephased": True},
            "classical, dim squared": {"backend": "hmm", "dim": self.dim**2},
        }

    @property
    def draws_by_shots(self) -> bool:  # type: ignore[override]
        return self.runner is not None

    def shot(self, state: Branches, actions: Tensor, seed: int) -> Tensor:
        chosen = actions.argmax(-1) if actions.shape[-1] else actions.sum(-1).long()
        program, angles = self._paths(self.density_matrix(state), chosen)
        bits = torch.from_numpy(self.runner.shot(program, angles, seed))
        codes = bits.unflatten(1, (-1, self._bits)) @ 2 ** torch.arange(self._bits).flip(0)
        return codes % self.feature_size

    def require_forecasts(self) -> None:
        if is_sampler(self.simulation.simulator):
            raise QSWMError(
                "On a sampler, a measured circuit draws whole paths, with sample(). For "
                "probabilities it would have to post-select on a history, so use 'qiskit.aer'."
            )

    def readout(self, state: Branches) -> Tensor:
        self.require_forecasts()
        return super().readout(state)

    def _segment(self, moves: Tensor) -> Segment:
        """The gates of one step, with a row for each instrument."""
        from qswm_hybrid.circuits.user.lowering import lower

        return lower(self.ansatz)(*self.step_arguments(moves))

    def _kraus(self, moves: Tensor) -> Tensor:
        dim, ancillas = self.dim, self.ansatz.ancillas
        segments = [self._segment(row) for row in moves.reshape(moves.shape[:-1].numel(), -1)]
        if len({each.instructions for each in segments}) > 1:
            raise QSWMError(
                "The step of a measured circuit must have the same gates at all weights."
            )
        angles = torch.cat([each.table for each in segments])
        gates = _unitary(segments[0].instructions, ancillas + self.qubits)
        basis = torch.eye(dim, 2 * dim << ancillas).to(moves).repeat(len(angles), 1)
        images = kernels.apply(
            lambda rows, states: gates(rows, states, weights=(moves.new_empty(0),)),
            angles.repeat_interleave(dim, 0),
            basis,
        )
        by_code = as_vectors(images).reshape(len(angles), dim, 2**self._bits, -1, dim)
        by_code = by_code.permute(0, 2, 3, 4, 1)
        spare = -(2**self._bits) % self.feature_size
        padded = nn.functional.pad(by_code, (0, 0) * 3 + (0, spare))
        kraus = padded.unflatten(1, (-1, self.feature_size)).transpose(1, 2).flatten(2, 3)
        if self.dephased:  # each row of an operator becomes an operator of its own
            kraus = (kraus.unsqueeze(3) * torch.eye(dim).to(kraus)[..., None]).flatten(2, 3)
        return kraus.reshape(*moves.shape[:-1], self.instruments, *kraus.shape[1:])

    def _initial(self, start: Tensor) -> Tensor:
        rho = super()._initial(start)
        return rho * torch.eye(self.dim).to(rho) if self.dephased else rho

    @property
    def _kind(self) -> str:
        return "measured"

    @property
    def _stepping(self) -> int:
        return self.ansatz.ancillas + self.dephased

    def _steps(self) -> Block:
        ancillas, memory = self._registers()
        used = ancillas[: self.ansatz.ancillas]
        segment = self._segment(self.moves.detach().double().cpu())
        placed = tuple(
            each._replace(wires=tuple((*used, *memory)[wire] for wire in each.wires))
            for each in segment.instructions
        )
        forgetting = dephasing(memory, ancillas[-1]).instructions if self.dephased else ()
        gates = resets(used) + placed + forgetting
        return Block(gates, as_array(segment.table))

    def _step_program(self) -> Program:
        ancillas, memory = self._registers()
        blocks = [self._steps(), on_each("measure", ancillas[: self._bits])]
        return join(blocks, len(ancillas + memory), (), self.instruments)[0]


@lru_cache(maxsize=32)
def _unitary(instructions: tuple[Instruction, ...], wires: int) -> Unitary:
    """The gates with every angle as an input, so that many sets of weights run as one batch."""
    from qswm_hybrid.circuits.engines.fused import as_stage

    gates = with_free_angles(instructions)
    return as_stage(gates, wires, len(gates.angles))
