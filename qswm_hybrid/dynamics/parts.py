"""The parts of a world model, and what they compute within one step."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from qswm_hybrid.backends.base import Backend, conditions_of
from qswm_hybrid.dynamics.baseline import Baseline
from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.dynamics.encoders import Encoder, Mode
from qswm_hybrid.dynamics.gaps import doubt_of_gaps
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.networks.signals import Signals
from qswm_hybrid.networks.spread import Measured, situation
from qswm_hybrid.support.errors import QSWMError


class Parts(Measured):
    """An encoder, a backend and a decoder, with the codecs of the data.

    Attributes:
        observations, actions: the codecs of the spaces; on a lattice, that of one site's
            observations.
        head: the decoder's network, whose outputs `observations` turns into a distribution.
        baseline: the fixed forecast whose errors are all that the model observes and forecasts,
            where it has one.
        signals: the heads for reward, termination and value, where there are any.
        mode: whether the model observes its own forecasts ("reencode") or only steps its state
            ("latent").
        consistency: the weight of a training loss that keeps imagined states near those of what
            followed.
        measured_under: the shots and noise under which its errors were measured, as text in bytes.
            It is empty while they are those of a training in progress.
    """

    measured = ("measured_under",)
    from_start = False  # whether a history must begin where its episode does
    # false for a head that has no stages, and so would keep the loop from being compiled
    decodes_as_it_goes = True
    bears_noise = True  # whether its forecasts mean anything under other shots or noise
    hears_its_forecast = False  # whether `remembered` needs each step's features and forecast

    def __init__(
        self,
        observations: Codec,
        actions: Codec,
        backend: Backend,
        encoder: Encoder,
        head: nn.Module,
        *,
        baseline: Baseline | None = None,
        signals: Signals | None = None,
        mode: Mode = "latent",
        consistency: float = 0.0,
    ) -> None:
        super().__init__()
        self.observations = observations
        self.actions = actions
        self.backend = backend
        self.signals = signals
        self.encoder = encoder
        self.head = head
        self.baseline = baseline
        self.mode = mode
        self.consistency = consistency
        self.measured_under: Tensor = nn.Buffer(torch.zeros(0, dtype=torch.uint8))

    @property
    def weight(self) -> Tensor:
        """One of the weights, for its dtype and device."""
        return next(self.parameters())

    @property
    def free_axes(self) -> int:
        """How many of an observation's first axes may have another length than in training."""
        return self.encoder.lattice_axes

    # One step

    def advance(self, state: Any, recent: Tensor, action: Tensor, lattice: torch.Size) -> Any:
        """The state once it has taken in `recent`, and has then been stepped by `action`."""
        corrected = self.encoder.absorb(self.backend, state, recent, lattice, None)
        return self.backend.step(corrected, action)

    def remembered(
        self, recent: Tensor, seen: Tensor, action: Tensor, features: Tensor, expected: Tensor
    ) -> Tensor:
        """Return the encoder's input after a step, in which it has `seen` what was `expected`."""
        return self.encoder.push(recent, seen, action)

    def features(self, state: Any) -> Tensor:
        """A state as real numbers, for probes."""
        return self.backend.readout(state)

    def readout(self, state: Any) -> Tensor:
        """What the head sees of a state, (rows, features)."""
        return self.backend.readout(state)

    def departed(self, levels: Tensor, value: Tensor, seen: Tensor, holes: Tensor | None) -> Tensor:
        """A marked observation with the baseline taken out. What is missing stays 0."""
        assert self.baseline is not None
        departure = self.baseline.departure(levels, value)
        if holes is not None:
            departure = departure * (1 - holes)
        return torch.cat([departure, seen[:, self.observations.size :]], 1)

    # Errors

    def errors_were_measured(self, backend: Backend) -> None:
        """Record that the model's errors are those under the shots and noise of `backend`."""
        self.measured_under = self.measured_under.new_tensor(list(conditions_of(backend).encode()))

    @property
    def intervals_hold(self) -> bool:
        """Whether the errors of any real values were measured under the shots and noise that it
        runs with now.
        """
        measured = bytes(self.measured_under.tolist()).decode()
        return (
            measured in ("", conditions_of(self.backend))
            or not self.observations.real_entries().any()
        )

    def require_intervals(self) -> None:
        """Refuse to give a distribution whose width belongs to other shots or noise."""
        if not self.intervals_hold:
            raise QSWMError(
                "The model's intervals were measured under other shots or noise, so they "
                "wouldn't hold here. Measure them again with model.calibrate(data)."
            )

    @property
    def errs_by_state(self) -> bool:
        """Whether the distribution of any forecast's error depends on the state."""
        return any(
            codec.errors_by_state.layers is not None or len(codec.level_power)
            for _, codec in self.observations.real_parts()
        )

    def doubts(
        self, actions: Tensor, outputs: Tensor, ahead: Tensor, belief: Belief | None
    ) -> Iterator[Tensor]:
        """Yield each error to expect beyond the usual one, as (rows, time, 1 or size).

        One is that of inputs which training never reached. An encoded action that lies one standard
        deviation outside the trained range may move every later observation by one of its own.
        Another is that of missing values. `belief` tells of the history, where it is known.
        """
        if not any(self.observations.real_parts()):
            return
        parts = self.actions.real_parts()
        excess = [codec.excess(actions.detach()[..., entries]) for entries, codec in parts]
        if any(each.any() for each in excess):
            yield torch.stack(excess).amax(0).cummax(1).values[..., None]
        if belief is not None and belief.ages is not None:
            yield doubt_of_gaps(
                self.observations, self.baseline, belief.ages, outputs.detach(), ahead
            )

    def situations(self, features: Tensor, outputs: Tensor, ahead: Tensor) -> Tensor:
        """Describe each forecast by all that the distribution of its error may depend on.

        Past the distances at which errors were measured, only their size changes.
        """
        reach = max(len(codec.variance) for _, codec in self.observations.real_parts())
        return situation(features, outputs, ahead.clamp(max=reach - 1))

    def drawn(
        self, features: Tensor, outputs: Tensor, ahead: Tensor | None, noise: Tensor
    ) -> Tensor:
        """Outputs whose likeliest value is a sample of their forecast."""
        if ahead is None or not self.errs_by_state:
            return outputs + noise
        return self.observations.drawn(
            outputs, noise, ahead, self.situations(features, outputs, ahead)
        )
