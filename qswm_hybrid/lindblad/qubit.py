"""A driven qubit as the backend of a world model, with its equation fitted to trajectories."""

import json
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from qswm_hybrid.backends.base import Budget, TaskShape
from qswm_hybrid.backends.rows import TensorBackend
from qswm_hybrid.data import Records, Trajectories
from qswm_hybrid.lindblad.choices import Choices
from qswm_hybrid.lindblad.system import System
from qswm_hybrid.networks.spread import Measured
from qswm_hybrid.support.errors import QSWMError

MOST_STARTS = 800
# Rows of several lengths tell the noise of their first observation from the qubit's own decay.
_LENGTHS = (1, 2, 4, 8)
_UNKNOWN = 1e4  # the variance of a state before any observation, in units of an observation's


class DrivenQubit(TensorBackend, Measured):
    """A Bloch vector that follows a master equation, whose drives are the actions.

    An action holds for one unit of time. An observation corrects the vector as in a Kalman filter,
    whose variance is the state's fourth number.

    Args:
        **choices: those of `Choices`. By default the actions drive X, Y and Z in turn, with
            crosstalk.
    """

    evidence_size, feature_size = 6, 3
    can_recur = True
    budget = Budget(horizon=16, batch_size=32, updates=300)
    measured = ("stored",)
    maps: Tensor
    stored: Tensor

    def __init__(self, task: TaskShape, **choices: Any) -> None:
        super().__init__()
        usual = {
            f"action {place}": f"0.5 {axis}" for place, axis in enumerate("XYZ"[: task.action_size])
        }
        defaults: dict[str, Any] = {
            "drives": usual,
            "terms": "X+Y+Z",
            "hidden_levels": 1,
            "extras": "crosstalk" if task.action_size > 1 else "none",
        }
        self.choices = chosen = Choices(**defaults | choices)
        if len(chosen.drives) != task.action_size:
            raise QSWMError(
                f"drives must have an operator for each of the {task.action_size} action(s)."
            )
        if (
            chosen.levels > 2
            or chosen.hidden_levels != 1
            or chosen.extras not in ((), ("crosstalk",))
        ):
            raise QSWMError(
                "On trajectories, lindblad has two levels, no hidden system, and no extra but "
                "crosstalk. For more, give it records and their pulses."
            )
        self.settings = Choices(**choices).model_dump(mode="json", exclude_defaults=True)
        self.log_drift = nn.Parameter(torch.tensor(-3.0))  # of the variance in a step
        self.register_buffer("maps", torch.zeros(1 + task.action_size, 4, 4))
        self.register_buffer("stored", torch.zeros(0, dtype=torch.uint8))

    @property
    def system(self) -> System:
        """The fitted equation, with a step as its unit of time."""
        if not len(self.stored):
            raise QSWMError("The model is not fitted yet. Call fit(data).")
        description, arrays = json.loads(bytes(self.stored.tolist()))
        return System.from_description(description)._filled(*arrays)

    def identify(self, data: Trajectories, seed: int) -> None:
        """Fit the equation to some stretches of the data."""
        names = list(self.choices.drives)
        axes = [name.upper() for name in data.columns.observations] if data.columns else []
        if sorted(axes) == [*"XYZ"] != axes:
            raise QSWMError(
                f"lindblad takes the observations in the order X, Y, Z, and they are "
                f"{', '.join(axes)}. Give load_data its observations in that order."
            )
        if data.columns is not None and {*data.columns.actions} == {*names}:
            names = list(data.columns.actions)
        system = System.fit(_as_records(data, names, seed), seed=seed, **self.choices.model_dump())
        stored = json.dumps([system.description(), [each.tolist() for each in system.buffers()]])
        self.stored = self.stored.new_tensor(list(stored.encode()))
        # These act on (1, X, Y, Z) over a step: the steady map, and that of a unit of each action.
        structure = system.structure
        mixing = structure.mixing(system.entries.numpy())[0] / system.description()["unit"]
        steady, *driven = structure.whole_block.matrices(mixing)
        by_name = {
            drive.name: own / drive.scale
            for drive, own in zip(structure.drives, driven, strict=True)
        }
        self.maps.copy_(torch.from_numpy(np.array([steady, *(by_name[name] for name in names)])))

    def initial(self, batch: int) -> Tensor:
        return self.maps.new_tensor([0, 0, 0, _UNKNOWN]).expand(batch, 4)

    def observe(self, state: Tensor, evidence: Tensor) -> Tensor:
        bloch = state[:, :3]
        variance = state[:, 3:]
        seen = evidence[:, :3]
        present = evidence[:, 3:]
        gains = present * variance / (1 + variance)
        left = variance * (1 - gains).mean(1, keepdim=True)
        return torch.cat([bloch + gains * (seen - bloch), left], 1)

    def step(self, state: Tensor, action: Tensor) -> Tensor:
        generator = self.maps[0] + torch.einsum("ra,aij->rij", action, self.maps[1:])
        moves = torch.linalg.matrix_exp(generator)[:, 1:]
        bloch = moves[..., 0] + (moves[..., 1:] * state[:, None, :3]).sum(-1)
        return torch.cat([bloch, state[:, 3:] + self.log_drift.exp()], 1)

    def readout(self, state: Tensor) -> Tensor:
        return state[:, :3]


def _as_records(data: Trajectories, names: list[str], seed: int) -> Records:
    """Rows that prepare an observed Bloch vector, play the next actions, and measure X, Y and Z."""
    rng, stretches = np.random.default_rng(seed), []
    seen, taken = data.flat_observations.numpy(force=True), data.actions_by_row().numpy(force=True)
    for first, length in zip(data.offsets.tolist(), data.lengths.tolist(), strict=True):
        is_whole = ~np.isnan(seen[first : first + length]).any(-1)
        stretches += [
            (first + start, first + end)
            for start in np.flatnonzero(is_whole[:-1])
            for end in [min(start + rng.choice(_LENGTHS), len(is_whole) - 1)]
            if is_whole[end]
        ]
    if not stretches:
        raise QSWMError("lindblad needs steps in which X, Y and Z were all observed.")
    pulses, starts, ends = [], [], []
    for name, place in enumerate(rng.permutation(len(stretches))[:MOST_STARTS]):
        start, end = stretches[place]
        starts.append(seen[start].tolist())
        ends += seen[end].tolist()
        for step, action in enumerate(taken[start:end].reshape(end - start, -1).tolist()):
            pulses += [(name, step, *action), (name, step + 1, *action)]
    rows = {
        "prepare": "0",
        "pulse": np.arange(len(ends)) // 3,
        "observable": [*"XYZ"] * len(starts),
    }
    records = Records(
        pd.DataFrame(rows | {"value": ends}),
        pulses=pd.DataFrame(pulses, columns=["pulse", "time", *names]),
        name=data.name,
    )
    records.bloch = np.repeat(starts, 3, 0)[:, None]
    return records
