import numpy as np
import pytest
import qutip
from qutip import basis, qeye, sigmax, sigmay, sigmaz, tensor
from scipy.integrate import solve_ivp

from qswm_hybrid.envs.physics.measured import Bell, Qubit
from qswm_hybrid.envs.physics.particles import Particles

PAULIS = {"I": qeye(2), "X": sigmax(), "Y": sigmay(), "Z": sigmaz()}


def test_particles_follow_newton():
    world = Particles(particles=4, mass=1.3, stiffness=0.8, quartic=0.7, force=0.5)
    rng = np.random.default_rng(0)

    def slope(time, state):
        stretch = np.diff([0, *state[:4], 0])
        return [
            *state[4:] / 1.3,
            *np.diff(0.8 * stretch + 0.7 * stretch**3) - 0.5 * 0.6 * np.eye(4)[0],
        ]

    states = world.start(1, rng)
    exact = solve_ivp(slope, (0, 2), states[0], rtol=1e-9, atol=1e-9).y[:, -1]
    for _ in range(8):
        states = world.move(states, np.array([[-0.6]]), rng)[0]
    np.testing.assert_allclose(states[0], exact, atol=3e-3)


@pytest.mark.parametrize("settings", [{}, *Particles.shifts.values()])
def test_the_energy_of_particles_does_not_drift(settings):
    world, rng = Particles(**settings), np.random.default_rng(0)
    states = world.start(50, rng)
    before = world.conserved(world.see(states, rng))["energy"]
    for _ in range(1000):
        states, rewards, _ = world.move(states, np.zeros((50, 1)), rng)
    np.testing.assert_allclose(world.conserved(world.see(states, rng))["energy"], before, rtol=0.01)
    np.testing.assert_allclose(-3 * rewards, before, rtol=0.01)


@pytest.mark.parametrize(("drive", "detuning", "damping"), [(0.5, 0.1, 0.02), (np.pi, 0, 0.3)])
def test_the_qubit_agrees_with_qutip(drive, detuning, damping):
    world, rng = Qubit(drive=drive, detuning=detuning, damping=damping), np.random.default_rng(0)
    states = world.start(1, rng)
    rho = (
        qeye(2) + sum(value * PAULIS[name] for name, value in zip("XYZ", states[0], strict=True))
    ) / 2
    wait = (-np.log(1 - damping) * qutip.lindblad_dissipator(qutip.destroy(2))).expm()
    for a, b in [(0, 0), (1, 0), *rng.uniform(-1, 1, (10, 2))]:
        pulse = (-0.5j * (drive * (a * sigmax() + b * sigmay()) + detuning * sigmaz())).expm()
        rho = wait(pulse * rho * pulse.dag())
        states, rewards, _ = world.expected(states, np.array([[a, b]]), rng)
        for name, values in world.hidden(states).items():
            assert values[0] == pytest.approx(qutip.expect(PAULIS[name], rho), abs=1e-9)
        assert (
            rewards[0]
            == world.facts(states)["fidelity"][0]
            == pytest.approx(qutip.expect(rho, basis(2, 1)))
        )


def test_the_bell_pair_agrees_with_qutip():
    world, rng = Bell(noise=0.05, tilt=0.7), np.random.default_rng(0)
    one, hadamard = qeye(2), qutip.gates.snot()
    gates = [
        tensor(*pair)
        for pair in [(hadamard, one), (one, hadamard), (sigmax(), one), (one, sigmax())]
    ]
    gates = [None, *gates, qutip.gates.cnot()]
    states = world.start(1, rng)
    rho = qutip.Qobj(states[0, :4], dims=[[2, 2], [1, 1]]).proj()
    assert rho.ptrace(0).purity() == pytest.approx(1)
    for action in [*range(6), *rng.integers(6, size=12)]:
        if action:
            rho = 0.95 * gates[action] * rho * gates[action].dag() + 0.05 * tensor(one, one) / 4
        states, rewards, _ = world.expected(states, np.array([action]), rng)
        for name, values in world.hidden(states).items():
            assert values[0] == pytest.approx(
                qutip.expect(tensor(*map(PAULIS.get, name)), rho), abs=1e-9
            )
        assert rewards[0] == pytest.approx(qutip.expect(rho, qutip.bell_state("00")))


@pytest.mark.parametrize(
    ("world", "action"), [(Qubit(shots=50), [0.3, -1.0]), (Bell(shots=50, tilt=1), 1)]
)
def test_observations_and_rewards_have_the_statistics_of_shots(world, action):
    rng = np.random.default_rng(0)
    states, actions = world.start(1, rng).repeat(20_000, 0), np.array([action] * 20_000)
    after, rewards, _ = world.move(states, actions, rng)
    # copies are measured, not the state
    np.testing.assert_array_equal(after, world.expected(states, actions, rng)[0])
    counts = 50 * np.column_stack([(1 + world.see(after, rng)) / 2, rewards])
    chances = np.array([*(1 + world.expectations(after)[0]) / 2, world.fidelity(after)[0]])
    np.testing.assert_allclose(counts, counts.round(), atol=1e-4)
    np.testing.assert_allclose(counts.mean(0), 50 * chances, atol=0.1)
    np.testing.assert_allclose(counts.var(0), 50 * chances * (1 - chances), rtol=0.05)
    assert np.abs(np.corrcoef(counts.T) - np.eye(len(chances))).max() < 0.03
