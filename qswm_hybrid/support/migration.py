"""Saved models of earlier formats, as the present format would hold them."""

from typing import Any

import torch
from torch import Tensor


def from_format_1(tensors: dict[str, Tensor], description: dict[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """A dephased channel of format 1 takes its step in the basis in which it dephases."""
    phases = tensors.get("backend.phases")
    if phases is None or not len(phases) or not description["settings"].get("dephased"):
        return tensors, description
    identity = torch.eye(phases.shape[1], dtype=phases.dtype)
    return tensors | {"backend.basis": torch.stack([identity, 0 * identity], -1)}, description
