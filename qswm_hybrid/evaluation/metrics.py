"""Forecast errors over the horizon."""

from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import torch
from gymnasium.spaces import Box
from torch import Tensor
from torch.distributions import Distribution

from qswm_hybrid.backends.base import Truncates
from qswm_hybrid.data import Batch, Trajectories, Windows
from qswm_hybrid.data.spaces import Composite, parts
from qswm_hybrid.dynamics.encoders import Mode
from qswm_hybrid.dynamics.loop import Watch
from qswm_hybrid.dynamics.replay import beliefs
from qswm_hybrid.dynamics.rollout import Rollout
from qswm_hybrid.dynamics.world_model import Feedback, WorldModel
from qswm_hybrid.evaluation.forecaster import Forecaster
from qswm_hybrid.evaluation.states import quantum_terms, state_watch, steps_at_once
from qswm_hybrid.evaluation.terms import Term, Terms
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.networks.joint import Joint, Product
from qswm_hybrid.networks.mixtures import Mixture
from qswm_hybrid.networks.reals import Reals
from qswm_hybrid.networks.symbols import Bits, Categories
from qswm_hybrid.support.errors import QSWMError

HORIZONS = (1, 2, 3, 5, 10, 20, 50)
MAX_WINDOWS = 50_000
MAX_UNNAMED_COLUMNS = 16
_MAX_VALUES = 2**22

_OF_INTERVALS = ("nll", "coverage", "crps")
_LEVEL = 0.95  # of the central interval that `coverage` is about


def error_terms(codec: Codec, forecast: Distribution, targets: Tensor) -> Terms:
    """Each metric's term, over the elements that are present.

    For `rmse` it is the squared error.
    """
    if isinstance(codec, Joint):
        return _part_terms(codec, cast(Product, forecast), targets)
    rows, present = (*targets.shape[:2], -1), codec.present(targets)
    surprise = Term.of(-forecast.log_prob(codec.index(targets)).reshape(rows), present)
    miss = (codec.point(forecast).double() - targets.double()).reshape(rows)
    nll = surprise._replace(weight=surprise.weight / present.shape[-1])  # of a whole observation
    if isinstance(codec, Reals):
        mixture, values = Mixture.of(forecast), codec.index(targets)
        covered = (mixture.cdf(values) - 0.5).abs() <= _LEVEL / 2
        return {
            "rmse": Term.of(miss.square(), present),
            "nll": nll,
            "coverage": Term.of(covered.reshape(rows), present),
            "crps": Term.of(mixture.crps(values).reshape(rows), present),
        }
    right = (miss == 0).double()
    confidence = forecast.log_prob(codec.index(codec.point(forecast))).exp().reshape(rows)
    terms = {
        "accuracy": Term.of(right, present),
        "nll": nll,
        "overconfidence": Term.of(confidence - right, present),
    }
    if isinstance(codec, Bits):
        return terms | {"bce": surprise}
    guessing = surprise.weight * cast(Categories, codec).guessing / codec.elements
    return terms | {"score": Term(guessing - surprise.total, guessing)}


def _part_terms(joint: Joint, forecast: Product, targets: Tensor) -> Terms:
    """Each part's `rmse[PART]` or `accuracy[PART]` and its `nll[PART]`, and each metric over the
    parts that have it.
    """
    pooled: Terms = {}
    named: Terms = {}
    for part, codec, factor in zip(joint.parts, joint.codecs, forecast.factors, strict=True):
        own = error_terms(codec, factor, part.of(targets))
        named |= {
            f"{name}[{part.name}]": own[name] for name in ("rmse", "accuracy", "nll") if name in own
        }
        own["nll"] = own["nll"]._replace(weight=own["nll"].weight * codec.elements / joint.elements)
        for name, term in own.items():
            pooled[name] = Term(*map(torch.add, pooled[name], term)) if name in pooled else term
    overall = ("rmse", "accuracy", "nll", "coverage", "crps", "overconfidence")
    return {name: pooled[name] for name in overall if name in pooled} | named


def most_windows(data: Trajectories, limit: int) -> int:
    """`limit`, or fewer where observations are large."""
    return min(limit, max(1, _MAX_VALUES // data.flat_observations[0].numel()))


def training_spread(forecaster: Forecaster) -> Tensor | None:
    """The standard deviation of each real value in training, where the forecaster knows it.

    It is 0 for a constant.
    """
    return forecaster.built.observations.spread


def column_names(data: Trajectories) -> list[str]:
    """What `rmse[COLUMN]` calls each real value of an observation: its column or, of a few, its
    position.

    For a `Dict` or a `Tuple`, they are the names of its parts.
    """
    if isinstance(data.observation_space, Composite):
        return [part.name for part in parts(data.observation_space)]
    if not isinstance(data.observation_space, Box):
        return []
    size = data.flat_observations[0].numel()
    if data.columns is not None and len(data.columns.observations) == size:
        return list(data.columns.observations)
    return [str(position) for position in range(size)] if size <= MAX_UNNAMED_COLUMNS else []


def _column_terms(
    forecast: Distribution, targets: Tensor, names: list[str], spread: Tensor | None
) -> Terms:
    """The squared errors behind `nrmse` and each `rmse[COLUMN]`.

    A column that never varied has no part in `nrmse`.
    """
    squares = (forecast.mean.double() - targets.double()).square().reshape(*targets.shape[:2], -1)
    present = ~targets.isnan().reshape(squares.shape)
    terms = {}
    if spread is not None and spread.any():
        spread = spread.to(squares.device).expand(targets.shape[2:]).flatten()
        terms["nrmse"] = Term.of(squares / spread.square(), present & (spread > 0))
    for position, name in enumerate(names):
        terms[f"rmse[{name}]"] = Term.of(squares[..., position, None], present[..., position, None])
    return terms


def _terms(rollout: Rollout, batch: Batch, data: Trajectories, spread: Tensor | None) -> Terms:
    """The terms of all that a rollout predicts of a batch."""
    model = rollout.model
    terms = error_terms(model.observations, rollout.forecast, batch.targets)
    if "rmse" in terms:
        names = [] if isinstance(model.observations, Joint) else column_names(data)
        terms = _column_terms(rollout.forecast, batch.targets, names, spread) | terms
    if not model.intervals_hold:
        terms = {
            name: term
            for name, term in terms.items()
            if name.partition("[")[0] not in _OF_INTERVALS
        }
    if model.signals is not None:
        terms |= {
            name: Term.whole(each)
            for name, each in model.signals.terms(rollout.outcome, batch).items()
        }
    return terms


def _totals(
    model: WorldModel,
    windows: Windows,
    limit: int,
    feedback: Feedback,
    spread: Tensor | None,
    steps: Sequence[int] = (),
) -> Terms:
    """For each step ahead, each metric's term summed over the windows.

    Given `steps`, only those can be relied on.
    """
    horizon, data = int(windows.futures.max()), windows.data
    totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros(2, horizon, dtype=torch.float64))
    truncates = isinstance(model.backend, Truncates) and feedback == "nothing"
    watch = (
        Watch(cast(Truncates, model.backend).discarded_weight)
        if truncates
        else state_watch(model, data, steps)
    )

    def add(terms: Terms, mask: Tensor, places: list[int]) -> None:
        for name, term in terms.items():
            totals[name][:, places] += torch.where(
                mask[:, places].cpu(), torch.stack(term).cpu(), 0
            ).sum(1)

    for indices, batch, belief in beliefs(
        model, windows, limit, steps_at_once(model, windows, steps)
    ):
        rollout = model.imagine(belief, batch.actions, feedback, watch=watch)
        every = list(range(batch.mask.shape[1]))
        scored = [step - 1 for step in steps if step <= len(every)] or every
        add(_terms(rollout.only(scored), batch.at(scored), data, spread), batch.mask, scored)
        if truncates:
            add(
                {"discarded_weight": Term.whole(torch.stack(list(rollout.views.values()), 1))},
                batch.mask,
                every,
            )
        views = {} if truncates else rollout.views
        add(quantum_terms(rollout.usual, views, windows, indices, steps), batch.mask, every)
    return {name: Term(*sums) for name, sums in totals.items()}


def _goal(
    model: WorldModel, data: Trajectories, limit: int, feedback: Feedback
) -> dict[str, float]:
    """The accuracy of the forecast that the task is about.

    A window model may see more, to fill its window.
    """
    if data.goal is None:
        return {}
    seen = max(data.goal.seen, model.encoder.history)
    if not seen <= data.goal.target < data.lengths.max():
        return {}
    windows = Windows(
        data, model.encoder.history, data.goal.target - seen + 1, first=True, lead=seen
    )
    total, weight = _totals(model, windows, limit, feedback, None)["accuracy"]
    return {"goal_accuracy": float(total[-1] / weight[-1])}


def score(
    forecaster: Forecaster,
    data: Trajectories,
    horizons: Sequence[int] | None = None,
    *,
    mode: Mode | None = None,
    first: bool = False,
    lead: int = 0,
    limit: int = MAX_WINDOWS,
    free: bool = True,
    spread: Tensor | None = None,
) -> dict[str, float]:
    """Metrics one step ahead, and as "name@k" at each of `horizons`.

    Rollouts start from every window of the data (evenly spread, at most `limit` and as many as
    start from 4 million values), or with `first` only from the first of each episode. `accuracy`
    and `bce` are per element, `nll` per step, and `rmse` is in the data's own units. `rmse[COLUMN]`
    is one column's. `nrmse` is the root mean square of each column's error over its `spread`, by
    default the forecaster's `training_spread`, so it is the same in any units. With `free`,
    "name@free" gives these three for one run over each whole episode from its first window. For
    categories, `score` is 1 - nll over the nll of guessing. A `Dict` or a `Tuple` has `rmse[PART]`
    or `accuracy[PART]`, and `nll[PART]`, for each of its parts. No target is among the first `lead`
    observations of its episode, and a missing one counts for nothing. Data without any target is
    refused. `nll`, `coverage` and `crps` are left out while intervals need `calibrate`.

    A physical model is always scored from the start of each episode. A quantum world adds
    `quantum_terms`, and with `free` a task that has a `Goal` adds `goal_accuracy`.
    """
    data = forecaster.conformed(data)
    limit = most_windows(data, limit)
    feedback = forecaster.feedback(mode)
    if horizons is not None and (
        not len(horizons) or any(step != int(step) or step < 1 for step in horizons)
    ):
        raise QSWMError(f"horizons must be whole numbers of 1 or more, not {horizons!r}.")
    steps = sorted({int(step) for step in (HORIZONS if horizons is None else horizons)})
    reach = int(data.lengths.max()) - max(forecaster.history, lead)
    if horizons is not None and steps[-1] > reach > 0:
        raise QSWMError(
            f"The data reaches only {reach} steps past its first window, so horizon {steps[-1]} "
            "has no score."
        )
    steps = [step for step in steps if step <= max(reach, 1)]
    spread = training_spread(forecaster) if spread is None else spread
    metrics = {}
    with forecaster.inference() as model:
        windows = Windows(
            data, forecaster.history, steps[-1], first=first or model.from_start, lead=lead
        )
        windows.with_targets()  # refuses data on which every score would be 0 / 0
        totals = _totals(model, windows, limit, feedback, spread, sorted({1, *steps}))
        for name, (total, weight) in totals.items():
            is_root = name.partition("[")[0].endswith("rmse")
            means = (total / weight).sqrt() if is_root else total / weight
            metrics[name] = float(means[0])
            metrics |= {
                f"{name}@{step}": float(means[step - 1]) for step in steps if step <= len(means)
            }
        if free and "rmse" in totals:
            whole = Windows(data, forecaster.history, reach, first=True, lead=lead)
            for name, term in _totals(model, whole, limit, feedback, spread).items():
                if name.partition("[")[0] in ("nrmse", "rmse"):
                    metrics[f"{name}@free"] = term.mean**0.5
        if free:
            metrics |= _goal(model, data, limit, feedback)
    return metrics
