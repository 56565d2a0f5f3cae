"""A model whose network sees its own errors and its state's readout, and steers that state."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from qswm_hybrid.backends.base import Backend
from qswm_hybrid.backends.rows import TensorBackend
from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.dynamics.encoders import Encoder, Mode
from qswm_hybrid.dynamics.gaps import FORGETTING
from qswm_hybrid.dynamics.rest import SETTLING, Rest, controlled, driven
from qswm_hybrid.dynamics.world_model import Feedback, WorldModel
from qswm_hybrid.kernels import linear
from qswm_hybrid.networks.codecs import NEVER_SEEN
from qswm_hybrid.networks.layers import perceptron, require_weights
from qswm_hybrid.networks.spread import Measured
from qswm_hybrid.support.errors import QSWMError

_GAIN = 1e-7


class Steering(Encoder, Measured):
    """The network f of x' = f(x, innovation, action), and what makes the backend's state obey it.

    The `order` numbers x are read off the state. The innovation is the last observation less its
    forecast, and 0 where nothing was observed. The controls stay near a point of `Rest`, where the
    state responds almost linearly. `recent` holds x, the innovation and the delayed actions.

    Attributes:
        direct: the linear part of f.
        network: the rest of f, if it has hidden layers.
        delay: the steps before an action reaches f.
        information: what all the data so far says of the weights, as the curvature of its loss.
    """

    remembers = True
    takes_gaps = True
    measured = ("information",)

    def __init__(
        self,
        backend: Backend,
        sizes: tuple[int, int, int],
        controls: int,
        hidden: tuple[int, ...],
        history: int,
        delay: int,
    ) -> None:
        """`sizes` are those of x, of an observation and of an action."""
        super().__init__()
        self.order, self.observed, self.acted = sizes
        self.history = history
        self.delay = delay
        require_weights(self.order, sum(sizes) + backend.feature_size + 2 * controls)
        self.direct = nn.Linear(sum(sizes), self.order)
        self.network = perceptron([sum(sizes), *hidden, self.order], "tanh") if hidden else None
        if self.network is not None:
            self._start_silent(self.network)
        self.lens = nn.Buffer(torch.zeros(self.order, backend.feature_size))
        self.centre = nn.Buffer(torch.zeros(self.order))
        self.drive = nn.Buffer(torch.zeros(controls, 2 * self.order))
        self.rest = nn.Buffer(torch.zeros(controls))
        self.information: Tensor = nn.Buffer(torch.zeros(0, 0))

    @torch.no_grad()
    def _start_silent(self, network: Any) -> None:
        """Spread the hidden units over inputs of order one, and let none of them count yet."""
        network[0].weight.normal_(std=(self.order + self.acted) ** -0.5)
        network[0].bias.normal_(std=0.7)
        for weight in network[-1].parameters():
            weight.zero_()

    def work_at(self, rest: Rest) -> None:
        """Take the point at which the backend is steered.

        The gain is the most by which a unit of x changes the controls. A large one bends the
        response, and a small one lets the lens magnify rounding.
        """
        gain = _GAIN * rest.lens.norm().sqrt()
        self.lens.copy_(rest.lens / gain)
        self.centre.copy_(-self.lens @ rest.features)
        self.drive[:-1] = gain * torch.cat([rest.drive, -rest.drive @ rest.drift], 1)
        self.rest.copy_(rest.controls)

    def open(self, backend: Backend, first: Tensor) -> tuple[Any, Tensor]:
        if self.lens.dtype != torch.float64:
            raise QSWMError(
                "A steered model magnifies rounding, so it needs float64. Load or fit it again, "
                "and leave its precision as it is."
            )
        state, _ = driven(backend, backend.initial(1), self.rest.expand(1, SETTLING, -1))
        state = backend.select(state, first.new_zeros(len(first), dtype=torch.long))
        return state, nn.functional.pad(first, (self.order, self.delay * self.acted))

    def absorb(
        self,
        backend: Backend,
        state: Any,
        recent: Tensor,
        lattice: torch.Size,
        coming: Tensor | None,
    ) -> Any:
        """Before the coming action is known, the mean one stands for it."""
        controls = self.controls(recent, recent.new_zeros(len(recent), self.acted))
        return backend.observe(state, controls[:, -backend.evidence_size :])

    def wanted(self, recent: Tensor, coming: Tensor) -> Tensor:
        """Return the next x, given the `coming` action."""
        inputs = torch.cat([recent, coming], 1)[:, : self.direct.in_features]
        wanted = self.direct(inputs)
        return wanted if self.network is None else wanted + self.network(inputs)

    def controls(self, recent: Tensor, coming: Tensor) -> Tensor:
        """Return the controls that take x to what the network wants."""
        wanted = self.wanted(recent, coming)
        return linear(torch.cat([wanted, recent[:, : self.order]], 1), self.drive, self.rest)


class Steered(WorldModel):
    """A world model with a `Steering` for its encoder. The backend's own weights never change.

    Its network acts at every step, so a rollout is the same in either mode.
    """

    encoder: Steering
    bears_noise = False
    hears_its_forecast = True

    def feedback(self, mode: Mode | None = None) -> Feedback:
        return "likeliest"

    @property
    def lags(self) -> int:
        """The observations that fill the baseline and the line of delayed actions."""
        return self.encoder.delay + (self.baseline.lags if self.baseline else 0)

    def warm_up(self, length: int) -> int:
        """The filter must fill its `lags`, and then settle. That may take half of an episode."""
        settled = self.lags + min(FORGETTING, length // 5)
        return max(self.encoder.history, min(settled, length // 2))

    def doubts(
        self, actions: Tensor, outputs: Tensor, ahead: Tensor, belief: Belief | None
    ) -> Iterator[Tensor]:
        """A filter that hasn't settled errs more too."""
        yield from super().doubts(actions, outputs, ahead, belief)
        tables = [codec.unsettled for _, codec in self.observations.real_parts()]
        if belief is None or not tables[0].numel():
            return
        informed = belief.informed
        if not (is_short := informed < self.warm_up(NEVER_SEEN)).any():
            return
        table = torch.cat(tables, -1)
        lengths = informed.new_tensor(self.short_histories(len(table)))
        nearest = (torch.bucketize(informed, lengths, right=True) - 1).clamp(min=0)
        # A drawn observation resets `ahead`, but tells nothing of the true state.
        steps = ahead[:, :1] + torch.arange(ahead.shape[1], device=ahead.device)
        steps = steps.clamp(max=table.shape[1] - 1)[..., None]
        elements = torch.arange(table.shape[2], device=ahead.device)
        of_haste = table[nearest[:, None], steps, elements] * is_short[:, None]
        if belief.absence is not None:  # A filter that is back errs no more than in its gap.
            absence = belief.absence[:, None]
            in_gap = [
                codec.deviation_of_each(absence[..., entries] + steps)
                for entries, codec in self.observations.real_parts()
            ]
            most = torch.cat(in_gap, -1).masked_fill(absence >= NEVER_SEEN, torch.inf)
            of_haste = of_haste.minimum(most)
        yield of_haste

    def filter_radius(self) -> Tensor:
        """Return the spectral radius of the linear part, while it observes.

        The hidden units are bounded, so below 1 no history can make the state grow without bound.
        """
        order, observed = self.encoder.order, self.encoder.observed
        weights = self.encoder.direct.weight.double()
        gain = weights[:, order : order + observed]
        closed = weights[:, :order] - gain @ self.head.get_parameter("weight").double()
        return torch.linalg.eigvals(closed.nan_to_num(0, 0, 0)).abs().max()

    def settle(self, belief: Belief) -> Belief:
        """Nothing can be encoded before the action is known."""
        return belief

    def advance(self, state: Any, recent: Tensor, action: Tensor, lattice: torch.Size) -> Any:
        return controlled(self.backend, state, self.encoder.controls(recent, action))

    def readout(self, state: Any) -> Tensor:
        return linear(self.backend.readout(state), self.encoder.lens, self.encoder.centre)

    def remembered(
        self, recent: Tensor, seen: Tensor, action: Tensor, features: Tensor, expected: Tensor
    ) -> Tensor:
        encoder = self.encoder
        waiting = torch.cat([recent[:, encoder.order + encoder.observed :], action], 1)
        return torch.cat([features, seen - expected, waiting[:, encoder.acted :]], 1)

    def last_step(self, belief: Belief, actions: Tensor) -> tuple[Any, Tensor, Tensor]:
        if actions.shape[1] > 1:
            belief = cast(Belief, self.imagine(belief, actions[:, :-1]).end)
        taken = self.actions.encode(actions[:, -1:], self.weight.dtype)
        controls = self.encoder.controls(belief.recent, taken[:, 0])
        inputs = controls.shape[1] - self.backend.evidence_size
        return belief.state, controls[:, inputs:], controls[:, None, :inputs]


class _Register(TensorBackend):
    """A state that is the `size` numbers that it was last given."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.evidence_size = self.feature_size = size

    def initial(self, batch: int) -> Tensor:
        return torch.zeros(batch, self.feature_size)

    def observe(self, state: Tensor, evidence: Tensor) -> Tensor:
        return evidence

    def step(self, state: Tensor, action: Tensor) -> Tensor:
        return state

    def readout(self, state: Tensor) -> Tensor:
        return state


class _Registered(Steered):
    def advance(self, state: Any, recent: Tensor, action: Tensor, lattice: torch.Size) -> Any:
        return self.backend.observe(state, self.encoder.wanted(recent, action))

    def readout(self, state: Any) -> Tensor:
        return self.backend.readout(state)


def on_a_register(model: Steered, belief: Belief) -> tuple[Steered, Belief]:
    """Return the model that shares these weights and whose state is x itself, and its belief.

    It gives the network's derivatives at little cost.
    """
    order = model.encoder.order
    parts = model.observations, model.actions, _Register(order), model.encoder, model.head
    twin = _Registered(*parts, baseline=model.baseline, mode=model.mode)
    return twin, replace(belief, state=belief.recent[:, :order])
