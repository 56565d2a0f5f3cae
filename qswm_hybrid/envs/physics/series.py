"""Classic tests of nonlinear forecasting: chaos, NARMA and a driven oscillator."""

from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from qswm_hybrid.data import Trajectories
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory
from qswm_hybrid.support.settings import checked

Steps = Annotated[int, Field(ge=2, le=10**7)]
_SETTLING = 300  # steps that are dropped, in which the state reaches its attractor


def _series(
    values: np.ndarray, noise: float, rng: np.random.Generator, inputs: np.ndarray | None = None
) -> Trajectories:
    """Return the settled values as one episode, read with Gaussian noise."""
    if not np.isfinite(values).all():
        raise QSWMError("With these settings the series runs off to infinity.")
    settled = values[_SETTLING:].reshape(len(values) - _SETTLING, -1)
    readings = settled + noise * rng.normal(size=settled.shape)
    return Trajectories(readings[None], None if inputs is None else inputs[None, _SETTLING:, None])


@checked
def henon(
    *,
    a: float = 1.4,
    b: float = 0.3,
    noise: NonNegativeFloat = 0.0,
    steps: Steps = 2000,
    seed: NonNegativeInt = 0,
) -> Trajectories:
    """Return Hénon's map x' = 1 - a x² + y, y' = b x, of which x is observed."""
    rng = np.random.default_rng(seed)
    values = rng.uniform(-0.1, 0.1, 2).tolist()
    while len(values) < _SETTLING + steps:
        values.append(1 - a * values[-1] * values[-1] + b * values[-2])
    return _series(np.array(values), noise, rng)


@checked
def lorenz(
    *,
    rho: Annotated[float, Field(gt=0, le=1000)] = 28.0,
    interval: Annotated[float, Field(gt=0, le=1)] = 0.05,
    noise: NonNegativeFloat = 0.0,
    steps: Steps = 4000,
    seed: NonNegativeInt = 0,
) -> Trajectories:
    """Return Lorenz's x, y and z at each `interval`, with sigma = 10 and beta = 8/3."""

    from scipy.integrate import odeint  # slow to import

    def rates(state: np.ndarray, _: float) -> list[float]:
        x, y, z = state
        return [10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z]

    rng = np.random.default_rng(seed)
    times = interval * np.arange(_SETTLING + steps)
    return _series(odeint(rates, rng.normal(0, 5, 3), times, rtol=1e-9), noise, rng)


@checked
def mackey_glass(
    *,
    delay: Annotated[int, Field(ge=1, le=100)] = 17,
    interval: Annotated[int, Field(ge=1, le=20)] = 3,
    noise: NonNegativeFloat = 0.0,
    steps: Steps = 3000,
    seed: NonNegativeInt = 0,
) -> Trajectories:
    """Return x' = 0.2 z / (1 + z¹⁰) - 0.1 x at each `interval`, where z is x a `delay` ago."""
    rng = np.random.default_rng(seed)
    ticks = 10  # of Euler's method in a unit of time
    values = [rng.uniform(0.5, 1.3)] * (delay * ticks + 1)
    for _ in range((_SETTLING + steps) * interval * ticks):
        past = values[-delay * ticks - 1]
        values.append(values[-1] + (0.2 * past / (1 + past**10) - 0.1 * values[-1]) / ticks)
    return _series(np.array(values[delay * ticks + 1 :: interval * ticks]), noise, rng)


@checked
def narma(
    *,
    order: Annotated[int, Field(ge=2, le=30)] = 10,
    noise: NonNegativeFloat = 0.0,
    steps: Steps = 4000,
    seed: NonNegativeInt = 0,
) -> Trajectories:
    """Return a NARMA series, whose action u is uniform between 0 and 0.5.

        y' = tanh(0.3 y + 0.05 y (the sum of the last `order` y) + 1.5 u[t + 1 - order] u + 0.1)

    Without the tanh, which some authors leave out, a long series runs off to infinity.
    """
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(0, 0.5, _SETTLING + steps - 1)
    values = np.zeros(_SETTLING + steps)
    for time in range(order, len(inputs)):
        first = time + 1 - order
        own = values[time] * (0.3 + 0.05 * values[first : time + 1].sum())
        values[time + 1] = np.tanh(own + 1.5 * inputs[first] * inputs[time] + 0.1)
    return _series(values, noise, rng, inputs)


_STEP = 0.5  # about a twelfth of a small swing
_SUBSTEPS = 10
_DAMPING = 0.3


@checked
def oscillator(
    *,
    stiffening: Annotated[float, Field(ge=0, le=10)] = 0.2,
    noise: NonNegativeFloat = 0.02,
    missing: Annotated[float, Field(ge=0, lt=1)] = 0.0,
    episodes: PositiveInt = 1,
    steps: Annotated[int, Field(ge=2)] = 5000,
    seed: NonNegativeInt = 0,
) -> Trajectories:
    """Simulate Duffing's x'' + 0.3 x' + x + stiffening x^3 = u, from rest.

    The action is the force u, held for each step. The position x is observed with Gaussian `noise`,
    and a share of the readings is `missing`.
    """
    from scipy.signal import lfilter  # slow to import, and every load_data imports this file

    require_memory(64 * episodes * steps, "This data", "Lower episodes or steps.")
    rng = np.random.default_rng(seed)
    forces = lfilter([0.4], [1, -0.6], rng.normal(size=(episodes, steps - 1)))
    positions = np.zeros((episodes, steps))
    position = np.zeros(episodes)
    speed = np.zeros(episodes)
    tick = _STEP / _SUBSTEPS
    for time, force in enumerate(forces.T, 1):
        # leapfrog, with the damping taken at the mean of the old speed and the new
        for _ in range(_SUBSTEPS):
            position = position + tick / 2 * speed
            push = force - position - stiffening * position**3
            speed = (speed * (1 - _DAMPING * tick / 2) + tick * push) / (1 + _DAMPING * tick / 2)
            position = position + tick / 2 * speed
        positions[:, time] = position
    readings = positions + noise * rng.normal(size=positions.shape)
    readings[rng.random(readings.shape) < missing] = np.nan
    return Trajectories(readings[..., None], forces[..., None])
