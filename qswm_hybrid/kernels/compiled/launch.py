"""Calling the kernels from torch: memory, threads and the gradient."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.kernels.compiled.codes import LANES
from qswm_hybrid.kernels.compiled.machine import run_backward, run_forward
from qswm_hybrid.kernels.trace.program import Program, Step, assemble
from qswm_hybrid.kernels.trace.stages import UntraceableError
from qswm_hybrid.support.memory import require_working_memory

Result = TypeVar("Result")
Call = tuple[Step, bool, list[int], list[int]]
"""A step, whether to keep a tape, and the widths of the parts of its carry and of its inputs."""

_LARGEST_TAPE = 2**29  # bytes
_ALIGNMENT = 64  # bytes: a register that straddles two lines of the cache takes twice as long
_SLOPES_KEPT = 2**13  # registers
_ALWAYS_PAYS = 2**20  # products in a step, below which torch spends its time dispatching
_WORTH_A_THREAD = 2**21  # instructions on registers, about half a millisecond


def registers(*shape: int, dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * LANES * dtype.itemsize
    require_working_memory(size, "This rollout", "Lower the batch size, the horizon or dim.")
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.__array_interface__["data"][0] % _ALIGNMENT
    return np.ndarray((*shape, LANES), dtype, memory, start)


def _array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.detach().numpy())


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Side by side, in the order of memory that the kernels read."""
    return np.ascontiguousarray(parts[0] if len(parts) == 1 else np.concatenate(parts, -1))


def _apart(whole: np.ndarray, widths: Sequence[int]) -> list[np.ndarray]:
    return [whole[..., start:stop] for start, stop in pairwise(accumulate(widths, initial=0))]


def spread(task: Callable[[tuple[int, int]], Result], blocks: int, work: int) -> list[Result]:
    """Run `task` on ranges of blocks, in as many threads as torch may use and a block's `work`
    makes worthwhile.
    """
    threads = min(torch.get_num_threads(), blocks, blocks * work // _WORTH_A_THREAD)
    if threads < 2:
        return [task((0, blocks))]
    first, *others = pairwise(blocks * share // threads for share in range(threads + 1))
    with ThreadPoolExecutor(len(others)) as pool:
        rest = pool.map(task, others)
        return [task(first), *rest]


def _pays(step: Step, program: Program, rows: int, steps: int, keep: bool) -> bool:
    """Whether the kernels should be quicker than torch, by a count in nanoseconds of what each does
    for a step.

    They lose where most lanes of a wide network are empty, and where many rows move in and out for
    little work.
    """
    weights = sum(size for size, _ in step.weights)
    if rows * weights < _ALWAYS_PAYS and weights < _ALWAYS_PAYS // LANES:
        return True
    entries = program.work - weights
    if 4 * entries > weights:  # torch keeps up only in matrix products
        return True
    moved = step.given + program.shown + 2 * step.held / steps
    lanes_summed = keep * math.ceil(steps / 16) / steps
    block = weights * (0.17 + 0.4 * lanes_summed) + 2 * entries + 24 * moved
    return math.ceil(rows / LANES) * block < 5000 * len(step.entries) + (rows + 3) * (
        0.022 * weights + 0.5 * entries
    )


def run(
    step: Step, carry: Sequence[Tensor], inputs: Sequence[Tensor], weights: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the last carry, and the outputs of all steps.

    A rollout whose tape would be too long goes span by span, and keeps only the carry between them.

    Raises:
        UntraceableError: torch would be quicker.
    """
    held, widths = ([each.shape[-1] for each in parts] for parts in (carry, inputs))
    tensors = *carry, *inputs, *weights
    keep = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    dtype = inputs[0].numpy(force=True).dtype
    program = assemble(step, dtype)
    rows, steps = len(inputs[0]), math.prod(inputs[0].shape[1:-1])
    if not _pays(step, program, rows, steps, keep):
        raise UntraceableError
    step_bytes = math.ceil(rows / LANES) * LANES * program.width * dtype.itemsize
    span = max(1, _LARGEST_TAPE // step_bytes)
    if not keep or steps <= span:
        return Compiled.apply((step, keep, held, widths), *tensors)
    outputs = []
    for part in zip(*(each.split(span, 1) for each in inputs), strict=True):
        last, shown = Compiled.apply((step, False, held, widths), *carry, *part, *weights)
        carry = last.split(held, 1) if held else ()
        outputs.append(shown)
    return last, torch.cat(outputs, 1)


class Compiled(torch.autograd.Function):
    """From the parts of the carry, those of the inputs and the weights, to what `run` returns.

    The parts are joined here, as each operation outside would add a node to torch's graph. Inputs
    without an axis of time are one step. A tape that wasn't kept is formed again for the gradient.
    """

    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        ctx.call = call
        results, ctx.kept = _forward(call, tensors, keep=call[1])
        ctx.save_for_backward(*tensors)
        return results

    @staticmethod
    def backward(ctx: Any, last: Tensor, outputs: Tensor) -> tuple[Tensor | None, ...]:
        step, keep, held, widths = call = ctx.call
        tensors = ctx.saved_tensors
        batched = any(map(torch._C._functorch.is_legacy_batchedtensor, (last, outputs)))
        if torch.is_grad_enabled() or batched:
            return None, *_differentiable(call, tensors, (last, outputs))
        program, flat, tape = ctx.kept if keep else _forward(call, tensors, keep=True)[1]
        shown = _array(outputs).reshape(last.shape[0], tape.shape[1], program.shown)
        carry, inputs, gradient = _slopes(step, program, flat, tape, _array(last), shown)
        sizes = [size for size, _ in step.weights]
        slopes = *_apart(carry, held), *_apart(inputs, widths), *_apart(gradient, sizes)
        wanted = zip(slopes, tensors, ctx.needs_input_grad[1:], strict=True)
        return None, *[
            torch.from_numpy(slope.reshape(of.shape)) if learns else None
            for slope, of, learns in wanted
        ]


def _forward(
    call: Call, tensors: Sequence[Tensor], keep: bool
) -> tuple[tuple[Tensor, Tensor], tuple[Program, np.ndarray, Any]]:
    """Return the results, and for the backward pass the program, its weights and any tape."""
    step = call[0]
    carry, inputs, weights = _grouped(call, [tensor.numpy(force=True) for tensor in tensors])
    dtype, leading = inputs[0].dtype, inputs[0].shape[:-1]
    rows, steps = leading[0], math.prod(leading[1:])
    start = _joined([np.empty((rows, 0), dtype), *carry])
    given = _joined(inputs).reshape(rows, steps, step.given)
    program = assemble(step, dtype)
    flat = np.concatenate([np.empty(0, dtype), *weights], axis=None)
    blocks = -(-rows // LANES)
    tape = registers(blocks, steps, program.width, dtype=dtype) if keep else None
    last, outputs = np.empty_like(start), np.empty((rows, steps, program.shown), dtype)

    def task(some: tuple[int, int]) -> None:
        memory = registers(1, min(2, steps), program.width, dtype=dtype) if tape is None else tape
        run_forward(some, program.arrays, flat, memory, start, given, last, outputs)

    spread(task, blocks, steps * program.work)
    shown = outputs.reshape(*leading, program.shown)
    return (torch.from_numpy(last), torch.from_numpy(shown)), (program, flat, tape)


def _grouped(call: Call, parts: list[Result]) -> tuple[list[Result], list[Result], list[Result]]:
    """Those of the carry, those of the inputs, and the weights."""
    _, _, held, widths = call
    first_input, first_weight = len(held), len(held) + len(widths)
    return parts[:first_input], parts[first_input:first_weight], parts[first_weight:]


def _slopes(
    step: Step,
    program: Program,
    flat: np.ndarray,
    tape: np.ndarray,
    last: np.ndarray,
    outputs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, steps, _ = outputs.shape
    carry = np.empty_like(last)
    inputs = np.empty((rows, steps, step.given * step.inputs_learn), last.dtype)
    slots = min(steps, max(2, _SLOPES_KEPT // program.width, 16 * (program.width < _SLOPES_KEPT)))

    def task(some: tuple[int, int]) -> np.ndarray:
        scratch = registers(slots, program.width, dtype=last.dtype)
        gradient = np.zeros(flat.shape, flat.dtype)
        run_backward(
            some, program.arrays, flat, tape, scratch, gradient, carry, inputs, last, outputs
        )
        return gradient

    first, *others = spread(task, len(tape), 2 * steps * program.work)
    return carry, inputs, sum(others, first)


@torch.enable_grad()
def _differentiable(
    call: Call, tensors: Sequence[Tensor], slopes: tuple[Tensor, Tensor]
) -> list[Tensor | None]:
    """The gradient by the reference, which has a gradient of its own."""
    # apart, though one may have been made from another
    own = [tensor.view_as(tensor) for tensor in tensors]
    carry, inputs, weights = _grouped(call, own)
    given = torch.cat(inputs, -1)
    timed = given if given.ndim == 3 else given[:, None]
    last, outputs = call[0].replay(torch.cat([timed[:, 0, :0], *carry], 1), timed, weights)
    pairs = zip((last, outputs.view_as(slopes[1])), slopes, strict=True)
    results, slopes = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
    wanted = [tensor for tensor in own if tensor.requires_grad]
    found = iter(torch.autograd.grad(results, wanted, slopes, create_graph=True, allow_unused=True))
    return [next(found) if tensor.requires_grad else None for tensor in own]
