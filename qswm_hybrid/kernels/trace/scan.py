"""A step, taken once for each time: by the kernels where they can, and else by a loop in torch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from qswm_hybrid.kernels.trace.program import Step
from qswm_hybrid.kernels.trace.stages import UntraceableError
from qswm_hybrid.kernels.trace.tracing import Columns, Recorder, Traced

Body = Callable[[Sequence[Any], Sequence[Any]], tuple[Sequence[Any], Sequence[Tensor]]]
"""(what is carried in, this step's inputs) -> (what is carried out, this step's outputs)."""

_compiling: ContextVar[bool] = ContextVar("compiling", default=True)


@contextmanager
def reference() -> Iterator[None]:
    """While entered, everything runs in plain torch."""
    token = _compiling.set(False)
    try:
        yield
    finally:
        _compiling.reset(token)


def scan(
    body: Body,
    carry: Sequence[Any],
    inputs: Sequence[Tensor | None],
    *,
    compiled: bool = True,
) -> tuple[Sequence[Any], Sequence[Tensor]]:
    """Take `body` along the time axis of `inputs`, and give the last carry and each output as
    (batch, time, ...).

    Args:
        body: the step. To be compiled, it must do the same at every call, and take and give rows
            (batch, width).
        carry: what the first step is handed.
        inputs: each (batch, time, width), or None, which the step is handed as it is. There is one
            step or more.
        compiled: whether the kernels may be tried. They take real tensors of one precision on the
            CPU.

    >>> def step(carry, inputs):
    ...     total = carry[0] + inputs[0]
    ...     return [total], [2 * total]
    >>> scan(step, [torch.zeros(1, 1)], [torch.ones(1, 3, 1)])[1][0].flatten()
    tensor([2., 4., 6.])
    """
    given = [each for each in inputs if each is not None]
    if compiled and suits_the_kernels([*carry, *given]):
        with suppress(UntraceableError):
            return _compiled(body, carry, inputs, axes=3)
    steps = given[0].shape[1]
    outputs = []
    for now in zip(
        *([None] * steps if each is None else each.unbind(1) for each in inputs), strict=True
    ):
        carry, shown = body(carry, now)
        outputs.append(shown)
    return carry, [torch.stack(each, 1) for each in zip(*outputs, strict=True)]


def apply(function: Callable[..., Tensor], *rows: Tensor) -> Tensor:
    """`function(*rows)` as one compiled step.

    Within a step that is being traced, it becomes part of that.
    """
    if suits_the_kernels(rows):
        with suppress(UntraceableError):
            return _compiled(lambda _, now: ((), [function(*now)]), (), rows, axes=2)[1][0]
    return function(*rows)


def suits_the_kernels(tensors: Sequence[Any]) -> bool:
    """Whether these are real tensors of one precision on the CPU, and nothing asks for the
    reference.
    """
    first = tensors[0]
    if not all(
        isinstance(each, Tensor) and each.is_cpu and each.dtype == first.dtype for each in tensors
    ):
        return False
    transformed = (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )
    usable = first.dtype in (torch.float32, torch.float64) and len(first) > 0
    return usable and _compiling.get() and not transformed and not torch.compiler.is_compiling()


def _compiled(
    body: Body, carry: Sequence[Tensor], inputs: Sequence[Tensor | None], axes: int
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """Run the steps by the kernels.

    Inputs of two `axes` have none for time. They make a single step, whose outputs have none
    either.
    """
    from qswm_hybrid.kernels.compiled.launch import run  # numba takes a while to import

    given = [each for each in inputs if each is not None]
    leading = given[0].shape[:-1]
    inputs_agree = all(each.shape[:-1] == leading for each in given)
    carry_agrees = all(each.shape[:-1] == leading[:1] for each in carry)
    if len(leading) != axes - 1 or 0 in leading or not (inputs_agree and carry_agrees):
        raise ValueError(
            f"A carry of {[tuple(each.shape) for each in carry]} doesn't go with inputs of "
            f"{[tuple(each.shape) for each in given]}."
        )
    held = [each.shape[-1] for each in carry]
    slots = [None if each is None else each.shape[-1] for each in inputs]
    inputs_learn = torch.is_grad_enabled() and any(each.requires_grad for each in given)
    step, weights = stages_of(body, held, slots, given[0].dtype, inputs_learn)
    last, outputs = run(step, carry, given, weights)
    return _apart(last, held), _apart(outputs, [stop - first for _, first, stop in step.shown])


def stages_of(
    body: Body,
    held: list[int],
    slots: Sequence[int | None],
    dtype: torch.dtype,
    inputs_learn: bool = False,
) -> tuple[Step, list[Tensor]]:
    """Run a body on stand-ins, to find its stages and their weights.

    Args:
        body: the step.
        held: the width of each part of its carry.
        slots: the width of each input, or None for one that isn't given.
        dtype: the precision of all of them.
        inputs_learn: whether an input needs a gradient.
    """
    widths = [width for width in slots if width is not None]
    recorder = Recorder(dtype)
    ends = pairwise(accumulate([*held, *widths], initial=0))
    parts = (Traced(recorder, Columns(0, start, stop)) for start, stop in ends)
    carry = [next(parts) for _ in held]
    now = [None if width is None else next(parts) for width in slots]
    try:
        results = body(carry, now)
    except TypeError as error:
        if recorder.batch.needed:  # in `ones(batch, 2)`, torch replaces our refusal by its own
            raise UntraceableError from error
        raise
    carried, shown = (tuple(map(recorder.columns, each)) for each in results)
    if [stop - first for _, first, stop in carried] != held:
        raise UntraceableError  # a carry that changes its width
    entries, weights = tuple(recorder.entries), recorder.weights
    learning = torch.is_grad_enabled()
    sizes = tuple([(each.numel(), learning and each.requires_grad) for each in weights])
    return Step(sum(held), sum(widths), entries, carried, shown, sizes, inputs_learn), weights


def _apart(whole: Tensor, widths: list[int]) -> Sequence[Tensor]:
    return [whole] * len(widths) if len(widths) < 2 else whole.split(widths, -1)
