from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pennylane as qml
import pytest
import torch

from qswm_hybrid.circuits.engines import device_steps
from qswm_hybrid.circuits.engines.fused import evolution, fuse
from qswm_hybrid.circuits.user.lowering import lower, operators
from qswm_hybrid.support.errors import QSWMError


@dataclass(frozen=True)
class Custom:
    gates: Callable
    qubits: int = 3
    ancillas: int = 0
    weight_shape = (6,)
    angle_count = 3

    def __call__(self, weights, angles):
        self.gates(weights, angles)


def common_gates(w, a):
    qml.RX(a[0], 2)
    qml.Hadamard(0)
    qml.RY(0.3 - 2 * w[0], 1)
    qml.Toffoli([2, 0, 1])
    qml.SWAP([0, 2])
    qml.CZ([1, 2])
    qml.CRZ(w[1], [2, 0])
    qml.T(1)
    qml.CRX(a[1] + 0.5, [1, 0])
    qml.IsingXX(w[2], [0, 2])
    qml.U3(w[3], w[4], w[0], 1)
    qml.adjoint(qml.S(0))
    qml.CY([2, 1])
    qml.RZ(0.7, 2)
    qml.ISWAP([0, 1])
    qml.Rot(a[2], w[5], a[0], 0)
    qml.ControlledPhaseShift(a[2], [0, 2])
    qml.MultiRZ(w[5], [0, 1, 2])
    qml.GlobalPhase(w[1])
    qml.RY(w[0] + w[2] - 3 * a[1] + a[2], 1)


def wide(w, a):
    for wire in range(11):
        qml.RY((wire + 1) * w[wire % 6], wire)
    qml.CNOT([10, 3])
    qml.IsingZZ(a[1], [9, 0])


def no_layers(w, a):
    qml.CNOT([2, 0])
    qml.IsingZZ(w[0], [0, 1])
    qml.RZ(a[0], 1)


@pytest.mark.parametrize(
    "circuit",
    [
        Custom(common_gates),
        Custom(common_gates, 2, 1),
        Custom(common_gates, 7),
        Custom(wide, 11),
        Custom(no_layers),
    ],
)
def test_any_circuit_of_common_gates_agrees_with_default_qubit(circuit):
    torch.manual_seed(0)
    shapes = [(6,), (4, 3), (4, 2 ** (circuit.qubits + circuit.ancillas), 2)]
    weights, angles, evidence = leaves = [
        torch.randn(s, dtype=torch.float64, requires_grad=True) for s in shapes
    ]
    results = []
    for evolve in (
        evolution(circuit, weights),
        device_steps.evolution("default.qubit", "backprop", circuit, weights),
    ):
        states = torch.view_as_complex(
            evidence / evidence.square().sum((1, 2), keepdim=True).sqrt()
        )
        states = evolve(states, angles)
        states = states * states[:, :1].sgn().conj()  # a global phase is free
        probe = torch.randn(
            states.shape, dtype=states.dtype, generator=torch.Generator().manual_seed(1)
        )
        results.append([states, *torch.autograd.grad((states * probe).real.sum(), leaves)])
    torch.testing.assert_close(*results, atol=1e-10, rtol=0)


def products(w, a):
    qml.Rot(w[0] * a[0], qml.math.sin(w[1]), 0.4, 1)
    qml.CRY(w[2] + a[1], [1, 2])


@pytest.mark.parametrize("gates", [common_gates, no_layers, products])
def test_lowering_keeps_the_unitary(gates):
    torch.manual_seed(0)
    weights, angles = torch.randn(6).double(), torch.randn(2, 3).double()
    segment = lower(Custom(gates))(weights, angles)
    for row, slots in zip(angles, segment.table, strict=True):
        lowered = qml.matrix(
            qml.tape.QuantumScript(operators(segment.instructions, slots.tolist())), range(3)
        )
        assert abs(
            np.vdot(lowered, qml.matrix(gates, range(3))(weights.numpy(), row.numpy()))
        ) == pytest.approx(8, abs=1e-6)


def test_wire_zero_is_the_most_significant_bit():
    evolve = evolution(Custom(lambda w, a: qml.RY(w[0], 0)), torch.full((6,), np.pi / 3))
    state = evolve(torch.eye(1, 8, dtype=torch.complex64), torch.zeros(1, 3))
    torch.testing.assert_close(state[0].real, torch.tensor([0.75**0.5, 0, 0, 0, 0.5, 0, 0, 0]))


def test_first_use_in_inference_mode_leaves_training_possible():
    circuit = Custom(lambda w, a: common_gates(w, a))
    given = torch.eye(1, 8, dtype=torch.complex64), torch.ones(1, 3)
    with torch.inference_mode():
        evolution(circuit, torch.ones(6))(*given)
    weights = torch.ones(6, requires_grad=True)
    evolution(circuit, weights)(*given).real.sum().backward()
    assert weights.grad.abs().max() > 0


@pytest.mark.parametrize(
    ("gates", "message"),
    [
        (lambda w, a: qml.RX(w[1] * a[0], 0), "isn't linear"),
        (lambda w, a: qml.RX(w[1].sin(), 0), "isn't linear"),
        (lambda w, a: qml.RX(abs(w[0]), 0), "isn't linear"),
        (lambda w, a: qml.RX(w[0].clip(-3, 3), 0), "isn't linear"),
        (lambda w, a: qml.X(0) if w[0] > 0 else qml.Z(0), "isn't linear"),
        (lambda w, a: qml.BitFlip(0.1, 0), "BitFlip"),
        (lambda w, a: qml.BasisState(np.array([1]), 0), "BasisState"),
        (lambda w, a: qml.measure(0), "unitary gates"),
    ],
)
def test_a_circuit_that_cannot_be_fused_is_refused(gates, message):
    with pytest.raises(QSWMError, match=message):
        fuse(Custom(gates))
