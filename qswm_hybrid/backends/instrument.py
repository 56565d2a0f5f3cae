"""A quantum instrument: the whole model is a state and its Kraus operators."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from qswm_hybrid.backends.base import TaskShape
from qswm_hybrid.backends.sequence import Branches, Operators, SequenceBackend
from qswm_hybrid.networks.layers import require_weights, weights
from qswm_hybrid.quantum.channels import kraus_operators, transfer_matrix
from qswm_hybrid.quantum.processes import Process
from qswm_hybrid.quantum.states import from_coordinates, mixture, normalise, to_complex, to_coordinates
from qswm_hybrid.settings import checked


def _kraus(moves: Tensor) -> Tensor:
    operators = to_complex(moves)
    return kraus_operators(operators.flatten(-4, -3)).reshape(operators.shape)


def _initial(start: Tensor) -> Tensor:
    return mixture(to_complex(normalise(start.flatten(-3)).reshape(start.shape)))


class Instrument(SequenceBackend):
    """p(o | rho, a) = tr rho' with rho' = sum_k K_aok rho K_aok^H, and sum_ok K^H K = 1 for any weights.

    Args:
        dim: the size of the Hilbert space.
        kraus: Kraus operators for each action and outcome; by default `dim`, which can emulate any `hmm` of that size.
    """

    @checked
    def __init__(self, task: TaskShape, *, dim: PositiveInt = 2, kraus: PositiveInt | None = None) -> None:
        super().__init__(task)
        self.dim, self.settings = dim, {"dim": dim, "kraus": kraus or dim}
        require_weights(self.instruments, self.feature_size, dim**2, dim**2)
        self.start = weights(dim, dim, 2, scale=1)
        self.moves = weights(self.instruments, self.feature_size, kraus or dim, dim, dim, 2, scale=1)

    def form(self, start: Tensor, moves: Tensor) -> Operators:
        trace = torch.eye(self.dim).flatten().to(start)
        return Operators(transfer_matrix(_kraus(moves)), to_coordinates(_initial(start)), trace)

    def process(self) -> Process:
        return Process(_kraus(self.moves.detach().double().cpu()), _initial(self.start.detach().double().cpu()))

    @torch.no_grad()
    def become(self, process: Process) -> None:
        """Take the weights of a process of the same sizes."""
        populations, basis = torch.linalg.eigh(process.initial)
        self.start.copy_(torch.view_as_real(basis * populations.clamp(min=0).sqrt()))
        self.moves.copy_(torch.view_as_real(process.kraus.resolve_conj()))

    def density_matrix(self, state: Branches) -> Tensor:
        """The sum of the branches."""
        return from_coordinates(state.states.sum(1))
