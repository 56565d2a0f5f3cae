"""Passing a batch of state vectors through a circuit's stages, and gradients back through them.

The rows go through all the stages a block at a time, to stay in the cache. A small batch keeps its states for the
backward pass. For a large one, fresh memory costs more than arithmetic, so it keeps only the last, and undoes each
stage on the way back, which is the adjoint method.

A Kronecker factor takes one matrix product, which also moves its wires from one end of the block to the other. So no
layer copies a block, but each flips it, between (row, amplitude) and (amplitude, row).
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.quantum.first_order import first_order

_AMPLITUDES_PER_BLOCK = 2**16
_MOST_KEPT_AMPLITUDES = 2**17
_FACTOR_WIRES = 4


class Factors(NamedTuple):
    """The Kronecker product of this layer of the gates."""

    layer: int


class Gather(NamedTuple):
    """psi'[j] = psi[origins[j]], and psi[j] = psi'[destinations[j]]."""

    origins: Tensor
    destinations: Tensor


class Phases(NamedTuple):
    """psi' = exp(i x @ rates) psi, where x is this one of the turns, of shape (1 or batch, len(rates))."""

    turn: int
    rates: Tensor


Pass = Factors | Gather | Phases


def phase(angles: Tensor) -> Tensor:
    """exp(i angles)."""
    return torch.complex(angles.cos(), angles.sin())


class Sweep(torch.autograd.Function):
    """`Sweep.apply(passes, vectors, gates, *turns)` takes vectors (batch, 2^wires) through the passes.

    `gates` holds unitary matrices, (layers, wires, 2, 2).
    """

    @staticmethod
    def forward(ctx: Any, passes: Sequence[Pass], vectors: Tensor, gates: Tensor, *turns: Tensor) -> Tensor:
        results, kept, flipped = vectors.new_empty(vectors.shape), list[Tensor](), False
        keep: Callable[[Tensor], None] = kept.append if vectors.numel() <= _MOST_KEPT_AMPLITUDES else lambda _: None
        ctx.stacks = [_kron(group) for group in gates.tensor_split(math.ceil(gates.shape[1] / _FACTOR_WIRES), 1)]
        factors = list(zip(*ctx.stacks, strict=True))
        for rows in _blocks(vectors):
            block, flipped = vectors[rows].contiguous(), False
            count = len(block)
            for each in passes:
                if isinstance(each, Factors):
                    for factor in factors[each.layer][:: 1 if flipped else -1]:
                        keep(block := _multiply(factor, block, flipped))
                    block, flipped = block.view(count, -1) if flipped else block.view(-1, count), not flipped
                elif isinstance(each, Gather):
                    block = _gather(block, each.origins, flipped)
                else:
                    keep(phases := _phases(_own(turns[each.turn], rows), each.rates, flipped))
                    keep(block := block * phases)
            results[rows] = block.T if flipped else block
        ctx.save_for_backward(results, gates, *turns, *kept)
        ctx.passes, ctx.turns, ctx.flipped = passes, len(turns), flipped
        return results

    @staticmethod
    @first_order
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        results, gates, *saved = ctx.saved_tensors
        turns, kept = saved[: ctx.turns], saved[ctx.turns :]
        slopes, totals, undo = torch.empty_like(results), [torch.zeros_like(each) for each in turns], not kept
        outers = [torch.zeros_like(stack) for stack in ctx.stacks]
        inverses = [stack.conj().resolve_conj().mT for stack in ctx.stacks]
        factors = list(zip(*(zip(*pair, strict=True) for pair in zip(inverses, outers, strict=True)), strict=True))
        for rows in reversed(_blocks(results)):
            block, slope, flipped = results[rows], upstream[rows].resolve_conj(), ctx.flipped
            count = len(block)
            block, slope = (block.T.contiguous(), slope.T.contiguous()) if flipped else (block, slope.contiguous())
            for each in reversed(ctx.passes):
                if isinstance(each, Factors):
                    for inverse, outer in factors[each.layer][:: 1 if flipped else -1]:
                        _add_outer(outer, slope, block if undo else kept.pop(), flipped)
                        slope = _multiply(inverse, slope, flipped)
                        block = _multiply(inverse, block, flipped) if undo else block
                    shape, flipped = (count, -1) if flipped else (-1, count), not flipped
                    block, slope = block.view(shape), slope.view(shape)
                elif isinstance(each, Gather):
                    slope = _gather(slope, each.destinations, flipped)
                    block = _gather(block, each.destinations, flipped) if undo else block
                else:
                    pull, total = (slope * (block if undo else kept.pop()).conj()).imag, _own(totals[each.turn], rows)
                    total += ((pull.T if flipped else pull) @ each.rates.T).sum_to_size(total.shape)
                    back = _phases(-_own(turns[each.turn], rows), each.rates, flipped) if undo else kept.pop().conj()
                    block, slope = block * back if undo else block, slope * back
            slopes[rows] = slope
        # For y = U x, the gradient g x^H of a unitary U is (g y^H) U.
        return None, slopes, torch.cat([_partial_traces(outer) for outer in outers], 1) @ gates, *totals


@cache
def _entries(wires: int) -> tuple[np.ndarray, np.ndarray]:
    """For each wire and each entry of a Kronecker product: the entry of the flattened gates that is a factor of it,
    and whether it is diagonal on the other wires."""
    row, column = np.indices((2**wires, 2**wires)).reshape(2, 1, -1)
    bits = np.arange(wires)[::-1, None]
    places = 4 * np.arange(wires)[:, None] + 2 * (row >> bits & 1) + (column >> bits & 1)
    return places, (row ^ column) & ~(1 << bits) == 0


def _kron(gates: Tensor) -> Tensor:
    layers, wires = gates.shape[:2]
    return gates.flatten(1)[:, _entries(wires)[0]].prod(1).view(layers, 2**wires, 2**wires)


@cache
def _tracer(wires: int) -> np.ndarray:
    places, diagonal = _entries(wires)
    return (np.eye(4 * wires, dtype=np.complex64)[places] * diagonal[..., None]).sum(0)


def _partial_traces(matrices: Tensor) -> Tensor:
    """(layers, 2^wires, 2^wires) -> (layers, wires, 2, 2)."""
    wires = matrices.shape[1].bit_length() - 1
    return (matrices.flatten(1) @ torch.from_numpy(_tracer(wires)).to(matrices)).view(len(matrices), wires, 2, 2)


def _blocks(vectors: Tensor) -> list[slice]:
    size = max(1, _AMPLITUDES_PER_BLOCK // vectors.shape[1])
    return [slice(start, start + size) for start in range(0, len(vectors), size)]


def _own(values: Tensor, rows: slice) -> Tensor:
    return values if len(values) == 1 else values[rows]


def _gather(block: Tensor, indices: Tensor, flipped: bool) -> Tensor:
    return block.index_select(0, indices) if flipped else block.gather(1, indices.expand(block.shape))


def _phases(angles: Tensor, rates: Tensor, flipped: bool) -> Tensor:
    turns = angles @ rates
    return phase(turns.T.contiguous() if flipped else turns)


def _multiply(factor: Tensor, block: Tensor, flipped: bool) -> Tensor:
    """`factor` on the first wires, which become the last, if `flipped`; else on the last, which become the first."""
    size = factor.shape[0]
    return torch.mm(block.view(size, -1).T, factor.T) if flipped else torch.mm(factor, block.view(-1, size).T)


def _add_outer(total: Tensor, slope: Tensor, block: Tensor, flipped: bool) -> None:
    """Add g y^H on the wires that `_multiply` would take next, summed over all else."""
    size = total.shape[0]
    if flipped:
        total.addmm_(slope.view(size, -1), block.view(size, -1).mH)
    else:
        total.T.addmm_(block.view(-1, size).mH, slope.view(-1, size))
