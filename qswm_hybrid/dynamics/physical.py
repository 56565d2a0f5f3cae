"""known preparation -> backend -> known measurement: a model whose latent state is the system's
own.
"""

from collections.abc import Iterator, Mapping
from typing import Any, cast

import torch
from gymnasium.spaces import Box, Space
from torch import Tensor
from torch.distributions import Normal

from qswm_hybrid.backends.base import Backend, HasSites
from qswm_hybrid.data import Trajectories, Windows
from qswm_hybrid.data.spaces import shape_of
from qswm_hybrid.dynamics.encoders import Encoder, Mode
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.networks.reals import Reals
from qswm_hybrid.support.errors import QSWMError

PURITY_TOLERANCE = 1e-3
_CAUSALITY = 5.0


def sites_of(space: Space) -> int:
    """The number of spins whose expectation values fill `space`."""
    shape = shape_of(space)
    if not isinstance(space, Box) or len(shape) != 2 or shape[0] < 2 or shape[1] != 3:
        raise QSWMError(
            "physical=True needs real observations of shape (sites, 3), for X, Y and Z on 2 or "
            f"more, not {space}."
        )
    return shape[0]


def directions(bloch: Tensor) -> Tensor:
    """First observations (episodes, sites, 3) as unit vectors, or an error where they aren't.

    Local values fix a state only if each site is pure, as then no site can be correlated with
    another.
    """
    lengths = torch.linalg.vector_norm(bloch.double(), dim=-1, keepdim=True)
    if (wrong := ~((lengths - 1).abs() <= PURITY_TOLERANCE)).any():
        episode, site, _ = wrong.nonzero()[0].tolist()
        raise QSWMError(
            "A physical model starts from a pure product state, so each site's first (X, Y, Z) "
            f"must have length 1, but site {site} of episode {episode} has "
            f"{float(lengths[episode, site]):.4f}. Start at an episode's first observation, and "
            "give there the directions that were prepared, not estimates of them."
        )
    return bloch / lengths


class Expectations(Reals):
    """Expectation values, which need no scaling, with one variance for each step, shared by any
    number of sites.
    """

    def __init__(self, horizon: int) -> None:
        super().__init__((1,), horizon)

    @property
    def spread(self) -> None:
        return None

    def real_parts(self) -> Iterator[tuple[slice, Reals]]:
        return iter(())

    def real_entries(self) -> Tensor:
        return torch.ones(1, dtype=torch.bool)

    def calibrate(self, values: Tensor) -> None:
        pass

    def loss(
        self, outputs: Tensor, targets: Tensor, mask: Tensor, ahead: Tensor | None = None
    ) -> Tensor:
        """The root mean squared error of a rollout, whose gradient, unlike the square's, lasts as
        the fit gets exact.

        In training, a step counts less the larger the errors before it, since a state that has gone
        astray says nothing about the step that follows. So the rollouts in effect lengthen as the
        model improves.
        """
        counted = self.present(targets) & mask[..., None]
        squares = torch.where(counted, self.errors(outputs, targets), 0).sum((0, 2))
        counts = counted.sum((0, 2))
        shares = torch.ones_like(squares)
        if self.training and torch.is_grad_enabled():
            errors = squares.detach() / counts.clamp(min=1)
            self.variance[: len(errors), 0].lerp_(errors[: len(self.variance)], 0.05)
            shares = torch.exp(-_CAUSALITY * (errors.cumsum(0) - errors))
        return ((shares * squares).sum() / (shares * counts).sum()).clamp(min=1e-30).sqrt()

    def distribution(self, outputs: Tensor, ahead: Tensor | None = None) -> Normal:
        assert ahead is not None
        means = outputs.double().unflatten(-1, (-1, 3))
        return Normal(
            means, self.deviation(ahead).double()[..., None].expand_as(means), validate_args=False
        )


class Preparation(Encoder):
    """The first observation names the product state that was prepared.

    Later ones are measured on other copies of the system, so they say how far it has run and leave
    its state alone.
    """

    remembers = True
    takes_gaps = True
    listens = False
    refuses: Mapping[Mode, str] = {
        "reencode": "A physical model has no encoder, so its mode must be 'latent', not 'reencode'."
    }

    def open(self, backend: Backend, first: Tensor) -> tuple[Any, Tensor]:
        bloch = directions(first.unflatten(-1, (-1, 3))).to(first.dtype)
        return cast(HasSites, backend).prepare(backend.initial(len(first)), bloch), first[:, :0]

    def absorb(
        self,
        backend: Backend,
        state: Any,
        recent: Tensor,
        lattice: torch.Size,
        coming: Tensor | None,
    ) -> Any:
        return state


class Physical(WorldModel):
    """Only the step is learned, and a forecast is the state's X, Y and Z."""

    from_start = True

    @property
    def free_axes(self) -> int:
        """It is for the backend to say whether its weights fit another number of sites."""
        return 1

    def features(self, state: Any) -> Tensor:
        return cast(HasSites, self.backend).expectations(state)

    def readout(self, state: Any) -> Tensor:
        return self.features(state).flatten(1)

    def windows(self, data: Trajectories, horizon: int) -> Windows:
        directions(data.flat_observations[data.offsets])
        return Windows(data, 1, horizon, first=True)
