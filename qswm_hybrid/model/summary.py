"""What a model shows of itself, as text and in a notebook."""

from html import escape
from typing import NamedTuple

from torch import nn

from qswm_hybrid.backends.base import Backend, HasCircuitCost
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.model.architecture import Architecture
from qswm_hybrid.model.own_parts import own_parts
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.training.loop import trainable

_MOST_CHARACTERS = 72
_SIZES = ("dim", "sites", "bond", "depth", "ancillas")


class Row(NamedTuple):
    """A part of a model, what it is, and the weights in it that training changes."""

    part: str
    description: str
    weights: int | None = None


def trained_weights(module: nn.Module) -> int:
    """Count the real numbers in a module that training changes."""
    return sum(weight.numel() for weight in trainable(module))


def as_text(title: str, rows: list[Row]) -> str:
    """Return a title and some rows as aligned lines."""
    cells = list(map(_cells, rows))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        f"  {part:<{widths[0]}}  {text:<{widths[1]}}  {weights:>{widths[2]}}".rstrip()
        for part, text, weights in cells
    )
    return "\n".join([title, *lines])


def as_html(title: str, rows: list[Row]) -> str:
    """Return a title and some rows as a table."""
    left = 'style="text-align: left"'
    body = "".join(
        f"<tr><th {left}>{escape(part)}</th><td {left}>{escape(text)}</td><td>{weights}</td></tr>"
        for part, text, weights in map(_cells, rows)
    )
    return f"<table><caption {left}><code>{escape(title)}</code></caption>{body}</table>"


def _cells(row: Row) -> tuple[str, str, str]:
    text = " ".join(row.description.split())
    if len(text) > _MOST_CHARACTERS:
        text = text[: _MOST_CHARACTERS - 3] + "..."
    return row.part, text, "" if row.weights is None else f"{row.weights:,} weights"


def part_rows(core: WorldModel, architecture: Architecture) -> list[Row]:
    """Return a row for the backend, and for each network."""
    backend = core.backend
    own = {role: name for role, (name, _) in own_parts(core, architecture).items()}
    settings = getattr(backend, "settings", {})
    facts = [f"{key}={settings[key]}" for key in _SIZES if key in settings]
    facts += [f"{role}={own[role]}" for role in ("preparation", "step") if role in own]
    rows = [Row("backend", ", ".join(facts) or type(backend).__name__, trained_weights(backend))]
    if list(core.encoder.parameters()) or "encoder" in own:
        usual = "convolutions" if architecture.convolutional else "perceptron"
        encoder = f"{own.get('encoder', usual)}, to {backend.evidence_size} numbers"
        decoder = f"{own.get('decoder', usual)}, from {backend.feature_size} features"
        rows.insert(0, Row("encoder", encoder, trained_weights(core.encoder)))
        rows.append(Row("decoder", decoder, trained_weights(core.head)))
    if core.signals is not None:
        rows.append(Row("heads", "reward, termination or value", trained_weights(core.signals)))
    return rows


def circuit_rows(backend: Backend) -> list[Row]:
    """Return a row for the size of a backend's circuit, and one for where that runs."""
    rows = []
    try:
        cost = backend.cost() if isinstance(backend, HasCircuitCost) else {}
    except QSWMError:  # a native model that is too large to write as gates
        cost = {}
    if cost.keys() >= {"qubits", "depth", "two_qubit_gates"}:
        size = "{qubits} qubits, depth {depth:,}, {two_qubit_gates:,} two-qubit gates"
        rows.append(Row("circuit", size.format(**cost)))
    elif wires := getattr(getattr(backend, "layout", None), "wires", None):
        rows.append(Row("circuit", f"{wires} qubits, not written as gates"))
    run = getattr(backend, "simulation", None)
    if run is not None and hasattr(run, "conditions"):
        shots = getattr(backend, "settings", {}).get("shots", run.shots)
        facts = [run.name, f"{shots:,} shots" if shots else "exact"]
        facts += [] if run.noise is None else ["noise"]
        facts += [f"{kind} mitigation" for kind in run.mitigation]
        rows.append(Row("simulator", ", ".join([*facts, run.gradient])))
    return rows
