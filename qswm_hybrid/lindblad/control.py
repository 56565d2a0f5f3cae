"""The pulse that makes a gate or a state on a fitted system, and how well it will."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import product
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt, PositiveFloat
from scipy import optimize

from qswm_hybrid.data.lab.ideal import ideal_gates
from qswm_hybrid.data.lab.records import STATES
from qswm_hybrid.lindblad.estimates import Estimates
from qswm_hybrid.lindblad.generators import site_basis
from qswm_hybrid.lindblad.operators import as_array, word_matrix
from qswm_hybrid.lindblad.stepping import FINE, Stepper
from qswm_hybrid.lindblad.structure import Structure
from qswm_hybrid.lindblad.waveforms import MAGNUS, Programs
from qswm_hybrid.quantum.named import AXIS_STATES
from qswm_hybrid.support.errors import QSWMError, unknown
from qswm_hybrid.support.settings import checked

Bounds: TypeAlias = dict[str, PositiveFloat | tuple[float, float]]

KNOTS_A_SITE = 12
MOST_STARTS = 6
DESIGN_DRAWS, INTERVAL_DRAWS = 16, 200  # from the fit's uncertainty
_NEGLIGIBLE = 1e-7  # an infidelity that isn't worth lowering
# The search's grid is made for the roughest pulse within the bounds, and an error in a state
# changes its infidelity only in second order.
_SEARCH_TOLERANCE = 0.1
_POOR = 0.05  # an infidelity at which a pulse has failed
_BEYOND = 1.1  # the share of a drive's fitted range past which a pulse is an extrapolation


@dataclass(frozen=True)
class Pulse:
    """A designed waveform.

    Attributes:
        table: its knots, with the columns `time` and one for each drive. `load_data` takes it as
            `pulses`.
        infidelity: the median over the fit's uncertainty. For a gate it is one less the average
            gate fidelity, with leakage as an error. Preparation and readout don't count. If the
            pulse fails on other weights that fit the rows as well, it is the infidelity on those.
        low, high: its 95% interval, which takes the fitted model to be right.
        populations: the chance of each level over `time`, from the ground state.
    """

    table: pd.DataFrame = field(repr=False)
    infidelity: float
    low: float
    high: float
    populations: pd.DataFrame = field(repr=False)


class _Goal(NamedTuple):
    """The fidelity is the sum of tr(effect E(start)) over these matrices, for the pulse's map E."""

    starts: np.ndarray
    effects: np.ndarray


@checked
def design_pulse(
    model: Any,
    *,
    target: Any,
    duration: PositiveFloat,
    bounds: Bounds | None,
    knots: Annotated[int, Field(ge=3, le=1000)] | None,
    robust: bool,
    seed: NonNegativeInt,
) -> Pulse:
    """See `System.design`. The `model` is the system's `Estimates`."""
    structure: Structure = model.structure
    if not structure.drives or structure.qubits > 2:
        raise QSWMError("A pulse is designed on a model that has drives, and one or two qubits.")
    goal, limits = _goal(target, structure), _limits(bounds, structure)
    scales = np.array([drive.scale for drive in structure.drives])
    times = np.linspace(0, duration / model.unit, knots or KNOTS_A_SITE * structure.qubits + 1)
    devices, rng = partial(_Devices, structure, goal), np.random.default_rng(seed)
    values = _Search(devices(model.entries[None]), times, limits / scales).best_of_starts(rng)
    is_certain = not model.root.any() and not len(model.rivals)
    if robust and not is_certain:
        draws = _draws(model, DESIGN_DRAWS, rng)
        values = _Search(devices(draws), times, limits / scales).descend(values)[1]
    # These draws are fresh, as the pulse has been fitted to the earlier ones.
    draws = model.entries[None] if is_certain else _draws(model, INTERVAL_DRAWS, rng)
    waveform = np.column_stack([times, values])
    fidelities = devices(draws).means(waveform, 100 * FINE).sum(1)
    low, middle, high = np.quantile(1 - fidelities, [0.025, 0.5, 0.975]).clip(0, 1).tolist()
    centres = devices(np.vstack([model.entries, model.rivals]))
    at_best, *at_rivals = 1 - centres.means(waveform, 100 * FINE).sum(1)
    if (worst := float(max(at_rivals, default=0))) > at_best + _POOR:
        # The median would be that of whichever answer the search happened to find more often.
        middle, high = worst, max(high, worst)
    for caution in _cautions(model, values, at_best, worst):
        warnings.warn(caution, stacklevel=1)
    table = pd.DataFrame(
        # Rounding must not take a knot past its bound.
        np.column_stack([np.linspace(0, duration, len(times)), (values * scales).clip(*limits)]),
        columns=["time", *(drive.name for drive in structure.drives)],
    )
    return Pulse(table, middle, low, high, _populations(model, waveform))


def _cautions(model: Estimates, values: np.ndarray, at_best: float, worst: float) -> Iterator[str]:
    """Yield what is amiss with these knots, given their infidelities at the best weights and at the
    worst rival.
    """
    if at_best > _POOR:
        yield (
            f"The best pulse that was found has an infidelity of {at_best:.2g}. Try another "
            "duration, wider bounds or more drives."
        )
    if worst > at_best + _POOR:
        terms, drives = model.terms(), model.drives()
        names = [*terms["term"][terms["open"] != ""], *drives["quantity"][drives["open"] != ""]]
        yield (
            f"The pulse depends on what the records leave open ({', '.join(names) or 'no term'}): "
            f"its infidelity is {at_best:.2g} at the best estimates, and {worst:.2g} at others "
            "that fit as well. Rows that measure X and Y too, or that prepare + and r, settle "
            "signs."
        )
    for drive, peak in zip(model.structure.drives, abs(values).max(0), strict=True):
        if peak > _BEYOND:
            yield (
                f"The drive {drive.name!r} reaches {peak * drive.scale:.3g}, and was fitted only "
                f"up to {drive.scale:.3g}. The interval takes the model to hold that far."
            )


def _goal(target: Any, structure: Structure) -> _Goal:
    qubits, size = structure.qubits, 2**structure.qubits
    if isinstance(target, str) and re.fullmatch(f"[01+rl-]{{{qubits}}}", target):
        target = reduce(np.kron, AXIS_STATES[[STATES.index(state) for state in target]])
    given = target if isinstance(target, str) else as_array(target).squeeze()
    if not isinstance(given, str) and given.shape == (size,) and 0 < np.linalg.norm(given) < np.inf:
        state = given / np.linalg.norm(given)
        starts, effects = np.diag(np.eye(size)[0])[None], np.outer(state, state.conj())[None]
    else:
        try:
            (unitary,) = ideal_gates(["Gtarget"], qubits, {"Gtarget": given})
        except QSWMError:
            raise QSWMError(
                f"The target must be a gate on {qubits} qubit(s), as a text such as "
                f"'{'X' * qubits}(pi/2)' or a {size} x {size} unitary, or else a state, as a text "
                f"such as '{'1' * qubits}' or a vector of {size}. It is {target!r}."
            ) from None
        starts = np.array(
            [word_matrix("".join(word), 2) for word in product("IXYZ", repeat=qubits)]
        )
        effects = unitary @ starts @ unitary.conj().T / size**2
        effects[0] += np.eye(size) / size  # what hasn't leaked
        effects /= size + 1
    each: list[np.ndarray] = [np.eye(structure.levels, 2)] * qubits
    inside = reduce(np.kron, each)
    return _Goal(inside @ starts @ inside.T, inside @ effects @ inside.T)


def _limits(bounds: Bounds | None, structure: Structure) -> np.ndarray:
    """Each drive's lowest and highest value, (2, drives)."""
    scales = {drive.name: drive.scale for drive in structure.drives}
    limits = dict.fromkeys(scales, (0.0, 0.0))
    for name, bound in (bounds or scales).items():
        if name not in scales:
            raise unknown("drive in bounds,", name, scales)
        low, high = bound if isinstance(bound, tuple) else (-bound, bound)
        if not (low <= 0 <= high and low < high):
            raise QSWMError(
                f"The bounds of {name!r} are (lowest, highest), and must hold 0, as a pulse begins "
                f"and ends there. They are {bound}."
            )
        limits[name] = low, high
    return np.transpose(list(limits.values()))


def _draws(model: Estimates, count: int, rng: np.random.Generator) -> np.ndarray:
    """Entries that the rows allow, in opposite pairs around the best or one of its rivals."""
    centres = np.vstack([model.entries, model.rivals])
    centres = centres[rng.integers(len(centres), size=count // 2)]
    moves = rng.normal(size=(count // 2, model.root.shape[1])) @ model.root.T
    draws = np.vstack([centres + moves, centres - moves])
    places = model.structure.weights(np.arange(model.structure.size))
    for name in ("noise", "switching", "jumps", "delays", "filters", "populations"):
        draws[:, places[name]] = draws[:, places[name]].clip(0)
    draws[:, places["populations"]] /= draws[:, places["populations"]].sum(1, keepdims=True)
    return draws


class _Devices:
    """Several sets of entries, (devices, entries), which all play the same waveform for a goal."""

    def __init__(self, structure: Structure, goal: _Goal, entries: np.ndarray) -> None:
        self.structure, self.entries, self.each = structure, entries.copy(), np.arange(len(entries))
        # The time that a measurement adds is no part of a pulse.
        structure.weights(self.entries)["lead"][:] = 0
        digits, qubits = structure.whole_block.digits, structure.qubits
        basis = reduce(np.kron, [site_basis(structure.levels)] * qubits)
        own = basis[np.ravel_multi_index(tuple(digits[:qubits]), structure.sites.shape[:qubits])]
        starts, effects = (np.einsum("pij,bji->pb", matrices, own).real for matrices in goal)
        hidden = np.broadcast_to(structure.hidden_states(entries, digits), (len(entries), len(own)))
        self.starts = starts * hidden[:, None]
        self.effects = np.broadcast_to(
            effects * ~digits[qubits:].any(0) / len(basis[0]), self.starts.shape
        )

    def programs(self, waveform: np.ndarray) -> Programs:
        return Programs.of([waveform], 0 * waveform[:1, 1:], np.zeros(1)).select(0 * self.each)

    def stepper(self, programs: Programs, tolerance: float) -> Stepper:
        structure = self.structure
        return Stepper(structure, structure.whole_block, programs, tolerance, self.entries)

    def means(
        self, waveform: np.ndarray, tolerance: float, ends: np.ndarray | None = None
    ) -> np.ndarray:
        """Each effect's mean (devices, effects), at the waveform's end or at each device's own."""
        programs = self.programs(waveform)
        stepper = self.stepper(
            programs if ends is None else replace(programs, ends=ends), tolerance
        )
        run = stepper.run(stepper.weights(self.entries), self.each, self.starts)
        return (self.effects * run.ends).sum(-1)


class _Search:
    """The mean infidelity of some devices as a function of the knots, and the descent on it."""

    def __init__(self, devices: _Devices, times: np.ndarray, limits: np.ndarray) -> None:
        self.devices, self.times, self.limits = devices, times, limits
        roughest = np.column_stack([times, limits[np.arange(len(times)) % 2]])
        self.stepper = devices.stepper(devices.programs(roughest), _SEARCH_TOLERANCE)
        self.grid = grid = self.stepper.grid
        # The drives at the Gauss points are linear in the inner knots: (drives, steps, 2, knots).
        answers = [
            grid.signals(
                grid.timing, devices.programs(np.column_stack([times, *[knot] * grid.drives]))
            )
            for knot in np.eye(len(times))[1:-1]
        ]
        self.lengths = answers[0][0]
        answer = np.stack([drives for _, drives in answers], -1).transpose(2, 0, 1, 3)
        self.answer = answer.reshape(grid.drives, -1, len(times) - 2).copy()
        # What a delay or a filter holds back at the end would turn the qubits afterwards.
        arrived = np.einsum("s,dsgk->dk", self.lengths, answer) / 2 / len(devices.each)
        self.tails = (times[1] - arrived) * self.stepper.norms[1 : 1 + grid.drives, None] / 2

    def loss(self, inner: np.ndarray) -> tuple[float, np.ndarray]:
        """The logarithm of the mean infidelity, and its gradient by the inner knots."""
        devices, count = self.devices, self.grid.drives
        inner = inner.reshape(count, -1)
        drives = (self.answer @ inner[..., None]).reshape(count, -1, 2).transpose(1, 2, 0)
        weights = self.grid.weights(self.lengths, drives)
        run = self.stepper.run(weights, devices.each, devices.starts, devices.effects)
        by_channel = (
            MAGNUS @ run.by_weights.reshape(len(drives), 2, -1) * self.lengths[:, None, None]
        )
        by_drive = by_channel[..., 1 : 1 + count]
        if self.grid.has_squares:
            by_drive = by_drive + 2 * drives * by_channel[..., 1 + count :]
        gradient = -(by_drive.reshape(-1, count).T[:, None] @ self.answer)[:, 0] / len(devices.each)
        turns = (self.tails * inner).sum(1)
        infidelity = 1 - np.vdot(devices.effects, run.ends) / len(devices.each) + turns @ turns
        total = max(infidelity, 0) + _NEGLIGIBLE
        return np.log(total), (gradient + 2 * turns[:, None] * self.tails).ravel() / total

    def descend(self, values: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and the knots (knots, drives) that L-BFGS leads to from these."""

        def stop(intermediate_result: optimize.OptimizeResult) -> None:
            if intermediate_result.fun < np.log(2 * _NEGLIGIBLE):
                raise StopIteration

        found = optimize.minimize(
            self.loss,
            values[1:-1].T.ravel(),
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(*self.limits.repeat(len(values) - 2, 1)),
            callback=stop,
            options={"maxiter": 300, "ftol": 2e-5, "maxcor": 30},
        )
        return found.fun, np.pad(found.x.reshape(self.grid.drives, -1).T, ((1, 1), (0, 0)))

    def best_of_starts(self, rng: np.random.Generator) -> np.ndarray:
        """The best knots from smooth random starts, which end once two of them agree."""
        found: list[tuple[float, np.ndarray]] = []
        harmonics = np.arange(1, 4)
        shapes = np.sin(np.pi * np.outer(self.times / self.times[-1], harmonics)) / harmonics
        for _ in range(MOST_STARTS):
            start = shapes @ rng.normal(0, 0.4, (3, self.grid.drives)) * abs(self.limits).max(0)
            found.append(self.descend(start.clip(*self.limits)))
            losses = sorted(loss for loss, _ in found)
            is_agreed = (
                len(losses) > 1 and losses[1] < losses[0] + 0.1 and losses[0] < np.log(_POOR)
            )
            if is_agreed or losses[0] < np.log(2 * _NEGLIGIBLE):
                break
        return min(found, key=lambda each: each[0])[1]


def _populations(model: Estimates, waveform: np.ndarray) -> pd.DataFrame:
    structure, times = model.structure, np.linspace(0, waveform[-1, 0], 61)
    levels = list(map("".join, product("012"[: structure.levels], repeat=structure.qubits)))
    effects = np.array([np.diag(row) for row in np.eye(len(levels))])
    goal = _Goal(effects[[0] * len(levels)], effects)
    devices = _Devices(structure, goal, np.tile(model.entries, (len(times), 1)))
    chances = devices.means(waveform, 1000 * FINE, times).clip(0, 1)
    return pd.DataFrame({"time": times * model.unit} | dict(zip(levels, chances.T, strict=True)))
