"""The linear state-space model that agrees with a world model's step near one belief."""

from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.dynamics.disturbance import has_real_errors
from qswm_hybrid.dynamics.steering import Steered, on_a_register
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.networks.reals import Reals

_MOST_STATES = 1024


class StateSpace(NamedTuple):
    """The matrices of a linear system in discrete time, as arrays of doubles."""

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    d: np.ndarray


def obstacle_to_linearising(model: WorldModel, belief: Belief) -> str | None:
    """Return why this belief has no `linearised` model, if it has none."""
    if not (has_real_errors(model) and isinstance(model.actions, Reals)):
        return (
            "Only a model of real observations and real inputs can be linearised, on the fused "
            "simulator, and without shots, noise, images, a radius or physical=True."
        )
    if len(belief) != 1:
        return f"linearise takes one episode, not {len(belief)}. Choose one, as in belief[0]."
    flat = model.backend.flatten_state(model.state(belief))
    if flat is None or (flat.shape[1] > _MOST_STATES and not isinstance(model, Steered)):
        return f"To be linearised, a state must be at most {_MOST_STATES:,} plain numbers."
    return None


def linearised(model: WorldModel, belief: Belief, action: Tensor) -> StateSpace:
    """Differentiate a step of the free run, from one episode's belief by `action` (1, 1, ...)."""
    if isinstance(model, Steered):  # x says all that the backend's state does, in fewer numbers
        model, belief = on_a_register(model, belief)
    elif model.feedback() == "nothing":
        belief = model.settle(belief)
    start = model.row_of(belief)
    size, observed = start.shape[1], model.observations.size

    # Each row gives the derivatives of one number, so that one backward pass gives them all.
    with torch.enable_grad():
        states = start.detach().repeat(size, 1).requires_grad_()
        actions = action.detach().double().repeat_interleave(size, 0).requires_grad_()
        end = model.imagine(_holding(model, belief, states), actions).end
        following = model.row_of(cast(Belief, end))
        slopes = torch.autograd.grad(following.trace(), [states, actions], materialize_grads=True)
        reached = following[:1].detach().repeat(observed, 1).requires_grad_()
        shown = _observation(model, _holding(model, belief, reached))
        slopes += torch.autograd.grad(shown.trace(), reached)
    a, b, c = (each.flatten(1).double().numpy(force=True) for each in slopes)
    kept = _in_play(a, b, c)
    return StateSpace(a[kept][:, kept], b[kept], c[:, kept], np.zeros((observed, b.shape[1])))


def _holding(model: WorldModel, belief: Belief, rows: Tensor) -> Belief:
    return model.holding(belief, rows, belief.unseen.expand(len(rows)))


def _observation(model: WorldModel, belief: Belief) -> Tensor:
    """Return the forecast that the last step made, less its mean, in the data's units."""
    codec: Any = model.observations
    if model.baseline is not None:
        encoded = belief.levels[:, -2 * codec.size : -codec.size]
    elif isinstance(model, Steered):
        encoded = model.head(belief.recent[:, : model.encoder.order])
    else:
        encoded = model.head(model.readout(belief.state))
    return encoded * codec.moments[1]


def _in_play(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Mark the entries of the state that a step can change, and that then reach an observation."""
    # A flag that is only handed on has the row of the identity.
    moves = a.any(1) | b.any(1)
    moves &= (a != np.eye(len(a))).any(1) | b.any(1)
    seen = c.any(0) & moves
    while (more := a[seen].any(0) & moves & ~seen).any():
        seen |= more
    return seen
