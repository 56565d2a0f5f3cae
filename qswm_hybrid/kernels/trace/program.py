"""A traced step as the arrays that the kernels read, and as a function in plain torch."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.kernels.compiled import codes
from qswm_hybrid.kernels.trace.stages import Blend, Code
from qswm_hybrid.kernels.trace.tracing import Columns, Entry

_COPY = Blend().code()


class Step(NamedTuple):
    """What a trace found, but for the weights' values.

    Each stage has checked its sizes, so every index is in range.

    Attributes:
        held, given: the widths of what is carried in, and of the inputs.
        entries: the stages in order.
        carried, shown: what is carried out, and the outputs.
        weights: the size of each tensor of weights, and whether it needs a gradient.
        inputs_learn: whether the inputs need one.
    """

    held: int
    given: int
    entries: tuple[Entry, ...]
    carried: tuple[Columns, ...]
    shown: tuple[Columns, ...]
    weights: tuple[tuple[int, bool], ...]
    inputs_learn: bool

    def replay(
        self, carry: Tensor, inputs: Tensor, weights: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """What the kernels compute, by each stage's reference."""
        outputs = []
        for now in inputs.unbind(1):
            values = [torch.cat([carry, now], 1)]
            for stage, operands, own, _ in self.entries:
                parts = _parts(values, operands)
                values.append(
                    torch.cat(parts, 1)
                    if stage is None
                    else stage.reference(*parts, *(weights[i] for i in own))
                )
            carry = torch.cat([now[:, :0], *_parts(values, self.carried)], 1)
            outputs.append(torch.cat([now[:, :0], *_parts(values, self.shown)], 1))
        return carry, torch.stack(outputs, 1)


def _parts(values: list[Tensor], places: Sequence[Columns]) -> list[Tensor]:
    return [values[value][:, start:stop] for value, start, stop in places]


class Program(NamedTuple):
    """`arrays` are the instructions, the ports, and the integers and numbers that instructions
    read.
    """

    arrays: tuple[np.ndarray, ...]
    width: int
    shown: int
    work: int


@lru_cache(maxsize=256)
def assemble(step: Step, dtype: np.dtype) -> Program:
    """Give each value its registers, and each stage its instruction."""
    firsts, width, work = [0], step.held + step.given, 0
    places = [0, *accumulate(size for size, _ in step.weights)]
    ops: list[np.ndarray] = []
    integers, numbers = [np.empty(0, np.int64)], [np.empty(0)]
    used = [0, 0]

    def instruct(
        code: Code, result: int, size: int, operands: Sequence[Columns], weights: Sequence[int]
    ) -> None:
        op = np.zeros(codes.FIELDS, np.int64)
        op[[codes.KIND, codes.Y, codes.Y_WIDTH, codes.BIAS]] = code.kind, result, size, codes.ABSENT
        for field, (value, start, stop) in zip((codes.X, codes.Z), operands, strict=False):
            op[field : field + 2] = firsts[value] + start, stop - start
        op[codes.WEIGHTS : codes.WEIGHTS + len(weights)] = [places[index] for index in weights]
        op[[codes.INTEGERS, codes.NUMBERS]] = used
        op[codes.X_LEARNS] = (
            step.inputs_learn or operands[0].value > 0 or operands[0].start < step.held
        )
        op[codes.WEIGHTS_LEARN] = any(step.weights[index][1] for index in weights)
        ops.append(op)
        integers.append(np.asarray(code.integers, np.int64))
        numbers.append(np.asarray(code.numbers, float))
        used[:] = used[0] + len(code.integers), used[1] + len(code.numbers)

    for stage, operands, weights, size in step.entries:
        firsts.append(width)
        if stage is None:
            for part in operands:
                instruct(_COPY, width, part.stop - part.start, [part], ())
                width += part.stop - part.start
        else:
            code = stage.code()
            instruct(code, width, size, operands, weights)
            width += size + code.spare
            work += (
                code.work
                + size
                + len(code.integers)
                + sum(step.weights[index][0] for index in weights)
            )
    ports = [
        firsts[value] + column
        for value, start, stop in (*step.carried, *step.shown)
        for column in range(start, stop)
    ]
    arrays = (
        np.array(ops, np.int64).reshape(-1, codes.FIELDS),
        np.array(ports, np.int64),
        np.concatenate(integers),
        np.concatenate(numbers).astype(dtype),
    )
    # an odd width spreads the steps over the cache
    return Program(arrays, width | 1, len(ports) - step.held, work)
