"""The Jacobian of a compiled rollout by the weights of its linear layers."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.kernels.compiled import codes
from qswm_hybrid.support.memory import require_working_memory


def jacobian(outputs: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """Return the derivative of each of `outputs` by each entry of `weights`, along a last axis.

    Args:
        outputs: the only output of a `scan`, (rows, steps, width), taken with gradients enabled.
            What the scan started from counts as constant.
        weights: the matrices and biases of linear layers within its step, each of which acts on one
            vector a row.
    """
    node: Any = outputs.grad_fn
    if not hasattr(node, "kept"):  # it ran in torch
        return _by_autograd(outputs, weights)
    from qswm_hybrid.kernels.compiled.launch import registers, spread  # numba is slow to import
    from qswm_hybrid.kernels.compiled.sensitivities import TILE, run_sensitivities

    step, (program, flat, tape) = node.call[0], node.kept
    traced = node.saved_tensors[-len(step.weights) :]
    *firsts, columns = accumulate((each.numel() for each in weights), initial=0)
    column_of = {each.data_ptr(): first for each, first in zip(weights, firsts, strict=True)}
    offsets = accumulate((size for size, _ in step.weights), initial=0)
    column_at = {
        offset: column_of.get(each.data_ptr(), codes.ABSENT)
        for each, offset in zip(traced, offsets, strict=False)
    }
    ops = program.arrays[0]
    places = np.full((len(ops), 2), codes.ABSENT)
    for index in np.flatnonzero(ops[:, codes.KIND] == codes.LINEAR):
        fields = ops[index, [codes.WEIGHTS, codes.BIAS]].tolist()
        places[index] = [column_at.get(offset, codes.ABSENT) for offset in fields]
    gap = -(-(step.held + program.shown) // TILE) * TILE
    count = -(-columns // TILE) * TILE
    gathered = (step.held + np.arange(program.shown)[:, None] + gap * np.arange(columns)).ravel()
    size = outputs.nbytes * columns
    require_working_memory(size, "The curvature of this model", "Lower hidden or horizon.")
    result = np.empty((*outputs.shape, columns), flat.dtype)

    def task(blocks: tuple[int, int]) -> None:
        links = registers(step.held, gap, dtype=flat.dtype)
        links[:] = 0
        scratch = (
            registers(program.width, dtype=flat.dtype),
            np.zeros_like(flat),
            registers(2, count, gap, dtype=flat.dtype),
            links,
            np.zeros(gap // TILE * (step.held + 1), np.int64),
            gathered,
        )
        run_sensitivities(blocks, program.arrays, flat, tape, places, scratch, result)

    spread(task, len(tape), outputs.shape[1] * gap * (program.work + step.held * count))
    return torch.from_numpy(result)


def _by_autograd(outputs: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """The reference: a gradient is linear in the slopes of the outputs, so differentiate it."""
    slopes = torch.zeros_like(outputs, requires_grad=True)
    parts = torch.autograd.grad(outputs, weights, slopes, create_graph=True)
    gradient = torch.cat([part.flatten() for part in parts])
    columns = [torch.autograd.grad(each, slopes, retain_graph=True)[0] for each in gradient]
    return torch.stack(columns, -1)
