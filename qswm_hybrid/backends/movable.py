"""What the backends that are circuits share, to run on any simulator."""

import copy
from typing import Any, Self

from torch import nn

from qswm_hybrid.circuits.engines import Weighted
from qswm_hybrid.circuits.simulators import Simulation, is_qiskit
from qswm_hybrid.support.settings import require_known


class Movable(nn.Module):
    """A circuit whose `settings` are its `_shape` and where it runs.

    Attributes:
        unsaved: the settings that are Python objects, which a saved file can't hold.
    """

    default_simulator = "fused"
    _shape: dict[str, Any]
    _seed: int  # of the shots, unless another is given

    @property
    def _weighted(self) -> Weighted:
        raise NotImplementedError

    def _move(self, simulator: Any, *, seed: Any = None, **options: Any) -> None:
        run = Simulation(self._weighted, simulator, seed=self._seed if seed is None else seed, **options)
        noise = run.noise if run.noise is None or is_qiskit(run.noise) else run.noise.model_dump()
        chosen = {"simulator": simulator, "shots": run.shots, "noise": noise, "gradient": options.get("gradient")}
        chosen["seed"] = None if seed is None else run.seed
        given = self._shape | {name: value for name, value in chosen.items() if value is not None}
        self.unsaved = [name for name, value in given.items() if not isinstance(value, str | int | list | dict)]
        self.settings = {name: value for name, value in given.items() if name not in self.unsaved}
        self.simulation = run

    def on(self, simulator: Any, **options: Any) -> Self:
        """A copy with the same weights that runs on `simulator`, with `shots`, `noise`, `seed` and `gradient` anew."""
        require_known(options, None, also=("shots", "noise", "seed", "gradient"))
        twin = copy.deepcopy(self)
        twin._move(simulator, **options)
        return twin
