"""Where and how a circuit runs: the simulator, shots, noise and gradient method, checked against each other."""

from copy import deepcopy
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, SkipValidation
from torch import Tensor

from qswm_hybrid.circuits.engines import Engine, MixedRun, Replayed, Weighted, noiseless, noisy
from qswm_hybrid.circuits.noise import Noise
from qswm_hybrid.circuits.program import Program, Segment
from qswm_hybrid.circuits.register import draw, probabilities
from qswm_hybrid.circuits.shifts import Estimated, parameter_shift, spsa
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory
from qswm_hybrid.support.settings import checked

Gradient = Literal["backprop", "adjoint", "parameter-shift", "spsa"]
Shots = Annotated[int, Field(gt=0, le=10**8)]

_PERFECT = Noise()
_ESTIMATES = ("parameter-shift", "spsa")
# With shots and more angles than this in one step and its preparation, the default is SPSA.
_MOST_SHIFTED = 32


def is_qiskit(noise: object) -> bool:
    """Whether `noise` is a Qiskit noise model or backend. Asking doesn't import Qiskit."""
    return any(kind.__module__.startswith("qiskit") for kind in type(noise).__mro__)


class Simulation:
    """Raises, before any circuit is run, if `circuit` can't run as asked.

    Args:
        simulator: "fused", "qiskit.aer", or a PennyLane device or its name.
        shots: runs of each circuit; with None, probabilities are exact.
        noise: what `Noise.parse` takes, or for Aer a Qiskit `NoiseModel` or backend.
        seed: fixes the whole sequence of shots and SPSA directions.
        gradient: by default "backprop", else "adjoint", else "parameter-shift", or with shots and many angles "spsa".
    """

    @checked
    def __init__(
        self,
        circuit: SkipValidation[Weighted],
        simulator: Any,
        *,
        shots: Shots | None = None,
        noise: Any = None,
        seed: NonNegativeInt = 0,
        gradient: Gradient | None = None,
    ) -> None:
        self.simulator, self.shots, self.seed = simulator, shots, seed
        self.noise = noise if noise is None or is_qiskit(noise) else Noise.parse(noise)
        self.noise = None if self.noise == _PERFECT else self.noise
        self._generator = np.random.default_rng([seed, 1])  # apart from Aer's
        self._aer, self._device = None, None
        name, methods, takes_noise = simulator, ["backprop"], True
        if simulator == "qiskit.aer":
            from qswm_hybrid.circuits.aer import Aer

            self._aer, methods = Aer(shots, self.noise, seed), []
        elif simulator != "fused":
            from qswm_hybrid.circuits.device import Device

            self._device = device = Device(simulator, circuit.layout.step.ancillas + circuit.layout.step.qubits)
            name, methods, takes_noise, self.shots = device.name, device.gradients, device.mixed, shots or device.shots
        if is_qiskit(self.noise) and not self._aer:
            raise QSWMError(f"Qiskit's noise models and backends run on 'qiskit.aer' only, not on {name!r}.")
        if self.noise is not None and not takes_noise:
            raise QSWMError(f"{name} has no noise. Use 'fused', 'default.mixed' or 'qiskit.aer'.")
        if gradient not in (None, *methods, *_ESTIMATES):
            raise QSWMError(f"{name} has no gradient={gradient!r}. It has {', '.join([*methods, *_ESTIMATES])}.")
        self.gradient: str = gradient or [*methods, *_ESTIMATES][0]
        self._check(circuit)
        if not gradient and not methods and self.shots and circuit.one_step().slots > _MOST_SHIFTED:
            self.gradient = "spsa"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy goes on with generators of its own. It shares a device object, as few of those can be copied."""
        twin = object.__new__(type(self))
        memo[id(self.simulator)] = self.simulator
        twin.__dict__ = deepcopy(self.__dict__, memo)
        return twin

    @property
    def mixed(self) -> bool:
        """Whether a state is held as a density matrix of all the wires."""
        if self._aer:
            return False
        if self._device:
            return self._device.mixed
        return self._on_gates or self.gradient in _ESTIMATES

    @property
    def _on_gates(self) -> bool:
        return isinstance(self.noise, Noise) and self.noise.on_gates

    @torch.no_grad()
    def _check(self, circuit: Weighted) -> None:
        layout = circuit.layout
        if self.mixed:
            purpose = f"A density matrix of {layout.wires} qubits"
            require_memory(8 * 16 * 4**layout.wires, purpose, "Lower dim or ancillas, or take shots on 'qiskit.aer'.")
        if self._aer:
            self._aer.check(circuit.one_step())
        elif self._device and self.gradient in _ESTIMATES:
            self._device.check(circuit.one_step(), self.shots)
        elif self._on_gates or self.gradient != "backprop":
            circuit.stepping(circuit.step.new_zeros(1, layout.step.angle_count))
        elif self._device and not self._device.mixed and not layout.step.unitary:
            name = self._device.name
            raise QSWMError(f"The step has channels or measurements, so it needs 'default.mixed', not {name!r}.")

    @property
    def takes_choices(self) -> bool:
        """Whether this is the fused simulator without noise on gates, which can multiply out a step for each action."""
        return self.simulator == "fused" and not self.mixed

    def engine(self, circuit: Weighted, often: bool = False, choices: Tensor | None = None) -> Engine:
        """The circuit at its present weights, on this simulator. See `FusedSimulator.bind` for the other arguments."""
        from qswm_hybrid.circuits import device_steps
        from qswm_hybrid.circuits.fused import fuse
        from qswm_hybrid.circuits.noisy import run_noisy

        layout, device = circuit.layout, self._device
        exact = partial(run_noisy, layout.wires, self.noise if isinstance(self.noise, Noise) else _PERFECT)
        if self.gradient in _ESTIMATES:
            return Replayed(circuit, partial(self._estimated, circuit, exact), None if is_qiskit(self.noise) else exact)
        if self._on_gates:
            run = partial(device_steps.run_noisy, device, layout.wires, self.noise) if device else exact
            return noisy(circuit, run, self._measure)
        if device:
            evolve = device_steps.bind(device, self.gradient, layout.step, circuit.step)
        else:
            evolve = fuse(layout.step).bind(circuit.step, often or layout.dephased, choices)
        return noiseless(circuit, evolve, self.mixed or layout.step.ancillas > 0, self._measure)

    def cost(self, program: Program) -> dict[str, int]:
        """`Program.cost` of the gates that this simulator runs for `program`."""
        return self._aer.cost(program) if self._aer else program.cost()

    def _measure(self, exact: Tensor) -> Tensor:
        """With shots the value is a draw of frequencies, and the gradient is that of their mean."""
        exact = self.noise.confuse(exact) if self.noise else exact
        return draw(exact, self.shots, self._generator) + (exact - exact.detach()) if self.shots else exact

    def _estimated(self, circuit: Weighted, exact: MixedRun, program: Program, angles: Tensor) -> Tensor:
        def run(rows: Tensor) -> Tensor:
            if self._aer:
                return self._aer.probabilities(program, rows)
            if self._device:
                return self._device.probabilities(self.shots, self.noise, self._generator, program, rows)
            parts = rows.split(max(1, 2**22 >> 2 * program.wires))
            states = [
                exact(Segment(program.instructions, rows[0, :0], each), circuit.blank(len(each))) for each in parts
            ]
            return self._measure(torch.cat([probabilities(each) for each in states]))

        return Estimated.apply(
            angles, run, partial(spsa, self._generator) if self.gradient == "spsa" else parameter_shift
        )
