"""How often the drift alarm sounds and the 95% intervals of `GateSet.gates` hold the truth, on
known devices.

Each design is run on a steady device, and a tenth as often on one whose angles drift during the
experiment. The devices are simulated on density matrices, with none of the package's code.

python benchmarks/intervals.py [DESIGN...] [--trials 100]
"""

import argparse
import itertools
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from running import parsed

from qswm_hybrid.cli.kinds.counts import ALARM
from qswm_hybrid.data.lab.counts import Counts
from qswm_hybrid.tomography import GateSet

ONE, X, Y, Z = np.eye(2), np.eye(2)[::-1], np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])


class Gate(NamedTuple):
    """A turn about `axis`, an operator that squares to one, with decay rates along the axis and
    across it.
    """

    label: str
    axis: np.ndarray
    angle: float
    along: float
    across: float

    def matrix(self, offset: float = 0) -> np.ndarray:
        """The map of a flattened density matrix, with `offset` added to the angle."""
        dim, half = len(self.axis), (self.angle + offset) / 2
        turn = np.cos(half) * np.eye(dim) - 1j * np.sin(half) * self.axis
        forget = np.outer(np.eye(dim), np.eye(dim)) / dim
        kept = (np.eye(dim**2) + np.kron(self.axis, self.axis.conj())) / 2
        decay = (
            forget
            + np.exp(-self.along) * (kept - forget)
            + np.exp(-self.across) * (np.eye(dim**2) - kept)
        )
        return np.kron(turn, turn.conj()) @ decay

    def truth(self, quantity: str, ideal_angle: float) -> float:
        if quantity == "angle":
            return self.angle
        if self.label == "Gi":
            return (self.along + 2 * self.across) / 3
        return self.across if ideal_angle else self.along


def direction(x: float, y: float, z: float) -> np.ndarray:
    return (x * X + y * Y + z * Z) / np.linalg.norm([x, y, z])


QUBIT = {
    "i": Gate("Gi", direction(0, 0.6, 0.8), 0.01, 0.0020, 0.0025),
    "x": Gate("Gx", direction(1, 0.01, 0), np.pi / 2 + 0.012, 0.0015, 0.0020),
    "y": Gate("Gy", direction(0, 1, -0.02), np.pi / 2 - 0.007, 0.0030, 0.0025),
}
FINE_QUBIT = {
    "x": Gate("Gx", X, np.pi / 2 + 0.002, 1e-4, 1e-4),
    "y": Gate("Gy", Y, np.pi / 2 - 0.001, 1e-4, 1e-4),
}
PAIR = {
    "x": Gate("Gx:0", np.kron(direction(1, 0.01, 0), ONE), np.pi / 2 + 0.012, 0.004, 0.005),
    "y": Gate("Gy:0", np.kron(direction(0, 1, -0.02), ONE), np.pi / 2 - 0.007, 0.006, 0.005),
    "X": Gate("Gx:1", np.kron(ONE, direction(1, 0, 0.01)), np.pi / 2 - 0.01, 0.003, 0.004),
    "Y": Gate("Gy:1", np.kron(ONE, direction(0.02, 1, 0)), np.pi / 2 + 0.005, 0.005, 0.005),
    "e": Gate("Gxx:0:1", np.kron(X, X), np.pi / 2 + 0.02, 0.015, 0.02),
}
FIDUCIALS = ["", "x", "y", "xx", "xxx", "yyy"]
GERMS = ["i", "x", "y", "xy", "xyi", "xiy", "xii", "yii", "xxiy", "xyyi", "xxyxyy"]
PAIR_FIDUCIALS = [first + second.upper() for first in FIDUCIALS[:4] for second in FIDUCIALS[:4]]
PAIR_GERMS = ["x", "y", "X", "Y", "e", "xy", "XY", "xYe", "yXe", "yYe", "xxy", "XXY", "yeYx"]

# A circuit is a fiducial, a germ, its number of repeats and a fiducial, each a string of the
# device's keys.
Circuit = tuple[str, str, int, str]


def germ_circuits(fiducials: Sequence[str], germs: Sequence[str], longest: int) -> list[Circuit]:
    lengths = 2 ** np.arange(longest.bit_length())
    plan = itertools.product(fiducials, germs, lengths, fiducials)
    distinct = {
        a + germ * n + b: (a, germ, n, b)
        for a, germ, length, b in plan
        if (n := length // len(germ))
    }
    return list(distinct.values())


def some(circuits: list[Circuit], number: int) -> list[Circuit]:
    return [
        circuits[row]
        for row in np.random.default_rng(0).choice(len(circuits), number, replace=False)
    ]


def phase_circuits(longest: int) -> list[Circuit]:
    """Robust phase estimation: the cosine and sine of each gate's angle, times a power of two."""
    repeats = sorted(
        {2**power + extra for power in range(longest.bit_length()) for extra in (0, 1)}
    )
    return [("", gate, times, "") for gate in "xy" for times in repeats]


class Experiment(NamedTuple):
    """`drift` is how far every angle of the drifting device moves either way, in radians."""

    device: dict[str, Gate]
    circuits: list[Circuit]
    shots: int
    drift: float

    def chances(self, offsets: np.ndarray) -> np.ndarray:
        """With an error of 1% in preparing each qubit, and of 1% and 3% in reading its 0 and 1."""
        dim = len(self.device["x"].axis)
        qubits = dim.bit_length() - 1
        start = reduce(np.kron, [np.diag([0.99, 0.01])] * qubits).ravel()
        readout = reduce(np.kron, [np.array([[0.99, 0.03], [0.01, 0.97]])] * qubits)
        maps = {
            offset: {key: gate.matrix(offset) for key, gate in self.device.items()}
            for offset in set(offsets)
        }
        rows = []
        for (first, germ, times, last), offset in zip(self.circuits, offsets, strict=True):
            state = start
            for key in first + germ * times + last:
                state = maps[offset][key] @ state
            rows.append(readout @ state[:: dim + 1].real)
        return np.array(rows)

    def sampler(self, drifting: bool = False) -> Callable[[int], Counts]:
        """The counts for a seed.

        The circuits run in a random order, over which a drifting device's angles rise.
        """
        offsets = np.random.default_rng(0).choice(np.linspace(-1, 1, 21), len(self.circuits))
        chances = self.chances(offsets * self.drift * drifting)
        texts = [
            f"{self._text(a)}({self._text(germ)})^{n}{self._text(b)}"
            for a, germ, n, b in self.circuits
        ]
        design = Counts(texts, chances)

        def sample(seed: int) -> Counts:
            counts = design.select(range(len(design)))
            counts.counts = torch.tensor(
                np.random.default_rng(seed).multinomial(self.shots, chances)
            ).double()
            return counts

        return sample

    def _text(self, keys: str) -> str:
        return "".join(self.device[key].label for key in keys)

    def summary(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """Count the intervals that held the truth, for each row of `gates`."""
        gates = {gate.label: gate for gate in self.device.values()}
        summary = tables[0][["gate", "quantity", "ideal_angle"]].copy()
        true = [gates[label].truth(*row) for label, *row in summary.itertuples(index=False)]
        summary["truth"] = true
        summary["covered"] = sum((table.low <= true) & (table.high >= true) for table in tables)
        return summary


EXPERIMENTS = {
    "1q-phase": Experiment(FINE_QUBIT, phase_circuits(64), 1000, 0.02),
    "1q-small": Experiment(QUBIT, some(germ_circuits(FIDUCIALS, GERMS, 32), 100), 200, 0.05),
    "1q-large": Experiment(QUBIT, germ_circuits(FIDUCIALS, GERMS, 128), 200, 0.005),
    "2q-small": Experiment(
        PAIR, some(germ_circuits(PAIR_FIDUCIALS, PAIR_GERMS, 16), 300), 1000, 0.05
    ),
}


def fits(sample: Callable[[int], Counts], trials: int) -> tuple[np.ndarray, list[pd.DataFrame]]:
    """Each trial's `excess_sigma` and `gates`."""
    excesses, tables = [], []
    for seed in range(trials):
        counts = sample(seed)
        device = GateSet.fit(counts, seed=seed)
        excesses.append(device.evaluate(counts)["excess_sigma"])
        tables.append(device.gates())
    return np.array(excesses), tables


def passes(name: str, trials: int) -> bool:
    """Run one design, and print what it shows."""
    experiment = EXPERIMENTS[name]
    steady, tables = fits(experiment.sampler(), trials)
    drifting, _ = fits(experiment.sampler(drifting=True), max(1, trials // 10))
    summary = experiment.summary(tables)
    coverage = 100 * summary.covered.mean() / trials
    print(f"{name}: {len(experiment.circuits):,} circuits of {experiment.shots} shots")
    for title, excesses in (("steady", steady), (f"drifting by {experiment.drift}", drifting)):
        alarms = f"{(excesses > ALARM).sum()} alarms in {len(excesses)} trials"
        print(f"{title}: {alarms}, excess {excesses.mean():+.1f} +- {excesses.std():.1f} sigma")
    print(
        f"{coverage:.1f}% of the intervals held the truth\n{summary.to_string(index=False)}\n",
        flush=True,
    )
    return (
        (steady > ALARM).mean() <= 0.1 and (drifting > ALARM).mean() >= 0.9 and 88 <= coverage <= 99
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "designs", nargs="*", help=f"any of {', '.join(EXPERIMENTS)}; by default all"
    )
    parser.add_argument("--trials", type=int, default=100)
    options = parsed(parser, designs=["1q-phase", "1q-small"], trials=2)
    if strangers := set(options.designs) - set(EXPERIMENTS):
        parser.error(f"There is no design {min(strangers)}.")
    failed = [name for name in options.designs or EXPERIMENTS if not passes(name, options.trials)]
    if failed and not options.tiny:  # two trials can't show a rate
        sys.exit(
            "Over 10% false alarms, under 90% of drifts found, or coverage outside 88 to 99: "
            f"{', '.join(failed)}"
        )


if __name__ == "__main__":
    main()
