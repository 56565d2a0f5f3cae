"""Taking a model's circuit away: to Qiskit, to PennyLane, or to files.

Every function takes the same request:

    history, past_actions   one episode, shaped (1, time, ...) as for `rollout`, or a belief. The circuit starts by
                            preparing the state after it; a recurrent `pennylane` model does so by taking in each
                            observation of the episode. Without one, an `instrument` starts an episode, and any other
                            model starts from an encoder output of zeros.
    actions                 (1, steps, ...), or (1, 1, ...) to hold one action. By default the first category of a
                            discrete action, and the training mean of a continuous one.
    steps                   the steps to take. An `instrument` measures at each, other models after the last.
"""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import torch
from qiskit import QuantumCircuit
from torch import Tensor

from qswm_hybrid.backends.movable import Exportable
from qswm_hybrid.circuits.aer import qiskit_circuit
from qswm_hybrid.circuits.export import diagram, openqasm, qnode
from qswm_hybrid.circuits.program import Program
from qswm_hybrid.data.spaces import as_tensor
from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.model import QSWM
from qswm_hybrid.networks.codecs import Reals
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.files import require_writable, write_atomically

FILES = ("circuit.qasm", "circuit.txt", "circuit.json")
MOST_GATES = 10**6


class _Compiled(NamedTuple):
    program: Program
    angles: list[float]
    description: dict[str, Any]


def to_qiskit(
    model: QSWM, history: Any = None, actions: Any = None, steps: int = 1, *, past_actions: Any = None
) -> QuantumCircuit:
    """The circuit with its measurements. A key of its counts, read as a binary number, is the outcome's code."""
    return qiskit_circuit(*_compile(model, history, actions, steps, past_actions)[:2])


def to_qnode(
    model: QSWM,
    history: Any = None,
    actions: Any = None,
    steps: int = 1,
    *,
    past_actions: Any = None,
    shots: int | None = None,
    seed: int = 0,
) -> Any:
    """A QNode without arguments that gives the probability of each code, or with `shots` its frequency."""
    return qnode(*_compile(model, history, actions, steps, past_actions)[:2], shots=shots, seed=seed)


def export(
    model: QSWM,
    folder: str | os.PathLike[str],
    history: Any = None,
    actions: Any = None,
    steps: int = 1,
    *,
    past_actions: Any = None,
) -> dict[str, Any]:
    """Write `FILES` in `folder`: OpenQASM 3, a diagram and a description, which is also returned.

    It replaces an earlier export, and no other file.
    """
    program, angles, description = _compile(model, history, actions, steps, past_actions)
    *drawn, described = (Path(folder).expanduser() / name for name in FILES)
    require_writable(described, "an exported circuit", rb'\{\n  "backend": ')
    for path in drawn:  # these look like anyone's, so only the description beside them shows them to be ours
        require_writable(path, "an exported circuit", b"" if described.exists() else rb"(?!)")
    circuit = qiskit_circuit(program, angles)
    texts = openqasm(circuit), diagram(circuit), json.dumps(description, indent=2) + "\n"
    for name, text in zip(FILES, texts, strict=True):
        write_atomically(Path(folder) / name, text.encode())
    return description


def require_exportable(model: QSWM) -> Exportable:
    """The model's backend, if that has a circuit."""
    if model.gate_set is not None:
        raise QSWMError("A model that was fitted to counts describes a device's gates, and has no circuit to export.")
    backend = model.backend
    if isinstance(backend, Exportable):
        return backend
    if model.physical:
        raise QSWMError("A physical model can't be exported. Run its circuit with model.on('qiskit.aer') instead.")
    name = model.backend_name or type(backend).__name__
    raise QSWMError(f"Only pennylane, channel and instrument models have a circuit to export, and this is {name}.")


@torch.no_grad()
def _compile(model: QSWM, history: Any, actions: Any, steps: int, past_actions: Any) -> _Compiled:
    backend = require_exportable(model)
    if not hasattr(steps, "__index__") or steps < 1:
        raise QSWMError(f"steps must be a whole number of 1 or more, not {steps!r}.")
    step = backend.step_cost()
    if steps * (step.get("depth", 1) + step.get("two_qubit_gates", 0)) > MOST_GATES:
        raise QSWMError(f"steps={steps} makes a circuit of over {MOST_GATES:,} gates. Take fewer steps.")
    if history is None and past_actions is not None:
        raise QSWMError("past_actions are those within a history, but no history was given.")
    if history is not None and model.lattice_axes:
        raise QSWMError("With a radius, a history gives each site a circuit. Export the one they share, without data.")
    opening = backend.measures_each_step and history is None  # no action precedes the first observation
    future = _future(model, actions, steps - opening)
    program, angles = _program(model, history, past_actions, future)
    reading = backend.reading(program)
    if backend.measures_each_step:
        reading["observations"] = _labels(model, reading["observations"])
    if not angles.isfinite().all():
        raise QSWMError("The circuit's angles must be finite, but some are not.")
    start = "the start of an episode" if opening else "an encoder output of zeros"
    description = {
        "backend": model.backend_name,
        "settings": model.backend.settings,
        "starts_from": start if history is None else "the state after the given history",
        "steps": int(steps),
        "actions": None if model.action_space is None else future[0].tolist(),
        "columns": model.columns
        and model.columns.model_dump(include={"observations", "actions", "categories"}, mode="json"),
        "registers": {"q": program.wires, "c": program.bits},
        "bit_order": "c[0] is the lowest bit of the code, so a key of Qiskit's counts is the code in binary",
        "reading": reading,
        "cost": {"step": step, "circuit": program.cost()},
    }
    return _Compiled(program, angles[0].tolist(), description)


def _program(model: QSWM, history: Any, past_actions: Any, future: Tensor) -> tuple[Program, Tensor]:
    backend = require_exportable(model)
    taken = model.built.actions.encode(future, model.precision).unbind(1)
    if history is None:
        return backend.program(model.built.weight.new_zeros(1, model.backend.evidence_size), taken)
    if backend.recording and not isinstance(history, Belief):
        model = model.on(**backend.recording)
    belief = model.belief_after(history, past_actions)
    if len(belief) != 1:
        raise QSWMError(f"history must be one episode, of shape (1, time, ...), but it has {len(belief)}.")
    evidence = model.built.encoder.evidence(belief.recent, belief.lattice, None)
    return require_exportable(model).program(evidence, taken, belief.state)


def _future(model: QSWM, actions: Any, count: int) -> Tensor:
    space, codec = model.action_space, model.built.actions
    if actions is None and space is not None:
        usual = (
            codec.moments[0] if isinstance(codec, Reals) else getattr(space, "start", torch.zeros(space.shape or ()))
        )
        actions = as_tensor(usual, "actions").reshape(1, 1, *space.shape or ())
    future = model.checked_actions(actions, "actions", 1, count)
    if future.shape[1] not in (1, count):
        raise QSWMError(f"These steps take {count} actions, or one to hold, but there are {future.shape[1]}.")
    return future.expand(1, count, *future.shape[2:])


def _labels(model: QSWM, outcomes: list[int]) -> list[Any]:
    """What the data calls each outcome."""
    columns = model.columns
    labels = columns and columns.categories.get(columns.observations[0])
    first = int(getattr(model.observation_space, "start", 0))
    return [labels[outcome] if labels else first + outcome for outcome in outcomes]
