"""The loop over time: a filtering step and an imagining step, over one `scan`."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.dynamics.parts import Parts
from qswm_hybrid.kernels import scan
from qswm_hybrid.kernels.trace.vetting import traceable

Kept = Literal["features", "outputs", "carried"]


class Watch(NamedTuple):
    """What to keep of the state, and after which steps. They count from 1, and None means all."""

    view: Callable[[Any], Tensor]
    steps: Container[int] | None = None


class Carry(NamedTuple):
    """The fields of a `Belief` that one step hands to the next."""

    state: Any
    recent: Tensor
    levels: Tensor


class Forecast(NamedTuple):
    """A step's readout, and the head's outputs for it. One that nothing needs is None."""

    features: Any = None
    outputs: Any = None


class Run(NamedTuple):
    """What the loop leaves.

    Attributes:
        end: the belief with the last step's carry. Its other fields are as they were.
        kept: what was asked of each step, as (rows, time, width).
        views: what a `Watch` took of the states.
    """

    end: Belief
    kept: dict[Kept, Tensor]
    views: dict[int, Tensor]


Step = Callable[..., tuple[Carry, Forecast]]
"""From a carry and one time's inputs to the next carry, and what was forecast on the way."""


class Loop:
    """One pass over time from a belief. All inputs are (rows, time, width).

    Args:
        keep: what to keep of each step. "carried" is the whole carry as one row of numbers.
        watch: what to keep of the states.
    """

    def __init__(
        self, model: Parts, belief: Belief, keep: tuple[Kept, ...] = (), watch: Watch | None = None
    ) -> None:
        self.model = model
        self.belief = belief
        self.keep = keep
        self.watch = watch

    def filter(self, actions: Tensor, observations: Tensor, holes: Tensor | None) -> Run:
        """Observe what each of the encoded `actions` led to.

        Args:
            actions: one for each step.
            observations: marked, with zeros for what is missing.
            holes: 1 at each missing entry where the model's own forecast stands in.
        """
        baseline = self.model.baseline
        anchors = baseline is not None and bool(baseline.unset(self.belief.levels).any())
        step = partial(self._filtering_step, anchors=anchors)
        compiles = self._traceable(self.model.encoder, decodes=holes is not None)
        return self._scan(step, [actions, observations, holes], compiles=compiles)

    def imagine(self, actions: Tensor, noise: Tensor | None, ahead: Tensor | None) -> Run:
        """Observe the model's own forecast after each of the encoded `actions`.

        Args:
            actions: one for each step.
            noise: what turns the likeliest observation into a drawn one.
            ahead: (rows, time), the steps without an observation, where a draw depends on them.
        """
        compiles = ahead is None and self._traceable(self.model.encoder, decodes=True)
        return self._scan(self._imagining_step, [actions, noise, ahead], compiles=compiles)

    def imagine_latent(self, actions: Tensor) -> Run:
        """Step a settled belief's state by each of the encoded `actions`, and observe nothing."""
        compiles = self._traceable(decodes=self.model.baseline is not None)
        return self._scan(self._latent_step, [actions], compiles=compiles)

    def _traceable(self, *parts: nn.Module, decodes: bool) -> bool:
        """Whether these parts can be traced, and the backend, and the head if it is called."""
        if decodes or "outputs" in self.keep:
            parts = *parts, self.model.head
        return all(map(traceable, (self.model.backend, *parts)))

    def _filtering_step(
        self,
        carry: Carry,
        action: Tensor,
        seen: Tensor,
        holes: Tensor | None,
        anchors: bool,
    ) -> tuple[Carry, Forecast]:
        """`anchors` says that some entry of the baseline may still wait for its first value."""
        model, baseline, levels = self.model, self.model.baseline, carry.levels
        state = model.advance(carry.state, carry.recent, action, self.belief.lattice)
        forecast = self._forecast(
            state, levels, needed=holes is not None or model.hears_its_forecast
        )
        value = seen[:, : model.observations.size]
        if holes is not None:
            value = value + holes * model.observations.feedback(forecast.outputs)
        if baseline is not None and anchors:
            levels = baseline.anchored(levels, value, holes)
        if holes is not None and model.mode == "reencode":
            seen = self._as_observed(value, levels)
        elif baseline is not None:
            seen = model.departed(levels, value, seen, holes)
        recent = self._remembered(carry.recent, seen, action, forecast, levels)
        return Carry(state, recent, self._pushed(levels, value)), forecast

    def _imagining_step(
        self, carry: Carry, action: Tensor, noise: Tensor | None, ahead: Tensor | None
    ) -> tuple[Carry, Forecast]:
        model = self.model
        state = model.advance(carry.state, carry.recent, action, self.belief.lattice)
        forecast = self._forecast(state, carry.levels, needed=True)
        outputs = forecast.outputs if noise is None else model.drawn(*forecast, ahead, noise)
        value = model.observations.feedback(outputs)
        seen = self._as_observed(value, carry.levels)
        recent = self._remembered(carry.recent, seen, action, forecast, carry.levels)
        return Carry(state, recent, self._pushed(carry.levels, value)), forecast

    def _latent_step(self, carry: Carry, action: Tensor) -> tuple[Carry, Forecast]:
        model, levels = self.model, carry.levels
        state = model.backend.step(carry.state, action)
        forecast = self._forecast(state, levels, needed=model.baseline is not None)
        if model.baseline is not None:
            levels = model.baseline.push(levels, model.observations.feedback(forecast.outputs))
        return Carry(state, carry.recent, levels), forecast

    def _forecast(self, state: Any, levels: Tensor, *, needed: bool) -> Forecast:
        """Read out and decode a state, as far as that is `needed` by the step or is to be kept."""
        model = self.model
        if not (needed or "outputs" in self.keep):
            return Forecast(model.readout(state)) if "features" in self.keep else Forecast()
        features = model.readout(state)
        outputs = model.head(features)
        if model.baseline is not None:
            outputs = model.baseline.restored(levels, outputs)
        return Forecast(features, outputs)

    def _as_observed(self, value: Tensor, levels: Tensor) -> Tensor:
        """An encoded value as the encoder would see it, had all of it been observed."""
        baseline = self.model.baseline
        departure = value if baseline is None else baseline.departure(levels, value)
        return self.model.encoder.mark(departure)

    def _remembered(
        self, recent: Tensor, seen: Tensor, action: Tensor, forecast: Forecast, levels: Tensor
    ) -> Tensor:
        model = self.model
        expected = self._as_observed(forecast.outputs, levels) if model.hears_its_forecast else seen
        return model.remembered(recent, seen, action, forecast.features, expected)

    def _pushed(self, levels: Tensor, value: Tensor) -> Tensor:
        baseline = self.model.baseline
        return levels if baseline is None else baseline.push(levels, value)

    def _scan(self, step: Step, inputs: list[Any], *, compiles: bool) -> Run:
        """Take `step` along the inputs.

        A state that is a row of numbers is carried as such, which lets the whole loop be compiled.
        """
        model, belief, watch = self.model, self.belief, self.watch
        backend = model.backend
        flat = backend.flatten_state(belief.state)
        views: dict[int, Tensor] = {}
        times = count(1)

        def unpacked(held: Any) -> Any:
            return held if flat is None else backend.unflatten_state(belief.state, held)

        def body(carry: Sequence[Any], now: Sequence[Any]) -> tuple[list[Any], list[Tensor]]:
            (state, recent, levels), forecast = step(Carry(unpacked(carry[0]), *carry[1:]), *now)
            time = next(times)
            if watch is not None and (watch.steps is None or time in watch.steps):
                views[time] = watch.view(state)
            held: Any = state if flat is None else backend.flatten_state(state)
            found = forecast._asdict()
            if "carried" in self.keep:
                found["carried"] = torch.cat([held, recent, levels], 1)
            return [held, recent, levels], [found[name] for name in self.keep]

        latent = step == self._latent_step
        compiled = compiles and flat is not None and watch is None and inputs[0].shape[1] > 1
        # A latent step never reads `recent`, which would only widen what the kernels carry.
        recent = belief.recent[:, :0] if latent else belief.recent
        start = [belief.state if flat is None else flat, recent, belief.levels]
        (held, recent, levels), kept = scan(body, start, inputs, compiled=compiled)
        recent = belief.recent if latent else recent
        end = replace(belief, state=unpacked(held), recent=recent, levels=levels)
        return Run(end, dict(zip(self.keep, kept, strict=True)), views)
