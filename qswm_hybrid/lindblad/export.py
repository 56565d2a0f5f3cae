"""A fitted master equation as QuTiP's objects."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qswm_hybrid.data.lab.records import Records
from qswm_hybrid.lindblad.estimates import Estimates
from qswm_hybrid.lindblad.plan import Plan
from qswm_hybrid.support.errors import QSWMError


class Equation(NamedTuple):
    """What `qutip.mesolve(hamiltonian, state, times, collapse)` takes, in the records' unit of
    time.

    Attributes:
        hamiltonian: a Qobj, or a QobjEvo where it plays a pulse.
        collapse: the jump operators, each times the root of its rate.
        drives: what one unit of each drive adds to the Hamiltonian, with its gain and crosstalk.
    """

    hamiltonian: Any
    collapse: list[Any]
    drives: dict[str, Any]


def to_qutip(estimates: Estimates, pulse: pd.DataFrame | None) -> Equation:
    """See `System.to_qutip`."""
    try:
        import qutip
    except ImportError:
        raise QSWMError("to_qutip needs QuTiP. Install it with: pip install qutip") from None

    structure, levels = estimates.structure, estimates.structure.sites.levels
    processes = structure.processes()

    def expanded(matrix: np.ndarray, sites: tuple[int, ...]) -> Any:
        own = qutip.Qobj(matrix, [[levels[site] for site in sites]] * 2)
        return qutip.expand_operator(own, levels, list(sites))

    def hamiltonian(coefficients: np.ndarray) -> Any:
        terms = [
            coefficient * expanded(process.matrices[0], process.sites)
            for coefficient, process in zip(coefficients, processes, strict=True)
            if not process.is_jump
        ]
        return sum(terms, qutip.qzero(levels))

    mixing = structure.mixing(estimates.entries) / estimates.unit
    steady, *channels = mixing[len(mixing) // 2]  # the variant at the centre of the spreads
    collapse = [
        np.sqrt(rate) * expanded(matrix, process.sites)
        for rate, process in zip(steady, processes, strict=True)
        for matrix in process.matrices
        if process.is_jump and rate > 0
    ]
    drives = {
        drive.name: hamiltonian(channel) / drive.scale
        for drive, channel in zip(structure.drives, channels, strict=False)
    }
    if pulse is None:
        return Equation(hamiltonian(steady), collapse, drives)
    signal = _signals(estimates, pulse)
    played = [
        [hamiltonian(channel), _channel(signal, place % len(drives), 1 + place // len(drives))]
        for place, channel in enumerate(channels)
    ]
    evolving = qutip.QobjEvo([hamiltonian(steady), *played], function_style="pythonic")
    return Equation(evolving, collapse, drives)


def _channel(signal: Callable[[int, float], float], drive: int, power: int) -> Callable[..., float]:
    """A power of a drive as a plain function of time, since QuTiP's solvers refuse a partial."""
    return lambda t: signal(drive, t) ** power


def _signals(estimates: Estimates, pulse: pd.DataFrame) -> Callable[[int, float], float]:
    """A function that gives a drive at a time.

    That is the drive as it reaches the qubits, and as a share of its scale.
    """
    structure, unit = estimates.structure, estimates.unit
    if not isinstance(pulse, pd.DataFrame):
        raise QSWMError(
            "to_qutip takes a designed pulse or a DataFrame of its knots. Read a file of them with "
            "pandas.read_csv."
        )
    knots = (
        pulse.drop(columns="pulse") if "pulse" in pulse and pulse["pulse"].nunique() == 1 else pulse
    )
    if "pulse" in knots or not structure.drives:
        raise QSWMError("to_qutip plays one waveform, on a model that has drives.")
    row = pd.DataFrame({"prepare": ["0" * structure.qubits], "observable": "Z" * structure.qubits})
    programs = Plan(Records(row, pulses=knots), {}, unit, structure.drives).programs
    assert programs is not None
    delays, filters = (
        each if len(each) else np.zeros(len(structure.drives))
        for each in structure.timing(estimates.entries)[:2]
    )
    filters = filters.clip(1e-12)
    transients = programs.transients(filters[None])[0]

    def signal(drive: int, time: float) -> float:
        time = max(time / unit - delays[drive], -1e-300)
        piece = max(programs.starts[0].searchsorted(time, "right") - 1, 0)
        since = time - programs.starts[0, piece]
        line = programs.values[0, piece, drive] + programs.slopes[0, piece, drive] * (
            since - filters[drive]
        )
        return float(line + transients[piece, drive] * np.exp(-since / filters[drive]))

    return signal
