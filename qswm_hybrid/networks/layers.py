"""Weights and perceptrons, refused before they are allocated if they could never be trained."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory

Activation = Literal["silu", "relu", "tanh"]
ACTIVATIONS = {"silu": nn.SiLU, "relu": nn.ReLU, "tanh": nn.Tanh}

# Training holds a weight, its gradient, Adam's two moments and the best copy so far, and needs room
# to work.
_BYTES_A_WEIGHT = 4 * 8

_allowance: ContextVar[float] = ContextVar("allowance", default=math.inf)


@contextmanager
def rebuilding(stored: int) -> Iterator[None]:
    """While a model is built to take `stored` numbers from a file, refuse sizes that ask for far
    more in all.
    """
    token = _allowance.set(2 * stored + 2**12)  # not everything that is counted is stored
    try:
        yield
    finally:
        _allowance.reset(token)


def is_rebuilding() -> bool:
    """Return whether the weights that are being made will be replaced by those of a file."""
    return _allowance.get() < math.inf


def require_trainable(*shape: int) -> None:
    """Refuse a tensor that is too large to train on this machine."""
    count = min(math.prod(shape), 10**300)
    require_memory(
        count * _BYTES_A_WEIGHT,
        f"Training {count:.3g} weights",
        "Choose a smaller dim, history or hidden.",
    )


def require_weights(*shape: int) -> None:
    """Refuse weights that are about to be made, if they can't be trained, or outgrow a file (see
    `rebuilding`).
    """
    if (left := _allowance.get()) < math.inf:
        if math.prod(shape) > left:
            raise QSWMError("its settings and spaces ask for more weights than the file holds.")
        _allowance.set(left - math.prod(shape))
    require_trainable(*shape)


def weights(*shape: int, scale: float) -> nn.Parameter:
    """Normally distributed weights with standard deviation `scale`."""
    require_weights(*shape)
    return nn.Parameter(torch.randn(shape) * scale)


class Shortcut(nn.Module):
    """A network and a linear map, summed.

    What is linear in a system then needs no hidden unit, and extrapolates.
    """

    def __init__(self, network: nn.Module, inputs: int, outputs: int) -> None:
        super().__init__()
        require_weights(inputs, outputs)
        self.network = network
        self.direct = nn.Linear(inputs, outputs, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs) + self.direct(inputs)


def perceptron(
    sizes: Sequence[int], activation: Activation = "silu", shortcut: bool = False
) -> nn.Sequential:
    """Linear layers of the given widths, from input to output, with activations between them."""
    require_weights(sum(map(math.prod, pairwise(sizes))))
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), ACTIVATIONS[activation]()]
    network = nn.Sequential(*layers[:-1])
    return (
        nn.Sequential(Shortcut(network, sizes[0], sizes[-1]))
        if shortcut and len(sizes) > 2
        else network
    )
