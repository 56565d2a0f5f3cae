"""`diagnose`: all that can be said of a model's insides, in one table."""

from collections.abc import Iterator
from typing import Annotated, Any

import pandas as pd
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from qswm_hybrid.data import Batch, Trajectories, Windows
from qswm_hybrid.diagnostics import measures, states
from qswm_hybrid.diagnostics.ansatz import expressibility, gradient_variance, unitary_step
from qswm_hybrid.diagnostics.identification import poles, residual_tests
from qswm_hybrid.dynamics.disturbance import has_real_errors
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.model import QSWM
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory
from qswm_hybrid.support.settings import checked

Row = tuple[str, int | None, float]

_USUAL_HORIZON = 10
_USUAL_PLACES = 128
_ENTRIES_A_STEP = 2**18  # of density matrices, which the usual number of places keeps within
_LONGEST_PAST = 32
_LARGEST_CHECKED = 1024  # numbers in a state that is filtered through thousands of steps


def diagnose(
    model: QSWM, data: Trajectories, horizon: int | None = None, **options: Any
) -> pd.DataFrame:
    """What a model's state is like along a rollout, how long it remembers, and what its circuit can
    do.

    Args:
        model: any model of trajectories. It gets the rows that apply to it.
        data: rollouts start from places all over it, and take its actions.
        horizon: the steps to follow; by default 10, or as many as the data has.
        **options: `places`, the most to start from (128, or fewer for large states), and the `seed`
            that pairs them and draws the circuit's parameters.

    Returns:
        The columns quantity, horizon and value. A value is the mean over the places, and horizon 0
            is the state after
        a history. From `memory_time` on, the quantities have no horizon.

        purity, entropy, coherence   tr rho^2, von Neumann's entropy in bits, and the sum of
            |rho_ij| off the diagonal
        entanglement                 the logarithmic negativity between the two halves of the
            qubits, in bits
        memory                       the share of the distance between the states of two different
            pasts that is left, once both have had the same actions and observations for so many
            steps
        latent_memory                the same, when both only take the actions
        memory_time                  the steps until `memory` falls to 1 / e; NaN if it doesn't
            within the horizon
        pole_1_radius, pole_1_angle  the slowest pole of `linearise` about the data's mean, and so
            on to the eighth
        residual_whiteness           the p-value of the errors one step ahead being uncorrelated
        residual_independence        the p-value of their being uncorrelated with the inputs
        expressibility               see `expressibility`
        gradient_variance            see `gradient_variance`, which also gives it against qubits and
            depth

    >>> from qswm_hybrid import load_data
    >>> data = load_data("eca:cells=4,episodes=8")
    >>> table = diagnose(QSWM("complex", dim=4).build_for(data), data, horizon=2)
    >>> table.query("quantity == 'purity'")["value"].round(3).tolist()
    [1.0, 1.0, 1.0]
    """
    if not isinstance(model, QSWM):
        raise QSWMError(f"model must be a QSWM, not {type(model).__name__}.")
    rows = _rows(model, model.conformed(data), horizon=horizon, **options)
    table = pd.DataFrame(rows, columns=["quantity", "horizon", "value"])
    return table.astype({"horizon": "Int64"})


@checked
def _rows(
    model: QSWM,
    data: Trajectories,
    *,
    horizon: PositiveInt | None,
    places: Annotated[int, Field(ge=2)] | None = None,
    seed: NonNegativeInt = 0,
) -> list[Row]:
    with model.inference() as core:
        dim = states.dense_dim(core)
        size = dim**2 if dim else core.backend.feature_size
        size *= data.flat_observations.shape[1 : 1 + core.encoder.lattice_axes].numel()
        batch = _places(
            core, data, horizon, places or max(2, min(_USUAL_PLACES, _ENTRIES_A_STEP // size))
        )
        require_memory(
            128 * size * batch.mask.numel(), "This diagnosis", "Lower horizon or places."
        )
        rows = list(_along_rollouts(core, batch, seed))
        if has_real_errors(core) and size <= _LARGEST_CHECKED:
            checks = [*poles(core), *residual_tests(core, data)]
            rows += [(quantity, None, value) for quantity, value in checks]
    if unitary_step(model) is not None:
        rows.append(("expressibility", None, expressibility(model, seed=seed)))
        rows.append(
            ("gradient_variance", None, gradient_variance(model, seed=seed)["variance"].item())
        )
    return rows


def _places(core: WorldModel, data: Trajectories, horizon: int | None, count: int) -> Batch:
    """At most `count` histories, evenly spread, each with a whole horizon after it."""
    past = core.encoder.history
    longest = int(data.lengths.max())
    room = longest - past
    horizon = horizon or max(1, min(_USUAL_HORIZON, room))
    if horizon > room:
        raise QSWMError(
            f"horizon={horizon} needs an episode of {past + horizon} observations, but the "
            f"longest has {longest}."
        )
    if core.encoder.remembers and not core.from_start:
        past = max(past, min(_LONGEST_PAST, (longest - horizon + 1) // 2))
    windows = Windows(data, past, horizon, first=core.from_start)
    whole = (windows.futures == horizon).nonzero()[:, 0]
    count = min(count, len(whole))
    return windows[whole[torch.arange(count) * len(whole) // count]].to(core.weight.device)


def _along_rollouts(core: WorldModel, batch: Batch, seed: int) -> Iterator[Row]:
    belief = core.start(batch.history, batch.past_actions)
    rollout = states.imagined(core, belief, batch.actions)
    if rollout.is_complex():
        paired = [measures.entanglement] if measures.qubits_in(rollout.shape[-1]) > 1 else []
        for measure in (measures.purity, measures.entropy, measures.coherence, *paired):
            yield from _by_horizon(measure.__name__, measure(rollout).mean(1))

    order = torch.randperm(len(belief), generator=torch.Generator().manual_seed(seed))
    others = core.select(belief, order.roll(1)[order.argsort()].to(core.weight.device))
    pair = (belief, others)
    first, second = (states.observed(core, each, batch.actions, batch.targets) for each in pair)
    shares = measures.retained(first, second, core.weight.dtype)
    yield from _by_horizon("memory", shares)
    if _has_latent_rollout(core):
        first, second = (states.imagined(core, each, batch.actions, "nothing") for each in pair)
        yield from _by_horizon("latent_memory", measures.retained(first, second, core.weight.dtype))
    yield "memory_time", None, measures.lifetime(shares)


def _has_latent_rollout(core: WorldModel) -> bool:
    try:
        return core.feedback("latent") == "nothing"
    except QSWMError:
        return False


def _by_horizon(quantity: str, values: Tensor) -> Iterator[Row]:
    return ((quantity, horizon, value) for horizon, value in enumerate(values.tolist()))
