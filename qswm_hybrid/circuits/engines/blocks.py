"""The fused simulator's engine for mixed states that are too wide to compile, or whose gates aren't
a fixed list.

A register is rows of Pauli expectations. The gates on a pair of wires are multiplied into one small
matrix, a block, and only blocks touch the state. A wire that isn't in use has an axis of length 1,
so an ancilla that is used within one block never widens the state.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from qswm_hybrid.circuits.engines.base import BoundCircuit, Engine, Use
from qswm_hybrid.circuits.engines.paulis import Ends, to_density, transfer, with_ends
from qswm_hybrid.circuits.program.basis import Basis
from qswm_hybrid.circuits.program.gates import Instruction, Segment
from qswm_hybrid.circuits.program.noise import GateNoise, as_run
from qswm_hybrid.kernels.trace.scan import suits_the_kernels
from qswm_hybrid.quantum.first_order import first_order
from qswm_hybrid.support.memory import require_memory

_NUMBERS_AT_ONCE = 2**18  # which stay in the processor's cache
_LARGEST_BLOCK = 16  # rows and columns
# The gradient keeps the states of so many first steps, and then those of one step in as many.
_KEPT_EVERY = 8


class _Block(NamedTuple):
    """A matrix for each row, or one for all, and the lengths that it leaves its wires' axes."""

    wires: tuple[int, ...]
    lengths: tuple[int, ...]
    matrix: Tensor

    def beside(self, other: "_Block") -> "_Block":
        entries = self.matrix[..., :, None, :, None] * other.matrix[..., None, :, None, :]
        matrix = entries.flatten(-4, -3).flatten(-2)
        return _Block(self.wires + other.wires, self.lengths + other.lengths, matrix)


class Sweep(NamedTuple):
    """Blocks in the order that they act, and the length of each wire's axis before them.

    Attributes:
        width: the most numbers that a row has on the way.
    """

    blocks: list[_Block]
    lengths: list[int]
    width: int

    def __call__(self, rows: Tensor) -> Tensor:
        return _joined([self._through(*part) for part in self._parts(rows, *self.matrices(rows))])

    @torch.enable_grad()
    def gradients(self, rows: Tensor, of_result: Tensor) -> list[Tensor]:
        """Those of the rows, and then of each row's matrix of every block."""
        found = []
        for wanted, *part in self._parts(of_result, rows, *self.matrices(rows)):
            leaves = [each.detach().requires_grad_() for each in part]
            found.append(torch.autograd.grad(self._through(*leaves), leaves, wanted))
        return [*map(_joined, zip(*found, strict=True))]

    def matrices(self, rows: Tensor) -> list[Tensor]:
        """The matrix of every block, for each row."""
        return [block.matrix.expand(len(rows), -1, -1) for block in self.blocks]

    def _parts(self, *tables: Tensor) -> Iterator[tuple[Tensor, ...]]:
        size = max(1, _NUMBERS_AT_ONCE // self.width)
        return zip(*(each.split(size) for each in tables), strict=True)

    def _through(self, rows: Tensor, *matrices: Tensor) -> Tensor:
        """Each block brings its wires' axes to the front, where they stay until another does."""
        state, order = rows.reshape(len(rows), *self.lengths), list(range(len(self.lengths)))
        for (wires, lengths, _), matrix in zip(self.blocks, matrices, strict=True):
            moved = [*wires, *(wire for wire in order if wire not in wires)]
            state = state.permute(0, *(1 + order.index(wire) for wire in moved))
            product = torch.bmm(matrix, state.reshape(len(rows), matrix.shape[-1], -1))
            state, order = product.view(len(rows), *lengths, *state.shape[1 + len(wires) :]), moved
        return state.permute(0, *(1 + order.index(wire) for wire in sorted(order))).flatten(1)


def sweep_of(segment: Segment, noise: GateNoise, ends: Ends, starts: tuple[int, ...] = ()) -> Sweep:
    """Multiply out gates with their noise. The `starts` are as in `Program`."""
    segment = as_run(segment, noise, starts)
    operations = with_ends(segment.instructions, ends)
    first = [4 if wire in ends.given else 1 for wire in range(ends.wires)]
    blocks: list[_Block] = []
    lengths, width = dict(enumerate(first)), math.prod(first)
    for block in _blocks(operations, _matrices(operations, segment, noise), first.copy()):
        lengths |= zip(block.wires, block.lengths, strict=True)
        width = max(width, math.prod(lengths.values()))
        # Small blocks on different wires are joined, which saves passes over the state.
        if blocks and set(block.wires).isdisjoint(blocks[-1].wires):
            sides = zip(block.matrix.shape[-2:], blocks[-1].matrix.shape[-2:], strict=True)
            if max(new * old for new, old in sides) <= _LARGEST_BLOCK:
                block = blocks.pop().beside(block)
        blocks.append(block)
    return Sweep(blocks, first, width)


def _matrices(
    operations: Sequence[Instruction], segment: Segment, noise: GateNoise
) -> list[Tensor]:
    """The matrix of each operation. The rotations about one axis are formed together."""
    angles = segment.table.T
    factors = torch.stack([torch.ones_like(angles), angles.cos(), angles.sin()], -1)
    rotations: dict[int | None, Tensor] = {}
    for name, one in {each.name: each for each in operations if each.slot is not None}.items():
        slots = [each.slot for each in operations if each.name == name]
        alike = torch.tensordot(factors[slots], angles.new_tensor(transfer(one, noise)), 1)
        rotations |= zip(slots, alike.unbind(), strict=True)
    return [
        angles.new_tensor(transfer(each, noise)) if each.slot is None else rotations[each.slot]
        for each in operations
    ]


def _blocks(
    operations: Sequence[Instruction], matrices: list[Tensor], lengths: list[int]
) -> Iterator[_Block]:
    """Multiply the operations into blocks of one or two wires, in the order that they act."""
    waiting: dict[int, Tensor] = {}  # on one wire, since its last gate on a pair
    pairs: dict[tuple[int, ...], Tensor] = {}

    def alone(wire: int) -> _Block:
        matrix = waiting.pop(wire) if wire in waiting else torch.eye(lengths[wire]).to(matrices[0])
        return _Block((wire,), (lengths[wire],), matrix)

    def closed(pair: tuple[int, ...]) -> _Block:
        if pair in pairs and waiting.keys().isdisjoint(pair):
            return _Block(pair, (4, 4), pairs.pop(pair))
        block = alone(pair[0]).beside(alone(pair[1]))
        return block._replace(matrix=block.matrix @ pairs.pop(pair)) if pair in pairs else block

    for (name, wires, _), matrix in zip(operations, matrices, strict=True):
        pair = tuple(sorted(wires))
        if len(wires) == 2 or name == "enter":
            crossed = [each for each in pairs if each != pair and set(each) & set(wires)]
            yield from map(closed, crossed)
        if len(wires) == 2:
            pairs[pair] = (matrix if wires == pair else _swapped(matrix)) @ closed(pair).matrix
            continue
        (wire,) = wires
        waiting[wire] = matrix @ waiting[wire] if wire in waiting else matrix
        lengths[wire] = matrix.shape[-2]
    yield from map(closed, list(pairs))
    yield from map(alone, list(waiting))


class Blocks(Engine):
    """`circuit` at its weights.

    Autograd keeps a state for each block. A memory that lives through an episode can afford that
    only for the first steps of a small batch. It then keeps few states, and has no second
    derivatives.
    """

    def __init__(self, circuit: BoundCircuit, use: Use) -> None:
        super().__init__(circuit, use)
        layout = circuit.layout
        self._ends = Ends(layout.wires, layout.register, layout.register)
        self._is_memory = layout.least_wires > 0
        self._closings: dict[Basis | None, Sweep] = {}
        self._steps = 0
        self._table = None
        if use.choices is not None or not layout.step.angle_count:
            self._table = self._stepping(
                circuit.step.new_empty(1, 0) if use.choices is None else use.choices
            )

    def prepare(self, evidence: Tensor) -> Tensor:
        ends = self._ends._replace(given=())
        opening = sweep_of(self.circuit.opening(evidence), self.use.noise, ends)
        return opening(evidence.new_ones(len(evidence), 1))

    def _stepping(self, angles: Tensor) -> Sweep:
        return sweep_of(self.circuit.stepping(angles), self.use.noise, self._ends)

    def step(self, register: Tensor, angles: Tensor) -> Tensor:
        self._steps += 1
        is_early = self._steps <= _KEPT_EVERY
        if self._table is not None:
            sweep = self._table if self.use.choices is None else _chosen(self._table, angles)
        elif is_early or not self._is_memory:
            sweep = self._stepping(angles)
        else:
            sweep = checkpoint(self._stepping, angles, use_reentrant=False)
        is_light = is_early and register.numel() <= _NUMBERS_AT_ONCE
        if self._is_memory and not is_light and suits_the_kernels([register]):
            is_kept = is_early or self._steps % _KEPT_EVERY == 0
            return _Recalled.apply(register, sweep, is_kept, *sweep.matrices(register))
        copies = 6 + len(sweep.blocks) * torch.is_grad_enabled()
        size = copies * len(register) * sweep.width * register.element_size()
        purpose = f"A mixed state of {self._ends.wires} qubits, on a batch of {len(register)},"
        require_memory(size, purpose, "Lower dim or the batch size.")
        return sweep(register)

    def probabilities(self, register: Tensor, basis: Basis | None = None) -> Tensor:
        if basis not in self._closings:
            layout = self.circuit.layout
            gates = layout.closing(basis).at(register.new_empty(1, 0))
            ends = self._ends._replace(kept=layout.measured, measured=True)
            self._closings[basis] = sweep_of(gates, self.use.noise, ends)
        closing = self._closings[basis]
        if (
            self._is_memory
            and register.numel() > _NUMBERS_AT_ONCE
            and suits_the_kernels([register])
        ):
            return self.use.sample(_Fixed.apply(register, closing))
        return self.use.sample(closing(register))

    def density_matrix(self, register: Tensor) -> Tensor:
        return to_density(register)

    def flatten(self, register: Tensor) -> Tensor | None:
        """Callers would keep the rows of many times side by side, and a memory's are too long."""
        return None if self._is_memory else register


def _chosen(table: Sweep, chosen: Tensor) -> Sweep:
    """Give each row the matrices of its one-hot choice."""
    blocks = [
        each._replace(
            matrix=torch.tensordot(chosen, each.matrix.expand(chosen.shape[1], -1, -1), 1)
        )
        for each in table.blocks
    ]
    return table._replace(blocks=blocks)


class _Fixed(torch.autograd.Function):
    """A sweep without weights, whose result is `_joined`. Its gradient is the same at any state."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, sweep: Sweep) -> Tensor:
        ctx.sweep, ctx.shape = sweep, rows.shape
        return sweep(rows)

    @staticmethod
    @first_order
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.sweep.gradients(gradient.new_zeros(1).expand(ctx.shape), gradient)[0], None


class _Recalled(torch.autograd.Function):
    """A sweep that keeps at most its first state for the gradient, and forms the others again."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, sweep: Sweep, is_kept: bool, *matrices: Tensor) -> Tensor:
        ctx.sweep, ctx.earlier, ctx.rows = sweep, rows.grad_fn, None
        if is_kept or not hasattr(ctx.earlier, "sweep"):
            ctx.save_for_backward(rows)
        return sweep(rows)

    @staticmethod
    @first_order
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, ctx.rows = _given_to(ctx), None
        of_rows, *of_matrices = ctx.sweep.gradients(rows, gradient)
        return of_rows, None, None, *of_matrices


def _given_to(ctx: Any) -> Tensor:
    """The rows that a sweep took. Those on the way stay, as the backward pass needs them next."""
    if ctx.saved_tensors:
        return ctx.saved_tensors[0]
    if ctx.rows is None:
        ctx.rows = ctx.earlier.sweep(_given_to(ctx.earlier))
    return ctx.rows


def _joined(parts: Sequence[Tensor]) -> Tensor:
    """`torch.cat`, where that can be in NumPy's memory.

    Torch aligns its memory, and glibc can't fit such a block into the hole that its like left. The
    process would then grow by a state at every step.
    """
    if (torch.is_grad_enabled() and parts[0].requires_grad) or not suits_the_kernels(parts):
        return torch.cat(list(parts))
    return torch.from_numpy(np.concatenate([part.detach().numpy() for part in parts]))


def _swapped(matrix: Tensor) -> Tensor:
    """The matrix of a gate on a pair, with its wires in the other order."""
    by_wire = matrix.unflatten(-1, (4, 4)).unflatten(-3, (4, 4))
    return by_wire.transpose(-4, -3).transpose(-2, -1).reshape(matrix.shape)
