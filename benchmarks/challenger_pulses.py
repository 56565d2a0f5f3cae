"""Differential equations of classical physics, for `transmon`.

All are told that every row starts in the same state and is read as its pulse ends, that I and Q
are the quadratures of one drive with gains near 1, and that the drive passes a first-order filter.
They fit the filter, the gains, the crosstalk, the detuning and the readout by least squares on the
training rows. None is given the data sheet's anharmonicity, T1 or T2.
"""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
from scipy.optimize import least_squares

from qswm_hybrid.data import Records

STEP = 0.2  # ns
# Each model's parameters begin with these: the filter's lag, the gain of I, the crosstalk, the
# gain of Q, the detuning, and the readout's contrast and offset.
NOMINAL = (0.5, 1.0, 0.0, 1.0, 0.0, 1.0, 0.0)
CORRECTIONS = (3, 5)  # how many each stage adds to the Bloch equations
MODE_STARTS = 12


class PulseModel(NamedTuple):
    """Equations from `_sampled` drives and these parameters to each row's mean."""

    equations: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    parameters: np.ndarray

    def expectations(self, records: Records) -> np.ndarray:
        return self.equations(*_sampled(records), self.parameters).clip(-1, 1)


def bloch_equations(train: Records) -> PulseModel:
    """Fit a damped magnetic moment, which the filtered drive turns. It has no third level."""
    return PulseModel(_bloch, _fitted(_bloch, train, np.r_[NOMINAL, 0], evaluations=40)[0])


def corrected_bloch_equations(train: Records) -> PulseModel:
    """Fit the Bloch equations with the corrections that a distant third level would cause.

    It is told their form, which is terms in the drive's power and slope, and not their sizes.
    Those start at 0, and are freed in two stages.
    """
    parameters = bloch_equations(train).parameters
    for added in CORRECTIONS:
        parameters, _ = _fitted(_bloch, train, np.pad(parameters, (0, added)), evaluations=40)
    return PulseModel(_bloch, parameters)


def coupled_modes(train: Records) -> PulseModel:
    """Fit three lossless oscillators, of which the drive couples each to the next.

    It is told that there are three, in a ladder, and that the readout is the energy of the first.
    The third's frequency and coupling start at random, and the least training error chooses among
    the starts. These are also Schrödinger's equations for three levels, so a good score shows that
    the structure matters, and not that a model can do without it.
    """
    rng = np.random.default_rng(0)
    starts = [np.r_[NOMINAL, rng.uniform(-3, 3), rng.normal(size=3)] for _ in range(MODE_STARTS)]
    fits = [_fitted(_modes, train, start, evaluations=25) for start in starts]
    return PulseModel(_modes, min(fits, key=lambda fit: fit[1])[0])


def _fitted(
    equations: Callable, train: Records, start: np.ndarray, evaluations: int
) -> tuple[np.ndarray, float]:
    """Return the fitted parameters and their training loss."""
    drives, steps = _sampled(train)

    def residuals(parameters: np.ndarray) -> np.ndarray:
        return equations(drives, steps, parameters) - train.measured

    found = least_squares(residuals, start, max_nfev=evaluations)
    return found.x, found.cost


def _sampled(records: Records) -> tuple[np.ndarray, np.ndarray]:
    """Return I + iQ in the middle of each step, (rows, steps), and each row's number of steps."""
    steps = np.rint(records.duration / STEP).astype(int)
    times = (np.arange(steps.max()) + 0.5) * STEP
    knots = (records.knots(pulse, ["I", "Q"]).T for pulse in records.pulse)
    return np.array([np.interp(times, at, i + 1j * q) for at, i, q in knots]), steps


@numba.njit(fastmath=True)
def _filtered(drive: np.ndarray, lag: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the filter's output in the middle of each step, and its slope there."""
    time_constant = abs(lag) + 0.05  # which stays positive wherever the fit goes
    left = np.exp(-STEP / 2 / time_constant)  # of a gap, after half a step
    outputs, slopes = np.empty_like(drive), np.empty_like(drive)
    output = 0j
    for step in range(len(drive)):
        gap = (output - drive[step]) * left
        outputs[step] = drive[step] + gap
        slopes[step] = -gap / time_constant
        output = drive[step] + gap * left
    return outputs, slopes


@numba.njit(fastmath=True)
def _bloch(drives: np.ndarray, steps: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    lag, gain_i, crosstalk, gain_q, detuning, contrast, offset, decay = parameters[:8]
    corrections = np.zeros(sum(CORRECTIONS))
    corrections[: len(parameters) - 8] = parameters[8:]
    compression, crossed_slope, stark_shift = corrections[:3]
    chirp_shift, driven_decay, leakage, own_slope, second_shift = corrections[3:]
    means = np.zeros(len(drives))
    for row in range(len(drives)):
        outputs, slopes = _filtered(drives[row, : steps[row]], lag)
        x, y, z = 0.0, 0.0, 1.0
        for step in range(steps[row]):
            drive, slope = outputs[step], slopes[step]
            power = drive.real**2 + drive.imag**2
            across = complex(gain_i * drive.real + crosstalk * drive.imag, gain_q * drive.imag)
            across += compression * power * drive + complex(own_slope, -crossed_slope) * slope
            along = detuning + stark_shift * power + second_shift * power**2
            along += chirp_shift * (drive.conjugate() * slope).imag
            # Rodrigues' formula turns the moment about the field's axis, (a, b, c).
            speed = np.sqrt(across.real**2 + across.imag**2 + along**2) + 1e-12
            a, b, c = across.real / speed, across.imag / speed, along / speed
            cos, sin = np.cos(speed * STEP), np.sin(speed * STEP)
            axial = (a * x + b * y + c * z) * (1 - cos)
            x, y, z = (
                x * cos + (b * z - c * y) * sin + a * axial,
                y * cos + (c * x - a * z) * sin + b * axial,
                z * cos + (a * y - b * x) * sin + c * axial,
            )
            left = 1 - STEP * (decay + driven_decay * power)
            x, y, z = x * left, y * left, z * left - STEP * leakage * power
        means[row] = contrast * z + offset
    return means


@numba.njit(fastmath=True)
def _modes(drives: np.ndarray, steps: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    lag, gain_i, crosstalk, gain_q, detuning, contrast, offset = parameters[:7]
    third_frequency, upper_i, upper_crosstalk, upper_q = parameters[7:]
    second_turn = np.exp(-0.5j * STEP * detuning)
    third_turn = np.exp(-0.5j * STEP * third_frequency)
    means = np.zeros(len(drives))
    for row in range(len(drives)):
        first, second, third = 1 + 0j, 0j, 0j
        for drive in _filtered(drives[row, : steps[row]], lag)[0]:
            i, q = drive.real * STEP / 2, drive.imag * STEP / 2
            lower = complex(gain_i * i + crosstalk * q, gain_q * q)
            upper = complex(upper_i * i + upper_crosstalk * q, upper_q * q)
            # Half a step of free turning stands on each side of the coupling's Taylor series.
            second, third = second * second_turn, third * third_turn
            a, b, c = first, second, third
            for power in range(1, 5):
                a, b, c = (
                    -1j / power * lower.conjugate() * b,
                    -1j / power * (lower * a + upper.conjugate() * c),
                    -1j / power * upper * b,
                )
                first, second, third = first + a, second + b, third + c
            second, third = second * second_turn, third * third_turn
        means[row] = contrast * (2 * abs(first) ** 2 - 1) + offset
    return means
