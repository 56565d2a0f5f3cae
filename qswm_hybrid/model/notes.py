"""What a user should know of a fit, in words."""

from collections.abc import Iterator
from typing import get_args

from qswm_hybrid.data import Trajectories
from qswm_hybrid.data.spaces import packed_names
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.evaluation.labels import Role, refused_labels
from qswm_hybrid.model.forecaster import FittedForecaster
from qswm_hybrid.model.ridge import Ridge
from qswm_hybrid.training.judging import judged, warm_up
from qswm_hybrid.training.loop import TrainingLog

_MOST_LISTED = 10  # constants, in a note
_RIVAL_HORIZON = 50
_CLEARLY = 1.1  # times the error of the ridge regression
_EXACT = 1e-3  # standard deviations of the data


def notes_on(model: FittedForecaster, log: TrainingLog) -> Iterator[str]:
    """Yield the inputs without effect, what won the search, and whether nothing was learned."""
    for role, space in zip(
        get_args(Role), (model.observation_space, model.action_space), strict=True
    ):
        codec = getattr(model.core, role)
        names = [] if space is None else packed_names(getattr(model.columns, role, ()), space)
        refused = refused_labels(codec, role)
        constants: dict[str, list[str]] = {}
        for index, value in codec.constants().items():
            name = repr(names[index]) if len(names) == codec.elements else f"element {index}"
            outcome = "are refused" if index in refused else "have no effect"
            constants.setdefault(outcome, []).append(f"{name} = {value:g}")
        for outcome, found in constants.items():
            listed = ", ".join(found[:_MOST_LISTED])
            if others := found[_MOST_LISTED:]:
                listed += f" and {len(others)} more"
            yield (
                f"These {role} never varied in training, so other values of them {outcome}: "
                f"{listed}."
            )
    step = getattr(model.core.backend, "own_circuits", {}).get("step")
    if step is not None and step.ignores_angles():
        yield (
            "step(weights, angles) ignores its angles, so the actions that a forecast is given "
            "don't reach the circuit's step."
        )
    if len(log.race) > 1:
        winner = next(iter(log.race))
        yield f"Of {len(log.race)} starts, the best on held-out rows had {winner}."
    if log.best_epoch < 0:
        yield "No epoch did better than the starting weights, so those were kept."


def beside_the_ridge(
    model: WorldModel, train: Trajectories, validation: Trajectories | None
) -> Iterator[str]:
    """Yield a note if a ridge regression forecasts the validation data clearly better."""
    if validation is None:
        return
    ridge = Ridge(train, warm_up(model, train, validation)).built  # so both have the same targets
    own, rival = (judged(each, train, validation, _RIVAL_HORIZON) for each in (model, ridge))
    if own > max(_CLEARLY * rival, _EXACT):
        yield (
            "A ridge regression on lags is better: on the validation data this model has "
            f"{own / rival:.2g} times its error. qswm_hybrid.model.Ridge is that regression."
        )
