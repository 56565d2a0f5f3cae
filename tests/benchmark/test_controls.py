import numpy as np
import pytest
import torch

from qswm_hybrid import QSWM, Trajectories, load_data
from qswm_hybrid.benchmark.controls import controls_for

RNG = np.random.default_rng(0)
DATA = {
    "bits": load_data("eca:cells=8,episodes=10"),
    "driven": Trajectories(RNG.normal(size=(10, 8, 1)), RNG.normal(size=(10, 8, 1))),
}


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("backend", ["complex", "density", "pennylane", "channel"])
def test_each_control_lacks_what_it_says(backend, kind):
    data = DATA[kind]
    original = QSWM(backend).build_for(data)
    twins = {label: QSWM(**settings) for label, settings in controls_for({"backend": backend}, data).items()}
    for twin in twins.values():
        twin.fit(data, epochs=1, progress=False)
    window = data.observations[:, :4], None if data.actions is None else data.actions[:, :3]

    assert twins["matched classical"].parameter_count == pytest.approx(original.parameter_count, rel=0.02)
    frozen = twins["frozen step"]
    assert all(map(torch.equal, frozen.backend.step_parameters(), original.backend.step_parameters()))
    assert not torch.equal(frozen.encode_latent(*window), original.encode_latent(*window))

    dephased = twins["dephased"]
    state = dephased.core.state(*dephased.window(*window))
    for each in (state, dephased.backend.step(state, torch.ones(10, dephased.core.actions.size))):
        rho = dephased.backend.density_matrix(each)
        assert torch.equal(rho, torch.diag_embed(rho.diagonal(dim1=1, dim2=2)))
        assert torch.allclose(rho.sum((1, 2)).real, torch.ones(10), atol=1e-5)

    if "real normalised" in twins:
        rho = twins["real normalised"].density_matrix(*window)
        assert rho.shape[-1] == 2 * original.backend.dim
        assert not rho.imag.any()
    if backend == "pennylane":
        assert original.backend.cost(preparation=False)["two_qubit_gates"] > 0
        assert twins["no entangling gates"].backend.cost(preparation=False)["two_qubit_gates"] == 0


def test_a_classical_model_has_no_controls():
    assert controls_for({"backend": "gru"}, DATA["bits"]) == {}
