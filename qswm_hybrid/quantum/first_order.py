"""Refusing second derivatives where a backward pass is written by hand."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from qswm_hybrid.support.errors import QSWMError


def first_order(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Make `backward` raise if it is asked for a graph.

    Torch's `once_differentiable` doesn't serve, as `hessian` and `jvp` take the part that it cuts off for zero.
    """

    @wraps(backward)
    def guarded(*args: Any) -> Any:
        if torch.is_grad_enabled():
            raise QSWMError(
                "This model gives first derivatives only, so create_graph=True can't be used. "
                "For second derivatives of a circuit, use on('default.qubit', gradient='backprop')."
            )
        return backward(*args)

    return guarded
