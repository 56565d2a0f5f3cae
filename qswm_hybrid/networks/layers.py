"""Weights and perceptrons, refused before they are allocated if they could never be trained."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import nn

from qswm_hybrid.memory import require_memory

Activation = Literal["silu", "relu", "tanh"]
_ACTIVATIONS = {"silu": nn.SiLU, "relu": nn.ReLU, "tanh": nn.Tanh}

# Training holds a weight, its gradient, Adam's two moments and the best copy so far, and needs room to work.
_BYTES_A_WEIGHT = 4 * 8


def require_weights(*shape: int) -> None:
    """Refuse a tensor of weights that is too large to train on this machine."""
    size = min(math.prod(shape) * _BYTES_A_WEIGHT, 10**300)
    require_memory(size, f"Training weights of shape {shape}", "Choose a smaller dim, history or hidden.")


def weights(*shape: int, scale: float) -> nn.Parameter:
    """Normally distributed weights with standard deviation `scale`."""
    require_weights(*shape)
    return nn.Parameter(torch.randn(shape) * scale)


def perceptron(sizes: Sequence[int], activation: Activation = "silu") -> nn.Sequential:
    """Linear layers of the given widths, from input to output, with an activation between each two."""
    for shape in pairwise(sizes):
        require_weights(*shape)
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), _ACTIVATIONS[activation]()]
    return nn.Sequential(*layers[:-1])
