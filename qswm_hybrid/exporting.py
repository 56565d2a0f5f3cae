"""Taking a model's circuit away: to Qiskit, to PennyLane, or to files.

Every function takes the same request:

    history, past_actions
        One episode, shaped (1, time, ...) as for `rollout`, or a belief. The circuit starts by
        preparing the state after it; a recurrent `pennylane` model does so by taking in each
        observation of the episode. Without one, an `instrument` starts an episode, and any other
        model starts from an encoder output of zeros.
    actions
        (1, steps, ...), or (1, 1, ...) to hold one action. By default the first category of a
        discrete action, and the training mean of a continuous one.
    steps
        The steps to take. An `instrument` measures at each, other models after the last.
    free
        Leaves the angles that depend on the history or the actions as parameters, which
        `parameter_values` gives for any episodes. The history then sets only a length.

Observables that don't commute take a circuit for each of `model.backend.bases`. `basis` picks one,
or else the first.
"""

import copy
import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from gymnasium.spaces import Space
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from torch import Tensor

from qswm_hybrid.backends.exportable import Exportable, HasBases
from qswm_hybrid.backends.has_simulator import HasSimulator
from qswm_hybrid.backends.hybrid.recurrent import MemoryCircuit
from qswm_hybrid.circuits.program.export import diagram, openqasm, qnode
from qswm_hybrid.circuits.program.gates import Program
from qswm_hybrid.circuits.program.rewriting import merged
from qswm_hybrid.circuits.simulators.translation import finite_rows, qiskit_circuit
from qswm_hybrid.data.packing import from_numpy
from qswm_hybrid.data.spaces import parts, shape_of
from qswm_hybrid.data.tensors import as_tensor
from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.model import QSWM
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.networks.joint import Joint
from qswm_hybrid.networks.modes import evaluating
from qswm_hybrid.networks.reals import Reals
from qswm_hybrid.support.errors import QSWMError, unknown
from qswm_hybrid.support.files import require_writable, write_atomically

FILES = ("circuit.qasm", "circuit.txt", "circuit.json")
MOST_GATES = 10**6
_PROBES = 32
_SAME_ANGLE = 1e-5  # above rounding in single precision


class _Compiled(NamedTuple):
    program: Program
    angles: list[float]
    description: dict[str, Any]
    free: list[int] | None

    def circuit(self) -> QuantumCircuit:
        """Qiskit binds parameters in the order of their names, so their numbers are padded."""
        slots = self.free or []
        digits = len(str(len(slots) - 1))
        free = {slot: Parameter(f"x{index:0{digits}}") for index, slot in enumerate(slots)}
        angles = [free.get(slot, angle) for slot, angle in enumerate(self.angles)]
        return qiskit_circuit(self.program, angles)


def to_qiskit(
    model: QSWM,
    history: Any = None,
    actions: Any = None,
    steps: int = 1,
    *,
    past_actions: Any = None,
    free: bool = False,
    basis: str | None = None,
) -> QuantumCircuit:
    """The circuit with its measurements.

    A key of its counts, read as a binary number, is the outcome's code.
    """
    return _compile(model, history, actions, steps, past_actions, free, basis).circuit()


def to_qnode(
    model: QSWM,
    history: Any = None,
    actions: Any = None,
    steps: int = 1,
    *,
    past_actions: Any = None,
    free: bool = False,
    basis: str | None = None,
    shots: int | None = None,
    seed: int = 0,
) -> Any:
    """A QNode that gives the probability of each code, or with `shots` its frequency.

    With `free` it takes one row of `parameter_values`, and otherwise no arguments.
    """
    compiled = _compile(model, history, actions, steps, past_actions, free, basis)
    return qnode(compiled.program, compiled.angles, free=compiled.free, shots=shots, seed=seed)


@torch.no_grad()
def parameter_values(
    model: QSWM, history: Any, actions: Any = None, steps: int = 1, *, past_actions: Any = None
) -> np.ndarray:
    """The parameters of the `free` circuit for each of any number of episodes, (episodes,
    parameters).

    >>> from gymnasium.spaces import Discrete
    >>> from qiskit_aer.primitives import SamplerV2
    >>> model = QSWM("pennylane", observation_space=Discrete(2), history=1)
    >>> pub = to_qiskit(model, free=True), parameter_values(model, [[0], [1]])
    >>> SamplerV2().run([pub]).result()[0].data.c.shape
    (2,)
    """
    _require_steps(model, steps)
    belief = _belief(model, history, past_actions, free=True)
    program, angles = _program(model, belief, _future(model, actions, steps, len(belief)))
    _, usual, varies = _probed(model, belief.length, steps)
    if ((angles - usual)[:, ~varies].abs() > 2 * _SAME_ANGLE).any():
        raise QSWMError(
            "These inputs move an angle that the free circuit holds fixed. Export them without "
            "free."
        )
    return finite_rows(merged(program, angles)[1][:, _free_slots(program, usual, varies)])


def export(
    model: QSWM,
    folder: str | os.PathLike[str],
    history: Any = None,
    actions: Any = None,
    steps: int = 1,
    *,
    past_actions: Any = None,
    free: bool = False,
) -> dict[str, Any]:
    """Write `FILES` in `folder`: OpenQASM 3, a diagram and a description, which is also returned.

    Each basis after the first gets a file such as circuit-XZ.qasm. It replaces an earlier export,
    and no other file.
    """
    compiled = _compile(model, history, actions, steps, past_actions, free)
    *drawn, described = (Path(folder).expanduser() / name for name in FILES)
    require_writable(described, "an exported circuit", rb'\{\n  "backend": ')
    further = {described.with_name(f"circuit-{basis}.qasm"): basis for basis in _bases(model)[1:]}
    # These look like anyone's, so only the description beside them shows them to be ours.
    for path in (*drawn, *further):
        require_writable(path, "an exported circuit", b"" if described.exists() else rb"(?!)")
    circuit, description = compiled.circuit(), compiled.description
    texts = openqasm(circuit), diagram(circuit), json.dumps(description, indent=2) + "\n"
    for path in _earlier_bases(described) - further.keys():
        path.unlink(missing_ok=True)
    for name, text in zip(FILES, texts, strict=True):
        write_atomically(Path(folder) / name, text.encode())
    for path, basis in further.items():
        turned = to_qiskit(
            model, history, actions, steps, past_actions=past_actions, free=free, basis=basis
        )
        write_atomically(path, openqasm(turned).encode())
    return description


@torch.no_grad()
def forecast_cost(model: QSWM, history: int, steps: int) -> dict[str, int]:
    """Count the gates of the circuit that forecasts `steps` ahead of so many observations.

    Unlike `model.backend.cost()`, which is for one step, it has all that a recurrent model takes
    in, and the measurement. The gates are those that run on the model's simulator, after routing.
    """
    backend = cast(HasSimulator, require_exportable(model))
    _require_steps(model, steps)
    if model.built.mode == "reencode" and not backend.measures_each_step:
        history, steps = history + steps - 1, 1  # it observes its own forecasts
    history = history if model.recurrent else model.history
    seen = _random(model.observation_space, history)[:1]  # type: ignore[index]
    past = _random(model.action_space, history - 1) if history > 1 else None
    belief = _belief(model, seen, None if past is None else past[:1], free=False)
    program, _ = _program(model, belief, _future(model, None, steps, 1))
    return backend.simulation.cost(program)


def require_exportable(model: QSWM) -> Exportable:
    """The model's backend, if that has a circuit."""
    if model.gate_set is not None:
        raise QSWMError(
            "A model that was fitted to counts describes a device's gates, and has no circuit to "
            "export."
        )
    backend = model.backend
    if isinstance(backend, Exportable):
        return backend
    if model.physical:
        raise QSWMError(
            "A physical model can't be exported. Run its circuit with model.on('qiskit.aer') "
            "instead."
        )
    name = model.backend_name or type(backend).__name__
    raise QSWMError(
        "Only pennylane, qrnn, channel and instrument models have a circuit to export, and this is "
        f"{name}."
    )


def _bases(model: QSWM) -> list[str]:
    return model.backend.bases if isinstance(model.backend, HasBases) else []


def _earlier_bases(described: Path) -> set[Path]:
    """The files for further bases that the export with this description wrote."""
    try:
        _, *bases = json.loads(described.read_bytes())["reading"]["bases"]
        return {
            described.with_name(f"circuit-{basis}.qasm")
            for basis in bases
            if re.fullmatch("[XYZ]+", basis)
        }
    except (OSError, LookupError, TypeError, ValueError):
        return set()


def _require_steps(model: QSWM, steps: int) -> dict[str, int]:
    """The cost of one step, if the model can be exported for so many."""
    step = require_exportable(model).step_cost()
    if not hasattr(steps, "__index__") or steps < 1:
        raise QSWMError(f"steps must be a whole number of 1 or more, not {steps!r}.")
    if steps * (step.get("depth", 1) + step.get("two_qubit_gates", 0)) > MOST_GATES:
        raise QSWMError(
            f"steps={steps} makes a circuit of over {MOST_GATES:,} gates. Take fewer steps."
        )
    return step


@torch.no_grad()
def _compile(
    model: QSWM,
    history: Any,
    actions: Any,
    steps: int,
    past_actions: Any,
    free: bool,
    basis: str | None = None,
) -> _Compiled:
    backend = require_exportable(model)
    step = _require_steps(model, steps)
    if history is None and past_actions is not None:
        raise QSWMError("past_actions are those within a history, but no history was given.")
    belief = None if history is None else _belief(model, history, past_actions, free)
    if belief is not None and len(belief) != 1:
        raise QSWMError(
            f"history must be one episode, of shape (1, time, ...), but it has {len(belief)}."
        )
    # no action precedes the first observation
    opening = backend.measures_each_step and history is None and not free
    future = _future(model, actions, steps - opening, 1)
    if free:
        program, angles, varies = _probed(
            model, model.history if belief is None else belief.length, steps
        )
    else:
        program, angles = _program(model, belief, future)
        program = program.needed()
    if basis is not None and basis not in _bases(model):
        raise unknown("basis", basis, _bases(model))
    if isinstance(backend, HasBases):
        program, angles = backend.in_basis(program, angles, basis or backend.bases[0])
    slots = _free_slots(program, angles, varies) if free else None
    program, angles = merged(program, angles)
    reading = backend.reading(program)
    if backend.measures_each_step:
        reading["observations"] = _labels(model, reading["observations"])
    start = "the start of an episode" if opening else "an encoder output of zeros"
    description = {
        "backend": model.backend_name,
        "settings": model.backend.settings,
        "starts_from": start if history is None else "the state after the given history",
        "steps": int(steps),
        "actions": None if model.action_space is None else future[0].tolist(),
        "columns": model.columns
        and model.columns.model_dump(
            include={"observations", "actions", "categories"}, mode="json"
        ),
        "registers": {"q": program.wires, "c": program.bits},
        "bit_order": (
            "c[0] is the lowest bit of the code, so a key of Qiskit's counts is the code in binary"
        ),
        "reading": reading,
        "cost": {"step": step, "circuit": program.cost()},
    }
    if slots is not None:
        values = (
            None
            if history is None
            else parameter_values(model, history, actions, steps, past_actions=past_actions)
        )
        description["starts_from"] = "the state that its parameters give"
        description["parameters"] = {
            "count": len(slots),
            "values": None if values is None else values[0].tolist(),
        }
    return _Compiled(program, finite_rows(angles)[0].tolist(), description, slots)


def _free_slots(program: Program, angles: Tensor, varies: Tensor) -> list[int]:
    """The slots of the `merged` program that any of the first angles enters where it `varies`."""
    marked = angles.clone()
    marked[:, varies.nonzero()[:, 0]] = torch.nan
    return merged(program, marked)[1][0].isnan().nonzero()[:, 0].tolist()


def _belief(model: QSWM, history: Any, past_actions: Any, free: bool) -> Belief:
    if model.lattice_axes:
        raise QSWMError(
            "With a radius, a history gives each site a circuit. Export the one they share, "
            "without data."
        )
    if free and isinstance(history, Belief):
        raise QSWMError("A circuit with free parameters takes a history, and not a belief.")
    return _recorded(model, history).belief_after(history, past_actions)


def _recorded(model: QSWM, history: Any) -> QSWM:
    recording = require_exportable(model).recording
    if not recording or isinstance(history, Belief):
        return model
    as_written = model.backend.settings.get("simplify") is False
    return model.on(**recording, **{"simplify": False} if as_written else {})


def _program(model: QSWM, belief: Belief | None, future: Tensor) -> tuple[Program, Tensor]:
    """The gates, and their angles with a row for each episode, or on a lattice for each site."""
    if belief is None and model.built.hears_its_forecast:
        raise QSWMError("The angles of a steered circuit follow from a history, so give one.")
    if belief is None:
        taken = model.built.actions.encode(future, model.precision).unbind(1)
        return require_exportable(model).program(
            model.built.weight.new_zeros(1, model.backend.evidence_size), taken
        )
    core = belief.origin.model
    backend = cast(Exportable, core.backend)
    if backend.measures_each_step and len(belief) > 1:  # it compiles one episode at a time
        programs, rows = zip(
            *(_program(model, belief[at], future[at, None]) for at in range(len(belief))),
            strict=True,
        )
        return programs[0], torch.cat(rows)
    with evaluating(core):
        state, evidence, taken = core.last_step(belief, future)
        return backend.program(evidence, taken.unbind(1), state)


def _probed(model: QSWM, length: int, steps: int) -> tuple[Program, Tensor, Tensor]:
    """The gates after a history of this length, one row of their angles, and which of those depend
    on the inputs.

    The last is found by trying random inputs, always the same ones. `parameter_values` checks it
    for the real ones.
    """
    length = length if model.recurrent else model.history
    history = _random(model.observation_space, length)
    if history is not None and isinstance(model.backend, MemoryCircuit):
        history = history.astype(float)
        history[-1] = np.nan  # some angles depend only on whether anything was seen
    actions = _random(model.action_space, length - 1 + steps)
    past = None if actions is None or length == 1 else actions[:, : length - 1]
    future = model.checked_actions(
        None if actions is None else actions[:, length - 1 :], "actions", _PROBES, steps
    )
    program, angles = _program(model, _recorded(model, history).belief_after(history, past), future)
    return program, angles[:1], ((angles - angles[0]).abs() > _SAME_ANGLE).any(0)


def _random(space: Space | None, length: int) -> np.ndarray | None:
    """Values (episodes, length, ...).

    Envs write "no bound" as the largest float, which would overflow a network.
    """
    if space is None:
        return None
    space = copy.deepcopy(space)
    space.seed(0)
    values = np.array(
        [[from_numpy(space.sample(), space) for _ in range(length)] for _ in range(_PROBES)]
    )
    return (
        np.where(abs(values) > 1e30, np.sign(values), values)
        if values.dtype.kind == "f"
        else values
    )


def _future(model: QSWM, actions: Any, count: int, episodes: int) -> Tensor:
    if actions is None and (space := model.action_space) is not None:
        actions = (
            _usual(space, model.built.actions)
            .reshape(1, 1, *shape_of(space))
            .repeat_interleave(episodes, 0)
        )
    future = model.checked_actions(actions, "actions", episodes, count)
    if future.shape[1] not in (1, count):
        raise QSWMError(
            f"These steps take {count} actions, or one to hold, but there are {future.shape[1]}."
        )
    return future.expand(episodes, count, *future.shape[2:])


def _usual(space: Space, codec: Codec) -> Tensor:
    """The first category, or the training mean, of an action or of each of its parts."""
    if isinstance(codec, Joint):
        pairs = zip(parts(space), codec.codecs, strict=True)
        return torch.cat(
            [_usual(part.space, inner).flatten().double().cpu() for part, inner in pairs]
        )
    if isinstance(codec, Reals):
        return codec.moments[0]
    return as_tensor(getattr(space, "start", torch.zeros(shape_of(space))), "actions")


def _labels(model: QSWM, outcomes: list[int]) -> list[Any]:
    """What the data calls each outcome."""
    columns = model.columns
    labels = columns and columns.categories.get(columns.observations[0])
    first = int(getattr(model.observation_space, "start", 0))
    return [labels[outcome] if labels else first + outcome for outcome in outcomes]
