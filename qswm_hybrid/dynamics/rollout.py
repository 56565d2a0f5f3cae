"""What a model imagined, and all that is read from it."""

from dataclasses import dataclass, field
from functools import cached_property, reduce

import torch
from torch import Tensor
from torch.distributions import Distribution

from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.dynamics.parts import Parts
from qswm_hybrid.networks.codecs import over_lattice
from qswm_hybrid.networks.signals import Outcome
from qswm_hybrid.support.errors import QSWMError


@dataclass(frozen=True)
class Rollout:
    """The steps after a belief. Forecasts and rewards are worked out when they are first asked for.

    Attributes:
        model: whose rollout it is.
        features: (rows, horizon, features), the backend's readout after each step.
        taken: (rows, horizon, size), the encoded actions.
        ahead: (rows, horizon), the steps that had passed before each one since the model last saw
            anything.
        lattice: the shape of the lattice, or ().
        decoded: the decoder's outputs, where the rollout needed them as it went.
        noise: what is added to the outputs to draw an observation, in a rollout that observes its
            draws.
        views: what was asked of the state after some of the steps, which count from 1.
        end: where `imagine` stopped, to imagine on from with the same feedback. Its `informed` and
            `ages` stay those of the history.
        generator: what drew the `noise`.
    """

    model: Parts
    features: Tensor
    taken: Tensor
    ahead: Tensor
    lattice: torch.Size
    decoded: Tensor | None = None
    noise: Tensor | None = None
    views: dict[int, Tensor] = field(default_factory=dict)
    end: Belief | None = None
    generator: torch.Generator | None = None

    @cached_property
    def outputs(self) -> Tensor:
        """The decoder's outputs, (rows, horizon, size)."""
        return self.model.head(self.features) if self.decoded is None else self.decoded

    @cached_property
    def forecast(self) -> Distribution:
        """The distribution of each element of each observation, (episodes, horizon, ...)."""
        model = self.model
        forecast = self.usual
        if model.errs_by_state:
            situations = model.situations(self.features, self.outputs, self.ahead)
            forecast = model.observations.forecast(self.outputs, self.ahead, situations)
        return forecast if self.doubt is None else model.observations.blurred(forecast, self.doubt)

    @cached_property
    def doubt(self) -> Tensor | None:
        """The further error of each step, which is all of the model's `doubts` together."""
        if self.lattice:
            return None
        doubts = list(self.model.doubts(self.taken, self.outputs, self.ahead, self.end))
        return reduce(torch.hypot, doubts) if doubts else None

    @cached_property
    def usual(self) -> Distribution:
        """`forecast` with the usual errors, whatever the state.

        It has the same mean, and takes less time.
        """
        return self._distribution(self.outputs)

    @cached_property
    def values(self) -> Tensor:
        """The observations that were drawn, or else the likeliest ones."""
        return (
            self.model.observations.point(self.usual)
            if self.noise is None
            else self._drawn(self.noise, self.generator)
        )

    def draw(self, generator: torch.Generator) -> Tensor:
        """A random observation from each step's forecast, independently of the other steps."""
        noise = self.model.observations.noise(self.ahead, self.outputs.shape[-1], generator)
        return self._drawn(noise, generator)

    def _drawn(self, noise: Tensor, generator: torch.Generator | None) -> Tensor:
        outputs = self.model.drawn(self.features, self.outputs, self.ahead, noise)
        if self.doubt is not None:  # a wrong model errs the same way all along a path
            draws = torch.randn(outputs[:, :1].shape, generator=generator)
            draws = draws * self.model.observations.real_entries()
            outputs = outputs + self.doubt.to(outputs) * draws.to(outputs)
        return self.model.observations.point(self._distribution(outputs))

    def only(self, steps: list[int]) -> "Rollout":
        """These steps alone, counted from 0."""
        parts = (self.features, self.taken, self.ahead)
        features, taken, ahead = (each[:, steps] for each in parts)
        part = Rollout(self.model, features, taken, ahead, self.lattice, self.outputs[:, steps])
        vars(part)["doubt"] = None if self.doubt is None else self.doubt[:, steps]  # of all before
        return part

    @cached_property
    def outcome(self) -> Outcome:
        """Each step's reward, and the probability that it ends the episode, given that none has so
        far.
        """
        if self.model.signals is None:
            raise QSWMError(
                "The model has no reward or termination head. Train it on data that records those."
            )
        return self.model.signals(self.features, self.taken)

    def _distribution(self, outputs: Tensor) -> Distribution:
        return over_lattice(self.model.observations.distribution(outputs, self.ahead), self.lattice)
