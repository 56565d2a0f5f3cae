"""What fit and predict print for a device's gate set."""

from pathlib import Path
from typing import Any

import pandas as pd

from qswm_hybrid.cli.terminal import show_table
from qswm_hybrid.data import Counts
from qswm_hybrid.data.counts_file import read_circuits
from qswm_hybrid.tomography import GateSet

ALARM = 3  # in sigma
WORST = 5


def findings(device: GateSet, counts: Counts) -> dict[str, Any]:
    """The scores on the fitted counts, the rows of `gates` and those of `worst`, in JSON's types."""
    gates = [] if device.kind == "classical" else device.gates().to_dict("records")
    worst = device.worst(counts, WORST).to_dict("records")
    return {**device.evaluate(counts), "notes": counts.notes, "gates": gates, "worst": worst}


def _show(title: str, rows: list[dict[str, Any]]) -> None:
    cells = [[f"{cell:.6g}" if isinstance(cell, float) else cell for cell in row.values()] for row in rows]
    show_table(title, list(rows[0]), cells, numeric=True)


def show_findings(found: dict[str, Any]) -> None:
    """Print `findings`, with `parameters` and `fit_seconds` added to them."""
    if found["gates"]:
        _show("Angles in radians and decay rates per use, with standard errors and 95% intervals", found["gates"])
    _show("The circuits that fit worst", found["worst"])
    print(
        "{circuits:,} circuits, {parameters:,} parameters, fitted in {fit_seconds:.1f} s. Deviance {deviance:,.1f}, "
        "where shot noise alone gives {expected_deviance:,.1f} ({excess_sigma:+.1f} sigma).".format(**found)
    )
    if found["excess_sigma"] > ALARM:
        print(
            "These gates don't explain all of the counts, so the intervals are too narrow. "
            "The device may drift or have memory, or a gate may be far from what its name or --ideal says."
        )


def probability_table(device: GateSet, path: Path) -> pd.DataFrame:
    """A row for each circuit in the file, in its order: the text, and the probability of each outcome."""
    texts = read_circuits(path, device.labels, device.qubits)
    table = pd.DataFrame(device.probabilities(texts).numpy(), columns=[f"p_{name}" for name in device.outcomes])
    table.insert(0, "circuit", texts)
    return table
