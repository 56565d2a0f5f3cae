"""What a step circuit can express and how flat its gradients are, over random values of all its
parameters.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from qswm_hybrid.backends.hybrid.base import MAX_QUBITS
from qswm_hybrid.circuits.ansatz.window import Leaky
from qswm_hybrid.circuits.program.register import ground, probabilities
from qswm_hybrid.circuits.program.step import Evolution, StepCircuit
from qswm_hybrid.circuits.user.step import OwnStep
from qswm_hybrid.model import QSWM
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import checked

Observable = Literal["local", "global"]
Samples = Annotated[int, Field(ge=2, le=10**6)]

_BINS = 75
_AMPLITUDES_AT_ONCE = 2**18
_NO_SLOPE = 1e-24  # a variance below this is rounding


@dataclass(frozen=True)
class _Opened:
    """A step whose weights are inputs too, so that each row of a batch has its own.

    No wire is discarded.
    """

    step: StepCircuit
    ancillas = 0
    unitary = True
    weight_shape = (0,)

    @property
    def qubits(self) -> int:
        return self.step.ancillas + self.step.qubits

    @property
    def angle_count(self) -> int:
        return math.prod(self.step.weight_shape) + self.step.angle_count

    def __call__(self, weights: Any, angles: Any) -> None:
        count = math.prod(self.step.weight_shape)
        queue = self.step.function if isinstance(self.step, OwnStep) else self.step
        queue(angles[:count].reshape(self.step.weight_shape), angles[count:])


def unitary_step(model: QSWM) -> StepCircuit | None:
    """The model's step, if it is a parameterised circuit without channels or measurements."""
    step = getattr(getattr(model.backend, "layout", None), "step", None)
    return step if step is not None and step.unitary else None


@checked
def expressibility(model: QSWM, *, samples: Samples = 5000, seed: NonNegativeInt = 0) -> float:
    """How far the states that a model's step makes from |0> are from uniformly random ones.

    Lower is more expressive.

    It is the Kullback-Leibler divergence, in 75 bins, of the fidelities F of `samples` pairs of
    states from Haar's density (d - 1) (1 - F)^(d - 2), on all the wires. Weights and input angles
    are uniform on [0, 2 pi).

    >>> from gymnasium.spaces import Discrete
    >>> spaces = {"observation_space": Discrete(2), "dim": 4, "ancillas": 0}
    >>> product = QSWM("pennylane", entangle=False, **spaces)
    >>> expressibility(QSWM("pennylane", **spaces)) < expressibility(product)
    True
    """
    circuit = _Opened(_required_step(model))
    with torch.no_grad():
        pairs = (states.chunk(2) for _, states in _random_states(circuit, samples, seed, copies=2))
        fidelities = torch.cat([torch.linalg.vecdot(*pair).abs().square() for pair in pairs])
    counts, edges = np.histogram(fidelities.clamp(max=1).numpy(), _BINS, (0, 1))
    # A bin has (1 - low)^(d - 1) - (1 - high)^(d - 1), which underflows unless it stays a
    # logarithm.
    power, left = 2**circuit.qubits - 1, 1 - edges
    haar = power * np.log(left[:-1]) + np.log1p(-((left[1:] / left[:-1]) ** power))
    shares = counts[counts > 0] / samples
    return float(shares @ (np.log(shares) - haar[counts > 0]))


@checked
def gradient_variance(
    circuit: QSWM | Callable[..., Any],
    *,
    qubits: Sequence[PositiveInt] | None = None,
    depths: Sequence[Annotated[int, Field(ge=1, le=100)]] | None = None,
    observable: Observable = "local",
    samples: Samples = 500,
    seed: NonNegativeInt = 0,
) -> pd.DataFrame:
    """The variance of a step's gradients against its size.

    An exponential fall with the qubits is a barren plateau.

    The step starts from |0>, with weights and input angles that are uniform on [0, 2 pi). The
    variance of d<O>/dx is averaged over the parameters x that <O> depends on.

    Args:
        circuit: a `pennylane` model, or a function `step(weights, angles)` with weights (depth,
            wires, 3).
        qubits: the sizes of the register, to which a model's ancillas are added. By default the
            model's own, or 2, 4 and 6.
        depths: by default the model's own, or 1, 2 and 4.
        observable: O is Z on the last wire ("local"), or the product of Z on all of them
            ("global").
        samples: the random draws for each size.
        seed: of the draws.

    Returns:
        The columns qubits, depth and variance.

    >>> from gymnasium.spaces import Discrete
    >>> table = gradient_variance(QSWM("pennylane", observation_space=Discrete(2)), qubits=[2, 4])
    >>> table["variance"].is_monotonic_decreasing
    True
    """
    if isinstance(circuit, QSWM):
        step = _required_step(circuit)
        sizes = list(product(qubits or [step.qubits], depths or [_depth(step)]))
        steps = [
            step if size == (step.qubits, _depth(step)) else _resized(step, *size) for size in sizes
        ]
    else:
        sizes = list(product(qubits or (2, 4, 6), depths or (1, 2, 4)))
        steps = [_own(circuit, count, 0, (depth, count, 3), driven=True) for count, depth in sizes]
    variances = [_variance(_Opened(step), observable, samples, seed) for step in steps]
    return pd.DataFrame(sizes, columns=["qubits", "depth"]).assign(variance=variances)


def _required_step(model: QSWM) -> StepCircuit:
    if (step := unitary_step(model)) is None:
        raise QSWMError(
            "This takes a parameterised circuit without channels or measurements, and this "
            f"{model.label} model has none. Use a pennylane model."
        )
    return step


def _depth(step: Any) -> int:
    if isinstance(step, OwnStep):
        return step.weight_shape[0] if len(step.weight_shape) > 1 else 1
    return int((step.inner if isinstance(step, Leaky) else step).depth)


def _resized(step: Any, qubits: int, depth: int) -> StepCircuit:
    if isinstance(step, Leaky):
        resized: StepCircuit = Leaky(replace(step.inner, qubits=qubits, depth=depth))
    elif not isinstance(step, OwnStep):
        resized = replace(step, qubits=qubits, depth=depth)
    elif step.weight_shape[1:2] == (step.wires,):
        shape = (depth, step.ancillas + qubits, *step.weight_shape[2:])
        resized = _own(step.function, qubits, step.ancillas, shape, driven=step.angle_count > 0)
    else:
        raise QSWMError(
            "To resize a step, its weights must have shape (depth, wires, ...), not "
            f"{step.weight_shape}."
        )
    _require_room(resized.ancillas + qubits)
    return resized


def _own(
    function: Callable[..., Any], qubits: int, ancillas: int, shape: tuple[int, ...], driven: bool
) -> OwnStep:
    wires = ancillas + qubits
    _require_room(wires)
    remedy = "To vary its size, write it for wires=range(weights.shape[1])."
    try:
        step = OwnStep(function, qubits, ancillas, shape, driven)
    except QSWMError as error:
        raise QSWMError(f"On {wires} wires: {error} {remedy}") from error
    if step.reach < wires:
        raise QSWMError(f"The step uses only {step.reach} of {wires} wires. {remedy}")
    if not step.unitary:
        raise QSWMError("The step must have neither channels nor measurements.")
    return step


def _require_room(wires: int) -> None:
    if wires > MAX_QUBITS:
        raise QSWMError(
            f"A circuit has at most {MAX_QUBITS} wires with its ancillas, not {wires}. Use fewer "
            "qubits."
        )


def _variance(circuit: _Opened, observable: Observable, samples: int, seed: int) -> float:
    if not circuit.angle_count:
        return 0.0
    codes = np.arange(2**circuit.qubits)
    signs = torch.from_numpy(
        1.0 - 2 * (np.bitwise_count(codes & 1 if observable == "local" else codes) % 2)
    )
    with torch.enable_grad():
        slopes = [
            torch.autograd.grad((probabilities(states) @ signs).sum(), angles)[0]
            for angles, states in _random_states(circuit, samples, seed)
        ]
    variances = torch.cat(slopes).var(0)
    felt = variances[variances > _NO_SLOPE]
    return float(felt.mean()) if len(felt) else 0.0


def _random_states(
    circuit: _Opened, samples: int, seed: int, copies: int = 1
) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of parameters and the states they make, `copies * samples` in all and a multiple of
    `copies` in each.
    """
    generator = torch.Generator().manual_seed(seed)
    evolve = _evolution(circuit)
    size = max(1, _AMPLITUDES_AT_ONCE // (2**circuit.qubits + circuit.angle_count))
    for first in range(0, samples, size):
        rows = copies * min(size, samples - first)
        angles = (
            2
            * math.pi
            * torch.rand(rows, circuit.angle_count, generator=generator, dtype=torch.float64)
        )
        angles.requires_grad_(torch.is_grad_enabled())
        yield angles, evolve(ground(2**circuit.qubits, angles).expand(rows, -1), angles)


def _evolution(circuit: _Opened) -> Evolution:
    from qswm_hybrid.circuits.engines import device_steps, fused

    no_weights = torch.empty(0, dtype=torch.float64)
    if isinstance(circuit.step, OwnStep) and circuit.step.gates is None:
        return device_steps.evolution("default.qubit", "backprop", circuit, no_weights)
    return fused.evolution(circuit, no_weights)
