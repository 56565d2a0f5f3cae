"""A density operator under CPTP channels, read out by a POVM."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from qswm_hybrid.backends.base import Backend, TaskShape
from qswm_hybrid.errors import QSWMError
from qswm_hybrid.networks.layers import weights
from qswm_hybrid.quantum.channels import apply_kraus, isometry, kraus_operators, rotate_phases, transfer_matrix
from qswm_hybrid.quantum.states import from_coordinates, mixture, normalise, to_complex, to_coordinates
from qswm_hybrid.settings import checked

# A transfer matrix takes one real product of dim^4 steps, Kraus operators several complex ones of dim^3.
_LARGEST_TRANSFER_DIM = 16


class Mixed(NamedTuple):
    """The coordinates of rho, (batch, dim^2), with the channels and the POVM's coordinates, (dim^2, outcomes)."""

    rho: Tensor
    channels: Tensor
    povm: Tensor


class Channel(Backend[Mixed]):
    """rho' = sum_k K_k rho K_k^H, and the heads see p_m = tr(M_m rho).

    Whitening makes sum K^H K = 1 and sum M = 1 for any weights. Each discrete action has a channel of its own. Each
    entry a_j of any other action turns the phases, diag(exp(i a_j w_j)), before a channel of its own.

    Args:
        dim: the size of the Hilbert space.
        kraus: Kraus operators a channel; 1 makes it unitary.
        outcomes: rank-one effects in the POVM; the default dim^2 is enough to tell all states apart.
    """

    @checked
    def __init__(
        self,
        task: TaskShape,
        *,
        dim: PositiveInt | None = None,
        kraus: PositiveInt = 4,
        outcomes: PositiveInt | None = None,
    ) -> None:
        super().__init__()
        self.dim = dim = dim or task.default_mixed_dim
        self.feature_size = outcomes = outcomes or min(dim**2, max(256, dim))
        if outcomes < dim:
            raise QSWMError(f"A POVM of rank-one effects needs outcomes >= dim = {dim}, not {outcomes}.")
        self.settings = {"dim": dim, "kraus": kraus, "outcomes": outcomes}
        self.evidence_size = 2 * dim * math.ceil(dim / 2)
        self.rate = task.step_size
        self.operators = weights(max(task.action_size, 1), kraus, dim, dim, 2, scale=0.3 / dim**0.5)
        self.phases = weights(0 if task.discrete_actions else task.action_size, dim, scale=0.5)
        self.effects = weights(outcomes, dim, 2, scale=0.3)

    def kraus(self) -> Tensor:
        """The Kraus operators, of shape (channels, kraus, dim, dim)."""
        operators = to_complex(self.operators)
        identity = torch.eye(self.dim, device=operators.device)
        first = identity + self.rate * operators[:, :1]
        return kraus_operators(torch.cat([first, self.rate**0.5 * operators[:, 1:]], 1))

    def povm(self) -> Tensor:
        """The effects M_m, of shape (outcomes, dim, dim)."""
        return mixture(isometry(to_complex(self.effects)).conj().unsqueeze(-1))

    def initial(self, batch: int) -> Mixed:
        kraus = self.kraus()
        channels = transfer_matrix(kraus).mT if self.dim <= _LARGEST_TRANSFER_DIM else kraus
        ground = self.effects.new_zeros(batch, self.dim**2)
        ground[:, 0] = 1
        return Mixed(ground, channels, to_coordinates(self.povm()).T)

    def observe(self, state: Mixed, evidence: Tensor) -> Mixed:
        factor = to_complex(normalise(evidence).unflatten(-1, (self.dim, -1, 2)))
        return state._replace(rho=to_coordinates(mixture(factor)))

    def _through(self, channel: Tensor, rho: Tensor) -> Tensor:
        return to_coordinates(apply_kraus(channel, from_coordinates(rho))) if channel.is_complex() else rho @ channel

    def step(self, state: Mixed, action: Tensor) -> Mixed:
        rho = state.rho
        if len(self.phases):
            angles = (self.rate * action).T[..., None] * self.phases[:, None]
            for turn, channel in zip(angles, state.channels, strict=True):
                rho = self._through(channel, rotate_phases(rho, turn))
        elif not action.shape[-1]:
            rho = self._through(state.channels[0], rho)
        elif state.channels.is_complex():
            rho = self._through(state.channels[action.argmax(-1)], rho)
        else:
            rho = ((rho @ state.channels) * action.T[..., None]).sum(0)
        trace = rho.detach()[:, :: self.dim + 1].sum(-1, keepdim=True)  # 1, but for rounding that would add up
        return state._replace(rho=rho / trace)

    def readout(self, state: Mixed) -> Tensor:
        return self.feature_size * (state.rho @ state.povm) - 1

    def select(self, state: Mixed, indices: Tensor) -> Mixed:
        return state._replace(rho=state.rho[indices])

    def density_matrix(self, state: Mixed) -> Tensor:
        """rho."""
        return from_coordinates(state.rho)

    def step_parameters(self) -> Iterator[nn.Parameter]:
        return iter([self.operators, self.phases])
