"""`diagnose` against QuTiP and closed forms."""

import math

import numpy as np
import pytest
import qutip
import torch
from qiskit_aer.primitives import SamplerV2

from qswm_hybrid import QSWM, QSWMError, Trajectories, load_data
from qswm_hybrid.backends.base import Backend
from qswm_hybrid.diagnostics import diagnose, measures
from qswm_hybrid.diagnostics.measures import lifetime
from qswm_hybrid.quantum.spins import local_expectations

SERIES = Trajectories(np.random.default_rng(0).normal(size=(6, 12, 1)))


def column(table, quantity):
    return table.loc[table["quantity"] == quantity, "value"].to_numpy()


def by_qutip(rho):
    qubits = len(rho.dims[0])
    turned = qutip.partial_transpose(rho, [int(at < qubits // 2) for at in range(qubits)])
    return {
        "purity": rho.purity(),
        "entropy": qutip.entropy_vn(rho, base=2),
        "coherence": np.abs(rho.full()).sum() - 1,
        "entanglement": math.log2(np.abs(turned.eigenenergies()).sum()),
    }


@pytest.mark.parametrize("qubits", [2, 3, 4])
def test_measures_agree_with_qutip(qubits):
    rho = qutip.rand_dm([2] * qubits, distribution="ginibre", rank=2, seed=qubits)
    ours = torch.from_numpy(rho.full())
    for name, expected in by_qutip(rho).items():
        assert getattr(measures, name)(ours).item() == pytest.approx(expected, abs=1e-10)
    paulis = [qutip.sigmax(), qutip.sigmay(), qutip.sigmaz()]
    vectors = [qutip.expect(paulis, rho.ptrace(qubit)) for qubit in range(qubits)]
    np.testing.assert_allclose(local_expectations(ours[None])[0], vectors, atol=1e-12)


def test_a_channels_rollout_is_that_of_its_kraus_operators_in_qutip():
    model = (
        QSWM("channel", dim=4, history=1, mode="latent", recurrent=False).build_for(SERIES).double()
    )
    data = Trajectories(SERIES.observations[:, :4])
    table = diagnose(model, data)
    channel = qutip.kraus_to_super(
        [qutip.Qobj(k, [[2, 2]] * 2) for k in model.backend.kraus()[0].numpy(force=True)]
    )
    states = [
        qutip.Qobj(rho, [[2, 2]] * 2)
        for rho in model.density_matrix(data.observations[:, :1]).numpy()
    ]
    assert table.query("quantity == 'purity'")["horizon"].tolist() == [0, 1, 2, 3]
    for step in range(4):
        for name in by_qutip(states[0]):
            assert column(table, name)[step] == pytest.approx(
                np.mean([by_qutip(r)[name] for r in states]), abs=1e-7
            )
        states = [channel(rho) for rho in states]
    assert column(table, "memory") == pytest.approx([1, 0, 0, 0], abs=1e-9)
    assert column(table, "memory_time") == [1]
    # a channel never moves two states apart
    assert (np.diff(column(table, "latent_memory")) < 0).all()


class Fading(Backend):
    """A qubit whose Bloch vector shrinks to 0.9 in a step, and is replaced by an observation with
    probability 0.2.
    """

    can_recur = True
    evidence_size, feature_size = 4, 3

    def __init__(self, task):
        super().__init__()
        self.settings = {}

    def initial(self, batch):
        return torch.zeros(batch, 3)

    def observe(self, state, evidence):
        return state.lerp(evidence[:, :3].tanh() / 2, 0.2 * evidence[:, 3:])

    def step(self, state, action):
        return 0.9 * state

    def readout(self, state):
        return state

    def select(self, state, indices):
        return state[indices]


class FadingQubit(Fading):
    def density_matrix(self, state):
        paulis = torch.tensor([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
        return (torch.eye(2) + torch.tensordot(state + 0j, paulis, 1)) / 2


@pytest.mark.parametrize("backend", [Fading, FadingQubit])
def test_memory_fades_at_the_known_rate(backend):
    model = QSWM(backend, recurrent=True, mode="latent").build_for(SERIES)
    table = diagnose(model, SERIES, 5)
    np.testing.assert_allclose(column(table, "memory"), 0.72 ** np.arange(6), rtol=1e-3)
    np.testing.assert_allclose(column(table, "latent_memory"), 0.9 ** np.arange(6), rtol=1e-3)
    assert column(table, "memory_time") == pytest.approx(-1 / math.log(0.72), rel=1e-3)
    assert ("purity" in set(table["quantity"])) == (backend is FadingQubit)


def test_a_memory_that_outlasts_the_horizon_has_no_time():
    assert math.isnan(lifetime(torch.tensor([1, 0.9, 0.8])))


def test_a_unitary_circuit_stays_pure_and_forgets_nothing():
    table = diagnose(
        QSWM("pennylane", dim=4, ancillas=0, depth=1, mode="latent").build_for(SERIES), SERIES, 3
    )
    np.testing.assert_allclose(
        [column(table, "purity"), column(table, "latent_memory")], 1, atol=1e-5
    )
    table = table[~table["quantity"].str.match("pole|residual")]
    assert table["quantity"].tolist()[-3:] == ["memory_time", "expressibility", "gradient_variance"]
    assert table["horizon"].isna().sum() == 3


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("permutations:episodes=8", {"backend": "pennylane", "recurrent": True, "dim": 2}),
        ("clock:episodes=2,steps=30", {"backend": "instrument"}),
        ("eca:cells=5,episodes=4", {"backend": "density", "radius": 1, "dim": 3}),
        ("eca:cells=5,episodes=4", {"backend": "complex", "stepless": True, "mode": "reencode"}),
        ("ising:sites=2,episodes=4", {"backend": "pennylane", "physical": True}),
    ],
)
def test_every_kind_of_model_is_diagnosed(task, settings):
    data = load_data(task)
    table = diagnose(QSWM(**settings).build_for(data), data, 2, places=8)
    assert np.isfinite(table.query("quantity != 'memory_time'")["value"]).all()
    assert ((column(table, "purity") > 0) & (column(table, "purity") < 1.001)).tolist() == [
        True
    ] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 12}, "longest has 12"),
        ({"horizon": 0}, "horizon"),
        ({"place": 3}, "Did you mean 'places'"),
    ],
)
def test_a_bad_request_is_named(options, message):
    with pytest.raises(QSWMError, match=message):
        diagnose(QSWM("complex").build_for(SERIES), SERIES, **options)


def test_states_that_cannot_be_seen_are_refused():
    with pytest.raises(QSWMError, match="not a density matrix"):
        diagnose(QSWM("pennylane", dim=2).build_for(SERIES).on(SamplerV2()), SERIES)
    with pytest.raises(QSWMError, match="at most 1024"):
        diagnose(
            QSWM("pennylane", dim=2048, ancillas=0, preparation="angle", readout="z").build_for(
                SERIES
            ),
            SERIES,
        )
