"""The members of the panel: families of simulated systems, and ten public records.

A simulated member draws its parameters, its length and its noise from one number, its draw.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal

from qswm_hybrid import Trajectories
from qswm_hybrid.envs.physics.series import henon, lorenz, mackey_glass, narma

Plant = Callable[[np.ndarray], np.ndarray]
"""From inputs (steps, inputs) to outputs (steps, outputs). An input acts on the next row."""

TEST_STEPS = 3000


class Member(NamedTuple):
    """Training and test data, the observations before the first test value, and the noise.

    A driven member is scored on one free run, and any other one step ahead. `noise` is the root
    mean square of what no model could forecast, as far as that is known.
    """

    train: Trajectories
    test: Trajectories
    lead: int
    noise: np.ndarray | float = 0.0

    def shortened(self) -> "Member":
        """Return the first rows of each part, for a tiny run."""
        train, test = self.train.beginnings(1, 200), self.test.beginnings(1, 260)
        return Member(train, test, min(self.lead, 200), self.noise)


def episode(outputs, inputs=None) -> Trajectories:
    columns = [each for each in (outputs, inputs) if each is not None]
    return Trajectories(*(np.array(each, float).reshape(1, len(each), -1) for each in columns))


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def linear_filter(rng: np.random.Generator, modes: int, damping: tuple[float, float]) -> Plant:
    """Return a sum of damped oscillations, whose response to white noise has variance 1 or so."""
    sections = []
    for _ in range(modes):
        frequency = log_uniform(rng, 0.08, 1.5)
        radius = np.exp(-frequency * log_uniform(rng, *damping))
        poles = [1, -2 * radius * np.cos(frequency), radius**2]
        zeros = np.array([0, *rng.normal(size=2)])
        size = np.linalg.norm(signal.lfilter(zeros, poles, signal.unit_impulse(5000)))
        sections.append((zeros / size / modes**0.5, poles))
    return lambda inputs: sum(signal.lfilter(*each, inputs, axis=0) for each in sections)


def lightly_damped(rng: np.random.Generator) -> Plant:
    return linear_filter(rng, rng.integers(1, 4), (0.01, 0.06))


def integrating(rng: np.random.Generator) -> Plant:
    lag = rng.uniform(0.5, 0.95)
    return lambda inputs: signal.lfilter([0, 1 - lag], [1, -lag], inputs, axis=0).cumsum(0)


def delayed(rng: np.random.Generator) -> Plant:
    lag = rng.uniform(0.6, 0.95)
    zeros = [0] * rng.integers(3, 13) + [1 - lag]
    return lambda inputs: signal.lfilter(zeros, [1, -lag], inputs, axis=0)


def saturating(rng: np.random.Generator) -> Plant:
    linear = linear_filter(rng, 1, (0.2, 0.9))
    limit = rng.uniform(0.5, 1.5)
    if rng.random() < 0.5:
        return lambda inputs: linear(inputs.clip(-limit, limit))
    return lambda inputs: linear(inputs).clip(-limit, limit)


def hysteretic(rng: np.random.Generator) -> Plant:
    """Return a backlash, and then a linear system."""
    linear = linear_filter(rng, 1, (0.3, 0.9))
    play = rng.uniform(0.2, 0.7)

    def plant(inputs: np.ndarray) -> np.ndarray:
        held = [0.0]
        for value in inputs[:, 0].tolist():
            held.append(min(max(held[-1], value - play), value + play))
        return linear(np.array(held[1:])[:, None])

    return plant


def wiener_hammerstein(rng: np.random.Generator) -> Plant:
    first = signal.cheby1(3, 0.5, rng.uniform(0.15, 0.4))
    second = signal.cheby2(3, 30, rng.uniform(0.3, 0.6))
    knee = rng.uniform(0, 0.8)

    def plant(inputs: np.ndarray) -> np.ndarray:
        inner = signal.lfilter([0, *first[0]], first[1], inputs, axis=0)
        return signal.lfilter(*second, inner - 0.2 * np.logaddexp(0, 4 * (inner - knee)), axis=0)

    return plant


def several(rng: np.random.Generator) -> Plant:
    """Return a weakly nonlinear system with three inputs and two or three outputs."""
    linear = [linear_filter(rng, 1, (0.15, 0.9)) for _ in range(3)]
    into = rng.normal(size=(3, 3, 1)) / 3**0.5
    out = rng.normal(size=(3, rng.integers(2, 4)))

    def plant(inputs: np.ndarray) -> np.ndarray:
        inner = np.hstack([each(inputs @ mix) for each, mix in zip(linear, into, strict=True)])
        return (inner + 0.3 * np.tanh(inner) * np.tanh(np.roll(inner, 1, 1))) @ out

    return plant


def driven(family: Callable[[np.random.Generator], Plant], rng: np.random.Generator) -> Member:
    """Drive a plant by filtered noise or by random steps, and read it with white noise."""
    plant = family(rng)
    steps = round(log_uniform(rng, 200, 100_000))
    share = log_uniform(rng, 0.003, 0.2)
    smoothing = rng.uniform(0, 0.9)
    hold = rng.integers(2, 12) if rng.random() < 0.5 else 1
    runs = []
    for length in (steps, TEST_STEPS):
        white = rng.normal(size=(length + 200, 3 if family is several else 1))
        smooth = signal.lfilter([(1 - smoothing**2) ** 0.5], [1, -smoothing], white, axis=0)
        inputs = smooth if hold == 1 else white.repeat(hold, 0)[: len(white)]
        runs.append((plant(inputs)[200:], inputs[200:]))
    noise = share * runs[0][0][:1000].std(0)
    train, test = (episode(y + noise * rng.normal(size=y.shape), u) for y, u in runs)
    return Member(train, test, 50, noise)


def continued(values: np.ndarray, steps: int, noise: float = 0.0) -> Member:
    """Train on the first `steps` values, and forecast each later one from all before it."""
    return Member(episode(values[:steps]), episode(values), steps, noise)


def growing(rng: np.random.Generator) -> Member:
    """Return a series that grows 3 to 50 times, and errs in proportion to its level."""
    steps = round(log_uniform(rng, 250, 5000))
    rate = np.log(log_uniform(rng, 3, 50)) / steps
    share = log_uniform(rng, 0.005, 0.05)
    wander = signal.lfilter([share], [1, -rng.uniform(0, 0.95)], rng.normal(size=steps))
    values = 100 * np.exp(rate * np.arange(steps) + wander)
    kept = 4 * steps // 5
    return continued(values, kept, share * np.sqrt(np.mean(values[kept:] ** 2)))


def seasonal(rng: np.random.Generator) -> Member:
    period = rng.choice([4, 7, 12, 24, 52])
    steps = round(log_uniform(rng, max(250, 8 * period), 20_000))
    pattern = signal.lfilter([1], [1, -rng.uniform(0, 0.8)], rng.normal(size=period))
    noise = log_uniform(rng, 0.05, 0.7)
    wander = signal.lfilter([noise], [1, -rng.uniform(0.3, 1)], rng.normal(size=steps))
    trend = rng.normal(0, 3) * np.arange(steps) / steps
    return continued(np.resize(pattern, steps) + wander + trend, 4 * steps // 5, noise)


def built_in(task: Callable[..., Trajectories], spread: float, rng: np.random.Generator, **drawn):
    steps = round(log_uniform(rng, 500, 20_000))
    noise = spread * log_uniform(rng, 0.001, 0.05)
    seed = int(rng.integers(2**30))
    train = task(steps=steps, noise=noise, seed=seed, **drawn)
    return Member(train, task(steps=TEST_STEPS, noise=noise, seed=seed + 1, **drawn), 50, noise)


PLANTS = (lightly_damped, integrating, delayed, saturating, hysteretic, wiener_hammerstein, several)
SIMULATED: dict[str, Callable[[np.random.Generator], Member]] = {
    **{each.__name__: lambda rng, family=each: driven(family, rng) for each in PLANTS},
    "growing": growing,
    "seasonal": seasonal,
    "henon": lambda rng: built_in(henon, 0.7, rng, a=rng.uniform(1.33, 1.4)),
    "lorenz": lambda rng: built_in(lorenz, 8, rng, rho=rng.uniform(26, 40)),
    "mackey-glass": lambda rng: built_in(mackey_glass, 0.25, rng, delay=int(rng.integers(17, 31))),
    "narma": lambda rng: built_in(narma, 0.1, rng, order=int(rng.integers(3, 11))),
}
SERIES = {"airline": "Passengers", "beijing_pm25": "pm2.5", "vix": "CLOSE"}
RECORDED = ("silverbox", "tanks", "emps", "cstr", "arm", "steam", "buck", *SERIES)


def simulated(name: str, draw: int) -> Member:
    return SIMULATED[name](np.random.default_rng([draw, list(SIMULATED).index(name)]))


def recorded(name: str, folder: Path) -> Member:
    """Return a public record with its usual split: Silverbox in mV, and EMPS in mm."""
    systems = folder / "systems"

    def cut(outputs, inputs, steps: int, lead: int = 20) -> Member:
        parts = (episode(outputs[rows], inputs[rows]) for rows in (np.s_[:steps], np.s_[steps:]))
        return Member(*parts, lead)

    if name in SERIES:
        values = pd.read_csv(folder / f"series/{name}.csv")[SERIES[name]].to_numpy()
        return continued(values, round(0.8 * len(values)))
    if name == "silverbox":
        table = 1000 * pd.read_csv(systems / "silverbox.csv").iloc[40650:127400]
        return cut(table["V2"].to_numpy(), table["V1"].to_numpy(), 105712 - 40650, 50)
    if name == "tanks":
        table = pd.read_csv(systems / "cascaded_tanks.csv")
        return Member(*(episode(table[f"y{at}"], table[f"u{at}"]) for at in ("Est", "Val")), 50)
    if name == "emps":
        tables = (pd.read_csv(systems / f"emps_{part}.csv") for part in ("train", "test"))
        return Member(*(episode(125 * each["q_meas"], each["u_in"]) for each in tables), 50)
    if name == "buck":
        tables = (pd.read_csv(systems / f"buck_{part}.csv") for part in ("id", "valid"))
        return Member(*(episode(each["y"], each["input"]) for each in tables), 20)
    if name == "arm":  # a torque acts on the acceleration of its own row
        table = np.loadtxt(systems / "robot_arm.dat")
        return cut(table[:-1, 1], table[1:, 0], 800)
    if name == "cstr":
        table = np.loadtxt(systems / "cstr.dat")
        return cut(table[:, 2:], table[:, 1], 5000)
    table = np.loadtxt(systems / "steamgen.dat")
    return cut(table[:, 5:], table[:, 1:5], 4 * len(table) // 5)
