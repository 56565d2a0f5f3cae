"""What a simulator is: it binds a circuit, and gives an engine that runs it."""

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, Self
from uuid import uuid4

import numpy as np
import torch
from torch import Tensor

from qswm_hybrid.circuits.engines.base import BoundCircuit, Engine, Use
from qswm_hybrid.circuits.engines.replayed import Replayed
from qswm_hybrid.circuits.engines.wrapped import Mitigated
from qswm_hybrid.circuits.program.gates import Instruction, Program
from qswm_hybrid.circuits.program.layout import Layout
from qswm_hybrid.circuits.program.noise import GateNoise, Noise, on_each_bit
from qswm_hybrid.circuits.program.register import draw
from qswm_hybrid.circuits.program.rewriting import folded
from qswm_hybrid.circuits.simulators.options import SimulatorOptions, is_qiskit
from qswm_hybrid.circuits.simulators.shifts import Estimated, parameter_shift, spsa
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.memory import require_memory

# The weight of the outcomes at each multiple of the noise, on the line through them to zero.
_EXTRAPOLATION = {1: 1.5, 3: -0.5}
_LEAST_CONTRAST = 0.1  # between the records of a qubit in 0 and in 1
_PERFECT = Noise()
_ESTIMATES = ("parameter-shift", "spsa")
# With shots and more angles than this in one step and its preparation, the default is SPSA.
_MOST_SHIFTED = 32


class Simulator(ABC):
    """A place to run circuits, with its shots, noise and gradient method.

    `open_simulator` makes one.

    Attributes:
        simulator, shots, seed, gradient: as in `SimulatorOptions`, with each default resolved.
        noise: a `Noise`, a Qiskit `NoiseModel` or backend, or None if there is none.
        mitigation: the names of the kinds that are asked for.
        name: what messages call it.
        rehearsing: whether shots are imitated, where that lets a rollout compile (see `Dithered`).
        methods: those of "backprop" and "adjoint" that it has.
        transpiles: whether the gates that run are a device's.
        mixed: whether a state is held as a density matrix of all the wires.
        takes_choices: whether `bind` can multiply out a step for each of a few actions.
    """

    name: str
    methods: tuple[str, ...] = ()
    mixed = False
    takes_choices = False
    rehearsing = False
    _unshared: tuple[str, ...] = ("_generator", "_inverses")

    def __init__(self, options: SimulatorOptions) -> None:
        self.simulator = options.simulator
        self.shots = options.shots
        self.noise = options.noise
        self.transpiles = is_qiskit(self.noise)
        self._gate_noise: GateNoise = _PERFECT
        if not (self.noise is None or self.transpiles):
            self._gate_noise = Noise.parse(self.noise)
            self.noise = None if self._gate_noise == _PERFECT else self._gate_noise
        asked = options.mitigation or []
        self.mitigation = sorted({asked} if isinstance(asked, str) else set(asked))
        self._weights = _EXTRAPOLATION if "zne" in self.mitigation else {1: 1.0}
        self._inverses: dict[tuple[int, ...], list[np.ndarray]] = {}
        self._simplified = options.simplify is not False
        self.seed = options.seed or 0
        self._generator = np.random.default_rng([self.seed, 1])  # apart from Aer's
        known = [*self.methods, *_ESTIMATES]
        gradient = options.gradient
        if gradient not in (None, *known):
            raise QSWMError(f"{self.name} has no gradient={gradient!r}. It has {', '.join(known)}.")
        self.gradient = gradient or known[0]
        self._gradient_given = gradient is not None
        self._token = uuid4().hex

    @property
    def conditions(self) -> str:
        """The shots, the noise and its mitigation as text.

        What we can't look into equals only itself and its copies.
        """
        if self.transpiles or (self.shots and not isinstance(self.simulator, str)):
            return self._token
        noise = {} if self.noise is None else self.noise.model_dump(exclude_defaults=True)
        text = ", ".join([f"{self.shots} shots, noise {noise}", *self.mitigation])
        text += ", simplified" * (self._simplified and self.on_gates)
        return text if self.shots or noise else "exact"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy goes on with generators of its own, and shares all that is not `_unshared`.

        Few devices and samplers could be copied, as they may hold a connection.
        """
        twin = copy.copy(self)
        vars(twin).update({name: copy.deepcopy(vars(self)[name]) for name in self._unshared})
        return twin

    @torch.no_grad()
    def admit(self, circuit: BoundCircuit) -> None:
        """Raise, before anything is run, if `circuit` can't run as asked.

        Its size decides the default gradient.
        """
        if self.mixed:
            wires = circuit.layout.wires
            purpose = f"A density matrix of {wires} qubits"
            require_memory(
                8 * 16 * 4**wires, purpose, "Lower dim or ancillas, or take shots on 'qiskit.aer'."
            )
        if self.transpiles or self.gradient not in self.methods:
            self.check(circuit.one_step())
        elif self.on_gates or self.gradient != "backprop":
            circuit.one_step(preparation=False)  # which raises unless the step is gates
        sampled = self.shots and not self.methods and not self._gradient_given
        if sampled and circuit.one_step().slots > _MOST_SHIFTED:
            self.gradient = "spsa"

    def bind(
        self,
        circuit: BoundCircuit,
        often: bool = False,
        choices: Tensor | None = None,
        main: Layout | None = None,
    ) -> Engine:
        """Give the engine that runs the circuit at its present weights.

        Args:
            often, choices: see `Use`.
            main: the layout of the circuit whose registers this one acts on, if that is another.
        """
        if self.gradient not in self.methods:
            use = Use(None if self.opaque else self._gate_noise, self._sample)
            return Replayed(circuit, use, self.outcomes)
        main = main or circuit.layout
        uses = [
            Use(self._gate_noise.amplified(folds), self._sample, often, choices)
            for folds in self._weights
        ]
        engines = self._carried(circuit, uses, main)
        if not self.mitigation:
            return engines[0]
        reading = Program(main.wires, (), main.measured, (0,), main.register[0])
        weights = tuple(self._weights.values())
        return Mitigated(circuit, uses[0], tuple(engines), weights, self._undoing(reading))

    def outcomes(self, program: Program, angles: Tensor) -> Tensor:
        """Give what `run` does, but mitigated, and with the gradient that shifted runs estimate."""
        first, *others = (
            weight * self._estimated(*self._folded(program, angles, folds))
            for folds, weight in self._weights.items()
        )
        return on_each_bit(self._undoing(program), sum(others, first))

    @property
    def on_gates(self) -> bool:
        """Whether it simulates noise on gates."""
        return self._gate_noise.on_gates

    @property
    def opaque(self) -> bool:
        """Whether its noise is not ours to simulate, so that it gives outcomes and no states."""
        return self.transpiles and not self.on_gates

    @abstractmethod
    def check(self, program: Program) -> None:
        """Raise if `program` can't run here. Nothing is run."""

    @abstractmethod
    def run(self, program: Program, angles: Tensor) -> Tensor:
        """The probability or frequency of each outcome, (batch, 2^bits), for `angles` (batch,
        slots).
        """

    def cost(self, program: Program) -> dict[str, int]:
        """`Program.cost` of the gates that this simulator runs for `program`."""
        return program.cost()

    def _carried(self, circuit: BoundCircuit, uses: list[Use], main: Layout) -> list[Engine]:
        """Give engines of one kind that carry the state, for a gradient by one of `methods`."""
        raise NotImplementedError

    def _folded(self, program: Program, angles: Tensor, folds: int) -> tuple[Program, Tensor]:
        """Give the program that has so many times the noise, and its angles."""
        if folds == 1 or self.transpiles:
            return replace(program, folds=folds), angles
        gates = folded(program.instructions, folds)
        return Program(program.wires, gates.instructions, program.measured), gates.at(angles).table

    def _undoing(self, program: Program) -> list[np.ndarray]:
        """Give what undoes the misreading of each bit.

        It is measured once for each set of qubits.
        """
        if "readout" not in self.mitigation:
            return []
        qubits = self._read_qubits(program)
        if qubits not in self._inverses:
            zeros, ones = (self._calibration(program, bit)[0] for bit in (0, 1))
            self._inverses[qubits] = _inverse_confusions(zeros, ones)
        return self._inverses[qubits]

    def _calibration(self, program: Program, bit: int) -> Tensor:
        """Give the outcomes where every qubit that `program` reads is set to `bit`."""
        flips = tuple(Instruction("x", (wire,)) for wire in program.measured * bit)
        return self.run(program.of_parts([flips]), torch.empty(1, 0, dtype=torch.float64))

    def _read_qubits(self, program: Program) -> tuple[int, ...]:
        return program.measured

    def _sample(self, exact: Tensor) -> Tensor:
        """With shots the value is a draw of frequencies, and the gradient is that of their mean."""
        if not self.shots:
            return exact
        return draw(exact, self.shots, self._generator) + (exact - exact.detach())

    def _estimated(self, program: Program, angles: Tensor) -> Tensor:
        estimator = partial(spsa, self._generator) if self.gradient == "spsa" else parameter_shift
        return Estimated.apply(angles, partial(self.run, program), estimator)


def _inverse_confusions(zeros: Tensor, ones: Tensor) -> list[np.ndarray]:
    """Give the matrix that undoes the misreading of each bit, the highest first.

    Args:
        zeros, ones: the frequency of each outcome, (2^bits,), with all qubits in 0 and in 1.
    """
    bits = len(zeros).bit_length() - 1
    is_set = np.arange(len(zeros)) >> np.arange(bits)[::-1, None] & 1
    low, high = (is_set @ each.detach().cpu().double().numpy() for each in (zeros, ones))
    if (abs(high - low) < _LEAST_CONTRAST).any():
        raise QSWMError(
            "A qubit reads nearly the same for 0 as for 1, so its readout can't be mitigated. "
            "Take more shots or other qubits, or leave out mitigation='readout'."
        )
    return [np.linalg.inv([[1 - a, 1 - b], [a, b]]) for a, b in zip(low, high, strict=True)]
