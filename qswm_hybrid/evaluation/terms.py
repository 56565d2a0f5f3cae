"""The parts that a metric is summed from."""

from typing import NamedTuple, Self

import torch
from torch import Tensor


class Term(NamedTuple):
    """For each window and step, what it adds to a metric's total, and how much it counts.

    The metric is their ratio.
    """

    total: Tensor
    weight: Tensor

    @classmethod
    def of(cls, values: Tensor, present: Tensor) -> Self:
        """The mean of `values` (windows, steps, elements) over the elements that are present."""
        return cls(torch.where(present, values.double(), 0).sum(-1), present.sum(-1).double())

    @classmethod
    def whole(cls, values: Tensor) -> Self:
        """The mean of `values` (windows, steps)."""
        return cls(values.double(), torch.ones_like(values, dtype=torch.float64))

    @property
    def mean(self) -> float:
        return float(self.total.sum() / self.weight.sum())


Terms = dict[str, Term]
