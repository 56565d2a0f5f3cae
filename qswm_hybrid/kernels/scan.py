"""A step, taken once for each time: by the kernels where they can, and else by a loop in torch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from qswm_hybrid.kernels.program import Step
from qswm_hybrid.kernels.stages import UntraceableError
from qswm_hybrid.kernels.tracing import Columns, Recorder, Traced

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
    body: Body, carry: Sequence[Any], inputs: Sequence[Tensor | None], *, compiled: bool = True
) -> tuple[Sequence[Any], Sequence[Tensor]]:
    """Take `body` along the time axis of `inputs`, and give the last carry and each output as (batch, time, ...).

    Args:
        body: the step. To be compiled, it must do the same at every call, and take and give rows (batch, width).
        carry: what the first step is handed.
        inputs: each (batch, time, width), or None, which the step is handed as it is. There is one step or more.
        compiled: whether the kernels may be tried. They take real tensors of one precision on the CPU.

    >>> def step(carry, inputs):
    ...     total = carry[0] + inputs[0]
    ...     return [total], [2 * total]
    >>> scan(step, [torch.zeros(1, 1)], [torch.ones(1, 3, 1)])[1][0].flatten()
    tensor([2., 4., 6.])
    """
    given = [each for each in inputs if each is not None]
    if compiled and suits_the_kernels([*carry, *given]):
        try:
            return _compiled(body, carry, inputs, given)
        except (UntraceableError, TypeError, AssertionError):  # the last two from code that insists on tensors
            pass
    steps = given[0].shape[1]
    outputs = []
    for now in zip(*([None] * steps if each is None else each.unbind(1) for each in inputs), strict=True):
        carry, shown = body(carry, now)
        outputs.append(shown)
    return carry, [torch.stack(each, 1) for each in zip(*outputs, strict=True)]


def apply(function: Callable[..., Tensor], *rows: Tensor) -> Tensor:
    """`function(*rows)` as one compiled step. Within a step that is being traced, it becomes part of that."""
    if not suits_the_kernels(rows):
        return function(*rows)
    return scan(lambda _, now: ((), [function(*now)]), (), [each[:, None] for each in rows])[1][0][:, 0]


def suits_the_kernels(tensors: Sequence[Any]) -> bool:
    """Whether these are real tensors of one precision on the CPU, and nothing asks for the reference."""
    if not all(isinstance(each, Tensor) and each.is_cpu and each.dtype == tensors[0].dtype for each in tensors):
        return False
    transformed = torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    usable = tensors[0].dtype in (torch.float32, torch.float64) and len(tensors[0]) > 0
    return usable and _compiling.get() and not transformed and not torch.compiler.is_compiling()


def _compiled(
    body: Body, carry: Sequence[Tensor], inputs: Sequence[Tensor | None], given: list[Tensor]
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    from qswm_hybrid.kernels.launch import Compiled, pays  # numba takes a while to import

    every = _joined(given)
    start = _joined(carry) if carry else every.new_empty(len(every), 0)
    if every.ndim != 3 or start.ndim != 2 or len(start) != len(every) or not every.shape[1]:
        raise ValueError(f"A carry of {tuple(start.shape)} doesn't go with inputs of {tuple(every.shape)}.")
    recorder, held = Recorder(start), [each.shape[1] for each in carry]
    whole = Traced(recorder, Columns(0, 0, start.shape[1] + every.shape[2]))
    parts = whole.split([*held, *(each.shape[2] for each in given)], 1)
    standing = iter(parts[len(held) :])
    undrawn = torch.get_rng_state().numpy().tobytes()
    results = body(parts[: len(held)], [None if each is None else next(standing) for each in inputs])
    if torch.get_rng_state().numpy().tobytes() != undrawn:
        raise UntraceableError  # one trace would give every step the same random numbers
    carried, shown = (tuple(map(recorder.columns, each)) for each in results)
    if [stop - first for _, first, stop in carried] != held:
        raise UntraceableError  # a carry that changes its width
    learning = torch.is_grad_enabled()
    weights = tuple((weight.numel(), learning and weight.requires_grad) for weight in recorder.weights)
    inputs_learn = learning and every.requires_grad
    step = Step(start.shape[1], every.shape[2], tuple(recorder.entries), carried, shown, weights, inputs_learn)
    keep = learning and (inputs_learn or start.requires_grad or any(learns for _, learns in weights))
    if not pays(step, every, keep):
        raise UntraceableError
    last, outputs = Compiled.apply(step, keep, start, every, *recorder.weights)
    return _apart(last, held), _apart(outputs, [stop - first for _, first, stop in shown])


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), -1)


def _apart(whole: Tensor, widths: list[int]) -> Sequence[Tensor]:
    return [whole] * len(widths) if len(widths) < 2 else whole.split(widths, -1)
