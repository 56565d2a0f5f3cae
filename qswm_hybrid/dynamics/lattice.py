"""One small register for each site of a lattice, fed by its neighbourhood, with weights that all
sites share.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor

from qswm_hybrid.dynamics.encoders import Mode, Network, Window
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.networks.shaped import Form, Sight
from qswm_hybrid.networks.symbols import Categories
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory

Boundary = Literal["periodic", "zeros", "open"]


@lru_cache(maxsize=4)
def neighbours(lattice: tuple[int, ...], radius: int, periodic: bool) -> Tensor:
    """Each site's neighbourhood as indices of sites, (sites, (2 radius + 1)^axes).

    Beyond an edge, `sites` itself.
    """
    sizes = torch.tensor(lattice)
    places = torch.cartesian_prod(*map(torch.arange, lattice)).reshape(-1, 1, len(lattice))
    offsets = torch.cartesian_prod(*[torch.arange(-radius, radius + 1)] * len(lattice)).reshape(
        -1, len(lattice)
    )
    around = places + offsets
    strides = torch.tensor([math.prod(lattice[axis + 1 :]) for axis in range(len(lattice))])
    indices = (around % sizes * strides).sum(-1)
    return (
        indices
        if periodic
        else indices.masked_fill((around % sizes != around).any(-1), len(places))
    )


class Neighbourhoods(Window):
    """The same window at every site of a lattice of any size, over the sites within `radius` on
    every axis.

        rho_i = E(h_j for |j - i| <= radius),   o'_i ~ M(T_a(rho_i))

    `observations` is the codec of one site. Beyond an edge lies the opposite edge ("periodic"), the
    value 0 ("zeros"), or nothing ("open"): the network is then told which neighbours are missing,
    and learns what an end does.
    """

    refuses: Mapping[Mode, str] = {
        "latent": "With a radius, mode must be 'reencode', not 'latent': a site's register hears "
        "of its neighbours only through what is decoded and encoded again."
    }

    def __init__(
        self,
        observations: Codec,
        actions: Codec,
        network: Network,
        *,
        history: int,
        gaps: bool,
        foresight: bool,
        radius: int,
        lattice_axes: int,
        boundary: Boundary,
    ) -> None:
        if boundary == "zeros" and isinstance(observations, Categories):
            zero = observations.index(torch.zeros(observations.shape)).reshape(-1, 1)
            if (
                not ((zero == torch.arange(observations.width)) & ~observations.unused)
                .any(-1)
                .all()
            ):
                raise QSWMError(
                    "boundary='zeros' needs 0 among a site's categories. Use boundary='open'."
                )
        self.radius = radius
        self.lattice_axes = lattice_axes
        self.boundary = boundary
        self._site = (observations,)  # in a tuple, as the world model owns the codec
        super().__init__(
            observations, actions, network, history=history, gaps=gaps, foresight=foresight
        )

    def _sight(self, window: Sight) -> Sight:
        """Each neighbour's whole window, as one row."""
        row = Form((self.seen_width + (self.boundary == "open"),))
        sight = Sight((2 * self.radius + 1) ** self.lattice_axes, row, 0, window.actions)
        self._gathered = sight.size - sight.actions
        return sight

    def evidence(self, recent: Tensor, lattice: torch.Size, coming: Tensor | None) -> Tensor:
        remedy = "Lower the radius, or take fewer episodes at once."
        require_memory(
            8 * (len(recent) + 8 * lattice.numel()) * self._gathered,
            "Gathering these neighbourhoods",
            remedy,
        )
        seen = self._with_outside(recent[:, : self.seen_width].unflatten(0, (-1, lattice.numel())))
        around = (
            neighbours(lattice, self.radius, self.boundary == "periodic")
            .flatten()
            .to(recent.device)
        )
        gathered = seen.index_select(1, around).reshape(len(recent), -1)
        return super().evidence(
            torch.cat([gathered, recent[:, self.seen_width :]], 1), lattice, coming
        )

    def _with_outside(self, seen: Tensor) -> Tensor:
        """Windows (episodes, sites, width) with a further site for what lies beyond an edge."""
        if self.boundary == "zeros":
            (site,) = self._site
            zeros = site.encode(seen.new_zeros(1, self.history, *site.shape), seen.dtype)
            return torch.cat([seen, self.mark(zeros).flatten().expand(len(seen), 1, -1)], 1)
        if self.boundary == "open":  # a last entry of 1 marks a missing neighbour
            seen = torch.nn.functional.pad(seen, (0, 1, 0, 1))
            seen[:, -1, -1] = 1
        return seen
