"""A point of rest of a backend, near which some of its state can be steered at will."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qswm_hybrid.backends.base import Backend
from qswm_hybrid.kernels import scan
from qswm_hybrid.support.errors import QSWMError

SETTLING = 80  # steps, after which the state is at rest whatever it was
_MOST_NUMBERS = 512  # of features and controls
_TRIES = 256
_FINALISTS = 24
_SIZE = 2.5  # of the entries of the controls that are tried
_SETTLED = 1e-11  # in a feature
_NUDGE = 1e-4  # of an entry of the controls
_FAINTEST = 2e-3  # of the strongest response; below it, the bend of the response takes over
_ROUNDING = 1e-7  # of the strongest response


class UnsteerableError(QSWMError):
    """A backend whose state has fewer free directions than are asked for."""


class Rest(NamedTuple):
    """Where a backend rests under constant `controls`, and how it responds to a change of those.

    With x = lens (readout - features), a step takes x to drift x + v, if drive v is added to the
    controls. No v of length 1 changes them by more than 1.
    """

    controls: Tensor
    features: Tensor
    lens: Tensor
    drift: Tensor
    drive: Tensor


def controlled(backend: Backend, state: Any, controls: Tensor) -> Any:
    """Return the state after one step. `controls` are the step's inputs, and then the evidence."""
    inputs = controls.shape[1] - backend.evidence_size
    return backend.step(backend.observe(state, controls[:, inputs:]), controls[:, :inputs])


def driven(backend: Backend, state: Any, controls: Tensor) -> tuple[Any, Tensor]:
    """Return the state after a step by each of `controls`, and each readout.

    `controls` are (rows, steps, size). A state that has no flat form gives no readouts.
    """
    flat = backend.flatten_state(state)
    if flat is None:
        for now in controls.unbind(1):
            state = controlled(backend, state, now)
        return state, controls[..., :0]

    def step(carry: Sequence[Any], now: Sequence[Any]) -> tuple[list[Any], list[Tensor]]:
        stepped = controlled(backend, backend.unflatten_state(state, carry[0]), now[0])
        return [backend.flatten_state(stepped)], [backend.readout(stepped)]

    (flat,), (readouts,) = scan(step, [flat], [controls])
    return backend.unflatten_state(state, flat), readouts


@torch.no_grad()
def find_rest(backend: Backend, controls: int, order: int) -> Rest:
    """Try random controls, and return the rest at which `order` directions are easiest to steer."""
    if backend.feature_size + controls > _MOST_NUMBERS:
        raise UnsteerableError("This backend is too large to steer. Lower dim.")
    like = next(backend.parameters())
    size = controls - 1  # the last entry says that something was seen
    tries = nn.functional.pad(_SIZE * torch.randn(_TRIES, 1, size), (0, 1), value=1.0).to(like)
    _, readouts = driven(backend, backend.initial(_TRIES), tries.expand(-1, SETTLING + 8, -1))
    movement = (readouts[:, SETTLING - 1] - readouts[:, -1]).abs().amax(1)
    chosen = (movement < _SETTLED).nonzero()[:_FINALISTS, 0]
    steps = 4 * (size + backend.feature_size)
    nudges = _NUDGE * torch.randn(steps, size).to(like)
    # Opposite nudges cancel the second order of the response.
    both = nn.functional.pad(torch.stack([nudges, -nudges]), (0, 1, SETTLING, 0))
    found = []
    if len(chosen):
        runs = (tries[chosen, None] + both).flatten(0, 1)
        _, nudged = driven(backend, backend.initial(len(runs)), runs)
        responses = (nudged[0::2] - nudged[1::2])[:, SETTLING - 1 :] / 2
        for index, response in zip(chosen, responses.double().cpu().numpy(), strict=True):
            if steering := _steering(response, nudges.double().cpu().numpy(), order):
                matrices = (torch.from_numpy(each).to(like) for each in steering)
                found.append(Rest(tries[index, 0], readouts[index, -1], *matrices))
    if not found:
        raise UnsteerableError(
            f"This backend has no {order} directions that can be steered. Lower order, or "
            "raise dim."
        )
    return min(found, key=lambda rest: float(rest.lens.norm()))


def _steering(response: np.ndarray, nudges: np.ndarray, order: int) -> list[np.ndarray]:
    """Return the lens, drift and drive of some modes of a linear response, if it has so many.

    A mode feels none of the others, so those that are left out die away unseen. The modes are taken
    one by one, each time the one that leaves the weakest direction the strongest.
    """
    _, sizes, axes = np.linalg.svd(response, full_matrices=False)
    axes = axes[sizes > _ROUNDING * sizes[0]]
    if len(axes) < order:
        return []
    states = response @ axes.T
    solution = np.linalg.lstsq(np.hstack([states[:-1], nudges]), states[1:])[0].T
    moves, pushes = np.hsplit(solution, [len(axes)])
    poles, vectors = np.linalg.eig(moves.T)
    modes = [
        np.stack([vector.real, vector.imag] if pole.imag else [vector.real])
        for pole, vector in zip(poles, vectors.T, strict=True)
        if pole.imag >= 0
    ]

    def weakest(basis: np.ndarray) -> float:
        response = basis @ pushes
        return float(np.linalg.eigvalsh(response @ response.T)[0].clip(0) ** 0.5)

    basis = np.empty((0, len(axes)))
    while len(basis) < order:
        options = {
            index: np.linalg.qr(np.vstack([basis, mode]).T)[0].T
            for index, mode in enumerate(modes)
            if len(basis) + len(mode) <= order
        }
        if not options:
            return []
        index = max(options, key=lambda index: weakest(options[index]))
        basis = options[index]
        del modes[index]
    strength = weakest(basis)
    if strength < _FAINTEST * np.linalg.norm(pushes, 2):
        return []
    return [
        basis @ axes / strength,
        basis @ moves @ basis.T,
        strength * np.linalg.pinv(basis @ pushes),
    ]
