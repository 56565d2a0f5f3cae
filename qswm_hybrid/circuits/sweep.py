"""Passing a batch of state vectors through a circuit's stages, and gradients back through them.

Memory, not arithmetic, is what a wide circuit waits for. So the rows go through all the stages a few at a time, and
the backward pass keeps no state but the last: it undoes each stage as it goes, which is the adjoint method.

A block of rows is always indexed (row, amplitude), but may lie in memory either way round. A Kronecker factor takes one
matrix product that also moves its wires from one end of the block to the other, so a layer flips the block, for free.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_AMPLITUDES_PER_BLOCK = 2**16


class Factors(NamedTuple):
    """The Kronecker product of unitary matrices, which are these of the inputs."""

    inputs: range


class Gather(NamedTuple):
    """psi'[j] = psi[origins[j]], and psi[j] = psi'[destinations[j]]."""

    origins: Tensor
    destinations: Tensor


class Phases(NamedTuple):
    """psi' = exp(i x @ rates) psi, where x is this one of the inputs, of shape (1 or batch, len(rates))."""

    input: int
    rates: Tensor


Pass = Factors | Gather | Phases


def phase(angles: Tensor) -> Tensor:
    """exp(i angles)."""
    return torch.complex(angles.cos(), angles.sin())


class Sweep(torch.autograd.Function):
    """`Sweep.apply(passes, vectors, *inputs)` takes vectors (batch, 2^wires) through the passes."""

    @staticmethod
    def forward(ctx: Any, passes: Sequence[Pass], vectors: Tensor, *inputs: Tensor) -> Tensor:
        results = torch.empty_like(vectors, memory_format=torch.contiguous_format)
        for rows in _blocks(vectors):
            block = vectors[rows].contiguous()
            for each in passes:
                if isinstance(each, Factors):
                    block = _layer([inputs[at] for at in each.inputs], block)
                elif isinstance(each, Gather):
                    block = _gather(block, each.origins)
                else:
                    block = block * _phases(_own(inputs[each.input], rows), each.rates, block)
            results[rows] = block
        ctx.save_for_backward(results, *inputs)
        ctx.passes = passes
        return results

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        results, *inputs = ctx.saved_tensors
        slopes, totals = torch.empty_like(results), [torch.zeros_like(each) for each in inputs]
        inverses = [each.mH.resolve_conj() if each.is_complex() else -each for each in inputs]
        for rows in _blocks(results):
            block, slope = results[rows], upstream[rows].resolve_conj().contiguous()
            for each in reversed(ctx.passes):
                if isinstance(each, Factors):
                    block, slope = _undo_layer([(inverses[at], totals[at]) for at in each.inputs], block, slope)
                elif isinstance(each, Gather):
                    block, slope = _gather(block, each.destinations), _gather(slope, each.destinations)
                else:
                    turns, total = (slope * block.conj()).imag @ each.rates.T, _own(totals[each.input], rows)
                    total += turns.sum_to_size(total.shape)
                    undo = _phases(_own(inverses[each.input], rows), each.rates, block)
                    block, slope = block * undo, slope * undo
            slopes[rows] = slope
        # For y = F x, the gradient g x^H of a unitary F is (g y^H) F.
        pairs = zip(totals, inputs, strict=True)
        return None, slopes, *(total @ each if each.is_complex() else total for total, each in pairs)


def _blocks(vectors: Tensor) -> list[slice]:
    size = max(1, _AMPLITUDES_PER_BLOCK // vectors.shape[1])
    return [slice(start, start + size) for start in range(0, len(vectors), size)]


def _own(values: Tensor, rows: slice) -> Tensor:
    return values if len(values) == 1 else values[rows]


def _gather(block: Tensor, indices: Tensor) -> Tensor:
    return block.gather(1, indices.expand(block.shape)) if block.is_contiguous() else block.T.index_select(0, indices).T


def _phases(angles: Tensor, rates: Tensor, block: Tensor) -> Tensor:
    return phase(angles @ rates) if block.is_contiguous() else phase(rates.T @ angles.T).T


def _layer(factors: list[Tensor], block: Tensor) -> Tensor:
    rows = len(block)
    if block.is_contiguous():
        for factor in reversed(factors):
            block = factor @ block.view(-1, len(factor)).T
        return block.view(-1, rows).T
    block = block.T
    for factor in factors:
        block = block.view(len(factor), -1).T @ factor.T
    return block.view(rows, -1)


def _undo_layer(factors: list[tuple[Tensor, Tensor]], block: Tensor, slope: Tensor) -> tuple[Tensor, Tensor]:
    """`_layer` on both, with the first of each pair. To the second it adds g y^H, summed over the other wires."""
    rows = len(block)
    if block.is_contiguous():
        for inverse, total in reversed(factors):
            block, slope = block.view(-1, len(inverse)).T, slope.view(-1, len(inverse)).T
            total.mT.addmm_(block.T.mH, slope.T)
            block, slope = inverse @ block, inverse @ slope
        return block.view(-1, rows).T, slope.view(-1, rows).T
    block, slope = block.T, slope.T
    for inverse, total in factors:
        block, slope = block.view(len(inverse), -1), slope.view(len(inverse), -1)
        total.addmm_(slope, block.mH)
        block, slope = block.T @ inverse.T, slope.T @ inverse.T
    return block.view(rows, -1), slope.view(rows, -1)
