"""One small register for each site of a lattice, fed by its neighbourhood, with weights that all sites share."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.distributions import Distribution, Normal

from qswm_hybrid.backends.base import Backend
from qswm_hybrid.data import Batch
from qswm_hybrid.data.sites import from_sites, to_sites
from qswm_hybrid.dynamics.world_model import Core, Mode
from qswm_hybrid.networks.codecs import Categories, Codec
from qswm_hybrid.networks.layers import Activation, perceptron
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory

Boundary = Literal["periodic", "zeros", "open"]

_BLOCK = 4096  # registers stepped at once: the networks' activations then stay in the processor's cache


def require_reencode(mode: Mode | None) -> None:
    """Refuse a latent rollout."""
    if mode == "latent":
        raise QSWMError(
            "With a radius, mode must be 'reencode', not 'latent': a site's register hears of its neighbours only "
            "through what is decoded and encoded again."
        )


def neighbours(lattice: tuple[int, ...], radius: int, periodic: bool) -> Tensor:
    """Each site's neighbourhood as indices of sites, (sites, (2 radius + 1)^axes). Beyond an edge, `sites` itself."""
    sizes = torch.tensor(lattice)
    places = torch.cartesian_prod(*map(torch.arange, lattice)).reshape(-1, 1, len(lattice))
    offsets = torch.cartesian_prod(*[torch.arange(-radius, radius + 1)] * len(lattice)).reshape(-1, len(lattice))
    around = places + offsets
    strides = torch.tensor([math.prod(lattice[axis + 1 :]) for axis in range(len(lattice))])
    indices = (around % sizes * strides).sum(-1)
    return indices if periodic else indices.masked_fill((around % sizes != around).any(-1), len(places))


def over_lattice(distribution: Distribution, lattice: tuple[int, ...]) -> Distribution:
    """A codec's distribution of sites, (batch * sites, time, ...), as one of (batch, time, *lattice, ...)."""
    names = ("loc", "scale") if isinstance(distribution, Normal) else ("logits",)
    parameters: dict[str, Any] = {name: from_sites(getattr(distribution, name), lattice) for name in names}
    return type(distribution)(**parameters, validate_args=False)


class Lattice(Core):
    """The same encoder, backend and head at every site of a lattice of any size.

        rho_i = E(h_j for |j - i| <= radius on every axis),   o'_i ~ M(T_a(rho_i))

    `observations` is the codec of one site, and the backend's batch is episodes x sites. Every site gets the same
    actions. Beyond an edge lies the opposite edge ("periodic"), the value 0 ("zeros"), or nothing ("open"): the encoder
    is then told which neighbours are missing, and learns what an end does.
    """

    def __init__(
        self,
        backend: Backend,
        observations: Codec,
        actions: Codec,
        *,
        history: int,
        hidden: tuple[int, ...],
        activation: Activation,
        radius: int,
        lattice_axes: int,
        boundary: Boundary,
        stepless: bool,
    ) -> None:
        super().__init__(backend, observations, actions, history=history, mode="reencode")
        self.radius, self.lattice_axes, self.boundary = radius, lattice_axes, boundary
        self.stepless = stepless
        if boundary == "zeros" and isinstance(observations, Categories):
            zero = observations.index(torch.zeros(observations.shape)).reshape(-1, 1)
            if not ((zero == torch.arange(observations.width)) & ~observations.unused).any(-1).all():
                raise QSWMError("boundary='zeros' needs 0 among a site's categories. Use boundary='open'.")
        self.inputs = (2 * radius + 1) ** lattice_axes * (history * observations.size + (boundary == "open"))
        self.encoder = perceptron(
            [self.inputs + (history - 1 + stepless) * actions.size, *hidden, backend.evidence_size], activation
        )
        self.head = perceptron([backend.feature_size, *reversed(hidden), observations.size], activation)

    def _shape(self, values: Tensor) -> tuple[int, ...]:
        return tuple(values.shape[2 : 2 + self.lattice_axes])

    def _encode(self, history: Tensor) -> Tensor:
        return self.observations.encode(to_sites(history, self.lattice_axes), self.weight.dtype)

    def _gatherer(self, history: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """The map from sites' encoded histories, and episodes' encoded actions, to each register's encoder input."""
        episodes, lattice = len(history), self._shape(history)
        sites, remedy = math.prod(lattice), "Lower the radius, or take fewer episodes at once."
        require_memory((8 * episodes + 64) * sites * self.inputs, "Gathering these neighbourhoods", remedy)
        indices = neighbours(lattice, self.radius, self.boundary == "periodic").flatten().to(history.device)
        outside = self._encode(torch.zeros_like(history[:1]))[0].flatten() if self.boundary == "zeros" else None

        def gather(seen: Tensor, taken: Tensor) -> Tensor:
            values = seen.reshape(episodes, sites, -1)
            if outside is not None:
                values = torch.cat([values, outside.expand(episodes, 1, -1)], 1)
            elif self.boundary == "open":  # a last entry of 1 marks a missing neighbour
                values = torch.nn.functional.pad(values, (0, 1, 0, 1))
                values[:, -1, -1] = 1
            windows = values.index_select(1, indices).reshape(episodes * sites, -1)
            return torch.cat([windows, taken.flatten(1).repeat_interleave(sites, 0)], 1)

        return gather

    def state(self, history: Tensor, past_actions: Tensor) -> Any:
        taken = self.actions.encode(past_actions, self.weight.dtype)
        taken = torch.nn.functional.pad(taken, (0, 0, 0, int(self.stepless)))
        windows = self._gatherer(history)(self._encode(history), taken)
        return self.backend.observe(self.backend.initial(len(windows)), self.encoder(windows))

    def _outputs(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, feedback: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The head's outputs after each of `actions`, (batch * sites, horizon, size). `feedback` encodes one."""
        backend, dtype = self.backend, self.weight.dtype
        gather, blank = self._gatherer(history), cache(backend.initial)

        def advance(windows: Tensor, action: Tensor) -> Tensor:
            state = backend.observe(blank(len(windows)), self.encoder(windows))
            return self.head(backend.readout(state if self.stepless else backend.step(state, action)))

        seen, taken = self._encode(history), self.actions.encode(past_actions, dtype)
        results: list[Tensor] = []
        for action in self.actions.encode(actions, dtype).unbind(1):
            if results:
                seen = torch.cat([seen[:, 1:], feedback(results[-1])], 1)
            everywhere = action.repeat_interleave(len(seen) // len(action), 0)
            onward = torch.cat([taken, action[:, None]], 1)
            windows = gather(seen, onward if self.stepless else taken)
            blocks = map(advance, windows.split(_BLOCK), everywhere.split(_BLOCK))
            results.append(torch.cat(list(blocks))[:, None])
            taken = onward[:, 1:]
        return torch.cat(results, 1)

    def loss(self, batch: Batch) -> Tensor:
        """The mean loss per element and step of a rollout."""
        batch = batch.to(self.weight.device)
        outputs = self._outputs(batch.history, batch.past_actions, batch.actions, self.observations.feedback)
        mask = batch.mask.repeat_interleave(len(outputs) // len(batch.mask), 0)
        return self.observations.loss(outputs, to_sites(batch.targets, self.lattice_axes), mask)

    def forecast(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None = None
    ) -> Distribution:
        require_reencode(mode)
        outputs = self._outputs(history, past_actions, actions, self.observations.feedback)
        return over_lattice(self.observations.distribution(outputs), self._shape(history))

    def sample(
        self, history: Tensor, past_actions: Tensor, actions: Tensor, mode: Mode | None, generator: torch.Generator
    ) -> Tensor:
        require_reencode(mode)
        draw, drawn = partial(self.observations.sample, generator=generator), []

        def feedback(outputs: Tensor) -> Tensor:
            drawn.append(draw(outputs))
            return self.observations.encode(drawn[-1], outputs.dtype)

        last = self._outputs(history, past_actions, actions, feedback)[:, -1:]
        return from_sites(torch.cat([*drawn, draw(last)], 1), self._shape(history))
