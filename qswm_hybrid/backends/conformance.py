"""What every backend must do, as checks that run on a backend of your own too.

`check_backend` runs each of `CHECKS` on each of `cases`, with a new backend every time.
"""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qswm_hybrid.backends import backend_class
from qswm_hybrid.backends.base import Backend, HasDensityMatrix, TaskShape
from qswm_hybrid.backends.sequence import SequenceBackend
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.randomness import seeded

TASKS = {
    "no actions": TaskShape(3),
    "discrete actions": TaskShape(3, 3, discrete_actions=True, multi_step=True),
    "continuous actions": TaskShape(3, 2, multi_step=True),
}
_ROWS = 5
_PICKED = [4, 0, 0, 2, 2, 2, 1]


class ConformanceError(AssertionError):
    """A backend broke a rule that models rely on."""


class Episodes(NamedTuple):
    """The `evidence` is (2, rows, evidence_size), and the `actions` (3, rows, action_size)."""

    evidence: Tensor
    actions: Tensor

    def through(self, backend: Backend) -> Any:
        """The state after observing, stepping, observing again and stepping twice."""
        state = backend.initial(self.evidence.shape[1])
        for evidence, action in zip(self.evidence, self.actions, strict=False):
            state = backend.step(backend.observe(state, evidence), action)
        return backend.step(state, self.actions[-1])


@dataclass(frozen=True)
class Case:
    """A backend's class, a task, and the settings to build it with.

    Each check builds a backend of its own.
    """

    kind: type[Backend]
    task: TaskShape
    settings: dict[str, Any] = field(default_factory=dict)

    def build(self) -> Backend:
        """The backend, in evaluation mode and always with the same weights."""
        with seeded(0):
            return self.kind.for_task(self.task, **self.settings).eval()

    def start(self) -> tuple[Backend, Episodes]:
        """The backend, and random inputs of the kinds that it takes."""
        backend = self.build()
        generator = torch.Generator().manual_seed(0)
        evidence = torch.randn(2, _ROWS, backend.evidence_size, generator=generator)
        actions = torch.randn(3, _ROWS, self.task.action_size, generator=generator)
        if isinstance(backend, SequenceBackend):
            evidence = _one_hot(evidence)
        if self.task.recurrent:
            evidence[..., -1] = 1
        return backend, Episodes(
            evidence, _one_hot(actions) if self.task.discrete_actions else actions
        )


def _one_hot(scores: Tensor) -> Tensor:
    return torch.eye(scores.shape[-1])[scores.argmax(-1)]


def _require(holds: bool | Tensor, problem: str) -> None:
    if not holds:
        raise ConformanceError(problem)


def _agree(first: Tensor, second: Tensor, tolerance: float = 2e-5) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, atol=tolerance)


def _seen(backend: Backend, state: Any, action: Tensor) -> Tensor:
    """The features now and one step on, since a readout may show only part of a state."""
    return torch.cat([backend.readout(state), backend.readout(backend.step(state, action))], 1)


def features_are_as_declared(case: Case, backend: Backend, episodes: Episodes) -> None:
    """Features are real, finite and `feature_size` wide, before anything is seen too."""
    start = backend.initial(_ROWS)
    for state in (start, backend.step(start, episodes.actions[0]), episodes.through(backend)):
        features = backend.readout(state)
        shape = (_ROWS, backend.feature_size)
        _require(
            features.shape == shape, f"readout gave the shape {tuple(features.shape)}, not {shape}."
        )
        _require(
            features.dtype == episodes.evidence.dtype,
            f"readout gave {features.dtype}, unlike its inputs.",
        )
        _require(features.isfinite().all(), "readout gave values that aren't finite.")


@torch.no_grad()
def states_are_values(case: Case, backend: Backend, episodes: Episodes) -> None:
    """No method changes a state that it is given, and the module keeps nothing of an episode."""
    state = episodes.through(backend)
    features = backend.readout(state).clone()
    later = backend.readout(backend.step(state, episodes.actions[0])).clone()
    backend.observe(state, episodes.evidence[0])
    Episodes(episodes.evidence.flip(1)[:, :2], episodes.actions[:, :2]).through(backend)
    _require(
        torch.equal(backend.readout(state), features), "A state changed after it had been returned."
    )
    again = backend.readout(backend.step(state, episodes.actions[0]))
    _require(
        torch.equal(again, later), "The same state and action gave another state the second time."
    )


def rows_are_independent(case: Case, backend: Backend, episodes: Episodes) -> None:
    """`select` gives the state that those rows would have reached by themselves."""
    rows = torch.tensor(_PICKED)
    picked = Episodes(episodes.evidence[:, rows], episodes.actions[:, rows])
    expected = _seen(backend, picked.through(backend), picked.actions[0])
    selected = backend.select(episodes.through(backend), rows)
    _require(
        _agree(_seen(backend, selected, picked.actions[0]), expected),
        "Selected rows differ from their own run.",
    )


def observing_after_a_step_works(case: Case, backend: Backend, episodes: Episodes) -> None:
    """Evidence changes a stepped state.

    That of a window replaces it, and that of one observation keeps some of it.
    """
    evidence, action = episodes.evidence[0], episodes.actions[0]
    stepped = episodes.through(backend)
    after = _seen(backend, backend.observe(stepped, evidence), action)
    _require(
        not _agree(after, _seen(backend, stepped, action)),
        "observe left a stepped state as it was.",
    )
    afresh = _seen(backend, backend.observe(backend.initial(_ROWS), evidence), action)
    if case.task.recurrent:
        _require(
            not _agree(after, afresh),
            "observe forgot the state, which a recurrent backend must correct.",
        )
    elif not isinstance(backend, SequenceBackend):
        _require(
            _agree(after, afresh),
            "observe kept some of the state, which a window's evidence must replace.",
        )


def nothing_seen_changes_nothing(case: Case, backend: Backend, episodes: Episodes) -> None:
    """In a recurrent backend, each row whose evidence ends in 0 keeps its state."""
    if not case.task.recurrent:
        return
    state = episodes.through(backend)
    evidence = episodes.evidence[0].clone()
    evidence[::2, -1] = 0
    before = _seen(backend, state, episodes.actions[0])
    after = _seen(backend, backend.observe(state, evidence), episodes.actions[0])
    _require(_agree(after[::2], before[::2]), "Evidence whose last entry is 0 changed the state.")


def flat_states_come_back(case: Case, backend: Backend, episodes: Episodes) -> None:
    """Any rows of `flatten_state` give those rows' state, from a state of another batch."""
    state = episodes.through(backend)
    flat = backend.flatten_state(state)
    if flat is None:
        return
    _require(
        flat.ndim == 2 and len(flat) == _ROWS and flat.is_floating_point(),
        "flatten_state must give real rows.",
    )
    rows = torch.tensor(_PICKED)
    restored = backend.unflatten_state(backend.initial(1), flat[rows])
    expected = _seen(backend, state, episodes.actions[0])[rows]
    _require(
        _agree(_seen(backend, restored, episodes.actions[0, rows]), expected),
        "unflatten_state lost something.",
    )
    if case.task.recurrent:
        start = backend.flatten_state(backend.initial(_ROWS))
        _require(
            start is not None and start.shape == flat.shape,
            "flatten_state must give one width at all times.",
        )


def every_weight_learns(case: Case, backend: Backend, episodes: Episodes) -> None:
    """Weights are real, since `.double()` and fused optimisers mishandle complex ones, and each
    gets a gradient.
    """
    weights = {
        name: weight
        for name, weight in backend.named_parameters()
        if weight.numel() and weight.requires_grad
    }
    features = backend.readout(episodes.through(backend))
    if features.requires_grad:
        direction = torch.randn(features.shape, generator=torch.Generator().manual_seed(1))
        features.backward(direction)
    for name, weight in weights.items():
        _require(not weight.is_complex(), f"The weight {name} is complex. Store it as real pairs.")
        _require(
            weight.grad is not None and weight.grad.any(), f"The weight {name} gets no gradient."
        )
        _require(
            weight.grad is not None and weight.grad.isfinite().all(),
            f"The gradient of {name} isn't finite.",
        )


@torch.no_grad()
def a_copy_in_doubles_agrees(case: Case, backend: Backend, episodes: Episodes) -> None:
    """A deep copy owns its weights, and gives the same features in double precision."""
    expected = backend.readout(episodes.through(backend)).double()
    twin = copy.deepcopy(backend).double()
    for weight in backend.parameters():
        weight.add_(1)
    features = twin.readout(
        Episodes(episodes.evidence.double(), episodes.actions.double()).through(twin)
    )
    _require(features.dtype == torch.float64, f"After .double(), readout gave {features.dtype}.")
    _require(_agree(features, expected, 1e-4), "A copy in double precision gave other features.")


def settings_rebuild_it(case: Case, backend: Backend, episodes: Episodes) -> None:
    """`settings` and the state dict are all that a saved file holds of a backend."""
    rebuilt = case.kind.for_task(case.task, **getattr(backend, "settings", case.settings)).eval()
    rebuilt.load_state_dict(backend.state_dict())
    same = torch.equal(
        rebuilt.readout(episodes.through(rebuilt)), backend.readout(episodes.through(backend))
    )
    _require(same, "A backend with the same settings and state dict gave other features.")


def actions_matter(case: Case, backend: Backend, episodes: Episodes) -> None:
    """Another action gives other features after one step."""
    if not case.task.action_size:
        return
    state = backend.observe(backend.initial(_ROWS), episodes.evidence[0])
    one = backend.readout(backend.step(state, episodes.actions[0]))
    other = backend.readout(backend.step(state, episodes.actions[0].roll(1, -1)))
    _require(
        ((one - other).abs().amax(-1) > 1e-5).all(),
        "step gave the same features for different actions.",
    )


def quantum_states_are_physical(case: Case, backend: Backend, episodes: Episodes) -> None:
    """A `density_matrix` is Hermitian and positive, with trace 1."""
    if not isinstance(backend, HasDensityMatrix):
        return
    rho = backend.density_matrix(episodes.through(backend)).detach()
    _require(_agree(rho, rho.mH), "The density matrix isn't Hermitian.")
    _require(
        _agree(rho.diagonal(dim1=1, dim2=2).sum(-1).real, torch.ones(_ROWS)), "The trace isn't 1."
    )
    _require(
        torch.linalg.eigvalsh(rho).min() > -1e-4, "The density matrix has a negative eigenvalue."
    )


CHECKS = (
    features_are_as_declared,
    states_are_values,
    rows_are_independent,
    observing_after_a_step_works,
    nothing_seen_changes_nothing,
    flat_states_come_back,
    every_weight_learns,
    a_copy_in_doubles_agrees,
    settings_rebuild_it,
    actions_matter,
    quantum_states_are_physical,
)


def _tasks_for(kind: type[Backend], physical: bool) -> dict[str, TaskShape]:
    if physical:
        chain: dict[str, Any] = {"observation_size": 9, "multi_step": True, "sites": 3}
        return {label: replace(task, **chain) for label, task in TASKS.items()}
    if not kind.can_recur:
        return TASKS
    recurrent = {
        f"recurrent, {label}": replace(task, multi_step=True, recurrent=True)
        for label, task in TASKS.items()
    }
    return recurrent if kind.recurrent else TASKS | recurrent


def cases(*kinds: type[Backend], physical: bool = False, **settings: Any) -> dict[str, Case]:
    """Return a case, by label, for each of `TASKS` that one of these classes takes.

    A class gets them as a window and, if it `can_recur`, as recurrent. With `physical` the tasks
    are chains of three spins. A class declines a task by raising `QSWMError` when built.
    """
    taken = {}
    refusals = []
    for kind in kinds:
        for label, task in _tasks_for(kind, physical).items():
            case = Case(kind, task, settings)
            try:
                case.build()
                taken[label] = case
            except QSWMError as error:
                refusals.append(error)
    if not taken:
        raise refusals[0]
    return taken


def check_backend(
    kind: str | type[Backend], *, physical: bool = False, **settings: Any
) -> list[str]:
    """Run every check on every case, and give the labels of the cases.

    Args:
        kind: the backend's class, which is built as `kind(task, **settings)`, or the name of a
            built-in one. It must be exact: without shots.
        physical: whether to check it for physical mode instead.
        **settings: its own, such as `dim`.

    Raises:
        ConformanceError: with a line for each check that failed.

    >>> from qswm_hybrid.backends.inspired.mps import MatrixProduct
    >>> check_backend(MatrixProduct, sites=2)
    ['no actions', 'discrete actions', 'continuous actions']
    """
    if isinstance(kind, str):
        kinds = [backend_class(kind, physical, recurrent) for recurrent in (False, True)]
    elif isinstance(kind, type) and issubclass(kind, Backend):
        kinds = [kind]
    else:
        given = (
            f"the class {kind.__name__}"
            if isinstance(kind, type)
            else f"an instance of {type(kind).__name__}"
        )
        raise QSWMError(
            f"check_backend takes a backend's name or a subclass of Backend, not {given}."
        )
    taken = cases(*kinds, physical=physical, **settings)
    failures = []
    for label, case in taken.items():
        for check in CHECKS:
            try:
                check(case, *case.start())
            except Exception as error:  # noqa: BLE001  whatever a backend raises, the other checks go on
                cause = error if isinstance(error, ConformanceError) else repr(error)
                failures.append(f"{check.__name__} ({label}): {cause}")
    if failures:
        name = kind if isinstance(kind, str) else kind.__name__
        raise ConformanceError("\n".join([f"{name} fails {len(failures)} check(s):", *failures]))
    return list(taken)
