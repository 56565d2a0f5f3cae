"""What a user asks of a world model: beliefs, forecasts, samples and quantiles."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from gymnasium.spaces import Box, Space
from torch import Tensor
from torch.distributions import Distribution, Normal

from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.packing import Values, dtype_of, leaves, nested, pack, unpack
from qswm_hybrid.data.spaces import Composite, has_reals
from qswm_hybrid.data.tensors import as_tensor
from qswm_hybrid.dynamics.belief import Belief, read_belief
from qswm_hybrid.dynamics.disturbance import MEMORY, can_track, with_disturbance
from qswm_hybrid.dynamics.encoders import Mode
from qswm_hybrid.dynamics.linearisation import StateSpace, linearised, obstacle_to_linearising
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.evaluation.checks import AXES, InputChecks
from qswm_hybrid.evaluation.gradients import requires_grad, stacked
from qswm_hybrid.evaluation.histories import Frame
from qswm_hybrid.evaluation.sizes import require_room, require_room_for
from qswm_hybrid.networks.joint import Product
from qswm_hybrid.networks.mixtures import Mixture
from qswm_hybrid.networks.modes import evaluating
from qswm_hybrid.networks.signals import Outcome
from qswm_hybrid.quantum.first_order import refusing_transforms
from qswm_hybrid.support.errors import QSWMError


class Forecaster(InputChecks):
    """A world model that takes arrays in the data's own units, and answers in them."""

    @contextmanager
    def inference(self, *inputs: Any) -> Iterator[WorldModel]:
        """Give the world model in evaluation mode, with gradients only if an input requires one."""
        tracked = torch.is_grad_enabled() and requires_grad(inputs)
        with torch.set_grad_enabled(tracked), evaluating(self.built), refusing_transforms():
            yield self.built

    def observe(
        self,
        observations: Any,
        past_actions: Any = None,
        *,
        belief: Belief | None = None,
        observed: Any = None,
    ) -> Belief:
        """Return the belief: what the model knows after some observations.

        A belief goes wherever a history does, and doesn't grow.

        Args:
            observations: (episodes, k, ...), with NaN for a missing value.
            past_actions: the k - 1 actions between them or, after a `belief`, the k actions that
                led to them.
            belief: what the model knew before; by default the episodes begin here.
            observed: false where a value is missing, whatever stands there, as for `Trajectories`.

        >>> from qswm_hybrid import QSWM, load_data
        >>> data = load_data("clock:episodes=3,steps=20")
        >>> model = QSWM("channel", recurrent=True).build_for(data)
        >>> belief = model.observe(data.observations[:, :15])
        >>> model.observe(data.observations[:, 15:], belief=belief)
        Belief(episodes=3, observations=20)
        """
        tracks = can_track(self.built)
        if belief is None:
            earlier = MEMORY if tracks else 0
            observations, past_actions = self._as_history(observations, past_actions, earlier)
        elif isinstance(observations, Frame | Trajectories):
            raise QSWMError(
                "A belief doesn't record its time, so a table can't be joined to it. Give arrays "
                "of the steps that follow it, or observe the whole table without a belief."
            )
        name = "history" if belief is None else "observations"
        seen = self._observations(observations, name, observed)
        with self.inference(seen, past_actions, belief):
            if belief is None:
                after = self._start(seen, past_actions)
            else:
                after = self._continue(belief, seen, past_actions)
            if past_actions is None or not tracks:
                return after
            taken = self.checked_actions(past_actions, "past_actions", len(after), 1)
            return with_disturbance(after, belief, taken, seen)

    def load_belief(self, path: str | os.PathLike[str]) -> Belief:
        """Read what `belief.save` wrote. A belief that other weights formed is refused."""
        with self.inference() as model:
            return read_belief(path, model)

    def linearise(self, history: Any, action: Any = None, past_actions: Any = None) -> StateSpace:
        """Return A, B, C and D of the model's free run, about one episode's belief and an action.

            x[k + 1] = A x[k] + B u[k],    y[k] = C x[k] + D u[k]

        u and y are small changes of the inputs and the observations, in the data's units. A step is
        one row of the data. D is zero, since an action first shows in the next observation.

        Args:
            history: a belief, or a history as for `rollout`.
            action: the next action with any known inputs, of shape (inputs,) or (1, inputs).
            past_actions: as for `rollout`.

        >>> from qswm_hybrid import QSWM, load_data
        >>> data = load_data("oscillator:steps=50")
        >>> model = QSWM("classical", order=3).build_for(data)
        >>> a, b, c, d = model.linearise(model.observe(data[0]), data.actions[0, -1])
        >>> a.shape, b.shape
        ((3, 3), (3, 1))
        """
        with self.inference() as model:
            belief = self.belief_after(history, past_actions)
            if obstacle := obstacle_to_linearising(model, belief):
                raise QSWMError(obstacle)
            if action is not None:
                action = as_tensor(action, "action")
                if action.numel() != model.actions.size:
                    raise QSWMError(
                        f"action must have shape ({model.actions.size},), with any known inputs "
                        f"after the actions, not {tuple(action.shape)}."
                    )
                action = action.reshape(1, 1, *model.actions.shape)
            return linearised(model, belief, self.checked_actions(action, "action", 1, 1))

    def rollout(
        self,
        history: Any,
        horizon: int | None = None,
        actions: Any = None,
        past_actions: Any = None,
        *,
        mode: Mode | None = None,
        probabilities: bool = False,
    ) -> Values:
        """Forecast the next `horizon` observations, of shape (episodes, horizon, ...).

        For a `Dict` or a `Tuple` space, histories, actions and forecasts are dicts or tuples of
        such arrays. A history or an action that requires a gradient gets one, as in every other
        forecast.

        Args:
            history: observations of shape (episodes, time, ...), or a belief from `observe`. A
                window model uses only the last `self.history`. A Series, a DataFrame or
                `Trajectories` gives the end of each of its series, with the past actions.
            horizon: the steps to predict; by default, one for each action.
            actions: (episodes, horizon, ...), starting with the one taken after the last
                observation. A Series or a DataFrame has a row a step, for all series or, with the
                episode column, for each. If it has times, it is aligned by them, and starts at the
                step after the history's last, whose row gives the first action. With actions, it
                may also start at that last row itself.
            past_actions: (episodes, time - 1, ...), the actions between the observations.
            mode: "latent" only steps the state; "reencode" observes each prediction as if it had
                happened. By default, the mode trained for.
            probabilities: return distributions instead: each bit's probability of being 1, a last
                axis of probabilities for categories, or a last axis of mean and standard deviation
                for real values.
        """
        with self.inference(history, actions, past_actions) as model:
            belief, future = self.request(history, horizon, actions, past_actions)
            rollout = model.imagine(belief, future, self.feedback(mode))
            if not probabilities:
                return self._like_history(rollout.values, belief)
            model.require_intervals()
            return self._parameters_of(rollout.forecast, belief.dtype)

    def predict(
        self,
        history: Any,
        action: Any = None,
        past_actions: Any = None,
        *,
        probabilities: bool = False,
    ) -> Values:
        """Forecast the next observation, of shape (episodes, ...).

        `action` has shape (episodes, ...). For the other arguments, see `rollout`.
        """
        tables = isinstance(action, Frame) and isinstance(history, Frame | Trajectories)
        if action is not None and self.action_space is not None and not tables:
            require_room_for(action, "action")
            action = pack(stacked(action), self.action_space, "action", AXES[:1])[:, None]
        forecast = self.rollout(history, 1, action, past_actions, probabilities=probabilities)
        space = cast(Space, self.observation_space)
        return nested((part[:, 0] for part in leaves(forecast, space, "forecast")), space)

    def sample(
        self,
        history: Any,
        horizon: int | None = None,
        actions: Any = None,
        past_actions: Any = None,
        *,
        mode: Mode | None = None,
        seed: int | None = None,
    ) -> Values:
        """Draw a random path for each history, with the arguments and the shape of `rollout`.

        The model observes each draw before the next, so a path is coherent. With `mode="latent"` it
        doesn't, and each step is drawn by itself from the forecast of that distance ahead.
        """
        if seed is None:
            seed = int(torch.randint(2**62, ()))
        generator = torch.Generator().manual_seed(seed)
        with self.inference(history, actions, past_actions) as model:
            belief, future = self.request(history, horizon, actions, past_actions)
            model.require_intervals()
            feedback = self.feedback(mode)
            if mode == "latent" or not model.encoder.listens:
                path = model.imagine(belief, future, feedback).draw(generator)
            else:
                path = model.draw_path(belief, future, generator)
            return unpack(path, self.observation_space)

    def quantiles(
        self,
        history: Any,
        levels: Any,
        horizon: int | None = None,
        actions: Any = None,
        past_actions: Any = None,
        *,
        mode: Mode | None = None,
    ) -> Values:
        """Return the values below which observations fall with the probabilities in `levels`.

        The result has shape (levels, episodes, horizon, ...), and the other arguments are those of
        `rollout`. A symbol in a `Dict` or a `Tuple` has no order, so it is given as the likeliest
        one at every level.

        >>> from qswm_hybrid import QSWM, load_data
        >>> data = load_data("oscillator:steps=50")
        >>> model = QSWM("classical", history=1).build_for(data)
        >>> history, actions = data.observations[:, :1], data.actions[:, :10]
        >>> low, high = model.quantiles(history, [0.025, 0.975], actions=actions)
        >>> bool((low < high).all())
        True
        """
        wanted = as_tensor(levels, "levels").double()
        if wanted.ndim != 1 or not len(wanted) or not ((wanted > 0) & (wanted < 1)).all():
            raise QSWMError(
                f"levels must be a list of probabilities between 0 and 1, not {levels!r}."
            )
        with self.inference(history, actions, past_actions) as model:
            if not has_reals(cast(Space, self.observation_space)):
                raise QSWMError("Symbols have no quantiles. Use rollout(..., probabilities=True).")
            belief, future = self.request(history, horizon, actions, past_actions)
            model.require_intervals()
            require_room(model, len(belief.recent), imagined=future.shape[1], levels=len(wanted))
            forecast = model.imagine(belief, future, self.feedback(mode)).forecast
            values = torch.cat(
                [model.observations.quantile(forecast, level) for level in wanted.to(self.device)]
            )
            space = cast(Space, self.observation_space)
            each = leaves(self._like_history(values, belief), space, "forecast")
            return nested((part.unflatten(0, (len(wanted), -1)) for part in each), space)

    def outcomes(
        self,
        history: Any,
        horizon: int | None = None,
        actions: Any = None,
        past_actions: Any = None,
    ) -> Outcome:
        """Forecast each step's expected `reward` and probability of `termination`.

        Both have shape (episodes, horizon). For the arguments, see `rollout`.
        """
        with self.inference(history, actions, past_actions) as model:
            return model.imagine(*self.request(history, horizon, actions, past_actions)).outcome

    def encode_latent(self, history: Any, past_actions: Any = None) -> Tensor:
        """Return the real features of the state before the step: (episodes, *lattice, features)."""
        return self._of_state(self.built.features, history, past_actions)

    def _of_state(self, view: Callable[[Any], Tensor], history: Any, past_actions: Any) -> Tensor:
        with self.inference(history, past_actions) as model:
            belief = self.belief_after(history, past_actions)
            return view(model.state(belief)).unflatten(0, (-1, *belief.lattice))

    def _parameters_of(self, forecast: Distribution, dtype: torch.dtype) -> Values:
        """Return a forecast as `probabilities=True` gives it.

        Means and deviations have `dtype`, if that is a float's.
        """
        if isinstance(forecast, Product):
            pairs = zip(forecast.parts, forecast.factors, strict=True)
            each = (self._parameters_of(factor, dtype_of(part)) for part, factor in pairs)
            return nested(each, cast(Space, self.observation_space))
        if isinstance(forecast, Normal | Mixture):
            moments = torch.stack([forecast.mean, forecast.stddev], -1)
            return moments.to(dtype) if dtype.is_floating_point else moments
        return forecast.probs.to(self.built.weight.dtype)  # type: ignore[attr-defined]

    def _like_history(self, values: Tensor, belief: Belief) -> Values:
        """Give values the history's dtype, unless it is too narrow, so that they can join it."""
        if isinstance(self.observation_space, Composite):
            return unpack(values, self.observation_space)
        if isinstance(self.observation_space, Box):
            return values.to(belief.dtype) if belief.dtype.is_floating_point else values
        return values.to(belief.dtype) if (values.to(belief.dtype) == values).all() else values
