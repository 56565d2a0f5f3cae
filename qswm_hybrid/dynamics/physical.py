"""known preparation -> backend -> known measurement: a model whose latent state is the system's own."""

from collections.abc import Container, Iterator
from itertools import islice
from typing import Any, cast

import torch
from gymnasium.spaces import Box, Space
from torch import Tensor
from torch.distributions import Normal

from qswm_hybrid.backends.base import Backend, HasDensityMatrix, HasSites
from qswm_hybrid.data import Batch, Trajectories, Windows
from qswm_hybrid.data.spaces import shape_of
from qswm_hybrid.dynamics.world_model import Core, Mode
from qswm_hybrid.networks.codecs import Codec, Reals
from qswm_hybrid.support.errors import QSWMError

PURITY_TOLERANCE = 1e-3
_CAUSALITY = 5.0


def sites_of(space: Space) -> int:
    """The number of spins whose expectation values fill `space`."""
    shape = shape_of(space)
    if not isinstance(space, Box) or len(shape) != 2 or shape[0] < 2 or shape[1] != 3:
        raise QSWMError(
            f"physical=True needs real observations of shape (sites, 3), for X, Y and Z on 2 or more, not {space}."
        )
    return shape[0]


def directions(bloch: Tensor) -> Tensor:
    """First observations (episodes, sites, 3) as unit vectors, or an error where they aren't.

    Local values fix a state only if each site is pure, as then no site can be correlated with another.
    """
    lengths = torch.linalg.vector_norm(bloch.double(), dim=-1, keepdim=True)
    if (wrong := (lengths - 1).abs() > PURITY_TOLERANCE).any():
        episode, site, _ = wrong.nonzero()[0].tolist()
        raise QSWMError(
            "A physical model starts from a pure product state, so each site's first (X, Y, Z) must have length 1, "
            f"but site {site} of episode {episode} has {float(lengths[episode, site]):.4f}. Start at an episode's "
            "first observation, and give there the directions that were prepared, not estimates of them."
        )
    return bloch / lengths


class Expectations(Reals):
    """Expectation values, which need no scaling, with one variance for each step, shared by any number of sites."""

    def __init__(self, horizon: int) -> None:
        super().__init__((1,), horizon)

    def calibrate(self, values: Tensor) -> None:
        pass

    def track(self, errors: Tensor) -> None:
        """Move the variances towards the mean squared errors of the first steps."""
        self.variance[: len(errors), 0].lerp_(errors.detach()[: len(self.variance)], 0.05)

    def around(self, means: Tensor, skipped: int) -> Normal:
        """The distributions of values (batch, horizon, sites, 3) that start `skipped` steps after the preparation."""
        deviation = self._deviation(skipped + means.shape[1])[skipped:, None]
        return Normal(means.double(), deviation.double().expand_as(means), validate_args=False)


class Physical(Core):
    """The first observation names the product state that was prepared, and a forecast is the state's X, Y and Z.

    Only the step is learned. Later observations of a history are measured on other copies of the system, so they say
    how far it has run and leave its state alone.
    """

    observations: Expectations
    whole_history = True
    lattice_axes = 1  # it is for the backend to say whether its weights fit another number of sites

    def __init__(self, backend: Backend, observations: Expectations, actions: Codec) -> None:
        super().__init__(backend, observations, actions, history=1, mode="latent")

    def states(self, history: Tensor, past_actions: Tensor, actions: Tensor) -> Iterator[Any]:
        """The state at the end of a history, then after each of `actions`."""
        return islice(self._run(history[:, 0], past_actions, actions), history.shape[1] - 1, None)

    def _run(self, bloch: Tensor, *actions: Tensor) -> Iterator[Any]:
        dtype = self.weight.dtype
        state = cast(HasSites, self.backend).prepare(self.backend.initial(len(bloch)), directions(bloch).to(dtype))
        yield state
        for action in (action for part in actions for action in self.actions.encode(part, dtype).unbind(1)):
            state = self.backend.step(state, action)
            yield state

    def state(self, history: Tensor, past_actions: Tensor) -> Any:
        return next(self.states(history, past_actions, past_actions[:, :0]))

    def features(self, state: Any) -> Tensor:
        return cast(HasSites, self.backend).expectations(state).flatten(0, 1)

    def density_matrices(self, batch: Batch, steps: Container[int]) -> dict[int, Tensor]:
        """The state at those of `steps` ahead that the batch reaches; none where the backend can't give it."""
        if not isinstance(self.backend, HasDensityMatrix):
            return {}
        states = {step: state for step, state in enumerate(self.states(*batch[:3])) if step in steps}
        try:
            return {step: self.backend.density_matrix(state) for step, state in states.items()}
        except QSWMError:  # a simulator that gives only outcomes
            return {}

    def _means(self, history: Tensor, past_actions: Tensor, actions: Tensor) -> Tensor:
        future = islice(self.states(history, past_actions, actions), 1, None)
        return torch.stack([cast(HasSites, self.backend).expectations(state) for state in future], 1)

    def forecast(self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None = None) -> Normal:
        if mode == "reencode":
            raise QSWMError("A physical model has no encoder, so its mode must be 'latent', not 'reencode'.")
        return self.observations.around(self._means(history, past_actions, actions), history.shape[1] - 1)

    def sample(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None, generator: torch.Generator
    ) -> Tensor:
        forecast = self.forecast(history, past_actions, actions, mode)
        noise = torch.randn(forecast.loc.shape, generator=generator, dtype=torch.float64)
        return forecast.loc + forecast.scale * noise.to(forecast.loc.device)

    def windows(self, data: Trajectories, horizon: int) -> Windows:
        directions(data.flat_observations[data.offsets])
        return Windows(data, 1, horizon, first=True)

    def loss(self, batch: Batch) -> Tensor:
        """The root mean squared error of a rollout, whose gradient, unlike the square's, lasts as the fit gets exact.

        In training, a step counts less the larger the errors before it, since a state that has gone astray says
        nothing about the step that follows. So the rollouts in effect lengthen as the model improves.
        """
        batch = batch.to(self.weight.device)
        means = self._means(batch.history, batch.past_actions, batch.actions)
        squares = torch.where(batch.mask, (means - batch.targets.to(means)).square().mean((-2, -1)), 0).sum(0)
        counts, shares = batch.mask.sum(0), torch.ones_like(squares)
        if self.training and torch.is_grad_enabled():
            errors = squares.detach() / counts.clamp(min=1)
            self.observations.track(errors)
            shares = torch.exp(-_CAUSALITY * (errors.cumsum(0) - errors))
        return ((shares * squares).sum() / (shares * counts).sum()).clamp(min=1e-30).sqrt()
