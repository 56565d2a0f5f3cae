"""How often the 95% intervals of `GateSet.gates` hold the truth, over 100 experiments on a known noisy qubit.

The device is simulated on Bloch vectors, with none of the package's code.

python benchmarks/intervals.py
"""

import itertools
import sys
from functools import reduce

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from qswm_hybrid.data.counts import Counts
from qswm_hybrid.tomography import GateSet

TRIALS, SHOTS, LONGEST = 100, 200, 128
FIDUCIALS = ["", "x", "y", "xx", "xxx", "yyy"]
GERMS = ["i", "x", "y", "xy", "xyi", "xiy", "xii", "yii", "xxiy", "xyyi", "xxyxyy"]
# The axis, the angle, and the decay rates along the axis and across it.
DEVICE = {
    "i": ([0.0, 0.6, 0.8], 0.01, 0.0020, 0.0025),
    "x": ([1.0, 0.01, 0.0], np.pi / 2 + 0.012, 0.0015, 0.0020),
    "y": ([0.0, 1.0, -0.02], np.pi / 2 - 0.007, 0.0030, 0.0025),
}


def bloch_map(direction: list[float], angle: float, along: float, across: float) -> np.ndarray:
    axis = np.array(direction) / np.linalg.norm(direction)
    shrink = np.exp(-across) * np.eye(3) + (np.exp(-along) - np.exp(-across)) * np.outer(axis, axis)
    return Rotation.from_rotvec(angle * axis).as_matrix() @ shrink


def chance_of_zero(gates: str, maps: dict[str, np.ndarray]) -> float:
    """With an error of 1% in preparation, and of 1% and 3% in reading 0 and 1."""
    return 0.51 + 0.48 * reduce(lambda vector, gate: maps[gate] @ vector, gates, np.array([0, 0, 0.98]))[2]


def truth(gate: str, quantity: str, ideal_angle: float) -> float:
    _, angle, along, across = DEVICE[gate[1]]
    if quantity == "angle":
        return angle
    if gate == "Gi":
        return (along + 2 * across) / 3
    return across if ideal_angle else along


def spelled(gates: str) -> str:
    return "".join(f"G{gate}" for gate in gates)


def main() -> None:
    maps = {gate: bloch_map(*settings) for gate, settings in DEVICE.items()}
    lengths = 2 ** np.arange(LONGEST.bit_length())
    circuits = {
        first + germ * times + last: f"{spelled(first)}({spelled(germ)})^{times}{spelled(last)}"
        for first, germ, length, last in itertools.product(FIDUCIALS, GERMS, lengths, FIDUCIALS)
        if (times := length // len(germ))
    }
    chances = np.array([chance_of_zero(gates, maps) for gates in circuits])
    counts = Counts(list(circuits.values()), np.ones((len(circuits), 2)))
    rng, tables = np.random.default_rng(0), []
    for trial in range(TRIALS):
        zeros = rng.binomial(SHOTS, chances)
        counts.counts = torch.tensor(np.column_stack([zeros, SHOTS - zeros]), dtype=torch.float64)
        tables.append(GateSet.fit(counts, seed=trial).gates())
    summary = tables[0][["gate", "quantity", "ideal_angle"]].copy()
    summary["truth"] = true = [truth(*row) for row in summary.itertuples(index=False)]
    summary["stated error"] = np.mean([table.error for table in tables], 0)
    summary["actual error"] = np.sqrt(np.mean([(table.estimate - true) ** 2 for table in tables], 0))
    summary["covered"] = sum((table.low <= true) & (table.high >= true) for table in tables)
    print(f"{TRIALS} trials of {len(counts):,} circuits, {SHOTS} shots each\n{summary.to_string(index=False)}")
    if not summary.covered.between(88, 99).all():
        sys.exit("Coverage is outside 88 to 99.")


if __name__ == "__main__":
    main()
