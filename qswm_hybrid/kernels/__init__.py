"""Whole rollouts in one compiled call.

A step is an ordinary function of rows, (batch, width). It may use torch's arithmetic, `torch.cat`,
slices of columns, linear layers, the usual activations, and the stages that are named here. Given
tensors it runs in plain torch, which is the reference. `scan` runs it once on stand-ins to get its
list of stages, and hands that list to the kernels.
"""

from qswm_hybrid.kernels.trace.scan import apply, reference, scan
from qswm_hybrid.kernels.trace.stages import (
    Table,
    linear,
    mix,
    normalise,
    outer,
    products,
    unit_circle,
)

__all__ = [
    "Table",
    "apply",
    "linear",
    "mix",
    "normalise",
    "outer",
    "products",
    "reference",
    "scan",
    "unit_circle",
]
