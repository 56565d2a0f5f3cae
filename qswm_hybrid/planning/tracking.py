"""The cost of predictive control: errors from a reference, moves of the actions, and limits."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import torch
from gymnasium.spaces import Space
from torch import Tensor

from qswm_hybrid.data.spaces import packed_names
from qswm_hybrid.data.tensors import as_tensor
from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.dynamics.disturbance import can_track
from qswm_hybrid.model import QSWM
from qswm_hybrid.networks.reals import Reals
from qswm_hybrid.planning.refinement import Shares, refined_squares, sum_of_squares
from qswm_hybrid.planning.search import Search
from qswm_hybrid.support.errors import QSWMError

# An error of so many spreads pulls a plan through its whole margin. Stiffer limits would answer the
# slightest noise with a violent move, where an action takes some steps to be felt.
_STIFFNESS = 10
_LEAST_MARGIN = 1e-3  # of an observation's spread, since even a stiff limit gives a little

Forecast = Callable[[Tensor, Tensor], Tensor]
"""From episodes and their plans, as for a `Score`, to (episodes * candidates, horizon, observed).
"""


class _Columns(NamedTuple):
    """How many values an observation or an action has, and their names if it came from a table."""

    size: int
    names: Sequence[str] = ()

    def in_order(self, given: Any, name: str) -> Any:
        """Put values that are labelled by column in the model's order. Others stay as they are."""
        if isinstance(given, pd.Series) and given.index.inferred_type == "string":
            given = given.to_dict()
        if not (self.names and isinstance(given, pd.DataFrame | Mapping)):
            return given
        if set(given) != set(self.names):
            raise QSWMError(f"{name} must have the columns {list(self.names)}, not {list(given)}.")
        each = [as_tensor(given[column], name).double() for column in self.names]
        if len({values.shape for values in each if values.ndim}) > 1:
            raise QSWMError(f"The columns of {name} must be equally long.")
        return torch.stack(torch.broadcast_tensors(*each), -1)


class Tracking:
    """A planner's settings for following a reference, checked against its model.

    The arguments are those of `Planner`.
    """

    def __init__(
        self, model: QSWM, search: Search, move_penalty: Any, limits: Any, weights: Any, margin: Any
    ) -> None:
        if not can_track(model.built):
            raise QSWMError(
                "To follow a reference, a model must observe real values alone, on the fused "
                "simulator, and without shots, noise, images, a radius or physical=True."
            )
        self.model, self.horizon = model, search.settings.horizon
        self.codec = cast(Reals, model.built.observations)
        acted = len(search.proposal.low)
        observed, chosen = _Columns(self.codec.size), _Columns(acted)
        if columns := model.columns:
            inputs = packed_names(columns.actions, cast(Space, model.action_space))
            observed = _Columns(self.codec.size, columns.observations)
            chosen = _Columns(acted, [name for name in inputs if name not in columns.known])
        self.observed = observed
        self.move_penalty = _amounts(move_penalty, "move_penalty", chosen, 0)
        self.weights = _amounts(weights, "weights", observed, 1)
        self.margin = _amounts(margin, "margin", observed, 3)
        limits = (None, None) if limits is None else limits
        if not (isinstance(limits, tuple | list | np.ndarray) and len(limits) == 2):
            raise QSWMError(f"limits must be a pair (low, high), not {limits!r}.")
        self.low = _each(limits[0], "The low limit", observed, -np.inf)
        self.high = _each(limits[1], "The high limit", observed, np.inf)
        if not (self.low < self.high).all():
            raise QSWMError(
                f"In limits, each low must lie below its high, unlike in {limits!r}. Give "
                "(lows, highs), with None where there is no limit."
            )

        # A change of a discrete action is one move, whatever the codes are.
        widths = search.proposal.high - search.proposal.low
        self.longest_move = np.where(np.isnan(widths), 1, np.inf)
        widths = np.nan_to_num(widths, nan=1)
        spread = self.codec.moments[1].numpy(force=True)
        self.spread = np.where(spread > 0, spread, 1)
        self.usual_cost = max(*self.weights * self.spread**2, *self.move_penalty * widths**2) or 1

    def target(self, reference: Any, episodes: int) -> np.ndarray:
        """Check a user's `reference=`, and give it (episodes, horizon, observed) in the limits."""
        horizon, observed = self.horizon, self.observed.size
        reference = self.observed.in_order(reference, "reference")
        given = as_tensor(reference, "reference").double().numpy(force=True)
        values = given[:, None] if given.ndim == observed == 1 else given
        if values.ndim > 1 and values.shape[-2] > horizon:
            values = values[..., :horizon, :]
        try:
            target = np.broadcast_to(values, (episodes, horizon, observed))
        except ValueError:
            target = None
        if target is None or (values.ndim and values.shape[-1] != observed):
            raise QSWMError(
                f"reference must have shape ({observed},) or ({horizon}, {observed}), or one such "
                f"for each episode, not {given.shape}."
            )
        if np.isinf(target).any():
            raise QSWMError("reference must be finite, or NaN where an observation is free.")
        return target.clip(self.low, self.high)


class Cost:
    """The cost of plans for one decision, as a sum of squares.

    The limits are drawn in by the errors to be expected.

    Args:
        reference: A user's `reference=`.
        previous: Each episode's last action, if there was one.
    """

    def __init__(
        self,
        settings: Tracking,
        belief: Belief,
        reference: Any,
        previous: Tensor | None,
        forecast: Forecast,
    ) -> None:
        self.settings, self.forecast, codec = settings, forecast, settings.codec
        target = settings.target(reference, len(belief))
        ahead = belief.unseen[:, None] + torch.arange(settings.horizon, device=belief.unseen.device)
        limits = torch.from_numpy(np.stack([settings.low, settings.high])).to(ahead.device)
        if limits.isfinite().any():
            settings.model.built.require_intervals()
        levels = codec.level(codec.encode(limits[:, None], torch.float64))
        # A margin that widened as its step came nearer would undo the plans made for it.
        errors = codec.deviation(ahead).cummax(1).values * levels[:, None]
        margins = (settings.margin * errors.numpy(force=True)).clip(min=_LEAST_MARGIN)
        stiffness = (
            np.sqrt(_STIFFNESS * settings.usual_cost / margins.clip(max=1)) / settings.spread
        )
        below, above = settings.spread * margins
        last = np.full((len(belief), len(settings.move_penalty)), np.nan)
        if previous is not None:
            last[:] = previous.numpy(force=True)
        self._by_episode = target, settings.low + below, settings.high - above, *stiffness, last
        # Of each step's terms, those of the limits come last.
        plain = len(settings.weights) + len(settings.move_penalty)
        terms = np.arange(plain + int(limits.isfinite().sum()))
        self._one_sided = np.tile(terms >= plain, settings.horizon)

    def returns(self, rows: Tensor, plans: Tensor) -> Tensor:
        """The `Score` of a search."""
        return torch.from_numpy(-sum_of_squares(self._terms(rows, plans), self._one_sided))

    def refined(self, row: Tensor, plan: Shares) -> Tensor:
        """Return the nearest plan of least cost, for one episode."""
        return refined_squares(
            lambda plans: self._terms(row, plans[None])[0], self._one_sided, plan
        )

    def _terms(self, rows: Tensor, plans: Tensor) -> np.ndarray:
        """Return (episodes, candidates, terms): each step's errors, moves and excesses."""
        settings = self.settings
        reference, low, high, below, above, previous = (
            each[rows.numpy(), None] for each in self._by_episode
        )
        actions = plans.reshape(*plans.shape[:3], -1).double().numpy()
        seen = self.forecast(rows, plans).numpy(force=True).reshape(*plans.shape[:3], -1)
        if not np.isfinite(seen).all():
            raise QSWMError("A forecast is not finite. Lower the horizon, or fit the model again.")
        last = np.where(np.isnan(previous[:, :, None]), actions[:, :, :1], previous[:, :, None])
        moves = np.diff(actions, axis=2, prepend=last)
        terms = [
            np.sqrt(settings.weights) * np.where(np.isnan(reference), 0, seen - reference),
            np.sqrt(settings.move_penalty)
            * moves.clip(-settings.longest_move, settings.longest_move),
            (below * (low - seen))[..., np.isfinite(settings.low)],
            (above * (seen - high))[..., np.isfinite(settings.high)],
        ]
        return np.concatenate(terms, -1).reshape(*plans.shape[:2], -1)


def _each(given: Any, name: str, columns: _Columns, default: float) -> np.ndarray:
    """Return a number for each column, from one for all or one for each."""
    if isinstance(given, Mapping):
        given = dict.fromkeys(columns.names, default) | dict(given)
    elif isinstance(given, list | tuple):
        given = [default if each is None else each for each in given]
    size, given = columns.size, columns.in_order(given, name)
    values = as_tensor(default if given is None else given, name).double().flatten()
    if len(values) not in (1, size):
        raise QSWMError(f"{name} must be one number, or one for each of {size}, not {given!r}.")
    return values.expand(size).numpy(force=True).copy()


def _amounts(given: Any, name: str, columns: _Columns, default: float) -> np.ndarray:
    values = _each(given, name, columns, default)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise QSWMError(f"{name} must be finite and not negative, unlike {given!r}.")
    return values
