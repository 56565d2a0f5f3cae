"""What the heads see of a register's outcomes. All of it comes from measuring every qubit along Z."""

from typing import Literal

import torch
from torch import Tensor

ReadoutName = Literal["probabilities", "z", "zz"]


def feature_count(readout: ReadoutName, qubits: int) -> int:
    """The width of `features`."""
    return {"probabilities": 2**qubits, "z": qubits, "zz": qubits * (qubits + 1) // 2}[readout]


def feature_rule(readout: ReadoutName, size: int) -> str:
    """In words, how `size` features follow from the codes that the shots give."""
    if readout == "probabilities":
        return f"feature m is {size} p - 1, where p is the share of shots whose code mod {size} is m"
    rule = "the features are the mean of Z_i for each measured qubit in turn, the highest bit of the code first"
    return rule + (", then that of Z_i Z_j for (i, j) = (0, 1), (0, 2), ..., (1, 2), ..." if readout == "zz" else "")


def features(readout: ReadoutName, probabilities: Tensor) -> Tensor:
    """Numbers of order one, from outcome probabilities p of shape (batch, dim).

    probabilities   dim p - 1
    z               <Z_i> for each wire
    zz              those, then <Z_i Z_j> for (i, j) = (0, 1), (0, 2), ..., (1, 2), ...
    """
    dim, device = probabilities.shape[-1], probabilities.device
    if readout == "probabilities":
        return dim * probabilities - 1
    qubits = dim.bit_length() - 1
    signs = 1 - 2 * (torch.arange(dim, device=device)[:, None] >> torch.arange(qubits, device=device).flip(0) & 1)
    if readout == "zz":
        first, second = torch.triu_indices(qubits, qubits, 1, device=device)
        signs = torch.cat([signs, signs[:, first] * signs[:, second]], 1)
    return probabilities @ signs.to(probabilities)
